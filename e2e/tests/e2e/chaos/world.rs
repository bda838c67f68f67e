//! What users want of the fleet: three placements, five envelopes, and the ways in which they change.

use std::collections::{BTreeMap, BTreeSet};

use fleetpost_e2e::*;
use rand::prelude::*;

use crate::site::{fleet_object, selector};
use crate::web::{envelope, envelope_selector, workload};

pub const NAMESPACE: &str = "chaos";
pub const KINDS: [&str; 4] = ["ConfigMap", "Secret", "ServiceAccount", "Deployment"];
/// The annotation that an edit changes.
pub const EDITION: &str = "example.com/edition";

/// The kind and name of an object on the hub.
pub type HubObject = (&'static str, &'static str);

pub const PLACEMENTS: [HubObject; 3] =
    [("ClusterResourcePlacement", "rolling"), ("ResourcePlacement", "tenant"), ("ClusterResourcePlacement", "roaming")];
/// The placement whose clusters change.
pub const ROAMING: usize = 2;
/// Each with the index of its placement.
pub const ENVELOPES: [(HubObject, usize); 5] = [
    (("ClusterResourceEnvelope", "a"), 0),
    (("ClusterResourceEnvelope", "b"), 0),
    (("ResourceEnvelope", "c"), 1),
    (("ResourceEnvelope", "d"), 1),
    (("ClusterResourceEnvelope", "e"), ROAMING),
];

/// A name as the harness takes it.
pub fn path((kind, name): HubObject) -> String {
    if kind.starts_with("Cluster") { name.to_owned() } else { format!("{NAMESPACE}/{name}") }
}

pub fn namespace() -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}})
}

pub fn manifest(kind: &str, name: &str, edition: u32) -> Value {
    let mut manifest = json!({"apiVersion": "v1", "kind": kind});
    if kind == "Deployment" {
        manifest = workload(kind, &edition.to_string());
        manifest["spec"]["selector"]["matchLabels"]["app"] = name.into();
        manifest["spec"]["template"]["metadata"]["labels"]["app"] = name.into();
    }
    manifest["metadata"] = json!({"name": name, "namespace": NAMESPACE, "annotations": {EDITION: edition.to_string()}});
    manifest
}

pub struct World {
    rng: StdRng,
    members: usize,
    /// The kind and edition of every object that there has been, by name.
    objects: BTreeMap<String, (&'static str, u32)>,
    /// For each envelope, the name of the object under each key.
    pub keys: [BTreeMap<String, String>; 5],
    roaming_on: BTreeSet<usize>,
    /// The objects that a member has not been meant to hold at some time since they were first written.
    lapsed: BTreeSet<(usize, String)>,
    serial: u32,
}

impl World {
    pub fn new(seed: u64, members: usize) -> Self {
        let (objects, keys, lapsed) = Default::default();
        let (rng, roaming_on) = (StdRng::seed_from_u64(seed), (1..=members.min(2)).collect());
        let mut world = Self { rng, members, objects, keys, roaming_on, lapsed, serial: 0 };
        (0..ENVELOPES.len() * 4).for_each(|count| drop(world.add(count % ENVELOPES.len())));
        world
    }

    /// All of the users' YAML, but for the hub's namespace.
    pub fn documents(&self) -> Vec<Value> {
        let base = json!({"resourceSelectors": [selector("Namespace", NAMESPACE)]});
        let mut base = fleet_object("ClusterResourcePlacement", "base", base);
        base["spec"]["resourceSelectors"][0]["selectionScope"] = "NamespaceOnly".into();
        let envelopes = (0..ENVELOPES.len()).map(|index| self.envelope(index));
        envelopes.chain([base]).chain((0..PLACEMENTS.len()).map(|index| self.placement(index))).collect()
    }

    pub fn clusters_of(&self, placement: usize) -> Vec<usize> {
        (1..=self.members).filter(|member| placement != ROAMING || self.roaming_on.contains(member)).collect()
    }

    /// The edition of each object in one envelope, by name.
    pub fn contents(&self, envelope: usize) -> impl Iterator<Item = (String, String)> {
        self.keys[envelope].values().map(|name| (name.clone(), self.objects[name].1.to_string()))
    }

    pub fn wanted_on(&self, member: usize) -> BTreeMap<String, String> {
        let placed = (0..ENVELOPES.len()).filter(|index| self.clusters_of(ENVELOPES[*index].1).contains(&member));
        placed.flat_map(|index| self.contents(index)).collect()
    }

    pub fn was_always_wanted(&self, member: usize, name: &str) -> bool {
        !self.lapsed.contains(&(member, name.to_owned()))
    }

