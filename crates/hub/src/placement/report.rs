//! Writing a placement's status.

use std::time::Duration;

use fleetpost_api::condition::{self, Conditions};
use fleetpost_api::placement_status::PlacementStatus;
use fleetpost_api::staged::Run;
use fleetpost_core::digest;
use fleetpost_core::fold::summary::{Situation, hub_error};
use fleetpost_core::fold::{self, Phase, Verdict};
use fleetpost_core::rollout::course::{Course, Driver};
use fleetpost_core::rollout::run_plan::{INITIALIZED, PROGRESSING};
use fleetpost_runtime::client::describe;
use kube::runtime::events::EventType;

use super::{Pass, View, is_race, view};
use crate::coalesce::{self, Due};

/// One `kubectl apply` may bring a placement just before what it names. Tools give up at the first Stalled they see.
const HOLD_DELAY: Duration = Duration::from_millis(750);

/// A status that waits for a backlog is looked at again this often, since the backlog may have cleared.
const BACKLOG_CHECKS: Duration = Duration::from_secs(10);

/// What still fails after so many tries is no race and no hiccup.
const ROUTINE_RETRIES: u32 = 5;

fn phase_of(status: &PlacementStatus) -> Phase {
    Phase::of(&status.conditions)
}

impl Pass<'_> {
    pub(super) async fn report(
        &mut self,
        course: Course,
        run: Option<&Run>,
        error: Option<&str>,
    ) -> anyhow::Result<()> {
        let run = run.map(|run| {
            let conditions = run.status.as_ref().map_or(&[][..], |status| &status.conditions);
            let latest = condition::find(conditions, PROGRESSING).or(condition::find(conditions, INITIALIZED));
            format!(
                "the run {} says: {}",
                run.metadata.name.as_deref().unwrap_or_default(),
                latest.map_or("", |latest| &latest.message)
            )
        });
        let snapshot = course.revision.and_then(|revision| self.history.get(&revision));
        let content = &self.memo.selection.content;
        let situation = Situation {
            placement: &self.placement,
            seats: &self.seats,
            schedule: &self.schedule,
            limits: &self.limits,
            course,
            hold: self.freeze.as_ref().or(content.hold.as_ref()),
            failure: snapshot
                .and_then(|snapshot| snapshot.spec.failure.as_ref())
                .filter(|_| course.driver != Driver::Pin),
            is_current: self.is_current(course.revision),
            run: run.as_deref(),
            error,
        };
        let is_cut_due = self.cuts_by_itself() && !self.is_current(self.history.keys().next_back().copied());
        view::publish(self.hub, &self.name, Some(View::new(self.hub, content, situation, is_cut_due)));

        let verdict = situation.verdict();
        if self.memo.selection.held_since == Some(self.now) {
            // The delay of a hold counts from its start, whatever news was waiting already.
            self.memo.status_due = Due::default();
        }
        let delay = self.patience(&verdict, course);
        if let Some(due) = self.memo.status_due.hold_back(delay, self.now) {
            self.wake(due.min(self.now + BACKLOG_CHECKS));
            return Ok(());
        }
        let mirrored_into = self.mirror_namespaces();
        let mut status = fold::placement::status(
            situation,
            &content.selected,
            mirrored_into.as_ref().map(|namespaces| !namespaces.is_empty()),
            self.now,
        );
        status.last_handled_recheck = self.answered_recheck();
        let digest = digest::short(&status);
        let before = self.placement.status.as_ref().map(|status| (phase_of(status), status.digest == digest));
        if before.is_none_or(|(_, unchanged)| !unchanged) {
            self.placement = self.hub.placements.save_status(&self.placement.metadata, &status).await?;
        }
        if before.is_none_or(|(phase, _)| phase != verdict.phase) {
            match verdict.phase {
                Phase::Ready => {
                    self.hub
                        .tell(&*self.placement, EventType::Normal, "PlacementRolloutCompleted", &verdict.message)
                        .await
                }
                Phase::Stalled if status.failure.is_none() => {
                    self.hub.tell(&*self.placement, EventType::Warning, &verdict.reason, &verdict.message).await
                }
                _ => {}
            }
        }
        Ok(self.mirror_status(mirrored_into, &status, &digest).await?)
    }

    /// How long the status may wait. It never waits over a green of this generation that no longer holds.
    fn patience(&self, verdict: &Verdict, course: Course) -> Duration {
        let old = self
            .placement
            .status
            .as_ref()
            .filter(|status| status.observed_generation == self.placement.metadata.generation);
        let revision = course.revision.map(|revision| revision.to_string());
        let just_held = self.memo.selection.held_since.is_some_and(|since| self.now < since + HOLD_DELAY);
        let told = self.placement.status.as_ref().and_then(|status| status.last_handled_recheck.clone());
        let shows_ready = self.placement.status.as_ref().map(phase_of) == Some(Phase::Ready);
        match (old.map(phase_of), verdict.phase) {
            (_, phase) if told != self.answered_recheck() && !(phase == Phase::Stalled && just_held) => Duration::ZERO,
            (Some(Phase::Ready), Phase::Ready) if old.is_some_and(|old| old.observed_resource_index != revision) => {
                Duration::ZERO
            }
            // After a restart there is no telling what the status lacks.
            (Some(_), _) if self.hub.unchecked.borrow().contains(&self.name) => Duration::ZERO,
            (None | Some(Phase::Reconciling), _) if verdict.reason == fold::ROLLING_OUT && !shows_ready => {
                coalesce::underway_interval(self.seats.len()) + self.hub.backlog()
            }
            (Some(Phase::Reconciling), Phase::Reconciling) => coalesce::interval(self.seats.len()) + self.hub.backlog(),
            (Some(old), new) if old == new => coalesce::interval(self.seats.len()),
            (None, Phase::Stalled) if just_held => HOLD_DELAY,
            (None, Phase::Reconciling) => coalesce::START_DELAY,
            _ => Duration::ZERO,
        }
    }

    /// Notes how a pass ended. Returns the cause of a failure that has outlasted the routine retries.
    pub(super) fn count_failure(&mut self, error: Option<&anyhow::Error>) -> Option<String> {
        self.memo.failures = error.map_or(0, |_| self.memo.failures.saturating_add(1));
        error.filter(|_| self.memo.failures > ROUTINE_RETRIES).map(|error| describe(error.as_ref()))
    }

    /// Ends a pass that could not decide. It knows nothing of the present content, so an earlier Ready goes at once.
    pub(super) async fn report_failure(&mut self, error: anyhow::Error) -> anyhow::Result<()> {
        let shows_ready = self.placement.status.as_ref().map(phase_of) == Some(Phase::Ready);
        let is_lasting = self.count_failure(Some(&error)).is_some();
        if is_lasting || shows_ready && !is_race(&error) {
            self.report_only(&hub_error(&describe(error.as_ref()))).await?;
        }
        Err(error)
    }

    /// Writes a status of nothing but the verdict.
    pub(super) async fn report_only(&mut self, verdict: &Verdict) -> anyhow::Result<()> {
        let (old, generation) = (self.placement.status.as_ref(), self.placement.metadata.generation);
        let mut conditions = Conditions::new(old.map_or(&[], |status| &status.conditions), generation, self.now);
        verdict.write(&mut conditions);
        let status = PlacementStatus {
            observed_generation: generation,
            conditions: conditions.finish(),
            ..PlacementStatus::default()
        };
        if old.is_none_or(|old| old.digest != digest::short(&status)) {
            self.hub.placements.save_status(&self.placement.metadata, &status).await?;
        }
        Ok(())
    }
}
