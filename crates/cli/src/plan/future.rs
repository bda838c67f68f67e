//! The hub as it would be once some objects are applied and others deleted.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use fleetpost_api::kinds::FleetObject;
use fleetpost_api::reference::ResourceId;
use fleetpost_core::admission::Type;
use fleetpost_core::manifest::{self, Identity};
use fleetpost_core::select;
use fleetpost_core::validate::{Finding, Severity, validate};
use fleetpost_core::yaml::{self, Document};
use fleetpost_runtime::discovery::{ResolveError, ServedKind};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use tokio::sync::Mutex;

use crate::connection::Connection;
use crate::dry_run::{self, Answer, Attempt, DryRun, FieldManager};
use crate::input;
use crate::output::{Tone, remark};

pub const REQUESTS_AT_ONCE: usize = 8;

#[derive(clap::Args)]
pub struct Proposal {
    /// Files or folders of hub objects to be applied, or - for standard input
    #[arg(short, long, value_name = "FILE|DIR|-")]
    pub filename: Vec<PathBuf>,
    /// Files or folders of hub objects to be deleted, other than those that --filename has too
    #[arg(long, value_name = "FILE|DIR|-")]
    pub delete: Vec<PathBuf>,
    #[command(flatten)]
    manager: FieldManager,
}

/// A hub object before and after.
pub struct Edit {
    pub id: ResourceId,
    pub old: Option<Value>,
    pub new: Option<Value>,
}

type Query = (ServedKind, Option<String>, Option<String>);

pub struct FutureHub {
    pub api: DryRun,
    /// Only those that change something.
    pub edits: BTreeMap<Identity, Edit>,
    answers: Mutex<HashMap<Query, Vec<Value>>>,
}

impl FutureHub {
    pub async fn new(connection: &Connection, proposal: &Proposal) -> Result<Self> {
        let (applied, deleted) = (input::documents(&proposal.filename)?, input::documents(&proposal.delete)?);
        if applied.is_empty() && !proposal.filename.is_empty() {
            bail!("the input has no object");
        }
        for document in applied.iter().chain(&deleted) {
            manifest::check_header(&document.object)
                .map_err(|fault| anyhow::anyhow!("{}: {}", document.place(), fault.message))?;
        }
        let api = DryRun::new(connection.client().await?, &applied, &proposal.manager);
        let mut edits = BTreeMap::new();
        for document in &deleted {
            let kind = match api.resolve(&Type::from(&ResourceId::of(&document.object))).await {
                Err(ResolveError::UnknownKind { .. }) => continue,
                resolved => resolved?.0,
            };
            let (id, old) = api.find(&kind, &document.object).await?;
            edits.insert(Identity::of(&id), Edit { id, old, new: None });
        }
        edits.extend(try_all(&api, &applied).await?.into_iter().map(|edit| (Identity::of(&edit.id), edit)));
        edits.retain(|_, edit| edit.old.as_ref().map(as_placed) != edit.new.as_ref().map(as_placed));
        Ok(Self { api, edits, answers: Mutex::default() })
    }

    /// As [`dry_run::list`], with the edits made.
    pub async fn list(&self, kind: &ServedKind, namespace: Option<&str>, name: Option<&str>) -> Result<Vec<Value>> {
        let query = (kind.clone(), namespace.map(str::to_owned), name.map(str::to_owned));
        if let Some(answer) = self.answers.lock().await.get(&query) {
            return Ok(answer.clone());
        }
        let mut objects = dry_run::list(&self.api.client, kind, namespace, name).await?;
        objects.retain(|object| !self.edits.contains_key(&Identity::of(&ResourceId::of(object))));
        let is_asked = |id: &ResourceId| {
            (&id.group, &id.kind) == (&kind.resource.group, &kind.resource.kind)
                && (namespace.is_none() || id.namespace.as_deref() == namespace)
                && name.is_none_or(|name| name == id.name)
        };
        objects.extend(self.edits.values().filter(|edit| is_asked(&edit.id)).filter_map(|edit| edit.new.clone()));
        objects.retain(|object| !self.is_swept(&kind.resource.plural, &ResourceId::of(object)));
        self.answers.lock().await.insert(query, objects.clone());
        Ok(objects)
    }

    /// Whether the object goes with its Namespace or its CRD.
    fn is_swept(&self, plural: &str, object: &ResourceId) -> bool {
        self.edits.iter().filter(|(_, edit)| edit.new.is_none()).any(|(deleted, _)| {
            deleted.is_namespace() && object.namespace.as_ref() == Some(&deleted.name)
                || deleted.is_definition() && deleted.name == format!("{plural}.{}", object.group)
        })
    }

    pub async fn get(&self, kind: &str, namespace: Option<&str>, name: &str) -> Result<Option<Value>> {
        let kind = self.api.discovery.resolve("", "v1", kind).await?;
        Ok(self.list(&kind, namespace, Some(name)).await?.pop())
    }

    /// The objects of one of our kinds and of its twin, in every namespace.
    pub async fn all<K: FleetObject>(&self) -> Result<Vec<K>> {
        let mut all = Vec::new();
        for kind in K::KINDS {
            let served = self.api.discovery.resolve(kind.group, kind.version, kind.name).await;
            for object in self.list(&*served.context("is this a Fleetpost hub?")?, None, None).await? {
                all.push(decode(&object)?);
            }
        }
        Ok(all)
    }
}

pub fn decode<T: serde::de::DeserializeOwned>(object: &Value) -> Result<T> {
    yaml::decode(object).with_context(|| format!("reading {}", ResourceId::of(object)))
}

/// Without what the hub has added. An object that has had no dry run is as its author wrote it.
pub fn as_placed(object: &Value) -> Value {
    let mut object = object.clone();
    if !object["metadata"]["uid"].is_null() {
        select::strip(&mut object);
    }
    object
}

/// What the hub would store. Fails if it would refuse anything, since the outcome then depends on who applies it.
async fn try_all(api: &DryRun, documents: &[Document]) -> Result<Vec<Edit>> {
    let attempts = stream::iter(documents).map(|document| api.apply(document)).buffered(REQUESTS_AT_ONCE);
    let attempts: Vec<Attempt> = attempts.try_collect().await?;
    let needs_offline = attempts.iter().any(|attempt| matches!(attempt.answer, Answer::Premature(_)));
    let offline = if needs_offline { validate(documents, api.client.default_namespace()) } else { Vec::new() };
    let (mut edits, mut refusals) = (Vec::new(), Vec::new());
    for (index, (document, Attempt { id, live, answer })) in documents.iter().zip(attempts).enumerate() {
        let mut new = document.object.clone();
        match answer {
            Answer::Accepted { stored, warnings } => {
                warnings.iter().for_each(|warning| {
                    remark(Tone::Warning, "warning", format!("{}: {id}: {warning}", document.place()))
                });
                new = stored;
            }
            Answer::Refused(message) => refusals.push(Finding::new(document, Severity::Error, None, message)),
            Answer::Premature(_) => {
                refusals.extend(offline[index].iter().filter(|finding| finding.severity == Severity::Error).cloned());
                new["metadata"]["namespace"] = json!(id.namespace);
            }
        }
        edits.push(Edit { id, old: live, new: Some(new) });
    }
    if !refusals.is_empty() {
        bail!(
            "the hub would refuse this input:{}",
            refusals.iter().map(|refusal| format!("\n{refusal}")).collect::<String>()
        );
    }
    Ok(edits)
}
