//! Folding the agents' answers into the status of placements, envelopes and overrides.

pub mod cluster;
pub mod envelope;
pub mod outcome;
pub mod overrides;
pub mod placement;
pub mod summary;

use fleetpost_api::Condition;
use fleetpost_api::condition::{self, Conditions, READY, RECONCILING, STALLED, Truth};

/// The reason while nothing is wrong and nothing is waited for but the clusters themselves.
pub const ROLLING_OUT: &str = "RollingOut";

/// Whether something is Ready, and if not, whether waiting will help.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
pub struct Verdict {
    pub phase: Phase,
    pub reason: String,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
pub enum Phase {
    Ready,
    Reconciling,
    Stalled,
    Unknown,
}

impl Phase {
    /// The phase that [`Verdict::write`] wrote.
    pub fn of(conditions: &[Condition]) -> Self {
        match condition::find(conditions, READY).map(|ready| ready.status.as_str()) {
            Some("True") => Self::Ready,
            Some("Unknown") => Self::Unknown,
            _ if condition::is(conditions, STALLED, true) => Self::Stalled,
            _ => Self::Reconciling,
        }
    }

    pub fn because(self, reason: &str, message: impl Into<String>) -> Verdict {
        Verdict { phase: self, reason: reason.to_owned(), message: crate::text::clip(&message.into(), 2048) }
    }
}

impl Verdict {
    /// Sets the kstatus conditions. Tools that know only kstatus take an object with neither Reconciling nor Stalled
    /// for healthy, so whatever is not Ready has one of them.
    pub fn write(&self, conditions: &mut Conditions<'_>) {
        let ready = if self.phase == Phase::Unknown { Truth::Unknown } else { (self.phase == Phase::Ready).into() };
        conditions.set(READY, ready, &self.reason, &self.message);
        if self.phase != Phase::Ready {
            conditions.set(
                if self.phase == Phase::Stalled { STALLED } else { RECONCILING },
                true,
                &self.reason,
                &self.message,
            );
        }
    }
}
