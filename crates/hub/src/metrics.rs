//! The fleet's state as metrics.
//!
//! Gauges are worked out from the caches at each scrape, so a series ends with its object. No label pairs a placement
//! with a cluster, or holds a message.

use std::sync::{Arc, Weak};

use dashmap::DashMap;
use fleetpost_api::condition::{self, READY};
use fleetpost_api::delivery::{Counts, Delivery, DeliveryState, DeliveryStatus};
use fleetpost_api::reference::Name;
use fleetpost_api::{Condition, ObjectMeta};
use fleetpost_core::fold::Phase;
use fleetpost_core::rollout::run_plan::{INITIALIZED, PROGRESSING, SUCCEEDED};
use jiff::Timestamp;
use prometheus::core::{Collector, Desc};
use prometheus::proto::MetricFamily;
use prometheus::{GaugeVec, HistogramOpts, HistogramVec, Opts, Registry};

use crate::state::Hub;

/// The time from shipping a revision to a cluster until its agent's answer arrives, all by the hub's clock.
pub struct Propagation {
    seconds: HistogramVec,
    /// The Deliveries whose shipment is under way, and whether it has been applied. A later recovery is not counted.
    underway: DashMap<Name, bool>,
}

impl Propagation {
    pub fn new(registry: &Registry) -> prometheus::Result<Self> {
        let help = "Time from shipping a revision to a cluster until it is applied, or available, there.";
        let opts = HistogramOpts::new("fleetpost_propagation_seconds", help)
            .buckets(vec![0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 180.0, 600.0]);
        let seconds = HistogramVec::new(opts, &["stage"])?;
        registry.register(Box::new(seconds.clone()))?;
        Ok(Self { seconds, underway: DashMap::new() })
    }

    pub fn observe(&self, name: Name, old: Option<&Delivery>, new: Option<&Delivery>) {
        let Some(new) = new.filter(|new| new.spec.state == DeliveryState::Present) else {
            self.underway.remove(&name);
            return;
        };
        let record = &new.spec.record;
        let answers = |status: &&DeliveryStatus| status.observed_sequence >= record.shipped_sequence;
        let Some((status, shipped)) = new.status.as_ref().filter(answers).zip(record.shipped_at.as_ref()) else {
            return;
        };
        if old.is_some_and(|old| old.status.as_ref().filter(answers).is_none()) {
            self.underway.insert(name.clone(), false);
        }
        let seconds = Timestamp::now().duration_since(shipped.0).as_secs_f64();
        let counts = status.counts;
        self.underway.remove_if_mut(&name, |_, applied| {
            let is_applied = status.error.is_none() && (counts.pending, counts.failed) == (0, 0);
            if is_applied && !std::mem::replace(applied, true) {
                self.seconds.with_label_values(&["applied"]).observe(seconds);
            }
            let is_available = is_applied && counts.is_ready();
            if is_available {
                self.seconds.with_label_values(&["available"]).observe(seconds);
            }
            is_available
        });
    }
}

pub fn register(hub: &Arc<Hub>, registry: &Registry) -> prometheus::Result<()> {
    let desc = Desc::new("fleetpost_fleet".into(), "The fleet's state.".into(), Vec::new(), Default::default())?;
    registry.register(Box::new(Census { hub: Arc::downgrade(hub), desc }))
}

struct Census {
    hub: Weak<Hub>,
    desc: Desc,
}

impl Collector for Census {
    fn desc(&self) -> Vec<&Desc> {
        vec![&self.desc]
    }

    fn collect(&self) -> Vec<MetricFamily> {
        let Some(hub) = self.hub.upgrade() else { return Vec::new() };
        let gauges = [members, deliveries, placements, runs, evictions].into_iter().flat_map(|count| count(&hub));
        gauges.flatten().flat_map(|gauge| gauge.collect()).collect()
    }
}

type Gauges = prometheus::Result<Vec<GaugeVec>>;

fn gauge(name: &str, help: &str, labels: &[&str]) -> prometheus::Result<GaugeVec> {
    GaugeVec::new(Opts::new(name, help), labels)
}

fn names(metadata: &ObjectMeta) -> (&str, &str) {
    (metadata.namespace.as_deref().unwrap_or_default(), metadata.name.as_deref().unwrap_or_default())
}

fn changed_at(condition: &Condition) -> f64 {
    condition.last_transition_time.0.as_second() as f64
}

