//! When a silent cluster is replaced.

use jiff::{SignedDuration, Timestamp};

/// How the fleet as a whole sounds.
#[derive(Clone, Copy, Debug)]
pub struct Hearing {
    pub members: usize,
    /// Members that have missed a heartbeat. It rises before any of them counts as silent.
    pub overdue: usize,
    /// Since when the hub has been able to hear most of the fleet, without a break.
    pub listening_since: Timestamp,
}

impl Hearing {
    /// Then the fault is more likely the hub's or the network's than the clusters'.
    pub fn most_are_silent(&self) -> bool {
        self.overdue * 2 > self.members
    }

    /// When a silent cluster may be replaced. Silence counts only while the hub could have heard the cluster, and an
    /// agent may take `patience` to be heard after a break.
    pub fn replace_at(&self, last_heard: Timestamp, patience: SignedDuration, after_seconds: u32) -> Option<Timestamp> {
        let after = SignedDuration::from_secs(after_seconds.into());
        (!self.most_are_silent()).then(|| last_heard.max(self.listening_since) + patience + after)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_fails_over_when_the_hub_is_the_likely_cause() {
        let at = |seconds| Timestamp::from_second(seconds).unwrap();
        for (overdue, listening_since, expected) in
            [(1, 0, Some(135)), (2, 0, Some(135)), (3, 0, None), (1, 500, Some(535))]
        {
            let hearing = Hearing { members: 4, overdue, listening_since: at(listening_since) };
            assert_eq!(hearing.replace_at(at(100), SignedDuration::from_secs(5), 30), expected.map(at));
        }
    }
}
