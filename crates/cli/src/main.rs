//! The `fleetpost` binary.

mod agent;
#[allow(dead_code)]
mod connection;
mod crds;
mod credential;
mod fleet;
mod hub;
mod membership;
mod operate;
#[allow(dead_code)]
mod output;
mod sandbox;
mod service;
mod ui;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::output::Exit;

#[derive(Parser)]
#[command(name = "fleetpost", version, about = "Delivers Kubernetes objects from a hub cluster to a fleet of members")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Operate(operate::Command),
    /// Run the controllers and the admission webhook against a hub cluster
    Hub(hub::Args),
    /// Run the agent that applies placements on one member cluster
    Agent(agent::Args),
    /// Make clusters members of the fleet, and install their agents
    Join(membership::join::Args),
    /// Take clusters out of the fleet; their workloads stay unless you ask otherwise
    Leave(membership::leave::Args),
    /// Print the CustomResourceDefinitions that a hub needs
    Crds(crds::Args),
    /// Run a hub and its members on this machine, on real control planes
    #[command(subcommand)]
    Sandbox(sandbox::Command),
    /// Print the version
    Version,
}

fn run(command: Command) -> anyhow::Result<Exit> {
    let done = |()| Exit::Success;
    match command {
        Command::Operate(command) => operate::run(command),
        Command::Hub(args) => hub::run(args).map(done),
        Command::Agent(args) => agent::run(args).map(done),
        Command::Join(args) => membership::join::run(args),
        Command::Leave(args) => membership::leave::run(args),
        Command::Crds(args) => crds::run(&args).map(done),
        Command::Version => output::print(&<Cli as clap::CommandFactory>::command().render_version()).map(done),
        Command::Sandbox(command) => sandbox::run(command).map(done),
    }
}

fn main() -> ExitCode {
    output::finish(run(Cli::parse().command))
}
