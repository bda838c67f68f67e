//! Overrides, as members receive them and as their status reports them.

use fleetpost_e2e::*;

use crate::site::{Site, TWINS, Twin, config_map, fleet_object, selector};
use crate::web::{detailed_envelope, envelope_selector};

const OWNER: &str = "/metadata/annotations/owner";
const COLOR: &str = "/data/color";

pub fn patch(op: &str, path: &str, value: impl Into<Value>) -> Value {
    json!({"clusterSelector": {"clusterSelectorTerms": []}, "jsonPatchOverrides": [{"op": op, "path": path, "value": value.into()}]})
}

fn only_on(member: &str, mut rule: Value) -> Value {
    let term = json!({"labelSelector": {"matchLabels": {"kubernetes-fleet.io/member-name": member}}});
    rule["clusterSelector"] = json!({"clusterSelectorTerms": [term]});
    rule
}

impl Site<'_> {
    fn reference(&self) -> Value {
        json!({"name": self.namespace, "scope": format!("{:?}", self.twin)})
    }

    /// Applies the ResourceOverride `tweak`, of the ConfigMap.
    #[track_caller]
    fn tweak(&self, placement: Value, rules: Value) -> Applied {
        let selectors = [selector("ConfigMap", "settings")];
        let spec = json!({"placement": placement, "resourceSelectors": selectors, "policy": {"overrideRules": rules}});
        self.hub.try_apply_in(&self.namespace, fleet_object("ResourceOverride", "tweak", spec)).unwrap()
    }

    /// Applies a ClusterResourceOverride that is named after the namespace.
    #[track_caller]
    fn tweak_all(&self, selected: Value, rules: Value) {
        let mut spec = json!({"clusterResourceSelectors": [selected], "policy": {"overrideRules": rules}});
        if self.twin == Twin::Cluster {
            spec["placement"] = self.reference();
        }
        self.hub.apply(fleet_object("ClusterResourceOverride", &self.namespace, spec));
    }

    #[track_caller]
    fn wait_tweak(&self, holds: impl Fn(&Value) -> bool) -> Value {
        self.hub.wait("ro", &format!("{}/tweak", self.namespace), |found| is_current(found, "Matched") && holds(found))
    }
}

#[test]
fn an_override_of_a_namespace_reaches_all_in_it_until_it_is_deleted() {
    let fleet = Fleet::shared();
    let site = Site::new(&fleet.hub, Twin::Cluster);
    let listed = |expected: Value| {
        fleet.hub.wait("crp", &site.name, |placement| {
            let clusters = items(&placement["status"]["placementStatuses"]);
            is_true(placement, "Ready")
                && clusters.iter().all(|one| one["applicableClusterResourceOverrides"] == expected)
        })
    };
    for (index, owner) in ["first", "second"].into_iter().enumerate() {
        let rules = json!([patch("add", "/metadata/annotations", json!({"owner": owner}))]);
        site.tweak_all(selector("Namespace", &site.namespace), rules);
        site.place(json!({}));
        site.wait_values(fleet, OWNER, &[owner; 3]);
        listed(json!([format!("{}-{index}", site.namespace)]));
        assert_eq!(fleet.member(2).get("namespace", &site.namespace).pointer(OWNER), Some(&json!(owner)));
    }
    fleet.hub.delete("cro", &site.namespace);
    site.wait_values(fleet, OWNER, &["nobody"; 3]);
    listed(Value::Null);
}

#[test]
fn each_cluster_gets_its_own_rules_and_the_namespaced_override_has_the_last_word() {
    let fleet = Fleet::shared();
    for site in TWINS.map(|twin| Site::on_members(fleet, twin)) {
        let everywhere = patch("add", "/metadata/annotations", json!({"owner": "administrator"}));
        site.tweak_all(selector("Namespace", &site.namespace), json!([everywhere]));
        let own = only_on("member-1", patch("add", OWNER, "tenant"));
        site.tweak(site.reference(), json!([own]));
        site.place(json!({}));
        site.wait_values(fleet, OWNER, &["tenant", "administrator", "administrator"]);

        site.tweak(site.reference(), json!([own, only_on("member-3", json!({"overrideType": "Delete"}))]));
        site.wait_values(fleet, OWNER, &["tenant", "administrator", ""]);
        assert!(site.settings(fleet.member(3)).is_null());
        fleet.hub.wait_ready(site.kind, &site.name);
        let tweak = site.wait_tweak(|tweak| tweak["status"]["matches"][0]["clusters"] == 2);
        assert_eq!(tweak["status"]["matches"][0]["objects"][0]["name"], "settings");
    }
}

