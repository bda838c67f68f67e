//! Revisions: how content is divided into parts, when one is cut, and which are kept.

use std::collections::BTreeSet;

use fleetpost_api::part::{Item, Part, Reach};
use fleetpost_api::reference::{EnvelopeKey, ResourceId};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::{digest, manifest};

/// Small enough that editing one object rewrites little, large enough that a revision has few parts.
const PLAIN_PART_BYTES: usize = 256 << 10;
/// The most plain objects and envelope keys in one placement.
pub const MOST_OBJECTS: usize = 20_000;

const CALM: SignedDuration = SignedDuration::from_secs(1);
const PAUSE_THAT_ENDS_A_BURST: SignedDuration = SignedDuration::from_millis(300);
const LONGEST_COALESCING: SignedDuration = SignedDuration::from_secs(2);

pub fn plain_item(manifest: Value) -> Item {
    let reach = ResourceId::of(&manifest).namespace.map_or(Reach::Cluster, Reach::Namespace);
    within_depth(Item { source: None, reach, manifest, fault: None })
}

/// Fails an item that is nested too deeply, which would otherwise make its whole part unreadable.
pub fn within_depth(item: Item) -> Item {
    if !item.manifest.is_null() && !manifest::is_deeper_than(&item.manifest, manifest::MAX_DEPTH) {
        return item;
    }
    Item { fault: Some(manifest::too_deep()), ..stub(item.source, item.reach, &item.manifest) }
}

/// Divides plain objects into parts, in order.
pub fn pack(items: impl IntoIterator<Item = Item>) -> Vec<Part> {
    let mut parts: Vec<Part> = Vec::new();
    let mut room = 0;
    for item in items {
        let bytes = digest::to_json(&item.manifest).len();
        match parts.last_mut().filter(|_| bytes <= room) {
            Some(part) => part.items.push(item),
            None => {
                parts.push(Part::new(vec![item]));
                room = PLAIN_PART_BYTES;
            }
        }
        room = room.saturating_sub(bytes);
    }
    parts
}

/// An item that names its object and holds nothing else.
pub fn stub(source: Option<EnvelopeKey>, reach: Reach, manifest: &Value) -> Item {
    let id = ResourceId::of(manifest);
    let mut metadata = json!({"name": id.name});
    if let Some(namespace) = &id.namespace {
        metadata["namespace"] = namespace.as_str().into();
    }
    let manifest = json!({"apiVersion": id.api_version(), "kind": id.kind, "metadata": metadata});
    Item { source, reach, manifest, fault: None }
}

/// Ships a change that follows a calm at once, and coalesces the rest of a burst.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pace {
    last_change: Option<Timestamp>,
    waiting: Option<Waiting>,
}

#[derive(Clone, Copy, Debug)]
struct Waiting {
    since: Timestamp,
    due: Timestamp,
}

impl Pace {
    pub fn changed(&mut self, now: Timestamp) {
        let calm = self.last_change.replace(now).is_none_or(|last| now.duration_since(last) >= CALM);
        let since = self.waiting.map_or(now, |waiting| waiting.since);
        let due = if calm { now } else { (now + PAUSE_THAT_ENDS_A_BURST).min(since + LONGEST_COALESCING) };
        self.waiting = Some(Waiting { since, due });
    }

    /// When to cut the revision, if that is later than `now`.
    pub fn wait_until(&self, now: Timestamp) -> Option<Timestamp> {
        self.waiting.map(|waiting| waiting.due).filter(|due| *due > now)
    }

    pub fn settled(&mut self) {
        self.waiting = None;
    }
}

/// The revisions to delete: those beyond the newest `limit` that nothing uses.
pub fn expired(all: &BTreeSet<i64>, limit: u32, in_use: &BTreeSet<i64>) -> Vec<i64> {
    all.iter().rev().skip(limit.max(1) as usize).filter(|index| !in_use.contains(index)).copied().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(millis: i64) -> Timestamp {
        Timestamp::from_millisecond(millis).unwrap()
    }

    #[test]
    fn a_change_after_a_calm_ships_at_once_and_a_burst_within_two_seconds() {
        let mut pace = Pace::default();
        pace.changed(at(0));
        assert_eq!(pace.wait_until(at(0)), None);
        pace.settled();
        for now in (100..2100).step_by(100) {
            pace.changed(at(now));
            assert_eq!(pace.wait_until(at(now)), Some(at((now + 300).min(2100))));
        }
        pace.changed(at(2100));
        assert_eq!(pace.wait_until(at(2100)), None);
        pace.settled();
        pace.changed(at(3100));
        assert_eq!(pace.wait_until(at(3100)), None);
    }

    #[test]
    fn packing_keeps_every_object_and_gives_a_large_one_its_own_part() {
        let items = [100, 100, 100, 900, 1].map(|kilobytes| plain_item(json!({"data": "x".repeat(kilobytes << 10)})));
        let parts = pack(items.clone());
        assert_eq!(parts.iter().map(|part| part.items.len()).collect::<Vec<_>>(), [2, 1, 1, 1]);
        assert!(parts.into_iter().flat_map(|part| part.items).eq(items));
    }

    #[test]
    fn history_keeps_what_is_in_use_whatever_the_limit() {
        assert_eq!(expired(&(0..6).collect(), 2, &[1].into()), [3, 2, 0]);
    }
}
