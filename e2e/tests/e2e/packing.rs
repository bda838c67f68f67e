//! `pack`, `unpack` and `validate`.

use std::process::Command;

use fleetpost_e2e::*;
use fleetpost_sandbox::binaries;

/// Runs `fleetpost` with `input` on its standard input.
pub fn piped(args: &[&str], input: &str) -> Output {
    run(Command::new(fleetpost_binary()).args(args), input)
}

/// As [`piped`], against a hub.
pub fn on_hub(hub: &Cluster, args: &[&str], input: &str) -> Output {
    piped(&[args, &["--kubeconfig", hub.kubeconfig.to_str().unwrap()]].concat(), input)
}

fn chart(name: &str, tag: &str) -> String {
    let mut helm = Command::new(binaries::locate("helm").unwrap());
    run(helm.args(["template", name, "e2e/charts/addon", "--include-crds", "--set", &format!("tag={tag}")]), "")
        .succeeded()
}

#[test]
fn a_packed_chart_gives_a_member_what_applying_it_would() {
    let (fleet, name) = (Fleet::shared(), unique("addon"));
    let (hub, member, direct) = (&fleet.hub, fleet.member(1), fleet.member(2));
    let release = |tag| {
        let only = "kubernetes-fleet.io/member-name=member-1";
        let packed =
            piped(&["pack", "-", "--name", &name, "-n", &name, "--cluster-selector", only], &chart(&name, tag));
        assert_eq!(packed.stderr.matches("is left out").count(), 2, "{}", packed.stderr);
        assert!(!packed.stdout.contains("correct-horse"));
        assert!(piped(&["validate", "-"], &packed.stdout).succeeded().contains("0 errors, 0 warnings"));
        hub.kubectl_with_input(&["apply", "--server-side", "-f", "-"], &packed.stdout).succeeded();
        packed.stdout
    };
    let mark = fleet.mark(member);
    let packed = release("1");
    hub.wait_ready("crp", &name);
    assert!(!hub.exists("namespace", &name));
    assert!(hub.exists("secret", &format!("fleet-system/{name}.{name}.login")));
    let writes = fleet.writes(member, mark);
    let first = |object: &str| {
        writes
            .iter()
            .position(|write| write.user == AGENT_USER && write.namespace == name && write.name == object)
            .unwrap()
    };
    assert!(first("migrate") < first("addon") && first("addon") < first("announce"));
    assert!(!member.exists("job", &format!("{name}/check")) && !member.exists("job", &format!("{name}/clean")));

    // kubectl reads the chart's own text. It has no waves, and stops at a kind whose CRD is not yet served.
    direct.apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}));
    let config = std::fs::read_to_string(&direct.kubeconfig).unwrap();
    let mut config = yaml(&config);
    config["contexts"][0]["context"]["namespace"] = json!(name);
    let file = direct.kubeconfig.with_extension(&name);
    std::fs::write(&file, config.to_string()).unwrap();
    let (direct, rendered) = (Cluster::connect("direct", &file), chart(&name, "1"));
    eventually(
        "kubectl to apply the chart",
        || direct.kubectl_with_input(&["apply", "--server-side", "-f", "-"], &rendered),
        |output| output.success,
    );
    let objects = [
        ("deployment", format!("{name}/addon"), "spec"),
        ("secret", format!("{name}/login"), "data"),
        ("configmap", format!("kube-system/{name}"), "data"),
        ("configmap", format!("{name}-records/records"), "kind"),
        ("gauges.addon.example.com", name.clone(), "spec"),
    ];
    for (kind, object, field) in objects {
        let placed = &member.get(kind, &object)[field];
        assert!(!placed.is_null(), "{kind} {object}");
        assert_eq!(*placed, direct.get(kind, &object)[field], "{kind} {object}");
    }

    let unpacked = piped(&["unpack", "-"], &packed).succeeded();
    let repacked = piped(&["pack", "-", "--name", &name], &unpacked).succeeded();
    assert_eq!(documents(&repacked).split_last().unwrap().1, documents(&packed).split_last().unwrap().1);

    let hook = member.get("job", &format!("{name}/migrate"));
    release("2");
    member.wait("job", &format!("{name}/migrate"), |job| uid(job) != uid(&hook));
    member.wait("deployment", &format!("{name}/addon"), |addon| {
        addon["spec"]["template"]["spec"]["containers"][0]["image"] == "addon:2"
    });
}

