//! A hub and a member small enough to reason about, which check every step that the planner takes.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::sync::Arc;

use fleetpost_api::delivery::{DeliveryState, DeliveryStatus};
use fleetpost_api::part::{Item, PartRef, Reach};
use fleetpost_api::reference::{EnvelopeKey, Name};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::digest;
use crate::member::desired::Desired;
use crate::member::inventory::{Inventory, Origin, Page};
use crate::member::live::{Live, Served};
use crate::member::planner::*;
use crate::member::refusal::{Class, Refusal};
use crate::member::{MANAGER, PLACED_LABEL};

pub const GRACE: SignedDuration = SignedDuration::from_secs(5);

/// What an envelope key holds: an object's number and content, or something malformed.
pub type Content = Option<(u8, u8)>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Delivered {
    Whole,
    /// The request never arrives.
    Lost,
    /// The request is carried out, and its answer never arrives.
    Unanswered,
}

#[derive(Clone, Default)]
pub struct Placement {
    pub order: Order,
    pub keys: BTreeMap<u8, Content>,
}

#[derive(Clone, Debug)]
pub struct Stored {
    pub uid: u64,
    pub version: u64,
    pub value: u8,
    pub mark: Option<String>,
    pub is_agents: bool,
}

#[derive(Default)]
pub struct World {
    pub now: Timestamp,
    pub planner: Planner,
    pub hub: BTreeMap<u8, Placement>,
    pub objects: BTreeMap<String, Stored>,
    pub pages: BTreeMap<u32, Page>,
    pub pending: Vec<Step>,
    /// The UIDs that an Abandon order may have had forgotten, and those that no order may delete any more.
    pub abandoned: BTreeSet<u64>,
    pub stranded: BTreeSet<u64>,
    pub writes: u32,
    /// When the agent last had an order that wants each object.
    wanted_at: HashMap<String, Timestamp>,
    watch: Option<Watch>,
    events: VecDeque<Observation>,
    serial: u64,
}

fn served(kind: &str) -> Arc<Served> {
    let version = "v1".into();
    Arc::new(Served { version, kind: kind.into(), namespaced: true, watchable: true, ..Served::default() })
}

pub fn name(object: u8) -> String {
    format!("object-{object}")
}

fn lost() -> Refusal {
    Refusal::new(Class::Unreachable, "lost")
}

impl Placement {
    pub fn wanted(&self) -> impl Iterator<Item = (String, u8)> {
        let keys = self.keys.values().flatten().filter(|_| self.order.spec.state == DeliveryState::Present);
        keys.map(|(object, value)| (name(*object), *value))
    }
}

impl Stored {
    fn json(&self, name: &str) -> String {
        let fields = json!({"f:data": {"f:value": {}}, "f:metadata": {"f:labels": {"f:fleetpost.dev/placed": {}}}});
        let metadata = json!({
            "name": name,
            "uid": self.uid.to_string(),
            "resourceVersion": self.version.to_string(),
            "labels": {PLACED_LABEL: self.mark},
            "managedFields": [{"manager": MANAGER, "operation": "Apply", "fieldsV1": fields}],
        });
        json!({"metadata": metadata, "data": {"value": self.value}}).to_string()
    }

    fn live(&self, name: &str) -> Live {
        Live::parse(self.json(name), &served("ConfigMap")).unwrap()
    }

    fn sighting(&self, name: &str) -> Sighting {
        let (namespace, json) = (Some("app".into()), self.json(name).into());
        Sighting { namespace, name: name.into(), resource_version: self.version.to_string(), json }
    }
}

impl World {
    pub fn new() -> Self {
        let mut world = Self { now: Timestamp::UNIX_EPOCH + SignedDuration::from_hours(1), ..Self::default() };
        world.restart();
        world
    }

