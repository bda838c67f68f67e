//! The agent's connection to the hub, kept alive as credentials expire and are replaced.

mod certificate;
mod secrets;
mod source;
mod token;

use std::convert::Infallible;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fleetpost_api::names::{MEMBER_ACCOUNT, SYSTEM_NAMESPACE, member_namespace};
use fleetpost_runtime::process::Probes;
use fleetpost_runtime::{backoff, client};
use jiff::Timestamp;
use k8s_openapi::ByteString;
use k8s_openapi::api::authentication::v1::{TokenRequest, TokenRequestSpec};
use k8s_openapi::api::core::v1::{Secret, ServiceAccount};
use kube::api::PostParams;
use kube::config::KubeConfigOptions;
use kube::{Api, Client, Config};
use parking_lot::RwLock;
use prometheus::{IntGaugeVec, Opts};
use secrets::Secrets;
use serde_json::{Value, json};
use source::First;
pub use source::{Source, kubeconfig};
pub use token::Token;
use tokio::sync::Notify;
use tokio::time::sleep;

/// Written by `fleetpost join`, and never by the agent, so that a GitOps tool may own it.
pub const FIRST_SECRET: &str = "fleetpost-hub-credential";
pub const RENEWED_SECRET: &str = "fleetpost-hub-credential-renewed";
const CHECK_EVERY: Duration = Duration::from_secs(30);

pub fn entry<'a>(secret: &'a Secret, key: &str) -> Option<&'a str> {
    str::from_utf8(&secret.data.as_ref()?.get(key)?.0).ok()
}

/// A Secret in a member's fleet-system.
pub fn secret(name: &str, entries: &[(&str, &str)]) -> Value {
    let entries = entries.iter().chain(&[("format", "1")]);
    let data: Value = entries.map(|(key, text)| (*key, json!(ByteString(text.as_bytes().to_vec())))).collect();
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"namespace": SYSTEM_NAMESPACE, "name": name}, "data": data})
}

/// Asks the hub for a token of a member's account. The hub may cut its life short.
pub async fn issue(hub: &Client, cluster: &str, seconds: i64) -> Result<Token> {
    let spec = TokenRequestSpec { expiration_seconds: Some(seconds), ..TokenRequestSpec::default() };
    let accounts = Api::<ServiceAccount>::namespaced(hub.clone(), &member_namespace(cluster));
    let request = TokenRequest { spec, ..TokenRequest::default() };
    let issued = accounts.create_token_request(MEMBER_ACCOUNT, &PostParams::default(), &request).await?;
    issued.status.and_then(|status| Token::parse(&status.token)).context("the hub issued no token that expires")
}

pub struct Link {
    pub cluster_name: String,
    /// Whether the name is the one that `fleetpost join` stored, which a later join can change.
    name_is_stored: bool,
    source: Source,
    secrets: Secrets,
    current: Arc<RwLock<Client>>,
    /// The kubeconfig, token and certificate that `current` was made from.
    basis: Value,
    /// Told when the hub refuses the credential or cannot be reached.
    trouble: Arc<Notify>,
}

impl Link {
    /// Waits for a credential that is yet to be delivered.
    pub async fn open(source: Source, member: Client, cluster_name: Option<String>, probes: &Probes) -> Result<Self> {
        let mut secrets = Secrets::new(member);
        let mut failures = 0;
        let first = loop {
            match source.read(&mut secrets).await {
                Err(error) if source.hub_kubeconfig.is_none() => {
                    let cause = format!("{error:#}");
                    tracing::warn!(cause, "waiting for a hub credential");
                    probes.set_not_ready(cause);
                    failures += 1;
                    sleep(backoff::delay(failures, Duration::from_millis(500), CHECK_EVERY / 2)).await;
                    secrets.forget();
                }
                first => break first?,
            }
        };
        Ok(Self {
            name_is_stored: cluster_name.is_none(),
            cluster_name: cluster_name.or(first.cluster_name.clone()).context("--cluster-name is missing")?,
            current: Arc::new(RwLock::new(client::connect(config_of(&first).await?, "agent")?)),
            basis: Value::Null,
            trouble: Arc::default(),
            source,
            secrets,
        })
    }

    /// A client that always uses the newest credential.
    pub fn client(&self) -> Client {
        let (current, trouble) = (self.current.clone(), self.trouble.clone());
        let send = move |request| {
            let (client, trouble) = (current.read().clone(), trouble.clone());
            async move {
                let response = client.send(request).await;
                if !response.as_ref().is_ok_and(|response| response.status() != http::StatusCode::UNAUTHORIZED) {
                    trouble.notify_one();
                }
                response
            }
        };
        Client::new(tower::service_fn(send), SYSTEM_NAMESPACE)
    }

