//! A hub that is rebuilt, or restored from a backup, deletes nothing.

use std::fs;

use fleetpost_e2e::*;
use rand::prelude::*;

use crate::chaos::checks::{converge, deletions, uids};
use crate::chaos::world::{self, PLACEMENTS, World, path};
use crate::chaos::{apply_without_grace, insist, populate};

#[track_caller]
fn wait_for_leftovers(fleet: &Fleet, names: &[&str]) {
    let reported = || {
        let reports = fleet.hub.list("memberreports", "fleet-member-member-1");
        let leftovers = reports.iter().flat_map(|report| items(&report["status"]["leftovers"]));
        let mut found: Vec<_> = leftovers.map(|leftover| text(&leftover["resource"]["name"]).to_owned()).collect();
        found.sort();
        (found, deletions(fleet, fleet.member(1), Mark::START))
    };
    let (_, deleted) =
        eventually("what was kept to be reported", reported, |(found, deleted)| found == names || !deleted.is_empty());
    assert_eq!(deleted, [""; 0]);
}

#[test]
fn a_wiped_hub_takes_everything_back_in_whatever_order_the_yaml_returns() {
    let fleet = Fleet::stopped(1);
    let (hub, member) = (&fleet.sandbox.hub, &fleet.sandbox.members[0]);
    // An identity that does not rest on etcd, as with a client certificate or an identity provider.
    let kubeconfig: Value = serde_json::from_slice(&fs::read(&member.hub_kubeconfig).unwrap()).unwrap();
    let token = text(&kubeconfig["users"][0]["user"]["token"]);
    let tokens = fs::read_to_string(hub.dir.join("tokens.csv")).unwrap();
    fs::write(hub.dir.join("tokens.csv"), format!("{tokens}{token},system:serviceaccount:fleet-system:member-1,1\n"))
        .unwrap();
    fleet.controller().start();
    fleet.join(1);
    let seed = rand::random();
    println!("seed {seed}");
    let mut world = populate(&fleet, seed);
    let backup = world.documents();
    let latest = world.add(0);
    insist(&fleet.hub, &world.envelope(0));
    converge(&fleet, &world);
    let before = uids(&fleet);

    fleet.controller().kill();
    block_on(hub.replace_storage(None)).unwrap();
    fleet.hub.kubectl(&["apply", "--server-side", "-R", "-f", "config/crd"]).succeeded();
    fleet.controller().start();
    fleet.hub.apply(world::namespace());
    let mut documents = [backup, vec![fleetpost_sandbox::Fleet::member_cluster("member-1")]].concat();
    documents.shuffle(&mut StdRng::seed_from_u64(seed));
    for document in documents {
        apply_without_grace(&fleet, document);
        stays("nothing is deleted", 1, || deletions(&fleet, fleet.member(1), Mark::START), Vec::is_empty);
    }
    wait_for_leftovers(&fleet, &[&latest]);

    insist(&fleet.hub, &world.envelope(0));
    converge(&fleet, &world);
    wait_for_leftovers(&fleet, &[]);
    assert_eq!(uids(&fleet), before);

    // What was taken back is still ours to delete.
    world.keys[0].retain(|_, name| *name != latest);
    insist(&fleet.hub, &world.envelope(0));
    converge(&fleet, &world);
}

fn restore_snapshot(fleet: &Fleet) {
    block_on(fleet.sandbox.hub.replace_storage(Some("backup.db"))).unwrap();
}

/// Adds an object to each placement, in one order each. Returns their names, sorted.
fn grow(fleet: &Fleet, world: &mut World) -> [String; 3] {
    let added = [0, 2, 4].map(|envelope| {
        let name = world.add(envelope);
        insist(&fleet.hub, &world.envelope(envelope));
        name
    });
    converge(fleet, world);
    added
}

#[test]
fn a_hub_restored_from_an_old_snapshot_keeps_what_was_placed_since() {
    let fleet = Fleet::private(1);
    let mut world = populate(&fleet, 1);
    world.documents().into_iter().for_each(|document| apply_without_grace(&fleet, document));
    converge(&fleet, &world);
    fleet.sandbox.hub.etcdctl(&["snapshot", "save", "backup.db"]).unwrap();
    let added = grow(&fleet, &mut world);
    let added = added.each_ref().map(String::as_str);
    let before = uids(&fleet);
    let take_back = || {
        world.documents().into_iter().for_each(|document| apply_without_grace(&fleet, document));
        converge(&fleet, &world);
        wait_for_leftovers(&fleet, &[]);
        assert_eq!(uids(&fleet), before);
    };

    // The agent is away while the restored hub's sequence numbers pass those that it knows.
    fleet.agent(1).kill();
    fleet.controller().stop();
    restore_snapshot(&fleet);
    fleet.controller().start();
    let sequences = || {
        let deliveries = fleet.hub.list("deliveries", "fleet-member-member-1").into_iter();
        let changed = deliveries.filter(|delivery| delivery["spec"]["placement"]["name"] != "base");
        changed.map(|delivery| delivery["spec"]["sequence"].as_i64().unwrap()).collect::<Vec<_>>()
    };
    for grace in [1, 2, 0] {
        let old = sequences();
        for placement in PLACEMENTS {
            let patch = json!({"spec": {"strategy": {"deleteStrategy": {"graceSeconds": grace}}}});
            fleet.hub.patch(placement.0, &path(placement), patch);
        }
        eventually("new orders", sequences, |new| new.iter().zip(&old).all(|(new, old)| new > old));
    }
    fleet.agent(1).start();
    wait_for_leftovers(&fleet, &added);
    take_back();

    // The hub runs on, with newer envelopes in its memory than it now stores.
    restore_snapshot(&fleet);
    wait_for_leftovers(&fleet, &added);
    take_back();

    // The agent sleeps through it, and wakes to a server that is behind its watches.
    fleet.agent(1).pause();
    restore_snapshot(&fleet);
    fleet.agent(1).resume();
    wait_for_leftovers(&fleet, &added);
    take_back();
}
