//! From a gate opening to the next cluster's Delivery changing.

use std::time::Instant;

use anyhow::{Context, Result};
use fleetpost_sandbox::{Fleet, until};
use futures::TryStreamExt;
use kube::Api;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, WatchEvent, WatchParams};
use serde_json::{Value, json};

use super::MEMBERS;
use super::workload::{KEYS, Shape, Workload, apply_all};
use crate::manifests::{self, PLACEMENT_API};
use crate::report::{Samples, Unit, figure};
use crate::{calm, fleet_options};

fn object(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": PLACEMENT_API, "kind": kind, "metadata": {"name": name}, "spec": spec})
}

/// Each member is a stage with an approval before it.
pub async fn run(runs: usize) -> Result<()> {
    let fleet = Fleet::start(&fleet_options(MEMBERS)?).await?;
    let (hub, mut workload) = (&fleet.hub.admin, Workload::new(Shape::FIFTY));
    let name = workload.namespaces[0].clone();
    let stage = |number| {
        let selector = json!({"matchLabels": {"kubernetes-fleet.io/member-name": format!("member-{number}")}});
        json!({"name": format!("s{number}"), "labelSelector": selector, "beforeStageTasks": [{"type": "Approval"}]})
    };
    let strategy =
        object("ClusterStagedUpdateStrategy", &name, json!({"stages": Vec::from_iter((1..=MEMBERS).map(stage))}));
    let mut placement = manifests::placement(&name);
    placement["spec"]["strategy"] = json!({"type": "External"});
    apply_all(hub, &[manifests::namespace(&name), strategy, placement]).await?;

    let mut times = Samples::default();
    for turn in 0..runs {
        workload.change(KEYS);
        apply_all(hub, &workload.envelopes()).await?;
        calm().await;
        let run = format!("run-{turn}");
        let spec = json!({"placementName": name, "stagedRolloutStrategyName": name, "state": "Run"});
        hub.apply(&object("ClusterStagedUpdateRun", &run, spec)).await?;
        for number in 1..=MEMBERS {
            times.push(approve(&fleet, &format!("{run}-before-s{number}"), number).await?);
        }
        fleet.wait_true("csur", &run, "Succeeded").await?;
    }
    figure(
        "From an approval to the next cluster's Delivery changing",
        times.median() * 1e3,
        Unit::Milliseconds,
        Some(50.0),
    );
    Ok(())
}

async fn approve(fleet: &Fleet, request: &str, member: usize) -> Result<std::time::Duration> {
    let hub = &fleet.hub.admin;
    until("the approval request", || async { Ok(hub.get("careq", request).await.is_ok_and(|found| !found.is_null())) })
        .await?;
    calm().await;
    let resource = ApiResource::from_gvk_with_plural(
        &GroupVersionKind::gvk("fleetpost.dev", "v1alpha1", "Delivery"),
        "deliveries",
    );
    let deliveries =
        Api::<DynamicObject>::namespaced_with(hub.client(), &format!("fleet-member-member-{member}"), &resource);
    let before = deliveries.list(&ListParams::default()).await?;
    let sequence = |delivery: &DynamicObject| delivery.data["spec"]["sequence"].as_i64();
    let version = before.metadata.resource_version.clone().unwrap_or_default();
    let mut events = Box::pin(deliveries.watch(&WatchParams::default(), &version).await?);

    let approved = json!({"type": "Approved", "status": "True", "reason": "Benchmark", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"});
    let (path, body) =
        (hub.path("careq", request).await?, serde_json::to_vec(&json!({"status": {"conditions": [approved]}}))?);
    let start = Instant::now();
    hub.send("PATCH", &format!("{path}/status"), "application/merge-patch+json", body).await?;
    loop {
        if let WatchEvent::Modified(delivery) = events.try_next().await?.context("the Delivery did not change")?
            && sequence(&delivery) > before.items.first().and_then(sequence)
        {
            return Ok(start.elapsed());
        }
    }
}
