//! Planning a staged update run, and choosing which run moves a placement.

use std::collections::BTreeMap;
use std::sync::Arc;

use fleetpost_api::MicroTime;
use fleetpost_api::condition::{self, Conditions};
use fleetpost_api::placement::Placement;
use fleetpost_api::staged::{Run, RunCluster, RunState, RunStatus, StageStatus, StagedStrategySpec, Task, TaskStatus};
use jiff::Timestamp;

use super::Seat;
use super::course::{Course, Driver};
use crate::{digest, labels, text};

pub const INITIALIZED: &str = "Initialized";
pub const PROGRESSING: &str = "Progressing";
pub const SUCCEEDED: &str = "Succeeded";
/// On a run that the hub started: the placement's generation at the time.
pub const GENERATION_ANNOTATION: &str = "fleetpost.dev/placement-generation";
const DELETION_STAGE: &str = "kubernetes-fleet.io/deleteStage";

pub fn is_finished(run: &Run) -> bool {
    run.status.as_ref().is_some_and(|status| status.finished_at.is_some())
}

pub fn is_planned(run: &Run) -> bool {
    run.status.as_ref().is_some_and(|status| status.staged_update_strategy_snapshot.is_some())
}

/// The revision that a run has pinned, which may be before it is planned.
pub fn revision(run: &Run) -> Option<i64> {
    run.status.as_ref()?.resource_snapshot_index_used.as_ref()?.parse().ok()
}

pub fn policy_digest(placement: &Placement) -> String {
    digest::short(&placement.spec.policy)
}

/// Sorts the picked clusters into the strategy's stages.
pub fn plan(
    run: &Run,
    placement: &Placement,
    strategy: &StagedStrategySpec,
    revision: i64,
    seats: &[Seat],
    now: Timestamp,
) -> Result<RunStatus, String> {
    let picked = || seats.iter().filter(|seat| seat.pick.is_some());
    let entry = |seat: &Seat| RunCluster { cluster_name: seat.name().to_owned(), ..RunCluster::default() };
    let tasks =
        |tasks: &[Task]| tasks.iter().map(|task| TaskStatus { type_: task.type_, ..TaskStatus::default() }).collect();
    let mut staged = BTreeMap::new();
    let mut stages = Vec::new();
    for stage in &strategy.stages {
        let name = &stage.name;
        stage.label_selector.iter().try_for_each(labels::validate).map_err(|cause| format!("stage {name}: {cause}"))?;
        let mut members = Vec::new();
        for seat in picked()
            .filter(|seat| stage.label_selector.iter().any(|wanted| labels::matches(wanted, &seat.cluster.labels)))
        {
            if let Some(other) = staged.insert(seat.name(), name) {
                return Err(format!("the cluster {} is in both the stages {other} and {name}", seat.name()));
            }
            let rank = stage.sorting_label_key.as_ref().map(|key| {
                let rank = seat.cluster.labels.get(key).and_then(|value| value.parse::<i64>().ok());
                rank.ok_or_else(|| {
                    format!("stage {name} sorts by the label {key}, which is not an integer on {}", seat.name())
                })
            });
            members.push((rank.transpose()?, seat));
        }
        members.sort_by_key(|(rank, seat)| (*rank, seat.name()));
        stages.push(StageStatus {
            stage_name: name.clone(),
            clusters: members.into_iter().map(|(_, seat)| entry(seat)).collect(),
            before_stage_task_status: tasks(&stage.before_stage_tasks),
            after_stage_task_status: tasks(&stage.after_stage_tasks),
            ..StageStatus::default()
        });
    }
    if seats.is_empty() {
        return Err("the placement has picked no cluster".to_owned());
    }
    // With no stage at all to test it, the revision would reach every cluster through no gate.
    if staged.is_empty() && picked().next().is_some() {
        return Err(format!("no stage selects any of the picked clusters: {}", text::list(picked().map(Seat::name))));
    }
    let unstaged: Vec<_> = picked().map(Seat::name).filter(|name| !staged.contains_key(name)).collect();
    let mut message = format!("Planned revision {revision} for {}", text::count(staged.len(), "cluster"));
    if !unstaged.is_empty() {
        message += &format!(". In no stage, and updated once the run has succeeded: {}", text::list(unstaged));
    }
    let leaving = seats.iter().filter(|seat| seat.is_leaving());
    Ok(RunStatus {
        policy_snapshot_index_used: None,
        conditions: conditions(run, now).set(INITIALIZED, true, "UpdateRunInitializedSuccessfully", message).finish(),
        resource_snapshot_index_used: Some(revision.to_string()),
        placement_uid: placement.metadata.uid.clone(),
        policy_digest: Some(policy_digest(placement)),
        finished_at: None,
        policy_observed_cluster_count: Some(picked().count() as u32),
        applied_strategy: Some(placement.spec.strategy.apply_strategy.clone()),
        staged_update_strategy_snapshot: Some(strategy.clone()),
        stages_status: stages,
        deletion_stage_status: Some(StageStatus {
            stage_name: DELETION_STAGE.to_owned(),
            clusters: leaving.map(entry).collect(),
            ..StageStatus::default()
        }),
    })
}

