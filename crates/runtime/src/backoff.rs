//! Delays between retries.

use std::time::Duration;

/// The wait after `failures` failures in a row: doubling from `first` to `most`, less up to half at random so that
/// many clients do not retry in step.
pub fn delay(failures: u32, first: Duration, most: Duration) -> Duration {
    first.saturating_mul(1 << failures.saturating_sub(1).min(20)).min(most).mul_f64(rand::random_range(0.5..=1.0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn doubles_up_to_the_limit() {
        for (failures, millis) in [(1, 100), (2, 200), (4, 800), (5, 1000), (u32::MAX, 1000)] {
            let waited = delay(failures, Duration::from_millis(100), Duration::from_secs(1)).as_millis();
            assert!((millis / 2..=millis).contains(&waited), "{failures} failures: {waited} ms");
        }
    }
}
