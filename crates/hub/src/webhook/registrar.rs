//! Keeps the authority's Secret, the registration and the serving certificate in step.
//!
//! A new authority is first added to the registered bundle, then used for serving, and the old one is dropped last,
//! so the API server trusts every replica at every moment.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use axum_server::tls_rustls::RustlsConfig;
use fleetpost_api::ObjectMeta;
use fleetpost_api::kinds::FleetObject;
use fleetpost_api::names::SYSTEM_NAMESPACE;
use fleetpost_api::snapshot::Snapshot;
use fleetpost_runtime::client::{api, describe, status_code};
use fleetpost_runtime::watch;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt};
use jiff::Timestamp;
use k8s_openapi::api::admissionregistration::v1::ValidatingWebhookConfiguration as Configuration;
use k8s_openapi::api::core::v1::Secret;
use kube::api::PostParams;
use kube::{Api, Client, Resource};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::certificate::Authority;
use super::configuration::{Endpoint, PROBE, webhooks};

/// Of both the Secret and the configuration.
const NAME: &str = "fleetpost-webhook";
/// Time for every API server to load a new bundle.
const SETTLE: Duration = Duration::from_secs(5);
const BUSY: Duration = Duration::from_secs(1);
const IDLE: Duration = Duration::from_secs(300);

pub struct Registrar {
    records: Records,
    tls: RustlsConfig,
    /// The certificate of the authority that signed the one being served.
    signer: String,
    /// The authority to change to, and since when it has been registered.
    successor: Option<(String, Instant)>,
    changed_at_start: bool,
}

/// What is stored on the hub.
struct Records {
    client: Client,
    endpoint: Endpoint,
}

struct Registered {
    authority: Authority,
    changed: bool,
    /// Another replica's address is registered.
    on_standby: bool,
}

impl Registrar {
    pub async fn register(client: Client, endpoint: Endpoint) -> anyhow::Result<Self> {
        let records = Records { client, endpoint };
        let Registered { authority, changed, .. } = loop {
            match records.reconcile().await {
                // Another replica is starting too.
                Err(error) if error.downcast_ref().and_then(status_code) == Some(409) => {}
                other => break other?,
            }
        };
        let tls = authority.serving(records.endpoint.host()).await?;
        Ok(Self { records, tls, signer: authority.certificate, successor: None, changed_at_start: changed })
    }

    pub fn tls(&self) -> RustlsConfig {
        self.tls.clone()
    }

