//! What keeps one cluster from being changed, whatever the budget.

use fleetpost_api::delivery::{Delivery, DeliveryState, Departure};
use fleetpost_api::names::member_namespace;
use fleetpost_api::reference::Name;
use fleetpost_core::rollout::course::{Course, Driver};
use fleetpost_core::rollout::{Holding, Seat, Wait};
use fleetpost_core::windows::{self, Closed};

use super::Pass;

impl Pass<'_> {
    /// `returning` is whether the seat is being taken back from a failed revision.
    pub(super) fn gate(&mut self, seat: &Seat, course: Course, returning: bool) -> Option<Wait> {
        let leaving = seat.pick.is_none();
        if if leaving { !seat.holds_placement() } else { seat.is_up_to_date() } {
            return None;
        }
        match () {
            () if self.freeze.is_some() => Some(Wait::Held),
            () if self.placement.spec.suspend => Some(Wait::Suspended),
            () if returning => None,
            () if course.driver == Driver::Idle => Some(Wait::Run),
            () if !leaving && seat.target.is_none() => Some(Wait::Held),
            // A newcomer would otherwise be sent objects that are about to be dropped.
            () if seat.holding == Holding::Nothing && self.is_about_to_cut(course) => Some(Wait::Revision),
            // Only the revision's number changes.
            () if matches!(seat.holding, Holding::Target(_)) => None,
            () if leaving && seat.departure == Some(Departure::FailedOver) && !self.schedule.fulfilled => {
                Some(Wait::Replacement)
            }
            () if leaving => self.dependent_on(seat).or_else(|| self.window(seat)),
            // A pin is for emergencies.
            () if course.driver == Driver::Pin => None,
            () => self.dependency_of(seat).or_else(|| self.window(seat)),
        }
    }

    fn is_about_to_cut(&self, course: Course) -> bool {
        course.driver == Driver::Rolling && self.content().hold.is_none() && !self.is_current(course.revision)
    }

    fn window(&mut self, seat: &Seat) -> Option<Wait> {
        // Windows that cannot be read have frozen the placement before this.
        let closed = windows::closed_until(&self.placement.spec.strategy.windows, &seat.cluster.labels, self.now)
            .unwrap_or(Some(Closed::Forever))?;
        if let Closed::Until(opens) = closed {
            self.wake(opens);
        }
        Some(Wait::Window(closed))
    }

    fn dependency_of(&self, seat: &Seat) -> Option<Wait> {
        let is_served = |name: &Name| {
            !self.hub.stale.contains(name)
                && self.hub.views.get(name).is_some_and(|view| view.available_on.contains(seat.name()))
        };
        self.placement.dependencies().find(|name| !is_served(name)).map(Wait::Dependency)
    }

    /// The placement that must leave the cluster first.
    pub(super) fn dependent_on(&self, seat: &Seat) -> Option<Wait> {
        let blocks = |delivery: &Delivery| {
            let dependent = &delivery.spec.placement;
            let is_deleted = || {
                self.hub
                    .placements
                    .get(dependent)
                    .is_none_or(|placement| placement.metadata.deletion_timestamp.is_some())
            };
            let is_cycle = || self.placement.dependencies().any(|dependency| dependency == *dependent);
            delivery.spec.record.depends_on.contains(&self.name)
                && match delivery.spec.state {
                    // A tenant cannot keep an administrator's placement on a cluster by depending on it.
                    _ if delivery.is_in_force() => {
                        (dependent.namespace == self.name.namespace || is_deleted()) && !is_cycle()
                    }
                    DeliveryState::Withdraw => {
                        let finished = delivery.answer().is_some_and(|status| status.finished);
                        !finished && !seat.is_silent()
                    }
                    _ => false,
                }
        };
        let namespace = member_namespace(seat.name());
        let deliveries = self
            .hub
            .dependent_deliveries
            .get(&self.name)
            .into_iter()
            .filter_map(|name| self.hub.deliveries.get(&Name::new(Some(&namespace), &name)));
        deliveries
            .into_iter()
            .find(|delivery| blocks(delivery))
            .map(|delivery| Wait::Dependent(delivery.spec.placement.clone()))
    }
}
