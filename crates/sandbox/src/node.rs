//! A stand-in for the scheduler and the kubelet. It reports on pods, and runs nothing.

use std::time::Duration;

use anyhow::Result;
use futures::StreamExt;
use k8s_openapi::api::core::v1::{Container, Pod, PodSpec};
use k8s_openapi::jiff::Timestamp;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};
use tokio::task::JoinHandle;

use crate::{Refusal, Rest};

const NAME: &str = "sandbox-node";

/// On a pod, or on the template that it comes from:
/// - `fail`: the pod fails, or crashes in a loop if its restart policy says to restart it;
/// - `unready`: it runs but is not ready;
/// - `run`: it runs and is ready, even if it is a Job's.
const BEHAVIOR_ANNOTATION: &str = "sandbox.fleetpost.dev/behavior";

const LABELS: [(&str, &str); 3] =
    [("kubernetes.io/hostname", NAME), ("kubernetes.io/os", "linux"), ("kubernetes.io/arch", "amd64")];

/// Looks after a cluster's pods until dropped.
pub(crate) struct StandIn(JoinHandle<()>);

impl StandIn {
    pub async fn start(cluster: &Rest) -> Result<Self> {
        let resources = json!({"cpu": "16", "memory": "64Gi", "pods": "1000"});
        let now = now();
        let node = json!({
            "metadata": {"name": NAME, "labels": Value::from_iter(LABELS)},
            "status": {
                "capacity": resources,
                "allocatable": resources,
                "conditions": [{"type": "Ready", "status": "True", "lastHeartbeatTime": now, "lastTransitionTime": now}],
            },
        });
        cluster.request("POST", "/api/v1/nodes", &node).await?;
        Ok(Self(tokio::spawn(tend_pods(cluster.clone()))))
    }
}

impl Drop for StandIn {
    fn drop(&mut self) {
        self.0.abort();
    }
}

async fn tend_pods(cluster: Rest) {
    let pods = watcher(Api::<Pod>::all(cluster.client()), watcher::Config::default()).applied_objects();
    pods.for_each_concurrent(8, |pod| async {
        match pod {
            Ok(pod) => tend(&cluster, &pod).await,
            Err(_) => tokio::time::sleep(Duration::from_secs(1)).await,
        }
    })
    .await;
}

