use super::*;

fn frozen(namespace: Option<&str>, kind: &str, name: &str, rules: Value) -> Frozen {
    let field = if namespace.is_some() { "resourceSelectors" } else { "clusterResourceSelectors" };
    let spec = json!({field: [{"version": "v1", "kind": kind, "name": name}], "policy": {"overrideRules": rules}});
    Frozen { name: Name::new(namespace, "o"), index: 0, spec: serde_json::from_value(spec).unwrap() }
}

fn rule(op: &str, path: &str, value: Value) -> Value {
    json!({"clusterSelector": {}, "jsonPatchOverrides": [{"op": op, "path": path, "value": value}]})
}

fn secret(reach: Reach, namespace: Option<&str>) -> Item {
    let metadata = json!({"name": "s", "namespace": namespace});
    let manifest = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": {"pw": "hunter2"}});
    Item { reach, manifest, ..Item::default() }
}

fn cluster(name: &str, env: &str) -> Cluster {
    Cluster { name: name.into(), labels: [("env".into(), env.into())].into(), ..Cluster::default() }
}

fn render(rules: Value) -> Result<Option<Value>, String> {
    let overrides = [frozen(Some("app"), "Secret", "s", rules)];
    let rendered = apply(&overrides, &secret(Reach::Namespace("app".into()), None), &cluster("eu-1", "prod"));
    rendered.map(|item| item.map(|item| item.manifest["data"].clone())).map_err(|error| error.message)
}

#[test]
fn an_override_is_only_for_the_placement_that_it_names() {
    let placements =
        [Name::new(None, "p"), Name::new(Some("app"), "p"), Name::new(Some("other"), "p"), Name::new(None, "q")];
    let cases = [
        (None, Value::Null, [true, true, true, true]),
        (None, json!({"name": "p"}), [true, false, false, false]),
        (None, json!({"name": "p", "scope": "Namespaced"}), [false; 4]),
        (Some("app"), Value::Null, [true, true, false, true]),
        (Some("app"), json!({"name": "p"}), [true, false, false, false]),
        (Some("app"), json!({"name": "p", "scope": "Namespaced"}), [false, true, false, false]),
    ];
    for (namespace, named, expected) in cases {
        let spec = json!({"placement": named, "policy": {"overrideRules": []}});
        let source = serde_json::from_value(json!({"metadata": {"namespace": namespace}, "spec": spec})).unwrap();
        assert_eq!(placements.each_ref().map(|placement| is_for(&source, placement)), expected, "{spec}");
    }
}

#[test]
fn a_tenants_override_reaches_only_what_comes_from_its_namespace() {
    let items = [
        secret(Reach::Namespace("app".into()), None),
        secret(Reach::Namespace("other".into()), Some("app")),
        secret(Reach::Anywhere, Some("app")),
        secret(Reach::Cluster, Some("app")),
    ];
    let cases = [
        (Some("app"), "Secret", "s", [true, false, false, false]),
        (Some("app"), "Namespace", "app", [false; 4]),
        (None, "Namespace", "app", [true, false, true, false]),
        (None, "Secret", "s", [false, false, true, true]),
    ];
    for (namespace, kind, name, expected) in cases {
        let frozen = frozen(namespace, kind, name, json!([]));
        assert_eq!(items.each_ref().map(|item| selects(&frozen, item)), expected, "{frozen:?}");
    }
}

#[test]
fn rules_run_in_order_with_variables_filled_in() {
    let value = json!({"${MEMBER-CLUSTER-NAME}": ["${MEMBER-CLUSTER-LABEL-KEY-env}-${HOME}", 1]});
    let no_cluster = json!({"overrideType": "Delete"});
    let rules = json!([rule("replace", "/data", value), no_cluster, rule("remove", "/data/eu-1/1", Value::Null)]);
    assert_eq!(render(rules), Ok(Some(json!({"eu-1": ["prod-${HOME}"]}))));
    assert_eq!(
        render(json!([{"clusterSelector": {}, "overrideType": "Delete"}, rule("add", "/a/b", json!(1))])),
        Ok(None)
    );
}

#[test]
fn a_failure_names_its_cause_and_no_value() {
    let cases = [
        (
            rule("replace", "/data/absent", json!("hunter2")),
            "cannot replace /data/absent in Secret s: the path does not",
        ),
        (rule("add", "/data/pw/x", json!("hunter2")), "no map or list at /data/pw"),
        (rule("add", "/data/x", json!("hunter2${MEMBER-CLUSTER-LABEL-KEY-zone}")), "has no label zone"),
        (rule("add", "/data/x", json!("${MEMBER-CLUSTER-LABEL-KEY-env hunter2}")), "closing brace"),
        (rule("add", "/metadata/namespace", json!("kube-system")), "only labels and annotations"),
    ];
    for (rule, cause) in cases {
        let message = render(json!([rule])).unwrap_err();
        assert!(message.contains(cause) && !message.contains("hunter2"), "{message}");
    }
}

#[test]
fn the_namespaced_override_has_the_last_word() {
    let mut overrides = [
        frozen(Some("app"), "Secret", "s", json!([rule("add", "/type", json!("tenant"))])),
        frozen(None, "Namespace", "app", json!([rule("add", "/type", json!("administrator"))])),
    ];
    sort(&mut overrides);
    let rendered = apply(&overrides, &secret(Reach::Namespace("app".into()), None), &cluster("a", "prod"));
    assert_eq!(rendered.unwrap().unwrap().manifest["type"], "tenant");
}

#[test]
fn clusters_share_a_signature_when_they_render_alike() {
    let clusters = [cluster("a", "prod"), cluster("b", "prod"), cluster("c", "dev")];
    let alike = |rule: Value| {
        let [a, b, c] = clusters.each_ref().map(|cluster| signature(&[frozen(None, "X", "x", json!([rule]))], cluster));
        (a == b, a == c)
    };
    let in_prod = json!({"clusterSelectorTerms": [{"labelSelector": {"matchLabels": {"env": "prod"}}}]});
    assert_eq!(alike(rule("add", "/x", json!(1))), (true, true));
    assert_eq!(alike(json!({"clusterSelector": in_prod, "overrideType": "Delete"})), (true, false));
    assert_eq!(alike(rule("add", "/x", json!([{"k": "${MEMBER-CLUSTER-LABEL-KEY-env}"}]))), (true, false));
    assert_eq!(alike(rule("add", "/x", json!({"${MEMBER-CLUSTER-NAME}": 1}))), (false, false));
}
