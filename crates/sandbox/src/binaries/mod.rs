//! Finds the Kubernetes and etcd programs, fetching them on first use.

mod conda;
mod releases;

use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf, absolute};

use anyhow::{Context, Result, ensure};

const KUBERNETES_VERSION: &str = "1.34.3";
const ETCD_VERSION: &str = "3.4.16";
const HELM_VERSION: &str = "4.2.0";

const KUBERNETES_PROGRAMS: [&str; 3] = ["kube-apiserver", "kube-controller-manager", "kubectl"];
const ETCD_PROGRAMS: [&str; 2] = ["etcd", "etcdctl"];

/// The path of `etcd`, `etcdctl`, `kube-apiserver`, `kube-controller-manager`, `kubectl` or `helm`.
///
/// The folder that `KUBEBUILDER_ASSETS` names comes first. It often has no controller manager, so whatever it
/// lacks comes from the cache.
pub fn locate(program: &str) -> Result<PathBuf> {
    if let Some(assets) = path_from_env("KUBEBUILDER_ASSETS") {
        ensure!(assets.is_dir(), "KUBEBUILDER_ASSETS names {}, which is not a folder", assets.display());
        if assets.join(program).is_file() {
            return Ok(absolute(assets.join(program))?);
        }
    }
    let cache = path_from_env("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
    let cache = absolute(cache.context("no cache folder: set HOME or XDG_CACHE_HOME")?)?.join("fleetpost");
    let folder = match program {
        "helm" => cached_as(&cache, &format!("helm-{HELM_VERSION}"), &["helm"], fetch_helm),
        _ => cached(&cache, fetch),
    };
    let folder = folder.with_context(|| {
        format!("cannot fetch {program}; to use your own, put it in a folder and name that in KUBEBUILDER_ASSETS")
    })?;
    Ok(folder.join(program))
}

/// Fetches now all that a sandbox runs, so that progress shows in this process.
pub fn prepare() -> Result<()> {
    KUBERNETES_PROGRAMS.iter().chain(&["etcd"]).try_for_each(|program| locate(program).map(drop))
}

fn path_from_env(variable: &str) -> Option<PathBuf> {
    env::var_os(variable).filter(|value| !value.is_empty()).map(PathBuf::from)
}

fn cached(cache: &Path, fetch: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let programs = [KUBERNETES_PROGRAMS.as_slice(), &ETCD_PROGRAMS].concat();
    cached_as(cache, &format!("kubernetes-{KUBERNETES_VERSION}-etcd-{ETCD_VERSION}"), &programs, fetch)
}

/// A folder of programs in the cache, which appears whole or not at all. `fetch` must leave them in `<its argument>/bin`.
fn cached_as(cache: &Path, name: &str, programs: &[&str], fetch: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let folder = cache.join(name);
    if folder.is_dir() {
        return Ok(folder);
    }
    fs::create_dir_all(cache).with_context(|| format!("cannot create {}", cache.display()))?;
    let lock = File::create(cache.join("fetch.lock"))?;
    lock.lock()?;
    if folder.is_dir() {
        return Ok(folder);
    }

    let staging = cache.join("fetching");
    let _ = fs::remove_dir_all(&staging);
    let (fetched, kept) = (staging.join("fetched"), staging.join("kept"));
    fs::create_dir_all(&kept)?;
    let outcome = fetch(&fetched).and_then(|()| {
        for program in programs {
            fs::rename(fetched.join("bin").join(program), kept.join(program))
                .with_context(|| format!("the download has no {program}"))?;
        }
        Ok(fs::rename(&kept, &folder)?)
    });
    let _ = fs::remove_dir_all(&staging);
    outcome.map(|()| folder)
}

fn fetch(into: &Path) -> Result<()> {
    eprintln!("Fetching Kubernetes {KUBERNETES_VERSION} and etcd {ETCD_VERSION}. This happens once.");
    let packages = [
        format!("kubernetes-server={KUBERNETES_VERSION}"),
        format!("kubernetes-client={KUBERNETES_VERSION}"),
        format!("etcd={ETCD_VERSION}"),
    ];
    match conda::installer() {
        Some(installer) => conda::fetch(&installer, &packages, into),
        None => releases::fetch(&releases::Sites::OFFICIAL, into),
    }
}

fn fetch_helm(into: &Path) -> Result<()> {
    match conda::installer() {
        Some(installer) => conda::fetch(&installer, &[format!("kubernetes-helm={HELM_VERSION}")], into),
        None => releases::fetch_helm(into),
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;

    fn write_programs(into: &Path, programs: &[&str]) -> Result<()> {
        fs::create_dir_all(into.join("bin"))?;
        Ok(programs.iter().try_for_each(|program| fs::write(into.join("bin").join(program), program))?)
    }

    fn write_all(into: &Path) -> Result<()> {
        write_programs(into, &KUBERNETES_PROGRAMS).and(write_programs(into, &ETCD_PROGRAMS))
    }

    #[test]
    fn concurrent_first_uses_fetch_once() {
        let cache = tempfile::tempdir().unwrap();
        let fetches = AtomicUsize::new(0);
        let fetch = |into: &Path| {
            fetches.fetch_add(1, Ordering::SeqCst);
            write_all(into)
        };
        std::thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| assert!(cached(cache.path(), fetch).unwrap().join("etcdctl").is_file()));
            }
        });
        assert_eq!(fetches.into_inner(), 1);
    }

    #[test]
    fn an_incomplete_fetch_is_not_cached() {
        let cache = tempfile::tempdir().unwrap();
        let error = cached(cache.path(), |into| write_programs(into, &KUBERNETES_PROGRAMS)).unwrap_err();
        assert_eq!(error.to_string(), "the download has no etcd");
        assert!(cached(cache.path(), write_all).unwrap().join("etcd").is_file());
    }
}
