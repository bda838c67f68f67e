//! Fleetpost's benchmarks. `docs/performance.md` describes the method.

mod manifests;
mod members;
mod report;
mod scale;
mod usage;

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Parser;
use fleetpost_sandbox::Options;
use futures::{StreamExt, TryStreamExt, stream};

/// Measures the `fleetpost` binary beside this one, on clusters that it starts on loopback
#[derive(Parser)]
enum Benchmark {
    /// A hub and three real members
    Members(members::Arguments),
    /// A real hub, and real agents on simulated members
    Scale(scale::Arguments),
}

#[tokio::main]
async fn main() -> Result<()> {
    let benchmark = Benchmark::parse();
    // The simulated members' agents log here, when asked to.
    if std::env::var_os("RUST_LOG").is_some() {
        fleetpost_runtime::process::init_logging();
    }
    // The floor's connections cost what an agent's do.
    fleetpost_runtime::client::prefer_fast_key_exchange();
    report::begin();
    match benchmark {
        Benchmark::Members(arguments) => members::run(&arguments).await,
        Benchmark::Scale(arguments) => scale::run(&arguments).await,
    }
}

fn fleetpost_binary() -> Result<std::path::PathBuf> {
    let fleetpost = std::env::current_exe()?.with_file_name("fleetpost");
    ensure!(fleetpost.is_file(), "{} is not built", fleetpost.display());
    Ok(fleetpost)
}

fn fleet_options(members: usize) -> Result<Options> {
    Ok(Options { fsync: true, ..Options::new(fleetpost_binary()?, members) })
}

/// Lets the last change settle. The hub ships a change at once only after a second of calm.
async fn calm() {
    tokio::time::sleep(Duration::from_millis(1500)).await;
}

/// Runs `tasks`, `width` at a time, and returns their results in the order that they finish.
async fn at_a_time<T>(
    width: usize,
    tasks: impl IntoIterator<Item = impl Future<Output = Result<T>>>,
) -> Result<Vec<T>> {
    stream::iter(tasks).buffer_unordered(width).try_collect().await
}
