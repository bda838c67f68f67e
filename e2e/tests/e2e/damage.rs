//! Stored objects that cannot be read fail alone.

use std::fs;
use std::io::Write;

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::write::GzEncoder;
use fleetpost_e2e::*;

use crate::chaos::checks::{converge, deletions, holdings, uids};
use crate::chaos::world::{NAMESPACE, manifest};
use crate::chaos::{insist, populate};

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

/// Puts other bytes in the place of an envelope's part.
fn spoil(fleet: &Fleet, placement: &str, envelope: &str, bytes: &[u8]) {
    let delivery = delivery(fleet, placement);
    let part = items(&delivery["spec"]["parts"]).iter().find(|part| part["envelope"]["name"] == envelope).unwrap();
    let name = format!("fleet-parts/{}", text(&part["secrets"][0]));
    let mut secret = fleet.hub.get("secret", &name);
    fleet.hub.delete("secret", &name);
    secret["metadata"] = json!({"name": part["secrets"][0], "annotations": secret["metadata"]["annotations"]});
    secret["data"]["content"] = BASE64_STANDARD.encode(bytes).into();
    fleet.hub.try_request("POST", "/api/v1/namespaces/fleet-parts/secrets", &secret).unwrap();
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
    spoil(&fleet, "rolling", "a", b"not gzip");
    spoil(&fleet, "tenant", "c", &bomb());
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

    // The hub finds the damage too, and stores the parts again.
    fleet.controller().start();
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

    // A Delivery that neither side can decode holds up no other placement, not even one that drops an object.
    let tenants = delivery(&fleet, "tenant");
    let name = format!("fleet-member-member-1/{}", text(&tenants["metadata"]["name"]));
    let mut status = tenants["status"].clone();
    status["objects"][0]["mirroredStatus"] = nested;
    let path = block_on(hub.rest.path("delivery", &name)).unwrap();
    hub.try_request("PATCH", &format!("{path}/status"), &json!({"status": status})).unwrap();
    hub.wait("rp", "chaos/tenant", |placement| condition(placement, "Ready")["status"] != "True");
    let added = world.add(4);
    insist(hub, &world.envelope(4));
    eventually("another placement's change", held, |held| held.contains_key(&added));
    insist(hub, &world.envelope(0));
    hub.wait_ready("cre", "a");
    hub.delete("delivery", &name);
    converge(&fleet, &world);

    assert_eq!(deletions(&fleet, member, Mark::START), [""; 0]);
    let mut after = uids(&fleet);
    after[0].remove(&added);
    assert_eq!(after, before);
}
