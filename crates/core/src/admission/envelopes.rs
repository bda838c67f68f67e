//! The rules for envelopes.

use fleetpost_api::envelope::{Entry, Envelope};
use fleetpost_api::part::Item;
use fleetpost_api::reference::ResourceId;
use serde_json::Map;

use super::{Served, Type, Verdict};
use crate::{manifest, unwrap};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeyFault {
    pub key: String,
    pub message: String,
    /// False for a kind that the hub lacks, which the members may well have.
    pub certain: bool,
}

/// A fault refuses only a new or edited entry of `spec.manifests` that does not bypass validation.
pub fn envelope(new: &Envelope, old: Option<&Envelope>, served: &Served) -> Verdict {
    let same = |a: &Entry, b: &Entry| {
        (a.key, a.bypass_validation, a.data_from, a.manifest) == (b.key, b.bypass_validation, b.data_from, b.manifest)
    };
    let old = old.filter(|old| old.allows_namespaced() == new.allows_namespaced());
    let mut verdict = Verdict::default();
    for KeyFault { key, message, certain } in envelope_faults(new, served) {
        let strict = new.entries().find(|entry| entry.key == key).is_some_and(|entry| {
            !entry.bypass_validation && !old.is_some_and(|old| old.entries().any(|before| same(&before, &entry)))
        });
        let refuses = certain && strict && new.data.is_empty();
        (if refuses { &mut verdict.faults } else { &mut verdict.warnings }).push(format!("key {key:?}: {message}"));
    }
    verdict
}

/// Faults of structure, scope, schema and identity, in order of key.
pub fn envelope_faults(envelope: &Envelope, served: &Served) -> Vec<KeyFault> {
    let items = items(envelope);
    let mut faults = Vec::new();
    let mut add = |key: &str, message, certain| faults.push(KeyFault { key: key.to_owned(), message, certain });
    let mut placed = Vec::new();
    for (Entry { key, .. }, item) in envelope.entries().zip(&items) {
        let named = ResourceId::of(&item.manifest);
        let type_ = Type::from(&named);
        let known = served.get(&type_);
        match manifest::check_if_known(item, known.map(|known| known.namespaced)) {
            Ok(id) => placed.push((key, item.source.as_ref(), id)),
            Err(fault) => {
                add(key, fault.message, true);
                continue;
            }
        }
        match known.map(|known| &known.openapi) {
            None => add(key, format!("the hub does not serve the kind {type_}, so its fields are not checked"), false),
            Some(None) => {}
            Some(Some(openapi)) => openapi.check(&item.manifest).into_iter().for_each(|fault| add(key, fault, true)),
        }
    }
    for (key, fault) in manifest::duplicates(placed.iter().map(|(key, source, id)| (*key, *source, id))) {
        add(key, fault.message, true);
    }
    faults.sort_by(|a, b| a.key.cmp(&b.key));
    faults
}

/// In the order of `Envelope::entries`. The Secret of a `dataFrom` may be created later, so none is missing here.
pub(super) fn items(envelope: &Envelope) -> Vec<Item> {
    unwrap::unwrap(envelope, |_| Some(Map::new()))
}
