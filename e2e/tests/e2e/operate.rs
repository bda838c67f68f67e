//! The commands that look at a live hub and steer it.

use fleetpost_e2e::*;

use crate::console::{assert_says, command};
use crate::overrides::patch;
use crate::planning::plan;
use crate::site::{Site, TWINS, Twin, config_map, fleet_object, selector};
use crate::web::{Web, members, only};

#[test]
fn wait_is_for_the_content_as_it_is_now() {
    let fleet = Fleet::private(1);
    let web = Web::new(&fleet, Twin::Cluster);
    web.roll(json!({}));
    let on_member = |name: &str| fleet.member(1).get("configmap", &format!("{}/{name}", web.namespace));
    let recolor = |color: &str| {
        web.hub.patch("configmap", &format!("{}/settings", web.namespace), json!({"data": {"color": color}}))
    };
    let wait = || assert_says(&web.command("wait").succeeded(), &["is Ready"]);
    wait();
    // In quick succession, so that the hub holds each revision back.
    for turn in ["a", "b", "c"] {
        recolor(turn);
        wait();
        assert_eq!(on_member("settings")["data"]["color"], turn);
        web.hub.apply_in(&web.namespace, config_map(turn));
        wait();
        assert!(!on_member(turn).is_null());
        web.publish(turn);
        wait();
        assert_eq!(web.tags(), [turn]);
        let rules = [patch("replace", "/metadata/annotations/owner", turn)];
        let spec =
            json!({"resourceSelectors": [selector("ConfigMap", "settings")], "policy": {"overrideRules": rules}});
        web.hub.apply_in(&web.namespace, fleet_object("ResourceOverride", "owner", spec));
        wait();
        assert_eq!(on_member("settings")["metadata"]["annotations"]["owner"], turn);
    }

    fleet.controller().stop();
    web.hub.delete("validatingwebhookconfiguration", "fleetpost-webhook");
    recolor("red");
    assert!(is_true(&web.hub.get(web.kind, &web.name), "Ready"));
    assert_says(&web.command("wait --timeout 3s").failed(), &["timed out"]);
    fleet.controller().start();
    wait();
    assert_eq!(on_member("settings")["data"]["color"], "red");
}

