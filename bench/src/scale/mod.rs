//! `make bench-scale`: the workload of KubeFleet's scalability report, on a real hub with simulated members.

mod console;
mod observer;
mod profile;
mod simulated;
mod workload;
mod world;

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::builder::RangedU64ValueParser;
use clap::{Args, ValueEnum};
use fleetpost_sandbox::{http_get, until};
use futures::future::{try_join, try_join_all};
use profile::Cpu;
use serde_json::Value;
use tokio::time::sleep;
use world::{App, World};

use crate::report::{Samples, Unit, figure, row};
use crate::usage::{api_server_metrics, metric_sum, peak_megabytes};
use crate::{at_a_time, calm};

#[derive(Args)]
pub struct Arguments {
    #[arg(long, default_value_t = 1000, value_parser = positive())]
    members: usize,
    /// Label groups, of equal size; each placement picks one
    #[arg(long, default_value_t = 10, value_parser = positive())]
    groups: usize,
    /// Placements that are in place before anything is timed
    #[arg(long, default_value_t = 1000)]
    placements: usize,
    /// Staged runs to start at once
    #[arg(long, default_value_t = 100, value_parser = positive())]
    concurrent_runs: usize,
    /// Samples for each percentile of things that are done one at a time
    #[arg(long, default_value_t = 20, value_parser = positive())]
    samples: usize,
    /// Run only these scenarios
    #[arg(long, value_delimiter = ',')]
    only: Vec<Scenario>,
}

fn positive() -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..)
}

#[derive(Clone, Copy, ValueEnum)]
enum Scenario {
    /// New placements, one at a time
    NewPlacement,
    /// Staged runs, one at a time
    StagedRun,
    /// Many staged runs at once, and new placements meanwhile
    ConcurrentRuns,
    /// New placements while another changes without pause
    Noisy,
    /// One placement on every member
    PickAll,
    /// One placement on every member, overridden for each
    Overrides,
    /// A restart of the hub
    Restart,
    /// `status`, `explain` and the page, with a full envelope on every member
    Console,
}

pub async fn run(arguments: &Arguments) -> Result<()> {
    let &Arguments { members, groups, placements, concurrent_runs, samples, .. } = arguments;
    ensure!(groups <= members, "--groups must not be more than --members");

    let start = Instant::now();
    let world = World::start(members, groups).await?;
    figure(&format!("{members} members joined"), start.elapsed().as_secs_f64(), Unit::Seconds, None);
    let mut apps = fill(&world, placements).await?;

    // A restart forgets the peak.
    let mut hub_peak = peak_megabytes(&world.fleet.controller.process)?;
    for scenario in if arguments.only.is_empty() { Scenario::value_variants() } else { &arguments.only } {
        match scenario {
            Scenario::NewPlacement => {
                let times = new_placements(&world, |done| done < samples).await?;
                p90(&format!("New placement available on {} clusters", members / groups), &times, Some(1.0));
            }
            Scenario::StagedRun => staged_runs(&world, first(&mut apps, samples)?).await?,
            Scenario::ConcurrentRuns => runs_at_once(&world, first(&mut apps, concurrent_runs)?).await?,
            Scenario::Noisy => noisy(&world, samples).await?,
            Scenario::PickAll => pick_all(&world, members).await?,
            Scenario::Overrides => {
                let time = world.place_with_overrides(&world.app(None).await?).await?;
                figure(
                    &format!("Overrides that differ on each of {members} members"),
                    time.as_secs_f64(),
                    Unit::Seconds,
                    None,
                );
            }
            Scenario::Console => console::run(&world, members).await?,
            Scenario::Restart => restart(&world, members).await?,
        }
        let peak = peak_megabytes(&world.fleet.controller.process)?;
        eprintln!("the hub's process has peaked at {peak:.0} MB");
        hub_peak = peak.max(hub_peak);
    }
    figure("Hub's peak memory", hub_peak, Unit::Megabytes, Some(400.0));
    figure("etcd, compacted", compacted_megabytes(&world)?, Unit::Megabytes, Some(400.0));
    Ok(())
}

fn first(apps: &mut [App], count: usize) -> Result<&mut [App]> {
    apps.get_mut(..count).with_context(|| format!("staged runs need --placements {count} or more"))
}

fn p90(measure: &str, times: &Samples, target: Option<f64>) {
    let spread = format!("median {:.2} s, slowest {:.2} s", times.median(), times.quantile(1.0));
    figure(&format!("{measure}, p90 of {} ({spread})", times.0.len()), times.quantile(0.9), Unit::Seconds, target);
}

async fn fill(world: &World, placements: usize) -> Result<Vec<App>> {
    let (start, cpu_before) = (Instant::now(), Cpu::of(&world.fleet)?);
    let place = async |turn| {
        let app = world.app_for_group(turn).await?;
        world.place(&app).await?;
        if (turn + 1) % 100 == 0 {
            eprintln!("{} of {placements} placements", turn + 1);
        }
        Ok(app)
    };
    let apps = at_a_time(4, (0..placements).map(&place)).await?;
    figure(
        &format!("{placements} placements made, four at a time"),
        start.elapsed().as_secs_f64(),
        Unit::Seconds,
        None,
    );
    Cpu::of(&world.fleet)?.report_since(&cpu_before);
    figure("Hub's peak memory by then", peak_megabytes(&world.fleet.controller.process)?, Unit::Megabytes, None);
    Ok(apps)
}

