//! What can be said of a manifest without a cluster: its structure, its scope, its identity and its place in the order.

mod order;

use std::cmp::Ordering;
use std::collections::HashMap;
use std::fmt;

use fleetpost_api::kinds::FleetObject;
use fleetpost_api::names::annotation;
use fleetpost_api::part::{Fault, Item, Reach};
use fleetpost_api::reference::{EnvelopeKey, ResourceId};
pub use order::{is_built_in, tier};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{labels, text};

pub const DECODING_ERRED: &str = "DecodingErred";
const FOUND_GENERATE_NAME: &str = "FoundGenerateName";
pub const SCOPE_MISMATCH: &str = "ScopeMismatch";
const DUPLICATED: &str = "Duplicated";
const INVALID_ANNOTATION: &str = "InvalidAnnotation";

pub const MAX_DEPTH: usize = 100;

/// What makes two manifests the same object. The API version is not part of it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Identity {
    pub kind: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    pub name: String,
    /// Last, since equality goes field by field, and this one seldom differs.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub group: String,
}

/// Objects lie in parts in this order, so another would give every placement a new revision.
impl Ord for Identity {
    fn cmp(&self, other: &Self) -> Ordering {
        // Most groups are empty, and glibc takes many times longer to compare empty strings.
        let groups = if self.group.is_empty() { 0.cmp(&other.group.len()) } else { self.group.cmp(&other.group) };
        groups
            .then_with(|| (&self.kind, &self.namespace, &self.name).cmp(&(&other.kind, &other.namespace, &other.name)))
    }
}

impl PartialOrd for Identity {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Identity {
    pub fn of(resource: &ResourceId) -> Self {
        let ResourceId { group, kind, namespace, name, .. } = resource.clone();
        Self { group, kind, namespace, name }
    }

    pub fn in_version(&self, version: &str) -> ResourceId {
        let Self { group, kind, namespace, name } = self.clone();
        ResourceId { group, version: version.to_owned(), kind, namespace, name }
    }

    pub fn is(&self, group: &str, kind: &str) -> bool {
        self.kind == kind && self.group == group
    }

    /// Whether it is of one of our kinds, or of its twin.
    pub fn is_of<K: FleetObject>(&self) -> bool {
        K::KINDS.iter().any(|kind| self.is(kind.group, kind.name))
    }

    pub fn is_namespace(&self) -> bool {
        self.is("", "Namespace")
    }

