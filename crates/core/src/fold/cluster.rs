//! One cluster's entry in a placement's status.

use fleetpost_api::condition::{Truth, whole_seconds};
use fleetpost_api::delivery::{DeliveryStatus, ObjectState, ObjectStatus};
use fleetpost_api::envelope::Envelope;
use fleetpost_api::kinds::FleetObject;
use fleetpost_api::placement_status::{
    ClusterStatus, DiffedPlacement, DriftedPlacement, EnvelopeIdentifier, FailedPlacement, PlacedObject,
};
use fleetpost_api::{Condition, Time};

use crate::rollout::{Holding, Seat, Wait, progress};

pub const SYNC_FAILED: &str = "SyncWorkFailed";

const MOST_OBJECTS_LISTED: usize = 100;

/// The steps from a pick to availability, in order. ReportDiff has `DiffReported` in place of the last two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Link {
    RolloutStarted,
    Overridden,
    WorkSynchronized,
    Applied,
    Available,
    DiffReported,
}

impl Link {
    pub fn chain(report_diff: bool) -> &'static [Self] {
        use Link::{Applied, Available, DiffReported, Overridden, RolloutStarted, WorkSynchronized};
        if report_diff {
            &[RolloutStarted, Overridden, WorkSynchronized, DiffReported]
        } else {
            &[RolloutStarted, Overridden, WorkSynchronized, Applied, Available]
        }
    }

    /// KubeFleet's reason, for one cluster and for the whole fleet.
    pub fn reasons(self, truth: Truth, nuance: Nuance) -> (&'static str, &'static str) {
        let both = |reason| (reason, reason);
        match (self, truth) {
            (Self::RolloutStarted, Truth::True) => both("RolloutStarted"),
            (Self::RolloutStarted, Truth::False) => both("RolloutNotStartedYet"),
            (Self::RolloutStarted, Truth::Unknown) => both("RolloutControlledByExternalController"),
            (Self::Overridden, Truth::True) if nuance.overridden => both("OverriddenSucceeded"),
            (Self::Overridden, Truth::True) => both("NoOverrideSpecified"),
            (Self::Overridden, _) => both("OverriddenFailed"),
            (Self::WorkSynchronized, Truth::True) => ("AllWorkSynced", "WorkSynchronized"),
            (Self::WorkSynchronized, _) => (SYNC_FAILED, "WorkNotSynchronizedYet"),
            (Self::Applied, Truth::True) => ("AllWorkHaveBeenApplied", "ApplySucceeded"),
            (Self::Applied, Truth::False) => ("NotAllWorkHaveBeenApplied", "ApplyFailed"),
            (Self::Applied, Truth::Unknown) => both(progress::APPLY_PENDING),
            (Self::Available, Truth::True) if nuance.untracked => both("NotAllWorkAreAvailabilityTrackable"),
            (Self::Available, Truth::True) => ("AllWorkAreAvailable", "ResourceAvailable"),
            (Self::Available, _) => ("NotAllWorkAreAvailable", "ResourceNotAvailableYet"),
            (Self::DiffReported, Truth::True) => ("AllWorkHaveDiffReported", "DiffReportingCompleted"),
            (Self::DiffReported, Truth::False) => ("NotAllWorkHaveDiffReported", "DiffReportingIncompleteOrFailed"),
            (Self::DiffReported, Truth::Unknown) => both("DiffReportingPending"),
        }
    }
}

/// What changes the reason of a link that is true.
#[derive(Clone, Copy, Debug, Default)]
pub struct Nuance {
    pub overridden: bool,
    pub untracked: bool,
}

impl Nuance {
    pub fn of(seat: &Seat) -> Self {
        Self {
            overridden: seat.present().is_some_and(|delivery| !delivery.spec.record.overrides.is_empty()),
            untracked: answer(seat).is_some_and(|status| status.counts.untracked > 0),
        }
    }
}

/// What a placement's strategy changes in every cluster's entry.
#[derive(Clone, Copy, Debug)]
pub struct Style {
    pub report_diff: bool,
    pub external: bool,
}

/// The agent's answer to the present order, which says nothing once the agent is silent.
pub fn answer(seat: &Seat) -> Option<&DeliveryStatus> {
    seat.present()?.answer().filter(|_| !seat.is_silent())
}

/// The first link that is not true for a picked cluster.
pub fn broken_link(seat: &Seat, style: Style) -> Option<(Link, Truth)> {
    let applied = if style.report_diff { Link::DiffReported } else { Link::Applied };
    if matches!(seat.wait, Some(Wait::Override(_))) {
        return Some((Link::Overridden, Truth::False));
    }
    if !matches!(seat.holding, Holding::Target(_)) {
        return Some((Link::RolloutStarted, if style.external { Truth::Unknown } else { Truth::False }));
    }
    let Some(status) = answer(seat) else { return Some((applied, Truth::Unknown)) };
    let counts = status.counts;
    match () {
        () if status.error.is_some() => Some((Link::WorkSynchronized, Truth::False)),
        () if counts.failed > 0 => Some((applied, Truth::False)),
        () if counts.pending > 0 => Some((applied, Truth::Unknown)),
        () if !counts.is_ready() => Some((if style.report_diff { applied } else { Link::Available }, Truth::False)),
        () => None,
    }
}

