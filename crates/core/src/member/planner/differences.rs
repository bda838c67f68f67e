//! Comparisons with the live object, each made once for as long as neither side changes.

use std::ops::ControlFlow::{Break, Continue};

use fleetpost_api::apply::{Comparison, FieldDifference};
use fleetpost_api::delivery::ObjectState;

use super::apply::Flow;
use super::object::{Object, Sight};
use super::order::Want;
use super::verdict::{FOUND_DIFF, FOUND_DRIFTS, Verdict};
use super::{Action, Planner};
use crate::digest;
use crate::member::compare::{self, Disclosure};
use crate::member::inventory::Id;
use crate::member::live::Live;

impl Planner {
    /// Continues with the differences once they are known for the object as it is now.
    pub(super) fn compare(
        &mut self,
        id: &Id,
        object: &mut Object,
        want: &Want,
        live: &Live,
    ) -> Flow<Vec<FieldDifference>> {
        let full = want.terms.policy.apply.comparison_option == Comparison::FullComparison;
        let is_ours = self.inventory.get(id).is_some_and(|record| {
            record.uid.as_ref() == Some(&live.uid)
                && record.claims.iter().any(|claim| claim.lineage == want.terms.lineage)
        });
        let disclosure = match (&want.terms.placement.namespace, want.terms.account()) {
            _ if is_ours => Disclosure::All,
            // The agent's own rights would show a tenant what they may have no right to see.
            (Some(_), None) => Disclosure::PathsOnly,
            _ => Disclosure::Declared,
        };
        let content = compare::content_digest(&live.object());
        let key = digest::short(&(&want.desired.digest, full, disclosure, want.terms.account(), content));
        if let Some((_, fields)) = object.memory.comparisons.iter().find(|(held, _)| *held == key) {
            return Continue(fields.clone());
        }
        let was_idle = object.attempt.is_none();
        let verdict = self.ask(id, object, want, Action::Compare { desired: want.desired.clone(), full, disclosure });
        if let Some(attempt) = object.attempt.as_mut().filter(|_| was_idle) {
            attempt.key = key;
        }
        Break(verdict)
    }

    pub(super) fn report_diff(&mut self, id: &Id, object: &mut Object, want: &Want) -> Flow<Verdict> {
        let (diff, generation, message) = match object.sight.clone() {
            Sight::Unasked | Sight::Unknown => return Break(self.ask(id, object, want, Action::Read)),
            Sight::Absent => (compare::missing(), None, "the member does not have it"),
            Sight::Present(live) => {
                (self.compare(id, object, want, &live)?, live.generation, "it differs on the member")
            }
        };
        Continue(match diff.is_empty() {
            true => Verdict::plain(ObjectState::Compared),
            false => Verdict { diff, generation, ..Verdict::new(ObjectState::Compared, FOUND_DIFF, message) },
        })
    }
}

pub fn drifted(drift: Vec<FieldDifference>, live: &Live) -> Verdict {
    let message = "it was changed on the member, and whenToApply is IfNotDrifted";
    Verdict { drift, generation: live.generation, ..Verdict::failed(FOUND_DRIFTS, message) }
}