fn members(hub: &Hub) -> Gauges {
    let healthy = gauge("fleetpost_member_healthy", "1 if the member has joined and is heard from.", &["cluster"])?;
    let age = gauge("fleetpost_member_heartbeat_age_seconds", "Time since the last heartbeat.", &["cluster"])?;
    let now = Timestamp::now();
    for member in hub.members.clusters.all() {
        let name = Name::of(&member.metadata).name;
        healthy.with_label_values(&[&name]).set(hub.members.roster.is_heard(&name).into());
        if let Some(heard) = hub.members.heartbeats.get(&name) {
            age.with_label_values(&[&name]).set(now.duration_since(*heard).as_secs_f64());
        }
    }
    Ok(vec![healthy, age])
}

fn deliveries(hub: &Hub) -> Gauges {
    let keys = gauge("fleetpost_keys", "Keys and plain objects on all members, as last reported.", &["state"])?;
    let drifted = gauge("fleetpost_drifted_objects", "Objects that were changed on a member and not mended.", &[])?;
    let (mut totals, mut drifts) = ([0_u64; 7], 0);
    let deliveries = hub.deliveries.all();
    for status in deliveries.iter().filter_map(|delivery| delivery.status.as_ref()) {
        let Counts { pending, failed, progressing, degraded, untracked, available, compared } = status.counts;
        for (total, count) in
            totals.iter_mut().zip([pending, failed, progressing, degraded, untracked, available, compared])
        {
            *total += u64::from(count);
        }
        drifts += status.objects.iter().filter(|object| object.drift.is_some()).count();
    }
    let states = ["pending", "failed", "progressing", "degraded", "untracked", "available", "compared"];
    for (state, total) in states.into_iter().zip(totals) {
        keys.with_label_values(&[state]).set(total as f64);
    }
    drifted.with_label_values::<&str>(&[]).set(drifts as f64);
    Ok(vec![keys, drifted])
}

fn placements(hub: &Hub) -> Gauges {
    let phases = gauge("fleetpost_placements", "Placements by phase.", &["phase"])?;
    let stalled =
        gauge("fleetpost_placement_stalled", "1 for each stalled placement.", &["namespace", "name", "reason"])?;
    let last = gauge(
        "fleet_workload_placement_status_last_timestamp_seconds",
        "When the first of a placement's steps that is not complete last changed.",
        &["namespace", "name", "generation", "conditionType", "status", "reason"],
    )?;
    ["ready", "reconciling", "stalled"].iter().for_each(|phase| phases.with_label_values(&[phase]).set(0.0));
    for placement in hub.placements.all() {
        let (namespace, name) = names(&placement.metadata);
        let conditions = placement.status.as_ref().map_or(&[][..], |status| &status.conditions);
        let ready = condition::find(conditions, READY);
        let phase = Phase::of(conditions);
        let label = match phase {
            Phase::Ready => "ready",
            Phase::Stalled => "stalled",
            Phase::Reconciling | Phase::Unknown => "reconciling",
        };
        phases.with_label_values(&[label]).inc();
        if let Some(ready) = ready.filter(|_| phase == Phase::Stalled) {
            stalled.with_label_values(&[namespace, name, &ready.reason]).set(1.0);
        }

        let step = conditions.iter().find(|step| step.type_.contains("Placement") && step.status != "True");
        let Some(shown) = step.or(ready) else { continue };
        let (type_, reason) =
            if shown.status == "True" { ("Completed", "Completed") } else { (&*shown.type_, &*shown.reason) };
        let generation = shown.observed_generation.unwrap_or_default().to_string();
        last.with_label_values(&[namespace, name, &generation, type_, &shown.status, reason]).set(changed_at(shown));
    }
    Ok(vec![phases, stalled, last])
}

fn runs(hub: &Hub) -> Gauges {
    let last = gauge(
        "fleet_workload_update_run_status_last_timestamp_seconds",
        "When a staged update run's furthest condition last changed.",
        &["namespace", "name", "state", "condition", "status", "reason"],
    )?;
    for run in hub.runs.all() {
        let ((namespace, name), state) = (names(&run.metadata), format!("{:?}", run.spec.state));
        let find = |type_| condition::find(&run.status.as_ref()?.conditions, type_);
        if let Some(shown) = [SUCCEEDED, PROGRESSING, INITIALIZED].into_iter().find_map(find) {
            last.with_label_values(&[namespace, name, &state, &shown.type_, &shown.status, &shown.reason])
                .set(changed_at(shown));
        }
    }
    Ok(vec![last])
}

fn evictions(hub: &Hub) -> Gauges {
    let complete =
        gauge("fleet_workload_eviction_complete", "When an eviction was judged.", &["name", "isCompleted", "isValid"])?;
    for eviction in hub.evictions.all() {
        if let Some(valid) = eviction.status.as_ref().and_then(|status| condition::find(&status.conditions, "Valid")) {
            let labels = [names(&eviction.metadata).1, "true", &valid.status.to_lowercase()];
            complete.with_label_values(&labels).set(changed_at(valid));
        }
    }
    Ok(vec![complete])
}
