//! The fleets that tests run on.

use std::sync::OnceLock;
use std::time::Instant;

use fleetpost_sandbox::{ControlPlane, Options, Process};
use parking_lot::{Condvar, Mutex};
use serde_json::json;

use crate::wait::show_logs_on_failure;
use crate::{Cluster, Mark, Request, Service, block_on, eventually, fleetpost_binary, must};

/// Members are numbered from 1, like their names.
pub struct Fleet {
    pub hub: Cluster,
    pub members: Vec<Cluster>,
    /// The processes and files underneath.
    pub sandbox: fleetpost_sandbox::Fleet,
    /// None for the shared fleet.
    slot: Option<Slot>,
}

impl Fleet {
    /// A hub with `member-1` to `member-3`, for every test that needs only objects with unique names.
    pub fn shared() -> &'static Self {
        static SHARED: OnceLock<Result<Fleet, String>> = OnceLock::new();
        let started = SHARED.get_or_init(|| {
            let sandbox = block_on(fleetpost_sandbox::Fleet::start(&options(3)));
            sandbox.map(|sandbox| Self::new(sandbox, None)).map_err(|error| format!("{error:#}"))
        });
        let fleet = started.as_ref().unwrap_or_else(|error| panic!("cannot start the shared fleet: {error}"));
        show_logs_on_failure(fleet.sandbox.logs());
        fleet
    }

    /// A joined fleet for this test alone. Each cluster costs seconds of CPU, and a test may hold only one such fleet.
    #[track_caller]
    pub fn private(members: usize) -> Self {
        Self::in_slot(fleetpost_sandbox::Fleet::start(&options(members)))
    }

    /// A private fleet with the CRDs, but with no hub or agent running and no MemberCluster.
    #[track_caller]
    pub fn stopped(members: usize) -> Self {
        Self::in_slot(fleetpost_sandbox::Fleet::start_clusters(&options(members)))
    }

    /// As [`Self::stopped`], without the CRDs.
    #[track_caller]
    pub fn bare(members: usize) -> Self {
        Self::in_slot(fleetpost_sandbox::Fleet::start_clusters(&Options { crds: false, ..options(members) }))
    }

    #[track_caller]
    fn in_slot(start: impl Future<Output = anyhow::Result<fleetpost_sandbox::Fleet>>) -> Self {
        let slot = Slot::take();
        let sandbox = must("start a fleet", block_on(start));
        show_logs_on_failure(sandbox.logs());
        Self::new(sandbox, Some(slot))
    }

    fn new(sandbox: fleetpost_sandbox::Fleet, slot: Option<Slot>) -> Self {
        let cluster = |plane: &ControlPlane| Cluster::connect(&plane.name, &plane.kubeconfig);
        let members = sandbox.members.iter().map(|member| cluster(&member.cluster)).collect();
        Self { hub: cluster(&sandbox.hub), members, sandbox, slot }
    }

    pub fn member(&self, number: usize) -> &Cluster {
        &self.members[number - 1]
    }

    /// The hub, with the credential of a member's agent.
    #[track_caller]
    pub fn hub_as_member(&self, number: usize) -> Cluster {
        Cluster::connect(&self.hub.name, &self.sandbox.members[number - 1].hub_kubeconfig)
    }

    /// The `fleetpost hub` process.
    pub fn controller(&self) -> Service<'_> {
        Service { service: &self.sandbox.controller, shared: self.slot.is_none() }
    }

    pub fn agent(&self, number: usize) -> Service<'_> {
        Service { service: &self.sandbox.members[number - 1].agent, shared: self.slot.is_none() }
    }

    /// Applies a member's MemberCluster, starts its agent, and waits until it has joined.
    #[track_caller]
    pub fn join(&self, number: usize) {
        must("join", block_on(self.sandbox.join(&self.sandbox.members[number - 1])));
    }

    /// Applies a MemberCluster of any name, with its hub identity, and starts no agent.
    #[track_caller]
    pub fn apply_member_cluster(&self, name: &str) {
        self.hub.apply(fleetpost_sandbox::Fleet::member_cluster(name));
    }

    #[track_caller]
    pub fn set_heartbeat(&self, number: usize, seconds: u32) {
        self.assert_private();
        self.hub.patch(
            "membercluster",
            &self.member(number).name,
            json!({"spec": {"heartbeatPeriodSeconds": seconds}}),
        );
    }

    /// Starts one more `fleetpost` process, which is killed when dropped.
    #[track_caller]
    pub fn spawn(&self, name: &str, args: &[&str]) -> Process {
        let process = self.sandbox.fleetpost_process(name, args);
        must("start fleetpost", process.start());
        process
    }

    #[track_caller]
    pub fn kill_api_server(&self, cluster: &Cluster) {
        self.assert_private();
        self.control_plane(cluster).api_server.kill();
    }

    /// Starts a cluster's API server again, on the same address and data, and waits until it serves.
    #[track_caller]
    pub fn start_api_server(&self, cluster: &Cluster) {
        must("start the API server", block_on(self.control_plane(cluster).start_api_server()));
    }

    /// The present end of a cluster's audit log.
    pub fn mark(&self, cluster: &Cluster) -> Mark {
        self.control_plane(cluster).audit_mark()
    }

    /// What the hub, the agents and any other service account have asked of a cluster since `mark`.
    ///
    /// A request is logged just after it is answered. On the hub, an agent is the user
    /// `system:serviceaccount:fleet-system:member-N`.
    #[track_caller]
    pub fn requests(&self, cluster: &Cluster, mark: Mark) -> Vec<Request> {
        must("read the audit log", self.control_plane(cluster).requests_since(mark))
    }

    /// Those of [`Self::requests`] that write, Leases aside.
    #[track_caller]
    pub fn writes(&self, cluster: &Cluster, mark: Mark) -> Vec<Request> {
        self.requests(cluster, mark).into_iter().filter(|request| request.is_write() && !request.is_lease()).collect()
    }

    /// Waits until an agent has saved its inventory, which it may put off for two seconds.
    #[track_caller]
    pub fn wait_quiet(&self, member: &Cluster) {
        let (mut mark, mut since) = (self.mark(member), Instant::now());
        let quiet_for = || {
            if !self.writes(member, mark).is_empty() {
                (mark, since) = (self.mark(member), Instant::now());
            }
            since.elapsed()
        };
        eventually("the last write", quiet_for, |quiet| quiet.as_secs() >= 3);
    }

    /// A cluster's processes, etcd and files.
    pub fn control_plane(&self, cluster: &Cluster) -> &ControlPlane {
        let mut members = self.sandbox.members.iter().map(|member| &member.cluster);
        members.find(|plane| plane.name == cluster.name).unwrap_or(&self.sandbox.hub)
    }

    #[track_caller]
    fn assert_private(&self) {
        assert!(self.slot.is_some(), "other tests are using this fleet: take a private one");
    }
}

fn options(members: usize) -> Options {
    Options { audit: true, ..Options::new(fleetpost_binary(), members) }
}

/// Leave to run a private fleet. Many starting at once would starve the other tests.
struct Slot;

static FREE_SLOTS: Mutex<usize> = Mutex::new(3);
static SLOT_FREED: Condvar = Condvar::new();

impl Slot {
    fn take() -> Self {
        let mut free = FREE_SLOTS.lock();
        SLOT_FREED.wait_while(&mut free, |free| *free == 0);
        *free -= 1;
        Self
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        *FREE_SLOTS.lock() += 1;
        SLOT_FREED.notify_one();
    }
}
