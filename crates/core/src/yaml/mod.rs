//! Reading manifests as kubectl reads them, and writing them so that it reads the same back.

mod scalar;
#[cfg(test)]
mod tests;
mod tree;

use serde_json::Value;

pub use self::tree::Lines;

/// Well above a whole platform's manifests.
pub const MAX_BYTES: usize = 128 << 20;

/// One object of a file.
#[derive(Clone, Debug, Default)]
pub struct Document {
    pub file: String,
    pub object: Value,
    pub lines: Lines,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {message}")]
pub struct YamlError {
    pub line: usize,
    pub message: String,
}

impl Document {
    /// `file:line`.
    pub fn place(&self) -> String {
        format!("{}:{}", self.file, self.lines.line)
    }
}

/// The objects in a file of YAML or JSON. Empty documents are skipped, and a list gives its items.
pub fn read(file: &str, bytes: &[u8]) -> Result<Vec<Document>, YamlError> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    let line_at = |offset: usize| 1 + text[..offset].matches('\n').count();
    if let Some(offset) = text.find(char::REPLACEMENT_CHARACTER).filter(|_| malformed) {
        return Err(YamlError { line: line_at(offset), message: "this is not UTF-8; save the file as UTF-8".into() });
    }
    let trees = tree::parse(&text).or_else(|error| json_stream(&text).ok_or(error))?;
    let mut documents = Vec::new();
    for (object, lines) in trees.into_iter().filter(|(object, _)| !object.is_null()) {
        flatten(Document { file: file.to_owned(), object, lines }, &mut documents);
    }
    Ok(documents)
}

/// JSON objects one after another, as `jq` prints them, are not YAML.
fn json_stream(text: &str) -> Option<Vec<(Value, Lines)>> {
    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<Value>();
    let (mut objects, mut line, mut start) = (Vec::new(), 1, 0);
    while let Some(object) = stream.next() {
        let (before, source) = text[start..stream.byte_offset()].split_once('{')?;
        line += before.matches('\n').count();
        objects.push((object.ok()?, Lines::at(line)));
        line += source.matches('\n').count();
        start = stream.byte_offset();
    }
    Some(objects)
}

fn flatten(Document { file, mut object, mut lines }: Document, documents: &mut Vec<Document>) {
    let item_kind = object["kind"].as_str().and_then(|kind| kind.strip_suffix("List")).map(str::to_owned);
    let is_list = object.get("items").is_some_and(|items| items.is_array() || items.is_null());
    let Some(item_kind) = item_kind.filter(|_| is_list) else {
        return documents.push(Document { file, object, lines });
    };
    let Value::Array(items) = object["items"].take() else { return };
    for (mut item, lines) in items.into_iter().zip(lines.take_items()) {
        // The API server leaves the type out of the items of a typed list.
        if let Some(fields) = item.as_object_mut().filter(|_| !item_kind.is_empty()) {
            fields.entry("kind").or_insert_with(|| item_kind.as_str().into());
            fields.entry("apiVersion").or_insert_with(|| object["apiVersion"].clone());
        }
        flatten(Document { file: file.clone(), object: item, lines }, documents);
    }
}

/// One document, with sorted keys. Long lines are not folded, so that a small edit makes a small diff.
pub fn write(value: &Value) -> String {
    let options = serde_saphyr::ser_options! { folded_wrap_chars: usize::MAX };
    // Any JSON is also YAML.
    serde_saphyr::to_string_with_options(value, options).unwrap_or_else(|_| format!("{value}\n"))
}

pub fn write_all<'a>(values: impl IntoIterator<Item = &'a Value>) -> String {
    values.into_iter().flat_map(|value| ["---\n".to_owned(), write(value)]).collect()
}

/// An object as one of our types. As on the API server, a field that is null counts as absent.
pub fn decode<T: serde::de::DeserializeOwned>(object: &Value) -> serde_json::Result<T> {
    fn drop_nulls(value: &mut Value) {
        match value {
            Value::Object(fields) => {
                fields.retain(|_, field| !field.is_null());
                // Manifests and the values of patches are users' own.
                fields
                    .iter_mut()
                    .filter(|(name, _)| !["data", "value"].contains(&name.as_str()))
                    .for_each(|(_, field)| drop_nulls(field));
            }
            Value::Array(list) => list.iter_mut().for_each(drop_nulls),
            _ => {}
        }
    }
    let mut object = object.clone();
    drop_nulls(&mut object);
    serde_json::from_value(object)
}
