//! A placement's revisions: cutting, rendering, failing and expiring them.

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use fleetpost_api::kinds::FleetObject;
use fleetpost_api::names::{annotation, label};
use fleetpost_api::part::Part;
use fleetpost_api::placement::{Placement, Rollback};
use fleetpost_api::reference::is_owned_by;
use fleetpost_api::snapshot::{Snapshot, SnapshotSpec};
use fleetpost_core::overrides::OverrideError;
use fleetpost_core::render::{OverridesPart, Rendered, Template};
use fleetpost_core::revision::{self, Pace};
use fleetpost_core::rollout::course::{self, Course, Driver};
use fleetpost_core::rollout::progress::Progress;
use fleetpost_core::rollout::{Holding, run_plan};
use fleetpost_core::schedule::Cluster;
use fleetpost_core::select::Hold;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::runtime::events::EventType;
use serde_json::json;

use super::Pass;
use crate::parts::PartStore;

#[derive(Default)]
pub struct Memo {
    pub pace: Pace,
    renderers: HashMap<i64, Renderer>,
}

/// One revision, and what it has rendered to, by signature.
pub struct Renderer {
    snapshot: Arc<Snapshot>,
    template: Template,
    rendered: HashMap<String, Result<Arc<Rendered>, Arc<OverrideError>>>,
}

impl Renderer {
    async fn load(parts: &PartStore, snapshot: Arc<Snapshot>) -> anyhow::Result<Self> {
        let mut template = match &snapshot.spec.overrides {
            Some(overrides) => Template::new(parts.load::<OverridesPart>(overrides).await?.overrides),
            None => Template::default(),
        };
        for part in &snapshot.spec.parts {
            let items =
                if snapshot.spec.overrides.is_some() { parts.load::<Part>(part).await?.items } else { Vec::new() };
            template.add(part.clone(), items);
        }
        Ok(Self { snapshot, template, rendered: HashMap::new() })
    }

    pub fn render(&mut self, cluster: &Cluster) -> Result<Arc<Rendered>, Arc<OverrideError>> {
        let render = || self.template.render(cluster).map(Arc::new).map_err(Arc::new);
        self.rendered.entry(self.template.signature(cluster)).or_insert_with(render).clone()
    }
}

/// A new object that is deleted along with `owner`.
pub fn owned<K: FleetObject, O: FleetObject>(
    owner: &O,
    namespace: Option<&str>,
    name: &str,
    labels: &[(&str, &str)],
) -> K {
    let mut object = K::new(namespace, name);
    let metadata = object.meta_mut();
    let kind = O::kind_in(owner.meta().namespace.as_deref());
    // The garbage collector reads both objects to make sure of an owner in any other version than the one it watches.
    let api_version = format!("{}/{}", kind.group, kind.served_versions()[0]);
    metadata.owner_references = owner.owner_ref(&kind).map(|owner| vec![OwnerReference { api_version, ..owner }]);
    metadata.labels = Some(labels.iter().map(|(key, value)| ((*key).to_owned(), (*value).to_owned())).collect());
    object
}

