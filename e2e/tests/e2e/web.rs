//! A site whose placement also carries a Deployment, for tests of rollouts.

use std::ops::Deref;

use fleetpost_e2e::*;

use crate::site::{PLACEMENT_API, Site, Twin, fleet_object, selector};

pub fn envelope(kind: &str, name: &str, data: Value) -> Value {
    json!({"apiVersion": PLACEMENT_API, "kind": kind, "metadata": {"name": name}, "data": data})
}

/// A ResourceEnvelope in the long form, with each manifest under its own name.
pub fn detailed_envelope(name: &str, manifests: &[Value]) -> Value {
    let keys = manifests.iter().map(|manifest| (text(&manifest["metadata"]["name"]), json!({"data": manifest})));
    fleet_object("ResourceEnvelope", name, json!({"manifests": Value::from_iter(keys)}))
}

pub fn envelope_selector(kind: &str, name: &str) -> Value {
    json!({"group": "placement.kubernetes-fleet.io", "version": "v1beta1", "kind": kind, "name": name})
}

/// A Deployment, DaemonSet or StatefulSet named `web`. The tag `broken` never starts.
pub fn workload(kind: &str, tag: &str) -> Value {
    let labels = json!({"app": "web"});
    let containers = json!([{"name": "web", "image": format!("web:{tag}")}]);
    let template =
        json!({"metadata": {"labels": labels}, "spec": {"containers": containers, "terminationGracePeriodSeconds": 0}});
    let spec = json!({"selector": {"matchLabels": labels}, "template": template});
    json!({"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": "web"}, "spec": spec})
}

pub fn members(numbers: &[usize]) -> Value {
    let names: Vec<_> = numbers.iter().map(|number| format!("member-{number}")).collect();
    json!({"matchExpressions": [{"key": "kubernetes-fleet.io/member-name", "operator": "In", "values": names}]})
}

/// A policy that requires one of these members.
pub fn only(numbers: &[usize]) -> Value {
    let required = json!({"clusterSelectorTerms": [{"labelSelector": members(numbers)}]});
    json!({"affinity": {"clusterAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}})
}

/// The policy `rest`, made to pick so many clusters.
pub fn pick_n(number: usize, mut rest: Value) -> Value {
    json_patch::merge(&mut rest, &json!({"placementType": "PickN", "numberOfClusters": number}));
    rest
}

pub struct Web<'a> {
    pub fleet: &'a Fleet,
    site: Site<'a>,
    workload: &'static str,
}

impl<'a> Deref for Web<'a> {
    type Target = Site<'a>;

    fn deref(&self) -> &Site<'a> {
        &self.site
    }
}

impl<'a> Web<'a> {
    /// A Deployment with the tag `1`, under the key `web.yaml` of the envelope `web`.
    pub fn new(fleet: &'a Fleet, twin: Twin) -> Self {
        Self::of(fleet, twin, "Deployment")
    }

    pub fn of(fleet: &'a Fleet, twin: Twin, workload: &'static str) -> Self {
        let web = Self { fleet, site: Site::on_members(fleet, twin), workload };
        web.publish("1");
        web
    }

    pub fn publish(&self, tag: &str) {
        self.hub.apply_in(
            &self.namespace,
            envelope("ResourceEnvelope", "web", json!({"web.yaml": workload(self.workload, tag)})),
        );
    }

    /// Applies the placement, which updates one cluster at a time unless `changes` says otherwise.
    pub fn roll(&self, changes: Value) {
        let mut spec = json!({"strategy": {"rollingUpdate": {"maxUnavailable": 1}}});
        if self.twin == Twin::Namespaced {
            spec["resourceSelectors"] =
                json!([selector("ConfigMap", "settings"), envelope_selector("ResourceEnvelope", "web")]);
        }
        json_patch::merge(&mut spec, &changes);
        let mut placement = self.placement(json!({}));
        json_patch::merge(&mut placement["spec"], &spec);
        if placement["spec"]["strategy"]["type"] == "External" {
            placement["spec"]["strategy"].as_object_mut().unwrap().remove("rollingUpdate");
        }
        self.hub.apply_in(&self.namespace, placement);
    }

    /// The kind of this site's scope, such as `ClusterStagedUpdateRun` for `StagedUpdateRun`, and an object's full name.
    pub fn twin_of(&self, kind: &str, name: &str) -> (String, String) {
        match self.twin {
            Twin::Cluster => (format!("Cluster{kind}"), name.to_owned()),
            Twin::Namespaced => (kind.to_owned(), format!("{}/{name}", self.namespace)),
        }
    }

    pub fn apply_twin(&self, kind: &str, name: &str, spec: Value) {
        self.hub.apply_in(&self.namespace, fleet_object(&self.twin_of(kind, name).0, name, spec));
    }

    /// The image tag on each member; empty where there is no workload.
    pub fn tags(&self) -> Vec<String> {
        let tag = |member: &Cluster| {
            let live = member.get(self.workload, &format!("{}/web", self.namespace));
            text(&live["spec"]["template"]["spec"]["containers"][0]["image"]).trim_start_matches("web:").to_owned()
        };
        self.fleet.members.iter().map(tag).collect()
    }

    #[track_caller]
    pub fn wait_tags(&self, expected: &[&str]) {
        eventually(&format!("the tags {expected:?}"), || self.tags(), |tags| tags == expected);
    }

    /// Waits for the tags, and checks that they then stay.
    #[track_caller]
    pub fn settle_at(&self, expected: &[&str]) {
        self.wait_tags(expected);
        stays(&format!("the tags {expected:?}"), 2, || self.tags(), |tags| tags == expected);
    }

    /// Waits until every member has the tag and the placement is Ready.
    #[track_caller]
    pub fn wait_done(&self, tag: &str) -> Value {
        self.wait_tags(&vec![tag; self.fleet.members.len()]);
        self.hub.wait_ready(self.kind, &self.name)
    }

    #[track_caller]
    pub fn wait_verdict(&self, reason: &str) -> Value {
        self.hub.wait_reason(self.kind, &self.name, "Ready", reason)
    }

    /// Waits until the message of Ready has these words.
    #[track_caller]
    pub fn wait_says(&self, words: &str) -> Value {
        self.hub
            .wait(self.kind, &self.name, |placement| text(&condition(placement, "Ready")["message"]).contains(words))
    }

    pub fn revisions(&self) -> Vec<i64> {
        let (kind, _) = self.twin_of("ResourceSnapshot", "");
        let snapshots =
            self.hub.list_labelled(&kind, "", &format!("kubernetes-fleet.io/parent-CRP={}", self.namespace));
        let mut indexes: Vec<_> = snapshots.iter().filter_map(|snapshot| snapshot["spec"]["index"].as_i64()).collect();
        indexes.sort_unstable();
        indexes
    }

    /// Waits for an Event about the placement, and returns its message.
    #[track_caller]
    pub fn wait_event(&self, reason: &str) -> String {
        let is_ours = |event: &Value| event["reason"] == reason && event["involvedObject"]["name"] == self.namespace;
        let found = eventually(reason, || self.hub.list("events", "").into_iter().find(is_ours), Option::is_some);
        text(&found.unwrap()["message"]).to_owned()
    }
}
