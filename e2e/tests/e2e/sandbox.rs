//! The sandbox's clusters behave like real ones, as far as the other tests rely on that.

use fleetpost_e2e::*;

fn workload(kind: &str, name: &str, behavior: Option<&str>, pod: Value) -> Value {
    let mut object = json!({
        "apiVersion": if kind == "Job" { "batch/v1" } else { "apps/v1" },
        "kind": kind,
        "metadata": {"name": name},
        "spec": {"template": {"metadata": {"labels": {"app": name}}, "spec": pod}},
    });
    if kind == "Job" {
        object["spec"]["backoffLimit"] = json!(0);
    } else {
        object["spec"]["selector"] = json!({"matchLabels": {"app": name}});
    }
    if let Some(behavior) = behavior {
        object["spec"]["template"]["metadata"]["annotations"] = json!({"sandbox.fleetpost.dev/behavior": behavior});
    }
    object
}

fn pod(image: &str, restart_policy: &str) -> Value {
    json!({"restartPolicy": restart_policy, "containers": [{"name": "main", "image": image}]})
}

fn wait_for_pod(cluster: &Cluster, ns: &str, app: &str, pointer: &str, expected: &str) -> Value {
    let observe = || cluster.list_labelled("pod", ns, &format!("app={app}")).pop().unwrap_or_default();
    eventually(&format!("{app} to show {expected}"), observe, |pod| pod.pointer(pointer) == Some(&json!(expected)))
}

#[test]
fn workloads_become_ready_on_a_member_and_go_with_their_namespace() {
    let member = Fleet::shared().member(1);
    let ns = member.namespace("workloads");
    for kind in ["Deployment", "StatefulSet", "DaemonSet"] {
        member.apply_in(&ns, workload(kind, &kind.to_lowercase(), None, pod("web:1", "Always")));
    }
    member.apply_in(&ns, workload("Job", "job", None, pod("task:1", "Never")));

    member.wait("deployment", &format!("{ns}/deployment"), |it| it["status"]["availableReplicas"] == 1);
    member.wait("statefulset", &format!("{ns}/statefulset"), |it| it["status"]["availableReplicas"] == 1);
    member.wait("daemonset", &format!("{ns}/daemonset"), |it| it["status"]["numberAvailable"] == 1);
    member.wait_true("job", &format!("{ns}/job"), "Complete");

    member.delete("namespace", &ns);
    member.wait_gone("namespace", &ns);
}

#[test]
fn pods_fail_in_the_ways_that_they_are_told_to() {
    const WAITING: &str = "/status/containerStatuses/0/state/waiting/reason";
    let member = Fleet::shared().member(1);
    let ns = member.namespace("faults");
    let mut picky = pod("web:1", "Always");
    picky["nodeSelector"] = json!({"disk": "tape"});
    member.apply_in(&ns, workload("Deployment", "picky", None, picky));
    member.apply_in(&ns, workload("Deployment", "broken", None, pod("web:broken", "Always")));
    member.apply_in(&ns, workload("Deployment", "crashing", Some("fail"), pod("web:1", "Always")));
    member.apply_in(&ns, workload("Deployment", "unready", Some("unready"), pod("web:1", "Always")));
    member.apply_in(&ns, workload("Job", "failing", Some("fail"), pod("task:1", "Never")));
    member.apply_in(&ns, workload("Job", "long", Some("run"), pod("task:1", "Never")));

    wait_for_pod(member, &ns, "picky", "/status/conditions/0/reason", "Unschedulable");
    wait_for_pod(member, &ns, "broken", WAITING, "ImagePullBackOff");
    wait_for_pod(member, &ns, "crashing", WAITING, "CrashLoopBackOff");
    assert!(!is_true(&wait_for_pod(member, &ns, "unready", "/status/phase", "Running"), "Ready"));
    member.wait_true("job", &format!("{ns}/failing"), "Failed");

    let running = wait_for_pod(member, &ns, "long", "/status/phase", "Running");
    let name = format!("{ns}/{}", text(&running["metadata"]["name"]));
    member.patch("pod", &name, "metadata: {annotations: {sandbox.fleetpost.dev/behavior: null}}");
    member.wait_true("job", &format!("{ns}/long"), "Complete");
}

#[test]
fn the_hub_runs_no_workloads() {
    let hub = &Fleet::shared().hub;
    let ns = hub.namespace("inert");
    hub.apply_in(&ns, workload("Deployment", "web", None, pod("web:1", "Always")));
    hub.wait_exists("configmap", &format!("{ns}/kube-root-ca.crt"));
    stays("no ReplicaSet is made", 1, || hub.list("replicaset", &ns), Vec::is_empty);
}

#[test]
fn rights_are_enforced_and_a_members_requests_are_recorded() {
    let fleet = Fleet::shared();
    let ns = fleet.hub.namespace("rights");
    let tenant = fleet.hub.as_user("tenant", &[]);
    let manifest = "{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}}";
    assert_eq!(tenant.try_apply_in(&ns, manifest).unwrap_err().code, 403);
    fleet.hub.kubectl(&["-n", &ns, "create", "rolebinding", "edit", "--clusterrole=edit", "--user=tenant"]).succeeded();
    eventually("the tenant's rights", || tenant.try_apply_in(&ns, manifest).err(), Option::is_none);

    let mark = fleet.mark(&fleet.hub);
    assert_eq!(fleet.hub_as_member(1).try_list("secret", &ns).unwrap_err().code, 403);
    let refused = |request: &Request| request.namespace == ns && request.verb == "list" && request.code == 403;
    let requests = eventually("the audit log", || fleet.requests(&fleet.hub, mark), |all| all.iter().any(refused));
    assert_eq!(requests.iter().find(|it| refused(it)).unwrap().user, "system:serviceaccount:fleet-system:member-1");
}

#[test]
fn an_api_server_comes_back_with_its_data() {
    let fleet = Fleet::bare(0);
    let ns = fleet.hub.namespace("kept");
    fleet.kill_api_server(&fleet.hub);
    fleet.start_api_server(&fleet.hub);
    fleet.hub.wait_exists("namespace", &ns);
}
