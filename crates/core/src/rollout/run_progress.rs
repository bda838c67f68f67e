//! Advancing a staged update run.
//!
//! A run's status records only gates: which stages have ended, approvals, and when waits end. Whether a cluster is
//! done is read from its Delivery each time, so a restart repeats nothing and no gate opens on old news.

use std::collections::HashMap;

use fleetpost_api::condition::{self, Conditions, Truth, whole_seconds};
use fleetpost_api::staged::{Run, RunCluster, RunState, RunStatus, Stage, StageStatus, Task, TaskStatus, TaskType};
use fleetpost_api::{Condition, MicroTime};
use jiff::{SignedDuration, Timestamp};

use super::limits::{Limits, Round, scaled};
use super::progress::{self, Progress};
use super::run_plan::{self, PROGRESSING, SUCCEEDED};
use super::{Holding, Seat, Step, Wait};
use crate::text;

pub const APPROVED: &str = "ApprovalRequestApproved";
/// Beyond this, clusters that are done carry no conditions, so that the status fits.
const MOST_CLUSTERS_IN_DETAIL: u32 = 500;

pub struct Advance {
    pub status: RunStatus,
    /// The approvals that the run has reached.
    pub approvals: Vec<ApprovalNeed>,
    pub wake_at: Option<Timestamp>,
}

pub struct ApprovalNeed {
    pub name: String,
    pub stage: String,
    pub before: bool,
    pub granted: bool,
}

/// Why a run is not through a stage.
enum Halt {
    Updating(String),
    Waiting(String),
    Stuck(String),
    Stopping,
    Stopped,
}

struct Stepper<'a> {
    run: &'a Run,
    seats: &'a mut [Seat],
    index: HashMap<String, usize>,
    limits: &'a Limits,
    is_approved: &'a dyn Fn(&str) -> bool,
    now: Timestamp,
    /// Clusters of this and earlier stages that have failed, and that fell silent after taking the revision.
    failed: Vec<usize>,
    lost: Vec<usize>,
    approvals: Vec<ApprovalNeed>,
    wake_at: Option<Timestamp>,
}

/// Marks the seats that the run changes now. Each seat's target must be the run's revision.
pub fn advance(
    run: &Run,
    seats: &mut [Seat],
    limits: &Limits,
    is_approved: &dyn Fn(&str) -> bool,
    now: Timestamp,
) -> Advance {
    let mut status = run.status.clone().unwrap_or_default();
    let index = seats.iter().enumerate().map(|(index, seat)| (seat.name().to_owned(), index)).collect();
    let (failed, lost, approvals) = Default::default();
    let mut stepper = Stepper { run, seats, index, limits, is_approved, now, failed, lost, approvals, wake_at: None };
    let specs = status.staged_update_strategy_snapshot.iter().flat_map(|strategy| &strategy.stages);
    let halt = specs.zip(&mut status.stages_status).find_map(|(spec, stage)| stepper.stage(spec, stage));
    let halt = halt.or_else(|| stepper.deletions(status.deletion_stage_status.as_mut()?));

    let mut conditions = run_plan::conditions(run, now);
    if let Some(initialized) = condition::find(&status.conditions, run_plan::INITIALIZED) {
        conditions.set(run_plan::INITIALIZED, true, &initialized.reason, &initialized.message);
    }
    match halt {
        Some(halt) => {
            let (truth, word, message) = halt.words();
            conditions.set(PROGRESSING, truth, &format!("UpdateRun{word}"), message);
        }
        None => {
            conditions.set(PROGRESSING, false, "UpdateRunSucceeded", "").set(SUCCEEDED, true, "UpdateRunSucceeded", "");
            status.finished_at = Some(MicroTime(now));
        }
    }
    status.conditions = conditions.finish();
    for seat in stepper
        .seats
        .iter_mut()
        .filter(|seat| seat.step == Step::Stay && (seat.pick.is_none() || !seat.is_up_to_date()))
    {
        seat.wait.get_or_insert(Wait::Run);
    }
    Advance { status, approvals: stepper.approvals, wake_at: stepper.wake_at }
}

