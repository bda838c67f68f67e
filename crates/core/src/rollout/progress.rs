//! How far a cluster has come with what it was last sent.

use fleetpost_api::delivery::{Delivery, DeliveryStatus, ObjectState, ObjectStatus};
use fleetpost_api::reference::EnvelopeKey;
use jiff::{SignedDuration, Timestamp};

use super::limits::Limits;
use crate::text;

/// A refused apply is often cured by the next try, such as when a webhook is still starting.
const FAILURE_MUST_LAST: SignedDuration = SignedDuration::from_secs(5);

pub const APPLY_FAILED: &str = "ManifestApplyFailed";
pub const APPLY_PENDING: &str = "ApplyPending";
pub const NOT_AVAILABLE_YET: &str = "ManifestNotAvailableYet";
pub const DEADLINE_EXCEEDED: &str = "ProgressDeadlineExceeded";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    Underway {
        deadline: Timestamp,
    },
    /// Available, but not yet for long enough.
    Soaking {
        until: Timestamp,
    },
    Ready,
    /// Failed, but not yet for long enough to be rolled back.
    Failing {
        until: Timestamp,
    },
    Failed,
}

impl Progress {
    pub fn is_available(self) -> bool {
        matches!(self, Self::Soaking { .. } | Self::Ready)
    }

    pub fn is_failure(self) -> bool {
        matches!(self, Self::Failing { .. } | Self::Failed)
    }

    /// When it changes if the agent says nothing more.
    pub fn changes_at(self) -> Option<Timestamp> {
        match self {
            Self::Underway { deadline: at } | Self::Soaking { until: at } | Self::Failing { until: at } => Some(at),
            Self::Ready | Self::Failed => None,
        }
    }
}

/// The agent's status, unless it is about earlier content. Unlike `Delivery::answer`, it outlasts a change of policy.
pub fn content_answer(delivery: &Delivery) -> Option<&DeliveryStatus> {
    let orders = delivery.spec.record.shipped_sequence..=delivery.spec.sequence;
    delivery.status.as_ref().filter(|status| orders.contains(&status.observed_sequence))
}

/// `not_before` is when the cluster was last known to be available, or silent: deadlines run from no earlier.
pub fn of(delivery: &Delivery, limits: &Limits, not_before: Option<Timestamp>, now: Timestamp) -> Progress {
    let shipped = delivery.spec.record.shipped_at.as_ref().map_or(now, |shipped| shipped.0);
    let started = not_before.map_or(shipped, |floor| floor.max(shipped));
    let until = |end: Timestamp, during: Progress, after: Progress| if now < end { during } else { after };
    match content_answer(delivery) {
        Some(status) if status.counts.failed + status.counts.degraded > 0 => {
            let end = started + FAILURE_MUST_LAST.min(limits.deadline);
            until(end, Progress::Failing { until: end }, Progress::Failed)
        }
        Some(status) if status.error.is_none() && status.counts.is_ready() => {
            let soak = if status.counts.untracked > 0 {
                limits.min_ready.max(limits.untracked_wait)
            } else {
                limits.min_ready
            };
            if soak.is_zero() {
                return Progress::Ready;
            }
            // The member's clock may be behind ours.
            let since = status.ready_since.as_ref().map_or(shipped, |since| since.0.max(shipped));
            let end = since.saturating_add(soak).unwrap_or(Timestamp::MAX);
            until(end, Progress::Soaking { until: end }, Progress::Ready)
        }
        _ => {
            let deadline = started + limits.deadline;
            until(deadline, Progress::Underway { deadline }, Progress::Failed)
        }
    }
}

/// Why a cluster is not available.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Trouble<'a> {
    pub key: Option<&'a EnvelopeKey>,
    pub reason: &'a str,
    pub message: String,
}

pub fn is_failure(state: ObjectState) -> bool {
    matches!(state, ObjectState::Failed | ObjectState::Degraded)
}

/// The agent's reason for an object's state, or a general one.
pub fn reason(object: &ObjectStatus) -> &str {
    object.reason.as_deref().unwrap_or(match object.state {
        ObjectState::Failed => APPLY_FAILED,
        ObjectState::Pending => APPLY_PENDING,
        ObjectState::Untracked => "HealthUnknown",
        _ => NOT_AVAILABLE_YET,
    })
}

/// The worst thing that the agent reports. `overdue` words it as a missed deadline, unless something has failed.
pub fn trouble(delivery: &Delivery, overdue: bool) -> Trouble<'_> {
    let status = content_answer(delivery);
    let rank = |object: &&ObjectStatus| match object.state {
        ObjectState::Failed => 0,
        ObjectState::Degraded => 1,
        ObjectState::Progressing => 2,
        ObjectState::Pending => 3,
        ObjectState::Untracked => 4,
        ObjectState::Available | ObjectState::Compared => 5,
    };
    let error = status.and_then(|status| status.error.as_deref());
    let worst = status.and_then(|status| status.objects.iter().min_by_key(rank)).filter(|object| rank(object) < 5);
    let Some(object) = worst.filter(|_| error.is_none()) else {
        let message = text::clip(error.unwrap_or("the agent has not reported on it yet"), 512);
        return Trouble { key: None, reason: if overdue { DEADLINE_EXCEEDED } else { APPLY_PENDING }, message };
    };
    let source = object.source.as_ref().map(|source| format!(" ({source})")).unwrap_or_default();
    let cause = object.message.as_deref().unwrap_or(reason(object));
    Trouble {
        key: object.source.as_ref(),
        reason: if overdue && !is_failure(object.state) { DEADLINE_EXCEEDED } else { reason(object) },
        message: text::clip(&format!("{}{source}: {cause}", object.resource), 1024),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_an_answer_about_this_content_counts() {
        let at = |seconds| Timestamp::from_second(seconds).unwrap();
        let limits = Limits {
            min_ready: SignedDuration::from_secs(10),
            untracked_wait: SignedDuration::from_secs(60),
            deadline: SignedDuration::from_secs(100),
            ..Limits::default()
        };
        let cases = [
            (4, json!({"available": 1}), 50, Progress::Underway { deadline: at(100) }),
            (4, json!({"failed": 1}), 50, Progress::Underway { deadline: at(100) }),
            (7, json!({"available": 1}), 50, Progress::Underway { deadline: at(100) }),
            (5, json!({"available": 1}), 9, Progress::Soaking { until: at(10) }),
            (5, json!({"available": 1}), 10, Progress::Ready),
            (6, json!({"untracked": 1}), 50, Progress::Soaking { until: at(60) }),
            (6, json!({"available": 1, "progressing": 1}), 100, Progress::Failed),
            (6, json!({"degraded": 1}), 1, Progress::Failing { until: at(5) }),
            (6, json!({"failed": 1}), 5, Progress::Failed),
        ];
        for (answered, counts, now, expected) in cases {
            let mut delivery = Delivery::default();
            (delivery.spec.sequence, delivery.spec.record.shipped_sequence) = (6, 5);
            delivery.spec.record.shipped_at = Some(fleetpost_api::MicroTime(at(0)));
            delivery.status = serde_json::from_value(json!({"observedSequence": answered, "counts": counts})).unwrap();
            assert_eq!(of(&delivery, &limits, None, at(now)), expected, "answer {answered} with {counts} at {now}");
        }
    }
}
