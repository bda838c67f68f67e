//! `fleetpost drain` and `fleetpost uncordon`.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use fleetpost_api::condition;
use fleetpost_api::delivery::Delivery;
use fleetpost_api::eviction::{Eviction, EvictionSpec};
use fleetpost_api::kinds::FleetObject;
use fleetpost_api::member::{MemberCluster, READY_TO_JOIN, Taint};
use fleetpost_api::names::member_namespace;
use fleetpost_api::placement::Placement;
use fleetpost_api::reference::Name;
use fleetpost_core::{schedule, text};
use fleetpost_runtime::client::api;
use fleetpost_runtime::write;
use kube::Client;
use kube::api::ListParams;
use serde_json::json;

use super::edit::amend;
use super::target::{Timeout, checked};
use crate::connection::Connection;
use crate::fleet::{Query, Reader};
use crate::output::{self, Exit, Tone, harmless, remark};

/// KubeFleet's, so that either tool lifts the other's.
fn cordon() -> Taint {
    Taint { key: "cordon-key".to_owned(), value: Some("cordon-value".to_owned()), ..Taint::default() }
}

#[derive(clap::Args)]
pub struct Args {
    /// The member cluster
    #[arg(required_unless_present = "cluster_name", conflicts_with = "cluster_name")]
    cluster: Option<String>,
    /// The member cluster, as KubeFleet spells it
    #[arg(long, value_name = "CLUSTER")]
    cluster_name: Option<String>,
    #[command(flatten)]
    timeout: Timeout,
    #[command(flatten)]
    connection: Connection,
}

async fn set_cordon(args: &Args, client: &Client, cordoned: bool) -> Result<MemberCluster> {
    let name = checked(None, args.cluster.as_deref().or(args.cluster_name.as_deref()).unwrap_or_default())?;
    let cordon = cordon();
    let edit = |member: &MemberCluster| {
        let others = member.spec.taints.iter().filter(|taint| **taint != cordon);
        let taints: Vec<_> = others.chain(cordoned.then_some(&cordon)).collect();
        json!({"spec": {"taints": (!taints.is_empty()).then_some(taints)}})
    };
    let member = args.timeout.require(amend(client, &name, edit)).await?;
    output::print(&format!("{name} is {}\n", if cordoned { "cordoned" } else { "uncordoned" }))?;
    Ok(member)
}

pub async fn uncordon(args: Args) -> Result<Exit> {
    set_cordon(&args, &args.connection.client().await?, false).await?;
    Ok(Exit::Success)
}

pub async fn drain(args: Args) -> Result<Exit> {
    let client = args.connection.client().await?;
    let member = set_cordon(&args, &client, true).await?;
    let cluster = Name::of(&member.metadata).name;
    let mut drain = Drain { reader: Reader::live(client), cluster: &cluster, leaving: BTreeMap::new(), staying: 0 };
    let ended = args.timeout.limit(drain.run(member.metadata.generation)).await?.is_some();
    if !ended && drain.leaving.is_empty() {
        remark(Tone::Bad, "timed out", "the hub has not answered");
    } else if !ended {
        remark(Tone::Bad, "timed out", format!("not yet withdrawn: {}", text::list(drain.leaving.values())));
    } else if drain.staying > 0 {
        remark(
            Tone::Bad,
            "not drained",
            format!("{cluster} keeps {}, and stays cordoned", text::count(drain.staying, "placement")),
        );
    } else {
        output::print(&format!("{cluster} is drained\n"))?;
    }
    Ok(Exit::success_if(ended && drain.staying == 0))
}

struct Drain<'a> {
    reader: Reader,
    cluster: &'a str,
    /// The placements that are on their way out, by the name of their Delivery.
    leaving: BTreeMap<String, Name>,
    staying: usize,
}

