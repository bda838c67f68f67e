use serde_json::json;

use super::*;

/// Each is a key, a kind, a name, and more of the manifest.
fn objects(entries: &[(&str, &str, &str, Value)]) -> Objects {
    let known = Known::with([]);
    let object = |(key, kind, name, more): &(&str, &str, &str, Value)| {
        let mut manifest = json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name, "namespace": "app"}});
        json_patch::merge(&mut manifest, more);
        let source = Some(EnvelopeKey { namespace: None, name: "e".into(), key: key.to_string() });
        Object::new(Item { source, reach: Reach::Anywhere, manifest, fault: None }, &known)
    };
    entries.iter().map(object).collect()
}

#[test]
fn only_a_dropped_object_that_nothing_protects_is_deleted() {
    let plain = |key, kind, name| (key, kind, name, json!({}));
    let map = |key, name| plain(key, "ConfigMap", name);
    let prune = |kind, value| ("k", kind, "a", json!({"metadata": {"annotations": {"fleetpost.dev/prune": value}}}));
    let cases = [
        (vec![map("k", "a")], vec![map("moved", "a")], vec![]),
        (vec![map("k", "a")], vec![map("k", "b")], vec![Action::Create, Action::Delete]),
        (vec![map("k", "a")], vec![("k", "ConfigMap", "a", json!({"data": {"a": "b"}}))], vec![Action::Update]),
        (vec![map("k", "a")], vec![map("k", "")], vec![Action::Fail]),
        (vec![map("k", "a")], vec![map("k", "a"), map("twin", "a")], vec![Action::Fail, Action::Fail]),
        (vec![prune("ConfigMap", "disabled")], vec![], vec![Action::Keep]),
        (vec![plain("k", "PersistentVolumeClaim", "a")], vec![], vec![Action::Keep]),
        (vec![prune("PersistentVolumeClaim", "enabled")], vec![], vec![Action::Delete]),
    ];
    for (before, after, expected) in cases {
        let changes = compare(&objects(&before), &objects(&after), &mut Differ::default());
        assert_eq!(changes.iter().map(|change| change.action).collect::<Vec<_>>(), expected, "{before:?} to {after:?}");
    }
}

#[test]
fn a_diff_shows_which_secret_values_change_and_none_of_them() {
    let secret = |more| objects(&[("k", "Secret", "a", more)]);
    let before = secret(json!({"data": {"same": "c2VjcmV0", "edited": "c2VjcmV0"}}));
    let diff = |after| compare(&before, &secret(after), &mut Differ::default()).remove(0).diff.unwrap();
    let edited = diff(json!({"stringData": {"same": "secret", "edited": "secret2"}}));
    let changed: Vec<_> = edited.lines().filter(|line| line.starts_with(['+', '-'])).collect();
    assert_eq!(changed, ["-  edited: \"*** (before)\"", "+  edited: \"*** (after)\""]);
    for diff in [edited, diff(json!({"stringData": {"a": ["secret"]}})), diff(json!({"data": "secret"}))] {
        assert!(!diff.contains("secret") && !diff.contains("c2VjcmV0"), "{diff}");
    }
}

#[test]
fn each_change_is_said_once_and_deletions_come_first() {
    let [shared, gone] = [Action::Update, Action::Delete].map(|action| Change::new(action, ResourceId::default()));
    let groups = group([("a".into(), vec![shared.clone()]), ("b".into(), vec![shared.clone(), gone.clone()])].into());
    let expected = [(vec!["b".into()], vec![gone]), (vec!["a".into(), "b".into()], vec![shared])];
    assert_eq!(groups, expected.map(|(clusters, changes)| Group { clusters, changes }));
}
