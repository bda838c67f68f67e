//! Envelopes reach members, and each key succeeds or fails by itself.

use fleetpost_e2e::*;

use crate::parcel::*;
use crate::site::{Site, Twin, config_map, selector};
use crate::web::{envelope, envelope_selector, workload};

fn failures(placement: &Value) -> Vec<String> {
    let failed = items(&placement["status"]["placementStatuses"]).iter().flat_map(|it| items(&it["failedPlacements"]));
    failed.map(|it| format!("{} {}", text(&it["envelope"]["key"]), text(&it["condition"]["reason"]))).collect()
}

#[test]
fn both_envelope_kinds_arrive_halt_on_a_refusal_recover_and_leave() {
    let fleet = Fleet::shared();
    let site = Site::new(&fleet.hub, Twin::Cluster);
    let publish = |scope: &str| {
        let quota = object("v1", "ResourceQuota", "quota", json!({"spec": {"hard": {"pods": "5"}, "scopes": [scope]}}));
        let keys = json!({"quota": quota, "web": workload("Deployment", "1")});
        fleet.hub.apply_in(&site.namespace, envelope("ResourceEnvelope", "app", keys));
    };
    publish("NotTerminating");
    let role = object("rbac.authorization.k8s.io/v1", "ClusterRole", &site.name, json!({}));
    fleet.hub.apply(envelope("ClusterResourceEnvelope", &site.name, json!({"role": role})));
    let selectors = [selector("Namespace", &site.name), envelope_selector("ClusterResourceEnvelope", &site.name)];
    site.place(json!({"resourceSelectors": selectors, "strategy": {"rollingUpdate": {"maxUnavailable": 1}}}));
    let at = |name: &str| format!("{}/{name}", site.namespace);
    let placed = [("resourcequota", at("quota")), ("deployment", at("web")), ("clusterrole", site.name.clone())];

    let placement = fleet.hub.wait_ready(site.kind, &site.name);
    let selected = items(&placement["status"]["selectedResources"]).iter().map(|it| text(&it["kind"]));
    let mut selected: Vec<_> = selected.collect();
    selected.sort_unstable();
    assert_eq!(selected, ["ClusterResourceEnvelope", "ConfigMap", "Namespace", "ResourceEnvelope"]);
    for (kind, name) in &placed {
        assert!(fleet.members.iter().all(|member| member.exists(kind, name)) && !fleet.hub.exists(kind, name));
    }
    assert_eq!(fleet.member(3).get("deployment", &at("web"))["status"]["availableReplicas"], 1);

    publish("Terminating");
    let halted =
        fleet.hub.wait(site.kind, &site.name, |placement| failures(placement) == ["quota ManifestApplyFailed"]);
    assert_eq!(halted["status"]["clusters"]["updated"], 1);
    publish("NotTerminating");
    fleet.hub.wait_ready("resourceenvelope", &at("app"));

    fleet.hub.delete(site.kind, &site.name);
    for member in &fleet.members {
        placed.iter().for_each(|(kind, name)| member.wait_gone(kind, name));
        let is_going = |namespace: &Value| namespace.is_null() || namespace["status"]["phase"] == "Terminating";
        eventually("the Namespace to go", || member.get("namespace", &site.namespace), is_going);
    }
    fleet.hub.wait_gone(site.kind, &site.name);
}

