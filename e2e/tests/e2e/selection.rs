//! Selecting hub objects, and what happens when a selection slips.

use std::time::Instant;

use fleetpost_e2e::*;

use crate::site::{Site, TWINS, Twin, config_map, fleet_object, selector};
use crate::web::{Web, envelope, envelope_selector, only};

const COLOR: &str = "/data/color";

fn selected_kinds(placement: &Value) -> Vec<&str> {
    items(&placement["status"]["selectedResources"]).iter().map(|resource| text(&resource["kind"])).collect()
}

fn paint(site: &Site<'_>, color: &str) {
    site.hub.patch("configmap", &format!("{}/settings", site.namespace), json!({"data": {"color": color}}));
}

/// The placement, for the first member only.
fn on_first(mut changes: Value) -> Value {
    changes["policy"] = only(&[1]);
    changes
}

#[test]
fn members_follow_each_change_in_a_selected_namespace() {
    let fleet = Fleet::shared();
    let site = Site::new(&fleet.hub, Twin::Cluster);
    let extra = format!("{}/extra", site.namespace);
    site.place(json!({}));
    site.wait_values(fleet, COLOR, &["blue"; 3]);
    assert_eq!(selected_kinds(&fleet.hub.wait_ready(site.kind, &site.name)), ["Namespace", "ConfigMap"]);

    fleet.hub.apply_in(&site.namespace, config_map("extra"));
    paint(&site, "green");
    site.wait_values(fleet, COLOR, &["green"; 3]);
    fleet.members.iter().for_each(|member| drop(member.wait_exists("configmap", &extra)));
    fleet.hub.delete("configmap", &extra);
    fleet.members.iter().for_each(|member| member.wait_gone("configmap", &extra));
}

#[test]
fn a_label_adds_a_namespace_and_removes_it() {
    let fleet = Fleet::shared();
    let [kept, toggled] = [(); 2].map(|()| Site::new(&fleet.hub, Twin::Cluster));
    let label = |site: &Site<'_>, value: Value| {
        fleet.hub.patch("namespace", &site.namespace, json!({"metadata": {"labels": {"team": value}}}))
    };
    label(&kept, json!(kept.namespace));
    let by_label = json!({"group": "", "version": "v1", "kind": "Namespace", "labelSelector": {"matchLabels": {"team": kept.namespace}}});
    kept.place(on_first(json!({"resourceSelectors": [by_label]})));
    kept.wait_values(fleet, COLOR, &["blue", "", ""]);

    label(&toggled, json!(kept.namespace));
    toggled.wait_values(fleet, COLOR, &["blue", "", ""]);
    label(&toggled, Value::Null);
    toggled.wait_values(fleet, COLOR, &[""; 3]);

    label(&kept, Value::Null);
    fleet.hub.wait_reason(kept.kind, &kept.name, "Stalled", "SelectionEmpty");
    stays("the last revision", 2, || kept.settings(fleet.member(1)), |settings| !settings.is_null());
}

#[test]
fn an_invalid_selection_is_reported_and_recovers() {
    let fleet = Fleet::shared();
    let site = Site::new(&fleet.hub, Twin::Cluster);
    let own = selector("Namespace", &site.namespace);
    for (selectors, cause) in
        [(json!([selector("Namespace", "fleet-system")]), "reserved"), (json!([own, own]), "more than once")]
    {
        site.place(on_first(json!({"resourceSelectors": selectors})));
        let placement = site.wait_reason("Scheduled", "InvalidResourceSelectors");
        assert!(text(&condition(&placement, "Stalled")["message"]).contains(cause), "{placement}");
    }
    assert!(site.settings(fleet.member(1)).is_null());
    site.place(on_first(json!({})));
    site.wait_values(fleet, COLOR, &["blue", "", ""]);
}

