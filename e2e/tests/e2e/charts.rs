//! The Helm charts, and the alerts and dashboard that come with them.

use std::fs;
use std::process::Command;

use fleetpost_e2e::*;

use crate::replica::{Replica, administer, file, path};
use crate::site::{Site, TWINS, Twin, fleet_object, selector};

const HUB: &str = "config/charts/fleetpost-hub";
const AGENT: &str = "config/charts/fleetpost-agent";

fn helm(args: &[&str]) -> Output {
    let (helm, home) = (fleetpost_sandbox::binaries::locate("helm").unwrap(), tempfile::tempdir().unwrap());
    let mut command = Command::new(helm);
    command.env_clear().env("HOME", home.path());
    run(command.arg("--namespace=fleet-system").args(args), "")
}

fn helm_on(cluster: &Cluster, args: &[&str]) {
    helm(&[args, &["--kubeconfig", path(&cluster.kubeconfig)]].concat()).succeeded();
}

fn read(file: &str) -> String {
    fs::read_to_string(repository().join(file)).unwrap()
}

#[test]
fn the_charts_are_sound_and_join_installs_what_the_agents_chart_does() {
    helm(&["lint", "--strict", "--set=monitoring.enabled=true", HUB, AGENT]).succeeded();
    let rendered = documents(&helm(&["template", AGENT]).succeeded());
    assert!(rendered == documents(&read("crates/cli/src/membership/agent.yaml")), "run `make agent-manifests`");
    for chart in [HUB, AGENT] {
        let about = yaml(&read(&format!("{chart}/Chart.yaml")));
        assert_eq!([&about["version"], &about["appVersion"]], [env!("CARGO_PKG_VERSION"); 2]);
        assert!(helm(&["template", chart, "--set=replicas=3"]).failed().contains("replicas"));
        assert!(helm(&["template", chart, "--namespace=other"]).failed().contains("fleet-system"));
    }
}

/// Runs a workload's container with its arguments and its ServiceAccount's token, but on loopback.
fn run_pod(fleet: &Fleet, cluster: &Cluster, kind: &str, name: &str) -> Replica {
    let template = &cluster.get(kind, &format!("fleet-system/{name}"))["spec"]["template"];
    let namespace = cluster.namespace("restricted");
    cluster.patch("namespace", &namespace, "metadata: {labels: {pod-security.kubernetes.io/warn: restricted}}");
    let pod = json!({"apiVersion": "v1", "kind": "PodTemplate", "metadata": {"name": name}, "template": template});
    assert_eq!(cluster.try_apply_in(&namespace, pod).unwrap().warnings, [""; 0]);

    let account = text(&template["spec"]["serviceAccountName"]);
    let kubeconfig =
        file(fleet, block_on(fleet.control_plane(cluster).service_account("fleet-system", account)).unwrap());
    let args = items(&template["spec"]["containers"][0]["args"]).iter().map(text);
    let (addresses, args): (Vec<_>, Vec<_>) =
        args.partition(|arg| arg.contains("listen=") || arg.contains("-service="));
    let help = fleetpost(&[&args, &addresses, ["--help"].as_slice()].concat());
    assert!(help.success, "{}", help.stderr);
    Replica::spawn(fleet, &[&args, ["--kubeconfig", path(&kubeconfig)].as_slice()].concat(), &[])
}

