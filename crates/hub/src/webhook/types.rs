//! What the hub's API server says of a type: its scope, its resource and its schema.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use fleetpost_core::admission::{OpenApi, Served, ServedType, Type};
use fleetpost_runtime::discovery::{Discovery, ResolveError};
use futures::future::try_join_all;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use parking_lot::Mutex;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::review::Refusal;

/// How long a schema is relied on to find nothing. One that finds a fault is always confirmed first.
const SCHEMA_AGE: Duration = Duration::from_secs(60);

pub struct Types {
    client: Client,
    discovery: Arc<Discovery>,
    /// By path under `/openapi/v3`.
    documents: Mutex<HashMap<String, Document>>,
}

#[derive(Clone)]
struct Document {
    /// With the hash of the content.
    url: String,
    confirmed: Instant,
    openapi: Arc<OpenApi>,
}

#[derive(Deserialize)]
struct Index {
    paths: BTreeMap<String, Link>,
}

#[derive(Deserialize)]
struct Link {
    #[serde(rename = "serverRelativeURL")]
    url: String,
}

impl Types {
    pub fn new(client: Client, discovery: Arc<Discovery>) -> Self {
        Self { client, discovery, documents: Mutex::default() }
    }

    /// `afresh` overrules what is remembered, since a CRD may have been replaced.
    pub async fn served(&self, types: &BTreeSet<Type>, afresh: bool) -> Result<Served, Refusal> {
        if afresh {
            types.iter().for_each(|type_| self.discovery.invalidate(&type_.group));
        }
        let resolve = async |type_: &Type| match self.discovery.resolve(&type_.group, &type_.version, &type_.kind).await
        {
            Ok(kind) => {
                let served =
                    ServedType { plural: kind.resource.plural.clone(), namespaced: kind.namespaced, openapi: None };
                Ok(Some((type_.clone(), served)))
            }
            Err(ResolveError::UnknownKind { .. }) => Ok(None),
            Err(error) => Err(error),
        };
        let pending: Vec<_> = types.iter().map(resolve).collect();
        Ok(try_join_all(pending).await?.into_iter().flatten().collect())
    }

    /// Adds the types that discovery does not show yet, because their CRD was created a moment ago.
    pub async fn add_newly_defined(&self, types: &BTreeSet<Type>, served: &mut Served) -> kube::Result<()> {
        let missing: Vec<_> = types.iter().filter(|type_| !served.contains_key(type_)).collect();
        if missing.is_empty() {
            return Ok(());
        }
        let definitions = Api::<CustomResourceDefinition>::all(self.client.clone());
        for name in definitions.list_metadata(&ListParams::default()).await?.into_iter().map(|found| found.name_any()) {
            let group = name.split_once('.').map_or("", |(_, group)| group);
            if missing.iter().any(|type_| type_.group == group)
                && let Some(CustomResourceDefinition { spec, .. }) = definitions.get_opt(&name).await?
            {
                for version in spec.versions.into_iter().filter(|version| version.served) {
                    let type_ = Type { group: group.to_owned(), version: version.name, kind: spec.names.kind.clone() };
                    let (plural, namespaced) = (spec.names.plural.clone(), spec.scope == "Namespaced");
                    served.entry(type_).or_insert(ServedType { plural, namespaced, openapi: None });
                }
            }
        }
        Ok(())
    }

    pub async fn add_schemas(&self, served: &mut Served, afresh: bool) -> kube::Result<()> {
        let mut index: Option<Index> = None;
        for (type_, served) in served {
            let path = match type_.group.as_str() {
                "" => format!("api/{}", type_.version),
                group => format!("apis/{group}/{}", type_.version),
            };
            let known = self.documents.lock().get(&path).cloned();
            let usable = |known: &&Document| known.confirmed.elapsed() < SCHEMA_AGE && known.openapi.describes(type_);
            if let Some(known) = known.as_ref().filter(usable).filter(|_| !afresh) {
                served.openapi = Some(known.openapi.clone());
                continue;
            }
            let index = match &mut index {
                Some(index) => index,
                empty => empty.insert(self.get("/openapi/v3").await?),
            };
            // An aggregated API need not publish one.
            let Some(Link { url }) = index.paths.get(&path) else { continue };
            let openapi = match known.filter(|known| known.url == *url) {
                Some(known) => known.openapi,
                None => Arc::new(self.get(&format!("/openapi/v3/{path}")).await?),
            };
            served.openapi = Some(openapi.clone());
            self.documents.lock().insert(path, Document { url: url.clone(), confirmed: Instant::now(), openapi });
        }
        Ok(())
    }

    async fn get<T: DeserializeOwned>(&self, path: &str) -> kube::Result<T> {
        self.client.request(http::Request::get(path).body(Vec::new()).map_err(kube::Error::HttpError)?).await
    }
}