#[test]
fn a_tenant_places_only_its_envelope_and_only_in_its_namespace() {
    let fleet = Fleet::shared();
    let (member, owner) = (fleet.member(1), Site::new(&fleet.hub, Twin::Cluster));
    let namespace = &owner.namespace;
    let name = format!("{namespace}/{namespace}");
    let tenant =
        Site { twin: Twin::Namespaced, kind: "ResourcePlacement", name, namespace: namespace.clone(), ..owner };
    let keys = json!({
        "good": config_map("wrapped"),
        "role": object("rbac.authorization.k8s.io/v1", "ClusterRole", namespace, json!({})),
        "elsewhere": with(config_map(namespace), json!({"metadata": {"namespace": "default"}})),
    });
    fleet.hub.apply_in(namespace, envelope("ResourceEnvelope", "app", keys));
    owner.place(json!({"resourceSelectors": [with(selector("Namespace", namespace), json!({"selectionScope": "NamespaceOnly"}))]}));
    fleet.hub.wait_ready(owner.kind, &owner.name);
    let policy = json!({"placementType": "PickFixed", "clusterNames": ["member-1"]});
    tenant.place(json!({"resourceSelectors": [envelope_selector("ResourceEnvelope", "app")], "policy": policy}));

    fleet.hub.wait(tenant.kind, &tenant.name, |it| failures(it) == ["elsewhere ScopeMismatch", "role ScopeMismatch"]);
    let wrapped = format!("{namespace}/wrapped");
    member.wait_exists("configmap", &wrapped);
    assert!(tenant.settings(member).is_null());
    assert!(!member.exists("clusterrole", namespace) && !member.exists("configmap", &format!("default/{namespace}")));

    fleet.hub.delete(tenant.kind, &tenant.name);
    member.wait_gone("configmap", &wrapped);
    assert_eq!(member.get("namespace", namespace)["status"]["phase"], "Active");
}

#[test]
fn a_bad_key_fails_alone_deletes_nothing_and_recovers() {
    let parcel = Parcel::new(Fleet::shared());
    let map = |name: &str| settings(name, json!({"a": "1"}));
    let names = ["unknown", "nameless", "generated", "homeless", "refused", "twin", "wave", "renamed"];
    let good: Value = names.iter().map(|name| (name.to_string(), map(name))).collect();
    parcel.deliver(with(good.clone(), json!({"dropped": object("v1", "Secret", "dropped", json!({}))})));
    let uids = || names.map(|name| parcel.live("configmap", name)["metadata"]["uid"].clone());
    let before = uids();

    parcel.send(json!({
        "unknown": with(map("other-1"), json!({"kind": "ConfigMop"})),
        "nameless": with(map(""), json!({"metadata": {"name": null}})),
        "generated": with(map(""), json!({"metadata": {"name": null, "generateName": "a-"}})),
        "homeless": with(map("other-2"), json!({"metadata": {"namespace": ""}})),
        "refused": with(map("other-3"), json!({"colour": "red"})),
        "twin": map("twin"),
        "other-twin": settings("twin", json!({"a": "2"})),
        "wave": annotated(map("wave"), "wave", "soon"),
        "new-key": with(map("renamed"), json!({"apiVersion": "v7"})),
        "sibling": with(map("sibling"), json!({"metadata": {"generateName": "a-"}})),
    }));
    let expected = [
        ("unknown", "DecodingErred", "ConfigMop"),
        ("nameless", "DecodingErred", "metadata.name"),
        ("generated", "FoundGenerateName", "set metadata.name"),
        ("homeless", "ScopeMismatch", "metadata.namespace is missing"),
        ("refused", "ManifestApplyFailed", "colour"),
        ("twin", "Duplicated", "\"other-twin\""),
        ("other-twin", "Duplicated", "\"twin\""),
        ("wave", "InvalidAnnotation", "an integer"),
        ("new-key", "DecodingErred", "try v1"),
    ];
    for (key, reason, words) in expected {
        parcel.wait_key(key, "Failed", reason, words);
    }
    parcel.wait_available("sibling");
    parcel.member.wait_gone("secret", &parcel.at("dropped"));
    stays("what the bad keys delivered", 1, uids, |now| *now == before);
    assert_eq!(parcel.live("configmap", "twin")["data"]["a"], "1");
    let envelope = parcel
        .hub
        .wait("clusterresourceenvelope", &parcel.name, |it| it["status"]["manifests"]["refused"]["failed"] == 1);
    assert!(!is_true(&envelope, "Ready"));

    parcel.update(good);
    assert_eq!(uids(), before);
}

