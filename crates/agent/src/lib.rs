//! Fleetpost's member agent: the I/O around [`fleetpost_core::member::planner::Planner`].
//!
//! It is one future that spawns nothing and has no globals, so any number of agents can share a process.

mod deliveries;
mod facts;
mod heartbeat;
mod member;
mod metrics;
mod parts;
mod raw;
mod report;
mod sentinel;
mod store;
mod work;

use std::time::Duration;

use fleetpost_api::member::MemberReport;
use fleetpost_api::names::{agent_lease, member_namespace};
use fleetpost_runtime::backoff;
use fleetpost_runtime::client::describe;
use fleetpost_runtime::process::Probes;
use futures::future::BoxFuture;
use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, Client};
use tokio::sync::watch;

use crate::facts::Facts;
use crate::member::Member;
use crate::metrics::Metrics;

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The name of this cluster's MemberCluster on the hub.
    pub cluster_name: String,
}

struct Agent {
    member: Member,
    hub: Client,
    /// This cluster's namespace on the hub.
    namespace: String,
    /// The UID of this cluster's kube-system namespace.
    cluster_id: String,
    /// As the hub has it; nothing while the cluster is not a member.
    report: watch::Sender<Option<MemberReport>>,
    facts: watch::Sender<Facts>,
    probes: Probes,
    metrics: Metrics,
}

/// Runs the agent until the future is dropped. It waits out missing rights and unreachable clusters.
///
/// Boxed so that it is compiled here, and not again with each caller.
pub fn run(member: Client, hub: Client, options: Options, probes: Probes) -> BoxFuture<'static, anyhow::Result<()>> {
    Box::pin(serve(member, hub, options, probes))
}

async fn serve(member: Client, hub: Client, options: Options, probes: Probes) -> anyhow::Result<()> {
    let agent = Agent {
        metrics: Metrics::register(&probes.registry)?,
        cluster_id: identify(&member, &probes).await,
        member: Member::new(member),
        hub,
        namespace: member_namespace(&options.cluster_name),
        report: watch::Sender::default(),
        facts: watch::Sender::default(),
        probes,
    };
    let lease = agent_lease(&options.cluster_name);
    tokio::select! {
        () = report::follow(&agent) => Ok(()),
        () = agent.member.sentinel.stand(&agent.member.client, &lease) => Ok(()),
        result = serve_while_bound(&agent, &options.cluster_name) => result,
    }
}

async fn identify(member: &Client, probes: &Probes) -> String {
    let mut retries = Retries::default();
    loop {
        match Api::<Namespace>::all(member.clone()).get_metadata("kube-system").await {
            Ok(namespace) => return namespace.metadata.uid.unwrap_or_default(),
            Err(error) => {
                let cause = describe(&error);
                probes.set_not_ready(format!("cannot read the member: {cause}"));
                retries.pause("cannot read the member's kube-system namespace", cause).await;
            }
        }
    }
}

/// Works only while the name is free or bound to this cluster.
async fn serve_while_bound(agent: &Agent, name: &str) -> anyhow::Result<()> {
    let is_anothers = |report: &Option<MemberReport>| {
        report.as_ref().and_then(|report| report.spec.cluster_id.as_ref()).is_some_and(|id| *id != agent.cluster_id)
    };
    let mut report = agent.report.subscribe();
    loop {
        agent.probes.set_not_ready(format!("waiting for the hub to admit the MemberCluster {name}"));
        if is_anothers(&*report.wait_for(Option::is_some).await?) {
            tracing::error!(name, "the hub has bound this name to another cluster; doing nothing");
            agent.probes.set_not_ready(format!("the hub has bound the name {name} to another cluster"));
            report.wait_for(|report| !is_anothers(report)).await?;
            continue;
        }
        tracing::info!(name, "joined the hub");
        agent.facts.send_replace(Facts::default());
        tokio::select! {
            () = work::run(agent) => {}
            () = facts::gather(agent) => {}
            () = report::publish(agent) => {}
            () = heartbeat::beat(agent) => {}
            _ = report.wait_for(is_anothers) => {}
        }
    }
}

/// Backs off between tries, and logs each cause once.
#[derive(Default)]
struct Retries {
    failures: u32,
    cause: String,
}

impl Retries {
    async fn pause(&mut self, what: &str, cause: String) {
        if self.cause != cause {
            tracing::warn!(cause, "{what}; retrying");
        }
        (self.failures, self.cause) = (self.failures + 1, cause);
        tokio::time::sleep(backoff::delay(self.failures, Duration::from_millis(100), Duration::from_secs(8))).await;
    }
}
