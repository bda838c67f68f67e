//! What a placement would select on the future hub.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use fleetpost_api::overrides::Override;
use fleetpost_api::part::Item;
use fleetpost_api::placement::{Placement, ResourceSelector};
use fleetpost_api::reference::{Name, ResourceId};
use fleetpost_core::overrides::{self, Frozen};
use fleetpost_core::select::{self, Found, Hold, Source};
use fleetpost_core::{pack, revision, unwrap};
use fleetpost_runtime::discovery::{ResolveError, ServedKind};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;

use super::future::{FutureHub, REQUESTS_AT_ONCE, as_placed, decode};

/// All that a revision is made of.
#[derive(Default, PartialEq)]
pub struct Selection {
    pub items: Vec<Item>,
    pub overrides: Vec<Frozen>,
}

struct Reader<'a> {
    hub: &'a FutureHub,
    hold: Option<Hold>,
}

fn found(object: Value) -> Result<Found<Value>> {
    let id = ResourceId::of(&object);
    let envelope = select::is_envelope(&id.group, &id.kind).then(|| decode(&object)).transpose()?;
    Ok(Found { id, metadata: decode(&object["metadata"])?, envelope, handle: object })
}

impl Source for Reader<'_> {
    type Kind = Arc<ServedKind>;
    type Handle = Value;
    type Error = anyhow::Error;

    async fn resolve(&mut self, selector: &ResourceSelector) -> Result<(Self::Kind, bool), ResolveError> {
        let (kind, _) = self.hub.api.resolve(&selector.into()).await?;
        Ok((kind.clone(), kind.namespaced))
    }

    async fn objects(
        &mut self,
        kind: &Self::Kind,
        namespace: Option<&str>,
        name: Option<&str>,
    ) -> Result<Vec<Found<Value>>> {
        self.hub.list(kind, namespace, name).await?.into_iter().map(found).collect()
    }

    async fn contents(&mut self, namespace: &str) -> Result<Vec<Found<Value>>> {
        let hub = self.hub;
        let mut kinds = hub.api.discovery.catalogue().await?.kinds;
        for edit in hub.edits.values().filter(|edit| edit.id.namespace.as_deref() == Some(namespace)) {
            if !kinds.iter().any(|kind| (&kind.resource.group, &kind.resource.kind) == (&edit.id.group, &edit.id.kind))
            {
                kinds.push(Arc::unwrap_or_clone(hub.api.resolve(&(&edit.id).into()).await?.0));
            }
        }
        kinds.retain(|kind| {
            kind.namespaced && kind.watchable && select::is_placeable_kind(&kind.resource.group, &kind.resource.kind)
        });
        let lists = stream::iter(&kinds).map(|kind| hub.list(kind, Some(namespace), None)).buffered(REQUESTS_AT_ONCE);
        lists.try_concat().await?.into_iter().map(found).collect()
    }

    fn hold(&mut self, hold: Hold) {
        self.hold.get_or_insert(hold);
    }
}

/// The selection, and why it would not become a revision.
pub async fn select(hub: &FutureHub, placement: &Placement) -> Result<(Selection, Option<Hold>)> {
    let mut reader = Reader { hub, hold: None };
    let found = select::find(&mut reader, placement).await?;
    let plain = found.iter().filter(|found| found.envelope.is_none());
    let mut items: Vec<_> = plain.map(|found| revision::plain_item(as_placed(&found.handle))).collect();
    for envelope in found.iter().filter_map(|found| found.envelope.as_deref()) {
        let mut secrets = HashMap::new();
        for source in unwrap::data_sources(envelope) {
            if let Some(mut secret) = hub.get("Secret", source.namespace(), &source.name).await? {
                secrets.insert(source, pack::take_values(&mut secret).map_err(anyhow::Error::msg)?);
            }
        }
        items.extend(unwrap::unwrap(envelope, |name| secrets.get(name).cloned()));
    }
    let frozen = overrides::freeze(hub.all::<Override>().await?.iter(), &Name::of(&placement.metadata), &items);
    let overrides = frozen.into_iter().map(|(frozen, _)| frozen).collect();
    Ok((Selection { items, overrides }, select::excess(&found).or(reader.hold)))
}
