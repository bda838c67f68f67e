//! Writing a placement's Deliveries.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use anyhow::{Context, ensure};
use fleetpost_api::ObjectMeta;
use fleetpost_api::delivery::{Delivery, DeliveryPolicy, DeliveryState};
use fleetpost_api::health_rule::HealthRuleSpec;
use fleetpost_api::kinds::FleetObject;
use fleetpost_api::names::{label, member_namespace};
use fleetpost_api::part::PartRef;
use fleetpost_api::reference::Name;
use fleetpost_core::rollout::course::History;
use fleetpost_core::rollout::order::{self, Cargo, Terms};
use fleetpost_core::rollout::{Seat, Step};
use futures::StreamExt;
use jiff::{SignedDuration, Timestamp};
use serde::de::IgnoredAny;
use tokio::sync::Semaphore;

use super::{Pass, handover, is_race};
use crate::janitor;
use crate::state::Hub;

const CREATIONS_AT_ONCE: usize = 32;
const UPDATES_AT_ONCE: usize = 16;
/// How often parts are read back while an agent says that it cannot read them.
const PART_CHECKS: SignedDuration = SignedDuration::from_secs(30);

/// Bounds the writes of all placements together. Each makes an agent send two more requests, and an API server with a
/// long queue is slow for everyone. First Deliveries have their own lane, so that a new placement waits for no rollout.
pub struct Lanes {
    creations: Semaphore,
    updates: Semaphore,
}

impl Default for Lanes {
    fn default() -> Self {
        Self { creations: Semaphore::new(CREATIONS_AT_ONCE), updates: Semaphore::new(UPDATES_AT_ONCE) }
    }
}

/// Keeps the record of who depends on whom, and wakes the placements that may be waiting to withdraw.
pub fn note_dependencies(hub: &Hub, old: Option<&Delivery>, new: Option<&Delivery>) {
    for delivery in old.into_iter().chain(new).filter(|delivery| !delivery.spec.record.depends_on.is_empty()) {
        let name = Name::of(&delivery.metadata).name;
        let is_last = new.is_none() && hub.deliveries.cache(None).group(&name).is_empty();
        for dependency in &delivery.spec.record.depends_on {
            if is_last {
                hub.dependent_deliveries.remove(dependency, &name);
            } else {
                hub.dependent_deliveries.add(dependency.clone(), name.clone());
            }
            hub.queues.placements.add_after(dependency.clone(), crate::coalesce::gathering(100));
        }
    }
}

/// What the writes of one pass share.
struct Batch<'a> {
    hub: &'a Hub,
    era: u64,
    name: String,
    terms: Terms,
    history: &'a History,
}

impl Batch<'_> {
    async fn write(&self, seat: &Seat, upcoming: Option<PartRef>) -> anyhow::Result<Option<Arc<Delivery>>> {
        let Lanes { creations, updates } = &self.hub.lanes;
        let _turn = if seat.delivery.is_some() { updates } else { creations }.acquire().await?;
        ensure!(self.hub.era.current() == Some(self.era), "the hub's storage has been restored meanwhile");
        // Held until the Delivery refers to them.
        let mut stored = Vec::new();
        let mut cargo = Cargo { shipment: None, upcoming };
        if let Some(target) = seat.target.as_ref().filter(|_| seat.step == Step::Ship) {
            let mut parts = Vec::new();
            for part in &target.rendered.parts {
                let mut reference = part.reference.clone();
                if let Some(encoded) = &part.unstored {
                    let part = self.hub.parts.store(encoded).await?;
                    reference.secrets = part.reference().secrets;
                    stored.push(part);
                }
                parts.push(reference);
            }
            let outline = self.history.get(&target.revision).map(|snapshot| snapshot.spec.outline.clone());
            cargo.shipment = Some((parts, outline.unwrap_or_default()));
        }
        let Some(spec) = order::next(seat, &self.terms, cargo, Timestamp::now()) else { return Ok(None) };
        let mut delivery = Delivery::new(Some(&member_namespace(seat.name())), &self.name);
        if let Some(old) = &seat.delivery {
            // One empty entry turns off field tracking, which makes each later write dearer and serves nobody.
            delivery.metadata = ObjectMeta { managed_fields: Some(vec![Default::default()]), ..old.metadata.clone() };
        }
        let labels = delivery.metadata.labels.get_or_insert_default();
        labels.insert(label::PARENT_PLACEMENT.to_owned(), self.terms.placement.name.clone());
        delivery.spec = spec;
        let saved = self
            .hub
            .deliveries
            .save(&delivery)
            .await
            .with_context(|| format!("writing the Delivery for {}", seat.name()))?;
        note_dependencies(self.hub, seat.delivery.as_deref(), Some(&saved));
        if janitor::is_spent(&saved) {
            self.hub.queues.deliveries.add(Name::of(&saved.metadata));
        }
        Ok(Some(saved))
    }
}

