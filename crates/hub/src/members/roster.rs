//! The member clusters as placements see them.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use fleetpost_api::placement::Placement;
use fleetpost_core::rollout::failover::Hearing;
use fleetpost_core::schedule::Cluster;
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;

use super::namespaces::{seen_from, wake_placements_in};
use crate::state::Hub;

#[derive(Clone, Debug, PartialEq)]
pub struct Presence {
    pub cluster: Arc<Cluster>,
    pub silent_since: Option<Timestamp>,
    pub patience: SignedDuration,
    pub is_emptying: bool,
}

/// Every member that has a namespace to deliver into.
#[derive(Default)]
pub struct Roster {
    pub members: BTreeMap<String, Presence>,
    clusters: Vec<Arc<Cluster>>,
}

impl Roster {
    /// In order of name, for scheduling a placement of `namespace`.
    pub fn clusters(&self, hub: &Hub, namespace: Option<&str>) -> Cow<'_, [Arc<Cluster>]> {
        match namespace {
            Some(namespace) => self.clusters.iter().map(|cluster| seen_from(hub, namespace, cluster)).collect(),
            None => Cow::Borrowed(&self.clusters),
        }
    }
}

pub struct Register(Mutex<Entries>);

struct Entries {
    members: BTreeMap<String, Presence>,
    /// Copied when it is next read, so that a thousand joins do not make a thousand copies.
    shared: Option<Arc<Roster>>,
    listening_since: Timestamp,
}

impl Default for Register {
    fn default() -> Self {
        Self(Mutex::new(Entries { members: BTreeMap::new(), shared: None, listening_since: Timestamp::now() }))
    }
}

impl Register {
    pub fn read(&self) -> Arc<Roster> {
        let mut entries = self.0.lock();
        let Entries { members, shared, .. } = &mut *entries;
        let copy = || {
            Arc::new(Roster {
                clusters: members.values().map(|member| member.cluster.clone()).collect(),
                members: members.clone(),
            })
        };
        shared.get_or_insert_with(copy).clone()
    }

    pub fn is_heard(&self, name: &str) -> bool {
        self.0.lock().members.get(name).is_some_and(|member| member.silent_since.is_none())
    }

    /// Callers ask again every second or so while a cluster is silent, which is how a break in hearing is noticed.
    pub fn hearing(&self, hub: &Hub, now: Timestamp) -> Hearing {
        let mut entries = self.0.lock();
        let is_overdue = |name: &str, member: &Presence| {
            member.silent_since.is_some()
                || hub.members.heartbeats.get(name).is_some_and(|heard| now > *heard + member.patience / 2)
        };
        let joined = || entries.members.iter().filter(|(name, _)| hub.members.heartbeats.contains_key(*name));
        let overdue = joined().filter(|(name, member)| is_overdue(name, member)).count();
        let mut hearing = Hearing { members: joined().count(), overdue, listening_since: entries.listening_since };
        if hearing.most_are_silent() || hub.members.leases.failure().is_some() {
            (hearing.listening_since, entries.listening_since) = (now, now);
        }
        hearing
    }
}

/// Records a member, or its absence, and wakes the placements to which the difference matters.
pub fn enter(hub: &Hub, name: &str, new: Option<Presence>) {
    let old = {
        let mut entries = hub.members.roster.0.lock();
        if entries.members.get(name) == new.as_ref() {
            return;
        }
        entries.shared = None;
        match &new {
            Some(new) => entries.members.insert(name.to_owned(), new.clone()),
            None => entries.members.remove(name),
        }
    };
    let Some((old, new)) = old.zip(new).filter(|(old, new)| old.silent_since == new.silent_since) else {
        return hub.wake_placements(|_| true);
    };
    let (old, new) = (&old.cluster, &new.cluster);
    let for_all = (&old.labels, &old.taints, &old.ineligible) != (&new.labels, &new.taints, &new.ineligible);
    let (namespaces, properties) = (old.namespaces != new.namespaces, old.properties != new.properties);
    if let Some((old, new)) = old.namespaces.as_ref().zip(new.namespaces.as_ref()).filter(|_| !for_all && !properties) {
        return old.symmetric_difference(new).for_each(|namespace| wake_placements_in(hub, namespace));
    }
    hub.wake_placements(|placement| {
        for_all || namespaces && placement.metadata.namespace.is_some() || properties && requires_properties(placement)
    });
}

fn requires_properties(placement: &Placement) -> bool {
    let required = placement.spec.policy.cluster_affinity().and_then(|affinity| affinity.required.as_ref());
    required.is_some_and(|required| required.cluster_selector_terms.iter().any(|term| term.property_selector.is_some()))
}
