//! Bringing a wanted object into being, and keeping it so.

use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;

use fleetpost_api::apply::{ApplyType, WhenToApply, WhenToTakeOver};
use fleetpost_api::delivery::ObjectState;
use fleetpost_api::names::annotation;

use super::claims::Role;
use super::differences::drifted;
use super::fight::Fight;
use super::judge::of_health;
use super::object::{Object, Sight};
use super::order::{Want, stage};
use super::verdict::*;
use super::{Action, Planner, Watch, Write, prune};
use crate::manifest::Identity;
use crate::member::health::Health;
use crate::member::inventory::{Id, Origin, Record};
use crate::member::live::Live;
use crate::member::refusal::Class;

/// The mark of an object that we did not create.
const ADOPTED: &str = "adopted";

/// Breaks with a verdict, or continues because nothing stands in the way.
pub type Flow<T = ()> = ControlFlow<Verdict, T>;

impl Planner {
    /// Does the next thing for each order that wants this object, and tells each how far it has come.
    pub(super) fn serve_wants(&mut self, id: &Id, object: &mut Object) {
        let leader = if let Role::Led(leader) = &object.role { Some(leader.clone()) } else { None };
        let is_followed = matches!(object.role, Role::Released { .. } | Role::Stranded) && object.served.is_some();
        if let Some(first) = leader.as_ref().or(object.wants.first()).filter(|_| !is_followed) {
            let served = first.served.clone();
            self.follow(object, &served);
        }
        let progress = leader.as_ref().map(|leader| self.pursue(id, object, leader));
        let mut is_only_watched = false;
        for want in object.wants.clone() {
            let is_alike = leader.as_ref().is_some_and(|leader| leader.desired.digest == want.desired.digest);
            let verdict = match &progress {
                _ if !want.terms.applies() => {
                    is_only_watched = true;
                    let (Break(verdict) | Continue(verdict)) = self.report_diff(id, object, &want);
                    verdict
                }
                Some(Continue(live)) if is_alike => self.judge(id, object, &want, live),
                Some(Break(verdict)) if is_alike => verdict.clone(),
                _ => self.contested(id, &want),
            };
            self.set_verdict(&want.terms.name, want.slot, verdict);
        }
        let is_writing = matches!(&progress, Some(Break(verdict)) if verdict.pace == Pace::Working);
        object.needs_unlabelled_watch = match object.is_labelled() {
            Some(is_labelled) => !is_labelled && !is_writing && !object.wants.is_empty(),
            None => is_only_watched,
        };
        if let Some(served) = object.served.clone().filter(|_| object.needs_unlabelled_watch) {
            self.ensure_watch(Watch::Unlabelled(served, id.namespace.clone()));
        }
    }

    /// Continues with the live object once it is as `want` has it.
    fn pursue(&mut self, id: &Id, object: &mut Object, want: &Want) -> Flow<Arc<Live>> {
        self.recognise(id, object);
        let record = self.inventory.get(id).cloned().unwrap_or_default();
        let strategy = &want.terms.policy.apply;
        let is_current = record.digest.as_ref() == Some(&want.desired.digest);
        let mut write = Write {
            desired: want.desired.clone(),
            live: object.live().cloned(),
            mark: record.mark.clone(),
            force: strategy.type_ != ApplyType::ServerSideApply
                || strategy.server_side_apply_config.as_ref().is_some_and(|config| config.force),
            is_pinned: false,
            is_mend: is_current,
        };
        match object.sight.clone() {
            Sight::Unknown => return Break(self.ask(id, object, want, Action::Read)),
            Sight::Unasked | Sight::Absent => {
                if is_current {
                    spare_finished_job(&record, object, want)?;
                }
                self.await_turn(id, object, want, is_current)?;
                write.mark = self.declare_intent(id, &record)?;
            }
            Sight::Present(live) => {
                let is_ours = record.uid.as_ref() == Some(&live.uid);
                if is_ours && is_current && live.terminating.is_some() && live.finished.is_some() {
                    return Continue(live);
                }
                leave_alone(&live)?;
                if !is_ours {
                    (write.mark, write.is_mend) = (ADOPTED.to_owned(), false);
                    write.is_pinned = self.may_take_over(id, object, want, &live)?;
                } else if is_current {
                    if self.is_in_place(object, want, &record, &live)? {
                        return Continue(live);
                    }
                    write.is_pinned = self.may_mend(id, object, want, &live)?;
                }
                self.await_turn(id, object, want, write.is_mend)?;
                if is_ours && !is_current {
                    self.recreate_if_stuck(id, object, want, &record, &live)?;
                }
            }
        }
        Break(self.ask(id, object, want, Action::Write(write)))
    }

