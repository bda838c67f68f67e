//! A Delivery's status, and when to write it.

use std::collections::HashMap;
use std::sync::Arc;

use fleetpost_api::MicroTime;
use fleetpost_api::apply::FieldDifference;
use fleetpost_api::condition::whole_seconds;
use fleetpost_api::delivery::{Counts, DeliveryState, DeliveryStatus, Differences, ObjectState, ObjectStatus};
use fleetpost_api::reference::ResourceId;
use jiff::{SignedDuration, Timestamp};

use super::order::{OrderState, Slot};
use super::verdict::doubling;
use super::{Planner, SECOND, Step};
use crate::member::inventory::Id;
use crate::{digest, text};

/// The most that `objects` may take, well under the size limit of an object.
const OBJECTS_BYTES: usize = 512 << 10;
const MOST_LEFTOVERS: usize = 200;
const MOST_UNREAD_PARTS: usize = 200;

#[derive(Default)]
pub struct Reporting {
    /// Since when the hub's copy may have been out of date.
    since: Option<Timestamp>,
    /// The edit of the inventory that the status is waiting to see saved.
    awaited_edit: Option<u64>,
    sending: Option<Told>,
    sent_at: Timestamp,
    failures: u32,
}

/// A status that the hub has. It keeps only the entries that the next one builds on, and the digest of the whole.
pub struct Told {
    status: DeliveryStatus,
    digest: String,
}

impl Told {
    pub fn of(whole: &DeliveryStatus) -> Self {
        let mut status = whole.clone();
        status.objects.retain(has_differences);
        status.objects.shrink_to_fit();
        Self { status, digest: digest::short(whole) }
    }
}

impl Reporting {
    pub fn for_new_order(self) -> Self {
        Self { sending: self.sending, ..Self::default() }
    }
}

impl Planner {
    /// Says what the hub has as a Delivery's status.
    pub fn see_answer(&mut self, name: &Arc<str>, status: Option<DeliveryStatus>) {
        if let Some(state) = self.orders.get_mut(name) {
            state.told = status.as_ref().map(Told::of);
            state.reporting.failures = 0;
            self.unreported.insert(name.clone());
        }
    }

    pub fn finish_answer(&mut self, name: &Arc<str>, is_written: bool) {
        let Some(state) = self.orders.get_mut(name) else { return };
        let Some(sent) = state.reporting.sending.take() else { return };
        if !is_written {
            state.reporting.failures += 1;
            self.unreported.insert(name.clone());
        } else if sent.status.observed_sequence == state.lineage.sequence {
            state.lineage.answered = sent.status.observed_sequence;
            state.told = Some(sent);
            state.reporting.failures = 0;
        }
    }

    /// How many items are in each state, over all orders.
    pub fn counts(&self) -> Counts {
        counts(self.orders.values())
    }

    pub(super) fn plan_answers(&mut self) {
        for name in self.unreported.clone() {
            let Some(mut state) = self.orders.remove(&name) else {
                self.unreported.remove(&name);
                continue;
            };
            if !self.loading.contains(&name) && state.reporting.sending.is_none() && self.answer(&mut state) {
                (state.reporting.since, state.reporting.awaited_edit) = (None, None);
                self.unreported.remove(&name);
            }
            self.orders.insert(name, state);
        }
    }

    /// Says whether the hub now has, or is being sent, all that it should know.
    fn answer(&mut self, state: &mut OrderState) -> bool {
        if state.order.spec.state == DeliveryState::Pending {
            return true;
        }
        let since = *state.reporting.since.get_or_insert(self.now);
        let told = state.told.as_ref().filter(|told| told.status.observed_sequence == state.order.spec.sequence);
        let previous = told.map(|told| &told.status);
        let tally = &state.tally;
        // An order that settles quickly is answered once, and a mend or a restart not at all.
        let patience = match previous {
            _ if tally.tentative > 0 || !self.is_listed => SECOND * if previous.is_some() { 10 } else { 4 },
            _ if tally.has(ObjectState::Pending) || tally.has(ObjectState::Progressing) => SECOND,
            _ => SignedDuration::ZERO,
        };
        let pause = match state.reporting.failures {
            0 if previous.is_some_and(|previous| previous.counts == counts([&*state])) && !tally.states.is_empty() => {
                SECOND
            }
            0 => SignedDuration::ZERO,
            failures => doubling(SECOND / 50, failures, SECOND * 8),
        };
        if !self.is_due((since + patience).max(state.reporting.sent_at + pause)) {
            return false;
        }
        let is_leaving = state.order.spec.state != DeliveryState::Present;
        let is_kept = |id: &Id| self.inventory.get(id).is_some_and(|record| record.kept.is_some());
        let finished = is_leaving && self.inventory.claimed_by(state.lineage.id).all(is_kept);
        let mut leftovers = self.leftovers.iter().filter(|(_, (delivery, _))| *delivery == *state.order.name);
        if is_leaving && !finished && previous.is_none() && leftovers.all(|(id, _)| is_kept(id)) {
            return true;
        }
        // What the hub is told must survive a restart. A failed save holds back only the end of a withdrawal.
        let newest = self.inventory.newest_edit();
        let edit = if finished { newest } else { *state.reporting.awaited_edit.get_or_insert(newest) };
        if !self.inventory.ensure_saved(edit) && (finished || self.save_setback.is_none()) {
            return false;
        }
        let status = self.status(state, previous, finished);
        let sending = Told::of(&status);
        if told.is_none_or(|told| told.digest != sending.digest) {
            (state.reporting.sending, state.reporting.sent_at) = (Some(sending), self.now);
            self.steps.push(Step::Answer { delivery: state.order.name.clone(), status });
        }
        true
    }

