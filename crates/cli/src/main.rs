//! The `fleetpost` binary.

mod agent;
mod connection;
mod crds;
mod credential;
mod dry_run;
mod fleet;
mod hub;
mod input;
mod membership;
mod operate;
mod output;
mod pack;
mod plan;
mod sandbox;
mod service;
mod shell;
mod ui;
mod validate;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::output::Exit;

#[derive(Parser)]
#[command(name = "fleetpost", version, about = "Delivers Kubernetes objects from a hub cluster to a fleet of members")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Wrap manifests in envelopes, with a placement for them
    Pack(pack::Args),
    /// Print the manifests in envelopes
    Unpack(pack::UnpackArgs),
    /// Check files as the hub would, without a cluster
    Validate(validate::Args),
    /// Show what applying or deleting hub objects would do to each member, and write nothing
    Plan(plan::Args),
    /// Print what one member would get, after overrides
    Render(plan::render::Args),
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
    /// Print the script that completes commands in a shell
    Completion(shell::Args),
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
        Command::Pack(args) => pack::run(args),
        Command::Unpack(args) => pack::unpack(args),
        Command::Validate(args) => validate::run(&args),
        Command::Plan(args) => plan::run(&args),
        Command::Render(args) => plan::render::run(&args),
        Command::Completion(args) => shell::script(&args, Cli::command()).map(done),
        Command::Operate(command) => operate::run(command),
        Command::Hub(args) => hub::run(args).map(done),
        Command::Agent(args) => agent::run(args).map(done),
        Command::Join(args) => membership::join::run(args),
        Command::Leave(args) => membership::leave::run(args),
        Command::Crds(args) => crds::run(&args).map(done),
        Command::Version => output::print(&Cli::command().render_version()).map(done),
        Command::Sandbox(command) => sandbox::run(command).map(done),
    }
}

fn main() -> ExitCode {
    fleetpost_runtime::client::prefer_fast_key_exchange();
    let mut command = shell::named(Cli::command());
    output::finish(match shell::complete_for_kubectl(&mut command) {
        Some(answered) => answered.map(|()| Exit::Success),
        None => run(Cli::from_arg_matches(&command.get_matches()).unwrap_or_else(|error| error.exit()).command),
    })
}
