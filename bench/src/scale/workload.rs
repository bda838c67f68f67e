//! The objects of KubeFleet's scalability test.

use fleetpost_sandbox::Fleet;
use serde_json::{Value, json};

use crate::manifests::{self, PLACEMENT_API};

pub const CONFIG_MAP: &str = "data";
const STRATEGY: &str = "three-stages";

/// Each stage, and the share of a group that has been updated when it ends.
const STAGES: [(&str, f64); 3] = [("staging", 0.2), ("canary", 0.5), ("production", 1.0)];

/// `position` is the member's place in its group, from 0 up to but not including 1.
pub fn member_cluster(name: &str, group: usize, position: f64) -> Value {
    let stage = STAGES.iter().find(|(_, end)| position < *end).map(|(stage, _)| stage);
    let mut member = Fleet::member_cluster(name);
    member["metadata"]["labels"] = json!({"group": group.to_string(), "stage": stage});
    member["spec"]["heartbeatPeriodSeconds"] = json!(60);
    member
}

pub fn config_map(namespace: &str, stamp: &str) -> Value {
    manifests::config_map(namespace, CONFIG_MAP, 1024, stamp)
}

/// What one placement selects.
pub fn content(namespace: &str, stamp: &str) -> [Value; 3] {
    let deployment = json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"namespace": namespace, "name": "app"},
        "spec": {
            "replicas": 0,
            "selector": {"matchLabels": {"app": "app"}},
            "template": {
                "metadata": {"labels": {"app": "app"}},
                "spec": {"containers": [{"name": "app", "image": "app:1"}]},
            },
        },
    });
    [manifests::namespace(namespace), config_map(namespace, stamp), deployment]
}

/// Picks one group, or every member.
pub fn placement(name: &str, group: Option<usize>) -> Value {
    let mut placement = manifests::placement(name);
    if let Some(group) = group {
        let term = json!({"labelSelector": {"matchLabels": {"group": group.to_string()}}});
        placement["spec"]["policy"]["affinity"] = json!({"clusterAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"clusterSelectorTerms": [term]}}});
    }
    placement
}

pub fn strategy() -> Value {
    let stages = STAGES.map(
        |(name, _)| json!({"name": name, "labelSelector": {"matchLabels": {"stage": name}}, "maxConcurrency": "50%"}),
    );
    json!({
        "apiVersion": PLACEMENT_API,
        "kind": "ClusterStagedUpdateStrategy",
        "metadata": {"name": STRATEGY},
        "spec": {"stages": stages},
    })
}

pub fn run(name: &str, placement: &str) -> Value {
    json!({
        "apiVersion": PLACEMENT_API,
        "kind": "ClusterStagedUpdateRun",
        "metadata": {"name": name},
        "spec": {"placementName": placement, "stagedRolloutStrategyName": STRATEGY, "state": "Run"},
    })
}

/// Makes the ConfigMap's stamp the name of each cluster, so that no two clusters get the same content.
pub fn override_per_cluster(namespace: &str) -> Value {
    let path = format!("/metadata/annotations/{}", manifests::STAMP.replace('/', "~1"));
    json!({
        "apiVersion": PLACEMENT_API,
        "kind": "ResourceOverride",
        "metadata": {"namespace": namespace, "name": "per-cluster"},
        "spec": {
            "resourceSelectors": [{"group": "", "version": "v1", "kind": "ConfigMap", "name": CONFIG_MAP}],
            "policy": {"overrideRules": [{
                "clusterSelector": {"clusterSelectorTerms": []},
                "jsonPatchOverrides": [{"op": "replace", "path": path, "value": "${MEMBER-CLUSTER-NAME}"}],
            }]},
        },
    })
}
