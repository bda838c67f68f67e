//! Fleetpost's hub controllers and admission webhook.

mod catalogue;
mod coalesce;
mod envelopes;
mod index;
mod janitor;
mod members;
mod metrics;
mod objects;
mod overrides;
mod parts;
mod placement;
mod restore;
mod state;
mod watches;
mod webhook;

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Context;
use fleetpost_api::ObjectMeta;
use fleetpost_api::names::{PARTS_NAMESPACE, SYSTEM_NAMESPACE};
use fleetpost_runtime::discovery::Discovery;
use fleetpost_runtime::leader::Candidate;
use fleetpost_runtime::process::Probes;
use futures::future::LocalBoxFuture;
use k8s_openapi::api::core::v1::Namespace;
use kube::api::PostParams;
use kube::{Api, Client};
use state::Hub;

pub struct Options {
    pub webhook_listen: SocketAddr,
    /// The Service in front of the webhook, when the hub runs in a pod.
    pub webhook_service: Option<String>,
}

/// Serves the webhook, and runs the controllers while `candidate` leads, until the future is dropped.
///
/// Boxed so that it is compiled here, and not again with each change to the command line.
pub fn run(
    client: Client,
    options: Options,
    probes: Probes,
    candidate: Candidate,
) -> LocalBoxFuture<'static, anyhow::Result<()>> {
    Box::pin(serve(client, options, probes, candidate))
}

async fn serve(client: Client, options: Options, probes: Probes, candidate: Candidate) -> anyhow::Result<()> {
    for name in [SYSTEM_NAMESPACE, PARTS_NAMESPACE] {
        ensure_namespace(&client, name).await.with_context(|| format!("creating the namespace {name} on the hub"))?;
    }
    let discovery = Arc::new(Discovery::new(client.clone()));
    let options = webhook::Options { listen: options.webhook_listen, service: options.webhook_service };
    let webhook = webhook::start(client.clone(), discovery.clone(), options, &probes.registry).await?;
    let fenced = candidate.fence(client.clone(), |_| false);
    let controllers = candidate.lead(&client, "fleetpost-hub", &probes, |probes| async move {
        control(Hub::new(fenced, discovery, &probes.registry)?, &probes).await
    });
    tokio::try_join!(webhook, controllers).map(drop)
}

async fn control(hub: Arc<Hub>, probes: &Probes) -> anyhow::Result<()> {
    let watches = watches::start(&hub, probes).await;
    members::assess_all(&hub);
    metrics::register(&hub, &probes.registry)?;
    hub.placements.all().iter().for_each(|placement| placement::announce(&hub, placement));
    probes.set_ready();
    tracing::info!("hub started");

    let queues = &hub.queues;
    // Until every placement has been looked at, an envelope or override would seem to have none.
    let followers = async {
        hub.all_placements_checked().await;
        tokio::join!(
            queues.envelopes.run(4, |name| envelopes::reconcile(hub.clone(), name)),
            queues.overrides.run(2, |name| overrides::reconcile(hub.clone(), name)),
            hub.parts.collect_garbage(|| janitor::referenced_secrets(&hub)),
        )
    };
    tokio::join!(
        queues.members.run(8, |name| members::reconcile(hub.clone(), name)),
        queues.placements.run(16, |name| placement::reconcile(hub.clone(), name)),
        queues.deliveries.run(4, |name| janitor::reconcile(hub.clone(), name)),
        followers,
        restore::outlast(&hub, watches),
    );
    Ok(())
}

async fn ensure_namespace(client: &Client, name: &str) -> kube::Result<()> {
    let namespaces = Api::<Namespace>::all(client.clone());
    if namespaces.get_opt(name).await?.is_some() {
        return Ok(());
    }
    let metadata = ObjectMeta { name: Some(name.to_owned()), ..ObjectMeta::default() };
    match namespaces.create(&PostParams::default(), &Namespace { metadata, ..Namespace::default() }).await {
        Err(kube::Error::Api(status)) if status.is_already_exists() => Ok(()),
        created => created.map(drop),
    }
}
