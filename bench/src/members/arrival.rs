//! Timing by watching the members.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use fleetpost_sandbox::Rest;
use futures::TryStreamExt;
use futures::future::try_join_all;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{ListParams, WatchEvent, WatchParams};
use kube::core::PartialObjectMeta;
use kube::{Api, ResourceExt};
use tokio::task::JoinHandle;

use crate::manifests::STAMP;

/// The time from the start of `action` until each member has had `count` ConfigMaps written with `stamp`.
pub async fn time(
    members: &[Rest],
    stamp: &str,
    count: usize,
    action: impl Future<Output = Result<()>>,
) -> Result<Duration> {
    let watches = try_join_all(members.iter().map(|member| watch(member, stamp.to_owned(), count))).await?;
    let start = Instant::now();
    action.await?;
    let mut last = start;
    for watch in watches {
        last = last.max(watch.await??);
    }
    Ok(last - start)
}

async fn watch(member: &Rest, stamp: String, count: usize) -> Result<JoinHandle<Result<Instant>>> {
    let api = Api::<PartialObjectMeta<ConfigMap>>::all(member.client());
    let mut version = api.list(&ListParams::default().limit(1)).await?.metadata.resource_version.unwrap_or_default();
    let mut events = Box::pin(api.watch(&WatchParams::default(), &version).await?);
    let arrivals = async move {
        let mut arrived = HashSet::new();
        while arrived.len() < count {
            match events.try_next().await? {
                Some(WatchEvent::Added(object) | WatchEvent::Modified(object)) => {
                    version = object.resource_version().unwrap_or_default();
                    if object.annotations().get(STAMP) == Some(&stamp) {
                        arrived.insert((object.metadata.namespace, object.metadata.name));
                    }
                }
                Some(WatchEvent::Error(status)) => return Err(kube::Error::Api(status).into()),
                Some(_) => {}
                // An API server hangs up on a watcher that falls behind.
                None => events = Box::pin(api.watch(&WatchParams::default(), &version).await?),
            }
        }
        Ok(Instant::now())
    };
    let limited = tokio::time::timeout(Duration::from_secs(300), arrivals);
    Ok(tokio::spawn(async move { limited.await.with_context(|| format!("{count} ConfigMaps did not all arrive"))? }))
}
