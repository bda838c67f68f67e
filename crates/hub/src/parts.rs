//! Storing each part once, and collecting those that nothing refers to.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use fleetpost_api::ObjectMeta;
use fleetpost_api::names::PARTS_NAMESPACE;
use fleetpost_api::part::{PartRef, SECRET_KEY, SECRET_TYPE};
use fleetpost_core::part::{self, Encoded};
use fleetpost_runtime::cache::{Cache, Change};
use fleetpost_runtime::client::describe;
use fleetpost_runtime::parts::download;
use fleetpost_runtime::watch::Config;
use fleetpost_runtime::write;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{PartialObjectMeta, PostParams};
use kube::{Api, Client};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::sync::OnceCell;

use crate::state::Hub;
use crate::watches::Watches;

/// On a part's first Secret, which is written last: its digest, then the names of all its Secrets.
const CONTENTS: &str = "fleetpost.dev/contents";
/// A part is deleted after two rounds unreferenced, so an agent that is still fetching it has time to finish.
const COLLECTION_ROUND: Duration = Duration::from_secs(20);

pub struct PartStore {
    api: Api<Secret>,
    secrets: Cache<PartialObjectMeta<Secret>>,
    shelf: Mutex<Shelf>,
}

#[derive(Default)]
struct Shelf {
    by_digest: HashMap<String, Arc<OnceCell<Vec<String>>>>,
    /// The Secrets that were unreferenced at the last round, and have not been handed out since.
    idle: HashSet<String>,
}

/// A stored part, which is not collected for as long as this is held.
#[derive(Clone, Debug)]
pub struct Stored {
    pub digest: String,
    secrets: Arc<OnceCell<Vec<String>>>,
}

impl Stored {
    pub fn reference(&self) -> PartRef {
        PartRef {
            digest: self.digest.clone(),
            secrets: self.secrets.get().cloned().unwrap_or_default(),
            ..PartRef::default()
        }
    }
}

pub fn watch(watches: &mut Watches) {
    let api = Api::namespaced(watches.hub().client.clone(), PARTS_NAMESPACE);
    watches.follow(|hub| &hub.parts.secrets, api, Config::default().fields(&format!("type={SECRET_TYPE}")), on_change);
}

fn on_change(hub: &Hub, change: Change<'_, PartialObjectMeta<Secret>>) {
    let mut shelf = hub.parts.shelf.lock();
    if change.new.is_some() {
        let contents = change.metadata.annotations.as_ref().and_then(|annotations| annotations.get(CONTENTS));
        if let Some((digest, secrets)) = contents.and_then(|contents| contents.split_once(' ')) {
            let secrets = secrets.split(' ').map(str::to_owned).collect();
            shelf.by_digest.entry(digest.to_owned()).or_insert_with(|| Arc::new(OnceCell::new_with(Some(secrets))));
        }
    } else if change.metadata.name.as_ref().is_some_and(|name| !shelf.idle.remove(name)) {
        // Someone else deleted it. Whatever needs it is stored again.
        hub.reselect_all();
    }
}

impl PartStore {
    pub fn new(client: Client) -> Self {
        Self { api: Api::namespaced(client, PARTS_NAMESPACE), secrets: Cache::default(), shelf: Mutex::default() }
    }

    pub fn exist(&self, secrets: &[String]) -> bool {
        secrets.iter().all(|name| self.secrets.get(Some(PARTS_NAMESPACE), name).is_some())
    }

    pub async fn store(&self, encoded: &Encoded) -> anyhow::Result<Stored> {
        let secrets = {
            let mut shelf = self.shelf.lock();
            let slot = shelf.by_digest.entry(encoded.digest.clone()).or_default();
            if slot.get().is_some_and(|secrets| !self.exist(secrets)) {
                *slot = Arc::default();
            }
            let slot = slot.clone();
            for name in slot.get().into_iter().flatten() {
                shelf.idle.remove(name);
            }
            slot
        };
        secrets.get_or_try_init(|| self.write(encoded)).await.context("storing a part")?;
        Ok(Stored { digest: encoded.digest.clone(), secrets })
    }

    async fn write(&self, encoded: &Encoded) -> anyhow::Result<Vec<String>> {
        let slices = encoded.slices()?;
        // Any member may read a Secret here whose name it knows, so names must not be guessable.
        let names: Vec<_> = slices.iter().map(|_| format!("part-{:032x}", rand::random::<u128>())).collect();
        for (position, (name, slice)) in names.iter().zip(slices).enumerate().rev() {
            let contents = (CONTENTS.to_owned(), format!("{} {}", encoded.digest, names.join(" ")));
            let secret = Secret {
                metadata: ObjectMeta {
                    name: Some(name.clone()),
                    annotations: (position == 0).then(|| [contents].into()),
                    ..Default::default()
                },
                type_: Some(SECRET_TYPE.to_owned()),
                immutable: Some(true),
                data: Some([(SECRET_KEY.to_owned(), ByteString(slice))].into()),
                string_data: None,
            };
            let metadata = self.api.create(&PostParams::default(), &secret).await?.metadata;
            self.secrets.record(PartialObjectMeta { metadata, ..PartialObjectMeta::default() });
        }
        Ok(names)
    }

    /// A part that turns out to be damaged is deleted, so that whatever needs it stores it again.
    pub async fn load<T: DeserializeOwned>(&self, reference: &PartRef) -> anyhow::Result<T> {
        let gzip = download(&self.api.clone().into_client(), reference).await.context("reading a part")?;
        let json = part::inflate(&gzip, &reference.digest);
        if let Err(cause) = &json {
            tracing::warn!(digest = reference.digest, %cause, "discarding a damaged part");
            for secret in reference.secrets.iter().filter_map(|name| self.secrets.get(Some(PARTS_NAMESPACE), name)) {
                write::delete(&self.api, &secret.metadata).await?;
            }
        }
        Ok(part::parse(&json?)?)
    }

    /// `referenced` gives the names of the Secrets in use, or nothing if that cannot be known just now.
    pub async fn collect_garbage(&self, referenced: impl Fn() -> Option<HashSet<String>>) {
        loop {
            tokio::time::sleep(COLLECTION_ROUND).await;
            for secret in referenced().map(|referenced| self.condemn(referenced)).unwrap_or_default() {
                if let Err(error) = write::delete(&self.api, &secret.metadata).await {
                    tracing::warn!(cause = describe(&error), "cannot delete an unused part");
                }
            }
        }
    }

    fn condemn(&self, mut in_use: HashSet<String>) -> Vec<Arc<PartialObjectMeta<Secret>>> {
        let name = |secret: &PartialObjectMeta<Secret>| secret.metadata.name.clone().unwrap_or_default();
        let mut shelf = self.shelf.lock();
        let held = shelf.by_digest.values().filter(|slot| Arc::strong_count(slot) > 1);
        in_use.extend(held.filter_map(|slot| slot.get()).flatten().cloned());
        let mut unused = self.secrets.all();
        unused.retain(|secret| !in_use.contains(&name(secret)));
        let was_idle = std::mem::replace(&mut shelf.idle, unused.iter().map(|secret| name(secret)).collect());
        unused.retain(|secret| was_idle.contains(&name(secret)));
        let condemned: HashSet<_> = unused.iter().map(|secret| name(secret)).collect();
        shelf.by_digest.retain(|_, slot| {
            Arc::strong_count(slot) > 1
                || slot.get().is_some_and(|secrets| !secrets.iter().any(|name| condemned.contains(name)))
        });
        unused
    }
}