#[test]
fn a_patch_that_fails_places_nothing_and_says_why() {
    let fleet = Fleet::shared();
    for site in TWINS.map(|twin| Site::on_members(fleet, twin)) {
        site.tweak(site.reference(), json!([patch("replace", "/data/absent", "x")]));
        site.wait_tweak(|_| true);
        site.place(json!({}));
        site.wait_reason("Overridden", "OverriddenFailed");
        site.wait_tweak(|tweak| text(&tweak["status"]["matches"][0]["error"]).contains("/data/absent"));
        site.wait_values(fleet, COLOR, &[""; 3]);

        site.tweak(site.reference(), json!([patch("replace", COLOR, json!(["not", "text"]))]));
        site.wait_reason("Applied", "ApplyFailed");
        assert!(fleet.members.iter().all(|member| site.settings(member).is_null()));
    }
}

#[test]
fn variables_follow_each_clusters_name_and_labels() {
    let fleet = Fleet::shared();
    let key = unique("region");
    let label = |member: &Cluster, value: Value| {
        fleet.hub.patch("membercluster", &member.name, json!({"metadata": {"labels": {&key: value}}}));
    };
    let sites = TWINS.map(|twin| Site::on_members(fleet, twin));
    let tweak = |site: &Site, key: &str| {
        let value = format!("${{MEMBER-CLUSTER-NAME}}@${{MEMBER-CLUSTER-LABEL-KEY-{key}}}");
        site.tweak(site.reference(), json!([patch("replace", COLOR, value)]));
    };
    fleet.members.iter().for_each(|member| label(member, json!("eu")));
    for site in &sites {
        tweak(site, &key);
        site.place(json!({}));
        site.wait_values(fleet, COLOR, &["member-1@eu", "member-2@eu", "member-3@eu"]);
    }
    label(fleet.member(2), json!("us"));
    let relabelled = ["member-1@eu", "member-2@us", "member-3@eu"];
    for site in &sites {
        site.wait_values(fleet, COLOR, &relabelled);
        tweak(site, "absent");
        let placement = site.wait_reason("Overridden", "OverriddenFailed");
        assert!(placement["status"].to_string().contains("has no label absent"), "{placement}");
        assert_eq!(
            fleet.members.iter().map(|member| site.settings(member)["data"]["color"].clone()).collect::<Vec<_>>(),
            relabelled
        );
    }
    fleet.members.iter().for_each(|member| label(member, Value::Null));
}

#[test]
fn an_override_for_another_placement_is_ignored_and_says_so() {
    let fleet = Fleet::shared();
    let cases =
        [(Twin::Cluster, "Namespaced", true), (Twin::Cluster, "Cluster", false), (Twin::Namespaced, "Cluster", true)];
    for (twin, scope, same_name) in cases {
        let site = Site::on_members(fleet, twin);
        site.place(json!({}));
        let name = if same_name { &site.namespace } else { "another" };
        let applied = site.tweak(json!({"name": name, "scope": scope}), json!([patch("add", OWNER, "tenant")]));
        assert_eq!(applied.warnings.concat().contains("scope: Namespaced"), twin == Twin::Namespaced);
        site.wait_tweak(|tweak| condition(tweak, "Matched")["status"] == "False");
        // A later revision shows that the override has been seen and left out.
        fleet.hub.patch("configmap", &format!("{}/settings", site.namespace), json!({"data": {"color": "red"}}));
        site.wait_values(fleet, COLOR, &["red"; 3]);
        assert!(fleet.members.iter().all(|member| site.settings(member).pointer(OWNER) == Some(&json!("nobody"))));
    }
}

#[test]
fn a_tenants_override_reaches_into_its_own_envelopes_but_not_the_administrators() {
    let fleet = Fleet::shared();
    let site = Site::new(&fleet.hub, Twin::Cluster);
    let namespace = &site.namespace;
    let guarded = unique("guarded");
    let mut manifest = config_map(&guarded);
    manifest["metadata"]["namespace"] = json!(namespace);
    let spec = json!({"allowNamespaced": true, "manifests": {"guarded": {"data": manifest}}});
    fleet.hub.apply(fleet_object("ClusterResourceEnvelope", namespace, spec));
    fleet.hub.apply_in(namespace, detailed_envelope("own", &[config_map("own")]));
    let selectors = [selector("ConfigMap", "own"), selector("ConfigMap", &guarded)];
    let spec = json!({"resourceSelectors": selectors, "policy": {"overrideRules": [patch("add", OWNER, "tenant")]}});
    fleet.hub.apply_in(namespace, fleet_object("ResourceOverride", "tweak", spec));
    site.tweak_all(selector("ConfigMap", &guarded), json!([patch("replace", COLOR, "green")]));

    let envelope = envelope_selector("ClusterResourceEnvelope", namespace);
    site.place(json!({"resourceSelectors": [selector("Namespace", namespace), envelope]}));
    let placed = |name: &str, pointer: &str, value: &str| {
        fleet
            .member(1)
            .wait("configmap", &format!("{namespace}/{name}"), |found| found.pointer(pointer) == Some(&json!(value)))
    };
    placed("own", OWNER, "tenant");
    fleet.hub.wait_ready("crp", namespace);
    assert_eq!(placed(&guarded, COLOR, "green").pointer(OWNER), Some(&json!("nobody")));
}
