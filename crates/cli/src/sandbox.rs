//! `fleetpost sandbox`: a local fleet of real control planes.

use std::env::current_exe;
use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, Subcommand};
use fleetpost_core::text;
use fleetpost_sandbox::supervisor;

#[derive(Subcommand)]
pub enum Command {
    /// Start a hub and its members, and return when they have joined
    Up(Fleet),
    /// Stop a sandbox and delete its clusters
    Down(Folder),
    /// The background process that `up` leaves running
    #[command(hide = true)]
    Supervise(Fleet),
}

#[derive(Args)]
pub struct Fleet {
    /// How many member clusters to start; each takes about 400 MB of memory
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u16).range(..=100))]
    members: u16,
    #[command(flatten)]
    folder: Folder,
}

#[derive(Args)]
pub struct Folder {
    /// The folder for the sandbox's kubeconfigs, logs and data
    #[arg(long, default_value = ".sandbox")]
    dir: PathBuf,
}

#[tokio::main]
pub async fn run(command: Command) -> Result<()> {
    match command {
        Command::Up(Fleet { members, folder: Folder { dir } }) => {
            eprintln!("Starting a hub and {}...", text::count(members.into(), "member cluster"));
            supervisor::up(&current_exe()?, members.into(), &dir).await?;
            println!("The sandbox is up. Its kubeconfigs:\n  {}", dir.join("hub.kubeconfig").display());
            for number in 1..=members {
                println!("  {}", dir.join(format!("member-{number}.kubeconfig")).display());
            }
        }
        Command::Down(Folder { dir }) => {
            if supervisor::down(&dir).await? {
                println!("The sandbox in {} has stopped.", dir.display());
            } else {
                println!("No sandbox is running in {}.", dir.display());
            }
        }
        Command::Supervise(Fleet { members, folder: Folder { dir } }) => {
            supervisor::supervise(current_exe()?, members.into(), &dir).await?;
        }
    }
    Ok(())
}
