//! Rolling a revision out: which cluster is changed when.
//!
//! Every planner works on the same [`Seat`]s, one for each cluster that is picked or still holds the placement, and
//! marks each with its next [`Step`] or with what it waits for.

pub mod course;
pub mod eviction;
pub mod failover;
pub mod limits;
pub mod order;
pub mod progress;
pub mod rolling;
pub mod run_plan;
pub mod run_progress;
pub mod seating;
#[cfg(test)]
mod simulation;

use std::fmt;
use std::sync::Arc;

use fleetpost_api::delivery::{Delivery, DeliveryState, Departure, Pick};
use fleetpost_api::reference::Name;
use jiff::Timestamp;
use progress::Progress;

use crate::overrides::OverrideError;
use crate::render::Rendered;
use crate::schedule::Cluster;
use crate::windows::Closed;

#[derive(Clone, Debug, Default)]
pub struct Seat {
    pub cluster: Arc<Cluster>,
    pub delivery: Option<Arc<Delivery>>,
    pub pick: Option<Pick>,
    /// Why the cluster is no longer picked.
    pub departure: Option<Departure>,
    /// When the agent was last heard from, if it has fallen silent.
    pub silent_since: Option<Timestamp>,
    pub target: Option<Target>,
    pub holding: Holding,
    pub wait: Option<Wait>,
    pub step: Step,
}

/// What a cluster should hold.
#[derive(Clone, Debug)]
pub struct Target {
    pub revision: i64,
    pub rendered: Arc<Rendered>,
}

/// What a cluster has been sent, and how far it has come with it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Holding {
    #[default]
    Nothing,
    Target(Progress),
    Other(Progress),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Step {
    #[default]
    Stay,
    Ship,
    Withdraw,
}

#[derive(Clone, Debug)]
pub enum Wait {
    /// There is no revision to ship, or the placement is on hold.
    Held,
    Revision,
    Suspended,
    Silent,
    Override(Arc<OverrideError>),
    Dependency(Name),
    Dependent(Name),
    Window(Closed),
    Run,
    Halted,
    Budget,
    Surge,
    Replacement,
}

impl Holding {
    pub fn progress(self) -> Option<Progress> {
        match self {
            Self::Nothing => None,
            Self::Target(progress) | Self::Other(progress) => Some(progress),
        }
    }
}

impl Seat {
    pub fn name(&self) -> &str {
        &self.cluster.name
    }

    pub fn is_silent(&self) -> bool {
        self.silent_since.is_some()
    }

    /// Whether the cluster has been sent the placement, and no order to give it up.
    pub fn holds_placement(&self) -> bool {
        self.holding != Holding::Nothing || self.step != Step::Withdraw && self.is_interrupted()
    }

    fn is_interrupted(&self) -> bool {
        self.delivery.as_deref().is_some_and(Delivery::is_interrupted)
    }

    /// Whether the cluster is no longer picked, and still holds the placement.
    pub fn is_leaving(&self) -> bool {
        self.pick.is_none() && self.holds_placement()
    }

    /// Whether the cluster is known to be available, with whatever it holds.
    pub fn is_serving(&self) -> bool {
        !self.is_silent() && self.holding.progress().is_some_and(Progress::is_available)
    }

    /// The Delivery, if it orders objects to be present.
    pub fn present(&self) -> Option<&Delivery> {
        self.delivery.as_deref().filter(|delivery| delivery.spec.state == DeliveryState::Present)
    }

    pub fn revision(&self) -> Option<i64> {
        self.present()?.spec.revision
    }

    /// Works out what the cluster holds. `not_before` is as for [`progress::of`].
    pub fn judge(&mut self, limits: &limits::Limits, not_before: Option<Timestamp>, now: Timestamp) {
        self.holding = self.present().map_or(Holding::Nothing, |delivery| {
            let progress = progress::of(delivery, limits, not_before, now);
            let is_target = self.target.as_ref().is_some_and(|target| target.rendered.is_held_in(&delivery.spec.parts));
            if is_target { Holding::Target(progress) } else { Holding::Other(progress) }
        });
    }

    /// Whether the cluster holds the target under the target's own revision number.
    pub fn is_up_to_date(&self) -> bool {
        matches!(self.holding, Holding::Target(_))
            && self.revision() == self.target.as_ref().map(|target| target.revision)
    }

    /// Whether the cluster is known to have failed its target.
    pub fn has_failed(&self) -> bool {
        !self.is_silent() && matches!(self.holding, Holding::Target(progress) if progress.is_failure())
    }

    /// Whether the cluster fell silent so soon after being changed that the change may be the cause.
    pub fn is_lost(&self, limits: &limits::Limits) -> bool {
        let (Some(silent_since), Some(progress)) = (self.silent_since, self.holding.progress()) else { return false };
        let shipped = self.present().and_then(|delivery| delivery.spec.record.shipped_at.as_ref());
        let soon_after = shipped.is_some_and(|shipped| silent_since < shipped.0 + limits.deadline);
        !progress.is_available() || self.is_up_to_date() && soon_after
    }
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Held => write!(f, "the placement is on hold"),
            Self::Revision => write!(f, "a new revision is about to be cut"),
            Self::Suspended => write!(f, "the placement is suspended"),
            Self::Silent => write!(f, "the cluster is silent, and is caught up when it returns"),
            Self::Override(error) => write!(f, "the override {} fails: {}", error.name, error.message),
            Self::Dependency(name) => write!(f, "the placement {name} is not yet available on the cluster"),
            Self::Dependent(name) => write!(f, "the placement {name} depends on this one, and is still on the cluster"),
            Self::Window(Closed::Until(opens)) => write!(f, "its next window opens at {opens}"),
            Self::Window(Closed::Forever) => write!(f, "its windows never allow a change"),
            Self::Run => write!(f, "a staged update run has yet to reach it"),
            Self::Halted => write!(f, "the rollout is halted, because the revision failed on another cluster"),
            Self::Budget => write!(f, "maxUnavailable allows no more clusters to be disrupted"),
            Self::Surge => write!(f, "maxSurge allows no more clusters to hold the placement"),
            Self::Replacement => write!(f, "its replacement is not yet available"),
        }
    }
}