    pub fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    /// Gives a placement a new order, creating its Delivery if need be.
    pub fn order(&mut self, placement: u8, change: impl FnOnce(&mut Placement)) {
        let uid = self.next_serial().to_string();
        let entry = self.hub.entry(placement).or_default();
        if entry.order.uid.is_empty() {
            entry.order = Order { name: format!("delivery-{placement}").into(), uid, ..Order::default() };
            entry.order.spec.placement = Name::new(None, &placement.to_string());
            entry.order.spec.policy.grace_seconds = GRACE.as_secs() as u32;
        }
        change(entry);
        let item = |(key, content): (&u8, &Content)| {
            let manifest = content.map_or(Value::Null, |(object, value)| {
                json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name(object)}, "data": {"value": value}})
            });
            let source = Some(EnvelopeKey { key: key.to_string(), ..EnvelopeKey::default() });
            Arc::new(Desired::new(Item { source, reach: Reach::Namespace("app".into()), manifest, fault: None }))
        };
        let is_present = entry.order.spec.state == DeliveryState::Present;
        entry.order.items = entry.keys.iter().filter(|_| is_present).map(item).collect();
        entry.order.spec.parts = vec![PartRef { digest: digest::short(&entry.keys), ..PartRef::default() }];
        entry.order.spec.sequence += 1;
        self.planner.set_order(entry.order.clone());
        self.plan();
    }

    pub fn remove(&mut self, placement: u8) {
        if let Some(removed) = self.hub.remove(&placement) {
            self.planner.remove_order(&removed.order.name);
            self.plan();
        }
    }

    pub fn restart(&mut self) {
        let mut inventory = Inventory::default();
        self.pages.iter().for_each(|(number, page)| inventory.load(*number, page.clone()));
        (self.pending, self.watch, self.events) = Default::default();
        self.planner = Planner::new(inventory);
        self.planner.advance(self.now);
        self.hub.values().for_each(|placement| self.planner.announce(&placement.order.name));
        self.planner.set_listed(true);
        // Orders arrive one at a time, as their parts do.
        for placement in self.hub.clone().into_values() {
            self.plan();
            self.planner.set_order(placement.order);
        }
        self.plan();
    }

    /// Changes the member, as the agent or as anyone else.
    pub fn store(&mut self, name: &str, object: Option<Stored>) {
        let version = self.next_serial();
        let old = self.objects.remove(name).filter(|old| old.mark.is_some());
        let new = object.map(|object| Stored { version, ..object });
        let is_same = |old: &Stored| new.as_ref().is_some_and(|new| new.uid == old.uid && new.mark.is_some());
        let left =
            old.filter(|old| !is_same(old)).map(|old| Observation::Deleted(Stored { version, ..old }.sighting(name)));
        let came = new.iter().filter(|new| new.mark.is_some()).map(|new| Observation::Present(new.sighting(name)));
        self.events.extend(left.into_iter().chain(came).filter(|_| self.watch.is_some()));
        self.objects.extend(new.map(|new| (name.to_owned(), new)));
    }

    pub fn wait(&mut self, time: SignedDuration) {
        self.now += time;
        self.planner.advance(self.now);
        self.plan();
    }

    /// Lets the watch show one more event.
    pub fn show(&mut self) -> bool {
        let (Some(watch), Some(event)) = (&self.watch, self.events.pop_front()) else { return false };
        self.planner.observe(watch, event);
        self.plan();
        true
    }

    /// Loses the events that are on their way, and lists instead.
    pub fn relist(&mut self) {
        let labelled = self.objects.iter().filter(|(_, object)| object.mark.is_some());
        let listed = labelled.map(|(name, object)| Observation::Present(object.sighting(name)));
        self.events = [Observation::Listing].into_iter().chain(listed).chain([Observation::Listed]).collect();
    }

    /// Runs for a while with nothing going wrong.
    pub fn settle(&mut self) {
        for _ in 0..30 {
            for round in 0.. {
                assert!(round < 1000, "it never comes to rest: {:?}", self.pending);
                if !self.show() && !self.run(0, Delivered::Whole) {
                    break;
                }
            }
            self.wait(SignedDuration::from_secs(3));
        }
    }

    pub fn status(&self, placement: u8) -> DeliveryStatus {
        self.hub[&placement].order.status.clone().unwrap_or_default()
    }

    fn plan(&mut self) {
        for (name, _) in self.hub.values().flat_map(Placement::wanted) {
            self.wanted_at.insert(name.clone(), self.now);
            self.objects.get(&name).map(|object| self.stranded.remove(&object.uid));
        }
        for step in self.planner.plan() {
            match step {
                Step::Watch(watch @ Watch::Placed(_)) => {
                    self.watch = Some(watch);
                    self.relist();
                }
                Step::Unwatch(Watch::Placed(_)) => (self.watch, self.events) = Default::default(),
                Step::Watch(_) | Step::Unwatch(_) => {}
                step => {
                    if let Step::Act(target, Action::Delete { live, .. }) = &step {
                        self.check_deletion(&target.id.name, live.uid.parse().unwrap());
                    }
                    self.pending.push(step);
                }
            }
        }
    }

    fn check_deletion(&self, name: &str, uid: u64) {
        assert!(self.now >= self.wanted_at[name] + GRACE, "{name} is wanted, or was within the grace period");
        let is_unreadable = |order: &Order| {
            let reaches = order.spec.placement.namespace.as_ref().is_none_or(|own| own == "app");
            order.error.is_some() && !order.names_everything && reaches
        };
        assert!(!self.hub.values().any(|placement| is_unreadable(&placement.order)), "an order is unreadable");
        assert!(!self.stranded.contains(&uid), "no order has released {name}");
        assert!(self.objects.get(name).is_none_or(|it| it.uid != uid || it.is_agents), "{name} is not ours");
    }

    /// What the member's own copy of the inventory says must cover everything that the agent created.
    pub fn check_inventory(&self) {
        for (name, object) in self.objects.iter().filter(|(_, it)| it.is_agents && !self.abandoned.contains(&it.uid)) {
            let record = self.pages.values().flat_map(|page| &page.objects).find(|(id, _)| id.name == *name);
            let is_covered = record.is_some_and(|(_, record)| match record.origin {
                Origin::Intended => object.mark.as_ref() == Some(&record.mark),
                Origin::Created => record.uid == Some(object.uid.to_string()),
                Origin::Adopted => false,
            });
            assert!(is_covered, "{name} has been forgotten: {object:?} {record:?}");
        }
    }

    /// Carries out one of the steps that are under way.
    pub fn run(&mut self, choice: usize, delivered: Delivered) -> bool {
        if self.pending.is_empty() {
            return false;
        }
        let (arrives, is_answered) = (delivered != Delivered::Lost, delivered == Delivered::Whole);
        match self.pending.remove(choice % self.pending.len()) {
            Step::Resolve(kind) => {
                let resolution = is_answered.then(|| Resolution::Served(served(&kind.kind)));
                self.planner.finish_resolve(&kind, resolution.ok_or_else(lost));
            }
            Step::Save { number, page } => {
                self.writes += 1;
                self.pages.extend(arrives.then_some((number, page)));
                self.planner.finish_save(number, is_answered.then_some(()).ok_or_else(lost));
            }
            Step::Confirm => self.planner.finish_confirm(is_answered),
            Step::Answer { delivery, status } => {
                self.writes += 1;
                let is_current =
                    |order: &&mut Order| order.name == delivery && order.spec.sequence == status.observed_sequence;
                let order = self
                    .hub
                    .values_mut()
                    .map(|placement| &mut placement.order)
                    .find(is_current)
                    .filter(|_| is_answered);
                let is_written = order.map(|order| order.status = Some(status)).is_some();
                self.planner.finish_answer(&delivery, is_written);
            }
            Step::Act(target, action) => {
                let result = if arrives { self.act(&target.id.name, action) } else { Err(lost()) };
                self.planner.finish_action(&target.id, if is_answered { result } else { Err(lost()) });
            }
            Step::Watch(_) | Step::Unwatch(_) => {}
        }
        self.plan();
        true
    }

    fn act(&mut self, name: &str, action: Action) -> Result<Outcome, Refusal> {
        let found = self.objects.get(name).cloned();
        let stale = || Err(Refusal::new(Class::Stale, "stale"));
        match action {
            Action::Read => Ok(Outcome::Read(found.map(|found| found.live(name)))),
            Action::Write(write) => {
                self.writes += 1;
                let body = write.body();
                let created = found.is_none();
                if found.as_ref().map(|found| found.uid.to_string()).as_deref() != body["metadata"]["uid"].as_str() {
                    return stale();
                }
                let (uid, is_agents) =
                    found.map_or_else(|| (self.next_serial(), true), |found| (found.uid, found.is_agents));
                let value = body["data"]["value"].as_u64().unwrap() as u8;
                self.store(name, Some(Stored { uid, version: 0, value, mark: Some(write.mark), is_agents }));
                Ok(Outcome::Written { live: self.objects[name].live(name), created })
            }
            Action::Delete { live, .. } => {
                if found.is_some_and(|found| found.version.to_string() != live.resource_version) {
                    return stale();
                }
                self.store(name, None);
                Ok(Outcome::Deleted { gone: true })
            }
            other => panic!("nothing here calls for {other:?}"),
        }
    }
}
