use fleetpost_api::envelope::Envelope;
use fleetpost_api::placement::Placement;
use fleetpost_api::reference::Name;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::*;

pub fn typed<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

pub fn served() -> Served {
    let rbac = "rbac.authorization.k8s.io";
    let kinds = [
        ("", "ConfigMap", true),
        ("", "Secret", true),
        ("", "Namespace", false),
        (rbac, "Role", true),
        (rbac, "RoleBinding", true),
        (rbac, "ClusterRole", false),
    ];
    let entry = |(group, kind, namespaced): (&str, &str, bool)| {
        let type_ = Type { group: group.into(), version: "v1".into(), kind: kind.into() };
        (type_, ServedType { plural: format!("{}s", kind.to_lowercase()), namespaced, openapi: None })
    };
    kinds.map(entry).into()
}

pub fn object(kind: &str, name: &str) -> Value {
    let api_version = if kind.contains("Role") { "rbac.authorization.k8s.io/v1" } else { "v1" };
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}})
}

pub fn in_app<T: DeserializeOwned>(spec: Value) -> T {
    typed(json!({"metadata": {"name": "x", "namespace": "app"}, "spec": spec}))
}

/// `expected` is part of the only fault, or empty if there is none.
#[track_caller]
fn assert_fault(faults: &[String], expected: &str) {
    let as_expected = match faults {
        [] => expected.is_empty(),
        [fault] => !expected.is_empty() && fault.contains(expected),
        _ => false,
    };
    assert!(as_expected, "expected {expected:?}, found {faults:?}");
}

fn placing(mut spec: Value) -> Placement {
    spec["resourceSelectors"] = json!([{"version": "v1", "kind": "ConfigMap"}]);
    in_app(spec)
}

#[test]
fn expressions_on_a_property_must_leave_some_value() {
    let cases: [(_, &[_], _); 12] = [
        ("a.io/sizes/Big_v2/count", &[("Gt", "1"), ("Lt", "2"), ("Ne", "1.5")], ""),
        ("n", &[("Ge", "1"), ("Le", "1000m")], ""),
        ("n", &[("Eq", "1"), ("Ne", "2")], ""),
        ("n", &[("Eq", "1"), ("Eq", "2")], "no value of n"),
        ("n", &[("Eq", "1"), ("Ne", "1")], "no value of n"),
        ("n", &[("Gt", "1"), ("Le", "1")], "no value of n"),
        ("n", &[("Ge", "1"), ("Le", "1"), ("Ne", "1")], "no value of n"),
        ("n", &[("Eq", "5"), ("Lt", "2")], "no value of n"),
        ("n", &[("Eq", "many")], "not a quantity"),
        ("a//b", &[("Eq", "1")], "not a property name"),
        ("resources.kubernetes-fleet.io/total-example.com/gpu", &[("Eq", "1")], ""),
        ("resources.kubernetes-fleet.io/free-cpu", &[("Eq", "1")], "must end in total-"),
    ];
    for (name, demands, expected) in cases {
        let expression =
            |(operator, value): &(&str, &str)| json!({"name": name, "operator": operator, "values": [value]});
        let term =
            json!({"propertySelector": {"matchExpressions": demands.iter().map(expression).collect::<Vec<_>>()}});
        let affinity = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"clusterSelectorTerms": [term]}});
        assert_fault(&placement(&placing(json!({"policy": {"affinity": {"clusterAffinity": affinity}}}))), expected);
    }
}

#[test]
fn a_placement_is_checked_without_a_cluster() {
    let fixed = |names: Value| json!({"placementType": "PickFixed", "clusterNames": names});
    let mirror = json!({"reportBackStrategy": {"type": "Mirror", "destination": "OriginalResource"}});
    let cases = [
        (json!({"policy": fixed(json!(["a"])), "strategy": mirror}), ""),
        (json!({"policy": fixed(json!(["a", "b"])), "strategy": mirror}), "picks one cluster"),
        (json!({"policy": fixed(json!(["a", "a"]))}), "clusterNames[1]: repeats"),
        (json!({"policy": fixed(json!(["A"]))}), "not a DNS name"),
        (json!({"policy": {"tolerations": [{"key": "a b"}]}}), "not a label key"),
        (json!({"dependsOn": [{"name": "x"}]}), "itself"),
        (json!({"dependsOn": [{"name": "x", "scope": "Cluster"}]}), ""),
        (json!({"strategy": {"windows": [{"start": "01:00", "end": "02:00", "timeZone": "CEST"}]}}), "time zone"),
    ];
    for (spec, expected) in cases {
        assert_fault(&placement(&placing(spec)), expected);
    }
}

#[test]
fn a_kind_that_has_gone_does_not_block_an_edit() {
    let stored = placing(json!({}));
    assert_fault(&selector_scopes(&stored, None, &Served::new()).faults, "not served");
    let verdict = selector_scopes(&stored, Some(&stored), &Served::new());
    assert_eq!((verdict.faults.len(), verdict.warnings.len()), (0, 1));
}

