//! How far an item has come, and how failures turn into that.

use fleetpost_api::apply::FieldDifference;
use fleetpost_api::delivery::ObjectState;
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use crate::member::refusal::{Class, Refusal};
pub use crate::rollout::progress::{APPLY_FAILED, APPLY_PENDING, NOT_AVAILABLE_YET};

pub const READ_FAILED: &str = "FailedToFindObjInMemberCluster";
pub const COMPARE_FAILED: &str = "FailedToRunDriftDetection";
pub const FAILED_TO_TAKE_OVER: &str = "FailedToTakeOver";
pub const NOT_TAKEN_OVER: &str = "NotTakenOver";
pub const FOUND_DRIFTS: &str = "FoundDrifts";
pub const FOUND_DIFF: &str = "FoundDiff";
pub const NOT_TRACKABLE: &str = "ManifestNotTrackable";
pub const UNHEALTHY: &str = "Failed";
pub const HELD: &str = "Held";
pub const TERMINATING: &str = "Terminating";
pub const FIGHT: &str = "FightDetected";
pub const SHARED_DIFFERS: &str = "SharedObjectDiffers";
pub const WAITING_FOR_WAVE: &str = "WaitingForWave";
pub const WAITING_FOR_DEFINITION: &str = "WaitingForCRD";
pub const WAITING_FOR_NAMESPACE: &str = "WaitingForNamespace";
pub const INVENTORY_UNWRITABLE: &str = "InventoryUnwritable";

/// A refusal counts once it has been repeated this often, in under a second: what was applied a moment before,
/// such as a RoleBinding or a new field of a CRD, takes that long to be in force.
const FIRM_FAILURES: u32 = 4;
/// How long a webhook or an aggregated API may take to start serving.
const PATIENCE: SignedDuration = SignedDuration::from_secs(15);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Verdict {
    pub state: ObjectState,
    pub pace: Pace,
    pub reason: Option<String>,
    pub message: Option<String>,
    pub drift: Vec<FieldDifference>,
    pub diff: Vec<FieldDifference>,
    /// The live object's, beside a drift or a diff.
    pub generation: Option<i64>,
    pub mirrored_status: Option<Value>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Pace {
    /// On its first try: later tiers and the status wait for it.
    #[default]
    Working,
    /// Waiting for an earlier wave: later tiers wait for it.
    Parked,
    /// About to change: the status waits for it.
    Tentative,
    Settled,
}

impl Verdict {
    pub fn working() -> Self {
        Self::default()
    }

    pub fn plain(state: ObjectState) -> Self {
        Self { state, pace: Pace::Settled, ..Self::default() }
    }

    pub fn new(state: ObjectState, reason: &str, message: impl Into<String>) -> Self {
        Self { reason: Some(reason.to_owned()), message: Some(message.into()), ..Self::plain(state) }
    }

    pub fn pending(reason: &str, message: impl Into<String>) -> Self {
        Self::new(ObjectState::Pending, reason, message)
    }

    pub fn failed(reason: &str, message: impl Into<String>) -> Self {
        Self::new(ObjectState::Failed, reason, message)
    }

    pub fn is_unapplied(&self) -> bool {
        matches!(self.state, ObjectState::Pending | ObjectState::Failed)
    }
}

/// Failures in a row.
#[derive(Clone, Debug)]
pub struct Setback {
    pub refusal: Refusal,
    pub retry_at: Timestamp,
    failures: u32,
    /// Failures since there was last a reason to hope.
    rounds: u32,
    since: Timestamp,
}

impl Setback {
    pub fn after(previous: Option<Self>, refusal: Refusal, now: Timestamp) -> Self {
        let (failures, rounds, since) = previous.map_or((0, 0, now), |old| (old.failures, old.rounds, old.since));
        let mut setback = Self { refusal, retry_at: now, failures: failures + 1, rounds: rounds + 1, since };
        if !setback.is_race() {
            // A cause that is young often goes by itself within seconds.
            let most =
                (now.duration_since(since) / 8).clamp(SignedDuration::from_secs(2), SignedDuration::from_secs(30));
            setback.retry_at += doubling(SignedDuration::from_millis(100), rounds, most);
        }
        setback
    }

    /// Retries now and then quickly, since the cause may have gone.
    pub fn hurry(&mut self, now: Timestamp) {
        (self.retry_at, self.rounds) = (now, 0);
    }

    /// Whether we only lost to another writer, which a fresh read settles.
    pub fn is_race(&self) -> bool {
        self.refusal.class == Class::Stale && self.failures < FIRM_FAILURES
    }

    /// Whether it is time to call this a failure.
    pub fn is_firm(&self, now: Timestamp) -> bool {
        match self.refusal.class {
            Class::Unreachable => false,
            Class::Transient | Class::Stale | Class::NoPath => now.duration_since(self.since) >= PATIENCE,
            _ => self.failures >= FIRM_FAILURES,
        }
    }

    /// `is_starting` says that something in the same order, which may be what is not serving, is still starting up.
    pub fn verdict(&self, reason: &str, is_starting: bool, now: Timestamp) -> Verdict {
        let message = &self.refusal.message;
        if self.is_race() {
            Verdict::working()
        } else if self.is_firm(now) && !(is_starting && self.refusal.class == Class::Transient) {
            Verdict::failed(reason, message)
        } else {
            let pace = if self.failures < FIRM_FAILURES { Pace::Tentative } else { Pace::Settled };
            Verdict { pace, ..Verdict::pending(APPLY_PENDING, message) }
        }
    }
}

pub fn doubling(first: SignedDuration, rounds: u32, most: SignedDuration) -> SignedDuration {
    first.saturating_mul(1 << rounds.min(20)).min(most)
}
