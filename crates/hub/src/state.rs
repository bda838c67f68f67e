//! What the hub's controllers share.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use dashmap::{DashMap, DashSet};
use fleetpost_api::ObjectMeta;
use fleetpost_api::delivery::{Delivery, ObjectState};
use fleetpost_api::envelope::Envelope;
use fleetpost_api::eviction::Eviction;
use fleetpost_api::health_rule::HealthRule;
use fleetpost_api::kinds::FleetObject;
use fleetpost_api::names::{annotation, label};
use fleetpost_api::overrides::Override;
use fleetpost_api::placement::Placement;
use fleetpost_api::placement_status::StatusMirror;
use fleetpost_api::reference::Name;
use fleetpost_api::snapshot::Snapshot;
use fleetpost_api::staged::{Approval, Run, StagedStrategy};
use fleetpost_core::fold::placement::condense;
use fleetpost_core::text;
use fleetpost_runtime::cache::Cache;
use fleetpost_runtime::client::{api, describe};
use fleetpost_runtime::discovery::Discovery;
use fleetpost_runtime::queue::Queue;
use fleetpost_runtime::write;
use kube::api::{ListParams, Patch, PatchParams};
use kube::runtime::events::{Event, EventType, Recorder};
use kube::{Api, Client};
use prometheus::Registry;
use serde_json::Value;
use tokio::sync::watch;

use crate::catalogue::Catalogue;
use crate::coalesce::Due;
use crate::index::Index;
use crate::members::Members;
use crate::metrics::Propagation;
use crate::objects::{Objects, Topic};
use crate::parts::PartStore;
use crate::placement::{Handovers, Lanes, Memo, View};
use crate::restore::Era;

pub struct Hub {
    pub client: Client,
    pub discovery: Arc<Discovery>,
    pub queues: Queues,
    pub era: Era,
    pub handovers: Handovers,
    pub lanes: Lanes,
    pub propagation: Propagation,
    recorder: Recorder,

    pub placements: Store<Placement>,
    pub envelopes: Store<Envelope>,
    pub overrides: Store<Override>,
    pub snapshots: Store<Snapshot>,
    /// Grouped by name, which all the Deliveries of a placement share.
    pub deliveries: Store<Delivery>,
    pub mirrors: Store<StatusMirror>,
    pub health_rules: Store<HealthRule>,
    pub runs: Store<Run>,
    pub strategies: Store<StagedStrategy>,
    pub approvals: Store<Approval>,
    pub evictions: Store<Eviction>,
    pub members: Members,
    pub parts: PartStore,
    pub objects: Objects,
    pub catalogue: Catalogue,

    /// The placements whose selection a change to a hub object may affect.
    pub subscribers: Index<Topic, Name>,
    /// The placements that select an envelope.
    pub carriers: Index<Name, Name>,
    /// The placements that depend on a placement, and the names of the Deliveries that say so.
    pub dependents: Index<Name, Name>,
    pub dependent_deliveries: Index<Name, String>,
    pub runs_of: Index<Name, Name>,
    pub evictions_of: Index<Name, Name>,

    /// Placements whose selection must be read again.
    pub stale: DashSet<Name>,
    /// Placements that have not been reconciled since the hub started.
    pub unchecked: watch::Sender<BTreeSet<Name>>,
    pub memos: DashMap<Name, Memo>,
    pub views: DashMap<Name, Arc<View>>,
    pub envelopes_due: DashMap<Name, Due>,
}

pub struct Queues {
    pub members: Arc<Queue<String>>,
    pub placements: Arc<Queue<Name>>,
    pub envelopes: Arc<Queue<Name>>,
    pub overrides: Arc<Queue<Name>>,
    pub deliveries: Arc<Queue<Name>>,
}