#[test]
fn a_crd_and_its_resource_arrive_together_in_either_scope() {
    let parcel = Parcel::new(Fleet::shared());
    let (local, global) = (Widgets::new(), Widgets::new());
    parcel.deliver(json!({
        "a": local.widget("w"),
        "b": global.widget("w"),
        "c": local.definition("widgets", "Namespaced", false),
        "d": global.definition("widgets", "Cluster", false),
    }));
    assert!(parcel.member.exists(&local.kind(), &parcel.at("w")) && parcel.member.exists(&global.kind(), "w"));
    let events = parcel.hub.list("events", "");
    let is_alarm = |event: &&Value| event["involvedObject"]["name"] == parcel.name && event["type"] == "Warning";
    assert_eq!(events.iter().find(is_alarm), None);
    parcel.withdraw();
    assert!(!parcel.member.exists("crd", &local.kind()) && !parcel.member.exists("crd", &global.kind()));
    assert!(!parcel.member.exists("namespace", &parcel.namespace));
}

#[test]
fn a_kind_works_as_soon_as_it_is_served_with_whatever_plural_and_scope() {
    let (parcel, widgets) = (Parcel::new(Fleet::shared()), Widgets::new());
    parcel.send(json!({"w": widgets.widget("w")}));
    parcel.place(json!({}));
    parcel.wait_key("w", "Failed", "DecodingErred", "does not serve");
    parcel.member.apply(widgets.definition("widgets", "Namespaced", false));
    parcel.wait_available("w");

    parcel.member.delete("crd", &widgets.kind());
    parcel.member.wait_gone("crd", &widgets.kind());
    parcel.member.apply(widgets.definition("gadgets", "Cluster", false));
    parcel.wait_entry("w", |entry| entry["state"] == "Available" && entry["resource"]["namespace"].is_null());
    assert!(parcel.member.exists(&format!("gadgets.{}", widgets.group), "w"));
}

#[test]
fn a_refusal_is_retried_until_its_cause_goes_and_quotes_no_secret() {
    let parcel = Parcel::into_existing(Fleet::shared());
    let rule = parcel.forbid("CREATE", "!has(object.data) || !('a' in object.data)");
    let secret = |name, rest| object("v1", "Secret", name, rest);
    let keys = json!({"map": settings("map", json!({"a": "plain"})), "secret": secret("s", json!({"stringData": {"a": "hunter2"}}))});
    parcel.send(with(keys, json!({"typo": secret("t", json!({"data": {"b": 271828}}))})));
    parcel.place(json!({}));
    parcel.wait_key("map", "Failed", "ManifestApplyFailed", "house rules forbid plain");
    parcel.wait_key("secret", "Failed", "ManifestApplyFailed", "");
    parcel.wait_key("typo", "Failed", "ManifestApplyFailed", "not a string");
    let status = parcel.delivery()["status"]["objects"].to_string();
    assert!(["hunter2", "aHVudGVyMg", "271828"].iter().all(|value| !status.contains(value)), "{status}");

    parcel.member.delete("validatingadmissionpolicybinding", &rule);
    parcel.wait_available("map");
    parcel.wait_available("secret");
}

#[test]
fn a_webhook_comes_after_what_it_guards_and_is_waited_for() {
    let parcel = Parcel::new(Fleet::shared());
    let hook = json!({
        "name": "guard.example.com",
        "clientConfig": {"service": {"namespace": parcel.namespace, "name": "absent"}, "caBundle": "Cg=="},
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": parcel.namespace}},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["secrets"]}],
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
    });
    let api = "admissionregistration.k8s.io/v1";
    let configuration = object(api, "ValidatingWebhookConfiguration", &parcel.name, json!({"webhooks": [hook]}));
    let secret = |name: &str| object("v1", "Secret", name, json!({}));
    let keys = json!({"a-hook": configuration, "first": secret("first")});
    parcel.deliver(keys.clone());
    let probe = || parcel.member.try_apply_in(&parcel.namespace, secret(&unique("probe"))).is_err();
    eventually("the webhook to be in force", probe, |is_refused| *is_refused);

    parcel.send(with(keys, json!({"second": secret("second")})));
    parcel.wait_key("second", "Pending", "ApplyPending", "failed calling webhook");
    let hold = json!([{"op": "add", "path": "/metadata/annotations", "value": {"fleetpost.dev/hold": "true"}},
                      {"op": "replace", "path": "/webhooks/0/failurePolicy", "value": "Ignore"}]);
    parcel.member.patch("validatingwebhookconfiguration", &parcel.name, hold);
    parcel.wait_available("second");
}

