//! A placement's staged update runs: starting, planning, superseding and advancing them.

use std::sync::Arc;
use std::time::Duration;

use fleetpost_api::condition::{self, Conditions};
use fleetpost_api::names::label;
use fleetpost_api::placement::Placement;
use fleetpost_api::reference::{Name, is_owned_by};
use fleetpost_api::staged::{Approval, ApprovalSpec, ApprovalStatus, Run, RunSpec, RunState, RunStatus};
use fleetpost_core::membership::NAMESPACE_REPORT_DELAY;
use fleetpost_core::rollout::course::{self, Course, Driver};
use fleetpost_core::rollout::run_plan::{self, is_finished, is_planned};
use fleetpost_core::rollout::run_progress::{self, Advance, ApprovalNeed};
use fleetpost_core::schedule::Cluster;
use fleetpost_core::{digest, text};
use jiff::Timestamp;
use kube::runtime::events::EventType;

use super::Pass;
use super::revisions::owned;
use crate::coalesce;
use crate::state::Hub;

const NAMESPACE_PATIENCE: Duration = NAMESPACE_REPORT_DELAY.saturating_add(Duration::from_secs(5));
const APPROVED: &str = "Approved";
const ACCEPTED: &str = "ApprovalAccepted";

/// Oldest first.
fn runs_of(hub: &Hub, placement: &Name) -> Vec<Arc<Run>> {
    let mut runs: Vec<_> = hub.runs_of.get(placement).iter().filter_map(|name| hub.runs.get(name)).collect();
    runs.retain(|run| run.metadata.deletion_timestamp.is_none());
    runs.sort_by_cached_key(|run| run_plan::age(run));
    runs
}

async fn save(hub: &Hub, run: &Run, status: RunStatus) -> kube::Result<()> {
    if run.status.as_ref() == Some(&status) {
        return Ok(());
    }
    hub.runs.save_status(&run.metadata, &status).await?;
    if let Some(ended) = condition::find(&status.conditions, run_plan::SUCCEEDED) {
        let type_ = if ended.status == "True" { EventType::Normal } else { EventType::Warning };
        hub.tell(run, type_, &ended.reason, &ended.message).await;
    }
    Ok(())
}

async fn fail(hub: &Hub, run: &Run, reason: &str, message: &str) -> kube::Result<()> {
    save(hub, run, run_plan::failed(run, reason, message, Timestamp::now())).await
}

async fn postpone(hub: &Hub, run: &Run, revision: Option<i64>, cause: &str) -> kube::Result<()> {
    save(hub, run, run_plan::unplanned(run, revision, cause, Timestamp::now())).await
}

pub async fn without_placement(hub: &Hub, placement: &Name) -> kube::Result<()> {
    for run in runs_of(hub, placement).iter().filter(|run| !is_finished(run)) {
        if is_planned(run) {
            fail(hub, run, "UpdateRunFailed", "The placement was deleted").await?;
        } else {
            postpone(hub, run, None, &format!("The placement {placement} does not exist")).await?;
        }
    }
    Ok(())
}

fn automatic_policy(run: &Run) -> Option<&String> {
    run.metadata.labels.as_ref()?.get(label::AUTOMATIC_RUN)
}

