//! The agent's decisions. [`planner::Planner`] makes them all, from the pieces beside it.

pub mod compare;
pub mod desired;
pub mod fields;
pub mod health;
pub mod inventory;
pub mod live;
pub mod occupants;
pub mod planner;
pub mod refusal;
pub mod usage;

use serde_json::Value;

/// The field manager of every write to a placed object.
pub const MANAGER: &str = "fleetpost";

/// Carried by every placed object, so that one watch per kind sees them all. Its value is [`inventory::Record::mark`].
pub const PLACED_LABEL: &str = "fleetpost.dev/placed";

/// An array's items; none for anything else.
fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// A string's text; empty for anything else.
fn string(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Removes and returns the field of a map that a JSON pointer names.
fn remove(object: &mut Value, pointer: &str) -> Option<Value> {
    let (parent, key) = pointer.rsplit_once('/')?;
    object.pointer_mut(parent)?.as_object_mut()?.remove(&unescape(key))
}

fn unescape(token: &str) -> String {
    token.replace("~1", "/").replace("~0", "~")
}