/// Times one new placement after another, for as long as `go_on` accepts the number done.
async fn new_placements(world: &World, go_on: impl Fn(usize) -> bool) -> Result<Samples> {
    let mut times = Samples::default();
    while go_on(times.0.len()) {
        let app = world.app_for_group(times.0.len()).await?;
        times.push(world.place(&app).await?);
        calm().await;
    }
    Ok(times)
}

async fn staged_runs(world: &World, apps: &mut [App]) -> Result<()> {
    let mut times = Samples::default();
    for app in apps {
        world.prepare_run(app).await?;
        calm().await;
        times.push(world.run(app).await?);
    }
    p90("One staged run", &times, Some(3.0));
    Ok(())
}

async fn runs_at_once(world: &World, apps: &mut [App]) -> Result<()> {
    at_a_time(4, apps.iter_mut().map(|app| world.prepare_run(app))).await?;
    calm().await;
    let (running, cpu_before) = (Cell::new(true), Cpu::of(&world.fleet)?);
    let runs = async {
        let times = try_join_all(apps.iter().map(|app| world.run(app))).await;
        running.set(false);
        times
    };
    let (runs, placements) = try_join(runs, new_placements(world, |_| running.get())).await?;
    p90("Staged runs all started at once", &Samples(runs), Some(60.0));
    p90("New placement during those", &placements, Some(5.0));
    Cpu::of(&world.fleet)?.report_since(&cpu_before);
    Ok(())
}

async fn noisy(world: &World, samples: usize) -> Result<()> {
    let mut app = world.app_for_group(0).await?;
    world.place(&app).await?;
    let measuring = Cell::new(true);
    let noise = async {
        while measuring.get() {
            world.edit(&mut app).await?;
            sleep(Duration::from_millis(50)).await;
        }
        Ok(())
    };
    let measure = async {
        let times = new_placements(world, |done| done < samples).await;
        measuring.set(false);
        times
    };
    p90("New placement while another's content is edited every 50 ms", &try_join(noise, measure).await?.1, None);
    world.fleet.wait_true("crp", &app.name, "Ready").await
}

async fn pick_all(world: &World, members: usize) -> Result<()> {
    let app = world.app(None).await?;
    let time = world.place(&app).await?;
    figure(&format!("One placement available on all {members} members"), time.as_secs_f64(), Unit::Seconds, None);
    let status = world.hub().get("crp", &app.name).await?["status"].take();
    let (picked, available) = (&status["clusters"]["picked"], &status["clusters"]["available"]);
    let result = format!("{picked} picked and {available} available, in {} kB", status.to_string().len() / 1000);
    row("Its status", &result, Some(("exact counts".to_owned(), picked == members && available == members)));
    Ok(())
}

async fn restart(world: &World, members: usize) -> Result<()> {
    let hub = &world.fleet.controller;
    let placements = world.placement_count();
    // Deferred status writes of earlier scenarios are not the restart's.
    sleep(Duration::from_secs(10) + Duration::from_millis(50) * members as u32).await;
    hub.process.stop().await?;

    let (start, writes_before) = (Instant::now(), writes_but_leases(world).await?);
    ensure!(writes_before > 0.0, "the API server's metrics show no writes at all");
    hub.start().await?;
    until("the hub to have checked everything", || async {
        let (_, metrics) = http_get(hub.address(), "/metrics").await?;
        let checked = |queue: &str| {
            let queue = format!("queue=\"{queue}\"");
            metric_sum(&metrics, "fleetpost_reconciles_total", |labels| {
                labels.contains(&queue) && labels.contains("success")
            })
        };
        let waiting = metric_sum(&metrics, "fleetpost_queue_depth", |_| true);
        Ok(waiting == 0.0 && checked("placements") >= placements as f64 && checked("members") >= members as f64)
    })
    .await?;
    figure("Hub restart until all is checked again", start.elapsed().as_secs_f64(), Unit::Seconds, Some(30.0));
    sleep(Duration::from_secs(10)).await;
    let writes = writes_but_leases(world).await? - writes_before;
    figure("Writes to the hub from the restart until 10 s after that, Leases aside", writes, Unit::Count, Some(0.0));
    Ok(())
}

/// By the API server's own count, since an audit log would slow it.
async fn writes_but_leases(world: &World) -> Result<f64> {
    let writes = |labels: &str| {
        let has = |label: &str| labels.contains(label);
        ["POST", "PUT", "PATCH", "APPLY", "DELETE"].iter().any(|verb| has(&format!("verb=\"{verb}\"")))
            && has("dry_run=\"\"")
            && !has("resource=\"leases\"")
            && !has("reviews\"")
            // The API server tries to create its own namespaces and address ranges now and then.
            && !has("code=\"409\"")
    };
    Ok(metric_sum(&api_server_metrics(world.hub()).await?, "apiserver_request_total", writes))
}

fn compacted_megabytes(world: &World) -> Result<f64> {
    let hub = &world.fleet.hub;
    let status = |pointer: &str| {
        let status: Value = serde_json::from_slice(&hub.etcdctl(&["endpoint", "status", "--write-out=json"])?)?;
        status.pointer(pointer).and_then(Value::as_u64).with_context(|| format!("etcd's status has no {pointer}"))
    };
    hub.etcdctl(&["compact", "--physical", &status("/0/Status/header/revision")?.to_string()])?;
    hub.etcdctl(&["defrag"])?;
    Ok(status("/0/Status/dbSize")? as f64 / 1e6)
}
