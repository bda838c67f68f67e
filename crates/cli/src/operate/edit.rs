//! The edits that commands make to hub objects.

use anyhow::Result;
use fleetpost_api::kinds::FleetObject;
use fleetpost_api::reference::Name;
use fleetpost_runtime::client::{api, status_code};
use kube::Client;
use kube::api::{Patch, PatchParams};
use serde_json::Value;

use crate::fleet::refusal;

fn own_edit() -> PatchParams {
    PatchParams { field_manager: Some("fleetpost-cli".to_owned()), ..PatchParams::default() }
}

pub async fn merge<K: FleetObject>(client: &Client, name: &Name, changes: &Value) -> Result<K> {
    try_merge(client, name, changes).await.map_err(|error| refusal::explain::<K>(name, error))
}

/// For a caller that tells one failure from another.
pub async fn try_merge<K: FleetObject>(client: &Client, name: &Name, changes: &Value) -> kube::Result<K> {
    api::<K>(client, name.namespace()).patch(&name.name, &own_edit(), &Patch::Merge(changes)).await
}

/// Merges in the changes that `edit` works out from the object, afresh if someone else has changed it meanwhile.
/// Changes to `status` go to that subresource.
pub async fn amend<K: FleetObject>(client: &Client, name: &Name, edit: impl Fn(&K) -> Value) -> Result<K> {
    let (api, explain) = (api::<K>(client, name.namespace()), |error| refusal::explain::<K>(name, error));
    loop {
        let object = api.get(&name.name).await.map_err(explain)?;
        let mut changes = edit(&object);
        changes["metadata"]["resourceVersion"] = object.meta().resource_version.clone().into();
        let result = match changes.get("status") {
            Some(_) => api.patch_status(&name.name, &own_edit(), &Patch::Merge(&changes)).await,
            None => try_merge(client, name, &changes).await,
        };
        if result.as_ref().err().and_then(status_code) != Some(409) {
            return result.map_err(explain);
        }
    }
}
