//! The parts of the model that more than one command prints.

use fleetpost_core::text;

use crate::fleet::{Cause, Rollout, State, Summary};
use crate::output::{Cell, Table, Tone, harmless};

const MOST_DIFFERENCES: usize = 5;

pub fn tone(state: State) -> Tone {
    match state {
        State::Failed => Tone::Bad,
        State::Differs | State::Silent | State::Progressing | State::Unknown => Tone::Warning,
        State::Available | State::Matches => Tone::Good,
        State::Waiting | State::Absent => Tone::Faint,
    }
}

pub fn heading(summary: &Summary) -> String {
    let Summary { kind, name, verdict, .. } = summary;
    let phase = tone(summary.state()).paint(format!("{:?} ({})", verdict.phase, verdict.reason));
    format!("{kind} {}: {phase}\n{}\n{}\n", Tone::Strong.paint(name), harmless(&verdict.message), summary.progress())
}

pub fn names(names: &[String], wide: bool) -> String {
    harmless(&if wide { names.join(", ") } else { text::list(names) })
}

pub fn stages(run: &Rollout) -> String {
    let mut table = Table::new(["STAGE", "STATE", "AVAILABLE", "MESSAGE"]);
    for stage in &run.stages {
        let available = format!("{}/{}", stage.available, stage.clusters);
        table.row([
            Cell::from(&stage.name),
            tone(stage.state).cell(stage.progress),
            available.into(),
            (&stage.message).into(),
        ]);
    }
    let revision = run.revision.map(|revision| format!(" of revision {revision}")).unwrap_or_default();
    let body = if run.stages.is_empty() { harmless(&run.message) + "\n" } else { table.to_string() };
    format!("\nRun {}{revision}\n{body}", Tone::Strong.paint(&run.name))
}

pub fn causes(causes: &[Cause], wide: bool) -> String {
    let mut out = String::new();
    for cause in causes {
        let Cause { key, cell, clusters, .. } = cause;
        let key = key.as_ref().map(|key| format!("{} ", Tone::Strong.paint(key))).unwrap_or_default();
        let (state, count) = (tone(cell.state).paint(cell.state), text::count(clusters.len(), "cluster"));
        out += &format!("\n{key}{state} on {count}: {}\n  {}\n", names(clusters, wide), harmless(&cause.words()));
        let shown = if wide { cell.differences.len() } else { MOST_DIFFERENCES };
        for field in cell.differences.iter().take(shown) {
            let [hub, member] =
                [&field.value_in_hub, &field.value_in_member].map(|value| value.as_deref().unwrap_or("nothing"));
            out += &format!("    {}\n", harmless(&format!("{}: the hub has {hub}, the cluster {member}", field.path)));
        }
        out += &more(cell.differences.len().saturating_sub(shown), "difference");
    }
    out
}

/// A line that admits to a list being cut short, if it is.
pub fn more(omitted: usize, noun: &str) -> String {
    match omitted {
        0 => String::new(),
        _ => {
            Tone::Faint.paint(format!("... and {}; -o wide shows all", text::count(omitted, &format!("more {noun}"))))
                + "\n"
        }
    }
}

pub fn notes(notes: &[String]) -> String {
    notes.iter().map(|note| format!("\n{}\n", Tone::Faint.paint(format!("Note: {note}")))).collect()
}
