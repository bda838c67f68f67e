//! The administrator's limits on the ResourcePlacements of a hub namespace.

use std::collections::BTreeMap;

use fleetpost_api::names::annotation::{CLUSTER_SELECTOR, SERVICE_ACCOUNT};
use fleetpost_api::{LabelSelector, ObjectMeta};

use crate::labels;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Limits {
    pub service_account: Option<String>,
    pub cluster_selector: Option<LabelSelector>,
}

impl Limits {
    /// Reads a Namespace's annotations. An error must stop its placements: it does not mean that there is no limit.
    pub fn of(namespace: &ObjectMeta) -> Result<Self, String> {
        let annotation = |key: &str| namespace.annotations.as_ref()?.get(key).map(|value| value.trim());
        let name = namespace.name.as_deref().unwrap_or_default();
        let invalid = |key, cause| format!("the annotation {key} of the namespace {name} is invalid: {cause}");
        let service_account = annotation(SERVICE_ACCOUNT);
        let checked = service_account.map_or(Ok(()), labels::check_dns_subdomain);
        checked.map_err(|cause| invalid(SERVICE_ACCOUNT, cause))?;
        let cluster_selector = annotation(CLUSTER_SELECTOR).map(labels::parse).transpose();
        Ok(Self {
            service_account: service_account.map(str::to_owned),
            cluster_selector: cluster_selector.map_err(|cause| invalid(CLUSTER_SELECTOR, cause))?,
        })
    }

    /// The account that a placement applies as, given its own `spec.serviceAccountName`.
    pub fn account<'a>(&'a self, asked: Option<&'a str>) -> Result<Option<&'a str>, String> {
        match (self.service_account.as_deref(), asked) {
            (Some(set), Some(asked)) if set != asked => Err(format!(
                "spec.serviceAccountName: the namespace's annotation {SERVICE_ACCOUNT} allows only {set}, not {asked}"
            )),
            (set, asked) => Ok(set.or(asked)),
        }
    }

    /// Checks a cluster that a PickFixed placement names.
    pub fn check_cluster(&self, name: &str, cluster_labels: &BTreeMap<String, String>) -> Result<(), String> {
        match self.cluster_selector.as_ref().is_none_or(|selector| labels::matches(selector, cluster_labels)) {
            true => Ok(()),
            false => Err(format!("spec.policy.clusterNames: {name} is outside the namespace's {CLUSTER_SELECTOR}")),
        }
    }
}
