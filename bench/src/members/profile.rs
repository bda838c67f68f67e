//! Where the CPU time of a measurement goes.

use std::time::Duration;

use anyhow::Result;
use fleetpost_sandbox::{ControlPlane, Fleet, Process};

use crate::report::{Samples, against_floor, row};
use crate::usage::cpu_seconds;

const GROUPS: [&str; 4] = ["members", "agents", "hub's control plane", "hub"];

/// One measurement.
pub struct Cost {
    time: Duration,
    cpu: [f64; GROUPS.len()],
    /// The same, until the status too has been written.
    cpu_until_ready: [f64; GROUPS.len()],
}

#[derive(Default)]
pub struct Costs(Vec<Cost>);

fn cpu_so_far(fleet: &Fleet) -> Result<[f64; GROUPS.len()]> {
    fn of(cluster: &ControlPlane) -> [&Process; 3] {
        [&cluster.api_server, &cluster.etcd, &cluster.controller_manager]
    }
    let sum = |processes: Vec<&Process>| processes.into_iter().map(cpu_seconds).sum::<Result<f64>>();
    Ok([
        sum(fleet.members.iter().flat_map(|member| of(&member.cluster)).collect())?,
        sum(fleet.members.iter().map(|member| &member.agent.process).collect())?,
        sum(of(&fleet.hub).into())?,
        sum(vec![&fleet.controller.process])?,
    ])
}

pub async fn of(
    fleet: &Fleet,
    timed: impl Future<Output = Result<Duration>>,
    ready: impl Future<Output = Result<()>>,
) -> Result<Cost> {
    let before = cpu_so_far(fleet)?;
    let used = || cpu_so_far(fleet).map(|after| std::array::from_fn(|group| after[group] - before[group]));
    let (time, cpu) = (timed.await?, used()?);
    ready.await?;
    Ok(Cost { time, cpu, cpu_until_ready: used()? })
}

impl Costs {
    pub fn push(&mut self, cost: Cost) {
        self.0.push(cost);
    }

    fn times(&self) -> Samples {
        Samples(self.0.iter().map(|cost| cost.time).collect())
    }

    fn mean_milliseconds(&self, seconds: impl Fn(&Cost) -> f64) -> f64 {
        self.0.iter().map(seconds).sum::<f64>() / self.0.len() as f64 * 1e3
    }

    pub fn report(&self, measure: &str, floor: &Self, target: Option<f64>) {
        against_floor(measure, &self.times(), &floor.times(), target);
        let share = |(group, name)| {
            let [own, floor] = [self, floor].map(|costs| costs.mean_milliseconds(|cost| cost.cpu[group]));
            format!("{name} {own:.0} ({floor:.0})")
        };
        let shares: Vec<_> = GROUPS.iter().enumerate().map(share).collect();
        row("Its mean CPU time in ms (and the floor's)", &shares.join(", "), None);
        let share = |(group, name)| format!("{name} {:.0}", self.mean_milliseconds(|cost| cost.cpu_until_ready[group]));
        let shares: Vec<_> = GROUPS.iter().enumerate().map(share).collect();
        row("The same until all is Ready", &shares.join(", "), None);
    }
}
