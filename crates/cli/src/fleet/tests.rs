use std::sync::Arc;

use fleetpost_api::placement::Placement;
use fleetpost_api::placement_status::PlacementStatus;
use fleetpost_core::fold::Phase;
use fleetpost_core::rollout::progress::Progress;
use fleetpost_core::rollout::{Holding, Seat, seating};
use fleetpost_core::schedule::Cluster;
use jiff::Timestamp;
use serde_json::{Value, from_value, json};

use super::State::{Absent, Available, Differs, Failed, Progressing, Silent, Unknown, Waiting};
use super::{Grid, Key, State, Summary, reported};

fn object(key: &str, state: &str, message: &str) -> Value {
    json!({"source": {"name": "e", "key": key}, "resource": {"name": key}, "state": state, "message": message})
}

/// A cluster that holds the revision, and has answered.
fn seat(name: &str, counts: Value, objects: &[Value]) -> Seat {
    let mut delivery = fleetpost_api::delivery::Delivery::default();
    (delivery.spec.state, delivery.spec.record.pick) =
        (from_value(json!("Present")).unwrap(), Some(Default::default()));
    delivery.status = from_value(json!({"observedSequence": 0, "counts": counts, "objects": objects})).unwrap();
    let cluster = Arc::new(Cluster { name: name.to_owned(), ..Cluster::default() });
    Seat { holding: Holding::Target(Progress::Ready), ..seating::seat(cluster, None, Some(Arc::new(delivery))) }
}

fn sound(name: &str) -> Seat {
    seat(name, json!({"available": 2}), &[object("a", "Available", ""), object("b", "Available", "")])
}

fn failing(name: &str, message: &str) -> Seat {
    seat(name, json!({"available": 1, "failed": 1}), &[object("a", "Available", ""), object("b", "Failed", message)])
}

fn grid(seats: &[Seat]) -> Grid {
    Grid::of_seats(seats, &PlacementStatus::default(), Default::default())
}

fn states(grid: &Grid) -> Vec<(&str, [State; 2])> {
    grid.columns.iter().map(|column| (&*column.name, ["e:a", "e:b"].map(|key| column.cell(key).state))).collect()
}

#[test]
fn a_key_is_available_only_where_the_agent_says_so_of_this_revision() {
    let mut drifted = object("b", "Available", "");
    drifted["drift"] = json!({"fields": [{"path": "/data/color"}]});
    let grid = grid(&[
        sound("sound"),
        failing("failing", "no"),
        Seat { holding: Holding::Other(Progress::Ready), ..sound("behind") },
        Seat { silent_since: Some(Timestamp::UNIX_EPOCH), ..sound("silent") },
        seat("drifted", json!({"available": 2}), &[drifted]),
        seat("overridden", json!({"available": 1}), &[object("a", "Available", "")]),
        seat("cut-short", json!({"failed": 2}), &[object("b", "Failed", "no")]),
    ]);
    let expected = [
        ("cut-short", [Progressing, Failed]),
        ("failing", [Available, Failed]),
        ("drifted", [Available, Differs]),
        ("silent", [Silent, Silent]),
        ("behind", [Waiting, Waiting]),
        ("overridden", [Available, Absent]),
        ("sound", [Available, Available]),
    ];
    assert_eq!(states(&grid), expected);
    let counts: Vec<_> = grid.keys.iter().map(|key| (&*key.name, key.clusters, key.available, key.failed)).collect();
    assert_eq!(counts, [("e:b", 6, 1, 2), ("e:a", 7, 4, 0)]);
}

#[test]
fn a_thousand_clusters_come_down_to_a_few_columns_and_causes() {
    let seat = |number: usize| match (format!("c{number:03}"), number % 100) {
        (name, 0) => failing(&name, "the quota is used up"),
        (name, 1 | 2) => failing(&name, &format!("the pod web-{number}x cannot pull its image")),
        (name, _) => sound(&name),
    };
    let grid = grid(&(0..1000).map(seat).collect::<Vec<_>>());
    assert_eq!(grid.groups(5).iter().map(Vec::len).collect::<Vec<_>>(), [30, 970]);
    let causes: Vec<_> = grid.causes(None, None).iter().map(|cause| (cause.clusters.len(), cause.words())).collect();
    let pull = "ManifestApplyFailed: the pod web-1x cannot pull its image (as on c001)".to_owned();
    assert_eq!(causes, [(20, pull), (10, "ManifestApplyFailed: the quota is used up".to_owned())]);
    assert!(grid.causes(Some("e:a"), None).is_empty() && grid.causes(None, Some("c003")).is_empty());
}

