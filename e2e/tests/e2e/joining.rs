//! `fleetpost join` and `fleetpost leave`, and the agent's credential.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::mpsc;
use std::thread;

use fleetpost_e2e::*;

use crate::console::assert_says;
use crate::replica::{Replica, administer, file, path, read_json, secret_entry};
use crate::site::{Site, Twin};

pub const FIRST: &str = "fleetpost-hub-credential";
pub const RENEWED: &str = "fleetpost-hub-credential-renewed";

/// The hub, as the holder of a member's first credential.
fn hub_as(fleet: &Fleet, member: &Cluster) -> Cluster {
    Cluster::connect("hub", &file(fleet, secret_entry(member, FIRST, "kubeconfig")))
}

fn code(cluster: &Cluster, method: &str, path: &str) -> u16 {
    let body = if method == "GET" { Value::Null } else { json!({}) };
    cluster.try_request(method, path, &body).map_or_else(|refusal| refusal.code, |_| 200)
}

fn deliveries(name: &str) -> String {
    format!("/apis/fleetpost.dev/v1alpha1/namespaces/fleet-member-{name}/deliveries")
}

#[test]
fn members_join_with_credentials_of_their_own_and_leave_with_or_without_their_workloads() {
    let fleet = Fleet::stopped(2);
    fleet.controller().start();
    let (hub, one, two) = (&fleet.hub, fleet.member(1), fleet.member(2));
    let agents = [one, two].map(|member| Replica::agent(&fleet, member, &[], &[]));
    eventually("a hint", || agents[0].get("/readyz"), |answer| answer.contains("run `fleetpost join`"));

    let said =
        administer(&fleet, &["join", "member-1", "eu=member-2", "--label=env=prod", "--image=mine:1"]).succeeded();
    assert!(said.contains("member-1 joined") && said.contains("eu joined"), "{said}");
    assert_eq!(hub.get("membercluster", "eu")["metadata"]["labels"]["env"], "prod");
    eventually("a renewed token", || secret_entry(one, RENEWED, "token"), |token| !token.is_empty());
    assert!(!secret_entry(one, FIRST, "kubeconfig").contains(&secret_entry(one, RENEWED, "token")));
    agents[0].wait_metric("fleetpost_credential_expiry_timestamp_seconds", |expiry| expiry > 0.0);

    // A repeat adds nothing, and keeps the image.
    let objects =
        || ["serviceaccount", "role", "rolebinding", "secret"].map(|kind| hub.list(kind, "fleet-member-member-1"));
    let before = objects();
    administer(&fleet, &["join", "member-1"]).succeeded();
    assert_eq!(objects(), before);
    let agent = one.get("deployment", "fleet-system/fleetpost-agent");
    assert_eq!(agent["spec"]["template"]["spec"]["containers"][0]["image"], "mine:1");
    assert_says(&administer(&fleet, &["join", "twin=member-1"]).failed(), &["already joined as member-1"]);
    assert_says(&administer(&fleet, &["leave", "eu=member-1"]).failed(), &["is another cluster"]);
    assert!(!hub.exists("membercluster", "twin") && hub.exists("membercluster", "eu"));

    let everywhere = Site::new(hub, Twin::Cluster);
    everywhere.place(json!({}));
    let fixed = Site::new(hub, Twin::Cluster);
    fixed.place(json!({"policy": {"placementType": "PickFixed", "clusterNames": ["eu"]}}));
    [&everywhere, &fixed].iter().for_each(|site| drop(hub.wait_ready(site.kind, &site.name)));
    assert_reaches_nothing_of(&hub_as(&fleet, one), hub, "eu");

    // The way back from a credential that no longer works.
    let lapsed = hub_as(&fleet, one);
    hub.delete("serviceaccount", "fleet-member-member-1/fleetpost-member");
    eventually("the credential to lapse", || code(&lapsed, "GET", &deliveries("member-1")), |code| *code == 401);
    let renewed = secret_entry(one, RENEWED, "token");
    let manifests = administer(&fleet, &["join", "member-1", "--print", "--credential-only"]).succeeded();
    one.kubectl_with_input(&["apply", "--filename=-"], &manifests).succeeded();
    hub.patch("configmap", &format!("{}/settings", everywhere.namespace), "data: {color: green}");
    everywhere.wait_values(&fleet, "/data/color", &["green", "green"]);
    eventually("the new credential to be renewed", || secret_entry(one, RENEWED, "token"), |token| *token != renewed);

    // Neither being named by a placement nor its being suspended keeps a member from being emptied.
    hub.patch(fixed.kind, &fixed.name, "spec: {suspend: true}");
    assert_says(&administer(&fleet, &["leave", "eu=member-2", "--withdraw"]).succeeded(), &["eu left"]);
    assert!(everywhere.settings(two).is_null() && fixed.settings(two).is_null());
    assert!(!two.exists("deployment", "fleet-system/fleetpost-agent") && !two.exists("clusterrole", "fleetpost-agent"));
    assert!(!two.exists("secret", &format!("fleet-system/{FIRST}")) && !hub.exists("membercluster", "eu"));
    assert_says(&administer(&fleet, &["leave", "eu=member-2"]).succeeded(), &["eu is not a member"]);

    // A rebuilt cluster takes over a name only when told to, and its predecessor keeps what it has.
    let (kept, replaced) = (uid(&everywhere.settings(one)), hub_as(&fleet, one));
    assert_says(&administer(&fleet, &["join", "member-1=member-2"]).failed(), &["--replace"]);
    administer(&fleet, &["join", "member-1=member-2", "--replace", "--no-wait"]).succeeded();
    eventually("the renamed agent to exit", || agents[1].process.exit_status(), Option::is_some);
    agents[1].process.start().unwrap();
    everywhere.wait_values(&fleet, "/data/color", &["green", "green"]);
    eventually(
        "the old credential to be revoked",
        || code(&replaced, "GET", &deliveries("member-1")),
        |code| *code == 401,
    );
    let member = hub.wait_true("membercluster", "member-1", "Healthy");
    assert_eq!(member["status"]["clusterId"], uid(&two.get("namespace", "kube-system")));
    assert_eq!(member["metadata"]["labels"]["env"], "prod");

    // Printed manifests name no cluster, so the one that is still running must not be able to take the name again.
    let replaced = hub_as(&fleet, two);
    let manifests = administer(&fleet, &["join", "member-1", "--print", "--replace", "--credential-only"]).succeeded();
    assert_eq!(code(&replaced, "GET", &deliveries("member-1")), 401);
    agents[0].process.kill();
    one.kubectl_with_input(&["apply", "--filename=-"], &manifests).succeeded();
    agents[0].process.start().unwrap();
    let successor = uid(&one.get("namespace", "kube-system"));
    let member =
        hub.wait("membercluster", "member-1", |it| it["status"]["clusterId"] == *successor && is_true(it, "Healthy"));
    assert_eq!(member["metadata"]["labels"]["env"], "prod");
    hub.patch("configmap", &format!("{}/settings", everywhere.namespace), "data: {color: red}");
    everywhere.wait_values(&fleet, "/data/color", &["red", "green"]);

    // A dead cluster leaves too.
    agents[0].process.kill();
    let said = administer(&fleet, &["leave", "member-1", "--withdraw", "--hub-only", "--timeout=1s"]).failed();
    assert_says(&said, &[&format!("the withdrawal of {}", everywhere.name)]);
    assert_says(&administer(&fleet, &["leave", "member-1", "--hub-only"]).succeeded(), &["kept: the objects of"]);
    hub.wait_gone("rolebinding", "fleet-parts/fleet-rolebinding-member-1");
    assert_eq!(uid(&everywhere.settings(one)), kept);
}

