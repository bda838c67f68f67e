//! The `fleetpost` binary.

mod crds;
mod hub;
mod sandbox;
mod service;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

#[derive(Parser)]
#[command(name = "fleetpost", version, about = "Delivers Kubernetes objects from a hub cluster to a fleet of members")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the controllers and the admission webhook against a hub cluster
    Hub(hub::Args),
    /// Print the CustomResourceDefinitions that a hub needs
    Crds(crds::Args),
    /// Run a hub and its members on this machine, on real control planes
    #[command(subcommand)]
    Sandbox(sandbox::Command),
}

fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Hub(args) => hub::run(args),
        Command::Crds(args) => crds::run(&args),
        Command::Sandbox(command) => sandbox::run(command),
    }
}

fn main() -> ExitCode {
    match run(Cli::parse().command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
