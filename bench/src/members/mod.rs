//! `make bench`: a hub and three real members. Each scenario starts its own fleet.

mod arrival;
mod gate;
mod packing;
mod profile;
mod scheduling;
mod workload;

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use fleetpost_sandbox::{Fleet, Options};
use futures::future::try_join_all;
use profile::Costs;
use serde_json::json;
use tokio::time::sleep;
use workload::{KEYS, Shape, Workload, apply_all};

use crate::manifests::{self, STAMP};
use crate::report::{Samples, Unit, figure};
use crate::usage::{api_server_metrics, metric_sum, peak_megabytes};
use crate::{calm, fleet_options};

const MEMBERS: usize = 3;

#[derive(Args)]
pub struct Arguments {
    /// Run only these scenarios
    #[arg(long, value_delimiter = ',')]
    only: Vec<Scenario>,
    /// Runs to take a median of; measures that take under a second get several samples for each
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..=25))]
    runs: u8,
}

#[derive(Clone, Copy, ValueEnum)]
enum Scenario {
    /// 50 objects: placed, all changed, one changed
    Fifty,
    /// 1,000 objects in 20 placements, and peak memory
    Thousand,
    /// Requests to a member, for one change and at rest
    Requests,
    /// Edits and deletions on a member
    Drift,
    /// The agent's memory beside 20,000 objects that are not its own
    Foreign,
    /// What the admission webhook adds to a write
    Webhook,
    /// A staged run's approval, to the next Delivery
    Gate,
    /// Choosing 100 of 5,000 clusters
    Scheduling,
    /// Packing a large bundle of manifests
    Packing,
    /// One envelope of 1.4 MB
    LargeEnvelope,
    /// 10 and then 100 envelopes in one placement
    ManyEnvelopes,
}

pub async fn run(arguments: &Arguments) -> Result<()> {
    let runs = arguments.runs.into();
    for scenario in if arguments.only.is_empty() { Scenario::value_variants() } else { &arguments.only } {
        match scenario {
            Scenario::Fifty => fifty(runs * 3).await,
            Scenario::Thousand => {
                bulk("1,000 objects in 20 placements", Shape::THOUSAND, runs, Some([1.3, 30.0, 50.0])).await
            }
            Scenario::Requests => requests(runs).await,
            Scenario::Drift => drift((runs * 5).min(KEYS / 2)).await,
            Scenario::Foreign => foreign().await,
            Scenario::Webhook => webhook(runs * 25).await,
            Scenario::Gate => gate::run(runs).await,
            Scenario::Scheduling => scheduling::run(runs * 7),
            Scenario::Packing => packing::run(runs * 3),
            Scenario::LargeEnvelope => {
                bulk("A 1.4 MB envelope", Shape { bytes: 28_000, ..Shape::FIFTY }, runs, None).await
            }
            Scenario::ManyEnvelopes => many_envelopes(runs).await,
        }?;
    }
    Ok(())
}

/// A fleet on which both ways have been used once, so that neither pays for connections and cold caches.
async fn warm_fleet() -> Result<Fleet> {
    let fleet = Fleet::start(&fleet_options(MEMBERS)?).await?;
    Workload::new(Shape::FIFTY).place(&fleet).await?;
    Workload::new(Shape::FIFTY).create_directly(&fleet).await?;
    Ok(fleet)
}

fn largest_agent(fleet: &Fleet) -> Result<f64> {
    fleet.members.iter().try_fold(0.0, |largest, member| Ok(peak_megabytes(&member.agent.process)?.max(largest)))
}

async fn fifty(samples: usize) -> Result<()> {
    let fleet = warm_fleet().await?;
    let [mut new, mut new_floor, mut all, mut all_floor, mut one] = <[Costs; 5]>::default();
    for _ in 0..samples {
        let (mut placed, mut direct) = (Workload::new(Shape::FIFTY), Workload::new(Shape::FIFTY));
        new.push(placed.place(&fleet).await?);
        new_floor.push(direct.create_directly(&fleet).await?);
        placed.change(KEYS);
        direct.change(KEYS);
        all.push(placed.update(&fleet).await?);
        all_floor.push(direct.update_directly(&fleet).await?);
        placed.change(1);
        one.push(placed.update(&fleet).await?);
    }
    new.report("New placement of 50 objects", &new_floor, Some(1.4));
    all.report("All 50 changed", &all_floor, Some(1.5));
    one.report("One of 50 changed, against the floor of all 50", &all_floor, Some(0.3));
    figure("Agent's peak memory after those", largest_agent(&fleet)?, Unit::Megabytes, Some(25.0));
    Ok(())
}

