//! What a cluster would see change, given the objects that it has been sent and those that it would be sent.

mod diff;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fleetpost_api::names::SYSTEM_NAMESPACE;
use fleetpost_api::part::{Item, Reach};
use fleetpost_api::reference::{EnvelopeKey, ResourceId};
use serde::Serialize;
use serde_json::Value;

pub use self::diff::{Differ, mask};
use crate::known::Known;
use crate::manifest::{self, Identity, Prune};
use crate::member::desired::Desired;
use crate::member::planner::holds_data;
use crate::overrides::{self, Frozen, OverrideError};
use crate::schedule::Cluster;

/// An item as an agent would read it.
#[derive(Debug)]
pub struct Object {
    pub id: ResourceId,
    desired: Desired,
    /// Why its key fails.
    fault: Option<String>,
}

pub type Objects = Vec<Arc<Object>>;

impl Object {
    pub fn new(item: Item, known: &Known) -> Arc<Self> {
        let (id, fault) = match known.check(&item) {
            Ok(id) => (id, None),
            Err(fault) => {
                let mut id = ResourceId::of(&item.manifest);
                if let Reach::Namespace(own) = &item.reach {
                    id.namespace.get_or_insert_with(|| own.clone());
                }
                (id, Some(fault.message))
            }
        };
        Arc::new(Self { id, desired: Desired::new(item), fault })
    }

    pub fn source(&self) -> Option<&EnvelopeKey> {
        self.desired.source.as_ref()
    }

    /// What the agent sends to the member's API server.
    pub fn manifest(&self) -> Value {
        let mut manifest = self.desired.manifest(None);
        if let Some(namespace) = &self.id.namespace {
            manifest["metadata"]["namespace"] = namespace.as_str().into();
        }
        manifest
    }
}

/// A revision's content. What no override selects is prepared once for all clusters.
#[derive(Debug, Default)]
pub struct Content {
    shared: Objects,
    touched: Vec<Item>,
    overrides: Vec<Frozen>,
}

impl Content {
    pub fn new(items: Vec<Item>, overrides: Vec<Frozen>, known: &Known) -> Self {
        let is_touched = |item: &Item| overrides.iter().any(|frozen| overrides::selects(frozen, item));
        let (touched, shared): (Vec<_>, Vec<_>) = items.into_iter().partition(is_touched);
        Self { shared: shared.into_iter().map(|item| Object::new(item, known)).collect(), touched, overrides }
    }

    /// Equal for clusters that it renders alike.
    pub fn signature(&self, cluster: &Cluster) -> String {
        overrides::signature(&self.overrides, cluster)
    }

    pub fn render(&self, cluster: &Cluster, known: &Known) -> Result<Objects, OverrideError> {
        let mut objects = self.shared.clone();
        for item in &self.touched {
            objects.extend(overrides::apply(&self.overrides, item, cluster)?.map(|item| Object::new(item, known)));
        }
        objects.sort_by_cached_key(|object| (manifest::tier(&object.id.group, &object.id.kind), object.id.clone()));
        Ok(objects)
    }
}

/// Why each object's key would fail, if it would.
pub fn faults(objects: &[Arc<Object>]) -> Vec<Option<String>> {
    let mut faults: Vec<_> = objects.iter().map(|object| object.fault.clone()).collect();
    let sound = objects.iter().enumerate().filter(|(_, object)| object.fault.is_none());
    for (index, fault) in manifest::duplicates(sound.map(|(index, object)| (index, object.source(), &object.id))) {
        faults[index] = Some(fault.message);
    }
    faults
}

/// The gravest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Delete,
    Fail,
    /// The placement drops the object, and the member keeps it.
    Keep,
    Update,
    Create,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Change {
    pub action: Action,
    pub object: ResourceId,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<EnvelopeKey>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    /// Unified, with the values of Secrets masked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub diff: Option<Arc<str>>,
}

impl Change {
    pub fn new(action: Action, object: ResourceId) -> Self {
        Self { action, object, source: None, note: None, diff: None }
    }

    fn of(action: Action, object: &Object) -> Self {
        Self { source: object.source().cloned(), ..Self::new(action, object.id.clone()) }
    }

    /// Turns a deletion into its opposite.
    pub fn spare(&mut self, why: &str) {
        if self.action == Action::Delete {
            (self.action, self.note) = (Action::Keep, Some(why.to_owned()));
        }
    }
}

pub fn compare(before: &[Arc<Object>], after: &[Arc<Object>], differ: &mut Differ) -> Vec<Change> {
    let named = before.iter().filter(|old| !old.id.name.is_empty() && !old.id.kind.is_empty());
    let had: BTreeMap<_, _> = named.map(|old| (Identity::of(&old.id), &**old)).collect();
    let (mut changes, mut wanted, mut failing) = (Vec::new(), BTreeSet::new(), BTreeSet::new());
    for (new, fault) in after.iter().zip(faults(after)) {
        let identity = Identity::of(&new.id);
        match (had.get(&identity), fault) {
            (_, Some(fault)) => {
                failing.extend(new.source());
                changes.push(Change { note: Some(fault), ..Change::of(Action::Fail, new) });
            }
            (Some(old), None) if old.fault.is_none() && old.desired.digest == new.desired.digest => {}
            (old, None) => {
                let action = if old.is_some() { Action::Update } else { Action::Create };
                changes.push(Change { diff: Some(differ.diff(old.copied(), new)), ..Change::of(action, new) });
            }
        }
        wanted.insert(identity);
    }
    // What a failing key delivered before stays.
    let dropped =
        had.iter().filter(|(id, old)| !wanted.contains(id) && old.source().is_none_or(|key| !failing.contains(key)));
    changes.extend(dropped.map(|(identity, old)| removal(identity, old)));
    changes
}

/// Only the member knows whether the object was adopted, or what a Namespace or a CRD holds.
fn removal(identity: &Identity, object: &Object) -> Change {
    let (action, note) = match object.desired.directives.prune {
        Some(Prune::Disabled) => (Action::Keep, Some("it has prune: disabled")),
        _ if identity.is_namespace() && identity.name == SYSTEM_NAMESPACE => (Action::Keep, Some("the agent needs it")),
        None if holds_data(identity) => (Action::Keep, Some("it holds data")),
        Some(Prune::Enabled) => (Action::Delete, Some("with all that it holds, since it has prune: enabled")),
        None if identity.is_namespace() || identity.is_definition() => {
            (Action::Delete, Some("unless it holds anyone else's objects"))
        }
        None => (Action::Delete, None),
    };
    Change { note: note.map(str::to_owned), ..Change::of(action, object) }
}

/// Changes that the same clusters would see.
#[derive(Debug, PartialEq, Serialize)]
pub struct Group {
    pub clusters: Vec<String>,
    pub changes: Vec<Change>,
}

/// Says each change once, however many clusters it is for. The group with the gravest change comes first.
pub fn group(by_cluster: BTreeMap<String, Vec<Change>>) -> Vec<Group> {
    let mut by_change = BTreeMap::<_, Vec<_>>::new();
    for (cluster, changes) in by_cluster {
        changes.into_iter().for_each(|change| by_change.entry(change).or_default().push(cluster.clone()));
    }
    let mut by_clusters = BTreeMap::<_, Vec<_>>::new();
    by_change.into_iter().for_each(|(change, clusters)| by_clusters.entry(clusters).or_default().push(change));
    let mut groups: Vec<_> = by_clusters.into_iter().map(|(clusters, changes)| Group { clusters, changes }).collect();
    groups.sort_by_key(|group| (group.changes[0].action, std::cmp::Reverse(group.clusters.len())));
    groups
}
