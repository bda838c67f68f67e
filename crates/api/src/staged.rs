//! Staged updates: strategies, runs and approvals.

use crate::apply::ApplyStrategy;
use crate::reference::Name;
use crate::schema::{atomic, immutable, opaque, rule};
use crate::{Condition, IntOrString, LabelSelector, Time};

resource! {
    /// The stages through which a run takes a revision. A run copies it at the start, so edits affect later runs only.
    StagedStrategy: CLUSTER_STAGED_STRATEGY | STAGED_STRATEGY {
        /// The stages.
        pub spec: StagedStrategySpec,
    }
}

resource! {
    /// Takes one revision of an External placement through the stages of a strategy.
    #[schemars(transform = rule("size(self.metadata.name) <= 63", "the name must have at most 63 characters"))]
    Run: CLUSTER_RUN | RUN {
        /// What to roll out.
        pub spec: RunSpec,
        /// How far the run has come.
        pub status: Option<RunStatus>,
    }
}

resource! {
    /// Made by the hub when a run reaches an approval. To approve, set the condition Approved to True in its status.
    Approval: CLUSTER_APPROVAL | APPROVAL {
        /// What is to be approved.
        #[schemars(transform = immutable)]
        pub spec: ApprovalSpec,
        /// The approval.
        pub status: Option<ApprovalStatus>,
    }
}

structs! {
    pub struct StagedStrategySpec {
        /// The stages, in order. Each picked cluster must be in exactly one.
        #[serde_with(skip_apply)]
        #[schemars(length(max = 31), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
        pub stages: Vec<Stage>,
    }

    pub struct Stage {
        /// Lower-case letters and digits.
        #[schemars(length(max = 63), pattern("^[a-z0-9]+$"))]
        pub name: String,
        /// The stage's clusters. If absent it has none; if empty, all.
        pub label_selector: Option<LabelSelector>,
        /// A cluster label with integer values that orders the stage, lowest first. Ties go by name.
        pub sorting_label_key: Option<String>,
        /// How many clusters are updated at once: a count, or a percentage rounded down to at least 1.
        #[schemars(
            extend("default" = 1, "pattern" = "^(100|[1-9][0-9]?)%$"),
            transform = rule("type(self) != int || self >= 1", "must be at least 1"),
        )]
        pub max_concurrency: Option<IntOrString>,
        /// An approval to wait for before the stage starts.
        #[schemars(
            length(max = 1),
            transform = rule("self.all(task, task.type == 'Approval')", "only an Approval can come before a stage"),
        )]
        pub before_stage_tasks: Vec<Task>,
        /// An approval, a wait, or both side by side, once the stage's clusters are updated.
        #[schemars(
            length(max = 2),
            transform = rule("size(self) < 2 || self[0].type != self[1].type", "the two tasks must differ in type"),
        )]
        pub after_stage_tasks: Vec<Task>,
    }

    #[schemars(transform = rule(
        "(self.type == 'TimedWait') == has(self.waitTime)",
        "waitTime is required for TimedWait, and is not for Approval",
    ))]
    pub struct Task {
        /// What to wait for.
        #[serde(rename = "type")]
        pub type_: TaskType,
        /// How long a TimedWait lasts, such as 90s, 15m or 1h30m.
        #[schemars(length(max = 32), pattern(r"^([0-9]{1,6}(\.[0-9]+)?[smh])+$"))]
        pub wait_time: Option<String>,
    }

    #[schemars(
        transform = rule(
            "self.state == oldSelf.state || self.state == 'Run' || oldSelf.state == 'Run' && self.state == 'Stop'",
            "state can go only from Initialize to Run, and between Run and Stop",
        ),
        transform = rule(
            "has(self.resourceSnapshotIndex) == has(oldSelf.resourceSnapshotIndex)",
            "resourceSnapshotIndex cannot be changed",
        ),
    )]
    pub struct RunSpec {
        /// The placement, whose strategy type must be External.
        #[schemars(length(min = 1, max = 255), transform = immutable)]
        pub placement_name: String,
        /// The revision to roll out. By default it is the content at the time that the run is created.
        #[schemars(length(max = 18), pattern("^[0-9]*$"), transform = immutable)]
        pub resource_snapshot_index: Option<String>,
        /// The strategy.
        #[schemars(length(min = 1, max = 253), transform = immutable)]
        pub staged_rollout_strategy_name: String,
        /// Initialize only plans the run. Run carries it out. Stop lets clusters in flight finish and starts no more.
        #[serde(default)]
        pub state: RunState,
    }

    #[schemars(transform = atomic)]
    pub struct RunStatus {
        /// Initialized, Progressing and Succeeded.
        pub conditions: Vec<Condition>,
        /// The revision that the run rolls out.
        pub resource_snapshot_index_used: Option<String>,
        /// The UID of the placement that the run was planned for.
        pub placement_uid: Option<String>,
        /// Never set, since there are no policy snapshots. It lets a run that was saved from KubeFleet be applied.
        pub policy_snapshot_index_used: Option<String>,
        /// The digest of the placement's policy when the run was planned.
        pub policy_digest: Option<String>,
        /// When the run succeeded or failed.
        pub finished_at: Option<crate::MicroTime>,
        /// The number of clusters picked when the run was planned.
        pub policy_observed_cluster_count: Option<u32>,
        /// The placement's apply strategy when the run was planned.
        pub applied_strategy: Option<ApplyStrategy>,
        /// The strategy when the run was planned.
        pub staged_update_strategy_snapshot: Option<StagedStrategySpec>,
        /// The stages, in order.
        pub stages_status: Vec<StageStatus>,
        /// The last stage, which withdraws from the clusters that are no longer picked.
        pub deletion_stage_status: Option<StageStatus>,
    }

    pub struct StageStatus {
        /// The stage.
        pub stage_name: String,
        /// Its clusters, in order.
        pub clusters: Vec<RunCluster>,
        /// The tasks before it.
        pub before_stage_task_status: Vec<TaskStatus>,
        /// The tasks after it.
        pub after_stage_task_status: Vec<TaskStatus>,
        /// When its first cluster could start.
        pub start_time: Option<Time>,
        /// When it finished, tasks included.
        pub end_time: Option<Time>,
        /// Progressing and Succeeded.
        pub conditions: Vec<Condition>,
    }

    pub struct RunCluster {
        /// The member cluster.
        pub cluster_name: String,
        /// The ClusterResourceOverrides in effect on it.
        pub cluster_resource_override_snapshots: Vec<String>,
        /// The ResourceOverrides in effect on it.
        pub resource_override_snapshots: Vec<Name>,
        /// Started and Succeeded, or Skipped.
        #[schemars(transform = opaque)]
        pub conditions: Vec<Condition>,
    }

    pub struct TaskStatus {
        /// What the task waits for.
        #[serde(rename = "type")]
        pub type_: TaskType,
        /// The approval request to approve.
        pub approval_request_name: Option<String>,
        /// When a TimedWait ends.
        pub wait_until: Option<crate::MicroTime>,
        /// ApprovalRequestCreated and ApprovalRequestApproved, or WaitTimeElapsed.
        pub conditions: Vec<Condition>,
    }

    pub struct ApprovalSpec {
        /// The run.
        pub parent_stage_rollout: String,
        /// The stage.
        pub target_stage: String,
    }

    pub struct ApprovalStatus {
        /// Approved, which you set, and ApprovalAccepted, with which the hub makes it final.
        pub conditions: Vec<Condition>,
    }
}

enums! {
    pub enum TaskType { #[default] Approval, TimedWait }
    pub enum RunState { #[default] Initialize, Run, Stop }
}
