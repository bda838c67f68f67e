//! The member's record of what was placed on it, in pages that are saved one by one.
//!
//! An object has one record, whichever placements claim it, so a move between them is a single write.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use fleetpost_api::reference::Name;
use serde::{Deserialize, Serialize};

use crate::manifest::{Identity, Prune};

pub const FORMAT: u32 = 1;
/// The start of the names of the Secrets in fleet-system that hold the pages.
pub const SECRET_PREFIX: &str = "fleetpost-inventory-";
const RECORDS_PER_PAGE: usize = 64;

pub type Id = Arc<Identity>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Record {
    /// The API version that the object is read in.
    pub version: String,
    pub origin: Origin,
    /// The value of our label. It is new for every creation, so it proves one whose answer was lost.
    pub mark: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uid: Option<String>,
    /// Of the manifest that was last applied.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub digest: Option<String>,
    /// Of the object as that apply left it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fingerprint: Option<String>,
    /// The ServiceAccount that applied it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub account: Option<Name>,
    pub wave: i32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prune: Option<Prune>,
    /// Whether it succeeded, if it is a Job that has finished.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub finished: Option<bool>,
    /// Why it was not deleted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kept: Option<Note>,
    /// Oldest first.
    pub claims: Vec<Claim>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Origin {
    /// We may be about to create it.
    #[default]
    Intended,
    Created,
    Adopted,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Claim {
    pub lineage: u64,
    /// The envelope key that delivered the object, as [`super::desired::Desired::key`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Note {
    pub reason: String,
    pub message: String,
}

/// An unbroken run of orders from one Delivery. Only a later order of the same lineage can release its claims.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Lineage {
    pub id: u64,
    pub delivery: String,
    pub delivery_uid: String,
    pub placement: Name,
    pub placement_uid: String,
    pub sequence: i64,
    /// Of the order with that sequence number.
    pub digest: String,
    /// A sequence number that the hub is known to have had our answer to.
    pub answered: i64,
    /// Set once the hub has been seen to go back in time.
    pub broken: bool,
}

/// The stored form of a page.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Page {
    pub format: u32,
    pub lineages: Vec<Lineage>,
    pub objects: Vec<(Id, Record)>,
}

#[derive(Default)]
pub struct Inventory {
    /// Boxed, since up to half of a table is empty.
    records: HashMap<Id, Box<Filed<Record>>>,
    lineages: BTreeMap<u64, Filed<Lineage>>,
    claimed: HashMap<u64, BTreeSet<Id>>,
    pages: BTreeMap<u32, Shelf>,
    /// Counts edits, so that a number stands for everything up to that edit.
    edits: u64,
    /// The newest edit that someone is waiting for.
    awaited: u64,
}

struct Filed<T> {
    value: T,
    page: u32,
    edit: u64,
}

#[derive(Default)]
struct Shelf {
    ids: BTreeSet<Id>,
    /// The oldest edit that no save has picked up.
    unsent: Option<u64>,
    /// The oldest edit in the save that is under way.
    sending: Option<u64>,
    is_reserved: bool,
}

impl Inventory {
    pub fn load(&mut self, number: u32, page: Page) {
        self.pages.entry(number).or_default();
        for lineage in page.lineages {
            self.lineages.insert(lineage.id, Filed { value: lineage, page: number, edit: 0 });
        }
        for (id, record) in page.objects {
            if !self.records.contains_key(&id) {
                self.file(&id, Filed { value: record, page: number, edit: 0 });
            }
        }
    }

    /// Keeps a page that cannot be read from being overwritten.
    pub fn reserve(&mut self, number: u32) {
        self.pages.entry(number).or_default().is_reserved = true;
    }

    pub fn ids(&self) -> impl Iterator<Item = &Id> {
        self.records.keys()
    }

    pub fn get(&self, id: &Identity) -> Option<&Record> {
        self.records.get(id).map(|filed| &filed.value)
    }

    pub fn claimed_by(&self, lineage: u64) -> impl Iterator<Item = &Id> {
        self.claimed.get(&lineage).into_iter().flatten()
    }

    /// Stores a record, or forgets the object if nothing claims it. A lineage goes with its last claim.
    pub fn put(&mut self, id: &Id, record: Record) {
        if self.get(id).map_or(record.claims.is_empty(), |held| *held == record) {
            return;
        }
        let old = self.records.remove(id);
        let page = old.as_ref().map_or_else(|| self.page_with_room(), |old| old.page);
        let edit = self.touch(page);
        let old_claims = old.map(|old| old.value.claims).unwrap_or_default();
        self.pages.entry(page).or_default().ids.remove(id);
        for claim in &old_claims {
            self.claimed.entry(claim.lineage).or_default().remove(id);
        }
        if !record.claims.is_empty() {
            self.file(id, Filed { value: record, page, edit });
        }
        for Claim { lineage, .. } in old_claims {
            if self.claimed_by(lineage).next().is_none() {
                self.claimed.remove(&lineage);
                self.lineages.remove(&lineage).map(|filed| self.touch(filed.page));
            }
        }
    }

    pub fn edit(&mut self, id: &Id, change: impl FnOnce(&mut Record)) {
        if let Some(mut record) = self.get(id).cloned() {
            change(&mut record);
            self.put(id, record);
        }
    }

    pub fn forget(&mut self, id: &Id) {
        self.put(id, Record::default());
    }

    pub fn lineage(&self, id: u64) -> Option<&Lineage> {
        self.lineages.get(&id).map(|filed| &filed.value)
    }

