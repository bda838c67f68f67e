//! The fields in which a live object differs from its manifest.

use std::collections::{BTreeMap, BTreeSet};

use fleetpost_api::apply::FieldDifference;
use serde_json::{Value, json};

use super::{fields, remove};
use crate::{digest, text};

const MOST_FIELDS: usize = 100;
const VALUE_BYTES: usize = 256;
const HIDDEN: &str = "(hidden)";

/// Which of the member's values may go to the hub. A Secret's never do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
pub enum Disclosure {
    /// The object is ours.
    All,
    /// Those of fields that the manifest sets.
    Declared,
    PathsOnly,
}

pub struct Comparing<'a> {
    pub manifest: &'a Value,
    pub live: &'a Value,
    pub disclosure: Disclosure,
}

/// By path: the wanted value and the live one.
type Found<'a> = BTreeMap<String, (Option<&'a Value>, Option<&'a Value>)>;

impl Comparing<'_> {
    /// What an apply would change. `dry_run` is the API server's own answer to that; without it, a value that the
    /// server would normalise counts as a difference. `full` adds [`Self::additions`].
    pub fn differences(&self, dry_run: Option<&Value>, full: bool) -> Vec<FieldDifference> {
        let (wanted, live) = (content(dry_run.unwrap_or(self.manifest)), content(self.live));
        let mut found = if full { self.find_additions() } else { Found::new() };
        find_changes(Some(&wanted), Some(&live), dry_run.is_some(), String::new(), &mut found);
        self.describe(found)
    }

    /// Fields that someone set on the member and that the manifest lacks. Defaults belong to no one, so do not count.
    pub fn additions(&self) -> Vec<FieldDifference> {
        self.describe(self.find_additions())
    }

    fn find_additions(&self) -> Found<'_> {
        let mut found = Found::new();
        for entry in fields::others(self.live).filter(|entry| entry["manager"] != "kube-controller-manager") {
            find_additions(&entry["fieldsV1"], Some(self.manifest), self.live, "", &mut found);
        }
        found.retain(|path, _| !is_bookkeeping(path));
        found
    }

    fn describe(&self, found: Found<'_>) -> Vec<FieldDifference> {
        let is_secret = self.manifest["kind"] == "Secret" && self.manifest["apiVersion"] == "v1";
        let show = |value: &Value, visible: bool| match value {
            _ if is_secret || !visible => HIDDEN.to_owned(),
            Value::String(text) => text::clip(text, VALUE_BYTES),
            other => text::clip(&other.to_string(), VALUE_BYTES),
        };
        let difference = |(path, (wanted, live)): (String, (Option<&Value>, Option<&Value>))| {
            let visible = match self.disclosure {
                Disclosure::All => true,
                Disclosure::Declared => wanted.is_some(),
                Disclosure::PathsOnly => false,
            };
            // A merged list holds the member's items too.
            let is_authors = self.disclosure != Disclosure::PathsOnly || self.manifest.pointer(&path) == wanted;
            FieldDifference {
                value_in_hub: wanted.map(|value| show(value, is_authors)),
                value_in_member: live.map(|value| show(value, visible)),
                path: text::clip(&path, 512),
            }
        };
        found.into_iter().take(MOST_FIELDS).map(difference).collect()
    }
}

/// The one difference of an object that the member does not have.
pub fn missing() -> Vec<FieldDifference> {
    vec![FieldDifference { path: "/".into(), value_in_hub: Some("(the whole object)".into()), value_in_member: None }]
}

/// Changes whenever the result of a comparison may.
pub fn content_digest(live: &Value) -> String {
    digest::short(&content(live))
}

fn content(object: &Value) -> Value {
    let mut content = object.clone();
    let map = |name: &str| Some(&object["metadata"][name]).filter(|map| map.is_object()).cloned().unwrap_or(json!({}));
    if let Some(all) = content.as_object_mut() {
        all.insert("metadata".into(), json!({"labels": map("labels"), "annotations": map("annotations")}));
    }
    for pointer in ["/status", "/apiVersion", "/metadata/labels/fleetpost.dev~1placed"] {
        remove(&mut content, pointer);
    }
    content
}

fn extend(path: &str, key: &str) -> String {
    format!("{path}/{}", key.replace('~', "~0").replace('/', "~1"))
}

