//! Connections to an API server, and how a dead one is noticed.

use std::time::Duration;

use anyhow::Context;
use http::Request;
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::{Client, ResponseFuture};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::Config;
use kube::client::{Body, ConfigExt};
use rustls::pki_types::ServerName;

/// For watches on a member, which is left alone at rest.
pub const LONG_WATCH_SECONDS: u32 = 290;
/// A spare connection may have died unseen, and would cost the request that takes it its whole deadline. The sum of
/// the two stays under a minute.
const SPARE_LIFETIME: Duration = Duration::from_secs(15);
/// A connection is probed after this much silence, and has as long again to answer.
const QUIET: Duration = Duration::from_secs(20);

#[derive(Clone)]
pub struct Connections {
    pooled: Client<HttpsConnector<HttpConnector>, Body>,
    /// For long watches. A load balancer answers TCP keepalive itself, but must pass on a ping of HTTP/2.
    pinged: Client<HttpsConnector<HttpConnector>, Body>,
}

impl Connections {
    pub fn new(config: &Config) -> anyhow::Result<Self> {
        // kube's own connector leaves Nagle on and keepalive off, and has no HTTP/2.
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(Some(Duration::from_secs(10)));
        tcp.set_keepalive(Some(QUIET));
        tcp.set_keepalive_interval(Some(QUIET / 4));
        tcp.set_keepalive_retries(Some(4));

        let tls = config.rustls_client_config()?;
        let server_name = config.tls_server_name.clone().map(ServerName::try_from).transpose();
        let server_name = server_name.context("reading tls-server-name")?;
        let https = || {
            let https = HttpsConnectorBuilder::new().with_tls_config(tls.clone()).https_or_http();
            match server_name.clone() {
                Some(name) => https.with_server_name_resolver(FixedServerNameResolver::new(name)),
                None => https,
            }
        };
        let pooled = Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(SPARE_LIFETIME)
            // As many as an agent uses at once, for objects and its inventory.
            .pool_max_idle_per_host(36)
            .build(https().enable_http1().wrap_connector(tcp.clone()));
        let pinged = Client::builder(TokioExecutor::new())
            .timer(TokioTimer::new())
            .http2_keep_alive_interval(QUIET)
            .http2_keep_alive_timeout(QUIET)
            // One for each watch: on a shared one, those past the server's limit on streams would never start.
            .pool_max_idle_per_host(0)
            // hyper takes a connection outside its pool for idle, even while a watch is open on it.
            .http2_keep_alive_while_idle(true)
            .build(https().enable_http1().enable_http2().wrap_connector(tcp));
        Ok(Self { pooled, pinged })
    }

    pub fn send(&self, request: Request<Body>) -> ResponseFuture {
        let seconds = parameter(&request, "timeoutSeconds").and_then(|seconds| seconds.parse().ok());
        if seconds == Some(LONG_WATCH_SECONDS) { &self.pinged } else { &self.pooled }.request(request)
    }
}

/// The value of a parameter in the request's query, as it is encoded there.
pub fn parameter<'a>(request: &'a Request<Body>, name: &str) -> Option<&'a str> {
    request.uri().query()?.split('&').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
}
