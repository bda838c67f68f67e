//! Apply strategies, takeover, drift, and the annotations that steer an apply.

use fleetpost_e2e::*;

use crate::parcel::*;
use crate::web::workload;

fn one(value: &str) -> Value {
    json!({"map": settings("map", json!({"a": value}))})
}

#[test]
fn an_adopted_object_keeps_its_uid_and_others_fields_and_loses_what_is_dropped() {
    for (installer, apply_type) in
        [("kubectl", "ClientSideApply"), ("helm", "ServerSideApply"), ("work-api-agent", "ServerSideApply")]
    {
        let parcel = Parcel::into_existing(Fleet::shared());
        let probe = json!({"livenessProbe": {"tcpSocket": {"port": 80}}, "name": "web", "image": "web:1"});
        let probed =
            with(workload("Deployment", "1"), json!({"spec": {"template": {"spec": {"containers": [probe]}}}}));
        let mut map = settings("map", json!({"a": "1", "b": "2", "theirs": "3"}));
        if installer == "work-api-agent" {
            let owner = json!({"apiVersion": "placement.kubernetes-fleet.io/v1beta1", "kind": "AppliedWork", "name": "w", "uid": "1"});
            map["metadata"]["ownerReferences"] = json!([owner]);
        }
        let input = format!("{map}\n{probed}");
        let manager = format!("--field-manager={installer}");
        parcel.member.kubectl_with_input(&["create", "-n", &parcel.namespace, &manager, "-f", "-"], &input).succeeded();
        let before = uid(&parcel.live("configmap", "map"));

        parcel.send(json!({"map": settings("map", json!({"a": "1", "b": "2"})), "web": probed}));
        parcel.place_applying(json!({"type": apply_type}));
        parcel.wait_ready();
        parcel.update(with(one("new"), json!({"web": workload("Deployment", "1")})));
        let map = parcel.live("configmap", "map");
        assert_eq!((uid(&map), &map["data"]), (before, &json!({"a": "new", "theirs": "3"})), "{installer}");
        assert!(map["metadata"]["ownerReferences"].is_null());
        assert!(
            parcel.live("deployment", "web")["spec"]["template"]["spec"]["containers"][0]["livenessProbe"].is_null()
        );
    }
}

#[test]
fn taking_over_a_claim_leaves_its_volume_name() {
    let parcel = Parcel::into_existing(Fleet::shared());
    parcel.preexisting("kubectl", with(claim("data"), json!({"spec": {"volumeName": "bound"}})));
    for round in ["1", "2"] {
        parcel.send(json!({"data": with(claim("data"), json!({"metadata": {"labels": {"round": round}}}))}));
        parcel.place(json!({}));
        let live = parcel.member.wait("pvc", &parcel.at("data"), |live| live["metadata"]["labels"]["round"] == round);
        assert_eq!(live["spec"]["volumeName"], "bound");
    }
}

#[test]
fn an_object_with_another_owner_needs_co_ownership_and_outlives_the_placement() {
    let parcel = Parcel::into_existing(Fleet::shared());
    let owner = uid(&parcel.preexisting("e2e", settings("owner", json!({}))));
    let owners = json!([{"apiVersion": "v1", "kind": "ConfigMap", "name": "owner", "uid": owner}]);
    parcel
        .preexisting("e2e", with(settings("map", json!({"a": "0"})), json!({"metadata": {"ownerReferences": owners}})));
    parcel.send(one("1"));
    parcel.place(json!({}));
    parcel.wait_key("map", "Failed", "FailedToTakeOver", "ConfigMap owner");
    assert_eq!(parcel.live("configmap", "map")["data"]["a"], "0");
    parcel.place_applying(json!({"allowCoOwnership": true}));
    parcel.wait_available("map");
    parcel.withdraw();
    let live = parcel.live("configmap", "map");
    assert_eq!((&live["data"]["a"], &live["metadata"]["ownerReferences"]), (&json!("1"), &owners));
}

