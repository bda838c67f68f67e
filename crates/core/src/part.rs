//! Turning parts into the bytes of Secrets, and back.

use std::io::{Read, Write};

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use fleetpost_api::part::{FORMAT, MAX_BYTES};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::digest;

/// Under the 1 MiB that a Secret may hold.
const SLICE_BYTES: usize = 900 << 10;

/// A part's JSON, with the digest that names it.
#[derive(Clone, Debug)]
pub struct Encoded {
    pub digest: String,
    json: Vec<u8>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum PartError {
    #[error("it is larger than the limit of {} MiB", MAX_BYTES >> 20)]
    TooLarge,
    #[error("it is corrupt: {0}")]
    Corrupt(String),
    #[error("it does not match its digest")]
    WrongDigest,
    #[error("its format is {0}, and this release reads {FORMAT}; upgrade Fleetpost here")]
    UnknownFormat(u32),
}

/// `content` is a struct with a `format` field, such as [`fleetpost_api::part::Part`].
pub fn encode(content: &impl Serialize) -> Result<Encoded, PartError> {
    let json = digest::to_json(content);
    if json.len() > MAX_BYTES {
        return Err(PartError::TooLarge);
    }
    Ok(Encoded { digest: digest::of_bytes(&json), json })
}

impl Encoded {
    /// The data of each Secret, in order.
    pub fn slices(&self) -> std::io::Result<Vec<Vec<u8>>> {
        let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
        gzip.write_all(&self.json)?;
        Ok(gzip.finish()?.chunks(SLICE_BYTES).map(<[u8]>::to_vec).collect())
    }
}

/// `gzip` is the data of the part's Secrets, joined in order.
pub fn decode<T: DeserializeOwned>(gzip: &[u8], expected_digest: &str) -> Result<T, PartError> {
    parse(&inflate(gzip, expected_digest)?)
}

/// Fails only if the stored bytes are not those that were written.
pub fn inflate(gzip: &[u8], expected_digest: &str) -> Result<Vec<u8>, PartError> {
    let mut json = Vec::new();
    let mut bounded = GzDecoder::new(gzip).take(MAX_BYTES as u64 + 1);
    bounded.read_to_end(&mut json).map_err(|error| PartError::Corrupt(error.to_string()))?;
    if json.len() > MAX_BYTES {
        return Err(PartError::TooLarge);
    }
    if digest::of_bytes(&json) != expected_digest {
        return Err(PartError::WrongDigest);
    }
    Ok(json)
}

pub fn parse<T: DeserializeOwned>(json: &[u8]) -> Result<T, PartError> {
    #[derive(Deserialize)]
    struct Header {
        format: u32,
    }

    // The parser's own message may quote a Secret's value.
    let corrupt = |error: serde_json::Error| PartError::Corrupt(format!("unexpected JSON at byte {}", error.column()));
    match serde_json::from_slice::<Header>(json).map_err(corrupt)?.format {
        FORMAT => serde_json::from_slice(json).map_err(corrupt),
        other => Err(PartError::UnknownFormat(other)),
    }
}

#[cfg(test)]
mod tests {
    use fleetpost_api::part::{Item, Part, Reach};
    use serde_json::json;

    use super::*;

    fn stored(content: &impl Serialize) -> (Vec<u8>, String) {
        let encoded = encode(content).unwrap();
        (encoded.slices().unwrap().concat(), encoded.digest)
    }

    #[test]
    fn content_that_does_not_compress_spans_several_secrets() {
        let noise: String = (0..40_000u32).map(|n| digest::of_bytes(&n.to_le_bytes())).collect();
        let part = Part::new(vec![Item { manifest: json!({"noise": noise}), ..Item::default() }]);
        let slices = encode(&part).unwrap().slices().unwrap();
        assert!(slices.len() > 1 && slices.iter().all(|slice| slice.len() < 1 << 20));
        let (gzip, digest) = stored(&part);
        assert_eq!(decode(&gzip, &digest), Ok(part));
    }

    #[test]
    fn format_1_still_opens() {
        let item = json!({"source": {"name": "e", "key": "k"}, "reach": {"namespace": "app"}, "manifest": {"a": 1}});
        let (gzip, digest) = stored(&json!({"format": 1, "items": [item]}));
        let part: Part = decode(&gzip, &digest).unwrap();
        assert_eq!(part.items[0].reach, Reach::Namespace("app".into()));
        assert_eq!(part.items[0].source.as_ref().unwrap().key, "k");
    }

    #[test]
    fn a_bad_part_is_an_error_and_never_an_empty_list() {
        let (gzip, digest) = stored(&Part::new(Vec::new()));
        assert_eq!(decode::<Part>(&gzip, "other"), Err(PartError::WrongDigest));
        assert!(matches!(decode::<Part>(&gzip[..gzip.len() - 4], &digest), Err(PartError::Corrupt(_))));
        let (gzip, digest) = stored(&json!({"format": 2}));
        assert_eq!(decode::<Part>(&gzip, &digest), Err(PartError::UnknownFormat(2)));
        let bomb = Encoded { digest: String::new(), json: vec![b' '; MAX_BYTES + 2] };
        assert_eq!(decode::<Part>(&bomb.slices().unwrap().concat(), ""), Err(PartError::TooLarge));
    }
}
