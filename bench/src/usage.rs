//! What processes have used, by their own account and the kernel's.

use std::fs;

use anyhow::{Context, Result};
use fleetpost_sandbox::{Process, Rest};
use serde_json::Value;

const NEEDS_LINUX: &str = "cannot read /proc; the benchmarks need Linux";

fn proc_path(process: &Process, name: &str) -> Result<String> {
    process.ensure_alive()?;
    Ok(format!("/proc/{}/{name}", process.pid().context("the process is not running")?))
}

/// Peak resident memory, in millions of bytes.
pub fn peak_megabytes(process: &Process) -> Result<f64> {
    let status = fs::read_to_string(proc_path(process, "status")?).context(NEEDS_LINUX)?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
    Ok(peak.context("no VmHWM")?.trim().parse::<f64>()? * 1024.0 / 1e6)
}

pub fn cpu_seconds(process: &Process) -> Result<f64> {
    thread_seconds(&proc_path(process, "task")?)
}

pub fn own_cpu_seconds() -> Result<f64> {
    thread_seconds("/proc/self/task")
}

/// How long a process's threads have run. The count for the whole process is only in hundredths of a second.
fn thread_seconds(threads: &str) -> Result<f64> {
    let nanoseconds = |thread: fs::DirEntry| {
        fs::read_to_string(thread.path().join("schedstat")).ok()?.split(' ').next()?.parse::<f64>().ok()
    };
    let threads = fs::read_dir(threads).context(NEEDS_LINUX)?;
    Ok(threads.flatten().filter_map(nanoseconds).sum::<f64>() / 1e9)
}

pub async fn api_server_metrics(cluster: &Rest) -> Result<String> {
    Ok(cluster.request("GET", "/metrics", &Value::Null).await?.as_str().context("metrics are not text")?.to_owned())
}

/// The sum of a Prometheus metric over the series whose label text `counts` accepts.
pub fn metric_sum(metrics: &str, name: &str, counts: impl Fn(&str) -> bool) -> f64 {
    let series = metrics.lines().filter_map(|line| line.strip_prefix(name)?.rsplit_once(' '));
    let series = series.filter(|(labels, _)| (labels.is_empty() || labels.starts_with('{')) && counts(labels));
    series.filter_map(|(_, value)| value.parse::<f64>().ok()).fold(0.0, |sum, value| sum + value)
}
