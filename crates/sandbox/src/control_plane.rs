//! One cluster: etcd, an API server and a controller manager.

use std::fs;
use std::net::SocketAddr;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::SystemTime;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::audit::{self, AGENT_USER, HUB_USER, Mark};
use crate::binaries::locate;
use crate::credentials::{self, write_private};
use crate::process::{Launcher, output_of};
use crate::{Options, Port, Process, Rest, until};

/// Sockets in the cluster's private folder, so etcd is closed to other users. etcd insists on the port.
const ETCD_URL: &str = "unix://etcd.sock:0";
const ETCD_PEER_URL: &str = "unix://peer.sock:0";

/// What any cluster needs for objects to be created and deleted as usual.
const CONTROLLERS: &str = "namespace,garbagecollector,serviceaccount,serviceaccount-token,root-ca-cert-publisher,\
    clusterrole-aggregation,resourcequota,pv-protection,pvc-protection";
const WORKLOAD_CONTROLLERS: &str = "deployment,replicaset,statefulset,daemonset,job,cronjob,ttl-after-finished,\
    endpoint,endpointslice,disruption,persistentvolume-binder";

#[derive(Clone, Copy)]
pub(crate) enum Role {
    Hub,
    Member,
}

pub struct ControlPlane {
    pub name: String,
    /// An administrator's access.
    pub admin: Rest,
    /// An administrator's kubeconfig.
    pub kubeconfig: PathBuf,
    /// The kubeconfig of the hub or agent that runs here: an administrator too, under its own name.
    pub fleetpost_kubeconfig: PathBuf,
    /// Keys and etcd's data.
    pub dir: PathBuf,
    pub controller_manager: Process,
    pub api_server: Process,
    pub etcd: Process,
    authority: String,
    port: Port,
}

impl ControlPlane {
    /// Writes the cluster's files under `state` and its kubeconfig in `root`. Starts nothing.
    pub(crate) async fn new(
        name: &str,
        role: Role,
        options: &Options,
        launcher: &Launcher,
        root: &Path,
        state: &Path,
    ) -> Result<Self> {
        let dir = state.join(name);
        fs::create_dir(&dir)?;
        let port = Port::reserve()?;
        let authority = credentials::write_keys(&dir)?;

        let (fleetpost_user, controllers) = match role {
            Role::Hub => (HUB_USER, CONTROLLERS.to_owned()),
            Role::Member => (AGENT_USER, format!("{CONTROLLERS},{WORKLOAD_CONTROLLERS}")),
        };
        let kubeconfig = root.join(format!("{name}.kubeconfig"));
        let fleetpost_kubeconfig = dir.join("fleetpost.kubeconfig");
        let mut tokens = String::new();
        for (user, file) in [
            ("admin", &kubeconfig),
            (fleetpost_user, &fleetpost_kubeconfig),
            ("system:kube-controller-manager", &dir.join("controllers.kubeconfig")),
        ] {
            let token = credentials::new_token();
            write_private(file, credentials::kubeconfig(name, port.address(), &authority, &token))?;
            tokens += &format!("{token},{user},{user},system:masters\n");
        }
        write_private(&dir.join("tokens.csv"), tokens)?;
        write_private(&dir.join("audit-policy.json"), audit::policy().to_string())?;

        let process =
            |program: &str| anyhow::Ok(launcher.process(&format!("{name}-{program}"), &locate(program)?, &dir));
        Ok(Self {
            name: name.to_owned(),
            admin: Rest::connect(&fs::read_to_string(&kubeconfig)?).await?,
            etcd: etcd(process("etcd")?, options),
            api_server: api_server(process("kube-apiserver")?, options, port.address()),
            controller_manager: controller_manager(process("kube-controller-manager")?, &controllers),
            kubeconfig,
            fleetpost_kubeconfig,
            dir,
            authority,
            port,
        })
    }

    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }

    /// Starts etcd and the API server, if they are not running, and waits until they serve.
    pub async fn start_api_server(&self) -> Result<()> {
        self.etcd.start()?;
        self.api_server.start()?;
        until(&format!("the API server of {}", self.name), || async {
            self.etcd.ensure_alive()?;
            self.api_server.ensure_alive()?;
            Ok(self.admin.request("GET", "/readyz", &Value::Null).await.is_ok())
        })
        .await
    }

    /// Starts the controller manager, and waits until pods can be created.
    pub async fn start_controllers(&self) -> Result<()> {
        self.controller_manager.start()?;
        until(&format!("the controllers of {}", self.name), || async {
            self.controller_manager.ensure_alive()?;
            Ok(!self.admin.get("serviceaccount", "default/default").await?.is_null())
        })
        .await
    }

    /// Creates a ServiceAccount, and returns a kubeconfig with a token for it.
    pub async fn service_account(&self, namespace: &str, name: &str) -> Result<String> {
        let metadata = json!({"namespace": namespace, "name": name});
        self.admin.apply(&json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata})).await?;
        let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/{name}/token");
        let issued = self.admin.request("POST", &path, &json!({"spec": {"expirationSeconds": 365 * 86400}})).await?;
        let token = issued["status"]["token"].as_str().context("the API server issued no token")?;
        Ok(credentials::kubeconfig(&self.name, self.address(), &self.authority, token))
    }

    /// A certificate and key with which this cluster takes their holder for `user`.
    pub fn client_certificate(&self, user: &str, valid: Range<SystemTime>) -> Result<[String; 2]> {
        credentials::client_certificate(&self.dir, user, valid)
    }

    /// Runs etcdctl on this cluster's etcd, and returns what it printed.
    pub fn etcdctl(&self, args: &[&str]) -> Result<Vec<u8>> {
        let mut etcdctl = Command::new(locate("etcdctl")?);
        output_of(etcdctl.args(["--endpoints", ETCD_URL, "--command-timeout=2m"]).args(args).current_dir(&self.dir))
    }

    /// Stops the cluster, and starts it again from a file of `etcdctl snapshot save`, or else with nothing stored.
    pub async fn replace_storage(&self, snapshot: Option<&str>) -> Result<()> {
        [&self.controller_manager, &self.api_server, &self.etcd].into_iter().for_each(Process::kill);
        fs::remove_dir_all(self.dir.join("etcd"))?;
        for socket in [ETCD_URL, ETCD_PEER_URL] {
            fs::remove_file(self.dir.join(socket.trim_start_matches("unix://")))?;
        }
        if let Some(snapshot) = snapshot {
            let peers = format!("--initial-cluster=default={ETCD_PEER_URL}");
            let own = format!("--initial-advertise-peer-urls={ETCD_PEER_URL}");
            self.etcdctl(&["snapshot", "restore", snapshot, "--data-dir=etcd", &peers, &own])?;
        }
        self.start_api_server().await?;
        self.start_controllers().await
    }

    /// The present end of the audit log.
    pub fn audit_mark(&self) -> Mark {
        Mark::end_of(&self.dir.join("audit.log"))
    }

    /// The requests of Fleetpost and of service accounts. Needs [`Options::audit`].
    pub fn requests_since(&self, mark: Mark) -> Result<Vec<audit::Request>> {
        audit::read(&self.dir.join("audit.log"), mark)
    }
}

