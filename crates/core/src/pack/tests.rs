use super::*;
use crate::yaml;

fn options(namespace: Option<&str>, tenant: bool) -> Options {
    Options { name: "app".into(), namespace: namespace.map(str::to_owned), tenant, clusters: None }
}

fn documents(objects: &[Value]) -> Vec<Document> {
    yaml::read("in.yaml", yaml::write_all(objects).as_bytes()).unwrap()
}

fn object(api_version: &str, kind: &str, name: &str, more: Value) -> Value {
    let mut object = json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}});
    json_patch::merge(&mut object, &more);
    object
}

fn config_map(name: &str, more: Value) -> Value {
    object("v1", "ConfigMap", name, more)
}

fn packed(objects: &[Value], options: &Options) -> Outcome {
    let outcome = pack(documents(objects), options);
    assert_eq!(outcome.faults, [""; 0]);
    outcome
}

/// Each key, with the name of its envelope and its manifest.
fn keys(outcome: &Outcome) -> BTreeMap<&str, (&str, &Value)> {
    let mut keys = BTreeMap::new();
    for object in &outcome.objects {
        for (key, entry) in object["spec"]["manifests"].as_object().into_iter().flatten() {
            keys.insert(key.as_str(), (object["metadata"]["name"].as_str().unwrap(), &entry["data"]));
        }
    }
    keys
}

#[test]
fn scope_comes_from_built_in_kinds_and_the_crds_in_the_input() {
    let spec = json!({"spec": {"group": "example.com", "scope": "Cluster", "names": {"kind": "Zone"}}});
    let elsewhere = json!({"metadata": {"namespace": "other"}});
    let input = [
        config_map("a", json!({})),
        config_map("a", elsewhere.clone()),
        object("rbac.authorization.k8s.io/v1", "ClusterRole", "system:a", elsewhere),
        object("example.com/v1", "Zone", "a", json!({})),
        object("example.com/v1", "Widget", "a", json!({})),
        object("apiextensions.k8s.io/v1", "CustomResourceDefinition", "zones.example.com", spec),
    ];
    let outcome = packed(&input, &options(Some("web"), false));
    let namespaces: Vec<_> =
        keys(&outcome).into_iter().map(|(key, (_, found))| (key, found["metadata"]["namespace"].as_str())).collect();
    let expected = [
        ("clusterrole_system:a", None),
        ("configmap_other_a", Some("other")),
        ("configmap_web_a", Some("web")),
        ("customresourcedefinition_zones.example.com", None),
        ("namespace_web", None),
        ("widget.example.com_web_a", Some("web")),
        ("zone.example.com_a", None),
    ];
    assert_eq!(namespaces, expected);
    assert!(matches!(&outcome.notices[..], [kind, lacking] if kind.contains("Widget") && lacking.contains("other")));
    assert!(outcome.objects.iter().all(|object| object["kind"].as_str().unwrap().starts_with("ClusterResource")));
    assert!(!keys(&packed(&input[..1], &options(Some("kube-system"), false))).contains_key("namespace_kube-system"));
}

#[test]
fn what_cannot_be_packed_is_named_with_its_place() {
    let (bare, tenant) = (options(None, false), options(Some("web"), true));
    let secret = |more| object("v1", "Secret", "a", more);
    let cases = [
        (vec![], &bare, "no object"),
        (vec![config_map("a", json!({}))], &bare, "in.yaml:2: ConfigMap a: it names no namespace"),
        (vec![json!({"replicas": 1})], &bare, "in.yaml:2: apiVersion is missing"),
        (vec![json!([1])], &bare, "not a map"),
        (vec![config_map("a", json!({})), config_map("a", json!({"data": {}}))], &tenant, "also at in.yaml:2"),
        (vec![config_map("a", json!({"metadata": {"namespace": "other"}}))], &tenant, "confined to web"),
        (vec![object("v1", "Node", "a", json!({}))], &tenant, "cluster-scoped"),
        (vec![secret(json!({"data": {"pw": "hunter2!"}}))], &tenant, "not base64"),
        (vec![secret(json!({"stringData": {"pw": 1}}))], &tenant, "quotes"),
        (vec![config_map("a", json!({"data": {"a": "x".repeat(1500 << 10)}}))], &tenant, "an envelope holds"),
    ];
    for (input, options, words) in cases {
        let faults = pack(documents(&input), options).faults;
        assert!(
            matches!(&faults[..], [fault] if fault.contains(words) && !fault.contains("hunter2")),
            "{words}: {faults:?}"
        );
    }
}

