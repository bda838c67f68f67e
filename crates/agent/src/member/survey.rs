//! Looking for anyone else's objects in a Namespace or of a CRD, before it is deleted.

use fleetpost_api::ObjectMeta;
use fleetpost_api::reference::Name;
use fleetpost_core::member::health::Health;
use fleetpost_core::member::live::{Live, Served};
use fleetpost_core::member::occupants::{Census, is_incidental};
use fleetpost_core::member::planner::Target;
use fleetpost_core::member::refusal::{Class, Refusal};
use fleetpost_core::text;
use fleetpost_runtime::discovery::ServedKind;
use futures::{StreamExt, TryStreamExt};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ListMeta;
use serde::Deserialize;

use super::{Member, Request, escape, kinds, unreachable};

const METADATA_LIST: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";

#[derive(Deserialize)]
struct Page {
    metadata: ListMeta,
    items: Option<Vec<Entry>>,
}

#[derive(Deserialize)]
struct Entry {
    metadata: ObjectMeta,
}

impl Member {
    /// Names a few such objects, if there are any.
    pub(super) async fn survey(
        &self,
        target: &Target,
        live: &Live,
        deleted: &[String],
    ) -> Result<Option<String>, Refusal> {
        let mut census = Census { deleted: deleted.iter().cloned().collect(), ..Census::default() };
        let account = target.account.as_ref();
        if target.id.is_definition() {
            return match self.first_foreign(&defined_kind(live)?, None, account, &census).await {
                // It was never established, so it has no objects.
                Err(refusal) if refusal.class == Class::NoPath && live.health != Health::Available => Ok(None),
                found => found,
            };
        }
        let catalogue = self.discovery.catalogue().await.map_err(|error| unreachable(&error))?;
        if !catalogue.broken.is_empty() || catalogue.kinds.is_empty() {
            let message = format!("discovery is incomplete: {}", text::list(&catalogue.broken));
            return Err(Refusal::new(Class::Transient, message));
        }
        let mut kinds = catalogue.kinds;
        kinds.retain(|kind| {
            kind.namespaced && kind.watchable && !is_incidental(&kind.resource.group, &kind.resource.kind)
        });
        census.listed_kinds =
            kinds.iter().map(|kind| (kind.resource.group.clone(), kind.resource.kind.clone())).collect();
        let lists: Vec<_> =
            kinds.iter().map(|kind| self.first_foreign(kind, Some(&target.id.name), account, &census)).collect();
        let found: Vec<_> = futures::stream::iter(lists).buffered(4).try_collect().await?;
        Ok(Some(text::list(found.into_iter().flatten())).filter(|names| !names.is_empty()))
    }

    async fn first_foreign(
        &self,
        kind: &ServedKind,
        namespace: Option<&str>,
        account: Option<&Name>,
        census: &Census,
    ) -> Result<Option<String>, Refusal> {
        let (group, name) = (&kind.resource.group, &kind.resource.kind);
        let mut token = String::new();
        loop {
            let url = format!("{}?limit=200&continue={}", self.collection(kind, namespace), escape(&token));
            let page: Page =
                self.get(Request { url, account, accept: Some(METADATA_LIST), ..Request::default() }).await?;
            if let Some(entry) =
                page.items.iter().flatten().find(|entry| census.is_foreign(group, name, &entry.metadata))
            {
                return Ok(Some(format!("{name} {}", Name::of(&entry.metadata))));
            }
            token = page.metadata.continue_.unwrap_or_default();
            if token.is_empty() {
                return Ok(None);
            }
        }
    }
}

fn defined_kind(definition: &Live) -> Result<ServedKind, Refusal> {
    let definition = definition.object();
    let spec = &definition["spec"];
    let text = |value: &serde_json::Value| value.as_str().unwrap_or_default().to_owned();
    let served = spec["versions"].as_array().into_iter().flatten().filter(|version| version["served"] == true);
    let version = served.max_by_key(|version| version["storage"] == true);
    let version = version.ok_or_else(|| Refusal::new(Class::Denied, "none of its versions is served"))?;
    Ok(kinds::for_client(&Served {
        group: text(&spec["group"]),
        version: text(&version["name"]),
        kind: text(&spec["names"]["kind"]),
        plural: text(&spec["names"]["plural"]),
        ..Served::default()
    }))
}
