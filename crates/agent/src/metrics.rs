//! The agent's Prometheus metrics.

use std::time::Duration;

use fleetpost_api::delivery::ObjectState;
use fleetpost_core::member::planner::{Action, Planner};
use prometheus::core::Collector;
use prometheus::{Histogram, HistogramOpts, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry};

pub struct Metrics {
    actions: IntCounterVec,
    action_seconds: Histogram,
    objects: [(ObjectState, IntGauge); 7],
    pub leftovers: IntGauge,
}

impl Metrics {
    pub fn register(registry: &Registry) -> prometheus::Result<Self> {
        use ObjectState::*;

        fn add<C: Collector + Clone + 'static>(registry: &Registry, collector: C) -> prometheus::Result<C> {
            registry.register(Box::new(collector.clone())).map(|()| collector)
        }

        let actions = Opts::new("fleetpost_agent_actions_total", "Things done to placed objects. A mend undoes drift.");
        let seconds = HistogramOpts::new("fleetpost_agent_action_seconds", "Time per action.");
        let objects = Opts::new("fleetpost_agent_objects", "Wanted objects by state.");
        let objects = add(registry, IntGaugeVec::new(objects, &["state"])?)?;
        let states = [Pending, Failed, Progressing, Degraded, Untracked, Available, Compared];
        let leftovers =
            IntGauge::new("fleetpost_agent_leftovers", "Objects that nothing wants, and that are still here.")?;
        Ok(Self {
            actions: add(registry, IntCounterVec::new(actions, &["action", "result"])?)?,
            action_seconds: add(registry, Histogram::with_opts(seconds)?)?,
            objects: states.map(|state| (state, objects.with_label_values(&[format!("{state:?}")]))),
            leftovers: add(registry, leftovers)?,
        })
    }

    pub fn count_action(&self, action: &Action, succeeded: bool, took: Duration) {
        self.actions.with_label_values(&[name(action), if succeeded { "success" } else { "error" }]).inc();
        self.action_seconds.observe(took.as_secs_f64());
    }

    pub fn count_objects(&self, planner: &Planner) {
        let mut counts = planner.counts();
        self.objects.iter().for_each(|(state, gauge)| gauge.set((*counts.of(*state)).into()));
    }
}

pub fn name(action: &Action) -> &'static str {
    match action {
        Action::Read => "read",
        Action::Write(write) if write.is_mend => "mend",
        Action::Write(_) => "apply",
        Action::Compare { .. } => "compare",
        Action::Delete { .. } => "delete",
        Action::Survey { .. } => "survey",
        Action::Diagnose(_) => "diagnose",
    }
}
