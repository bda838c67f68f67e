//! Fetching the projects' own release downloads, each checked against the checksum published with it.

use std::env::consts::{ARCH, OS};
use std::fs::{self, Permissions};
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use sha2::{Digest, Sha256};
use ureq::Body;
use ureq::tls::{RootCerts, TlsConfig};

use super::{ETCD_VERSION, HELM_VERSION, KUBERNETES_PROGRAMS, KUBERNETES_VERSION};
use crate::process::output_of;

pub struct Sites<'a> {
    kubernetes: &'a str,
    etcd: &'a str,
}

impl Sites<'_> {
    pub const OFFICIAL: Self =
        Self { kubernetes: "https://dl.k8s.io/release", etcd: "https://github.com/etcd-io/etcd/releases/download" };
}

pub fn fetch(sites: &Sites, into: &Path) -> Result<()> {
    let arch = architecture()?;
    let bin = into.join("bin");
    fs::create_dir_all(&bin)?;

    for program in KUBERNETES_PROGRAMS {
        let url = format!("{}/v{KUBERNETES_VERSION}/bin/linux/{arch}/{program}", sites.kubernetes);
        let checksum = get(&format!("{url}.sha256"))?.read_to_string()?;
        download(&url, checksum.trim(), &bin.join(program))?;
        fs::set_permissions(bin.join(program), Permissions::from_mode(0o755))?;
    }

    let release = format!("{}/v{ETCD_VERSION}", sites.etcd);
    let name = format!("etcd-v{ETCD_VERSION}-linux-{arch}.tar.gz");
    unpack(&release, &name, "SHA256SUMS", into)
}

pub fn fetch_helm(into: &Path) -> Result<()> {
    let name = format!("helm-v{HELM_VERSION}-linux-{}.tar.gz", architecture()?);
    fs::create_dir_all(into.join("bin"))?;
    unpack("https://get.helm.sh", &name, &format!("{name}.sha256sum"), into)
}

/// Puts the content of the archive's one folder in `into`/bin.
fn unpack(release: &str, name: &str, checksum_file: &str, into: &Path) -> Result<()> {
    let checksums = get(&format!("{release}/{checksum_file}"))?.read_to_string()?;
    let checksum = checksums.lines().find_map(|line| line.strip_suffix(name));
    let checksum = checksum.with_context(|| format!("{release}/{checksum_file} does not list {name}"))?;
    let (archive, bin) = (into.join(name), into.join("bin"));
    download(&format!("{release}/{name}"), checksum.trim(), &archive)?;
    output_of(Command::new("tar").arg("-xzf").arg(archive).arg("--strip-components=1").arg("-C").arg(bin)).map(drop)
}

fn architecture() -> Result<&'static str> {
    match (OS, ARCH) {
        ("linux", "x86_64") => Ok("amd64"),
        ("linux", "aarch64") => Ok("arm64"),
        _ => bail!("Kubernetes publishes no servers for {OS} on {ARCH}; install micromamba to use conda-forge's"),
    }
}

fn get(url: &str) -> Result<Body> {
    #[allow(deprecated, reason = "ring has no post-quantum algorithms, but it is the provider that kube is built with")]
    let provider = rustls::crypto::ring::default_provider();
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(provider.into());
    let patience = Some(Duration::from_secs(60));
    let request = ureq::get(url).config().tls_config(tls.build()).timeout_connect(patience).timeout_per_read(patience);
    let response = request.https_only(url.starts_with("https:")).build().call();
    Ok(response.with_context(|| format!("cannot get {url}"))?.into_body())
}

fn download(url: &str, checksum: &str, file: &Path) -> Result<()> {
    let mut body = get(url)?.into_reader();
    let mut bytes = Vec::new();
    while body.by_ref().take(4_000_000).read_to_end(&mut bytes).with_context(|| format!("cannot get {url}"))? > 0 {
        eprint!("\r{url}: {} MB", bytes.len() / 1_000_000);
    }
    eprintln!();
    let found = hex::encode(Sha256::digest(&bytes));
    ensure!(found == checksum, "{url} has the SHA-256 checksum {found}, but {checksum} is published for it");
    Ok(fs::write(file, bytes)?)
}

#[cfg(test)]
#[cfg(target_os = "linux")]
mod tests {
    use std::collections::HashMap;
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;

    use super::*;

    type Files = HashMap<String, Vec<u8>>;

    /// The files of both sites, laid out as the real ones are. Each program is a script that prints its name.
    fn published() -> Files {
        let arch = architecture().unwrap();
        let script = |program: &str| format!("#!/bin/sh\necho {program}\n").into_bytes();
        let checksum = |bytes: &[u8]| hex::encode(Sha256::digest(bytes));
        let mut files = Files::new();
        for program in KUBERNETES_PROGRAMS {
            let path = format!("/v{KUBERNETES_VERSION}/bin/linux/{arch}/{program}");
            files.insert(format!("{path}.sha256"), checksum(&script(program)).into());
            files.insert(path, script(program));
        }

        let dir = tempfile::tempdir().unwrap();
        let name = format!("etcd-v{ETCD_VERSION}-linux-{arch}");
        fs::create_dir(dir.path().join(&name)).unwrap();
        fs::write(dir.path().join(&name).join("etcd"), script("etcd")).unwrap();
        let archive = output_of(Command::new("tar").args(["-czf", "-", &name]).current_dir(&dir)).unwrap();
        let sums = format!("{}  another.zip\n{}  {name}.tar.gz\n", checksum(b"another"), checksum(&archive));
        files.insert(format!("/v{ETCD_VERSION}/SHA256SUMS"), sums.into());
        files.insert(format!("/v{ETCD_VERSION}/{name}.tar.gz"), archive);
        files
    }

    fn fetch_from(files: Files) -> Result<tempfile::TempDir> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let site = format!("http://{}", listener.local_addr()?);
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
                let reply = match files.get(head[0].split(' ').nth(1).unwrap()) {
                    Some(body) => [b"HTTP/1.0 200 OK\r\n\r\n".as_slice(), body].concat(),
                    None => b"HTTP/1.0 404 Not Found\r\n\r\n".to_vec(),
                };
                stream.write_all(&reply).unwrap();
            }
        });
        let into = tempfile::tempdir()?;
        fetch(&Sites { kubernetes: &site, etcd: &site }, into.path()).map(|()| into)
    }

    #[test]
    fn downloads_become_programs() {
        let into = fetch_from(published()).unwrap();
        let kubectl = into.path().join("bin/kubectl");
        assert_eq!(fs::read_to_string(&kubectl).unwrap(), "#!/bin/sh\necho kubectl\n");
        assert_eq!(kubectl.metadata().unwrap().permissions().mode() & 0o777, 0o755);
        assert!(into.path().join("bin/etcd").is_file());
    }

    #[test]
    fn a_download_that_differs_from_its_checksum_is_refused() {
        for ending in ["kube-apiserver", ".tar.gz"] {
            let mut files = published();
            files.iter_mut().find(|(path, _)| path.ends_with(ending)).unwrap().1.push(0);
            let error = fetch_from(files).unwrap_err().to_string();
            assert!(error.contains(&format!("{ending} has the SHA-256 checksum")), "{error}");
        }
    }

    #[test]
    fn a_download_with_no_checksum_is_refused() {
        let mut files = published();
        files.retain(|path, _| !path.ends_with("kubectl.sha256"));
        assert!(fetch_from(files).unwrap_err().to_string().ends_with("kubectl.sha256"));
    }
}
