use std::collections::BTreeMap;

use fleetpost_api::envelope::Envelope;
use serde_json::{Value, json};

use super::*;
use crate::admission::tests::{in_app, object, served, typed};

/// Each need as `verb resource[@namespace][/name]`, with `+` within an option and `|` between options.
fn brief(needs: Vec<Need>) -> Vec<String> {
    let right = |Right { verb, resource, url, namespace, name, .. }: &Right| {
        let part = |mark, text: &Option<String>| text.as_ref().map(|text| format!("{mark}{text}")).unwrap_or_default();
        format!("{verb} {}{}{}", url.as_ref().unwrap_or(resource), part('@', namespace), part('/', name))
    };
    let option = |rights: &Vec<Right>| rights.iter().map(right).collect::<Vec<_>>().join(" + ");
    needs.iter().map(|need| need.options.iter().map(option).collect::<Vec<_>>().join(" | ")).collect()
}

fn wrapping(manifests: &[Value]) -> Envelope {
    let entries = manifests.iter().enumerate().map(|(key, manifest)| (key.to_string(), json!({"data": manifest})));
    in_app(json!({"manifests": entries.collect::<serde_json::Map<_, _>>()}))
}

fn needs(new: &Envelope, old: Option<&Envelope>) -> Vec<String> {
    let viewer = typed(json!({"rules": [{"verbs": ["get"], "apiGroups": [""], "resources": ["pods"]}]}));
    brief(envelope(new, old, &served(), &BTreeMap::from([(RoleName::new(Some("app"), "on-hub"), viewer)])))
}

fn with(mut object: Value, field: &str, value: Value) -> Value {
    object[field] = value;
    object
}

#[test]
fn an_envelope_needs_rights_for_what_changes_once_per_resource() {
    let [a, b, secret] = [object("ConfigMap", "a"), object("ConfigMap", "b"), object("Secret", "s")];
    let write = ["create configmaps@app", "patch configmaps@app | update configmaps@app"];
    assert_eq!(needs(&wrapping(&[a.clone(), b.clone(), json!({})]), None), write);
    let stored = wrapping(&[secret.clone(), a.clone()]);
    assert_eq!(needs(&wrapping(&[b, a.clone(), secret]), Some(&stored)), write);
    assert_eq!(needs(&wrapping(&[a]), Some(&stored)), ["delete secrets@app"]);

    let mut pruning = stored.clone();
    pruning.metadata.annotations = Some([("fleetpost.dev/prune".into(), " enabled".into())].into());
    assert!(needs(&pruning, Some(&stored)).contains(&"delete secrets@app".into()));
}

#[test]
fn what_the_hub_cannot_judge_needs_a_wildcard() {
    let nested = json!({"apiVersion": "placement.kubernetes-fleet.io/v1", "kind": "ResourceEnvelope"});
    let found = envelope(&wrapping(&[object("Widget", "w"), nested]), None, &served(), &BTreeMap::new());
    let options: Vec<_> = found.into_iter().flat_map(|need| need.options.concat()).collect();
    assert_eq!(options, [Right::new("*", "", "*", Some("app")), Right::everything(Some("app"))]);
}

#[test]
fn a_cluster_envelope_needs_rights_where_its_objects_go() {
    let elsewhere = |kind| with(object(kind, "o"), "metadata", json!({"name": "o", "namespace": "web"}));
    let manifests = json!({
        "a": {"data": elsewhere("Secret"), "dataFrom": {"name": "db"}},
        "b": {"data": elsewhere("Namespace")},
        "c": {"data": elsewhere("Widget")},
    });
    let closed: Envelope = typed(json!({"metadata": {}, "spec": {"manifests": manifests}}));
    let open = typed(json!({"metadata": {}, "spec": {"manifests": manifests, "allowNamespaced": true}}));
    let found = needs(&open, None);
    for need in ["create secrets@web", "get secrets@fleet-system/db", "create namespaces", "* *"] {
        assert!(found.contains(&need.into()), "{need} is not in {found:?}");
    }
    assert!(needs(&open, Some(&closed)).contains(&"create secrets@web".into()));
}

