//! Keeping the values of Secrets out of envelopes.

use base64::prelude::{BASE64_STANDARD, Engine};
use fleetpost_api::names::SYSTEM_NAMESPACE;
use serde_json::{Map, Value, json};

use super::{Options, Wrapped, fit};
use crate::admission::is_base64;
use crate::labels;

/// Takes the values out of a wrapped Secret. Returns the hub Secret that then holds them, if there were any.
pub fn move_values(wrapped: &mut Wrapped, options: &Options) -> Result<Option<Value>, String> {
    let data = take_values(&mut wrapped.manifest)?;
    if data.is_empty() {
        return Ok(None);
    }
    labels::check_dns_subdomain(&wrapped.id.name)?;
    let name =
        fit(format!("{}.{}.{}", options.name, wrapped.id.namespace.as_deref().unwrap_or_default(), wrapped.id.name));
    let namespace = options.hub_namespace().unwrap_or(SYSTEM_NAMESPACE);
    wrapped.data_from = Some(json!({"namespace": namespace, "name": name}));
    let metadata = options.metadata(Some(namespace), &name);
    Ok(Some(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "type": "Opaque", "data": data})))
}

/// Removes `data` and `stringData`, and returns them as the API server would store them.
pub fn take_values(secret: &mut Value) -> Result<Map<String, Value>, String> {
    let mut data = Map::new();
    for field in ["data", "stringData"] {
        let values = match secret.as_object_mut().and_then(|manifest| manifest.remove(field)) {
            None | Some(Value::Null) => continue,
            Some(Value::Object(values)) => values,
            Some(_) => return Err(format!("{field} is not a map")),
        };
        for (key, value) in values {
            let encoded = match value {
                Value::Null => String::new(),
                Value::String(text) if field == "stringData" => BASE64_STANDARD.encode(text),
                Value::String(text) if is_base64(&text) => text,
                Value::String(_) => return Err(format!("data[{key:?}] is not base64")),
                _ => return Err(format!("{field}[{key:?}] is not a string; put it in quotes")),
            };
            data.insert(key, encoded.into());
        }
    }
    Ok(data)
}
