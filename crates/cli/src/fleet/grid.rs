//! A placement's keys by its clusters.

use std::collections::{BTreeMap, HashMap};

use fleetpost_api::apply::FieldDifference;
use fleetpost_api::delivery::ObjectStatus;
use fleetpost_api::placement_status::{ClusterStatus, PlacementStatus};
use fleetpost_api::reference::{Name, ResourceId};
use fleetpost_api::snapshot::Failure;
use fleetpost_core::fold::cluster;
use fleetpost_core::fold::outcome::{self, Fate, Outcome};
use fleetpost_core::rollout::{Holding, Seat};
use serde::Serialize;

use super::reported;

/// From the most in need of attention to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub enum State {
    Failed,
    Differs,
    Silent,
    Progressing,
    Unknown,
    Waiting,
    Available,
    Matches,
    Absent,
}

impl State {
    pub fn is_sound(self) -> bool {
        self >= Self::Available
    }
}

impl std::fmt::Display for State {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{self:?}")
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Cell {
    pub state: State,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub reason: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub differences: Vec<FieldDifference>,
}

impl Cell {
    pub fn new(state: State, reason: &str, message: &str) -> Self {
        let words = |text: &str| if state.is_sound() { String::new() } else { text.to_owned() };
        Self { state, reason: words(reason), message: words(message), differences: Vec::new() }
    }

    fn of(Outcome { fate, reason, message }: &Outcome<'_>) -> Self {
        let state = match fate {
            Fate::Refused | Fate::Unhealthy => State::Failed,
            Fate::Unshipped => State::Waiting,
            Fate::Applying | Fate::Starting => State::Progressing,
            Fate::Silent => State::Silent,
            Fate::Untracked => State::Unknown,
            Fate::Compared => State::Matches,
            Fate::Available => State::Available,
            Fate::LeftOut => State::Absent,
        };
        Self::new(state, reason, message)
    }

    pub fn differ(&mut self, fields: &[FieldDifference]) {
        if self.state > State::Differs && self.state != State::Progressing {
            *self = Self::new(State::Differs, "DiffFound", "the object on the cluster differs from the hub's");
        }
        self.differences = fields.to_vec();
    }
}

/// One cluster.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Column {
    pub name: String,
    /// The revision that it has been sent.
    pub revision: Option<i64>,
    /// That of its worst key.
    pub state: State,
    /// The keys that stand out.
    pub keys: BTreeMap<String, Cell>,
    pub other_keys: Cell,
}

impl Column {
    pub fn new(name: &str, revision: Option<i64>, other_keys: Cell) -> Self {
        Self { name: name.to_owned(), revision, state: other_keys.state, keys: BTreeMap::new(), other_keys }
    }

    /// The heading of one of [`Grid::groups`].
    pub fn heading(group: &[&Self]) -> String {
        match group.len() {
            1 => group[0].name.clone(),
            size => format!("{} +{}", group[0].name, size - 1),
        }
    }

    pub fn cell(&self, key: &str) -> &Cell {
        self.keys.get(key).unwrap_or(&self.other_keys)
    }

    /// Keeps the cause of a rollback in view, although the cluster no longer reports it.
    fn recall(&mut self, failure: &Failure, objects: &Objects) {
        let has_returned = self.name == failure.cluster && self.revision != Some(failure.revision);
        if !has_returned || self.other_keys.state == State::Silent {
            return;
        }
        let message =
            format!("in revision {}, which the cluster no longer holds: {}", failure.revision, failure.message);
        let failed = Cell::new(State::Failed, &failure.reason, &message);
        let is_named = |id: &ResourceId| {
            failure.message.strip_prefix(&id.to_string()).is_some_and(|rest| rest.starts_with([' ', ':']))
        };
        match objects.iter().find(|(_, id)| is_named(id)) {
            Some((key, _)) => drop(self.keys.insert(key.clone(), failed)),
            None => (self.other_keys, self.keys) = (failed, BTreeMap::new()),
        }
    }
}

/// One key of an envelope, or one plain object.
#[derive(Clone, Debug, Serialize)]
pub struct Key {
    pub name: String,
    pub resource: ResourceId,
    /// That on its worst cluster.
    pub state: State,
    pub clusters: u32,
    /// Available, or under ReportDiff, the same as on the hub.
    pub available: u32,
    pub failed: u32,
}

impl Key {
    pub fn name_in(envelope: &Name, key: &str) -> String {
        format!("{envelope}:{key}")
    }

    pub fn name_of_plain(ResourceId { group, kind, namespace, name, .. }: &ResourceId) -> String {
        let dot = if group.is_empty() { "" } else { "." };
        format!("{}{dot}{group}/{}", kind.to_lowercase(), Name::new(namespace.as_deref(), name))
    }

    fn name_of(object: &ObjectStatus) -> String {
        let in_envelope = object.source.as_ref().map(|source| Self::name_in(&source.envelope(), &source.key));
        in_envelope.unwrap_or_else(|| Self::name_of_plain(&object.resource))
    }

    /// Whether `words` are the name, an end of it such as the key alone, or the object's `NAME` or `KIND/NAME`.
    pub fn answers_to(&self, words: &str) -> bool {
        let ResourceId { kind, name, .. } = &self.resource;
        self.name.strip_suffix(words).is_some_and(|start| start.is_empty() || start.ends_with([':', '/', '_']))
            || words == name
            || words.eq_ignore_ascii_case(&format!("{kind}/{name}"))
    }
}

