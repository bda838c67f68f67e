//! Watches that outlast errors and undecodable objects.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt::Debug;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use fleetpost_api::{ObjectMeta, Time};
use futures::StreamExt;
use futures::stream::BoxStream;
use kube::api::{ListParams, WatchEvent, WatchParams};
pub use kube::runtime::watcher::Config;
use kube::runtime::watcher::ListSemantic;
use kube::{Api, Resource};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep, timeout_at};

use crate::backoff;
use crate::client::{describe, status_code};
pub use crate::connections::LONG_WATCH_SECONDS;

/// The server is asked to end each watch after so long, which proves the connection at the cost of one request and
/// no listing. The lengths differ, so that agents which connected together do not stay in step.
const WATCH_SECONDS: Range<u32> = 40..50;
/// Bookmarks come once a minute, provided that the server's cache of the kind has moved on since the watch began.
const BOOKMARK_PATIENCE: Duration = Duration::from_secs(65);
/// A watch that has not ended this long after its time is dead.
const MARGIN: Duration = Duration::from_secs(5);
/// etcd counts all that remains for each page, so the pages of a long listing are made larger.
const MOST_PAGES: u32 = 64;
/// A broken connection is likely to be every agent's, so they come back over at least this long.
const RECONNECT_SPREAD: Duration = Duration::from_secs(2);

/// An object, or what is known of one that cannot be decoded. One bad object then fails no list or watch.
#[derive(Clone, Debug)]
pub struct Lenient<K>(pub Result<K, Box<Undecodable>>);

#[derive(Clone, Debug)]
pub struct Undecodable {
    pub metadata: ObjectMeta,
    pub cause: String,
    /// The whole object, for a reader that can make use of some of it.
    pub json: Arc<str>,
}

#[derive(Debug)]
pub enum Event<K> {
    /// A full listing starts. Whatever it does not mention before `Listed` has gone.
    Listing,
    Listed,
    Present(Lenient<K>),
    Deleted(Lenient<K>),
    /// The watch broke, and will start again with a listing.
    Failed {
        code: Option<u16>,
        cause: String,
    },
}