#[test]
fn a_cycle_is_spelled_out() {
    let name = |name: char| Name::new(None, &name.to_string());
    let edges = [('a', "bd"), ('b', "c"), ('c', "ab"), ('d', "e"), ('e', "d"), ('f', "a")];
    let graph = edges.map(|(from, to)| (name(from), to.chars().map(name).collect())).into();
    assert_fault(dependency_cycle(&name('a'), &graph).as_slice(), "cycle a -> b -> c -> a");
    assert_eq!(dependency_cycle(&name('f'), &graph), None);
}

#[test]
fn an_override_may_not_touch_an_objects_identity() {
    let cases = [
        ("/metadata/labels", ""),
        ("/metadata/annotations/a~1b", ""),
        ("/spec/kind", ""),
        ("/statusText", ""),
        ("", "must start with /"),
        ("/spec//x", "blank segment"),
        ("/a~2", "~0"),
        ("/kind", "cannot be overridden"),
        ("/status/x", "cannot be overridden"),
        ("/metadata", "only labels and annotations"),
        ("/metadata/ownerReferences/0", "only labels and annotations"),
        (&"/a".repeat(101), "levels deep"),
    ];
    for (path, expected) in cases {
        let rule = json!({"jsonPatchOverrides": [{"op": "add", "path": path, "value": 1}]});
        assert_fault(&override_spec(None, &typed(json!({"policy": {"overrideRules": [rule]}}))), expected);
    }
}

#[test]
fn a_fault_refuses_only_an_edited_entry_that_asks_for_validation() {
    let bad = object("Namespace", "n");
    let detailed = |entry: Value| in_app::<Envelope>(json!({"manifests": {"k": entry}}));
    let strict = detailed(json!({"data": bad}));
    let bypassing = detailed(json!({"data": bad, "bypassValidation": true}));
    let plain = typed(json!({"metadata": {"namespace": "app"}, "data": {"k": bad}}));
    let unknown = detailed(json!({"data": object("Widget", "w")}));
    let cases = [
        (&strict, None, true),
        (&strict, Some(&bypassing), true),
        (&strict, Some(&strict), false),
        (&bypassing, None, false),
        (&plain, None, false),
        (&unknown, None, false),
    ];
    for (new, old, refused) in cases {
        let Verdict { faults, warnings } = envelope(new, old, &served());
        assert_eq!((faults.len(), warnings.len()), if refused { (1, 0) } else { (0, 1) }, "{faults:?} {warnings:?}");
    }
}

#[test]
fn a_manifest_is_checked_against_its_schema_without_quoting_it() {
    let spec = json!({"type": "object", "required": ["size", "mode"], "properties": {
        "size": {"type": "integer", "minimum": 1},
        "mode": {"type": "string", "default": "a", "enum": ["a", "b"]},
        "port": {"oneOf": [{"type": "integer"}, {"type": "string"}]},
        "keys": {"type": "object", "additionalProperties": {"type": "string", "format": "byte"}},
        "parts": {"type": "array", "maxItems": 1, "items": {"$ref": "#/components/schemas/Spec"}},
        "any": {"type": "object", "x-kubernetes-preserve-unknown-fields": true, "properties": {"a": {}}},
        "loop": {"$ref": "#/components/schemas/Loop"},
    }});
    let widget = json!({
        "type": "object",
        "x-kubernetes-group-version-kind": [{"group": "", "version": "v1", "kind": "Widget"}],
        "properties": {"apiVersion": {}, "kind": {}, "spec": {"allOf": [{"$ref": "#/components/schemas/Spec"}]}},
    });
    let schemas = json!({"Widget": widget, "Spec": spec, "Loop": {"$ref": "#/components/schemas/Loop"}});
    let document: OpenApi = typed(json!({"components": {"schemas": schemas}}));
    let cases = [
        (json!({"size": 1.0, "port": "http", "keys": {"k": "aGk=\n"}, "any": {"b": 1}, "mode": null, "loop": 1}), ""),
        (json!({}), "spec.size is missing"),
        (json!({"size": "hunter2"}), "spec.size must be of type integer"),
        (json!({"size": 0}), "spec.size must be at least 1"),
        (json!({"size": 1, "mode": "hunter2"}), r#"spec.mode must be one of "a", "b""#),
        (json!({"size": 1, "port": true}), "must be of type integer or string"),
        (json!({"size": 1, "keys": {"k": "hunter2!"}}), "spec.keys.k must be base64"),
        (json!({"size": 1, "parts": [{"size": 1, "colour": "hunter2"}]}), "spec.parts[0].colour is an unknown field"),
        (json!({"size": 1, "parts": [{"size": 1}, {"size": 1}]}), "must be at most 1 in length"),
    ];
    for (spec, expected) in cases {
        let faults = document.check(&json!({"apiVersion": "v1", "kind": "Widget", "spec": spec, "status": 1}));
        assert_fault(&faults, expected);
        assert!(!faults.concat().contains("hunter2"));
    }
}
