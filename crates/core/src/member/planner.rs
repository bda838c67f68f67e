//! The agent as a state machine: it is told what the hub orders and what the member shows, and says what to do next.
//!
//! Work is per object, not per Delivery. An object has at most one request under way, whichever placements want it, so
//! one placement's deletion can never race another's apply. Only objects that something has touched are looked at.

mod answer;
mod apply;
mod claims;
mod differences;
mod fight;
mod judge;
mod kinds;
mod object;
mod order;
mod prune;
mod purge;
mod step;
#[cfg(test)]
mod tests;
mod verdict;
mod watches;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};
use std::sync::Arc;

use fleetpost_api::delivery::Leftover;
use jiff::{SignedDuration, Timestamp};
pub use prune::holds_data;
pub use step::*;

use self::claims::{Release, Role};
use self::kinds::KindState;
use self::object::{Lanes, Object, Sight};
use self::order::OrderState;
use self::prune::Confirmation;
use self::verdict::Setback;
use self::watches::WatchState;
use super::inventory::{Id, Inventory};
use super::refusal::Refusal;

const SECOND: SignedDuration = SignedDuration::from_secs(1);
/// How long an edit of the inventory that nothing waits for may stay unsaved.
const SAVE_DELAY: SignedDuration = SignedDuration::from_secs(2);
/// How long watches and kinds outlive their last use.
const TIDY_DELAY: SignedDuration = SignedDuration::from_secs(10);

#[derive(Default)]
pub struct Planner {
    now: Timestamp,
    steps: Vec<Step>,
    /// When [`Self::plan`] must run again if nothing else happens, object timers aside.
    alarm: Option<Timestamp>,
    last_serial: u64,

    orders: BTreeMap<Arc<str>, OrderState>,
    by_lineage: HashMap<u64, Arc<str>>,
    /// Deliveries with an order that has been announced and not yet set.
    loading: BTreeSet<Arc<str>>,
    unbound: BTreeSet<Arc<str>>,
    unreported: BTreeSet<Arc<str>>,
    /// Whether the Deliveries are fully listed at present, and whether they ever were.
    is_listed: bool,
    was_listed: bool,
    confirmation: Confirmation,

    inventory: Inventory,
    save_at: Option<Timestamp>,
    save_setback: Option<Setback>,
    awaiting_save: BTreeSet<Id>,

    objects: HashMap<Id, Box<Object>>,
    dirty: BTreeSet<Id>,
    timers: BTreeSet<(Timestamp, Id)>,
    lanes: Lanes,
    /// Objects whose one claim has been released, kept or not.
    released: HashSet<Id>,
    /// How many of them are on their way out.
    leaving: BTreeMap<Release, u32>,
    /// With the name of the Delivery that placed each.
    leftovers: BTreeMap<Id, (String, Leftover)>,
    leftovers_changed: bool,
    /// The UIDs of the leftovers that are to be deleted, and when we heard of each.
    purges: HashMap<String, Timestamp>,
    /// The UIDs that we deleted last.
    deleted: VecDeque<String>,

    kinds: BTreeMap<Kind, KindState>,
    watches: HashMap<Watch, WatchState>,
    tidy_at: Option<Timestamp>,
}

impl Planner {
    pub fn new(inventory: Inventory) -> Self {
        let unseen = |id: &Id| (id.clone(), Box::new(Object { sight: Sight::Unknown, ..Object::default() }));
        Self {
            objects: inventory.ids().map(unseen).collect(),
            last_serial: inventory.lineages().map(|lineage| lineage.id).max().unwrap_or_default(),
            inventory,
            ..Self::default()
        }
    }

    /// Call it before handing over what has happened since the last call. The time must never go back.
    pub fn advance(&mut self, now: Timestamp) {
        self.now = now;
    }

