//! What the agent costs its clusters: little for a change, and nothing at rest or for a restart.

use std::time::Instant;

use fleetpost_e2e::*;

use crate::parcel::*;
use crate::replica::sample;
use crate::web::workload;

#[test]
fn a_change_costs_one_apply_and_rest_or_a_restart_costs_no_write() {
    let fleet = Fleet::private(1);
    let (many, addon, widgets) = (Parcel::into_existing(&fleet), Parcel::new(&fleet), Widgets::new());
    let (hub, member) = (&fleet.hub, fleet.member(1));
    let maps = |first: &str| -> Value {
        (0..50)
            .map(|at| (at.to_string(), settings(&at.to_string(), json!({"a": if at == 0 { first } else { "1" }}))))
            .collect()
    };
    let requests = |mark| -> Vec<_> {
        let requests = fleet.requests(member, mark).into_iter().filter(|request| !request.is_lease());
        requests.map(|request| format!("{} {}", request.verb, request.resource)).collect()
    };
    let count = |mark, wanted: &str| requests(mark).iter().filter(|request| *request == wanted).count();
    let answers = |mark| {
        fleet
            .writes(hub, mark)
            .iter()
            .filter(|it| it.resource == "deliveries" && it.subresource == "status" && it.code == 200)
            .count()
    };

    let mark = fleet.mark(member);
    many.deliver(maps("1"));
    eventually("50 applies", || count(mark, "patch configmaps"), |applies| *applies == 50);
    assert_eq!(count(mark, "get configmaps"), 0);
    let marks = (fleet.mark(member), fleet.mark(hub));
    let start = Instant::now();
    many.update(maps("2"));
    // An agent that is still at work after 4 s says so.
    let most = 1 + start.elapsed().as_secs() as usize / 4;
    stays("a few requests", 1, || requests(marks.0), |requests| requests.len() <= 4);
    assert_eq!(count(marks.0, "patch configmaps"), 1);
    assert!((1..=most).contains(&answers(marks.1)), "{} answers", answers(marks.1));

    let port = json!({"spec": {"ports": [{"port": 80}], "selector": {"app": "web"}}});
    let rules = json!({"rules": [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]});
    addon.deliver(json!({
        "crd": widgets.definition("widgets", "Namespaced", false),
        "widget": widgets.widget("w"),
        "web": workload("Deployment", "1"),
        "service": object("v1", "Service", "web", port),
        "role": object("rbac.authorization.k8s.io/v1", "ClusterRole", "reader", rules),
        "secret": object("v1", "Secret", "s", json!({"stringData": {"a": "1"}})),
        "job": job("once", "succeed", json!({"ttlSecondsAfterFinished": 0})),
    }));
    member.wait_gone("job", &addon.at("once"));
    hub.wait("membercluster", "member-1", |cluster| cluster["status"]["namespaces"].get(&addon.namespace).is_some());
    fleet.wait_quiet(member);
    let marks = (fleet.mark(member), fleet.mark(hub));
    stays("silence", 3, || requests(marks.0), |requests| requests.iter().all(|request| request == "get jobs"));

    fleet.agent(1).restart();
    let writes = || {
        (
            fleet.writes(member, marks.0),
            fleet.writes(hub, marks.1).into_iter().filter(|it| it.user != HUB_USER).collect::<Vec<_>>(),
        )
    };
    stays("no write", 3, writes, |(member, hub)| member.is_empty() && hub.is_empty());
    assert_eq!(count(marks.0, "get configmaps"), 0);
    let objects = |state| {
        sample(&fleet.agent(1).http_get("/metrics").1, &format!("fleetpost_agent_objects{{state=\"{state}\"}}"))
    };
    let counts = || ["Pending", "Available"].map(objects);
    eventually("true counts", counts, |[pending, available]| *pending == Some(0.0) && *available >= Some(57.0));

    fleet.agent(1).stop();
    many.edit("configmap", "7", json!({"data": {"a": "edited while the agent was away"}}));
    fleet.agent(1).start();
    many.wait_data("7", json!({"a": "1"}));
    many.withdraw();
    addon.withdraw();
    assert_eq!(member.list("secrets", "fleet-system"), [] as [Value; 0]);
    assert!(!member.exists("namespace", &addon.namespace) && !member.exists("crd", &widgets.kind()));
}

#[test]
fn the_clusters_facts_and_its_outage_reach_the_hub() {
    let fleet = Fleet::private(1);
    let member = fleet.member(1);
    let wait = |holds: &dyn Fn(&Value) -> bool| fleet.hub.wait("membercluster", "member-1", |it| holds(&it["status"]));
    let status =
        wait(&|status| status["properties"]["kubernetes-fleet.io/node-count"]["value"] == "1")["status"].take();
    assert!(text(&status["properties"]["k8s.io/k8s-version"]["value"]).starts_with("v1."));
    assert_eq!(status["resourceUsage"]["capacity"], json!({"cpu": "16", "memory": "64Gi"}));

    let namespace = member.namespace("busy");
    let container =
        json!({"name": "web", "image": "web:1", "resources": {"requests": {"cpu": "1500m", "memory": "1Gi"}}});
    let spec = json!({"replicas": 2, "template": {"spec": {"containers": [container]}}});
    member.apply_in(&namespace, with(workload("Deployment", "1"), json!({"spec": spec})));
    wait(&|status| status["resourceUsage"]["available"] == json!({"cpu": "13", "memory": "62Gi"}));
    wait(&|status| status["namespaces"].get(&namespace).is_some());

    fleet.kill_api_server(member);
    fleet.hub.wait("membercluster", "member-1", |cluster| !is_true(cluster, "Healthy"));
    fleet.start_api_server(member);
    fleet.hub.wait_true("membercluster", "member-1", "Healthy");
}
