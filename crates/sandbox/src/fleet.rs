//! A hub and its members, with Fleetpost running on them.

use std::ffi::OsStr;
use std::fs::DirBuilder;
use std::net::SocketAddr;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf, absolute};

use anyhow::{Context, Result};
use fleetpost_api::names::SYSTEM_NAMESPACE;
use futures::future::{try_join, try_join_all};
use serde_json::{Value, json};

use crate::conditions::is_true;
use crate::control_plane::Role;
use crate::credentials::write_private;
use crate::node::StandIn;
use crate::process::{Group, Launcher};
use crate::{ControlPlane, Port, Process, http_get, until};

/// The folders that a fleet makes in [`Options::dir`].
pub(crate) const STATE: &str = "state";
pub(crate) const LOGS: &str = "logs";

#[derive(Clone, Debug)]
pub struct Options {
    /// The `fleetpost` binary.
    pub fleetpost: PathBuf,
    pub members: usize,
    /// Where kubeconfigs and logs go. Without one, a temporary folder that ends with the fleet.
    pub dir: Option<PathBuf>,
    /// Whether the hub gets Fleetpost's CRDs.
    pub crds: bool,
    /// Whether API servers record Fleetpost's requests.
    pub audit: bool,
    /// Whether etcd waits for the disk, as it does in production.
    pub fsync: bool,
}

impl Options {
    pub fn new(fleetpost: PathBuf, members: usize) -> Self {
        Self { fleetpost, members, dir: None, crds: true, audit: false, fsync: false }
    }
}

/// `fleetpost hub` or `fleetpost agent`.
pub struct Service {
    pub process: Process,
    listen: Port,
}

impl Service {
    fn new(process: Process) -> Result<Self> {
        let listen = Port::reserve()?;
        Ok(Self { process: process.args(["--listen".to_owned(), listen.address().to_string()]), listen })
    }

    /// Where it serves `/metrics`, `/healthz` and `/readyz`.
    pub fn address(&self) -> SocketAddr {
        self.listen.address()
    }

    /// Starts it, if it is not running, and waits until it is ready.
    pub async fn start(&self) -> Result<()> {
        self.process.start()?;
        until(&format!("{} to be ready", self.process.name()), || async {
            self.process.ensure_alive()?;
            Ok(matches!(http_get(self.address(), "/readyz").await, Ok((200, _))))
        })
        .await
        .with_context(|| format!("{} is not ready", self.process.name()))
    }
}

pub struct Member {
    pub agent: Service,
    /// The agent's credential for the hub.
    pub hub_kubeconfig: PathBuf,
    _node: StandIn,
    pub cluster: ControlPlane,
}

/// Dropping a fleet ends all its processes.
pub struct Fleet {
    pub members: Vec<Member>,
    pub controller: Service,
    pub hub: ControlPlane,
    pub dir: PathBuf,
    fleetpost: PathBuf,
    webhook: Port,
    launcher: Launcher,
}

impl Fleet {
    /// Starts everything, and returns when all members have joined.
    pub async fn start(options: &Options) -> Result<Self> {
        let fleet = Self::start_clusters(options).await?;
        fleet.controller.start().await?;
        try_join_all(fleet.members.iter().map(|member| fleet.join(member))).await?;
        Ok(fleet)
    }

    /// Starts the clusters alone. The hub and the agents are ready to be started, and no MemberCluster exists.
    pub async fn start_clusters(options: &Options) -> Result<Self> {
        let dir = match &options.dir {
            Some(dir) => absolute(dir)?,
            None => tempfile::Builder::new().prefix("fleetpost-").tempdir()?.keep(),
        };
        let (state, logs) = (dir.join(STATE), dir.join(LOGS));
        let launcher = Launcher { group: Group::new(if options.dir.is_some() { &state } else { &dir })?, logs };
        for folder in [&state, &launcher.logs] {
            let created = DirBuilder::new().recursive(true).mode(0o700).create(folder);
            created.with_context(|| format!("cannot create {}", folder.display()))?;
        }

        let hub = ControlPlane::new("hub", Role::Hub, options, &launcher, &dir, &state).await?;
        let members = (1..=options.members).map(|number| {
            let (launcher, dir, state) = (&launcher, &dir, &state);
            async move {
                let name = format!("member-{number}");
                start_member(
                    ControlPlane::new(&name, Role::Member, options, launcher, dir, state).await?,
                    options,
                    launcher,
                )
                .await
            }
        });
        let ((), members) = try_join(start_hub(&hub, options), try_join_all(members)).await?;

        let webhook = Port::reserve()?;
        let controller = launcher
            .process("hub", &options.fleetpost, &hub.dir)
            .args([OsStr::new("hub"), "--kubeconfig".as_ref(), hub.fleetpost_kubeconfig.as_ref()])
            .args(["--webhook-listen".to_owned(), webhook.address().to_string()]);
        let controller = Service::new(controller)?;
        let fleet = Self { members, controller, hub, dir, fleetpost: options.fleetpost.clone(), webhook, launcher };
        for member in &fleet.members {
            write_private(&member.hub_kubeconfig, fleet.hub_credential(&member.cluster.name).await?)?;
        }
        Ok(fleet)
    }

