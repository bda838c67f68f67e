//! What a cluster's nodes have and its pods request, from as little of each object as that takes.

use std::collections::BTreeMap;
use std::ops::{Add, Sub};

use fleetpost_api::member::ResourceUsage;
use serde::Deserialize;

use crate::quantity::Quantity;

/// A change in what is available is material from this share of what is allocatable.
const MATERIAL_SHARE: f64 = 0.01;

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "BTreeMap<String, String>")]
pub struct Amount {
    cpu: Quantity,
    memory: Quantity,
}

impl From<BTreeMap<String, String>> for Amount {
    fn from(quantities: BTreeMap<String, String>) -> Self {
        let read = |name| quantities.get(name).and_then(|text| Quantity::parse(text).ok()).unwrap_or_default();
        Self { cpu: read("cpu"), memory: read("memory") }
    }
}

impl Amount {
    fn each(self, other: Self, combine: fn(Quantity, Quantity) -> Quantity) -> Self {
        Self { cpu: combine(self.cpu, other.cpu), memory: combine(self.memory, other.memory) }
    }

    fn quantities(self) -> BTreeMap<String, String> {
        [("cpu".to_owned(), self.cpu.to_string()), ("memory".to_owned(), self.memory.to_string())].into()
    }
}

impl Add for Amount {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.each(other, Add::add)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct NodeStatus {
    capacity: Amount,
    allocatable: Amount,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSpec {
    containers: Vec<Container>,
    init_containers: Vec<Container>,
    resources: Resources,
    overhead: Amount,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    resources: Resources,
    restart_policy: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Resources {
    requests: Amount,
}

impl PodSpec {
    /// As the scheduler counts them: init containers run one at a time, beside the sidecars that started before.
    pub fn requests(&self) -> Amount {
        let (mut running, mut peak) = (Amount::default(), self.resources.requests);
        for container in &self.init_containers {
            let with_it = running + container.resources.requests;
            peak = peak.each(with_it, Ord::max);
            if container.restart_policy.as_deref() == Some("Always") {
                running = with_it;
            }
        }
        let running = self.containers.iter().fold(running, |sum, container| sum + container.resources.requests);
        peak.each(running, Ord::max) + self.overhead
    }
}

/// The usage to report, or nothing if `reported` is still near enough.
pub fn material_change(
    nodes: impl Iterator<Item = NodeStatus>,
    pods: impl Iterator<Item = Amount>,
    reported: Option<&ResourceUsage>,
) -> Option<ResourceUsage> {
    let none = Amount::default();
    let (capacity, allocatable) =
        nodes.fold((none, none), |sum, node| (sum.0 + node.capacity, sum.1 + node.allocatable));
    let available = allocatable.each(pods.fold(none, Add::add), Sub::sub).each(none, Ord::max);
    let is_near = reported.is_some_and(|reported| {
        let change = available.each(reported.available.clone().into(), Sub::sub);
        let is_small = |change: Quantity, whole: Quantity| change.to_f64().abs() <= whole.to_f64() * MATERIAL_SHARE;
        (capacity, allocatable) == (reported.capacity.clone().into(), reported.allocatable.clone().into())
            && is_small(change.cpu, allocatable.cpu)
            && is_small(change.memory, allocatable.memory)
    });
    (!is_near).then(|| ResourceUsage {
        capacity: capacity.quantities(),
        allocatable: allocatable.quantities(),
        available: available.quantities(),
        observation_time: None,
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn cpu(text: &str) -> Amount {
        serde_json::from_value(json!({"cpu": text})).unwrap()
    }

    #[test]
    fn a_pod_requests_the_most_that_runs_at_once() {
        let container =
            |cpu, policy: Option<&str>| json!({"resources": {"requests": {"cpu": cpu}}, "restartPolicy": policy});
        for (init, expected) in [("500m", "3100m"), ("4", "5100m")] {
            let spec = json!({
                "initContainers": [container("1", Some("Always")), container(init, None)],
                "containers": [container("2", None), {}],
                "overhead": {"cpu": "100m"},
            });
            assert_eq!(serde_json::from_value::<PodSpec>(spec).unwrap().requests(), cpu(expected));
        }
    }

    #[test]
    fn a_small_change_in_requests_is_not_reported() {
        let usage = |nodes, requested, reported| {
            let node = NodeStatus { capacity: cpu("10"), allocatable: cpu("10") };
            material_change(std::iter::repeat_n(node, nodes), [cpu(requested)].into_iter(), reported)
        };
        let first = usage(1, "1", None).unwrap();
        assert_eq!(first.available["cpu"], "9");
        assert_eq!(usage(1, "1050m", Some(&first)), None);
        assert_eq!(usage(1, "11", Some(&first)).unwrap().available["cpu"], "0");
        assert_eq!(usage(2, "11", Some(&first)).unwrap().capacity["cpu"], "20");
    }
}
