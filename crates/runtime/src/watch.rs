//! Watches that outlast errors and undecodable objects.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt::Debug;
use std::time::Duration;

use fleetpost_api::{ObjectMeta, Time};
use futures::StreamExt;
use futures::stream::BoxStream;
pub use kube::runtime::watcher::Config;
use kube::runtime::watcher::{self, watcher};
use kube::{Api, Resource};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::backoff;
use crate::client::describe;

/// The server ends each watch after this long, and kube gives up on one that stays open and quiet 5 s past it.
const WATCH_SECONDS: u32 = 290;

/// An object, or what is known of one that cannot be decoded. One bad object then fails no list or watch.
#[derive(Clone, Debug)]
pub struct Lenient<K>(pub Result<K, Box<Undecodable>>);

#[derive(Clone, Debug)]
pub struct Undecodable {
    pub metadata: ObjectMeta,
    pub cause: String,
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

/// Watches for as long as the stream is polled.
///
/// Any error leads to a fresh listing: after a restore from backup, a watch resumed from a resource version that
/// the server has not reached again would stay silent.
pub fn watch<K>(api: Api<Lenient<K>>, config: Config) -> BoxStream<'static, Event<K>>
where
    K: Resource + Clone + Debug + DeserializeOwned + Send + Sync + 'static,
{
    let config = Config { timeout: config.timeout.or(Some(WATCH_SECONDS)), ..config };
    let start = move || watcher(api.clone(), config.clone()).boxed();
    futures::stream::unfold((start, None, 0), |(start, events, mut failures)| async move {
        let mut events = match events {
            Some(events) => events,
            None => {
                if failures > 0 {
                    tokio::time::sleep(backoff::delay(failures, Duration::from_millis(200), Duration::from_secs(8)))
                        .await;
                }
                start()
            }
        };
        let event = match events.next().await? {
            Ok(watcher::Event::Init) => Event::Listing,
            Ok(watcher::Event::InitApply(object)) => Event::Present(object),
            Ok(watcher::Event::InitDone) => {
                // Not reset outright: a list can succeed every time and its watch be refused every time.
                failures = failures.min(3);
                Event::Listed
            }
            Ok(watcher::Event::Apply(object)) => {
                failures = 0;
                Event::Present(object)
            }
            Ok(watcher::Event::Delete(object)) => Event::Deleted(object),
            Err(error) => return Some((failure(&error), (start, None, failures + 1))),
        };
        Some((event, (start, Some(events), failures)))
    })
    .boxed()
}

fn failure<K>(error: &watcher::Error) -> Event<K> {
    use watcher::Error::{InitialListFailed, NoResourceVersion, WatchError, WatchFailed, WatchStartFailed};
    let (code, cause) = match error {
        InitialListFailed(error) | WatchStartFailed(error) | WatchFailed(error) => {
            (crate::client::status_code(error), describe(error))
        }
        WatchError(status) => (Some(status.code), status.message.clone()),
        NoResourceVersion => (None, error.to_string()),
    };
    Event::Failed { code, cause }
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
        Ok(Self(Err(Box::new(Undecodable { metadata, cause }))))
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
