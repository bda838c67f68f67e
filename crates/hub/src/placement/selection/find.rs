//! Matching selectors against the caches.

use std::collections::BTreeMap;
use std::sync::Arc;

use fleetpost_api::ObjectMeta;
use fleetpost_api::envelope::Envelope;
use fleetpost_api::placement::{ResourceSelector, SelectionScope};
use fleetpost_api::reference::ResourceId;
use fleetpost_core::manifest::{self, Identity};
use fleetpost_core::select::{self, Hold};
use fleetpost_runtime::cache::Cache;
use fleetpost_runtime::discovery::{ResolveError, ServedKind};
use kube::Resource;

use super::Reader;
use crate::objects::Topic;

/// A hub object, as far as the caches know it.
pub struct Found {
    pub id: ResourceId,
    pub kind: Arc<ServedKind>,
    pub metadata: ObjectMeta,
    pub envelope: Option<Arc<Envelope>>,
}

/// The objects of a cache that are in `namespace` and, if one is given, have `name`.
fn lookup<K: Resource>(cache: &Cache<K>, namespace: Option<&str>, name: Option<&str>) -> Vec<Arc<K>> {
    name.map_or_else(
        || cache.group(namespace.unwrap_or_default()),
        |name| cache.get(namespace, name).into_iter().collect(),
    )
}

impl Reader<'_> {
    /// The selected objects, in the order in which they are listed and applied.
    pub(super) async fn find(&mut self) -> anyhow::Result<Vec<Found>> {
        let mut all = BTreeMap::new();
        for (index, selector) in self.placement.spec.resource_selectors.iter().enumerate() {
            for found in self.find_for(index, selector).await? {
                let rank = (manifest::tier(&found.id.group, &found.id.kind), Identity::of(&found.id));
                if let Some(twice) = all.insert(rank, found) {
                    self.hold(Hold::invalid(format!("{} is selected more than once", twice.id)));
                }
            }
        }
        if all.is_empty() {
            self.hold(Hold::empty(self.placement));
        }
        Ok(all.into_values().collect())
    }

    async fn find_for(&mut self, index: usize, selector: &ResourceSelector) -> anyhow::Result<Vec<Found>> {
        let kind = match self.hub.discovery.resolve(&selector.group, &selector.version, &selector.kind).await {
            Ok(kind) => kind,
            Err(error) => {
                let unknown = matches!(error, ResolveError::UnknownKind { .. });
                self.hold_and_retry(if unknown {
                    Hold::invalid(error.to_string())
                } else {
                    Hold::unreadable(error.to_string())
                });
                return Ok(Vec::new());
            }
        };
        let namespace = match select::namespace_for(self.placement, selector, kind.namespaced) {
            Ok(namespace) => namespace,
            Err(hold) => {
                self.hold(hold);
                return Ok(Vec::new());
            }
        };
        self.subscribe(Topic::kind(&selector.group, &selector.kind, namespace, selector.name()));
        let mut found = self.list(&kind, namespace, selector.name()).await.unwrap_or_else(|cause| {
            self.hold_and_retry(Hold::unreadable(format!(
                "{} objects cannot be listed on the hub: {cause}",
                selector.kind
            )));
            Vec::new()
        });
        found.retain(|found| select::matches(selector, &found.metadata));
        if let Some(name) = selector.name().filter(|_| found.is_empty()) {
            let missing = ResourceId {
                kind: selector.kind.clone(),
                namespace: namespace.map(str::to_owned),
                name: name.to_owned(),
                ..Default::default()
            };
            self.hold(Hold::missing(self.placement, index, &missing));
        }
        if selector.is_namespace() && selector.selection_scope == SelectionScope::NamespaceWithResources {
            for namespace in found.iter().map(|namespace| namespace.id.name.clone()).collect::<Vec<_>>() {
                found.extend(self.contents(&namespace).await?);
            }
        }
        let services: Vec<_> =
            found.iter().filter(|found| found.id.kind == "Service").map(|service| service.id.clone()).collect();
        found.retain(|Found { id, metadata, .. }| {
            let has_service =
                |name: &str| services.iter().any(|service| service.name == name && service.namespace == id.namespace);
            !select::is_generated(&id.group, &id.kind, metadata, has_service)
        });
        Ok(found)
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
                Ok(objects) => {
                    found.extend(objects.into_iter().filter(|found| found.metadata.deletion_timestamp.is_none()))
                }
                Err(cause)
                    if self.delivered.iter().any(|kind| kind.group == resource.group && kind.kind == resource.kind) =>
                {
                    self.hold_and_retry(Hold::unreadable(format!(
                        "{} objects cannot be listed on the hub: {cause}",
                        resource.kind
                    )));
                }
                Err(_) => {}
            }
        }
        Ok(found)
    }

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
            kind: kind.clone(),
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

fn is_envelope(kind: &ServedKind) -> bool {
    select::is_envelope(&kind.resource.group, &kind.resource.kind)
}
