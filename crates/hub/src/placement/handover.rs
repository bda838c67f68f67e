//! Holding back an order that lets go of objects until every other placement has said what it wants.
//!
//! An object moves in two edits, which reach the hub through different watches and leave it in different writes. If
//! only the giving side got through, the grace period would run out on the member.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use dashmap::DashMap;
use fleetpost_api::reference::{Name, ResourceId};
use fleetpost_core::digest;
use fleetpost_core::rollout::{Seat, Step};
use jiff::SignedDuration;
use tokio::sync::Mutex;

use super::Pass;
use crate::state::Hub;

/// How long a placement that cannot write its orders holds up others. A dead connection is replaced sooner.
const PATIENCE: Duration = Duration::from_secs(90);
const RETRY: SignedDuration = SignedDuration::from_millis(250);

type Objects = Arc<HashSet<ResourceId>>;

#[derive(Default)]
pub struct Handovers {
    /// Since when each placement's Deliveries may have lacked something that it selects, and what it selects if that
    /// has been read.
    unsettled: DashMap<Name, (Instant, Option<Objects>)>,
    /// The caches of envelopes and placements have every edit from before this.
    caught_up_to: Mutex<Option<Instant>>,
}

#[derive(Default)]
pub struct Memo {
    /// Those of the newest revision.
    objects: Option<Objects>,
    /// For each [`Wish`]: what it is, and when the caches were found to have every earlier edit.
    waits: [Option<(String, Instant)>; 2],
}

#[derive(Clone, Copy)]
enum Wish {
    Revision,
    Withdrawal,
}

impl Handovers {
    pub fn unsettle(&self, placement: Name) {
        self.unsettled.entry(placement).or_insert_with(|| (Instant::now(), None)).1 = None;
    }
}

/// Notes that a placement's Deliveries name all that it selects, unless its selection has changed again.
pub fn settle(hub: &Hub, placement: &Name) {
    hub.handovers.unsettled.remove_if(placement, |_, _| !hub.stale.contains(placement));
}

/// Passes that ask together share one answer.
async fn is_caught_up(hub: &Hub) -> kube::Result<bool> {
    let asked_at = Instant::now();
    let mut caught_up_to = hub.handovers.caught_up_to.lock().await;
    if *caught_up_to < Some(asked_at) {
        let started_at = Instant::now();
        if tokio::try_join!(hub.envelopes.has_every_edit(), hub.placements.has_every_edit())? != (true, true) {
            return Ok(false);
        }
        *caught_up_to = Some(started_at);
    }
    Ok(true)
}

impl Pass<'_> {
    /// Says what the placement selects, so that only those that let go of any of it wait for its Deliveries.
    pub(super) fn declare_objects(&self) {
        if let Some(mut entry) = self.hub.handovers.unsettled.get_mut(&self.name)
            && !self.hub.stale.contains(&self.name)
        {
            entry.1 = Some(self.content().objects.clone());
        }
    }

    /// Takes back this pass's withdrawals if it is too early for them, and says whether it did.
    pub(super) async fn defer_withdrawals(&mut self) -> kube::Result<bool> {
        let is_leaving = |seat: &Seat| seat.step == Step::Withdraw;
        let leaving: Vec<_> = self.seats.iter().filter(|seat| is_leaving(seat)).map(Seat::name).collect();
        if leaving.is_empty() || self.may_let_go(Wish::Withdrawal, digest::short(&leaving)).await? {
            return Ok(false);
        }
        self.seats.iter_mut().filter(|seat| is_leaving(seat)).for_each(|seat| seat.step = Step::Stay);
        Ok(true)
    }

    /// Whether it is too early to make the content a revision, because it may lack objects of the newest one.
    pub(super) async fn defers_revision(&mut self) -> kube::Result<bool> {
        let content = &self.memo.selection.content;
        let Some(outline) = content.outline.as_ref().filter(|_| content.hold.is_none()) else { return Ok(false) };
        let (outline, objects) = (outline.digest().to_owned(), content.objects.clone());
        let is_same = self.history.values().next_back().is_none_or(|newest| newest.spec.outline == outline);
        let only_adds = || self.memo.handover.objects.as_ref().is_some_and(|old| old.is_subset(&objects));
        if !is_same && !only_adds() && !self.may_let_go(Wish::Revision, outline).await? {
            return Ok(true);
        }
        self.memo.handover.objects = Some(objects);
        Ok(false)
    }

    /// Whether objects may be let go of now. If not, the placement is woken again. `what` tells one wish from the next.
    async fn may_let_go(&mut self, wish: Wish, what: String) -> kube::Result<bool> {
        let mut waiting = self.memo.handover.waits[wish as usize].take().filter(|(earlier, _)| *earlier == what);
        if waiting.is_none() && is_caught_up(self.hub).await? {
            waiting = Some((what, Instant::now()));
        }
        // By name alone, since two manifests of one object need not agree on its version, or both name its namespace.
        let held = self.memo.handover.objects.as_ref();
        let held: Option<HashSet<_>> = held.map(|held| held.iter().map(|id| &id.name).collect());
        let may_want = |objects: &Option<Objects>| {
            held.as_ref().zip(objects.as_ref()).is_none_or(|(held, ids)| ids.iter().any(|id| held.contains(&id.name)))
        };
        let is_free = waiting.as_ref().is_some_and(|(_, caught_up_at)| {
            !self.hub.handovers.unsettled.iter().any(|other| {
                let (name, (since, objects)) = other.pair();
                *name != self.name && since <= caught_up_at && since.elapsed() < PATIENCE && may_want(objects)
            })
        });
        if !is_free {
            self.memo.handover.waits[wish as usize] = waiting;
            self.wake(self.now + RETRY);
        }
        Ok(is_free)
    }
}
