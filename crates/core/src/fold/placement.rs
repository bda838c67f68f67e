//! A placement's whole status, within a cap on its size.

use fleetpost_api::Time;
use fleetpost_api::condition::{Conditions, Truth, whole_seconds};
use fleetpost_api::kinds::FleetObject;
use fleetpost_api::placement::Placement;
use fleetpost_api::placement_status::{ClusterStatus, PlacedObject, PlacementStatus};
use fleetpost_api::reference::ResourceId;
use jiff::Timestamp;

use super::cluster::{self, Link, Nuance};
use super::summary::Situation;
use crate::rollout::course::Driver;
use crate::rollout::{Seat, Wait};
use crate::select::INVALID_SELECTORS;
use crate::windows::Closed;
use crate::{digest, text};

/// The API server's time for a write grows with its size, so a sound cluster is listed only while that is cheap.
const BYTES_FOR_SOUND_CLUSTERS: usize = 32 << 10;
const BYTES_FOR_ALL_CLUSTERS: usize = 256 << 10;
const BYTES_FOR_ONE_CLUSTER: usize = 64 << 10;
const MOST_RESOURCES_LISTED: usize = 500;

/// `mirrored` is whether the status has a namespace to be copied into, if the placement asks for that.
pub fn status(
    situation: Situation<'_>,
    selected: &[ResourceId],
    mirrored: Option<bool>,
    now: Timestamp,
) -> PlacementStatus {
    let Situation { placement, schedule, course, .. } = situation;
    let generation = placement.metadata.generation;
    let kind = Placement::kind_in(placement.metadata.namespace.as_deref()).name;
    let mut conditions =
        Conditions::new(placement.status.as_ref().map_or(&[], |status| &status.conditions), generation, now);
    situation.verdict().write(&mut conditions);

    let scheduled = format!("{kind}Scheduled");
    match situation.hold {
        Some(hold) if hold.reason == INVALID_SELECTORS => conditions.set(&scheduled, false, hold.reason, &hold.message),
        _ if schedule.fulfilled => conditions.set(&scheduled, true, "SchedulingPolicyFulfilled", &schedule.message),
        _ => conditions.set(&scheduled, false, "SchedulingPolicyUnfulfilled", &schedule.message),
    };
    chain(situation, kind, &mut conditions);
    if let Some(mirrored) = mirrored {
        let (reason, message) =
            if mirrored { ("StatusSyncSucceeded", "") } else { ("StatusSyncFailed", "No namespace is selected") };
        conditions.set(&format!("{kind}StatusSynced"), mirrored, reason, message);
    }

    let shared = !situation.style().external || situation.picked().all(|seat| seat.revision() == course.revision);
    let revision = course.revision.filter(|_| shared);
    let selected =
        if revision.is_some() && (situation.is_current || !situation.style().external) { selected } else { &[] };
    let placement_statuses =
        clusters(situation, &placement.metadata.creation_timestamp.clone().unwrap_or(Time(Timestamp::UNIX_EPOCH)));
    let omitted = |count: usize| (count > 0).then_some(count as u32);
    let opening = |seat: &Seat| match seat.wait {
        Some(Wait::Window(Closed::Until(opens))) => Some(opens),
        _ => None,
    };
    PlacementStatus {
        observed_generation: generation,
        observed_resource_index: revision.map(|revision| revision.to_string()),
        conditions: conditions.finish(),
        clusters: situation.counts(),
        selected_resources: (selected.iter().take(MOST_RESOURCES_LISTED))
            .map(|resource| PlacedObject { resource: resource.clone(), envelope: None })
            .collect(),
        omitted_resources: omitted(selected.len().saturating_sub(MOST_RESOURCES_LISTED)),
        omitted_clusters: omitted(situation.picked().count() - placement_statuses.len()),
        placement_statuses,
        rejected_clusters: schedule.rejections.clone(),
        failure: situation.failure.cloned(),
        next_window: situation.seats.iter().filter_map(opening).min().map(whole_seconds),
        last_handled_recheck: None,
        digest: String::new(),
    }
}

/// KubeFleet's fleet-wide conditions, up to the first that is not true.
fn chain(situation: Situation<'_>, kind: &str, conditions: &mut Conditions<'_>) {
    let style = situation.style();
    if situation.picked().next().is_none() {
        return;
    }
    // Every cluster may be healthy, but not on the content that the placement selects.
    let stale = situation.obstacle().is_some() || !situation.is_current && situation.course.driver == Driver::Rolling;
    if stale {
        let reason = Link::RolloutStarted.reasons(Truth::False, Nuance::default()).1;
        conditions.set(&format!("{kind}RolloutStarted"), false, reason, situation.verdict().message);
        return;
    }
    let broken: Vec<_> =
        situation.picked().filter_map(|seat| Some((cluster::broken_link(seat, style)?, seat))).collect();
    let first = broken.iter().map(|((link, truth), _)| (*link, *truth == Truth::False)).min();
    let nuance = situation.picked().map(Nuance::of).fold(Nuance::default(), |all, one| Nuance {
        overridden: all.overridden || one.overridden,
        untracked: all.untracked || one.untracked,
    });
    for &link in Link::chain(style.report_diff) {
        let type_ = format!("{kind}{link:?}");
        let Some((_, is_false)) = first.filter(|(first, _)| *first == link) else {
            conditions.set(&type_, true, link.reasons(Truth::True, nuance).1, "");
            continue;
        };
        let truth = if is_false { Truth::False } else { Truth::Unknown };
        let clusters = broken.iter().filter(|(at, _)| *at == (link, truth)).map(|(_, seat)| seat.name());
        conditions.set(&type_, truth, link.reasons(truth, nuance).1, format!("On {}", text::list(clusters)));
        break;
    }
}

