//! Orders: taking them in, telling a restored hub from a later order, and binding their items to objects.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use fleetpost_api::apply::ApplyType;
use fleetpost_api::delivery::{DeliveryPolicy, DeliveryState, ObjectState};
use fleetpost_api::names::SYSTEM_NAMESPACE;
use fleetpost_api::part::Reach;
use fleetpost_api::reference::{Name, ResourceId};

use super::answer::{Reporting, Told};
use super::verdict::{Pace, Verdict};
use super::{Kind, Order, Planner, TIDY_DELAY};
use crate::manifest::{self, Identity};
use crate::member::desired::Desired;
use crate::member::health::Rule;
use crate::member::inventory::{Id, Lineage, SECRET_PREFIX};
use crate::member::live::Served;
use crate::rollout;

/// A wave, and a tier within it.
pub type Stage = (i32, u8);

pub struct OrderState {
    /// Without its status, which `told` stands for.
    pub order: Order,
    pub told: Option<Told>,
    pub lineage: Lineage,
    pub terms: Arc<Terms>,
    pub slots: Vec<Slot>,
    /// The slots that have no object, and those of envelope keys by key.
    pub loose: Vec<usize>,
    pub by_key: HashMap<String, usize>,
    /// Objects that are upcoming, or that an item names without being bound to.
    pub mentions: HashSet<Identity>,
    pub tally: Tally,
    /// Objects that wait for an earlier stage.
    pub parked: BTreeSet<Id>,
    pub reporting: Reporting,
}

/// What holds for every item of an order.
pub struct Terms {
    pub name: Arc<str>,
    pub lineage: u64,
    pub placement: Name,
    pub policy: DeliveryPolicy,
    /// One for each of the policy's.
    pub rules: Arc<[Rule]>,
}

pub struct Slot {
    pub desired: Arc<Desired>,
    pub id: Option<Id>,
    /// Whether it has no object only because its kind is not served, or not known yet.
    pub lacks_kind: bool,
    pub verdict: Verdict,
    /// Objects that this key delivered before, which stay until it is applied.
    pub shielded: BTreeSet<Id>,
}

/// One order's wish for one object.
#[derive(Clone)]
pub struct Want {
    pub terms: Arc<Terms>,
    pub slot: usize,
    pub desired: Arc<Desired>,
    pub served: Arc<Served>,
}

/// Running counts of an order's verdicts.
#[derive(Default)]
pub struct Tally {
    pub unavailable: BTreeMap<i32, u32>,
    pub untried: BTreeMap<Stage, u32>,
    pub tentative: u32,
    pub states: BTreeMap<ObjectState, u32>,
}

/// Adds or removes one, and says whether that was the last.
pub fn count<K: Ord + Copy>(counts: &mut BTreeMap<K, u32>, key: K, change: i32) -> bool {
    let count = counts.entry(key).or_default();
    *count = count.saturating_add_signed(change);
    *count == 0 && counts.remove(&key).is_some()
}

pub fn stage(desired: &Desired) -> Stage {
    (desired.directives.wave, manifest::tier(&desired.named.group, &desired.named.kind))
}

impl Tally {
    /// Says whether a stage has been cleared.
    fn change(&mut self, stage: Stage, verdict: &Verdict, change: i32) -> bool {
        count(&mut self.states, verdict.state, change);
        if matches!(verdict.pace, Pace::Working | Pace::Tentative) {
            self.tentative = self.tentative.saturating_add_signed(change);
        }
        let is_available = matches!(verdict.state, ObjectState::Available | ObjectState::Compared);
        let wave_cleared = !is_available && count(&mut self.unavailable, stage.0, change);
        let is_untried = matches!(verdict.pace, Pace::Working | Pace::Parked);
        (is_untried && count(&mut self.untried, stage, change)) || wave_cleared
    }

    pub fn has(&self, state: ObjectState) -> bool {
        self.states.contains_key(&state)
    }
}

impl Terms {
    pub fn applies(&self) -> bool {
        self.policy.apply.type_ != ApplyType::ReportDiff
    }

    pub fn account(&self) -> Option<&Name> {
        self.policy.service_account.as_ref()
    }

    /// A ResourcePlacement is confined to its namespace, whatever its items say.
    fn place(&self, desired: &Desired, namespaced: bool) -> Result<ResourceId, fleetpost_api::part::Fault> {
        let mut resource = manifest::check_scope(&desired.named, &desired.reach, namespaced)?;
        if let Some(own) = &self.placement.namespace {
            resource = manifest::check_scope(&resource, &Reach::Namespace(own.clone()), namespaced)?;
        }
        let is_system = resource.namespace.as_deref() == Some(SYSTEM_NAMESPACE);
        if is_system && resource.kind == "Secret" && resource.name.starts_with(SECRET_PREFIX) {
            return Err(manifest::fault(manifest::SCOPE_MISMATCH, "this name is reserved for the agent's inventory"));
        }
        Ok(resource)
    }

