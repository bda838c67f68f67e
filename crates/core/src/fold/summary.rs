//! Whether a placement is Ready, and exact counts of its clusters. It is cheap, so it is folded on every change.

use fleetpost_api::apply::ApplyType;
use fleetpost_api::placement::{Placement, StrategyType};
use fleetpost_api::placement_status::ClusterCounts;
use fleetpost_api::snapshot::Failure;

use super::cluster::{self, Link, Style};
use super::{Phase, Verdict};
use crate::rollout::course::{self, Course, Driver};
use crate::rollout::limits::Limits;
use crate::rollout::progress::{self, Progress};
use crate::rollout::rolling::is_disrupted;
use crate::rollout::{Holding, Seat, Wait};
use crate::schedule::Schedule;
use crate::select::Hold;
use crate::text;

/// The reason once every cluster is done with a pinned revision that is not the current content.
pub const PINNED: &str = "Pinned";

/// Everything that a placement's status is folded from.
#[derive(Clone, Copy)]
pub struct Situation<'a> {
    pub placement: &'a Placement,
    pub seats: &'a [Seat],
    pub schedule: &'a Schedule,
    pub limits: &'a Limits,
    pub course: Course,
    pub hold: Option<&'a Hold>,
    /// Why the course's revision was rolled back.
    pub failure: Option<&'a Failure>,
    /// Whether the course's revision is what the selectors yield now.
    pub is_current: bool,
    /// What the newest run says of itself.
    pub run: Option<&'a str>,
    /// Why the hub keeps failing to write what it has decided.
    pub error: Option<&'a str>,
}

/// The verdict while the hub's own requests fail.
pub fn hub_error(cause: &str) -> Verdict {
    Phase::Reconciling.because("HubError", cause)
}

impl<'a> Situation<'a> {
    pub fn style(&self) -> Style {
        let strategy = &self.placement.spec.strategy;
        Style {
            report_diff: strategy.apply_strategy.type_ == ApplyType::ReportDiff,
            external: strategy.type_ == StrategyType::External,
        }
    }

    pub fn picked(&self) -> impl Iterator<Item = &'a Seat> + Clone + use<'a> {
        self.seats.iter().filter(|seat| seat.pick.is_some())
    }

    pub fn counts(&self) -> ClusterCounts {
        let mut counts = ClusterCounts::default();
        for seat in self.picked() {
            counts.picked += 1;
            counts.silent += u32::from(seat.is_silent());
            // After a rollback, the counts are still about the revision that failed.
            if seat.target.as_ref().map(|target| target.revision) != self.course.revision {
                continue;
            }
            let broken = cluster::broken_link(seat, self.style());
            counts.updated += u32::from(matches!(seat.holding, Holding::Target(_)));
            counts.failed += u32::from(seat.has_failed() || matches!(seat.wait, Some(Wait::Override(_))));
            if !self.style().report_diff {
                counts.applied += u32::from(broken.is_none_or(|(link, _)| link == Link::Available));
                counts.available += u32::from(broken.is_none() && !cluster::Nuance::of(seat).untracked);
            }
        }
        counts.leaving = self.seats.iter().filter(|seat| seat.is_leaving()).count() as u32;
        counts
    }

    pub fn verdict(&self) -> Verdict {
        self.obstacle()
            .or_else(|| self.failures())
            .or_else(|| self.error.map(hub_error))
            .or_else(|| self.underway())
            .or_else(|| self.doubt())
            .unwrap_or_else(|| self.ready())
    }

    /// What stops the whole placement.
    pub fn obstacle(&self) -> Option<Verdict> {
        let rolled_back = |failure| Phase::Stalled.because("RolledBack", course::describe(failure));
        self.held().or_else(|| self.failure.map(rolled_back))
    }

    pub fn held(&self) -> Option<Verdict> {
        self.hold.map(|hold| Phase::Stalled.because(hold.reason, &hold.message))
    }

    /// Why waiting will not bring the present content to the clusters that lack it. If `is_cut_due`, a new revision is
    /// about to end any pin.
    pub fn stall(&self, is_cut_due: bool) -> Option<Verdict> {
        match self.is_current {
            true => Some(self.verdict()).filter(|verdict| verdict.phase == Phase::Stalled),
            false => (self.course.driver == Driver::Pin && !is_cut_due).then(pinned),
        }
    }