#[test]
fn a_tenants_pack_stays_in_its_namespace() {
    let fleet = Fleet::shared();
    let namespace = fleet.hub.namespace("tenant");
    fleet.member(1).apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}}));
    let secret = "{apiVersion: v1, kind: Secret, metadata: {name: login}, stringData: {password: a}}";
    let packed = piped(&["pack", "-", "--name", "app", "--tenant", "-n", &namespace], secret).succeeded();
    assert!(documents(&packed).iter().all(|object| object["metadata"]["namespace"] == namespace));
    fleet.hub.kubectl_with_input(&["apply", "-f", "-"], &packed).succeeded();
    assert_eq!(fleet.member(1).wait_exists("secret", &format!("{namespace}/login"))["data"]["password"], "YQ==");
}

#[test]
fn a_pack_with_a_fault_prints_nothing() {
    let input = "{apiVersion: v1, kind: Namespace, metadata: {name: a}}\n---\n{apiVersion: v1, kind: Secret, metadata: {name: a}}";
    let output = piped(&["pack", "-", "--name", "app"], input);
    assert_eq!((output.code, &*output.stdout), (Some(2), ""));
    assert!(output.stderr.contains("stdin:3: Secret a: it names no namespace"), "{}", output.stderr);
    assert!(fleetpost(&["pack", "e2e/charts/addon", "--name", "app"]).failed().contains("helm template"));
}

#[test]
fn a_dry_run_finds_what_only_the_hub_knows_and_stores_nothing() {
    let (hub, name) = (&Fleet::shared().hub, unique("checked"));
    let input = format!(
        "{{apiVersion: v1, kind: Namespace, metadata: {{name: {name}}}}}
---
{{apiVersion: v1, kind: ConfigMap, metadata: {{name: a, namespace: {name}}}}}
---
apiVersion: placement.kubernetes-fleet.io/v1
kind: ClusterResourcePlacement
metadata: {{name: {name}}}
spec:
  resourceSelectors: [{{group: example.com, version: v1, kind: Unheard}}]"
    );
    piped(&["validate", "-"], &input).succeeded();
    let output = on_hub(hub, &["validate", "-", "--server", "-o", "json"], &input);
    let findings = yaml(&output.stdout);
    let found: Vec<_> =
        items(&findings).iter().map(|finding| (finding["line"].as_u64(), text(&finding["severity"]))).collect();
    assert_eq!((output.code, found), (Some(1), vec![(Some(3), "warning"), (Some(5), "error")]), "{findings}");
    assert!(text(&findings[1]["message"]).contains("is not served"));
    assert!(!hub.exists("namespace", &name));
}

#[test]
fn the_demo_is_valid() {
    assert!(fleetpost(&["validate", "examples/demo"]).succeeded().contains("0 errors"));
}

#[test]
fn kubectl_runs_and_completes_the_plugin() {
    let folder = fleetpost_binary().with_file_name(unique("plugins"));
    std::fs::create_dir(&folder).unwrap();
    for name in ["kubectl-fleet", "kubectl_complete-fleet"] {
        std::os::unix::fs::symlink(fleetpost_binary(), folder.join(name)).unwrap();
    }
    let kubectl = |args: &[&str]| {
        run(Command::new(binaries::locate("kubectl").unwrap()).args(args).env("PATH", &folder), "").stdout
    };
    let answers = [
        &["fleet", "plan", "--help"][..],
        &["__complete", "fleet", "unp"],
        &["__complete", "fleet", "plan", "-o", "m"],
    ]
    .map(kubectl);
    std::fs::remove_dir_all(&folder).unwrap();
    assert!(answers[0].contains("Usage: kubectl fleet plan"), "{answers:?}");
    assert_eq!(answers[1..], ["unpack\n:4\n", "markdown\n:4\n"]);
    assert!(fleetpost(&["completion", "zsh"]).succeeded().contains("--cluster-selector"));
}
