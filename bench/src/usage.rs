//! What processes have used, by their own account and the kernel's.

use std::fs;

use anyhow::{Context, Result};
use fleetpost_sandbox::{Process, Rest};
use serde_json::Value;

fn proc_file(process: &Process, name: &str) -> Result<String> {
    process.ensure_alive()?;
    let path = format!("/proc/{}/{name}", process.pid().context("the process is not running")?);
    fs::read_to_string(&path).with_context(|| format!("cannot read {path}; the benchmarks need Linux"))
}

/// Peak resident memory, in millions of bytes.
pub fn peak_megabytes(process: &Process) -> Result<f64> {
    let status = proc_file(process, "status")?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
    Ok(peak.context("no VmHWM")?.trim().parse::<f64>()? * 1024.0 / 1e6)
}

/// User and system time so far.
pub fn cpu_seconds(process: &Process) -> Result<f64> {
    const TICKS_PER_SECOND: f64 = 100.0;
    let stat = proc_file(process, "stat")?;
    let fields = stat.rsplit_once(") ").context("no process name")?.1.split(' ');
    Ok(fields.skip(11).take(2).map(str::parse::<f64>).sum::<Result<f64, _>>()? / TICKS_PER_SECOND)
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
