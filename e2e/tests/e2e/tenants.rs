//! A tenant with narrow rights gains none through Fleetpost, and each refusal names the right that is missing.

use fleetpost_e2e::*;

use crate::site::{Site, Twin, assert_refused, config_map, fleet_object, selector};
use crate::web::envelope_selector;

const PLACEMENT_GROUP: &str = "placement.kubernetes-fleet.io";
const RBAC: &str = "rbac.authorization.k8s.io";

/// May do anything with the placement group's objects in one namespace, and nothing else until granted it.
struct Tenant {
    site: Site<'static>,
    user: Cluster,
}

impl Tenant {
    fn new() -> Self {
        let site = Site::on_members(Fleet::shared(), Twin::Namespaced);
        let tenant = Self { user: site.hub.as_user(&site.namespace, &[]), site };
        tenant.grant(&["*"], PLACEMENT_GROUP, "*");
        tenant
    }

    fn grant(&self, verbs: &[&str], group: &str, resource: &str) {
        let Site { hub, namespace, .. } = &self.site;
        let subject = json!({"kind": "User", "name": namespace});
        grant(hub, namespace, subject, json!({"verbs": verbs, "apiGroups": [group], "resources": [resource]}));
        let asked = json!({"verb": verbs[0], "group": group, "resource": resource, "namespace": namespace});
        let review = json!({"spec": {"resourceAttributes": asked}});
        let path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
        eventually(
            "the right",
            || self.user.try_request("POST", path, &review).unwrap(),
            |r| r["status"]["allowed"] == true,
        );
    }

    #[track_caller]
    fn apply(&self, object: Value) -> Result<Applied, Refusal> {
        self.user.try_apply_in(&self.site.namespace, object)
    }

    #[track_caller]
    fn wrap(&self, name: &str, manifests: &[Value]) -> Result<Applied, Refusal> {
        self.apply(envelope(name, manifests))
    }

    /// Checks that `attempt` is refused for want of a right, and admitted once that is granted.
    #[track_caller]
    fn needs(&self, verb: &str, group: &str, resource: &str, attempt: impl Fn() -> Result<Applied, Refusal>) {
        let refusal = attempt().expect_err("a refusal");
        assert_eq!(refusal.code, 403, "{refusal:?}");
        assert_refused::<()>(Err(refusal), &[&format!("{verb:?} on {resource}"), group, &self.site.namespace]);
        self.grant(&[verb], group, resource);
        attempt().unwrap();
    }
}

fn grant(cluster: &Cluster, namespace: &str, subject: Value, rule: Value) {
    let name = unique("grant");
    cluster.apply_in(namespace, role(&name, rule));
    cluster.apply_in(namespace, binding("Role", &name, subject));
}

fn role(name: &str, rule: Value) -> Value {
    json!({"apiVersion": format!("{RBAC}/v1"), "kind": "Role", "metadata": {"name": name}, "rules": [rule]})
}

fn binding(kind: &str, role: &str, subject: Value) -> Value {
    json!({
        "apiVersion": format!("{RBAC}/v1"),
        "kind": "RoleBinding",
        "metadata": {"name": role},
        "roleRef": {"apiGroup": RBAC, "kind": kind, "name": role},
        "subjects": [subject],
    })
}

fn secret(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}})
}

fn envelope(name: &str, manifests: &[Value]) -> Value {
    let entry =
        |(key, manifest): (usize, &Value)| (key.to_string(), json!({"data": manifest, "bypassValidation": true}));
    fleet_object(
        "ResourceEnvelope",
        name,
        json!({"manifests": Value::from_iter(manifests.iter().enumerate().map(entry))}),
    )
}

fn selecting_envelope(name: &str) -> Value {
    json!({"resourceSelectors": [envelope_selector("ResourceEnvelope", name)]})
}

#[test]
fn an_envelope_needs_the_rights_for_what_it_changes() {
    let tenant = Tenant::new();
    let Site { hub, namespace, .. } = &tenant.site;
    for version in ["v1", "v1alpha1"] {
        let metadata = json!({"name": "old"});
        let api_version = format!("{PLACEMENT_GROUP}/{version}");
        let plain = json!({"apiVersion": api_version, "kind": "ResourceEnvelope", "metadata": metadata, "data": {"k": secret("s")}});
        assert_refused(tenant.apply(plain), &["key \"k\"", "\"create\" on secrets in the namespace"]);
    }
    tenant.grant(&["update"], "", "configmaps");
    tenant.needs("create", "", "configmaps", || tenant.wrap("app", &[config_map("a")]));

    // What the administrator has put beside it needs no right until it is touched.
    hub.apply_in(namespace, envelope("app", &[config_map("a"), secret("s")]));
    tenant.wrap("app", &[config_map("a"), secret("s"), config_map("b")]).unwrap();
    tenant.needs("delete", "", "secrets", || tenant.wrap("app", &[config_map("a"), config_map("b")]));
    let mut pruning = envelope("app", &[config_map("a"), config_map("b")]);
    pruning["metadata"]["annotations"] = json!({"fleetpost.dev/prune": "enabled"});
    tenant.needs("delete", "", "configmaps", || tenant.apply(pruning.clone()));

    let widget = [json!({"apiVersion": "tenant.example.com/v1", "kind": "Widget", "metadata": {"name": "w"}})];
    tenant.needs("*", "tenant.example.com", "*", || tenant.wrap("unknown", &widget));
    assert_refused(tenant.wrap("nested", &[envelope("inner", &[secret("s")])]), &["\"*\" on *.*"]);

    let forged = json!({"placement": namespace, "index": 99, "outline": ""});
    assert_refused(
        tenant.apply(fleet_object("ResourceSnapshot", "forged", forged)),
        &["only the hub writes revisions"],
    );
}

