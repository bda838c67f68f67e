//! The namespaces that a member's Deliveries show it to have, which its report leaves out.
//!
//! Every new placement of a namespace comes this way on each of its clusters, so none may cost a look at the others.

use std::collections::BTreeSet;
use std::sync::Arc;

use dashmap::DashMap;
use fleetpost_api::delivery::Delivery;
use fleetpost_api::names::member_namespace;
use fleetpost_api::reference::Name;
use fleetpost_core::schedule::Cluster;
use fleetpost_runtime::cache::Change;

use crate::coalesce;
use crate::state::Hub;

/// For each member, a namespace and the name of a Delivery that has shown it. The Delivery says whether it still does.
#[derive(Default)]
pub struct Sightings(DashMap<String, BTreeSet<Sighting>>);

type Sighting = (Box<str>, Box<str>);

fn shown(delivery: Option<&Delivery>) -> &[String] {
    delivery.and_then(|delivery| delivery.status.as_ref()).map_or(&[], |status| &status.namespaces)
}

fn still_holds(hub: &Hub, member: &str, (namespace, delivery): &Sighting) -> bool {
    let delivery = hub.deliveries.cache(None).get(Some(&member_namespace(member)), delivery);
    shown(delivery.as_deref()).iter().any(|shown| **shown == **namespace)
}

pub fn note_namespaces(hub: &Hub, change: &Change<'_, Delivery>) {
    let Some((member, name)) = super::owner(change.metadata).zip(change.metadata.name.as_deref()) else { return };
    let (old, new) = (shown(change.old), shown(change.new));
    let mut is_news = old != new;
    for namespace in new {
        let mut sightings = hub.members.sightings.0.entry(member.to_owned()).or_default();
        is_news |= sightings.insert((namespace.as_str().into(), name.into()));
    }
    if is_news {
        old.iter().chain(new).for_each(|namespace| wake_placements_in(hub, namespace));
        super::report_later(hub, member);
    }
}

pub fn wake_placements_in(hub: &Hub, namespace: &str) {
    for placement in hub.placements.within(Some(namespace)) {
        hub.queues.placements.add_after(Name::of(&placement.metadata), coalesce::gathering(100));
    }
}

/// All of a member's. What no longer holds is forgotten.
pub fn placed_on(hub: &Hub, member: &str) -> Vec<String> {
    let mut placed = Vec::new();
    hub.members.sightings.0.remove_if_mut(member, |_, sightings| {
        sightings.retain(|sighting| still_holds(hub, member, sighting));
        placed.extend(sightings.iter().map(|(namespace, _)| namespace.to_string()));
        sightings.is_empty()
    });
    placed
}

/// The cluster as a placement in `namespace` must see it.
pub fn seen_from(hub: &Hub, namespace: &str, cluster: &Arc<Cluster>) -> Arc<Cluster> {
    let is_placed = || {
        hub.members.sightings.0.get(&cluster.name).is_some_and(|sightings| {
            let mut own = sightings.range((namespace.into(), "".into())..).take_while(|it| *it.0 == *namespace);
            own.any(|sighting| still_holds(hub, &cluster.name, sighting))
        })
    };
    match cluster.lacks(namespace) && is_placed() {
        true => Arc::new(Cluster { namespaces: Some(Arc::new([namespace.to_owned()].into())), ..(**cluster).clone() }),
        false => cluster.clone(),
    }
}
