//! The health of a custom resource, by the conventions that most controllers follow.

use serde_json::Value;

use super::{Health, condition, describe, is_current, not_observed};
use crate::member::{items, string};

/// Without a Ready condition, all of these that an object has must be true.
const GOOD: [&str; 8] =
    ["Available", "Healthy", "Succeeded", "Complete", "Established", "Accepted", "Programmed", "Synced"];

pub(super) fn judge(has_status: bool, object: &Value) -> Health {
    let status = &object["status"];
    let cannot_tell = |why: &str| Health::Untracked(format!("{why}; a HealthRule can say when it is healthy"));
    if status.as_object().is_none_or(|status| status.is_empty()) {
        return if has_status { cannot_tell("it has no status yet") } else { Health::Available };
    }
    if is_current(object, status) == Some(false) {
        return not_observed();
    }
    // Whatever a first generation's status says can only be about that generation.
    let has_evidence = |holder: &Value| {
        is_current(object, holder).or(is_current(object, status)).unwrap_or(object["metadata"]["generation"] == 1)
    };
    let raised =
        |type_| Some(condition(object, type_)).filter(|found| found["status"] == "True" && has_evidence(found));
    if let Some(failure) = raised("Stalled").or_else(|| raised("Failed")) {
        return Health::Degraded(describe(failure));
    }
    if let Some(unfinished) = raised("Reconciling").or_else(|| raised("Degraded")) {
        return Health::Progressing(describe(unfinished));
    }
    let conditions = items(&status["conditions"]);
    let good: Vec<_> = match condition(object, "Ready") {
        Value::Null => conditions.iter().filter(|found| GOOD.contains(&string(&found["type"]))).collect(),
        ready => vec![ready],
    };
    if good.iter().any(|found| is_current(object, found) == Some(false)) {
        return not_observed();
    }
    if let Some(unmet) = good.iter().find(|found| found["status"] != "True") {
        return Health::Progressing(describe(unmet));
    }
    if !good.iter().all(|found| has_evidence(found)) || good.is_empty() && !has_evidence(status) {
        return cannot_tell("its status does not say which generation it describes");
    }
    match string(&status["phase"]) {
        _ if !good.is_empty() => Health::Available,
        "Ready" | "Running" | "Active" | "Bound" | "Succeeded" | "Completed" | "Healthy" => Health::Available,
        phase @ ("Failed" | "Error") => Health::Degraded(format!("its phase is {phase}")),
        "" if conditions.is_empty() && is_current(object, status) == Some(true) => Health::Available,
        _ => cannot_tell("its status has no Ready condition"),
    }
}