#[test]
fn an_unforced_conflict_is_reported_and_a_forced_one_is_won() {
    let parcel = Parcel::into_existing(Fleet::shared());
    parcel.send(one("hub"));
    parcel.place_applying(json!({"type": "ServerSideApply"}));
    parcel.wait_ready();
    parcel.preexisting("rival", settings("map", json!({"a": "member"})));
    parcel.wait_key("map", "Failed", "ManifestApplyFailed", "conflict with \"rival\"");
    assert_eq!(parcel.live("configmap", "map")["data"]["a"], "member");
    parcel.place_applying(json!({"type": "ServerSideApply", "serverSideApplyConfig": {"force": true}}));
    parcel.wait_data("map", json!({"a": "hub"}));
}

#[test]
fn placements_share_what_they_render_alike_and_the_first_keeps_the_rest() {
    let first = Parcel::into_existing(Fleet::shared());
    let (alike, other) = (first.sibling(), first.sibling());
    first.deliver(one("1"));
    let before = uid(&first.live("configmap", "map"));
    alike.deliver(one("1"));
    other.send(one("2"));
    other.place_applying(json!({"allowCoOwnership": true}));
    other.wait_key("map", "Failed", "FailedToTakeOver", &first.name);
    other.withdraw();

    alike.send(one("3"));
    alike.wait_key("map", "Pending", "SharedObjectDiffers", &first.name);
    first.update(one("3"));
    alike.wait_ready();
    first.withdraw();
    assert_eq!(uid(&first.live("configmap", "map")), before);
    alike.withdraw();
    assert!(first.live("configmap", "map").is_null());
}

#[test]
fn a_careful_takeover_adopts_only_what_does_not_differ() {
    let parcel = Parcel::into_existing(Fleet::shared());
    let same = json!({"a": "1"});
    parcel.preexisting("e2e", settings("extra", json!({"a": "1", "b": "private"})));
    parcel.preexisting("e2e", settings("other", json!({"a": "2"})));
    parcel.send(["extra", "other", "new"].into_iter().map(|name| (name, settings(name, same.clone()))).collect());
    parcel.place_applying(json!({"whenToTakeOver": "Never"}));
    parcel.wait_key("extra", "Failed", "NotTakenOver", "");
    parcel.wait_available("new");

    parcel.place_applying(json!({"whenToTakeOver": "IfNoDiff", "comparisonOption": "FullComparison"}));
    assert_eq!(differences(&parcel.wait_key("extra", "Failed", "FailedToTakeOver", ""), "diff"), ["/data/b  (hidden)"]);
    assert!(parcel.live("configmap", "extra")["metadata"]["labels"].is_null());

    parcel.place_applying(json!({"whenToTakeOver": "IfNoDiff"}));
    parcel.wait_available("extra");
    assert_eq!(differences(&parcel.wait_key("other", "Failed", "FailedToTakeOver", ""), "diff"), ["/data/a 1 2"]);
    let listed = |it: &Value| it["status"]["placementStatuses"][0]["diffedPlacements"][0]["name"] == "other";
    parcel.hub.wait("crp", &parcel.name, listed);
    parcel.edit("configmap", "other", json!({"data": same}));
    parcel.wait_ready();
}

#[test]
fn edits_deletions_and_a_lost_label_are_mended_and_additions_reported_on_request() {
    let parcel = Parcel::new(Fleet::shared());
    parcel.send(one("1"));
    parcel.place_applying(json!({"comparisonOption": "FullComparison"}));
    parcel.wait_ready();
    let before = uid(&parcel.live("configmap", "map"));
    parcel.edit("configmap", "map", json!({"metadata": {"labels": null}, "data": {"a": "edited", "b": "added"}}));
    parcel.wait_data("map", json!({"a": "1", "b": "added"}));
    let entry = parcel.wait_entry("map", |entry| differences(entry, "drift") == ["/data/b  added"]);
    assert_eq!((text(&entry["state"]), uid(&parcel.live("configmap", "map"))), ("Available", before));

    parcel.member.delete("configmap", &parcel.at("map"));
    parcel.wait_data("map", json!({"a": "1"}));
    parcel.wait_entry("map", |entry| entry["drift"].is_null());
}

