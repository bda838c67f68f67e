//! Where one placement would end up on the future hub: the steps of the hub's controller, without the waiting.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use anyhow::{Context, Result};
use fleetpost_api::delivery::Delivery;
use fleetpost_api::kinds::FleetObject;
use fleetpost_api::member::MemberCluster;
use fleetpost_api::names::label;
use fleetpost_api::part::{Part, PartRef};
use fleetpost_api::placement::Placement;
use fleetpost_api::reference::{Name, is_owned_by};
use fleetpost_api::snapshot::{Snapshot, SnapshotSpec};
use fleetpost_core::known::Known;
use fleetpost_core::overrides::OverrideError;
use fleetpost_core::plan::{Content, Object, Objects};
use fleetpost_core::render::OverridesPart;
use fleetpost_core::rollout::course::{self, Course, Driver, History};
use fleetpost_core::rollout::{Seat, seating};
use fleetpost_core::schedule::Cluster;
use fleetpost_core::select::Hold;
use fleetpost_core::{membership, part};
use fleetpost_runtime::{client, parts};
use jiff::Timestamp;
use kube::api::ListParams;

use super::future::{FutureHub, decode};
use super::selection::{self, Selection};

pub enum Target {
    /// The cluster stays as it is.
    Held,
    Withdrawn,
    Objects(Result<Arc<Objects>, OverrideError>),
}

#[derive(Default)]
pub struct Forecast {
    /// Each cluster that is picked or holds the placement.
    pub clusters: Vec<(Seat, Target)>,
    pub hold: Option<Hold>,
    /// Why fewer clusters are picked than were asked for.
    pub shortfall: Option<String>,
}

pub struct Forecaster<'a> {
    pub hub: &'a FutureHub,
    known: Known,
    /// In order of name, each with since when it is silent.
    members: BTreeMap<String, (Arc<Cluster>, Option<Timestamp>)>,
    /// By digest.
    parts: HashMap<String, Objects>,
}

impl<'a> Forecaster<'a> {
    pub async fn new(hub: &'a FutureHub) -> Result<Self> {
        let member = |member: &MemberCluster| {
            let (cluster, silent_since) = membership::recorded(member);
            (cluster.name.clone(), (Arc::new(cluster), silent_since))
        };
        let members = hub.all::<MemberCluster>().await?.iter().map(member).collect();
        Ok(Self { hub, known: Known::with([]), members, parts: HashMap::new() })
    }

    pub fn is_member(&self, name: &str) -> bool {
        self.members.contains_key(name)
    }

    /// What the hub has made for placements of this name, or for all.
    pub async fn made_for<K: FleetObject>(&self, namespace: Option<&str>, placement: Option<&str>) -> Result<Vec<K>> {
        let label_selector = placement.map(|name| format!("{}={name}", label::PARENT_PLACEMENT));
        let listed = client::api::<K>(&self.hub.api.client, namespace)
            .list(&ListParams { label_selector, ..Default::default() })
            .await;
        Ok(listed.with_context(|| format!("reading {} from the hub", K::kind_in(namespace).plural))?.items)
    }

    pub async fn seats(&self, placement: &Placement) -> Result<Vec<Seat>> {
        let deliveries = self.made_for::<Delivery>(None, placement.metadata.name.as_deref()).await?;
        let own = deliveries
            .into_iter()
            .filter(|delivery| Some(&delivery.spec.placement_uid) == placement.metadata.uid.as_ref());
        Ok(own.map(Arc::new).filter_map(|delivery| self.seat(delivery.cluster(), Some(delivery.clone()))).collect())
    }

    fn seat(&self, cluster: &str, delivery: Option<Arc<Delivery>>) -> Option<Seat> {
        let (cluster, silent_since) = self.members.get(cluster)?;
        Some(seating::seat(cluster.clone(), *silent_since, delivery))
    }

