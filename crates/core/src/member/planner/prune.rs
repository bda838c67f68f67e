//! The deletion of what is no longer wanted, and every reason to keep it instead.

use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;

use fleetpost_api::delivery::Leftover;
use fleetpost_api::names::{SYSTEM_NAMESPACE, annotation};
use fleetpost_api::reference::Name;
use jiff::{SignedDuration, Timestamp};

use super::claims::{Release, Role};
use super::object::{Object, Sight};
use super::order::Terms;
use super::verdict::HELD;
use super::{Action, Kind, Planner, Resolution, SECOND, Step};
use crate::manifest::{Identity, Prune};
use crate::member::inventory::{Id, Note, Origin, Record};
use crate::member::live::Live;

const PRUNE_DISABLED: &str = "PruneDisabled";
const OCCUPIED: &str = "HoldsOtherObjects";
const UNLISTABLE: &str = "CannotBeListed";
pub const BLOCKED: &str = "DeletionBlocked";
const WAITING: &str = "WaitingForOthers";

/// How long a confirmation or a survey stays good.
const FRESH_FOR: SignedDuration = SignedDuration::from_secs(5);
/// A deletion that is not through after this long is reported.
const OVERDUE_AFTER: SignedDuration = SignedDuration::from_secs(3);

/// A watch can be dead without our knowing, so the hub is asked before anything is deleted.
#[derive(Default)]
pub struct Confirmation {
    asked_at: Option<Timestamp>,
    confirmed_at: Option<Timestamp>,
    retry_at: Timestamp,
}

/// Breaks with what to report meanwhile, if anything.
pub(super) type Flow<T = ()> = ControlFlow<Option<Note>, T>;

fn note(reason: &str, message: impl Into<String>) -> Note {
    Note { reason: reason.to_owned(), message: message.into() }
}

pub fn holds_data(id: &Identity) -> bool {
    id.is("", "PersistentVolumeClaim") || id.is("", "PersistentVolume")
}

/// Why an object must not be deleted on any path, judged by itself alone.
pub fn protection(id: &Identity, record: &Record, live: &Live) -> Option<Note> {
    Some(match record.prune {
        _ if live.is_held => note(HELD, format!("it has the annotation {}", annotation::HOLD)),
        prune if prune == Some(Prune::Disabled) || live.is_prune_disabled => {
            note(PRUNE_DISABLED, format!("it has the annotation {}: disabled", annotation::PRUNE))
        }
        _ if id.is_namespace() && id.name == SYSTEM_NAMESPACE => note(OCCUPIED, "it holds the agent's inventory"),
        Some(_) => return None,
        None if record.origin != Origin::Created => note("Adopted", "it was there before Fleetpost placed it"),
        None if holds_data(id) => note("HoldsData", "it holds data"),
        None => note("CoOwned", format!("it is also owned by {}", live.owner.as_ref()?)),
    })
}

impl Planner {
    pub fn finish_confirm(&mut self, is_confirmed: bool) {
        let asked_at = self.confirmation.asked_at.take();
        if is_confirmed {
            self.confirmation.confirmed_at = asked_at;
        } else {
            self.confirmation.retry_at = self.now + SECOND;
        }
        self.stir();
    }

    /// A Delivery that may want the object, or something within it, and cannot say.
    pub(super) fn unreadable_delivery(&self, id: &Identity) -> Option<&str> {
        let reaches = |own: &String| {
            id.namespace.as_ref() == Some(own) || id.is_namespace() && id.name == *own || id.is_definition()
        };
        let orders = self.orders.values().map(|state| &state.order);
        let mut unreadable = orders.filter(|order| order.error.is_some() && !order.names_everything);
        unreadable.find(|order| order.spec.placement.namespace.as_ref().is_none_or(reaches)).map(|order| &*order.name)
    }

