//! The client factory.

use std::path::Path;
use std::task::{self, Poll};
use std::time::Duration;

use anyhow::Context;
use fleetpost_api::kinds::FleetObject;
use futures::TryFutureExt;
use futures::future::BoxFuture;
use http::{Request, Response};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, StreamBody};
use kube::client::{Body, ClientBuilder, ConfigExt};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::core::DynamicResourceScope;
use kube::{Api, Client, Config, Resource};
use tower::layer::layer_fn;
use tower::timeout::Timeout;
use tower::{BoxError, Service, ServiceBuilder};

use crate::connections::{Connections, parameter};

/// Longer than the 30 s that an admission webhook may take, so that its own error reaches us.
const RESPONSE_DEADLINE: Duration = Duration::from_secs(40);
/// How long an answer may stall halfway before its connection is taken for dead. A watch times itself.
const SILENCE_DEADLINE: Duration = Duration::from_secs(55);

/// Reads the kubeconfig at `path`; without one, the usual kubeconfig or else the pod's own credentials.
pub async fn load_config(path: Option<&Path>) -> anyhow::Result<Config> {
    load_context(path, None).await
}

/// As [`load_config`], with a choice of context. Only a kubeconfig has those.
pub async fn load_context(path: Option<&Path>, context: Option<&str>) -> anyhow::Result<Config> {
    let options = KubeConfigOptions { context: context.map(str::to_owned), ..Default::default() };
    match (path, context) {
        (Some(path), _) => {
            let reading = || format!("reading the kubeconfig {}", path.display());
            let kubeconfig = Kubeconfig::read_from(path).with_context(reading)?;
            Config::from_custom_kubeconfig(kubeconfig, &options).await.with_context(reading)
        }
        (None, Some(_)) => Config::from_kubeconfig(&options).await.context("reading the kubeconfig"),
        (None, None) => Config::infer().await.context("finding a kubeconfig"),
    }
}

/// rustls offers P-384 first, which makes each new connection cost both ends milliseconds. It stays available.
pub fn prefer_fast_key_exchange() {
    #[allow(deprecated, reason = "ring is the provider that kube is built with")]
    let mut provider = rustls::crypto::ring::default_provider();
    provider.kx_groups.sort_by_key(|group| group.name() == rustls::NamedGroup::secp384r1);
    // Only the first call in a process counts.
    let _ = provider.install_default();
}

/// A client with deadlines and without retries of its own. `component` names it in the User-Agent.
pub fn connect(mut config: Config, component: &str) -> anyhow::Result<Client> {
    let user_agent = format!("fleetpost-{component}/{}", env!("CARGO_PKG_VERSION"));
    config.headers.push((http::header::USER_AGENT, user_agent.parse()?));
    config.default_retry = false;
    if config.proxy_url.is_some() {
        return Ok(ClientBuilder::try_from(config)?.with_layer(&layer_fn(with_deadlines)).build());
    }

    let connections = Connections::new(&config)?;
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service_fn(move |request| connections.send(request));
    Ok(Client::new(with_deadlines(service), config.default_namespace))
}

/// Keepalive notices a peer that has gone, but not a proxy that holds the connection and passes nothing on.
struct Deadlines<S>(Timeout<S>);

fn with_deadlines<S>(service: S) -> Deadlines<S> {
    Deadlines(Timeout::new(service, RESPONSE_DEADLINE))
}

impl<S, B> Service<Request<Body>> for Deadlines<S>
where
    S: Service<Request<Body>, Response = Response<B>, Error = BoxError, Future: Send + 'static>,
    B: http_body::Body<Data: Send, Error: Into<BoxError>> + Send + Unpin + 'static,
{
    type Response = Response<UnsyncBoxBody<B::Data, BoxError>>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Self::Response, BoxError>>;

    fn poll_ready(&mut self, context: &mut task::Context<'_>) -> Poll<Result<(), BoxError>> {
        self.0.poll_ready(context)
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let is_watch = parameter(&request, "watch") == Some("true");
        let patience = if is_watch { Duration::MAX } else { SILENCE_DEADLINE };
        let next_frame = move |mut body: B| async move {
            let frame = tokio::time::timeout(patience, body.frame()).await;
            // As text, since kube takes a connection that is cut for the regular end of a watch.
            let broken = |error: B::Error| format!("the answer broke off: {}", describe(&*error.into()));
            let frame = frame.map_err(|_| "the answer stalled")?.transpose().map_err(broken)?;
            Ok::<_, BoxError>(frame.map(|frame| (frame, body)))
        };
        let bounded = move |body| StreamBody::new(futures::stream::try_unfold(body, next_frame)).boxed_unsync();
        Box::pin(self.0.call(request).map_ok(move |response| response.map(bounded)))
    }
}

/// The API of one of our kinds: of the namespaced twin in `namespace`, or else of the cluster-scoped one.
pub fn api<K: FleetObject>(client: &Client, namespace: Option<&str>) -> Api<K> {
    scoped(client, namespace, &K::kind_in(namespace))
}

/// The API of any kind: in `namespace`, or else across the cluster.
pub fn scoped<K>(client: &Client, namespace: Option<&str>, kind: &K::DynamicType) -> Api<K>
where
    K: Resource<Scope = DynamicResourceScope>,
{
    match namespace {
        Some(namespace) => Api::namespaced_with(client.clone(), namespace, kind),
        None => Api::all_with(client.clone(), kind),
    }
}

/// The HTTP status with which the API server refused a request.
pub fn status_code(error: &kube::Error) -> Option<u16> {
    match error {
        kube::Error::Api(status) => Some(status.code),
        _ => None,
    }
}

/// Whether another writer, or a deletion, got to the object first. That is routine, and calls for a fresh read.
pub fn lost_a_race(error: &kube::Error) -> bool {
    matches!(status_code(error), Some(404 | 409))
}

/// An error as people should read it: the API server's own message, or else the deepest cause.
pub fn describe(error: &(dyn std::error::Error + 'static)) -> String {
    let causes = || std::iter::successors(Some(error), |error| error.source());
    let refusal = causes().find_map(|cause| match cause.downcast_ref() {
        Some(kube::Error::Api(status)) => Some(status.message.clone()),
        _ => None,
    });
    refusal.unwrap_or_else(|| causes().last().unwrap_or(error).to_string())
}
