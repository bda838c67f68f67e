//! Watches on the kinds of hub objects that placements select.
//!
//! They hold only names, labels and versions. A placement fetches the objects that it selects.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use fleetpost_api::ObjectMeta;
use fleetpost_api::names::PARTS_NAMESPACE;
use fleetpost_core::select::TOKEN_ANNOTATION;
use fleetpost_runtime::cache::Cache;
use fleetpost_runtime::discovery::ServedKind;
use fleetpost_runtime::watch::Config;
use kube::api::{DynamicObject, PartialObjectMeta};
use parking_lot::Mutex;
use tokio::task::AbortHandle;

use crate::state::Hub;

/// An API server refuses to list a kind for a moment while it sets up its own cache of it.
const FIRST_LISTING_PATIENCE: Duration = Duration::from_secs(10);

pub type Metadata = PartialObjectMeta<DynamicObject>;

pub fn metadata_cache() -> Cache<Metadata> {
    Cache::trimming(|object: &mut Metadata| {
        object.types = None;
        object
            .metadata
            .annotations
            .iter_mut()
            .for_each(|annotations| annotations.retain(|key, _| key == TOKEN_ANNOTATION));
        object.metadata.annotations.take_if(|annotations| annotations.is_empty());
    })
}

/// A set of hub objects in which a placement is interested.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Topic {
    Within { namespace: String },
    Kind { group: String, kind: String, namespace: Option<String>, name: Option<String> },
}

impl Topic {
    pub fn kind(group: &str, kind: &str, namespace: Option<&str>, name: Option<&str>) -> Self {
        let (namespace, name) = (namespace.map(str::to_owned), name.map(str::to_owned));
        Self::Kind { group: group.to_owned(), kind: kind.to_owned(), namespace, name }
    }

    /// Tells the interested placements that an object has changed.
    pub fn publish(hub: &Hub, group: &str, kind: &str, metadata: &ObjectMeta) {
        let namespace = metadata.namespace.as_deref();
        let of_kind = [metadata.name.as_deref(), None].map(|name| Self::kind(group, kind, namespace, name));
        for topic in
            of_kind.into_iter().chain(namespace.map(|namespace| Self::Within { namespace: namespace.to_owned() }))
        {
            hub.subscribers.get(&topic).into_iter().for_each(|placement| hub.reselect(placement));
        }
    }
}

#[derive(Default)]
pub struct Objects(Mutex<HashMap<Arc<ServedKind>, Weak<KindWatch>>>);

/// The watch on one kind. It runs for as long as some placement holds it.
pub struct KindWatch {
    pub kind: Arc<ServedKind>,
    pub cache: Arc<Cache<Metadata>>,
    task: AbortHandle,
    started: Instant,
}

impl Drop for KindWatch {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Objects {
    pub fn watch(&self, hub: &Arc<Hub>, kind: &Arc<ServedKind>) -> Arc<KindWatch> {
        let mut watches = self.0.lock();
        if let Some(watch) = watches.get(kind).and_then(Weak::upgrade) {
            return watch;
        }
        let cache = Arc::new(metadata_cache());
        let api = kind.api(&hub.client, None);
        let is_secret = kind.resource.group.is_empty() && kind.resource.kind == "Secret";
        let config = Config {
            field_selector: is_secret.then(|| format!("metadata.namespace!={PARTS_NAMESPACE}")),
            ..Config::default()
        };
        let (hub, resource, followed) = (Arc::downgrade(hub), kind.resource.clone(), cache.clone());
        let task = tokio::spawn(async move {
            let publish = |metadata: &ObjectMeta| {
                hub.upgrade().map(|hub| Topic::publish(&hub, &resource.group, &resource.kind, metadata))
            };
            followed.follow(api, config, |change| publish(change.metadata).unwrap_or_default()).await;
        });
        let watch =
            Arc::new(KindWatch { kind: kind.clone(), cache, task: task.abort_handle(), started: Instant::now() });
        watches.retain(|_, watch| watch.strong_count() > 0);
        watches.insert(kind.clone(), Arc::downgrade(&watch));
        watch
    }
}

impl KindWatch {
    /// Waits for the first listing, or says why it keeps failing.
    pub async fn listed(&self) -> Result<(), String> {
        while !self.cache.is_listed() {
            self.cache.failure().filter(|_| self.started.elapsed() > FIRST_LISTING_PATIENCE).map_or(Ok(()), Err)?;
            let _ = tokio::time::timeout(Duration::from_millis(100), self.cache.wait_until_listed()).await;
        }
        Ok(())
    }
}
