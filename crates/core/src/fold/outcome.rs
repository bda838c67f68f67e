//! How each object fares on one cluster.

use std::collections::BTreeMap;

use fleetpost_api::delivery::{Counts, ObjectState, ObjectStatus};
use fleetpost_api::part::PartRef;

use super::cluster::{self, SYNC_FAILED};
use crate::rollout::progress::{self, Progress};
use crate::rollout::{Holding, Seat, Wait};

pub const CLUSTER_SILENT: &str = "ClusterSilent";

/// From worst to best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fate {
    Refused,
    Unhealthy,
    Unshipped,
    Applying,
    Starting,
    Silent,
    Untracked,
    Compared,
    Available,
    LeftOut,
}

#[derive(Clone, Debug)]
pub struct Outcome<'a> {
    pub fate: Fate,
    pub reason: &'a str,
    pub message: String,
}

impl<'a> Outcome<'a> {
    pub fn new(fate: Fate, reason: &'a str, message: impl Into<String>) -> Self {
        Self { fate, reason, message: message.into() }
    }
}

/// One cluster's outcomes: for the objects that its agent lists, and for all the others.
pub struct Outcomes<'a, K> {
    pub listed: BTreeMap<K, Outcome<'a>>,
    pub others: Outcome<'a>,
    is_answered: bool,
}

impl<K: Ord> Outcomes<'_, K> {
    /// Marks the objects that overrides leave out of what the agent has answered for.
    pub fn leave_out(&mut self, keys: impl Iterator<Item = K>) {
        if self.is_answered {
            self.listed.extend(keys.map(|key| (key, Outcome::new(Fate::LeftOut, "", ""))));
        }
    }
}

/// `is_shipped` is whether the cluster has been sent the content in question. `is_of_interest` picks the parts that
/// hold it, and `key` names its objects.
pub fn of<'a, K: Ord>(
    seat: &'a Seat,
    is_shipped: bool,
    is_of_interest: impl Fn(&PartRef) -> bool,
    mut key: impl FnMut(&'a ObjectStatus) -> Option<K>,
) -> Outcomes<'a, K> {
    let all = |fate, reason, message| Outcomes {
        listed: BTreeMap::new(),
        others: Outcome::new(fate, reason, message),
        is_answered: false,
    };
    if seat.is_silent() {
        return all(Fate::Silent, CLUSTER_SILENT, cluster::explain(seat));
    }
    if matches!(seat.wait, Some(Wait::Override(_))) {
        return all(Fate::Refused, "OverriddenFailed", cluster::explain(seat));
    }
    if !is_shipped {
        let wait =
            seat.wait.as_ref().map_or_else(|| "this generation is yet to be shipped".to_owned(), Wait::to_string);
        return all(Fate::Unshipped, "RolloutNotStartedYet", wait);
    }
    let Some(status) = cluster::answer(seat) else {
        return all(Fate::Applying, progress::APPLY_PENDING, cluster::explain(seat));
    };
    if let Some(error) = status.error.as_ref().filter(|_| status.unread_parts.is_empty()) {
        return all(Fate::Refused, SYNC_FAILED, error.clone());
    }
    let parts = || seat.present().into_iter().flat_map(|delivery| &delivery.spec.parts);
    let mut unread = status.unread_parts.iter();
    let unread = unread.find(|unread| parts().any(|part| part.digest == unread.digest && is_of_interest(part)));

    let overdue =
        seat.holding == Holding::Target(Progress::Failed) && status.counts.failed + status.counts.degraded == 0;
    let (mut listed, mut counted) = (BTreeMap::new(), Counts::default());
    for object in &status.objects {
        *counted.of(object.state) += 1;
        let Some(key) = key(object) else { continue };
        let fate = match object.state {
            ObjectState::Failed => Fate::Refused,
            ObjectState::Degraded => Fate::Unhealthy,
            ObjectState::Pending => Fate::Applying,
            ObjectState::Progressing if overdue => Fate::Unhealthy,
            ObjectState::Progressing => Fate::Starting,
            ObjectState::Untracked => Fate::Untracked,
            ObjectState::Compared => Fate::Compared,
            ObjectState::Available => Fate::Available,
        };
        let reason = if fate == Fate::Compared { "DiffFound" } else { progress::reason(object) };
        listed.insert(key, Outcome::new(fate, reason, object.message.clone().unwrap_or_default()));
    }
    // An object that is not listed is sound only if the list has room for every object that is not.
    (counted.available, counted.compared) = (status.counts.available, status.counts.compared);
    let others = match counted == status.counts {
        _ if let Some(unread) = unread => Outcome::new(Fate::Refused, SYNC_FAILED, &unread.message),
        true if status.counts.compared > 0 => Outcome::new(Fate::Compared, "", ""),
        true => Outcome::new(Fate::Available, "", ""),
        false => Outcome::new(
            Fate::Applying,
            "NotReported",
            "the cluster has more troubled objects than its status can list",
        ),
    };
    Outcomes { listed, others, is_answered: true }
}