    fn those(&self, test: impl Fn(&Seat) -> bool) -> Vec<&'a Seat> {
        self.picked().filter(|seat| test(seat)).collect()
    }

    fn failures(&self) -> Option<Verdict> {
        let unrendered = self.those(|seat| matches!(seat.wait, Some(Wait::Override(_))));
        if let Some(seat) = unrendered.first() {
            return Some(
                Phase::Stalled
                    .because("OverriddenFailed", format!("On {}: {}", names(&unrendered), cluster::explain(seat))),
            );
        }
        let failed = self.those(Seat::has_failed);
        let trouble = progress::trouble(failed.get(self.limits.tolerated_failed)?.present()?, true);
        Some(Phase::Stalled.because(trouble.reason, format!("Failed on {}: {}", names(&failed), trouble.message)))
    }

    fn underway(&self) -> Option<Verdict> {
        let behind = self.those(|seat| !seat.is_silent() && !matches!(seat.holding, Holding::Target(_)));
        let leaving = || self.seats.iter().find(|seat| seat.is_leaving());
        let waiting = |seat: &Seat, what: &str| match &seat.wait {
            Some(Wait::Suspended) => {
                Phase::Reconciling.because("Suspended", format!("{what}: the placement is suspended"))
            }
            Some(Wait::Run) => Phase::Reconciling
                .because("AwaitingRun", format!("{what}: {}", self.run.unwrap_or("no run has started"))),
            Some(wait @ Wait::Window(_)) => Phase::Reconciling.because("AwaitingWindow", format!("{what}: {wait}")),
            Some(wait @ (Wait::Dependency(_) | Wait::Dependent(_))) => {
                Phase::Reconciling.because("AwaitingDependency", format!("{what}: {wait}"))
            }
            Some(Wait::Budget) => self.out_of_budget(what),
            Some(wait) => Phase::Reconciling.because(super::ROLLING_OUT, format!("{what}: {wait}")),
            None => Phase::Reconciling.because(super::ROLLING_OUT, what),
        };
        if !self.is_current && self.course.driver == Driver::Rolling {
            return Some(
                Phase::Reconciling
                    .because(super::ROLLING_OUT, "The content has changed, and a revision is about to be cut"),
            );
        }
        let applying = self.those(|seat| {
            let settled = cluster::broken_link(seat, self.style()).is_none();
            let soaking = matches!(seat.holding, Holding::Target(Progress::Soaking { .. }))
                && !cluster::Nuance::of(seat).untracked;
            matches!(seat.holding, Holding::Target(_))
                && !seat.is_silent()
                && !seat.has_failed()
                && (!settled || soaking)
        });
        if let Some(seat) = applying.first() {
            let settled = cluster::broken_link(seat, self.style()).is_none();
            let cause =
                if settled { "available, but not yet for minReadySeconds".to_owned() } else { cluster::explain(seat) };
            return Some(
                Phase::Reconciling.because(super::ROLLING_OUT, format!("Waiting for {}: {cause}", names(&applying))),
            );
        }
        match behind.first() {
            Some(seat) => Some(waiting(seat, &format!("Not yet shipped to {}", names(&behind)))),
            None => leaving().map(|seat| waiting(seat, &format!("Not yet withdrawn from {}", seat.name()))),
        }
    }

    fn out_of_budget(&self, what: &str) -> Verdict {
        let lost = self.those(|seat| seat.is_lost(self.limits));
        if self.limits.max_unavailable == 0 {
            Phase::Stalled.because("BudgetExhausted", format!("{what}: maxUnavailable is 0, which allows no update"))
        } else if lost.len() > self.limits.tolerated_silent {
            let remedy = "spec.strategy.tolerate.silent lets the rollout go on";
            Phase::Stalled
                .because("BudgetExhausted", format!("{what}: {} fell silent after an update. {remedy}", names(&lost)))
        } else {
            let disrupted = self.those(|seat| is_disrupted(seat, self.limits));
            Phase::Reconciling
                .because(super::ROLLING_OUT, format!("{what}: maxUnavailable is used up by {}", names(&disrupted)))
        }
    }

    /// What is left once every cluster that can be heard is done.
    fn doubt(&self) -> Option<Verdict> {
        let silent = self.those(Seat::is_silent);
        let sound = self.those(|seat| !seat.is_silent() && !seat.has_failed());
        let untracked = self.those(|seat| cluster::Nuance::of(seat).untracked);
        let differing = self.those(|seat| {
            self.style().report_diff
                && cluster::answer(seat).is_some_and(|status| status.objects.iter().any(|object| object.diff.is_some()))
        });
        let wants_none = self.schedule.target == 0 && self.placement.spec.policy.placement_type != Default::default();
        Some(match () {
            () if silent.len() > self.limits.tolerated_silent || sound.is_empty() && !silent.is_empty() => {
                Phase::Unknown.because("ClusterSilent", format!("Not heard from: {}", names(&silent)))
            }
            () if !self.schedule.fulfilled => {
                Phase::Reconciling.because("SchedulingPolicyUnfulfilled", &self.schedule.message)
            }
            () if wants_none => return None,
            () if self.picked().next().is_none() => {
                Phase::Reconciling.because("NoClusterPicked", "No cluster matches the policy")
            }
            () if sound.is_empty() => {
                Phase::Stalled.because("FailedEverywhere", "The revision has failed on every cluster")
            }
            () if !self.is_current && self.course.driver == Driver::Pin => pinned(),
            () if !self.is_current => {
                Phase::Reconciling.because("AwaitingRun", "The hub's content differs from what was last rolled out")
            }
            () if !differing.is_empty() => {
                Phase::Reconciling.because("DiffFound", format!("Objects differ on {}", names(&differing)))
            }
            () => {
                let cause = cluster::explain(untracked.first()?);
                Phase::Unknown.because(
                    "HealthUnknown",
                    format!("Applied, but health cannot be told on {}: {cause}", names(&untracked)),
                )
            }
        })
    }

    fn ready(&self) -> Verdict {
        let tolerated = self.those(|seat| seat.is_silent() || seat.has_failed());
        let clusters = text::count(self.picked().count() - tolerated.len(), "cluster");
        let (reason, state) =
            if self.style().report_diff { ("NoDiffFound", "Nothing differs") } else { ("Available", "Available") };
        let mut message = format!("{state} on {clusters}");
        if !tolerated.is_empty() {
            message += &format!(". Tolerated as silent or failed: {}", names(&tolerated));
        }
        Phase::Ready.because(reason, message)
    }
}