#[test]
fn drift_can_be_reported_instead_until_the_hub_changes() {
    let parcel = Parcel::new(Fleet::shared());
    let secret = json!({"secret": object("v1", "Secret", "s", json!({"stringData": {"a": "hunter2"}}))});
    parcel.send(with(one("1"), secret.clone()));
    parcel.place_applying(json!({"whenToApply": "IfNotDrifted"}));
    parcel.wait_ready();
    parcel.edit("secret", "s", json!({"stringData": {"a": "hunter3"}}));
    let entry = parcel.wait_key("secret", "Failed", "FoundDrifts", "");
    assert_eq!(differences(&entry, "drift"), ["/data/a (hidden) (hidden)"]);

    for value in ["2", "1", "3"] {
        parcel.edit("configmap", "map", json!({"data": {"a": value}}));
        let expected = Vec::from_iter((value != "1").then(|| format!("/data/a 1 {value}")));
        parcel.wait_entry("map", |entry| differences(entry, "drift") == expected && entry["state"] != "Pending");
        assert_eq!(parcel.live("configmap", "map")["data"]["a"], value);
    }
    let listed = |it: &Value| items(&it["status"]["placementStatuses"][0]["driftedPlacements"]).len() == 2;
    parcel.hub.wait("crp", &parcel.name, listed);
    parcel.send(with(one("4"), secret));
    parcel.wait_data("map", json!({"a": "4"}));
}

#[test]
fn report_diff_writes_nothing_and_can_be_switched_on_and_off() {
    let fleet = Fleet::shared();
    let parcel = Parcel::into_existing(fleet);
    let quota = object("v1", "ResourceQuota", "quota", json!({"spec": {"hard": {"cpu": "1000m"}}}));
    parcel.preexisting("e2e", settings("map", json!({"a": "2"})));
    parcel.preexisting("e2e", quota.clone());
    let keys = with(one("1"), json!({"quota": quota, "missing": settings("missing", json!({"a": "1"}))}));
    let mark = fleet.mark(parcel.member);
    parcel.send(with(keys.clone(), json!({"unknown": Widgets::new().widget("w")})));
    parcel.place_applying(json!({"type": "ReportDiff"}));
    parcel.wait_key("unknown", "Failed", "DecodingErred", "");
    assert_eq!(differences(&parcel.wait_key("map", "Compared", "FoundDiff", ""), "diff"), ["/data/a 1 2"]);
    assert_eq!(parcel.wait_key("missing", "Compared", "FoundDiff", "")["diff"]["fields"][0]["path"], "/");
    parcel.wait_key("quota", "Compared", "", "");
    parcel.edit("configmap", "map", json!({"data": {"a": "1"}}));
    parcel.wait_key("map", "Compared", "", "");
    assert!(fleet.writes(parcel.member, mark).iter().all(|write| write.namespace != parcel.namespace));

    parcel.deliver(keys);
    parcel.hub.wait_true("crp", &parcel.name, "ClusterResourcePlacementAvailable");
    parcel.place_applying(json!({"type": "ReportDiff"}));
    parcel.hub.wait_true("crp", &parcel.name, "ClusterResourcePlacementDiffReported");
    parcel.edit("configmap", "missing", json!({"data": {"a": "5"}}));
    parcel.wait_entry("missing", |entry| differences(entry, "diff") == ["/data/a 1 5"]);
    parcel.withdraw();
    parcel.wait_leftover("missing", "ReportDiff");
}