#[test]
fn rbac_needs_the_rights_that_it_grants() {
    let rule = json!({"verbs": ["get", "list"], "apiGroups": [""], "resources": ["secrets"], "resourceNames": ["s"]});
    let role = |kind, name| with(object(kind, name), "rules", json!([rule]));
    let binding = |kind, name| with(object("RoleBinding", "b"), "roleRef", json!({"kind": kind, "name": name}));
    let many: Vec<_> = (0..50).map(|n| n.to_string()).collect();
    let huge = json!([{"verbs": many, "apiGroups": many, "resources": many}]);
    let secrets = "get secrets@app/s + list secrets@app/s";
    let cases = [
        (vec![role("Role", "r")], format!("escalate roles@app/r | {secrets}")),
        (vec![with(object("Role", "r"), "rules", huge)], "escalate roles@app/r".into()),
        (vec![with(object("Role", "r"), "rules", json!("all"))], "escalate roles@app/r".into()),
        (vec![with(role("ClusterRole", "r"), "aggregationRule", json!({}))], "escalate clusterroles@app/r".into()),
        (vec![role("Role", "r"), binding("Role", "r")], format!("bind roles@app/r | {secrets}")),
        (vec![binding("Role", "unknown")], "bind roles@app/unknown".into()),
        (vec![object("Role", "on-hub"), binding("Role", "on-hub")], "bind roles@app/on-hub | get pods@app".into()),
        // This ClusterRole is out of scope, so the binding would meet the member's own.
        (vec![object("ClusterRole", "r"), binding("ClusterRole", "r")], "bind clusterroles@app/r".into()),
    ];
    for (manifests, expected) in cases {
        assert_eq!(needs(&wrapping(&manifests), None).last(), Some(&expected));
    }
}

#[test]
fn a_placement_needs_the_secrets_that_it_can_reach() {
    let namespace = |name, scope| json!({"version": "v1", "kind": "Namespace", "name": name, "selectionScope": scope});
    let secret = json!({"version": "v1", "kind": "Secret", "name": "s"});
    let cases: [(Value, &[&str]); 4] = [
        (json!([namespace("web", "NamespaceOnly")]), &[]),
        (json!([namespace("web", "NamespaceWithResources")]), &["get secrets@web"]),
        (json!([namespace("", "NamespaceWithResources")]), &["get secrets"]),
        (json!([secret, namespace("web", "NamespaceWithResourceSelectors")]), &["get secrets@web/s"]),
    ];
    for (selectors, expected) in cases {
        let source = typed(json!({"metadata": {}, "spec": {"resourceSelectors": selectors}}));
        assert_eq!(brief(placement(&source, &served(), &[])), expected);
    }
    let secret = object("Secret", "s");
    let selected =
        in_app(json!({"manifests": {"a": {"data": secret}, "b": {"data": secret, "dataFrom": {"name": "db"}}}}));
    let found = brief(placement(&in_app(json!({"resourceSelectors": []})), &served(), &[selected]));
    assert_eq!(found, ["get resourceenvelopes@app/x", "get secrets@app/db"]);
}

#[test]
fn an_override_needs_the_most_that_it_could_do() {
    let patch = |path| json!({"jsonPatchOverrides": [{"op": "add", "path": path}]});
    let rbac = "rbac.authorization.k8s.io";
    let cases = [
        ("", "ConfigMap", patch("/data"), "patch configmaps@app/o | update configmaps@app/o"),
        ("", "ConfigMap", json!({"overrideType": "Delete"}), "delete configmaps@app/o"),
        ("", "ConfigMap", patch("/metadata/annotations/fleetpost.dev~1prune"), "delete configmaps@app/o"),
        ("example.com", "Widget", patch("/spec"), "* *@app"),
        (rbac, "Role", patch("/rules/-"), "escalate roles@app/o"),
        (rbac, "RoleBinding", patch("/roleRef/name"), "bind clusterroles@app"),
    ];
    for (group, kind, rule, expected) in cases {
        let selector = json!({"group": group, "version": "v1", "kind": kind, "name": "o"});
        let source = in_app(json!({"resourceSelectors": [selector], "policy": {"overrideRules": [rule]}}));
        assert_eq!(brief(override_needs(&source, &served())).last().unwrap(), expected);
    }
}
