//! What joining puts on a member, and leaving takes off it.

use anyhow::{Context, Result};
use fleetpost_api::names::SYSTEM_NAMESPACE;
use fleetpost_runtime::client::describe;
use fleetpost_runtime::write;
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};

use crate::credential::{self, FIRST_SECRET, RENEWED_SECRET};

const AGENT: &str = "fleetpost-agent";
const MANAGER: &str = "fleetpost-join";

#[derive(Clone, Copy, PartialEq)]
pub enum Installer {
    Nobody,
    Join,
    /// Helm, kubectl or a GitOps tool, whose work is not ours to change.
    Another,
}

pub async fn installer(member: &Client) -> Result<Installer> {
    let deployment = Api::<Deployment>::namespaced(member.clone(), SYSTEM_NAMESPACE).get_opt(AGENT).await?;
    let daemons = Api::<DaemonSet>::namespaced(member.clone(), SYSTEM_NAMESPACE).get_opt(AGENT).await?;
    Ok(match (deployment, daemons) {
        (None, None) => Installer::Nobody,
        (Some(deployment), None) if is_ours(&deployment) => Installer::Join,
        _ => Installer::Another,
    })
}

fn is_ours(object: &impl ResourceExt) -> bool {
    object.managed_fields().iter().any(|entry| entry.manager.as_deref() == Some(MANAGER))
}

pub fn namespace() -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": SYSTEM_NAMESPACE}})
}

/// The agent's chart with its default values. The Deployment is last, so that it stands for the whole.
pub fn agent(image: Option<&str>) -> Result<Vec<Value>> {
    let repository = option_env!("FLEETPOST_IMAGE_REPOSITORY").unwrap_or("fleetpost");
    let image = image.map_or_else(|| format!("{repository}:{}", env!("CARGO_PKG_VERSION")), str::to_owned);
    let documents = fleetpost_core::yaml::read("agent.yaml", include_bytes!("agent.yaml"))?;
    let mut objects: Vec<Value> = documents.into_iter().map(|document| document.object).collect();
    objects.sort_by_key(|object| object["kind"] == "Deployment");
    if let Some(deployment) = objects.last_mut() {
        deployment["spec"]["template"]["spec"]["containers"][0]["image"] = image.into();
    }
    Ok(objects)
}

fn locate(client: &Client, object: &Value) -> Result<(Api<DynamicObject>, String)> {
    let object: DynamicObject = serde_json::from_value(object.clone())?;
    let kind = ApiResource::from_gvk(&GroupVersionKind::try_from(object.types.as_ref().context("no kind")?)?);
    Ok((fleetpost_runtime::client::scoped(client, object.metadata.namespace.as_deref(), &kind), object.name_any()))
}

pub async fn apply(client: &Client, objects: &[Value]) -> Result<()> {
    for object in objects {
        let (api, name) = locate(client, object)?;
        let applied = api.patch(&name, &PatchParams::apply(MANAGER).force(), &Patch::Apply(object)).await;
        applied.map_err(|error| anyhow::anyhow!("applying the {} {name}: {}", object["kind"], describe(&error)))?;
    }
    Ok(())
}

/// Deletes the credentials, and whatever of the agent a join installed. The inventory stays, for a later join.
pub async fn remove(member: &Client) -> Result<()> {
    let credentials = [RENEWED_SECRET, FIRST_SECRET].map(|name| credential::secret(name, &[]));
    for object in agent(None)?.iter().rev().chain(&credentials) {
        let (api, name) = locate(member, object)?;
        if let Some(mut live) = api.get_opt(&name).await?.filter(|live| object["kind"] == "Secret" || is_ours(live)) {
            live.metadata.resource_version = None;
            write::delete(&api, &live.metadata).await?;
        }
    }
    Ok(())
}