impl Drain<'_> {
    async fn run(&mut self, cordoned_generation: Option<i64>) -> Result<()> {
        // Until the hub has seen the taint, it would pick the cluster again.
        self.until::<MemberCluster, _>(self.cluster, |member| {
            let seen = condition::find(&member.status.as_ref()?.conditions, READY_TO_JOIN)?.observed_generation;
            (seen >= cordoned_generation).then_some(())
        })
        .await?;
        let deliveries = api::<Delivery>(&self.reader.client, Some(&member_namespace(self.cluster)));
        for delivery in deliveries.list(&ListParams::default()).await? {
            let is_ordered_out = delivery.spec.record.pick.is_none() && !delivery.is_in_force();
            let Delivery { metadata, spec, .. } = delivery;
            if !is_ordered_out && spec.placement.namespace.is_some() {
                remark(
                    Tone::Warning,
                    "warning",
                    format!("the ResourcePlacement {} stays: that kind cannot be evicted", spec.placement),
                );
            } else if !is_ordered_out && let Some(cause) = self.evict(&spec.placement.name).await? {
                self.stays(&spec.placement, &cause)?;
            } else {
                self.leaving.insert(Name::of(&metadata).name, spec.placement);
            }
        }
        self.await_withdrawals().await
    }

    fn stays(&mut self, placement: &Name, cause: &str) -> Result<()> {
        self.staying += 1;
        output::print(&format!("{placement} {}: {}\n", Tone::Bad.paint("stays"), harmless(cause)))
    }

    async fn until<K: FleetObject, T>(&self, name: &str, test: impl Fn(&K) -> Option<T>) -> Result<T> {
        let reader = Reader::live(self.reader.client.clone());
        loop {
            let found = reader.list::<K>(Query::within::<K>(None).named(name)).await?.pop();
            if let Some(value) = test(&*found.with_context(|| format!("{name} was deleted"))?) {
                return Ok(value);
            }
            reader.changed().await;
        }
    }

    /// Why the placement stays, if it does.
    async fn evict(&self, placement: &str) -> Result<Option<String>> {
        let found = api::<Placement>(&self.reader.client, None).get_opt(placement).await?;
        let mut tolerations = found.iter().flat_map(|found| &found.spec.policy.tolerations);
        if tolerations.any(|toleration| schedule::tolerates(toleration, &cordon())) {
            return Ok(Some("it tolerates the taint, and so could pick the cluster again at once".to_owned()));
        }
        let name = format!("drain-eviction-{placement}-{}-{:08x}", self.cluster, rand::random::<u32>());
        let spec = EvictionSpec { placement_name: placement.to_owned(), cluster_name: self.cluster.to_owned() };
        match write::save(&self.reader.client, &Eviction { spec, ..Eviction::new(None, &name) }).await {
            // The webhook refuses what can never be evicted.
            Err(kube::Error::Api(refusal)) if [400, 422].contains(&refusal.code) => return Ok(Some(refusal.message)),
            created => created?,
        };
        let verdict = |eviction: &Eviction| {
            let last = eviction.status.as_ref()?.conditions.last()?;
            Some((last.status != "True").then(|| last.message.clone()))
        };
        self.until(&name, verdict).await
    }

    async fn await_withdrawals(&mut self) -> Result<()> {
        // Started after the evictions, so that it shows none of the Deliveries as they were before.
        let query = Query::within::<Delivery>(Some(&member_namespace(self.cluster)));
        while !self.leaving.is_empty() {
            let deliveries = self.reader.list::<Delivery>(query.clone()).await?;
            for (name, placement) in self.leaving.clone() {
                match deliveries.iter().find(|delivery| delivery.metadata.name.as_ref() == Some(&name)) {
                    Some(delivery) if delivery.spec.record.pick.is_some() => {
                        self.stays(&placement, "it has picked the cluster again")?;
                    }
                    Some(_) => continue,
                    None => output::print(&format!("{placement} is withdrawn\n"))?,
                }
                self.leaving.remove(&name);
            }
            self.reader.changed().await;
        }
        Ok(())
    }
}