pub(super) fn conditions(run: &Run, now: Timestamp) -> Conditions<'_> {
    Conditions::amend(run.status.as_ref().map_or(&[], |status| &status.conditions), run.metadata.generation, now)
}

/// The status of a run that cannot be planned yet. It is planned once the cause has gone.
pub fn unplanned(run: &Run, revision: Option<i64>, cause: &str, now: Timestamp) -> RunStatus {
    RunStatus {
        conditions: conditions(run, now).set(INITIALIZED, false, "UpdateRunInitializedFailed", cause).finish(),
        resource_snapshot_index_used: revision.map(|revision| revision.to_string()),
        ..RunStatus::default()
    }
}

/// The status of a run that ends here without success.
pub fn failed(run: &Run, reason: &str, message: &str, now: Timestamp) -> RunStatus {
    let mut status = run.status.clone().unwrap_or_default();
    let mut conditions = conditions(run, now);
    if !is_planned(run) {
        conditions.set(INITIALIZED, false, "UpdateRunInitializedFailed", message);
    }
    status.conditions =
        conditions.set(PROGRESSING, false, reason, message).set(SUCCEEDED, false, reason, message).finish();
    status.finished_at = Some(MicroTime(now));
    if let Some(stage) =
        status.stages_status.iter_mut().find(|stage| stage.start_time.is_some() && stage.end_time.is_none())
    {
        let mut conditions = Conditions::amend(&stage.conditions, run.metadata.generation, now);
        conditions.set(PROGRESSING, false, "StageUpdatingFailed", message).set(
            SUCCEEDED,
            false,
            "StageUpdatingFailed",
            message,
        );
        stage.conditions = conditions.finish();
    }
    status
}

/// Sorts runs, oldest first. Times have whole seconds, within which a run that has no status yet came last.
pub fn age(run: &Run) -> impl Ord + use<> {
    let number = |text: Option<&String>| text.and_then(|text| text.parse::<i64>().ok());
    let generation = number(run.metadata.annotations.as_ref().and_then(|all| all.get(GENERATION_ANNOTATION)));
    let revision = number(run.spec.resource_snapshot_index.as_ref()).or(revision(run)).unwrap_or(i64::MAX);
    (run.metadata.creation_timestamp.clone(), run.status.is_none(), revision, generation, run.metadata.name.clone())
}

/// The run that moves the placement: the newest that is running, or else the newest that was stopped.
pub fn driver(oldest_first: &[Arc<Run>]) -> Option<&Arc<Run>> {
    let is_started = |run: &&Arc<Run>| run.spec.state != RunState::Initialize && is_planned(run) && !is_finished(run);
    oldest_first.iter().filter(is_started).max_by_key(|run| run.spec.state == RunState::Run)
}

/// The run that takes over from an unfinished one. A run that was planned and left for later is not superseded, and
/// one that could not be planned does not outlive a newer one.
pub fn successor<'a>(run: &Run, newer: &'a [Arc<Run>]) -> Option<&'a Arc<Run>> {
    let takes_over = |newer: &&Arc<Run>| {
        newer.spec.state == RunState::Run && is_planned(newer) && !(is_finished(newer) && is_planned(run))
    };
    newer.iter().find(takes_over).filter(|_| run.spec.state != RunState::Initialize)
}

/// What a restart must not forget, and what people wait for. The rest of a status is written sparingly.
pub fn milestones(status: &RunStatus) -> impl PartialEq {
    let reasons: Vec<_> =
        status.conditions.iter().map(|condition| (&condition.reason, condition.observed_generation)).collect();
    let stages = status.stages_status.iter().chain(&status.deletion_stage_status);
    let gates = stages.map(|stage| {
        (&stage.start_time, &stage.end_time, &stage.before_stage_task_status, &stage.after_stage_task_status)
    });
    (reasons, gates.collect::<Vec<_>>())
}

