//! Rollouts on a fleet that loses clusters, agents or its hub. Each test has a fleet of its own.

use fleetpost_e2e::*;

use crate::chaos::faults::Links;
use crate::site::{Twin, config_map, fleet_object};
use crate::staged::Staged;
use crate::web::{Web, only, pick_n};

/// Stops an agent, and waits until the hub has noticed.
fn silence(fleet: &Fleet, number: usize) {
    if fleet.agent(number).is_running() {
        fleet.agent(number).stop();
    }
    fleet.set_heartbeat(number, 1);
    fleet.hub.wait_reason("membercluster", &format!("member-{number}"), "Healthy", "MemberAgentHeartbeatLost");
}

fn revive(fleet: &Fleet, number: usize) {
    fleet.agent(number).start();
    let renewed = || fleet.hub.get("membercluster", &format!("member-{number}"));
    eventually("a heartbeat", renewed, |member| is_true(member, "Healthy"));
    fleet.set_heartbeat(number, 60);
}

fn taint(fleet: &Fleet, number: usize, tainted: bool) {
    let taints = if tainted { json!([{"key": "drain", "effect": "NoSchedule"}]) } else { Value::Null };
    let name = format!("member-{number}");
    fleet.hub.patch("membercluster", &name, json!({"spec": {"taints": taints}}));
    fleet.hub.wait_true("membercluster", &name, "Joined");
}

/// Whether the eviction is valid, and whether it is executed.
fn evict(fleet: &Fleet, placement: &str, number: usize) -> (bool, bool) {
    let name = unique("eviction");
    let spec = json!({"placementName": placement, "clusterName": format!("member-{number}")});
    fleet.hub.apply(fleet_object("ClusterResourcePlacementEviction", &name, spec));
    let eviction = fleet.hub.wait("crpe", &name, |eviction| is_current(eviction, "Valid"));
    (is_true(&eviction, "Valid"), is_true(&eviction, "Executed"))
}

#[test]
fn silence_is_unknown_is_skipped_and_counts_only_after_an_update() {
    let fleet = &Fleet::private(3);
    let (before, after) = (Web::new(fleet, Twin::Cluster), Web::new(fleet, Twin::Cluster));
    let staged = Staged::new(fleet, Twin::Cluster, json!([]));
    staged.stages(json!([{"name": "all", "labelSelector": {}, "afterStageTasks": [{"type": "Approval"}]}]));
    staged.external(json!({}));
    for web in [&before, &after] {
        web.roll(json!({}));
        web.wait_done("1");
    }
    let run = staged.run_with("a", json!({"state": "Initialize"}));
    staged.wait_run(&run, "UpdateRunInitializedSuccessfully");

    fleet.agent(1).stop();
    after.publish("2");
    after.wait_says("Waiting for member-1");
    silence(fleet, 1);
    assert_eq!(condition(&before.wait_verdict("ClusterSilent"), "Ready")["status"], "Unknown");
    fleet.hub.wait_reason("resourceenvelope", &format!("{}/web", before.namespace), "Ready", "ClusterSilent");
    before.publish("2");
    before.wait_tags(&["1", "2", "2"]);

    assert!(
        text(&condition(&after.wait_verdict("BudgetExhausted"), "Ready")["message"]).contains("member-1 fell silent")
    );
    assert_eq!(after.tags(), ["1"; 3]);
    after.roll(json!({"strategy": {"tolerate": {"silent": 1}}}));
    after.wait_says("Tolerated as silent or failed: member-1");
    assert_eq!(after.tags(), ["1", "2", "2"]);

    // A run skips the silent cluster and one that leaves, and both catch up once it has succeeded.
    let rejoin = fleet.hub.get("membercluster", "member-2")["spec"].take();
    fleet.hub.delete("membercluster", "member-2");
    staged.wait_picks(&["member-1", "member-3"]);
    staged.run("a");
    let status = staged.wait_run(&run, "UpdateRunWaiting")["status"].take();
    let reasons = items(&status["stagesStatus"][0]["clusters"])
        .iter()
        .map(|cluster| text(&items(&cluster["conditions"]).last().unwrap()["reason"]));
    assert_eq!(reasons.collect::<Vec<_>>(), ["ClusterSilent", "ClusterLeft", "ClusterUpdatingSucceeded"]);
    staged.approve(&format!("{run}-after-all"));
    staged.wait_run(&run, "UpdateRunSucceeded");
    assert_eq!(staged.tags(), ["", "", "1"]);
    fleet.hub.wait_gone("namespace", "fleet-member-member-2");
    assert!(
        !fleet.hub.exists("clusterprofile", "fleet-system/member-2")
            && fleet.hub.exists("clusterprofile", "fleet-system/member-3")
    );
    assert_eq!(before.tags(), ["1", "2", "2"], "leaving keeps the workloads");
    let kept = uid(&before.settings(fleet.member(2)));

    fleet.hub.apply(json!({"apiVersion": "cluster.kubernetes-fleet.io/v1", "kind": "MemberCluster", "metadata": {"name": "member-2"}, "spec": rejoin}));
    revive(fleet, 1);
    [&before, &after].iter().for_each(|web| drop(web.wait_done("2")));
    assert_eq!(uid(&before.settings(fleet.member(2))), kept);
    staged.wait_done("1");

    // A dead cluster can be removed, and holds up the deletion of nothing.
    silence(fleet, 3);
    fleet.hub.delete(after.kind, &after.name);
    fleet.hub.wait_gone(after.kind, &after.name);
    fleet.hub.delete("membercluster", "member-3");
    fleet.hub.wait_gone("namespace", "fleet-member-member-3");
    fleet.hub.wait_gone("rolebinding", "fleet-parts/fleet-rolebinding-member-3");
    assert_eq!(fleet.hub.wait_ready(before.kind, &before.name)["status"]["clusters"]["picked"], 2);
    after.wait_tags(&["", "", "2"]);
}

