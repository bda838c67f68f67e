//! Matching a placement's selectors, against the hub's caches or against a planned state of the hub.

use std::collections::BTreeMap;
use std::sync::Arc;

use fleetpost_api::ObjectMeta;
use fleetpost_api::discovery::ResolveError;
use fleetpost_api::envelope::Envelope;
use fleetpost_api::placement::{Placement, ResourceSelector, SelectionScope};
use fleetpost_api::reference::ResourceId;

use super::{Hold, is_generated, matches, namespace_for};
use crate::manifest::{self, Identity};
use crate::revision::MOST_OBJECTS;

/// A hub object. `handle` leads its source to the whole of it.
#[derive(Clone, Debug)]
pub struct Found<H> {
    pub id: ResourceId,
    pub handle: H,
    pub metadata: ObjectMeta,
    pub envelope: Option<Arc<Envelope>>,
}

/// Where objects are looked up. What cannot be read is either a hold or an error.
pub trait Source {
    type Kind;
    type Handle;
    type Error;

    /// The selector's kind and whether it is namespaced.
    fn resolve(
        &mut self,
        selector: &ResourceSelector,
    ) -> impl Future<Output = Result<(Self::Kind, bool), ResolveError>>;

    /// The objects of a kind in `namespace`, or only the one that has `name`.
    fn objects(
        &mut self,
        kind: &Self::Kind,
        namespace: Option<&str>,
        name: Option<&str>,
    ) -> impl Future<Output = Result<Vec<Found<Self::Handle>>, Self::Error>>;

    /// The objects of every placeable kind in a namespace.
    fn contents(&mut self, namespace: &str) -> impl Future<Output = Result<Vec<Found<Self::Handle>>, Self::Error>>;

    /// The first hold is the one that counts.
    fn hold(&mut self, hold: Hold);
}

/// The selected objects, in the order in which they are listed and applied.
pub async fn find<S: Source>(source: &mut S, placement: &Placement) -> Result<Vec<Found<S::Handle>>, S::Error> {
    let mut all = BTreeMap::new();
    for index in 0..placement.spec.resource_selectors.len() {
        for found in find_for(source, placement, index).await? {
            let rank = (manifest::tier(&found.id.group, &found.id.kind), Identity::of(&found.id));
            if let Some(twice) = all.insert(rank, found) {
                source.hold(Hold::invalid(format!("{} is selected more than once", twice.id)));
            }
        }
    }
    if all.is_empty() {
        source.hold(Hold::empty(placement));
    }
    Ok(all.into_values().collect())
}

async fn find_for<S: Source>(
    source: &mut S,
    placement: &Placement,
    index: usize,
) -> Result<Vec<Found<S::Handle>>, S::Error> {
    let selector = &placement.spec.resource_selectors[index];
    let Ok((kind, namespaced)) = source.resolve(selector).await.map_err(|error| source.hold(error.into())) else {
        return Ok(Vec::new());
    };
    let Ok(namespace) = namespace_for(placement, selector, namespaced).map_err(|hold| source.hold(hold)) else {
        return Ok(Vec::new());
    };
    let mut found = source.objects(&kind, namespace, selector.name()).await?;
    found.retain(|found| matches(selector, &found.metadata));
    if let Some(name) = selector.name().filter(|_| found.is_empty()) {
        let missing = ResourceId {
            kind: selector.kind.clone(),
            namespace: namespace.map(str::to_owned),
            name: name.to_owned(),
            ..Default::default()
        };
        source.hold(Hold::missing(placement, index, &missing));
    }
    if selector.is_namespace() && selector.selection_scope == SelectionScope::NamespaceWithResources {
        for namespace in found.iter().map(|namespace| namespace.id.name.clone()).collect::<Vec<_>>() {
            let contents = source.contents(&namespace).await?;
            found.extend(contents.into_iter().filter(|found| found.metadata.deletion_timestamp.is_none()));
        }
    }
    let services: Vec<_> =
        found.iter().filter(|found| found.id.kind == "Service").map(|service| service.id.clone()).collect();
    found.retain(|Found { id, metadata, .. }| {
        let has_service =
            |name: &str| services.iter().any(|service| service.name == name && service.namespace == id.namespace);
        !is_generated(&id.group, &id.kind, metadata, has_service)
    });
    Ok(found)
}

/// The hold on a selection that has too many objects.
pub fn excess<H>(found: &[Found<H>]) -> Option<Hold> {
    let objects: usize =
        found.iter().map(|found| found.envelope.as_ref().map_or(1, |envelope| envelope.entries().count())).sum();
    (objects > MOST_OBJECTS)
        .then(|| Hold::invalid(format!("{objects} objects are selected, and the limit is {MOST_OBJECTS}")))
}
