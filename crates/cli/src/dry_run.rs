//! Asking the hub's API server what applying an object would store.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use fleetpost_api::envelope::Envelope;
use fleetpost_api::names::annotation::LAST_APPLIED;
use fleetpost_api::reference::{Name, ResourceId};
use fleetpost_core::admission::Type;
use fleetpost_core::known::Known;
use fleetpost_core::manifest::Identity;
use fleetpost_core::select::is_envelope;
use fleetpost_core::yaml::Document;
use fleetpost_runtime::discovery::{Discovery, ResolveError, ServedKind};
use fleetpost_runtime::watch::Lenient;
use kube::Client;
use kube::api::{ApiResource, DynamicObject, Patch, PatchParams, ValidationDirective};
use kube::core::{GroupVersionKind, Request};
use serde_json::value::RawValue;
use serde_json::{Value, json};

const CLIENT_SIDE_MANAGER: &str = "kubectl-client-side-apply";

#[derive(clap::Args, Clone)]
pub struct FieldManager {
    /// The field manager that will apply the objects; by default, the one that applied each of them before
    #[arg(long, value_name = "NAME")]
    field_manager: Option<String>,
}

pub struct DryRun {
    pub client: Client,
    pub discovery: Discovery,
    /// With the kinds that the input defines.
    known: Known,
    /// Those in the input.
    namespaces: BTreeSet<String>,
    manager: Option<String>,
}

pub struct Attempt {
    pub id: ResourceId,
    pub live: Option<Value>,
    pub answer: Answer,
}

pub enum Answer {
    Accepted {
        stored: Value,
        warnings: Vec<String>,
    },
    Refused(String),
    /// The object needs a Namespace or a CRD that is in the input, and not yet on the hub.
    Premature(String),
}

impl DryRun {
    pub fn new(client: Client, input: &[Document], manager: &FieldManager) -> Self {
        let objects = || input.iter().map(|document| &document.object);
        let ids = objects().map(|object| Identity::of(&ResourceId::of(object)));
        Self {
            discovery: Discovery::new(client.clone()),
            client,
            known: Known::with(objects()),
            namespaces: ids.filter(Identity::is_namespace).map(|id| id.name).collect(),
            manager: manager.field_manager.clone(),
        }
    }

    /// The kind, and whether it is still only a CRD in the input.
    pub async fn resolve(&self, type_: &Type) -> Result<(Arc<ServedKind>, bool), ResolveError> {
        let Type { group, version, kind } = type_;
        match self.discovery.resolve(group, version, kind).await {
            Err(error @ ResolveError::UnknownKind { .. }) => {
                let defined = self.known.defined_schema(type_).and_then(|_| self.known.served(type_)).ok_or(error)?;
                let resource =
                    ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, version, kind), &defined.plural);
                Ok((
                    Arc::new(ServedKind {
                        resource,
                        namespaced: defined.namespaced,
                        has_status: false,
                        watchable: true,
                    }),
                    true,
                ))
            }
            served => Ok((served?, false)),
        }
    }

    /// The object's name on the hub, and the object if the hub has it.
    pub async fn find(&self, kind: &ServedKind, object: &Value) -> Result<(ResourceId, Option<Value>)> {
        let mut id = ResourceId::of(object);
        let namespace = id.namespace.take().unwrap_or_else(|| self.client.default_namespace().to_owned());
        id.namespace = Some(namespace).filter(|_| kind.namespaced);
        let live = list(&self.client, kind, id.namespace.as_deref(), Some(&id.name)).await?.pop();
        Ok((id, live))
    }

    /// `document` must have passed the checks of structure, since its name goes into a URL.
    pub async fn apply(&self, document: &Document) -> Result<Attempt> {
        let named = ResourceId::of(&document.object);
        let (kind, is_new) = match self.resolve(&Type::from(&named)).await {
            Err(error @ ResolveError::UnknownKind { .. }) => {
                return Ok(Attempt { id: named, live: None, answer: Answer::Refused(error.to_string()) });
            }
            resolved => resolved?,
        };
        let (id, live) = self.find(&kind, &document.object).await?;
        let mut answer = match is_new {
            true => Answer::Premature("the hub does not have its CRD yet".into()),
            false => {
                self.send(&kind, &id, &document.object, live.as_ref()).await.with_context(|| format!("trying {id}"))?
            }
        };
        if let Answer::Refused(message) = &answer {
            let selectors = document.object["spec"]["resourceSelectors"].as_array().into_iter().flatten();
            let mut selected = selectors.filter_map(|selector| serde_json::from_value::<Type>(selector.clone()).ok());
            let lacks = |type_: Type| {
                message.contains(&format!("{type_} is not served")) && self.known.defined_schema(&type_).is_some()
            };
            if selected.any(lacks) {
                answer = Answer::Premature("the hub does not have a CRD that it selects yet".into());
            }
        }
        Ok(Attempt { id, live, answer })
    }

    /// Sent by hand, since kube's typed calls drop the warnings.
    async fn send(&self, kind: &ServedKind, id: &ResourceId, object: &Value, live: Option<&Value>) -> Result<Answer> {
        let manager = self.manager.as_deref().or(live.and_then(applier)).unwrap_or("kubectl");
        let mut options = PatchParams {
            dry_run: true,
            field_validation: Some(ValidationDirective::Strict),
            ..PatchParams::apply(manager)
        };
        let mut object = object.clone();
        if let Some(metadata) = object["metadata"].as_object_mut() {
            metadata
                .retain(|field, _| !["managedFields", "namespace", "resourceVersion", "uid"].contains(&field.as_str()));
        }
        let last_applied =
            live.and_then(|live| live["metadata"]["annotations"][LAST_APPLIED].as_str()?.parse::<Value>().ok());
        let patch = match last_applied.filter(|_| manager == CLIENT_SIDE_MANAGER) {
            Some(last_applied) => Patch::Merge(with_removals(object, &last_applied, 0)),
            None => {
                options.force = true;
                Patch::Apply(object)
            }
        };
        let path = kind.api::<DynamicObject>(&self.client, id.namespace.as_deref()).resource_url().to_owned();
        let request = Request::new(path).patch(&path_segment(&id.name), &options, &patch)?;
        let (head, body) = self.client.send(request.map(Into::into)).await?.into_parts();
        let stored: Value = serde_json::from_slice(&body.collect_bytes().await?).unwrap_or_default();
        let message = stored["message"].as_str().map_or_else(|| head.status.to_string(), str::to_owned);
        let awaited = id.namespace.as_ref().filter(|name| self.namespaces.contains(*name));
        Ok(match (head.status.as_u16(), awaited) {
            (200..300, _) => {
                let warnings = head.headers.get_all("warning").iter();
                let quoted = warnings
                    .filter_map(|header| serde_json::from_slice(header.as_bytes().strip_prefix(b"299 - ")?).ok());
                Answer::Accepted { stored, warnings: quoted.collect() }
            }
            (404, Some(namespace)) => Answer::Premature(format!("the hub does not have the namespace {namespace} yet")),
            // A manifest that does not fit the schema is answered with 500.
            (401 | 429 | 502.., _) => bail!(message),
            _ => Answer::Refused(message),
        })
    }
}

