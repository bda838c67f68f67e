//! `fleetpost agent`.

use std::net::SocketAddr;
use std::path::PathBuf;

use fleetpost_core::labels;
use fleetpost_runtime::client;
use fleetpost_runtime::process::default_address;

#[derive(clap::Args)]
pub struct Args {
    /// The member cluster's kubeconfig; by default the usual one, or the pod's own credentials
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// A kubeconfig for the hub, with the identity that this cluster's MemberCluster names
    #[arg(long, value_name = "FILE")]
    hub_kubeconfig: PathBuf,
    /// The name of this cluster's MemberCluster
    #[arg(long, value_name = "NAME", value_parser = cluster_name)]
    cluster_name: String,
    /// Where to serve /metrics, /healthz and /readyz
    #[arg(long, value_name = "ADDR", default_value_t = default_address(8081))]
    listen: SocketAddr,
}

fn cluster_name(name: &str) -> Result<String, String> {
    labels::check_dns_label(name).map(|()| name.to_owned())
}

pub fn run(Args { kubeconfig, hub_kubeconfig, cluster_name, listen }: Args) -> anyhow::Result<()> {
    crate::service::run(listen, |probes| async move {
        let member = client::connect(client::load_config(kubeconfig.as_deref()).await?, "agent")?;
        let hub = client::connect(client::load_config(Some(&hub_kubeconfig)).await?, "agent")?;
        fleetpost_agent::run(member, hub, fleetpost_agent::Options { cluster_name }, probes).await
    })
}
