//! Kind resolution: the one place that turns a kind and a namespace into a client.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Instant;

pub use fleetpost_api::discovery::ResolveError;
use fleetpost_api::reference::ResourceId;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIResourceList;
use kube::api::ApiResource;
use kube::core::{DynamicResourceScope, GroupVersion, GroupVersionKind};
use kube::{Api, Client, Resource};
use parking_lot::Mutex;

use crate::client::{describe, scoped, status_code};

/// A kind as one cluster serves it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ServedKind {
    pub resource: ApiResource,
    pub namespaced: bool,
    /// Whether it has a status subresource.
    pub has_status: bool,
    /// Whether it can be listed and watched.
    pub watchable: bool,
}

impl ServedKind {
    /// The client for this kind. The namespace counts only if the kind is namespaced; none then means all of them.
    pub fn api<K>(&self, client: &Client, namespace: Option<&str>) -> Api<K>
    where
        K: Resource<DynamicType = ApiResource, Scope = DynamicResourceScope>,
    {
        scoped(client, namespace.filter(|_| self.namespaced), &self.resource)
    }
}

/// Everything that a cluster serves, each kind in its preferred version.
#[derive(Debug, Default)]
pub struct Catalogue {
    pub kinds: Vec<ServedKind>,
    /// API versions whose server does not answer, so that their kinds may be missing.
    pub broken: Vec<String>,
}

/// Discovers one API version at a time, so that a broken aggregated API affects only its own kinds.
pub struct Discovery {
    client: Client,
    versions: Mutex<HashMap<GroupVersion, Arc<tokio::sync::Mutex<Option<Fetched>>>>>,
}

struct Fetched {
    started: Instant,
    kinds: Result<Vec<Arc<ServedKind>>, String>,
}

/// Users can name any number of API versions that do not exist.
const MOST_REMEMBERED_VERSIONS: usize = 2000;

impl Discovery {
    pub fn new(client: Client) -> Self {
        Self { client, versions: Mutex::default() }
    }

    pub async fn resolve_object(&self, object: &ResourceId) -> Result<Arc<ServedKind>, ResolveError> {
        self.resolve(&object.group, &object.version, &object.kind).await
    }

    /// Answers a hit from memory. A miss asks the cluster again; concurrent misses share the request.
    pub async fn resolve(&self, group: &str, version: &str, kind: &str) -> Result<Arc<ServedKind>, ResolveError> {
        let asked = Instant::now();
        let version = GroupVersion::gv(group, version);
        let unknown = || ResolveError::UnknownKind { api_version: version.api_version(), kind: kind.to_owned() };
        if !is_path_safe(&version) {
            return Err(unknown());
        }
        let slot = {
            let mut versions = self.versions.lock();
            if versions.len() > MOST_REMEMBERED_VERSIONS {
                versions.clear();
            }
            versions.entry(version.clone()).or_default().clone()
        };
        let mut slot = slot.lock().await;
        let find =
            |fetched: &Fetched| fetched.kinds.iter().flatten().find(|served| served.resource.kind == kind).cloned();
        let fetched = match slot.take() {
            Some(fetched) if fetched.started >= asked || find(&fetched).is_some() => fetched,
            _ => Fetched { started: Instant::now(), kinds: self.fetch(&version).await },
        };
        let fetched = slot.insert(fetched);
        match &fetched.kinds {
            Ok(_) => find(fetched).ok_or_else(unknown),
            Err(cause) => Err(ResolveError::Unavailable { api_version: version.api_version(), cause: cause.clone() }),
        }
    }

    /// Forgets a group. Call it after a 404 on a path that discovery gave, or when one of the group's CRDs changes.
    pub fn invalidate(&self, group: &str) {
        self.versions.lock().retain(|version, _| version.group != group);
    }

    /// Asks the cluster for everything that it serves, in two requests.
    pub async fn catalogue(&self) -> kube::Result<Catalogue> {
        let (core, named) = futures::try_join!(
            self.client.list_core_api_versions_aggregated(),
            self.client.list_api_groups_aggregated()
        )?;
        let mut catalogue = Catalogue::default();
        for group in core.items.into_iter().chain(named.items) {
            let name = group.metadata.and_then(|metadata| metadata.name).unwrap_or_default();
            let mut seen = HashSet::new();
            // Versions come in order of preference.
            for served in group.versions {
                let version = GroupVersion::gv(&name, &served.version.unwrap_or_default());
                if served.freshness.as_deref() == Some("Stale") {
                    catalogue.broken.push(version.api_version());
                    continue;
                }
                for resource in served.resources {
                    let (Some(plural), Some(kind)) =
                        (resource.resource, resource.response_kind.and_then(|gvk| gvk.kind))
                    else {
                        continue;
                    };
                    if seen.insert(plural.clone()) {
                        catalogue.kinds.push(ServedKind {
                            resource: api_resource(&version, &kind, &plural),
                            namespaced: resource.scope.as_deref() == Some("Namespaced"),
                            has_status: resource
                                .subresources
                                .iter()
                                .any(|sub| sub.subresource.as_deref() == Some("status")),
                            watchable: is_watchable(&resource.verbs),
                        });
                    }
                }
            }
        }
        Ok(catalogue)
    }

    async fn fetch(&self, version: &GroupVersion) -> Result<Vec<Arc<ServedKind>>, String> {
        let list = match version.group.as_str() {
            "" => self.client.list_core_api_resources(&version.version).await,
            _ => self.client.list_api_group_resources(&version.api_version()).await,
        };
        match list {
            Ok(list) => Ok(served_kinds(version, &list)),
            Err(error) if status_code(&error) == Some(404) => Ok(Vec::new()),
            Err(error) => Err(describe(&error)),
        }
    }
}

fn served_kinds(version: &GroupVersion, list: &APIResourceList) -> Vec<Arc<ServedKind>> {
    let resources = list.resources.iter().filter(|resource| !resource.name.contains('/'));
    resources
        .map(|resource| {
            let status = format!("{}/status", resource.name);
            Arc::new(ServedKind {
                resource: api_resource(version, &resource.kind, &resource.name),
                namespaced: resource.namespaced,
                has_status: list.resources.iter().any(|other| other.name == status),
                watchable: is_watchable(&resource.verbs),
            })
        })
        .collect()
}

fn api_resource(version: &GroupVersion, kind: &str, plural: &str) -> ApiResource {
    ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(&version.group, &version.version, kind), plural)
}

fn is_watchable(verbs: &[String]) -> bool {
    ["list", "watch"].iter().all(|needed| verbs.iter().any(|verb| verb == needed))
}

/// An apiVersion is users' text, and goes into a URL.
fn is_path_safe(version: &GroupVersion) -> bool {
    let is_label =
        |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
    is_label(&version.version) && (version.group.is_empty() || version.group.split('.').all(is_label))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_plain_api_versions_reach_a_url() {
        let cases = [
            ("", "v1", true),
            ("apps", "v1beta1", true),
            ("cert-manager.io", "v1", true),
            ("", "", false),
            ("..", "v1", false),
            ("apps", "v1/deployments", false),
            ("apps", "v1?watch=1", false),
            ("a b", "v1", false),
        ];
        for (group, version, safe) in cases {
            assert_eq!(is_path_safe(&GroupVersion::gv(group, version)), safe, "{group}/{version}");
        }
    }
}
