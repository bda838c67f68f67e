//! Requests on objects of any kind, named the way kubectl names them.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use http::header::{CONTENT_TYPE, WARNING};
use hyper_util::rt::TokioExecutor;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use parking_lot::RwLock;
use serde_json::Value;

const TIMEOUT: Duration = Duration::from_secs(120);

/// A client for the text of a kubeconfig. It never retries.
pub async fn client(kubeconfig: &str) -> Result<Client> {
    let mut config =
        Config::from_custom_kubeconfig(Kubeconfig::from_yaml(kubeconfig)?, &KubeConfigOptions::default()).await?;
    config.proxy_url = None;
    fleetpost_runtime::client::connect(config, "sandbox")
}

/// The status and body of a plain HTTP GET.
pub async fn http_get(address: SocketAddr, path: &str) -> Result<(u16, String)> {
    let http = hyper_util::client::legacy::Client::builder(TokioExecutor::new()).build_http();
    let request = http::Request::get(format!("http://{address}{path}")).body(Vec::new().into())?;
    let (head, body) = exchange(&Client::new(http, "default"), request).await?;
    Ok((head.status.as_u16(), body))
}

async fn exchange(
    client: &Client,
    request: http::Request<kube::client::Body>,
) -> Result<(http::response::Parts, String)> {
    let exchange = async {
        let (head, body) = client.send(request).await?.into_parts();
        Ok((head, String::from_utf8(body.collect_bytes().await?.into())?))
    };
    tokio::time::timeout(TIMEOUT, exchange).await.context("no answer")?
}

#[derive(Debug)]
pub struct Reply {
    /// A body that is not JSON is a string.
    pub body: Value,
    pub warnings: Vec<String>,
}

/// An API server's answer other than success.
#[derive(Debug, thiserror::Error)]
#[error("{message} ({code})")]
pub struct Refusal {
    pub code: u16,
    pub message: String,
}

#[derive(Clone)]
struct Kind {
    group: String,
    api_version: String,
    /// The kind, the plural and the short names, in lower case.
    names: Vec<String>,
    plural: String,
    namespaced: bool,
}

impl Kind {
    fn path(&self, namespace: Option<&str>) -> String {
        let root = if self.group.is_empty() { "api" } else { "apis" };
        match namespace.filter(|_| self.namespaced) {
            Some(namespace) => format!("/{root}/{}/namespaces/{namespace}/{}", self.api_version, self.plural),
            None => format!("/{root}/{}/{}", self.api_version, self.plural),
        }
    }
}

/// One user's access to one cluster.
///
/// A `kind` argument is a kind, a plural or a short name, in any case, with `.group` after it if that is needed. A
/// `name` argument is `namespace/name` for a namespaced object.
#[derive(Clone)]
pub struct Rest {
    client: Client,
    kinds: Arc<RwLock<Vec<Kind>>>,
    headers: Vec<(&'static str, String)>,
}

impl Rest {
    pub async fn connect(kubeconfig: &str) -> Result<Self> {
        Ok(Self { client: client(kubeconfig).await?, kinds: Arc::default(), headers: Vec::new() })
    }

    pub fn client(&self) -> Client {
        self.client.clone()
    }

    pub fn impersonating(&self, user: &str, groups: &[&str]) -> Self {
        let groups = groups.iter().map(|group| ("Impersonate-Group", (*group).to_owned()));
        Self { headers: groups.chain([("Impersonate-User", user.to_owned())]).collect(), ..self.clone() }
    }

    /// Any request. An answer other than success is a [`Refusal`].
    pub async fn send(&self, method: &str, path: &str, content_type: &str, body: Vec<u8>) -> Result<Reply> {
        let mut request = http::Request::builder().method(method).uri(path).header(CONTENT_TYPE, content_type);
        for (name, value) in &self.headers {
            request = request.header(*name, value);
        }
        let (head, text) = exchange(&self.client, request.body(body.into())?).await?;
        let body = serde_json::from_str(&text).unwrap_or(Value::String(text));
        if !head.status.is_success() {
            let message = body["message"].as_str().map_or_else(|| body.to_string(), str::to_owned);
            return Err(Refusal { code: head.status.as_u16(), message }.into());
        }
        let warnings = head.headers.get_all(WARNING).iter().map(|header| warning_text(header.as_bytes())).collect();
        Ok(Reply { body, warnings })
    }

    /// A request with a JSON body, or with none if that is null. `PATCH` is a merge patch.
    pub async fn request(&self, method: &str, path: &str, body: &Value) -> Result<Value> {
        let content_type = if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
        let body = if body.is_null() { Vec::new() } else { serde_json::to_vec(body)? };
        Ok(self.send(method, path, content_type, body).await?.body)
    }

    /// Forced server-side apply. An object that needs a namespace and names none goes in `namespace`.
    pub async fn apply_as(&self, manager: &str, namespace: &str, object: &Value) -> Result<Reply> {
        let name = object["metadata"]["name"].as_str().context("the object has no name")?;
        let collection = self.collection_of(namespace, object).await?;
        let path = format!("{collection}/{name}?fieldManager={manager}&force=true&fieldValidation=Strict");
        self.send("PATCH", &path, "application/apply-patch+yaml", serde_json::to_vec(object)?).await
    }

