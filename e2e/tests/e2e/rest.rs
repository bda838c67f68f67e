//! An idle fleet writes only heartbeats, and a restart changes no object.

use std::iter::{once, zip};

use fleetpost_e2e::*;

use crate::chaos::checks::converge;
use crate::chaos::populate;

/// Starts to listen, and returns what tells of all writes since on any cluster, Leases aside.
fn listen(fleet: &Fleet) -> impl Fn() -> Vec<String> {
    let clusters = || once(&fleet.hub).chain(&fleet.members);
    let marks: Vec<_> = clusters().map(|cluster| fleet.mark(cluster)).collect();
    move || {
        let writes = zip(clusters(), &marks).flat_map(|(cluster, mark)| fleet.writes(cluster, *mark));
        writes.map(|write| format!("{} {} {}", write.user, write.verb, write.uri)).collect()
    }
}

#[test]
fn neither_rest_nor_a_restart_writes_anything_but_leases() {
    let fleet = Fleet::private(2);
    fleet.set_heartbeat(1, 5);
    let world = populate(&fleet, 2);
    let last_writes = || {
        let writes = listen(&fleet);
        std::thread::sleep(std::time::Duration::from_secs(4));
        writes()
    };
    eventually("the last reports to be written", last_writes, Vec::is_empty);

    let (writes, mark) = (listen(&fleet), fleet.mark(&fleet.hub));
    let is_heartbeat = |request: &&Request| request.is_lease() && request.namespace == "fleet-member-member-1";
    let heartbeats = || fleet.requests(&fleet.hub, mark).iter().filter(is_heartbeat).count();
    eventually("two heartbeats", heartbeats, |count| *count >= 2);
    assert_eq!(writes(), [""; 0]);

    fleet.agent(1).restart();
    fleet.agent(2).kill();
    fleet.agent(2).start();
    fleet.controller().restart();
    // An agent that cannot confirm a status gives it ten seconds before it writes another.
    stays("a restart writes nothing", 12, &writes, Vec::is_empty);
    converge(&fleet, &world);
}
