//! A member cluster in memory: as much of the Kubernetes API as an agent uses for this workload.
//!
//! It validates nothing. An apply replaces the object, and makes its manager the owner of every field.

use std::collections::{BTreeMap, HashMap};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::DefaultBodyLimit;
use axum::http::{HeaderMap, Method, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use futures::StreamExt;
use futures::channel::mpsc::{UnboundedSender, unbounded};
use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::manifests::{STAMP, new_stamp};

struct Kind {
    api_version: &'static str,
    kind: &'static str,
    plural: &'static str,
    namespaced: bool,
}

const fn kind(api_version: &'static str, kind: &'static str, plural: &'static str, namespaced: bool) -> Kind {
    Kind { api_version, kind, plural, namespaced }
}

static KINDS: [Kind; 8] = [
    kind("v1", "Namespace", "namespaces", false),
    kind("v1", "Node", "nodes", false),
    kind("v1", "ConfigMap", "configmaps", true),
    kind("v1", "Secret", "secrets", true),
    kind("v1", "Pod", "pods", true),
    kind("apps/v1", "Deployment", "deployments", true),
    kind("coordination.k8s.io/v1", "Lease", "leases", true),
    kind("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions", false),
];

/// Plural, namespace (empty for none) and name.
type Key = (&'static str, String, String);
type Answer<T = Value> = Result<T, (StatusCode, &'static str)>;

const NOT_FOUND: (StatusCode, &str) = (StatusCode::NOT_FOUND, "NotFound");

#[derive(Clone)]
pub struct Cluster(Arc<Mutex<Store>>);

#[derive(Default)]
struct Store {
    version: u64,
    objects: BTreeMap<Key, Value>,
    watchers: Vec<(View, UnboundedSender<String>)>,
}

/// Which objects a request is about, and in what form it wants them.
struct View {
    kind: &'static Kind,
    namespace: String,
    query: HashMap<String, String>,
    metadata_only: bool,
}

impl Cluster {
    pub fn new() -> Self {
        let mut store = Store::default();
        for name in ["kube-system", "fleet-system", "default"] {
            store.put(("namespaces", String::new(), name.to_owned()), crate::manifests::namespace(name));
        }
        Self(Arc::new(Mutex::new(store)))
    }

    pub fn client(&self) -> kube::Client {
        let cluster = self.clone();
        let serve = move |method: Method, uri: Uri, headers: HeaderMap, body: Bytes| async move {
            cluster.serve(&method, &uri, &headers, &body).unwrap_or_else(|(code, reason)| {
                let message = format!("{method} {uri}: {reason}");
                let status = json!({"status": "Failure", "code": code.as_u16(), "reason": reason, "message": message});
                (code, Json(status)).into_response()
            })
        };
        kube::Client::new(Router::new().fallback(serve).layer(DefaultBodyLimit::disable()), "default")
    }

    /// Whether the ConfigMap is here with this stamp.
    pub fn holds(&self, namespace: &str, name: &str, stamp: &str) -> bool {
        let key = ("configmaps", namespace.to_owned(), name.to_owned());
        self.0.lock().objects.get(&key).is_some_and(|object| object["metadata"]["annotations"][STAMP] == stamp)
    }

    fn serve(&self, method: &Method, uri: &Uri, headers: &HeaderMap, body: &[u8]) -> Answer<Response> {
        let segments: Vec<&str> = uri.path().split('/').skip(1).collect();
        let (api_version, rest) = match segments.as_slice() {
            ["readyz" | "healthz" | "livez"] => return Ok("ok".into_response()),
            ["version"] => return Ok(Json(version()).into_response()),
            ["api", version, rest @ ..] => ((*version).to_owned(), rest),
            ["apis", group, version, rest @ ..] => (format!("{group}/{version}"), rest),
            _ => return Err(NOT_FOUND),
        };
        let (namespace, plural, name) = match rest {
            [] => return Ok(Json(discovery(&api_version)).into_response()),
            ["namespaces", namespace, plural, name @ ..] => (*namespace, plural, name.first()),
            [plural, name @ ..] => ("", plural, name.first()),
        };
        let says = |name, word| {
            headers.get(name).and_then(|value| value.to_str().ok()).is_some_and(|text: &str| text.contains(word))
        };
        let view = View {
            kind: KINDS
                .iter()
                .find(|kind| kind.api_version == api_version && kind.plural == *plural)
                .ok_or(NOT_FOUND)?,
            namespace: namespace.to_owned(),
            query: form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()).into_owned().collect(),
            metadata_only: says(header::ACCEPT, "PartialObjectMetadata"),
        };
        let mut sent: Value = serde_json::from_slice(body).unwrap_or_default();
        let is_apply = says(header::CONTENT_TYPE, "apply-patch");
        if is_apply {
            sent["metadata"]["managedFields"] = managed_fields(&sent, view.query.get("fieldManager"));
        }
        let name = name.copied().or(sent["metadata"]["name"].as_str());
        let Some(key) = name.map(|name| (view.kind.plural, namespace.to_owned(), name.to_owned())) else {
            return Ok(self.0.lock().list_or_watch(view));
        };

        let mut store = self.0.lock();
        let stored = store.objects.get(&key);
        let sent_version = &sent["metadata"]["resourceVersion"];
        if stored
            .is_some_and(|stored| sent_version.is_string() && *sent_version != stored["metadata"]["resourceVersion"])
        {
            return Err((StatusCode::CONFLICT, "Conflict"));
        }
        let (code, object) = match (method.as_str(), stored) {
            ("POST", Some(_)) => return Err((StatusCode::CONFLICT, "AlreadyExists")),
            ("POST", None) => (StatusCode::CREATED, sent),
            ("PATCH", None) if is_apply => (StatusCode::CREATED, sent),
            (_, None) => return Err(NOT_FOUND),
            ("GET", Some(stored)) => return Ok(Json(view.show(stored)).into_response()),
            ("DELETE", Some(_)) => return Ok(Json(store.remove(&key)).into_response()),
            ("PATCH", Some(stored)) if says(header::CONTENT_TYPE, "merge-patch") => {
                let mut merged = stored.clone();
                json_patch::merge(&mut merged, &sent);
                (StatusCode::OK, merged)
            }
            ("PUT" | "PATCH", Some(_)) if sent.is_object() => (StatusCode::OK, sent),
            _ => return Err((StatusCode::NOT_IMPLEMENTED, "not simulated")),
        };
        let object = if view.query.contains_key("dryRun") { &object } else { store.put(key, object) };
        Ok((code, Json(view.show(object))).into_response())
    }
}

impl Store {
    fn put(&mut self, key: Key, mut object: Value) -> &Value {
        self.version += 1;
        let old = self.objects.remove(&key);
        let kept = |field: &str| old.as_ref().map(|old| old["metadata"][field].clone());
        let respecified = old.as_ref().is_none_or(|old| old["spec"] != object["spec"]);
        let generation = kept("generation").and_then(|old| old.as_u64()).unwrap_or_default() + u64::from(respecified);

        let metadata = &mut object["metadata"];
        metadata["uid"] = kept("uid").unwrap_or_else(|| format!("{}{}", new_stamp(), new_stamp()).into());
        metadata["creationTimestamp"] =
            kept("creationTimestamp").unwrap_or_else(|| format!("{:.0}", Timestamp::now()).into());
        metadata["resourceVersion"] = self.version.to_string().into();
        if !key.1.is_empty() {
            metadata["namespace"] = key.1.as_str().into();
        }
        match key.0 {
            "namespaces" => object["status"] = json!({"phase": "Active"}),
            // What the real controller reports for zero replicas, a moment later.
            "deployments" => {
                object["metadata"]["generation"] = generation.into();
                let conditions = [("Available", "MinimumReplicasAvailable"), ("Progressing", "NewReplicaSetAvailable")]
                    .map(|(kind, reason)| json!({"type": kind, "status": "True", "reason": reason}));
                object["status"] = json!({"observedGeneration": generation, "conditions": conditions});
            }
            _ => {}
        }
        self.announce(if old.is_some() { "MODIFIED" } else { "ADDED" }, &key, &object);
        self.objects.entry(key).or_insert(object)
    }

    fn remove(&mut self, key: &Key) -> Value {
        let object = self.objects.remove(key).unwrap_or_default();
        self.announce("DELETED", key, &object);
        object
    }

    fn announce(&mut self, change: &str, key: &Key, object: &Value) {
        self.watchers.retain(|(view, watcher)| {
            if view.includes(key, object) {
                let _ = watcher.unbounded_send(view.event(change, object));
            }
            !watcher.is_closed()
        });
    }

    fn list_or_watch(&mut self, view: View) -> Response {
        let objects = self.objects.iter().filter(|(key, object)| view.includes(key, object)).map(|(_, object)| object);
        if !view.query.contains_key("watch") {
            let items: Vec<Value> = objects.map(|object| view.show(object)).collect();
            let metadata = json!({"resourceVersion": self.version.to_string()});
            return Json(json!({"apiVersion": "v1", "kind": "List", "metadata": metadata, "items": items}))
                .into_response();
        }

        let number = |text: Option<&str>| text.and_then(|text| text.parse::<u64>().ok());
        let since = number(view.query.get("resourceVersion").map(String::as_str));
        let seconds = number(view.query.get("timeoutSeconds").map(String::as_str)).unwrap_or(1800);
        let (watcher, events) = unbounded();
        for missed in objects.filter(|object| number(object["metadata"]["resourceVersion"].as_str()) > since) {
            let _ = watcher.unbounded_send(view.event("MODIFIED", missed));
        }
        self.watchers.push((view, watcher));
        let events = events.take_until(tokio::time::sleep(Duration::from_secs(seconds)));
        Body::from_stream(events.map(Ok::<_, Infallible>)).into_response()
    }
}

impl View {
    fn includes(&self, (plural, namespace, _): &Key, object: &Value) -> bool {
        let label = |key: &str| object["metadata"]["labels"][key].as_str();
        let field = |path: &str| path.split('.').fold(object, |value, step| &value[step]).as_str();
        *plural == self.kind.plural
            && (self.namespace.is_empty() || self.namespace == *namespace)
            && selects(self.query.get("labelSelector"), label)
            && selects(self.query.get("fieldSelector"), field)
    }

    fn show(&self, object: &Value) -> Value {
        if self.metadata_only {
            json!({"apiVersion": "meta.k8s.io/v1", "kind": "PartialObjectMetadata", "metadata": object["metadata"]})
        } else {
            object.clone()
        }
    }

    fn event(&self, change: &str, object: &Value) -> String {
        format!("{{\"type\":\"{change}\",\"object\":{}}}\n", self.show(object))
    }
}

fn managed_fields(object: &Value, manager: Option<&String>) -> Value {
    fn set_of(value: &Value) -> Value {
        let fields = value.as_object().into_iter().flatten();
        let fields =
            fields.filter(|(key, _)| !["apiVersion", "kind", "resourceVersion", "uid"].contains(&key.as_str()));
        fields.map(|(key, field)| (format!("f:{key}"), set_of(field))).collect()
    }
    json!([{"manager": manager, "operation": "Apply", "fieldsType": "FieldsV1", "fieldsV1": set_of(object)}])
}

/// Selectors of the forms `key`, `key=value` and `key!=value`.
fn selects<'a>(selector: Option<&String>, value_of: impl Fn(&str) -> Option<&'a str>) -> bool {
    let mut terms = selector.into_iter().flat_map(|selector| selector.split(',')).filter(|term| !term.is_empty());
    terms.all(|term| match term.split_once('=') {
        Some((key, value)) => (value_of(key.trim_end_matches('!')) == Some(value)) != key.ends_with('!'),
        None => value_of(term).is_some(),
    })
}

fn discovery(api_version: &str) -> Value {
    let verbs = ["create", "delete", "get", "list", "patch", "update", "watch"];
    let resources = KINDS.iter().filter(|kind| kind.api_version == api_version).map(|kind| {
        json!({"name": kind.plural, "singularName": "", "kind": kind.kind, "namespaced": kind.namespaced, "verbs": verbs})
    });
    json!({"groupVersion": api_version, "resources": resources.collect::<Value>()})
}

fn version() -> Value {
    json!({"major": "1", "minor": "34", "gitVersion": "v1.34.0-simulated"})
}