    /// The steps to start now. The end of each must be reported to the `finish_` method that [`Step`] names.
    pub fn plan(&mut self) -> Vec<Step> {
        self.alarm = None;
        while self.timers.first().is_some_and(|(at, _)| *at <= self.now) {
            self.dirty.extend(self.timers.pop_first().map(|(_, id)| id));
        }
        for name in std::mem::take(&mut self.unbound) {
            self.bind(&name);
        }
        loop {
            self.lanes.admit(&mut self.dirty);
            if self.dirty.is_empty() {
                break;
            }
            // Every release is registered before any deletion is decided.
            let batch = std::mem::take(&mut self.dirty);
            batch.iter().for_each(|id| self.with_object(id, Self::settle_claims));
            batch.iter().for_each(|id| self.with_object(id, Self::evaluate));
        }
        self.plan_kinds();
        self.plan_answers();
        self.plan_saves();
        if self.tidy_at.is_some_and(|at| self.is_due(at)) {
            self.tidy_at = None;
            self.tidy_watches();
            self.tidy_kinds();
        }
        std::mem::take(&mut self.steps)
    }

    pub fn next_wake(&self) -> Option<Timestamp> {
        self.timers.first().map(|(at, _)| *at).into_iter().chain(self.alarm).min()
    }

    pub fn finish_save(&mut self, page: u32, result: Result<(), Refusal>) {
        self.inventory.finish_save(page, result.is_ok());
        // A failure, or the end of one, is news for all that wait.
        let is_routine = result.is_ok() && self.save_setback.is_none();
        let unsaved = if is_routine { self.inventory.oldest_unsaved_edit() } else { u64::MAX };
        self.save_setback = result.err().map(|refusal| Setback::after(self.save_setback.take(), refusal, self.now));
        self.dirty.extend(self.awaiting_save.extract_if(.., |id| self.inventory.last_edit_of(id) < unsaved));
    }

    /// Every object that is on the member though nothing wants it, if that has changed and can be told.
    pub fn take_leftovers(&mut self) -> Option<impl ExactSizeIterator<Item = &Leftover>> {
        let can_tell = self.is_listed && self.loading.is_empty();
        (can_tell && std::mem::take(&mut self.leftovers_changed))
            .then(|| self.leftovers.values().map(|(_, leftover)| leftover))
    }

    fn with_object(&mut self, id: &Id, work: fn(&mut Self, &Id, &mut Object)) {
        let Some(mut object) = self.objects.remove(id) else { return };
        work(self, id, &mut object);
        let is_needed = !object.wants.is_empty() || self.inventory.get(id).is_some();
        if is_needed || object.attempt.is_some() {
            self.objects.insert(id.clone(), object);
        } else {
            self.assign(id, &mut object, Role::Idle);
            self.note(id, None);
            self.tidy_at.get_or_insert(self.now + TIDY_DELAY);
        }
    }

    fn evaluate(&mut self, id: &Id, object: &mut Object) {
        if object.attempt.is_some() {
            return;
        }
        if let Some(at) = object.wake_at.take() {
            self.timers.remove(&(at, id.clone()));
        }
        match object.role.clone() {
            Role::Released { terms, reprieve } => self.retire(id, object, &terms, reprieve),
            Role::Stranded => self.keep_stranded(id, object),
            Role::Led(_) | Role::Idle => {}
        }
        self.serve_wants(id, object);
        self.timers.extend(object.wake_at.map(|at| (at, id.clone())));
    }

    fn plan_saves(&mut self) {
        if !self.inventory.has_unawaited_edits() {
            self.save_at = None;
        } else {
            let at = *self.save_at.get_or_insert(self.now + SAVE_DELAY);
            if self.is_due(at) {
                self.save_at = None;
                self.inventory.ensure_saved(self.inventory.newest_edit());
            }
        }
        if self.save_setback.as_ref().map(|setback| setback.retry_at).is_none_or(|at| self.is_due(at)) {
            let saves = self.inventory.start_saves();
            self.steps.extend(saves.into_iter().map(|(number, page)| Step::Save { number, page }));
        }
    }

    /// Whether `at` has come. If not, the planner runs again then.
    fn is_due(&mut self, at: Timestamp) -> bool {
        if at > self.now {
            self.alarm = Some(self.alarm.map_or(at, |alarm| alarm.min(at)));
        }
        at <= self.now
    }

    /// A number that this member has never used.
    fn serial(&mut self) -> u64 {
        self.last_serial = self.now.as_microsecond().unsigned_abs().max(self.last_serial + 1);
        self.last_serial
    }
}
