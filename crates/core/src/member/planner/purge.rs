//! Deleting a leftover that someone has asked for by its UID.

use std::ops::ControlFlow::Break;
use std::sync::Arc;

use super::claims::Role;
use super::object::{Object, Sight};
use super::prune::{Flow, containment, protection};
use super::{Action, Planner};
use crate::manifest::Prune;
use crate::member::inventory::{Id, Note, Record};
use crate::member::live::Live;

impl Planner {
    pub fn set_purges(&mut self, uids: Vec<String>) {
        let dated = |uid: String| (self.purges.get(&uid).copied().unwrap_or(self.now), uid);
        self.purges = uids.into_iter().map(dated).map(|(ordered_at, uid)| (uid, ordered_at)).collect();
        self.stir();
    }

    /// Reports an object that stays until someone decides otherwise, and deletes it if someone has.
    pub(super) fn offer_for_purge(&mut self, id: &Id, object: &mut Object, cause: Option<Note>) {
        let live = self.purgeable(id, object).filter(|live| cause.is_some() && !self.holds_what_must_stay(id, live));
        let uid = live.as_ref().map(|live| live.uid.clone());
        let obstacle = live.and_then(|live| self.purge(id, object, live).break_value().flatten());
        self.note_with_uid(id, obstacle.or(cause), uid);
    }

    /// A purge stands for `prune: enabled`, and so does not outweigh `hold` or `prune: disabled`.
    fn purgeable(&self, id: &Id, object: &Object) -> Option<Arc<Live>> {
        let (Sight::Present(live), Some(record)) = (&object.sight, self.inventory.get(id)) else { return None };
        let as_ordered = Record { prune: record.prune.or(Some(Prune::Enabled)), ..record.clone() };
        let is_unwanted = matches!(object.role, Role::Released { reprieve: None, .. } | Role::Stranded)
            && object.wants.is_empty()
            && !self.orders.values().any(|state| state.mentions.contains(&**id));
        let is_ours = record.uid.as_ref() == Some(&live.uid);
        (is_unwanted && is_ours && protection(id, &as_ordered, live).is_none()).then(|| live.clone())
    }

    fn holds_what_must_stay(&self, id: &Id, live: &Live) -> bool {
        let Some(is_within) = containment(id, live) else { return false };
        let must_stay = |other: &Id, object: &Object| {
            let has_gone = matches!(object.sight, Sight::Absent) && object.wants.is_empty();
            !has_gone && self.purgeable(other, object).is_none()
        };
        self.objects.iter().any(|(other, object)| is_within(other) && must_stay(other, object))
            || self.orders.values().flat_map(|state| &state.mentions).any(is_within)
    }

    fn purge(&mut self, id: &Id, object: &mut Object, live: Arc<Live>) -> Flow {
        let Some(&ordered_at) = self.purges.get(&live.uid) else { return Break(None) };
        if let Some(cause) = &live.terminating {
            return Break(self.await_finalizers(id, object, cause));
        }
        self.await_hub(id, object, ordered_at)?;
        let account = self.inventory.get(id).and_then(|record| record.account.clone());
        self.request(id, object, account.as_ref(), Action::Delete { live, replacement: None });
        Break(self.refusal_note(object))
    }
}
