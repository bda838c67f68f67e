//! Stored objects that cannot be read fail alone.

use std::fs;
use std::io::Write;

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::write::GzEncoder;
use fleetpost_e2e::*;

use crate::chaos::checks::{converge, deletions, holdings, uids};
use crate::chaos::world::{NAMESPACE, manifest};
use crate::chaos::{apply_without_grace, insist, populate};
use crate::site::Twin;
use crate::web::Web;

const BOMB_MIB: usize = 512;

fn bomb() -> Vec<u8> {
    let mut gzip = GzEncoder::new(Vec::new(), Compression::default());
    let blanks = vec![b' '; 1 << 20];
    (0..BOMB_MIB).for_each(|_| gzip.write_all(&blanks).unwrap());
    gzip.finish().unwrap()
}

fn delivery(fleet: &Fleet, placement: &str) -> Value {
    let mut deliveries = fleet.hub.list("deliveries", "fleet-member-member-1").into_iter();
    deliveries.find(|delivery| delivery["spec"]["placement"]["name"] == placement).unwrap()
}

fn name_of(delivery: &Value) -> String {
    format!("fleet-member-member-1/{}", text(&delivery["metadata"]["name"]))
}

/// Puts other bytes in the place of an envelope's part. A finalizer on the Secret that it returns keeps them there.
fn spoil(fleet: &Fleet, placement: &str, envelope: &str, bytes: &[u8]) -> String {
    let delivery = delivery(fleet, placement);
    let part = items(&delivery["spec"]["parts"]).iter().find(|part| part["envelope"]["name"] == envelope).unwrap();
    let name = format!("fleet-parts/{}", text(&part["secrets"][0]));
    let mut secret = fleet.hub.get("secret", &name);
    fleet.hub.delete("secret", &name);
    secret["metadata"] = json!({"name": part["secrets"][0], "annotations": secret["metadata"]["annotations"]});
    secret["metadata"]["finalizers"] = json!(["example.com/keep"]);
    secret["data"]["content"] = BASE64_STANDARD.encode(bytes).into();
    fleet.hub.try_request("POST", "/api/v1/namespaces/fleet-parts/secrets", &secret).unwrap();
    name
}

fn peak_mib(process: &fleetpost_sandbox::Process) -> usize {
    let status = fs::read_to_string(format!("/proc/{}/status", process.pid().unwrap())).unwrap();
    let kib = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap().trim_end_matches("kB");
    kib.trim().parse::<usize>().unwrap() >> 10
}

