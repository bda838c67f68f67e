//! A placement's strategy, in numbers.

use fleetpost_api::IntOrString;
use fleetpost_api::placement::Strategy;
use jiff::SignedDuration;

const DEFAULT_PERCENT: usize = 25;
const DEFAULT_UNTRACKED_SECONDS: u32 = 60;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Limits {
    pub max_unavailable: usize,
    pub max_surge: usize,
    pub tolerated_silent: usize,
    pub tolerated_failed: usize,
    pub min_ready: SignedDuration,
    /// How long to wait where the health of some object cannot be told.
    pub untracked_wait: SignedDuration,
    pub deadline: SignedDuration,
}

#[derive(Clone, Copy)]
pub enum Round {
    Up,
    Down,
}

/// A count, or a percentage of `total`. Anything malformed counts as zero, the cautious end of every limit.
pub fn scaled(value: &IntOrString, total: usize, round: Round) -> usize {
    match value {
        IntOrString::Int(count) => usize::try_from(*count).unwrap_or_default(),
        IntOrString::String(text) => match text.strip_suffix('%') {
            Some(percent) => share(percent.parse::<u8>().unwrap_or_default().into(), total, round),
            None => text.parse().unwrap_or_default(),
        },
    }
}

fn share(percent: usize, total: usize, round: Round) -> usize {
    match round {
        Round::Up => (percent * total).div_ceil(100),
        Round::Down => percent * total / 100,
    }
}

impl Limits {
    /// Percentages are of the clusters that are picked, so slots that no cluster fills widen no budget.
    pub fn new(strategy: &Strategy, picked: usize) -> Self {
        let rolling = strategy.rolling_update.clone().unwrap_or_default();
        let tolerate = strategy.tolerate.clone().unwrap_or_default();
        let budget = |value: Option<IntOrString>| {
            let picked = picked.max(1);
            value.map_or(share(DEFAULT_PERCENT, picked, Round::Up), |value| scaled(&value, picked, Round::Up))
        };
        let tolerance = |value: Option<IntOrString>| value.map_or(0, |value| scaled(&value, picked, Round::Down));
        let seconds = |seconds: u32| SignedDuration::from_secs(seconds.into());
        Self {
            max_unavailable: budget(rolling.max_unavailable),
            max_surge: budget(rolling.max_surge),
            tolerated_silent: tolerance(tolerate.silent),
            tolerated_failed: tolerance(tolerate.failed),
            min_ready: seconds(strategy.min_ready_seconds),
            untracked_wait: seconds(rolling.unavailable_period_seconds.unwrap_or(DEFAULT_UNTRACKED_SECONDS)),
            deadline: seconds(strategy.progress_deadline_seconds),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentages_round_as_asked() {
        let cases =
            [("25%", 4, 1, 1), ("25%", 5, 2, 1), ("70%", 3, 3, 2), ("0%", 9, 0, 0), ("3", 9, 3, 3), ("x%", 9, 0, 0)];
        for (text, total, up, down) in cases {
            let value = IntOrString::String(text.into());
            assert_eq!(
                (scaled(&value, total, Round::Up), scaled(&value, total, Round::Down)),
                (up, down),
                "{text} of {total}"
            );
        }
    }

    #[test]
    fn the_default_is_cautious_at_any_size() {
        for (picked, budget) in [(0, 1), (1, 1), (4, 1), (5, 2), (1000, 250)] {
            assert_eq!(Limits::new(&Strategy::standard(), picked).max_unavailable, budget);
        }
    }
}