    pub fn is_definition(&self) -> bool {
        self.is("apiextensions.k8s.io", "CustomResourceDefinition")
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.in_version("").fmt(f)
    }
}

/// What a manifest's `fleetpost.dev` annotations ask for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Directives {
    pub prune: Option<Prune>,
    pub recreate: bool,
    pub wave: i32,
    /// JSON pointers.
    pub ignored_fields: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Prune {
    Disabled,
    Enabled,
}

pub fn fault(reason: &str, message: impl Into<String>) -> Fault {
    Fault { reason: reason.to_owned(), message: message.into() }
}

/// Every check of one item: the object as the member will name it, or why its key fails.
pub fn check(item: &Item, namespaced: bool) -> Result<ResourceId, Fault> {
    check_structure(item)?;
    check_scope(&ResourceId::of(&item.manifest), &item.reach, namespaced)
}

/// As [`check`]. A kind whose scope is unknown is given whichever scope lets it pass.
pub fn check_if_known(item: &Item, namespaced: Option<bool>) -> Result<ResourceId, Fault> {
    match namespaced {
        Some(namespaced) => check(item, namespaced),
        None => check(item, true).or_else(|fault| check(item, false).map_err(|_| fault)),
    }
}

/// Checks the type and the metadata of an object for the hub, whose body may wrap manifests of the greatest depth.
pub fn check_header(object: &Value) -> Result<Directives, Fault> {
    let header = ["apiVersion", "kind", "metadata"].map(|field| (field, object[field].clone()));
    let manifest = if object.is_object() { Value::from_iter(header) } else { Value::Null };
    check_structure(&Item { manifest, ..Item::default() })
}

/// The checks that need no knowledge of the kind.
pub fn check_structure(item: &Item) -> Result<Directives, Fault> {
    if let Some(fault) = &item.fault {
        return Err(fault.clone());
    }
    let manifest = &item.manifest;
    let malformed = |message: String| Err(fault(DECODING_ERRED, message));
    if !manifest.is_object() {
        return malformed("the manifest is not a map".into());
    }
    if is_deeper_than(manifest, MAX_DEPTH) {
        return Err(too_deep());
    }
    let metadata = &manifest["metadata"];
    let is_blank = |value: &Value| value.is_null() || value == "";
    if is_blank(&metadata["name"]) && !is_blank(&metadata["generateName"]) {
        return Err(fault(FOUND_GENERATE_NAME, "metadata.generateName cannot be tracked; set metadata.name"));
    }
    let required =
        [("apiVersion", &manifest["apiVersion"]), ("kind", &manifest["kind"]), ("metadata.name", &metadata["name"])];
    for (field, value) in required {
        match value.as_str() {
            _ if is_blank(value) => return malformed(format!("{field} is missing")),
            None => return malformed(format!("{field} is not a string; put it in quotes")),
            // Longer than any name that Kubernetes' own tools make, and short enough for a status.
            Some(text) if text.len() > 512 => return malformed(format!("{field} is longer than 512 bytes")),
            Some(_) => {}
        }
    }
    let ResourceId { name, namespace, .. } = ResourceId::of(manifest);
    if name == "." || name == ".." || name.contains(['/', '%']) {
        return malformed(format!("metadata.name {name:?} may not be \".\" or \"..\", or contain \"/\" or \"%\""));
    }
    if !is_blank(&metadata["namespace"]) && namespace.is_none_or(|name| labels::check_dns_label(&name).is_err()) {
        let shown = text::clip(&metadata["namespace"].to_string(), 100);
        return malformed(format!("metadata.namespace {shown} is not the name of a namespace"));
    }
    for field in ["labels", "annotations"] {
        match &metadata[field] {
            Value::Null => {}
            Value::Object(map) => {
                if let Some((key, _)) = map.iter().find(|(_, value)| !value.is_string() && !value.is_null()) {
                    let key = text::clip(key, 320);
                    return malformed(format!("metadata.{field}[{key:?}] is not a string; put it in quotes"));
                }
            }
            _ => return malformed(format!("metadata.{field} is not a map")),
        }
    }
    directives(&metadata["annotations"])
}

pub fn too_deep() -> Fault {
    fault(DECODING_ERRED, format!("the manifest is nested more than {MAX_DEPTH} levels deep"))
}

/// Settles the namespace of `named`, given whether the member serves its kind as namespaced.
pub fn check_scope(named: &ResourceId, reach: &Reach, namespaced: bool) -> Result<ResourceId, Fault> {
    let kind = &named.kind;
    let mismatch = |message: String| Err(fault(SCOPE_MISMATCH, message));
    let namespace = match (reach, &named.namespace) {
        (Reach::Namespace(own), _) if !namespaced => {
            return mismatch(format!(
                "{kind} is cluster-scoped, and this manifest is confined to the namespace {own}; \
                 use a ClusterResourceEnvelope"
            ));
        }
        _ if !namespaced => None,
        (Reach::Namespace(own), Some(other)) if own != other => {
            return mismatch(format!("metadata.namespace is {other}, and this manifest is confined to {own}"));
        }
        (Reach::Namespace(own), _) => Some(own.clone()),
        (Reach::Cluster, _) => {
            return mismatch(format!(
                "{kind} is namespaced; use a ResourceEnvelope, or set spec.allowNamespaced and metadata.namespace"
            ));
        }
        (Reach::Anywhere, None) => return mismatch(format!("{kind} is namespaced, and metadata.namespace is missing")),
        (Reach::Anywhere, namespace) => namespace.clone(),
    };
    Ok(ResourceId { namespace, ..named.clone() })
}

/// A fault for every entry that shares its identity with another. Each entry is a tag of the caller's, the key that
/// it comes from, and the object after [`check_scope`].
pub fn duplicates<'a, T: Copy>(
    entries: impl IntoIterator<Item = (T, Option<&'a EnvelopeKey>, &'a ResourceId)>,
) -> Vec<(T, Fault)> {
    let entries: Vec<_> = entries.into_iter().collect();
    let identity = |id: &'a ResourceId| (&id.group, &id.kind, &id.namespace, &id.name);
    let mut alike: HashMap<_, Vec<usize>> = HashMap::new();
    for (index, (_, _, resource)) in entries.iter().enumerate() {
        alike.entry(identity(resource)).or_default().push(index);
    }
    let origin = |index: &usize| entries[*index].1.map_or_else(|| "a plain hub object".into(), ToString::to_string);
    let faults = entries.iter().enumerate().filter_map(|(index, (tag, _, resource))| {
        let group = alike.get(&identity(resource)).filter(|group| group.len() > 1)?;
        let others = text::list(group.iter().filter(|other| **other != index).take(50).map(origin));
        Some((*tag, fault(DUPLICATED, format!("{resource} is also in {others}"))))
    });
    faults.collect()
}

