//! Reading the hub through watches that start when they are first needed, so that a second look costs no request.

use std::any::Any;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use fleetpost_api::kinds::{FleetObject, Kind};
use fleetpost_api::placement::Placement;
use fleetpost_api::reference::Name;
use fleetpost_runtime::cache::Cache;
use fleetpost_runtime::client::scoped;
use fleetpost_runtime::watch::{Config, named};
use kube::Client;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::AbortHandle;
use tokio::time::{sleep, timeout};

use super::refusal;

/// A watch that nobody has looked at for this long is ended.
const IDLE: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Query {
    kind: &'static Kind,
    /// Absent for all of them.
    namespace: Option<String>,
    name: Option<String>,
    labels: Option<String>,
}

impl Query {
    pub fn everywhere(kind: &'static Kind) -> Self {
        Self { kind, namespace: None, name: None, labels: None }
    }

    /// The objects of the twin that lives in `namespace`.
    pub fn within<K: FleetObject>(namespace: Option<&str>) -> Self {
        Self { namespace: namespace.map(str::to_owned), ..Self::everywhere(K::kind_in(namespace)) }
    }

    pub fn named(self, name: &str) -> Self {
        Self { name: Some(name.to_owned()), ..self }
    }

    pub fn labelled(self, key: &str, value: &str) -> Self {
        Self { labels: Some(format!("{key}={value}")), ..self }
    }
}

pub struct Reader {
    pub client: Client,
    /// Whether answers are to stay current, which those of a broken watch are not.
    is_live: bool,
    feeds: Mutex<HashMap<Query, Feed>>,
    changed: Arc<Notify>,
}

struct Feed {
    cache: Arc<dyn Any + Send + Sync>,
    task: AbortHandle,
    used_at: Instant,
}

impl Drop for Feed {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Reader {
    pub fn once(client: Client) -> Self {
        Self { client, is_live: false, feeds: Mutex::default(), changed: Arc::default() }
    }

    pub fn live(client: Client) -> Self {
        Self { is_live: true, ..Self::once(client) }
    }

    /// In order of namespace and name.
    pub async fn list<K: FleetObject>(&self, query: Query) -> Result<Vec<Arc<K>>> {
        let plural = query.kind.plural;
        let cache = self.cache::<K>(query).context("a watch was started for another type")?;
        // A failure is announced by nothing.
        while !cache.is_listed() && cache.failure().is_none() {
            let _ = timeout(Duration::from_millis(20), cache.wait_until_listed()).await;
        }
        match cache.failure().filter(|_| self.is_live || !cache.is_listed()) {
            Some(cause) => Err(anyhow!("cannot read {plural}: {cause}")),
            None => Ok(cache.all()),
        }
    }

    pub async fn placement(&self, name: &Name) -> Result<Arc<Placement>> {
        let found = self.list(Query::within::<Placement>(name.namespace()).named(&name.name)).await;
        let mut found = found.map_err(|error| refusal::hinted::<Placement>(name, error))?;
        found.pop().ok_or_else(|| refusal::missing::<Placement>(name))
    }

    /// Returns soon after anything that was read has changed, and now and then regardless, since a watch may have broken.
    pub async fn changed(&self) {
        let _ = timeout(Duration::from_secs(1), self.changed.notified()).await;
        sleep(Duration::from_millis(20)).await;
    }

    pub fn end_idle_watches(&self) {
        self.feeds.lock().retain(|_, feed| feed.used_at.elapsed() < IDLE);
    }

    fn cache<K: FleetObject>(&self, query: Query) -> Option<Arc<Cache<K>>> {
        let mut feeds = self.feeds.lock();
        let feed = feeds.entry(query).or_insert_with_key(|query| self.follow::<K>(query));
        feed.used_at = Instant::now();
        feed.cache.clone().downcast().ok()
    }

    fn follow<K: FleetObject>(&self, query: &Query) -> Feed {
        let api = scoped(&self.client, query.namespace.as_deref(), &query.kind);
        let mut config = Config {
            field_selector: query.name.as_deref().map(named),
            label_selector: query.labels.clone(),
            page_size: None,
            ..Config::default()
        };
        // What spans the fleet comes from the API server's cache. Otherwise it may decode every Delivery to find a few.
        if query.namespace.is_none() && (query.kind.namespaced || query.name.is_none() && query.labels.is_none()) {
            config = config.any_semantic();
        }
        let cache = Arc::new(Cache::<K>::default());
        let (followed, changed) = (cache.clone(), self.changed.clone());
        let task = tokio::spawn(async move { followed.follow(api, config, |_| changed.notify_one()).await });
        Feed { cache, task: task.abort_handle(), used_at: Instant::now() }
    }
}
