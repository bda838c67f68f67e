//! Copies of status: a placement's into its namespace, and placed objects' onto their hub originals.

use std::collections::HashMap;

use fleetpost_api::condition::whole_seconds;
use fleetpost_api::delivery::ObjectState;
use fleetpost_api::names::label;
use fleetpost_api::placement::{Placement, ReportBackDestination, StatusReportingScope};
use fleetpost_api::placement_status::{PlacementStatus, StatusMirror};
use fleetpost_api::reference::{ResourceId, is_owned_by};
use fleetpost_core::digest;
use fleetpost_core::fold::cluster;
use kube::api::{DynamicObject, PostParams};

use super::Pass;
use super::revisions::owned;

/// The digest of the status last copied onto each hub object.
#[derive(Default)]
pub struct Memo(HashMap<ResourceId, String>);

impl Pass<'_> {
    /// The namespaces that get a copy of the status, if the placement asks for that.
    pub(super) fn mirror_namespaces(&self) -> Option<Vec<String>> {
        let asked = self.name.namespace.is_none()
            && self.placement.spec.status_reporting_scope == StatusReportingScope::NamespaceAccessible;
        let namespaces = self.content().selected.iter().filter(|id| id.group.is_empty() && id.kind == "Namespace");
        asked.then(|| namespaces.map(|namespace| namespace.name.clone()).collect())
    }

    pub(super) async fn mirror_status(
        &self,
        namespaces: Option<Vec<String>>,
        status: &PlacementStatus,
        digest: &str,
    ) -> kube::Result<()> {
        let Some(namespaces) = namespaces else { return Ok(()) };
        let (mirrors, name) = (&self.hub.mirrors, &self.name.name);
        let existing = mirrors.cache(None).group(name);
        for namespace in &namespaces {
            let old = existing.iter().find(|mirror| mirror.metadata.namespace.as_ref() == Some(namespace));
            if old.is_none_or(|old| {
                old.source_status.digest != digest || !is_owned_by(&old.metadata, &self.placement.metadata)
            }) {
                let mut mirror = owned::<StatusMirror, Placement>(
                    &self.placement,
                    Some(namespace),
                    name,
                    &[(label::PARENT_PLACEMENT, name)],
                );
                mirror.metadata.resource_version = old.and_then(|old| old.metadata.resource_version.clone());
                (mirror.source_status, mirror.last_updated_time) = (status.clone(), Some(whole_seconds(self.now)));
                mirrors.save(&mirror).await?;
            }
        }
        for left in existing.iter().filter(|mirror| {
            !mirror.metadata.namespace.as_ref().is_some_and(|namespace| namespaces.contains(namespace))
        }) {
            mirrors.delete(&left.metadata).await?;
        }
        Ok(())
    }

    /// Copies the status of each plain object from the one picked cluster onto the hub's object.
    pub(super) async fn mirror_object_status(&mut self) -> anyhow::Result<()> {
        let mut picked = self.seats.iter().filter(|seat| seat.pick.is_some());
        let asked = self.placement.spec.strategy.mirror_destination() == Some(ReportBackDestination::OriginalResource);
        let (Some(seat), None, true) = (picked.next(), picked.next(), asked) else { return Ok(()) };
        let (hub, content) = (self.hub, &self.memo.selection.content);
        let is_current = seat.is_up_to_date() && self.is_current(seat.revision());
        // The agent's word is taken only for objects that the placement selects.
        let objects = cluster::answer(seat).into_iter().flat_map(|status| &status.objects);
        for object in objects
            .filter(|object| is_current && object.source.is_none() && content.selected.contains(&object.resource))
        {
            let Some(mut status) = object.mirrored_status.clone() else { continue };
            let (id, seen) = (&object.resource, digest::short(&(&status, seat.revision())));
            let kind = hub.discovery.resolve_object(id).await?;
            if !kind.has_status || self.memo.mirrored.0.get(id) == Some(&seen) {
                continue;
            }
            let api = kind.api::<DynamicObject>(&hub.client, id.namespace.as_deref());
            let mut original = api.get(&id.name).await?;
            // The two copies count generations apart. The hub's has been observed once the member's is available.
            if let Some(observed) = status.get_mut("observedGeneration") {
                let behind = i64::from(object.state != ObjectState::Available);
                *observed = original.metadata.generation.map(|generation| generation - behind).into();
            }
            if original.data["status"] != status {
                original.data["status"] = status;
                api.replace_subresource("status", &id.name, &PostParams::default(), &original).await?;
            }
            self.memo.mirrored.0.insert(id.clone(), seen);
        }
        Ok(())
    }
}