fn directives(annotations: &Value) -> Result<Directives, Fault> {
    fn read<T>(
        annotations: &Value,
        name: &str,
        expected: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<Option<T>, Fault> {
        let invalid = |value| {
            let value = text::clip(value, 100);
            fault(INVALID_ANNOTATION, format!("the annotation {name} is {value:?}, and must be {expected}"))
        };
        annotations[name].as_str().map(|value| parse(value.trim()).ok_or_else(|| invalid(value))).transpose()
    }

    read(annotations, annotation::HOLD, "set on a member's live object, not in a manifest", |_| None::<()>)?;
    let prune = read(annotations, annotation::PRUNE, "\"disabled\" or \"enabled\"", |value| match value {
        "disabled" => Some(Prune::Disabled),
        "enabled" => Some(Prune::Enabled),
        _ => None,
    })?;
    let recreate = read(annotations, annotation::RECREATE, "\"on-immutable-change\"", |value| {
        (value == "on-immutable-change").then_some(())
    })?;
    let wave = read(annotations, annotation::WAVE, "an integer", |value| value.parse().ok())?;
    let expected = "JSON pointers such as /spec/replicas, separated by commas, and none to the object's identity";
    let ignored_fields = read(annotations, annotation::IGNORE_FIELDS, expected, pointers)?;
    Ok(Directives {
        prune,
        recreate: recreate.is_some(),
        wave: wave.unwrap_or_default(),
        ignored_fields: ignored_fields.unwrap_or_default(),
    })
}

/// Pointers separated by commas or white space, or as a JSON list.
fn pointers(list: &str) -> Option<Vec<String>> {
    let pointers: Vec<String> = if list.starts_with('[') {
        serde_json::from_str(list).ok()?
    } else {
        list.split([',', ' ', '\t', '\r', '\n']).filter(|pointer| !pointer.is_empty()).map(str::to_owned).collect()
    };
    let is_allowed = |pointer: &String| match pointer.split('/').collect::<Vec<_>>()[..] {
        ["", "metadata", "labels" | "annotations" | "finalizers", ..] => true,
        ["", "" | "apiVersion" | "kind" | "metadata", ..] => false,
        ["", _, ..] => true,
        _ => false,
    };
    pointers.iter().all(is_allowed).then_some(pointers)
}

pub(crate) fn is_deeper_than(value: &Value, levels: usize) -> bool {
    match value {
        Value::Array(_) | Value::Object(_) if levels == 0 => true,
        Value::Array(list) => list.iter().any(|child| is_deeper_than(child, levels - 1)),
        Value::Object(map) => map.values().any(|child| is_deeper_than(child, levels - 1)),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn item(metadata: Value) -> Item {
        let manifest = json!({"apiVersion": "v1", "kind": "Thing", "metadata": metadata});
        Item { manifest, reach: Reach::Anywhere, ..Item::default() }
    }

    fn annotated(name: &str, value: &str) -> Item {
        item(json!({"name": "a", "annotations": {name: value}}))
    }

    #[test]
    fn a_malformed_manifest_names_its_cause() {
        let deep = (0..MAX_DEPTH).fold(json!(1), |inner, _| json!([inner]));
        let cases = [
            (Item { manifest: json!("text"), ..Item::default() }, DECODING_ERRED, "not a map"),
            (Item { manifest: json!({"kind": "A"}), ..Item::default() }, DECODING_ERRED, "apiVersion is missing"),
            (item(json!(7)), DECODING_ERRED, "metadata.name is missing"),
            (item(json!({"name": 7})), DECODING_ERRED, "not a string"),
            (item(json!({"name": "../a"})), DECODING_ERRED, "may not"),
            (item(json!({"name": "a", "namespace": "a/b"})), DECODING_ERRED, "name of a namespace"),
            (item(json!({"name": "a", "namespace": 7})), DECODING_ERRED, "name of a namespace"),
            (item(json!({"name": "a", "labels": {"on": true}})), DECODING_ERRED, "labels[\"on\"]"),
            (item(json!({"name": "a", "deep": deep})), DECODING_ERRED, "100 levels"),
            (item(json!({"generateName": "a-"})), FOUND_GENERATE_NAME, "set metadata.name"),
            (annotated(annotation::PRUNE, "false"), INVALID_ANNOTATION, "\"disabled\" or"),
            (annotated(annotation::RECREATE, "true"), INVALID_ANNOTATION, "on-immutable-change"),
            (annotated(annotation::WAVE, "1.5"), INVALID_ANNOTATION, "an integer"),
            (annotated(annotation::IGNORE_FIELDS, "spec.replicas"), INVALID_ANNOTATION, "JSON pointers"),
            (annotated(annotation::IGNORE_FIELDS, "/metadata/name"), INVALID_ANNOTATION, "identity"),
            (annotated(annotation::HOLD, "true"), INVALID_ANNOTATION, "live object"),
        ];
        for (item, reason, text) in cases {
            let fault = check(&item, false).unwrap_err();
            assert!(fault.reason == reason && fault.message.contains(text), "{fault:?}");
        }
        assert!(check(&item(json!({"name": "system:a b", "generateName": "a-"})), false).is_ok());
    }

    #[test]
    fn ignored_fields_come_in_any_usual_form() {
        for list in ["/a/b,/c", " /a/b, /c\n", "/a/b\n/c", r#"["/a/b", "/c"]"#] {
            let directives = check_structure(&annotated(annotation::IGNORE_FIELDS, list)).unwrap();
            assert_eq!(directives.ignored_fields, ["/a/b", "/c"]);
        }
    }

    #[test]
    fn scope_comes_from_the_kind_and_never_from_the_manifest() {
        let app = || Reach::Namespace("app".into());
        let cases = [
            (app(), None, true, Some(Some("app"))),
            (app(), Some("app"), true, Some(Some("app"))),
            (app(), Some("other"), true, None),
            (app(), Some("app"), false, None),
            (Reach::Cluster, Some("stray"), false, Some(None)),
            (Reach::Cluster, Some("app"), true, None),
            (Reach::Anywhere, Some("app"), true, Some(Some("app"))),
            (Reach::Anywhere, None, true, None),
        ];
        for (reach, namespace, namespaced, expected) in cases {
            let item = Item { reach, ..item(json!({"name": "a", "namespace": namespace})) };
            let checked = check(&item, namespaced);
            assert_eq!(checked.as_ref().ok().map(|id| id.namespace.as_deref()), expected, "{item:?}");
            assert!(checked.err().is_none_or(|fault| fault.reason == SCOPE_MISMATCH));
        }
    }

    #[test]
    fn duplicates_name_each_other_whatever_their_versions() {
        let id =
            |version: &str, name: &str| ResourceId { version: version.into(), name: name.into(), ..<_>::default() };
        let key = EnvelopeKey { namespace: None, name: "e".into(), key: "k".into() };
        let (first, other, second) = (id("v1", "a"), id("v1", "b"), id("v2", "a"));
        let faults = duplicates([(0, Some(&key), &first), (1, None, &other), (2, None, &second)]);
        assert_eq!(faults.iter().map(|(tag, _)| *tag).collect::<Vec<_>>(), [0, 2]);
        assert!(faults[0].1.message.ends_with("a plain hub object"));
        assert!(faults[1].1.message.ends_with("key \"k\" of envelope e"));
    }
}
