//! Whose an object is: which order leads it, or whether it has been released or only lost sight of.

use std::sync::Arc;

use fleetpost_api::delivery::DeliveryState;
use fleetpost_api::reference::Name;
use jiff::{SignedDuration, Timestamp};

use super::Planner;
use super::object::{Memory, Object};
use super::order::{Stage, Terms, Want, count};
use crate::manifest::{self, Identity};
use crate::member::inventory::{Claim, Id, Origin, Record};

#[derive(Clone, Default)]
pub enum Role {
    /// Nothing is to be written, and nothing deleted.
    #[default]
    Idle,
    /// This rendering is the one that is applied.
    Led(Want),
    /// An order has let go of it, and no other claims it. `reprieve` is a placement that is about to.
    Released { terms: Arc<Terms>, reprieve: Option<Name> },
    /// No order says anything about it.
    Stranded,
}

/// An object's place in the line for deletion.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Release {
    pub lineage: u64,
    pub stage: Stage,
    pub due: Timestamp,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Standing {
    Wanted,
    /// Wanted under ReportDiff, after having been applied.
    Compared,
    /// Its order cannot say at present whether it is wanted.
    Holding,
    Released,
    Abandoned,
    Stranded,
}

impl Role {
    fn has_same_goal(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Led(old), Self::Led(new)) => {
                old.desired.digest == new.desired.digest && old.terms.policy == new.terms.policy
            }
            (Self::Released { terms: old, reprieve: was }, Self::Released { terms: new, reprieve: is }) => {
                old.lineage == new.lineage && was.is_some() == is.is_some()
            }
            (Self::Idle, Self::Idle) | (Self::Stranded, Self::Stranded) => true,
            _ => false,
        }
    }
}

impl Planner {
    /// Brings an object's claims in line with the orders, and gives it its role.
    pub(super) fn settle_claims(&mut self, id: &Id, object: &mut Object) {
        let mut record = self.inventory.get(id).cloned().unwrap_or_default();
        let mut claims: Vec<_> =
            record.claims.drain(..).map(|claim| (self.standing(id, object, &claim), claim)).collect();
        claims.retain(|(standing, _)| *standing != Standing::Abandoned);
        if claims.is_empty() {
            record = Record::default();
        }

        let leader = leader(&object.wants, &claims, &record).cloned();
        let mut joined = Vec::new();
        if let Some(leader) = &leader {
            // This is the move between placements, and the taking back after a restore.
            claims.retain(|(standing, _)| !matches!(standing, Standing::Released | Standing::Stranded));
            for want in object.wants.iter().filter(|want| want.terms.applies()) {
                let claim = Claim { lineage: want.terms.lineage, key: want.desired.key.clone() };
                match claims.iter_mut().find(|(_, held)| held.lineage == claim.lineage) {
                    Some((_, held)) => *held = claim,
                    None if want.desired.digest == leader.desired.digest => {
                        claims.push((Standing::Wanted, claim));
                        joined.push(&want.terms.name);
                    }
                    None => {}
                }
            }
            if record.mark.is_empty() {
                record.mark = self.new_mark();
            }
            let directives = &leader.desired.directives;
            (record.version, record.kept) = (leader.served.version.clone(), None);
            (record.wave, record.prune) = (directives.wave, directives.prune);
        }
        // It goes with the last claim.
        while claims.len() > 1
            && let Some(at) = claims.iter().position(|(standing, _)| *standing == Standing::Released)
        {
            claims.remove(at);
        }

        let role = match (leader, &claims[..]) {
            (Some(leader), _) => Role::Led(leader),
            (None, [(Standing::Released, claim)]) => self.released_by(id, claim.lineage),
            (None, [_, ..]) if claims.iter().all(|(standing, _)| *standing == Standing::Stranded) => Role::Stranded,
            _ => Role::Idle,
        };
        record.claims = claims.into_iter().map(|(_, claim)| claim).collect();
        record.claims.shrink_to_fit();
        if let Some(old) = self.inventory.get(id).filter(|old| old.claims != record.claims) {
            self.unreported.extend(old.claims.iter().filter_map(|claim| self.by_lineage.get(&claim.lineage)).cloned());
        }
        self.inventory.put(id, record);
        for state in joined.into_iter().filter_map(|name| self.orders.get(name)) {
            self.inventory.put_lineage(&state.lineage);
        }
        self.assign(id, object, role);
    }

    pub(super) fn new_mark(&mut self) -> String {
        format!("{:x}", self.serial())
    }

