//! `fleetpost status`.

use std::io::IsTerminal;
use std::time::Duration;

use anyhow::Result;
use fleetpost_api::reference::Name;
use fleetpost_core::text;

use super::target::placement_name;
use super::words::{self, tone};
use crate::connection::Connection;
use crate::fleet::{Column, Detail, Grid, Overview, Reader};
use crate::output::{self, Cell, Exit, Format, Output, Table, Tone};

const MOST_COLUMNS: usize = 5;
const MOST_ROWS: usize = 30;
const MOST_CAUSES: usize = 10;
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(clap::Args)]
pub struct Args {
    /// A ClusterResourcePlacement or, with --namespace, a ResourcePlacement; by default, the whole fleet
    #[arg(value_name = "PLACEMENT")]
    placement: Option<String>,
    /// Show it again whenever it changes
    #[arg(short, long)]
    watch: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(args: Args) -> Result<Exit> {
    let client = args.connection.client().await?;
    let name = args.placement.as_ref().map(|words| placement_name(words, &args.connection, &client)).transpose()?;
    let reader = if args.watch { Reader::live(client) } else { Reader::once(client) };
    let mut shown = frame(&args, &reader, name.as_ref()).await?;
    let is_for_people = matches!(args.output.format, None | Some(Format::Wide));
    let redraws = args.watch && is_for_people && std::io::stdout().is_terminal();
    output::print(&format!("{}{shown}", if redraws { CLEAR_SCREEN } else { "" }))?;
    if !args.watch {
        return Ok(Exit::Success);
    }
    let separator = match args.output.format {
        _ if redraws => CLEAR_SCREEN,
        Some(Format::Json) => "",
        _ => "---\n",
    };
    loop {
        tokio::time::sleep(Duration::from_millis(250)).await;
        reader.changed().await;
        // What was last shown must not pass for the present.
        let next = frame(&args, &reader, name.as_ref()).await.or_else(|error| {
            let error = format!("{error:#}");
            args.output
                .render(&serde_json::json!({"error": error}), |_| Tone::Bad.paint(format!("error: {error}")) + "\n")
        })?;
        if next != shown {
            output::print(&format!("{separator}{next}"))?;
            shown = next;
        }
        reader.end_idle_watches();
    }
}

async fn frame(args: &Args, reader: &Reader, name: Option<&Name>) -> Result<String> {
    match name {
        Some(name) => {
            let detail = Detail::read(reader, name).await?;
            args.output.render(&detail, |wide| placement(&detail, wide))
        }
        None => {
            let overview = Overview::read(reader, args.connection.namespace.as_deref()).await?;
            args.output.render(&overview, |wide| fleet(&overview, wide))
        }
    }
}

fn room(wide: bool, most: usize) -> usize {
    if wide { usize::MAX } else { most }
}

fn fleet(Overview { placements, members, notes }: &Overview, wide: bool) -> String {
    let ready = placements.iter().filter(|placement| placement.state().is_sound()).count();
    let mut out = format!("{}, {ready} Ready\n", text::count(placements.len(), "placement"));
    let mut table = Table::new(["NAMESPACE", "NAME", "STATE", "REVISION", "AVAILABLE", "MESSAGE"]);
    for summary in placements.iter().take(room(wide, MOST_ROWS)) {
        table.row([
            Cell::from(summary.name.namespace().unwrap_or("-")),
            (&summary.name.name).into(),
            tone(summary.state()).cell(format!(
                "{:?}{}",
                summary.verdict.phase,
                if summary.suspended { ",Suspended" } else { "" }
            )),
            summary.revision.map_or("-".into(), Cell::from),
            format!("{}/{}", summary.available(), summary.clusters.picked).into(),
            text::clip(&summary.verdict.message, room(wide, 80)).into(),
        ]);
    }
    if !placements.is_empty() {
        out +=
            &format!("\n{table}{}", words::more(placements.len().saturating_sub(room(wide, MOST_ROWS)), "placement"));
    }

    let mut table = Table::new(["CLUSTER", "STATE", "VERSION", "NODES", "TAINTS", "ORPHANS", "MESSAGE"]);
    for member in members.iter().take(room(wide, MOST_ROWS)) {
        table.row([
            Cell::from(&member.name),
            tone(member.state).cell(member.health),
            (&member.kubernetes_version).into(),
            (&member.nodes).into(),
            member.taints.join(",").into(),
            member.orphans.into(),
            text::clip(&member.message, room(wide, 80)).into(),
        ]);
    }
    if !members.is_empty() {
        let healthy = members.iter().filter(|member| member.state.is_sound()).count();
        let more = words::more(members.len().saturating_sub(room(wide, MOST_ROWS)), "cluster");
        out += &format!("\n{}, {healthy} healthy\n\n{table}{more}", text::count(members.len(), "cluster"));
    }
    out + &words::notes(notes)
}

fn placement(Detail { summary, grid, run, notes, .. }: &Detail, wide: bool) -> String {
    let mut out = words::heading(summary);
    out.extend(run.as_ref().map(words::stages));
    if !grid.keys.is_empty() {
        out += &keys(grid, wide);
    }
    let causes = grid.causes(None, None);
    let (shown, omitted) = causes.split_at(causes.len().min(room(wide, MOST_CAUSES)));
    out + &words::causes(shown, wide) + &words::more(omitted.len(), "cause") + &words::notes(notes)
}

fn keys(grid: &Grid, wide: bool) -> String {
    let groups = grid.groups(MOST_COLUMNS);
    let (groups, omitted) = groups.split_at(groups.len().min(room(wide, MOST_COLUMNS)));
    let fixed = ["KEY", "AVAILABLE"].into_iter().chain(wide.then_some("OBJECT")).map(str::to_owned);
    let mut table = Table::new(fixed.chain(groups.iter().map(|group| Column::heading(group))));
    for key in grid.keys.iter().take(room(wide, MOST_ROWS)) {
        let fixed = [Cell::from(&key.name), format!("{}/{}", key.available, key.clusters).into()];
        let states = groups.iter().map(|group| group[0].cell(&key.name).state).map(|state| tone(state).cell(state));
        table.row(fixed.into_iter().chain(wide.then(|| (&key.resource).into())).chain(states));
    }
    let more_keys = words::more(grid.keys.len().saturating_sub(room(wide, MOST_ROWS)), "key");
    format!("\n{table}{more_keys}{}", words::more(omitted.iter().map(Vec::len).sum(), "cluster"))
}
