//! The admission webhook as a server: its certificate, its registration, and what works while it is down.

use fleetpost_e2e::*;

use crate::site::{Site, Twin, assert_refused, config_map, selector};
use crate::web::detailed_envelope;

const NAME: &str = "fleetpost-webhook";
const SECRET: &str = "fleet-system/fleetpost-webhook";
const CONFIGURATION: &str = "validatingwebhookconfiguration";

/// Whether the API server reaches a webhook, as shown by a refusal that only the webhook makes.
fn answers(site: &Site) -> Result<(), String> {
    match site.try_place(json!({"resourceSelectors": [selector("Widget", "w")], "suspend": true})) {
        Err(refusal) if refusal.message.contains("is not served") => Ok(()),
        Err(refusal) => Err(refusal.message),
        Ok(_) => {
            site.hub.delete(site.kind, &site.name);
            site.hub.wait_gone(site.kind, &site.name);
            Err("admitted".into())
        }
    }
}

fn client_config(hub: &Cluster) -> Value {
    hub.get(CONFIGURATION, NAME)["webhooks"][0]["clientConfig"].take()
}

#[test]
fn the_certificate_is_replaced_without_a_failed_request() {
    let fleet = Fleet::private(0);
    let hub = &fleet.hub;
    let site = Site::new(hub, Twin::Cluster);
    let issue_at = |hours_ago: i64| {
        let issued = jiff::Timestamp::now() - jiff::SignedDuration::from_hours(hours_ago);
        hub.patch("secret", SECRET, json!({"stringData": {"issued": issued.to_string()}}));
    };
    let causes: [&dyn Fn(); 2] = [&|| issue_at(300 * 24), &|| hub.delete("secret", SECRET)];
    for (earlier, cause) in causes.into_iter().enumerate() {
        let before = client_config(hub)["caBundle"].take();
        cause();
        let rotations = || {
            answers(&site).unwrap();
            fleet.controller().log().matches("serves a new certificate").count()
        };
        eventually("a new certificate", rotations, |rotations| *rotations > earlier);

        issue_at(1);
        let authority = hub.get("secret", SECRET)["data"]["ca.crt"].take();
        assert_ne!(authority, before);
        eventually(
            "only the new authority to be trusted",
            || client_config(hub),
            |config| config["caBundle"] == authority,
        );
        stays("the webhook answers", 1, || answers(&site), Result::is_ok);
    }

    hub.delete(CONFIGURATION, NAME);
    hub.wait_exists(CONFIGURATION, NAME);
    eventually("the webhook to answer", || answers(&site), Result::is_ok).unwrap();
}

#[test]
fn it_fails_closed_without_blocking_deletions_or_its_own_recovery() {
    let fleet = Fleet::private(0);
    let hub = &fleet.hub;
    let site = Site::new(hub, Twin::Cluster);
    let envelope = |name| detailed_envelope(name, &[config_map("c")]);
    let stored = format!("{}/stored", site.namespace);
    hub.apply_in(&site.namespace, envelope("stored"));
    fleet.controller().kill();

    assert_refused(hub.try_apply_in(&site.namespace, envelope("new")), &["failed calling webhook"]);
    hub.patch_status("resourceenvelope", &stored, json!({"keys": 7}));
    hub.patch("resourceenvelope", &stored, json!({"metadata": {"finalizers": ["example.com/hold"]}}));
    hub.delete("resourceenvelope", &stored);
    hub.patch("resourceenvelope", &stored, json!({"metadata": {"finalizers": null}}));
    assert!(!hub.exists("resourceenvelope", &stored));
    hub.patch("namespace", &hub.namespace("plain"), json!({"metadata": {"annotations": {"a": "b"}}}));

    hub.patch("secret", SECRET, json!({"stringData": {"ca.key": "lost"}}));
    fleet.controller().start();
    answers(&site).unwrap();
}

#[test]
fn a_second_replica_shares_the_authority_and_takes_over() {
    let fleet = Fleet::private(0);
    let site = Site::new(&fleet.hub, Twin::Cluster);
    let first = client_config(&fleet.hub);
    let kubeconfig = fleet.hub.kubeconfig.to_str().unwrap();
    let arguments = ["hub", "--kubeconfig", kubeconfig, "--listen", "127.0.0.1:0", "--webhook-listen", "127.0.0.1:0"];
    let second = fleet.spawn("second-hub", &arguments);
    eventually("the second replica", || second.log(), |log| log.contains("serving the admission webhook"));
    assert_eq!(client_config(&fleet.hub), first);

    fleet.controller().kill();
    eventually("the second replica to answer", || answers(&site), Result::is_ok).unwrap();
    assert_eq!(client_config(&fleet.hub)["caBundle"], first["caBundle"]);
}