#[test]
fn what_the_member_fills_in_is_not_drift() {
    let fleet = Fleet::shared();
    let parcel = Parcel::new(fleet);
    let container = json!({"name": "web", "image": "web:1", "ports": [{"containerPort": 80}], "resources": {"requests": {"cpu": "0.010"}}});
    let exported =
        json!({"metadata": {"creationTimestamp": null, "uid": "1", "resourceVersion": "7"}, "status": {"replicas": 9}});
    let web = with(workload("Deployment", "1"), json!({"spec": {"template": {"spec": {"containers": [container]}}}}));
    let hook = json!({"name": "a.example.com", "clientConfig": {"service": {"namespace": "a", "name": "a"}, "caBundle": "Cg=="},
                      "admissionReviewVersions": ["v1"], "sideEffects": "None"});
    let selectors = json!([{"matchLabels": {"rbac.authorization.k8s.io/aggregate-to-view": "true"}}]);
    let secret = |data| json!({"secret": object("v1", "Secret", "s", json!({"stringData": data}))});
    let keys = json!({
        "web": with(web, exported),
        "hook": object("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration", &parcel.name, json!({"webhooks": [hook]})),
        "role": object("rbac.authorization.k8s.io/v1", "ClusterRole", &parcel.name, json!({"aggregationRule": {"clusterRoleSelectors": selectors}, "rules": []})),
        "account": object("v1", "ServiceAccount", "app", json!({"secrets": [], "imagePullSecrets": []})),
    });
    parcel.deliver(with(keys.clone(), secret(json!({"a": "1", "b": "2"}))));
    parcel.update(with(keys, secret(json!({"a": "1"}))));
    assert_eq!(parcel.live("secret", "s")["data"], json!({"a": "MQ=="}));

    let inject = json!([{"op": "add", "path": "/webhooks/0/clientConfig/caBundle", "value": "Y2E="}]);
    parcel.member.patch("mutatingwebhookconfiguration", &parcel.name, inject);
    parcel.edit(
        "serviceaccount",
        "app",
        json!({"secrets": [{"name": "token"}], "imagePullSecrets": [{"name": "pull"}]}),
    );
    parcel.edit("deployment", "web", json!({"metadata": {"labels": {"team": "a"}}}));
    parcel.member.wait("clusterrole", &parcel.name, |role| !items(&role["rules"]).is_empty());
    let writes = || {
        let writes = fleet.writes(parcel.member, Mark::START).into_iter();
        writes.filter(|write| write.namespace == parcel.namespace || write.name == parcel.name).count()
    };
    stays("one write per object and change", 2, writes, |writes| *writes <= 7);
    assert_eq!(writes(), 7);
}

#[test]
fn a_fight_backs_off_is_reported_and_ends() {
    let parcel = Parcel::new(Fleet::shared());
    parcel.deliver(one("1"));
    let fight = || {
        parcel.edit("configmap", "map", json!({"data": {"a": "theirs"}}));
        parcel.delivery()["status"]["objects"].to_string()
    };
    eventually("the fight to be noticed", fight, |status| status.contains("FightDetected"));
    parcel.wait_key("map", "Failed", "FightDetected", "e2e-patch");
    parcel.hub.wait("crp", &parcel.name, |placement| !is_true(placement, "Ready"));
    parcel.update(json!({"map": annotated(settings("map", json!({"a": "1"})), "ignore-fields", "/data/a")}));
}

#[test]
fn ignored_fields_are_set_once_and_then_left_to_others() {
    let parcel = Parcel::new(Fleet::shared());
    let keys = |tag| {
        let web = with(workload("Deployment", tag), json!({"spec": {"replicas": 2}}));
        let trigger = settings("map", json!({"run": "now", "tag": tag}));
        json!({"web": annotated(web, "ignore-fields", "/spec/replicas"), "map": annotated(trigger, "ignore-fields", "/data/run")})
    };
    parcel.deliver(keys("1"));
    assert_eq!(parcel.live("deployment", "web")["spec"]["replicas"], 2);
    parcel.member.kubectl(&["scale", "deployment/web", "-n", &parcel.namespace, "--replicas=3"]).succeeded();
    parcel.edit("configmap", "map", json!({"data": {"run": null}}));
    parcel.update(keys("2"));
    assert_eq!(parcel.live("deployment", "web")["spec"]["replicas"], 3);
    assert_eq!(parcel.live("configmap", "map")["data"], json!({"tag": "2"}));
}