/// The field selector for the objects of one name.
pub fn named(name: &str) -> String {
    format!("metadata.name={}", name.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\="))
}

/// Watches for as long as the stream is polled. Of `config`, only the selectors, the page size, the timeout and the
/// list semantic count.
///
/// Any failure leads to a fresh listing: after a restore from backup, a watch resumed from a resource version that
/// the server has not reached again would stay silent.
pub fn watch<K>(api: Api<Lenient<K>>, config: Config) -> BoxStream<'static, Event<K>>
where
    K: Resource + Clone + Debug + DeserializeOwned + Send + Sync + 'static,
{
    let (phase, version) = (Phase::Resting(Duration::ZERO), String::new());
    let watcher = Watcher { api, config, phase, version, total: 0, failures: 0, expects_bookmarks: true };
    futures::stream::unfold(watcher, |mut watcher| async move { Some((watcher.next().await, watcher)) }).boxed()
}

struct Watcher<K> {
    api: Api<Lenient<K>>,
    config: Config,
    phase: Phase<K>,
    /// The resource version to go on from.
    version: String,
    /// About how many objects the last listing had, if the server said.
    total: u32,
    failures: u32,
    /// A server that has let one fail to come is not asked to prove itself again until it sends another.
    expects_bookmarks: bool,
}

enum Phase<K> {
    Resting(Duration),
    /// What is left of a page, and the token of the next. The first page's is empty.
    Listing(std::vec::IntoIter<Lenient<K>>, Option<String>),
    Opening,
    /// With the time at which the server is to end it.
    Watching(BoxStream<'static, kube::Result<WatchEvent<Lenient<K>>>>, Instant),
}

struct Failure(Option<u16>, String);

impl From<kube::Error> for Failure {
    fn from(error: kube::Error) -> Self {
        Self(status_code(&error), describe(&error))
    }
}

impl<K: Resource + Clone + Debug + DeserializeOwned + Send + Sync + 'static> Watcher<K> {
    async fn next(&mut self) -> Event<K> {
        loop {
            match self.step().await {
                Ok(Some(event)) => return event,
                Ok(None) => {}
                Err(Failure(code, cause)) => {
                    self.failures += 1;
                    self.phase = Phase::Resting(pause(self.failures, code.is_none()));
                    return Event::Failed { code, cause };
                }
            }
        }
    }

    async fn step(&mut self) -> Result<Option<Event<K>>, Failure> {
        let (label_selector, field_selector) = (&self.config.label_selector, &self.config.field_selector);
        let page = |limit, continue_token| {
            let (label_selector, field_selector) = (label_selector.clone(), field_selector.clone());
            ListParams { label_selector, field_selector, limit, continue_token, ..ListParams::default() }
        };
        match &mut self.phase {
            Phase::Resting(pause) => {
                if !pause.is_zero() {
                    sleep(*pause).await;
                }
                self.phase = Phase::Listing(Vec::new().into_iter(), Some(String::new()));
                return Ok(Some(Event::Listing));
            }
            Phase::Listing(objects, token) => {
                if let Some(object) = objects.next() {
                    return Ok(Some(Event::Present(object)));
                }
                let Some(token) = token.take() else {
                    // Not reset outright: a list can succeed every time and its watch be refused every time.
                    (self.phase, self.failures) = (Phase::Opening, self.failures.min(3));
                    return Ok(Some(Event::Listed));
                };
                let is_token = |token: &String| !token.is_empty();
                let limit = self.config.page_size.map(|size| size.max(self.total / MOST_PAGES));
                let mut params = page(limit, Some(token).filter(is_token));
                if self.config.list_semantic == ListSemantic::Any && params.continue_token.is_none() {
                    params = params.match_any();
                }
                let list = self.api.list(&params).await?;
                if params.continue_token.is_none() {
                    self.total =
                        list.metadata.remaining_item_count.and_then(|count| count.try_into().ok()).unwrap_or(0);
                }
                self.version = list.metadata.resource_version.unwrap_or_default();
                self.phase = Phase::Listing(list.items.into_iter(), list.metadata.continue_.filter(is_token));
            }
            Phase::Opening => {
                let seconds = self.config.timeout.unwrap_or_else(|| rand::random_range(WATCH_SECONDS));
                let (label_selector, field_selector) = (label_selector.clone(), field_selector.clone());
                let params = WatchParams { label_selector, field_selector, ..WatchParams::default() }.timeout(seconds);
                let events = self.api.watch(&params, &self.version).await?;
                self.phase = Phase::Watching(events.boxed(), Instant::now() + Duration::from_secs(seconds.into()));
            }
            Phase::Watching(events, end) => {
                let (due, overdue) = (*end, *end + MARGIN);
                let bookmark_due =
                    Some(Instant::now() + BOOKMARK_PATIENCE).filter(|at| self.expects_bookmarks && *at < overdue);
                let next = match timeout_at(bookmark_due.unwrap_or(overdue), events.next()).await {
                    Ok(next) => next.transpose()?,
                    Err(_) if bookmark_due.is_some() => {
                        self.expects_bookmarks = false;
                        self.phase = self.resume(page(Some(1), None)).await?;
                        return Ok(None);
                    }
                    Err(_) => return Err(Failure(None, "the connection has gone silent".into())),
                };
                let (object, event): (_, fn(_) -> _) = match next {
                    Some(WatchEvent::Added(object) | WatchEvent::Modified(object)) => (object, Event::Present),
                    Some(WatchEvent::Deleted(object)) => (object, Event::Deleted),
                    Some(WatchEvent::Error(status)) => return Err(Failure(Some(status.code), status.message)),
                    Some(WatchEvent::Bookmark(bookmark)) => {
                        (self.version, self.expects_bookmarks) = (bookmark.metadata.resource_version, true);
                        return Ok(None);
                    }
                    None => {
                        self.phase = self.after_end(due, page(Some(1), None)).await?;
                        return Ok(None);
                    }
                };
                (self.version, self.failures) = (object.meta().resource_version.clone().unwrap_or_default(), 0);
                return Ok(Some(event(object)));
            }
        }
        Ok(None)
    }

    /// Only a watch that ended on time shows that the server has been the same one throughout.
    async fn after_end(&mut self, due: Instant, probe: ListParams) -> Result<Phase<K>, Failure> {
        let now = Instant::now();
        if now > due + MARGIN {
            // This process has been asleep, and anything may have happened.
            return Ok(Phase::Resting(Duration::ZERO));
        }
        if now + MARGIN > due {
            self.failures = 0;
            return Ok(Phase::Opening);
        }
        // Servers also end the watches of slow readers, which a listing would slow further.
        sleep(pause(1, false)).await;
        self.resume(probe).await
    }

    /// Goes on where the watch left off, unless the server has been restored to before that.
    async fn resume(&mut self, probe: ListParams) -> Result<Phase<K>, Failure> {
        let newest = self.api.list(&probe).await?.metadata.resource_version.unwrap_or_default();
        let is_behind = newest.parse::<u64>().ok() < self.version.parse().ok();
        Ok(if is_behind { Phase::Resting(Duration::ZERO) } else { Phase::Opening })
    }
}

fn pause(failures: u32, disconnected: bool) -> Duration {
    let pause = backoff::delay(failures, Duration::from_millis(200), Duration::from_secs(8));
    if disconnected && failures == 1 { pause + RECONNECT_SPREAD.mul_f64(rand::random()) } else { pause }
}

/// The part of an object that can be read however deeply the rest is nested.
#[derive(Deserialize)]
struct Head {
    metadata: HeadMetadata,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct HeadMetadata {
    name: Option<String>,
    namespace: Option<String>,
    uid: Option<String>,
    resource_version: Option<String>,
    generation: Option<i64>,
    labels: Option<BTreeMap<String, String>>,
    deletion_timestamp: Option<Time>,
}

impl<'de, K: DeserializeOwned> Deserialize<'de> for Lenient<K> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let raw = Box::<RawValue>::deserialize(deserializer)?;
        let error = match serde_json::from_str(raw.get()) {
            Ok(object) => return Ok(Self(Ok(object))),
            Err(error) => error,
        };
        let HeadMetadata { name, namespace, uid, resource_version, generation, labels, deletion_timestamp } =
            serde_json::from_str::<Head>(raw.get()).map_err(serde::de::Error::custom)?.metadata;
        let metadata = ObjectMeta {
            name,
            namespace,
            uid,
            resource_version,
            generation,
            labels,
            deletion_timestamp,
            ..ObjectMeta::default()
        };
        // The API server sends valid JSON, so a syntax error can only be the parser's limit on depth.
        let cause = if error.is_syntax() { "it is nested more than 120 levels deep".into() } else { error.to_string() };
        Ok(Self(Err(Box::new(Undecodable { metadata, cause, json: raw.get().into() }))))
    }
}