/// As many clusters as fit, those in trouble first. If that is all of them, they are in order of name.
fn clusters(situation: Situation<'_>, born: &Time) -> Vec<ClusterStatus> {
    let style = situation.style();
    let urgency = |seat: &&Seat| match cluster::broken_link(seat, style) {
        _ if seat.has_failed() => 0,
        Some((Link::Overridden | Link::WorkSynchronized, _)) => 0,
        _ if seat.is_silent() => 1,
        _ if cluster::answer(seat).is_some_and(|status| {
            status.objects.iter().any(|object| object.drift.is_some() || object.diff.is_some())
        }) =>
        {
            2
        }
        Some(_) => 3,
        None => 4,
    };
    let mut seats: Vec<_> = situation.picked().collect();
    seats.sort_by_cached_key(urgency);
    let (mut listed, mut bytes) = (Vec::new(), 0);
    for seat in &seats {
        let mut entry = cluster::status(seat, style, situation.placement.metadata.generation, born);
        bytes += shrink(&mut entry);
        if bytes > if urgency(seat) < 3 { BYTES_FOR_ALL_CLUSTERS } else { BYTES_FOR_SOUND_CLUSTERS } {
            return listed;
        }
        listed.push(entry);
    }
    listed.sort_by(|a, b| a.cluster_name.cmp(&b.cluster_name));
    listed
}

/// Halves the entry's lists until it fits, and returns its size.
fn shrink(entry: &mut ClusterStatus) -> usize {
    loop {
        let bytes = digest::to_json(entry).len();
        let lengths = [entry.failed_placements.len(), entry.drifted_placements.len(), entry.diffed_placements.len()];
        let half = lengths.into_iter().max().unwrap_or_default() / 2;
        if bytes <= BYTES_FOR_ONE_CLUSTER || lengths == [0; 3] {
            return bytes;
        }
        entry.failed_placements.truncate(half);
        entry.drifted_placements.truncate(half);
        entry.diffed_placements.truncate(half);
    }
}

/// Replaces the long lists of a status by a digest of the whole, which is all that a cache needs of them.
pub fn condense(status: &mut PlacementStatus) {
    status.digest = digest::short(status);
    (status.placement_statuses, status.selected_resources, status.rejected_clusters) = Default::default();
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::super::summary::tests::{answered, with_situation};
    use super::*;
    use crate::rollout::limits::Limits;

    fn folded(seats: &[Seat]) -> PlacementStatus {
        with_situation(seats, &Limits::default(), |situation| status(situation, &[], None, Timestamp::UNIX_EPOCH))
    }

    #[test]
    fn five_thousand_clusters_fit_with_exact_counts_and_trouble_first() {
        let seat = |number| {
            let mut seat = answered(if number % 4 == 3 { "new failed" } else { "new" });
            Arc::make_mut(&mut seat.cluster).name = format!("cluster-{number:04}");
            seat
        };
        let status = folded(&(0..5000).map(seat).collect::<Vec<_>>());
        assert!(digest::to_json(&status).len() < 300 << 10);
        assert_eq!((status.clusters.picked, status.clusters.available, status.clusters.failed), (5000, 3750, 1250));
        assert_eq!(status.placement_statuses[0].cluster_name, "cluster-0003");
        assert_eq!(status.placement_statuses.len() as u32 + status.omitted_clusters.unwrap(), 5000);
    }

    #[test]
    fn the_chain_ends_at_its_first_broken_link_and_in_flight_is_not_failed() {
        let cases = [
            ("new, new", "Available", "True"),
            ("new, old", "RolloutStarted", "False"),
            ("new, new silent", "Applied", "Unknown"),
            ("new, new failed", "Applied", "False"),
            ("new, new underway", "Available", "False"),
        ];
        for (words, link, truth) in cases {
            let last = folded(&words.split(", ").map(answered).collect::<Vec<_>>()).conditions.pop().unwrap();
            assert_eq!(
                (last.type_, last.status.as_str()),
                (format!("ClusterResourcePlacement{link}"), truth),
                "{words}"
            );
        }
    }
}
