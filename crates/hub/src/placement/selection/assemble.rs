//! Turning the objects that were found into parts.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Context;
use fleetpost_api::envelope::Envelope;
use fleetpost_api::names::annotation;
use fleetpost_api::part::{Item, Part};
use fleetpost_api::reference::{EnvelopeKey, Name, ResourceId};
use fleetpost_api::snapshot::GroupKind;
use fleetpost_core::overrides::{self, Frozen};
use fleetpost_core::render::OverridesPart;
use fleetpost_core::revision::{self};
use fleetpost_core::select::{self, Hold, Source};
use fleetpost_core::{part, unwrap};
use fleetpost_runtime::watch::Lenient;
use futures::{StreamExt, TryStreamExt};
use kube::api::DynamicObject;
use serde_json::Value;

use super::find::Found;
use super::{Reader, version_of};
use crate::objects::Topic;
use crate::placement::content::{Content, EnvelopeVersion, Payload, SourcePart};
use crate::state::Hub;

async fn fetch(hub: &Hub, found: &Found) -> anyhow::Result<Result<Value, String>> {
    let api = found.handle.api::<Lenient<DynamicObject>>(&hub.client, found.id.namespace.as_deref());
    Ok(match api.get(&found.id.name).await.with_context(|| format!("reading {}", found.id))?.0 {
        Ok(object) => {
            let mut object = serde_json::to_value(object)?;
            select::strip(&mut object);
            Ok(object)
        }
        Err(undecodable) => Err(undecodable.cause),
    })
}