    /// The objects that a manifest may mean, when its scope is unknown or wrong.
    fn possible_identities(&self, desired: &Desired) -> impl Iterator<Item = Identity> {
        let named = Identity::of(&desired.named);
        let default = if let Reach::Namespace(own) = &desired.reach { Some(own.clone()) } else { None };
        let is_within_reach =
            |namespace: &Option<String>| self.placement.namespace.is_none() || *namespace == self.placement.namespace;
        let namespaces = [named.namespace.clone(), default, None].into_iter().filter(is_within_reach);
        namespaces.map(move |namespace| Identity { namespace, ..named.clone() })
    }
}

impl Planner {
    /// Whether every Delivery has been announced, and the watch on them is whole.
    pub fn set_listed(&mut self, is_listed: bool) {
        if is_listed && !std::mem::replace(&mut self.was_listed, true) {
            self.dirty.extend(self.objects.keys().cloned());
            self.leftovers_changed = true;
        }
        self.is_listed = is_listed;
        self.stir();
    }

    /// Says that a Delivery has an order that we have not been given yet.
    pub fn announce(&mut self, name: &Arc<str>) {
        self.loading.insert(name.clone());
    }

    pub fn set_order(&mut self, mut order: Order) {
        let name = order.name.clone();
        self.loading.remove(&name);
        let mut old = self.orders.remove(&name);
        let lineage = self.continue_lineage(&order, old.as_ref().map(|old| &old.lineage));
        self.stir_delivery(&name);
        if let Some(old) = &old {
            self.by_lineage.remove(&old.lineage.id);
            self.drop_wants(old);
        }
        self.by_lineage.insert(lineage.id, name.clone());

        let policy = order.spec.policy.clone();
        let rules = match &old {
            Some(old) if old.terms.policy.health_rules == policy.health_rules => old.terms.rules.clone(),
            _ => policy.health_rules.iter().map(Rule::compile).collect(),
        };
        let reporting = old.as_mut().map(|old| std::mem::take(&mut old.reporting)).unwrap_or_default().for_new_order();
        let slots = old.filter(|old| old.terms.policy == policy).map(|old| old.slots).unwrap_or_default();
        let placement = order.spec.placement.clone();
        let terms = Arc::new(Terms { name: name.clone(), lineage: lineage.id, placement, policy, rules });
        let (loose, by_key, mentions, tally, parked) = Default::default();
        let told = order.status.take().as_ref().map(Told::of);
        let state =
            OrderState { order, told, lineage, terms, slots, loose, by_key, mentions, tally, parked, reporting };
        self.orders.insert(name.clone(), state);
        self.unbound.insert(name);
    }

    /// The Delivery has gone. What it placed stays.
    pub fn remove_order(&mut self, name: &str) {
        self.loading.remove(name);
        if let Some(old) = self.orders.remove(name) {
            self.by_lineage.remove(&old.lineage.id);
            self.drop_wants(&old);
        }
        self.stir_delivery(name);
    }

    /// The lineage that an order belongs to: a new one unless the order is provably the last one or a later one.
    fn continue_lineage(&mut self, order: &Order, current: Option<&Lineage>) -> Lineage {
        let spec = &order.spec;
        let digest = rollout::order::digest(spec);
        let answered = order.status.as_ref().map_or(0, |status| status.observed_sequence);
        let is_same_delivery = |lineage: &&Lineage| {
            !lineage.broken && lineage.delivery_uid == order.uid && lineage.placement_uid == spec.placement_uid
        };
        let last = current.into_iter().chain(self.inventory.lineages().rev()).find(is_same_delivery).cloned();
        let follows = |last: &Lineage| match spec.sequence.cmp(&last.sequence) {
            std::cmp::Ordering::Less => false,
            std::cmp::Ordering::Equal => digest == last.digest,
            // A hub that keeps no trail and has caught up on numbers since a restore has at least lost our answers.
            std::cmp::Ordering::Greater if spec.trail.is_empty() => answered >= last.answered,
            std::cmp::Ordering::Greater => {
                spec.trail.iter().any(|past| past.sequence == last.sequence && past.digest == last.digest)
            }
        };
        let id = match &last {
            Some(last) if follows(last) => last.id,
            Some(last) => {
                self.inventory.put_lineage(&Lineage { broken: true, ..last.clone() });
                self.serial()
            }
            None => self.serial(),
        };
        if spec.state == DeliveryState::Withdraw && last.as_ref().is_some_and(|last| last.sequence != spec.sequence) {
            // What was kept when it was dropped may be free to go by now.
            for claimed in self.inventory.claimed_by(id).cloned().collect::<Vec<_>>() {
                self.inventory.edit(&claimed, |record| record.kept = None);
            }
        }
        let lineage = Lineage {
            id,
            delivery: order.name.to_string(),
            delivery_uid: order.uid.clone(),
            placement: spec.placement.clone(),
            placement_uid: spec.placement_uid.clone(),
            sequence: spec.sequence,
            digest,
            answered,
            broken: false,
        };
        self.inventory.put_lineage(&lineage);
        lineage
    }