    /// Oldest first.
    pub fn lineages(&self) -> impl DoubleEndedIterator<Item = &Lineage> {
        self.lineages.values().map(|filed| &filed.value)
    }

    /// Stores a lineage, if anything is claimed by it.
    pub fn put_lineage(&mut self, lineage: &Lineage) {
        // A newer answer alone is not worth a write.
        let is_same = |held: &Lineage| Lineage { answered: lineage.answered, ..held.clone() } == *lineage;
        let page = match self.lineages.get(&lineage.id) {
            Some(held) if is_same(&held.value) => return,
            Some(held) => Some(held.page),
            None => self.claimed_by(lineage.id).next().and_then(|id| self.records.get(id)).map(|filed| filed.page),
        };
        if let Some(page) = page {
            let edit = self.touch(page);
            self.lineages.insert(lineage.id, Filed { value: lineage.clone(), page, edit });
        }
    }

    /// The number of the newest edit.
    pub fn newest_edit(&self) -> u64 {
        self.edits
    }

    pub fn last_edit_of(&self, id: &Identity) -> u64 {
        self.records.get(id).map_or(0, |filed| filed.edit)
    }

    /// Whether everything up to `edit` is on the member. If not, it becomes due for saving.
    pub fn ensure_saved(&mut self, edit: u64) -> bool {
        self.awaited = self.awaited.max(edit);
        edit < self.oldest_unsaved_edit()
    }

    pub fn oldest_unsaved_edit(&self) -> u64 {
        self.pages.values().flat_map(|shelf| [shelf.unsent, shelf.sending]).flatten().min().unwrap_or(u64::MAX)
    }

    /// Whether there are edits that nobody has asked to be saved.
    pub fn has_unawaited_edits(&self) -> bool {
        self.awaited < self.edits
    }

    /// The pages that are due. Each stays out until [`Self::finish_save`].
    pub fn start_saves(&mut self) -> Vec<(u32, Page)> {
        let is_due = |shelf: &Shelf| shelf.sending.is_none() && shelf.unsent.is_some_and(|edit| edit <= self.awaited);
        let due = self.pages.iter_mut().filter(|(_, shelf)| is_due(shelf));
        due.map(|(number, shelf)| {
            shelf.sending = shelf.unsent.take();
            let lineages = self.lineages.values().filter(|filed| filed.page == *number);
            let objects = shelf.ids.iter().filter_map(|id| Some((id.clone(), self.records.get(id)?.value.clone())));
            let lineages = lineages.map(|filed| filed.value.clone()).collect();
            (*number, Page { format: FORMAT, lineages, objects: objects.collect() })
        })
        .collect()
    }

    pub fn finish_save(&mut self, number: u32, saved: bool) {
        let shelf = self.pages.entry(number).or_default();
        if let Some(oldest) = shelf.sending.take().filter(|_| !saved) {
            shelf.unsent = Some(oldest);
        }
    }

    fn file(&mut self, id: &Id, filed: Filed<Record>) {
        for claim in &filed.value.claims {
            self.claimed.entry(claim.lineage).or_default().insert(id.clone());
        }
        self.pages.entry(filed.page).or_default().ids.insert(id.clone());
        self.records.insert(id.clone(), Box::new(filed));
    }

    fn page_with_room(&self) -> u32 {
        let has_room = |shelf: &Shelf| !shelf.is_reserved && shelf.ids.len() < RECORDS_PER_PAGE;
        (0..).find(|number| self.pages.get(number).is_none_or(has_room)).unwrap_or_default()
    }

    fn touch(&mut self, page: u32) -> u64 {
        self.edits += 1;
        self.pages.entry(page).or_default().unsent.get_or_insert(self.edits);
        self.edits
    }
}

impl Page {
    pub fn is_empty(&self) -> bool {
        self.lineages.is_empty() && self.objects.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn format_1_still_opens() {
        let record = json!({
            "version": "v1", "origin": "created", "mark": "m", "uid": "u", "digest": "d", "fingerprint": "f", "wave": 1,
            "prune": "disabled", "finished": true, "kept": {"reason": "r", "message": "m"}, "account": {"name": "a"},
            "claims": [{"lineage": 7, "key": "k"}],
        });
        let lineage = json!({
            "id": 7, "delivery": "d", "deliveryUid": "du", "placement": {"name": "p"}, "placementUid": "pu",
            "sequence": 2, "digest": "d", "answered": 1, "broken": false,
        });
        let identity = json!({"group": "apps", "kind": "Deployment", "namespace": "n", "name": "a"});
        let stored = json!({"format": 1, "lineages": [lineage], "objects": [[identity, record]]});
        let page: Page = serde_json::from_value(stored.clone()).unwrap();
        assert_eq!(json!(page), stored);
    }

    #[test]
    fn an_edit_made_during_a_save_or_lost_with_it_is_saved_again() {
        let mut inventory = Inventory::default();
        let id = Arc::new(Identity::of(&Default::default()));
        inventory.reserve(0);
        inventory.put(&id, Record { claims: vec![Claim { lineage: 1, key: None }], ..Record::default() });
        assert!(inventory.start_saves().is_empty() && !inventory.ensure_saved(1));
        assert_eq!(inventory.start_saves()[0].0, 1);
        inventory.finish_save(1, false);
        assert_eq!(inventory.start_saves().len(), 1);
        inventory.forget(&id);
        inventory.finish_save(1, true);
        assert!(inventory.ensure_saved(1) && !inventory.ensure_saved(2));
        assert!(inventory.start_saves()[0].1.is_empty());
    }
}
