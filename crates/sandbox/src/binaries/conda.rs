//! Fetching from conda-forge, whose installers verify what they download.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, io};

use anyhow::Result;

use crate::process::output_of;

pub fn installer() -> Option<PathBuf> {
    let path = env::var_os("PATH")?;
    ["micromamba", "mamba", "conda"]
        .iter()
        .find_map(|name| env::split_paths(&path).map(|dir| dir.join(name)).find(|file| file.is_file()))
}

pub fn fetch(installer: &Path, packages: &[String], into: &Path) -> Result<()> {
    // The programs are statically linked, so they need none of the packages' dependencies.
    output_of(
        Command::new(installer)
            .args(["create", "--yes", "--no-deps", "--override-channels", "--channel", "conda-forge", "--prefix"])
            .arg(into)
            .args(packages)
            .stdout(io::stderr()),
    )
    .map(drop)
}