fn etcd(process: Process, options: &Options) -> Process {
    process
        .args(["--data-dir=etcd", "--logger=zap", "--log-level=warn", "--enable-grpc-gateway=false"])
        .args(["--listen-client-urls", ETCD_URL, "--advertise-client-urls", ETCD_URL])
        .args(["--listen-peer-urls", ETCD_PEER_URL, "--initial-advertise-peer-urls", ETCD_PEER_URL])
        .args([format!("--initial-cluster=default={ETCD_PEER_URL}")])
        .args(["--quota-backend-bytes=8589934592"])
        .args((!options.fsync).then_some("--unsafe-no-fsync"))
        // As kubeadm sets it: the API server can then serve more listings from its cache. An etcd without it only warns.
        .envs([("ETCD_EXPERIMENTAL_WATCH_PROGRESS_NOTIFY_INTERVAL", "5s")])
        .envs(cfg!(target_arch = "aarch64").then_some(("ETCD_UNSUPPORTED_ARCH", "arm64")))
}

fn api_server(process: Process, options: &Options, address: SocketAddr) -> Process {
    let audit = ["--audit-policy-file=audit-policy.json", "--audit-log-path=audit.log", "--audit-log-maxsize=10000"];
    process
        .args([format!("--etcd-servers={ETCD_URL}"), format!("--secure-port={}", address.port())])
        .args([
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            // Endpoints may not hold a loopback address.
            "--endpoint-reconciler-type=none",
            "--cert-dir=.",
            "--tls-cert-file=serving.crt",
            "--tls-private-key-file=serving.key",
            "--client-ca-file=ca.crt",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-account-key-file=accounts.pub",
            "--service-account-signing-key-file=accounts.key",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--allow-privileged=true",
            // No node controller runs that would lift a new node's taint.
            "--disable-admission-plugins=TaintNodesByCondition",
            "--shutdown-watch-termination-grace-period=1s",
        ])
        .args(audit.into_iter().filter(|_| options.audit))
}

fn controller_manager(process: Process, controllers: &str) -> Process {
    process.args([
        &format!("--controllers={controllers}"),
        "--kubeconfig=controllers.kubeconfig",
        "--secure-port=0",
        "--leader-elect=false",
        "--root-ca-file=ca.crt",
        "--service-account-private-key-file=accounts.key",
        // Its default is a system folder, which the volume controllers would create.
        "--flex-volume-plugin-dir=volume-plugins",
        "--kube-api-qps=500",
        "--kube-api-burst=1000",
    ])
}
