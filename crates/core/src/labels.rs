//! Label selectors, and Kubernetes' rules for labels and names.

use std::collections::BTreeMap;

use fleetpost_api::LabelSelector;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelectorRequirement;

use crate::text::clip;

/// An empty selector matches everything, and a malformed one nothing.
pub fn matches(selector: &LabelSelector, labels: &BTreeMap<String, String>) -> bool {
    let holds = |requirement: &LabelSelectorRequirement| {
        let value = labels.get(&requirement.key);
        let listed = || requirement.values.iter().flatten().any(|listed| Some(listed) == value);
        match requirement.operator.as_str() {
            "In" => listed(),
            "NotIn" => !listed(),
            "Exists" => value.is_some(),
            _ => value.is_none(),
        }
    };
    selector.match_labels.iter().flatten().all(|(key, value)| labels.get(key) == Some(value))
        && selector.match_expressions.iter().flatten().all(holds)
        && validate(selector).is_ok()
}

pub fn validate(selector: &LabelSelector) -> Result<(), String> {
    for (key, value) in selector.match_labels.iter().flatten() {
        check_key(key)?;
        check_value(value)?;
    }
    for LabelSelectorRequirement { key, operator, values } in selector.match_expressions.iter().flatten() {
        check_key(key)?;
        let values = values.as_deref().unwrap_or_default();
        match (operator.as_str(), values.is_empty()) {
            ("In" | "NotIn", false) | ("Exists" | "DoesNotExist", true) => {}
            ("In" | "NotIn", true) => return Err(format!("{operator} on {key} needs at least one value")),
            ("Exists" | "DoesNotExist", false) => return Err(format!("{operator} on {key} takes no values")),
            _ => return Err(format!("the operator {:?} is not In, NotIn, Exists or DoesNotExist", clip(operator, 64))),
        }
        values.iter().try_for_each(|value| check_value(value))?;
    }
    Ok(())
}

/// Reads kubectl's `-l` syntax, such as `env=prod,region in (eu, us),!legacy`.
pub fn parse(text: &str) -> Result<LabelSelector, String> {
    if text.trim().is_empty() {
        return Ok(LabelSelector::default());
    }
    let mut in_set = false;
    let terms = text.split(|c| {
        in_set = c == '(' || in_set && c != ')';
        c == ',' && !in_set
    });
    let requirements = terms.map(|term| requirement(term.trim())).collect::<Result<_, _>>()?;
    let selector = LabelSelector { match_expressions: Some(requirements), match_labels: None };
    validate(&selector).map(|()| selector)
}

fn requirement(term: &str) -> Result<LabelSelectorRequirement, String> {
    let unreadable =
        || format!("{:?} is not KEY, !KEY, KEY=VALUE, KEY!=VALUE, KEY in (A,B) or KEY notin (A,B)", clip(term, 64));
    let (key, operator, values) = if let Some((head, set)) = term.split_once('(') {
        let values = Some(set.strip_suffix(')').ok_or_else(unreadable)?);
        match head.split_whitespace().collect::<Vec<_>>()[..] {
            [key, "in"] => (key, "In", values),
            [key, "notin"] => (key, "NotIn", values),
            _ => return Err(unreadable()),
        }
    } else if let Some((key, value)) = term.split_once("!=") {
        (key, "NotIn", Some(value))
    } else if let Some((key, value)) = term.split_once("==").or_else(|| term.split_once('=')) {
        (key, "In", Some(value))
    } else if let Some(key) = term.strip_prefix('!') {
        (key, "DoesNotExist", None)
    } else {
        (term, "Exists", None)
    };
    Ok(LabelSelectorRequirement {
        key: key.trim().to_owned(),
        operator: operator.to_owned(),
        values: values.map(|values| values.split(',').map(|value| value.trim().to_owned()).collect()),
    })
}

