//! The results, as a Markdown table that grows while the benchmark runs.

use std::time::Duration;

pub fn begin() {
    let cores = std::thread::available_parallelism().map_or(0, usize::from);
    let build = if cfg!(debug_assertions) { "debug build, so these figures mean little" } else { "release build" };
    println!("{cores} cores, {build}.\n\n| Measure | Result | Target | Verdict |\n|---|---|---|---|");
}

#[derive(Clone, Copy)]
pub enum Unit {
    Seconds,
    Milliseconds,
    Megabytes,
    Count,
}

impl Unit {
    fn show(self, value: f64) -> String {
        match self {
            Self::Seconds => format!("{value:.2} s"),
            Self::Milliseconds => format!("{value:.1} ms"),
            Self::Megabytes => format!("{value:.1} MB"),
            Self::Count => format!("{value}"),
        }
    }
}

/// `target` is the most that `value` may be.
pub fn figure(measure: &str, value: f64, unit: Unit, target: Option<f64>) {
    let shown = |target| unit.show(target).replace(".00 ", " ").replace(".0 ", " ");
    row(measure, &unit.show(value), target.map(|target| (shown(target), value <= target)));
}

/// The ratio of two medians.
pub fn against_floor(measure: &str, samples: &Samples, floor: &Samples, target: Option<f64>) {
    let (time, floor) = (samples.median(), floor.median());
    let ratio = time / floor;
    let (fastest, slowest) = (samples.quantile(0.0), samples.quantile(1.0));
    let result = format!("{ratio:.2}× floor: {time:.3} s ({fastest:.3} to {slowest:.3}) against {floor:.3} s");
    row(measure, &result, target.map(|target| (format!("{target}×"), ratio <= target)));
}

pub fn row(measure: &str, result: &str, target: Option<(String, bool)>) {
    match target {
        Some((target, met)) => println!("| {measure} | {result} | {target} | {} |", if met { "met" } else { "missed" }),
        None => println!("| {measure} | {result} | | |"),
    }
}

#[derive(Default)]
pub struct Samples(pub Vec<Duration>);

impl Samples {
    pub fn push(&mut self, sample: Duration) {
        self.0.push(sample);
    }

    /// In seconds, by nearest rank. Not a number if there are no samples, which meets no target.
    pub fn quantile(&self, share: f64) -> f64 {
        let mut sorted = self.0.clone();
        sorted.sort();
        let rank = (share * sorted.len() as f64).ceil() as usize;
        sorted.get(rank.saturating_sub(1)).map_or(f64::NAN, Duration::as_secs_f64)
    }

    pub fn median(&self) -> f64 {
        self.quantile(0.5)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantiles_are_by_nearest_rank() {
        let samples = Samples((1..=10).rev().map(Duration::from_secs).collect());
        assert_eq!([0.0, 0.5, 0.9, 0.91, 1.0].map(|share| samples.quantile(share)), [1.0, 5.0, 9.0, 10.0, 10.0]);
        assert!(Samples::default().median().is_nan());
    }
}
