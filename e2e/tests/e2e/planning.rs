//! `plan` and `render`: each prediction is followed by the change, and compared with what happens.

use std::collections::{BTreeMap, BTreeSet};

use fleetpost_e2e::*;

use crate::packing::on_hub;
use crate::site::{Site, TWINS, Twin, config_map, fleet_object, selector};
use crate::web::{detailed_envelope, envelope_selector};

/// A cluster, an action and an object's name.
type Outcome = BTreeSet<(String, String, String)>;

fn stream(objects: &[Value]) -> String {
    objects.iter().map(|object| format!("---\n{object}\n")).collect()
}

#[track_caller]
pub fn plan(site: &Site, flag: &str, objects: &[Value]) -> Value {
    let output = on_hub(site.hub, &["plan", flag, "-", "-n", &site.namespace, "-o", "json"], &stream(objects));
    assert_eq!(output.code, Some(1), "{output:?}");
    let plan = yaml(&output.stdout);
    // The fleet is shared, so there may be others.
    let own = items(&plan["placements"]).iter().find(|found| found["placement"]["name"] == site.namespace);
    own.cloned().unwrap_or_default()
}

fn predicted(outlook: &Value) -> Outcome {
    let mut outcome = Outcome::new();
    for group in items(&outlook["groups"]) {
        for change in items(&group["changes"]).iter().filter(|change| change["object"]["kind"] == "ConfigMap") {
            let line = |cluster| {
                (text(cluster).into(), text(&change["action"]).into(), text(&change["object"]["name"]).into())
            };
            outcome.extend(items(&group["clusters"]).iter().map(line));
        }
    }
    outcome
}

fn config_maps(site: &Site) -> BTreeMap<(String, String), Value> {
    let mut all = BTreeMap::new();
    for member in &Fleet::shared().members {
        for found in member
            .list("configmap", &site.namespace)
            .iter()
            .filter(|found| found["metadata"]["name"] != "kube-root-ca.crt")
        {
            all.insert((member.name.clone(), text(&found["metadata"]["name"]).to_owned()), found["data"].clone());
        }
    }
    all
}

/// Plans the change, makes it with `act`, and waits until the members' ConfigMaps have changed exactly as predicted.
#[track_caller]
fn comes_true(site: &Site, flag: &str, objects: &[Value], act: impl Fn(&str), changes: usize) -> Value {
    let (before, outlook) = (config_maps(site), plan(site, flag, objects));
    let mut expected = predicted(&outlook);
    expected.retain(|(_, action, _)| action != "keep");
    assert_eq!(expected.len(), changes, "{outlook:#}");
    act(&stream(objects));
    let happened = || {
        let after = config_maps(site);
        let change = |key: &(String, String)| {
            let action = match (before.get(key), after.get(key)) {
                (None, _) => "create",
                (_, None) => "delete",
                (old, new) => Some("update").filter(|_| old != new)?,
            };
            Some((key.0.clone(), action.to_owned(), key.1.clone()))
        };
        before.keys().chain(after.keys()).filter_map(change).collect::<Outcome>()
    };
    eventually("the plan to come true", happened, |happened| *happened == expected);
    outlook
}

fn kubectl<'a>(site: &'a Site, args: &'a [&'a str]) -> impl Fn(&str) + 'a {
    move |input| {
        drop(site.hub.kubectl_with_input(&[args, &["-n", &site.namespace, "-f", "-"]].concat(), input).succeeded())
    }
}

fn on(clusters: &[&str]) -> Value {
    json!({"policy": {"placementType": "PickFixed", "clusterNames": clusters}})
}

#[test]
fn a_plan_predicts_what_then_happens() {
    for (twin, args) in TWINS.into_iter().zip([&["apply"][..], &["apply", "--server-side", "--field-manager=gitops"]]) {
        let site = Site::on_members(Fleet::shared(), twin);
        let placement = |clusters: &[&str]| {
            let mut placement = site.placement(on(clusters));
            if twin == Twin::Namespaced {
                placement["spec"]["resourceSelectors"] =
                    json!([selector("ConfigMap", "settings"), envelope_selector("ResourceEnvelope", "e")]);
            }
            placement
        };
        let mut kept = config_map("kept");
        kept["metadata"]["annotations"]["fleetpost.dev/prune"] = json!("disabled");
        let first =
            [detailed_envelope("e", &[config_map("a"), config_map("b"), kept]), placement(&["member-1", "member-2"])];
        let outlook = comes_true(&site, "-f", &first, kubectl(&site, args), 8);
        assert_eq!(outlook["gains"], json!(["member-1", "member-2"]));
        site.hub.wait_ready(site.kind, &site.name);
        let again = on_hub(site.hub, &["plan", "-f", "-", "-n", &site.namespace], &stream(&first));
        assert_eq!(again.succeeded(), "No changes.\n");

        let rule = json!({
            "clusterSelector": {"clusterSelectorTerms": []},
            "jsonPatchOverrides": [{"op": "replace", "path": "/data/color", "value": "${MEMBER-CLUSTER-NAME}"}],
        });
        let spec = json!({"resourceSelectors": [selector("ConfigMap", "a")], "policy": {"overrideRules": [rule]}});
        let second = [
            detailed_envelope("e", &[config_map("a")]),
            fleet_object("ResourceOverride", "o", spec),
            placement(&["member-1", "member-3"]),
        ];
        let rendered =
            on_hub(site.hub, &["render", "--cluster", "member-3", "-f", "-", "-n", &site.namespace], &stream(&second));
        let outlook = comes_true(&site, "-f", &second, kubectl(&site, args), 7);
        assert_eq!((&outlook["gains"], &outlook["loses"]), (&json!(["member-3"]), &json!(["member-2"])));
        assert!(outlook.to_string().contains(r"-  color: blue\n+  color: member-1\n"), "{outlook:#}");
        let rendered = documents(&rendered.stdout);
        let own = rendered.iter().filter(|object| object["metadata"]["namespace"] == site.namespace);
        let own: Vec<_> =
            own.map(|object| (text(&object["metadata"]["name"]), text(&object["data"]["color"]))).collect();
        assert_eq!(own, [("a", "member-3"), ("settings", "blue")]);
        eventually(
            "the override",
            || config_maps(&site),
            |all| all[&("member-3".into(), "a".into())]["color"] == "member-3",
        );

        site.hub.wait_ready(site.kind, &site.name);
        comes_true(&site, "--delete", &second[2..], kubectl(&site, &["delete"]), 4);
    }
}

