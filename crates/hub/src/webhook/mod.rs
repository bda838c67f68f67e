//! The admission webhook. Every replica of the hub serves it, so it reads from the API server and shares no cache
//! with the controllers. Its decisions are in [`fleetpost_core::admission`].

mod access;
mod certificate;
mod checks;
mod configuration;
mod registrar;
mod review;
mod types;

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Context;
use axum_server::accept::NoDelayAcceptor;
use axum_server::tls_rustls::RustlsAcceptor;
use fleetpost_runtime::discovery::Discovery;
use kube::Client;
use prometheus::Registry;

use self::checks::Checks;
use self::configuration::Endpoint;
use self::registrar::Registrar;

#[derive(Clone, Debug)]
pub struct Options {
    pub listen: SocketAddr,
    /// The Service in fleet-system whose port 443 leads to `listen`. Without one, the API server dials `listen` itself.
    pub service: Option<String>,
}

/// Returns once the webhook serves and is registered. The future keeps it so, and ends only with an error.
pub async fn start(
    client: Client,
    discovery: Arc<Discovery>,
    options: Options,
    registry: &Registry,
) -> anyhow::Result<impl Future<Output = anyhow::Result<()>> + use<>> {
    let Options { listen, service } = options;
    let listener = std::net::TcpListener::bind(listen).with_context(|| format!("listening on {listen}"))?;
    let address = listener.local_addr()?;
    let routes = review::routes(Checks::new(client.clone(), discovery), registry)?;
    let endpoint = service.map_or(Endpoint::Address(address), Endpoint::Service);
    let registrar = Registrar::register(client, endpoint).await.context("registering the admission webhook")?;
    let acceptor = RustlsAcceptor::new(registrar.tls()).acceptor(NoDelayAcceptor::new());
    // In a task of its own, since it must answer while the caller is still starting.
    let mut server = tokio::task::JoinSet::new();
    server.spawn(axum_server::from_tcp(listener)?.acceptor(acceptor).serve(routes.into_make_service()));
    registrar.wait_until_called().await;
    tracing::info!(%address, "serving the admission webhook");
    Ok(async move {
        tokio::select! {
            Some(ended) = server.join_next() => ended?.context("serving the admission webhook"),
            never = registrar.maintain() => match never {},
        }
    })
}
