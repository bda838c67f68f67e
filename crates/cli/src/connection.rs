//! kubectl's flags for reaching a cluster.

use std::path::PathBuf;

use anyhow::{Context, Result};
use fleetpost_runtime::client::{connect, load_context};
use kube::{Client, Config};

#[derive(clap::Args, Clone, Debug, Default)]
#[command(next_help_heading = "Connection")]
pub struct Connection {
    /// The kubeconfig to use, instead of $KUBECONFIG or ~/.kube/config
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context for the hub, instead of its current one
    #[arg(long, visible_alias = "hub-cluster-context", value_name = "NAME")]
    pub context: Option<String>,
    /// The hub namespace of namespaced objects, such as a ResourcePlacement
    #[arg(short, long, value_name = "NAME")]
    pub namespace: Option<String>,
}

impl Connection {
    /// The configuration that the flags choose. Its default namespace is `--namespace`, or else the context's.
    pub async fn config(&self) -> Result<Config> {
        let mut config = load_context(self.kubeconfig.as_deref(), self.context.as_deref()).await?;
        if let Some(namespace) = &self.namespace {
            fleetpost_core::labels::check_dns_label(namespace).map_err(anyhow::Error::msg).context("--namespace")?;
            config.default_namespace.clone_from(namespace);
        }
        Ok(config)
    }

    pub async fn client(&self) -> Result<Client> {
        connect(self.config().await?, "cli")
    }
}
