//! The objects that both benchmarks place.

use serde_json::{Value, json};

pub const PLACEMENT_API: &str = "placement.kubernetes-fleet.io/v1beta1";

/// An annotation that changes with a ConfigMap's content, so that a watch of metadata shows which content has arrived.
pub const STAMP: &str = "bench.fleetpost.dev/stamp";

pub fn new_stamp() -> String {
    random_text(12)
}

fn random_text(bytes: usize) -> String {
    hex::encode(rand::random_iter().take(bytes / 2).collect::<Vec<u8>>())
}

pub fn namespace(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
}

pub fn config_map(namespace: &str, name: &str, bytes: usize, stamp: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"namespace": namespace, "name": name, "annotations": {STAMP: stamp}},
        "data": {"content": random_text(bytes)},
    })
}

/// Places the namespace of the same name, with all that is in it, on every member at once.
pub fn placement(name: &str) -> Value {
    json!({
        "apiVersion": PLACEMENT_API,
        "kind": "ClusterResourcePlacement",
        "metadata": {"name": name},
        "spec": {
            "resourceSelectors": [{"group": "", "version": "v1", "kind": "Namespace", "name": name}],
            "policy": {"placementType": "PickAll"},
            "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": "100%"}},
        },
    })
}
