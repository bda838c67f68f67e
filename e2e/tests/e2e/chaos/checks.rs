//! Comparing a fleet with what its users want.

use std::collections::BTreeMap;

use fleetpost_e2e::*;

use super::world::{EDITION, ENVELOPES, KINDS, NAMESPACE, PLACEMENTS, ROAMING, World, manifest, path};

/// The metadata of objects by name.
pub type Holdings = BTreeMap<String, Value>;

/// The objects on a member whose names start with `prefix`; nothing if its API server is down.
fn try_holdings(member: &Cluster, prefix: &str) -> Option<Holdings> {
    let mut holdings = Holdings::new();
    for kind in KINDS {
        let listed = block_on(member.rest.list(kind, NAMESPACE, "")).ok()?.into_iter();
        holdings
            .extend(listed.map(|object| (text(&object["metadata"]["name"]).to_owned(), object["metadata"].clone())));
    }
    holdings.retain(|name, _| name.starts_with(prefix));
    Some(holdings)
}

pub fn holdings(member: &Cluster, prefix: &str) -> Holdings {
    eventually("the member to answer", || try_holdings(member, prefix), Option::is_some).unwrap()
}

/// The UID of each placed object, for each member.
pub fn uids(fleet: &Fleet) -> Vec<BTreeMap<String, Value>> {
    let of =
        |member| holdings(member, "object-").into_iter().map(|(name, found)| (name, found["uid"].clone())).collect();
    fleet.members.iter().map(of).collect()
}

/// Puts someone else's objects beside ours. Half of them copy our labels and annotations, as operators' children do.
pub fn plant_foreign_objects(member: &Cluster) -> Holdings {
    let ours = holdings(member, "object-").into_values().next().unwrap();
    for kind in &KINDS[..3] {
        member.apply(manifest(kind, &format!("foreign-{}", kind.to_lowercase()), 0));
        let mut copy = manifest(kind, &format!("foreign-copy-{}", kind.to_lowercase()), 0);
        copy["metadata"]["labels"] = ours["labels"].clone();
        copy["metadata"]["annotations"] = ours["annotations"].clone();
        member.apply(copy);
    }
    holdings(member, "foreign-")
}

/// Fails if an envelope is Ready while a member lacks some of it. Returns whether there was anything to check.
pub fn assert_green_is_true(fleet: &Fleet, world: &World, index: usize) -> bool {
    let (envelope, placement) = ENVELOPES[index];
    // An envelope's generation says nothing of a change to its placement's clusters.
    let stored = block_on(fleet.hub.rest.get(envelope.0, &path(envelope))).unwrap_or_default();
    if placement == ROAMING || !is_true(&stored, "Ready") {
        return false;
    }
    for member in &fleet.members {
        let Some(held) = try_holdings(member, "object-") else { continue };
        for (name, edition) in world.contents(index) {
            let found = held.get(&name).map(|found| text(&found["annotations"][EDITION]));
            assert_eq!(found, Some(&*edition), "{envelope:?} is Ready, but not {name} on {}", member.name);
        }
    }
    true
}

/// Every way in which members or statuses differ from what is wanted.
fn differences(fleet: &Fleet, world: &World) -> Vec<String> {
    let mut found = Vec::new();
    let stored = |object: (&'static str, _)| block_on(fleet.hub.rest.get(object.0, &path(object))).unwrap_or_default();
    for object in PLACEMENTS.into_iter().chain(ENVELOPES.map(|(envelope, _)| envelope)) {
        let stored = stored(object);
        if !is_true(&stored, "Ready") {
            found.push(format!("{object:?} is not Ready: {}", condition(&stored, "Ready")));
        }
    }
    if !found.is_empty() {
        return found;
    }
    for (index, (envelope, placement)) in ENVELOPES.into_iter().enumerate() {
        let (status, clusters) = (&stored(envelope)["status"]["manifests"], world.clusters_of(placement).len());
        let is_counted = |key: &String| ["clusters", "applied", "available"].iter().all(|n| status[key][n] == clusters);
        let keys = &world.keys[index];
        if status.as_object().is_none_or(|status| status.len() != keys.len()) || !keys.keys().all(is_counted) {
            found.push(format!("{envelope:?} should count {clusters} clusters for each of {keys:?}: {status}"));
        }
    }
    for (number, member) in (1..).zip(&fleet.members) {
        let mut wanted = world.wanted_on(number);
        for (name, held) in holdings(member, "object-") {
            let (is, should) = (text(&held["annotations"][EDITION]), wanted.remove(&name));
            if should.as_deref() != Some(is) {
                found.push(format!("{name} on {} is edition {is}, and should be {should:?}", member.name));
            }
        }
        found.extend(wanted.keys().map(|name| format!("{name} is missing on {}", member.name)));
    }
    found
}

/// Waits until each member holds exactly what is wanted, and every status says so.
#[track_caller]
pub fn converge(fleet: &Fleet, world: &World) {
    eventually("the fleet to hold what is wanted", || differences(fleet, world), Vec::is_empty);
}

/// The names of the objects that a member's agent has deleted since `mark`, its own records aside.
pub fn deletions(fleet: &Fleet, member: &Cluster, mark: Mark) -> Vec<String> {
    let is_deletion = |write: &Request| write.verb.starts_with("delete") && write.namespace != "fleet-system";
    fleet.writes(member, mark).into_iter().filter(is_deletion).map(|write| write.name).collect()
}