    /// Ends only if the cluster has been joined again under another name.
    pub async fn maintain(mut self, probes: &Probes) -> Result<Infallible> {
        let gauge = |moment: &str, help: &str| {
            // With no labels, it is absent until it is known.
            let gauge =
                IntGaugeVec::new(Opts::new(format!("fleetpost_credential_{moment}_timestamp_seconds"), help), &[])?;
            probes.registry.register(Box::new(gauge.clone())).map(|()| gauge)
        };
        let issued = gauge("issued", "When the agent's hub token or certificate was issued.")?;
        let expiry = gauge("expiry", "When the agent's hub token or certificate expires.")?;
        let mut troubles = 0;
        loop {
            let outcome = match self.source.read(&mut self.secrets).await {
                Ok(first) => {
                    let name =
                        first.cluster_name.as_ref().filter(|_| self.name_is_stored).unwrap_or(&self.cluster_name);
                    ensure!(*name == self.cluster_name, "the cluster has been joined again as {name}; restarting");
                    let show = |validity: Option<Range<i64>>| match validity {
                        Some(validity) => {
                            issued.with_label_values::<&str>(&[]).set(validity.start);
                            expiry.with_label_values::<&str>(&[]).set(validity.end);
                        }
                        None => [&issued, &expiry].into_iter().for_each(|gauge| gauge.reset()),
                    };
                    self.refresh(&first, show).await
                }
                Err(error) => Err(error),
            };
            if let Err(error) = &outcome {
                tracing::warn!(cause = client::describe(error.as_ref()), "cannot refresh the hub credential");
            }
            let is_troubled = outcome.is_err()
                || tokio::select! {
                    () = self.trouble.notified() => true,
                    () = self.secrets.changed() => false,
                    () = sleep(CHECK_EVERY) => false,
                };
            if is_troubled {
                troubles += 1;
                sleep(backoff::delay(troubles, Duration::from_millis(500), CHECK_EVERY)).await;
                // A new client reads certificate files again, and has no dead connections.
                self.basis = Value::Null;
                self.secrets.forget();
            } else {
                troubles = 0;
            }
        }
    }

    /// `show` is told when each credential that is put to use is valid.
    async fn refresh(&mut self, first: &First, show: impl Fn(Option<Range<i64>>)) -> Result<()> {
        let config = config_of(first).await?;
        let own = json!(config.auth_info)["token"].as_str().and_then(Token::parse);
        let Some(own) = own.as_ref().filter(|own| own.is_renewable(&self.cluster_name)) else {
            // An API server tries a certificate before a token.
            let certified = certificate::read(&config.auth_info).and_then(|chain| certificate::validity(&chain));
            self.adopt(first, config, None)?;
            show(certified.or(own.as_ref().map(Token::validity)));
            return Ok(());
        };
        let stored = self.secrets.get(RENEWED_SECRET).await?;
        let stored =
            stored.and_then(|secret| Token::parse(entry(secret, "token")?)).filter(|token| token.succeeds(own));
        self.adopt(first, config.clone(), stored.as_ref())?;
        show(Some(stored.as_ref().unwrap_or(own).validity()));
        if stored.is_none_or(|token| token.is_due(Timestamp::now().as_second())) {
            let renewed = issue(&self.client(), &self.cluster_name, own.lifetime()).await?;
            self.secrets.apply(RENEWED_SECRET, secret(RENEWED_SECRET, &[("token", &renewed.text)])).await?;
            self.adopt(first, config, Some(&renewed))?;
            show(Some(renewed.validity()));
            tracing::info!(expires = renewed.expires, "renewed the hub credential");
        }
        Ok(())
    }

    fn adopt(&mut self, first: &First, mut config: Config, token: Option<&Token>) -> Result<()> {
        let basis = json!([first.kubeconfig, token.map(|token| &token.text), certificate::read(&config.auth_info)]);
        if basis != self.basis {
            if let Some(token) = token {
                config.auth_info.token = Some(token.text.clone().into());
            }
            let client = client::connect(config, "agent")?;
            *self.current.write() = client;
            self.basis = basis;
        }
        Ok(())
    }
}

async fn config_of(first: &First) -> Result<Config> {
    let config = Config::from_custom_kubeconfig(first.kubeconfig.clone(), &KubeConfigOptions::default()).await;
    config.context("reading the hub's kubeconfig")
}
