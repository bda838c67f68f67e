//! The agent's hub credential over time.

use std::fs;
use std::time::SystemTime;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use fleetpost_e2e::*;
use jiff::Timestamp;
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair};

use crate::joining::{FIRST, RENEWED};
use crate::replica::{Replica, administer, file, path, read_json, secret_entry};
use crate::site::{Site, Twin};

const ISSUED: &str = "fleetpost_credential_issued_timestamp_seconds";
const EXPIRY: &str = "fleetpost_credential_expiry_timestamp_seconds";
const LIFETIME: i64 = 7000;

fn now() -> i64 {
    Timestamp::now().as_second()
}

fn claims(token: &str) -> Value {
    serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1).unwrap()).unwrap()).unwrap()
}

/// The same token as the hub would have issued it at another time. It issues none for less than ten minutes.
fn backdate(fleet: &Fleet, token: &str, issued: i64) -> String {
    let mut claims = claims(token);
    (claims["iat"], claims["nbf"], claims["exp"]) = (issued.into(), issued.into(), (issued + LIFETIME).into());
    let signed = format!("{}.{}", token.split('.').next().unwrap(), BASE64_URL_SAFE_NO_PAD.encode(claims.to_string()));
    let (key, random) = (fs::read(fleet.sandbox.hub.dir.join("accounts.key")).unwrap(), SystemRandom::new());
    let key = pem::parse(key).unwrap();
    let key = EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_FIXED_SIGNING, key.contents(), &random).unwrap();
    format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(key.sign(&random, signed.as_bytes()).unwrap()))
}

/// Leaves the member with a first token that has long expired, and a renewed one from `issued`.
fn age_tokens(fleet: &Fleet, issued: i64) -> String {
    let member = fleet.member(1);
    let mut kubeconfig: Value = serde_json::from_str(&secret_entry(member, FIRST, "kubeconfig")).unwrap();
    let first = &mut kubeconfig["users"][0]["user"]["token"];
    let renewed = backdate(fleet, text(first), issued);
    *first = backdate(fleet, text(first), issued - 2 * LIFETIME).into();
    for (name, entry) in [(FIRST, json!({"kubeconfig": kubeconfig.to_string()})), (RENEWED, json!({"token": renewed}))]
    {
        member.patch("secret", &format!("fleet-system/{name}"), json!({"stringData": entry}));
    }
    renewed
}

#[test]
fn a_token_is_renewed_on_time_an_expired_one_is_replaced_by_a_join_and_a_certificate_works_too() {
    let fleet = Fleet::stopped(1);
    fleet.controller().start();
    let (hub, member) = (&fleet.hub, fleet.member(1));
    let agent = Replica::agent(&fleet, member, &[], &[]);
    let join = ["join", "member-1", "--credential-only", "--credential-lifetime=7000s"];
    administer(&fleet, &join).succeeded();
    let site = Site::new(hub, Twin::Cluster);
    site.place(json!({}));
    site.wait_values(&fleet, "/data/color", &["blue"]);
    let placed = uid(&site.settings(member)).to_owned();
    let recolor = |color: &str| {
        hub.patch("configmap", &format!("{}/settings", site.namespace), json!({"data": {"color": color}}));
        site.wait_values(&fleet, "/data/color", &[color]);
    };
    let stored = || secret_entry(member, RENEWED, "token");
    eventually("the first renewal", stored, |token| !token.is_empty());

    // A seventh of its life will soon have passed. The first token has expired, so only this one can get the next.
    agent.process.kill();
    let due = now() + 25;
    let aged = age_tokens(&fleet, due - LIFETIME / 7);
    let mark = fleet.mark(member);
    agent.process.start().unwrap();
    let renewed = claims(&eventually("a renewal", stored, |token| *token != aged));
    let issued = renewed["iat"].as_i64().unwrap();
    assert!(issued >= due && renewed["exp"] == issued + LIFETIME, "due at {due}: {renewed}");
    agent.wait_metric(EXPIRY, |expiry| renewed["exp"].as_f64() == Some(expiry));
    // The credential is watched, so waiting for that renewal read nothing.
    let verbs = || -> Vec<_> {
        let is_credential = |it: &Request| it.uri.contains("fleetpost-hub-credential") || it.uri.contains("type%21");
        fleet.requests(member, mark).into_iter().filter(is_credential).map(|request| request.verb).collect()
    };
    eventually("a write straight after the watch", verbs, |verbs| verbs.join(" ").contains("watch patch"));
    recolor("green");

    // Cut off until both have expired, and joined again while it runs.
    agent.process.kill();
    age_tokens(&fleet, now() - 2 * LIFETIME);
    agent.process.start().unwrap();
    eventually("the hub to refuse the token", || agent.process.log(), |log| log.contains("Unauthorized"));
    agent.wait_metric(EXPIRY, |expiry| expiry < now() as f64);
    administer(&fleet, &join).succeeded();
    recolor("red");
    agent.wait_metric(EXPIRY, |expiry| expiry > now() as f64);

    // A client certificate in files, which has expired too and is replaced while the agent runs.
    assert!(block_on(agent.process.stop()).unwrap().success());
    let identity = json!({"kind": "User", "name": "fleet-eu", "namespace": null});
    hub.patch("membercluster", "member-1", json!({"spec": {"identity": identity}}));
    let files = [file(&fleet, ""), file(&fleet, "")];
    let certify = |from: i64| {
        let time = |seconds| SystemTime::from(Timestamp::from_second(seconds).unwrap());
        let pair = fleet.sandbox.hub.client_certificate("fleet-eu", time(from)..time(from + LIFETIME)).unwrap();
        files.iter().zip(pair).for_each(|(file, pem)| fs::write(file, pem).unwrap());
    };
    let (long_ago, just_now) = (now() - 2 * LIFETIME, now());
    certify(long_ago);
    let mut kubeconfig = read_json(&fleet.sandbox.members[0].hub_kubeconfig);
    kubeconfig["users"][0]["user"] = json!({"client-certificate": files[0], "client-key": files[1]});
    let kubeconfig = file(&fleet, kubeconfig);
    let agent =
        Replica::agent(&fleet, member, &["--hub-kubeconfig", path(&kubeconfig), "--cluster-name=member-1"], &[]);
    agent.wait_metric(EXPIRY, |expiry| expiry == (long_ago + LIFETIME) as f64);
    certify(just_now);
    recolor("white");
    agent.wait_metric(ISSUED, |issued| issued == just_now as f64);
    assert_eq!(uid(&site.settings(member)), placed);
}

#[test]
fn the_servers_certificate_is_checked_against_the_kubeconfigs_tls_server_name() {
    let fleet = Fleet::shared();
    let ask_as = |name: &str| {
        let mut kubeconfig = read_json(&fleet.hub.kubeconfig);
        kubeconfig["clusters"][0]["cluster"]["tls-server-name"] = json!(name);
        fleetpost(&["orphans", "--kubeconfig", path(&file(fleet, kubeconfig))])
    };
    ask_as("localhost").succeeded();
    let refusal = ask_as("other.example").failed();
    assert!(refusal.contains("other.example"), "{refusal}");
}