#[test]
fn a_failing_key_is_found_explained_and_rolled_back() {
    let webs = TWINS.map(|twin| Web::new(Fleet::shared(), twin));
    for web in &webs {
        web.roll(json!({"policy": only(&[1, 2]), "strategy": {"progressDeadlineSeconds": 3}}));
        web.wait_tags(&["1", "1", ""]);
        web.command("wait --through-stalls").succeeded();
        assert_says(&web.command("rollback").failed(), &["no earlier revision"]);
        assert_says(&web.command("rollback --cancel --wait").succeeded(), &["is not pinned", "is Ready"]);
        web.publish("broken");
    }
    for web in &webs {
        let key = format!("{}/web:web.yaml", web.namespace);
        let waited = web.command("wait");
        assert_says(&waited.stdout, &["Stalled", &key]);
        assert_says(&waited.failed(), &["stalled:"]);

        let status = web.json("status");
        assert_eq!((&status["keys"][0]["name"], &status["keys"][0]["failed"]), (&json!(key), &json!(1)), "{status}");
        let states: Vec<_> = items(&status["byCluster"]).iter().map(|cluster| text(&cluster["state"])).collect();
        assert_eq!(states, ["Failed", "Waiting"]);
        let failing = text(&status["byCluster"][0]["name"]);
        assert_says(&web.command("status").succeeded(), &[&format!("{key} 0/2 Failed Waiting")]);
        assert_says(
            &web.command("explain").succeeded(),
            &["member-1, member-2 picked", "member-3 not picked", "halted"],
        );
        let on_failing = format!("{key} Failed on 1 cluster: {failing}");
        let about_key = || web.command("explain --key web.yaml").succeeded();
        assert_says(&eventually("the cause", about_key, |said| said.contains("ImagePullBackOff")), &[&on_failing]);
        assert_says(&web.command("explain --key nothing").failed(), &["no key \"nothing\"", &key]);

        if web.twin == Twin::Namespaced {
            let tenant = web.tenant();
            let ask = |words: &str| command(tenant.path(), &format!("{words} rp/{}", web.namespace));
            assert_says(&ask("status").succeeded(), &["Stalled", &key, failing, "Showing only what the placement"]);
            assert_says(&ask("explain").succeeded(), &["member-3 not picked"]);
            eventually(
                "the cause",
                || ask("explain --key web.yaml").succeeded(),
                |said| said.contains("ImagePullBackOff"),
            );
            assert_says(&command(tenant.path(), "status").succeeded(), &["1 placement, 0 Ready"]);
            assert_says(&ask("wait").failed(), &["must annotate the placement", "forbidden"]);
            for words in ["status", "wait", "suspend"] {
                let refused = command(tenant.path(), &format!("{words} web")).failed();
                assert_says(&refused, &["forbidden", "write rp/web"]);
            }
        }

        let history = web.json("history");
        assert_eq!(history[1]["changes"], json!([format!("edited envelope {}/web", web.namespace)]));
        assert_eq!([&history[0]["clusters"], &history[1]["clusters"]], [1, 1]);
        assert_says(&web.command("rollback --to-revision 7").failed(), &["no revision 7; it has: 1, 0"]);
        assert_says(&web.command("rollback").succeeded(), &["pinned to revision 0"]);
        eventually("the rollback", || web.command("rollback --to-revision 0 --wait"), |output| output.success);
        assert_eq!(web.tags(), ["1", "1", ""]);
        assert_says(&web.command("history").succeeded(), &["pinned"]);
        web.hub.wait_reason("resourceenvelope", &format!("{}/web", web.namespace), "Stalled", "Pinned");

        // Only a change of content ends the pin, and it then brings what was held back.
        let planned = |object: Value| plan(web, "-f", &[object])["groups"].to_string();
        let mut spec = web.hub.get(web.kind, &web.name)["spec"].take();
        spec["strategy"]["progressDeadlineSeconds"] = json!(600);
        assert_eq!(planned(fleet_object(web.kind, &web.namespace, spec)), "[]");
        let mut recolored = config_map("settings");
        recolored["data"]["color"] = json!("red");
        assert_says(&planned(recolored), &["color: red", "web:broken"]);

        assert_says(&web.command("rollback --cancel").succeeded(), &["is no longer pinned"]);
        eventually("the newest revision", || web.tags(), |tags| tags.contains(&"broken".to_owned()));
        web.command("rollback --to-revision 0").succeeded();

        web.publish("2");
        web.command("wait --through-stalls").succeeded();
        assert_eq!(web.tags(), ["2", "2", ""]);
        assert!(web.json("status")["pinnedRevision"].is_null());
        let stayed = web.command("rollback --to-revision 2 --wait").succeeded();
        assert_says(&stayed, &["which its clusters already hold", "is at revision 2"]);
    }
}

#[test]
fn status_watch_follows_a_suspension_to_its_end() {
    let fleet = Fleet::shared();
    let web = Web::new(fleet, Twin::Cluster);
    web.roll(json!({}));
    web.command("wait").succeeded();
    let kubeconfig = fleet.hub.kubeconfig.to_str().unwrap();
    let watch = fleet.spawn(&unique("watch"), &["status", &web.name, "--watch", "--kubeconfig", kubeconfig]);
    let shows = |words: &str| {
        let last = || watch.log().rsplit("---\n").next().unwrap().to_owned();
        eventually(words, last, |frame| frame.contains(words))
    };
    shows("Ready (Available)");
    web.command("suspend").succeeded();
    web.wait_verdict("Available");
    web.publish("2");
    shows("Reconciling (Suspended)");
    assert_eq!(web.tags(), ["1"; 3]);
    web.command("resume").succeeded();
    assert_says(&shows("Ready (Available)"), &["3 available (revision 1)"]);
    web.hub.delete(web.kind, &web.name);
    shows("error: there is no ClusterResourcePlacement");
}

