//! `fleetpost leave`.

use anyhow::{Result, anyhow, ensure};
use fleetpost_api::delivery::{Delivery, DeliveryState};
use fleetpost_api::member::{MemberCluster, MemberReport};
use fleetpost_api::names::{AGENT_OBJECT, SYSTEM_NAMESPACE, annotation, member_namespace};
use fleetpost_core::text;
use fleetpost_runtime::{client, write};
use k8s_openapi::api::core::v1::Secret;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde_json::json;

use super::install::{self, Installer};
use super::{Member, Members, Reached, clusters, holder, roster};
use crate::credential::{FIRST_SECRET, entry};
use crate::output::{Exit, harmless};

#[derive(clap::Args)]
pub struct Args {
    /// First withdraw every placement from the member, at once, and wait until that is done
    #[arg(long)]
    withdraw: bool,
    /// Do not contact the member, which may be dead or out of reach; its agent stays installed
    #[arg(long)]
    hub_only: bool,
    #[command(flatten)]
    members: Members,
}

#[tokio::main]
pub async fn run(args: Args) -> Result<Exit> {
    let hub = args.members.hub.client().await?;
    roster(&hub).await?;
    args.members.for_each(async |member| leave(&args, &hub, member).await).await
}

async fn leave(args: &Args, hub: &Client, member: &Member) -> Result<String> {
    let name = &member.name;
    let existing = clusters(hub).get_opt(name).await?;
    let reached = if args.hub_only {
        None
    } else {
        let reached = args.members.reach(member).await.map_err(|error| anyhow!("{error:#}; {}", advice(member)))?;
        check_identity(member, existing.as_ref(), &reached).await?;
        Some(reached)
    };

    let mut lines = vec![format!("{name} is not a member")];
    if let Some(mut existing) = existing {
        if args.withdraw {
            empty(args, hub, &existing).await?;
        }
        lines = vec![format!("{name} left")];
        lines.extend(remains(hub, name).await?);
        existing.metadata.resource_version = None;
        write::delete(&clusters(hub), &existing.metadata).await?;
    } else if args.withdraw {
        lines.push("  so nothing was withdrawn".to_owned());
    }
    if let Some(Reached { client, .. }) = &reached {
        install::remove(client).await?;
        if install::installer(client).await? == Installer::Another {
            lines.push("  its agent stays, since something else installed it".to_owned());
        }
    }
    Ok(lines.iter().map(|line| harmless(line) + "\n").collect())
}

fn advice(Member { name, .. }: &Member) -> String {
    format!("name the member's context as {name}=CONTEXT, or to leave without the member, add --hub-only")
}

/// A mistyped context must not uninstall the agent of another member.
async fn check_identity(member: &Member, existing: Option<&MemberCluster>, reached: &Reached) -> Result<()> {
    let credential = Api::<Secret>::namespaced(reached.client.clone(), SYSTEM_NAMESPACE).get_opt(FIRST_SECRET).await?;
    let joined_as = credential.as_ref().and_then(|secret| entry(secret, "name"));
    ensure!(
        existing.and_then(holder).is_none_or(|id| *id == reached.id)
            && joined_as.is_none_or(|name| name == member.name),
        "the context {} is another cluster; {}",
        member.context,
        advice(member)
    );
    Ok(())
}

async fn deliveries(hub: &Client, name: &str) -> kube::Result<Vec<Delivery>> {
    Ok(client::api::<Delivery>(hub, Some(&member_namespace(name))).list(&Default::default()).await?.items)
}

async fn empty(args: &Args, hub: &Client, member: &MemberCluster) -> Result<()> {
    let name = member.name_any();
    let order = json!({"metadata": {"annotations": {annotation::WITHDRAW: member.uid()}}});
    clusters(hub).patch(&name, &PatchParams::default(), &Patch::Merge(order)).await?;
    // The hub deletes each Delivery once the agent has confirmed its withdrawal.
    let awaited = async || {
        let left: Vec<_> = deliveries(hub, &name).await?.iter().map(|left| left.spec.placement.to_string()).collect();
        Ok((!left.is_empty()).then(|| {
            format!(
                "the withdrawal of {}. It goes on; run this again to wait, or remove the MemberCluster's annotation {} to call it off",
                text::list(left.iter().map(String::as_str)),
                annotation::WITHDRAW
            )
        }))
    };
    args.members.wait(awaited).await
}

/// What stays on the member. The hub is about to forget it.
async fn remains(hub: &Client, name: &str) -> Result<Vec<String>> {
    let held = deliveries(hub, name)
        .await?
        .into_iter()
        .filter(|held| held.spec.state != DeliveryState::Pending || held.is_interrupted());
    let report = client::api::<MemberReport>(hub, Some(&member_namespace(name))).get_opt(AGENT_OBJECT).await?;
    let leftovers = report.and_then(|report| report.status).unwrap_or_default().leftovers;
    let placements = held.map(|held| format!("  kept: the objects of the placement {}", held.spec.placement));
    Ok(placements.chain(leftovers.iter().map(|kept| format!("  kept: {} ({})", kept.resource, kept.reason))).collect())
}