fn pinned() -> Verdict {
    Phase::Stalled.because(PINNED, "The annotation fleetpost.dev/pin-revision holds an earlier revision in place")
}

fn names(seats: &[&Seat]) -> String {
    text::list(seats.iter().map(|seat| seat.name()))
}

#[cfg(test)]
pub(super) mod tests {
    use std::sync::Arc;

    use serde_json::json;

    use super::*;
    use crate::rollout::rolling;

    /// A seat as in the rollout's tests, whose agent has answered; the word `untracked` is also known.
    pub fn answered(words: &str) -> Seat {
        let mut seat = rolling::tests::seat(words);
        let states = [("failed", "failed"), ("underway", "progressing"), ("untracked", "untracked"), ("", "available")];
        let (_, state) = states.into_iter().find(|(word, _)| words.contains(word)).unwrap();
        if let Some(delivery) = &mut seat.delivery {
            Arc::make_mut(delivery).status =
                serde_json::from_value(json!({"observedSequence": 0, "counts": {state: 1}})).unwrap();
        }
        seat
    }

    pub fn with_situation<T>(seats: &[Seat], limits: &Limits, fold: impl FnOnce(Situation<'_>) -> T) -> T {
        fold(Situation {
            placement: &Placement::default(),
            seats,
            schedule: &Schedule { fulfilled: true, target: seats.len(), ..Schedule::default() },
            limits,
            course: Course { driver: Driver::Rolling, revision: Some(1) },
            hold: None,
            failure: None,
            is_current: true,
            run: None,
            error: None,
        })
    }

    #[test]
    fn a_stall_is_never_about_content_that_has_yet_to_be_tried() {
        let failure = Failure::default();
        let cases = [
            (Driver::Pin, "new", None, false, false, Some(PINNED)),
            (Driver::Pin, "new", None, false, true, None),
            (Driver::Pin, "new, old", None, true, false, None),
            (Driver::Rolling, "old", Some(&failure), true, false, Some("RolledBack")),
            (Driver::Rolling, "old", Some(&failure), false, true, None),
            (Driver::Rolling, "new failed, old", None, true, false, Some(progress::DEADLINE_EXCEEDED)),
            (Driver::Rolling, "new failed, old", None, false, true, None),
        ];
        for (driver, words, failure, is_current, is_cut_due, reason) in cases {
            let seats: Vec<_> = words.split(", ").map(answered).collect();
            let course = Course { driver, revision: Some(1) };
            let stall = with_situation(&seats, &Limits::default(), |situation| {
                Situation { course, failure, is_current, ..situation }.stall(is_cut_due)
            });
            assert_eq!(stall.as_ref().map(|stall| stall.reason.as_str()), reason, "{driver:?}, {words}");
        }
    }

    #[test]
    fn ready_means_this_revision_is_healthy_on_every_cluster_that_is_not_tolerated() {
        let cases = [
            ("new, new", 0, Phase::Ready),
            ("new, old", 0, Phase::Reconciling),
            ("new, empty", 0, Phase::Reconciling),
            ("new, new underway", 0, Phase::Reconciling),
            ("new, new soaking", 0, Phase::Reconciling),
            ("new, old unpicked", 0, Phase::Reconciling),
            ("new, new failed", 0, Phase::Stalled),
            ("new, new failed", 1, Phase::Ready),
            ("new failed", 1, Phase::Stalled),
            ("new, new untracked", 0, Phase::Unknown),
            ("new, new silent", 0, Phase::Unknown),
            ("new, old silent", 1, Phase::Ready),
            ("new silent", 1, Phase::Unknown),
            ("empty unpicked", 0, Phase::Reconciling),
        ];
        for (words, tolerated, phase) in cases {
            let seats: Vec<_> = words.split(", ").map(answered).collect();
            let limits = Limits { tolerated_failed: tolerated, tolerated_silent: tolerated, ..Limits::default() };
            let verdict = with_situation(&seats, &limits, |situation| situation.verdict());
            assert_eq!(verdict.phase, phase, "{words}: {verdict:?}");
        }
    }
}
