//! Reading the conditions of any object.

use serde_json::Value;

/// A condition of an object, or of an entry that has `conditions` of its own. Null if there is none.
pub fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    let conditions = object.get("conditions").unwrap_or(&object["status"]["conditions"]);
    conditions.as_array().into_iter().flatten().find(|condition| condition["type"] == kind).unwrap_or(&Value::Null)
}

/// Whether an object has the condition, and not from an older generation.
pub fn is_current(object: &Value, kind: &str) -> bool {
    let condition = condition(object, kind);
    let observed = condition.get("observedGeneration").or(object["status"].get("observedGeneration"));
    let stale = observed.zip(object["metadata"].get("generation")).is_some_and(|(seen, latest)| seen != latest);
    !condition.is_null() && !stale
}

/// Whether a condition is true for the object's present generation.
pub fn is_true(object: &Value, kind: &str) -> bool {
    is_current(object, kind) && condition(object, kind)["status"] == "True"
}
