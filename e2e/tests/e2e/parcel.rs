//! One envelope with its own namespace, placed on member-1, for tests of what the agent does with it.

use fleetpost_e2e::*;

use crate::site::fleet_object;
use crate::web::{envelope, envelope_selector};

const ENVELOPE: &str = "ClusterResourceEnvelope";
pub const DELIVERIES: &str = "fleet-member-member-1";

pub struct Parcel<'a> {
    pub hub: &'a Cluster,
    pub member: &'a Cluster,
    /// Of the envelope and of the placement.
    pub name: String,
    pub namespace: String,
    brings_namespace: bool,
}

/// `manifest` with the rest of its fields.
pub fn object(api_version: &str, kind: &str, name: &str, rest: Value) -> Value {
    with(json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}}), rest)
}

pub fn with(mut manifest: Value, changes: Value) -> Value {
    json_patch::merge(&mut manifest, &changes);
    manifest
}

pub fn settings(name: &str, data: Value) -> Value {
    object("v1", "ConfigMap", name, json!({"data": data}))
}

pub fn annotated(manifest: Value, annotation: &str, value: &str) -> Value {
    with(manifest, json!({"metadata": {"annotations": {format!("fleetpost.dev/{annotation}"): value}}}))
}

/// `behavior` is `succeed`, `fail` or `run`.
pub fn job(name: &str, behavior: &str, spec: Value) -> Value {
    let pod = json!({"restartPolicy": "Never", "containers": [{"name": "job", "image": "job:1"}]});
    let annotations = (behavior != "succeed").then(|| json!({"sandbox.fleetpost.dev/behavior": behavior}));
    let template = json!({"metadata": {"annotations": annotations}, "spec": pod});
    object("batch/v1", "Job", name, json!({"spec": with(json!({"backoffLimit": 0, "template": template}), spec)}))
}

pub fn claim(name: &str) -> Value {
    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    object("v1", "PersistentVolumeClaim", name, json!({"spec": spec}))
}

/// A kind `Widget` in a group of its own, which takes any fields.
pub struct Widgets {
    pub group: String,
}

impl Widgets {
    pub fn new() -> Self {
        Self { group: format!("{}.example.com", unique("test")) }
    }

    pub fn definition(&self, plural: &str, scope: &str, has_status: bool) -> Value {
        let version = |name: &str| {
            let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
            let subresources = has_status.then(|| json!({"status": {}}));
            json!({"name": name, "served": true, "storage": name == "v1", "schema": schema, "subresources": subresources})
        };
        let names = json!({"kind": "Widget", "plural": plural});
        let spec =
            json!({"group": self.group, "scope": scope, "names": names, "versions": [version("v1"), version("v2")]});
        object(
            "apiextensions.k8s.io/v1",
            "CustomResourceDefinition",
            &format!("{plural}.{}", self.group),
            json!({"spec": spec}),
        )
    }

    pub fn widget(&self, name: &str) -> Value {
        object(&format!("{}/v1", self.group), "Widget", name, json!({"spec": {"size": 1}}))
    }

    /// The kind as the harness takes it.
    pub fn kind(&self) -> String {
        format!("widgets.{}", self.group)
    }
}

impl<'a> Parcel<'a> {
    /// With a key for its Namespace.
    pub fn new(fleet: &'a Fleet) -> Self {
        let name = unique("parcel");
        Self { hub: &fleet.hub, member: fleet.member(1), namespace: name.clone(), name, brings_namespace: true }
    }

    /// For a namespace that the member already has.
    pub fn into_existing(fleet: &'a Fleet) -> Self {
        Self { namespace: fleet.member(1).namespace("existing"), brings_namespace: false, ..Self::new(fleet) }
    }

    /// Another envelope and placement for the same namespace.
    pub fn sibling(&self) -> Self {
        Self { name: unique("sibling"), namespace: self.namespace.clone(), brings_namespace: false, ..*self }
    }

    /// Replaces the envelope's keys. Every manifest gets the namespace, which a cluster-scoped kind ignores.
    #[track_caller]
    pub fn send(&self, mut keys: Value) {
        for manifest in keys.as_object_mut().unwrap().values_mut() {
            *manifest = with(json!({"metadata": {"namespace": self.namespace}}), manifest.take());
        }
        if self.brings_namespace {
            keys["namespace"] = object("v1", "Namespace", &self.namespace, json!({}));
        }
        self.hub.apply(with(envelope(ENVELOPE, &self.name, keys), json!({"spec": {"allowNamespaced": true}})));
    }

    /// Applies the placement, which deletes without grace unless `changes` to its spec say otherwise.
    #[track_caller]
    pub fn place(&self, changes: Value) {
        let spec = json!({
            "resourceSelectors": [envelope_selector(ENVELOPE, &self.name)],
            "policy": {"placementType": "PickFixed", "clusterNames": ["member-1"]},
            "strategy": {"rollingUpdate": {"maxUnavailable": "100%"}, "deleteStrategy": {"graceSeconds": 0}},
        });
        self.hub.apply(fleet_object("ClusterResourcePlacement", &self.name, with(spec, changes)));
    }

    #[track_caller]
    pub fn place_applying(&self, apply_strategy: Value) {
        self.place(json!({"strategy": {"applyStrategy": apply_strategy}}));
    }