/// The course of an External placement that no run is moving.
///
/// Clusters that joined late or were skipped catch up with the last run, if that succeeded. After an edit of the
/// policy they wait for a new one, as a change of content does.
pub fn course_between_runs(placement: &Placement, runs: &[Arc<Run>], seats: &[Seat]) -> Course {
    let finished = runs.iter().filter_map(|run| {
        let status = run.status.as_ref().filter(|status| status.placement_uid == placement.metadata.uid)?;
        Some((status.finished_at.as_ref()?, run, status))
    });
    let held = seats.iter().filter(|seat| seat.pick.is_some()).filter_map(Seat::revision).max();
    match finished.max_by_key(|(at, ..)| *at) {
        // A later run has moved clusters on, and has been deleted since. That is no order to go back.
        Some((at, run, status))
            if condition::is(&status.conditions, SUCCEEDED, true)
                && seats.iter().filter_map(Seat::present).any(|delivery| {
                    delivery.spec.revision > revision(run) && delivery.spec.record.shipped_at.as_ref() > Some(at)
                }) =>
        {
            Course { driver: Driver::Idle, revision: held }
        }
        Some((_, run, status)) => {
            let holds = condition::is(&status.conditions, SUCCEEDED, true)
                && status.policy_digest == Some(policy_digest(placement));
            Course { driver: if holds { Driver::CatchUp } else { Driver::Idle }, revision: revision(run) }
        }
        None => Course { driver: Driver::Idle, revision: held },
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::super::rolling::tests::seat;
    use super::*;

    fn planned(stages: Value) -> Result<RunStatus, String> {
        let seats = [("a", "canary", "10"), ("b", "canary", "9"), ("c", "prod", "x")].map(|(name, tier, rank)| {
            let mut seat = seat("old");
            let cluster = Arc::make_mut(&mut seat.cluster);
            cluster.name = name.into();
            cluster.labels = [("tier".into(), tier.into()), ("rank".into(), rank.into())].into();
            seat
        });
        let strategy = serde_json::from_value(json!({"stages": stages})).unwrap();
        plan(&Run::default(), &Placement::default(), &strategy, 1, &seats, Timestamp::UNIX_EPOCH)
    }

    #[test]
    fn stages_are_sorted_by_number_and_a_cluster_in_none_is_named() {
        let status = planned(
            json!([{"name": "one", "labelSelector": {"matchLabels": {"tier": "canary"}}, "sortingLabelKey": "rank"}]),
        )
        .unwrap();
        assert_eq!(
            status.stages_status[0].clusters.iter().map(|cluster| cluster.cluster_name.as_str()).collect::<Vec<_>>(),
            ["b", "a"]
        );
        assert!(status.conditions[0].message.ends_with("once the run has succeeded: c"));
    }

    #[test]
    fn deleting_the_last_run_does_not_go_back_to_the_one_before() {
        let (placement, earlier) = (Placement::default(), Timestamp::from_second(-1).unwrap());
        let mut run = Run::default();
        run.status = Some(RunStatus {
            conditions: conditions(&run, earlier).set(SUCCEEDED, true, "", "").finish(),
            resource_snapshot_index_used: Some("0".into()),
            policy_digest: Some(policy_digest(&placement)),
            finished_at: Some(MicroTime(earlier)),
            ..RunStatus::default()
        });
        let runs = [Arc::new(run)];
        let course = |words| course_between_runs(&placement, &runs, &[seat(words), seat("empty")]);
        assert_eq!(course("old"), Course { driver: Driver::CatchUp, revision: Some(0) });
        assert_eq!(course("new"), Course { driver: Driver::Idle, revision: Some(1) });
    }

    #[test]
    fn an_ambiguous_strategy_is_refused() {
        let cases = [
            (json!([{"name": "one", "labelSelector": {}}, {"name": "two", "labelSelector": {}}]), "in both"),
            (json!([{"name": "one", "labelSelector": {}, "sortingLabelKey": "rank"}]), "not an integer on c"),
            (json!([{"name": "one"}]), "no stage selects"),
        ];
        for (stages, cause) in cases {
            assert!(planned(stages).unwrap_err().contains(cause), "{cause}");
        }
    }
}
