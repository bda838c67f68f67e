//! Random faults while users make random changes. `docs/chaos.md` describes the method.

pub mod checks;
pub mod faults;
pub mod world;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};
use std::{env, thread};

use faults::Links;
use fleetpost_e2e::*;
use world::{ENVELOPES, NAMESPACE, World};

/// Applies a document as a user's tooling would, trying again while the hub or its webhook is down.
#[track_caller]
pub fn insist(hub: &Cluster, document: &Value) {
    let attempt = || block_on(hub.rest.apply_as("e2e", NAMESPACE, document)).err().map(|error| format!("{error:#}"));
    eventually("the hub to accept a change", attempt, Option::is_none);
}

/// With no grace period, a wrong deletion shows at once.
pub fn apply_without_grace(fleet: &Fleet, mut document: Value) {
    if text(&document["kind"]).ends_with("Placement") {
        document["spec"]["strategy"]["deleteStrategy"]["graceSeconds"] = 0.into();
    }
    insist(&fleet.hub, &document);
}

/// Applies a new world to a joined fleet, and waits until it is in place.
pub fn populate(fleet: &Fleet, seed: u64) -> World {
    let world = World::new(seed, fleet.members.len());
    fleet.hub.apply(world::namespace());
    world.documents().iter().for_each(|document| insist(&fleet.hub, document));
    checks::converge(fleet, &world);
    world
}

/// `patient` leaves it to Fleetpost to notice the connections to the hub that are still dead at the end, which takes a minute.
fn run(seed: u64, count: usize, patient: bool) {
    let fleet = Fleet::stopped(3);
    let links = Links::start(&fleet);
    let mut world = populate(&fleet, seed);
    let foreign: Vec<_> = fleet.members.iter().map(checks::plant_foreign_objects).collect();
    let before = checks::uids(&fleet);

    let start = Instant::now();
    let log = |line: &str| println!("seed {seed} {:6.1} s  {line}", start.elapsed().as_secs_f64());
    let (changes, mut greens) = (AtomicUsize::new(0), 0);
    let tally = thread::scope(|scope| {
        let striker = scope.spawn(|| faults::strike(&fleet, &links, seed, count, &changes, log));
        while !striker.is_finished() {
            let (what, documents) = world.change();
            documents.iter().for_each(|document| insist(&fleet.hub, document));
            log(&what);
            let turn = changes.fetch_add(1, Ordering::Relaxed);
            thread::sleep(Duration::from_millis(400));
            greens += usize::from(checks::assert_green_is_true(&fleet, &world, turn % ENVELOPES.len()));
        }
        striker.join().unwrap()
    });
    links.within_members().for_each(Proxy::cut);
    if !patient {
        links.0.iter().for_each(|(_, proxy)| proxy.cut());
    }
    let calm = Instant::now();
    checks::converge(&fleet, &world);

    let (after, mut deleted) = (checks::uids(&fleet), 0);
    for (index, member) in fleet.members.iter().enumerate() {
        let is_constant = |name: &str| world.was_always_wanted(index + 1, name);
        for (name, uid) in before[index].iter().filter(|(name, _)| is_constant(name)) {
            assert_eq!(after[index].get(name), Some(uid), "{name} has a new UID on {}", member.name);
        }
        for name in checks::deletions(&fleet, member, Mark::START) {
            assert!(!is_constant(&name), "{name} was deleted on {}, where it was wanted throughout", member.name);
            deleted += 1;
        }
        assert_eq!(checks::holdings(member, "foreign-"), foreign[index], "on {}", member.name);
        assert!(!fleet.agent(index + 1).log().contains("panicked"), "the agent of {} panicked", member.name);
    }
    assert!(!fleet.controller().log().contains("panicked"), "the hub panicked");
    let (settled, changes) = (calm.elapsed().as_secs(), changes.into_inner());
    log(&format!("PASSED {count} faults, {changes} changes, {deleted} deletions, {greens} Ready statuses checked"));
    log(&format!("settled {settled} s after the last of {tally:?}"));
}

#[test]
fn one_fault_of_each_kind_loses_nothing() {
    run(0, 11, false);
}

#[test]
#[ignore = "takes minutes: run `make chaos`"]
fn long_runs_lose_nothing() {
    let option = |name| env::var(name).unwrap_or_else(|_| panic!("{name} is not set: run `make chaos`"));
    let count = option("CHAOS_FAULTS").parse().expect("FAULTS must be a number");
    let seeds: Result<Vec<u64>, _> = option("CHAOS_SEEDS").split_whitespace().map(str::parse).collect();
    seeds.expect("SEEDS must be numbers, separated by spaces").into_iter().for_each(|seed| run(seed, count, true));
}
