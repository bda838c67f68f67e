//! `fleetpost approve`.

use anyhow::{Context, Result, bail};
use fleetpost_api::condition::Conditions;
use fleetpost_api::kinds::{APPROVAL, CLUSTER_APPROVAL};
use fleetpost_api::reference::Name;
use fleetpost_api::staged::Approval;
use jiff::Timestamp;
use kube::Client;
use serde_json::json;

use super::edit::amend;
use super::target::{Timeout, checked, placement_name, spells};
use crate::connection::Connection;
use crate::fleet::{Detail, Reader};
use crate::output::{self, Exit};

#[derive(clap::Args)]
pub struct Args {
    /// The placement whose run waits; or, with a request's name, clusterapprovalrequest (careq) or approvalrequest (areq)
    #[arg(value_name = "PLACEMENT|KIND")]
    what: String,
    /// The approval request
    #[arg(value_name = "REQUEST", conflicts_with = "name")]
    request: Option<String>,
    /// The approval request, as KubeFleet spells it
    #[arg(long, value_name = "REQUEST")]
    name: Option<String>,
    #[command(flatten)]
    timeout: Timeout,
    #[command(flatten)]
    connection: Connection,
}

async fn request(args: &Args, client: &Client) -> Result<Name> {
    match args.request.as_ref().or(args.name.as_ref()) {
        Some(name) if spells(&args.what, &CLUSTER_APPROVAL) => checked(None, name),
        Some(name) if spells(&args.what, &APPROVAL) => checked(Some(client.default_namespace()), name),
        Some(_) => bail!("{:?} cannot be approved: write clusterapprovalrequest or approvalrequest", args.what),
        None => {
            let placement = placement_name(&args.what, &args.connection, client)?;
            let detail = Detail::read(&Reader::once(client.clone()), &placement).await?;
            let awaited = detail.run.iter().flat_map(|run| &run.stages).find_map(|stage| stage.approval.as_ref());
            let message = &detail.summary.verdict.message;
            let awaited = awaited.with_context(|| format!("{placement} is not waiting for an approval. {message}"))?;
            Ok(Name::new(placement.namespace(), awaited))
        }
    }
}

pub async fn run(args: Args) -> Result<Exit> {
    let client = args.connection.client().await?;
    let approve = |approval: &Approval| {
        let before = approval.status.as_ref().map_or(&[][..], |status| &status.conditions);
        let mut conditions = Conditions::amend(before, approval.metadata.generation, Timestamp::now());
        conditions.set("Approved", true, &format!("{}Approved", approval.kind), "Approved with fleetpost approve");
        json!({"status": {"conditions": conditions.finish()}})
    };
    let work = async { amend(&client, &request(&args, &client).await?, approve).await };
    let Approval { kind, metadata, spec, .. } = args.timeout.require(work).await?;
    let about = output::harmless(&format!("stage {} of the run {}", spec.target_stage, spec.parent_stage_rollout));
    output::print(&format!("{kind} {} is approved: {about}\n", Name::of(&metadata)))?;
    Ok(Exit::Success)
}
