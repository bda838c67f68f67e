//! Failed requests to a member, sorted by what should happen next.

use kube_core::Status;
use kube_core::response::StatusCause;

use crate::text;

const MESSAGE_BYTES: usize = 1024;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub class: Class,
    /// Safe to show: it holds no value of a Secret.
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// No answer, or none yet. It says nothing about the object, and a write may have gone through.
    Unreachable,
    /// Something behind the API server failed, such as a webhook that is not serving yet.
    Transient,
    /// The object is not the one that we last saw.
    Stale,
    NoObject,
    NoNamespace,
    /// The URL is not served. That does not prove that the object has gone.
    NoPath,
    /// Only fields that cannot change stand in the way.
    Immutable,
    /// A defaulted `rollingUpdate` is illegal with the new strategy type.
    StrategyClash,
    Denied,
}

impl Refusal {
    pub fn new(class: Class, message: impl Into<String>) -> Self {
        Self { class, message: message.into() }
    }

    /// `secret` says that the request carried a Secret, whose values the server's message may quote.
    pub fn of(status: &Status, secret: bool) -> Self {
        let message = if secret { without_values(status) } else { status.message.clone() };
        // The cause comes last, after a quotation that may be a whole pod template.
        let message = match message.len().checked_sub(MESSAGE_BYTES).filter(|excess| *excess > 0) {
            Some(_) => {
                let tail = &message[message.ceil_char_boundary(message.len() - MESSAGE_BYTES / 4)..];
                text::clip(&message, MESSAGE_BYTES * 3 / 4) + tail
            }
            None => message,
        };
        Self { class: classify(status), message }
    }
}

fn causes(status: &Status) -> &[StatusCause] {
    status.details.as_ref().map_or(&[], |details| &details.causes)
}

fn is_schema_error(status: &Status) -> bool {
    status.message.starts_with("failed to create typed")
}

fn classify(status: &Status) -> Class {
    let causes = causes(status);
    let has = |reason: &str| causes.iter().any(|cause| cause.reason == reason);
    let subject = status.details.as_ref().filter(|details| !details.name.is_empty());
    match status.code {
        401 | 429 => Class::Unreachable,
        403 if has("NamespaceTerminating") => Class::NoNamespace,
        404 if status.message.starts_with("the server could not find") => Class::NoPath,
        404 => match subject {
            Some(subject) if subject.kind == "namespaces" && subject.group.is_empty() => Class::NoNamespace,
            Some(_) => Class::NoObject,
            None => Class::NoPath,
        },
        409 if !has("FieldManagerConflict") => Class::Stale,
        422 if causes.iter().any(|cause| cause.field == "metadata.uid") => Class::Stale,
        422 if causes.iter().any(is_strategy_clash) => Class::StrategyClash,
        422 if !causes.is_empty() && causes.iter().all(is_immutable) => Class::Immutable,
        408 | 500.. if !is_schema_error(status) => Class::Transient,
        _ => Class::Denied,
    }
}

fn is_strategy_clash(cause: &StatusCause) -> bool {
    cause.field.ends_with("trategy.rollingUpdate")
        && (cause.reason == "FieldValueForbidden" || cause.message.contains("only allowed for"))
}

fn is_immutable(cause: &StatusCause) -> bool {
    let phrases = ["immutable", "may not change", "may not be changed", "cannot change", "updates to "];
    // The user's own text may be quoted before the verdict, or in a diff on the lines below it.
    let line = cause.message.lines().next().unwrap_or_default();
    let verdict = line.strip_prefix("Forbidden: ").or_else(|| line.rsplit(": ").next()).unwrap_or_default();
    phrases.iter().any(|phrase| verdict.contains(phrase))
}