    /// Completes the record of a creation whose answer was lost.
    pub(super) fn recognise(&mut self, id: &Id, object: &Object) {
        let (Some(record), Some(live)) = (self.inventory.get(id), object.live()) else { return };
        if record.origin == Origin::Intended && live.mark.as_ref() == Some(&record.mark) {
            self.inventory.edit(id, |record| (record.origin, record.uid) = (Origin::Created, Some(live.uid.clone())));
        }
        if let Some(succeeded) = live.finished {
            self.remember_finish(id, &live.uid, succeeded);
        }
    }

    /// Continues, with the mark to use, once the member's inventory says that we are about to create the object.
    fn declare_intent(&mut self, id: &Id, record: &Record) -> Flow<String> {
        let mark = if record.origin == Origin::Intended { record.mark.clone() } else { self.new_mark() };
        self.inventory.edit(id, |record| {
            (record.origin, record.mark) = (Origin::Intended, mark.clone());
            (record.uid, record.fingerprint, record.finished) = (None, None, None);
        });
        if self.inventory.ensure_saved(self.inventory.last_edit_of(id)) {
            return Continue(mark);
        }
        self.awaiting_save.insert(id.clone());
        Break(self.save_setback.as_ref().map_or_else(Verdict::working, |setback| {
            Verdict::pending(
                INVENTORY_UNWRITABLE,
                format!("the agent cannot save its inventory: {}", setback.refusal.message),
            )
        }))
    }

    /// A mend waits only for a fight to cool down; anything new waits for earlier waves and tiers.
    fn await_turn(&mut self, id: &Id, object: &mut Object, want: &Want, is_mend: bool) -> Flow {
        if is_mend {
            let may_mend = object.memory.fight.next_mend().is_none_or(|at| object.is_due(at, self.now));
            return if may_mend { Continue(()) } else { Break(object.memory.fight.verdict()) };
        }
        let Some(state) = self.orders.get_mut(&want.terms.name) else { return Break(Verdict::working()) };
        let stage = stage(&want.desired);
        let verdict = match (state.tally.unavailable.keys().next(), state.tally.untried.keys().next()) {
            (Some(wave), _) if *wave < stage.0 => {
                let message = format!("waiting for wave {wave} to be available");
                Verdict { pace: Pace::Parked, ..Verdict::pending(WAITING_FOR_WAVE, message) }
            }
            (_, Some(earlier)) if *earlier < stage && object.memory.setback.is_none() => Verdict::working(),
            _ => return Continue(()),
        };
        state.parked.insert(id.clone());
        Break(verdict)
    }

    /// Continues with whether the decision rests on the object's content.
    fn may_take_over(&mut self, id: &Id, object: &mut Object, want: &Want, live: &Live) -> Flow<bool> {
        let strategy = &want.terms.policy.apply;
        if strategy.when_to_take_over == WhenToTakeOver::Never {
            return Break(Verdict::failed(NOT_TAKEN_OVER, "the member already has it, and whenToTakeOver is Never"));
        }
        if let Some(owner) = live.owner.as_ref().filter(|_| !strategy.allow_co_ownership) {
            let message = format!("on the member it is owned by {owner}, and allowCoOwnership is not set");
            return Break(Verdict::failed(FAILED_TO_TAKE_OVER, message));
        }
        if strategy.when_to_take_over == WhenToTakeOver::Always {
            return Continue(false);
        }
        let diff = self.compare(id, object, want, live)?;
        if diff.is_empty() {
            return Continue(true);
        }
        let message = "the member already has it with other content, and whenToTakeOver is IfNoDiff";
        Break(Verdict { diff, generation: live.generation, ..Verdict::failed(FAILED_TO_TAKE_OVER, message) })
    }

    fn is_in_place(&self, object: &mut Object, want: &Want, record: &Record, live: &Live) -> Flow<bool> {
        let fingerprint = live.fingerprint(&want.desired.directives.ignored_fields);
        if record.fingerprint != Some(fingerprint) || record.account.as_ref() != want.terms.account() {
            return Continue(false);
        }
        object.memory.setback = None;
        if let Some(over_at) = object.memory.fight.over_at() {
            if !object.is_due(over_at, self.now) {
                return Break(object.memory.fight.verdict());
            }
            object.memory.fight = Fight::default();
        }
        Continue(true)
    }

    /// Continues with whether the decision rests on the object's content.
    fn may_mend(&mut self, id: &Id, object: &mut Object, want: &Want, live: &Live) -> Flow<bool> {
        if want.terms.policy.apply.when_to_apply == WhenToApply::Always {
            return Continue(false);
        }
        // With every value back as it was, the write only takes back the ownership that shows the next edit.
        let drift = self.compare(id, object, want, live)?;
        if drift.is_empty() { Continue(true) } else { Break(drifted(drift, live)) }
    }