#[test]
fn a_wrapped_role_or_binding_grants_only_what_its_author_holds() {
    let tenant = Tenant::new();
    let subject = json!({"kind": "ServiceAccount", "name": "default"});
    let reader = |resource| role("reader", json!({"verbs": ["get"], "apiGroups": [""], "resources": [resource]}));
    tenant.grant(&["create", "patch"], RBAC, "roles");
    tenant.grant(&["create", "patch"], RBAC, "rolebindings");
    tenant.needs("get", "", "pods/log", || {
        tenant.wrap("own", &[reader("pods/log"), binding("Role", "reader", subject.clone())])
    });
    tenant.needs("escalate", RBAC, "roles", || tenant.wrap("wide", &[reader("secrets")]));

    assert_refused(tenant.wrap("absent", &[binding("Role", "on-members", subject.clone())]), &["\"bind\" on roles"]);
    let viewer = [binding("ClusterRole", "view", subject.clone())];
    tenant.needs("bind", RBAC, "clusterroles", || tenant.wrap("viewer", &viewer));

    let lead = Tenant::new();
    lead.site.hub.apply_in(
        &lead.site.namespace,
        binding("ClusterRole", "admin", json!({"kind": "User", "name": lead.site.namespace})),
    );
    eventually("an admin to be able to bind view", || lead.wrap("viewer", &viewer), Result::is_ok).unwrap();
    assert_refused(
        lead.wrap("root", &[binding("ClusterRole", "cluster-admin", subject)]),
        &["\"bind\" on clusterroles"],
    );
}

#[test]
fn a_secret_travels_only_for_one_who_can_read_it() {
    let tenant = Tenant::new();
    let site = &tenant.site;
    let mut filled = envelope("filled", &[secret("db")]);
    filled["spec"]["manifests"]["0"]["dataFrom"] = json!({"name": "db"});
    tenant.grant(&["create", "patch"], "", "secrets");
    assert_refused(tenant.apply(filled.clone()), &["dataFrom", "\"get\" on secrets named db"]);

    site.hub.apply_in(&site.namespace, &filled);
    let relabel = json!({"metadata": {"labels": {"selected": "yes"}}});
    let relabelled = tenant.user.try_patch("resourceenvelope", &format!("{}/filled", site.namespace), relabel);
    assert_refused(relabelled, &["\"get\" on secrets named db"]);
    assert_refused(tenant.apply(site.placement(selecting_envelope("filled"))), &["\"get\" on secrets named db"]);
    let all_secrets = site.placement(json!({"resourceSelectors": [{"group": "", "version": "v1", "kind": "Secret"}]}));
    site.hub.apply_in(&site.namespace, &all_secrets);
    tenant.user.patch("rp", &site.name, json!({"spec": {"suspend": true}}));
    let redirect = json!({"spec": {"policy": {"tolerations": [{"operator": "Exists"}]}}});
    assert_refused(tenant.user.try_patch("rp", &site.name, redirect), &["\"get\" on secrets"]);
    tenant.needs("get", "", "secrets", || tenant.apply(site.placement(selecting_envelope("filled"))));
}

#[test]
fn an_override_needs_the_rights_for_what_it_could_do() {
    let tenant = Tenant::new();
    let patch = json!({"jsonPatchOverrides": [{"op": "add", "path": "/subjects", "value": []}]});
    let tweak = |selected: &Value, rule: &Value| {
        let spec = json!({"resourceSelectors": [selected], "policy": {"overrideRules": [rule]}});
        tenant.apply(fleet_object("ResourceOverride", "tweak", spec))
    };
    let settings = selector("ConfigMap", "settings");
    tenant.needs("patch", "", "configmaps", || tweak(&settings, &patch));
    tenant.needs("delete", "", "configmaps", || tweak(&settings, &json!({"overrideType": "Delete"})));
    tenant.grant(&["patch"], RBAC, "rolebindings");
    let readers = json!({"group": RBAC, "version": "v1", "kind": "RoleBinding", "name": "readers"});
    tenant.needs("bind", RBAC, "clusterroles", || tweak(&readers, &patch));
}

