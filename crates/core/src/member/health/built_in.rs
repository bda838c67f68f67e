//! The health of Kubernetes' own kinds.

use serde_json::Value;

use super::{Health, condition, describe, is_current, not_observed};
use crate::member::{items, string};

pub(super) fn judge(kind: &str, object: &Value) -> Health {
    let (spec, status) = (&object["spec"], &object["status"]);
    let phase = string(&status["phase"]);
    let in_phase = || format!("its phase is {}", if phase.is_empty() { "not set" } else { phase });
    match kind {
        "Deployment" | "StatefulSet" | "DaemonSet" | "ReplicaSet" | "ReplicationController" | "PodDisruptionBudget"
            if is_current(object, status) != Some(true) =>
        {
            not_observed()
        }
        "Deployment" | "StatefulSet" | "DaemonSet" | "ReplicaSet" | "ReplicationController" => workload(kind, object),
        "Job" => match job_outcome(object) {
            Some(true) => Health::Available,
            Some(false) => Health::Degraded(describe(condition(object, "Failed"))),
            None if spec["suspend"] == true => Health::Available,
            None => Health::Progressing("it has not finished".into()),
        },
        "Pod" => match phase {
            "Succeeded" => Health::Available,
            "Failed" => Health::Degraded(in_phase()),
            _ => by_condition(object, "Ready"),
        },
        "Service" if spec["type"] == "LoadBalancer" && items(&status["loadBalancer"]["ingress"]).is_empty() => {
            Health::Progressing("its load balancer has no address".into())
        }
        "PersistentVolumeClaim" | "PersistentVolume" => match phase {
            "Bound" | "Available" | "Released" => Health::Available,
            "Lost" | "Failed" => Health::Degraded(in_phase()),
            _ => Health::Progressing(in_phase()),
        },
        "CustomResourceDefinition" => match condition(object, "NamesAccepted") {
            names if names["status"] == "False" => Health::Degraded(describe(names)),
            _ => by_condition(object, "Established"),
        },
        "APIService" => by_condition(object, "Available"),
        _ => Health::Available,
    }
}

/// Whether a Job succeeded, once it has finished.
pub fn job_outcome(job: &Value) -> Option<bool> {
    let is = |type_| condition(job, type_)["status"] == "True";
    (is("Complete") || is("Failed")).then(|| !is("Failed"))
}

fn by_condition(object: &Value, type_: &str) -> Health {
    match condition(object, type_) {
        Value::Null => Health::Progressing(format!("it is not yet {type_}")),
        found if found["status"] == "True" => Health::Available,
        found => Health::Progressing(describe(found)),
    }
}

fn workload(kind: &str, object: &Value) -> Health {
    let (spec, status) = (&object["spec"], &object["status"]);
    let number = |field: &str| status[field].as_i64().unwrap_or_default();
    let (wanted, total, updated, available) = match kind {
        "DaemonSet" => {
            let wanted = number("desiredNumberScheduled");
            (wanted, wanted, number("updatedNumberScheduled"), number("numberAvailable"))
        }
        _ => {
            let wanted = spec["replicas"].as_i64().unwrap_or(1);
            (wanted, number("replicas"), number("updatedReplicas"), number("availableReplicas"))
        }
    };
    let strategy = &spec["updateStrategy"];
    let to_update = match kind {
        "ReplicaSet" | "ReplicationController" => 0,
        _ if strategy["type"] == "OnDelete" => 0,
        _ => wanted.saturating_sub(strategy["rollingUpdate"]["partition"].as_i64().unwrap_or_default()),
    };
    let shortfall = if updated < to_update {
        format!("{updated} of {to_update} pods are updated")
    } else if available < wanted {
        format!("{available} of {wanted} pods are available")
    } else if total > wanted {
        format!("{total} pods exist, of {wanted} wanted")
    } else {
        return Health::Available;
    };
    let (progress, failure) = (condition(object, "Progressing"), condition(object, "ReplicaFailure"));
    let message = if failure["status"] == "True" { format!("{shortfall}; {}", describe(failure)) } else { shortfall };
    match progress["reason"] == "ProgressDeadlineExceeded" {
        true => Health::Degraded(format!("{message}; its progress deadline has passed")),
        false => Health::Progressing(message),
    }
}
