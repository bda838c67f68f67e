//! `fleetpost pack` and `fleetpost unpack`.

use std::path::PathBuf;

use anyhow::Result;
use fleetpost_api::LabelSelector;
use fleetpost_core::pack::{self, Options, Outcome};
use fleetpost_core::{labels, yaml};

use crate::input::{self, dns_label};
use crate::output::{self, Exit, Tone, remark};

#[derive(clap::Args)]
pub struct Args {
    /// Files or folders of manifests, or - for standard input
    #[arg(required = true, value_name = "FILE|DIR|-")]
    paths: Vec<PathBuf>,
    /// The name of the placement, which the names of the envelopes start with
    #[arg(long, value_parser = dns_label)]
    name: String,
    /// The namespace for objects that name none; it is packed too
    #[arg(short, long, value_name = "NAME", value_parser = dns_label)]
    namespace: Option<String>,
    /// Make ResourceEnvelopes and a ResourcePlacement, in the hub namespace that --namespace names
    #[arg(long, requires = "namespace")]
    tenant: bool,
    /// Place only on clusters with these labels, such as 'env=prod,region in (eu,us)'
    #[arg(long, value_name = "SELECTOR", value_parser = labels::parse)]
    cluster_selector: Option<LabelSelector>,
}

#[derive(clap::Args)]
pub struct UnpackArgs {
    /// Files or folders with envelopes and the Secrets that they take values from, or - for standard input
    #[arg(required = true, value_name = "FILE|DIR|-")]
    paths: Vec<PathBuf>,
}

pub fn run(Args { paths, name, namespace, tenant, cluster_selector }: Args) -> Result<Exit> {
    report(pack::pack(input::documents(&paths)?, &Options { name, namespace, tenant, clusters: cluster_selector }))
}

pub fn unpack(UnpackArgs { paths }: UnpackArgs) -> Result<Exit> {
    report(pack::unpack(&input::documents(&paths)?))
}

/// Prints everything or nothing: applying part of a pack would delete the rest from the members.
fn report(Outcome { objects, notices, faults }: Outcome) -> Result<Exit> {
    if !faults.is_empty() {
        faults.iter().for_each(|fault| remark(Tone::Bad, "error", fault));
        return Ok(Exit::Error);
    }
    notices.iter().for_each(|notice| remark(Tone::Warning, "notice", notice));
    output::print(&yaml::write_all(&objects)).map(|()| Exit::Success)
}