pub fn check_key(key: &str) -> Result<(), String> {
    let valid = match key.split_once('/') {
        Some((prefix, name)) => is_dns_subdomain(prefix) && is_label_word(name),
        None => is_label_word(key),
    };
    check(valid, key, "a label key: an optional DNS name and '/', then 1 to 63 letters, digits, '-', '_' or '.'")
}

pub fn check_value(value: &str) -> Result<(), String> {
    let valid = value.is_empty() || is_label_word(value);
    check(
        valid,
        value,
        "a label value: at most 63 letters, digits, '-', '_' or '.', with a letter or digit at each end",
    )
}

/// The rule for the name of a Namespace.
pub fn check_dns_label(name: &str) -> Result<(), String> {
    check(name.len() <= 63 && is_dns_word(name), name, "a DNS label: 1 to 63 lowercase letters, digits or '-'")
}

/// The rule for the names of most objects.
pub fn check_dns_subdomain(name: &str) -> Result<(), String> {
    check(is_dns_subdomain(name), name, "a DNS name: 1 to 253 lowercase letters, digits, '-' or '.'")
}

fn check(valid: bool, text: &str, what: &str) -> Result<(), String> {
    if valid { Ok(()) } else { Err(format!("{:?} is not {what}", clip(text, 80))) }
}

fn is_dns_subdomain(name: &str) -> bool {
    name.len() <= 253 && name.split('.').all(is_dns_word)
}

fn is_dns_word(word: &str) -> bool {
    is_word(word, |byte| byte.is_ascii_lowercase() || byte.is_ascii_digit(), b"-")
}

fn is_label_word(word: &str) -> bool {
    word.len() <= 63 && is_word(word, u8::is_ascii_alphanumeric, b"-_.")
}

fn is_word(word: &str, anywhere: impl Fn(&u8) -> bool, inside: &[u8]) -> bool {
    let bytes = word.as_bytes();
    bytes.first().is_some_and(&anywhere)
        && bytes.last().is_some_and(&anywhere)
        && bytes.iter().all(|byte| anywhere(byte) || inside.contains(byte))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn labels() -> BTreeMap<String, String> {
        [("env", "prod"), ("example.com/region", "eu"), ("empty", "")].map(|(k, v)| (k.into(), v.into())).into()
    }

    #[test]
    fn reads_and_matches_kubectls_syntax() {
        let cases = [
            ("", true),
            ("env=prod", true),
            ("env == prod , !legacy", true),
            ("env!=prod", false),
            ("absent!=x", true),
            ("example.com/region in (us, eu),env", true),
            ("env notin (prod,dev)", false),
            ("empty=", true),
            ("absent", false),
        ];
        for (text, expected) in cases {
            assert_eq!(matches(&parse(text).unwrap(), &labels()), expected, "{text}");
        }
        for text in ["env=prod,", "env in (a", "env of (a)", "env prod", "=x", "a=b=c", "env=pr od", "a in (b))"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_malformed_selector_matches_nothing() {
        let requirements = [
            json!({"key": "absent", "operator": "Missing"}),
            json!({"key": "env", "operator": "NotIn"}),
            json!({"key": "env", "operator": "Exists", "values": ["prod"]}),
            json!({"key": "a/b/c", "operator": "DoesNotExist"}),
            json!({"key": "env", "operator": "NotIn", "values": ["-x"]}),
        ];
        for requirement in requirements {
            let selector = serde_json::from_value(json!({"matchExpressions": [requirement]})).unwrap();
            assert!(validate(&selector).is_err() && !matches(&selector, &labels()), "{requirement}");
        }
    }

    #[test]
    fn checks_names() {
        assert!(check_dns_subdomain("a.b-c").is_ok() && check_dns_label("a.b").is_err());
        for name in ["", "A", "a..b", "-a", "a_b", &"a".repeat(254)] {
            assert!(check_dns_subdomain(name).is_err(), "{name}");
        }
    }
}
