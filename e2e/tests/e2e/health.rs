//! What the agent says about the health of objects and of its cluster.

use fleetpost_e2e::*;

use crate::parcel::*;
use crate::web::workload;

#[test]
fn a_workload_that_is_not_available_says_why() {
    let parcel = Parcel::new(Fleet::shared());
    let named = |kind, name: &str, tag, pod: Value| {
        let labels = json!({"app": name});
        let template = json!({"metadata": {"labels": labels}, "spec": pod});
        with(
            workload(kind, tag),
            json!({"metadata": {"name": name}, "spec": {"selector": {"matchLabels": labels}, "template": template}}),
        )
    };
    let scope = json!({"matchExpressions": [{"scopeName": "PriorityClass", "operator": "Exists"}]});
    let quota = object("v1", "ResourceQuota", "none", json!({"spec": {"hard": {"pods": "0"}, "scopeSelector": scope}}));
    parcel.deliver(json!({"quota": quota}));
    // Admission goes by the quota's status.
    parcel.member.wait("resourcequota", &parcel.at("none"), |quota| quota["status"]["hard"]["pods"] == "0");
    parcel.send(json!({
        "fine": named("DaemonSet", "fine", "1", json!({})),
        "image": named("StatefulSet", "image", "broken", json!({})),
        "nowhere": named("Deployment", "nowhere", "1", json!({"nodeSelector": {"disk": "none"}})),
        "quota": quota,
        "over": named("StatefulSet", "over", "1", json!({"priorityClassName": "system-cluster-critical"})),
    }));
    for (key, words) in [("image", "ImagePullBackOff: web:broken"), ("nowhere", "Unschedulable"), ("over", "quota")] {
        parcel.wait_key(key, "Progressing", "ManifestNotAvailableYet", words);
    }
    parcel.wait_available("fine");
    let placement = parcel.hub.wait_true("crp", &parcel.name, "ClusterResourcePlacementApplied");
    assert_eq!(condition(&placement, "ClusterResourcePlacementAvailable")["status"], "False");
    parcel.hub.delete("crp", &parcel.name);
}

#[test]
fn a_job_is_available_only_once_it_has_succeeded_and_then_never_runs_again() {
    let fleet = Fleet::shared();
    let parcel = Parcel::new(fleet);
    parcel.send(json!({
        "reaped": job("reaped", "succeed", json!({"ttlSecondsAfterFinished": 0})),
        "fails": job("fails", "fail", json!({})),
        "runs": job("runs", "run", json!({"ttlSecondsAfterFinished": 0})),
    }));
    parcel.place(json!({}));
    parcel.wait_key("fails", "Degraded", "Failed", "BackoffLimitExceeded");
    parcel.wait_key("runs", "Progressing", "ManifestNotAvailableYet", "not finished");
    parcel.wait_available("reaped");
    parcel.member.wait_gone("job", &parcel.at("reaped"));

    let interrupted = uid(&parcel.live("job", "runs"));
    parcel.member.delete("job", &parcel.at("runs"));
    parcel.member.wait("job", &parcel.at("runs"), |job| uid(job) != interrupted);
    let is_run = |write: &Request| write.namespace == parcel.namespace && write.name == "reaped";
    stays(
        "one run",
        1,
        || fleet.writes(parcel.member, Mark::START).into_iter().filter(is_run).count(),
        |runs| *runs == 1,
    );
    parcel.wait_available("reaped");
}

#[test]
fn a_custom_resource_is_green_only_on_evidence_for_its_generation() {
    let (parcel, widgets) = (Parcel::new(Fleet::shared()), Widgets::new());
    let keys = |size: u32| {
        let widget = with(widgets.widget("w"), json!({"spec": {"size": size}}));
        json!({"crd": widgets.definition("widgets", "Namespaced", true), "w": widget})
    };
    let report = |generation: u32, type_: &str| {
        let status = json!({"observedGeneration": generation, "conditions": [{"type": type_, "status": "True"}]});
        parcel.member.patch_status(&widgets.kind(), &parcel.at("w"), status);
    };
    parcel.send(keys(1));
    parcel.place(json!({"strategy": {"reportBackStrategy": {"type": "Mirror", "destination": "WorkAPI"}}}));
    parcel.wait_key("w", "Untracked", "ManifestNotTrackable", "no status yet");
    assert!(!is_true(&parcel.hub.wait_true("crp", &parcel.name, "ClusterResourcePlacementApplied"), "Ready"));
    report(1, "Ready");
    parcel.wait_ready();
    parcel.wait_entry("w", |entry| entry["mirroredStatus"]["observedGeneration"] == 1);
    parcel.send(keys(2));
    parcel.wait_key("w", "Progressing", "ManifestNotAvailableYet", "this generation");
    report(2, "Stalled");
    parcel.wait_key("w", "Degraded", "Failed", "Stalled");

    let spec = json!({"group": widgets.group, "kind": "Widget", "ready": "self.status.up == self.spec.size", "failed": "self.status.up < 0"});
    parcel.hub.apply(object("fleetpost.dev/v1alpha1", "HealthRule", &parcel.name, json!({"spec": spec})));
    parcel.wait_key("w", "Progressing", "ManifestNotAvailableYet", "HealthRule");
    parcel.member.patch_status(&widgets.kind(), &parcel.at("w"), json!({"up": -1}));
    parcel.wait_key("w", "Degraded", "Failed", "HealthRule");
    parcel.member.patch_status(&widgets.kind(), &parcel.at("w"), json!({"up": 2}));
    parcel.wait_ready();
}
