//! Where the agent finds the hub's address and its first credential.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use clap::ArgAction;
use fleetpost_api::names::SYSTEM_NAMESPACE;
use kube::config::Kubeconfig;
use serde_json::{Value, json};

use super::secrets::Secrets;
use super::{FIRST_SECRET, entry};

/// The variables are KubeFleet's, whose chart leaves unused ones empty.
#[derive(clap::Args)]
#[command(next_help_heading = "Hub (by default, as `fleetpost join` stored it)")]
pub struct Source {
    /// A kubeconfig for the hub, with the identity that this cluster's MemberCluster names
    #[arg(long, value_name = "FILE")]
    pub hub_kubeconfig: Option<PathBuf>,
    /// The hub's address, for use with the options below instead of a kubeconfig
    #[arg(long, value_name = "URL", env = "HUB_SERVER_URL")]
    hub_url: Option<String>,
    /// The hub's certificate authority
    #[arg(long, value_name = "FILE", env = "CA_BUNDLE")]
    hub_ca: Option<String>,
    /// The hub's certificate authority, as PEM in base64
    #[arg(long, value_name = "DATA", env = "HUB_CERTIFICATE_AUTHORITY")]
    hub_ca_data: Option<String>,
    /// A file in which something else keeps a token fresh
    #[arg(long, value_name = "FILE", env = "CONFIG_PATH")]
    token_file: Option<String>,
    /// Authenticate with --identity-cert and --identity-key instead of a token
    #[arg(long, action = ArgAction::Set, num_args = 0..=1, default_value_t = false, default_missing_value = "true")]
    use_ca_auth: bool,
    /// A client certificate
    #[arg(long, value_name = "FILE", env = "IDENTITY_CERT")]
    identity_cert: Option<String>,
    /// The client certificate's key
    #[arg(long, value_name = "FILE", env = "IDENTITY_KEY")]
    identity_key: Option<String>,
    /// Do not verify the hub's certificate, which lets anyone on the network pose as the hub
    #[arg(long, action = ArgAction::Set, num_args = 0..=1, default_value_t = false, default_missing_value = "true")]
    tls_insecure: bool,
}

pub struct First {
    pub kubeconfig: Kubeconfig,
    /// The name under which `fleetpost join` joined the cluster.
    pub cluster_name: Option<String>,
}

/// A kubeconfig of one cluster and one user.
pub fn kubeconfig(cluster: &Value, user: &Value) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "hub", "cluster": cluster}],
        "users": [{"name": "agent", "user": user}],
        "contexts": [{"name": "hub", "context": {"cluster": "hub", "user": "agent"}}],
        "current-context": "hub",
    })
}

fn given(value: &Option<String>) -> Option<&str> {
    value.as_deref().filter(|value| !value.is_empty())
}

impl Source {
    pub async fn read(&self, secrets: &mut Secrets) -> Result<First> {
        let kubeconfig = match (&self.hub_kubeconfig, given(&self.hub_url)) {
            (Some(path), _) => {
                Kubeconfig::read_from(path).with_context(|| format!("reading the kubeconfig {}", path.display()))?
            }
            (None, Some(url)) => self.assemble(url)?,
            (None, None) => {
                let name = format!("the Secret {SYSTEM_NAMESPACE}/{FIRST_SECRET}");
                let secret = secrets.get(FIRST_SECRET).await?;
                let secret = secret.with_context(|| format!("{name} does not exist: run `fleetpost join`"))?;
                // The parser's own error would quote the credential.
                let kubeconfig = entry(secret, "kubeconfig").and_then(|text| Kubeconfig::from_yaml(text).ok());
                let kubeconfig = kubeconfig.with_context(|| format!("{name} has no valid kubeconfig"))?;
                return Ok(First { kubeconfig, cluster_name: entry(secret, "name").map(str::to_owned) });
            }
        };
        Ok(First { kubeconfig, cluster_name: None })
    }

    fn assemble(&self, url: &str) -> Result<Kubeconfig> {
        let cluster = json!({
            "server": url,
            "certificate-authority": given(&self.hub_ca),
            "certificate-authority-data": given(&self.hub_ca_data),
            "insecure-skip-tls-verify": self.tls_insecure,
        });
        let token_file = given(&self.token_file).filter(|_| !self.use_ca_auth);
        let user = match (token_file, given(&self.identity_cert).zip(given(&self.identity_key))) {
            (Some(path), _) => {
                let token = std::fs::read_to_string(path).with_context(|| format!("reading the token file {path}"))?;
                json!({"token": token.trim()})
            }
            (None, Some((certificate, key))) => json!({"client-certificate": certificate, "client-key": key}),
            (None, None) => bail!("--hub-url needs --token-file, or --identity-cert and --identity-key"),
        };
        Ok(serde_json::from_value(kubeconfig(&cluster, &user))?)
    }
}