    fn status(&self, state: &OrderState, previous: Option<&DeliveryStatus>, finished: bool) -> DeliveryStatus {
        let order = &state.order;
        let counts = counts([state]);
        debug_assert_eq!(counts.total(), state.slots.len());
        let is_ready = counts.is_ready() && order.error.is_none() && order.spec.state == DeliveryState::Present;
        let now = MicroTime(Timestamp::from_microsecond(self.now.as_microsecond()).unwrap_or(self.now));
        let earlier = state.told.iter().flat_map(|told| &told.status.objects);
        let earlier: HashMap<_, _> = earlier.map(|entry| (&entry.resource, entry)).collect();
        let mut leftovers: Vec<_> =
            self.leftovers.iter().filter(|(_, (delivery, _))| *delivery == *order.name).collect();
        // What blocks comes before what only waits for it.
        leftovers.sort_by_key(|(_, (_, leftover))| leftover.reason != super::prune::BLOCKED);
        DeliveryStatus {
            observed_sequence: order.spec.sequence,
            counts,
            ready_since: is_ready.then(|| previous.and_then(|previous| previous.ready_since.clone()).unwrap_or(now)),
            error: order.error.clone(),
            // A list that is cut short would pass the rest off as sound.
            unread_parts: Some(&order.unread_parts)
                .filter(|all| all.len() <= MOST_UNREAD_PARTS)
                .cloned()
                .unwrap_or_default(),
            objects: fit(state.slots.iter().map(|slot| self.entry(slot, &earlier)).collect(), OBJECTS_BYTES),
            leftovers: leftovers.into_iter().take(MOST_LEFTOVERS).map(|(_, (_, leftover))| leftover.clone()).collect(),
            finished,
            namespaces: Box::default(),
        }
    }

    fn entry(&self, slot: &Slot, earlier: &HashMap<&ResourceId, &ObjectStatus>) -> ObjectStatus {
        let (named, verdict) = (&slot.desired.named, &slot.verdict);
        let resource = match &slot.id {
            Some(id) => id.in_version(&named.version),
            None => ResourceId {
                group: text::clip(&named.group, 253),
                version: text::clip(&named.version, 63),
                kind: text::clip(&named.kind, 63),
                namespace: named.namespace.as_ref().map(|namespace| text::clip(namespace, 63)),
                name: text::clip(&named.name, 512),
            },
        };
        let differences = |fields: &[FieldDifference], before: Option<&Differences>| {
            let now = || Some(whole_seconds(self.now));
            (!fields.is_empty()).then(|| Differences {
                first_observed: before.map_or_else(now, |before| before.first_observed.clone()),
                observed: before
                    .filter(|before| before.fields == fields)
                    .map_or_else(now, |before| before.observed.clone()),
                generation: verdict.generation,
                fields: fields.to_vec(),
            })
        };
        let before = earlier.get(&resource);
        ObjectStatus {
            source: slot.desired.source.clone(),
            state: verdict.state,
            reason: verdict.reason.clone(),
            message: verdict.message.clone(),
            drift: differences(&verdict.drift, before.and_then(|before| before.drift.as_ref())),
            diff: differences(&verdict.diff, before.and_then(|before| before.diff.as_ref())),
            mirrored_status: verdict.mirrored_status.clone(),
            resource,
        }
    }
}

fn counts<'a>(orders: impl IntoIterator<Item = &'a OrderState>) -> Counts {
    let mut counts = Counts::default();
    orders.into_iter().flat_map(|order| &order.tally.states).for_each(|(state, count)| *counts.of(*state) += count);
    counts
}

fn has_differences(entry: &ObjectStatus) -> bool {
    entry.drift.is_some() || entry.diff.is_some()
}

/// Leaves out healthy entries first, then the details of troubled ones, and those themselves last.
pub(super) fn fit(mut entries: Vec<ObjectStatus>, bytes: usize) -> Vec<ObjectStatus> {
    let size = |entry: &ObjectStatus| digest::to_json(entry).len() + 1;
    let urgency = |entry: &ObjectStatus| match entry.state {
        ObjectState::Failed | ObjectState::Degraded => 0,
        ObjectState::Progressing | ObjectState::Pending | ObjectState::Untracked => 1,
        _ if has_differences(entry) => 2,
        _ if entry.mirrored_status.is_some() => 3,
        _ => 4,
    };
    if entries.iter().map(size).sum::<usize>() <= bytes {
        return entries;
    }
    entries.sort_by_key(urgency);
    let is_troubled = |entry: &ObjectStatus| urgency(entry) <= 2;
    let mut excess = entries.iter().filter(|entry| is_troubled(entry)).map(size).sum::<usize>().saturating_sub(bytes);
    for entry in entries.iter_mut().rev().filter(|entry| is_troubled(entry)) {
        if excess == 0 {
            break;
        }
        let whole = size(entry);
        entry.mirrored_status = None;
        entry.message = entry.message.as_deref().map(|message| text::clip(message, 120));
        entry.drift.iter_mut().chain(&mut entry.diff).for_each(|differences| differences.fields.truncate(1));
        excess = excess.saturating_sub(whole - size(entry));
    }
    let mut used = 0;
    let fits = |entry: &ObjectStatus| {
        used += size(entry);
        used <= bytes
    };
    entries.into_iter().take_while(fits).collect()
}
