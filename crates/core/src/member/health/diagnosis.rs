//! Why a workload is not available, from its Pods and Events.

use serde_json::Value;

use super::condition;
use crate::manifest::Identity;
use crate::member::{items, string};
use crate::text;

/// Whether the Pods or Events of this kind are worth a look.
pub fn applies_to(identity: &Identity) -> bool {
    matches!(
        (identity.group.as_str(), identity.kind.as_str()),
        ("apps", "Deployment" | "StatefulSet" | "DaemonSet" | "ReplicaSet")
            | ("batch", "Job")
            | ("", "Pod" | "ReplicationController" | "PersistentVolumeClaim" | "Service")
    )
}

/// The gravest thing wrong with any of the pods, and that pod. The text leaves out what changes with every restart.
pub fn of_pods(pods: &[Value]) -> Option<(String, &Value)> {
    let running = || pods.iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_null());
    let checks: [fn(&Value) -> Option<String>; 3] = [container_fault, unscheduled, unready];
    checks.into_iter().find_map(|check| running().find_map(|pod| Some((check(pod)?, pod))))
}

/// The newest of some Warning events.
pub fn of_events(events: &[Value]) -> Option<String> {
    let newest = events.iter().max_by_key(|event| string(&event["lastTimestamp"]).max(string(&event["eventTime"])))?;
    Some(sentence(newest))
}

/// Whether a pod's own status leaves the cause to its Events, as when a volume cannot be mounted.
pub fn needs_events(pod: &Value) -> bool {
    container_fault(pod).is_none() && unscheduled(pod).is_none()
}

fn sentence(cause: &Value) -> String {
    let (reason, message) = (string(&cause["reason"]), string(&cause["message"]));
    text::clip(&if message.is_empty() { reason.to_owned() } else { format!("{reason}: {message}") }, 400)
}

fn container_fault(pod: &Value) -> Option<String> {
    let lists = ["initContainerStatuses", "containerStatuses"].map(|list| items(&pod["status"][list]));
    lists.into_iter().flatten().find_map(|container| {
        let (name, state) = (string(&container["name"]), &container["state"]);
        let exit = |ended: &Value| {
            let code = ended["exitCode"].as_i64().filter(|code| *code != 0)?;
            Some(format!("exit code {code}, {}", string(&ended["reason"])))
        };
        let cause = match string(&state["waiting"]["reason"]) {
            "ContainerCreating" | "PodInitializing" => return None,
            "" => exit(&state["terminated"])?,
            "ErrImagePull" | "ImagePullBackOff" => format!("ImagePullBackOff: {}", string(&container["image"])),
            "CrashLoopBackOff" => {
                format!(
                    "CrashLoopBackOff: {}",
                    exit(&container["lastState"]["terminated"]).unwrap_or("it exits".into())
                )
            }
            _ => sentence(&state["waiting"]),
        };
        Some(format!("container {name}: {cause}"))
    })
}

fn unscheduled(pod: &Value) -> Option<String> {
    Some(condition(pod, "PodScheduled")).filter(|scheduled| scheduled["status"] == "False").map(sentence)
}

fn unready(pod: &Value) -> Option<String> {
    let is_fine = pod["status"]["phase"] == "Succeeded" || condition(pod, "Ready")["status"] == "True";
    (!is_fine).then(|| "a pod is not ready".to_owned())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_containers_fault_comes_before_a_pod_that_is_only_waiting() {
        let waiting = |reason| json!({"status": {"containerStatuses": [{"name": "c", "image": "i", "state": {"waiting": {"reason": reason}}}]}});
        let unschedulable = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable"});
        let pods =
            [waiting("ContainerCreating"), json!({"status": {"conditions": [unschedulable]}}), waiting("ErrImagePull")];
        let causes = [1, 2, 3].map(|count| of_pods(&pods[..count]).unwrap().0);
        assert_eq!(causes, ["a pod is not ready", "Unschedulable", "container c: ImagePullBackOff: i"]);
    }
}
