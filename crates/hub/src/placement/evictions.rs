//! Carrying out evictions. Each is judged once.

use std::sync::Arc;

use fleetpost_api::condition::Conditions;
use fleetpost_api::delivery::Departure;
use fleetpost_api::eviction::{Eviction, EvictionStatus};
use fleetpost_api::reference::Name;
use fleetpost_core::rollout::eviction::{self, Verdict};
use fleetpost_core::rollout::{Holding, Step};
use fleetpost_runtime::client::api;
use jiff::Timestamp;

use super::Pass;
use crate::state::Hub;

/// The evictions of a placement that are yet to be judged, oldest first.
fn open(hub: &Hub, placement: &Name) -> Vec<Arc<Eviction>> {
    let mut open: Vec<_> = hub.evictions_of.get(placement).iter().filter_map(|name| hub.evictions.get(name)).collect();
    open.retain(|eviction| eviction.status.as_ref().is_none_or(|status| status.conditions.is_empty()));
    open.sort_by_key(|eviction| eviction.metadata.creation_timestamp.clone());
    open
}

async fn record(hub: &Hub, eviction: &Eviction, verdict: Verdict) -> kube::Result<()> {
    let reason = |word| format!("ClusterResourcePlacementEviction{word}");
    let mut conditions = Conditions::new(&[], eviction.metadata.generation, Timestamp::now());
    match verdict {
        Verdict::Invalid(cause) => conditions.set("Valid", false, &reason("Invalid"), cause),
        Verdict::Refused(cause) => {
            conditions.set("Valid", true, &reason("Valid"), "").set("Executed", false, &reason("NotExecuted"), cause)
        }
        Verdict::Evict | Verdict::Underway => {
            conditions.set("Valid", true, &reason("Valid"), "").set("Executed", true, &reason("Executed"), "")
        }
    };
    hub.evictions.save_status(&eviction.metadata, &EvictionStatus { conditions: conditions.finish() }).await.map(drop)
}

pub async fn without_placement(hub: &Hub, placement: &Name) -> anyhow::Result<()> {
    for eviction in open(hub, placement) {
        // If the cache is merely behind, its catching up wakes us.
        if hub.placements.get(placement).is_some() || hub.placements.live_uid(placement).await?.is_none() {
            record(hub, &eviction, eviction::judge(None, &[], &eviction.spec.cluster_name, None)).await?;
        }
    }
    Ok(())
}

impl Pass<'_> {
    /// Marks the seats that are evicted.
    pub(super) async fn judge_evictions(&mut self) -> kube::Result<Vec<(Arc<Eviction>, Verdict)>> {
        // An eviction whose withdrawal was put off is carried out all the same.
        for seat in
            self.seats.iter_mut().filter(|seat| seat.departure == Some(Departure::Evicted) && seat.holds_placement())
        {
            (seat.step, seat.holding, seat.wait) = (Step::Withdraw, Holding::Nothing, None);
        }
        let mut verdicts = Vec::new();
        for eviction in open(self.hub, &self.name) {
            // Read afresh: a budget that was created a moment before the eviction must count.
            let budget =
                api::<fleetpost_api::eviction::Budget>(&self.hub.client, None).get_opt(&self.name.name).await?;
            let cluster = &eviction.spec.cluster_name;
            let verdict = eviction::judge(
                Some(&self.placement.spec),
                &self.seats,
                cluster,
                budget.as_ref().map(|budget| &budget.spec),
            );
            if let Some(seat) = self.seats.iter_mut().find(|seat| seat.name() == cluster && verdict == Verdict::Evict) {
                (seat.pick, seat.departure, seat.step, seat.holding) =
                    (None, Some(Departure::Evicted), Step::Withdraw, Holding::Nothing);
                // The next pass fills the slot, and until then no other cluster is touched.
                self.wake(self.now);
                self.limits.max_unavailable = 0;
            }
            verdicts.push((eviction, verdict));
        }
        Ok(verdicts)
    }

    pub(super) async fn record_evictions(&self, verdicts: Vec<(Arc<Eviction>, Verdict)>) -> kube::Result<()> {
        for (eviction, verdict) in verdicts {
            record(self.hub, &eviction, verdict).await?;
        }
        Ok(())
    }
}
