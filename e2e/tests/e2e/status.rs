//! What the hub says of envelopes and placements.

use fleetpost_e2e::*;

use crate::console::assert_says;
use crate::site::{Site, Twin, fleet_object};
use crate::web::{Web, envelope, only, workload};

#[test]
fn kubectl_waits_for_this_generation_on_every_cluster() {
    let web = Web::new(Fleet::shared(), Twin::Cluster);
    let (hub, name) = (web.hub, format!("{}/web", web.namespace));
    let wait = |timeout: &str| {
        hub.kubectl(&["wait", "--for=condition=Ready", "resourceenvelope/web", "-n", &web.namespace, timeout])
    };
    hub.wait_reason("resourceenvelope", &name, "Ready", "NotPlaced");
    web.roll(json!({}));
    wait("--timeout=120s").succeeded();
    assert_eq!(web.tags(), ["1"; 3]);

    web.publish("broken");
    wait("--timeout=2s").failed();
    let key = |envelope: &Value| envelope["status"]["manifests"]["web.yaml"].clone();
    let stuck = key(&hub.wait("resourceenvelope", &name, |envelope| {
        key(envelope)["problems"].to_string().contains("ImagePullBackOff")
    }));
    assert_eq!([&stuck["clusters"], &stuck["applied"], &stuck["available"]], [3, 1, 0]);
    assert_eq!(
        stuck["resource"],
        json!({"group": "apps", "version": "v1", "kind": "Deployment", "namespace": web.namespace, "name": "web"})
    );

    web.publish("2");
    wait("--timeout=120s").succeeded();
    assert_eq!(web.tags(), ["2"; 3]);
    assert!(!hub.exists("deployment", &name), "nothing wrapped is created on the hub");
    let table = hub.kubectl(&["get", "resourceenvelope", "-n", &web.namespace]).succeeded();
    let words: Vec<_> = table.split_whitespace().collect();
    assert_eq!(
        words[..13],
        ["NAME", "READY", "REASON", "KEYS", "AVAILABLE", "CLUSTERS", "AGE", "web", "True", "Available", "1", "1", "3"]
    );
    assert!(
        hub.kubectl(&["explain", "resourceenvelope.status.manifests.applied"])
            .succeeded()
            .contains("this generation of the key")
    );
}

#[test]
fn envelopes_are_selected_by_label_in_either_form() {
    let fleet = Fleet::shared();
    let site = Site::new(&fleet.hub, Twin::Cluster);
    let role = |name: &str| json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": name}});
    let [plain, detailed, unlabelled] = ["plain", "detailed", "unlabelled"].map(unique);
    let add_on =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": detailed, "namespace": "kube-system"}});
    let mut envelopes = [
        envelope("ClusterResourceEnvelope", &plain, json!({"role": role(&plain)})),
        fleet_object(
            "ClusterResourceEnvelope",
            &detailed,
            json!({"allowNamespaced": true, "manifests": {"add-on": {"data": add_on}}}),
        ),
        envelope("ClusterResourceEnvelope", &unlabelled, json!({"role": role(&unlabelled)})),
    ];
    envelopes[..2].iter_mut().for_each(|envelope| envelope["metadata"]["labels"] = json!({"set": site.name}));
    envelopes.iter().for_each(|envelope| drop(fleet.hub.apply(envelope)));
    let by_label = json!({"group": "placement.kubernetes-fleet.io", "version": "v1", "kind": "ClusterResourceEnvelope", "labelSelector": {"matchLabels": {"set": site.name}}});
    site.place(json!({"resourceSelectors": [by_label], "policy": {"placementType": "PickFixed", "clusterNames": ["member-2"]}}));

    [&plain, &detailed].iter().for_each(|name| drop(fleet.hub.wait_ready("cre", name)));
    fleet.hub.wait_reason("cre", &unlabelled, "Ready", "NotPlaced");
    let holds = |cluster: &Cluster| {
        [
            cluster.exists("clusterrole", &plain),
            cluster.exists("configmap", &format!("kube-system/{detailed}")),
            cluster.exists("clusterrole", &unlabelled),
        ]
    };
    assert_eq!(
        [&fleet.hub, fleet.member(1), fleet.member(2)].map(holds),
        [[false; 3], [false; 3], [true, true, false]]
    );
}

