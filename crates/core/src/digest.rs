//! Digests that are stored, and so must not change between releases.

use serde::Serialize;
use sha2::{Digest, Sha256};

pub fn of_bytes(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// The JSON of one of our own types or of a `Value`, whose keys are sorted.
pub fn to_json(value: &impl Serialize) -> Vec<u8> {
    // Only a map with keys that are not strings could fail, and there is none.
    serde_json::to_vec(value).unwrap_or_default()
}

/// 64 bits of the digest of a value's JSON: enough to notice a change.
pub fn short(value: &impl Serialize) -> String {
    hex::encode(&Sha256::digest(to_json(value))[..8])
}

#[cfg(test)]
mod tests {
    /// A dependency that turned on serde_json's `preserve_order` would change every stored digest.
    #[test]
    fn key_order_does_not_matter() {
        let value: serde_json::Value = serde_json::from_str(r#"{"b":1,"a":2}"#).unwrap();
        assert_eq!(super::to_json(&value), br#"{"a":2,"b":1}"#);
    }

    /// Manifests are parsed and printed several times on their way, which without `float_roundtrip` can shift a number.
    #[test]
    fn a_float_keeps_its_last_digit() {
        for step in 1..1000 {
            let text = serde_json::to_string(&(f64::from(step) / 7.0)).unwrap();
            assert_eq!(serde_json::from_str::<serde_json::Value>(&text).unwrap().to_string(), text);
        }
    }
}