#[test]
fn a_corrupt_or_inflating_part_and_an_undecodable_object_fail_alone() {
    let fleet = Fleet::private(1);
    let (hub, member) = (&fleet.hub, fleet.member(1));
    let mut world = populate(&fleet, 4);

    // The agent keeps manifests in memory only, so it fetches every part when it starts.
    fleet.controller().stop();
    fleet.agent(1).stop();
    let spoiled = [spoil(&fleet, "rolling", "a", b"not gzip"), spoil(&fleet, "tenant", "c", &bomb())];
    let neighbours = [1, 3, 4].map(|envelope| world.contents(envelope).next().unwrap().0);
    for name in &neighbours {
        member
            .kubectl(&[
                "delete",
                "cm,secret,sa,deploy",
                "-n",
                NAMESPACE,
                "--field-selector",
                &format!("metadata.name={name}"),
            ])
            .succeeded();
    }
    fleet.agent(1).start();
    for (placement, words) in [("rolling", ["envelope a", "corrupt"]), ("tenant", ["chaos/c", "larger than the limit"])]
    {
        let error = || text(&delivery(&fleet, placement)["status"]["error"]).to_owned();
        eventually("the part to be reported", error, |error| words.iter().all(|word| error.contains(word)));
    }
    let held = || holdings(member, "object-");
    eventually("the other envelopes to be mended", held, |held| neighbours.iter().all(|name| held.contains_key(name)));
    let before = uids(&fleet);

    // Only the envelopes in those parts fail, and a neighbour's status goes on following the member.
    fleet.controller().start();
    for (kind, name, words) in [("cre", "a", "corrupt"), ("resourceenvelope", "chaos/c", "larger than the limit")] {
        let failed = hub.wait_reason(kind, name, "Ready", "SyncWorkFailed");
        assert!(text(&condition(&failed, "Ready")["message"]).contains(words), "{failed}");
    }
    hub.wait_ready("resourceenvelope", "chaos/d");
    let late = world.add(1);
    insist(hub, &world.envelope(1));
    hub.wait_ready("cre", "b");
    assert!(held().contains_key(&late) && !is_true(&hub.get("cre", "a"), "Ready"));
    assert!(!is_true(&hub.get("crp", "rolling"), "Ready"));

    // The hub finds the damage too, and stores the parts again.
    for secret in &spoiled {
        hub.wait("secret", secret, |secret| !secret["metadata"]["deletionTimestamp"].is_null());
        hub.patch("secret", secret, json!({"metadata": {"finalizers": null}}));
    }
    for placement in ["rolling", "tenant"] {
        eventually("a sound part", || delivery(&fleet, placement)["status"]["error"].clone(), Value::is_null);
    }
    converge(&fleet, &world);
    for process in [&fleet.sandbox.members[0].agent.process, &fleet.sandbox.controller.process] {
        println!("{} peaked at {} MiB", process.name(), peak_mib(process));
        assert!(peak_mib(process) < BOMB_MIB / 2);
    }

    // A manifest nested past the parser's limit, which can only predate the webhook.
    fleet.controller().stop();
    hub.delete("validatingwebhookconfiguration", "fleetpost-webhook");
    let nested = (0..300).fold(json!(1), |inner, _| json!({"a": inner}));
    let mut deep = world.envelope(0);
    deep["data"]["deep.yaml"] = manifest("ConfigMap", "deep", 1);
    deep["data"]["deep.yaml"]["data"] = nested.clone();
    insist(hub, &deep);
    fleet.controller().start();

    hub.wait("crp", "rolling", |placement| text(&condition(placement, "Ready")["message"]).contains("deep.yaml"));

    insist(hub, &world.envelope(0));
    converge(&fleet, &world);

    // A status that neither side can decode is written anew.
    let tenants = delivery(&fleet, "tenant");
    let mut status = tenants["status"].clone();
    status["objects"][0]["mirroredStatus"] = nested;
    let path = format!("{}/status", block_on(hub.rest.path("delivery", &name_of(&tenants))).unwrap());
    // The answer is too deep for this test as well.
    let _ = hub.try_request("PATCH", &path, &json!({"status": status}));
    let answer = || block_on(hub.rest.get("delivery", &name_of(&tenants))).unwrap_or_default();
    let is_rewritten = |now: &Value| {
        now["metadata"]["resourceVersion"] != tenants["metadata"]["resourceVersion"]
            && now["status"]["objects"] == tenants["status"]["objects"]
    };
    eventually("a sound status", answer, is_rewritten);
    assert_eq!(deletions(&fleet, member, Mark::START), [""; 0]);

    // With the agent away, one object is dropped, and another moves to a Delivery whose spec then becomes undecodable.
    world.documents().into_iter().for_each(|document| apply_without_grace(&fleet, document));
    converge(&fleet, &world);
    fleet.agent(1).stop();
    let orders = || ["rolling", "tenant"].map(|placement| delivery(&fleet, placement)["spec"]["parts"].take());
    let earlier = orders();
    let dropped = world.keys[0].pop_first().unwrap().1;
    let (key, moved) = world.keys[0].clone().pop_first().unwrap();
    world.relocate(&key, 0, 2).iter().for_each(|document| insist(hub, document));
    eventually("both orders", orders, |orders| orders[0] != earlier[0] && orders[1] != earlier[1]);
    fleet.controller().stop();
    let past_the_calendar = json!({"spec": {"record": {"shippedAt": "9999-12-31T23:59:59.000000Z"}}});
    let mut stray = hub.patch("delivery", &name_of(&tenants), past_the_calendar);
    fleet.agent(1).start();
    eventually("the dropped object to go", held, |held| !held.contains_key(&dropped));
    hub.wait("delivery", &name_of(&tenants), |delivery| text(&delivery["status"]["error"]).contains("cannot decode"));
    let leftovers = || delivery(&fleet, "rolling")["status"]["leftovers"].take();
    let waits = |leftover: &Value| leftover["resource"]["name"] == *moved && leftover["reason"] == "WantedSoon";
    eventually("the moved object to wait", leftovers, |leftovers| items(leftovers).iter().any(waits));

    // The hub writes its own Delivery anew, in place, and removes one that no placement owns.
    stray["metadata"] = json!({"name": "stray", "namespace": stray["metadata"]["namespace"]});
    stray["spec"]["placement"]["name"] = "stray".into();
    stray.as_object_mut().unwrap().remove("status");
    hub.apply(&stray);
    fleet.controller().start();
    hub.wait_gone("delivery", &name_of(&stray));
    converge(&fleet, &world);
    assert_eq!(uid(&delivery(&fleet, "tenant")), uid(&tenants));

    assert_eq!(deletions(&fleet, member, Mark::START), [&*dropped]);
    let (mut before, mut after) = (before, uids(&fleet));
    before[0].remove(&dropped);
    after[0].remove(&late);
    assert_eq!(after, before);
}

#[test]
fn what_a_damaged_delivery_placed_is_withdrawn_although_it_never_shipped_again() {
    let fleet = Fleet::private(1);
    for is_agent_away in [false, true] {
        let web = Web::new(&fleet, Twin::Cluster);
        web.roll(json!({}));
        web.wait_done("1");
        web.roll(json!({"suspend": true}));
        web.hub.wait(web.kind, &web.name, |placement| placement["status"]["observedGeneration"] == 2);
        if is_agent_away {
            fleet.agent(1).stop();
        }

        let name = name_of(&delivery(&fleet, &web.name));
        web.hub.patch("delivery", &name, json!({"spec": {"record": {"shippedAt": "9999-12-31T23:59:59.000000Z"}}}));
        web.hub.wait("delivery", &name, |delivery| delivery["spec"]["state"] == "Pending");
        stays("the workload", 1, || web.tags(), |tags| tags == &["1"]);

        web.hub.delete(web.kind, &web.name);
        web.hub.wait_gone(web.kind, &web.name);
        if is_agent_away {
            fleet.agent(1).start();
        }
        web.wait_tags(&[""]);
    }
}
