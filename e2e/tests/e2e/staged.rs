//! Staged update runs, in both scopes.

use fleetpost_e2e::*;

use crate::site::{TWINS, Twin, fleet_object};
use crate::web::{Web, members, only};

/// A site whose placement is External, with a strategy of its own name.
pub struct Staged<'a>(pub Web<'a>);

impl<'a> std::ops::Deref for Staged<'a> {
    type Target = Web<'a>;

    fn deref(&self) -> &Web<'a> {
        &self.0
    }
}

impl<'a> Staged<'a> {
    /// `member-1` is the canary, with `tasks` after it; the others are `prod`.
    pub fn new(fleet: &'a Fleet, twin: Twin, tasks: Value) -> Self {
        let staged = Self(Web::new(fleet, twin));
        staged.stages(json!([
            {"name": "canary", "labelSelector": members(&[1]), "afterStageTasks": tasks},
            {"name": "prod", "labelSelector": members(&[2, 3])},
        ]));
        staged
    }

    pub fn stages(&self, stages: Value) {
        self.apply_twin("StagedUpdateStrategy", &self.namespace, json!({"stages": stages}));
    }

    pub fn external(&self, mut changes: Value) {
        changes["strategy"]["type"] = "External".into();
        self.roll(changes);
    }

    /// Creates or changes a run, and returns its name.
    pub fn run_with(&self, suffix: &str, mut spec: Value) -> String {
        let name = format!("{}-{suffix}", self.namespace);
        json_patch::merge(
            &mut spec,
            &json!({"placementName": self.namespace, "stagedRolloutStrategyName": self.namespace}),
        );
        self.apply_twin("StagedUpdateRun", &name, spec);
        name
    }

    pub fn run(&self, suffix: &str) -> String {
        self.run_with(suffix, json!({"state": "Run"}))
    }

    #[track_caller]
    pub fn wait_run(&self, run: &str, reason: &str) -> Value {
        let (kind, name) = self.twin_of("StagedUpdateRun", run);
        let type_ = if reason.contains("Initialized") { "Initialized" } else { "Progressing" };
        self.hub.wait_reason(&kind, &name, type_, reason)
    }

    #[track_caller]
    pub fn approve(&self, request: &str) {
        let (kind, name) = self.twin_of("ApprovalRequest", request);
        self.hub.wait_exists(&kind, &name);
        self.hub.patch_status(&kind, &name, approved());
    }

    /// The runs that the hub has started, by revision.
    pub fn automatic_runs(&self) -> Vec<Value> {
        let (kind, _) = self.twin_of("StagedUpdateRun", "");
        let mut runs = self.hub.list_labelled(&kind, "", &format!("kubernetes-fleet.io/parent-CRP={}", self.namespace));
        runs.sort_by_key(|run| text(&run["spec"]["resourceSnapshotIndex"]).parse::<u32>().unwrap());
        runs
    }

    /// Waits for the run of a revision later than that of `before`, and returns its name.
    #[track_caller]
    pub fn next_run(&self, before: &str) -> String {
        let newest =
            || self.automatic_runs().last().map(|run| text(&run["metadata"]["name"]).to_owned()).unwrap_or_default();
        eventually("a new run", newest, |name| !name.is_empty() && name != before)
    }
}

/// The status that approves a request.
pub fn approved() -> Value {
    let approved = json!({"type": "Approved", "status": "True", "reason": "Fine", "message": "", "observedGeneration": 1, "lastTransitionTime": "2026-01-01T00:00:00Z"});
    json!({"conditions": [approved]})
}

const SUCCEEDED: &str = "UpdateRunSucceeded";

fn approval() -> Value {
    json!([{"type": "Approval"}])
}

#[test]
fn runs_take_a_revision_through_an_approval_and_an_older_one_back() {
    for twin in TWINS {
        let web = Staged::new(Fleet::shared(), twin, approval());
        web.external(json!({}));
        web.wait_reason("RolloutStarted", "RolloutControlledByExternalController");
        assert!(web.revisions().is_empty() && web.tags() == [""; 3]);

        let steps = [("1", json!(null), ""), ("2", json!(null), "1"), ("1", json!("0"), "2")];
        for (number, (tag, index, before)) in steps.into_iter().enumerate() {
            if index.is_null() {
                web.publish(tag);
            }
            let mut spec = json!({"state": "Run"});
            json_patch::merge(&mut spec, &json!({"resourceSnapshotIndex": index}));
            let run = web.run_with(&number.to_string(), spec);
            web.wait_run(&run, "UpdateRunWaiting");
            assert_eq!(web.tags(), [tag, before, before]);
            web.approve(&format!("{run}-after-canary"));
            assert!(is_true(&web.wait_run(&run, SUCCEEDED), "Succeeded"));
            assert_eq!(web.tags(), [tag; 3]);
            let (kind, name) = web.twin_of("ApprovalRequest", &format!("{run}-after-canary"));
            web.hub.wait_true(&kind, &name, "ApprovalAccepted");
        }
        web.hub.wait(web.kind, &web.name, |it| {
            condition(it, "Ready")["reason"] == "AwaitingRun" && it["status"]["clusters"]["available"] == 3
        });
    }
}

