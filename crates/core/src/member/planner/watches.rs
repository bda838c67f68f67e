//! Watches on the member, and what they show.

use std::collections::HashSet;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use super::object::{Object, Sight, revision};
use super::{Observation, Planner, Sighting, Step, Watch};
use crate::manifest::Identity;
use crate::member::inventory::{Id, Inventory};
use crate::member::live::{Live, Served};

/// How long a watch may be refused before what it last showed stops counting.
const TRUSTED_FOR: SignedDuration = SignedDuration::from_secs(10);

pub struct WatchState {
    is_listing: bool,
    refused: Option<(Timestamp, String)>,
}

/// Whether a watch is one that speaks for an object.
fn covers(watch: &Watch, inventory: &Inventory, id: &Identity, object: &Object) -> bool {
    let served = watch.served();
    id.is(&served.group, &served.kind)
        && match (watch, &object.served) {
            (Watch::Unlabelled(_, namespace), _) => *namespace == id.namespace && object.is_labelled() != Some(true),
            (Watch::Placed(_), Some(own)) => own == served,
            (Watch::Placed(_), None) => inventory.get(id).is_some_and(|record| record.version == served.version),
        }
}

impl Planner {
    pub fn observe(&mut self, watch: &Watch, observation: Observation) {
        let Some(state) = self.watches.get_mut(watch) else { return };
        let was_listing = state.is_listing;
        state.is_listing = matches!(observation, Observation::Listing);
        let is_listed = matches!(observation, Observation::Listed);
        match observation {
            Observation::Present(sighting) => {
                state.is_listing = was_listing;
                return self.sight(watch, sighting, true, was_listing);
            }
            Observation::Deleted(sighting) => return self.sight(watch, sighting, false, false),
            Observation::Listing => {}
            Observation::Listed => state.refused = None,
            Observation::Failed { code, cause } => {
                let since = state.refused.take().map_or(self.now, |(since, _)| since);
                state.refused = code.map(|_| (since, cause));
                if code == Some(404) {
                    self.doubt_group(&watch.served().group);
                }
            }
        }
        let is_listing = self.watches.get(watch).is_some_and(|state| state.is_listing);
        let shows_labelled = matches!(watch, Watch::Placed(_));
        for (id, object) in self.objects.iter_mut().filter(|(id, object)| covers(watch, &self.inventory, id, object)) {
            if is_listing {
                object.is_unconfirmed |= object.is_labelled().unwrap_or(true) == shows_labelled;
                continue;
            }
            // A listing does not mention what has gone.
            if is_listed && object.is_labelled() == Some(shows_labelled) && std::mem::take(&mut object.is_unconfirmed) {
                object.sight = Sight::Unknown;
            }
            self.dirty.insert(id.clone());
        }
    }

    fn sight(&mut self, watch: &Watch, sighting: Sighting, is_present: bool, is_listing: bool) {
        let served = watch.served();
        let Sighting { namespace, name, resource_version, json } = sighting;
        let identity = Identity { group: served.group.clone(), kind: served.kind.clone(), namespace, name };
        // Anyone can copy our label, so what we have no record of is ignored.
        let Some(id) = self.objects.get_key_value(&identity).map(|(id, _)| id.clone()) else { return };
        let object = self.objects.get_mut(&id).filter(|object| covers(watch, &self.inventory, &id, object));
        let Some(object) = object else { return };
        object.is_unconfirmed = false;
        let is_known = is_present && object.live().is_some_and(|live| live.resource_version == resource_version);
        // A listing wins, since the member may have been restored.
        if is_known || !is_listing && revision(&resource_version) < object.newest_revision {
            return;
        }
        object.newest_revision = revision(&resource_version);
        object.has_changed_in_flight = true;
        let live = matches!(watch, Watch::Placed(_)).then(|| Live::parse(json, served).ok()).flatten();
        object.was_cut_short = !is_present && live.as_ref().is_some_and(|live| live.finished.is_none());
        let finished = live.as_ref().and_then(|live| Some((live.uid.clone(), live.finished?)));
        // Losing the label looks like a deletion, so that takes a read to confirm.
        object.sight = live.filter(|_| is_present).map_or(Sight::Unknown, |live| Sight::Present(Arc::new(live)));
        if let Some((uid, succeeded)) = finished {
            self.remember_finish(&id, &uid, succeeded);
        }
        self.dirty.insert(id);
    }

    pub(super) fn remember_finish(&mut self, id: &Id, uid: &str, succeeded: bool) {
        if self.inventory.get(id).is_some_and(|record| record.uid.as_deref() == Some(uid)) {
            self.inventory.edit(id, |record| record.finished = Some(succeeded));
        }
    }

    /// Has an object read and watched as `served` from now on.
    pub(super) fn follow(&mut self, object: &mut Object, served: &Arc<Served>) {
        if object.served.replace(served.clone()).is_some_and(|old| old != *served) {
            object.sight = Sight::Unknown;
        }
        self.ensure_watch(Watch::Placed(served.clone()));
    }

    pub(super) fn ensure_watch(&mut self, watch: Watch) {
        if watch.served().watchable && !self.watches.contains_key(&watch) {
            self.watches.insert(watch.clone(), WatchState { is_listing: true, refused: None });
            self.steps.push(Step::Watch(watch));
        }
    }

    /// Whether a listing is about to show this kind's objects, which saves reading them one by one.
    pub(super) fn is_listing(&self, served: &Arc<Served>) -> bool {
        self.watches.get(&Watch::Placed(served.clone())).is_some_and(|state| state.is_listing)
    }

    /// Why changes to this kind's objects would go unseen.
    pub(super) fn blindness(&self, served: &Arc<Served>) -> Option<&str> {
        if !served.watchable {
            return served.has_status.then_some("the member does not offer that");
        }
        let (since, cause) = self.watches.get(&Watch::Placed(served.clone()))?.refused.as_ref()?;
        (self.now.duration_since(*since) > TRUSTED_FOR).then_some(cause)
    }

    pub(super) fn stop_watches(&mut self, is_unwanted: impl Fn(&Watch) -> bool) {
        let stopped = self.watches.extract_if(|watch, _| is_unwanted(watch));
        self.steps.extend(stopped.map(|(watch, _)| Step::Unwatch(watch)));
    }

    pub(super) fn tidy_watches(&mut self) {
        let mut used = HashSet::new();
        for (id, object) in &self.objects {
            let Some(served) = &object.served else { continue };
            used.insert(Watch::Placed(served.clone()));
            if object.needs_unlabelled_watch {
                used.insert(Watch::Unlabelled(served.clone(), id.namespace.clone()));
            }
        }
        self.stop_watches(|watch| !used.contains(watch));
    }
}
