//! One user's view of one cluster.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use fleetpost_sandbox::{Refusal, Rest, binaries};
use serde_json::{Value, json};

use crate::command::run;
use crate::wait::poll;
use crate::{Output, block_on, condition, documents, is_current, is_true, must, unique};

/// A `kind` is written as for kubectl (`crp`, `ConfigMap`, `widgets.example.com`), and the `name` of a namespaced
/// object as `namespace/name`. Manifests and patches are YAML or JSON text, or a `Value`.
#[derive(Clone)]
pub struct Cluster {
    /// `hub`, `member-1`, ...
    pub name: String,
    pub kubeconfig: PathBuf,
    pub rest: Rest,
    kubectl_flags: Vec<String>,
}

#[derive(Debug)]
pub struct Applied {
    /// The last document, as stored.
    pub object: Value,
    /// The warnings of all documents.
    pub warnings: Vec<String>,
}

impl Cluster {
    #[track_caller]
    pub fn connect(name: &str, kubeconfig: &Path) -> Self {
        let rest = block_on(Rest::connect(&must("read the kubeconfig", fs::read_to_string(kubeconfig))));
        let rest = must("connect", rest);
        Self { name: name.to_owned(), kubeconfig: kubeconfig.to_owned(), rest, kubectl_flags: Vec::new() }
    }

    /// The same cluster, impersonating a user.
    pub fn as_user(&self, user: &str, groups: &[&str]) -> Self {
        let mut cluster = Self { rest: self.rest.impersonating(user, groups), ..self.clone() };
        cluster.kubectl_flags.push(format!("--as={user}"));
        cluster.kubectl_flags.extend(groups.iter().map(|group| format!("--as-group={group}")));
        cluster
    }