#[test]
fn a_right_to_cluster_scoped_fleet_objects_is_no_right_to_their_content() {
    let hub = &Fleet::shared().hub;
    let name = unique("operator");
    hub.kubectl(&["create", "clusterrole", &name, "--verb=*", "--resource=cre,crp,cro,memberclusters,healthrules"])
        .succeeded();
    hub.kubectl(&["create", "clusterrolebinding", &name, "--clusterrole", &name, "--user", &name]).succeeded();
    let operator = hub.as_user(&name, &[]);
    eventually("the right", || operator.try_list("memberclusters", "").is_ok(), |granted| *granted);

    let mut token = secret("token");
    token["metadata"]["namespace"] = json!("kube-system");
    let spec = json!({"allowNamespaced": true, "manifests": {"k": {"data": token, "dataFrom": {"name": "fleetpost-webhook"}}}});
    let missing = [
        "\"create\" on secrets in the namespace kube-system",
        "\"get\" on secrets named fleetpost-webhook in the namespace fleet-system",
    ];
    assert_refused(operator.try_apply(fleet_object("ClusterResourceEnvelope", &name, spec)), &missing);
    let everything = json!({"resourceSelectors": [{"group": "", "version": "v1", "kind": "Namespace"}]});
    let placement = fleet_object("ClusterResourcePlacement", &name, everything);
    assert_refused(operator.try_apply(placement), &["\"get\" on secrets cluster-wide"]);
    let spec = json!({"clusterResourceSelectors": [selector("Namespace", &name)], "policy": {"overrideRules": [{"overrideType": "Delete"}]}});
    assert_refused(
        operator.try_apply(fleet_object("ClusterResourceOverride", &name, spec)),
        &["\"*\" on *.* cluster-wide"],
    );
    let spec = json!({"kind": "Secret", "ready": "true"});
    let rule =
        json!({"apiVersion": "fleetpost.dev/v1alpha1", "kind": "HealthRule", "metadata": {"name": name}, "spec": spec});
    assert_refused(operator.try_apply(rule), &["\"get\" on secrets cluster-wide"]);
    let takeover = json!({"spec": {"identity": {"kind": "User", "name": name}}});
    assert_refused(
        operator.try_patch("membercluster", "member-1", takeover),
        &["\"get\" on secrets in the namespace fleet-parts"],
    );
}

#[test]
fn the_namespaces_limits_bind_an_administrator_and_cannot_be_lifted_from_inside() {
    let fleet = Fleet::shared();
    let tenant = Tenant::new();
    let site = &tenant.site;
    let annotate = |cluster: &Cluster, key: &str, value: Value| {
        let annotations = json!({format!("fleetpost.dev/{key}"): value});
        cluster.try_patch("namespace", &site.namespace, json!({"metadata": {"annotations": annotations}}))
    };
    assert_refused(annotate(site.hub, "cluster-selector", json!("a in (b")), &["cluster-selector", "is invalid"]);
    annotate(site.hub, "cluster-selector", json!("kubernetes-fleet.io/member-name=member-2")).unwrap();
    annotate(site.hub, "service-account", json!("deployer")).unwrap();
    tenant.grant(&["*"], "*", "*");
    for key in ["cluster-selector", "service-account"] {
        assert_refused(annotate(&tenant.user, key, Value::Null), &["\"patch\" on namespaces cluster-wide"]);
    }
    let lifted = json!({"metadata": {"annotations": null}});
    let status = ["patch", "namespace", &site.namespace, "--subresource=status", "-p", &lifted.to_string()];
    assert!(tenant.user.kubectl(&status).failed().contains("on namespaces cluster-wide"));
    annotate(&tenant.user, "unrelated", json!("yes")).unwrap();

    assert_refused(site.try_place(json!({"serviceAccountName": "root"})), &["allows only deployer"]);
    let elsewhere = json!({"policy": {"placementType": "PickFixed", "clusterNames": ["member-1"]}});
    assert_refused(site.try_place(elsewhere), &["member-1 is outside"]);

    let member = fleet.member(2);
    let account = json!({"kind": "ServiceAccount", "name": "deployer"});
    member.apply_in(
        &site.namespace,
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "deployer"}}),
    );
    grant(member, &site.namespace, account, json!({"verbs": ["*"], "apiGroups": [""], "resources": ["configmaps"]}));
    site.hub.apply_in(&site.namespace, envelope("app", &[config_map("wrapped"), secret("beyond")]));
    site.place(selecting_envelope("app"));
    site.wait_picks(&["member-2"]);
    site.hub.wait("resourceenvelope", &format!("{}/app", site.namespace), |found| {
        let keys = &found["status"]["manifests"];
        keys["0"]["available"] == 1 && text(&keys["1"]["problems"][0]["message"]).contains("deployer")
    });
    assert!(!member.exists("secret", &format!("{}/beyond", site.namespace)));
}
