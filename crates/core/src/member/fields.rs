//! Who owns which fields of a live object, from its `managedFields`.

use serde_json::{Map, Value, json};

use super::{MANAGER, items, string};
use crate::digest;

/// The start of the manager names of tools that install manifests, as opposed to controllers.
const INSTALLERS: [&str; 10] = [
    "kubectl",
    "before-first-apply",
    "helm",
    "argocd",
    "kustomize-controller",
    "work-api-agent",
    "memberagent",
    "member-agent",
    "fleet",
    "Terraform",
];

pub(super) fn entries(object: &Value) -> &[Value] {
    items(&object["metadata"]["managedFields"])
}

fn is_ours(entry: &Value) -> bool {
    entry["manager"] == MANAGER && entry["operation"] == "Apply"
}

/// The entries of everyone else who has written the object itself.
pub(super) fn others(object: &Value) -> impl Iterator<Item = &Value> {
    entries(object).iter().filter(|entry| !is_ours(entry) && entry["subresource"].is_null())
}

/// The members of a set of fields, each with the set below it.
pub(super) fn members(set: &Value) -> impl Iterator<Item = (&String, &Value)> {
    set.as_object().into_iter().flatten().filter(|(member, _)| *member != ".")
}

/// What a member of a set of fields names in `value`, with its key or index.
pub(super) fn find<'a>(value: &'a Value, member: &str) -> Option<(String, &'a Value)> {
    let (form, name) = member.split_once(':')?;
    if form == "f" {
        return value.get(name).map(|child| (name.to_owned(), child));
    }
    let wanted: Value = serde_json::from_str(name).ok()?;
    // A manifest may leave out a key that has a default, such as a port's protocol.
    let is_match = |element: &Value| match (form, wanted.as_object()) {
        ("k", Some(keys)) => keys.iter().all(|(key, value)| element.get(key).is_none_or(|found| found == value)),
        _ => *element == wanted,
    };
    items(value).iter().enumerate().find(|(_, element)| is_match(element)).map(|(at, child)| (at.to_string(), child))
}

/// A digest of the fields that we own, as the API server stored them.
///
/// It changes when one of them is edited or removed. Defaults, normalised values and other managers' fields leave it
/// as it was when we applied, so it tells drift with no request and no knowledge of the schema.
pub fn fingerprint(object: &Value) -> String {
    fn owned(set: &Value, value: &Value) -> Value {
        if members(set).next().is_none() && set.get(".").is_none() {
            return value.clone();
        }
        let found =
            members(set).filter_map(|(member, below)| Some((member.clone(), owned(below, find(value, member)?.1))));
        let found: Map<_, _> = found.filter(|(_, value)| !value.is_null()).collect();
        if found.is_empty() { Value::Null } else { found.into() }
    }
    digest::short(&entries(object).iter().find(|entry| is_ours(entry)).map(|entry| owned(&entry["fieldsV1"], object)))
}

/// The manager that wrote the object last, other than us.
pub fn last_writer(object: &Value) -> Option<&str> {
    let writers = entries(object).iter().filter(|entry| !is_ours(entry) && entry["subresource"] != "status");
    writers.max_by_key(|entry| string(&entry["time"]))?["manager"].as_str()
}

/// KubeFleet owns what it places, and its removal would take the object along.
pub(super) fn is_kubefleet(owner: &Value) -> bool {
    owner["kind"] == "AppliedWork" && string(&owner["apiVersion"]).starts_with("placement.kubernetes-fleet.io/")
}