#[test]
fn a_namespace_can_come_alone_or_with_chosen_objects() {
    let fleet = Fleet::shared();
    let site = Site::new(&fleet.hub, Twin::Cluster);
    fleet.hub.apply_in(&site.namespace, config_map("other"));
    let namespace = |name: &str, scope: &str| json!({"group": "", "version": "v1", "kind": "Namespace", "name": name, "selectionScope": scope});
    let place = |selectors: Value| site.place(on_first(json!({"resourceSelectors": selectors})));

    place(json!([namespace("no-such-namespace", "NamespaceWithResourceSelectors"), selector("ConfigMap", "settings")]));
    fleet.hub.wait_reason(site.kind, &site.name, "Stalled", "SelectedObjectMissing");
    place(json!([namespace(&site.namespace, "NamespaceOnly")]));
    assert_eq!(selected_kinds(&fleet.hub.wait_ready(site.kind, &site.name)), ["Namespace"]);
    assert!(fleet.member(1).exists("namespace", &site.namespace) && site.settings(fleet.member(1)).is_null());
    place(json!([namespace(&site.namespace, "NamespaceWithResourceSelectors"), selector("ConfigMap", "settings")]));
    assert_eq!(selected_kinds(&fleet.hub.wait_ready(site.kind, &site.name)), ["Namespace", "ConfigMap"]);
    assert!(
        !site.settings(fleet.member(1)).is_null()
            && !fleet.member(1).exists("configmap", &format!("{}/other", site.namespace))
    );
}

#[test]
fn twenty_megabytes_arrive_in_several_parts_of_one_revision() {
    let fleet = Fleet::shared();
    let site = Site::new(&fleet.hub, Twin::Cluster);
    // Base64 of random bytes, so that nothing compresses.
    let noise = |seed: u64| {
        let states = std::iter::successors(Some(seed + 1), |state| {
            Some(state.wrapping_mul(6364136223846793005).wrapping_add(1))
        });
        let alphabet = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
        states.take(1_340_000).map(|state| char::from(alphabet[(state >> 58) as usize])).collect::<String>()
    };
    for number in 0..15 {
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": format!("s{number}")}, "data": {"a": noise(number)}});
        fleet.hub.try_request("POST", &format!("/api/v1/namespaces/{}/secrets", site.namespace), &secret).unwrap();
    }
    site.place(on_first(json!({})));
    let placement = fleet.hub.wait_ready(site.kind, &site.name);
    let snapshot = fleet
        .hub
        .get("crs", &format!("{}-{}-snapshot", site.name, text(&placement["status"]["observedResourceIndex"])));
    assert!(
        items(&snapshot["spec"]["parts"]).iter().filter(|part| items(&part["secrets"]).len() > 1).count() >= 15,
        "{snapshot}"
    );
    assert!(fleet.member(1).get("secret", &format!("{}/s14", site.namespace))["data"]["a"] == noise(14));
    fleet.hub.delete(site.kind, &site.name);
    fleet.hub.delete("namespace", &site.namespace);
}

#[test]
fn history_is_capped_and_a_burst_is_coalesced() {
    for twin in TWINS {
        let web = Web::new(Fleet::shared(), twin);
        web.roll(on_first(json!({"revisionHistoryLimit": 3})));
        web.wait_tags(&["1", "", ""]);
        let start = Instant::now();
        for number in 0..30 {
            paint(&web, &number.to_string());
        }
        // On a busy machine, each pause of 300 ms rightly ends a burst.
        let most = (2 + start.elapsed().as_millis() as i64 / 300).max(19);
        web.wait_values(web.fleet, COLOR, &["29", "", ""]);
        assert!(web.revisions().last() <= Some(&most), "{:?}", web.revisions());

        web.roll(on_first(json!({"revisionHistoryLimit": 1})));
        let kept = eventually("the newest revision and the last good one", || web.revisions(), |kept| kept.len() <= 2);
        let (kind, name) =
            web.twin_of("ResourceSnapshot", &format!("{}-{}-snapshot", web.namespace, kept.last().unwrap()));
        assert_eq!(web.hub.get(&kind, &name)["metadata"]["labels"]["kubernetes-fleet.io/is-latest-snapshot"], "true");
    }
}

