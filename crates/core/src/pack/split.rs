//! Dividing keys among envelopes.
//!
//! A set that does not fit is halved by the next bit of each key's hash, and the halves are named for their bits. So
//! a new key changes one envelope, and a key moves only out of an envelope that the placement ceases to name, into
//! one that it begins to name. However slowly a new pack is applied, no revision lacks an object or has it twice.

use std::collections::BTreeMap;

use sha2::{Digest, Sha256};

use super::Wrapped;
use crate::digest;

const MOST_KEYS: usize = 50;
/// As many as a placement has selectors.
const MOST_ENVELOPES: usize = 100;
/// Within the 256 KiB annotation of a client-side apply.
const PREFERRED_BYTES: usize = 240 << 10;
/// Leaves room for the status and the managed fields in etcd's 1.5 MiB.
const MOST_BYTES: usize = 1400 << 10;

struct Sized<'a> {
    key: &'a str,
    hash: [u8; 32],
    bytes: usize,
}

pub type Envelopes = Vec<(String, Vec<(String, Wrapped)>)>;

pub fn split(name: &str, mut by_key: BTreeMap<String, Wrapped>) -> Result<Envelopes, String> {
    let (mut definitions, mut others) = (Vec::new(), Vec::new());
    for (key, wrapped) in &by_key {
        let bytes = key.len() + digest::to_json(&(&wrapped.manifest, &wrapped.data_from)).len();
        if bytes > MOST_BYTES {
            let Wrapped { place, id, .. } = wrapped;
            return Err(format!("{place}: {id} has {} KiB, and an envelope holds {}", bytes >> 10, MOST_BYTES >> 10));
        }
        // CRDs are large, and would scatter the small objects among them.
        let class = if wrapped.id.is_definition() { &mut definitions } else { &mut others };
        class.push(Sized { key, hash: Sha256::digest(key).into(), bytes });
    }
    let layout = |room| {
        let mut envelopes = Vec::new();
        divide(&format!("{name}.crds"), String::new(), definitions.iter().collect(), room, &mut envelopes);
        divide(name, String::new(), others.iter().collect(), room, &mut envelopes);
        Some(envelopes).filter(|envelopes| envelopes.len() <= MOST_ENVELOPES)
    };
    let envelopes = layout(PREFERRED_BYTES).or_else(|| layout(MOST_BYTES)).ok_or_else(|| {
        format!(
            "{} objects need more than the {MOST_ENVELOPES} envelopes of a placement; make several packs",
            by_key.len()
        )
    })?;
    let mut take = |keys: Vec<String>| keys.iter().filter_map(|key| by_key.remove_entry(key)).collect();
    Ok(envelopes.into_iter().map(|(name, keys)| (name, take(keys))).collect())
}

fn divide(name: &str, bits: String, keys: Vec<&Sized>, room: usize, envelopes: &mut Vec<(String, Vec<String>)>) {
    let fits = keys.len() <= MOST_KEYS && keys.iter().map(|key| key.bytes).sum::<usize>() <= room;
    if keys.len() > 1 && !fits {
        let depth = bits.len();
        let (zeros, ones) = keys.into_iter().partition(|key| key.hash[depth / 8] >> (depth % 8) & 1 == 0);
        divide(name, format!("{bits}0"), zeros, room, envelopes);
        divide(name, format!("{bits}1"), ones, room, envelopes);
    } else if !keys.is_empty() {
        let name = if bits.is_empty() { name.to_owned() } else { format!("{name}.{bits}") };
        envelopes.push((name, keys.iter().map(|key| key.key.to_owned()).collect()));
    }
}
