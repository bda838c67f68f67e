//! What is deleted from a member, in what order, and everything that is not.

use fleetpost_e2e::*;

use crate::parcel::*;
use crate::web::workload;

fn maps(names: &[&str]) -> Value {
    names.iter().map(|name| (*name, settings(name, json!({"a": "1"})))).collect()
}

fn with_grace(seconds: u32) -> Value {
    json!({"strategy": {"deleteStrategy": {"graceSeconds": seconds}}})
}

#[test]
fn a_new_key_or_version_is_the_same_object_and_a_new_name_is_not() {
    let (parcel, widgets) = (Parcel::new(Fleet::shared()), Widgets::new());
    let crd = json!({"crd": widgets.definition("widgets", "Cluster", false)});
    parcel.deliver(with(crd.clone(), json!({"a": widgets.widget("w"), "map": settings("old", json!({}))})));
    let uids = || {
        [(widgets.kind(), "w"), ("namespace".into(), &parcel.namespace)]
            .map(|(kind, name)| uid(&parcel.member.get(&kind, name)))
    };
    let before = uids();
    let moved = json!({"apiVersion": format!("{}/v2", widgets.group), "metadata": {"namespace": "default"}});
    parcel.update(with(crd, json!({"z": with(widgets.widget("w"), moved), "map": settings("new", json!({}))})));
    parcel.member.wait_gone("configmap", &parcel.at("old"));
    stays("the UIDs", 1, uids, |now| *now == before);
}

#[test]
fn nothing_leaks_from_edits_in_quick_succession() {
    let parcel = Parcel::into_existing(Fleet::shared());
    parcel.send(maps(&["0"]));
    parcel.place(json!({}));
    for round in 1..=4 {
        parcel.member.wait_exists("configmap", &parcel.at(&(round - 1).to_string()));
        parcel.send(maps(&[&round.to_string()]));
    }
    parcel.withdraw();
    assert_eq!(parcel.member.list_labelled("configmap", &parcel.namespace, "fleetpost.dev/placed"), [] as [Value; 0]);
}

#[test]
fn a_move_between_placements_keeps_the_uid_even_if_the_receiver_has_not_shipped() {
    let giver = Parcel::into_existing(Fleet::shared());
    let (taker, suspended) = (giver.sibling(), giver.sibling());
    giver.send(maps(&["moved", "awaited", "stays"]));
    giver.place(with_grace(600));
    giver.wait_ready();
    let uids = || ["moved", "awaited"].map(|name| uid(&giver.live("configmap", name)));
    let before = uids();
    giver.update(maps(&["awaited", "stays"]));
    taker.deliver(maps(&["moved"]));
    suspended.send(maps(&["awaited"]));
    suspended.place(json!({"suspend": true}));
    eventually("the hub to announce it", || suspended.delivery(), |delivery| delivery["spec"]["upcoming"].is_object());

    giver.place(with_grace(0));
    eventually("the new grace", || giver.delivery(), |delivery| delivery["spec"]["policy"]["graceSeconds"] == 0);
    giver.hub.delete("crp", &giver.name);
    giver.member.wait_gone("configmap", &giver.at("stays"));
    giver.wait_leftover("awaited", "WantedSoon");
    suspended.place(json!({}));
    giver.wait_withdrawn();
    assert_eq!(uids(), before);
    taker.withdraw();
    assert!(giver.live("configmap", "moved").is_null());
}

#[test]
fn a_placement_made_again_within_the_grace_period_takes_everything_back() {
    let parcel = Parcel::into_existing(Fleet::shared());
    parcel.send(maps(&["map"]));
    parcel.place(with_grace(600));
    parcel.wait_ready();
    let before = uid(&parcel.live("configmap", "map"));
    parcel.hub.delete("crp", &parcel.name);
    parcel.hub.wait_gone("crp", &parcel.name);
    parcel.place(json!({}));
    let is_old = |delivery: &Value| {
        delivery["spec"]["placement"]["name"] == parcel.name && delivery["spec"]["state"] == "Withdraw"
    };
    eventually("the old Delivery to finish", || parcel.hub.list("deliveries", DELIVERIES).iter().any(is_old), |is| !is);
    assert_eq!(uid(&parcel.live("configmap", "map")), before);
    parcel.withdraw();
    assert!(parcel.live("configmap", "map").is_null());
}

