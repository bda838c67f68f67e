//! A work queue: each key waits at most once, runs one at a time, and backs off by itself.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::fmt::Display;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use prometheus::{Histogram, HistogramOpts, IntCounterVec, IntGauge, Opts, Registry};
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::backoff;
use crate::client::{describe, lost_a_race};

/// How long until a key should be looked at again if nothing else wakes it.
pub type Outcome = anyhow::Result<Option<Duration>>;

/// Keeps a timer from overflowing the clock.
const LONGEST_DELAY: Duration = Duration::from_secs(86_400);

pub struct Queue<K> {
    name: &'static str,
    state: Mutex<State<K>>,
    wake: Notify,
    depth: IntGauge,
    runs: IntCounterVec,
    seconds: Histogram,
}

struct State<K> {
    /// The ordinary line and the favoured one, which have workers of their own.
    lines: [VecDeque<K>; 2],
    favoured_until: HashMap<K, Instant>,
    timers: BTreeSet<(Instant, K)>,
    keys: HashMap<K, Entry>,
}

#[derive(Default)]
struct Entry {
    waiting: bool,
    running: bool,
    timer: Option<Instant>,
    failures: u32,
}

impl<K: Clone + Ord + Hash> State<K> {
    fn new() -> Self {
        let (lines, favoured_until, timers, keys) = Default::default();
        Self { lines, favoured_until, timers, keys }
    }

    fn line_up(&mut self, key: K) {
        let is_favoured = self.favoured_until.get(&key).is_some_and(|until| Instant::now() < *until);
        self.lines[usize::from(is_favoured)].push_back(key);
    }

    fn add(&mut self, key: K) {
        let entry = self.keys.entry(key.clone()).or_default();
        if !std::mem::replace(&mut entry.waiting, true) && !entry.running {
            self.line_up(key);
        }
    }

    fn add_at(&mut self, key: K, at: Instant) {
        let entry = self.keys.entry(key.clone()).or_default();
        if entry.timer.is_none_or(|timer| at < timer) {
            if let Some(later) = entry.timer.replace(at) {
                self.timers.remove(&(later, key.clone()));
            }
            self.timers.insert((at, key));
        }
    }

    fn fire_timers(&mut self, now: Instant) {
        while self.timers.first().is_some_and(|(at, _)| *at <= now)
            && let Some((_, key)) = self.timers.pop_first()
        {
            self.keys.entry(key.clone()).or_default().timer = None;
            self.add(key);
        }
    }

    /// The run that starts sees all that a timer was set for, and sets its own.
    fn start_next(&mut self, line: usize) -> Option<K> {
        let key = self.lines[line].pop_front()?;
        let entry = self.keys.entry(key.clone()).or_default();
        (entry.waiting, entry.running) = (false, true);
        if let Some(at) = entry.timer.take() {
            self.timers.remove(&(at, key.clone()));
        }
        Some(key)
    }

    fn finish(&mut self, key: K, outcome: Result<Option<Duration>, ()>) {
        let entry = self.keys.entry(key.clone()).or_default();
        entry.running = false;
        entry.failures = if outcome.is_ok() { 0 } else { entry.failures + 1 };
        let retry = || Some(backoff::delay(entry.failures, Duration::from_millis(25), Duration::from_secs(15)));
        match outcome.unwrap_or_else(|()| retry()) {
            _ if entry.waiting => self.line_up(key),
            Some(delay) => self.add_at(key, Instant::now() + delay.min(LONGEST_DELAY)),
            None if entry.timer.is_none() => drop(self.keys.remove(&key)),
            None => {}
        }
    }
}

