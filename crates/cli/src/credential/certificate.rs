//! What a client certificate says of itself.

use std::ops::Range;

use base64::prelude::{BASE64_STANDARD, Engine};
use kube::config::AuthInfo;
use yasna::tags::TAG_UTCTIME;
use yasna::{ASN1Result, BERReader, Tag};

/// A kubeconfig user's certificate as it is now, in PEM.
pub fn read(user: &AuthInfo) -> Option<String> {
    match &user.client_certificate_data {
        Some(data) => String::from_utf8(BASE64_STANDARD.decode(data).ok()?).ok(),
        None => std::fs::read_to_string(user.client_certificate.as_ref()?).ok(),
    }
}

/// When the first certificate of a chain is valid, in seconds since 1970.
pub fn validity(chain: &str) -> Option<Range<i64>> {
    let leaf = pem::parse_many(chain).ok()?.into_iter().find(|block| block.tag() == "CERTIFICATE")?;
    let signed = elements(elements(leaf.contents())?.first()?)?;
    // The version is optional. The serial number, the algorithm and the issuer follow it.
    let has_version = yasna::parse_der(signed.first()?, |first| first.read_tagged_der()).ok()?.tag() == Tag::context(0);
    let period = |period: BERReader| period.read_sequence(|ends| Ok(time(ends.next())?..time(ends.next())?));
    yasna::parse_der(signed.get(3 + usize::from(has_version))?, period).ok()
}

fn elements(sequence: &[u8]) -> Option<Vec<Vec<u8>>> {
    yasna::parse_der(sequence, |sequence| sequence.collect_sequence_of(|element| element.read_der())).ok()
}

fn time(reader: BERReader) -> ASN1Result<i64> {
    Ok(match reader.lookahead_tag()? {
        TAG_UTCTIME => reader.read_utctime()?.datetime().unix_timestamp(),
        _ => reader.read_generalized_time()?.datetime().unix_timestamp(),
    })
}

#[cfg(test)]
mod tests {
    use rcgen::{CertificateParams, KeyPair, date_time_ymd};

    use super::*;

    #[test]
    fn the_first_certificate_counts_in_either_form_of_time() {
        let key = KeyPair::generate().unwrap();
        let until = |year| {
            let mut params = CertificateParams::default();
            (params.not_before, params.not_after) = (date_time_ymd(2020, 1, 1), date_time_ymd(year, 1, 1));
            params.self_signed(&key).unwrap().pem()
        };
        let block = |der: &[u8]| pem::encode(&pem::Pem::new("CERTIFICATE", der));
        let cases = [
            (until(2030), Some(1_893_456_000)),
            (until(2060), Some(2_840_140_800)),
            (key.serialize_pem() + &until(2030) + &until(2060), Some(1_893_456_000)),
            (key.serialize_pem(), None),
            (block(b"\x30\x02\x30\x00"), None),
            (block(&pem::parse(until(2030)).unwrap().contents()[..100]), None),
            (String::new(), None),
        ];
        for (chain, end) in cases {
            assert_eq!(validity(&chain), end.map(|end| 1_577_836_800..end), "{chain}");
        }
    }
}
