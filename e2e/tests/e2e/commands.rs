//! The commands that scripts rely on, exactly as they are documented.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use fleetpost_e2e::*;
use rustix::process::{Pid, Signal, kill_process};

const ENVELOPE_AND_PLACEMENT: &str = "
    apiVersion: placement.kubernetes-fleet.io/v1beta1
    kind: ClusterResourceEnvelope
    metadata: {name: hello}
    data:
      role.yaml: {apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: hello}}
    ---
    apiVersion: placement.kubernetes-fleet.io/v1
    kind: ClusterResourcePlacement
    metadata: {name: hello}
    spec:
      resourceSelectors:
        - {group: placement.kubernetes-fleet.io, version: v1beta1, kind: ClusterResourceEnvelope, name: hello}
";

fn utf8(path: &Path) -> &str {
    path.to_str().unwrap()
}

/// A folder whose sandbox is stopped when the test ends, however it ends.
struct SandboxFolder(tempfile::TempDir);

impl SandboxFolder {
    fn new() -> Self {
        Self(tempfile::Builder::new().prefix("with space ").tempdir().unwrap())
    }

    fn path(&self) -> &str {
        utf8(self.0.path())
    }

    fn up(&self, members: &str) -> Output {
        fleetpost(&["sandbox", "up", "--members", members, "--dir", self.path()])
    }

    fn down(&self) -> Output {
        fleetpost(&["sandbox", "down", "--dir", self.path()])
    }

    fn cluster(&self, name: &str) -> Cluster {
        Cluster::connect(name, &self.0.path().join(format!("{name}.kubeconfig")))
    }

    /// The live processes that run in the folder or name it.
    fn processes(&self) -> Vec<String> {
        let processes = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path());
        let ours = processes.filter_map(|process| {
            let command = fs::read_to_string(process.join("cmdline")).ok()?.replace('\0', " ");
            let dir = fs::read_link(process.join("cwd")).ok()?;
            (dir.starts_with(self.path()) || command.contains(self.path())).then_some(command)
        });
        ours.collect()
    }

    fn wait_until_nothing_is_left(&self) {
        eventually("the sandbox's processes to end", || self.processes(), Vec::is_empty);
        assert!(!self.0.path().join("state").exists());
    }
}

impl Drop for SandboxFolder {
    fn drop(&mut self) {
        self.down();
    }
}