    /// Sends the keys, places them, and waits until they are available.
    #[track_caller]
    pub fn deliver(&self, keys: Value) {
        self.send(keys);
        self.place(json!({}));
        self.wait_ready();
    }

    /// Sends the keys and waits until they are available.
    #[track_caller]
    pub fn update(&self, keys: Value) {
        self.send(keys);
        self.wait_ready();
    }

    #[track_caller]
    pub fn wait_ready(&self) {
        let is_ready = || (is_true(&self.hub.get(ENVELOPE, &self.name), "Ready"), self.delivery()["status"].clone());
        eventually("the envelope to be Ready", is_ready, |(is_ready, _)| *is_ready);
    }

    /// Deletes the placement, and waits until the member has answered that it is done.
    #[track_caller]
    pub fn withdraw(&self) {
        self.hub.delete("crp", &self.name);
        self.wait_withdrawn();
    }

    #[track_caller]
    pub fn wait_withdrawn(&self) {
        eventually("the withdrawal to finish", || self.delivery(), Value::is_null);
    }

    /// Null if there is none.
    pub fn delivery(&self) -> Value {
        let mut deliveries = self.hub.list("deliveries", DELIVERIES).into_iter();
        deliveries.find(|delivery| delivery["spec"]["placement"]["name"] == self.name).unwrap_or_default()
    }

    /// Waits until the agent's entry for a key, in its answer to the newest order, is as `holds` wants.
    #[track_caller]
    pub fn wait_entry(&self, key: &str, holds: impl Fn(&Value) -> bool) -> Value {
        let entry = || {
            let delivery = self.delivery();
            let is_answered = delivery["status"]["observedSequence"] == delivery["spec"]["sequence"];
            let entry = items(&delivery["status"]["objects"]).iter().find(|entry| entry["source"]["key"] == key);
            entry.filter(|_| is_answered).cloned().unwrap_or_default()
        };
        eventually(&format!("the key {key} to be as expected"), entry, |entry| !entry.is_null() && holds(entry))
    }

    /// Waits for a state and a reason, with these words in the message.
    #[track_caller]
    pub fn wait_key(&self, key: &str, state: &str, reason: &str, words: &str) -> Value {
        self.wait_entry(key, |entry| {
            entry["state"] == state && text(&entry["reason"]) == reason && text(&entry["message"]).contains(words)
        })
    }

    #[track_caller]
    pub fn wait_available(&self, key: &str) {
        self.wait_key(key, "Available", "", "");
    }

    /// Waits until the MemberCluster names one of this placement's objects as left over, and returns the message.
    #[track_caller]
    pub fn wait_leftover(&self, name: &str, reason: &str) -> String {
        let found = eventually(name, || self.leftover(name), |leftover| leftover["reason"] == reason);
        text(&found["message"]).to_owned()
    }

    pub fn leftover(&self, name: &str) -> Value {
        let cluster = self.hub.get("membercluster", "member-1");
        let is_it = |found: &&Value| found["placement"]["name"] == self.name && found["resource"]["name"] == name;
        items(&cluster["status"]["leftovers"]).iter().find(is_it).cloned().unwrap_or_default()
    }

    pub fn at(&self, name: &str) -> String {
        format!("{}/{name}", self.namespace)
    }

    /// An object in the namespace on the member.
    #[track_caller]
    pub fn live(&self, kind: &str, name: &str) -> Value {
        self.member.get(kind, &self.at(name))
    }

    #[track_caller]
    pub fn edit(&self, kind: &str, name: &str, patch: Value) {
        self.member.patch(kind, &self.at(name), patch);
    }

    #[track_caller]
    pub fn wait_data(&self, name: &str, data: Value) {
        self.member.wait("configmap", &self.at(name), |live| live["data"] == data);
    }

    /// Creates an object on the member as its own administrator would.
    #[track_caller]
    pub fn preexisting(&self, manager: &str, manifest: Value) -> Value {
        self.member.try_apply_as(manager, &self.namespace, manifest).unwrap().object
    }

    /// Has the member refuse an operation on ConfigMaps and Secrets here unless `allowed` holds. Returns the binding.
    pub fn forbid(&self, operation: &str, allowed: &str) -> String {
        let name = unique("rule");
        let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": [operation], "resources": ["configmaps", "secrets"]});
        let here = json!({"matchLabels": {"kubernetes.io/metadata.name": self.namespace}});
        let check = json!({"expression": allowed, "messageExpression": "'house rules forbid ' + (object == null ? 'this' : object.data.a)"});
        let spec =
            json!({"matchConstraints": {"resourceRules": [rule], "namespaceSelector": here}, "validations": [check]});
        self.member.enforce(&name, spec);
        let probe = settings("probe", json!({"a": "bad"}));
        let is_in_force = || match self.member.try_apply_in(&self.namespace, &probe) {
            Ok(_) => self.member.try_delete("configmap", &self.at("probe")).is_err(),
            Err(_) => true,
        };
        eventually("the policy to be in force", is_in_force, |is_in_force| *is_in_force);
        name
    }
}

/// The path, hub value and member value of each difference under `drift` or `diff`.
pub fn differences(entry: &Value, of: &str) -> Vec<String> {
    let line = |field: &Value| ["path", "valueInHub", "valueInMember"].map(|part| text(&field[part])).join(" ");
    items(&entry[of]["fields"]).iter().map(line).collect()
}