/// A merge patch that ends earlier installers' share in the fields that we have just applied, if they have any.
///
/// A shared field would stay when it is dropped from the manifest. No value changes, and what only they or a
/// controller set stays theirs.
pub fn handover(object: &Value) -> Option<Value> {
    let ours = &entries(object).iter().find(|entry| is_ours(entry))?["fieldsV1"];
    let is_installer = |entry: &Value| INSTALLERS.iter().any(|name| string(&entry["manager"]).starts_with(name));
    let owners = items(&object["metadata"]["ownerReferences"]);
    if !others(object).any(is_installer) && !owners.iter().any(is_kubefleet) {
        return None;
    }
    let mut remaining = entries(object).to_vec();
    remaining.retain_mut(|entry| {
        let shares = is_installer(entry) && !is_ours(entry) && entry["subresource"].is_null();
        !(shares && subtract(&mut entry["fieldsV1"], ours, true, false))
    });
    let kept_owners: Vec<_> = owners.iter().filter(|owner| !is_kubefleet(owner)).collect();
    (remaining != entries(object) || kept_owners.len() < owners.len()).then(|| {
        let version = &object["metadata"]["resourceVersion"];
        json!({"metadata": {"resourceVersion": version, "managedFields": remaining, "ownerReferences": kept_owners}})
    })
}

/// Takes `ours` out of `theirs`, and says whether nothing is left. An installer also owns the defaults of what it
/// made, so within a spec or a list item it gives up everything below a field of ours.
fn subtract(theirs: &mut Value, ours: &Value, is_root: bool, in_spec: bool) -> bool {
    let Some(set) = theirs.as_object_mut() else { return false };
    set.retain(|member, below| match ours.get(member).filter(|_| member != ".") {
        None => true,
        Some(_) if in_spec || !member.starts_with("f:") => false,
        Some(ours) => !subtract(below, ours, false, is_root && member == "f:spec"),
    });
    members(theirs).next().is_none()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(manager: &str, operation: &str, fields: Value) -> Value {
        json!({"manager": manager, "operation": operation, "fieldsV1": fields})
    }

    #[test]
    fn only_our_own_fields_change_the_fingerprint() {
        let fields = json!({"f:spec": {"f:size": {}, "f:ports": {r#"k:{"port":80}"#: {".": {}, "f:name": {}}}}});
        let print = |spec: Value, fields: &Value| {
            fingerprint(
                &json!({"metadata": {"managedFields": [entry(MANAGER, "Apply", fields.clone())]}, "spec": spec}),
            )
        };
        let spec = json!({"size": 1, "ports": [{"port": 80, "name": "a"}]});
        let applied = print(spec.clone(), &fields);
        let added = json!({"size": 1, "new": 1, "ports": [{"port": 1}, {"port": 80, "name": "a", "ca": "x"}]});
        assert_eq!(print(added, &fields), applied);
        assert_ne!(print(json!({"size": 1, "ports": [{"port": 80, "name": "b"}]}), &fields), applied);
        assert_ne!(print(json!({"size": 1}), &fields), applied);
        assert_ne!(print(spec, &json!({"f:spec": {"f:size": {}}})), applied);
    }

    #[test]
    fn installers_give_up_what_we_declare_and_controllers_keep_everything() {
        let ours = entry(MANAGER, "Apply", json!({"f:data": {"f:a": {}}, "f:spec": {"f:template": {"f:x": {}}}}));
        let theirs = json!({
            "f:data": {".": {}, "f:a": {}, "f:b": {}},
            "f:spec": {"f:volumeName": {}, "f:template": {"f:x": {}, "f:default": {}}},
        });
        let controller = entry("kube-controller-manager", "Update", theirs.clone());
        let helm = entry("helm", "Update", json!({"f:data": {".": {}, "f:a": {}}}));
        let all = json!([ours, entry("kubectl-client-side-apply", "Update", theirs), helm, controller]);
        let owners = json!([{"kind": "AppliedWork", "apiVersion": "placement.kubernetes-fleet.io/v1beta1"}]);
        let patch = handover(&json!({"metadata": {"managedFields": all, "ownerReferences": owners}})).unwrap();
        let left = json!({"f:data": {".": {}, "f:b": {}}, "f:spec": {"f:volumeName": {}}});
        assert_eq!(entries(&patch), [ours, entry("kubectl-client-side-apply", "Update", left), controller]);
        assert_eq!(patch["metadata"]["ownerReferences"], json!([]));
        assert_eq!(handover(&patch), None);
    }
}