#[test]
fn evictions_keep_to_the_budget_and_failover_needs_a_replacement() {
    let fleet = &Fleet::private(3);
    let budget = |web: &Web<'_>, spec: Value| {
        fleet.hub.apply(fleet_object("ClusterResourcePlacementDisruptionBudget", &web.name, spec))
    };
    assert_eq!(evict(fleet, "no-such-placement", 1), (false, false));

    let all = Web::new(fleet, Twin::Cluster);
    all.roll(json!({}));
    all.wait_done("1");
    let first = uid(&all.settings(fleet.member(1)));
    assert_eq!(evict(fleet, &all.name, 1), (true, true));
    eventually(
        "member-1 to be picked again",
        || all.settings(fleet.member(1)),
        |settings| !settings.is_null() && uid(settings) != first,
    );
    all.wait_done("1");
    taint(fleet, 1, true);
    budget(&all, json!({"minAvailable": 3}));
    assert_eq!(evict(fleet, &all.name, 1), (true, false));
    budget(&all, json!({"minAvailable": 2}));
    all.publish("broken");
    all.wait_says("ImagePullBackOff");
    assert_eq!(evict(fleet, &all.name, 1), (true, false), "a cluster that is mid-apply does not bypass the budget");
    all.publish("2");
    all.wait_done("2");
    assert_eq!(evict(fleet, &all.name, 1), (true, true));
    all.wait_tags(&["", "2", "2"]);
    taint(fleet, 1, false);

    let two = Web::new(fleet, Twin::Cluster);
    let pick_two = |policy: Value| two.roll(json!({"policy": pick_n(2, policy)}));
    pick_two(json!({}));
    fleet.hub.wait_ready(two.kind, &two.name);
    for tight in [
        json!({"maxUnavailable": 0}),
        json!({"maxUnavailable": "0%"}),
        json!({"minAvailable": 2}),
        json!({"minAvailable": "60%"}),
    ] {
        budget(&two, tight);
        assert_eq!(evict(fleet, &two.name, 3), (true, false));
    }
    budget(&two, json!({"maxUnavailable": "50%"}));
    assert_eq!(evict(fleet, &two.name, 3), (true, true));
    two.wait_tags(&["1", "1", ""]);
    fleet.hub.wait_ready(two.kind, &two.name);

    // With no cluster to move to, nothing moves.
    let failover = json!({"afterSeconds": 1});
    let cornered = Web::new(fleet, Twin::Cluster);
    let mut policy = pick_n(1, only(&[1]));
    policy["failover"] = json!(failover);
    cornered.roll(json!({"policy": policy}));
    cornered.wait_tags(&["1", "", ""]);

    // While most of the fleet is silent nothing fails over, and once it is not, the silent cluster is replaced.
    silence(fleet, 1);
    silence(fleet, 2);
    pick_two(json!({"failover": failover}));
    stays("no failover", 8, || two.tags(), |tags| *tags == ["1", "1", ""]);
    revive(fleet, 2);
    two.wait_picks(&["member-2", "member-3"]);
    fleet.hub.wait_ready(two.kind, &two.name);
    revive(fleet, 1);
    two.wait_tags(&["", "1", "1"]);
    fleet.hub.wait_ready(cornered.kind, &cornered.name);
    assert_eq!(cornered.tags(), ["1", "", ""]);
}

