//! Differences between manifests, as text that is safe to show.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use similar::TextDiff;

use super::Object;
use crate::yaml;

/// Past this a diff is still right, but may be longer than it need be.
const PATIENCE: Duration = Duration::from_secs(2);

/// Remembers its diffs, since many clusters share each.
#[derive(Default)]
pub struct Differ(HashMap<(String, String, Option<String>), Arc<str>>);

impl Differ {
    pub(super) fn diff(&mut self, old: Option<&Object>, new: &Object) -> Arc<str> {
        let old = old.filter(|old| old.fault.is_none());
        let old_digest = old.map(|old| old.desired.digest.clone()).unwrap_or_default();
        let write = || {
            let (before, after) = (old.map(Object::manifest).unwrap_or_default(), new.manifest());
            let text = |manifest: &Value, other, side| {
                let mut manifest = manifest.clone();
                mask_against(&mut manifest, other, side);
                if manifest.is_null() { String::new() } else { yaml::write(&manifest) }
            };
            let (before, after) = (text(&before, &after, "before"), text(&after, &before, "after"));
            TextDiff::configure().timeout(PATIENCE).diff_lines(&before, &after).unified_diff().to_string().into()
        };
        self.0.entry((old_digest, new.desired.digest.clone(), new.id.namespace.clone())).or_insert_with(write).clone()
    }
}

/// Hides the values of a Secret, or of the Secrets that an object wraps.
pub fn mask(manifest: &mut Value) {
    mask_against(manifest, &Value::Null, "");
}

/// A value that differs in `other` is marked with `side`, so that a diff shows that it changes.
fn mask_against(value: &mut Value, other: &Value, side: &str) {
    let hide = |value: &mut Value, other: &Value| {
        *value = if other.is_null() || other == value { "***".into() } else { format!("*** ({side})").into() };
    };
    let is_secret = value["kind"] == "Secret";
    match value {
        Value::Object(fields) => {
            for (name, field) in fields {
                match field {
                    _ if !is_secret || !["data", "stringData"].contains(&name.as_str()) => {
                        mask_against(field, &other[name], side)
                    }
                    Value::Object(values) => values.iter_mut().for_each(|(key, value)| hide(value, &other[name][key])),
                    malformed => hide(malformed, &other[name]),
                }
            }
        }
        Value::Array(list) => {
            list.iter_mut().enumerate().for_each(|(index, element)| mask_against(element, &other[index], side))
        }
        _ => {}
    }
}