#[test]
fn an_edited_policy_waits_for_a_run_and_dropped_clusters_go_last() {
    let web = Staged::new(Fleet::shared(), Twin::Cluster, json!([]));
    web.stages(json!([
        {"name": "canary", "labelSelector": members(&[1])},
        {"name": "prod", "labelSelector": members(&[2, 3]), "afterStageTasks": approval()},
    ]));
    web.external(json!({"policy": only(&[1])}));
    let run = web.wait_run(&web.run("a"), SUCCEEDED);
    assert_eq!(run["status"]["stagesStatus"][1]["conditions"][1]["reason"], "StageUpdatingSkippedNoClusters");

    web.external(json!({"policy": only(&[2, 3])}));
    web.wait_picks(&["member-2", "member-3"]);
    web.settle_at(&["1", "", ""]);
    let run = web.run("b");
    web.wait_run(&run, "UpdateRunWaiting");
    assert_eq!(web.tags(), ["1"; 3]);
    web.approve(&format!("{run}-after-prod"));
    web.wait_run(&run, SUCCEEDED);
    assert_eq!(web.tags(), ["", "1", "1"]);
}

#[test]
fn concurrency_is_a_count_or_a_share_of_the_stage() {
    for (concurrency, in_flight) in [(json!(3), ["broken"; 3]), (json!("70%"), ["broken", "broken", ""])] {
        let web = Staged::new(Fleet::shared(), Twin::Cluster, json!([]));
        web.stages(json!([{"name": "all", "labelSelector": {}, "maxConcurrency": concurrency}]));
        web.external(json!({}));
        web.publish("broken");
        let stuck = web.run("a");
        web.settle_at(&in_flight);
        web.publish("2");
        web.wait_run(&web.run("b"), SUCCEEDED);
        web.wait_run(&stuck, "UpdateRunSuperseded");
        assert_eq!(web.tags(), ["2"; 3]);
    }
}

#[test]
fn a_run_moves_only_in_the_state_run_and_pins_the_content_at_its_creation() {
    let web = Staged::new(Fleet::shared(), Twin::Namespaced, approval());
    web.external(json!({}));
    let set = |state: &str| web.run_with("a", json!({"state": state}));
    let run = set("Initialize");
    web.wait_run(&run, "UpdateRunInitializedSuccessfully");
    web.publish("2");
    web.settle_at(&[""; 3]);
    set("Run");
    web.wait_run(&run, "UpdateRunWaiting");
    set("Stop");
    web.wait_run(&run, "UpdateRunStopped");
    web.approve(&format!("{run}-after-canary"));
    web.settle_at(&["1", "", ""]);
    set("Run");
    web.wait_run(&run, SUCCEEDED);
    assert_eq!(web.tags(), ["1"; 3]);
}

#[test]
fn turning_external_keeps_what_is_placed_and_no_gate_opens_on_its_health() {
    let web = Staged::new(Fleet::shared(), Twin::Cluster, json!([]));
    web.roll(json!({}));
    web.wait_done("1");
    let early = web.run("early");
    web.wait_run(&early, "UpdateRunInitializedFailed");
    web.hub.delete("csur", &early);
    web.external(json!({}));
    web.hub.wait_ready(web.kind, &web.name);
    web.publish("broken");
    web.wait_verdict("AwaitingRun");
    assert_eq!(web.tags(), ["1"; 3]);
    web.run("a");
    web.settle_at(&["broken", "1", "1"]);
}

#[test]
fn a_run_carries_overrides_and_can_finish_on_a_diff_report() {
    let fleet = Fleet::shared();
    let web = Staged::new(fleet, Twin::Cluster, json!([]));
    let patch = json!({"op": "replace", "path": "/data/color", "value": "${MEMBER-CLUSTER-NAME}"});
    let rules = json!([{"clusterSelector": {}, "jsonPatchOverrides": [patch]}]);
    let spec = json!({"resourceSelectors": [crate::site::selector("ConfigMap", "settings")], "policy": {"overrideRules": rules}});
    fleet.hub.apply_in(&web.namespace, fleet_object("ResourceOverride", "paint", spec));
    web.external(json!({"strategy": {"applyStrategy": {"type": "ReportDiff"}}}));
    fleet.hub.wait_true("resourceoverride", &format!("{}/paint", web.namespace), "Matched");
    let run = web.wait_run(&web.run("a"), SUCCEEDED);
    assert_eq!(run["status"]["stagesStatus"][0]["clusters"][0]["resourceOverrideSnapshots"][0]["name"], "paint-0");
    web.wait_reason("DiffReported", "DiffReportingCompleted");
    assert_eq!(web.tags(), [""; 3]);
    web.external(json!({}));
    web.wait_values(fleet, "/data/color", &["member-1", "member-2", "member-3"]);
}

#[test]
fn each_commit_starts_a_run_that_supersedes_the_last_and_old_runs_are_collected() {
    for twin in TWINS {
        let web = Staged::new(Fleet::shared(), twin, approval());
        web.external(json!({"strategy": {"stagedStrategyName": web.namespace}, "revisionHistoryLimit": 2}));
        let mut run = web.next_run("");
        for tag in ["2", "3"] {
            web.wait_run(&run, "UpdateRunWaiting");
            web.publish(tag);
            let next = web.next_run(&run);
            web.wait_run(&run, "UpdateRunSuperseded");
            run = next;
        }
        web.wait_says(&format!("{run}-after-canary"));
        assert_eq!(web.tags(), ["3", "", ""]);
        web.approve(&format!("{run}-after-canary"));
        web.wait_done("3");
        eventually("old runs to go", || web.automatic_runs().len(), |runs| *runs == 2);
    }
}