    pub fn webhook_address(&self) -> SocketAddr {
        self.webhook.address()
    }

    /// A kubeconfig for the hub identity of the member called `name`. It has no rights until its MemberCluster exists.
    pub async fn hub_credential(&self, name: &str) -> Result<String> {
        self.hub.service_account(SYSTEM_NAMESPACE, name).await
    }

    /// The MemberCluster that gives [`Self::hub_credential`] its rights.
    pub fn member_cluster(name: &str) -> Value {
        json!({
            "apiVersion": "cluster.kubernetes-fleet.io/v1",
            "kind": "MemberCluster",
            "metadata": {"name": name},
            "spec": {"identity": {"kind": "ServiceAccount", "namespace": SYSTEM_NAMESPACE, "name": name}},
        })
    }

    /// Applies the member's MemberCluster, starts its agent, and waits until it has joined.
    pub async fn join(&self, member: &Member) -> Result<()> {
        let name = &member.cluster.name;
        self.hub.admin.apply(&Self::member_cluster(name)).await?;
        self.wait_true("membercluster", name, "ReadyToJoin").await?;
        member.agent.start().await?;
        let joined = self.wait_true("membercluster", name, "Joined").await;
        joined.with_context(|| {
            format!("{name} did not join. Its agent's log ends:\n{}", member.agent.process.log_tail(5))
        })
    }

    /// Waits until a condition of a hub object is true for its present generation.
    pub async fn wait_true(&self, kind: &str, name: &str, condition: &str) -> Result<()> {
        until(&format!("{kind} {name} to be {condition}"), || async {
            self.controller.process.ensure_alive()?;
            Ok(is_true(&self.hub.admin.get(kind, name).await?, condition))
        })
        .await
    }

    /// One more run of the `fleetpost` binary, not yet started, that ends with the fleet at the latest.
    pub fn fleetpost_process(&self, name: &str, args: &[&str]) -> Process {
        self.launcher.process(name, &self.fleetpost, &self.dir).args(args)
    }

    pub fn logs(&self) -> &Path {
        &self.launcher.logs
    }
}

async fn start_hub(hub: &ControlPlane, options: &Options) -> Result<()> {
    start_with_namespace(hub).await?;
    if options.crds {
        let crds = fleetpost_api::crd::all();
        try_join_all(crds.iter().map(|crd| async move {
            hub.admin.apply(&serde_json::to_value(crd)?).await?;
            let kind = format!("{}.{}", crd.spec.names.plural, crd.spec.group);
            until(&format!("{kind} to be served"), || async { Ok(hub.admin.list(&kind, "", "").await.is_ok()) }).await
        }))
        .await?;
    }
    // After the CRDs, since the garbage collector looks for new kinds only twice a minute.
    hub.start_controllers().await
}

async fn start_member(cluster: ControlPlane, options: &Options, launcher: &Launcher) -> Result<Member> {
    start_with_namespace(&cluster).await?;
    let node = StandIn::start(&cluster.admin).await?;
    cluster.start_controllers().await?;

    let hub_kubeconfig = cluster.dir.join("hub.kubeconfig");
    let agent = launcher
        .process(&format!("{}-agent", cluster.name), &options.fleetpost, &cluster.dir)
        .args([OsStr::new("agent"), "--kubeconfig".as_ref(), cluster.fleetpost_kubeconfig.as_ref()])
        .args([OsStr::new("--hub-kubeconfig"), hub_kubeconfig.as_ref()])
        .args(["--cluster-name", &cluster.name]);
    Ok(Member { agent: Service::new(agent)?, hub_kubeconfig, _node: node, cluster })
}

async fn start_with_namespace(cluster: &ControlPlane) -> Result<()> {
    cluster.start_api_server().await?;
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": SYSTEM_NAMESPACE}});
    cluster.admin.apply(&namespace).await.map(drop)
}
