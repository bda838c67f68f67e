//! The webhook's certificate authority, which the replicas share through a Secret. Each signs its own serving
//! certificate with it, and keeps that in memory.

use std::collections::BTreeMap;

use anyhow::{Context, ensure};
use axum_server::tls_rustls::RustlsConfig;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::ByteString;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
    PKCS_ECDSA_P256_SHA256,
};

const FORMAT: &str = "1";
const LIFETIME: SignedDuration = SignedDuration::from_hours(365 * 24);
const RENEW_AFTER: SignedDuration = SignedDuration::from_hours(240 * 24);
/// How long a replaced authority stays trusted, for replicas that are slow to notice.
const OVERLAP: SignedDuration = SignedDuration::from_mins(10);
const CLOCK_SKEW: SignedDuration = SignedDuration::from_hours(24);

#[derive(Clone, PartialEq)]
pub struct Authority {
    pub certificate: String,
    key: String,
    issued: Timestamp,
    /// The bundle that was registered when this one was issued.
    previous: String,
}

impl Authority {
    pub fn issue(now: Timestamp, previous: String) -> anyhow::Result<Self> {
        let key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?;
        let certificate = authority_parameters(now)?.self_signed(&key)?.pem();
        Ok(Self { certificate, key: key.serialize_pem(), issued: now, previous })
    }

    pub async fn read(data: &BTreeMap<String, ByteString>) -> anyhow::Result<Self> {
        let text =
            |key: &str| anyhow::Ok(String::from_utf8(data.get(key).with_context(|| format!("no {key}"))?.0.clone())?);
        ensure!(text("format")? == FORMAT, "unknown format");
        let authority = Self {
            certificate: text("ca.crt")?,
            key: text("ca.key")?,
            issued: text("issued")?.parse()?,
            previous: text("previous.crt").unwrap_or_default(),
        };
        KeyPair::from_pem(&authority.key)?;
        // Fails unless the key is the certificate's.
        RustlsConfig::from_pem(authority.certificate.clone().into(), authority.key.clone().into()).await?;
        Ok(authority)
    }

    pub fn data(&self) -> BTreeMap<String, ByteString> {
        let Self { certificate, key, issued, previous } = self;
        let entries = [
            ("format", FORMAT),
            ("ca.crt", certificate),
            ("ca.key", key),
            ("issued", &issued.to_string()),
            ("previous.crt", previous),
        ];
        entries.map(|(key, text)| (key.to_owned(), ByteString(text.into()))).into()
    }

    pub fn is_due(&self, now: Timestamp) -> bool {
        !(-CLOCK_SKEW..RENEW_AFTER).contains(&now.duration_since(self.issued))
    }

    /// Forgets the replaced authority once its time is up. That is stored, so replicas whose clocks differ still agree.
    pub fn aged(mut self, now: Timestamp) -> Self {
        if now.duration_since(self.issued) > OVERLAP {
            self.previous.clear();
        }
        self
    }

    /// What the API server is to trust.
    pub fn bundle(&self) -> String {
        format!("{}{}", self.certificate, self.previous)
    }

    pub async fn serving(&self, host: String) -> anyhow::Result<RustlsConfig> {
        let mut parameters = parameters("Fleetpost webhook", vec![host], self.issued)?;
        parameters.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        parameters.use_authority_key_identifier_extension = true;
        let issuer = Issuer::new(authority_parameters(self.issued)?, KeyPair::from_pem(&self.key)?);
        let key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?;
        let certificate = parameters.signed_by(&key, &issuer)?;
        Ok(RustlsConfig::from_pem(certificate.pem().into(), key.serialize_pem().into()).await?)
    }
}

fn authority_parameters(issued: Timestamp) -> anyhow::Result<CertificateParams> {
    let mut parameters = parameters("Fleetpost webhook authority", Vec::new(), issued)?;
    parameters.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    parameters.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    Ok(parameters)
}

fn parameters(name: &str, hosts: Vec<String>, issued: Timestamp) -> anyhow::Result<CertificateParams> {
    let mut parameters = CertificateParams::new(hosts)?;
    parameters.distinguished_name.push(DnType::CommonName, name);
    parameters.not_before = std::time::SystemTime::from(issued.checked_sub(CLOCK_SKEW)?).into();
    parameters.not_after = std::time::SystemTime::from(issued.checked_add(LIFETIME)?).into();
    Ok(parameters)
}
