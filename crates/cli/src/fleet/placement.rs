//! One placement: in a line, and in full.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use anyhow::Result;
use fleetpost_api::condition::{self, READY};
use fleetpost_api::delivery::Delivery;
use fleetpost_api::envelope::Envelope;
use fleetpost_api::kinds::{DELIVERY, ENVELOPE, FleetObject, MEMBER_CLUSTER};
use fleetpost_api::member::MemberCluster;
use fleetpost_api::names::annotation;
use fleetpost_api::placement::{Placement, ResourceSelector, SelectionScope, StrategyType};
use fleetpost_api::placement_status::{ClusterCounts, PlacementStatus};
use fleetpost_api::reference::Name;
use fleetpost_api::staged::{Run, RunState};
use fleetpost_core::fold::{Phase, Verdict};
use fleetpost_core::rollout::limits::Limits;
use fleetpost_core::rollout::order::delivery_name;
use fleetpost_core::rollout::progress::{self, DEADLINE_EXCEEDED};
use fleetpost_core::rollout::{Holding, Seat, run_plan, seating};
use fleetpost_core::select::{self, is_envelope};
use fleetpost_core::{membership, text};
use futures::future::{join_all, try_join};
use jiff::Timestamp;
use serde::Serialize;

use super::grid::{self, Grid, Objects};
use super::stages::{self, Rollout};
use super::{Query, Reader, reported};

/// Past this, one watch on all the envelopes of a namespace is cheaper than one on each.
const MOST_ENVELOPES_BY_NAME: usize = 16;

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub kind: &'static str,
    #[serde(flatten)]
    pub name: Name,
    #[serde(flatten)]
    pub verdict: Verdict,
    pub revision: Option<i64>,
    pub pinned_revision: Option<i64>,
    pub suspended: bool,
    pub clusters: ClusterCounts,
    /// After a rollback, when `clusters` is about the revision that failed: how many are available without it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub available_on_last_good: Option<u32>,
}

impl Summary {
    pub fn of(placement: &Placement) -> Self {
        let (name, metadata) = (Name::of(&placement.metadata), &placement.metadata);
        let status = placement.status.as_ref().filter(|status| status.observed_generation == metadata.generation);
        let verdict = status.and_then(|status| {
            let ready = condition::find(&status.conditions, READY)?;
            Some(Phase::of(&status.conditions).because(&ready.reason, &ready.message))
        });
        let unseen =
            || Phase::Reconciling.because("NotObserved", "The hub has yet to report on the placement as it is now");
        Self {
            kind: Placement::kind_in(name.namespace()).name,
            verdict: verdict.unwrap_or_else(unseen),
            revision: status.and_then(|status| status.observed_resource_index.as_ref()?.parse().ok()),
            pinned_revision: metadata
                .annotations
                .as_ref()
                .and_then(|all| all.get(annotation::PIN_REVISION)?.parse().ok()),
            suspended: placement.spec.suspend,
            clusters: status.map(|status| status.clusters).unwrap_or_default(),
            available_on_last_good: status.and_then(reported::available_on_last_good),
            name,
        }
    }

    /// The clusters that are available on the revision that they are meant to hold.
    pub fn available(&self) -> u32 {
        self.available_on_last_good.unwrap_or(self.clusters.available)
    }

    /// "5 clusters picked, 4 updated, 3 available, 1 failed (revision 3, suspended)".
    pub fn progress(&self) -> String {
        let ClusterCounts { picked, updated, available, failed, silent, leaving, .. } = self.clusters;
        let (counts, fate) = match self.available_on_last_good {
            Some(available) => (format!("{available} available on the last good revision"), " is rolled back"),
            None => (format!("{updated} updated, {available} available"), ""),
        };
        let mut notes = Vec::from_iter(self.revision.map(|revision| format!("revision {revision}{fate}")));
        notes.extend(self.pinned_revision.map(|_| "pinned".to_owned()));
        notes.extend(self.suspended.then(|| "suspended".to_owned()));
        let unusual =
            [(failed, "failed"), (silent, "silent"), (leaving, "leaving")].into_iter().filter(|(count, _)| *count > 0);
        let unusual: String = unusual.map(|(count, word)| format!(", {count} {word}")).collect();
        let notes = if notes.is_empty() { String::new() } else { format!(" ({})", notes.join(", ")) };
        format!("{} picked, {counts}{unusual}{notes}", text::count(picked as usize, "cluster"))
    }
}

#[derive(Serialize)]
pub struct Detail {
    #[serde(flatten)]
    pub summary: Summary,
    #[serde(flatten)]
    pub grid: Grid,
    pub run: Option<Rollout>,
    /// What could not be read, and so is missing.
    pub notes: Vec<String>,
    #[serde(skip)]
    pub placement: Arc<Placement>,
    /// Absent if the viewer may not read Deliveries.
    #[serde(skip)]
    pub seats: Option<Vec<Seat>>,
}