/// `targets` are for the ratio to the floor, the agent's memory and the hub's.
async fn bulk(measure: &str, shape: Shape, runs: usize, targets: Option<[f64; 3]>) -> Result<()> {
    let [mut placed, mut floor] = <[Costs; 2]>::default();
    let (mut agent, mut hub) = (0.0, 0.0);
    for run in 0..runs {
        let fleet = warm_fleet().await?;
        // Whichever goes second finds fuller clusters, so they take turns.
        for through_hub in [run % 2 == 0, run % 2 != 0] {
            let workload = Workload::new(shape);
            if through_hub {
                placed.push(workload.place(&fleet).await?);
            } else {
                floor.push(workload.create_directly(&fleet).await?);
            }
        }
        agent = largest_agent(&fleet)?.max(agent);
        hub = peak_megabytes(&fleet.controller.process)?.max(hub);
    }
    let target = |index: usize| targets.map(|targets| targets[index]);
    placed.report(measure, &floor, target(0));
    figure("Agent's peak memory with that", agent, Unit::Megabytes, target(1));
    figure("Hub's peak memory with that", hub, Unit::Megabytes, target(2));
    Ok(())
}

async fn many_envelopes(runs: usize) -> Result<()> {
    for envelopes in [10, 100] {
        let measure = format!("{} objects in {envelopes} envelopes of one placement", envelopes * KEYS);
        bulk(&measure, Shape { envelopes, ..Shape::FIFTY }, runs, None).await?;
    }
    Ok(())
}

async fn requests(runs: usize) -> Result<()> {
    let fleet = Fleet::start(&Options { audit: true, ..fleet_options(MEMBERS)? }).await?;
    let mut workload = Workload::new(Shape::THOUSAND);
    workload.place(&fleet).await?;

    let mut most = 0;
    for _ in 0..runs {
        workload.change(1);
        most = most.max(count_requests(&fleet, true, async { workload.update(&fleet).await.map(drop) }).await?);
    }
    figure("Requests to a member for one changed key, at most", most as f64, Unit::Count, Some(4.0));

    sleep(Duration::from_secs(30)).await;
    let minute = async {
        sleep(Duration::from_secs(60)).await;
        Ok(())
    };
    let at_rest = count_requests(&fleet, false, minute).await?;
    figure("Requests to a member in a minute at rest, Leases aside", at_rest as f64, Unit::Count, Some(0.0));
    Ok(())
}

/// The most requests that any agent makes to its member during `action`.
async fn count_requests(fleet: &Fleet, with_leases: bool, action: impl Future<Output = Result<()>>) -> Result<usize> {
    let marks: Vec<_> = fleet.members.iter().map(|member| member.cluster.audit_mark()).collect();
    action.await?;
    fleet.members.iter().zip(marks).try_fold(0, |most, (member, mark)| {
        member.agent.process.ensure_alive()?;
        let requests = member.cluster.requests_since(mark)?;
        Ok(requests.iter().filter(|request| with_leases || !request.is_lease()).count().max(most))
    })
}

