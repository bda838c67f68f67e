//! `${MEMBER-CLUSTER-NAME}` and `${MEMBER-CLUSTER-LABEL-KEY-<key>}` in the values of a patch.

use std::fmt::Write;

use serde_json::{Map, Value};

use crate::labels;
use crate::schedule::Cluster;

const START: &str = "${MEMBER-CLUSTER-";

#[derive(Clone, Copy)]
enum Variable<'a> {
    Name,
    Label(&'a str),
}

impl Variable<'_> {
    fn on(self, cluster: &Cluster) -> Result<&str, String> {
        match self {
            Self::Name => Ok(&cluster.name),
            Self::Label(key) => {
                cluster.labels.get(key).map(String::as_str).ok_or_else(|| format!("the cluster has no label {key}"))
            }
        }
    }
}

pub fn fill(value: &Value, cluster: &Cluster) -> Result<Value, String> {
    let text = |text: &str| substitute(text, &mut |variable| variable.on(cluster));
    Ok(match value {
        Value::String(string) => text(string)?.into(),
        Value::Array(list) => list.iter().map(|value| fill(value, cluster)).collect::<Result<_, _>>()?,
        Value::Object(map) => {
            let entries = map.iter().map(|(key, value)| Ok((text(key)?, fill(value, cluster)?)));
            entries.collect::<Result<Map<_, _>, String>>()?.into()
        }
        other => other.clone(),
    })
}

/// Appends what each variable in `value` stands for on the cluster.
pub fn sign(value: &Value, cluster: &Cluster, signature: &mut String) {
    // A malformed variable fails alike on every cluster.
    let _ = visit(value, &mut |variable| {
        let _ = write!(signature, "{:?};", variable.on(cluster).ok());
        Ok("")
    });
}

pub fn check(value: &Value) -> Result<(), String> {
    visit(value, &mut |_| Ok(""))
}

type Lookup<'a, 'b> = dyn FnMut(Variable<'_>) -> Result<&'b str, String> + 'a;

fn visit(value: &Value, lookup: &mut Lookup<'_, '_>) -> Result<(), String> {
    let text = |text: &str, lookup: &mut Lookup<'_, '_>| match text.contains(START) {
        true => substitute(text, lookup).map(drop),
        false => Ok(()),
    };
    match value {
        Value::String(string) => text(string, lookup),
        Value::Array(list) => list.iter().try_for_each(|value| visit(value, lookup)),
        Value::Object(map) => {
            map.iter().try_for_each(|(key, value)| text(key, lookup).and_then(|()| visit(value, lookup)))
        }
        _ => Ok(()),
    }
}

/// Any other `${...}` is left as it is: it may be part of a script.
fn substitute(mut text: &str, lookup: &mut Lookup<'_, '_>) -> Result<String, String> {
    let mut filled = String::new();
    while let Some((before, rest)) = text.split_once(START) {
        filled += before;
        text = if let Some(after) = rest.strip_prefix("NAME}") {
            filled += lookup(Variable::Name)?;
            after
        } else if let Some(rest) = rest.strip_prefix("LABEL-KEY-") {
            let (key, after) = rest
                .split_once('}')
                .filter(|(key, _)| labels::check_key(key).is_ok())
                .ok_or("${MEMBER-CLUSTER-LABEL-KEY- must be followed by a label key and a closing brace")?;
            filled += lookup(Variable::Label(key))?;
            after
        } else {
            filled += START;
            rest
        };
    }
    Ok(filled + text)
}