    /// Takes a released object one step nearer to its deletion, or keeps it.
    pub(super) fn retire(&mut self, id: &Id, object: &mut Object, terms: &Terms, reprieve: Option<Name>) {
        let obstacle = self.try_delete(id, object, terms, reprieve).break_value().flatten();
        let kept = self.inventory.get(id).and_then(|record| record.kept.clone());
        match kept {
            Some(_) => self.offer_for_purge(id, object, kept),
            None => self.note(id, obstacle),
        }
    }

    /// Reports an object that no order speaks of, for as long as it is there.
    pub(super) fn keep_stranded(&mut self, id: &Id, object: &mut Object) {
        let _ = self.look_up(id, object);
        let record =
            self.inventory.get(id).filter(|record| record.uid.is_some() && !matches!(object.sight, Sight::Absent));
        let cause = record.map(|record| {
            let lineage = record.claims.first().and_then(|claim| self.inventory.lineage(claim.lineage));
            record.kept.clone().unwrap_or_else(|| match lineage.is_some_and(|lineage| lineage.broken) {
                true => note("HubRestored", "the hub went back to a time when it did not know this object"),
                false => note(
                    "DeliveryGone",
                    "the hub no longer has the Delivery that placed it, and gave no order to delete it",
                ),
            })
        });
        self.offer_for_purge(id, object, cause);
    }

    fn try_delete(&mut self, id: &Id, object: &mut Object, terms: &Terms, reprieve: Option<Name>) -> Flow {
        let (record, live) = self.look_up(id, object)?;
        if let Some(placement) = reprieve {
            return Break(Some(note("WantedSoon", format!("the placement {placement} is about to place it"))));
        }
        if let Some(release) = object.release
            && !object.is_due(release.due, self.now)
        {
            return Break(None);
        }
        let protection = protection(id, &record, &live);
        if let Some(cause) = live.terminating.as_ref().filter(|_| protection.is_none()) {
            return Break(self.await_finalizers(id, object, cause));
        }
        let contents = self.contents(id, &live);
        let kept = match protection {
            _ if !terms.applies() => Some(note("ReportDiff", "its placement only reports differences")),
            None => self.occupant(id, &live, &contents),
            protection => protection,
        };
        let kept = kept.or(record.kept.clone().filter(|kept| [OCCUPIED, UNLISTABLE].contains(&kept.reason.as_str())));
        self.set_kept(id, kept.clone());
        let Some(release) = object.release.filter(|_| kept.is_none()) else { return Break(None) };

        self.await_others(object, release, &contents)?;
        self.await_hub(id, object, release.due)?;
        let is_container = id.is_namespace() || id.is_definition();
        let is_vacant = object.memory.vacant_at.is_some_and(|at| self.now < at + FRESH_FOR);
        let action = match is_container && !is_vacant && record.prune != Some(Prune::Enabled) {
            true => Action::Survey { live, deleted: self.deleted.iter().cloned().collect() },
            false => Action::Delete { live, replacement: None },
        };
        self.request(id, object, terms.account(), action);
        Break(self.refusal_note(object))
    }

    /// Continues if the object is still the one on record. Forgets it once it has certainly gone.
    fn look_up(&mut self, id: &Id, object: &mut Object) -> Flow<(Record, Arc<Live>)> {
        self.recognise(id, object);
        let Some(record) = self.inventory.get(id).cloned() else { return Break(None) };
        let now = self.now;
        let state = self.kind(&Kind::of(&id.in_version(&record.version)));
        let trouble = state.setback.as_ref().filter(|setback| setback.is_firm(now));
        match (state.resolution.clone(), trouble) {
            (Some(Resolution::Served(served)), _) if served.namespaced == id.namespace.is_some() => {
                self.follow(object, &served)
            }
            (Some(Resolution::Elsewhere(served)), _) => {
                self.inventory.edit(id, |record| record.version = served.version.clone());
                self.dirty.insert(id.clone());
                return Break(None);
            }
            // Its kind has gone, or has come back with another scope.
            (Some(Resolution::Served(_)), _) | (Some(Resolution::Unknown), Some(_)) => return self.forget(id, &record),
            (_, trouble) => return Break(trouble.map(|setback| note(BLOCKED, &setback.refusal.message))),
        }
        match object.sight.clone() {
            Sight::Unknown => {
                self.request(id, object, None, Action::Read);
                Break(self.refusal_note(object))
            }
            // Forgetting a finished Job would have it run again if it is wanted back.
            Sight::Absent
                if record.finished.is_some()
                    && record.kept.is_none()
                    && object.release.is_none_or(|release| !object.is_due(release.due, now)) =>
            {
                Break(None)
            }
            Sight::Present(live) if record.uid.as_ref() == Some(&live.uid) => {
                // Taking our label off a leftover is how someone says that it is theirs now.
                let is_leftover = record.kept.is_some() || matches!(object.role, Role::Stranded);
                if is_leftover && live.mark.is_none() { self.forget(id, &record) } else { Continue((record, live)) }
            }
            _ => self.forget(id, &record),
        }
    }