#[test]
fn objects_of_a_kind_installed_later_are_selected() {
    let fleet = Fleet::shared();
    let site = Site::new(&fleet.hub, Twin::Cluster);
    site.place(on_first(json!({})));
    fleet.hub.wait_ready(site.kind, &site.name);

    let group = format!("{}.example.com", site.namespace);
    let version = json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}}});
    let spec = json!({"group": group, "scope": "Namespaced", "names": {"plural": "lamps", "kind": "Lamp"}, "versions": [version]});
    for cluster in [&fleet.hub, fleet.member(1)] {
        cluster.apply(json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": format!("lamps.{group}")}, "spec": spec}));
    }
    for watts in [40, 60] {
        let lamp =
            json!({"apiVersion": format!("{group}/v1"), "kind": "Lamp", "metadata": {"name": "desk"}, "watts": watts});
        eventually(
            "the hub to serve the kind",
            || fleet.hub.try_apply_in(&site.namespace, &lamp).err(),
            Option::is_none,
        );
        let path = format!("/apis/{group}/v1/namespaces/{}/lamps/desk", site.namespace);
        eventually(
            "the lamp",
            || fleet.member(1).try_request("GET", &path, &Value::Null).ok(),
            |lamp| lamp.as_ref().is_some_and(|lamp| lamp["watts"] == watts),
        );
    }
}

#[test]
fn what_the_hub_added_stays_behind() {
    let fleet = Fleet::shared();
    let site = Site::new(&fleet.hub, Twin::Cluster);
    let ports = json!([{"name": "chosen", "port": 80, "nodePort": 30007}, {"name": "allotted", "port": 81}]);
    let metadata = json!({"name": "web", "finalizers": ["example.com/hub-only"]});
    fleet.hub.apply_in(&site.namespace, json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": {"type": "NodePort", "ports": ports}}));
    let pod = json!({"spec": {"restartPolicy": "Never", "containers": [{"name": "job", "image": "job:1"}]}});
    fleet.hub.apply_in(
        &site.namespace,
        json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "once"}, "spec": {"template": pod}}),
    );
    site.place(on_first(json!({})));
    assert_eq!(
        selected_kinds(&fleet.hub.wait_ready(site.kind, &site.name)),
        ["Namespace", "ConfigMap", "Service", "Job"]
    );

    let live = fleet.member(1).get("service", &format!("{}/web", site.namespace));
    assert_eq!((&live["spec"]["ports"][0]["nodePort"], &live["metadata"]["finalizers"]), (&json!(30007), &Value::Null));
    let sent = live["metadata"]["managedFields"][0]["fieldsV1"]["f:spec"].to_string();
    assert!(sent.matches("f:nodePort").count() == 1 && !sent.contains("f:clusterIP"), "{sent}");
}

#[test]
fn a_wrapped_secret_follows_its_hub_secret_and_outlives_it() {
    let fleet = Fleet::shared();
    let site = Site::on_members(fleet, Twin::Namespaced);
    let (source, placed, wrapper) = ["source", "placed", "e"].map(|name| format!("{}/{name}", site.namespace)).into();
    let secret = |name: &str| json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}});
    fleet.hub.apply_in(&site.namespace, secret("source"));
    let entry = json!({"data": secret("placed"), "dataFrom": {"name": "source"}});
    fleet
        .hub
        .apply_in(&site.namespace, fleet_object("ResourceEnvelope", "e", json!({"manifests": {"secret.yaml": entry}})));
    site.place(on_first(json!({"resourceSelectors": [envelope_selector("ResourceEnvelope", "e")]})));
    for value in ["b25l", "dHdv"] {
        fleet.hub.patch("secret", &source, json!({"data": {"password": value}}));
        fleet.member(1).wait("secret", &placed, |secret| secret["data"]["password"] == value);
    }

    fleet.hub.delete("secret", &source);
    let status = fleet.hub.wait_reason("resourceenvelope", &wrapper, "Stalled", "DataFromFailed");
    assert!(!status.to_string().contains("dHdv"));
    assert_eq!(fleet.member(1).get("secret", &placed)["data"]["password"], "dHdv");
}

