//! Finding out how the member serves a kind.

use std::collections::HashMap;
use std::sync::Arc;

use fleetpost_core::manifest;
use fleetpost_core::member::live::Served;
use fleetpost_core::member::planner::{Kind, Observation, Resolution};
use fleetpost_core::member::refusal::{Class, Refusal};
use fleetpost_runtime::discovery::{ResolveError, ServedKind};
use fleetpost_runtime::watch::Config;
use futures::{Stream, StreamExt};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIGroup;
use kube::api::{ApiResource, GroupVersionKind};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::{Member, Request, escape};
use crate::raw::{self, built_in};

pub fn for_client(served: &Served) -> ServedKind {
    let Served { group, version, kind, plural, namespaced, has_status, watchable } = served.clone();
    let resource = ApiResource::from_gvk_with_plural(&GroupVersionKind { group, version, kind }, &plural);
    ServedKind { resource, namespaced, has_status, watchable }
}

impl Member {
    /// The group of every CRD that changes from now on.
    pub fn watch_definitions(&self) -> impl Stream<Item = String> + use<> {
        let definitions =
            raw::watch::<true>(self, &built_in::<CustomResourceDefinition>(false), None, Config::default());
        let changes = definitions.skip_while(|seen| std::future::ready(!matches!(seen, Observation::Listed)));
        changes.filter_map(async |seen| match seen {
            Observation::Present(crd) | Observation::Deleted(crd) => Some(crd.name.split_once('.')?.1.to_owned()),
            _ => None,
        })
    }

    /// Always asks the member. Calls made before any is polled share their requests.
    pub fn resolve(&self, kind: Kind) -> impl Future<Output = Result<Resolution, Refusal>> {
        self.discovery.invalidate(&kind.group);
        async move {
            if let Some(served) = self.served_in(&kind, &kind.version).await? {
                return Ok(Resolution::Served(served));
            }
            for version in self.versions(&kind.group).await?.iter().filter(|version| **version != kind.version) {
                if let Some(served) = self.served_in(&kind, version).await? {
                    return Ok(Resolution::Elsewhere(served));
                }
            }
            Ok(Resolution::Unknown)
        }
    }

    async fn served_in(&self, kind: &Kind, version: &str) -> Result<Option<Arc<Served>>, Refusal> {
        let found = match self.discovery.resolve(&kind.group, version, &kind.kind).await {
            Ok(found) => found,
            Err(ResolveError::UnknownKind { .. }) => return Ok(None),
            Err(error) => {
                // Only if the API server itself answers is this the kind's own fault.
                self.send(Request { url: "/version".into(), ..Request::default() }).await?;
                return Err(Refusal::new(Class::Transient, error.to_string()));
            }
        };
        let ServedKind {
            resource: ApiResource { group, version, kind, plural, .. },
            namespaced,
            has_status,
            watchable,
        } = ServedKind::clone(&found);
        let mut served = Served { group, version, kind, plural, namespaced, has_status, watchable };
        served.has_status =
            has_status || !manifest::is_built_in(&served.group) && self.schema_has_status(&served).await?;
        Ok(Some(Arc::new(served)))
    }

    async fn versions(&self, group: &str) -> Result<Vec<String>, Refusal> {
        if group.is_empty() {
            return Ok(vec!["v1".into()]);
        }
        if fleetpost_core::labels::check_dns_subdomain(group).is_err() {
            return Ok(Vec::new());
        }
        match self.get::<APIGroup>(Request { url: format!("/apis/{group}"), ..Request::default() }).await {
            Ok(group) => Ok(group.versions.into_iter().map(|served| served.version).collect()),
            Err(refusal) if refusal.class == Class::NoPath => Ok(Vec::new()),
            Err(refusal) => Err(refusal),
        }
    }

    /// A custom resource can have a status without a subresource for it, as Argo CD's Application does.
    async fn schema_has_status(&self, served: &Served) -> Result<bool, Refusal> {
        #[derive(Deserialize)]
        struct Definition {
            spec: Spec,
        }
        #[derive(Deserialize)]
        struct Spec {
            versions: Vec<Version>,
        }
        #[derive(Deserialize)]
        struct Version {
            name: String,
            #[serde(default)]
            schema: HashMap<String, Schema>,
        }
        #[derive(Deserialize)]
        struct Schema {
            #[serde(default)]
            properties: HashMap<String, IgnoredAny>,
        }

        let definitions = self.collection(&built_in::<CustomResourceDefinition>(false), None);
        let url = format!("{definitions}/{}.{}", escape(&served.plural), escape(&served.group));
        match self.get::<Definition>(Request { url, ..Request::default() }).await {
            Ok(definition) => {
                let versions = definition.spec.versions.iter().filter(|version| version.name == served.version);
                Ok(versions
                    .flat_map(|version| version.schema.values())
                    .any(|schema| schema.properties.contains_key("status")))
            }
            Err(refusal) if matches!(refusal.class, Class::NoObject | Class::Denied) => Ok(false),
            Err(refusal) => Err(refusal),
        }
    }
}
