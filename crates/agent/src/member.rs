//! Requests to the member cluster.

mod actions;
mod diagnose;
mod kinds;
mod survey;

use std::time::Duration;

use fleetpost_api::reference::Name;
use fleetpost_core::member::PLACED_LABEL;
use fleetpost_core::member::live::Served;
use fleetpost_core::member::planner::{Observation, Watch};
use fleetpost_core::member::refusal::{Class, Refusal};
use fleetpost_runtime::client::describe;
use fleetpost_runtime::discovery::{Discovery, ServedKind};
use fleetpost_runtime::watch::Config;
use futures::stream::BoxStream;
use http::{Method, StatusCode, header};
use kube::Client;
use kube::api::DynamicObject;
use kube::core::Status;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::raw;
use crate::sentinel::Sentinel;

/// The client's own deadlines let an answer trickle for ever.
const DEADLINE: Duration = Duration::from_secs(60);
const JSON: &str = "application/json";

pub struct Member {
    pub client: Client,
    pub sentinel: Sentinel,
    discovery: Discovery,
}

#[derive(Default)]
struct Request<'a> {
    method: Method,
    url: String,
    /// The ServiceAccount to impersonate.
    account: Option<&'a Name>,
    accept: Option<&'static str>,
    /// With its content type.
    body: Option<(&'static str, &'a Value)>,
    /// Whether a refusal may quote a Secret.
    is_secret: bool,
}

/// Users' text as one segment of a path, or one value in a query.
fn escape(text: &str) -> impl std::fmt::Display {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b':');
    utf8_percent_encode(text, RESERVED)
}

fn unreachable(error: &(dyn std::error::Error + 'static)) -> Refusal {
    Refusal::new(Class::Unreachable, format!("the member's API server does not answer: {}", describe(error)))
}

impl Member {
    pub fn new(client: Client) -> Self {
        Self { discovery: Discovery::new(client.clone()), client, sentinel: Sentinel::default() }
    }

    pub fn watch(&self, watch: &Watch) -> BoxStream<'static, Observation> {
        let kind = kinds::for_client(watch.served());
        match watch {
            Watch::Placed(_) => raw::watch::<false>(self, &kind, None, Config::default().labels(PLACED_LABEL)),
            Watch::Unlabelled(_, namespace) => raw::watch::<true>(self, &kind, namespace.as_deref(), Config::default()),
        }
    }

    fn collection(&self, kind: &ServedKind, namespace: Option<&str>) -> String {
        kind.api::<DynamicObject>(&self.client, namespace).resource_url().to_owned()
    }

    fn url(&self, served: &Served, namespace: Option<&str>, name: &str) -> String {
        format!("{}/{}", self.collection(&kinds::for_client(served), namespace), escape(name))
    }

    async fn send(&self, request: Request<'_>) -> Result<(StatusCode, String), Refusal> {
        let Request { method, url, account, accept, body, is_secret } = request;
        let mut head = http::Request::builder().method(method).uri(url).header(header::ACCEPT, accept.unwrap_or(JSON));
        if let Some(Name { namespace, name }) = account {
            let namespace = namespace.as_deref().unwrap_or(fleetpost_api::names::SYSTEM_NAMESPACE);
            head = head.header("Impersonate-User", format!("system:serviceaccount:{namespace}:{name}"));
        }
        let request = match body {
            Some((content_type, body)) => {
                head.header(header::CONTENT_TYPE, content_type).body(body.to_string().into_bytes().into())
            }
            None => head.body(kube::client::Body::empty()),
        };
        let request =
            request.map_err(|error| Refusal::new(Class::Denied, format!("no request can be made: {error}")))?;
        let exchange = async {
            let response = self.client.send(request).await?;
            Ok::<_, kube::Error>((response.status(), response.into_body().collect_bytes().await?))
        };
        let answer = tokio::time::timeout(DEADLINE, exchange).await.map_err(|error| unreachable(&error))?;
        let (code, bytes) = answer.map_err(|error| unreachable(&error))?;
        let text = String::from_utf8_lossy(&bytes).into_owned();
        if code.is_success() {
            return Ok((code, text));
        }
        let status =
            serde_json::from_str(&text).unwrap_or_else(|_| Status::failure(text.trim(), "")).with_code(code.as_u16());
        Err(Refusal::of(&status, is_secret))
    }

    async fn get<T: DeserializeOwned>(&self, request: Request<'_>) -> Result<T, Refusal> {
        let (_, text) = self.send(request).await?;
        serde_json::from_str(&text).map_err(|_| Refusal::new(Class::Denied, "the member's answer cannot be decoded"))
    }
}
