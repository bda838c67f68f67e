//! The Lease on the hub that says that this agent is alive.

use std::time::Duration;

use fleetpost_api::MicroTime;
use fleetpost_api::member::MemberReport;
use fleetpost_api::names::AGENT_OBJECT;
use fleetpost_core::member::MANAGER;
use fleetpost_runtime::client::describe;
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use kube::Api;
use kube::api::{Patch, PatchParams};
use serde_json::json;

use crate::{Agent, Retries};

pub async fn beat(agent: &Agent) {
    let leases = Api::<Lease>::namespaced(agent.hub.clone(), &agent.namespace);
    // A MemberReport made anew is a new membership, which has no Lease yet.
    let terms = |report: &Option<MemberReport>| {
        report.as_ref().map(|report| (report.spec.heartbeat_period_seconds.max(1), report.metadata.uid.clone()))
    };
    let mut report = agent.report.subscribe();
    let mut retries = Retries::default();
    loop {
        let current = terms(&report.borrow());
        let renew_and_wait = async {
            let Some((seconds, _)) = &current else { return std::future::pending().await };
            let spec = json!({
                "holderIdentity": agent.cluster_id,
                "leaseDurationSeconds": seconds.saturating_mul(3),
                "renewTime": MicroTime(Timestamp::now()),
            });
            let metadata = json!({"name": AGENT_OBJECT});
            let lease =
                json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec});
            let period = Duration::from_secs((*seconds).into());
            match leases.patch(AGENT_OBJECT, &PatchParams::apply(MANAGER).force(), &Patch::Apply(lease)).await {
                Ok(_) => {
                    retries = Retries::default();
                    tokio::time::sleep(period.mul_f64(rand::random_range(0.9..=1.0))).await;
                }
                Err(error) => {
                    drop(tokio::time::timeout(period, retries.pause("cannot renew the Lease", describe(&error))).await)
                }
            }
        };
        tokio::select! {
            () = renew_and_wait => {}
            _ = report.wait_for(|report| terms(report) != current) => {}
        }
    }
}