impl Detail {
    pub async fn read(reader: &Reader, name: &Name) -> Result<Self> {
        let placement = reader.placement(name).await?;
        let (summary, mut notes) = (Summary::of(&placement), Vec::new());
        let none = PlacementStatus::default();
        let status = placement.status.as_ref().unwrap_or(&none);
        let runs = async {
            match placement.spec.strategy.type_ {
                StrategyType::External => reader.list(Query::within::<Run>(name.namespace())).await,
                StrategyType::RollingUpdate => Ok(Vec::new()),
            }
        };
        let (runs, seats) = tokio::join!(runs, seats(reader, &placement));
        let run = stages::current(noted(runs, &mut notes).unwrap_or_default(), &name.name);
        let mut seats =
            seats.map_err(|error| error.context("Showing only what the placement and its envelopes report"));
        let grid = match &mut seats {
            Ok(seats) => {
                aim(seats, &placement, &summary, run.as_deref());
                // The key that caused a rollback may be in no revision that is still held.
                let objects = match status.failure.is_none() && seats.iter().any(grid::is_listed_in_full) {
                    true => Objects::new(),
                    false => reported::objects(status, &envelopes(reader, &placement, &mut notes).await),
                };
                Grid::of_seats(seats, status, objects)
            }
            Err(_) => {
                notes.extend(status.omitted_clusters.map(|count| {
                    format!(
                        "The placement's status leaves out {}, those in the least trouble",
                        text::count(count as usize, "cluster")
                    )
                }));
                reported::grid(status, &envelopes(reader, &placement, &mut notes).await)
            }
        };
        let (run, seats) = (run.map(|run| Rollout::new(&run, &grid)), noted(seats, &mut notes));
        Ok(Self { summary, grid, run, notes, placement, seats })
    }
}

pub fn noted<T>(result: Result<T>, notes: &mut Vec<String>) -> Option<T> {
    result.map_err(|error| notes.push(format!("{error:#}"))).ok()
}

/// A seat for each of the placement's Deliveries.
pub async fn seats(reader: &Reader, placement: &Placement) -> Result<Vec<Seat>> {
    let name =
        delivery_name(&Name::of(&placement.metadata).name, placement.metadata.uid.as_deref().unwrap_or_default());
    let deliveries = reader.list::<Delivery>(Query::everywhere(&DELIVERY).named(&name));
    let (deliveries, members) =
        try_join(deliveries, reader.list::<MemberCluster>(Query::everywhere(&MEMBER_CLUSTER))).await?;
    let members: HashMap<_, _> = members.iter().map(|member| (member.metadata.name.as_deref(), member)).collect();
    let seat = |delivery: Arc<Delivery>| {
        let (cluster, silent_since) = membership::recorded(members.get(&Some(delivery.cluster()))?);
        Some(seating::seat(Arc::new(cluster), silent_since, Some(delivery)))
    };
    Ok(deliveries.into_iter().filter_map(seat).collect())
}

/// Marks the seats that hold the revision that the hub is rolling out. Its status may be a moment behind them.
fn aim(seats: &mut [Seat], placement: &Placement, summary: &Summary, run: Option<&Run>) {
    let newest_held = seats.iter().filter(|seat| seat.pick.is_some()).filter_map(Seat::revision).max();
    let started = run.filter(|run| run_plan::is_planned(run) && run.spec.state != RunState::Initialize);
    let target = summary.pinned_revision.or(match placement.spec.strategy.type_ {
        StrategyType::RollingUpdate => summary.revision.max(newest_held),
        StrategyType::External => summary.revision.or(started.and_then(run_plan::revision)).or(newest_held),
    });
    let (limits, now) = (Limits::new(&placement.spec.strategy, seats.len()), Timestamp::now());
    // Only the hub knows since when a cluster has been unwell, so a deadline has passed only if it says so.
    let not_before = (summary.verdict.reason != DEADLINE_EXCEEDED).then_some(now);
    // After a rollback, each cluster is shown with whatever it holds.
    let failure = placement.status.as_ref().and_then(|status| status.failure.as_ref());
    let is_rolled_back = failure.is_some_and(|failure| Some(failure.revision) == target);
    for seat in seats {
        if let Some(delivery) = seat.present().filter(|delivery| is_rolled_back || delivery.spec.revision == target) {
            seat.holding = Holding::Target(progress::of(delivery, &limits, not_before, now));
        }
    }
}

/// The selected envelopes, as far as they can be read. The status of an External placement may list none of them.
async fn envelopes(reader: &Reader, placement: &Placement, notes: &mut Vec<String>) -> Vec<Arc<Envelope>> {
    let listed = placement.status.iter().flat_map(|status| &status.selected_resources).map(|object| &object.resource);
    let mut selected = BTreeMap::<_, Vec<ResourceSelector>>::new();
    for id in listed.clone().filter(|id| is_envelope(&id.group, &id.kind)) {
        let by_name = ResourceSelector { name: Some(id.name.clone()), ..ResourceSelector::default() };
        selected.entry(id.namespace.as_deref()).or_default().push(by_name);
    }
    for selector in placement.spec.resource_selectors.iter().filter(|_| listed.clone().next().is_none()) {
        if selector.is_namespace() && selector.selection_scope == SelectionScope::NamespaceWithResources {
            selector
                .name()
                .into_iter()
                .for_each(|name| selected.entry(Some(name)).or_default().push(Default::default()));
        } else if is_envelope(&selector.group, &selector.kind)
            && let Ok(namespace) = select::namespace_for(placement, selector, selector.kind == ENVELOPE.name)
        {
            selected.entry(namespace).or_default().push(selector.clone());
        }
    }
    let queries = selected.iter().flat_map(|(namespace, selectors)| {
        let all = Query::within::<Envelope>(*namespace);
        let by_name: Option<Vec<_>> =
            selectors.iter().map(|selector| Some(all.clone().named(selector.name()?))).collect();
        by_name.filter(|queries| queries.len() <= MOST_ENVELOPES_BY_NAME).unwrap_or_else(|| vec![all])
    });
    let reads: Vec<_> = queries.map(|query| reader.list::<Envelope>(query)).collect();
    let mut found: Vec<_> = join_all(reads).await.into_iter().filter_map(|read| noted(read, notes)).flatten().collect();
    notes.dedup();
    found.retain(|envelope| {
        let mut selectors = selected.get(&envelope.metadata.namespace.as_deref()).into_iter().flatten();
        selectors.any(|selector| select::matches(selector, &envelope.metadata))
    });
    found
}
