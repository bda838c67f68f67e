//! Rolling updates: the budget, deadlines, rollback, and what makes a cluster wait.

use std::time::{Duration, Instant};

use fleetpost_e2e::*;

use crate::console::assert_says;
use crate::site::{Site, TWINS, Twin};
use crate::web::{Web, envelope, members, only, workload};

#[test]
fn a_bad_image_stops_at_one_cluster_and_a_fix_overtakes_it() {
    for (kind, twin) in [("Deployment", Twin::Namespaced), ("DaemonSet", Twin::Cluster), ("StatefulSet", Twin::Cluster)]
    {
        let web = Web::of(Fleet::shared(), twin, kind);
        web.roll(json!({"revisionHistoryLimit": 1}));
        web.wait_done("1");
        web.publish("broken");
        web.settle_at(&["broken", "1", "1"]);
        let failed = |placement: &Value| placement["status"]["placementStatuses"][0]["failedPlacements"][0].clone();
        let placement = web.hub.wait(web.kind, &web.name, |placement| !failed(placement).is_null());
        assert_eq!(
            (&failed(&placement)["kind"], &failed(&placement)["envelope"]["key"]),
            (&json!(kind), &json!("web.yaml"))
        );
        assert_eq!(placement["status"]["placementStatuses"][1]["conditions"][1]["reason"], "RolloutNotStartedYet");

        // A StatefulSet never replaces a pod that did not start, whatever its spec then says.
        if kind != "StatefulSet" {
            web.publish("2");
            web.wait_done("2");
        }
    }
}

#[test]
fn however_fast_bad_revisions_come_they_reach_one_cluster() {
    let web = Web::new(Fleet::shared(), Twin::Cluster);
    web.roll(json!({}));
    web.wait_done("1");
    web.publish("broken");
    for color in ["red", "green", "black"] {
        web.hub.patch("configmap", &format!("{}/settings", web.namespace), json!({"data": {"color": color}}));
        web.wait_values(web.fleet, "/data/color", &[color, "blue", "blue"]);
    }
    web.roll(json!({"strategy": {"deleteStrategy": {"graceSeconds": 1}}}));
    web.settle_at(&["broken", "1", "1"]);
}

#[test]
fn a_load_balancer_with_no_address_stops_the_rollout_and_a_suspended_job_does_not() {
    let fleet = Fleet::shared();
    let site = Site::new(&fleet.hub, Twin::Cluster);
    let publish = |type_: &str, suspend: bool| {
        let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}, "spec": {"type": type_, "ports": [{"port": 80}]}});
        let pod = json!({"spec": {"restartPolicy": "Never", "containers": [{"name": "job", "image": "job:1"}]}});
        let job = json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "once"}, "spec": {"suspend": suspend, "template": pod}});
        fleet.hub.apply_in(&site.namespace, envelope("ResourceEnvelope", "e", json!({"service": service, "job": job})));
    };
    let each = |kind: &str, name: &str, field: &str| {
        fleet
            .members
            .iter()
            .map(|member| member.get(kind, &format!("{}/{name}", site.namespace))["spec"][field].clone())
            .collect::<Vec<_>>()
    };
    publish("ClusterIP", false);
    site.place(json!({"strategy": {"rollingUpdate": {"maxUnavailable": 1, "unavailablePeriodSeconds": 0}}}));
    fleet.hub.wait_ready("resourceenvelope", &format!("{}/e", site.namespace));
    publish("ClusterIP", true);
    eventually("suspended Jobs", || each("job", "once", "suspend"), |suspended| *suspended == [true; 3]);
    site.wait_reason("RolloutStarted", "RolloutStarted");
    fleet.hub.wait_true(site.kind, &site.name, "ClusterResourcePlacementAvailable");

    publish("LoadBalancer", true);
    let one = |types: &Vec<Value>| *types == ["LoadBalancer", "ClusterIP", "ClusterIP"];
    eventually("one load balancer", || each("service", "web", "type"), one);
    stays("one load balancer", 2, || each("service", "web", "type"), one);
}