    fn forget<T>(&mut self, id: &Id, record: &Record) -> Flow<T> {
        self.unreported.extend(record.claims.iter().filter_map(|claim| self.by_lineage.get(&claim.lineage)).cloned());
        self.inventory.forget(id);
        self.dirty.insert(id.clone());
        Break(None)
    }

    fn set_kept(&mut self, id: &Id, kept: Option<Note>) {
        if self.inventory.get(id).is_some_and(|record| record.kept != kept) {
            self.inventory.edit(id, |record| record.kept = kept);
            self.dirty.insert(id.clone());
        }
    }

    /// The objects of ours that would go along with a Namespace or a CRD.
    fn contents(&self, id: &Identity, live: &Live) -> Vec<Id> {
        let Some(is_within) = containment(id, live) else { return Vec::new() };
        let mut contents: Vec<_> = self.objects.keys().filter(|other| is_within(other)).cloned().collect();
        contents.sort();
        contents
    }

    /// Names something in a Namespace or of a CRD that must stay, even under `prune: enabled`.
    fn occupant(&self, id: &Identity, live: &Live, contents: &[Id]) -> Option<Note> {
        let is_within = containment(id, live)?;
        let must_stay = |other: &&Id| {
            let (Some(object), Some(record)) = (self.objects.get(*other), self.inventory.get(other)) else {
                return false;
            };
            match (&object.role, &record.kept) {
                (Role::Released { reprieve: None, .. }, None) => false,
                (Role::Released { reprieve: None, .. } | Role::Stranded, Some(kept)) => {
                    [PRUNE_DISABLED, HELD].contains(&kept.reason.as_str())
                }
                (Role::Stranded, None) => !matches!(object.sight, Sight::Absent),
                _ => true,
            }
        };
        let upcoming = || self.orders.values().flat_map(|state| &state.mentions).filter(|other| is_within(other)).min();
        let occupant = contents.iter().find(must_stay).map(|other| &**other).or_else(upcoming)?;
        Some(note("HoldsPlacedObjects", format!("it holds {occupant}, which must stay")))
    }

    pub(super) fn end_survey(&mut self, id: &Id, object: &mut Object, found: Result<Option<String>, String>) {
        match found {
            Ok(None) => object.memory.vacant_at = Some(self.now),
            Ok(Some(occupants)) => self.set_kept(id, Some(note(OCCUPIED, format!("it holds {occupants}")))),
            Err(cause) => self.set_kept(id, Some(note(UNLISTABLE, format!("what it holds cannot be listed: {cause}")))),
        }
    }

    /// Later stages go first, so that a controller outlives the custom resources whose finalizers it clears.
    fn await_others(&mut self, object: &mut Object, release: Release, contents: &[Id]) -> Flow {
        let mut later =
            self.leaving.range(release..).map(|(other, _)| other).take_while(|other| other.lineage == release.lineage);
        let is_leaving = |other: &Id| self.objects.get(other).is_some_and(|other| other.release.is_some());
        if !later.any(|other| other.stage > release.stage && other.due <= release.due)
            && !contents.iter().any(is_leaving)
        {
            return Continue(());
        }
        let is_overdue = object.is_due(release.due + OVERDUE_AFTER * 2, self.now);
        Break(is_overdue.then(|| note(WAITING, "objects that may need it have to go first")))
    }