/// The placement is suspended, so nothing but the eviction can take it off the cluster.
#[test]
fn an_eviction_that_must_wait_for_another_placement_is_carried_out_afterwards() {
    let fleet = &Fleet::stopped(1);
    let links = Links::start(fleet);
    let hubs_link = &links.0[0].1;
    let [evicted, other] = [(); 2].map(|()| Web::new(fleet, Twin::Cluster));
    for web in [&evicted, &other] {
        web.roll(json!({}));
        web.wait_done("1");
    }
    evicted.roll(json!({"suspend": true}));
    fleet.hub.wait_ready(evicted.kind, &evicted.name);
    taint(fleet, 1, true);

    // Until its Delivery names what it has gained, the other placement may be taking objects over.
    hubs_link.set(Weather::Barring(format!("/deliveries/{}-", other.name).leak()));
    fleet.hub.apply_in(&other.namespace, config_map("gained"));
    other.wait_verdict("HubError");
    assert_eq!(evict(fleet, &evicted.name, 1), (true, true));
    evicted.settle_at(&["1"]);

    fleet.controller().kill();
    hubs_link.set(Weather::Clear);
    fleet.controller().start();
    evicted.wait_tags(&[""]);
    other.wait_done("1");
}

#[test]
fn a_bad_image_never_leaves_the_canary_even_if_the_hub_is_killed_at_each_step() {
    let fleet = &Fleet::private(2);
    let crash = || {
        fleet.controller().kill();
        fleet.controller().start();
    };
    let web = Staged::new(fleet, Twin::Cluster, json!([{"type": "TimedWait", "waitTime": "4s"}, {"type": "Approval"}]));
    let strategy = |seconds: u32| json!({"strategy": {"stagedStrategyName": web.namespace, "rollback": "OnFailure", "progressDeadlineSeconds": seconds}});
    web.external(strategy(600));
    let good = web.next_run("");
    let wait_until = |run: &Value| run["status"]["stagesStatus"][0]["afterStageTaskStatus"][0]["waitUntil"].clone();
    let end = wait_until(&web.wait_run(&good, "UpdateRunWaiting"));
    web.approve(&format!("{good}-after-canary"));
    crash();
    let finished = web.wait_run(&good, "UpdateRunSucceeded");
    assert_eq!(wait_until(&finished), end, "a timed wait survives a restart");
    assert!(text(&finished["status"]["finishedAt"]) >= text(&end));
    web.wait_done("1");

    fleet.wait_quiet(fleet.member(2));
    let mark = fleet.mark(fleet.member(2));
    web.publish("broken");
    crash();
    let bad = web.next_run(&good);
    crash();
    web.wait_says("ImagePullBackOff");
    crash();
    web.external(strategy(1));
    crash();
    web.wait_verdict("RolledBack");
    crash();
    web.external(strategy(600));
    let message = condition(&web.wait_run(&bad, "UpdateRunFailed"), "Succeeded")["message"].to_string();
    assert!(["member-1", "web.yaml", "ImagePullBackOff"].iter().all(|word| message.contains(word)), "{message}");
    web.settle_at(&["1", "1"]);
    assert!(fleet.writes(fleet.member(2), mark).is_empty(), "the other stage was never touched");
    assert_eq!(web.automatic_runs().len(), 2);
}
