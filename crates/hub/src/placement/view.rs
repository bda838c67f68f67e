//! What a placement's last pass tells the other controllers.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use fleetpost_api::envelope::Envelope;
use fleetpost_api::overrides::OverrideMatch;
use fleetpost_api::reference::Name;
use fleetpost_core::fold::ROLLING_OUT;
use fleetpost_core::fold::envelope::Carrier;
use fleetpost_core::fold::summary::Situation;
use fleetpost_core::overrides::has_rule_for;
use fleetpost_core::rollout::course::Driver;
use fleetpost_core::rollout::progress::Progress;
use fleetpost_core::rollout::{Holding, Seat, Wait};
use fleetpost_core::select::is_envelope;

use super::content::{Content, EnvelopeVersion};
use crate::coalesce;
use crate::envelopes::shows_ready;
use crate::state::Hub;

const MOST_OBJECTS_PER_MATCH: usize = 20;

#[derive(Default)]
pub struct View {
    pub picked: usize,
    /// Whether a rollout of several envelopes is merely under way.
    is_underway: bool,
    /// Each selected envelope, with what was read of it and the digest of its part.
    envelopes: HashMap<Name, Option<(EnvelopeVersion, String)>>,
    /// It has seats only if there are envelopes.
    pub carrier: Carrier,
    /// What each override matched, and at which index.
    pub overrides: BTreeMap<Name, (i64, OverrideMatch)>,
    /// Where placements that depend on this one may go ahead. It is empty if there are none.
    pub available_on: HashSet<String>,
}

impl View {
    pub(super) fn new(hub: &Hub, content: &Content, situation: Situation<'_>, is_cut_due: bool) -> Self {
        let placement = Name::of(&situation.placement.metadata);
        let selected = content.selected.iter().filter(|id| is_envelope(&id.group, &id.kind));
        let mut envelopes: HashMap<_, _> =
            selected.map(|id| (Name::new(id.namespace.as_deref(), &id.name), None)).collect();
        for (version, part) in content.parts.iter().filter_map(|part| Some((part.envelope.as_ref()?, part))) {
            envelopes.insert(version.name.clone(), Some((version.clone(), part.payload.digest().to_owned())));
        }
        let overrides = content.overrides.iter().map(|(frozen, objects)| {
            let error = |seat: &Seat| match &seat.wait {
                Some(Wait::Override(error)) if error.name == frozen.name => {
                    Some(format!("for {}: {}", seat.name(), error.message))
                }
                _ => None,
            };
            let found = OverrideMatch {
                placement: placement.clone(),
                objects: objects.iter().take(MOST_OBJECTS_PER_MATCH).cloned().collect(),
                object_count: objects.len() as u32,
                clusters: situation.picked().filter(|seat| has_rule_for(frozen, &seat.cluster)).count() as u32,
                error: situation.picked().find_map(error),
            };
            (frozen.name.clone(), (frozen.index, found))
        });
        let is_settled =
            situation.failure.is_none() && (situation.is_current || situation.course.driver != Driver::Rolling);
        let is_awaited = is_settled && !hub.dependents.get(&placement).is_empty();
        let is_available =
            |seat: &&Seat| is_awaited && !seat.is_silent() && seat.holding == Holding::Target(Progress::Ready);
        Self {
            picked: situation.picked().count(),
            is_underway: envelopes.len() > 1 && situation.verdict().reason == ROLLING_OUT,
            overrides: overrides.collect(),
            available_on: situation.picked().filter(is_available).map(|seat| seat.name().to_owned()).collect(),
            carrier: Carrier {
                placement: placement.clone(),
                seats: situation.picked().filter(|_| !envelopes.is_empty()).cloned().collect(),
                limits: *situation.limits,
                report_diff: situation.style().report_diff,
                hold: situation.held(),
                stall: (!envelopes.is_empty()).then(|| situation.stall(is_cut_due)).flatten(),
            },
            envelopes,
        }
    }

    pub fn envelope_count(&self) -> usize {
        self.envelopes.len()
    }

    /// The digest of an envelope's part, unless the placement has yet to read the envelope as it is now.
    pub fn content_of(&self, envelope: &Envelope) -> Option<&str> {
        let (version, digest) = self.envelopes.get(&Name::of(&envelope.metadata))?.as_ref()?;
        ((&version.uid, version.generation) == (&envelope.metadata.uid, envelope.metadata.generation)).then_some(digest)
    }
}

/// Replaces a placement's view, and wakes whatever reads it.
pub fn publish(hub: &Hub, placement: &Name, new: Option<View>) {
    let new = new.map(Arc::new);
    let old = match &new {
        Some(new) => hub.views.insert(placement.clone(), new.clone()),
        None => hub.views.remove(placement).map(|(_, old)| old),
    };
    let (old, new) = (old.unwrap_or_default(), new.unwrap_or_default());
    hub.carriers.refile(placement, old.envelopes.keys().cloned(), new.envelopes.keys().cloned());
    let delay = coalesce::gathering(new.picked * new.envelopes.len());
    for name in old.envelopes.keys().chain(new.envelopes.keys()) {
        let may_wait = new.is_underway && hub.envelopes.get(name).is_some_and(|it| !shows_ready(it.status.as_ref()));
        let respite = if may_wait { coalesce::siblings(new.envelopes.len()) } else { Duration::ZERO };
        hub.queues.envelopes.add_after(name.clone(), delay + respite);
    }
    if old.overrides != new.overrides {
        old.overrides
            .keys()
            .chain(new.overrides.keys())
            .for_each(|name| hub.queues.overrides.add_after(name.clone(), coalesce::START_DELAY));
    }
    if !new.available_on.is_empty() {
        hub.dependents.get(placement).into_iter().for_each(|dependent| hub.queues.placements.add(dependent));
    }
}
