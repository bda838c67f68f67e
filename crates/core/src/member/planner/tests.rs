mod world;

use fleetpost_api::delivery::DeliveryState::{Abandon, Present, Withdraw};
use fleetpost_api::delivery::{ObjectState, ObjectStatus};
use jiff::SignedDuration;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use self::world::*;
use super::Order;

#[derive(Clone, Debug)]
enum Happening {
    /// Sets or drops one key of one placement.
    Revise(u8, u8, Option<Content>),
    Move(u8, u8, u8),
    Withdraw(u8),
    Abandon(u8),
    Unreadable(u8),
    Vanish(u8),
    Restart,
    Run(usize, Delivered),
    RunAll,
    Show,
    Relist,
    Wait(i64),
    Edit(u8),
    Delete(u8),
    /// Someone else puts an object of their own in its place.
    Replace(u8),
}

fn happening() -> impl Strategy<Value = Happening> {
    let (placement, key, object) = (|| 0..3u8, || 0..3u8, || 0..4u8);
    let content = proptest::option::weighted(0.8, proptest::option::weighted(0.9, (object(), 0..2u8)));
    let delivered =
        prop_oneof![4 => Just(Delivered::Whole), 1 => Just(Delivered::Lost), 1 => Just(Delivered::Unanswered)];
    prop_oneof![
        10 => (placement(), key(), content).prop_map(|(placement, key, content)| Happening::Revise(placement, key, content)),
        3 => (placement(), placement(), key()).prop_map(|(from, to, key)| Happening::Move(from, to, key)),
        3 => placement().prop_map(Happening::Withdraw),
        1 => placement().prop_map(Happening::Abandon),
        1 => placement().prop_map(Happening::Unreadable),
        1 => placement().prop_map(Happening::Vanish),
        3 => Just(Happening::Restart),
        25 => (0..8usize, delivered).prop_map(|(choice, delivered)| Happening::Run(choice, delivered)),
        8 => Just(Happening::RunAll),
        12 => Just(Happening::Show),
        1 => Just(Happening::Relist),
        10 => (1..8000i64).prop_map(Happening::Wait),
        2 => object().prop_map(Happening::Edit),
        2 => object().prop_map(Happening::Delete),
        2 => object().prop_map(Happening::Replace),
    ]
}

fn revise(world: &mut World, placement: u8, key: u8, content: Option<Content>) {
    world.order(placement, |placement| {
        (placement.order.spec.state, placement.order.error) = (Present, None);
        placement.keys.remove(&key);
        placement.keys.extend(content.map(|content| (key, content)));
    });
}

/// The UIDs of what the planner has on record for this placement and no other.
fn only_of(world: &World, placement: u8) -> Vec<u64> {
    let inventory = &world.planner.inventory;
    let Some(state) = world.hub.get(&placement).and_then(|it| world.planner.orders.get(&it.order.name)) else {
        return Vec::new();
    };
    let alone =
        inventory.claimed_by(state.lineage.id).filter(|id| inventory.get(id).is_some_and(|it| it.claims.len() == 1));
    alone.filter_map(|id| Some(world.objects.get(&id.name)?.uid)).collect()
}

fn run_all(world: &mut World) {
    while world.show() || world.run(0, Delivered::Whole) {}
}