impl Reader<'_> {
    pub(super) async fn assemble(&mut self, found: Vec<Found>) -> anyhow::Result<Content> {
        let mut content =
            Content { selected: found.iter().map(|found| found.id.clone()).collect(), ..Content::default() };
        content.hold = select::excess(&found);
        if content.hold.is_some() {
            return Ok(content);
        }
        self.sources.versions =
            found.iter().map(|found| (found.id.clone(), version_of(&found.id, &found.metadata))).collect();

        let (envelopes, plain): (Vec<_>, Vec<_>) = found.iter().partition(|found| found.envelope.is_some());
        let items: Vec<_> = self.bodies(&plain).await?.into_iter().map(revision::plain_item).collect();
        let mut outline: Vec<_> =
            items.iter().map(|item| revision::stub(None, item.reach.clone(), &item.manifest)).collect();
        for part in revision::pack(items) {
            content
                .parts
                .extend(self.encode(&part, "The selection").map(|payload| SourcePart { envelope: None, payload }));
        }
        for envelope in envelopes.iter().filter_map(|found| found.envelope.as_deref()) {
            content.parts.extend(self.envelope_part(envelope).await?);
            let Name { namespace, name } = Name::of(&envelope.metadata);
            outline.extend(envelope.entries().map(|entry| {
                let source =
                    EnvelopeKey { namespace: namespace.clone(), name: name.clone(), key: entry.key.to_owned() };
                revision::stub(Some(source), unwrap::reach(envelope), entry.manifest)
            }));
        }

        let kind = |item: &Item| {
            let ResourceId { group, kind, .. } = ResourceId::of(&item.manifest);
            GroupKind { group, kind }
        };
        content.kinds = outline.iter().map(kind).filter(|kind| kind.group.len() + kind.kind.len() <= 320).collect();
        content.objects = Arc::new(outline.iter().map(|item| ResourceId::of(&item.manifest)).collect());
        content.overrides = self.overrides(&outline);
        if !content.overrides.is_empty() {
            let frozen = content.overrides.iter().map(|(frozen, _)| frozen.clone()).collect();
            content.overrides_part = self.encode(&OverridesPart::new(frozen), "The overrides");
        }
        content.outline = self.encode(&Part::new(outline), "The list of objects");
        content.hold = self.hold.take();
        Ok(content)
    }

    fn encode(&mut self, content: &impl serde::Serialize, what: &str) -> Option<Payload> {
        let encoded = part::encode(content)
            .map_err(|error| self.hold(Hold::invalid(format!("{what} cannot be stored: {error}"))));
        Some(Payload::Encoded(Arc::new(encoded.ok()?)))
    }

    /// The stripped objects, fetching only those that have changed.
    async fn bodies(&mut self, objects: &[&Found]) -> anyhow::Result<Vec<Value>> {
        let hub = self.hub;
        let known = &mut self.before.sources.bodies;
        let is_known = |found: &Found| {
            known.get(&found.id).is_some_and(|(version, _)| *version == found.metadata.resource_version)
        };
        let changed: Vec<_> = objects.iter().filter(|found| !is_known(found)).collect();
        let fetches: Vec<_> = changed.iter().map(|found| fetch(hub, found)).collect();
        let fetched: Vec<_> = futures::stream::iter(fetches).buffered(8).try_collect().await?;
        for (found, body) in changed.into_iter().zip(fetched) {
            match body {
                Ok(body) => drop(
                    known.insert(found.id.clone(), (found.metadata.resource_version.clone(), body.to_string().into())),
                ),
                Err(cause) => {
                    self.hold.get_or_insert(Hold::unreadable(format!("{} cannot be read: {cause}", found.id)));
                }
            }
        }
        let held = objects.iter().filter_map(|found| known.get_key_value(&found.id));
        self.sources.bodies.extend(held.clone().map(|(id, body)| (id.clone(), body.clone())));
        Ok(held.map(|(_, (_, body))| serde_json::from_str(body)).collect::<Result<_, _>>()?)
    }

    async fn envelope_part(&mut self, envelope: &Envelope) -> anyhow::Result<Option<SourcePart>> {
        let mut secrets = HashMap::new();
        let mut version = EnvelopeVersion {
            name: Name::of(&envelope.metadata),
            uid: envelope.metadata.uid.clone(),
            generation: envelope.metadata.generation,
            prune: envelope
                .metadata
                .annotations
                .as_ref()
                .and_then(|annotations| annotations.get(annotation::PRUNE))
                .cloned(),
            secrets: Vec::new(),
        };
        for source in unwrap::data_sources(envelope) {
            self.subscribe(Topic::kind("", "Secret", source.namespace(), Some(&source.name)));
            let kind = self.hub.discovery.resolve("", "v1", "Secret").await?;
            let found =
                self.list(&kind, source.namespace(), Some(&source.name)).await.map_err(anyhow::Error::msg)?.pop();
            version.secrets.push(found.as_ref().and_then(|found| found.metadata.resource_version.clone()));
            if let Some(body) = self.bodies(&Vec::from_iter(&found)).await?.pop() {
                secrets.insert(source, body["data"].as_object().cloned().unwrap_or_default());
            }
        }
        let mut unchanged = self.before.content.parts.iter().filter(|part| part.envelope.as_ref() == Some(&version));
        if let Some(part) = unchanged.find(|part| part.payload.is_at_hand(&self.hub.parts)) {
            return Ok(Some(part.clone()));
        }
        let part = Part::new(unwrap::unwrap(envelope, |name| secrets.get(name).cloned()));
        let payload = self.encode(&part, &format!("The envelope {}", version.name));
        Ok(payload.map(|payload| SourcePart { envelope: Some(version), payload }))
    }

    fn overrides(&mut self, outline: &[Item]) -> Vec<(Frozen, Vec<ResourceId>)> {
        let mut candidates = Vec::new();
        for scope in overrides::scopes(outline) {
            candidates.extend(self.hub.overrides.within(scope));
            // Shipping without it could undo what it stands for.
            if let Some(bad) = self
                .hub
                .overrides
                .cache(scope)
                .undecodable()
                .iter()
                .find(|bad| bad.metadata.namespace.as_deref() == scope)
            {
                self.hold(Hold::unreadable(format!(
                    "The override {} cannot be read: {}",
                    Name::of(&bad.metadata),
                    bad.cause
                )));
            }
        }
        overrides::freeze(candidates.iter().map(Arc::as_ref), self.pass_name, outline)
    }
}