fn assert_reaches_nothing_of(member: &Cluster, hub: &Cluster, other: &str) {
    assert_eq!(code(member, "GET", &deliveries("member-1")), 200);
    let namespace = format!("fleet-member-{other}");
    let delivery = text(&hub.list("delivery", &namespace)[0]["metadata"]["name"]).to_owned();
    let objects = [
        ("apis/fleetpost.dev/v1alpha1", "deliveries", &*delivery),
        ("apis/fleetpost.dev/v1alpha1", "memberreports", "agent"),
        ("apis/coordination.k8s.io/v1", "leases", "agent"),
        ("apis/rbac.authorization.k8s.io/v1", "rolebindings", "fleetpost-member"),
        ("api/v1", "serviceaccounts", "fleetpost-member"),
        ("api/v1", "secrets", "any"),
    ];
    let mut requests = vec![
        ("POST", format!("/api/v1/namespaces/{namespace}/serviceaccounts/fleetpost-member/token")),
        ("GET", format!("/apis/cluster.kubernetes-fleet.io/v1/memberclusters/{other}")),
        ("GET", "/api/v1/namespaces/fleet-parts/secrets".to_owned()),
        ("GET", "/api/v1/namespaces/fleet-parts/secrets?watch=true&timeoutSeconds=1".to_owned()),
        ("POST", "/api/v1/namespaces/fleet-parts/secrets".to_owned()),
        ("POST", deliveries("member-1")),
    ];
    for (group, plural, name) in objects {
        let theirs = format!("/{group}/namespaces/{namespace}/{plural}");
        requests.extend(["GET", "PUT", "DELETE"].map(|method| (method, format!("{theirs}/{name}"))));
        requests.extend([("PUT", format!("{theirs}/{name}/status")), ("GET", format!("/{group}/{plural}"))]);
        requests.extend(["GET", "POST"].map(|method| (method, theirs.clone())));
    }
    for (method, path) in requests {
        assert_eq!(code(member, method, &path), 403, "{method} {path}");
    }
}