    /// Makes one change. Returns what it was, and the documents to apply for it, in order.
    pub fn change(&mut self) -> (String, Vec<Value>) {
        let (from, to) = (self.rng.random_range(0..ENVELOPES.len()), self.rng.random_range(0..ENVELOPES.len()));
        let (key, name) = self.keys[from].clone().into_iter().choose(&mut self.rng).unwrap();
        let has_spare = self.keys[from].len() > 1;
        let has_room = self.keys[to].len() < 8;
        let (source, target) = (ENVELOPES[from].0.1, ENVELOPES[to].0.1);
        let change = match self.rng.random_range(0..12) {
            0 | 1 if has_room => (format!("add {} to {target}", self.add(to)), vec![self.envelope(to)]),
            2 | 3 if has_spare => {
                self.keys[from].remove(&key);
                (format!("drop {name} from {source}"), vec![self.envelope(from)])
            }
            4..=7 if has_spare && has_room => {
                (format!("move {name} from {source} to {target}"), self.relocate(&key, from, to))
            }
            8 if self.members > 1 => {
                let count = self.rng.random_range(1..=self.members);
                let mut members: Vec<_> = (1..=self.members).collect();
                members.shuffle(&mut self.rng);
                self.roaming_on = members.into_iter().take(count).collect();
                (format!("place e on {:?}", self.roaming_on), vec![self.placement(ROAMING)])
            }
            9 if has_room && let Some(name) = self.dropped() => {
                self.file(to, &name);
                (format!("bring {name} back in {target}"), vec![self.envelope(to)])
            }
            _ => (format!("edit {name} in {source}"), vec![self.edit(from, &name)]),
        };
        self.note_lapses();
        change
    }

    /// Adds a new object to an envelope, and returns its name.
    pub fn add(&mut self, envelope: usize) -> String {
        let name = format!("object-{}", self.objects.len());
        self.objects.insert(name.clone(), (KINDS[self.rng.random_range(0..10) / 3], 1));
        self.file(envelope, &name);
        self.note_lapses();
        name
    }

    /// Moves an object to a new key. The receiving envelope is written first, so it is wanted at every moment.
    pub fn relocate(&mut self, key: &str, from: usize, to: usize) -> Vec<Value> {
        let name = self.keys[from].remove(key).unwrap();
        self.file(to, &name);
        vec![self.envelope(to), self.envelope(from)]
    }

    fn edit(&mut self, envelope: usize, name: &str) -> Value {
        self.objects.get_mut(name).unwrap().1 += 1;
        self.envelope(envelope)
    }

    fn file(&mut self, envelope: usize, name: &str) {
        self.serial += 1;
        self.keys[envelope].insert(format!("{}.yaml", self.serial), name.to_owned());
    }

    fn dropped(&mut self) -> Option<String> {
        let is_dropped = |name: &&String| !self.keys.iter().flat_map(BTreeMap::values).any(|held| held == *name);
        self.objects.keys().filter(is_dropped).choose(&mut self.rng).cloned()
    }

    fn note_lapses(&mut self) {
        for member in 1..=self.members {
            let wanted = self.wanted_on(member);
            let unwanted = self.objects.keys().filter(|name| !wanted.contains_key(*name));
            self.lapsed.extend(unwanted.map(|name| (member, name.clone())));
        }
    }

    pub fn envelope(&self, index: usize) -> Value {
        let (kind, name) = ENVELOPES[index].0;
        let entry = |(key, name): (&String, &String)| {
            let (kind, edition) = self.objects[name];
            (key.clone(), manifest(kind, name, edition))
        };
        let mut envelope = envelope(kind, name, self.keys[index].iter().map(entry).collect());
        if kind.starts_with("Cluster") {
            envelope["spec"] = json!({"allowNamespaced": true});
        }
        envelope
    }

    fn placement(&self, index: usize) -> Value {
        let own = ENVELOPES.iter().filter(|(_, placement)| *placement == index);
        let selectors: Vec<_> = own.map(|((kind, name), _)| envelope_selector(kind, name)).collect();
        let at_once = if index == 0 { json!(1) } else { json!("100%") };
        let mut spec =
            json!({"resourceSelectors": selectors, "strategy": {"rollingUpdate": {"maxUnavailable": at_once}}});
        if index == ROAMING {
            let names: Vec<_> = self.roaming_on.iter().map(|number| format!("member-{number}")).collect();
            spec["policy"] = json!({"placementType": "PickFixed", "clusterNames": names});
        }
        fleet_object(PLACEMENTS[index].0, PLACEMENTS[index].1, spec)
    }
}