    fn recreate_if_stuck(
        &mut self,
        id: &Id,
        object: &mut Object,
        want: &Want,
        record: &Record,
        live: &Arc<Live>,
    ) -> Flow {
        let is_stuck = object.memory.setback.as_ref().is_some_and(|setback| setback.refusal.class == Class::Immutable);
        if !is_stuck || self.obstacle_to_recreation(id, want, record, live).is_some() {
            return Continue(());
        }
        let action = Action::Delete { live: live.clone(), replacement: Some(want.desired.clone()) };
        self.request(id, object, want.terms.account(), action);
        Break(Verdict { pace: Pace::Tentative, ..Verdict::pending(APPLY_PENDING, "it is being recreated") })
    }

    fn obstacle_to_recreation(&self, id: &Id, want: &Want, record: &Record, live: &Live) -> Option<String> {
        let deletes_claims =
            || live.object()["spec"]["persistentVolumeClaimRetentionPolicy"]["whenDeleted"] == "Delete";
        if prune::holds_data(id) || id.is_namespace() || id.is_definition() || deletes_claims() {
            Some("it is never recreated, since data would go with it".into())
        } else if !want.desired.directives.recreate {
            Some(format!("the annotation {}: on-immutable-change would have it recreated", annotation::RECREATE))
        } else if let Some(note) = prune::protection(id, record, live) {
            Some(format!("it is not recreated, since {}", note.message))
        } else {
            self.unreadable_delivery(id)
                .map(|name| format!("it is not recreated while the Delivery {name} is unreadable"))
        }
    }

    /// Starts a request, and says how things stand until it is answered.
    pub(super) fn ask(&mut self, id: &Id, object: &mut Object, want: &Want, action: Action) -> Verdict {
        let reason = match action {
            _ if object.memory.is_unreadable => READ_FAILED,
            Action::Compare { .. } => COMPARE_FAILED,
            _ => APPLY_FAILED,
        };
        self.request(id, object, want.terms.account(), action);
        let Some(setback) = &object.memory.setback else {
            return if object.memory.fight.over_at().is_some() {
                object.memory.fight.verdict()
            } else {
                Verdict::working()
            };
        };
        if setback.refusal.class == Class::NoNamespace && self.is_namespace_coming(id) {
            return Verdict::pending(WAITING_FOR_NAMESPACE, &setback.refusal.message);
        }
        let is_starting =
            self.orders.get(&want.terms.name).is_some_and(|state| state.tally.has(ObjectState::Progressing));
        let mut verdict = setback.verdict(reason, is_starting, self.now);
        if let (Class::Immutable, Some(record), Some(live)) =
            (setback.refusal.class, self.inventory.get(id), object.live())
            && let Some(obstacle) = self.obstacle_to_recreation(id, want, record, live)
        {
            verdict.message = Some(format!("{}; {obstacle}", setback.refusal.message));
        }
        verdict
    }

    fn is_namespace_coming(&self, id: &Identity) -> bool {
        let name = id.namespace.clone().unwrap_or_default();
        let namespace = Identity { group: String::new(), kind: "Namespace".into(), namespace: None, name };
        self.objects.get(&namespace).is_some_and(|object| matches!(object.role, Role::Led(_)))
            || self.orders.values().any(|state| state.mentions.contains(&namespace))
    }

    /// The verdict for an order that renders the object otherwise than the one that has it.
    fn contested(&self, id: &Id, want: &Want) -> Verdict {
        let claims = self.inventory.get(id).map_or(&[][..], |record| &record.claims);
        let mut others = claims.iter().filter(|claim| claim.lineage != want.terms.lineage);
        let holder = others.find_map(|claim| self.inventory.lineage(claim.lineage));
        let holder = holder.map(|lineage| lineage.placement.to_string()).unwrap_or_default();
        let message = format!("the placement {holder} places it with other content");
        // Two placements that share an object get each new revision of it at different times.
        match claims.iter().any(|claim| claim.lineage == want.terms.lineage) {
            true => Verdict::pending(SHARED_DIFFERS, message),
            false => Verdict::failed(FAILED_TO_TAKE_OVER, message),
        }
    }
}

fn leave_alone(live: &Live) -> Flow {
    match &live.terminating {
        Some(cause) => Break(Verdict::pending(TERMINATING, format!("{cause}; it will then be created again"))),
        None if live.is_held => {
            Break(Verdict::pending(HELD, format!("it is left alone while it has the annotation {}", annotation::HOLD)))
        }
        None => Continue(()),
    }
}

/// A Job that has run to its end is not run again until its manifest changes.
fn spare_finished_job(record: &Record, object: &Object, want: &Want) -> Flow {
    Break(of_health(match record.finished {
        Some(true) => Health::Available,
        Some(false) => Health::Degraded("it failed, and has since been deleted".into()),
        None if want.desired.is_reaped && record.uid.is_some() && !object.was_cut_short => {
            Health::Untracked("it was deleted while the agent was away, most likely after it finished".into())
        }
        None => return Continue(()),
    }))
}
