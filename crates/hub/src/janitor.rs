//! Removing Deliveries that have done their job, or whose placement has vanished.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use fleetpost_api::ObjectMeta;
use fleetpost_api::delivery::{Delivery, DeliveryState};
use fleetpost_api::reference::Name;
use fleetpost_core::rollout::order::delivery_name;
use fleetpost_runtime::client::api;
use fleetpost_runtime::queue::Outcome;
use fleetpost_runtime::write;

use crate::state::Hub;

const UNDECODABLE_CHECKS: Duration = Duration::from_secs(30);

pub fn is_spent(delivery: &Delivery) -> bool {
    delivery.spec.record.pick.is_none()
        && match delivery.spec.state {
            DeliveryState::Pending | DeliveryState::Present => !delivery.is_in_force(),
            DeliveryState::Withdraw | DeliveryState::Abandon => delivery.answer().is_some_and(|status| status.finished),
        }
}

/// Whether the placement seems to have gone without ordering a withdrawal, as after a partial restore. Removing such
/// a Delivery deletes nothing: the agent keeps the objects and reports them.
pub fn is_stray(hub: &Hub, delivery: &Delivery) -> bool {
    let placement = hub.placements.get(&delivery.spec.placement);
    matches!(delivery.spec.state, DeliveryState::Pending | DeliveryState::Present)
        && placement.is_none_or(|placement| placement.metadata.uid.as_ref() != Some(&delivery.spec.placement_uid))
}

pub async fn reconcile(hub: Arc<Hub>, name: Name) -> Outcome {
    let Some(delivery) = hub.deliveries.get(&name) else { return tend_undecodable(&hub, &name).await };
    if is_spent(&delivery)
        || is_stray(&hub, &delivery)
            && hub.placements.live_uid(&delivery.spec.placement).await?.as_ref() != Some(&delivery.spec.placement_uid)
    {
        // It stays in the cache until the watch shows it gone, which is what wakes those who wait for that.
        write::delete(&api::<Delivery>(&hub.client, name.namespace()), &delivery.metadata).await?;
    }
    Ok(None)
}

/// A placement writes its own undecodable Delivery anew. One that has no placement is removed, which deletes nothing.
async fn tend_undecodable(hub: &Hub, name: &Name) -> Outcome {
    let mut undecodable = hub.deliveries.cache(None).undecodable().into_iter();
    let Some(bad) = undecodable.find(|bad| Name::of(&bad.metadata) == *name) else { return Ok(None) };
    let owns = |placement: &ObjectMeta| {
        delivery_name(&Name::of(placement).name, placement.uid.as_deref().unwrap_or_default()) == name.name
    };
    match hub.placements.all().iter().find(|placement| owns(&placement.metadata)) {
        Some(owner) => hub.queues.placements.add(Name::of(&owner.metadata)),
        None if hub.placements.is_whole() => {
            write::delete(&api::<Delivery>(&hub.client, name.namespace()), &bad.metadata).await?;
        }
        None => {}
    }
    Ok(Some(UNDECODABLE_CHECKS))
}

/// The Secrets of every part that a revision or a Delivery refers to.
pub fn referenced_secrets(hub: &Hub) -> Option<HashSet<String>> {
    let (snapshots, deliveries) = (hub.snapshots.all(), hub.deliveries.all());
    let of_snapshots = snapshots.iter().flat_map(|snapshot| snapshot.spec.parts.iter().chain(&snapshot.spec.overrides));
    let of_deliveries =
        deliveries.iter().flat_map(|delivery| delivery.spec.parts.iter().chain(delivery.spec.upcoming.as_deref()));
    let names: HashSet<_> = of_snapshots.chain(of_deliveries).flat_map(|part| &part.secrets).collect();
    (hub.snapshots.is_whole() && hub.deliveries.is_whole()).then(|| names.into_iter().cloned().collect())
}