#[test]
fn a_manifest_nested_too_deeply_fails_its_key_alone() {
    let web = Web::new(Fleet::shared(), Twin::Cluster);
    let deep = format!("{}{{}}{}", r#"{"a":"#.repeat(300), "}".repeat(300));
    let data = json!({"web.yaml": workload("Deployment", "1"), "deep": "DEEP"});
    let text = envelope("ResourceEnvelope", "web", data).to_string().replace(r#""DEEP""#, &deep);
    web.hub
        .kubectl_with_input(&["apply", "--server-side", "--force-conflicts", "-n", &web.namespace, "-f", "-"], &text)
        .succeeded();
    web.roll(json!({"policy": only(&[1])}));
    web.wait_says("nested more than");
    web.wait_tags(&["1", "", ""]);
    assert_says(&web.command("render --cluster member-1").failed(), &["key \"deep\"", "nested more than"]);
}

#[test]
fn a_status_mirror_follows_its_placement() {
    let fleet = Fleet::shared();
    let site = Site::new(&fleet.hub, Twin::Cluster);
    let mirror = format!("{0}/{0}", site.namespace);
    let wait_picked = |clusters: usize| {
        fleet.hub.wait("crps", &mirror, |mirror| mirror["sourceStatus"]["clusters"]["available"] == clusters)
    };
    site.place(json!({"statusReportingScope": "NamespaceAccessible", "policy": only(&[1])}));
    wait_picked(1);
    site.wait_reason("StatusSynced", "StatusSyncSucceeded");
    site.place(json!({"statusReportingScope": "NamespaceAccessible"}));
    let first = uid(&wait_picked(3));
    fleet.hub.delete("crps", &mirror);
    assert_ne!(uid(&wait_picked(3)), first);
    fleet.hub.delete(site.kind, &site.name);
    fleet.hub.wait_gone("crps", &mirror);
}

#[test]
fn a_members_status_is_mirrored_onto_the_hubs_object() {
    let fleet = Fleet::shared();
    let site = Site::new(&fleet.hub, Twin::Cluster);
    fleet.hub.apply_in(&site.namespace, workload("Deployment", "1"));
    site.place(json!({
        "policy": {"placementType": "PickFixed", "clusterNames": ["member-3"]},
        "strategy": {"reportBackStrategy": {"type": "Mirror", "destination": "OriginalResource"}},
    }));
    let original =
        fleet.hub.wait("deployment", &format!("{}/web", site.namespace), |web| web["status"]["availableReplicas"] == 1);
    assert_eq!(original["status"]["observedGeneration"], original["metadata"]["generation"]);
    let delivery =
        &fleet.hub.list_labelled("deliveries", "", &format!("kubernetes-fleet.io/parent-CRP={}", site.name))[0];
    assert!(
        items(&delivery["status"]["objects"]).iter().any(|object| object["mirroredStatus"]["availableReplicas"] == 1)
    );
    assert_eq!(fleet.hub.wait_ready(site.kind, &site.name)["status"]["observedResourceIndex"], "0");
}

#[test]
fn a_field_dropped_from_an_applied_object_goes_after_its_status_was_written() {
    let web = Web::new(Fleet::shared(), Twin::Cluster);
    web.roll(json!({"policy": only(&[9]), "suspend": true}));
    web.wait_verdict("NoClusterPicked");
    web.hub.wait_reason("resourceenvelope", &format!("{}/web", web.namespace), "Ready", "NoClusterPicked");

    web.roll(json!({"policy": only(&[9])}));
    assert!(web.hub.get(web.kind, &web.name)["spec"]["suspend"].is_null());
    let renamed = envelope("ResourceEnvelope", "web", json!({"renamed": workload("Deployment", "1")}));
    assert_eq!(web.hub.apply_in(&web.namespace, &renamed)["data"], renamed["data"]);
}

/// Has the hub's API server refuse to write the placement's `resource` during `act`, and waits until Ready says why.
#[track_caller]
fn assert_tells_of_refusal(web: &Web<'_>, resource: &str, act: impl FnOnce()) {
    let (policy, probe) = (unique("rule"), format!("{}-probe", web.name));
    let resources = [resource, "configmaps"];
    let rule =
        json!({"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["CREATE", "UPDATE"], "resources": resources});
    let check =
        json!({"expression": format!("!object.metadata.name.startsWith('{}')", web.name), "message": "no room"});
    web.hub.enforce(&policy, json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [check]}));
    let path = "/api/v1/namespaces/default/configmaps?dryRun=All";
    let refusal = || web.hub.try_request("POST", path, &json!({"metadata": {"name": probe}})).err();
    eventually("the policy to take effect", refusal, |refusal| format!("{refusal:?}").contains(&policy));

    act();
    assert_eq!(condition(&web.wait_says(&policy), "Ready")["reason"], "HubError");
    web.hub.delete("validatingadmissionpolicybinding", &policy);
}

#[test]
fn a_write_that_the_hub_is_refused_takes_ready_back_and_shows_its_cause() {
    for resource in ["clusterresourcesnapshots", "deliveries"] {
        let web = Web::new(Fleet::shared(), Twin::Cluster);
        assert_tells_of_refusal(&web, resource, || web.roll(json!({"policy": only(&[1])})));
        web.hub.wait_ready(web.kind, &web.name);

        assert_tells_of_refusal(&web, resource, || web.publish("2"));
        web.wait_tags(&["2", "", ""]);
        web.hub.wait_ready(web.kind, &web.name);

        if resource == "deliveries" {
            assert_tells_of_refusal(&web, resource, || web.hub.delete(web.kind, &web.name));
            web.hub.wait_gone(web.kind, &web.name);
        }
    }
}
