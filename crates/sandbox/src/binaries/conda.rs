//! Fetching from conda-forge, whose installers verify what they download.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, io};

use anyhow::Result;

use super::{ETCD_VERSION, KUBERNETES_VERSION};
use crate::process::output_of;

pub fn installer() -> Option<PathBuf> {
    let path = env::var_os("PATH")?;
    ["micromamba", "mamba", "conda"]
        .iter()
        .find_map(|name| env::split_paths(&path).map(|dir| dir.join(name)).find(|file| file.is_file()))
}

pub fn fetch(installer: &Path, into: &Path) -> Result<()> {
    // The programs are statically linked, so they need none of the packages' dependencies.
    output_of(
        Command::new(installer)
            .args(["create", "--yes", "--no-deps", "--override-channels", "--channel", "conda-forge", "--prefix"])
            .arg(into)
            .arg(format!("kubernetes-server={KUBERNETES_VERSION}"))
            .arg(format!("kubernetes-client={KUBERNETES_VERSION}"))
            .arg(format!("etcd={ETCD_VERSION}"))
            .stdout(io::stderr()),
    )
    .map(drop)
}
