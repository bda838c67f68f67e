//! `fleetpost hub`.

use std::net::SocketAddr;
use std::path::PathBuf;

use fleetpost_runtime::client;
use fleetpost_runtime::process::default_address;

#[derive(clap::Args)]
pub struct Args {
    /// The hub cluster's kubeconfig; by default the usual one, or the pod's own credentials
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// Where to serve /metrics, /healthz and /readyz
    #[arg(long, value_name = "ADDR", default_value_t = default_address(8080))]
    listen: SocketAddr,
    /// Where to serve the admission webhook
    #[arg(long, value_name = "ADDR", default_value_t = default_address(9443))]
    webhook_listen: SocketAddr,
    /// The Service in fleet-system through which the API server reaches the webhook, when the hub runs in a pod
    #[arg(long, value_name = "NAME")]
    webhook_service: Option<String>,
}

pub fn run(Args { kubeconfig, listen, webhook_listen, webhook_service }: Args) -> anyhow::Result<()> {
    crate::service::run(tokio::runtime::Builder::new_multi_thread(), listen, |probes, candidate| async move {
        let client = client::connect(client::load_config(kubeconfig.as_deref()).await?, "hub")?;
        fleetpost_hub::run(client, fleetpost_hub::Options { webhook_listen, webhook_service }, probes, candidate).await
    })
}
