//! What the status of a placement and of its envelopes can tell, for those who may not read Deliveries.

use std::collections::BTreeMap;
use std::sync::Arc;

use fleetpost_api::envelope::{Envelope, KeyStatus};
use fleetpost_api::placement_status::{ClusterStatus, PlacedObject, PlacementStatus};
use fleetpost_api::reference::Name;
use fleetpost_core::fold::outcome::CLUSTER_SILENT;
use fleetpost_core::rollout::progress::NOT_AVAILABLE_YET;
use fleetpost_core::select::is_envelope;

use super::grid::{Cell, Column, Grid, Key, Objects, State};

const NOT_REPORTED: &str = "NotReported";

/// The selected objects, with envelopes opened.
pub fn objects(status: &PlacementStatus, envelopes: &[Arc<Envelope>]) -> Objects {
    let selected = status.selected_resources.iter().map(|object| &object.resource);
    let plain = selected.filter(|id| !is_envelope(&id.group, &id.kind)).map(|id| (Key::name_of_plain(id), id.clone()));
    let wrapped = keys(envelopes).into_iter().map(|(name, key)| (name, key.resource.clone().unwrap_or_default()));
    plain.chain(wrapped).collect()
}

fn keys(envelopes: &[Arc<Envelope>]) -> BTreeMap<String, &KeyStatus> {
    let mut keys = BTreeMap::new();
    for envelope in envelopes {
        let name = Name::of(&envelope.metadata);
        let status = envelope.status.iter().filter(|status| status.observed_generation == envelope.metadata.generation);
        keys.extend(
            status.flat_map(|status| &status.manifests).map(|(key, status)| (Key::name_in(&name, key), status)),
        );
    }
    keys
}

/// Why the cluster has not been sent the revision, if it has not.
pub fn unsent(entry: &ClusterStatus) -> Option<Cell> {
    let last = entry.conditions.last().filter(|last| last.status != "True")?;
    let state = match last.type_.as_str() {
        "RolloutStarted" => State::Waiting,
        "Overridden" => State::Failed,
        _ => return None,
    };
    Some(Cell::new(state, &last.reason, &last.message))
}

/// What the conditions say of an object that is in none of the entry's lists.
fn unlisted(entry: &ClusterStatus) -> Cell {
    let untold = || Cell::new(State::Unknown, NOT_REPORTED, "the placement's status does not tell this key's health");
    let Some(last) = entry.conditions.last() else { return untold() };
    match (last.type_.as_str(), last.status.as_str()) {
        ("Available", "True") if last.reason == "AllWorkAreAvailable" => Cell::new(State::Available, "", ""),
        ("DiffReported", "True") if entry.diffed_placements.is_empty() => Cell::new(State::Matches, "", ""),
        ("WorkSynchronized", _) => Cell::new(State::Failed, &last.reason, &last.message),
        (_, "Unknown") => Cell::new(State::Unknown, &last.reason, &last.message),
        _ => untold(),
    }
}

/// Nothing, unless the revision has been rolled back.
pub fn available_on_last_good(status: &PlacementStatus) -> Option<u32> {
    let failed = status.failure.as_ref()?.revision;
    let is_back = |entry: &&ClusterStatus| revision(entry) != Some(failed) && unlisted(entry).state.is_sound();
    let entries = &status.placement_statuses;
    // Those that are left out are in no more trouble than the last that is listed.
    let omitted = entries.last().filter(is_back).and(status.omitted_clusters).unwrap_or_default();
    Some(omitted.saturating_add(entries.iter().filter(is_back).count() as u32))
}

fn revision(entry: &ClusterStatus) -> Option<i64> {
    entry.observed_resource_index.as_deref()?.parse().ok()
}

fn column(entry: &ClusterStatus, objects: &mut Objects) -> Column {
    let revision = revision(entry);
    if let Some(cell) = unsent(entry) {
        return Column::new(&entry.cluster_name, revision, cell);
    }
    let mut column = Column::new(&entry.cluster_name, revision, unlisted(entry));
    let mut name = |PlacedObject { resource, envelope }: &PlacedObject| {
        let name = envelope.as_ref().map_or_else(
            || Key::name_of_plain(resource),
            |source| Key::name_in(&Name::new(source.namespace.as_deref(), &source.name), &source.key),
        );
        objects.entry(name.clone()).or_insert_with(|| resource.clone());
        name
    };
    for failed in &entry.failed_placements {
        let Some(condition) = &failed.condition else { continue };
        let state = if condition.reason == NOT_AVAILABLE_YET { State::Progressing } else { State::Failed };
        column.keys.insert(name(&failed.object), Cell::new(state, &condition.reason, &condition.message));
    }
    let drifted = entry.drifted_placements.iter().map(|drifted| (&drifted.object, &drifted.observed_drifts));
    let diffed = entry.diffed_placements.iter().map(|diffed| (&diffed.object, &diffed.observed_diffs));
    for (object, fields) in drifted.chain(diffed) {
        column.keys.entry(name(object)).or_insert_with(|| column.other_keys.clone()).differ(fields);
    }
    column
}

pub fn grid(status: &PlacementStatus, envelopes: &[Arc<Envelope>]) -> Grid {
    let (mut objects, keys) = (objects(status, envelopes), keys(envelopes));
    let mut columns: Vec<_> = status.placement_statuses.iter().map(|entry| column(entry, &mut objects)).collect();
    for (name, key) in &keys {
        // The envelope may have been edited since the revision that the placement reports on.
        for column in
            columns.iter_mut().filter(|column| key.available == 0 && column.cell(name).state == State::Available)
        {
            let message = "the cluster is available, but is not known to hold this generation of the key";
            column.keys.insert(name.clone(), Cell::new(State::Unknown, "OtherGeneration", message));
        }
        let is_accounted_for = key.clusters > 0 && key.available as usize + key.problems.len() == key.clusters as usize;
        for column in columns.iter_mut().filter(|column| column.cell(name).state == State::Unknown) {
            let cell = match key.problems.iter().find(|problem| problem.cluster == column.name) {
                Some(problem) if problem.reason == CLUSTER_SILENT => {
                    column.other_keys = Cell::new(State::Silent, &problem.reason, &problem.message);
                    continue;
                }
                Some(problem) => Cell::new(State::Unknown, &problem.reason, &problem.message),
                None if is_accounted_for && column.other_keys.reason == NOT_REPORTED => {
                    Cell::new(State::Available, "", "")
                }
                None => continue,
            };
            column.keys.insert(name.clone(), cell);
        }
    }
    let mut grid = Grid::new(status, objects, columns);
    // An envelope counts exactly, where the placement lists only some clusters.
    for key in grid.keys.iter_mut().filter(|_| status.omitted_clusters.is_some()) {
        if let Some(exact) = keys.get(&key.name) {
            (key.clusters, key.available, key.failed) = (exact.clusters, exact.available, exact.failed);
        }
    }
    grid
}
