//! Building values from the parser's events, with bounds on depth and on what aliases expand to.

use std::collections::HashMap;

use serde_json::{Map, Value};
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, StrInput, options};

use super::{YamlError, scalar};

/// The deepest manifest, inside an envelope, inside a list, with room to spare.
const MAX_DEPTH: usize = 120;
/// The memory that the copies made for one file's anchors and aliases may take.
const MAX_COPIED_BYTES: usize = 64 << 20;
/// Below this depth a field is reported at the line of its parent.
const DEPTH_WITH_LINES: usize = 12;

/// The line of a value, and those of its fields or elements.
#[derive(Clone, Debug, Default)]
pub struct Lines {
    pub line: usize,
    children: Vec<(String, Lines)>,
}

impl Lines {
    pub(super) fn at(line: usize) -> Self {
        Self { line, children: Vec::new() }
    }

    /// The lines of a field, or these if it is not there.
    pub fn field(&self, name: &str) -> &Self {
        self.children.iter().rfind(|(label, _)| label == name).map_or(self, |(_, lines)| lines)
    }

    /// The line of the field that `message` starts by naming, as in `spec.ports[0].port is missing`.
    pub fn locate(&self, message: &str) -> usize {
        let rests = self.children.iter().filter_map(|(label, lines)| {
            let rest = message.strip_prefix(label).filter(|rest| rest.starts_with(['.', '[', ':', ' ']))?;
            Some((rest, lines))
        });
        rests
            .min_by_key(|(rest, _)| rest.len())
            .map_or(self.line, |(rest, lines)| lines.locate(rest.trim_start_matches('.')))
    }

    pub(super) fn take_items(&mut self) -> impl Iterator<Item = Self> + use<> {
        let items = self.children.iter_mut().rfind(|(label, _)| label == "items");
        let items = items.map(|(_, items)| std::mem::take(&mut items.children)).unwrap_or_default();
        items.into_iter().map(|(_, lines)| lines).chain(std::iter::repeat(Self::at(self.line)))
    }
}

pub fn parse(text: &str) -> Result<Vec<(Value, Lines)>, YamlError> {
    let parser = Parser::new_from_str_with_options(text, options! { emit_comments: false });
    let mut builder = Builder { parser, line: 1, anchors: HashMap::new(), copied: 0 };
    builder.documents().map_err(|message| YamlError { line: builder.line, message })
}

struct Builder<'a> {
    parser: Parser<'a, StrInput<'a>>,
    /// Of the last event.
    line: usize,
    anchors: HashMap<usize, Value>,
    copied: usize,
}

impl<'a> Builder<'a> {
    fn next(&mut self) -> Result<Event<'a>, String> {
        let event = self.parser.next_event().ok_or("the file ends too soon")?;
        let (event, span) = event.map_err(|error| {
            self.line = error.marker().line();
            error.info()
        })?;
        self.line = span.start.line();
        Ok(event)
    }

    fn documents(&mut self) -> Result<Vec<(Value, Lines)>, String> {
        let mut documents = Vec::new();
        loop {
            match self.next()? {
                Event::StreamEnd { .. } => return Ok(documents),
                event if event.is_node() => documents.push(self.node(event, 0)?),
                _ => self.anchors.clear(),
            }
        }
    }

    fn node(&mut self, event: Event<'a>, depth: usize) -> Result<(Value, Lines), String> {
        if depth > MAX_DEPTH {
            return Err(too_deep());
        }
        let (anchor, mut lines) = (event.anchor_id(), Lines::at(self.line));
        let value = match event {
            Event::Scalar { value, tag: Some(tag), .. } => {
                scalar::tagged(&tag.suffix_in_namespace("tag:yaml.org,2002:").unwrap_or_default(), &value)?
            }
            Event::Scalar { value, style: ScalarStyle::Plain { .. }, .. } => scalar::plain(&value)?,
            Event::Scalar { value, .. } => value.into_owned().into(),
            Event::SequenceStart { .. } => self.list(&mut lines, depth)?,
            Event::MappingStart { .. } => self.map(&mut lines, depth)?,
            Event::Alias { anchor_id, .. } => {
                let anchored = self.anchors.get(&anchor_id).ok_or("an alias refers to a value that contains it")?;
                charge(&mut self.copied, anchored, depth)?;
                anchored.clone()
            }
            _ => return Err("a value is missing".into()),
        };
        if let Some(anchor) = anchor {
            charge(&mut self.copied, &value, depth)?;
            self.anchors.insert(anchor, value.clone());
        }
        Ok((value, lines))
    }

    fn list(&mut self, lines: &mut Lines, depth: usize) -> Result<Value, String> {
        let mut list = Vec::new();
        loop {
            let (value, inner) = match self.next()? {
                Event::SequenceEnd { .. } => return Ok(list.into()),
                event => self.node(event, depth + 1)?,
            };
            if depth < DEPTH_WITH_LINES {
                lines.children.push((format!("[{}]", list.len()), inner));
            }
            list.push(value);
        }
    }

    /// Whatever comes later wins, be it a repeated key or a merge.
    fn map(&mut self, lines: &mut Lines, depth: usize) -> Result<Value, String> {
        let mut map = Map::new();
        loop {
            let key = self.next()?;
            if matches!(key, Event::MappingEnd { .. }) {
                return Ok(map.into());
            }
            let (line, is_merge) = (self.line, matches!(key.scalar(), Some(("<<", ScalarStyle::Plain { .. }))));
            let key = scalar::key(self.node(key, depth + 1)?.0)?;
            let value = self.next()?;
            let (value, inner) = self.node(value, depth + 1)?;
            if is_merge {
                merge(&mut map, value)?;
                continue;
            }
            if depth < DEPTH_WITH_LINES {
                lines.children.push((key.clone(), Lines { line, ..inner }));
            }
            map.insert(key, value);
        }
    }
}

/// Of a list of maps, the first wins.
fn merge(map: &mut Map<String, Value>, merged: Value) -> Result<(), String> {
    let sources = if let Value::Array(sources) = merged { sources } else { vec![merged] };
    for source in sources.into_iter().rev() {
        let Value::Object(fields) = source else { return Err("<< needs a map or a list of maps".into()) };
        map.extend(fields);
    }
    Ok(())
}

/// Counts a copy of `value` before it is made.
fn charge(copied: &mut usize, value: &Value, depth: usize) -> Result<(), String> {
    *copied += size_of::<Value>() + value.as_str().map_or(0, str::len);
    match value {
        _ if depth > MAX_DEPTH => Err(too_deep()),
        _ if *copied > MAX_COPIED_BYTES => Err(format!("aliases expand to more than {} MiB", MAX_COPIED_BYTES >> 20)),
        Value::Array(list) => list.iter().try_for_each(|element| charge(copied, element, depth + 1)),
        Value::Object(map) => map.iter().try_for_each(|(key, field)| {
            // A map allots room for several entries at a time.
            *copied += 8 * size_of::<Value>() + key.len();
            charge(copied, field, depth + 1)
        }),
        _ => Ok(()),
    }
}

fn too_deep() -> String {
    format!("values are nested more than {MAX_DEPTH} levels deep")
}
