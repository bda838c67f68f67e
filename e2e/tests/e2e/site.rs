//! A namespace with one ConfigMap, placed by either kind of placement, for tests that concern both.

use fleetpost_e2e::*;

use crate::console::assert_says;

pub const PLACEMENT_API: &str = "placement.kubernetes-fleet.io/v1beta1";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Twin {
    Cluster,
    Namespaced,
}

pub const TWINS: [Twin; 2] = [Twin::Cluster, Twin::Namespaced];

/// An object of the placement group, with `spec`.
pub fn fleet_object(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": PLACEMENT_API, "kind": kind, "metadata": {"name": name}, "spec": spec})
}

pub fn config_map(name: &str) -> Value {
    let metadata = json!({"name": name, "annotations": {"owner": "nobody"}});
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"color": "blue"}})
}

pub fn selector(kind: &str, name: &str) -> Value {
    json!({"group": "", "version": "v1", "kind": kind, "name": name})
}

/// Checks that a request was refused, with each of `words` in the message.
#[track_caller]
pub fn assert_refused<T: std::fmt::Debug>(result: Result<T, Refusal>, words: &[&str]) {
    let message = result.expect_err(&format!("expected a refusal saying {words:?}")).message;
    assert_says(&message, words);
}

/// Creates a namespace on every member, and waits until the hub knows: only then does a tenant's placement pick it.
pub fn create_on_members(fleet: &Fleet, namespace: &str) {
    for member in &fleet.members {
        member.apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}}));
    }
    for member in &fleet.members {
        fleet.hub.wait("membercluster", &member.name, |found| !found["status"]["namespaces"][namespace].is_null());
    }
}

pub struct Site<'a> {
    pub hub: &'a Cluster,
    pub twin: Twin,
    /// Also the placement's name.
    pub namespace: String,
    /// The placement's kind and name, as the harness takes them.
    pub kind: &'static str,
    pub name: String,
}

impl<'a> Site<'a> {
    /// Creates the namespace and the ConfigMap `settings` on the hub.
    pub fn new(hub: &'a Cluster, twin: Twin) -> Self {
        let namespace = hub.namespace("site");
        hub.apply_in(&namespace, config_map("settings"));
        let (kind, name) = match twin {
            Twin::Cluster => ("ClusterResourcePlacement", namespace.clone()),
            Twin::Namespaced => ("ResourcePlacement", format!("{namespace}/{namespace}")),
        };
        Self { hub, twin, namespace, kind, name }
    }

    /// As [`Self::new`], with the namespace on every member if the placement will not bring it.
    pub fn on_members(fleet: &'a Fleet, twin: Twin) -> Self {
        let site = Self::new(&fleet.hub, twin);
        if twin == Twin::Namespaced {
            create_on_members(fleet, &site.namespace);
        }
        site
    }

    /// The placement, with `changes` merged into a spec that updates all clusters at once and deletes without grace.
    pub fn placement(&self, changes: Value) -> Value {
        let selected = match self.twin {
            Twin::Cluster => selector("Namespace", &self.namespace),
            Twin::Namespaced => selector("ConfigMap", "settings"),
        };
        let strategy = json!({"rollingUpdate": {"maxUnavailable": "100%"}, "deleteStrategy": {"graceSeconds": 0}});
        let mut spec = json!({"resourceSelectors": [selected], "strategy": strategy});
        json_patch::merge(&mut spec, &changes);
        fleet_object(self.kind, &self.namespace, spec)
    }

    #[track_caller]
    pub fn try_place(&self, changes: Value) -> Result<Applied, Refusal> {
        self.hub.try_apply_in(&self.namespace, self.placement(changes))
    }

    #[track_caller]
    pub fn place(&self, changes: Value) -> Value {
        self.try_place(changes).unwrap().object
    }

    /// Waits for a reason of the condition that is named by the placement's kind and `suffix`.
    #[track_caller]
    pub fn wait_reason(&self, suffix: &str, reason: &str) -> Value {
        self.hub.wait_reason(self.kind, &self.name, &format!("{}{suffix}", self.kind), reason)
    }

    /// Waits until the status for the present generation lists exactly these clusters as picked.
    #[track_caller]
    pub fn wait_picks(&self, clusters: &[&str]) -> Value {
        self.hub.wait(self.kind, &self.name, |placement| {
            is_current(placement, &format!("{}Scheduled", self.kind)) && picks(placement) == clusters
        })
    }

    /// The ConfigMap on a member.
    pub fn settings(&self, member: &Cluster) -> Value {
        member.get("configmap", &format!("{}/settings", self.namespace))
    }

    /// Waits until each member's ConfigMap has this value at `pointer`; an empty one stands for none.
    #[track_caller]
    pub fn wait_values(&self, fleet: &Fleet, pointer: &str, expected: &[&str]) {
        let value = |member| self.settings(member).pointer(pointer).map(text).unwrap_or_default().to_owned();
        let values = || fleet.members.iter().map(value).collect::<Vec<_>>();
        eventually(&format!("{pointer} to be {expected:?} by {}", self.kind), values, |values| values == expected);
    }
}

pub fn picks(placement: &Value) -> Vec<&str> {
    let listed = items(&placement["status"]["placementStatuses"]).iter();
    let picked = listed.filter(|cluster| {
        items(&cluster["conditions"]).iter().any(|found| found["type"] == "Scheduled" && found["status"] == "True")
    });
    let mut names: Vec<_> = picked.map(|cluster| text(&cluster["clusterName"])).collect();
    names.sort_unstable();
    names
}
