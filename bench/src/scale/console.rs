//! How long people wait for `status`, `explain` and the page.

use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use fleetpost_sandbox::{http_get, until};
use serde_json::{Map, json};

use super::world::World;
use crate::fleet_options;
use crate::manifests::{PLACEMENT_API, config_map};
use crate::report::{Samples, Unit, figure};

const KEYS: usize = 50;
const SAMPLES: usize = 5;

pub async fn run(world: &World, members: usize) -> Result<()> {
    let app = world.app(None).await?;
    let manifest = |number| (format!("{number}.yaml"), config_map(&app.name, &format!("key-{number}"), 16, "1"));
    let data: Map<_, _> = (0..KEYS).map(manifest).collect();
    let metadata = json!({"namespace": app.name, "name": "keys"});
    let envelope = json!({"apiVersion": PLACEMENT_API, "kind": "ResourceEnvelope", "metadata": metadata, "data": data});
    world.hub().apply(&envelope).await?;
    world.place(&app).await?;

    // A time counts only if the answer covers every member.
    let (everywhere, healthy) = (format!("{members}/{members}"), format!("{members} healthy"));
    let picked = format!("{members} available");
    let grid = format!("{KEYS} keys by {members} clusters");
    let fleet = format!("{} placements and {members} clusters", world.placement_count());
    let kubeconfig = world.fleet.hub.kubeconfig.to_str().context("the kubeconfig's path is not UTF-8")?;
    let fleetpost = fleet_options(0)?.fleetpost;
    let commands = [
        (vec!["status", &app.name], &grid, &everywhere, Some(1.0)),
        (vec!["explain", &app.name], &grid, &picked, None),
        (vec!["status"], &fleet, &healthy, Some(1.0)),
    ];
    for (args, about, proof, target) in commands {
        let mut times = Samples::default();
        for _ in 0..SAMPLES {
            let mut command = Command::new(&fleetpost);
            command.args(&args).args(["--kubeconfig", kubeconfig]).stderr(Stdio::inherit());
            let start = Instant::now();
            let output = tokio::task::spawn_blocking(move || command.output()).await??;
            times.push(start.elapsed());
            ensure!(String::from_utf8_lossy(&output.stdout).contains(proof), "{args:?} did not print {proof}");
        }
        figure(&format!("`{}` of {about}, median of {SAMPLES}", args[0]), times.median(), Unit::Seconds, target);
    }

    let ui = world.fleet.fleetpost_process("ui", &["ui", "--kubeconfig", kubeconfig]);
    ui.start()?;
    until("the page's address", || async { Ok(ui.log().ends_with("/\n")) }).await?;
    let url = ui.log();
    let (address, secret) = url.trim().trim_start_matches("http://").split_once('/').context("no address")?;
    for (query, about, proof) in [
        (format!("?placement={}", app.name), &grid, &everywhere),
        (String::new(), &fleet, &format!("{members} Healthy")),
    ] {
        let mut times = Samples::default();
        for _ in 0..=SAMPLES {
            let start = Instant::now();
            let (_, page) = http_get(address.parse()?, &format!("/{secret}{query}")).await?;
            times.push(start.elapsed());
            ensure!(page.contains(proof), "the page of {about} does not show {proof}");
        }
        figure(
            &format!("Page of {about}, served the first time"),
            times.0.remove(0).as_secs_f64(),
            Unit::Seconds,
            None,
        );
        figure(&format!("The same again, median of {SAMPLES}"), times.median() * 1000.0, Unit::Milliseconds, None);
    }
    Ok(())
}