impl Halt {
    fn words(&self) -> (Truth, &'static str, &str) {
        match self {
            Self::Updating(message) => (Truth::True, "Progressing", message),
            Self::Waiting(message) => (Truth::False, "Waiting", message),
            Self::Stuck(message) => (Truth::False, "Stuck", message),
            Self::Stopping => (Truth::Unknown, "Stopping", "Clusters in flight are finishing"),
            Self::Stopped => (Truth::False, "Stopped", "Set spec.state to Run to go on"),
        }
    }
}

impl Stepper<'_> {
    fn amend(
        &self,
        conditions: &mut Vec<Condition>,
        type_: &str,
        truth: impl Into<Truth>,
        reason: &str,
        message: &str,
    ) {
        *conditions = Conditions::amend(conditions, self.run.metadata.generation, self.now)
            .set(type_, truth, reason, message)
            .finish();
    }

    fn is_running(&self) -> bool {
        self.run.spec.state == RunState::Run
    }

    fn picked(&self, cluster: &RunCluster) -> Option<usize> {
        self.index.get(&cluster.cluster_name).copied().filter(|index| self.seats[*index].pick.is_some())
    }

    fn stage(&mut self, spec: &Stage, stage: &mut StageStatus) -> Option<Halt> {
        let touched = stage.clusters.iter().filter_map(|cluster| self.picked(cluster));
        for index in touched.filter(|index| self.seats[*index].is_up_to_date()).collect::<Vec<_>>() {
            if self.seats[index].has_failed() {
                self.failed.push(index);
            } else if self.seats[index].is_lost(self.limits) {
                self.lost.push(index);
            }
        }
        if stage.end_time.is_some() {
            return None;
        }
        if stage.clusters.is_empty() {
            self.end(stage, "StageUpdatingSkippedNoClusters");
            return None;
        }
        let name = &spec.name;
        let mut halt = self.tasks(name, true, &spec.before_stage_tasks, &mut stage.before_stage_task_status);
        if halt.is_none() && (self.is_running() || stage.start_time.is_some()) {
            stage.start_time.get_or_insert(whole_seconds(self.now));
            halt = self.clusters(spec, &mut stage.clusters);
            // A wait is a soak, so it starts again if a cluster joins in late or loses its health.
            for wait in
                stage.after_stage_task_status.iter_mut().filter(|task| halt.is_some() && task.wait_until.is_some())
            {
                (wait.wait_until, wait.conditions) = Default::default();
            }
            halt =
                halt.or_else(|| self.tasks(name, false, &spec.after_stage_tasks, &mut stage.after_stage_task_status));
        }
        if !self.is_running() && !matches!(halt, Some(Halt::Stopping)) {
            halt = Some(Halt::Stopped);
        }
        self.record(stage, halt)
    }

    fn record(&self, stage: &mut StageStatus, halt: Option<Halt>) -> Option<Halt> {
        let Some(halt) = halt else {
            self.end(stage, "StageUpdatingSucceeded");
            return None;
        };
        match (&halt, halt.words()) {
            (Halt::Updating(message) | Halt::Stuck(message), _) => {
                self.amend(&mut stage.conditions, PROGRESSING, true, "StageUpdatingStarted", message);
            }
            (_, (truth, word, message)) => {
                self.amend(&mut stage.conditions, PROGRESSING, truth, &format!("StageUpdating{word}"), message)
            }
        }
        Some(halt)
    }

    fn end(&self, stage: &mut StageStatus, reason: &str) {
        self.amend(&mut stage.conditions, PROGRESSING, false, reason, "");
        self.amend(&mut stage.conditions, SUCCEEDED, true, reason, "");
        stage.start_time.get_or_insert(whole_seconds(self.now));
        stage.end_time = Some(whole_seconds(self.now));
    }

    /// What keeps the run from changing any more clusters.
    fn obstacle(&self) -> Option<String> {
        if let Some(seat) = self.failed.get(self.limits.tolerated_failed).map(|index| &self.seats[*index]) {
            return Some(format!(
                "The revision failed on {}: {}",
                seat.name(),
                progress::trouble(seat.present()?, true).message
            ));
        }
        (self.lost.len() > self.limits.tolerated_silent).then(|| {
            let names = text::list(self.lost.iter().map(|index| self.seats[*index].name()));
            format!("Silent after taking the revision: {names}. spec.strategy.tolerate.silent lets the run go on")
        })
    }

    fn clusters(&mut self, spec: &Stage, clusters: &mut [RunCluster]) -> Option<Halt> {
        let obstacle = self.obstacle();
        let may_ship = self.is_running() && obstacle.is_none();
        let seats: Vec<_> = clusters.iter().map(|cluster| self.picked(cluster)).collect();
        let in_flight = |seat: &Seat| {
            !seat.is_silent()
                && seat.is_up_to_date()
                && !seat.has_failed()
                && seat.holding != Holding::Target(Progress::Ready)
        };
        let mut flying = seats.iter().flatten().filter(|index| in_flight(&self.seats[**index])).count();
        let concurrency =
            spec.max_concurrency.as_ref().map_or(1, |most| scaled(most, clusters.len(), Round::Down)).max(1);
        let mut waiting = None;
        for (cluster, index) in clusters.iter_mut().zip(seats) {
            if let Some(seat) =
                index.map(|index| &mut self.seats[index]).filter(|seat| !seat.is_silent() && !seat.is_up_to_date())
            {
                if seat.wait.is_none() && may_ship && flying < concurrency {
                    seat.step = Step::Ship;
                    flying += usize::from(seat.holding != Holding::Target(Progress::Ready));
                } else {
                    waiting = waiting.or(Some(match &seat.wait {
                        Some(wait) => format!("{} waits: {wait}", seat.name()),
                        None => String::new(),
                    }));
                }
            }
            self.describe(cluster, index.map(|index| &self.seats[index]));
        }
        match (obstacle, waiting) {
            _ if flying > 0 && !self.is_running() => Some(Halt::Stopping),
            (Some(obstacle), _) => Some(Halt::Stuck(obstacle)),
            _ if flying > 0 => Some(Halt::Updating(format!("Updating the stage {}", spec.name))),
            (None, waiting) => waiting.map(Halt::Waiting),
        }
    }

    fn describe(&self, cluster: &mut RunCluster, seat: Option<&Seat>) {
        let mut conditions = Conditions::new(&cluster.conditions, self.run.metadata.generation, self.now);
        match seat {
            None => drop(conditions.set(
                "Skipped",
                true,
                "ClusterLeft",
                "The cluster has left the fleet, or is no longer picked",
            )),
            Some(seat) if seat.is_silent() && !seat.is_up_to_date() => {
                conditions.set(
                    "Skipped",
                    true,
                    "ClusterSilent",
                    "The cluster is silent, and is caught up after the run",
                );
            }
            Some(seat) if seat.is_up_to_date() || seat.step == Step::Ship => {
                conditions.set("Started", true, "ClusterUpdatingStarted", "");
                if let Some(delivery) = seat.present().filter(|_| seat.has_failed()) {
                    conditions.set(
                        SUCCEEDED,
                        false,
                        "ClusterUpdatingFailed",
                        text::clip(&progress::trouble(delivery, true).message, 256),
                    );
                } else if seat.is_silent() {
                    conditions.set(SUCCEEDED, Truth::Unknown, "ClusterSilent", "");
                } else if seat.holding == Holding::Target(Progress::Ready) {
                    conditions.set(SUCCEEDED, true, "ClusterUpdatingSucceeded", "");
                }
                let overrides = seat.target.iter().flat_map(|target| &target.rendered.overrides).cloned();
                let (namespaced, cluster_wide): (Vec<_>, Vec<_>) = overrides.partition(|name| name.namespace.is_some());
                cluster.resource_override_snapshots = namespaced;
                cluster.cluster_resource_override_snapshots = cluster_wide.into_iter().map(|name| name.name).collect();
            }
            Some(_) => {}
        }
        cluster.conditions = conditions.finish();
        let size = self.run.status.as_ref().and_then(|status| status.policy_observed_cluster_count);
        if size > Some(MOST_CLUSTERS_IN_DETAIL) && condition::is(&cluster.conditions, SUCCEEDED, true) {
            *cluster = RunCluster { cluster_name: std::mem::take(&mut cluster.cluster_name), ..RunCluster::default() };
        }
    }

    fn tasks(&mut self, stage: &str, before: bool, specs: &[Task], tasks: &mut [TaskStatus]) -> Option<Halt> {
        let mut open = Vec::new();
        for (spec, task) in specs.iter().zip(tasks) {
            match spec.type_ {
                TaskType::Approval if condition::is(&task.conditions, APPROVED, true) => {}
                TaskType::Approval if !self.is_running() => open.push(String::new()),
                TaskType::Approval => {
                    let run = self.run.metadata.name.as_deref().unwrap_or_default();
                    let name = format!("{run}-{}-{stage}", if before { "before" } else { "after" });
                    let granted = (self.is_approved)(&name);
                    self.amend(
                        &mut task.conditions,
                        "ApprovalRequestCreated",
                        true,
                        "StageTaskApprovalRequestCreated",
                        "",
                    );
                    if granted {
                        self.amend(&mut task.conditions, APPROVED, true, "StageTaskApprovalRequestApproved", "");
                    } else {
                        open.push(format!("the approval {name}"));
                    }
                    task.approval_request_name = Some(name.clone());
                    self.approvals.push(ApprovalNeed { name, stage: stage.to_owned(), before, granted });
                }
                TaskType::TimedWait => {
                    let end = self.now.saturating_add(wait_time(spec)).unwrap_or(Timestamp::MAX);
                    let end = task.wait_until.get_or_insert(MicroTime(end)).0;
                    if self.now < end {
                        self.wake_at = Some(end);
                        open.push(format!("the time {}", whole_seconds(end).0));
                    } else {
                        self.amend(&mut task.conditions, "WaitTimeElapsed", true, "AfterStageTaskWaitTimeElapsed", "");
                    }
                }
            }
        }
        (!open.is_empty()).then(|| Halt::Waiting(format!("The stage {stage} waits for {}", open.join(" and "))))
    }

    fn deletions(&mut self, stage: &mut StageStatus) -> Option<Halt> {
        if !self.is_running() {
            return Some(Halt::Stopped);
        }
        if let Some(obstacle) = self.obstacle() {
            return Some(Halt::Stuck(obstacle));
        }
        stage.start_time.get_or_insert(whole_seconds(self.now));
        let mut halt = None;
        for cluster in &mut stage.clusters {
            let seat = self.index.get(&cluster.cluster_name).map(|index| &mut self.seats[*index]);
            let mut done = true;
            if let Some(seat) = seat.filter(|seat| seat.pick.is_none()) {
                if seat.holds_placement() && seat.wait.is_none() {
                    seat.step = Step::Withdraw;
                }
                // The order waits in a silent cluster's Delivery, without holding up the run.
                done = seat.is_silent() && !seat.holds_placement();
            }
            self.amend(&mut cluster.conditions, "Started", true, "ClusterUpdatingStarted", "");
            if done {
                self.amend(&mut cluster.conditions, SUCCEEDED, true, "ClusterUpdatingSucceeded", "");
            } else {
                halt = Some(Halt::Updating("Withdrawing from the clusters that are no longer picked".to_owned()));
            }
        }
        self.record(stage, halt)
    }
}