impl Pass<'_> {
    pub(super) fn runs(&self) -> Vec<Arc<Run>> {
        runs_of(self.hub, &self.name)
    }

    /// Brings the runs into order. For an External placement, returns its course and the run that sets it or is next.
    pub(super) async fn settle_runs(&mut self) -> anyhow::Result<(Option<Course>, Option<Arc<Run>>)> {
        self.start_automatic_run().await?;
        let (hub, mut runs) = (self.hub, self.runs());
        // The newest first, so that an older one is superseded before it is planned.
        for position in (0..runs.len()).rev() {
            let run = runs[position].clone();
            if is_finished(&run) {
                continue;
            }
            let failure =
                run_plan::revision(&run).and_then(|revision| self.history.get(&revision)?.spec.failure.as_ref());
            if let Some(newer) = run_plan::successor(&run, &runs[position + 1..]) {
                let message = format!("The run {} took over", Name::of(&newer.metadata).name);
                fail(hub, &run, "UpdateRunSuperseded", &message).await?;
            } else if !is_planned(&run) {
                self.plan(&run).await?;
            } else if run.status.as_ref().is_some_and(|status| status.placement_uid != self.placement.metadata.uid) {
                fail(hub, &run, "UpdateRunFailed", "The placement was deleted").await?;
            } else if let Some(failure) = failure {
                fail(hub, &run, "UpdateRunFailed", &course::describe(failure)).await?;
            }
            runs[position] = hub.runs.get(&Name::of(&run.metadata)).unwrap_or(run);
        }
        Ok(match run_plan::driver(&runs) {
            _ if !self.is_external() => (None, None),
            Some(run) => (Some(Course { driver: Driver::Run, revision: run_plan::revision(run) }), Some(run.clone())),
            None => {
                let next = runs.iter().rfind(|run| !is_finished(run)).cloned();
                (Some(run_plan::course_between_runs(&self.placement, &runs, &self.seats)), next)
            }
        })
    }

    async fn plan(&mut self, run: &Run) -> anyhow::Result<()> {
        let hub = self.hub;
        if !self.is_external() {
            return Ok(postpone(hub, run, None, "The placement's strategy type is not External").await?);
        }
        let asked = run.spec.resource_snapshot_index.as_ref().and_then(|index| index.parse().ok());
        let revision = match run_plan::revision(run).or(asked) {
            Some(revision) => Some(revision),
            None => {
                self.confirm_versions().await?;
                self.cut().await?
            }
        };
        let Some(revision) = revision else {
            let hold = self.freeze.as_ref().or(self.content().hold.as_ref());
            return Ok(postpone(hub, run, None, hold.map_or("", |hold| &hold.message)).await?);
        };
        if !self.history.contains_key(&revision) {
            let known = if self.history.is_empty() { "none yet".into() } else { text::list(self.history.keys().rev()) };
            return Ok(fail(
                hub,
                run,
                "UpdateRunFailed",
                &format!("The placement has no revision {revision}; it has: {known}"),
            )
            .await?);
        }
        if run.spec.state == RunState::Initialize
            && self.history.get(&revision).is_some_and(|held| held.spec.failure.is_some())
        {
            let cause = format!("Revision {revision} was rolled back; set spec.state to Run to try it again");
            return Ok(postpone(hub, run, Some(revision), &cause).await?);
        }
        if let Some((cluster, until)) = self.awaited_namespace() {
            self.wake(until);
            let cause = format!("It cannot be planned yet: {cluster} has not reported the namespace");
            return Ok(postpone(hub, run, Some(revision), &cause).await?);
        }
        let strategy = hub.strategies.get(&Name::new(self.name.namespace(), &run.spec.staged_rollout_strategy_name));
        let planned = strategy
            .ok_or_else(|| format!("the strategy {} does not exist", run.spec.staged_rollout_strategy_name))
            .and_then(|strategy| run_plan::plan(run, &self.placement, &strategy.spec, revision, &self.seats, self.now));
        match planned {
            Ok(status) => {
                // A new run of a failed revision is a deliberate second try.
                self.amend(revision, |spec| spec.failure = None).await?;
                save(hub, run, status).await?;
            }
            Err(cause) => {
                postpone(hub, run, Some(revision), &format!("It cannot be planned yet: {cause}")).await?;
            }
        }
        Ok(())
    }

    /// A member that may only be late in reporting a new placement's namespace, and how long to wait for it. Planning
    /// without it could leave a stage empty, and so skip that stage's gates.
    fn awaited_namespace(&self) -> Option<(String, Timestamp)> {
        let until = self.placement.metadata.creation_timestamp.as_ref()?.0 + NAMESPACE_PATIENCE;
        let namespace = self.name.namespace().filter(|_| self.now < until)?;
        let roster = self.hub.members.roster.read();
        let lacks = |cluster: &&Arc<Cluster>| cluster.ineligible.is_none() && cluster.lacks(namespace);
        Some((roster.clusters(self.hub, Some(namespace)).iter().find(lacks)?.name.clone(), until))
    }

    /// Starts a run for each new revision and each edit of the policy, and collects the old ones.
    async fn start_automatic_run(&mut self) -> kube::Result<()> {
        let Some(strategy) = self.placement.spec.strategy.staged_strategy_name.clone() else { return Ok(()) };
        let mut runs = self.runs();
        runs.retain(|run| automatic_policy(run).is_some() && is_owned_by(&run.metadata, &self.placement.metadata));
        for old in
            runs.iter().rev().skip(self.placement.spec.revision_history_limit as usize).filter(|run| is_finished(run))
        {
            self.hub.runs.delete(&old.metadata).await?;
            self.hub.runs_of.remove(&self.name, &Name::of(&old.metadata));
        }
        let Some(revision) =
            self.history.keys().next_back().filter(|newest| self.is_current(Some(**newest)) && self.freeze.is_none())
        else {
            return Ok(());
        };
        let (index, policy) = (Some(revision.to_string()), run_plan::policy_digest(&self.placement));
        let is_for_this = |run: &Arc<Run>| {
            let strategy_holds = is_planned(run) || run.spec.staged_rollout_strategy_name == strategy;
            run.spec.resource_snapshot_index == index && automatic_policy(run) == Some(&policy) && strategy_holds
        };
        if runs.last().is_some_and(is_for_this) {
            return Ok(());
        }
        let metadata = &self.placement.metadata;
        let stem = &self.name.name[..self.name.name.floor_char_boundary(36)].trim_end_matches(['.', '-']);
        let name = format!("{stem}-{revision}-{}", &digest::short(&(&metadata.uid, metadata.generation))[..5]);
        let labels = [(label::PARENT_PLACEMENT, self.name.name.as_str()), (label::AUTOMATIC_RUN, &policy)];
        let mut run = owned::<Run, Placement>(&self.placement, self.name.namespace(), &name, &labels);
        run.metadata.annotations = Some(
            [(run_plan::GENERATION_ANNOTATION.to_owned(), metadata.generation.unwrap_or_default().to_string())].into(),
        );
        run.spec = RunSpec {
            placement_name: self.name.name.clone(),
            resource_snapshot_index: index,
            staged_rollout_strategy_name: strategy,
            state: RunState::Run,
        };
        let run = self.hub.runs.save(&run).await?;
        self.hub.runs_of.add(self.name.clone(), Name::of(&run.metadata));
        Ok(())
    }

    /// An approval counts only for the run that asked for it, not for a later one of the same name.
    fn approval(&self, run: &Run, name: &str) -> Option<Arc<Approval>> {
        self.hub
            .approvals
            .get(&Name::new(self.name.namespace(), name))
            .filter(|approval| is_owned_by(&approval.metadata, &run.metadata))
    }

    pub(super) fn advance(&mut self, run: &Run) -> Advance {
        let mut seats = std::mem::take(&mut self.seats);
        let is_approved = |name: &str| {
            let status = self.approval(run, name).and_then(|approval| approval.status.clone());
            status.is_some_and(|status| {
                [APPROVED, ACCEPTED].iter().any(|type_| condition::is(&status.conditions, type_, true))
            })
        };
        let advance = run_progress::advance(run, &mut seats, &self.limits, &is_approved, self.now);
        self.seats = seats;
        self.wake(advance.wake_at);
        advance
    }

    pub(super) async fn record_advance(&mut self, run: &Run, advance: Advance) -> kube::Result<()> {
        for need in &advance.approvals {
            self.settle_approval(run, need).await?;
        }
        let status = advance.status;
        let is_minor = run
            .status
            .as_ref()
            .is_some_and(|old| *old != status && run_plan::milestones(old) == run_plan::milestones(&status));
        let delay = if is_minor { coalesce::interval(self.seats.len()) + self.hub.backlog() } else { Duration::ZERO };
        if let Some(due) = self.memo.run_status_due.hold_back(delay, self.now) {
            self.wake(due);
            return Ok(());
        }
        if status.finished_at.is_some() {
            self.wake(self.now);
        }
        save(self.hub, run, status).await
    }

    async fn settle_approval(&self, run: &Run, need: &ApprovalNeed) -> kube::Result<()> {
        let approvals = &self.hub.approvals;
        let Some(approval) = self.approval(run, &need.name) else {
            if let Some(stale) = approvals.get(&Name::new(self.name.namespace(), &need.name)) {
                approvals.delete(&stale.metadata).await?;
            }
            let run_name = Name::of(&run.metadata).name;
            let labels = [
                (label::TARGET_RUN, run_name.as_str()),
                (label::TARGET_STAGE, &need.stage),
                (label::TASK_TYPE, if need.before { "beforeStage" } else { "afterStage" }),
                (label::LATEST_APPROVAL, "true"),
            ];
            let mut approval = owned::<Approval, Run>(run, self.name.namespace(), &need.name, &labels);
            approval.spec = ApprovalSpec { parent_stage_rollout: run_name.clone(), target_stage: need.stage.clone() };
            approvals.save(&approval).await?;
            self.hub
                .tell(
                    run,
                    EventType::Normal,
                    "ApprovalRequested",
                    &format!("The run waits for the approval {}", need.name),
                )
                .await;
            return Ok(());
        };
        let before = approval.status.as_ref().map_or(&[][..], |status| &status.conditions);
        if need.granted && !condition::is(before, ACCEPTED, true) {
            let mut conditions = Conditions::amend(before, approval.metadata.generation, self.now);
            conditions.set(ACCEPTED, true, "ApprovalRequestApprovalAccepted", "The approval is final");
            approvals.save_status(&approval.metadata, &ApprovalStatus { conditions: conditions.finish() }).await?;
        }
        Ok(())
    }
}