fn happen(world: &mut World, happening: Happening) {
    match happening {
        Happening::Revise(placement, key, content) => revise(world, placement, key, content),
        Happening::Move(from, to, key) => {
            let content = world.hub.get(&from).and_then(|placement| placement.keys.get(&key).copied());
            revise(world, from, key, None);
            revise(world, to, key, content);
        }
        Happening::Withdraw(placement) => world.order(placement, |placement| placement.order.spec.state = Withdraw),
        Happening::Abandon(placement) => {
            run_all(world);
            world.abandoned.extend(only_of(world, placement));
            world.order(placement, |placement| placement.order.spec.state = Abandon);
            run_all(world);
            world.wait(SignedDuration::from_secs(10));
            run_all(world);
        }
        Happening::Unreadable(placement) => world.order(placement, |placement| {
            (placement.order.spec.state, placement.order.error) = (Present, Some("corrupt".into()));
            placement.keys.clear();
        }),
        Happening::Vanish(placement) => {
            world.settle();
            world.stranded.extend(only_of(world, placement));
            world.remove(placement);
        }
        Happening::Restart => world.restart(),
        Happening::Run(choice, delivered) => drop(world.run(choice, delivered)),
        Happening::RunAll => run_all(world),
        Happening::Show => drop(world.show()),
        Happening::Relist => world.relist(),
        Happening::Wait(millis) => world.wait(SignedDuration::from_millis(millis)),
        Happening::Edit(object) => {
            let edited = world.objects.get(&name(object)).map(|found| Stored { value: 9, ..found.clone() });
            world.store(&name(object), edited);
        }
        Happening::Delete(object) => world.store(&name(object), None),
        Happening::Replace(object) => {
            let theirs = Stored { uid: world.next_serial(), version: 0, value: 9, mark: None, is_agents: false };
            world.store(&name(object), Some(theirs));
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 300, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    /// The world itself checks each deletion as it is decided.
    #[test]
    fn nothing_wanted_or_foreign_is_deleted_and_nothing_created_is_forgotten(
        history in proptest::collection::vec(happening(), 1..120),
    ) {
        let mut world = World::new();
        for happening in history {
            happen(&mut world, happening);
            world.check_inventory();
        }

        // Left in peace, it gives every key that it calls available exactly what that key wants.
        world.settle();
        for (number, placement) in world.hub.iter().filter(|(_, placement)| placement.order.spec.state == Present) {
            let status = world.status(*number);
            prop_assert_eq!(status.observed_sequence, placement.order.spec.sequence);
            for (content, entry) in placement.keys.values().zip(&status.objects) {
                let is_held = content.is_some_and(|(object, value)| world.objects.get(&name(object)).is_some_and(|it| it.value == value));
                let excuses = ["Duplicated", "DecodingErred", "FailedToTakeOver", "SharedObjectDiffers"];
                let is_excused = entry.reason.as_deref().is_some_and(|reason| excuses.contains(&reason));
                prop_assert!(is_excused || is_held && entry.state == ObjectState::Available, "{:?}", entry);
            }
        }

        // Once everything is withdrawn, whatever it created has gone, or is reported.
        for placement in 0..3 {
            world.order(placement, |placement| (placement.order.spec.state, placement.order.error) = (Withdraw, None));
        }
        world.settle();
        prop_assert!((0..3).all(|placement| world.status(placement).finished));
        for (name, _) in world.objects.iter().filter(|(_, it)| it.is_agents && !world.abandoned.contains(&it.uid)) {
            let leftover = world.planner.leftovers.iter().find(|(id, _)| id.name == *name);
            prop_assert_eq!(leftover.map(|(_, (_, leftover))| leftover.reason.as_str()), Some("DeliveryGone"), "{}", name);
        }
    }
}

fn placed(objects: u8) -> World {
    let mut world = World::new();
    (0..objects).for_each(|object| revise(&mut world, 0, object, Some(Some((object, 0)))));
    world.settle();
    world
}

#[test]
fn a_restart_writes_nothing() {
    let mut world = placed(3);
    let writes = world.writes;
    world.restart();
    world.settle();
    assert_eq!((world.writes, world.status(0).counts.available), (writes, 3));
}

#[test]
fn a_malformed_key_keeps_what_it_delivered_while_a_dropped_one_goes() {
    let mut world = placed(2);
    revise(&mut world, 0, 0, Some(None));
    revise(&mut world, 0, 1, None);
    world.settle();
    assert_eq!(Vec::from_iter(world.objects.keys()), [&name(0)]);
}

#[test]
fn an_undecodable_delivery_keeps_only_what_it_placed_or_may_want() {
    // Whether its objects can be named, and its placement's namespace; then the objects that stay.
    let cases: [(_, _, &[u8]); 4] = [
        (true, None, &[0, 2]),
        (false, None, &[0, 1, 2]),
        (false, Some("app"), &[0, 1, 2]),
        (false, Some("other"), &[2]),
    ];
    for (names_everything, namespace, staying) in cases {
        let mut world = placed(2);
        revise(&mut world, 1, 2, Some(Some((2, 0))));
        world.settle();
        let (before, mut sound) = (world.objects.clone(), world.hub[&1].clone());

        // Its own object 2 is no longer named, and object 0 moves to it while object 1 is dropped.
        let upcoming = world.hub[&0].order.items[..1].iter().filter(|_| names_everything).cloned().collect();
        let (name_of_order, error) = (sound.order.name.clone(), Some("undecodable".into()));
        let mut order =
            Order { name: name_of_order, upcoming, error, is_undecodable: true, names_everything, ..Order::default() };
        order.spec.placement.namespace = namespace.map(Into::into);
        world.hub.insert(1, Placement { order, ..Placement::default() });
        world.restart();
        happen(&mut world, Happening::Withdraw(0));
        world.settle();
        let names = Vec::from_iter(staying.iter().copied().map(name));
        assert_eq!(Vec::from_iter(world.objects.keys().cloned()), names, "{names_everything}, {namespace:?}");
        assert!(world.planner.leftovers.keys().all(|id| id.name != name(2)));

        // Once it can be read again, it takes what moved and lets go of what it dropped.
        sound.keys.clear();
        world.hub.insert(1, sound);
        revise(&mut world, 1, 0, Some(Some((0, 0))));
        world.settle();
        assert_eq!(Vec::from_iter(world.objects.keys()), [&name(0)]);
        assert_eq!(world.objects[&name(0)].uid == before[&name(0)].uid, staying.contains(&0));
    }
}

#[test]
fn nothing_is_deleted_until_the_hub_confirms_that_we_have_all_its_orders() {
    let mut world = placed(1);
    happen(&mut world, Happening::Withdraw(0));
    for _ in 0..20 {
        world.wait(GRACE);
        while let Some(step) = world.pending.first() {
            world.run(0, if matches!(step, super::Step::Confirm) { Delivered::Lost } else { Delivered::Whole });
        }
    }
    assert_eq!(world.objects.len(), 1);
    world.settle();
    assert!(world.objects.is_empty() && world.status(0).finished);
}

#[test]
fn what_a_restored_hub_does_not_know_is_kept_until_it_is_wanted_again() {
    let mut world = placed(1);
    let backup = world.hub.clone();
    revise(&mut world, 0, 1, Some(Some((1, 0))));
    world.settle();
    let uid = world.objects[&name(1)].uid;
    world.hub = backup;
    world.restart();
    world.settle();
    happen(&mut world, Happening::Withdraw(0));
    world.settle();
    assert_eq!(Vec::from_iter(world.objects.keys()), [&name(1)]);
    assert_eq!(world.status(0).leftovers[0].reason, "HubRestored");

    revise(&mut world, 1, 0, Some(Some((1, 1))));
    world.settle();
    assert_eq!(world.objects[&name(1)].uid, uid);
    happen(&mut world, Happening::Withdraw(1));
    world.settle();
    assert!(world.objects.is_empty() && world.pages.values().all(|page| page.is_empty()));
}

#[test]
fn a_status_that_is_too_large_keeps_its_troubled_entries() {
    let entry = |at: usize| {
        let state = if at % 10 == 9 { ObjectState::Failed } else { ObjectState::Available };
        ObjectStatus { state, message: (state == ObjectState::Failed).then(|| "x".repeat(1000)), ..Default::default() }
    };
    for (bytes, healthy) in [(100_000, 90..=90), (15_000, 1..=89), (5_000, 0..=15)] {
        let fitted = super::answer::fit((0..100).map(entry).collect(), bytes);
        let count = |state| fitted.iter().filter(|entry| entry.state == state).count();
        assert!(count(ObjectState::Failed) == 10 && healthy.contains(&count(ObjectState::Available)), "{bytes}");
        assert!(crate::digest::to_json(&fitted).len() <= bytes + 1);
    }
}