#[test]
fn a_fleet_installed_from_the_charts_works_with_their_rights_and_loses_nothing_when_uninstalled() {
    let fleet = Fleet::bare(2);
    let (hub, one, two) = (&fleet.hub, fleet.member(1), fleet.member(2));
    let mark = fleet.mark(hub);
    helm_on(hub, &["install", "fleetpost", HUB]);
    helm_on(two, &["install", "fleetpost", AGENT, "--set=kind=DaemonSet"]);
    let controller = run_pod(&fleet, hub, "deployment", "fleetpost-hub");
    controller.wait_ready();
    administer(&fleet, &["join", "member-1", "member-2", "--no-wait"]).succeeded();
    assert!(!two.exists("deployment", "fleet-system/fleetpost-agent"));
    let agents =
        [run_pod(&fleet, one, "deployment", "fleetpost-agent"), run_pod(&fleet, two, "daemonset", "fleetpost-agent")];
    fleet.members.iter().for_each(|member| drop(hub.wait_true("membercluster", &member.name, "Healthy")));

    // Between them, these make the hub write every kind that it writes.
    let stages = json!([{"name": "all", "labelSelector": {}, "afterStageTasks": [{"type": "Approval"}]}]);
    let sites = TWINS.map(|twin| {
        let site = Site::on_members(&fleet, twin);
        for member in fleet.members.iter().filter(|_| twin == Twin::Namespaced) {
            hub.wait("membercluster", &member.name, |member| member["status"]["namespaces"][&site.namespace] == "");
        }
        let prefix = if twin == Twin::Cluster { "Cluster" } else { "" };
        let scope = if twin == Twin::Cluster { "NamespaceAccessible" } else { "ClusterScopeOnly" };
        let strategy = fleet_object(&format!("{prefix}StagedUpdateStrategy"), "steps", json!({"stages": stages}));
        hub.apply_in(&site.namespace, strategy);
        let strategy = json!({"type": "External", "stagedStrategyName": "steps", "rollingUpdate": null});
        site.place(json!({"strategy": strategy, "statusReportingScope": scope}));
        site.wait_values(&fleet, "/data/color", &["blue", "blue"]);
        let approvals = || hub.list(&format!("{prefix}ApprovalRequest"), "");
        eventually("an approval request", approvals, |approvals| !approvals.is_empty());
        site
    });
    hub.wait_exists("crps", &format!("{0}/{0}", sites[0].namespace));
    let rolling = Site::new(hub, Twin::Cluster);
    rolling.place(json!({"revisionHistoryLimit": 1}));
    for color in ["green", "red", "blue"] {
        hub.patch("configmap", &format!("{}/settings", rolling.namespace), json!({"data": {"color": color}}));
        rolling.wait_values(&fleet, "/data/color", &[color, color]);
    }
    hub.wait_ready(rolling.kind, &rolling.name);
    let eviction = json!({"placementName": rolling.name, "clusterName": "nowhere"});
    hub.apply(fleet_object("ClusterResourcePlacementEviction", "out", eviction));
    let stalled = Site::new(hub, Twin::Cluster);
    stalled.place(json!({"resourceSelectors": [selector("Namespace", "missing")]}));

    controller.wait_metric(r#"fleet_workload_eviction_complete{isCompleted="true",isValid="false""#, |at| at > 0.0);
    controller
        .wait_metric(r#"fleet_workload_placement_status_last_timestamp_seconds{conditionType="Completed""#, |at| {
            at > 0.0
        });
    controller.wait_metric("fleet_workload_update_run_status_last_timestamp_seconds", |at| at > 0.0);
    controller.wait_metric(r#"fleetpost_propagation_seconds_count{stage="available"}"#, |count| count >= 6.0);
    controller.wait_metric(r#"fleetpost_keys{state="available"}"#, |count| count == 10.0);
    controller.wait_metric("fleetpost_placement_stalled", |stalled| stalled == 1.0);
    agents[0].wait_metric("fleetpost_credential_issued_timestamp_seconds", |at| at > 0.0);
    assert_monitoring_reads_only(&(controller.get("/metrics") + &agents[0].get("/metrics")));
    let reasons =
        || hub.list("events.events.k8s.io", "default").iter().map(|event| event["reason"].clone()).collect::<Vec<_>>();
    eventually("an Event for the join", reasons, |reasons| reasons.contains(&json!("MemberClusterJoined")));

    hub.delete(stalled.kind, &stalled.name);
    hub.wait_gone(stalled.kind, &stalled.name);
    assert!(administer(&fleet, &["leave", "member-2"]).succeeded().contains("its agent stays"));
    hub.wait_gone("namespace", "fleet-member-member-2");
    hub.wait_gone("clusterprofile", "fleet-system/member-2");
    let mut refused = fleet.requests(hub, mark);
    refused.retain(|request| request.user.ends_with(":fleetpost-hub") && request.code == 403);
    // Those into a namespace that is being deleted are refused whatever the rights.
    refused.retain(|request| request.namespace != "fleet-member-member-2");
    assert!(refused.is_empty(), "{refused:#?}");

    // An upgrade brings the CRDs up to date.
    let (crd, names) = ("healthrules.fleetpost.dev", "/spec/names/categories");
    let wanted = hub.get("crd", crd).pointer(names).cloned();
    assert!(wanted.is_some());
    hub.patch("crd", crd, "spec: {names: {categories: null}}");
    helm_on(hub, &["upgrade", "fleetpost", HUB]);
    assert_eq!(hub.get("crd", crd).pointer(names).cloned(), wanted);

    let state = || (hub.list("crd", "").len(), uid(&hub.get(rolling.kind, &rolling.name)), rolling.settings(two));
    let before = state();
    helm_on(hub, &["uninstall", "fleetpost"]);
    helm_on(two, &["uninstall", "fleetpost"]);
    assert_eq!(state(), before);
    assert_eq!(hub.get("namespace", "fleet-parts")["status"]["phase"], "Active");
}

/// Every metric that an alert or a panel names is among those served.
fn assert_monitoring_reads_only(metrics: &str) {
    for file in ["hub-alerts.yaml", "agent-alerts.yaml", "dashboard.json"] {
        let source = read(&format!("config/monitoring/{file}"));
        let words = source.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
        for metric in words.filter(|word| word.starts_with("fleetpost_")) {
            assert!(metrics.lines().any(|line| line.split(['{', ' ']).next() == Some(metric)), "{file} reads {metric}");
        }
    }
}