#[test]
fn a_fleet_is_put_together_by_hand_and_its_processes_can_be_watched_and_stopped() {
    let fleet = Fleet::bare(1);
    let (hub, agent) = (fleet.controller(), fleet.agent(1));
    fleet.hub.kubectl(&["apply", "--server-side", "-R", "-f", "config/crd"]).succeeded();

    // The harness gives both just the documented flags. The agent goes first, and has to wait for its rights.
    agent.spawn();
    eventually("the agent to be alive", || agent.http_get("/healthz").0, |status| *status == 200);
    hub.start();
    assert_eq!(agent.http_get("/readyz").0, 503);
    fleet.apply_member_cluster("member-1");
    fleet.hub.wait_true("membercluster", "member-1", "Joined");
    fleet.hub.apply(ENVELOPE_AND_PLACEMENT);
    fleet.hub.kubectl(&["wait", "--for=condition=Ready", "--timeout=2m", "clusterresourceenvelope/hello"]).succeeded();
    assert!(fleet.member(1).exists("clusterrole", "hello"));

    let webhooks = fleet.hub.list("validatingwebhookconfigurations", "");
    let url = text(&webhooks[0]["webhooks"][0]["clientConfig"]["url"]);
    assert!(url.starts_with(&format!("https://{}/", fleet.sandbox.webhook_address())), "{url}");

    for (cluster, user, component) in [(&fleet.hub, HUB_USER, "hub"), (fleet.member(1), AGENT_USER, "agent")] {
        let requests = fleet.requests(cluster, Mark::START);
        let request = requests.iter().find(|request| request.user == user).unwrap();
        assert!(request.user_agent.starts_with(&format!("fleetpost-{component}/")), "{request:?}");
    }

    for (service, counter) in [(agent, "fleetpost_agent_actions_total{"), (hub, "fleetpost_reconciles_total{")] {
        assert_eq!(service.http_get("/healthz").0, 200);
        eventually("readiness", || service.http_get("/readyz"), |(status, _)| *status == 200);
        let (status, metrics) = service.http_get("/metrics");
        assert_eq!(status, 200);
        assert!(metrics.contains("# TYPE fleetpost_build_info gauge"), "{metrics}");
        assert!(metrics.contains(counter), "{metrics}");

        assert_eq!(service.stop().code(), Some(0));
        let log = service.log();
        assert!(!log.is_empty());
        for line in log.lines() {
            let entry: Value = serde_json::from_str(line).unwrap_or_else(|_| panic!("not JSON: {line}"));
            assert!(["timestamp", "level", "message"].iter().all(|field| entry[field].is_string()), "{line}");
        }
    }
    assert!(fleet.member(1).exists("clusterrole", "hello"));
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "reads /proc")]
fn sandbox_up_returns_a_joined_fleet_and_down_leaves_nothing() {
    let folder = SandboxFolder::new();
    folder.up("1").succeeded();
    let hub = folder.cluster("hub");
    assert!(is_true(&hub.get("membercluster", "member-1"), "Joined"));

    assert!(folder.up("1").failed().contains("a sandbox is running"));
    hub.apply(ENVELOPE_AND_PLACEMENT);
    folder.cluster("member-1").wait_exists("clusterrole", "hello");

    assert!(folder.processes().iter().any(|command| command.contains("kube-apiserver")));
    assert!(folder.down().succeeded().contains("has stopped"));
    assert_eq!(folder.processes(), Vec::<String>::new());
    let mut left: Vec<_> = fs::read_dir(folder.path()).unwrap().flatten().map(|entry| entry.file_name()).collect();
    left.retain(|name| name != "logs" && name != "sandbox.lock");
    assert_eq!(left, Vec::<std::ffi::OsString>::new());
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "reads /proc")]
fn nothing_outlives_a_killed_owner_and_its_folder_can_be_used_again() {
    let folder = SandboxFolder::new();
    let mut up = Command::new(fleetpost_binary());
    let mut up = up.args(["sandbox", "up", "--dir", folder.path()]).stderr(Stdio::null()).spawn().unwrap();
    eventually("an API server", || folder.processes(), |all| all.iter().any(|it| it.contains("kube-apiserver")));
    up.kill().unwrap();
    up.wait().unwrap();
    folder.wait_until_nothing_is_left();

    folder.up("0").succeeded();
    let record = fs::read_to_string(folder.0.path().join("sandbox.lock")).unwrap();
    let supervisor = Pid::from_raw(record.split(' ').next().unwrap().parse().unwrap()).unwrap();
    kill_process(supervisor, Signal::KILL).unwrap();
    folder.wait_until_nothing_is_left();

    assert!(folder.down().succeeded().contains("No sandbox is running"));
    assert!(!folder.0.path().join("hub.kubeconfig").exists());
}

#[test]
fn the_demo_shows_every_key_available_on_both_members() {
    let folder = SandboxFolder::new();
    let mut demo = Command::new("examples/demo/run.sh");
    let printed = run(demo.arg(fleetpost_binary()).arg(folder.path()), "").succeeded();
    for key in ["viewer-role.yaml", "settings.yaml", "deployment.yaml", "service.yaml"] {
        let row = printed.lines().find(|line| line.contains(key)).unwrap_or_else(|| panic!("no {key} in:\n{printed}"));
        assert_eq!(row.split_whitespace().skip(3).collect::<Vec<_>>(), ["2", "2", "2", "0"], "{printed}");
    }
    assert!(!folder.cluster("hub").exists("deployment", "shop/storefront"));
}