    fn standing(&mut self, id: &Id, object: &Object, claim: &Claim) -> Standing {
        if let Some(want) = object.wants.iter().find(|want| want.terms.lineage == claim.lineage) {
            return if want.terms.applies() { Standing::Wanted } else { Standing::Compared };
        }
        let Some(state) = self.by_lineage.get(&claim.lineage).and_then(|name| self.orders.get_mut(name)) else {
            let delivery = self.inventory.lineage(claim.lineage).map_or("", |lineage| &lineage.delivery);
            let order = self.orders.get(delivery).map(|state| &state.order);
            let is_on_its_way = order.map_or(self.loading.contains(delivery), |order| order.is_undecodable);
            return if is_on_its_way || !self.was_listed { Standing::Holding } else { Standing::Stranded };
        };
        match state.order.spec.state {
            DeliveryState::Abandon => return Standing::Abandoned,
            DeliveryState::Withdraw => return Standing::Released,
            DeliveryState::Present if state.order.error.is_none() => {}
            DeliveryState::Present | DeliveryState::Pending => return Standing::Holding,
        }
        // A bad key causes no deletion, even if it no longer says what it delivered, or has been renamed as well.
        let own = claim.key.as_ref().and_then(|key| state.slots.get_mut(*state.by_key.get(key)?));
        if let Some(slot) = own.filter(|slot| slot.verdict.is_unapplied()) {
            slot.shielded.insert(id.clone());
            return Standing::Holding;
        }
        let mut loose = state.loose.iter().filter_map(|index| state.slots.get(*index)).map(|slot| &slot.desired.named);
        let resembles = loose.any(|named| named.name == id.name || named.name.is_empty() && named.kind == id.kind);
        if resembles { Standing::Holding } else { Standing::Released }
    }

    fn released_by(&self, id: &Identity, lineage: u64) -> Role {
        let Some(state) = self.by_lineage.get(&lineage).and_then(|name| self.orders.get(name)) else {
            return Role::Idle;
        };
        let reprieve = self.orders.values().find(|other| other.mentions.contains(id));
        Role::Released { terms: state.terms.clone(), reprieve: reprieve.map(|other| other.terms.placement.clone()) }
    }

    pub(super) fn assign(&mut self, id: &Id, object: &mut Object, role: Role) {
        if !object.role.has_same_goal(&role) {
            object.aim = object.aim.wrapping_add(1);
            object.memory = Memory::default();
        }
        let record = self.inventory.get(id).filter(|record| record.kept.is_none());
        let release = match (&role, record) {
            (Role::Released { terms, reprieve: None }, Some(record)) => {
                let since = *object.memory.released_at.get_or_insert(self.now);
                // Whatever its wave, what holds other objects goes after them.
                let wave = if id.is_namespace() || id.is_definition() { i32::MIN } else { record.wave };
                let due = since + SignedDuration::from_secs(terms.policy.grace_seconds.into());
                Some(Release { lineage: terms.lineage, stage: (wave, manifest::tier(&id.group, &id.kind)), due })
            }
            _ => None,
        };
        if matches!(role, Role::Led(_)) || matches!(role, Role::Idle) && record.is_some() {
            self.note(id, None);
        }
        if matches!(role, Role::Released { .. }) {
            self.released.insert(id.clone());
        } else {
            self.released.remove(id);
        }
        object.role = role;
        let old = std::mem::replace(&mut object.release, release);
        release.map(|release| count(&mut self.leaving, release, 1));
        if old.is_some_and(|old| count(&mut self.leaving, old, -1)) {
            self.stir();
        }
    }

    /// Has every released or leftover object looked at again.
    pub(super) fn stir(&mut self) {
        self.dirty.extend(self.released.iter().chain(self.leftovers.keys()).cloned());
    }
}

/// The oldest claim decides what an object holds, so a second placement never disturbs the first.
fn leader<'a>(wants: &'a [Want], claims: &[(Standing, Claim)], record: &Record) -> Option<&'a Want> {
    let oldest = claims.iter().find(|(standing, _)| matches!(standing, Standing::Wanted | Standing::Holding));
    let fixed = record.digest.as_ref().filter(|_| matches!(oldest, Some((Standing::Holding, _))));
    let candidates =
        wants.iter().filter(|want| want.terms.applies() && fixed.is_none_or(|digest| *digest == want.desired.digest));
    candidates.min_by_key(|want| {
        // A placement that would leave an existing object alone must not keep another from taking it over.
        let reluctance = (record.origin == Origin::Intended).then_some(want.terms.policy.apply.when_to_take_over);
        let seniority = claims.iter().position(|(_, claim)| claim.lineage == want.terms.lineage);
        (reluctance, seniority.unwrap_or(usize::MAX), &want.terms.name)
    })
}
