//! Spacing out the writes of large status objects, which cost the API server far more than anything else that we do.

use std::time::Duration;

use jiff::Timestamp;

/// Long enough for the rest of one `kubectl apply` to arrive.
pub const START_DELAY: Duration = Duration::from_millis(300);

/// How long placed namespaces gather before their member's status lists them, even in a small fleet.
pub const NAMESPACE_DELAY: Duration = Duration::from_secs(2);

/// How long word that a rollout is merely under way may wait. Most rollouts end sooner, and then need none. Each such
/// write of a 50-key envelope costs as much as applying 20 of its objects.
pub fn underway_interval(clusters: usize) -> Duration {
    Duration::from_secs(3) + interval(clusters)
}

/// How long news that is not urgent may wait, for a status that covers so many clusters.
pub fn interval(clusters: usize) -> Duration {
    Duration::from_millis(200 + 40 * clusters.min(250) as u64)
}

/// What is added to those two while so many placements are queued. Their progress reports then take a fixed share of
/// the API server, and do not slow the rollouts that they tell of.
pub fn backlog(queued: usize) -> Duration {
    Duration::from_millis(250 * queued.saturating_sub(1).min(120) as u64)
}

/// The same for an envelope whose placement has so many, since each answer of an agent has them all folded again.
pub fn siblings(envelopes: usize) -> Duration {
    Duration::from_millis(100 * envelopes.saturating_sub(1).min(150) as u64)
}

/// How long news of a member's facts may wait. However large the fleet, that is some twenty writes a second at most.
pub fn member_interval(members: usize) -> Duration {
    Duration::from_millis(50 * members as u64)
}

/// How long to gather answers from agents before folding them, since each fold reads all the clusters.
pub fn gathering(clusters: usize) -> Duration {
    Duration::from_micros(250 * clusters.min(4_000) as u64)
}

/// Since when a status has been held back.
#[derive(Clone, Copy, Debug, Default)]
pub struct Due(Option<Timestamp>);

impl Due {
    /// Notes news, and says since when there has been some.
    pub fn start(&mut self, now: Timestamp) -> Timestamp {
        *self.0.get_or_insert(now)
    }

    /// When to write news that can wait for `delay`; nothing means now.
    pub fn hold_back(&mut self, delay: Duration, now: Timestamp) -> Option<Timestamp> {
        self.0 = Some(self.start(now)).filter(|since| *since + delay > now);
        self.0.map(|since| since + delay)
    }
}

pub fn time_until(at: Timestamp) -> Duration {
    at.duration_since(Timestamp::now()).try_into().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn news_waits_from_when_it_was_first_held_back_by_the_latest_delay() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let mut due = Due::default();
        // The time, the delay, and when the status is then due.
        for (now, delay, expected) in [(0, 3, Some(3)), (2, 3, Some(3)), (3, 9, Some(9)), (4, 0, None), (5, 1, Some(6))]
        {
            assert_eq!(due.hold_back(Duration::from_secs(delay), at(now)), expected.map(at), "at {now}");
        }
        assert_eq!(due.hold_back(Duration::from_secs(1), at(6)), None);
    }
}