#[test]
fn the_next_cluster_waits_for_the_last_to_soak() {
    let fleet = Fleet::shared();
    let group = format!("{}.example.com", unique("soak"));
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let version =
        json!({"name": "v1", "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}});
    let spec = json!({"group": group, "scope": "Namespaced", "names": {"plural": "lamps", "kind": "Lamp"}, "versions": [version]});
    for member in &fleet.members {
        member.apply(json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": format!("lamps.{group}")}, "spec": spec}));
    }
    let untracked = envelope(
        "ResourceEnvelope",
        "lamp",
        json!({"lamp": {"apiVersion": format!("{group}/v1"), "kind": "Lamp", "metadata": {"name": "desk"}}}),
    );
    let cases = [
        (
            Some(untracked),
            "HealthUnknown",
            (|seconds| json!({"rollingUpdate": {"unavailablePeriodSeconds": seconds}})) as fn(u32) -> Value,
        ),
        (None, "Available", |seconds| json!({"minReadySeconds": seconds})),
    ];
    for (extra, reason, strategy) in cases {
        let web = Web::new(fleet, Twin::Cluster);
        extra.iter().for_each(|extra| drop(fleet.hub.apply_in(&web.namespace, extra)));
        web.roll(json!({"strategy": strategy(0)}));
        web.wait_verdict(reason);
        web.roll(json!({"strategy": strategy(3600)}));
        web.hub.wait(web.kind, &web.name, |placement| is_current(placement, "Ready"));
        web.publish("2");
        web.settle_at(&["2", "1", "1"]);
        web.roll(json!({"strategy": strategy(1)}));
        web.wait_tags(&["2"; 3]);
        web.wait_verdict(reason);
    }
}

#[test]
fn a_suspended_placement_ships_nothing_and_keeps_reporting() {
    let web = Web::new(Fleet::shared(), Twin::Namespaced);
    web.roll(json!({}));
    web.wait_done("1");
    web.roll(json!({"suspend": true}));
    web.hub.wait_ready(web.kind, &web.name);
    web.publish("2");
    assert_eq!(web.wait_verdict("Suspended")["status"]["clusters"]["updated"], 0);
    web.settle_at(&["1"; 3]);
    web.roll(json!({}));
    web.wait_done("2");
}

#[test]
fn a_missed_deadline_halts_unless_it_is_tolerated() {
    let web = Web::new(Fleet::shared(), Twin::Cluster);
    web.roll(json!({}));
    web.wait_done("1");
    web.roll(json!({"strategy": {"progressDeadlineSeconds": 2}}));
    web.publish("broken");
    web.hub.wait_true(web.kind, &web.name, "Stalled");
    web.settle_at(&["broken", "1", "1"]);
    web.roll(json!({"strategy": {"progressDeadlineSeconds": 2, "tolerate": {"failed": 1}}}));
    web.wait_says("Failed on member-1, member-2");
    web.settle_at(&["broken", "broken", "1"]);
}

#[test]
fn a_failed_revision_is_rolled_back_and_the_next_edit_starts_afresh() {
    for twin in TWINS {
        let web = Web::new(Fleet::shared(), twin);
        let strategy =
            |seconds: u32| json!({"strategy": {"rollback": "OnFailure", "progressDeadlineSeconds": seconds}});
        web.roll(strategy(600));
        web.wait_done("1");
        web.publish("broken");
        web.wait_says("ImagePullBackOff");
        web.roll(strategy(1));
        web.wait_verdict("RolledBack");
        web.roll(strategy(600));
        web.settle_at(&["1"; 3]);

        let failure = web.wait_verdict("RolledBack")["status"]["failure"].take();
        assert_eq!((&failure["cluster"], &failure["key"]), (&json!("member-1"), &json!("web.yaml")));
        for message in [text(&failure["message"]), &web.wait_event("RolledBack")] {
            assert!(message.contains("ImagePullBackOff") && message.contains("web.yaml"), "{message}");
        }
        web.hub.wait_reason("resourceenvelope", &format!("{}/web", web.namespace), "Stalled", "RolledBack");
        let status = || web.command("status").succeeded();
        let said = eventually("the return", status, |said| said.contains("3 available on the last good revision"));
        assert_says(&said, &["web.yaml 2/3 Failed Available Available", "settings 3/3", "no longer holds"]);
        web.publish("2");
        assert!(web.wait_done("2")["status"]["failure"].is_null());
    }
}

/// A busy machine can only make the rollback later.
#[test]
fn a_failure_must_last_five_seconds_however_long_the_cluster_was_unwell_before() {
    let web = Web::new(Fleet::shared(), Twin::Cluster);
    web.roll(json!({"strategy": {"rollback": "OnFailure"}}));
    web.wait_done("1");
    let mut broken = workload("Deployment", "broken");
    broken["spec"]["progressDeadlineSeconds"] = json!(7);
    let published = Instant::now();
    web.hub.apply_in(&web.namespace, envelope("ResourceEnvelope", "web", json!({"web.yaml": broken})));
    web.wait_verdict("RolledBack");
    // Kubernetes counts its deadline from a whole second.
    assert!(published.elapsed() >= Duration::from_secs(7 - 1 + 5), "rolled back after {:?}", published.elapsed());
}

#[test]
fn a_pin_holds_an_earlier_revision_until_the_content_changes() {
    let web = Web::new(Fleet::shared(), Twin::Cluster);
    let pin = |revision: &str| {
        web.hub.patch(
            web.kind,
            &web.name,
            json!({"metadata": {"annotations": {"fleetpost.dev/pin-revision": revision}}}),
        )
    };
    web.roll(json!({}));
    let first = web.wait_done("1")["status"]["observedResourceIndex"].take();
    web.publish("2");
    web.wait_done("2");
    pin("99");
    web.wait_verdict("InvalidPin");
    pin(text(&first));
    web.wait_verdict("Pinned");
    assert_eq!(web.tags(), ["1"; 3]);
    web.publish("3");
    assert!(web.wait_done("3")["metadata"]["annotations"]["fleetpost.dev/pin-revision"].is_null());
}

#[test]
fn a_dependent_arrives_last_and_leaves_first() {
    let fleet = Fleet::shared();
    let [base, dependent] = [(); 2].map(|()| Web::new(fleet, Twin::Cluster));
    base.publish("broken");
    base.roll(json!({"policy": only(&[1])}));
    dependent.roll(json!({"policy": only(&[1, 2]), "dependsOn": [{"name": base.name}]}));
    dependent.wait_verdict("AwaitingDependency");
    dependent.settle_at(&[""; 3]);
    base.publish("1");
    dependent.settle_at(&["1", "", ""]);

    fleet.hub.delete(base.kind, &base.name);
    base.wait_says(&dependent.name);
    let held = format!("{}/settings", dependent.namespace);
    fleet.member(1).patch("configmap", &held, json!({"metadata": {"finalizers": ["example.com/slow"]}}));
    fleet.hub.delete(dependent.kind, &dependent.name);
    dependent.wait_tags(&[""; 3]);
    base.settle_at(&["1", "", ""]);
    fleet.member(1).patch("configmap", &held, json!({"metadata": {"finalizers": null}}));
    base.wait_tags(&[""; 3]);
    fleet.hub.wait_gone(base.kind, &base.name);
}

#[test]
fn a_cluster_waits_for_its_window_and_status_says_when_it_opens() {
    let web = Web::new(Fleet::shared(), Twin::Cluster);
    let deny_until = |end: jiff::Timestamp| {
        let clock = |at: jiff::Timestamp| at.in_tz("Asia/Kolkata").unwrap().strftime("%H:%M:%S").to_string();
        let start = clock(jiff::Timestamp::now() - jiff::SignedDuration::from_hours(1));
        let window = json!({"type": "Deny", "start": start, "end": clock(end), "timeZone": "Asia/Kolkata", "clusterSelector": members(&[2])});
        web.roll(json!({"strategy": {"windows": [window]}}));
    };
    let in_seconds = |seconds| jiff::Timestamp::from_second(jiff::Timestamp::now().as_second() + seconds).unwrap();
    let opens = in_seconds(3600);
    deny_until(opens);
    assert_eq!(web.wait_verdict("AwaitingWindow")["status"]["nextWindow"], opens.to_string());
    web.settle_at(&["1", "", "1"]);
    deny_until(in_seconds(3));
    web.wait_done("1");
}