#[test]
fn approve_opens_a_gate_by_placement_or_by_request() {
    for twin in TWINS {
        let web = Web::new(Fleet::shared(), twin);
        // A run takes in only the clusters that are picked when it is planned.
        for member in web.fleet.members.iter().filter(|_| twin == Twin::Namespaced) {
            web.hub.wait("membercluster", &member.name, |found| found["status"]["namespaces"][&web.namespace] == "");
        }
        let gate = json!([{"type": "Approval"}]);
        let stages = json!([
            {"name": "canary", "labelSelector": members(&[1]), "beforeStageTasks": gate, "afterStageTasks": gate},
            {"name": "rest", "labelSelector": members(&[2, 3]), "maxConcurrency": 2},
        ]);
        web.apply_twin("StagedUpdateStrategy", &web.namespace, json!({"stages": stages}));
        web.roll(json!({"strategy": {"type": "External", "stagedStrategyName": web.namespace}}));
        let awaited = |which: &str| {
            let approval = || text(&web.json("status")["run"]["stages"][0]["approval"]).to_owned();
            eventually("an approval", approval, |name| name.contains(which))
        };
        awaited("-before-");
        if twin == Twin::Namespaced {
            let tenant = web.tenant();
            let status = || command(tenant.path(), &format!("status rp/{}", web.namespace)).succeeded();
            eventually("the tenant to see the key and the stages", status, |said| {
                said.contains("web:web.yaml") && said.contains("canary")
            });
        }
        assert_says(&web.command("approve").succeeded(), &["is approved: stage canary"]);
        let request = awaited("-after-");
        assert_eq!(web.tags(), ["1", "", ""]);
        assert_says(&web.command("status").succeeded(), &["canary Waiting 1/1", "rest Not started 0/2"]);
        let kind = if twin == Twin::Cluster { "clusterapprovalrequest" } else { "areq" };
        command(&web.hub.kubeconfig, &format!("approve {kind} --name {request} -n {} --timeout 1m", web.namespace))
            .succeeded();
        web.command("wait").succeeded();
        assert_eq!(web.tags(), ["1"; 3]);
        assert_says(&web.command("approve").failed(), &["is not waiting for an approval"]);
    }
}