#[test]
fn objects_beyond_the_size_of_an_annotation_or_of_a_part_arrive_whole() {
    let fleet = Fleet::shared();
    let site = Site::new(&fleet.hub, Twin::Cluster);
    let noise: String = (0..100_000).map(|_| unique("")).collect();
    let publish = |name: &str, text: &str| fleet.hub.apply_in(&site.namespace, settings(name, json!({"text": text})));
    let names = ["one", "two", "three"];
    names.iter().for_each(|name| drop(publish(name, &format!("{name}{noise}"))));
    site.place(json!({"policy": {"placementType": "PickFixed", "clusterNames": ["member-1"]}}));
    for name in names {
        let live = fleet.member(1).wait_exists("configmap", &format!("{}/{name}", site.namespace));
        assert!(live["data"]["text"] == format!("{name}{noise}") && live["metadata"]["annotations"].is_null());
    }
    publish("one", "small");
    fleet.member(1).wait("configmap", &format!("{}/one", site.namespace), |live| live["data"]["text"] == "small");
    fleet.hub.delete(site.kind, &site.name);
}

#[test]
fn a_name_with_characters_of_a_url_stays_a_name() {
    let parcel = Parcel::into_existing(Fleet::shared());
    let name = "read all?dryRun=All#x";
    parcel.deliver(json!({"role": object("rbac.authorization.k8s.io/v1", "Role", name, json!({}))}));
    assert_eq!(parcel.member.list("role", &parcel.namespace)[0]["metadata"]["name"], name);
    parcel.withdraw();
    assert_eq!(parcel.member.list("role", &parcel.namespace), [] as [Value; 0]);
}

#[test]
fn a_placement_acts_as_its_service_account_to_the_end() {
    let parcel = Parcel::into_existing(Fleet::shared());
    let grant = |verbs: &[&str]| {
        let (api, rules) =
            ("rbac.authorization.k8s.io/v1", json!([{"apiGroups": [""], "resources": ["configmaps"], "verbs": verbs}]));
        parcel.preexisting("e2e", object(api, "Role", "deployer", json!({"rules": rules})));
        let subjects = json!([{"kind": "ServiceAccount", "namespace": "fleet-system", "name": parcel.name}]);
        let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "deployer"});
        parcel
            .preexisting("e2e", object(api, "RoleBinding", "deployer", json!({"subjects": subjects, "roleRef": role})));
    };
    grant(&["get", "create", "patch"]);
    parcel.send(json!({"map": settings("map", json!({"a": "1"})), "secret": object("v1", "Secret", "s", json!({}))}));
    parcel.place(json!({"serviceAccountName": parcel.name}));
    parcel.wait_available("map");
    parcel.wait_key(
        "secret",
        "Failed",
        "ManifestApplyFailed",
        &format!("system:serviceaccount:fleet-system:{}", parcel.name),
    );
    assert!(parcel.live("secret", "s").is_null());

    parcel.hub.delete("crp", &parcel.name);
    assert!(parcel.wait_leftover("map", "DeletionBlocked").contains("cannot delete"));
    assert!(!parcel.live("configmap", "map").is_null());
    grant(&["delete"]);
    parcel.wait_withdrawn();
    assert!(parcel.live("configmap", "map").is_null());
}
