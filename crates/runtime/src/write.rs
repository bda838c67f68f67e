//! Writes to objects of our own kinds. Each carries a resource version or a UID, so a stale writer changes nothing.

use fleetpost_api::ObjectMeta;
use fleetpost_api::kinds::{FLEETPOST_GROUP, FleetObject};
use kube::Client;
use kube::api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::client::{api, status_code};

/// Creates the object, or replaces it if it has a resource version.
pub async fn save<K: FleetObject>(client: &Client, object: &K) -> kube::Result<K> {
    let metadata = object.meta();
    let api = api::<K>(client, metadata.namespace.as_deref());
    match (&metadata.resource_version, &metadata.name) {
        (Some(_), Some(name)) => api.replace(name, &PostParams::default(), object).await,
        _ => api.create(&PostParams::default(), object).await,
    }
}

/// Replaces the status without sending the rest of the object.
pub async fn save_status<K: FleetObject>(
    client: &Client,
    metadata: &ObjectMeta,
    status: &impl Serialize,
) -> kube::Result<K> {
    let namespace = metadata.namespace.as_deref();
    let name = metadata.name.as_deref().unwrap_or_default();
    let kind = K::kind_in(namespace);
    let api = api::<K>(client, namespace);
    // A replacement is cheapest, but one that leaves out the spec makes the API server forget who applied it, and a
    // field that they then drop would stay. Nobody applies the spec of a Delivery or a MemberReport.
    if kind.group == FLEETPOST_GROUP {
        let metadata = json!({"name": name, "resourceVersion": metadata.resource_version, "uid": metadata.uid});
        let body = json!({"apiVersion": kind.api_version(), "kind": kind.name, "metadata": metadata, "status": status});
        return api.replace_subresource("status", name, &PostParams::default(), &body).await;
    }
    let operations = json!([
        {"op": "replace", "path": "/metadata/resourceVersion", "value": metadata.resource_version},
        {"op": "add", "path": "/status", "value": status},
    ]);
    let patch = Patch::<()>::Json(serde_json::from_value(operations).map_err(kube::Error::SerdeError)?);
    api.patch_status(name, &PatchParams::default(), &patch).await
}

/// Deletes exactly the object that `metadata` describes. One that has already gone is a success.
pub async fn delete<K>(api: &kube::Api<K>, metadata: &ObjectMeta) -> kube::Result<()>
where
    K: Clone + std::fmt::Debug + DeserializeOwned,
{
    let preconditions =
        Preconditions { uid: metadata.uid.clone(), resource_version: metadata.resource_version.clone() };
    let params = DeleteParams::background().preconditions(preconditions);
    match api.delete(metadata.name.as_deref().unwrap_or_default(), &params).await {
        Err(error) if status_code(&error) != Some(404) => Err(error),
        _ => Ok(()),
    }
}
