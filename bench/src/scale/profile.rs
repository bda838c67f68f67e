//! Where the CPU time of a scenario goes.

use anyhow::Result;
use fleetpost_sandbox::Fleet;

use crate::report::row;
use crate::usage::{cpu_seconds, own_cpu_seconds};

const PROGRAMS: [&str; 4] = ["API server", "etcd", "agents with their simulated members", "hub"];

/// Seconds that each program has run so far.
pub struct Cpu([f64; PROGRAMS.len()]);

impl Cpu {
    pub fn of(fleet: &Fleet) -> Result<Self> {
        Ok(Self([
            cpu_seconds(&fleet.hub.api_server)?,
            cpu_seconds(&fleet.hub.etcd)?,
            own_cpu_seconds()?,
            cpu_seconds(&fleet.controller.process)?,
        ]))
    }

    pub fn report_since(&self, before: &Self) {
        let share = |(program, name)| format!("{name} {:.2}", self.0[program] - before.0[program]);
        let shares: Vec<_> = PROGRAMS.iter().enumerate().map(share).collect();
        row("CPU time for those, in seconds", &shares.join(", "), None);
    }
}
