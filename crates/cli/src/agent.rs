//! `fleetpost agent`.

use std::net::SocketAddr;
use std::path::PathBuf;

use fleetpost_api::names::agent_lease;
use fleetpost_runtime::client;
use fleetpost_runtime::process::default_address;

use crate::credential::{Link, Source};
use crate::input::dns_label;

#[derive(clap::Args)]
pub struct Args {
    /// The member cluster's kubeconfig; by default the usual one, or the pod's own credentials
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The name of this cluster's MemberCluster; by default the one that `fleetpost join` stored
    #[arg(long, value_name = "NAME", env = "MEMBER_CLUSTER_NAME", value_parser = dns_label)]
    cluster_name: Option<String>,
    /// Where to serve /metrics, /healthz and /readyz
    #[arg(long, value_name = "ADDR", default_value_t = default_address(8081))]
    listen: SocketAddr,
    #[command(flatten)]
    hub: Source,
}

pub fn run(Args { kubeconfig, cluster_name, listen, hub }: Args) -> anyhow::Result<()> {
    // The agent is one future, so more threads would only add hand-offs and allocator arenas.
    crate::service::run(tokio::runtime::Builder::new_current_thread(), listen, |probes, candidate| async move {
        let direct = client::connect(client::load_config(kubeconfig.as_deref()).await?, "agent")?;
        let member = candidate.fence(direct.clone(), |_| false);
        let link = Link::open(hub, member.clone(), cluster_name, &probes).await?;
        // The Lease is on the member, and the hub must still be told when that cannot be reached.
        let hub = candidate.fence(link.client(), |path| !path.contains("/deliveries/"));
        let options = fleetpost_agent::Options { cluster_name: link.cluster_name.clone() };
        let lease = agent_lease(&link.cluster_name);
        let work = |probes| async move {
            tokio::select! {
                renamed = link.maintain(&probes) => renamed.map(|never| match never {}),
                result = fleetpost_agent::run(member, hub, options, probes.clone()) => result,
            }
        };
        candidate.lead(&direct, &lease, &probes, work).await
    })
}
