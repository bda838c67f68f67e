//! Writing and reading objects.

use serde_json::Value;

use crate::must;

/// `prefix` with a random ending, for names on the shared fleet.
pub fn unique(prefix: &str) -> String {
    format!("{prefix}-{:06x}", rand::random_range(0..1 << 24))
}

/// The documents in YAML or JSON text, as kubectl reads them. The text may be indented as a whole.
#[track_caller]
pub fn documents(source: &str) -> Vec<Value> {
    let indent_of = |line: &str| line.len() - line.trim_start_matches(' ').len();
    let indent = source.lines().filter(|line| !line.trim().is_empty()).map(indent_of).min().unwrap_or_default();
    let source: String = source.lines().flat_map(|line| [line.get(indent..).unwrap_or_default(), "\n"]).collect();
    let documents = must("parse the YAML", fleetpost_core::yaml::read("", source.as_bytes()));
    documents.into_iter().map(|document| document.object).collect()
}

/// One YAML document.
#[track_caller]
pub fn yaml(source: &str) -> Value {
    let mut documents = documents(source);
    assert_eq!(documents.len(), 1, "expected one YAML document");
    documents.remove(0)
}

/// A string's text; empty for anything else.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// An array's items; none for anything else.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

#[track_caller]
pub fn uid(object: &Value) -> String {
    let uid = text(&object["metadata"]["uid"]);
    assert!(!uid.is_empty(), "no such object, or it has no UID: {object}");
    uid.to_owned()
}