/// Unless `wanted` is a whole object, as a dry run gives, what it leaves out is no difference.
fn find_changes<'a>(
    wanted: Option<&'a Value>,
    live: Option<&'a Value>,
    is_whole: bool,
    path: String,
    found: &mut Found<'a>,
) {
    match (wanted.filter(|value| !value.is_null()), live.filter(|value| !value.is_null())) {
        (None, _) if !is_whole => {}
        (wanted, live) if wanted == live => {}
        (Some(Value::Array(wanted)), Some(Value::Array(live))) if wanted.len() == live.len() => {
            for (index, (wanted, live)) in wanted.iter().zip(live).enumerate() {
                find_changes(Some(wanted), Some(live), is_whole, format!("{path}/{index}"), found);
            }
        }
        (wanted, live) if [wanted, live].into_iter().flatten().all(Value::is_object) => {
            let maps = [wanted, live].into_iter().flatten().filter_map(Value::as_object);
            for key in maps.flat_map(|map| map.keys()).collect::<BTreeSet<_>>() {
                let child = |side: Option<&'a Value>| side?.get(key);
                find_changes(child(wanted), child(live), is_whole, extend(&path, key), found);
            }
        }
        values => drop(found.insert(path, values)),
    }
}

fn find_additions<'a>(set: &Value, manifest: Option<&Value>, live: &'a Value, path: &str, found: &mut Found<'a>) {
    for (member, below) in fields::members(set) {
        let Some((key, live)) = fields::find(live, member) else { continue };
        let declared = manifest.and_then(|manifest| fields::find(manifest, member)).map(|(_, declared)| declared);
        let path = extend(path, &key);
        let is_unit = !member.starts_with("f:") || below.as_object().is_some_and(|below| below.is_empty());
        if declared.is_none() && is_unit {
            found.insert(path, (None, Some(live)));
        } else {
            find_additions(below, declared, live, &path, found);
        }
    }
}

fn is_bookkeeping(path: &str) -> bool {
    const OWN_KEYS: [&str; 6] = [
        "kubernetes.io~1",
        "kubectl.kubernetes.io~1",
        "deployment.kubernetes.io~1",
        "deprecated.daemonset.",
        "kubernetes-fleet.io~1",
        "fleetpost.dev~1",
    ];
    match path.split('/').collect::<Vec<_>>()[1..] {
        ["metadata", "labels" | "annotations", key] => OWN_KEYS.iter().any(|own| key.starts_with(own)),
        ["metadata" | "status", ..] => true,
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn compare(kind: &str, disclosure: Disclosure, dry_run: Option<Value>, full: bool) -> Vec<String> {
        let manifest = json!({"apiVersion": "v1", "kind": kind, "data": {"a": "1", "cpu": "1000m"}});
        let theirs = json!({"f:data": {"f:a": {}, "f:b": {}}, "f:metadata": {"f:labels": {"f:kubernetes.io/x": {}}}});
        let live = json!({
            "kind": kind,
            "metadata": {"labels": {"kubernetes.io/x": "y"}, "managedFields": [{"manager": "m", "fieldsV1": theirs}]},
            "data": {"a": "2", "b": "3", "cpu": "1", "default": "4"},
            "status": {"a": 1},
        });
        let dry_run = dry_run.map(|patch| {
            let mut merged = live.clone();
            json_patch::merge(&mut merged, &patch);
            merged
        });
        let found = Comparing { manifest: &manifest, live: &live, disclosure }.differences(dry_run.as_ref(), full);
        let side = |value: Option<String>| value.unwrap_or("-".into());
        found
            .into_iter()
            .map(|it| format!("{} {} {}", it.path, side(it.value_in_hub), side(it.value_in_member)))
            .collect()
    }

    #[test]
    fn the_servers_answer_decides_what_differs() {
        let dry_run = || Some(json!({"data": {"a": "1"}}));
        assert_eq!(compare("Thing", Disclosure::All, dry_run(), false), ["/data/a 1 2"]);
        assert_eq!(compare("Thing", Disclosure::All, dry_run(), true), ["/data/a 1 2", "/data/b - 3"]);
        assert_eq!(compare("Thing", Disclosure::All, None, false), ["/data/a 1 2", "/data/cpu 1000m 1"]);
    }

    #[test]
    fn values_that_are_not_ours_to_show_are_hidden() {
        let shown = |kind, disclosure| compare(kind, disclosure, Some(json!({"data": {"a": "1"}})), true);
        assert_eq!(shown("Thing", Disclosure::Declared), ["/data/a 1 2", "/data/b - (hidden)"]);
        assert_eq!(shown("Thing", Disclosure::PathsOnly), ["/data/a 1 (hidden)", "/data/b - (hidden)"]);
        assert_eq!(shown("Secret", Disclosure::All), ["/data/a (hidden) (hidden)", "/data/b - (hidden)"]);
    }
}
