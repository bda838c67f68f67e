//! Scheduling a placement, and working out where each of its clusters stands.

use std::collections::HashMap;
use std::sync::Arc;

use fleetpost_api::delivery::Delivery;
use fleetpost_core::rollout::course::{self, Course};
use fleetpost_core::rollout::limits::Limits;
use fleetpost_core::rollout::order::delivery_name;
use fleetpost_core::rollout::progress::{self, Progress};
use fleetpost_core::rollout::{Seat, Target, Wait, seating};
use fleetpost_core::salvage;
use jiff::{SignedDuration, Timestamp};

use super::Pass;
use crate::members::{Presence, Roster};

/// How often the fleet is listened to while a cluster waits to be failed over.
const FAILOVER_CHECK: SignedDuration = SignedDuration::from_secs(1);

#[derive(Default)]
pub struct Memo {
    /// Since when each cluster has been neither available nor silent. Absent until one pass has looked.
    unwell_since: Option<HashMap<String, Timestamp>>,
    /// Since when each has had an object that failed.
    failing_since: Option<HashMap<String, Timestamp>>,
}

fn seat(presence: &Presence, delivery: Option<Arc<Delivery>>) -> Seat {
    seating::seat(presence.cluster.clone(), presence.silent_since, delivery)
}

impl Pass<'_> {
    pub(super) fn delivery_name(&self) -> String {
        delivery_name(&self.name.name, self.placement.metadata.uid.as_deref().unwrap_or_default())
    }

    pub(super) fn deliveries(&self) -> Vec<Arc<Delivery>> {
        self.hub.deliveries.cache(None).group(&self.delivery_name())
    }

    /// A seat for each Delivery. That of a cluster which has left the fleet is left alone, and goes with its namespace.
    pub(super) fn held_seats(&self) -> Vec<Seat> {
        let roster = self.hub.members.roster.read();
        let seated = |delivery: Arc<Delivery>| Some(seat(roster.members.get(delivery.cluster())?, Some(delivery)));
        let mut deliveries = self.deliveries();
        for stand_in in self.stand_ins() {
            // It may have been damaged since the line above.
            deliveries.retain(|other| other.cluster() != stand_in.cluster());
            deliveries.push(Arc::new(stand_in));
        }
        deliveries.into_iter().filter_map(seated).collect()
    }

    /// One for each of the placement's Deliveries that cannot be decoded.
    fn stand_ins(&self) -> impl Iterator<Item = Delivery> {
        let undecodable = self.hub.deliveries.cache(None).undecodable().into_iter();
        let uid = self.placement.metadata.uid.as_deref().unwrap_or_default();
        let own = undecodable.filter(|bad| bad.metadata.name == Some(self.delivery_name()));
        own.map(|bad| salvage::stand_in(bad.metadata, &bad.json, self.name.clone(), uid.to_owned()))
    }

    pub(super) fn take_seats(&mut self) {
        let roster = self.hub.members.roster.read();
        self.seats = self.held_seats();
        let overdue = self.due_for_failover(&roster);
        let limit = self.imposed.cluster_selector.as_ref();
        let clusters = roster.clusters(self.hub, self.name.namespace());
        let (schedule, failed_over) = seating::pick(&self.placement, limit, &clusters, &self.seats, overdue);
        self.freeze = self.freeze.take().or_else(|| seating::slip(&self.placement, &schedule, &self.seats));
        self.schedule = schedule;
        if self.freeze.is_none() {
            let picks = std::mem::take(&mut self.schedule.picks);
            seating::assign(&mut self.seats, picks, &failed_over, |name| Some(seat(roster.members.get(name)?, None)));
        }
        self.limits =
            Limits::new(&self.placement.spec.strategy, self.seats.iter().filter(|seat| seat.pick.is_some()).count());
    }

    fn due_for_failover(&mut self, roster: &Roster) -> Vec<String> {
        let Some(after) = self.placement.spec.policy.failover.as_ref().map(|failover| failover.after_seconds) else {
            return Vec::new();
        };
        let silent: Vec<_> = self
            .seats
            .iter()
            .filter(|seat| seat.pick.is_some() && seat.is_silent())
            .map(|seat| seat.name().to_owned())
            .collect();
        if silent.is_empty() {
            return Vec::new();
        }
        self.wake(self.now + FAILOVER_CHECK);
        let hearing = self.hub.members.roster.hearing(self.hub, self.now);
        let replace_at = |member: &Presence| hearing.replace_at(member.silent_since?, member.patience, after);
        silent
            .into_iter()
            .filter(|name| roster.members.get(name).and_then(replace_at).is_some_and(|at| at <= self.now))
            .collect()
    }

    /// Gives each seat its target, how far it has come, and whatever it must wait for.
    pub(super) async fn aim(&mut self, course: Course) -> anyhow::Result<()> {
        let fallback = course::fallback(&self.seats, &self.history, None);
        let (mut unwell, mut failing) = (HashMap::new(), HashMap::new());
        let mut seats = std::mem::take(&mut self.seats);
        for seat in &mut seats {
            let aim = course.aim(seat, &self.history, fallback).filter(|_| seat.pick.is_some());
            if let Some(aim) = aim
                && let Some(renderer) = self.renderer(aim.revision).await?
            {
                match renderer.render(&seat.cluster) {
                    Ok(rendered) => seat.target = Some(Target { revision: aim.revision, rendered }),
                    Err(error) => seat.wait = Some(Wait::Override(error)),
                }
            }
            // After a restart there is no telling, and the clock runs from when the revision was shipped.
            let since = |known: &Option<HashMap<String, Timestamp>>| {
                known.as_ref().map_or(Timestamp::MIN, |known| known.get(seat.name()).copied().unwrap_or(self.now))
            };
            let counts = seat.present().and_then(progress::content_answer).map(|status| status.counts);
            let is_failing = counts.is_some_and(|counts| counts.failed + counts.degraded > 0);
            let failing_since = is_failing.then(|| since(&self.memo.seats.failing_since));
            let since = since(&self.memo.seats.unwell_since);
            failing.extend(failing_since.map(|since| (seat.name().to_owned(), since)));
            self.judge(seat, failing_since.or(Some(since)));
            if !seat.is_silent() && seat.holding.progress().is_some_and(|progress| !progress.is_available()) {
                unwell.insert(seat.name().to_owned(), since);
            }
            if seat.wait.is_none() {
                seat.wait = self.gate(seat, course, aim.is_some_and(|aim| aim.returning));
            }
        }
        (self.seats, self.memo.seats) = (seats, Memo { unwell_since: Some(unwell), failing_since: Some(failing) });
        Ok(())
    }

    /// Works out what a seat holds, and wakes the placement when time alone would change that.
    pub(super) fn judge(&mut self, seat: &mut Seat, unwell_since: Option<Timestamp>) {
        seat.judge(&self.limits, unwell_since, self.now);
        self.wake(seat.holding.progress().filter(|_| !seat.is_silent()).and_then(Progress::changes_at));
    }
}