/// RBAC names may hold almost any character.
fn path_segment(name: &str) -> String {
    form_urlencoded::byte_serialize(name.as_bytes()).collect::<String>().replace('+', "%20")
}

/// The objects of a kind in `namespace`, or in all, or only the one with `name`. A kind that is not served has none.
pub async fn list(
    client: &Client,
    kind: &ServedKind,
    namespace: Option<&str>,
    name: Option<&str>,
) -> Result<Vec<Value>> {
    let path = kind.api::<DynamicObject>(client, namespace.map(path_segment).as_deref()).resource_url().to_owned();
    let request = match name {
        Some(name) => Request::new(path).get(&path_segment(name), &Default::default()),
        None => Request::new(path).list(&Default::default()),
    };
    let objects = match client.request::<Box<RawValue>>(request?).await {
        Ok(object) if name.is_some() => vec![object],
        Ok(list) => serde_json::from_str::<List>(list.get())?.items.unwrap_or_default(),
        Err(kube::Error::Api(status)) if status.code == 404 => Vec::new(),
        Err(error) => return Err(error).with_context(|| format!("reading {} from the hub", kind.resource.plural)),
    };
    let typed = |json: Box<RawValue>| {
        let mut object = parse(kind, json.get())?;
        object["apiVersion"] = json!(kind.resource.api_version);
        object["kind"] = json!(kind.resource.kind);
        Ok(object)
    };
    objects.into_iter().map(typed).collect()
}

#[derive(serde::Deserialize)]
struct List {
    items: Option<Vec<Box<RawValue>>>,
}

/// As on the hub, a manifest that is nested too deeply fails its own key and not its envelope.
fn parse(kind: &ServedKind, json: &str) -> Result<Value> {
    match serde_json::from_str::<Lenient<Value>>(json)?.0 {
        Ok(object) => Ok(object),
        Err(_) if is_envelope(&kind.resource.group, &kind.resource.kind) => {
            Ok(serde_json::to_value(serde_json::from_str::<Envelope>(json)?)?)
        }
        Err(bad) => bail!("cannot read the {} {}: {}", kind.resource.kind, Name::of(&bad.metadata), bad.cause),
    }
}

/// The manager that applied most of the object. Only as that manager does leaving a field out remove it.
fn applier(live: &Value) -> Option<&str> {
    let entries = live["metadata"]["managedFields"].as_array()?.iter().filter(|entry| entry["subresource"].is_null());
    let appliers = entries.filter(|entry| entry["operation"] == "Apply" || entry["manager"] == CLIENT_SIDE_MANAGER);
    appliers.max_by_key(|entry| entry["fieldsV1"].to_string().len())?["manager"].as_str()
}

/// The merge patch of a client-side apply: `new`, with a null for each field that only `old` has.
fn with_removals(mut new: Value, old: &Value, depth: usize) -> Value {
    if let Some((fields, old)) = new.as_object_mut().zip(old.as_object()) {
        // kubectl itself adds a namespace, and an empty map of annotations, to what it records.
        for (name, old) in old.iter().filter(|(name, old)| depth != 1 || *name != "namespace" && **old != json!({})) {
            let field = fields.entry(name).or_insert(Value::Null);
            *field = with_removals(field.take(), old, depth + 1);
        }
    }
    new
}
