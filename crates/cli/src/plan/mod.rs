//! `fleetpost plan`: what applying and deleting hub objects would do to the members. Nothing is written.

mod forecast;
mod future;
mod outlook;
mod print;
pub mod render;
mod selection;
mod touched;

use anyhow::{Result, ensure};

use self::future::{FutureHub, Proposal};
use self::print::Detail;
use crate::connection::Connection;
use crate::output::{self, Exit, Output};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    proposal: Proposal,
    /// Print JSON or YAML for scripts, Markdown for a pull request, or new objects in full
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::ValueEnum, Clone, Copy)]
enum Format {
    Json,
    Yaml,
    Wide,
    Markdown,
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(Args { proposal, output, connection }: &Args) -> Result<Exit> {
    ensure!(proposal.filename.len() + proposal.delete.len() > 0, "there is nothing to plan: pass -f or --delete");
    let plan = outlook::plan(&FutureHub::new(connection, proposal).await?).await?;
    let data = |format| Output { format: Some(format) }.print(&plan, |_| String::new());
    match output {
        Some(Format::Json) => data(output::Format::Json),
        Some(Format::Yaml) => data(output::Format::Yaml),
        Some(Format::Markdown) => output::print(&print::markdown(&plan)),
        Some(Format::Wide) => output::print(&print::text(&plan, Detail::All)),
        None => output::print(&print::text(&plan, Detail::Diffs)),
    }?;
    Ok(Exit::success_if(plan.hub.is_empty()))
}
