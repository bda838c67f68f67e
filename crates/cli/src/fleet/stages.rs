//! The staged update run that moves a placement, or that last did.

use std::collections::HashSet;
use std::sync::Arc;

use fleetpost_api::Condition;
use fleetpost_api::condition;
use fleetpost_api::reference::Name;
use fleetpost_api::staged::{Run, StageStatus};
use fleetpost_core::rollout::run_plan::{self, INITIALIZED, PROGRESSING, SUCCEEDED};
use fleetpost_core::rollout::run_progress::APPROVED;
use serde::Serialize;

use super::grid::{Grid, State};

#[derive(Clone, Debug, Serialize)]
pub struct Rollout {
    pub name: String,
    pub revision: Option<i64>,
    pub message: String,
    pub stages: Vec<Stage>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Stage {
    pub name: String,
    pub progress: &'static str,
    #[serde(skip)]
    pub state: State,
    pub clusters: usize,
    /// The clusters on which every key of the run's revision is available.
    pub available: usize,
    pub message: String,
    /// The approval request that it waits for.
    pub approval: Option<String>,
}

/// The run that is under way, or else the newest.
pub fn current(mut runs: Vec<Arc<Run>>, placement: &str) -> Option<Arc<Run>> {
    runs.retain(|run| run.spec.placement_name == placement);
    runs.sort_by_cached_key(|run| run_plan::age(run));
    run_plan::driver(&runs).or(runs.last()).cloned()
}

fn message(conditions: &[Condition]) -> String {
    let latest = condition::find(conditions, PROGRESSING).or(condition::find(conditions, INITIALIZED));
    latest.map(|latest| latest.message.clone()).unwrap_or_default()
}

impl Rollout {
    pub fn new(run: &Run, grid: &Grid) -> Self {
        let revision = run_plan::revision(run);
        let named = |test: fn(State) -> bool| -> HashSet<&str> {
            let holders = grid.columns.iter().filter(|column| column.revision == revision && test(column.state));
            holders.map(|column| column.name.as_str()).collect()
        };
        let (available, failed) = (named(State::is_sound), named(|state| state == State::Failed));
        let stage = |stage: &StageStatus| {
            let count =
                |those: &HashSet<&str>| stage.clusters.iter().filter(|one| those.contains(&*one.cluster_name)).count();
            let (progress, state) = match condition::find(&stage.conditions, PROGRESSING) {
                _ if condition::is(&stage.conditions, SUCCEEDED, true) => ("Done", State::Available),
                _ if condition::is(&stage.conditions, SUCCEEDED, false) => ("Failed", State::Failed),
                Some(_) if count(&failed) > 0 => ("Failing", State::Failed),
                Some(progressing) if progressing.status == "True" => ("Updating", State::Progressing),
                Some(progressing) if progressing.reason.contains("Stop") => ("Stopped", State::Waiting),
                Some(_) => ("Waiting", State::Waiting),
                None => ("Not started", State::Absent),
            };
            let tasks = stage.before_stage_task_status.iter().chain(&stage.after_stage_task_status);
            let mut open =
                tasks.filter(|task| !run_plan::is_finished(run) && !condition::is(&task.conditions, APPROVED, true));
            Stage {
                name: stage.stage_name.clone(),
                progress,
                state,
                clusters: stage.clusters.len(),
                available: count(&available),
                message: message(&stage.conditions),
                approval: open.find_map(|task| task.approval_request_name.clone()),
            }
        };
        Self {
            name: Name::of(&run.metadata).name,
            revision,
            message: run.status.as_ref().map(|status| message(&status.conditions)).unwrap_or_default(),
            stages: run.status.iter().flat_map(|status| &status.stages_status).map(stage).collect(),
        }
    }
}
