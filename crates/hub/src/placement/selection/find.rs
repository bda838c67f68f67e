//! Looking up selected objects in the caches.

use std::sync::Arc;

use fleetpost_api::ObjectMeta;
use fleetpost_api::placement::ResourceSelector;
use fleetpost_api::reference::ResourceId;
use fleetpost_core::select::{self, Hold, Source};
use fleetpost_runtime::cache::Cache;
use fleetpost_runtime::discovery::{ResolveError, ServedKind};
use kube::Resource;

use super::Reader;
use crate::objects::Topic;

/// A hub object, as far as the caches know it.
pub type Found = select::Found<Arc<ServedKind>>;

/// The objects of a cache that are in `namespace` and, if one is given, have `name`.
fn lookup<K: Resource>(cache: &Cache<K>, namespace: Option<&str>, name: Option<&str>) -> Vec<Arc<K>> {
    name.map_or_else(
        || cache.group(namespace.unwrap_or_default()),
        |name| cache.get(namespace, name).into_iter().collect(),
    )
}

impl Source for Reader<'_> {
    type Kind = Arc<ServedKind>;
    type Handle = Arc<ServedKind>;
    type Error = anyhow::Error;

    async fn resolve(&mut self, selector: &ResourceSelector) -> Result<(Self::Kind, bool), ResolveError> {
        let resolved = self.hub.discovery.resolve(&selector.group, &selector.version, &selector.kind).await;
        self.retry |= resolved.is_err();
        resolved.map(|kind| (kind.clone(), kind.namespaced))
    }

    async fn objects(
        &mut self,
        kind: &Self::Kind,
        namespace: Option<&str>,
        name: Option<&str>,
    ) -> anyhow::Result<Vec<Found>> {
        let resource = &kind.resource;
        self.subscribe(Topic::kind(&resource.group, &resource.kind, namespace, name));
        Ok(self.list(kind, namespace, name).await.unwrap_or_else(|cause| {
            self.hold_and_retry(unlisted(kind, &cause));
            Vec::new()
        }))
    }

    fn hold(&mut self, hold: Hold) {
        self.hold.get_or_insert(hold);
    }

    /// Everything in a namespace. A kind that cannot be read holds the placement only if it has delivered that kind.
    async fn contents(&mut self, namespace: &str) -> anyhow::Result<Vec<Found>> {
        self.subscribe(Topic::Within { namespace: namespace.to_owned() });
        let kinds = self.hub.catalogue.kinds().await?;
        if let Some(lost) = self.delivered.iter().find(|kind| kinds.doubtful.contains(&kind.group)) {
            self.hold(Hold::unreadable(format!("The hub's discovery of the group {} is incomplete", lost.group)));
        }
        // Started together, so that their first listings overlap.
        let _started: Vec<_> = kinds
            .namespaced
            .iter()
            .filter(|kind| !is_envelope(kind))
            .map(|kind| self.hub.objects.watch(self.hub, kind))
            .collect();
        let mut found = Vec::new();
        for kind in &kinds.namespaced {
            let resource = &kind.resource;
            match self.list(kind, Some(namespace), None).await {
                Ok(objects) => found.extend(objects),
                Err(cause)
                    if self.delivered.iter().any(|kind| kind.group == resource.group && kind.kind == resource.kind) =>
                {
                    self.hold_and_retry(unlisted(kind, &cause));
                }
                Err(_) => {}
            }
        }
        Ok(found)
    }
}

impl Reader<'_> {
    /// The one place where objects of any kind are looked up.
    pub(super) async fn list(
        &mut self,
        kind: &Arc<ServedKind>,
        namespace: Option<&str>,
        name: Option<&str>,
    ) -> Result<Vec<Found>, String> {
        let resource = &kind.resource;
        let found = |metadata: &ObjectMeta, envelope| Found {
            id: ResourceId {
                group: resource.group.clone(),
                version: resource.version.clone(),
                kind: resource.kind.clone(),
                namespace: metadata.namespace.clone(),
                name: metadata.name.clone().unwrap_or_default(),
            },
            handle: kind.clone(),
            metadata: metadata.clone(),
            envelope,
        };
        let (objects, undecodable) = if is_envelope(kind) {
            let cache = self.hub.envelopes.cache(namespace);
            (
                lookup(cache, namespace, name)
                    .into_iter()
                    .map(|envelope| found(&envelope.metadata, Some(envelope.clone())))
                    .collect(),
                cache.undecodable(),
            )
        } else if resource.group.is_empty() && resource.kind == "Namespace" {
            let cache = &self.hub.members.access.namespaces;
            (
                lookup(cache, None, name).iter().map(|namespace| found(&namespace.metadata, None)).collect(),
                cache.undecodable(),
            )
        } else {
            let watch = self.hub.objects.watch(self.hub, kind);
            if !self.sources.watches.iter().any(|held| Arc::ptr_eq(held, &watch)) {
                self.sources.watches.push(watch.clone());
            }
            watch.listed().await?;
            (
                lookup(&watch.cache, namespace, name).iter().map(|object| found(&object.metadata, None)).collect(),
                watch.cache.undecodable(),
            )
        };
        let concerned = |metadata: &ObjectMeta| {
            metadata.namespace.as_deref() == namespace && name.is_none_or(|name| metadata.name.as_deref() == Some(name))
        };
        if let Some(bad) = undecodable.iter().find(|bad| concerned(&bad.metadata)) {
            self.hold(Hold::unreadable(format!("{} cannot be read: {}", found(&bad.metadata, None).id, bad.cause)));
        }
        Ok(objects)
    }
}

fn unlisted(kind: &ServedKind, cause: &str) -> Hold {
    Hold::unreadable(format!("{} objects cannot be listed on the hub: {cause}", kind.resource.kind))
}

fn is_envelope(kind: &ServedKind) -> bool {
    select::is_envelope(&kind.resource.group, &kind.resource.kind)
}