#[test]
fn an_agent_takes_kubefleets_token_file_or_any_kubeconfig() {
    let fleet = Fleet::stopped(1);
    fleet.controller().start();
    fleet.apply_member_cluster("member-1");
    let kubeconfig = read_json(&fleet.sandbox.members[0].hub_kubeconfig);
    let (cluster, token_file) = (&kubeconfig["clusters"][0]["cluster"], file(&fleet, "expired\n"));
    let env = [
        ("MEMBER_CLUSTER_NAME", "member-1"),
        ("HUB_SERVER_URL", text(&cluster["server"])),
        ("HUB_CERTIFICATE_AUTHORITY", text(&cluster["certificate-authority-data"])),
        ("CA_BUNDLE", ""),
        ("CONFIG_PATH", path(&token_file)),
    ];
    let agent = Replica::agent(&fleet, fleet.member(1), &["--tls-insecure=false"], &env);
    eventually("the hub to refuse the token", || agent.process.log(), |log| log.contains("Unauthorized"));
    std::fs::write(&token_file, format!("{}\n", text(&kubeconfig["users"][0]["user"]["token"]))).unwrap();
    fleet.hub.wait_true("membercluster", "member-1", "Joined");
    assert_says(&administer(&fleet, &["join", "member-1"]).failed(), &["names the ServiceAccount member-1"]);

    assert!(block_on(agent.process.stop()).unwrap().success());
    let (proxy, tunnels) = proxy_to(fleet.sandbox.hub.address());
    let mut kubeconfig = kubeconfig.clone();
    let version = "client.authentication.k8s.io/v1";
    let answer = json!({"apiVersion": version, "kind": "ExecCredential", "status": kubeconfig["users"][0]["user"]});
    let plugin =
        json!({"apiVersion": version, "command": "cat", "args": [file(&fleet, answer)], "interactiveMode": "Never"});
    kubeconfig["users"][0]["user"] = json!({"exec": plugin});
    kubeconfig["clusters"][0]["cluster"]["proxy-url"] = format!("http://{proxy}").into();
    let kubeconfig = file(&fleet, kubeconfig);
    let _agent = Replica::agent(
        &fleet,
        fleet.member(1),
        &["--hub-kubeconfig", path(&kubeconfig), "--cluster-name=member-1"],
        &[],
    );

    // A copied manifest orders no withdrawal.
    let order = json!({"metadata": {"annotations": {"fleetpost.dev/withdraw": "the UID of another"}}});
    fleet.hub.patch("membercluster", "member-1", order);
    let site = Site::new(&fleet.hub, Twin::Cluster);
    site.place(json!({}));
    site.wait_values(&fleet, "/data/color", &["blue"]);
    assert!(tunnels.try_recv().is_ok(), "the agent went around the proxy");
    assert_says(&administer(&fleet, &["leave", "member-1"]).succeeded(), &[&site.name]);
    fleet.hub.wait_gone("namespace", "fleet-member-member-1");
    assert_eq!(site.settings(fleet.member(1))["data"]["color"], "blue");
}

/// An HTTP proxy that tunnels to one address, and tells of each tunnel.
fn proxy_to(target: SocketAddr) -> (SocketAddr, mpsc::Receiver<()>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, (opened, tunnels)) = (listener.local_addr().unwrap(), mpsc::channel());
    thread::spawn(move || -> io::Result<()> {
        loop {
            let (mut client, server) = (listener.accept()?.0, TcpStream::connect(target)?);
            BufReader::new(&client).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).for_each(drop);
            let _ = (opened.send(()), client.write_all(b"HTTP/1.1 200 OK\r\n\r\n"));
            for (mut from, mut to) in [(client.try_clone()?, server.try_clone()?), (server, client)] {
                thread::spawn(move || io::copy(&mut from, &mut to));
            }
        }
    });
    (address, tunnels)
}
