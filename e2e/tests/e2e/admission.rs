//! What the hub refuses, warns of and fills in, whoever writes it.

use fleetpost_e2e::*;

use crate::site::{Site, TWINS, Twin, assert_refused, config_map, fleet_object, selector};
use crate::web::{detailed_envelope, envelope, pick_n};

/// On no cluster, so that these tests cost the members nothing.
fn nowhere() -> Value {
    pick_n(0, json!({}))
}

#[test]
fn a_malformed_placement_is_refused() {
    let hub = &Fleet::shared().hub;
    let preferred = json!({"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "preference": {}}]});
    let malformed = json!({"matchExpressions": [{"key": "a", "operator": "In"}]});
    for site in TWINS.map(|twin| Site::new(hub, twin)) {
        let (wrong_scope, scope) = match site.twin {
            Twin::Cluster => ("ConfigMap", "is namespaced"),
            Twin::Namespaced => ("Namespace", "is cluster-scoped"),
        };
        let window = json!({"start": "01:00", "end": "02:00", "timeZone": "Europe/Atlantis"});
        let cases = [
            (json!({"resourceSelectors": [selector("Widget", "w")]}), "Widget in v1 is not served"),
            (json!({"resourceSelectors": [selector(wrong_scope, "x")]}), scope),
            (
                json!({"resourceSelectors": [{"version": "v1", "kind": "Secret", "labelSelector": malformed}]}),
                "one value",
            ),
            (json!({"policy": {"clusterNames": ["a"]}}), "only for PickFixed"),
            (json!({"policy": {"placementType": "PickN"}}), "numberOfClusters is required"),
            (json!({"policy": {"placementType": "PickFixed", "clusterNames": ["a", "a"]}}), "repeats"),
            (json!({"policy": {"affinity": {"clusterAffinity": preferred}}}), "only for PickN"),
            (json!({"strategy": {"windows": [window]}}), "Europe/Atlantis"),
            (
                json!({"strategy": {"reportBackStrategy": {"type": "Mirror", "destination": "OriginalResource"}}}),
                "one cluster",
            ),
        ];
        for (spec, word) in cases {
            assert_refused(site.try_place(spec), &[word]);
        }
    }
}

#[test]
fn a_placement_is_stored_with_its_defaults() {
    let hub = &Fleet::shared().hub;
    for site in TWINS.map(|twin| Site::new(hub, twin)) {
        let stored = |changes: Value| {
            let arguments = ["create", "-n", &site.namespace, "--dry-run=server", "-o=json", "-f=-"];
            let output = hub.kubectl_with_input(&arguments, &site.placement(changes).to_string());
            yaml(&output.succeeded())["spec"].take()
        };
        let bare = stored(json!({"strategy": null}));
        assert_eq!(bare["policy"], json!({"placementType": "PickAll"}));
        assert_eq!(bare["revisionHistoryLimit"], 10);
        assert_eq!(bare["strategy"]["type"], "RollingUpdate");
        assert_eq!(bare["strategy"]["applyStrategy"]["type"], "ClientSideApply");

        let mut policy = nowhere();
        policy["topologySpreadConstraints"] = json!([{"topologyKey": "zone"}]);
        policy["tolerations"] = json!([{"key": "gpu"}]);
        let partial = stored(json!({"policy": policy}));
        let spread = json!([{"topologyKey": "zone", "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}]);
        assert_eq!(partial["policy"]["topologySpreadConstraints"], spread);
        assert_eq!(partial["policy"]["tolerations"][0]["operator"], "Equal");
        assert_eq!(partial["strategy"]["rollingUpdate"]["maxSurge"], "25%");
    }
}

#[test]
fn a_policy_keeps_its_type_and_its_tolerations() {
    let hub = &Fleet::shared().hub;
    let tolerating = |keys: &[&str]| {
        let mut policy = nowhere();
        policy["tolerations"] = keys.iter().map(|key| json!({"key": key})).collect();
        json!({"policy": policy})
    };
    for site in TWINS.map(|twin| Site::new(hub, twin)) {
        site.place(tolerating(&["a"]));
        assert_refused(site.try_place(json!({"policy": {"placementType": "PickFixed"}})), &["cannot be changed"]);
        assert_refused(hub.try_patch(site.kind, &site.name, json!({"spec": {"policy": null}})), &["cannot be changed"]);
        assert_refused(site.try_place(tolerating(&["b"])), &["not changed or removed"]);
        site.place(tolerating(&["b", "a"]));
    }
}

#[test]
fn a_cycle_of_dependencies_is_refused() {
    let hub = &Fleet::shared().hub;
    for site in TWINS.map(|twin| Site::new(hub, twin)) {
        let name = |name: &str| format!("{}-{name}", site.namespace);
        let depend = |from: &str, on: &str| {
            let mut placement = site.placement(json!({"policy": nowhere(), "dependsOn": [{"name": name(on)}]}));
            placement["metadata"]["name"] = json!(name(from));
            hub.try_apply_in(&site.namespace, placement)
        };
        depend("a", "b").unwrap();
        depend("b", "c").unwrap();
        assert_refused(depend("c", "a"), &[&["c", "a", "b", "c"].map(name).join(" -> ")]);
    }
}

#[test]
fn a_kind_is_known_as_soon_as_it_is_defined_and_as_it_changes() {
    let hub = &Fleet::shared().hub;
    let site = Site::new(hub, Twin::Namespaced);
    let group = format!("{}.example.com", site.namespace);
    let define = |field: &str| {
        let spec = json!({"type": "object", "properties": {field: {"type": "integer"}}});
        let schema = json!({"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}});
        hub.apply(json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("gauges.{group}")},
            "spec": {
                "group": group,
                "scope": "Namespaced",
                "names": {"kind": "Gauge", "plural": "gauges"},
                "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
            },
        }));
    };
    let selecting =
        json!({"policy": nowhere(), "resourceSelectors": [{"group": group, "version": "v1", "kind": "Gauge"}]});
    assert_refused(site.try_place(selecting.clone()), &["is not served"]);
    define("old");
    site.place(selecting);

    let wrap = || {
        let gauge = json!({"apiVersion": format!("{group}/v1"), "kind": "Gauge", "metadata": {"name": "g"}, "spec": {"new": 1}});
        hub.try_apply_in(&site.namespace, detailed_envelope(&unique("e"), &[gauge]))
    };
    let unknown =
        |result: &Result<_, Refusal>| result.as_ref().is_err_and(|refusal| refusal.message.contains("spec.new"));
    assert!(eventually("the schema to be published", wrap, unknown).is_err());
    define("new");
    assert_eq!(eventually("the new field to be known", wrap, Result::is_ok).unwrap().warnings, [""; 0]);
}

#[test]
fn a_bad_key_is_refused_unless_it_bypasses_validation_or_cannot() {
    let hub = &Fleet::shared().hub;
    let namespace = hub.namespace("keys");
    let edited = |changes: Value| {
        let mut manifest = config_map("other");
        json_patch::merge(&mut manifest, &changes);
        manifest
    };
    let deployment =
        json!({"apiVersion": "apps/v1", "kind": "Deployment", "data": null, "spec": {"replicas": "hunter2"}});
    let cases = [
        (edited(json!({"metadata": {"name": null}})), "metadata.name is missing"),
        (edited(json!({"metadata": {"namespace": "kube-system"}})), "confined to"),
        (edited(json!({"kind": "Namespace", "data": null})), "cluster-scoped"),
        (edited(json!({"metadata": {"name": "good"}})), "is also in"),
        (edited(json!({"datas": {}})), "datas is an unknown field"),
        (edited(json!({"kind": "Secret", "data": {"color": "hunter2!"}})), "data.color must be base64"),
        (edited(deployment), "spec.replicas must be of type integer"),
    ];
    let detailed = |manifest: &Value, bypass: bool| {
        let manifests = json!({"good": {"data": config_map("good"), "bypassValidation": true}, "bad": {"data": manifest, "bypassValidation": bypass}});
        hub.try_apply_in(&namespace, fleet_object("ResourceEnvelope", &unique("e"), json!({"manifests": manifests})))
    };
    for (manifest, fault) in &cases {
        let refused = detailed(manifest, false);
        assert!(!format!("{refused:?}").contains("hunter2"));
        assert_refused(refused, &["key \"bad\"", fault]);
        let data = json!({"good": config_map("good"), "bad": manifest});
        let plain = envelope("ResourceEnvelope", &unique("e"), data);
        for admitted in [detailed(manifest, true), hub.try_apply_in(&namespace, plain)] {
            let warnings = admitted.unwrap().warnings;
            assert!(warnings.iter().any(|warning| warning.contains(fault)), "no {fault:?} in {warnings:?}");
        }
    }
    let warnings = detailed(&edited(json!({"kind": "Widget"})), false).unwrap().warnings;
    assert!(warnings.concat().contains("does not serve the kind Widget"), "{warnings:?}");
}

#[test]
fn a_malformed_or_conflicting_override_is_refused() {
    let hub = &Fleet::shared().hub;
    let namespace = hub.namespace("overrides");
    let valid = json!({"jsonPatchOverrides": [{"op": "add", "path": "/data/a", "value": "b"}]});
    let apply = |twin, name: &str, selectors: Value, rule: &Value| {
        let (kind, field) = match twin {
            Twin::Cluster => ("ClusterResourceOverride", "clusterResourceSelectors"),
            Twin::Namespaced => ("ResourceOverride", "resourceSelectors"),
        };
        let spec = json!({field: selectors, "policy": {"overrideRules": [rule]}});
        hub.try_apply_in(&namespace, fleet_object(kind, &format!("{namespace}-{name}"), spec))
    };
    let [first, second] = ["first", "second"].map(|name| selector("ConfigMap", &unique(name)));
    for twin in TWINS {
        apply(twin, "first", json!([first]), &valid).unwrap();
        let cases = [
            (json!([first]), valid.clone(), "-first already selects"),
            (json!([second, second]), valid.clone(), "repeats"),
            (json!([{"version": "v1", "kind": "Namespace", "labelSelector": {}}]), valid.clone(), "by name"),
            (json!([second]), json!({}), "jsonPatchOverrides is required"),
            (
                json!([second]),
                json!({"overrideType": "Delete", "clusterSelector": {"clusterSelectorTerms": [{}]}}),
                "labelSelector",
            ),
            (
                json!([second]),
                json!({"jsonPatchOverrides": [{"op": "remove", "path": "/a", "value": 1}]}),
                "takes no value",
            ),
            (
                json!([second]),
                json!({"jsonPatchOverrides": [{"op": "remove", "path": "/metadata/name"}]}),
                "only labels",
            ),
        ];
        for (selectors, rule, word) in cases {
            assert_refused(apply(twin, "second", selectors, &rule), &[word]);
        }
    }
    let numbered = |number: usize| {
        apply(Twin::Namespaced, &number.to_string(), json!([selector("Secret", &number.to_string())]), &valid)
    };
    (2..=100).for_each(|number| drop(numbered(number).unwrap()));
    assert_refused(numbered(101), &["already has 100"]);
    apply(Twin::Namespaced, "first", json!([second]), &valid).unwrap();
}

#[test]
fn the_other_kinds_have_their_rules() {
    let hub = &Fleet::shared().hub;
    let mut cluster = hub.get("membercluster", "member-1");
    cluster["metadata"] = json!({"name": unique("tainted")});
    cluster["spec"]["taints"] = json!([{"key": "not a key", "effect": "NoSchedule"}]);
    assert_refused(hub.try_apply(cluster), &["spec.taints[0]", "not a label key"]);

    let spec = json!({"kind": "Widget", "ready": "self.status.("});
    let rule = json!({"apiVersion": "fleetpost.dev/v1alpha1", "kind": "HealthRule", "metadata": {"name": unique("rule")}, "spec": spec});
    assert_refused(hub.try_apply(rule), &["ready"]);

    let [fixed, all] = [(); 2].map(|()| Site::new(hub, Twin::Cluster));
    let evict = || {
        let spec = json!({"placementName": fixed.name, "clusterName": "member-1"});
        hub.try_apply(fleet_object("ClusterResourcePlacementEviction", &unique("evict"), spec))
    };
    evict().unwrap();
    fixed.place(json!({"policy": {"placementType": "PickFixed"}}));
    assert_refused(evict(), &["PickFixed"]);

    all.place(json!({"suspend": true}));
    let budget = |spec| hub.try_apply(fleet_object("ClusterResourcePlacementDisruptionBudget", &all.name, spec));
    assert_refused(budget(json!({"maxUnavailable": 1})), &["PickAll"]);
    assert_refused(budget(json!({"minAvailable": "50%"})), &["PickAll"]);
    budget(json!({"minAvailable": 1})).unwrap();
}