/// Objects by the name of their key.
pub type Objects = BTreeMap<String, ResourceId>;

/// Both lists have trouble first.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Grid {
    pub keys: Vec<Key>,
    #[serde(rename = "byCluster")]
    pub columns: Vec<Column>,
}

/// Whether some agent has listed every object, so that the Deliveries alone name all the keys.
pub fn is_listed_in_full(seat: &Seat) -> bool {
    let is_full = |status: &fleetpost_api::delivery::DeliveryStatus| {
        status.error.is_none() && status.objects.len() == status.counts.total()
    };
    matches!(seat.holding, Holding::Target(_)) && cluster::answer(seat).is_some_and(is_full)
}

impl Grid {
    /// `objects` are those that are known from elsewhere than the seats.
    pub fn of_seats(seats: &[Seat], status: &PlacementStatus, mut objects: Objects) -> Self {
        let entries: HashMap<_, _> =
            status.placement_statuses.iter().map(|entry| (&*entry.cluster_name, entry)).collect();
        let picked = || seats.iter().filter(|seat| seat.pick.is_some());
        // While no cluster holds the revision, those before it are the best guess at its objects.
        if !picked().any(|seat| matches!(seat.holding, Holding::Target(_))) {
            let earlier = picked().filter_map(cluster::answer).take(1).flat_map(|status| &status.objects);
            objects.extend(earlier.map(|object| (Key::name_of(object), object.resource.clone())));
        }
        let mut columns: Vec<_> =
            picked().map(|seat| column(seat, entries.get(seat.name()).copied(), &mut objects)).collect();
        for (column, seat) in columns.iter_mut().zip(picked()) {
            if column.keys.len() < objects.len() && column.other_keys.state.is_sound() && is_listed_in_full(seat) {
                for key in objects.keys() {
                    column.keys.entry(key.clone()).or_insert_with(|| Cell::new(State::Absent, "", ""));
                }
            }
        }
        Self::new(status, objects, columns)
    }

    pub fn new(status: &PlacementStatus, objects: Objects, mut columns: Vec<Column>) -> Self {
        for column in &mut columns {
            status.failure.iter().for_each(|failure| column.recall(failure, &objects));
            column.state = objects.keys().map(|key| column.cell(key).state).min().unwrap_or(column.state);
            column.keys.retain(|_, cell| *cell != column.other_keys);
        }
        columns.sort_by(|a, b| (a.state, &a.name).cmp(&(b.state, &b.name)));
        let key = |(name, resource): (String, ResourceId)| {
            let states =
                || columns.iter().map(|column| column.cell(&name).state).filter(|state| *state != State::Absent);
            Key {
                state: states().min().unwrap_or(State::Absent),
                clusters: states().count() as u32,
                available: states().filter(|state| state.is_sound()).count() as u32,
                failed: states().filter(|state| *state == State::Failed).count() as u32,
                name,
                resource,
            }
        };
        let mut keys: Vec<_> = objects.into_iter().map(key).collect();
        keys.sort_by_key(|key| key.state);
        Self { keys, columns }
    }

    /// The clusters one by one if there are at most `room`, and else those together on which every key is alike.
    pub fn groups(&self, room: usize) -> Vec<Vec<&Column>> {
        if self.columns.len() <= room {
            return self.columns.iter().map(|column| vec![column]).collect();
        }
        let (mut groups, mut positions) = (Vec::<Vec<_>>::new(), HashMap::new());
        for column in &self.columns {
            let states: Vec<_> = self.keys.iter().map(|key| column.cell(&key.name).state).collect();
            let position = *positions.entry(states).or_insert(groups.len());
            groups.resize_with(groups.len().max(position + 1), Vec::new);
            groups[position].push(column);
        }
        groups
    }
}

/// `entry` is the cluster's in the placement's status, which alone knows why a revision was not sent.
fn column(seat: &Seat, entry: Option<&ClusterStatus>, objects: &mut Objects) -> Column {
    let is_shipped = matches!(seat.holding, Holding::Target(_));
    let unsent = entry.and_then(reported::unsent).filter(|cell| !is_shipped || cell.state == State::Failed);
    if let Some(cell) = unsent.filter(|_| !seat.is_silent()) {
        return Column::new(seat.name(), seat.revision(), cell);
    }
    let mut differences = Vec::new();
    let every_part = |_: &_| true;
    let mut outcomes = outcome::of(seat, is_shipped, every_part, |object| {
        let name = Key::name_of(object);
        if !objects.contains_key(&name) {
            objects.insert(name.clone(), object.resource.clone());
        }
        differences.extend(object.drift.as_ref().or(object.diff.as_ref()).map(|found| (name.clone(), &found.fields)));
        Some(name)
    });
    let parts = seat.present().into_iter().flat_map(|delivery| &delivery.spec.parts);
    outcomes.leave_out(
        parts.flat_map(|part| part.left_out.iter().filter_map(|key| Some(Key::name_in(part.envelope.as_ref()?, key)))),
    );
    let mut column = Column::new(seat.name(), seat.revision(), Cell::of(&outcomes.others));
    column.keys = outcomes.listed.into_iter().map(|(name, outcome)| (name, Cell::of(&outcome))).collect();
    for (name, fields) in differences {
        column.keys.entry(name).and_modify(|cell| cell.differ(fields));
    }
    column
}