/// Only what is known to quote no value: a server or a webhook can quote one in any encoding.
fn without_values(status: &Status) -> String {
    const WITHHELD: &str = "the rest is withheld, since it may quote the Secret";
    let message = &status.message;
    let is_plain = [" is forbidden: User ", " is forbidden: exceeded quota", " is forbidden: unable to create new"];
    let fields = causes(status).iter().filter(|cause| !cause.field.is_empty());
    if let Some((webhook, _)) = message.split_once(" denied the request") {
        format!("{webhook} denied the request; {WITHHELD}")
    } else if message.starts_with("Internal error occurred: failed calling webhook") {
        format!("{}; {WITHHELD}", message.split(": ").nth(1).unwrap_or_default())
    } else if matches!(status.code, 401 | 404 | 409 | 429) || is_plain.iter().any(|phrase| message.contains(phrase)) {
        message.clone()
    } else if fields.clone().next().is_some() {
        let describe = |cause: &StatusCause| match is_immutable(cause) {
            true => format!("{} is immutable", cause.field),
            false => format!("{} ({})", cause.field, cause.reason),
        };
        format!("the Secret is invalid: {}", text::list(fields.map(describe)))
    } else if is_schema_error(status) || status.code == 400 {
        format!("the Secret has an unknown field, or a value that is not a string or not base64; {WITHHELD}")
    } else {
        format!("the member answered {} {}; {WITHHELD}", status.code, status.reason)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn status(code: u16, message: &str, details: Value) -> Status {
        serde_json::from_value(json!({"code": code, "message": message, "details": details})).unwrap()
    }

    fn causes(causes: &[(&str, &str)]) -> Value {
        let cause = |(field, message): &(&str, &str)| json!({"field": field, "message": message});
        json!({"causes": causes.iter().map(cause).collect::<Vec<_>>()})
    }

    #[test]
    fn answers_are_sorted_by_what_they_prove() {
        let immutable = ("spec.selector", "Invalid value: {}: field is immutable");
        let cases = [
            (404, "404 page not found", json!(null), Class::NoPath),
            (404, "the server could not find the requested resource", json!({"name": "a"}), Class::NoPath),
            (404, "", json!({"name": "a", "kind": "configmaps"}), Class::NoObject),
            (404, "", json!({"name": "a", "kind": "namespaces"}), Class::NoNamespace),
            (409, "", json!(null), Class::Stale),
            (409, "", json!({"causes": [{"reason": "FieldManagerConflict"}]}), Class::Denied),
            (422, "", causes(&[("metadata.uid", "field is immutable")]), Class::Stale),
            (422, "", causes(&[immutable]), Class::Immutable),
            (422, "", causes(&[("spec", "Forbidden: spec is immutable\n- \"a\": 1")]), Class::Immutable),
            (422, "", causes(&[immutable, ("spec.replicas", "must be positive")]), Class::Denied),
            (422, "", causes(&[("spec.x", "Invalid value: \"immutable\": must be a number")]), Class::Denied),
            (500, "failed to create typed patch object", json!(null), Class::Denied),
            (500, "Internal error occurred: failed calling webhook", json!(null), Class::Transient),
        ];
        for (code, message, details, class) in cases {
            assert_eq!(Refusal::of(&status(code, message, details.clone()), false).class, class, "{code} {details}");
        }
    }

    #[test]
    fn no_value_of_a_secret_is_repeated() {
        let cases = [
            status(500, "failed to create typed patch object: .data.a: expected string, got hunter2", json!(null)),
            status(400, "admission webhook \"w\" denied the request: hunter2 is weak", json!(null)),
            status(422, "data[a]: Invalid value: hunter2", causes(&[("data[a]", "Invalid value: hunter2")])),
            status(403, "policy says no to hunter2", json!(null)),
        ];
        for status in cases {
            assert!(!Refusal::of(&status, true).message.contains("hunter2"), "{status:?}");
        }
    }

    #[test]
    fn a_long_message_keeps_its_cause() {
        let refusal = Refusal::of(&status(422, &format!("{}: immutable", "é".repeat(5000)), json!(null)), false);
        assert!(refusal.message.len() <= MESSAGE_BYTES && refusal.message.ends_with("immutable"));
    }
}