    /// The API server learns of a new registration from a watch, so for a moment it admits everything.
    pub async fn wait_until_called(&self) {
        let start = Instant::now();
        // A Service leads nowhere until a replica is ready, so there even a failed call will do.
        let enough = if matches!(self.records.endpoint, Endpoint::Service(_)) { Call::Failed } else { Call::Answered };
        while self.changed_at_start && self.records.probe().await < enough {
            if start.elapsed() > SETTLE {
                return tracing::warn!("the API server does not reach the admission webhook yet");
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }

    pub async fn maintain(mut self) -> Infallible {
        let client = &self.records.client;
        let mut changes = futures::stream::select(
            changes::<Secret>(Api::namespaced(client.clone(), SYSTEM_NAMESPACE)),
            changes::<Configuration>(Api::all(client.clone())),
        );
        let mut wait = BUSY;
        loop {
            let _ = tokio::time::timeout(wait, changes.next()).await;
            while let Some(Some(())) = changes.next().now_or_never() {}
            wait = self.step().await.unwrap_or_else(|error| {
                tracing::warn!(cause = describe(error.as_ref()), "cannot keep the admission webhook registered");
                SETTLE
            });
            // Replicas of two releases may disagree on the rules for as long as an upgrade takes.
            tokio::time::sleep(BUSY).await;
        }
    }

    /// Returns how long the next step can wait.
    async fn step(&mut self) -> anyhow::Result<Duration> {
        let Registered { authority, on_standby, .. } = self.records.reconcile().await?;
        if authority.certificate == self.signer {
            return Ok(if on_standby { BUSY } else { IDLE });
        }
        let known = self.successor.take().filter(|(certificate, _)| *certificate == authority.certificate);
        let since = known.map_or_else(Instant::now, |(_, since)| since);
        if since.elapsed() < SETTLE && authority.bundle().contains(&self.signer) {
            self.successor = Some((authority.certificate, since));
        } else {
            self.tls.reload_from_config(authority.serving(self.records.endpoint.host()).await?.get_inner());
            self.signer = authority.certificate;
            tracing::info!("the admission webhook serves a new certificate");
        }
        Ok(Duration::ZERO)
    }
}

#[derive(PartialEq, PartialOrd)]
enum Call {
    NotMade,
    Failed,
    Answered,
}

impl Records {
    async fn reconcile(&self) -> anyhow::Result<Registered> {
        let configurations = Api::<Configuration>::all(self.client.clone());
        // Read before the Secret, so that its resource version keeps us from registering an outdated bundle.
        let live =
            configurations.get_opt(NAME).await?.unwrap_or_else(|| Configuration { metadata: named(), webhooks: None });
        let registered = live.webhooks.iter().flatten().next().map(|webhook| &webhook.client_config);
        let bundle = registered.and_then(|config| String::from_utf8(config.ca_bundle.clone()?.0).ok());
        let authority = self.authority(bundle.unwrap_or_default()).await?;

        // Outside a pod only one replica's address can be registered, and it stays for as long as it answers.
        let mut client_config = self.endpoint.client_config(authority.bundle());
        let other = registered.and_then(|config| config.url.clone());
        let other = other.filter(|url| client_config.url.as_ref().is_some_and(|own| own != url));
        let on_standby = other.is_some() && self.probe().await == Call::Answered;
        if on_standby {
            client_config.url = other;
        }
        let wanted = webhooks(&client_config);
        let mut found = live.webhooks.clone().unwrap_or_default();
        // Some managed control planes add their own namespaces to this selector, and would add them again.
        found.iter_mut().for_each(|webhook| webhook.namespace_selector = None);
        let changed = found != wanted;
        if changed {
            save(&configurations, &Configuration { webhooks: Some(wanted), ..live }).await?;
        }
        Ok(Registered { authority, changed, on_standby })
    }

    async fn authority(&self, registered_bundle: String) -> anyhow::Result<Authority> {
        let secrets = Api::<Secret>::namespaced(self.client.clone(), SYSTEM_NAMESPACE);
        let secret = secrets.get_opt(NAME).await?.unwrap_or_else(|| Secret { metadata: named(), ..Secret::default() });
        let now = Timestamp::now();
        let stored = match &secret.data {
            Some(data) => Authority::read(data)
                .await
                .inspect_err(|error| tracing::warn!(%error, "replacing the Secret {NAME}"))
                .ok(),
            None => None,
        };
        let authority = match stored.clone().filter(|authority| !authority.is_due(now)) {
            Some(authority) => authority.aged(now),
            None => Authority::issue(now, registered_bundle)?,
        };
        if stored.as_ref() != Some(&authority) {
            save(&secrets, &Secret { data: Some(authority.data()), ..secret }).await?;
        }
        Ok(authority)
    }

    /// Has the API server call whichever webhook is registered.
    async fn probe(&self) -> Call {
        let (snapshots, probe) = (api::<Snapshot>(&self.client, None), Snapshot::new(None, PROBE));
        let dry_run = PostParams { dry_run: true, ..PostParams::default() };
        match tokio::time::timeout(SETTLE, snapshots.create(&dry_run, &probe)).await {
            Ok(Ok(_)) => Call::NotMade,
            // Without our CRDs there is nothing to admit yet.
            Ok(Err(error)) if matches!(status_code(&error), Some(400 | 404)) => Call::Answered,
            _ => Call::Failed,
        }
    }
}

fn named() -> ObjectMeta {
    ObjectMeta { name: Some(NAME.into()), ..ObjectMeta::default() }
}

async fn save<K>(api: &Api<K>, object: &K) -> kube::Result<K>
where
    K: Resource + Clone + std::fmt::Debug + Serialize + DeserializeOwned,
{
    match object.meta().resource_version {
        Some(_) => api.replace(NAME, &PostParams::default(), object).await,
        None => api.create(&PostParams::default(), object).await,
    }
}

fn changes<K>(api: Api<watch::Lenient<K>>) -> BoxStream<'static, ()>
where
    K: Resource + Clone + std::fmt::Debug + DeserializeOwned + Send + Sync + 'static,
{
    watch::watch(api, watch::Config::default().fields(&watch::named(NAME))).map(drop).boxed()
}
