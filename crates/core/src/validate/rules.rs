//! The patterns and CEL rules in our own CRDs, which the API server enforces before it calls the webhook.

use std::sync::Arc;

use cel::{Context, Env};
use serde_json::Value;

use crate::member::health::to_cel;

/// The rules that an object of the right shape breaks, leaving aside those about edits.
pub fn broken(schema: &Value, object: &Value) -> Vec<String> {
    let mut object = object.clone();
    if let Some(fields) = object.as_object_mut() {
        fields.remove("status");
    }
    let mut walk = Walk { env: Arc::new(Env::stdlib()), faults: Vec::new() };
    walk.value(schema, &mut object, "");
    walk.faults
}

struct Walk {
    env: Arc<Env>,
    faults: Vec<String>,
}

impl Walk {
    /// Fills in defaults on the way down, since the rules count on them.
    fn value(&mut self, schema: &Value, value: &mut Value, path: &str) {
        if schema["x-kubernetes-preserve-unknown-fields"] == true {
            // No rule looks into a manifest, which may be large.
            *value = Value::Bool(true);
            return;
        }
        match value {
            Value::Object(fields) => {
                fields.retain(|_, field| !field.is_null());
                let described = schema["properties"].as_object().into_iter().flatten();
                for (name, default) in described.filter_map(|(name, field)| Some((name, field.get("default")?))) {
                    fields.entry(name).or_insert_with(|| default.clone());
                }
                for (name, field) in fields.iter_mut() {
                    let described = schema["properties"].get(name).or(schema.get("additionalProperties"));
                    let path = if path.is_empty() { name.clone() } else { format!("{path}.{name}") };
                    described.into_iter().for_each(|schema| self.value(schema, field, &path));
                }
                // CEL's name for a field that is a reserved word.
                fields.extend(fields.get("namespace").map(|name| ("__namespace__".to_owned(), name.clone())));
            }
            Value::Array(list) => {
                for (index, element) in list.iter_mut().enumerate() {
                    self.value(&schema["items"], element, &format!("{path}[{index}]"));
                }
            }
            _ => {}
        }
        if let Some(pattern) = schema["pattern"].as_str().filter(|_| value.is_string()) {
            self.require(&format!("self.matches({pattern:?})"), value, path, &format!("must match {pattern}"));
        }
        for rule in schema["x-kubernetes-validations"].as_array().into_iter().flatten() {
            let [rule, message] = ["rule", "message"].map(|field| rule[field].as_str().unwrap_or_default());
            if !rule.contains("oldSelf") {
                self.require(rule, value, path, message);
            }
        }
    }

    fn require(&mut self, rule: &str, value: &Value, path: &str, message: &str) {
        let mut context = Context::with_env(self.env.clone());
        context.add_variable_from_value("self", to_cel(value));
        if matches!(self.env.compile(rule).map(|rule| rule.execute(&context)), Ok(Ok(cel::Value::Bool(false)))) {
            self.faults.push(if path.is_empty() { message.to_owned() } else { format!("{path}: {message}") });
        }
    }
}
