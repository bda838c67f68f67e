//! Watches that leave objects as text, to be decoded only as far as they are needed.

use std::borrow::Cow;

use fleetpost_api::ObjectMeta;
use fleetpost_core::member::planner::{Observation, Sighting};
use fleetpost_runtime::discovery::ServedKind;
use fleetpost_runtime::watch::{self, Config, Event, Lenient};
use futures::StreamExt;
use futures::stream::BoxStream;
use kube::Resource;
use kube::api::ApiResource;
use kube::core::DynamicResourceScope;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::member::Member;

/// A page is in memory all at once, whatever is kept of it.
const PAGE_SIZE: u32 = 200;

#[derive(Clone, Debug)]
struct Raw<const METADATA_ONLY: bool> {
    metadata: ObjectMeta,
    json: Box<str>,
}

pub fn watch<const METADATA_ONLY: bool>(
    member: &Member,
    kind: &ServedKind,
    namespace: Option<&str>,
    config: Config,
) -> BoxStream<'static, Observation> {
    let sighting = |object: Lenient<Raw<METADATA_ONLY>>| {
        let Raw { metadata, json } =
            object.0.unwrap_or_else(|bad| Raw { metadata: bad.metadata, json: Box::default() });
        let (name, resource_version) =
            (metadata.name.unwrap_or_default(), metadata.resource_version.unwrap_or_default());
        Sighting { namespace: metadata.namespace, name, resource_version, json }
    };
    let (api, config) =
        (kind.api(&member.client, namespace), config.page_size(PAGE_SIZE).timeout(watch::LONG_WATCH_SECONDS));
    let events = member.sentinel.guard(move || watch::watch(api.clone(), config.clone()));
    let observation = move |event| match event {
        Event::Listing => Observation::Listing,
        Event::Listed => Observation::Listed,
        Event::Present(object) => Observation::Present(sighting(object)),
        Event::Deleted(object) => Observation::Deleted(sighting(object)),
        Event::Failed { code, cause } => Observation::Failed { code, cause },
    };
    events.map(observation).boxed()
}

/// A kind that every cluster serves.
pub fn built_in<K: Resource<DynamicType = ()>>(namespaced: bool) -> ServedKind {
    ServedKind { resource: ApiResource::erase::<K>(&()), namespaced, has_status: false, watchable: true }
}

impl<'de, const METADATA_ONLY: bool> Deserialize<'de> for Raw<METADATA_ONLY> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Head {
            metadata: Names,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Names {
            name: Option<String>,
            namespace: Option<String>,
            resource_version: Option<String>,
        }

        let json: Box<str> = Box::<RawValue>::deserialize(deserializer)?.into();
        let Head { metadata: Names { name, namespace, resource_version } } =
            serde_json::from_str(&json).map_err(serde::de::Error::custom)?;
        Ok(Self { metadata: ObjectMeta { name, namespace, resource_version, ..ObjectMeta::default() }, json })
    }
}

impl<const METADATA_ONLY: bool> Resource for Raw<METADATA_ONLY> {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        Cow::from(&resource.kind)
    }
    fn group(resource: &ApiResource) -> Cow<'_, str> {
        Cow::from(&resource.group)
    }
    fn version(resource: &ApiResource) -> Cow<'_, str> {
        Cow::from(&resource.version)
    }
    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        Cow::from(&resource.plural)
    }
    fn metadata_api() -> bool {
        METADATA_ONLY
    }
    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }
    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
