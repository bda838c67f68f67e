//! The worked examples and the steps in the manual, as they are written.

use fleetpost_e2e::*;

use crate::site::Twin;
use crate::web::{Web, only, workload};

#[test]
fn every_rollout_example_becomes_ready() {
    let fleet = Fleet::shared();
    let read = |file: &str| std::fs::read_to_string(repository().join("examples/rollouts").join(file)).unwrap();
    let files = std::fs::read_dir(repository().join("examples/rollouts")).unwrap();
    let files = files.map(|file| file.unwrap().file_name().into_string().unwrap()).filter(|file| file != "0-app.yaml");
    let apply = |file: String| {
        // Each under a name of its own, so that they can run side by side.
        let name = unique("radio");
        let manifests = format!("{}---\n{}", read("0-app.yaml"), read(&file)).replace("radio", &name);
        fleet
            .hub
            .apply(manifests.replace("canary-first", &name).replace("DeadlineSeconds: 30", "DeadlineSeconds: 300"));
        (file, name)
    };
    let applied: Vec<_> = files.map(apply).collect();
    assert!(applied.len() >= 8);
    for (file, name) in applied {
        if file == "staged-run.yaml" {
            let request = format!("{name}-first-after-canary");
            fleet.hub.wait_exists("careq", &request);
            fleet.hub.patch_status("careq", &request, crate::staged::approved());
        }
        fleet.hub.wait_ready("crp", &name);
        fleet.hub.delete("crp", &name);
    }
}

#[test]
fn moving_over_from_kubefleet_restarts_no_workload() {
    let fleet = Fleet::shared();
    let (member, web) = (fleet.member(2), Web::new(fleet, Twin::Cluster));
    let version =
        json!({"name": "v1beta1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}});
    let names = json!({"plural": "appliedworks", "kind": "AppliedWork"});
    let spec =
        json!({"group": "placement.kubernetes-fleet.io", "scope": "Cluster", "names": names, "versions": [version]});
    let metadata = json!({"name": "appliedworks.placement.kubernetes-fleet.io"});
    member.apply(json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": metadata, "spec": spec}));
    let mut owner = json!({"apiVersion": "placement.kubernetes-fleet.io/v1beta1", "kind": "AppliedWork", "metadata": {"name": web.name}});
    let work = eventually("the member to serve AppliedWorks", || member.try_apply(&owner).ok(), Option::is_some)
        .unwrap()
        .object;
    json_patch::merge(
        &mut owner,
        &json!({"metadata": null, "name": web.name, "uid": uid(&work), "blockOwnerDeletion": true}),
    );

    // What KubeFleet's agent leaves behind when it is stopped.
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": web.namespace}});
    for (path, mut object) in [
        ("/api/v1/namespaces".to_owned(), namespace),
        (format!("/apis/apps/v1/namespaces/{}/deployments", web.namespace), workload("Deployment", "1")),
    ] {
        let annotations = json!({"kubernetes-fleet.io/last-applied-configuration": object.to_string(), "kubernetes-fleet.io/spec-hash": "0"});
        json_patch::merge(&mut object["metadata"], &json!({"ownerReferences": [owner], "annotations": annotations}));
        member.try_request("POST", &format!("{path}?fieldManager=work-api-agent"), &object).unwrap();
    }
    let pods = || member.list("pods", &web.namespace).iter().map(uid).collect::<Vec<_>>();
    let running = eventually("a pod", pods, |pods| pods.len() == 1);

    web.roll(json!({"policy": only(&[2])}));
    fleet.hub.wait_ready(web.kind, &web.name);
    let adopted =
        [member.get("namespace", &web.namespace), member.get("deployment", &format!("{}/web", web.namespace))];
    assert!(adopted.iter().all(|object| object["metadata"]["ownerReferences"].is_null()), "{adopted:?}");
    member.kubectl(&["delete", "appliedworks", &web.name, "--cascade=orphan", "--wait=false"]).succeeded();
    stays("the same pod", 2, pods, |pods| *pods == running);
}