impl Hub {
    pub fn new(client: Client, discovery: Arc<Discovery>, registry: &Registry) -> anyhow::Result<Arc<Self>> {
        let queues = Queues {
            members: Queue::new("members", registry)?,
            placements: Queue::new("placements", registry)?,
            envelopes: Queue::new("envelopes", registry)?,
            overrides: Queue::new("overrides", registry)?,
            deliveries: Queue::new("deliveries", registry)?,
        };
        Ok(Arc::new(Self {
            queues,
            era: Era::default(),
            handovers: Handovers::default(),
            lanes: Lanes::default(),
            propagation: Propagation::new(registry)?,
            recorder: Recorder::new(client.clone(), "fleetpost-hub".into()),
            placements: Store::new(&client, || Cache::trimming(trim_placement)),
            envelopes: Store::new(&client, || {
                Cache::trimming(|envelope: &mut Envelope| drop_last_applied(&mut envelope.metadata))
            }),
            overrides: Store::new(&client, Cache::default),
            snapshots: Store::new(&client, Cache::default),
            deliveries: Store::new(&client, || Cache::trimming(trim_delivery).grouped_by_name()),
            mirrors: Store::new(&client, || {
                Cache::trimming(|mirror: &mut StatusMirror| condense(&mut mirror.source_status)).grouped_by_name()
            }),
            health_rules: Store::new(&client, Cache::default),
            runs: Store::new(&client, || Cache::trimming(trim_run)),
            strategies: Store::new(&client, Cache::default),
            approvals: Store::new(&client, Cache::default),
            evictions: Store::new(&client, Cache::default),
            members: Members::new(&client),
            parts: PartStore::new(client.clone()),
            objects: Objects::default(),
            catalogue: Catalogue::default(),
            subscribers: Index::default(),
            carriers: Index::default(),
            dependents: Index::default(),
            dependent_deliveries: Index::default(),
            runs_of: Index::default(),
            evictions_of: Index::default(),
            stale: DashSet::new(),
            unchecked: watch::Sender::default(),
            memos: DashMap::new(),
            views: DashMap::new(),
            envelopes_due: DashMap::new(),
            client,
            discovery,
        }))
    }

    /// Has a placement read its selection again.
    pub fn reselect(&self, placement: Name) {
        self.doubt_selection(&placement);
        self.queues.placements.add(placement);
    }

    /// As [`Self::reselect`], for a caller that queues the placement itself.
    pub fn doubt_selection(&self, placement: &Name) {
        self.stale.insert(placement.clone());
        self.handovers.unsettle(placement.clone());
    }

    pub fn reselect_all(&self) {
        self.placements.all().iter().for_each(|placement| self.reselect(Name::of(&placement.metadata)));
    }

    /// Wakes the placements that `test` picks, after a moment in which to gather more of the same news.
    pub fn wake_placements(&self, test: impl Fn(&Placement) -> bool) {
        let placements = self.placements.all();
        let delay = crate::coalesce::gathering(placements.len());
        for placement in placements.iter().filter(|placement| test(placement)) {
            self.queues.placements.add_after(Name::of(&placement.metadata), delay);
        }
    }

    /// How much longer news that is not urgent waits, because rollouts are queueing.
    pub fn backlog(&self) -> Duration {
        crate::coalesce::backlog(self.queues.placements.depth())
    }

    pub async fn all_placements_checked(&self) {
        // The sender lives in `self`, so this cannot fail.
        let _ = self.unchecked.subscribe().wait_for(BTreeSet::is_empty).await;
    }

    /// Records a Kubernetes Event. Losing one is no reason to do anything again.
    pub async fn tell<K: FleetObject>(&self, object: &K, type_: EventType, reason: &str, note: &str) {
        let reference = object.object_ref(&K::kind_in(object.meta().namespace.as_deref()));
        tracing::info!(kind = reference.kind, object = %Name::of(object.meta()), reason, note, "event");
        let note = Some(text::clip(note, 1024));
        let event = Event { type_, reason: reason.to_owned(), note, action: reason.to_owned(), secondary: None };
        if let Err(error) = self.recorder.publish(&event, &reference).await {
            tracing::warn!(reason, cause = describe(&error), "cannot record an event");
        }
    }
}

/// The cached objects of one of our kinds, or of both twins, and writes that keep the cache current.
pub struct Store<K> {
    client: Client,
    caches: Vec<Cache<K>>,
}

impl<K: FleetObject> Store<K> {
    pub fn new(client: &Client, cache: impl Fn() -> Cache<K>) -> Self {
        Self { client: client.clone(), caches: K::KINDS.iter().map(|_| cache()).collect() }
    }

    /// The cache of the twin that lives in `namespace`.
    pub fn cache(&self, namespace: Option<&str>) -> &Cache<K> {
        &self.caches[if namespace.is_some() { self.caches.len() - 1 } else { 0 }]
    }

    pub fn get(&self, name: &Name) -> Option<Arc<K>> {
        self.cache(name.namespace()).get(name.namespace(), &name.name)
    }

    pub fn all(&self) -> Vec<Arc<K>> {
        self.caches.iter().flat_map(Cache::all).collect()
    }

