//! The hub's standing watches, and which controller each change wakes.

use std::sync::Arc;
use std::time::Duration;

use fleetpost_api::ObjectMeta;
use fleetpost_api::delivery::Delivery;
use fleetpost_api::envelope::Envelope;
use fleetpost_api::kinds::FleetObject;
use fleetpost_api::placement::StrategyType;
use fleetpost_api::reference::Name;
use fleetpost_core::rollout::order::delivery_name;
use fleetpost_runtime::cache::{Cache, Change};
use fleetpost_runtime::process::Probes;
use fleetpost_runtime::watch::{Config, Lenient};
use kube::{Api, Resource};
use serde::de::DeserializeOwned;
use tokio::task::JoinSet;

use crate::objects::Topic;
use crate::state::{Hub, Store};
use crate::{catalogue, coalesce, members, parts, placement};

/// How long a placement counts as new.
const FIRST_ROLLOUT: Duration = Duration::from_secs(15);

/// What a watch is waiting for, until it has listed.
type Pending = Box<dyn Fn(&Hub) -> Option<String> + Send>;

pub struct Watches {
    hub: Arc<Hub>,
    tasks: JoinSet<()>,
    pending: Vec<Pending>,
}

impl Watches {
    pub fn follow<K>(
        &mut self,
        cache: impl Fn(&Hub) -> &Cache<K> + Clone + Send + Sync + 'static,
        api: Api<Lenient<K>>,
        config: Config,
        on_change: fn(&Hub, Change<'_, K>),
    ) where
        K: Resource + Clone + std::fmt::Debug + DeserializeOwned + Send + Sync + 'static,
    {
        let (hub, path, followed) = (self.hub.clone(), api.resource_url().to_owned(), cache.clone());
        cache(&hub).doubt();
        self.tasks.spawn(async move {
            followed(&hub).follow_warily(api, config, |change| on_change(&hub, change), || hub.era.end()).await;
        });
        self.pending.push(Box::new(move |hub| {
            let cache = cache(hub);
            (!cache.is_listed())
                .then(|| format!("listing {path}: {}", cache.failure().as_deref().unwrap_or("under way")))
        }));
    }

    /// Follows one of our kinds, or both twins, in every namespace.
    pub fn own<K: FleetObject>(&mut self, store: fn(&Hub) -> &Store<K>, on_change: fn(&Hub, Change<'_, K>)) {
        for kind in K::KINDS {
            let twin = kind.namespaced.then_some("");
            let api = Api::all_with(self.hub.client.clone(), kind);
            self.follow(move |hub| store(hub).cache(twin), api, Config::default(), on_change);
        }
    }

    pub fn hub(&self) -> &Hub {
        &self.hub
    }
}

/// Returns once every cache is whole. The watches run until the result is dropped.
pub async fn start(hub: &Arc<Hub>, probes: &Probes) -> Watches {
    let mut watches = Watches { hub: hub.clone(), tasks: JoinSet::new(), pending: Vec::new() };
    watches.own(
        |hub| &hub.placements,
        |hub, change| {
            let name = Name::of(change.metadata);
            let dependencies = |placement: Option<&fleetpost_api::placement::Placement>| {
                placement.iter().flat_map(|placement| placement.dependencies()).collect::<Vec<_>>()
            };
            hub.dependents.refile(&name, dependencies(change.old), dependencies(change.new));
            dependencies(change.new).into_iter().for_each(|dependency| hub.queues.placements.add(dependency));
            if let Some(uid) = change.old.and_then(|old| old.metadata.uid.as_ref())
                && change.new.is_none_or(|new| new.metadata.uid.as_ref() != Some(uid))
            {
                let left = hub.deliveries.cache(None).group(&delivery_name(&name.name, uid));
                left.iter().for_each(|delivery| hub.queues.deliveries.add(Name::of(&delivery.metadata)));
            }
            if change.new.is_some() && is_edit(&change) {
                hub.doubt_selection(&name);
            }
            // Somebody is waiting for a new placement, which should not queue behind rollouts that are under way.
            if change.old.is_none() && hub.placements.cache(name.namespace()).is_listed() {
                hub.queues.placements.favour(name.clone(), FIRST_ROLLOUT);
            }
            hub.queues.placements.add(name);
        },
    );
    watches.own(|hub| &hub.envelopes, on_envelope);
    watches.own(|hub| &hub.deliveries, on_delivery);
    watches.own(
        |hub| &hub.overrides,
        |hub, change| {
            if is_edit(&change) {
                hub.reselect_all();
            }
            hub.queues.overrides.add_after(Name::of(change.metadata), coalesce::START_DELAY);
        },
    );
    watches.own(|hub| &hub.snapshots, |hub, change| wake_beside(hub, &change, |snapshot| &snapshot.spec.placement));
    watches.own(
        |hub| &hub.mirrors,
        |hub, change| hub.queues.placements.add(Name::new(None, &Name::of(change.metadata).name)),
    );
    watches.own(|hub| &hub.health_rules, |hub, _| hub.wake_placements(|_| true));
    watches.own(
        |hub| &hub.runs,
        |hub, change| {
            let placement = |run: &fleetpost_api::staged::Run| {
                Name::new(run.metadata.namespace.as_deref(), &run.spec.placement_name)
            };
            hub.runs_of.refile(&Name::of(change.metadata), change.old.map(placement), change.new.map(placement));
            wake_beside(hub, &change, |run| &run.spec.placement_name);
        },
    );
    watches.own(
        |hub| &hub.strategies,
        |hub, change| {
            let external = |placement: &fleetpost_api::placement::Placement| {
                placement.spec.strategy.type_ == StrategyType::External
            };
            hub.wake_placements(|placement| {
                external(placement) && placement.metadata.namespace == change.metadata.namespace
            });
        },
    );
    watches.own(
        |hub| &hub.approvals,
        |hub, change| {
            let namespace = change.metadata.namespace.as_deref();
            let run = change
                .new
                .or(change.old)
                .and_then(|approval| hub.runs.get(&Name::new(namespace, &approval.spec.parent_stage_rollout)));
            run.iter().for_each(|run| hub.queues.placements.add(Name::new(namespace, &run.spec.placement_name)));
        },
    );
    watches.own(
        |hub| &hub.evictions,
        |hub, change| {
            let placement =
                |eviction: &fleetpost_api::eviction::Eviction| Name::new(None, &eviction.spec.placement_name);
            hub.evictions_of.refile(&Name::of(change.metadata), change.old.map(placement), change.new.map(placement));
            wake_beside(hub, &change, |eviction| &eviction.spec.placement_name);
        },
    );
    members::watch(&mut watches);
    parts::watch(&mut watches);
    catalogue::watch(&mut watches);
    watches.tasks.spawn(catalogue::keep_current(hub.clone()));

    while let Some(cause) = watches.pending.iter().find_map(|pending| pending(hub)) {
        probes.set_not_ready(cause);
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    watches
}

/// Whether anything but the status changed.
pub fn is_edit<K: Resource>(change: &Change<'_, K>) -> bool {
    fn essence(metadata: &ObjectMeta) -> impl PartialEq {
        (&metadata.uid, metadata.generation, &metadata.labels, &metadata.annotations, &metadata.deletion_timestamp)
    }
    change.old.zip(change.new).is_none_or(|(old, new)| essence(old.meta()) != essence(new.meta()))
}

/// Wakes the placement that an object in the same scope names.
fn wake_beside<K>(hub: &Hub, change: &Change<'_, K>, placement: fn(&K) -> &String) {
    if let Some(object) = change.new.or(change.old) {
        hub.queues.placements.add(Name::new(change.metadata.namespace.as_deref(), placement(object)));
    }
}

fn on_envelope(hub: &Hub, change: Change<'_, Envelope>) {
    if is_edit(&change) {
        let kind = Envelope::kind_in(change.metadata.namespace.as_deref());
        Topic::publish(hub, kind.group, kind.name, change.metadata);
    }
    hub.queues.envelopes.add(Name::of(change.metadata));
}

fn on_delivery(hub: &Hub, change: Change<'_, Delivery>) {
    if change.new.is_none() {
        // It may still be there, undecodable.
        hub.queues.deliveries.add(Name::of(change.metadata));
    }
    members::note_namespaces(hub, &change);
    let Some(delivery) = change.new.or(change.old) else { return };
    let placement = &delivery.spec.placement;
    let clusters = hub.views.get(placement).map_or(0, |view| view.picked);
    hub.queues.placements.add_after(placement.clone(), coalesce::gathering(clusters));
    placement::note_dependencies(hub, change.old, change.new);
    hub.propagation.observe(Name::of(change.metadata), change.old, change.new);
    if change.new.is_some_and(|delivery| crate::janitor::is_spent(delivery) || crate::janitor::is_stray(hub, delivery))
    {
        hub.queues.deliveries.add(Name::of(change.metadata));
    }
}