#[test]
fn a_held_object_is_left_alone_and_is_not_available() {
    let parcel = Parcel::new(Fleet::shared());
    parcel.deliver(one("1"));
    parcel.edit("configmap", "map", annotated(json!({"data": {"a": "hotfix"}}), "hold", "incident 7"));
    parcel.wait_key("map", "Pending", "Held", "");
    parcel.send(with(one("2"), json!({"other": settings("other", json!({}))})));
    parcel.wait_available("other");
    assert_eq!(parcel.live("configmap", "map")["data"]["a"], "hotfix");
    parcel.edit("configmap", "map", json!({"metadata": {"annotations": null}}));
    parcel.wait_data("map", json!({"a": "2"}));
}

#[test]
fn a_later_wave_waits_until_the_earlier_is_available() {
    let parcel = Parcel::new(Fleet::shared());
    let keys =
        |tag| json!({"web": workload("Deployment", tag), "map": annotated(settings("map", json!({})), "wave", "1")});
    parcel.send(keys("broken"));
    parcel.place(json!({}));
    parcel.wait_key("map", "Pending", "WaitingForWave", "wave 0");
    assert!(parcel.live("configmap", "map").is_null());
    parcel.update(keys("1"));
    assert!(!parcel.live("configmap", "map").is_null());
}

#[test]
fn only_an_object_that_asks_for_it_is_recreated_and_never_a_claim() {
    let parcel = Parcel::new(Fleet::shared());
    let recreated = |manifest| annotated(manifest, "recreate", "on-immutable-change");
    let keys = |round: &str, mode: &str| {
        let job = |name| {
            with(
                job(name, "succeed", json!({})),
                json!({"spec": {"template": {"metadata": {"labels": {"round": round}}}}}),
            )
        };
        json!({
            "plain": job("plain"),
            "again": recreated(job("again")),
            "guarded": annotated(recreated(job("guarded")), "prune", "disabled"),
            "data": annotated(recreated(with(claim("data"), json!({"spec": {"accessModes": [mode]}}))), "prune", "enabled"),
        })
    };
    parcel.send(keys("1", "ReadWriteOnce"));
    parcel.place(json!({}));
    ["plain", "again", "guarded"].iter().for_each(|key| parcel.wait_available(key));
    let uids = || {
        [("job", "again"), ("job", "plain"), ("job", "guarded"), ("pvc", "data")]
            .map(|(kind, name)| uid(&parcel.live(kind, name)))
    };
    let before = uids();

    parcel.send(keys("2", "ReadWriteMany"));
    parcel.wait_key("plain", "Failed", "ManifestApplyFailed", "on-immutable-change would");
    parcel.wait_key("guarded", "Failed", "ManifestApplyFailed", "prune: disabled");
    parcel.wait_key("data", "Failed", "ManifestApplyFailed", "never recreated");
    parcel.wait_available("again");
    assert!(uids()[0] != before[0] && uids()[1..] == before[1..]);
}

#[test]
fn a_deployment_switches_to_recreate_in_place() {
    let parcel = Parcel::into_existing(Fleet::shared());
    let before = uid(&parcel.preexisting("e2e", workload("Deployment", "1")));
    parcel.edit("deployment", "web", json!({"spec": {"strategy": {"rollingUpdate": {"maxSurge": 2}}}}));
    parcel.deliver(
        json!({"web": with(workload("Deployment", "1"), json!({"spec": {"strategy": {"type": "Recreate"}}}))}),
    );
    let live = parcel.live("deployment", "web");
    assert_eq!((uid(&live), &live["spec"]["strategy"]), (before, &json!({"type": "Recreate"})));
}
