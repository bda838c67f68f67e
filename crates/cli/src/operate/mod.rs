//! The commands that look at a live hub, and those that steer it.

mod approve;
mod drain;
mod edit;
mod explain;
mod history;
mod orphans;
mod rollback;
mod status;
mod suspend;
mod target;
mod wait;
mod words;

use anyhow::Result;

use crate::output::Exit;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the fleet, or one placement's keys by clusters, trouble first
    Status(status::Args),
    /// Wait until a placement is Ready with the content that the hub has now
    Wait(wait::Args),
    /// Say why clusters were or were not picked, what a rollout waits for, or why a key fails
    Explain(explain::Args),
    /// Serve a live, read-only page of the fleet on this machine
    Ui(crate::ui::Args),
    /// List a placement's revisions
    History(history::Args),
    /// Hold a placement at an earlier revision until its content next changes
    Rollback(rollback::Args),
    /// Stop a placement from shipping anything new
    Suspend(target::Target),
    /// Let a suspended placement ship again
    Resume(target::Target),
    /// Let a staged update run past the approval that it waits for
    Approve(approve::Args),
    /// Keep new placements off a cluster, and evict those that it has
    #[command(visible_alias = "draincluster")]
    Drain(drain::Args),
    /// Let a drained cluster be picked again
    #[command(visible_alias = "uncordoncluster")]
    Uncordon(drain::Args),
    /// List the objects that were left on members, or delete them
    Orphans(orphans::Args),
}

pub fn run(command: Command) -> Result<Exit> {
    let runtime = tokio::runtime::Runtime::new()?;
    let result = runtime.block_on(async {
        match command {
            Command::Status(args) => status::run(args).await,
            Command::Wait(args) => wait::run(args).await,
            Command::Explain(args) => explain::run(args).await,
            Command::Ui(args) => crate::ui::run(args).await,
            Command::History(args) => history::run(args).await,
            Command::Rollback(args) => rollback::run(args).await,
            Command::Suspend(target) => suspend::run(target, true).await,
            Command::Resume(target) => suspend::run(target, false).await,
            Command::Approve(args) => approve::run(args).await,
            Command::Drain(args) => drain::drain(args).await,
            Command::Uncordon(args) => drain::uncordon(args).await,
            Command::Orphans(args) => orphans::run(args).await,
        }
    });
    // Freeing the caches would only delay the exit.
    runtime.shutdown_background();
    result
}
