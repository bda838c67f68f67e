//! Further hub and agent processes, beside a fleet's own.

use std::path::{Path, PathBuf};

use fleetpost_e2e::*;
use fleetpost_sandbox::{Process, http_get};

pub struct Replica {
    pub process: Process,
    listen: Port,
    _webhook: Port,
}

impl Replica {
    /// Starts `fleetpost` on loopback ports of its own.
    pub fn spawn(fleet: &Fleet, args: &[&str], env: &[(&'static str, &str)]) -> Self {
        let (listen, webhook) = (Port::reserve().unwrap(), Port::reserve().unwrap());
        let addresses = [format!("--listen={}", listen.address()), format!("--webhook-listen={}", webhook.address())];
        let addresses = addresses.iter().take(if args[0] == "hub" { 2 } else { 1 }).map(String::as_str);
        let args: Vec<_> = args.iter().copied().chain(addresses).collect();
        let process = fleet.sandbox.fleetpost_process(&unique(args[0]), &args).envs(env.iter().copied());
        process.start().unwrap();
        Self { process, listen, _webhook: webhook }
    }

    /// An agent for `member`, with an administrator's rights there.
    pub fn agent(fleet: &Fleet, member: &Cluster, args: &[&str], env: &[(&'static str, &str)]) -> Self {
        let kubeconfig = path(&fleet.control_plane(member).fleetpost_kubeconfig);
        Self::spawn(fleet, &[&["agent", "--kubeconfig", kubeconfig], args].concat(), env)
    }

    pub fn get(&self, path: &str) -> String {
        block_on(http_get(self.listen.address(), path)).map_or_else(|error| error.to_string(), |(_, body)| body)
    }

    #[track_caller]
    pub fn wait_ready(&self) {
        eventually("a replica to be ready", || self.get("/readyz"), |answer| answer == "ok\n");
    }

    #[track_caller]
    pub fn wait_metric(&self, series: &str, holds: impl Fn(f64) -> bool) {
        eventually(series, || self.get("/metrics"), |metrics| sample(metrics, series).is_some_and(&holds));
    }
}

/// The value of the first sample that starts with `series`.
pub fn sample(metrics: &str, series: &str) -> Option<f64> {
    metrics.lines().find(|line| line.starts_with(series))?.rsplit(' ').next()?.parse().ok()
}

pub fn path(path: &Path) -> &str {
    path.to_str().unwrap()
}

/// Writes a file that ends with the fleet.
pub fn file(fleet: &Fleet, content: impl ToString) -> PathBuf {
    let file = fleet.sandbox.dir.join(unique("file"));
    std::fs::write(&file, content.to_string()).unwrap();
    file
}

pub fn read_json(file: &Path) -> Value {
    serde_json::from_str(&std::fs::read_to_string(file).unwrap()).unwrap()
}

/// Runs `fleetpost join` or `leave` with the contexts of all the fleet's clusters.
pub fn administer(fleet: &Fleet, args: &[&str]) -> Output {
    let kubeconfigs = [&fleet.hub].into_iter().chain(&fleet.members).map(|cluster| &cluster.kubeconfig);
    let mut command = std::process::Command::new(fleetpost_binary());
    command
        .env("KUBECONFIG", std::env::join_paths(kubeconfigs).unwrap())
        .env_remove("HTTPS_PROXY")
        .env_remove("https_proxy");
    run(command.args(args).arg("--context=hub"), "")
}

/// An entry of a Secret in fleet-system; empty if there is none.
pub fn secret_entry(cluster: &Cluster, secret: &str, key: &str) -> String {
    let template = format!("--output=go-template={{{{index .data \"{key}\" | base64decode}}}}");
    cluster.kubectl(&["get", "secret", "--namespace=fleet-system", "--ignore-not-found", secret, &template]).succeeded()
}
