//! The kinds that the hub serves, for placements that select whole namespaces.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use fleetpost_core::select::is_placeable_kind;
use fleetpost_runtime::cache::{Cache, Change};
use fleetpost_runtime::client::describe;
use fleetpost_runtime::discovery::ServedKind;
use fleetpost_runtime::watch::Config;
use kube::Api;
use kube::api::ApiResource;
use kube::core::GroupVersionKind;
use tokio::sync::{Notify, watch};

use crate::objects::{Metadata, metadata_cache};
use crate::state::Hub;
use crate::watches::Watches;

pub struct Catalogue {
    definitions: Cache<Metadata>,
    services: Cache<Metadata>,
    changed: Notify,
    current: watch::Sender<Option<Arc<Kinds>>>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Kinds {
    /// The placeable kinds that live in namespaces.
    pub namespaced: Vec<Arc<ServedKind>>,
    /// Groups that have kinds which discovery does not show just now.
    pub doubtful: BTreeSet<String>,
}

impl Default for Catalogue {
    fn default() -> Self {
        Self {
            definitions: metadata_cache(),
            services: metadata_cache(),
            changed: Notify::new(),
            current: watch::Sender::new(None),
        }
    }
}

impl Catalogue {
    pub async fn kinds(&self) -> anyhow::Result<Arc<Kinds>> {
        Ok(self.current.subscribe().wait_for(Option::is_some).await?.clone().unwrap_or_default())
    }
}

pub fn definitions() -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk("apiextensions.k8s.io", "v1", "CustomResourceDefinition"))
}

pub fn watch(watches: &mut Watches) {
    /// Both kinds are named for something and then their group.
    fn on_change(hub: &Hub, change: Change<'_, Metadata>) {
        if let Some((_, group)) = change.metadata.name.as_deref().and_then(|name| name.split_once('.')) {
            hub.discovery.invalidate(group);
        }
        hub.catalogue.changed.notify_one();
    }
    let client = watches.hub().client.clone();
    let services = ApiResource::from_gvk(&GroupVersionKind::gvk("apiregistration.k8s.io", "v1", "APIService"));
    watches.follow(
        |hub| &hub.catalogue.definitions,
        Api::all_with(client.clone(), &definitions()),
        Config::default(),
        on_change,
    );
    watches.follow(|hub| &hub.catalogue.services, Api::all_with(client, &services), Config::default(), on_change);
}

/// Discovery follows a change of CRD by a moment, so each change is followed by several looks, ever further apart.
pub async fn keep_current(hub: Arc<Hub>) {
    let catalogue = &hub.catalogue;
    catalogue.definitions.wait_until_listed().await;
    let mut pause = Duration::ZERO;
    loop {
        let sound = refresh(&hub).await;
        pause = (pause * 4).clamp(Duration::from_millis(200), Duration::from_secs(30));
        tokio::select! {
            () = tokio::time::sleep(pause), if !sound || pause < Duration::from_secs(5) => {}
            () = catalogue.changed.notified() => {
                pause = Duration::ZERO;
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

/// Returns whether discovery was complete.
async fn refresh(hub: &Hub) -> bool {
    let served = match hub.discovery.catalogue().await {
        Ok(served) => served,
        Err(error) => {
            tracing::warn!(cause = describe(&error), "discovery failed; retrying");
            return false;
        }
    };
    let names: BTreeSet<_> =
        served.kinds.iter().map(|kind| format!("{}.{}", kind.resource.plural, kind.resource.group)).collect();
    let definitions = hub.catalogue.definitions.all();
    let unserved = definitions
        .iter()
        .filter_map(|definition| definition.metadata.name.as_deref())
        .filter(|name| !names.contains(*name));
    let broken = served.broken.iter().filter_map(|version| Some(version.split_once('/')?.0));
    let doubtful = unserved.filter_map(|name| Some(name.split_once('.')?.1)).chain(broken).map(str::to_owned).collect();
    let placeable = |kind: &ServedKind| {
        kind.namespaced && kind.watchable && is_placeable_kind(&kind.resource.group, &kind.resource.kind)
    };
    let kinds = Kinds { namespaced: served.kinds.into_iter().filter(placeable).map(Arc::new).collect(), doubtful };
    let sound = kinds.doubtful.is_empty();
    let kinds = Some(Arc::new(kinds));
    let before = hub.catalogue.current.send_replace(kinds.clone());
    if before.is_some() && before != kinds {
        hub.reselect_all();
    }
    sound
}