    /// Continues only if the hub has said, since the deletion fell `due`, that we have all its orders.
    pub(super) fn await_hub(&mut self, id: &Id, object: &mut Object, due: Timestamp) -> Flow {
        if let Some(name) = self.unreadable_delivery(id) {
            return Break(Some(note(BLOCKED, format!("the Delivery {name} is unreadable, and may want it"))));
        }
        let Confirmation { asked_at, confirmed_at, retry_at } = self.confirmation;
        if self.is_listed && self.loading.is_empty() {
            if confirmed_at.is_some_and(|at| at >= due && self.now < at + FRESH_FOR) {
                return Continue(());
            }
            let may_retry_at =
                object.memory.setback.as_ref().map_or(retry_at, |setback| setback.retry_at.max(retry_at));
            if asked_at.is_none() && object.is_due(may_retry_at, self.now) {
                self.confirmation.asked_at = Some(self.now);
                self.steps.push(Step::Confirm);
            }
        }
        Break(self.refusal_note(object))
    }

    /// The watch shows the end of it, unless the object has lost its label: so it is also read now and then.
    pub(super) fn await_finalizers(&mut self, id: &Id, object: &mut Object, cause: &str) -> Option<Note> {
        let (since, read_at) = *object.memory.terminating.get_or_insert((self.now, self.now));
        let pause = read_at.duration_since(since).clamp(OVERDUE_AFTER, SECOND * 60);
        if object.is_due(read_at + pause, self.now) && self.request(id, object, None, Action::Read) {
            object.memory.terminating = Some((since, self.now));
        }
        // A Namespace or a CRD can take ten seconds to go even when it is empty.
        let patience = if id.is_namespace() || id.is_definition() { OVERDUE_AFTER * 10 } else { OVERDUE_AFTER };
        object.is_due(since + patience, self.now).then(|| note(BLOCKED, cause))
    }

    pub(super) fn refusal_note(&self, object: &Object) -> Option<Note> {
        let setback = object.memory.setback.as_ref().filter(|setback| setback.is_firm(self.now))?;
        let remedy = format!("to leave it in place, annotate it with {}: disabled", annotation::PRUNE);
        Some(note(BLOCKED, format!("{}; {remedy}", setback.refusal.message)))
    }

    /// Sets or clears what the hub is told about an object that is left over.
    pub(super) fn note(&mut self, id: &Id, note: Option<Note>) {
        self.note_with_uid(id, note, None);
    }

    pub(super) fn note_with_uid(&mut self, id: &Id, note: Option<Note>, uid: Option<String>) {
        let new = note.and_then(|Note { reason, message }| {
            let record = self.inventory.get(id)?;
            let lineage = self.inventory.lineage(record.claims.first()?.lineage).cloned().unwrap_or_default();
            let resource = id.in_version(&record.version);
            Some((lineage.delivery, Leftover { placement: lineage.placement, resource, reason, message, uid }))
        });
        if self.leftovers.get(id) == new.as_ref() {
            return;
        }
        let old = self.leftovers.remove(id);
        self.unreported.extend(old.iter().chain(&new).map(|(delivery, _)| delivery.as_str().into()));
        self.leftovers.extend(new.map(|new| (id.clone(), new)));
        self.leftovers_changed = true;
    }
}

/// A test for what lies within a Namespace or a CRD; nothing for any other kind.
pub(super) fn containment(id: &Identity, live: &Live) -> Option<impl Fn(&Identity) -> bool + use<>> {
    let namespace = id.is_namespace().then(|| id.name.clone());
    let spec = id.is_definition().then(|| live.object()["spec"].take());
    let kind = spec.map(|mut spec| (spec["group"].take(), spec["names"]["kind"].take()));
    (namespace.is_some() || kind.is_some()).then_some(move |other: &Identity| match &kind {
        Some((group, kind)) => *kind == other.kind && *group == other.group,
        None => other.namespace == namespace,
    })
}
