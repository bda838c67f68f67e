//! Answering a request to make sure that a placement's status is about the content as it is now.
//!
//! An edit of a selected object leaves the placement's generation alone, so nothing else tells a caller that a Ready
//! is newer than its edit.

use std::collections::BTreeSet;

use fleetpost_api::envelope::Envelope;
use fleetpost_api::kinds::FleetObject;
use fleetpost_api::overrides::Override;
use fleetpost_runtime::cache::Cache;
use fleetpost_runtime::client::{describe, scoped};
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Namespace;
use kube::Resource;
use kube::api::{ApiResource, ListParams};

use super::{Pass, RETRY, Sources};
use crate::objects::{Metadata, Topic};
use crate::state::Hub;

const CATCH_UP: SignedDuration = SignedDuration::from_millis(200);

#[derive(Default)]
pub struct Memo {
    answered: Option<String>,
    retry_at: Timestamp,
}

impl Pass<'_> {
    /// The last request that the content is known to be newer than.
    pub(in crate::placement) fn answered_recheck(&self) -> Option<String> {
        let stored = || self.placement.status.as_ref()?.last_handled_recheck.clone();
        self.memo.selection.recheck.answered.clone().or_else(stored)
    }

    pub(in crate::placement) async fn recheck(&mut self) -> anyhow::Result<()> {
        let asked = self.placement.requested_recheck().map(str::to_owned);
        if asked.is_none() || asked == self.answered_recheck() {
            return Ok(());
        }
        if self.memo.selection.recheck.retry_at <= self.now {
            let checked = self.memo.selection.sources.topics.clone();
            let pause = match are_current(self.hub, &self.memo.selection.sources).await {
                Ok(true) => {
                    self.hub.stale.insert(self.name.clone());
                    self.select().await?;
                    // The new content may rest on more, such as another Secret, which is then checked in its turn.
                    if self.memo.selection.sources.topics.is_subset(&checked) {
                        self.memo.selection.recheck.answered = asked;
                        // A revision that is cut later would let the last one's failure pass for the answer.
                        self.memo.revisions.pace.settled();
                        return Ok(());
                    }
                    SignedDuration::ZERO
                }
                Ok(false) => CATCH_UP,
                Err(error) => {
                    tracing::warn!(placement = %self.name, cause = describe(&error), "cannot recheck a selection");
                    RETRY
                }
            };
            self.memo.selection.recheck.retry_at = Timestamp::now() + pause;
        }
        self.wake(self.memo.selection.recheck.retry_at);
        Ok(())
    }
}

/// Whether the caches have caught up with the API server on all that a selection was read from.
async fn are_current(hub: &Hub, sources: &Sources) -> kube::Result<bool> {
    let mut checks = Vec::new();
    let mut scopes = BTreeSet::from([None]);
    for topic in &sources.topics {
        let (namespace, name) = match topic {
            Topic::Within { namespace } => (Some(namespace.as_str()), None),
            Topic::Kind { namespace, name, .. } => (namespace.as_deref(), name.as_deref()),
        };
        let covers = |resource: &ApiResource, namespaced: bool| match topic {
            Topic::Within { .. } => namespaced,
            Topic::Kind { group, kind, .. } => (group, kind) == (&resource.group, &resource.kind),
        };
        scopes.insert(namespace);
        let envelopes = ApiResource::erase::<Envelope>(&Envelope::kind_in(namespace));
        if covers(&envelopes, namespace.is_some()) {
            checks.push(is_current(hub, hub.envelopes.cache(namespace), envelopes, namespace, name));
        }
        let namespaces = ApiResource::erase::<Namespace>(&());
        if covers(&namespaces, false) {
            checks.push(is_current(hub, &hub.members.access.namespaces, namespaces, None, name));
        }
        for watch in &sources.watches {
            if watch.cache.is_listed() && covers(&watch.kind.resource, watch.kind.namespaced) {
                checks.push(is_current(hub, &watch.cache, watch.kind.resource.clone(), namespace, name));
            }
        }
    }
    for scope in scopes {
        let overrides = ApiResource::erase::<Override>(&Override::kind_in(scope));
        checks.push(is_current(hub, hub.overrides.cache(scope), overrides, scope, None));
    }
    futures::stream::iter(checks).buffer_unordered(8).try_all(std::future::ready).await
}

fn is_current<'a, K: Resource + Send + Sync>(
    hub: &Hub,
    cache: &'a Cache<K>,
    resource: ApiResource,
    namespace: Option<&'a str>,
    name: Option<&'a str>,
) -> BoxFuture<'a, kube::Result<bool>> {
    let api = scoped::<Metadata>(&hub.client, namespace, &resource);
    let params = ListParams { field_selector: name.map(fleetpost_runtime::watch::named), ..ListParams::default() };
    async move { Ok(cache.has_seen(&api.list(&params).await?, namespace, name)) }.boxed()
}
