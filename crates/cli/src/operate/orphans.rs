//! `fleetpost orphans`.

use std::collections::{BTreeMap, BTreeSet};
use std::io::IsTerminal;

use anyhow::{Context, Result, ensure};
use fleetpost_api::delivery::Leftover;
use fleetpost_api::kinds::MEMBER_CLUSTER;
use fleetpost_api::member::{MemberCluster, MemberReport};
use fleetpost_api::names::{AGENT_OBJECT, member_namespace};
use fleetpost_api::reference::Name;
use fleetpost_core::text;
use futures::{StreamExt, TryStreamExt};
use serde::Serialize;
use serde_json::json;

use super::edit::amend;
use super::target::{Timeout, placement_name};
use crate::connection::Connection;
use crate::fleet::{Query, Reader};
use crate::output::{self, Cell, Exit, Output, Table, Tone, remark};

#[derive(clap::Args)]
pub struct Args {
    /// Only these objects, such as persistentvolumeclaim/data; --namespace narrows it to one of theirs
    #[arg(value_name = "KIND[/NAME]")]
    objects: Vec<String>,
    /// Only those on this cluster
    #[arg(long, value_name = "NAME")]
    cluster: Option<String>,
    /// Only those that this placement left
    #[arg(long, value_name = "NAME")]
    placement: Option<String>,
    /// Delete them from the members, after asking
    #[arg(long, conflicts_with = "format")]
    purge: bool,
    /// Do not ask
    #[arg(long, requires = "purge")]
    yes: bool,
    #[command(flatten)]
    timeout: Timeout,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Serialize)]
struct Orphan {
    cluster: String,
    #[serde(flatten)]
    leftover: Leftover,
}

/// All that are listed, and the clusters that have more than they can list.
async fn read(reader: &Reader, cluster: Option<&str>) -> Result<(Vec<Orphan>, Vec<String>)> {
    let all = Query::everywhere(&MEMBER_CLUSTER);
    let members = reader.list::<MemberCluster>(cluster.into_iter().fold(all, Query::named)).await?;
    ensure!(!members.is_empty() || cluster.is_none(), "there is no MemberCluster {}", cluster.unwrap_or_default());
    let (mut orphans, mut cut_short) = (Vec::new(), Vec::new());
    for (member, status) in members.iter().filter_map(|member| Some((member, member.status.as_ref()?))) {
        let cluster = Name::of(&member.metadata).name;
        orphans.extend(status.leftovers.iter().map(|one| Orphan { cluster: cluster.clone(), leftover: one.clone() }));
        cut_short.extend((status.leftover_count > Some(status.leftovers.len() as u32)).then_some(cluster));
    }
    Ok((orphans, cut_short))
}

fn table<'a>(orphans: impl IntoIterator<Item = &'a Orphan>) -> String {
    let mut table = Table::new(["CLUSTER", "OBJECT", "PLACEMENT", "REASON", "MESSAGE"]);
    for Orphan { cluster, leftover: Leftover { resource, placement, reason, message, .. } } in orphans {
        table.row([Cell::from(cluster), resource.into(), placement.into(), reason.into(), message.into()]);
    }
    table.to_string()
}

pub async fn run(args: Args) -> Result<Exit> {
    let client = args.connection.client().await?;
    let placement =
        args.placement.as_ref().map(|words| placement_name(words, &args.connection, &client)).transpose()?;
    let namespace = args.connection.namespace.as_deref();
    let is_asked_for = |Orphan { leftover: Leftover { resource, placement: origin, .. }, .. }: &Orphan| {
        let is_named = |words: &String| {
            let (kind, name) = words.split_once('/').unwrap_or((words, &resource.name));
            kind.eq_ignore_ascii_case(&resource.kind) && name == resource.name
        };
        (args.objects.is_empty() || args.objects.iter().any(is_named))
            && placement.as_ref().is_none_or(|placement| placement == origin)
            && (namespace.is_none() || resource.namespace.as_deref() == namespace)
    };
    let (mut orphans, cut_short) = read(&Reader::once(client.clone()), args.cluster.as_deref()).await?;
    orphans.retain(is_asked_for);
    if !cut_short.is_empty() {
        remark(Tone::Warning, "warning", format!("there are more than can be listed on {}", text::list(cut_short)));
    }
    if args.purge && !orphans.is_empty() {
        return purge(&args, &Reader::live(client), orphans).await;
    }
    args.output.print(&orphans, |_| if orphans.is_empty() { "No orphans\n".to_owned() } else { table(&orphans) })?;
    Ok(Exit::Success)
}

fn is_confirmed() -> Result<bool> {
    ensure!(std::io::stdin().is_terminal(), "nothing was deleted: confirm in a terminal, or add --yes");
    output::print("Type \"purge\" to delete them: ")?;
    let answer = std::io::stdin().lines().next().transpose().context("reading the answer")?;
    Ok(answer.is_some_and(|answer| answer.trim() == "purge"))
}

async fn purge(args: &Args, reader: &Reader, orphans: Vec<Orphan>) -> Result<Exit> {
    let (doomed, spared): (Vec<_>, Vec<_>) = orphans.iter().partition(|orphan| orphan.leftover.uid.is_some());
    if !spared.is_empty() {
        output::print(&format!(
            "These cannot be purged while their reason holds:\n\n{}\n",
            table(spared.iter().copied())
        ))?;
    }
    if doomed.is_empty() {
        return Ok(Exit::Negative);
    }
    let loss = "A Namespace or a CRD takes everything in it along, and a volume or a claim its data.";
    output::print(&format!("To be deleted for good:\n\n{}\n{loss}\n", table(doomed.iter().copied())))?;
    if !args.yes && !is_confirmed()? {
        output::print("Nothing was deleted\n")?;
        return Ok(Exit::Negative);
    }

    let mut orders = BTreeMap::<_, BTreeSet<_>>::new();
    for orphan in &doomed {
        orders.entry(&orphan.cluster).or_default().extend(&orphan.leftover.uid);
    }
    let order = async |(cluster, uids): (&&String, &BTreeSet<&String>)| {
        let add = |report: &MemberReport| json!({"spec": {"purge": uids.iter().copied().chain(&report.spec.purge).collect::<BTreeSet<_>>()}});
        let report = Name::new(Some(&member_namespace(cluster)), AGENT_OBJECT);
        amend(&reader.client, &report, add).await.map(drop).with_context(|| format!("ordering the purge on {cluster}"))
    };
    futures::stream::iter(&orders).map(order).buffer_unordered(8).try_collect::<()>().await?;

    let awaited: BTreeSet<_> = doomed.iter().map(|orphan| (&orphan.cluster, &orphan.leftover.resource)).collect();
    let mut left = Vec::new();
    let emptied = async {
        loop {
            left = read(reader, args.cluster.as_deref()).await?.0;
            left.retain(|orphan| awaited.contains(&(&orphan.cluster, &orphan.leftover.resource)));
            if left.is_empty() {
                return Ok(());
            }
            reader.changed().await;
        }
    };
    if args.timeout.limit(emptied).await?.is_none() {
        output::print(&format!("\nStill there:\n\n{}", table(&left)))?;
        remark(Tone::Bad, "timed out", "each order stands for as long as its object may be purged");
        return Ok(Exit::Negative);
    }
    output::print(&format!("Purged {}\n", text::count(doomed.len(), "object")))?;
    Ok(Exit::success_if(spared.is_empty()))
}