    pub async fn apply(&self, object: &Value) -> Result<Value> {
        Ok(self.apply_as("sandbox", "default", object).await?.body)
    }

    /// Null if there is no such object.
    pub async fn get(&self, kind: &str, name: &str) -> Result<Value> {
        null_if_absent(self.request("GET", &self.path(kind, name).await?, &Value::Null).await)
    }

    /// In every namespace if `namespace` is empty.
    pub async fn list(&self, kind: &str, namespace: &str, label_selector: &str) -> Result<Vec<Value>> {
        let path = self.named(kind).await?.path(Some(namespace).filter(|namespace| !namespace.is_empty()));
        let request = kube::core::Request::new(path).list(&kube::api::ListParams::default().labels(label_selector))?;
        let mut list = self.request("GET", &request.uri().to_string(), &Value::Null).await?;
        Ok(serde_json::from_value(list["items"].take())?)
    }

    /// A merge patch.
    pub async fn patch(&self, kind: &str, name: &str, patch: &Value) -> Result<Value> {
        self.request("PATCH", &self.path(kind, name).await?, patch).await
    }

    /// Starts the deletion. An object that is already gone is no error.
    pub async fn delete(&self, kind: &str, name: &str) -> Result<()> {
        let path = format!("{}?propagationPolicy=Background", self.path(kind, name).await?);
        null_if_absent(self.request("DELETE", &path, &Value::Null).await).map(drop)
    }

    /// The URL path of an object.
    pub async fn path(&self, kind: &str, name: &str) -> Result<String> {
        let found = self.named(kind).await?;
        match (found.namespaced, name.split_once('/')) {
            (true, Some((namespace, name))) => Ok(format!("{}/{name}", found.path(Some(namespace)))),
            (false, None) => Ok(format!("{}/{name}", found.path(None))),
            (true, None) => Err(anyhow!("{kind} is namespaced: write NAMESPACE/{name}")),
            (false, Some(_)) => Err(anyhow!("{kind} is not namespaced, but {name} names a namespace")),
        }
    }

    /// The URL path of the collection that an object belongs in.
    pub async fn collection_of(&self, namespace: &str, object: &Value) -> Result<String> {
        let kind = object["kind"].as_str().context("the object has no kind")?.to_lowercase();
        let api_version = object["apiVersion"].as_str().context("the object has no apiVersion")?;
        let found = self.find(|found| found.api_version == api_version && found.names.contains(&kind)).await?;
        let found = found.with_context(|| format!("the cluster serves no {kind} in {api_version}"))?;
        Ok(found.path(object["metadata"]["namespace"].as_str().or(Some(namespace))))
    }

    async fn named(&self, kind: &str) -> Result<Kind> {
        let lower = kind.to_lowercase();
        let (name, group) = lower.split_once('.').map_or((&*lower, None), |(name, group)| (name, Some(group)));
        let fits = |found: &Kind| found.names.iter().any(|n| n == name) && group.is_none_or(|g| g == found.group);
        self.find(fits).await?.with_context(|| format!("the cluster serves no {kind}"))
    }

    async fn find(&self, fits: impl Fn(&Kind) -> bool) -> Result<Option<Kind>> {
        let known = || self.kinds.read().iter().find(|kind| fits(kind)).cloned();
        if let Some(kind) = known() {
            return Ok(Some(kind));
        }
        self.discover().await?;
        Ok(known())
    }

    async fn discover(&self) -> Result<()> {
        let core = self.client.list_core_api_versions_aggregated().await?;
        let groups = self.client.list_api_groups_aggregated().await?;
        let mut kinds = Vec::new();
        for discovered in core.items.into_iter().chain(groups.items) {
            let group = discovered.metadata.and_then(|metadata| metadata.name).unwrap_or_default();
            for version in discovered.versions {
                let api_version = format!("{group}/{}", version.version.unwrap_or_default());
                kinds.extend(version.resources.into_iter().filter_map(|resource| {
                    let (kind, plural) = (resource.response_kind?.kind?.to_lowercase(), resource.resource?);
                    Some(Kind {
                        group: group.clone(),
                        api_version: api_version.trim_start_matches('/').to_owned(),
                        names: [kind, plural.clone()].into_iter().chain(resource.short_names).collect(),
                        plural,
                        namespaced: resource.scope? == "Namespaced",
                    })
                }));
            }
        }
        *self.kinds.write() = kinds;
        Ok(())
    }
}

fn null_if_absent(result: Result<Value>) -> Result<Value> {
    match result {
        Err(error) if error.downcast_ref::<Refusal>().is_some_and(|refusal| refusal.code == 404) => Ok(Value::Null),
        other => other,
    }
}

/// A `Warning` header is `299 - "text"`.
fn warning_text(header: &[u8]) -> String {
    let header = String::from_utf8_lossy(header);
    serde_json::from_str(header.trim_start_matches("299 - ")).unwrap_or_else(|_| header.into_owned())
}