/// The schema admits only Go's form of a duration.
fn wait_time(task: &Task) -> SignedDuration {
    let parsed = task.wait_time.as_deref().and_then(|text| text.parse::<kube_core::Duration>().ok());
    parsed
        .and_then(|duration| SignedDuration::try_from(std::time::Duration::from(duration)).ok())
        .unwrap_or(SignedDuration::MAX)
}

#[cfg(test)]
mod tests {
    use fleetpost_api::placement::Placement;
    use serde_json::json;

    use super::super::rolling::tests::seat;
    use super::*;

    #[test]
    fn a_canary_that_returns_late_soaks_for_the_whole_wait() {
        let stage = json!({"name": "canary", "labelSelector": {}, "afterStageTasks": [{"type": "TimedWait", "waitTime": "60s"}]});
        let strategy = serde_json::from_value(json!({"stages": [stage]})).unwrap();
        let mut run = Run::default();
        run.spec.state = RunState::Run;
        run.status =
            run_plan::plan(&run, &Placement::default(), &strategy, 1, &[seat("old")], Timestamp::UNIX_EPOCH).ok();
        for (second, canary, ends) in
            [(0, "old silent", false), (59, "old", false), (61, "new", false), (121, "new", true)]
        {
            let now = Timestamp::from_second(second).unwrap();
            run.status = Some(advance(&run, &mut [seat(canary)], &Limits::default(), &|_| false, now).status);
            assert_eq!(run_plan::is_finished(&run), ends, "at {second} s");
        }
    }
}