#[test]
fn data_and_what_we_did_not_create_are_kept_and_reported() {
    let (parcel, widgets) = (Parcel::into_existing(Fleet::shared()), Widgets::new());
    parcel.preexisting("e2e", settings("adopted", json!({})));
    parcel.preexisting("e2e", settings("forced", json!({})));
    parcel.send(with(
        maps(&["adopted", "plain", "held"]),
        json!({
            "home": object("v1", "Namespace", &parcel.namespace, json!({})),
            "data": claim("data"),
            "scratch": annotated(claim("scratch"), "prune", "enabled"),
            "forced": annotated(settings("forced", json!({})), "prune", "enabled"),
            "precious": annotated(settings("precious", json!({})), "prune", "disabled"),
            "crd": widgets.definition("widgets", "Namespaced", false),
            "widget": widgets.widget("ours"),
        }),
    ));
    parcel.place(json!({}));
    parcel.wait_available("widget");
    parcel.member.apply(widgets.widget("theirs"));
    parcel.edit("configmap", "held", annotated(json!({}), "hold", "true"));
    let labels = &parcel.live("configmap", "plain")["metadata"]["labels"];
    parcel.preexisting("operator", with(settings("child", json!({})), json!({"metadata": {"labels": labels}})));

    parcel.withdraw();
    let kept = [("adopted", "Adopted"), ("data", "HoldsData"), ("precious", "PruneDisabled"), ("held", "Held")];
    for (name, reason) in kept.into_iter().chain([(&*parcel.namespace, "Adopted")]) {
        parcel.wait_leftover(name, reason);
    }
    assert!(parcel.wait_leftover(&widgets.kind(), "HoldsOtherObjects").contains("default/theirs"));
    let names = |kind| {
        Vec::from_iter(
            parcel.member.list(kind, &parcel.namespace).iter().map(|it| text(&it["metadata"]["name"]).to_owned()),
        )
    };
    assert_eq!(names("configmap"), ["adopted", "child", "held", "kube-root-ca.crt", "precious"]);
    assert_eq!(names("pvc"), ["data"]);

    parcel.member.delete("configmap", &parcel.at("precious"));
    parcel.edit("configmap", "adopted", json!({"metadata": {"labels": null}}));
    eventually(
        "both to be forgotten",
        || ["precious", "adopted"].map(|name| parcel.leftover(name)),
        |left| left.iter().all(Value::is_null),
    );
}

#[test]
fn a_namespace_stays_while_it_holds_anything_wanted_or_foreign() {
    let parcel = Parcel::new(Fleet::shared());
    parcel.deliver(maps(&["map"]));
    parcel.hub.patch("clusterresourceenvelope", &parcel.name, json!({"data": {"namespace": null}}));
    assert!(parcel.wait_leftover(&parcel.namespace, "HoldsPlacedObjects").contains("map"));
    let theirs = parcel.preexisting("e2e", object("v1", "Secret", "theirs", json!({})));
    parcel.withdraw();
    assert!(parcel.wait_leftover(&parcel.namespace, "HoldsOtherObjects").contains("Secret"));
    assert_eq!(parcel.live("secret", "theirs"), theirs);
    assert!(parcel.live("configmap", "map").is_null());
}

#[test]
fn abandoning_leaves_everything_and_forgets_it() {
    let parcel = Parcel::new(Fleet::shared());
    parcel.send(maps(&["map"]));
    parcel.place(json!({"strategy": {"deleteStrategy": {"propagationPolicy": "Abandon"}}}));
    parcel.wait_ready();
    parcel.withdraw();
    parcel.hub.wait_gone("crp", &parcel.name);
    parcel.hub.wait_reason("cre", &parcel.name, "Ready", "NotPlaced");
    parcel.edit("configmap", "map", json!({"data": {"a": "mine"}}));
    let state = || (parcel.live("configmap", "map")["data"]["a"].clone(), parcel.leftover("map"));
    stays("the object, as someone else's", 1, state, |(value, leftover)| value == "mine" && leftover.is_null());
    parcel.deliver(maps(&["map"]));
    parcel.withdraw();
    parcel.wait_leftover("map", "Adopted");
}

#[test]
fn a_controller_outlives_its_resources_and_what_blocks_is_reported() {
    let (parcel, widgets) = (Parcel::into_existing(Fleet::shared()), Widgets::new());
    let crd = widgets.definition("widgets", "Namespaced", false);
    parcel.deliver(with(
        maps(&["map"]),
        json!({"crd": crd, "widget": widgets.widget("w"), "web": workload("Deployment", "1")}),
    ));
    parcel.edit(&widgets.kind(), "w", json!({"metadata": {"finalizers": ["example.com/cleanup"]}}));
    let rule = parcel.forbid("DELETE", "false");

    parcel.hub.delete("crp", &parcel.name);
    assert!(parcel.wait_leftover("w", "DeletionBlocked").contains("example.com/cleanup"));
    assert!(!parcel.live("deployment", "web").is_null());
    parcel.edit(&widgets.kind(), "w", json!({"metadata": {"finalizers": null}}));
    parcel.member.wait_gone("deployment", &parcel.at("web"));
    assert!(parcel.wait_leftover("map", "DeletionBlocked").contains("house rules"));
    assert!(parcel.member.exists("crd", &widgets.kind()) && parcel.delivery()["status"]["finished"].is_null());

    parcel.member.delete("validatingadmissionpolicybinding", &rule);
    parcel.wait_withdrawn();
    assert!(!parcel.member.exists("crd", &widgets.kind()));
}