impl Pass<'_> {
    pub(super) async fn load_history(&mut self) -> anyhow::Result<()> {
        let namespace = self.name.namespace();
        let named = self
            .hub
            .snapshots
            .cache(namespace)
            .with_prefix(namespace.unwrap_or_default(), &format!("{}-", self.name.name));
        for snapshot in named.into_iter().filter(|snapshot| snapshot.spec.placement == self.name.name) {
            if is_owned_by(&snapshot.metadata, &self.placement.metadata) {
                self.history.insert(snapshot.spec.index, snapshot);
            } else {
                // An earlier placement of this name left it, and it would take one of our names.
                self.hub.snapshots.delete(&snapshot.metadata).await?;
            }
        }
        Ok(())
    }

    pub(super) async fn renderer(&mut self, revision: i64) -> anyhow::Result<Option<&mut Renderer>> {
        let Some(snapshot) = self.history.get(&revision) else { return Ok(None) };
        let load = Renderer::load(&self.hub.parts, snapshot.clone());
        Ok(Some(match self.memo.revisions.renderers.entry(revision) {
            Entry::Occupied(held) if held.get().is_for(snapshot) => held.into_mut(),
            entry => {
                let renderer = load.await?;
                entry.insert_entry(renderer).into_mut()
            }
        }))
    }

    /// Whether a revision is what the selectors yield now.
    pub(super) fn is_current(&self, revision: Option<i64>) -> bool {
        revision
            .and_then(|revision| self.history.get(&revision))
            .is_some_and(|snapshot| self.content().is_in(&snapshot.spec))
    }

    pub(super) async fn cut_when_due(&mut self) -> anyhow::Result<()> {
        match self.memo.revisions.pace.wait_until(self.now).filter(|_| !self.history.is_empty()) {
            Some(due) => self.wake(due),
            None if self.defers_revision().await? => {}
            None => drop(self.cut().await?),
        }
        Ok(())
    }

    /// Makes the content the newest revision, unless it is that already or is on hold. Returns its index.
    pub(super) async fn cut(&mut self) -> anyhow::Result<Option<i64>> {
        self.memo.revisions.pace.settled();
        if self.content().hold.is_some() || self.freeze.is_some() {
            return Ok(None);
        }
        let newest = self.history.values().next_back().cloned();
        if let Some(newest) = newest.as_ref().filter(|newest| self.content().is_in(&newest.spec)) {
            let SnapshotSpec { parts, overrides, index, .. } = &newest.spec;
            if self.memo.selection.is_fresh {
                let stored = self.memo.selection.content.store(&self.hub.parts).await?;
                if !parts.iter().chain(overrides).all(|part| self.hub.parts.exist(&part.secrets)) {
                    self.amend(*index, |spec| (spec.parts, spec.overrides) = (stored.parts, stored.overrides)).await?;
                }
            }
            return Ok(Some(*index));
        }

        self.confirm_drops().await?;
        if self.pin().is_some() && newest.is_some() {
            let lapse = json!({"annotations": {annotation::PIN_REVISION: null}});
            self.placement = self.hub.placements.patch_metadata(&self.placement.metadata, lapse).await?;
        }
        // A number that some cluster still holds is never given to other content, even if its revision was deleted.
        let held = self.deliveries().iter().filter_map(|delivery| delivery.spec.revision).max();
        let index = newest.map(|newest| newest.spec.index).max(held).map_or(0, |highest| highest + 1);
        let name = &self.name.name;
        let labels = [
            (label::PARENT_PLACEMENT, name.as_str()),
            (label::RESOURCE_INDEX, &index.to_string()),
            (label::LATEST_SNAPSHOT, "true"),
        ];
        let mut snapshot = owned::<Snapshot, Placement>(
            &self.placement,
            self.name.namespace(),
            &format!("{name}-{index}-snapshot"),
            &labels,
        );
        snapshot.spec = SnapshotSpec {
            placement: name.clone(),
            index,
            ..self.memo.selection.content.store(&self.hub.parts).await?
        };
        self.history.insert(index, self.hub.snapshots.save(&snapshot).await?);
        tracing::info!(placement = %self.name, revision = index, "cut a revision");
        Ok(Some(index))
    }

    pub(super) async fn amend(&mut self, revision: i64, change: impl FnOnce(&mut SnapshotSpec)) -> kube::Result<()> {
        if let Some(held) = self.history.get_mut(&revision) {
            let mut snapshot = Snapshot::clone(held);
            change(&mut snapshot.spec);
            if snapshot != **held {
                *held = self.hub.snapshots.save(&snapshot).await?;
            }
        }
        Ok(())
    }

    /// The revision that the annotation pins, or why it cannot.
    pub(super) fn pin(&self) -> Option<Result<i64, Hold>> {
        course::pin(&self.placement, &self.history)
    }

    /// Marks the revision as failed if it has, and the placement rolls back. The next pass then acts on the mark.
    pub(super) async fn roll_back_if_failed(&mut self, course: Course) -> anyhow::Result<bool> {
        let rolls_back = self.placement.spec.strategy.rollback == Rollback::OnFailure && !self.placement.spec.suspend;
        let Some(failure) = rolls_back.then(|| course.failure(&self.seats, &self.history, &self.limits)).flatten()
        else {
            return Ok(false);
        };
        let note = course::describe(&failure);
        self.amend(failure.revision, |spec| spec.failure = Some(failure)).await?;
        self.hub.tell(&*self.placement, EventType::Warning, "RolledBack", &note).await;
        Ok(true)
    }

    /// Everything about revisions that can wait until the clusters have their orders.
    pub(super) async fn tidy_history(&mut self, course: Course) -> anyhow::Result<()> {
        let picked = || self.seats.iter().filter(|seat| seat.pick.is_some());
        let is_done = |seat: &&fleetpost_core::rollout::Seat| {
            seat.is_silent()
                || seat.has_failed()
                || seat.revision() == course.revision && seat.holding == Holding::Target(Progress::Ready)
        };
        let failed = picked().filter(|seat| seat.has_failed()).count();
        let proven = picked().all(|seat| is_done(&seat))
            && failed <= self.limits.tolerated_failed
            && picked().any(|seat| !seat.is_silent());
        let rolls_back =
            self.placement.spec.strategy.rollback == Rollback::OnFailure && course.driver == Driver::Rolling;
        if let Some(revision) = course.revision.filter(|_| rolls_back && proven) {
            self.amend(revision, |spec| spec.proven = spec.failure.is_none()).await?;
        }

        let targets: BTreeSet<_> = self.seats.iter().filter_map(|seat| Some(seat.target.as_ref()?.revision)).collect();
        self.memo.revisions.renderers.retain(|revision, _| targets.contains(revision));
        let held = self
            .seats
            .iter()
            .filter_map(|seat| seat.present())
            .flat_map(|delivery| [delivery.spec.revision, delivery.spec.record.last_good]);
        let runs = self.runs();
        let of_runs = runs.iter().filter(|run| !run_plan::is_finished(run)).map(|run| run_plan::revision(run));
        let in_use = held.chain(of_runs).chain([course.revision]).flatten().chain(targets).collect();
        for revision in revision::expired(
            &self.history.keys().copied().collect(),
            self.placement.spec.revision_history_limit,
            &in_use,
        ) {
            if let Some(snapshot) = self.history.remove(&revision) {
                self.hub.snapshots.delete(&snapshot.metadata).await?;
            }
        }
        for snapshot in self.history.values().rev().skip(1) {
            if snapshot
                .metadata
                .labels
                .as_ref()
                .and_then(|labels| labels.get(label::LATEST_SNAPSHOT))
                .is_some_and(|latest| latest == "true")
            {
                self.hub
                    .snapshots
                    .patch_metadata(&snapshot.metadata, json!({"labels": {label::LATEST_SNAPSHOT: "false"}}))
                    .await?;
            }
        }
        Ok(())
    }
}

impl Renderer {
    fn is_for(&self, snapshot: &Snapshot) -> bool {
        (&self.snapshot.spec.parts, &self.snapshot.spec.overrides) == (&snapshot.spec.parts, &snapshot.spec.overrides)
    }
}