#[test]
fn without_deliveries_a_key_is_unknown_unless_some_status_vouches_for_it() {
    let condition = |type_: &str, status: &str, reason: &str| json!({"type": type_, "status": status, "reason": reason, "message": "", "lastTransitionTime": "2020-01-01T00:00:00Z"});
    let source = json!({"name": "e", "type": "ClusterResourceEnvelope", "key": "b"});
    let refused = json!({"name": "b", "envelope": source, "condition": condition("Applied", "False", "No")});
    let status: PlacementStatus = from_value(json!({"placementStatuses": [
        {"clusterName": "sound", "conditions": [condition("Available", "True", "AllWorkAreAvailable")]},
        {"clusterName": "failing", "conditions": [condition("Applied", "False", "")], "failedPlacements": [refused]},
    ]}))
    .unwrap();
    for (available, on_failing, on_sound) in [(2, Available, Available), (1, Unknown, Available), (0, Unknown, Unknown)]
    {
        let key = |available| json!({"clusters": 2, "applied": available, "available": available, "failed": 0});
        let envelope = json!({"metadata": {"name": "e"}, "status": {"manifests": {"a": key(available), "b": key(1)}}});
        let grid = reported::grid(&status, &[Arc::new(from_value(envelope).unwrap())]);
        assert_eq!(states(&grid), [("failing", [on_failing, Failed]), ("sound", [on_sound, Available])]);
    }
}

#[test]
fn after_a_rollback_the_clusters_that_serve_are_counted() {
    let entry = |revision: &str, status: &str| {
        let available = json!({"type": "Available", "status": status, "reason": "AllWorkAreAvailable", "message": "", "lastTransitionTime": "2020-01-01T00:00:00Z"});
        json!({"clusterName": "c", "observedResourceIndex": revision, "conditions": [available]})
    };
    let cases = [
        ([entry("0", "True"), entry("0", "True")], None, 2),
        ([entry("1", "True"), entry("0", "False")], Some(7), 0),
        ([entry("0", "False"), entry("0", "True")], Some(7), 8),
    ];
    for (entries, omitted, expected) in cases {
        let mut status: PlacementStatus =
            from_value(json!({"placementStatuses": entries, "omittedClusters": omitted})).unwrap();
        assert_eq!(reported::available_on_last_good(&status), None);
        status.failure.get_or_insert_default().revision = 1;
        assert_eq!(reported::available_on_last_good(&status), Some(expected));
    }
}

#[test]
fn a_key_answers_to_the_ends_of_its_name_and_to_its_object() {
    let key = |name: &str| Key {
        name: name.to_owned(),
        resource: from_value(json!({"kind": "Deployment", "name": "argocd-server"})).unwrap(),
        state: Available,
        clusters: 0,
        available: 0,
        failed: 0,
    };
    let (packed, written) = (key("argocd:deployment_argocd_argocd-server"), key("team/argocd:server.yaml"));
    let cases = [
        ("argocd-server", [true, true]),
        ("deployment/argocd-server", [true, true]),
        ("argocd_argocd-server", [true, false]),
        ("argocd:server.yaml", [false, true]),
        ("service/argocd-server", [false, false]),
        ("server", [false, false]),
    ];
    for (words, expected) in cases {
        assert_eq!([&packed, &written].map(|key| key.answers_to(words)), expected, "{words}");
    }
}

#[test]
fn a_ready_of_an_earlier_generation_is_not_shown() {
    let ready = json!({"type": "Ready", "status": "True", "reason": "", "message": "", "lastTransitionTime": "2020-01-01T00:00:00Z"});
    let mut placement = Placement {
        status: from_value(json!({"observedGeneration": 1, "conditions": [ready]})).unwrap(),
        ..Placement::default()
    };
    for (generation, phase) in [(1, Phase::Ready), (2, Phase::Reconciling)] {
        placement.metadata.generation = Some(generation);
        assert_eq!(Summary::of(&placement).verdict.phase, phase);
    }
}
