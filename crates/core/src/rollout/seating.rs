//! From a placement and its Deliveries to the clusters that it picks now.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fleetpost_api::delivery::{Delivery, Departure, Pick};
use fleetpost_api::placement::Placement;
use fleetpost_api::policy::PlacementType;
use fleetpost_api::{LabelSelector, ObjectMeta};
use jiff::Timestamp;

use super::progress::Progress;
use super::{Holding, Seat};
use crate::admission::{self, Limits};
use crate::schedule::{self, Cluster, Held, Request, Schedule};
use crate::select::Hold;

/// Repeats admission's checks, since a placement can predate the webhook, and reads its namespace's limits.
pub fn admit(placement: &Placement, namespace: Option<&ObjectMeta>) -> (Limits, Option<Hold>) {
    let mut faults = admission::placement(placement);
    let imposed = namespace.and_then(|namespace| Limits::of(namespace).map_err(|fault| faults.push(fault)).ok());
    let imposed = imposed.unwrap_or_default();
    faults.extend(imposed.account(placement.spec.service_account_name.as_deref()).err());
    (imposed, (!faults.is_empty()).then(|| Hold { reason: "InvalidPlacement", message: faults.join("; ") }))
}

pub fn seat(cluster: Arc<Cluster>, silent_since: Option<Timestamp>, delivery: Option<Arc<Delivery>>) -> Seat {
    let record = delivery.as_ref().map(|delivery| &delivery.spec.record);
    let mut seat = Seat {
        cluster,
        pick: record.and_then(|record| record.pick.clone()),
        departure: record.and_then(|record| record.departure),
        silent_since,
        delivery,
        ..Seat::default()
    };
    // Until its target is known.
    seat.holding = seat.present().map_or(Holding::Nothing, |_| Holding::Other(Progress::Ready));
    seat
}

/// A request to the scheduler, but for the clusters that are barred.
struct Standing<'a> {
    placement: &'a Placement,
    limit: Option<&'a LabelSelector>,
    clusters: &'a [Arc<Cluster>],
    held: BTreeMap<String, Held>,
    holding: BTreeSet<String>,
}

impl<'a> Standing<'a> {
    fn new(
        placement: &'a Placement,
        limit: Option<&'a LabelSelector>,
        clusters: &'a [Arc<Cluster>],
        seats: &[Seat],
    ) -> Self {
        let named = |seat: &Seat| seat.name().to_owned();
        let held = (seats.iter())
            .filter_map(|seat| Some((named(seat), Held { pick: seat.pick.clone()?, shipped: seat.holds_placement() })))
            .collect();
        let holding = seats.iter().filter(|seat| seat.is_leaving()).map(named).collect();
        Self { placement, limit, clusters, held, holding }
    }

    fn request(&'a self, barred: &'a BTreeMap<String, String>) -> Request<'a> {
        let Self { placement, limit, clusters, held, holding } = self;
        let (policy, namespace) = (&placement.spec.policy, placement.metadata.namespace.as_deref());
        Request { policy, namespace, limit: *limit, clusters, held, holding, barred }
    }
}

fn evicted(seats: &[Seat]) -> BTreeMap<String, String> {
    let evicted = seats.iter().filter(|seat| seat.departure == Some(Departure::Evicted));
    evicted.map(|seat| (seat.name().to_owned(), "it is being evicted".to_owned())).collect()
}

/// Why each of `names` is picked, or why not.
pub fn explain(
    placement: &Placement,
    limit: Option<&LabelSelector>,
    clusters: &[Arc<Cluster>],
    seats: &[Seat],
    names: &[&str],
) -> BTreeMap<String, String> {
    let (barred, standing) = (evicted(seats), Standing::new(placement, limit, clusters, seats));
    let request = standing.request(&barred);
    let explain = schedule::explain(&request);
    names.iter().map(|name| ((*name).to_owned(), explain(name))).collect()
}

/// Schedules a placement that has `seats`. Also returns those of the `overdue` clusters that it fails over from.
pub fn pick(
    placement: &Placement,
    limit: Option<&LabelSelector>,
    clusters: &[Arc<Cluster>],
    seats: &[Seat],
    overdue: Vec<String>,
) -> (Schedule, Vec<String>) {
    let (mut barred, standing) = (evicted(seats), Standing::new(placement, limit, clusters, seats));
    let schedule = |barred: &BTreeMap<String, String>| schedule::schedule(&standing.request(barred));
    let (mut result, mut failed_over) = (schedule(&barred), Vec::new());
    for name in overdue {
        barred.insert(name.clone(), "it is silent, and has been replaced".to_owned());
        let replaced = schedule(&barred);
        if replaced.picks.len() < result.picks.len() {
            break;
        }
        result = replaced;
        failed_over.push(name);
    }
    (result, failed_over)
}

/// Gives `seats` their `picks` or a reason to depart, adds a `vacant` one for each newcomer, and sorts them by name.
pub fn assign(
    seats: &mut Vec<Seat>,
    mut picks: BTreeMap<String, Pick>,
    failed_over: &[String],
    vacant: impl Fn(&str) -> Option<Seat>,
) {
    for seat in seats.iter_mut() {
        seat.pick = picks.remove(seat.name());
        let is_replaced = failed_over.iter().any(|name| name == seat.name());
        let departure = if is_replaced { Departure::FailedOver } else { Departure::Deselected };
        seat.departure = seat.departure.or(Some(departure)).filter(|_| seat.pick.is_none());
    }
    seats.extend(picks.into_iter().filter_map(|(name, pick)| Some(Seat { pick: Some(pick), ..vacant(&name)? })));
    seats.sort_by(|a, b| a.name().cmp(b.name()));
}

/// The hold on a schedule that would take the placement from every cluster without having been asked to.
pub fn slip(placement: &Placement, schedule: &Schedule, seats: &[Seat]) -> Option<Hold> {
    let wants_none = schedule.target == 0 && placement.spec.policy.placement_type != PlacementType::PickAll;
    let is_placed = seats.iter().any(|seat| seat.pick.is_some() && seat.holds_placement());
    (schedule.picks.is_empty() && !wants_none && is_placed).then(|| Hold::no_cluster(placement))
}
