//! `fleetpost join` and `fleetpost leave`.

mod install;
pub mod join;
pub mod leave;

use std::collections::HashSet;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use fleetpost_api::member::MemberCluster;
use fleetpost_api::names::annotation;
use fleetpost_core::labels::check_dns_label;
use fleetpost_runtime::client::{self, describe};
use futures::StreamExt;
use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, Client, ResourceExt};
use tokio::time::Instant;

use crate::connection::Connection;
use crate::input::duration;
use crate::output::{self, Exit, Tone};

const AT_ONCE: usize = 16;

#[derive(clap::Args)]
struct Members {
    /// Each member's kubeconfig context, as CONTEXT if that is also its name in the fleet, or else as NAME=CONTEXT
    #[arg(required = true, value_name = "MEMBER", value_parser = Member::parse)]
    members: Vec<Member>,
    /// The kubeconfig that has the members' contexts, if it is not the hub's
    #[arg(long, value_name = "FILE")]
    member_kubeconfig: Option<PathBuf>,
    /// How long to wait for each step
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = duration)]
    timeout: Duration,
    #[command(flatten)]
    hub: Connection,
}

#[derive(Clone)]
struct Member {
    name: String,
    context: String,
}

/// A member cluster that we can reach.
struct Reached {
    client: Client,
    /// The UID of its kube-system namespace.
    id: String,
}

impl Member {
    fn parse(text: &str) -> Result<Self> {
        let (name, context) = text.split_once('=').unwrap_or((text, text));
        check_dns_label(name).map_err(|fault| anyhow!("{fault}; to choose another name, write NAME={context}"))?;
        ensure!(name.len() <= 50, "a member's name has at most 50 characters; write NAME={context}");
        Ok(Self { name: name.to_owned(), context: context.to_owned() })
    }
}

impl Members {
    async fn reach(&self, member: &Member) -> Result<Reached> {
        let kubeconfig = self.member_kubeconfig.clone().or(self.hub.kubeconfig.clone());
        let client =
            Connection { kubeconfig, context: Some(member.context.clone()), ..Connection::default() }.client().await?;
        let system = Api::<Namespace>::all(client.clone()).get_metadata("kube-system").await;
        let system =
            system.map_err(|error| anyhow!("cannot reach the context {}: {}", member.context, describe(&error)))?;
        Ok(Reached { client, id: system.metadata.uid.unwrap_or_default() })
    }

    /// Does `work` for every member and prints what it returns. One failure holds up no other member.
    async fn for_each(&self, work: impl AsyncFn(&Member) -> Result<String>) -> Result<Exit> {
        let mut names = HashSet::new();
        if let Some(twice) = self.members.iter().find(|member| !names.insert(&member.name)) {
            bail!("the name {} is given twice", twice.name);
        }
        let work = &work;
        let attempts = self.members.iter().map(|member| async move { (&member.name, work(member).await) });
        let mut outcomes = futures::stream::iter(attempts).buffer_unordered(AT_ONCE);
        let mut exit = Exit::Success;
        while let Some((name, outcome)) = outcomes.next().await {
            match outcome {
                Ok(text) => output::print(&text)?,
                Err(error) => {
                    let cause = if error.is::<kube::Error>() { describe(error.as_ref()) } else { format!("{error:#}") };
                    output::remark(Tone::Bad, "error", format!("{name}: {cause}"));
                    exit = Exit::Error;
                }
            }
        }
        Ok(exit)
    }

    /// Polls until `check` no longer names something to wait for.
    async fn wait(&self, check: impl AsyncFn() -> Result<Option<String>>) -> Result<()> {
        let start = Instant::now();
        while let Some(awaited) = check().await? {
            ensure!(start.elapsed() < self.timeout, "gave up waiting for {awaited}");
            tokio::time::sleep((start.elapsed() / 4).clamp(Duration::from_millis(100), Duration::from_secs(2))).await;
        }
        Ok(())
    }
}

fn clusters(hub: &Client) -> Api<MemberCluster> {
    client::api(hub, None)
}

/// Every member. It fails early and clearly on a cluster that is not a hub.
async fn roster(hub: &Client) -> Result<Vec<MemberCluster>> {
    match clusters(hub).list(&Default::default()).await {
        Err(error) if client::status_code(&error) == Some(404) => {
            bail!("this cluster has no MemberCluster kind: choose the hub with --context, or install Fleetpost on it")
        }
        listed => Ok(listed.context("listing the hub's members")?.items),
    }
}

/// The cluster that a name is bound to, or has been promised to.
fn holder(member: &MemberCluster) -> Option<&String> {
    let bound = member.status.as_ref().and_then(|status| status.cluster_id.as_ref());
    bound.or(member.annotations().get(annotation::CLUSTER_ID))
}