#[test]
fn a_plan_predicts_each_hold() {
    let site = Site::on_members(Fleet::shared(), Twin::Namespaced);
    let needing = |labels: Value| {
        let required = json!({"clusterSelectorTerms": [{"labelSelector": {"matchLabels": labels}}]});
        json!({"policy": {"affinity": {"clusterAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}}})
    };
    let nothing = json!({"version": "v1", "kind": "ConfigMap", "labelSelector": {"matchLabels": {"no": "such"}}});
    let slips = [
        ("-f", "apply", site.placement(needing(json!({"no": "such"}))), "NoClusterMatches"),
        ("-f", "apply", site.placement(json!({"resourceSelectors": [nothing]})), "SelectionEmpty"),
        ("--delete", "delete", config_map("settings"), "SelectedObjectMissing"),
    ];
    for (flag, verb, object, reason) in slips {
        kubectl(&site, &["apply"])(&stream(&[site.placement(json!({}))]));
        site.hub.wait_ready(site.kind, &site.name);
        let outlook = comes_true(&site, flag, &[object], kubectl(&site, &[verb]), 0);
        assert_eq!((&outlook["hold"]["reason"], &outlook["loses"]), (&json!(reason), &json!([])));
        let stalled = site.hub.wait_reason(site.kind, &site.name, "Stalled", reason);
        assert!(stalled["status"]["conditions"].to_string().contains(text(&outlook["hold"]["message"])));
    }
}

#[test]
fn a_move_or_an_abandonment_is_not_planned_as_a_deletion() {
    let site = Site::on_members(Fleet::shared(), Twin::Namespaced);
    let mut other = site.placement(on(&["member-1"]));
    other["metadata"]["name"] = json!("other");
    site.hub.apply_in(&site.namespace, other);
    site.hub.wait_ready(site.kind, &format!("{}/other", site.namespace));
    let actions = |policy| {
        let placement = site.place(json!({"strategy": {"deleteStrategy": {"propagationPolicy": policy}}}));
        site.hub.wait_ready(site.kind, &site.name);
        predicted(&plan(&site, "--delete", &[placement])).into_iter().map(|(_, action, _)| action).collect::<Vec<_>>()
    };
    assert_eq!(actions("Abandon"), ["keep"; 3]);
    assert_eq!(actions("Delete"), ["keep", "delete", "delete"]);
    comes_true(&site, "--delete", &[site.placement(json!({}))], kubectl(&site, &["delete"]), 2);
}

#[test]
fn a_plan_stores_nothing_and_shows_no_secret() {
    let site = Site::on_members(Fleet::shared(), Twin::Namespaced);
    let packed = |password: &str| {
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "login"}, "stringData": {"password": password}});
        crate::packing::piped(&["pack", "-", "--tenant", "-n", &site.namespace, "--name", "app"], &secret.to_string())
            .succeeded()
    };
    site.hub.apply(packed("old-value"));
    site.hub.wait_ready(site.kind, &format!("{}/app", site.namespace));
    let source = format!("{0}/app.{0}.login", site.namespace);
    let before = site.hub.get("secret", &source);
    let render = ["render", "app", "--cluster", "member-1", "-n", &site.namespace];
    for args in [&["plan"][..], &["plan", "-o", "wide"], &["plan", "-o", "markdown"], &["plan", "-o", "yaml"], &render]
    {
        let output = on_hub(site.hub, &[args, &["-f", "-"]].concat(), &packed("new-value"));
        assert!(output.stdout.contains(if args == render { "***" } else { "*** (after)" }), "{output:?}");
        assert!(["-value", "b2xk", "bmV3"].iter().all(|value| !output.stdout.contains(value)), "{output:?}");
    }
    assert_eq!(site.hub.get("secret", &source), before);
    assert!(on_hub(site.hub, &[&render[..], &["--show-secrets"]].concat(), "").succeeded().contains("b2xkLXZhbHVl"));
}

#[test]
fn a_plan_covers_a_namespace_that_the_hub_does_not_have_yet() {
    let (hub, namespace) = (&Fleet::shared().hub, unique("fresh"));
    let site = Site { hub, twin: Twin::Cluster, kind: "ClusterResourcePlacement", name: namespace.clone(), namespace };
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": site.namespace}});
    let mut objects = [namespace, config_map("a"), site.placement(json!({}))];
    objects[1]["dta"] = json!({});
    let refused = on_hub(hub, &["plan", "-f", "-", "-n", &site.namespace], &stream(&objects));
    assert!(refused.code == Some(2) && refused.stderr.contains("stdin:4: error: ConfigMap a: "), "{refused:?}");
    objects[1] = config_map("a");
    comes_true(&site, "-f", &objects, kubectl(&site, &["apply"]), 3);
}