impl<K: Clone + Ord + Hash + Display + Send + Sync + 'static> Queue<K> {
    pub fn new(name: &'static str, registry: &Registry) -> prometheus::Result<Arc<Self>> {
        let opts = |metric: &str, help: &str| Opts::new(metric, help).const_label("queue", name);
        let depth = IntGauge::with_opts(opts("fleetpost_queue_depth", "Keys that are queued or being worked on."))?;
        let runs = IntCounterVec::new(opts("fleetpost_reconciles_total", "Finished reconciles."), &["result"])?;
        let seconds =
            Histogram::with_opts(HistogramOpts::from(opts("fleetpost_reconcile_seconds", "Time per reconcile.")))?;
        registry.register(Box::new(depth.clone()))?;
        registry.register(Box::new(runs.clone()))?;
        registry.register(Box::new(seconds.clone()))?;
        Ok(Arc::new(Self { name, state: Mutex::new(State::new()), wake: Notify::new(), depth, runs, seconds }))
    }

    pub fn add(&self, key: K) {
        self.state.lock().add(key);
        self.wake.notify_one();
    }

    /// For `duration`, the key waits in a line with as many workers again, however long the ordinary one is.
    pub fn favour(&self, key: K, duration: Duration) {
        let (mut state, now) = (self.state.lock(), Instant::now());
        state.favoured_until.retain(|_, until| now < *until);
        state.favoured_until.insert(key, now + duration);
    }

    /// How many keys are queued or being worked on.
    pub fn depth(&self) -> usize {
        self.depth.get() as usize
    }

    /// Runs the key within `delay`. An earlier time that is already set stands, so a busy key is never starved.
    pub fn add_after(&self, key: K, delay: Duration) {
        self.state.lock().add_at(key, Instant::now() + delay.min(LONGEST_DELAY));
        self.wake.notify_one();
    }

    /// Works the queue until the future is dropped, which also cancels the work in flight.
    pub async fn run<F>(&self, workers: usize, reconcile: impl Fn(K) -> F)
    where
        F: Future<Output = Outcome> + Send + 'static,
    {
        let mut tasks = JoinSet::new();
        let (mut running, mut busy) = (HashMap::new(), [0; 2]);
        loop {
            let next_timer = {
                let mut state = self.state.lock();
                state.fire_timers(Instant::now());
                for (line, busy) in busy.iter_mut().enumerate() {
                    while *busy < workers
                        && let Some(key) = state.start_next(line)
                    {
                        *busy += 1;
                        running.insert(tasks.spawn(reconcile(key.clone())).id(), (key, line, Instant::now()));
                    }
                }
                self.depth.set((state.lines.iter().map(VecDeque::len).sum::<usize>() + running.len()) as i64);
                state.timers.first().map_or_else(|| Instant::now() + LONGEST_DELAY, |(at, _)| *at)
            };
            let (id, outcome) = tokio::select! {
                () = self.wake.notified() => continue,
                () = tokio::time::sleep_until(next_timer) => continue,
                Some(joined) = tasks.join_next_with_id() => joined.unwrap_or_else(|panic| (panic.id(), Err(panic.into()))),
            };
            if let Some((key, line, started)) = running.remove(&id) {
                busy[line] -= 1;
                self.seconds.observe(started.elapsed().as_secs_f64());
                self.runs.with_label_values(&[if outcome.is_ok() { "success" } else { "error" }]).inc();
                let outcome = outcome.map_err(|error| self.log(&key, &error));
                self.state.lock().finish(key, outcome);
            }
        }
    }

    fn has_only_just_failed(&self, key: &K) -> bool {
        self.state.lock().keys.get(key).is_none_or(|entry| entry.failures < 3)
    }

    fn log(&self, key: &K, error: &anyhow::Error) {
        let cause = describe(error.as_ref());
        if error.downcast_ref().is_some_and(lost_a_race) && self.has_only_just_failed(key) {
            tracing::debug!(queue = self.name, %key, cause, "conflict; retrying");
        } else {
            let step =
                (error.downcast_ref::<kube::Error>().is_none() || error.chain().len() > 2).then(|| error.to_string());
            tracing::warn!(queue = self.name, %key, step, cause, "reconcile failed; retrying");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn favoured_keys_wait_apart_until_their_time_is_up() {
        let (mut state, now) = (State::new(), Instant::now());
        state.favoured_until.extend([(7, now), (8, now + LONGEST_DELAY), (9, now + LONGEST_DELAY)]);
        [1, 2, 3, 7, 8, 9].into_iter().for_each(|key| state.add(key));
        assert_eq!(state.lines, [vec![1, 2, 3, 7], vec![8, 9]]);
    }

    #[test]
    fn a_key_added_while_it_runs_waits_behind_the_others() {
        let mut state = State::new();
        state.add(1);
        assert_eq!(state.start_next(0), Some(1));
        [1, 1, 2].into_iter().for_each(|key| state.add(key));
        assert_eq!(state.lines[0], [2]);
        state.finish(1, Ok(None));
        assert_eq!(state.lines[0], [2, 1]);
    }

    #[test]
    fn the_earliest_timer_stands_and_a_finished_key_is_forgotten() {
        let (mut state, now) = (State::new(), Instant::now());
        for seconds in [5, 2, 9] {
            state.add_at(1, now + Duration::from_secs(seconds));
        }
        state.fire_timers(now + Duration::from_secs(1));
        assert_eq!(state.start_next(0), None);
        state.fire_timers(now + Duration::from_secs(2));
        assert_eq!(state.start_next(0), Some(1));
        state.finish(1, Ok(None));
        assert!(state.keys.is_empty());
    }
}
