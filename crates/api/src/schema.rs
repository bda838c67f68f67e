//! Schema fragments that derive cannot express.

use schemars::{Schema, SchemaGenerator, json_schema};
use serde_json::json;

/// Any object, kept whole, and replaced whole by server-side apply.
pub fn manifest(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true, "x-kubernetes-map-type": "atomic"})
}

pub fn any_json(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"x-kubernetes-preserve-unknown-fields": true})
}

/// Makes a struct one field to the API server's field tracking, which is most of the cost of writing a large one.
pub fn atomic(schema: &mut Schema) {
    schema.insert("x-kubernetes-map-type".into(), json!("atomic"));
}

/// Hides the fields of a struct, or of a list's items. The API server walks every field that it knows many times on
/// each write, so this is for the bulk of what only Fleetpost writes.
pub fn opaque(schema: &mut Schema) {
    let hidden = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    match schema.get_mut("items") {
        Some(items) => *items = hidden,
        None => {
            let fields = schema.ensure_object();
            fields.retain(|key, _| key == "description");
            fields.extend(hidden.as_object().into_iter().flatten().map(|(key, value)| (key.clone(), value.clone())));
        }
    }
}

/// A count of zero or more, or a percentage up to 100.
pub fn count_or_percent(schema: &mut Schema) {
    schema.insert("pattern".into(), json!("^((100|[0-9]{1,2})%|[0-9]{1,9})$"));
    rule("type(self) != int || self >= 0", "must not be negative")(schema);
}

pub fn immutable(schema: &mut Schema) {
    rule("self == oldSelf", "cannot be changed")(schema);
}

/// Adds a CEL validation rule.
pub fn rule(rule: &'static str, message: &'static str) -> impl Fn(&mut Schema) {
    move |schema| {
        let rules = schema.ensure_object().entry("x-kubernetes-validations").or_insert_with(|| json!([]));
        if let Some(rules) = rules.as_array_mut() {
            rules.push(json!({"rule": rule, "message": message}));
        }
    }
}

/// For a status. Tools that follow kstatus would take a new object that has none for healthy.
pub fn unobserved(schema: &mut Schema) {
    schema.insert("default".into(), json!({"observedGeneration": -1}));
}