    /// Creates a namespace with a unique name, and returns that.
    #[track_caller]
    pub fn namespace(&self, prefix: &str) -> String {
        let name = unique(prefix);
        self.apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}));
        name
    }

    /// Denies what the `spec` of a ValidatingAdmissionPolicy rules out, after a moment, until the binding is deleted.
    #[track_caller]
    pub fn enforce(&self, name: &str, spec: Value) {
        let binding = json!({"policyName": name, "validationActions": ["Deny"]});
        for (kind, spec) in [("ValidatingAdmissionPolicy", spec), ("ValidatingAdmissionPolicyBinding", binding)] {
            let api = "admissionregistration.k8s.io/v1";
            self.apply(json!({"apiVersion": api, "kind": kind, "metadata": {"name": name}, "spec": spec}));
        }
    }

    /// Applies each document (server-side, forced, strict), and returns the last as stored.
    #[track_caller]
    pub fn apply(&self, manifests: impl ToString) -> Value {
        self.apply_in("default", manifests)
    }

    /// As `kubectl apply --server-side -n`.
    #[track_caller]
    pub fn apply_in(&self, namespace: &str, manifests: impl ToString) -> Value {
        must("apply", self.try_apply_in(namespace, manifests)).object
    }

    #[track_caller]
    pub fn try_apply(&self, manifests: impl ToString) -> Result<Applied, Refusal> {
        self.try_apply_in("default", manifests)
    }

    #[track_caller]
    pub fn try_apply_in(&self, namespace: &str, manifests: impl ToString) -> Result<Applied, Refusal> {
        self.try_apply_as("e2e", namespace, manifests)
    }

    /// Applies under a field manager of your choice.
    #[track_caller]
    pub fn try_apply_as(&self, manager: &str, namespace: &str, manifests: impl ToString) -> Result<Applied, Refusal> {
        let mut applied = Applied { object: Value::Null, warnings: Vec::new() };
        for object in documents(&manifests.to_string()) {
            // Its CRD may have been applied a moment ago.
            poll("the kind to be served", || {
                block_on(self.rest.collection_of(namespace, &object)).map_err(|error| format!("{error:#}"))
            });
            let reply = answer(self.rest.apply_as(manager, namespace, &object))?;
            applied.object = reply.body;
            applied.warnings.extend(reply.warnings);
        }
        Ok(applied)
    }

    /// Null if there is no such object.
    #[track_caller]
    pub fn get(&self, kind: &str, name: &str) -> Value {
        must(&format!("get {kind} {name}"), answer(self.rest.get(kind, name)))
    }

    #[track_caller]
    pub fn exists(&self, kind: &str, name: &str) -> bool {
        !self.get(kind, name).is_null()
    }

    /// An empty `namespace` means all of them.
    #[track_caller]
    pub fn list(&self, kind: &str, namespace: &str) -> Vec<Value> {
        self.list_labelled(kind, namespace, "")
    }

    #[track_caller]
    pub fn list_labelled(&self, kind: &str, namespace: &str, selector: &str) -> Vec<Value> {
        must(&format!("list {kind}"), block_on(self.rest.list(kind, namespace, selector)))
    }

    #[track_caller]
    pub fn try_list(&self, kind: &str, namespace: &str) -> Result<Vec<Value>, Refusal> {
        answer(self.rest.list(kind, namespace, ""))
    }

    /// A merge patch, or a JSON patch if it is a list.
    #[track_caller]
    pub fn patch(&self, kind: &str, name: &str, patch: impl ToString) -> Value {
        must(&format!("patch {kind} {name}"), self.try_patch(kind, name, patch))
    }

    #[track_caller]
    pub fn try_patch(&self, kind: &str, name: &str, patch: impl ToString) -> Result<Value, Refusal> {
        self.send_patch(kind, name, "", &crate::yaml(&patch.to_string()))
    }

    /// Merges `status`, which is what goes under the object's `status` key.
    #[track_caller]
    pub fn patch_status(&self, kind: &str, name: &str, status: impl ToString) -> Value {
        must(&format!("patch the status of {kind} {name}"), self.try_patch_status(kind, name, status))
    }

    #[track_caller]
    pub fn try_patch_status(&self, kind: &str, name: &str, status: impl ToString) -> Result<Value, Refusal> {
        self.send_patch(kind, name, "/status", &json!({"status": crate::yaml(&status.to_string())}))
    }

    #[track_caller]
    fn send_patch(&self, kind: &str, name: &str, subresource: &str, patch: &Value) -> Result<Value, Refusal> {
        let content_type =
            if patch.is_array() { "application/json-patch+json" } else { "application/merge-patch+json" };
        answer(async {
            let path = format!("{}{subresource}?fieldManager=e2e-patch", self.rest.path(kind, name).await?);
            Ok(self.rest.send("PATCH", &path, content_type, patch.to_string().into()).await?.body)
        })
    }

    /// Starts the deletion, if the object exists.
    #[track_caller]
    pub fn delete(&self, kind: &str, name: &str) {
        must(&format!("delete {kind} {name}"), self.try_delete(kind, name));
    }

    #[track_caller]
    pub fn try_delete(&self, kind: &str, name: &str) -> Result<(), Refusal> {
        answer(self.rest.delete(kind, name))
    }

    /// Any request, by its URL path. A null body is none.
    #[track_caller]
    pub fn try_request(&self, method: &str, path: &str, body: &Value) -> Result<Value, Refusal> {
        answer(self.rest.request(method, path, body))
    }

    /// Waits until the object exists and `holds` accepts it, and returns it.
    #[track_caller]
    pub fn wait(&self, kind: &str, name: &str, holds: impl Fn(&Value) -> bool) -> Value {
        self.wait_for(kind, name, "as expected", |object| !object.is_null() && holds(object))
    }

    #[track_caller]
    pub fn wait_exists(&self, kind: &str, name: &str) -> Value {
        self.wait_for(kind, name, "there", |object| !object.is_null())
    }

    #[track_caller]
    pub fn wait_gone(&self, kind: &str, name: &str) {
        self.wait_for(kind, name, "gone", Value::is_null);
    }

    /// Waits until `Ready` is true for the object's present generation.
    #[track_caller]
    pub fn wait_ready(&self, kind: &str, name: &str) -> Value {
        self.wait_true(kind, name, "Ready")
    }

    /// Waits until a condition is true for the object's present generation.
    #[track_caller]
    pub fn wait_true(&self, kind: &str, name: &str, condition_type: &str) -> Value {
        self.wait_for(kind, name, condition_type, |object| is_true(object, condition_type))
    }

    /// Waits until a condition has this reason for the object's present generation.
    #[track_caller]
    pub fn wait_reason(&self, kind: &str, name: &str, condition_type: &str, reason: &str) -> Value {
        self.wait_for(kind, name, &format!("{condition_type} with the reason {reason}"), |object| {
            is_current(object, condition_type) && condition(object, condition_type)["reason"] == reason
        })
    }

    #[track_caller]
    fn wait_for(&self, kind: &str, name: &str, state: &str, holds: impl Fn(&Value) -> bool) -> Value {
        poll(&format!("{kind} {name} on {} to be {state}", self.name), || {
            let mut object = block_on(self.rest.get(kind, name)).map_err(|error| format!("{error:#}"))?;
            if holds(&object) {
                return Ok(object);
            }
            // Status first, since a long object is cut short.
            let status = object.as_object_mut().and_then(|fields| fields.remove("status")).unwrap_or_default();
            object.get_mut("metadata").and_then(Value::as_object_mut).map(|fields| fields.remove("managedFields"));
            Err(format!("status {status}\nof {object}"))
        })
    }

    /// Runs the real kubectl, from the root of the checkout.
    #[track_caller]
    pub fn kubectl(&self, args: &[&str]) -> Output {
        self.kubectl_with_input(args, "")
    }

    #[track_caller]
    pub fn kubectl_with_input(&self, args: &[&str], input: &str) -> Output {
        let mut kubectl = Command::new(must("find kubectl", binaries::locate("kubectl")));
        kubectl.env("KUBECONFIG", &self.kubeconfig).env("KUBECACHEDIR", self.kubeconfig.with_extension("cache"));
        run(kubectl.args(&self.kubectl_flags).args(args), input)
    }
}

/// What the API server said. Not hearing from it fails the test.
#[track_caller]
fn answer<T>(request: impl Future<Output = Result<T>>) -> Result<T, Refusal> {
    match block_on(request) {
        Ok(value) => Ok(value),
        Err(error) => Err(must("get an answer", error.downcast::<Refusal>())),
    }
}