/// Why a cluster's chain is broken.
pub fn explain(seat: &Seat) -> String {
    match (seat.silent_since, seat.holding, &seat.wait, seat.present()) {
        (Some(since), ..) => format!("the cluster has been silent since {}", whole_seconds(since).0),
        (_, Holding::Nothing | Holding::Other(_), Some(wait), _) => wait.to_string(),
        (_, Holding::Target(_), _, Some(delivery)) => progress::trouble(delivery, false).message,
        _ => "the revision is yet to be shipped".to_owned(),
    }
}

/// Times come from the Delivery, so the entry is the same whenever it is folded. `born` stands in where it has none.
pub fn status(seat: &Seat, style: Style, generation: Option<i64>, born: &Time) -> ClusterStatus {
    let delivery = seat.present();
    let picked_at =
        seat.delivery.as_ref().and_then(|delivery| delivery.metadata.creation_timestamp.as_ref()).unwrap_or(born);
    let shipped_at = delivery.and_then(|delivery| delivery.spec.record.shipped_at.as_ref());
    let shipped_at = shipped_at.map_or_else(|| picked_at.clone(), |at| whole_seconds(at.0));
    let condition = |type_: &str, truth: Truth, reason: &str, message: String, at: &Time| Condition {
        type_: type_.to_owned(),
        status: truth.as_str().to_owned(),
        reason: reason.to_owned(),
        message,
        observed_generation: generation,
        last_transition_time: at.clone(),
    };

    let mut conditions = vec![condition("Scheduled", Truth::True, "Scheduled", String::new(), picked_at)];
    let (broken, nuance) = (broken_link(seat, style), Nuance::of(seat));
    for &link in Link::chain(style.report_diff).iter().take_while(|link| broken.is_none_or(|(last, _)| **link <= last))
    {
        let truth = broken.filter(|(last, _)| *last == link).map_or(Truth::True, |(_, truth)| truth);
        let message = if truth == Truth::True { String::new() } else { explain(seat) };
        conditions.push(condition(&format!("{link:?}"), truth, link.reasons(truth, nuance).0, message, &shipped_at));
    }

    let objects = || answer(seat).into_iter().flat_map(|status| &status.objects);
    let failed = |object: &ObjectStatus| {
        let type_ = match object.state {
            ObjectState::Failed if style.report_diff => "DiffReported",
            ObjectState::Failed => "Applied",
            ObjectState::Degraded | ObjectState::Progressing => "Available",
            _ => return None,
        };
        let message = object.message.clone().unwrap_or_default();
        let condition = condition(type_, Truth::False, progress::reason(object), message, &shipped_at);
        Some(FailedPlacement { object: placed(object), condition: Some(condition) })
    };
    let drifted = |object: &ObjectStatus| {
        object.drift.clone().map(|drift| DriftedPlacement {
            object: placed(object),
            observation_time: drift.observed,
            target_cluster_observed_generation: drift.generation,
            first_drifted_observed_time: drift.first_observed,
            observed_drifts: drift.fields,
        })
    };
    let diffed = |object: &ObjectStatus| {
        object.diff.clone().map(|diff| DiffedPlacement {
            object: placed(object),
            observation_time: diff.observed,
            target_cluster_observed_generation: diff.generation,
            first_diffed_observed_time: diff.first_observed,
            observed_diffs: diff.fields,
        })
    };
    let (failures, others): (Vec<_>, Vec<_>) = objects().partition(|object| progress::is_failure(object.state));
    let overrides = delivery.into_iter().flat_map(|delivery| &delivery.spec.record.overrides).cloned();
    let (namespaced, cluster_wide): (Vec<_>, Vec<_>) = overrides.partition(|name| name.namespace.is_some());
    ClusterStatus {
        cluster_name: seat.name().to_owned(),
        observed_resource_index: seat.revision().map(|revision| revision.to_string()),
        conditions,
        applicable_cluster_resource_overrides: cluster_wide.into_iter().map(|name| name.name).collect(),
        applicable_resource_overrides: namespaced,
        failed_placements: failures.into_iter().chain(others).filter_map(failed).take(MOST_OBJECTS_LISTED).collect(),
        drifted_placements: objects().filter_map(drifted).take(MOST_OBJECTS_LISTED).collect(),
        diffed_placements: objects().filter_map(diffed).take(MOST_OBJECTS_LISTED).collect(),
    }
}

fn placed(object: &ObjectStatus) -> PlacedObject {
    let envelope = object.source.clone().map(|source| EnvelopeIdentifier {
        type_: Envelope::kind_in(source.namespace.as_deref()).name.to_owned(),
        name: source.name,
        namespace: source.namespace,
        key: source.key,
    });
    PlacedObject { resource: object.resource.clone(), envelope }
}
