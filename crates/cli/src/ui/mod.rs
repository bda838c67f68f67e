//! `fleetpost ui`: a read-only page, rendered here from what the viewer's own credentials may read.

mod address;
mod fleet_page;
mod parts;
mod placement_page;

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::Router;
use axum::extract::{Request, State};
use axum::http::{HeaderName, StatusCode, Uri, header};
use axum::middleware::{self, Next};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use fleetpost_core::labels::{check_dns_label, check_dns_subdomain};
use maud::{Markup, html};

use self::address::Address;
use crate::connection::Connection;
use crate::fleet::{Detail, Overview, Reader};
use crate::output::{self, Exit};

const HEADERS: [(HeaderName, &str); 4] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; form-action 'self'; \
         base-uri 'none'; frame-ancestors 'none'",
    ),
    (header::CACHE_CONTROL, "no-store"),
    (header::REFERRER_POLICY, "no-referrer"),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
];

#[derive(clap::Args)]
pub struct Args {
    /// The port on 127.0.0.1; by default, a free one
    #[arg(long, default_value_t = 0, hide_default_value = true)]
    port: u16,
    #[command(flatten)]
    connection: Connection,
}

struct Site {
    reader: Reader,
    namespace: Option<String>,
    hub: String,
}

pub async fn run(Args { port, connection }: Args) -> Result<Exit> {
    let config = connection.config().await?;
    let hub = config.cluster_url.host().unwrap_or_default().to_owned();
    let reader = Reader::live(fleetpost_runtime::client::connect(config, "ui")?);
    let site = Arc::new(Site { reader, hub: connection.context.unwrap_or(hub), namespace: connection.namespace });
    // A wrong kubeconfig is better told here than on the page.
    Overview::read(&site.reader, site.namespace.as_deref()).await?;

    // Every user of this machine can reach the port, and must not get the viewer's rights by it.
    let root = format!("/{:032x}/", rand::random::<u128>());
    let asset = |type_, text| get(move || async move { ([(header::CONTENT_TYPE, type_)], text) });
    let routes = Router::new()
        .route(&root, get(page))
        .route(&format!("{root}style.css"), asset("text/css; charset=utf-8", include_str!("style.css")))
        .route(&format!("{root}live.js"), asset("text/javascript; charset=utf-8", include_str!("live.js")))
        .fallback(async || (StatusCode::NOT_FOUND, "Open the address that `fleetpost ui` printed.\n"))
        .layer(middleware::from_fn(guard))
        .with_state(site.clone());
    let listener = tokio::net::TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
    let listener = listener.with_context(|| format!("listening on port {port}"))?;
    output::print(&format!("http://{}{root}\n", listener.local_addr()?))?;
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(Duration::from_secs(10)).await;
            site.reader.end_idle_watches();
        }
    });
    axum::serve(listener, routes).await?;
    Ok(Exit::Success)
}

/// Refuses a page elsewhere whose name has been pointed at this machine. Any port will do, for a tunnel's sake.
async fn guard(request: Request, next: Next) -> Response {
    let host = request.headers().get(header::HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
    let name = host.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()).map_or(host, |(name, _)| name);
    if !["127.0.0.1", "localhost", "[::1]"].contains(&name) {
        return (StatusCode::FORBIDDEN, "This page is served to localhost only.\n").into_response();
    }
    (HEADERS, next.run(request).await).into_response()
}

async fn page(State(site): State<Arc<Site>>, uri: Uri) -> (StatusCode, Html<String>) {
    let address = Address::parse(uri.query().unwrap_or_default());
    let (status, content) = match content(&site, &address).await {
        Ok(content) => (StatusCode::OK, content),
        Err(error) => {
            let content = html! { h1 { "Nothing to show" } p.problem { (format!("{error:#}")) } };
            (StatusCode::SERVICE_UNAVAILABLE, content)
        }
    };
    (status, Html(parts::frame(&site.hub, &address, content).into_string()))
}

async fn content(Site { reader, namespace, .. }: &Site, address: &Address) -> Result<Markup> {
    let Some(name) = &address.placement else {
        return Ok(fleet_page::render(&Overview::read(reader, namespace.as_deref()).await?, address));
    };
    check_dns_subdomain(&name.name)
        .and(name.namespace().map_or(Ok(()), check_dns_label))
        .map_err(anyhow::Error::msg)?;
    let detail = Detail::read(reader, name).await?;
    let picks = detail.picks(reader, address.cluster.as_deref()).await;
    Ok(placement_page::render(&detail, &picks, address))
}
