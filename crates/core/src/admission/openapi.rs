//! Checking a manifest against the OpenAPI v3 document of its API version.
//!
//! It finds unknown and missing fields, wrong types, unlisted words and values out of bounds. No message quotes a value.

use std::collections::HashMap;
use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;
use fleetpost_api::reference::ResourceId;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::Type;
use crate::text;

const MAX_FAULTS: usize = 5;
/// Real documents chain two references at most; a longer chain is a loop.
const MAX_HOPS: usize = 8;

/// Deserialized from what an API server publishes at `/openapi/v3/apis/GROUP/VERSION`.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct OpenApi {
    components: Components,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Components {
    schemas: HashMap<String, Schema>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Schema {
    #[serde(rename = "$ref")]
    reference: Option<String>,
    all_of: Vec<Schema>,
    one_of: Vec<Schema>,
    #[serde(rename = "type")]
    type_: String,
    format: String,
    default: Option<serde::de::IgnoredAny>,
    properties: HashMap<String, Box<Schema>>,
    additional_properties: Option<Additional>,
    required: Vec<String>,
    items: Option<Box<Schema>>,
    #[serde(rename = "enum")]
    words: Vec<Value>,
    minimum: Option<f64>,
    maximum: Option<f64>,
    #[serde(alias = "minItems", alias = "minProperties")]
    min_length: Option<f64>,
    #[serde(alias = "maxItems", alias = "maxProperties")]
    max_length: Option<f64>,
    #[serde(rename = "x-kubernetes-preserve-unknown-fields")]
    open: bool,
    #[serde(rename = "x-kubernetes-int-or-string")]
    int_or_string: bool,
    #[serde(rename = "x-kubernetes-group-version-kind")]
    kinds: Vec<Type>,
}

#[derive(Debug, Deserialize)]
#[serde(untagged)]
enum Additional {
    Allowed(bool),
    Of(Box<Schema>),
}

/// Where a value is; spelled out only for a fault.
enum Path<'a> {
    Root,
    Field(&'a Path<'a>, &'a str),
    Index(&'a Path<'a>, usize),
}

impl fmt::Display for Path<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Root => f.write_str("the manifest"),
            Self::Field(Self::Root, name) => f.write_str(&text::clip(name, 100)),
            Self::Field(parent, name) => write!(f, "{parent}.{}", text::clip(name, 100)),
            Self::Index(parent, index) => write!(f, "{parent}[{index}]"),
        }
    }
}

impl OpenApi {
    pub fn describes(&self, type_: &Type) -> bool {
        self.schema_of(type_).is_some()
    }

    /// The first few faults; none if the document does not describe the kind.
    pub fn check(&self, manifest: &Value) -> Vec<String> {
        let mut walk = Walk { document: self, faults: Vec::new() };
        if let Some(schema) = self.schema_of(&Type::from(&ResourceId::of(manifest))) {
            walk.value(schema, manifest, &Path::Root, 0);
        }
        walk.faults
    }

    fn schema_of(&self, type_: &Type) -> Option<&Schema> {
        self.components.schemas.values().find(|schema| schema.kinds.contains(type_))
    }
}

struct Walk<'a> {
    document: &'a OpenApi,
    faults: Vec<String>,
}

impl Walk<'_> {
    fn fault(&mut self, path: &Path, message: impl fmt::Display) {
        if self.faults.len() < MAX_FAULTS {
            self.faults.push(format!("{path} {message}"));
        }
    }

    fn value(&mut self, schema: &Schema, value: &Value, path: &Path, hops: usize) {
        if value.is_null() || hops > MAX_HOPS {
            return;
        }
        let name = schema.reference.as_deref().and_then(|reference| reference.rsplit('/').next());
        for part in name.and_then(|name| self.document.components.schemas.get(name)).into_iter().chain(&schema.all_of) {
            self.value(part, value, path, hops + 1);
        }
        let types = match &schema.one_of[..] {
            _ if schema.int_or_string => ["integer", "string"],
            [first, second] if schema.type_.is_empty() => [&*first.type_, &second.type_],
            _ => [&*schema.type_; 2],
        };
        if !types.iter().any(|type_| has_type(value, type_)) {
            let wanted = if types[0] == types[1] { types[0].to_owned() } else { types.join(" or ") };
            return self.fault(path, format_args!("must be of type {wanted}"));
        }
        // An empty word in a built-in kind stands for the default.
        if !schema.words.is_empty() && !schema.words.contains(value) && value != "" {
            self.fault(path, format_args!("must be one of {}", text::list(&schema.words)));
        }
        let lengths = [schema.min_length, schema.max_length];
        match value {
            Value::Object(map) => {
                self.bounds(path, map.len() as f64, lengths, " in length");
                self.map(schema, map, path);
            }
            Value::Array(list) => {
                self.bounds(path, list.len() as f64, lengths, " in length");
                for (items, (index, item)) in schema.items.iter().cycle().zip(list.iter().enumerate()) {
                    self.value(items, item, &Path::Index(path, index), 0);
                }
            }
            Value::String(text) if schema.format == "byte" && !is_base64(text) => self.fault(path, "must be base64"),
            Value::String(text) => self.bounds(path, text.chars().count() as f64, lengths, " in length"),
            _ => value.as_f64().into_iter().for_each(|n| self.bounds(path, n, [schema.minimum, schema.maximum], "")),
        }
    }

    fn bounds(&mut self, path: &Path, number: f64, bounds: [Option<f64>; 2], unit: &str) {
        match bounds {
            [Some(least), _] if number < least => self.fault(path, format_args!("must be at least {least}{unit}")),
            [_, Some(most)] if number > most => self.fault(path, format_args!("must be at most {most}{unit}")),
            _ => {}
        }
    }

    fn map(&mut self, schema: &Schema, map: &Map<String, Value>, path: &Path) {
        // A manifest's status is never sent to a member.
        for (name, value) in map.iter().filter(|(name, _)| !matches!((path, name.as_str()), (Path::Root, "status"))) {
            let path = Path::Field(path, name);
            match (schema.properties.get(name), &schema.additional_properties) {
                (Some(field), _) | (None, Some(Additional::Of(field))) => self.value(field, value, &path, 0),
                (None, Some(Additional::Allowed(true))) => {}
                (None, _) if schema.open || schema.properties.is_empty() || schema.type_.is_empty() => {}
                (None, _) => self.fault(&path, "is an unknown field"),
            }
        }
        for name in schema.required.iter().filter(|name| !map.contains_key(*name)) {
            if schema.properties.get(name).is_none_or(|field| field.default.is_none()) {
                self.fault(&Path::Field(path, name), "is missing");
            }
        }
    }
}

fn has_type(value: &Value, type_: &str) -> bool {
    match type_ {
        "object" => value.is_object(),
        "array" => value.is_array(),
        "string" => value.is_string(),
        "boolean" => value.is_boolean(),
        "number" => value.is_number(),
        "integer" => value.as_f64().is_some_and(|number| number.fract() == 0.0),
        _ => true,
    }
}

/// As the API server reads it: line breaks are skipped.
pub fn is_base64(text: &str) -> bool {
    STANDARD_PAD_INDIFFERENT.decode(text.replace(['\r', '\n'], "")).is_ok()
}
