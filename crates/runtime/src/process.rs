//! What every long-running Fleetpost process has: logs, metrics, probes and a clean stop.

use std::io::IsTerminal;
use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Context;
use axum::Router;
use axum::http::{StatusCode, header};
use axum::routing::get;
use parking_lot::Mutex;
use prometheus::{IntGauge, Opts, Registry, TextEncoder};
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::EnvFilter;

/// Logs to standard error: JSON lines, or text for a terminal. `RUST_LOG` sets the level.
pub fn init_logging() {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new("info"));
    // kube logs the whole body of a response that it cannot decode, which may be a Secret.
    let filter = "kube_client=off".parse().into_iter().fold(filter, EnvFilter::add_directive);
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr);
    if std::io::stderr().is_terminal() { logs.init() } else { logs.json().flatten_event(true).init() }
}

/// The state that `/metrics` and `/readyz` show.
#[derive(Clone)]
pub struct Probes {
    pub registry: Registry,
    not_ready: Arc<Mutex<Option<String>>>,
}

impl Default for Probes {
    fn default() -> Self {
        Self { registry: Registry::new(), not_ready: Arc::new(Mutex::new(Some("starting".to_owned()))) }
    }
}

impl Probes {
    pub fn set_ready(&self) {
        *self.not_ready.lock() = None;
    }

    /// The same metrics, with a readiness that nobody is shown.
    pub fn metrics_only(&self) -> Self {
        Self { registry: self.registry.clone(), ..Self::default() }
    }

    pub fn set_not_ready(&self, cause: impl Into<String>) {
        *self.not_ready.lock() = Some(cause.into());
    }

    /// Serves `/metrics`, `/healthz` and `/readyz` until the future is dropped.
    pub async fn serve(self, address: SocketAddr) -> anyhow::Result<()> {
        let build = Opts::new("fleetpost_build_info", "Always 1.").const_label("version", env!("CARGO_PKG_VERSION"));
        let build = IntGauge::with_opts(build)?;
        build.set(1);
        self.registry.register(Box::new(build))?;

        let Self { registry, not_ready } = self;
        let metrics = move || async move {
            let text = TextEncoder::new().encode_to_string(&registry.gather());
            text.map(|text| ([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], text))
                .map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))
        };
        let ready = move || async move {
            not_ready
                .lock()
                .as_ref()
                .map_or(Ok("ok\n"), |cause| Err((StatusCode::SERVICE_UNAVAILABLE, format!("{cause}\n"))))
        };
        let routes = Router::new()
            .route("/metrics", get(metrics))
            .route("/healthz", get(|| async { "ok\n" }))
            .route("/readyz", get(ready));
        let listener =
            tokio::net::TcpListener::bind(address).await.with_context(|| format!("listening on {address}"))?;
        tracing::info!(address = %listener.local_addr()?, "serving metrics and probes");
        Ok(axum::serve(listener, routes).await?)
    }
}

/// Catches SIGTERM and SIGINT from now on; the future ends at the first of them.
pub fn termination() -> std::io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

fn in_pod() -> bool {
    std::env::var_os("KUBERNETES_SERVICE_HOST").is_some()
}

/// Where to listen by default: every interface in a pod, and loopback anywhere else.
pub fn default_address(port: u16) -> SocketAddr {
    SocketAddr::from((if in_pod() { [0, 0, 0, 0] } else { [127, 0, 0, 1] }, port))
}
