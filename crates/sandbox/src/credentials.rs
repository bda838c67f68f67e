//! A control plane's keys, tokens and kubeconfigs.

use std::fs::File;
use std::io::Write;
use std::net::SocketAddr;
use std::ops::Range;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::SystemTime;

use anyhow::{Context, Result};
use k8s_openapi::ByteString;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    PKCS_ECDSA_P256_SHA256,
};
use serde_json::json;

/// Writes a file that only its owner can read.
pub fn write_private(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    let file = File::options().create(true).write(true).truncate(true).mode(0o600).open(path);
    file.and_then(|mut file| file.write_all(content.as_ref()))
        .with_context(|| format!("cannot write {}", path.display()))
}

fn key() -> Result<KeyPair> {
    Ok(KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?)
}

fn authority_params() -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, "fleetpost-sandbox");
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params
}

/// Writes an API server's keys into `dir`, and returns the certificate of their authority.
pub fn write_keys(dir: &Path) -> Result<String> {
    let authority_key = key()?;
    write_private(&dir.join("ca.key"), authority_key.serialize_pem())?;
    let authority = CertifiedIssuer::self_signed(authority_params(), authority_key)?;
    write_private(&dir.join("ca.crt"), authority.pem())?;

    let mut params = CertificateParams::new(["127.0.0.1".to_owned(), "localhost".to_owned()])?;
    params.distinguished_name.push(DnType::CommonName, "kube-apiserver");
    params.extended_key_usages.push(ExtendedKeyUsagePurpose::ServerAuth);
    let serving = key()?;
    write_private(&dir.join("serving.crt"), params.signed_by(&serving, &authority)?.pem())?;
    write_private(&dir.join("serving.key"), serving.serialize_pem())?;

    let signing = key()?;
    write_private(&dir.join("accounts.key"), signing.serialize_pem())?;
    write_private(&dir.join("accounts.pub"), signing.public_key_pem())?;
    Ok(authority.pem())
}

/// A user's certificate and key, from the authority in `dir`.
pub fn client_certificate(dir: &Path, user: &str, valid: Range<SystemTime>) -> Result<[String; 2]> {
    let authority = Issuer::new(authority_params(), KeyPair::from_pem(&std::fs::read_to_string(dir.join("ca.key"))?)?);
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, user);
    params.extended_key_usages.push(ExtendedKeyUsagePurpose::ClientAuth);
    (params.not_before, params.not_after) = (valid.start.into(), valid.end.into());
    let key = key()?;
    Ok([params.signed_by(&key, &authority)?.pem(), key.serialize_pem()])
}

pub fn new_token() -> String {
    hex::encode(rand::random::<[u8; 24]>())
}

/// A self-contained kubeconfig whose cluster and context are both called `cluster`.
pub fn kubeconfig(cluster: &str, server: SocketAddr, authority: &str, token: &str) -> String {
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": cluster, "cluster": {
            "server": format!("https://{server}"),
            "certificate-authority-data": ByteString(authority.into()),
        }}],
        "users": [{"name": cluster, "user": {"token": token}}],
        "contexts": [{"name": cluster, "context": {"cluster": cluster, "user": cluster}}],
        "current-context": cluster,
    });
    format!("{config:#}\n")
}
