//! What the member serves, looked up for as long as something needs it.

use std::collections::BTreeSet;
use std::sync::Arc;

use fleetpost_api::delivery::ObjectState;

use super::verdict::{Pace, Setback, Verdict, WAITING_FOR_DEFINITION};
use super::{Kind, Planner, Resolution, Step};
use crate::manifest::DECODING_ERRED;
use crate::member::live::Served;
use crate::member::refusal::{Class, Refusal};

#[derive(Default)]
pub struct KindState {
    /// The last answer, which stands while discovery is down.
    pub resolution: Option<Resolution>,
    pub setback: Option<Setback>,
    is_fresh: bool,
    is_asking: bool,
}

impl Planner {
    /// Call it when one of a group's CRDs changes.
    pub fn doubt_group(&mut self, group: &str) {
        for (_, state) in self.kinds.iter_mut().filter(|(kind, _)| kind.group == group) {
            state.is_fresh = false;
            // Discovery follows a moment after the CRD, so the retries start over.
            state.setback.iter_mut().for_each(|setback| setback.hurry(self.now));
        }
    }

    pub fn finish_resolve(&mut self, kind: &Kind, result: Result<Resolution, Refusal>) {
        let Some(state) = self.kinds.get_mut(kind) else { return };
        let before = (state.resolution.clone(), state.setback.is_some());
        let version = kube_core::GroupVersion::gv(&kind.group, &kind.version).api_version();
        let unknown = format!("the member does not serve the kind {} in {version}", kind.kind);
        let refusal = match &result {
            Ok(Resolution::Served(_)) => None,
            Ok(Resolution::Elsewhere(other)) => {
                Some(Refusal::new(Class::Denied, format!("{unknown}; try {}", other.version)))
            }
            Ok(Resolution::Unknown) => Some(Refusal::new(Class::Denied, unknown)),
            Err(refusal) => Some(refusal.clone()),
        };
        state.is_asking = false;
        state.setback = refusal.map(|refusal| Setback::after(state.setback.take(), refusal, self.now));
        match result {
            Ok(resolution) => state.resolution = Some(resolution),
            // "Unknown" must not outlive the ability to tell.
            Err(_) => drop(state.resolution.take_if(|old| !matches!(old, Resolution::Served(_)))),
        }
        let has_changed = before != (state.resolution.clone(), state.setback.is_some());
        if !has_changed && state.setback.is_none() {
            return;
        }
        if let Some(Resolution::Served(old)) = before.0.filter(|old| state.resolution.as_ref() != Some(old)) {
            self.stop_watches(|watch| *watch.served() == old);
        }
        self.dirty.extend(self.objects.keys().filter(|id| id.is(&kind.group, &kind.kind)).cloned());
        let uses_kind =
            |named: &fleetpost_api::reference::ResourceId| named.kind == kind.kind && named.group == kind.group;
        let users = self.orders.values().filter(|state| state.order.items.iter().any(|item| uses_kind(&item.named)));
        for name in users.map(|state| state.order.name.clone()).collect::<Vec<_>>() {
            if has_changed {
                self.unbound.insert(name);
            } else {
                self.judge_kindless(&name);
            }
        }
    }

    pub(super) fn kind(&mut self, kind: &Kind) -> &KindState {
        self.kinds.entry(kind.clone()).or_default()
    }

    pub(super) fn served(&mut self, kind: &Kind) -> Option<Arc<Served>> {
        match &self.kind(kind).resolution {
            Some(Resolution::Served(served)) => Some(served.clone()),
            _ => None,
        }
    }

    /// Whether some version of a kind has had no answer of any sort yet.
    pub(super) fn is_resolving(&self, group: &str, name: &str) -> bool {
        let mut versions = self.kinds.iter().filter(|(kind, _)| kind.kind == name && kind.group == group);
        versions.any(|(_, state)| state.resolution.is_none() && state.setback.is_none())
    }

    /// Gives the items whose kind is not served their verdicts.
    pub(super) fn judge_kindless(&mut self, name: &Arc<str>) {
        let Some(state) = self.orders.get(name) else { return };
        let definitions: Vec<_> = state.slots.iter().filter(|slot| !slot.desired.defines.is_empty()).collect();
        let judge = |index: &usize| {
            let desired = &state.slots.get(*index).filter(|slot| slot.lacks_kind)?.desired;
            let kind = Kind::of(&desired.named);
            let setback = self.kinds.get(&kind)?.setback.as_ref()?;
            let definition = definitions.iter().find(|slot| {
                slot.desired.directives.wave <= desired.directives.wave
                    && slot.desired.defines.iter().any(|defined| Kind::of(defined) == kind)
            });
            let verdict = match definition.filter(|_| state.terms.applies()) {
                Some(definition) => {
                    let message = format!("waiting for the CRD {} to be served", definition.desired.named.name);
                    let pace =
                        if definition.verdict.state == ObjectState::Failed { Pace::Settled } else { Pace::Tentative };
                    Verdict { pace, ..Verdict::pending(WAITING_FOR_DEFINITION, message) }
                }
                None => setback.verdict(DECODING_ERRED, state.tally.has(ObjectState::Progressing), self.now),
            };
            Some((*index, verdict))
        };
        for (index, verdict) in state.loose.iter().filter_map(judge).collect::<Vec<_>>() {
            self.set_verdict(name, index, verdict);
        }
    }

    pub(super) fn plan_kinds(&mut self) {
        let mut kinds = std::mem::take(&mut self.kinds);
        for (kind, state) in kinds.iter_mut().filter(|(_, state)| !state.is_asking) {
            if !state.is_fresh || state.setback.as_ref().is_some_and(|setback| self.is_due(setback.retry_at)) {
                (state.is_fresh, state.is_asking) = (true, true);
                self.steps.push(Step::Resolve(kind.clone()));
            }
        }
        self.kinds = kinds;
    }

    pub(super) fn tidy_kinds(&mut self) {
        let ordered = self.orders.values().flat_map(|state| &state.order.items).map(|item| &item.named);
        let ordered = ordered.map(|named| (&named.group, &named.version, &named.kind));
        let recorded =
            self.inventory.ids().filter_map(|id| Some((&id.group, &self.inventory.get(id)?.version, &id.kind)));
        let used: BTreeSet<_> = ordered.chain(recorded).collect();
        self.kinds.retain(|kind, state| state.is_asking || used.contains(&(&kind.group, &kind.version, &kind.kind)));
    }
}