async fn tend(cluster: &Rest, pod: &Pod) {
    let Some((method, subresource, body)) = next_step(pod) else { return };
    let path =
        format!("/api/v1/namespaces/{}/pods/{}{subresource}", pod.namespace().unwrap_or_default(), pod.name_any());
    while let Err(error) = cluster.request(method, &path, &body).await {
        // A conflict or an absence means that a newer event is on its way.
        if error.downcast_ref::<Refusal>().is_some_and(|refusal| refusal.code < 500) {
            return;
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

/// The request that moves a pod on: method, subresource and body.
fn next_step(pod: &Pod) -> Option<(&'static str, &'static str, Value)> {
    let (meta, spec) = (&pod.metadata, pod.spec.as_ref()?);
    if meta.deletion_timestamp.is_some() {
        let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": meta.uid}});
        return (meta.deletion_grace_period_seconds != Some(0)).then_some(("DELETE", "", options));
    }
    let current = json!(pod.status);
    if current["phase"] == "Succeeded" || current["phase"] == "Failed" || spec.scheduling_gates.is_some() {
        return None;
    }
    let wanted = match spec.node_name.as_deref() {
        None if fits(spec) => {
            let binding = json!({"metadata": {"name": meta.name, "uid": meta.uid}, "target": {"name": NAME}});
            return Some(("POST", "/binding", binding));
        }
        None => json!({"conditions": [{
            "type": "PodScheduled",
            "status": "False",
            "reason": "Unschedulable",
            "message": "0/1 nodes are available: 1 node(s) didn't match Pod's node affinity/selector.",
            "lastTransitionTime": now(),
        }]}),
        Some(NAME) => status(pod, spec),
        Some(_) => return None,
    };
    let patch = json!({"metadata": {"resourceVersion": meta.resource_version}, "status": wanted});
    (!says(&current, &wanted)).then_some(("PATCH", "/status", patch))
}

fn fits(spec: &PodSpec) -> bool {
    spec.node_selector.iter().flatten().all(|(key, value)| LABELS.contains(&(key, value)))
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Ready,
    Unready,
    CannotPull,
    Crashing,
    Exited(i32),
}

fn state(pod: &Pod, spec: &PodSpec, container: &Container) -> State {
    let of_a_job = pod.owner_references().iter().any(|owner| owner.kind == "Job");
    match pod.annotations().get(BEHAVIOR_ANNOTATION).map(String::as_str) {
        _ if container.image.as_ref().is_some_and(|image| image.ends_with(":broken")) => State::CannotPull,
        Some("fail") if spec.restart_policy.as_deref() == Some("Never") => State::Exited(1),
        Some("fail") => State::Crashing,
        Some("unready") => State::Unready,
        None if of_a_job => State::Exited(0),
        _ => State::Ready,
    }
}

fn status(pod: &Pod, spec: &PodSpec) -> Value {
    let states: Vec<State> = spec.containers.iter().map(|container| state(pod, spec, container)).collect();
    let phase = match states.first() {
        _ if states.contains(&State::CannotPull) => "Pending",
        Some(State::Exited(0)) => "Succeeded",
        Some(State::Exited(_)) => "Failed",
        _ => "Running",
    };
    let ready = if states.iter().all(|state| *state == State::Ready) { "True" } else { "False" };
    let conditions = [("PodScheduled", "True"), ("Initialized", "True"), ("ContainersReady", ready), ("Ready", ready)]
        .map(|(kind, status)| json!({"type": kind, "status": status, "lastTransitionTime": now()}));
    let containers: Vec<Value> = spec.containers.iter().zip(states).map(container_status).collect();
    // An address that stays the same, so that Services get endpoints.
    let uid = pod.uid().unwrap_or_default();
    let octet = |range| uid.get(range).and_then(|digits| u8::from_str_radix(digits, 16).ok()).unwrap_or(1);
    json!({
        "phase": phase,
        "conditions": conditions,
        "containerStatuses": containers,
        "podIP": format!("10.244.{}.{}", octet(0..2), octet(2..4)),
        "startTime": pod.metadata.creation_timestamp,
    })
}

fn container_status((container, state): (&Container, State)) -> Value {
    let image = container.image.as_deref().unwrap_or_default();
    let waiting = |reason: &str, message: String| json!({"waiting": {"reason": reason, "message": message}});
    json!({
        "name": container.name,
        "image": image,
        "imageID": "",
        "ready": state == State::Ready,
        // More than a Job's default backoff limit.
        "restartCount": if state == State::Crashing { 7 } else { 0 },
        "state": match state {
            State::Ready | State::Unready => json!({"running": {"startedAt": now()}}),
            State::CannotPull => waiting("ImagePullBackOff", format!("Back-off pulling image \"{image}\"")),
            State::Crashing => waiting("CrashLoopBackOff", format!("back-off restarting failed container={}", container.name)),
            State::Exited(code) => json!({"terminated": {
                "exitCode": code,
                "reason": if code == 0 { "Completed" } else { "Error" },
                "finishedAt": now(),
            }}),
        },
    })
}

/// Whether `current` already says all that `wanted` does, times aside.
fn says(current: &Value, wanted: &Value) -> bool {
    match wanted {
        Value::Object(fields) => fields
            .iter()
            .filter(|(key, _)| !key.ends_with("Time") && !key.ends_with("At"))
            .all(|(key, field)| !current[key].is_null() && says(&current[key], field)),
        Value::Array(items) => items.iter().enumerate().all(|(index, item)| says(&current[index], item)),
        _ => current == wanted,
    }
}

fn now() -> String {
    format!("{:.0}", Timestamp::now())
}