#[test]
fn secret_values_are_only_in_hub_secrets_and_come_back_on_unpacking() {
    let exported = json!({"annotations": {LAST_APPLIED: "b2xk"}, "uid": "1"});
    let more = json!({"metadata": exported, "data": {"a": "b2xk", "b": "b2xk"}, "stringData": {"b": "new"}});
    let long = "a.".repeat(126) + "a";
    for (tenant, home) in [(false, SYSTEM_NAMESPACE), (true, "web")] {
        let outcome = packed(&[object("v1", "Secret", &long, more.clone())], &options(Some("web"), tenant));
        let (secret, rest) = outcome.objects.split_first().unwrap();
        assert_eq!(secret["metadata"]["namespace"], home);
        crate::labels::check_dns_subdomain(secret["metadata"]["name"].as_str().unwrap()).unwrap();
        assert!(["b2xk", "new", "bmV3"].iter().all(|value| !yaml::write_all(rest).contains(value)));
        let unpacked = unpack(&documents(&outcome.objects));
        assert_eq!(unpacked.objects.last().unwrap()["data"], json!({"a": "b2xk", "b": "bmV3"}));
        assert_eq!(packed(&unpacked.objects, &options(Some("web"), tenant)).objects, outcome.objects);
        assert!(unpack(&documents(rest)).faults[0].contains("is not in the input"));
    }
}

#[test]
fn helm_hooks_become_waves_in_their_order() {
    let annotated = |name, annotations| config_map(name, json!({"metadata": {"annotations": annotations}}));
    let hook =
        |name, hook: &str, weight: &str| annotated(name, json!({"helm.sh/hook": hook, "helm.sh/hook-weight": weight}));
    let input = [
        hook("a", "pre-install, pre-upgrade", "-5"),
        hook("b", "pre-delete,pre-install", "1500"),
        annotated("c", json!({"helm.sh/resource-policy": "keep"})),
        hook("d", "post-install", "-1500"),
        annotated("e", json!({"helm.sh/hook": "post-install", "fleetpost.dev/wave": "7"})),
        hook("f", "test", "0"),
        hook("g", "pre-rollback,post-delete", "0"),
    ];
    let outcome = packed(&input, &options(Some("web"), false));
    let directives = keys(&outcome).into_values().map(|(_, manifest)| {
        let found = manifest::check_structure(&Item { manifest: manifest.clone(), ..Item::default() }).unwrap();
        (found.wave, found.recreate, found.prune.is_some())
    });
    let (hook, namespace) = (|wave| (wave, true, false), (-4000, false, false));
    assert_eq!(
        directives.collect::<Vec<_>>(),
        [hook(-2005), hook(-500), (0, false, true), hook(500), hook(7), namespace]
    );
    assert_eq!(outcome.notices.iter().filter(|notice| notice.contains("is left out")).count(), 2);
}

#[test]
fn a_key_never_moves_between_envelopes_that_both_stay() {
    let input: Vec<_> = (0..260)
        .map(|n| config_map(&format!("c{n}"), json!({"data": {"a": "x".repeat(n % 40 / 39 * 90_000)}})))
        .collect();
    let options = options(Some("default"), false);
    let packs: Vec<_> = (20..=260).step_by(60).map(|count| packed(&input[..count], &options)).collect();
    for pair in packs.windows(2) {
        let (old, new) = (keys(&pair[0]), keys(&pair[1]));
        let has = |keys: &BTreeMap<_, (&str, _)>, name| keys.values().any(|(envelope, _)| *envelope == name);
        for (key, (from, _)) in &old {
            assert!(*from == new[key].0 || !has(&new, *from) && !has(&old, new[key].0), "{key}");
        }
    }
    let (placement, envelopes) = packs[4].objects.split_last().unwrap();
    assert_eq!(keys(&packs[4]).len(), 260);
    for (envelope, selector) in envelopes.iter().zip(placement["spec"]["resourceSelectors"].as_array().unwrap()) {
        assert_eq!(envelope["metadata"]["name"], selector["name"]);
        assert!(
            envelope["spec"]["manifests"].as_object().unwrap().len() <= 50 && envelope.to_string().len() < 256 << 10
        );
    }
    assert_eq!(packed(&input.into_iter().rev().collect::<Vec<_>>(), &options).objects, packs[4].objects);
}

#[test]
fn a_null_field_of_an_envelope_counts_as_absent_on_unpacking() {
    let manifest = config_map("a", json!({}));
    let mut envelope = object("placement.kubernetes-fleet.io/v1", "ResourceEnvelope", "e", json!({}));
    envelope["data"] = Value::Null;
    envelope["spec"] = json!({"manifests": {"k": {"data": manifest, "bypassValidation": null}}});
    let unpacked = unpack(&documents(&[envelope]));
    assert_eq!((unpacked.faults, unpacked.objects), (vec![], vec![manifest]));
}
