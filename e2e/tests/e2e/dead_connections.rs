//! Connections that die without a word.

use std::path::Path;
use std::time::Instant;

use fleetpost_e2e::*;

use crate::chaos::checks::{converge, deletions};
use crate::chaos::faults::Links;
use crate::chaos::world::NAMESPACE;
use crate::chaos::{apply_without_grace, insist, populate};

const SECRETS: &str = "/api/v1/secrets?";

/// Each link in turn could take a minute, so all die together. A busy machine would fail a stopwatch, so the minute is
/// checked in the timeouts that the watches ask for. The long ones on the member outlast this test's patience.
#[test]
fn dead_and_half_closed_connections_are_replaced_within_a_minute() {
    let fleet = Fleet::stopped(1);
    let links = Links::start(&fleet);
    let mut world = populate(&fleet, 3);
    for (what, blow) in [("half-closed", Proxy::half_close as fn(&Proxy)), ("dead", Proxy::deaden)] {
        let marks = [&fleet.hub, fleet.member(1)].map(|cluster| (cluster, fleet.mark(cluster)));
        links.0.iter().for_each(|(_, proxy)| blow(proxy));
        let struck = Instant::now();
        world.add(0);
        insist(&fleet.hub, &world.envelope(0));
        fleet.member(1).kubectl(&["delete", "secrets", "--all", "--namespace", NAMESPACE]).succeeded();

        let watched = |at: usize, user: &str, resource: &str| {
            let requests = fleet.requests(marks[at].0, marks[at].1);
            requests.iter().any(|seen| seen.verb == "watch" && seen.user.ends_with(user) && seen.resource == resource)
        };
        let watches = || {
            [(0, HUB_USER, "clusterresourceenvelopes"), (0, "member-1", "deliveries"), (1, AGENT_USER, "secrets")]
                .map(|(at, user, resource)| watched(at, user, resource))
        };
        eventually("new watches", watches, |watches| *watches == [true; 3]);
        let noticed = struck.elapsed();
        converge(&fleet, &world);
        println!("{what}: watching again after {noticed:.1?}, and caught up after {:.1?}", struck.elapsed());
    }

    let on_hub = fleet.requests(&fleet.hub, Mark::START);
    let on_member = fleet.requests(fleet.member(1), Mark::START).into_iter().filter(Request::is_lease).collect();
    for requests in [on_hub, on_member] {
        let seconds =
            |watch: &Request| watch.uri.split_once("timeoutSeconds=")?.1.split('&').next()?.parse::<u32>().ok();
        let timeouts: Vec<_> = requests.iter().filter(|request| request.verb == "watch").map(seconds).collect();
        assert!(
            !timeouts.is_empty() && timeouts.iter().all(|seconds| seconds.is_some_and(|it| it <= 50)),
            "{timeouts:?}"
        );
    }
}

/// Deadens the connections that `text` picks, and waits for the member's Secrets to be mended and watched again. The
/// watch lasts 290 s, which is more than the test's patience. Returns whether it took a missing bookmark to notice.
fn outlive_dead_watch(insert: fn(&Path) -> Proxy, text: &'static str) -> bool {
    let fleet = Fleet::stopped(1);
    let proxy = insert(&fleet.sandbox.members[0].cluster.fleetpost_kubeconfig);
    fleet.controller().start();
    fleet.join(1);
    let (world, member) = (populate(&fleet, 3), fleet.member(1));
    let count = |verb: &str, query: &str| {
        let requests = fleet.requests(member, Mark::START).into_iter();
        let own = requests.filter(|seen| seen.user == AGENT_USER && seen.uri.contains(SECRETS));
        own.filter(|seen| seen.verb == verb && seen.uri.ends_with(query)).count()
    };
    let before = eventually("the watch", || count("watch", ""), |watches| *watches > 0);
    proxy.deaden_only(text);
    let struck = Instant::now();
    member.kubectl(&["delete", "secrets", "--all", "--namespace", NAMESPACE]).succeeded();
    eventually("another watch", || count("watch", ""), |watches| *watches > before);
    println!("watching again after {:.1?}", struck.elapsed());
    converge(&fleet, &world);
    // A watch that resumes asks for one object, to learn the server's version.
    count("list", "limit=1") > 0
}

#[test]
fn one_dead_watch_behind_a_load_balancer_is_replaced_when_a_ping_goes_unanswered() {
    // Only the long watches offer HTTP/2 in their hello, so the short one on the Lease notices nothing.
    assert!(!outlive_dead_watch(Proxy::insert_opaque, "\x02h2"));
}

#[test]
fn one_dead_watch_behind_a_proxy_that_ends_tls_is_replaced_when_its_bookmark_fails_to_come() {
    assert!(outlive_dead_watch(Proxy::insert, SECRETS));
}

#[test]
fn a_move_deletes_nothing_when_only_its_giving_side_gets_through() {
    let fleet = Fleet::stopped(1);
    let links = Links::start(&fleet);
    let hubs_link = &links.0[0].1;
    let mut world = populate(&fleet, 5);
    world.documents().into_iter().for_each(|document| apply_without_grace(&fleet, document));
    converge(&fleet, &world);
    let deleted = || deletions(&fleet, fleet.member(1), Mark::START);
    // First the hub cannot see the receiving envelope, and then it cannot write the receiving Delivery.
    for barred in ["/resourceenvelopes?", "/deliveries/tenant-"] {
        hubs_link.set(Weather::Barring(barred));
        hubs_link.cut();
        let key = world.keys[0].keys().next().unwrap().clone();
        world.relocate(&key, 0, 2).iter().for_each(|document| insist(&fleet.hub, document));
        stays("nothing is deleted", 6, deleted, Vec::is_empty);
        hubs_link.set(Weather::Clear);
        converge(&fleet, &world);
    }
    assert_eq!(deleted(), [""; 0]);
}
