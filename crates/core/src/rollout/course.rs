//! Which revision each cluster should hold, and when one has failed.

use std::collections::BTreeMap;
use std::sync::Arc;

use fleetpost_api::delivery::Delivery;
use fleetpost_api::names::annotation;
use fleetpost_api::placement::Placement;
use fleetpost_api::snapshot::{Failure, Snapshot};

use super::limits::Limits;
use super::progress::{self, Progress};
use super::{Holding, Seat};
use crate::select::Hold;

/// A placement's revisions, by index.
pub type History = BTreeMap<i64, Arc<Snapshot>>;

/// What moves a placement.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Driver {
    /// A rolling update to the newest revision.
    Rolling,
    /// A rolling update to the revision that the annotation names.
    Pin,
    /// A staged update run.
    Run,
    /// A rolling update of the clusters that a finished run left behind.
    CatchUp,
    /// Nothing, until the next run.
    Idle,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Course {
    pub driver: Driver,
    pub revision: Option<i64>,
}

/// The revision that one cluster should hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Aim {
    pub revision: i64,
    /// It is being taken back from a failed revision, which waits for no run, window or dependency.
    pub returning: bool,
}

/// The revision that the annotation pins, or why it cannot.
pub fn pin(placement: &Placement, history: &History) -> Option<Result<i64, Hold>> {
    let value = placement.metadata.annotations.as_ref()?.get(annotation::PIN_REVISION)?;
    Some(value.parse().ok().filter(|revision| history.contains_key(revision)).ok_or_else(|| Hold {
        reason: "InvalidPin",
        message: format!(
            "{} is {value:?}, which is not a revision in the placement's history",
            annotation::PIN_REVISION
        ),
    }))
}

fn has_failed(history: &History, revision: i64) -> bool {
    history.get(&revision).is_some_and(|snapshot| snapshot.spec.failure.is_some())
}

fn good_on(delivery: &Delivery, history: &History) -> Option<i64> {
    delivery.spec.record.last_good.filter(|good| history.contains_key(good) && !has_failed(history, *good))
}

/// The newest revision that has served some cluster and has not failed: for clusters with no history of their own.
pub fn fallback(seats: &[Seat], history: &History, failed: Option<i64>) -> Option<i64> {
    let served = |seat: &Seat| {
        let sound = |revision: &i64| {
            Some(*revision) != failed && history.contains_key(revision) && !has_failed(history, *revision)
        };
        seat.revision().filter(sound).or(good_on(seat.present()?, history).filter(sound))
    };
    seats.iter().filter_map(served).max()
}

impl Course {
    pub fn aim(self, seat: &Seat, history: &History, fallback: Option<i64>) -> Option<Aim> {
        let forward = |revision| Aim { revision, returning: false };
        let ahead = self.revision.filter(|revision| self.driver == Driver::Pin || !has_failed(history, *revision));
        if let Some(revision) = ahead.filter(|_| self.driver != Driver::Idle) {
            return Some(forward(revision));
        }
        match seat.present().zip(seat.revision()) {
            Some((delivery, held)) if has_failed(history, held) => Some(
                good_on(delivery, history)
                    .or(fallback)
                    .map_or(forward(held), |revision| Aim { revision, returning: true }),
            ),
            held => ahead.or(held.map(|(_, held)| held)).or(fallback).map(forward),
        }
    }

    /// Why the revision should be rolled back now, if it should.
    pub fn failure(self, seats: &[Seat], history: &History, limits: &Limits) -> Option<Failure> {
        let revision = self.revision?;
        let spec = &history.get(&revision)?.spec;
        let watched = self.driver == Driver::Run || self.driver == Driver::Rolling && !spec.proven;
        if !watched || spec.failure.is_some() {
            return None;
        }
        let failed = |seat: &&Seat| {
            seat.pick.is_some()
                && seat.has_failed()
                && seat.is_up_to_date()
                && seat.holding == Holding::Target(Progress::Failed)
        };
        let seat = seats.iter().filter(failed).nth(limits.tolerated_failed)?;
        fallback(seats, history, Some(revision))?;
        let trouble = progress::trouble(seat.present()?, true);
        Some(Failure {
            revision,
            cluster: seat.name().to_owned(),
            key: trouble.key.map(|source| source.key.clone()),
            reason: trouble.reason.to_owned(),
            message: trouble.message,
        })
    }
}

pub fn describe(failure: &Failure) -> String {
    let Failure { revision, cluster, reason, message, .. } = failure;
    format!("Revision {revision} failed on {cluster} and is rolled back: {reason}: {message}")
}

#[cfg(test)]
mod tests {
    use super::super::rolling::tests::seat;
    use super::*;

    fn history(failed: bool) -> History {
        let mut newest = Snapshot::default();
        newest.spec.failure = failed.then(Failure::default);
        [(0, Arc::default()), (1, Arc::new(newest))].into()
    }

    #[test]
    fn a_failed_revision_is_left_and_never_shipped_again_unless_pinned() {
        let cases = [
            (Driver::Rolling, false, "old", Some((1, false))),
            (Driver::Rolling, true, "new", Some((0, true))),
            (Driver::Rolling, true, "old", Some((0, false))),
            (Driver::Rolling, true, "empty", Some((0, false))),
            (Driver::Idle, true, "new", Some((0, true))),
            (Driver::Pin, true, "old", Some((1, false))),
        ];
        for (driver, failed, words, expected) in cases {
            let aim = Course { driver, revision: Some(1) }.aim(&seat(words), &history(failed), Some(0));
            assert_eq!(aim.map(|aim| (aim.revision, aim.returning)), expected, "{driver:?}, {words}");
        }
    }

    #[test]
    fn a_revision_fails_only_past_the_tolerance_and_with_something_to_return_to() {
        let cases = [
            ("new failed, old", 0, true),
            ("new failed, old", 1, false),
            ("new failed silent, old", 0, false),
            ("new failed", 0, false),
        ];
        for (words, tolerated_failed, fails) in cases {
            let seats: Vec<_> = words.split(", ").map(seat).collect();
            let limits = Limits { tolerated_failed, ..Limits::default() };
            let failure =
                Course { driver: Driver::Rolling, revision: Some(1) }.failure(&seats, &history(false), &limits);
            assert_eq!(failure.is_some(), fails, "{words}");
        }
    }
}