    /// The objects of one namespace, or the cluster-scoped ones.
    pub fn within(&self, namespace: Option<&str>) -> Vec<Arc<K>> {
        self.cache(namespace).group(namespace.unwrap_or_default())
    }

    /// Whether an object that is not in the cache can be trusted not to exist.
    pub fn is_whole(&self) -> bool {
        self.caches.iter().all(|cache| cache.failure().is_none() && cache.undecodable().is_empty())
    }

    fn record(&self, object: K) -> Arc<K> {
        self.cache(object.meta().namespace.clone().as_deref()).record(object)
    }

    pub async fn save(&self, object: &K) -> kube::Result<Arc<K>> {
        Ok(self.record(write::save(&self.client, object).await?))
    }

    pub async fn save_status(&self, metadata: &ObjectMeta, status: &impl serde::Serialize) -> kube::Result<Arc<K>> {
        Ok(self.record(write::save_status(&self.client, metadata, status).await?))
    }

    /// Merges `changes` into the metadata, unless the object has changed since it was read.
    pub async fn patch_metadata(&self, metadata: &ObjectMeta, mut changes: Value) -> kube::Result<Arc<K>> {
        changes["resourceVersion"] = metadata.resource_version.clone().into();
        let Name { namespace, name } = Name::of(metadata);
        let patch = Patch::Merge(serde_json::json!({"metadata": changes}));
        Ok(self
            .record(api::<K>(&self.client, namespace.as_deref()).patch(&name, &PatchParams::default(), &patch).await?))
    }

    pub async fn delete(&self, metadata: &ObjectMeta) -> kube::Result<()> {
        write::delete(&api::<K>(&self.client, metadata.namespace.as_deref()), metadata).await?;
        self.cache(metadata.namespace.as_deref()).forget(metadata);
        Ok(())
    }

    /// Asks the API server whether the caches have every object's latest generation.
    pub async fn has_every_edit(&self) -> kube::Result<bool> {
        for (kind, cache) in K::KINDS.iter().zip(&self.caches) {
            let live = Api::<K>::all_with(self.client.clone(), kind).list_metadata(&ListParams::default()).await?;
            let undecodable = cache.undecodable();
            let is_known = |live: &ObjectMeta| {
                let is_current = |held: &ObjectMeta| held.uid == live.uid && held.generation >= live.generation;
                self.get(&Name::of(live)).is_some_and(|held| is_current(held.meta()))
                    || undecodable.iter().any(|held| is_current(&held.metadata))
            };
            if !live.iter().all(|live| is_known(&live.metadata)) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Asks the API server for an object's UID, for decisions that must not rest on a cache.
    pub async fn live_uid(&self, name: &Name) -> kube::Result<Option<String>> {
        let found = api::<K>(&self.client, name.namespace()).get_metadata_opt(&name.name).await?;
        Ok(found.and_then(|found| found.metadata.uid))
    }
}

/// kubectl's copy of the whole object.
pub fn drop_last_applied(metadata: &mut ObjectMeta) {
    if let Some(annotations) = &mut metadata.annotations {
        annotations.remove(annotation::LAST_APPLIED);
    }
}

fn trim_placement(placement: &mut Placement) {
    drop_last_applied(&mut placement.metadata);
    placement.status.iter_mut().for_each(condense);
}

/// The counts say all that there is to say of a sound object.
fn trim_delivery(delivery: &mut Delivery) {
    if let Some(status) = &mut delivery.status {
        status.namespaces = status.available_namespaces(delivery.spec.state);
        status.objects.retain(|object| {
            let sound = matches!(object.state, ObjectState::Available | ObjectState::Compared);
            !sound || object.drift.is_some() || object.diff.is_some() || object.mirrored_status.is_some()
        });
        status.objects.shrink_to_fit();
    }
    delivery.spec.parts.shrink_to_fit();
    delivery.spec.parts.iter_mut().for_each(|part| part.secrets.shrink_to_fit());
    // A map costs half a kilobyte however small it is. Each write sets our one label afresh.
    delivery.metadata.labels.take_if(|labels| labels.len() == 1 && labels.contains_key(label::PARENT_PLACEMENT));
    (delivery.api_version, delivery.kind) = Default::default();
}

/// A finished run is never written again.
fn trim_run(run: &mut Run) {
    if let Some(status) = run.status.as_mut().filter(|status| status.finished_at.is_some()) {
        (status.stages_status, status.deletion_stage_status) = Default::default();
    }
}