async fn drift(samples: usize) -> Result<()> {
    let fleet = Fleet::start(&fleet_options(MEMBERS)?).await?;
    let workload = Workload::new(Shape::THOUSAND);
    workload.place(&fleet).await?;

    let [mut edits, mut deletions] = <[Samples; 2]>::default();
    for sample in 0..samples * 2 {
        let member = &fleet.members[sample % MEMBERS].cluster.admin;
        let name = format!("{}/item-{sample}", workload.namespaces[0]);
        let watched = std::slice::from_ref(member);
        if sample % 2 == 0 {
            let edit = json!({"metadata": {"annotations": {STAMP: "drifted"}}, "data": {"content": "drifted"}});
            let edit = async { member.patch("configmap", &name, &edit).await.map(drop) };
            edits.push(arrival::time(watched, &workload.stamp, 1, edit).await?);
        } else {
            deletions.push(arrival::time(watched, &workload.stamp, 1, member.delete("configmap", &name)).await?);
        }
        let mended = member.get("configmap", &name).await?;
        ensure!(mended["data"] == workload.config_maps[sample]["data"], "{name} did not get its content back");
        sleep(Duration::from_millis(300)).await;
    }
    figure("An edit on a member mended", edits.median() * 1e3, Unit::Milliseconds, Some(100.0));
    figure("A deletion on a member mended", deletions.median() * 1e3, Unit::Milliseconds, Some(100.0));
    Ok(())
}

async fn foreign() -> Result<()> {
    let fleet = Fleet::start_clusters(&fleet_options(MEMBERS)?).await?;
    let workload = Workload::new(Shape::THOUSAND);
    let crowded = &fleet.members[0];
    // Every agent adopts the namespaces, so that the foreign objects are the only difference.
    for member in &fleet.members {
        apply_all(&member.cluster.admin, &workload.namespace_objects()).await?;
    }
    for namespace in &workload.namespaces {
        let foreign = (0..1000).map(|index| manifests::config_map(namespace, &format!("foreign-{index}"), 1024, ""));
        apply_all(&crowded.cluster.admin, &foreign.collect::<Vec<_>>()).await?;
    }

    fleet.controller.start().await?;
    try_join_all(fleet.members.iter().map(|member| fleet.join(member))).await?;
    workload.place(&fleet).await?;
    let crowded = peak_megabytes(&crowded.agent.process)?;
    figure("Agent's peak memory with 1,000 objects, beside 20,000 foreign ones", crowded, Unit::Megabytes, Some(30.0));
    for empty in &fleet.members[1..] {
        figure("The same on a member with none", peak_megabytes(&empty.agent.process)?, Unit::Megabytes, Some(30.0));
    }
    Ok(())
}

async fn webhook(samples: usize) -> Result<()> {
    const CALLS: &str = "apiserver_admission_webhook_admission_duration_seconds";
    let fleet = Fleet::start_clusters(&fleet_options(0)?).await?;
    let hub = &fleet.hub.admin;
    let mut workload = Workload::new(Shape::FIFTY);
    apply_all(hub, &workload.namespace_objects()).await?;

    // Dry runs pass through admission, and leave the controllers nothing to compete with.
    let mut dry_runs = async |count| {
        let mut times = Samples::default();
        for _ in 0..count {
            workload.change(KEYS);
            let envelope = workload.envelopes().pop().context("no envelope")?;
            let path = format!("{}?dryRun=All", hub.collection_of("", &envelope).await?);
            let body = serde_json::to_vec(&envelope)?;
            let start = Instant::now();
            hub.send("POST", &path, "application/json", body).await?;
            times.push(start.elapsed());
        }
        anyhow::Ok(times.median() * 1e3)
    };
    let totals = async || {
        let metrics = api_server_metrics(hub).await?;
        anyhow::Ok(["sum", "count"].map(|part| metric_sum(&metrics, &format!("{CALLS}_{part}"), |_| true)))
    };

    dry_runs(10).await?;
    let without = dry_runs(samples).await?;
    fleet.controller.start().await?;
    calm().await;
    dry_runs(10).await?;
    let before = totals().await?;
    let with = dry_runs(samples).await?;
    let after = totals().await?;
    ensure!(after[1] - before[1] >= samples as f64, "the API server did not call the webhook");

    figure("Write of a 50-key envelope with no webhook", without, Unit::Milliseconds, None);
    figure("What the webhook adds to that", with - without, Unit::Milliseconds, Some(10.0));
    let mean = (after[0] - before[0]) / samples as f64 * 1e3;
    figure("The webhook's mean time, as the API server counts it", mean, Unit::Milliseconds, None);
    Ok(())
}