#[test]
fn drain_empties_a_cluster_as_far_as_budgets_allow() {
    let fleet = Fleet::private(1);
    let ask = |words: &str| command(&fleet.hub.kubeconfig, words);
    let taints = || fleet.hub.get("membercluster", "member-1")["spec"]["taints"].clone();
    let [free, guarded, tolerant, fixed] = [
        json!({}),
        json!({}),
        json!({"tolerations": [{"key": "cordon-key", "operator": "Exists"}]}),
        json!({"placementType": "PickFixed", "clusterNames": ["member-1"]}),
    ]
    .map(|policy| {
        let site = Site::new(&fleet.hub, Twin::Cluster);
        let alone = json!({"group": "rbac.authorization.k8s.io", "version": "v1", "kind": "ClusterRole", "name": site.name});
        fleet.hub.apply(json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": site.name}}));
        site.place(json!({"policy": policy, "resourceSelectors": [alone]}));
        fleet.hub.wait_ready("crp", &site.name);
        site.name
    });
    let holds = |name: &str| fleet.member(1).exists("clusterrole", name);
    fleet.hub.apply(fleet_object("ClusterResourcePlacementDisruptionBudget", &guarded, json!({"minAvailable": 1})));

    let drained = ask("draincluster --cluster-name member-1");
    let outcomes = [
        format!("{free} is withdrawn"),
        format!("{guarded} stays: The disruption budget"),
        format!("{tolerant} stays: it tolerates"),
        format!("{fixed} stays:"),
    ];
    assert_says(&drained.stdout, &outcomes.each_ref().map(String::as_str));
    assert_says(&drained.failed(), &["member-1 keeps 3 placements, and stays cordoned"]);
    assert_eq!([&free, &guarded, &tolerant, &fixed].map(|name| holds(name)), [false, true, true, true]);

    fleet.hub.delete("crpdb", &guarded);
    for name in [&tolerant, &fixed] {
        fleet.hub.delete("crp", name);
        fleet.hub.wait_gone("crp", name);
    }
    assert_says(&ask("drain member-1").succeeded(), &["member-1 is drained"]);
    assert!(!holds(&guarded));
    assert_eq!(taints(), json!([{"key": "cordon-key", "value": "cordon-value", "effect": "NoSchedule"}]));

    ask("uncordoncluster --cluster-name member-1").succeeded();
    assert!(taints().is_null());
    fleet.member(1).wait_exists("clusterrole", &free);
    let mistakes = [
        ("drain member-9", "there is no MemberCluster member-9"),
        ("wait nope", "there is no ClusterResourcePlacement nope; for a ResourcePlacement, write rp/nope"),
        ("suspend nope -n default", "there is no ResourcePlacement default/nope"),
        ("approve careq nope", "there is no ClusterApprovalRequest nope; for an ApprovalRequest, write areq nope"),
        ("leave eu-1", "as eu-1=CONTEXT"),
    ];
    for (words, complaint) in mistakes {
        assert_says(&ask(words).failed(), &[complaint]);
    }
}

#[test]
fn orphans_are_purged_only_when_confirmed_and_never_against_an_annotation() {
    let fleet = Fleet::shared();
    let (site, member) = (Site::on_members(fleet, Twin::Namespaced), fleet.member(1));
    let mut pinned = config_map("pinned");
    pinned["metadata"]["annotations"] = json!({"fleetpost.dev/prune": "disabled"});
    site.hub.apply_in(&site.namespace, pinned);
    site.hub.apply_in(&site.namespace, config_map("other"));
    for adopted in ["settings", "other"] {
        member.apply_in(&site.namespace, config_map(adopted));
    }
    site.place(
        json!({"policy": only(&[1]), "resourceSelectors": [{"group": "", "version": "v1", "kind": "ConfigMap"}]}),
    );
    site.hub.wait_ready(site.kind, &site.name);
    site.hub.delete(site.kind, &site.name);

    let ask = |words: &str| command(&site.hub.kubeconfig, &format!("orphans -n {} {words}", site.namespace));
    let listed = eventually("the orphans", || ask("").succeeded(), |listed| listed.lines().count() == 4);
    assert_says(
        &listed,
        &[&format!("member-1 ConfigMap {0}/settings {0}/{0} Adopted", site.namespace), "PruneDisabled"],
    );
    let kept = || {
        ["settings", "other", "pinned"].map(|name| member.exists("configmap", &format!("{}/{name}", site.namespace)))
    };
    assert_says(&ask("--purge").failed(), &["nothing was deleted"]);
    assert_eq!(kept(), [true; 3]);
    assert_says(&ask("configmap/settings --purge --yes").succeeded(), &["Purged 1 object"]);
    assert_eq!(kept(), [false, true, true]);
    let rest = ask("--purge --yes");
    assert_says(&rest.stdout, &["cannot be purged", "Purged 1 object"]);
    assert_eq!((rest.success, kept()), (false, [false, false, true]));
    site.hub.wait("memberreport", "fleet-member-member-1/agent", |report| report["spec"]["purge"].is_null());
}

#[test]
fn what_a_lost_delivery_left_is_purged_but_not_a_namespace_that_is_in_use() {
    let fleet = Fleet::private(1);
    let (site, member) = (Site::new(&fleet.hub, Twin::Cluster), fleet.member(1));
    site.place(json!({}));
    site.hub.wait_ready("crp", &site.name);
    fleet.controller().stop();
    site.hub.delete("validatingwebhookconfiguration", "fleetpost-webhook");
    site.hub.patch("crp", &site.name, json!({"metadata": {"finalizers": null}}));
    site.hub.delete("crp", &site.name);
    fleet.controller().start();
    site.hub.apply_in(&site.namespace, config_map("wanted"));
    let selectors = json!({"resourceSelectors": [selector("ConfigMap", "wanted")]});
    site.hub.apply_in(&site.namespace, fleet_object("ResourcePlacement", "tenant", selectors));
    site.hub.wait_ready("rp", &format!("{}/tenant", site.namespace));

    let ask = |words: &str| command(&site.hub.kubeconfig, &format!("orphans {words}"));
    let purgeable = || {
        let listed: Value = serde_json::from_str(&ask("-o json").succeeded()).unwrap();
        items(&listed).iter().map(|orphan| orphan["uid"].is_string()).collect::<Vec<_>>()
    };
    eventually("the ConfigMap alone to be purgeable", purgeable, |purgeable| purgeable == &[true, false]);
    assert_says(&ask("--purge --yes").stdout, &["DeliveryGone", "Purged 1 object"]);
    assert!(site.settings(member).is_null());
    assert!(member.get("namespace", &site.namespace)["metadata"]["deletionTimestamp"].is_null());
}
