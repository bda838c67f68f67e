//! Whether a live object is healthy.

mod built_in;
mod custom;
pub mod diagnosis;
mod rule;

pub use built_in::job_outcome;
pub(crate) use rule::to_cel;
pub use rule::{Rule, check_rule};
use serde_json::Value;

use super::live::Served;
use super::{items, string};
use crate::{manifest, text};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Health {
    Available,
    Progressing(String),
    Degraded(String),
    /// There is no way to tell.
    Untracked(String),
}

pub fn judge(served: &Served, object: &Value) -> Health {
    if manifest::is_built_in(&served.group) {
        built_in::judge(&served.kind, object)
    } else {
        custom::judge(served.has_status, object)
    }
}

fn condition<'a>(object: &'a Value, type_: &str) -> &'a Value {
    items(&object["status"]["conditions"]).iter().find(|found| found["type"] == type_).unwrap_or(&Value::Null)
}

/// "Ready is False: Reason: message".
fn describe(condition: &Value) -> String {
    let head = format!("{} is {}", string(&condition["type"]), string(&condition["status"]));
    let parts = [head.as_str(), string(&condition["reason"]), string(&condition["message"])];
    text::clip(&parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(": "), 512)
}

/// Whether `holder.observedGeneration` is the object's generation; nothing if it has none.
fn is_current(object: &Value, holder: &Value) -> Option<bool> {
    let observed = &holder["observedGeneration"];
    // Some controllers write it as a string.
    let observed = observed.as_i64().or_else(|| observed.as_str()?.parse().ok())?;
    Some(observed >= object["metadata"]["generation"].as_i64()?)
}

fn not_observed() -> Health {
    Health::Progressing("its controller has not yet seen this generation".into())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn judged(group: &str, kind: &str, has_status: bool, spec: Value, status: Value) -> String {
        let served = Served { group: group.into(), kind: kind.into(), has_status, ..Served::default() };
        format!("{:?}", judge(&served, &json!({"metadata": {"generation": 2}, "spec": spec, "status": status})))
    }

    fn with(type_: &str, truth: &str, mut status: Value) -> Value {
        status["conditions"] = json!([{"type": type_, "status": truth, "reason": "ProgressDeadlineExceeded"}]);
        status
    }

    #[test]
    fn built_in_kinds() {
        let seen = || json!({"observedGeneration": 2});
        let replicas = |generation, total, updated, available| {
            json!({"observedGeneration": generation, "replicas": total, "updatedReplicas": updated,
                   "availableReplicas": available})
        };
        let two = || json!({"replicas": 2});
        let partitioned = json!({"replicas": 2, "updateStrategy": {"rollingUpdate": {"partition": 1}}});
        let daemons = json!({"observedGeneration": 2, "desiredNumberScheduled": 2, "numberAvailable": 2});
        let balancer = || json!({"type": "LoadBalancer"});
        let cases = [
            ("Deployment", two(), replicas(2, 2, 2, 2), "Available"),
            ("Deployment", two(), replicas(1, 2, 2, 2), "Progressing"),
            ("Deployment", two(), replicas(2, 3, 2, 2), "Progressing"),
            ("Deployment", two(), replicas(2, 2, 2, 1), "Progressing"),
            ("Deployment", json!({"replicas": 0}), seen(), "Available"),
            ("Deployment", two(), with("Progressing", "False", seen()), "Degraded"),
            ("StatefulSet", two(), replicas(2, 2, 1, 2), "Progressing"),
            ("StatefulSet", partitioned, replicas(2, 2, 1, 2), "Available"),
            ("DaemonSet", json!({}), daemons, "Progressing"),
            ("Job", json!({}), json!({"active": 1}), "Progressing"),
            ("Job", json!({"suspend": true}), json!({}), "Available"),
            ("Job", json!({}), with("Complete", "True", json!({})), "Available"),
            ("Job", json!({}), with("Failed", "True", json!({})), "Degraded"),
            ("Pod", json!({}), with("Ready", "True", json!({"phase": "Running"})), "Available"),
            ("Pod", json!({}), json!({"phase": "Failed"}), "Degraded"),
            ("Service", balancer(), json!({}), "Progressing"),
            ("Service", balancer(), json!({"loadBalancer": {"ingress": [{"ip": "a"}]}}), "Available"),
            ("PersistentVolumeClaim", json!({}), json!({"phase": "Pending"}), "Progressing"),
            ("CustomResourceDefinition", json!({}), with("NamesAccepted", "False", json!({})), "Degraded"),
            ("CronJob", json!({}), json!({}), "Available"),
        ];
        for (kind, spec, status, expected) in cases {
            let health = judged("", kind, true, spec, status.clone());
            assert!(health.starts_with(expected), "{kind} {status}: {health}");
        }
    }

    #[test]
    fn a_custom_resource_needs_evidence_for_its_generation() {
        let at = |generation| json!({"observedGeneration": generation});
        let ready_at = |at| json!({"conditions": [{"type": "Ready", "status": "True", "observedGeneration": at}]});
        let cases = [
            (false, json!(null), "Available"),
            (true, json!(null), "Untracked"),
            (true, with("Ready", "True", json!({})), "Untracked"),
            (true, with("Ready", "True", at(1)), "Progressing"),
            (true, with("Ready", "True", at(2)), "Available"),
            (true, with("Ready", "False", at(2)), "Progressing"),
            (true, with("Stalled", "True", at(2)), "Degraded"),
            (true, with("Stalled", "True", at(1)), "Progressing"),
            (true, with("Reconciling", "True", at(2)), "Progressing"),
            (true, with("Odd", "False", at(2)), "Untracked"),
            (true, ready_at(1), "Progressing"),
            (true, ready_at(2), "Available"),
            (true, at(2), "Available"),
            (true, json!({"observedGeneration": 2, "phase": "Failed"}), "Degraded"),
            (true, json!({"observedGeneration": 2, "phase": "Creating"}), "Untracked"),
            (false, json!({"health": "Degraded"}), "Untracked"),
        ];
        for (has_status, status, expected) in cases {
            let health = judged("example.com", "Widget", has_status, json!({}), status.clone());
            assert!(health.starts_with(expected), "{status}: {health}");
        }
    }
}