#[test]
fn a_deleted_namespace_or_envelope_holds_until_the_named_command_is_run() {
    let fleet = Fleet::shared();
    for twin in TWINS {
        let web = Web::new(fleet, twin);
        web.roll(on_first(json!({})));
        web.wait_tags(&["1", "", ""]);
        match twin {
            Twin::Cluster => fleet.hub.delete("namespace", &web.namespace),
            Twin::Namespaced => fleet.hub.delete("resourceenvelope", &format!("{}/web", web.namespace)),
        }
        let placement = fleet.hub.wait_reason(web.kind, &web.name, "Stalled", "SelectedObjectMissing");
        if twin == Twin::Cluster {
            fleet.hub.wait_gone("namespace", &web.namespace);
        }
        web.settle_at(&["1", "", ""]);

        let (_, command) = text(&condition(&placement, "Stalled")["message"]).split_once("run: kubectl ").unwrap();
        fleet.hub.kubectl(&command.split(' ').map(|word| word.trim_matches('\'')).collect::<Vec<_>>()).succeeded();
        web.wait_tags(&[""; 3]);
    }
}

#[test]
fn a_policy_that_matches_no_cluster_holds() {
    let web = Web::new(Fleet::shared(), Twin::Cluster);
    web.roll(on_first(json!({})));
    web.wait_tags(&["1", "", ""]);
    web.roll(json!({"policy": only(&[9])}));
    web.wait_verdict("NoClusterMatches");
    web.settle_at(&["1", "", ""]);
    web.roll(json!({"policy": only(&[2])}));
    web.wait_tags(&["", "1", ""]);
}

#[test]
fn deleting_a_tenants_namespace_withdraws_and_does_not_hang() {
    let web = Web::new(Fleet::shared(), Twin::Namespaced);
    web.roll(json!({}));
    web.wait_done("1");
    web.hub.delete("namespace", &web.namespace);
    web.hub.wait_gone("namespace", &web.namespace);
    web.wait_tags(&[""; 3]);
    let label = format!("kubernetes-fleet.io/parent-CRP={}", web.namespace);
    eventually("the Deliveries to go", || web.hub.list_labelled("deliveries", "", &label), Vec::is_empty);
}

#[test]
fn an_object_that_moves_to_a_placement_which_has_not_shipped_is_kept() {
    let fleet = Fleet::shared();
    let site = Site::on_members(fleet, Twin::Namespaced);
    let place = |name: &str, data: Value, suspend: bool| {
        fleet.hub.apply_in(&site.namespace, envelope("ResourceEnvelope", name, data));
        let mut placement = site.placement(on_first(
            json!({"resourceSelectors": [envelope_selector("ResourceEnvelope", name)], "suspend": suspend}),
        ));
        placement["metadata"]["name"] = name.into();
        fleet.hub.apply_in(&site.namespace, placement);
        format!("{}/{name}", site.namespace)
    };
    let giver = place("giver", json!({"a": config_map("settings"), "b": config_map("dropped")}), false);
    fleet.hub.wait_ready("resourceenvelope", &giver);
    let moved = uid(&site.settings(fleet.member(1)));

    let taker = place("taker", json!({"a": config_map("settings")}), true);
    fleet.hub.wait_reason("rp", &taker, "Ready", "Suspended");
    place("giver", json!({"c": config_map("other")}), false);
    fleet.member(1).wait_gone("configmap", &format!("{}/dropped", site.namespace));
    place("taker", json!({"a": config_map("settings")}), false);
    fleet.hub.wait_ready("resourceenvelope", &taker);
    assert_eq!(uid(&site.settings(fleet.member(1))), moved);
}

#[test]
fn a_deleted_part_is_stored_again_and_unused_parts_are_collected() {
    let fleet = Fleet::shared();
    let site = Site::on_members(fleet, Twin::Namespaced);
    site.place(on_first(json!({})));
    fleet.hub.wait_ready(site.kind, &site.name);
    let label = format!("kubernetes-fleet.io/parent-CRP={}", site.namespace);
    let part = || {
        format!(
            "fleet-parts/{}",
            text(&fleet.hub.list_labelled("deliveries", "", &label)[0]["spec"]["parts"][0]["secrets"][0])
        )
    };
    let lost = part();
    fleet.hub.delete("secret", &lost);
    let restored = eventually("another part", part, |part| *part != lost);
    assert_eq!(fleet.hub.get("secret", &restored)["immutable"], true);
    fleet.hub.delete(site.kind, &site.name);
    fleet.hub.wait_gone("secret", &restored);
}
