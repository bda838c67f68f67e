//! The GitOps example, and the health that Flux and Argo CD make of each state that it passes through.

use std::fs;
use std::path::Path;
use std::process::Command;

use fleetpost_e2e::*;

use crate::console::{command, program};

const KINDS: [&str; 2] = ["ClusterResourcePlacement", "ClusterResourceEnvelope"];

/// kstatus, as Flux applies it to a custom resource.
fn flux_health(object: &Value) -> &'static str {
    let observed = &object["status"]["observedGeneration"];
    let holds = |type_| condition(object, type_)["status"] == "True";
    match () {
        () if !observed.is_null() && *observed != object["metadata"]["generation"] => "InProgress",
        () if holds("Reconciling") => "InProgress",
        () if holds("Stalled") => "Failed",
        () => "Current",
    }
}

fn lua(value: &Value) -> String {
    let table = |fields: Vec<String>| format!("{{{}}}", fields.join(","));
    match value {
        Value::Null => "nil".to_owned(),
        Value::String(text) => format!("\"{}\"", text.bytes().map(|byte| format!("\\{byte}")).collect::<String>()),
        Value::Array(items) => table(items.iter().map(lua).collect()),
        Value::Object(map) => {
            table(map.iter().map(|(key, value)| format!("[{}]={}", lua(&json!(key)), lua(value))).collect())
        }
        plain => plain.to_string(),
    }
}

/// Runs the script that `argocd-cm` has for the object's kind, with as few globals as Argo CD gives it.
fn argo_health(interpreter: &Path, settings: &Value, object: &Value) -> String {
    let key = format!("resource.customizations.health.placement.kubernetes-fleet.io_{}", text(&object["kind"]));
    let (script, object) = (lua(&settings["data"][key]), lua(object));
    let program = format!("io.write(setfenv(loadstring({script}), {{obj = {object}, ipairs = ipairs}})().status)");
    run(Command::new(interpreter).arg("-"), &program).succeeded()
}

fn argo_settings(hub: &Cluster) -> Value {
    let dir = tempfile::tempdir().unwrap();
    fs::create_dir(dir.path().join("health")).unwrap();
    for file in ["kustomization.yaml", "health.lua"] {
        fs::copy(repository().join("config/gitops/argocd").join(file), dir.path().join("health").join(file)).unwrap();
    }
    fs::write(dir.path().join("install.yaml"), "{apiVersion: v1, kind: ConfigMap, metadata: {name: argocd-cm}}")
        .unwrap();
    fs::write(dir.path().join("kustomization.yaml"), "{resources: [install.yaml], components: [health]}").unwrap();
    yaml(&hub.kubectl(&["kustomize", dir.path().to_str().unwrap()]).succeeded())
}

#[test]
fn a_commit_is_healthy_only_once_it_has_passed_every_stage() {
    let Some(interpreter) = program(&["lua5.1", "luajit"]) else { return };
    let fleet = Fleet::private(1);
    let (hub, settings) = (&fleet.hub, argo_settings(&fleet.hub));
    assert_eq!(settings["metadata"]["name"], "argocd-cm");
    let judge = |object: &Value| (flux_health(object), argo_health(&interpreter, &settings, object));
    let reaches = |kinds: &[&str], flux: &str, argo: &str| {
        for kind in kinds {
            eventually(
                &format!("{kind} to be {argo}"),
                || judge(&hub.get(kind, "shop")),
                |seen| *seen == (flux, argo.to_owned()),
            );
        }
    };
    let ask = |words: &str| command(&hub.kubeconfig, words);
    let repository = hub.kubectl(&["kustomize", "examples/gitops/fleet"]).succeeded();
    // A tool looks at an object the moment that it has applied it.
    let commit = |image: &str| {
        let manifests = documents(&repository.replace("nginx:1.29", image));
        let applied: Vec<_> = manifests.into_iter().map(|manifest| hub.apply(manifest)).collect();
        let envelope = applied.iter().find(|object| object["kind"] == KINDS[1]).unwrap();
        assert_eq!(judge(envelope), ("InProgress", "Progressing".to_owned()));
    };
    hub.patch("membercluster", "member-1", json!({"metadata": {"labels": {"tier": "canary"}}}));

    commit("nginx:1.29");
    eventually("the approval", || ask("approve shop"), |output| output.success);
    ask("wait shop").succeeded();
    reaches(&KINDS, "Current", "Healthy");

    ask("suspend shop").succeeded();
    commit("nginx:broken");
    reaches(&KINDS[..1], "InProgress", "Suspended");
    hub.patch("crp", "shop", json!({"spec": {"strategy": {"progressDeadlineSeconds": 3}}}));
    ask("resume shop").succeeded();
    hub.wait_reason("crp", "shop", "Ready", "RolledBack");
    reaches(&KINDS, "Failed", "Degraded");
    let explained = || ask("explain shop --key deployment.yaml").succeeded();
    let is_back = |placement: &Value| placement["status"]["placementStatuses"][0]["observedResourceIndex"] == "0";
    hub.wait("crp", "shop", is_back);
    eventually("the failure to be kept", explained, |said| said.contains("shop:deployment.yaml Failed on 1 cluster"));
}
