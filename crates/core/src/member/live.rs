//! An object as a member has it.

use fleetpost_api::names::annotation;
use serde_json::Value;

use super::health::{self, Health};
use super::{PLACED_LABEL, fields, items, string};
use crate::text;

/// A kind, in one version, as a member serves it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Served {
    pub group: String,
    pub version: String,
    pub kind: String,
    pub plural: String,
    pub namespaced: bool,
    pub has_status: bool,
    pub watchable: bool,
}

/// What most decisions need of a live object, and its text for the rest.
#[derive(Debug)]
pub struct Live {
    pub uid: String,
    pub resource_version: String,
    pub generation: Option<i64>,
    /// The value of [`PLACED_LABEL`].
    pub mark: Option<String>,
    /// What its deletion waits for, if it is being deleted.
    pub terminating: Option<String>,
    pub is_held: bool,
    pub is_prune_disabled: bool,
    /// The kind and name of something that owns it.
    pub owner: Option<String>,
    /// By the built-in rules.
    pub health: Health,
    /// Whether it succeeded, if it is a Job that has finished.
    pub finished: Option<bool>,
    fingerprint: String,
    json: Box<str>,
}

impl Live {
    pub fn parse(json: impl Into<Box<str>>, served: &Served) -> Result<Self, String> {
        let json = json.into();
        let object: Value = serde_json::from_str(&json).map_err(|_| "the live object cannot be decoded")?;
        let metadata = &object["metadata"];
        let annotations = &metadata["annotations"];
        let owner = items(&metadata["ownerReferences"]).iter().find(|owner| !fields::is_kubefleet(owner));
        Ok(Self {
            uid: string(&metadata["uid"]).to_owned(),
            resource_version: string(&metadata["resourceVersion"]).to_owned(),
            generation: metadata["generation"].as_i64(),
            mark: metadata["labels"][PLACED_LABEL].as_str().map(str::to_owned),
            terminating: (!metadata["deletionTimestamp"].is_null()).then(|| deletion_waits_for(&object)),
            is_held: annotations[annotation::HOLD].as_str().is_some_and(|value| value != "false"),
            is_prune_disabled: string(&annotations[annotation::PRUNE]).trim() == "disabled",
            owner: owner.map(|owner| format!("{} {}", string(&owner["kind"]), string(&owner["name"]))),
            health: health::judge(served, &object),
            finished: (served.group == "batch" && served.kind == "Job").then(|| health::job_outcome(&object)).flatten(),
            fingerprint: fields::fingerprint(&object),
            json,
        })
    }

    pub fn object(&self) -> Value {
        serde_json::from_str(&self.json).unwrap_or_default()
    }

    /// Whether anyone else has written it, or owns it. A cheap test that errs towards yes.
    pub fn may_be_shared(&self) -> bool {
        self.json.matches("\"fieldsV1\"").count() > 1 || self.json.contains("\"ownerReferences\"")
    }

    /// See [`fields::fingerprint`]. `ignored` holds JSON pointers that do not count.
    pub fn fingerprint(&self, ignored: &[String]) -> String {
        if ignored.is_empty() {
            return self.fingerprint.clone();
        }
        let mut object = self.object();
        for pointer in ignored {
            object.pointer_mut(pointer).map(Value::take);
        }
        fields::fingerprint(&object)
    }
}

fn deletion_waits_for(object: &Value) -> String {
    let finalizers = items(&object["metadata"]["finalizers"]);
    let remaining = items(&object["status"]["conditions"]).iter().find(|condition| {
        object["kind"] == "Namespace" && condition["status"] == "True" && condition["message"].is_string()
    });
    match (finalizers, remaining) {
        ([], None) => "it is being deleted".to_owned(),
        ([], Some(condition)) => format!("it is being deleted: {}", text::clip(string(&condition["message"]), 300)),
        _ => format!("its deletion waits for the finalizers {}", text::list(finalizers.iter().map(string))),
    }
}
