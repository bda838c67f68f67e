//! What a scalar means to kubectl, whose parser follows YAML 1.1 and Go's spelling of numbers.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

/// An unquoted scalar without a tag.
pub fn plain(text: &str) -> Result<Value, String> {
    Ok(match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => true.into(),
        "n" | "N" | "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => false.into(),
        _ if is_not_finite(text) => return Err(format!("JSON has no number {text}; put it in quotes")),
        _ => number(text).unwrap_or_else(|| text.into()),
    })
}

/// A scalar with the tag `!!tag`. No error quotes it, since it may be a Secret's value.
pub fn tagged(tag: &str, text: &str) -> Result<Value, String> {
    let fits = match tag {
        "int" => Value::is_i64,
        "float" => Value::is_number,
        "bool" => Value::is_boolean,
        "null" => Value::is_null,
        "binary" => {
            let bytes = BASE64_STANDARD.decode(text.replace(['\r', '\n'], "")).ok();
            let text = bytes.and_then(|bytes| String::from_utf8(bytes).ok());
            return text.map(Value::from).ok_or_else(|| "a !!binary value must be UTF-8 text in base64".to_owned());
        }
        _ => return Ok(text.into()),
    };
    Some(plain(text)?).filter(fits).ok_or_else(|| format!("the value does not fit its tag !!{tag}"))
}

/// JSON has only strings for keys, so `on:` becomes `"true":`.
pub fn key(value: Value) -> Result<String, String> {
    match value {
        Value::String(text) => Ok(text),
        Value::Number(number) if number.is_f64() => Ok((number.as_f64().unwrap_or_default() as f32).to_string()),
        Value::Bool(_) | Value::Number(_) => Ok(value.to_string()),
        Value::Null => Err("a key is empty or null; put it in quotes".into()),
        _ => Err("a map or a list is used as a key; is this a template that was not rendered?".into()),
    }
}

fn is_not_finite(text: &str) -> bool {
    matches!(text, ".nan" | ".NaN" | ".NAN")
        || matches!(text.strip_prefix(['+', '-']).unwrap_or(text), ".inf" | ".Inf" | ".INF")
}

fn number(text: &str) -> Option<Value> {
    if !text.starts_with(|first: char| first.is_ascii_digit() || "+-.".contains(first)) {
        return None;
    }
    let between_digits = || {
        let sides: Vec<_> = text.split('_').collect();
        let digit = |character: char| character.is_ascii_digit();
        sides.windows(2).all(|pair| pair[0].ends_with(digit) && pair[1].starts_with(digit))
    };
    if text.starts_with('.') && !between_digits() {
        return None;
    }
    let text = text.replace('_', "");
    integer(&text).or_else(|| {
        let float = text.parse::<f64>().ok().filter(|float| float.is_finite())?;
        let is_whole = float.fract() == 0.0 && float.abs() < i64::MAX as f64;
        Some(if is_whole { (float as i64).into() } else { float.into() })
    })
}

fn integer(text: &str) -> Option<Value> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (radix, digits) = match unsigned.as_bytes() {
        [b'0', b'x' | b'X', ..] => (16, &unsigned[2..]),
        [b'0', b'o' | b'O', ..] => (8, &unsigned[2..]),
        [b'0', b'b' | b'B', ..] => (2, &unsigned[2..]),
        [b'0', ..] => (8, unsigned),
        _ => (10, unsigned),
    };
    let magnitude = u64::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+'))?;
    if text.starts_with('-') { 0i64.checked_sub_unsigned(magnitude).map(Value::from) } else { Some(magnitude.into()) }
}