impl<K: Resource> Resource for Lenient<K> {
    type DynamicType = K::DynamicType;
    type Scope = K::Scope;

    fn kind(dynamic: &Self::DynamicType) -> Cow<'_, str> {
        K::kind(dynamic)
    }
    fn group(dynamic: &Self::DynamicType) -> Cow<'_, str> {
        K::group(dynamic)
    }
    fn version(dynamic: &Self::DynamicType) -> Cow<'_, str> {
        K::version(dynamic)
    }
    fn plural(dynamic: &Self::DynamicType) -> Cow<'_, str> {
        K::plural(dynamic)
    }
    fn metadata_api() -> bool {
        K::metadata_api()
    }
    fn meta(&self) -> &ObjectMeta {
        self.0.as_ref().map_or_else(|undecodable| &undecodable.metadata, K::meta)
    }
    fn meta_mut(&mut self) -> &mut ObjectMeta {
        self.0.as_mut().map_or_else(|undecodable| &mut undecodable.metadata, K::meta_mut)
    }
}

#[cfg(test)]
mod tests {
    use kube::api::{DynamicObject, WatchEvent};

    use super::*;

    #[test]
    fn a_thousand_clients_that_were_cut_off_together_do_not_return_together() {
        for outage in [0, 1, 5, 60].map(Duration::from_secs) {
            let mut per_tenth = BTreeMap::<u128, u32>::new();
            for _ in 0..1000 {
                let mut attempts = (1..).scan(Duration::ZERO, |at, failures| {
                    *at += pause(failures, true);
                    Some(*at)
                });
                *per_tenth.entry(attempts.find(|at| *at >= outage).unwrap().as_millis() / 100).or_default() += 1;
            }
            assert!(per_tenth.values().all(|count| *count < 200), "after {outage:?}: {per_tenth:?}");
        }
    }

    #[test]
    fn an_object_nested_too_deeply_keeps_its_name() {
        let deep = format!("{}1{}", "[".repeat(5000), "]".repeat(5000));
        let line = format!(r#"{{"type":"ADDED","object":{{"data":{deep},"metadata":{{"name":"deep"}}}}}}"#);
        let WatchEvent::Added(Lenient::<DynamicObject>(Err(undecodable))) = serde_json::from_str(&line).unwrap() else {
            panic!("the object should be undecodable");
        };
        assert_eq!(undecodable.metadata.name.as_deref(), Some("deep"));
        assert!(undecodable.cause.contains("nested"));
    }
}