impl Pass<'_> {
    /// Writes every Delivery that differs from what its seat calls for. One failure holds up no other cluster.
    pub(super) async fn write_deliveries(&mut self, removal: DeliveryState) -> anyhow::Result<()> {
        if self.write_seats(removal).await? {
            handover::settle(self.hub, &self.name);
        }
        Ok(())
    }

    /// The seats need not be all of the placement's. Returns whether each now names all that is on its way to it.
    pub(super) async fn write_seats(&mut self, removal: DeliveryState) -> anyhow::Result<bool> {
        self.mend_lost_parts();
        let awaiting: Vec<_> = self.seats.iter().map(|seat| self.awaits_content(seat)).collect();
        let upcoming = match self.memo.selection.content.outline.as_mut().filter(|_| awaiting.contains(&Some(true))) {
            Some(outline) => Some(outline.store(&self.hub.parts).await?),
            None => None,
        };
        let batch = Batch {
            hub: self.hub,
            era: self.memo.era,
            name: self.delivery_name(),
            terms: self.terms(removal),
            history: &self.history,
        };
        let is_decided = !awaiting.contains(&None);
        let mut writes = Vec::new();
        for (index, (seat, awaits)) in self.seats.iter().zip(awaiting).enumerate() {
            let held = seat.delivery.as_ref().and_then(|delivery| delivery.spec.upcoming.as_deref());
            // Two copies of one part are alike, and swapping them would be a write for nothing.
            let same = held.filter(|held| {
                upcoming.as_ref().is_some_and(|new| new.digest == held.digest) && self.hub.parts.exist(&held.secrets)
            });
            let upcoming = awaits.map_or(held, |awaits| same.or(upcoming.as_ref()).filter(|_| awaits));
            if order::is_due(seat, &batch.terms, upcoming) {
                let write = batch.write(seat, upcoming.cloned());
                writes.push(async move { (index, write.await) });
            }
        }
        let results: Vec<_> = futures::stream::iter(writes).buffer_unordered(CREATIONS_AT_ONCE).collect().await;

        let mut seats = std::mem::take(&mut self.seats);
        let mut outcome = Ok(());
        for (index, result) in results {
            match result {
                Ok(Some(saved)) => {
                    let seat = &mut seats[index];
                    seat.delivery = Some(saved);
                    if seat.step != Step::Stay {
                        self.judge(seat, None);
                    }
                }
                Ok(None) => {}
                // A race must not hide a refusal.
                Err(error) if outcome.is_err() && is_race(&error) => {}
                Err(error) => outcome = Err(error),
            }
        }
        self.seats = seats;
        if outcome.is_err() && self.memo.selection.is_fresh {
            self.hub.stale.insert(self.name.clone());
        }
        outcome.map(|()| is_decided)
    }

    fn terms(&self, removal: DeliveryState) -> Terms {
        let mut policy = order::policy(&self.placement, self.imposed.service_account.as_deref(), self.health_rules());
        // What was applied as an account is withdrawn as that account, and a broken limit lifts nothing.
        if self.freeze.is_some() || self.placement.metadata.deletion_timestamp.is_some() {
            let interrupted =
                || self.seats.iter().filter_map(|seat| seat.delivery.as_deref()).find(|it| it.is_interrupted());
            let held = self.seats.iter().find_map(Seat::present).or_else(interrupted);
            if let Some(held) = held.map(|delivery| &delivery.spec.policy) {
                let service_account =
                    self.imposed.service_account.as_ref().and(policy.service_account).or(held.service_account.clone());
                policy = DeliveryPolicy { grace_seconds: policy.grace_seconds, service_account, ..held.clone() };
            }
        }
        Terms {
            placement: self.name.clone(),
            uid: self.placement.metadata.uid.clone().unwrap_or_default(),
            policy,
            depends_on: self.placement.dependencies().collect(),
            removal,
        }
    }

    /// The rules for the kinds of every revision that a cluster holds or is to hold. Of two for one kind, the first
    /// by name counts.
    fn health_rules(&self) -> Vec<HealthRuleSpec> {
        let rules = self.hub.health_rules.all();
        if rules.is_empty() {
            return Vec::new();
        }
        let revisions =
            self.seats.iter().flat_map(|seat| [seat.revision(), seat.target.as_ref().map(|target| target.revision)]);
        let snapshots =
            revisions.flatten().collect::<BTreeSet<_>>().into_iter().filter_map(|revision| self.history.get(&revision));
        let kinds: BTreeSet<_> = snapshots.flat_map(|snapshot| &snapshot.spec.kinds).collect();
        let rule_for = |kind: &&fleetpost_api::snapshot::GroupKind| {
            rules.iter().find(|rule| rule.spec.group == kind.group && rule.spec.kind == kind.kind)
        };
        kinds.iter().filter_map(rule_for).map(|rule| rule.spec.clone()).collect()
    }

    /// Whether the selection names objects that the cluster is yet to be sent, and that another placement may be
    /// about to drop. Nothing means that it is too early to say: the grace period covers a burst of edits.
    fn awaits_content(&self, seat: &Seat) -> Option<bool> {
        let Some(outline) =
            self.content().outline.as_ref().filter(|_| seat.pick.is_some() && seat.step != Step::Withdraw)
        else {
            return Some(false);
        };
        let record = seat.delivery.as_ref().map(|delivery| &delivery.spec.record);
        let held = match seat.target.as_ref().filter(|_| seat.step == Step::Ship) {
            Some(target) => self.history.get(&target.revision).map(|snapshot| &snapshot.spec.outline),
            None => record.and_then(|record| record.outline.as_ref()),
        };
        if held.is_some_and(|held| held == outline.digest()) {
            return Some(false);
        }
        if self.memo.revisions.pace.wait_until(self.now).is_some() && self.wake_at.is_some() && !self.is_external() {
            return None;
        }
        // A cluster that is taken back from this content on purpose is to lose what the content added.
        let newest = self.history.values().next_back().filter(|newest| self.content().is_in(&newest.spec));
        let had_it = |index| seat.revision().max(record.and_then(|record| record.last_good)) >= Some(index);
        Some(
            !newest.is_some_and(|newest| {
                newest.spec.failure.is_some() || self.pin().is_some() || had_it(newest.spec.index)
            }),
        )
    }

    /// Reads back the parts of the Deliveries that agents complain of. That discards any that are damaged.
    pub(super) async fn check_parts(&mut self) {
        let mut parts = HashSet::new();
        for delivery in self.seats.iter().filter_map(Seat::present) {
            let Some(status) = delivery.answer().filter(|status| status.error.is_some()) else { continue };
            let unread = &status.unread_parts;
            let is_suspect = |part: &&PartRef| unread.is_empty() || unread.iter().any(|it| it.digest == part.digest);
            parts.extend(
                delivery.spec.parts.iter().chain(delivery.spec.upcoming.as_deref()).filter(is_suspect).cloned(),
            );
        }
        if parts.is_empty() {
            return;
        }
        if self.memo.parts_checked_at.is_none_or(|at| at + PART_CHECKS <= self.now) {
            self.memo.parts_checked_at = Some(self.now);
            for part in parts {
                let _ = self.hub.parts.load::<IgnoredAny>(&part).await;
            }
        }
        self.wake(self.memo.parts_checked_at.map(|at| at + PART_CHECKS));
    }

    /// Ships the same content again where someone has deleted a part that a Delivery names.
    fn mend_lost_parts(&mut self) {
        for seat in self
            .seats
            .iter_mut()
            .filter(|seat| self.memo.selection.is_fresh && seat.step == Step::Stay && seat.is_up_to_date())
        {
            if seat
                .present()
                .is_some_and(|delivery| !delivery.spec.parts.iter().all(|part| self.hub.parts.exist(&part.secrets)))
            {
                seat.step = Step::Ship;
            }
        }
    }
}