/// With the hub's controllers stopped, this test plays a hub that has gone wrong.
#[test]
fn only_an_explicit_later_order_deletes() {
    let fleet = Fleet::private(1);
    let [unreadable, bystander, vanished, restored, replaced] = [(); 5].map(|()| Parcel::into_existing(&fleet));
    for parcel in [&unreadable, &bystander, &vanished, &restored, &replaced] {
        parcel.deliver(maps(&["map"]));
    }
    let old = restored.delivery();
    restored.update(maps(&["map", "newer"]));
    fleet.controller().stop();
    let order = |parcel: &Parcel, spec: Value| {
        let name = format!("{DELIVERIES}/{}", text(&parcel.delivery()["metadata"]["name"]));
        fleet.hub.patch("deliveries", &name, json!({"spec": spec}));
        name
    };

    let parts = unreadable.delivery()["spec"]["parts"].take();
    let name = order(&unreadable, json!({"sequence": 50, "parts": [with(parts[0].clone(), json!({"digest": "0"}))]}));
    fleet.hub.wait("deliveries", &name, |delivery| text(&delivery["status"]["error"]).contains("digest"));
    order(&bystander, json!({"sequence": 50, "state": "Withdraw"}));
    let blocked = |delivery: &Value| text(&delivery["status"]["leftovers"][0]["message"]).contains("unreadable");
    eventually("the withdrawal to wait", || bystander.delivery(), blocked);
    assert!(!bystander.live("configmap", "map").is_null());
    order(&unreadable, json!({"sequence": 51, "parts": parts}));
    bystander.member.wait_gone("configmap", &bystander.at("map"));

    fleet.hub.delete("deliveries", &order(&vanished, json!({})));
    fleet.agent(1).stop();
    order(&restored, old["spec"].clone());
    replaced.member.delete("configmap", &replaced.at("map"));
    replaced.preexisting("e2e", settings("map", json!({})));
    order(&replaced, json!({"sequence": 50, "state": "Withdraw"}));
    fleet.agent(1).start();
    eventually("the withdrawal to finish", || replaced.delivery(), |delivery| delivery["status"]["finished"] == true);
    order(&restored, json!({"sequence": 50, "state": "Withdraw"}));
    restored.member.wait_gone("configmap", &restored.at("map"));
    let reasons = || {
        let report = fleet.hub.get("memberreports", &format!("{DELIVERIES}/agent"));
        let mut reasons: Vec<_> =
            items(&report["status"]["leftovers"]).iter().map(|it| text(&it["reason"]).to_owned()).collect();
        reasons.sort();
        reasons
    };
    eventually("both leftovers", reasons, |reasons| reasons == &["DeliveryGone", "HubRestored"]);

    fleet.kill_api_server(&fleet.hub);
    unreadable.member.delete("configmap", &unreadable.at("map"));
    unreadable.wait_data("map", json!({"a": "1"}));
    let survivors = [(&vanished, "map"), (&restored, "newer"), (&replaced, "map")];
    stays(
        "the objects",
        2,
        || survivors.map(|(parcel, name)| parcel.live("configmap", name)),
        |all| !all.iter().any(Value::is_null),
    );
}

#[test]
fn a_broken_aggregated_api_fails_only_its_own_kinds_and_keeps_namespaces() {
    let fleet = Fleet::private(1);
    let (parcel, widgets) = (Parcel::new(&fleet), Widgets::new());
    let service = json!({"namespace": "default", "name": "absent"});
    let spec = json!({"group": widgets.group, "version": "v1", "service": service, "insecureSkipTLSVerify": true,
                      "groupPriorityMinimum": 100, "versionPriority": 100});
    let name = format!("v1.{}", widgets.group);
    parcel.member.apply(object("apiregistration.k8s.io/v1", "APIService", &name, json!({"spec": spec})));
    parcel.member.wait("apiservices", &name, |api| condition(api, "Available")["status"] == "False");
    let leaving = Parcel::new(&fleet);
    leaving.deliver(maps(&["map"]));
    leaving.hub.delete("crp", &leaving.name);

    parcel.send(with(maps(&["map"]), json!({"widget": widgets.widget("w")})));
    parcel.place(json!({}));
    parcel.wait_available("map");
    parcel.wait_key("widget", "Failed", "DecodingErred", "discovery of");
    leaving.wait_withdrawn();
    assert!(leaving.wait_leftover(&leaving.namespace, "CannotBeListed").contains(&widgets.group));
    assert!(leaving.live("configmap", "map").is_null());
}