    /// Has everything that a Delivery ever claimed looked at again.
    fn stir_delivery(&mut self, name: &str) {
        for lineage in self.inventory.lineages().filter(|lineage| lineage.delivery == name) {
            self.dirty.extend(self.inventory.claimed_by(lineage.id).cloned());
        }
        self.tidy_at.get_or_insert(self.now + TIDY_DELAY);
        self.stir();
    }

    fn drop_wants(&mut self, state: &OrderState) {
        for id in state.slots.iter().filter_map(|slot| slot.id.as_ref()) {
            if let Some(object) = self.objects.get_mut(id) {
                object.wants.retain(|want| want.terms.name != state.terms.name);
                self.dirty.insert(id.clone());
            }
        }
    }

    /// Gives each item its object, or its fault, by what is known of the kinds now.
    pub(super) fn bind(&mut self, name: &Arc<str>) {
        let Some(mut state) = self.orders.remove(name) else { return };
        self.drop_wants(&state);
        self.stir_delivery(name);
        let terms = state.terms.clone();
        let items = &state.order.items;
        let served: Vec<_> = items
            .iter()
            .map(|item| item.fault.is_none().then(|| self.served(&Kind::of(&item.named))).flatten())
            .collect();
        let mut placed: Vec<_> = std::iter::zip(items, &served)
            .map(|(item, served)| match served {
                // In another version that is still being looked up, the same kind may hide a duplicate.
                Some(served) if !self.is_resolving(&served.group, &served.kind) => {
                    terms.place(item, served.namespaced).map_err(Some)
                }
                _ => Err(item.fault.clone()),
            })
            .collect();
        let entries = placed.iter().enumerate();
        let entries = entries.filter_map(|(at, placed)| Some((at, items[at].source.as_ref(), placed.as_ref().ok()?)));
        for (index, fault) in manifest::duplicates(entries) {
            placed[index] = Err(Some(fault));
        }

        let mut earlier: HashMap<_, _> =
            state.slots.drain(..).filter_map(|slot| Some((slot.id.clone()?, slot))).collect();
        (state.loose, state.by_key, state.tally) = Default::default();
        state.mentions = state.order.upcoming.iter().flat_map(|item| terms.possible_identities(item)).collect();
        for (index, ((desired, placed), served)) in items.iter().zip(placed).zip(served).enumerate() {
            let (verdict, shielded) = Default::default();
            let mut slot = Slot { desired: desired.clone(), id: None, lacks_kind: false, verdict, shielded };
            match (placed, served) {
                (Ok(resource), Some(served)) => {
                    let identity = Identity::of(&resource);
                    let id =
                        self.objects.get_key_value(&identity).map_or_else(|| identity.into(), |(id, _)| id.clone());
                    if let Some(same) = earlier.remove(&id).filter(|old| old.desired.digest == desired.digest) {
                        slot.verdict = same.verdict;
                    }
                    let want = Want { terms: terms.clone(), slot: index, desired: desired.clone(), served };
                    let wants = &mut self.objects.entry(id.clone()).or_default().wants;
                    wants.reserve_exact(1);
                    wants.push(want);
                    self.dirty.insert(id.clone());
                    slot.id = Some(id);
                }
                (Err(Some(fault)), _) => slot.verdict = Verdict::failed(&fault.reason, fault.message),
                _ => slot.lacks_kind = true,
            }
            if slot.id.is_none() {
                state.loose.push(index);
                state.mentions.extend(terms.possible_identities(desired));
            }
            state.by_key.extend(desired.key.clone().map(|key| (key, index)));
            state.tally.change(stage(desired), &slot.verdict, 1);
            state.slots.push(slot);
        }
        if state.order.error.is_some() {
            // What could not be read may be what a later wave waits for.
            count(&mut state.tally.unavailable, 0, 1);
        }
        self.orders.insert(name.clone(), state);
        self.judge_kindless(name);
        self.unreported.insert(name.clone());
    }

    pub(super) fn set_verdict(&mut self, name: &Arc<str>, index: usize, verdict: Verdict) {
        let Some(state) = self.orders.get_mut(name) else { return };
        let Some(slot) = state.slots.get_mut(index).filter(|slot| slot.verdict != verdict) else { return };
        let stage = stage(&slot.desired);
        state.tally.change(stage, &verdict, 1);
        if state.tally.change(stage, &slot.verdict, -1) {
            self.dirty.append(&mut state.parked);
        }
        if !verdict.is_unapplied() {
            self.dirty.append(&mut slot.shielded);
        }
        slot.verdict = verdict;
        self.unreported.insert(name.clone());
    }
}
