//! The verdict on an object that is in place: its health, the cause of any trouble, and what was added to it.

use std::sync::Arc;

use fleetpost_api::apply::{Comparison, WhenToApply};
use fleetpost_api::delivery::ObjectState;
use jiff::Timestamp;

use super::differences::drifted;
use super::object::Object;
use super::order::Want;
use super::verdict::{NOT_AVAILABLE_YET, NOT_TRACKABLE, Pace, UNHEALTHY, Verdict, doubling};
use super::{Action, Planner, SECOND};
use crate::member::compare::{Comparing, Disclosure};
use crate::member::health::{Health, diagnosis};
use crate::member::inventory::Id;
use crate::member::live::Live;

/// Why a workload is not available. It is looked up again, less and less often, for as long as that lasts.
#[derive(Default)]
pub struct Diagnosis {
    cause: Option<String>,
    due: Timestamp,
    rounds: u32,
}

impl Diagnosis {
    /// Most workloads come up before there is anything to find.
    pub fn after_write(now: Timestamp) -> Self {
        Self { cause: None, due: now + SECOND * 2, rounds: 0 }
    }

    pub fn learn(&mut self, cause: Option<String>, now: Timestamp) {
        self.rounds += 1;
        (self.cause, self.due) = (cause, now + doubling(SECOND, self.rounds, SECOND * 120));
    }
}

impl Planner {
    pub(super) fn judge(&mut self, id: &Id, object: &mut Object, want: &Want, live: &Arc<Live>) -> Verdict {
        let policy = &want.terms.policy;
        let rule = policy.health_rules.iter().position(|rule| id.is(&rule.group, &rule.kind));
        let health = match (self.blindness(&want.served), rule.and_then(|index| want.terms.rules.get(index))) {
            (Some(cause), _) => Health::Untracked(format!("its kind cannot be watched: {cause}")),
            (None, Some(rule)) => rule.judge(&live.object()),
            (None, None) => live.health.clone(),
        };
        let mut verdict = of_health(health);
        if matches!(verdict.state, ObjectState::Progressing | ObjectState::Degraded) && diagnosis::applies_to(id) {
            self.explain(id, object, live, &mut verdict);
        } else if verdict.state == ObjectState::Available {
            object.memory.diagnosis = None;
        }
        if policy.apply.comparison_option == Comparison::FullComparison {
            let current = live.object();
            let manifest = want.desired.manifest(Some(&current));
            let drift = Comparing { manifest: &manifest, live: &current, disclosure: Disclosure::All }.additions();
            match policy.apply.when_to_apply {
                _ if drift.is_empty() => {}
                WhenToApply::Always => (verdict.drift, verdict.generation) = (drift, live.generation),
                WhenToApply::IfNotDrifted => return drifted(drift, live),
            }
        }
        if policy.mirror_status {
            verdict.mirrored_status = live.object().get_mut("status").map(serde_json::Value::take);
        }
        verdict
    }

    fn explain(&mut self, id: &Id, object: &mut Object, live: &Arc<Live>, verdict: &mut Verdict) {
        let due = object.memory.diagnosis.as_ref().map_or(self.now, |diagnosis| diagnosis.due);
        // A cluster with no load balancers leaves a Service waiting for ever, with nothing more to find.
        let is_exhausted =
            id.kind == "Service" && object.memory.diagnosis.as_ref().is_some_and(|last| last.rounds >= 4);
        if !is_exhausted && object.is_due(due, self.now) {
            self.request(id, object, None, Action::Diagnose(live.clone()));
        }
        match (&object.memory.diagnosis, &mut verdict.message) {
            (None, _) => verdict.pace = Pace::Tentative,
            (Some(Diagnosis { cause: Some(cause), .. }), Some(message)) => *message = format!("{message}; {cause}"),
            _ => {}
        }
    }
}

pub fn of_health(health: Health) -> Verdict {
    match health {
        Health::Available => Verdict::plain(ObjectState::Available),
        Health::Progressing(message) => Verdict::new(ObjectState::Progressing, NOT_AVAILABLE_YET, message),
        Health::Degraded(message) => Verdict::new(ObjectState::Degraded, UNHEALTHY, message),
        Health::Untracked(message) => Verdict::new(ObjectState::Untracked, NOT_TRACKABLE, message),
    }
}