    pub async fn forecast(&self, placement: &Placement) -> Result<Forecast> {
        let mut seats = self.seats(placement).await?;
        let namespace = match placement.metadata.namespace.as_deref() {
            Some(name) => {
                self.hub.get("Namespace", None, name).await?.map(|found| decode(&found["metadata"])).transpose()?
            }
            None => None,
        };
        let (imposed, freeze) = seating::admit(placement, namespace.as_ref());
        let clusters: Vec<_> = self.members.values().map(|(cluster, _)| cluster.clone()).collect();
        let (schedule, _) = seating::pick(placement, imposed.cluster_selector.as_ref(), &clusters, &seats, Vec::new());
        let mut history = self.history(placement).await?;
        let (selection, hold) = selection::select(self.hub, placement).await?;

        let mut contents = HashMap::new();
        let newest = history.values().next_back().cloned();
        let is_current = match &newest {
            Some(newest) => self.stored(&newest.spec).await? == selection,
            None => false,
        };
        let mut pin = course::pin(placement, &history);
        if hold.is_none() {
            let index = newest.map_or(0, |newest| newest.spec.index + i64::from(!is_current));
            history.entry(index).or_default();
            contents.insert(index, Content::new(selection.items, selection.overrides, &self.known));
            pin = pin.filter(|_| is_current);
        }
        let freeze = freeze.or_else(|| seating::slip(placement, &schedule, &seats));
        if let Some(freeze) = freeze.or(pin.clone().and_then(Result::err)) {
            let clusters = seats.into_iter().map(|seat| (seat, Target::Held)).collect();
            return Ok(Forecast { clusters, hold: Some(freeze), shortfall: None });
        }
        let course = match pin.and_then(Result::ok) {
            Some(revision) => Course { driver: Driver::Pin, revision: Some(revision) },
            None => Course { driver: Driver::Rolling, revision: history.keys().next_back().copied() },
        };

        let shortfall = (!schedule.fulfilled || schedule.picks.is_empty()).then(|| schedule.message.clone());
        seating::assign(&mut seats, schedule.picks, &[], |name| self.seat(name, None));
        let fallback = course::fallback(&seats, &history, None);
        let (mut clusters, mut rendered) = (Vec::new(), HashMap::new());
        for seat in seats {
            let target = match course.aim(&seat, &history, fallback) {
                _ if seat.pick.is_none() => Target::Withdrawn,
                None => Target::Held,
                Some(aim) => {
                    if let Some(snapshot) = history.get(&aim.revision).filter(|_| !contents.contains_key(&aim.revision))
                    {
                        let Selection { items, overrides } = self.stored(&snapshot.spec).await?;
                        contents.insert(aim.revision, Content::new(items, overrides, &self.known));
                    }
                    let content = contents.get(&aim.revision).context("a revision has gone; try again")?;
                    let render = || content.render(&seat.cluster, &self.known).map(Arc::new);
                    Target::Objects(
                        rendered.entry((aim.revision, content.signature(&seat.cluster))).or_insert_with(render).clone(),
                    )
                }
            };
            clusters.push((seat, target));
        }
        Ok(Forecast { clusters, hold, shortfall })
    }

    async fn history(&self, placement: &Placement) -> Result<History> {
        let Name { namespace, name } = Name::of(&placement.metadata);
        let is_own = |snapshot: &Snapshot| is_owned_by(&snapshot.metadata, &placement.metadata);
        let snapshots = self.made_for::<Snapshot>(namespace.as_deref(), Some(&name)).await?;
        Ok(snapshots.into_iter().filter(is_own).map(|snapshot| (snapshot.spec.index, Arc::new(snapshot))).collect())
    }

    async fn load<T: serde::de::DeserializeOwned>(&self, reference: &PartRef) -> Result<T> {
        let gzip =
            parts::download(&self.hub.api.client, reference).await.context("reading what members have been sent")?;
        part::decode(&gzip, &reference.digest).context("reading a part")
    }

    async fn stored(&self, snapshot: &SnapshotSpec) -> Result<Selection> {
        let mut stored = Selection::default();
        for part in &snapshot.parts {
            stored.items.extend(self.load::<Part>(part).await?.items);
        }
        if let Some(part) = &snapshot.overrides {
            stored.overrides = self.load::<OverridesPart>(part).await?.overrides;
        }
        Ok(stored)
    }

    pub async fn objects(&mut self, parts: &[PartRef]) -> Result<Objects> {
        let mut objects = Vec::new();
        for part in parts {
            if !self.parts.contains_key(&part.digest) {
                let items = self.load::<Part>(part).await?.items;
                self.parts.insert(
                    part.digest.clone(),
                    items.into_iter().map(|item| Object::new(item, &self.known)).collect(),
                );
            }
            objects.extend(self.parts.get(&part.digest).into_iter().flatten().cloned());
        }
        Ok(objects)
    }
}
