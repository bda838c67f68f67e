//! Errors about an object that the user has named, who may have meant its namespaced twin.

use anyhow::{Error, anyhow};
use fleetpost_api::kinds::{CLUSTER_APPROVAL, CLUSTER_PLACEMENT, FleetObject};
use fleetpost_api::reference::Name;
use fleetpost_runtime::client::{describe, status_code};

fn hint<K: FleetObject>(name: &Name) -> String {
    match K::kind_in(name.namespace()) {
        kind if *kind == CLUSTER_PLACEMENT => format!("; for a ResourcePlacement, write rp/{name} or add -n NAMESPACE"),
        kind if *kind == CLUSTER_APPROVAL => format!("; for an ApprovalRequest, write areq {name}"),
        _ => String::new(),
    }
}

pub fn missing<K: FleetObject>(name: &Name) -> Error {
    anyhow!("there is no {} {name}{}", K::kind_in(name.namespace()).name, hint::<K>(name))
}

/// Adds the hint if RBAC refused. That goes by its words, since a failed watch keeps no code and a webhook shares it.
pub fn hinted<K: FleetObject>(name: &Name, error: Error) -> Error {
    let cause = describe(error.as_ref());
    if cause.contains("is forbidden: User") { anyhow!("{cause}{}", hint::<K>(name)) } else { error }
}

pub fn explain<K: FleetObject>(name: &Name, error: kube::Error) -> Error {
    if status_code(&error) == Some(404) { missing::<K>(name) } else { hinted::<K>(name, error.into()) }
}
