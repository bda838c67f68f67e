//! What users pass in: names, and manifests from files, folders and standard input.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use fleetpost_core::labels;
use fleetpost_core::yaml::{self, Document, MAX_BYTES, YamlError};
use jiff::SignedDuration;
use walkdir::WalkDir;

const EXTENSIONS: [&str; 3] = ["json", "yaml", "yml"];

/// The parser of a flag.
pub fn dns_label(text: &str) -> Result<String, String> {
    labels::check_dns_label(text).map(|()| text.to_owned())
}

/// Every object, or the first error.
pub fn documents(paths: &[PathBuf]) -> Result<Vec<Document>> {
    let mut documents = Vec::new();
    for (file, read) in files(paths)? {
        documents.extend(read.map_err(|YamlError { line, message }| anyhow!("{file}:{line}: {message}"))?);
    }
    Ok(documents)
}

pub type Parsed = Result<Vec<Document>, YamlError>;

/// Each file's name, with its objects or with what is wrong in it.
pub fn files(paths: &[PathBuf]) -> Result<Vec<(String, Parsed)>> {
    let mut files = Vec::new();
    for path in paths {
        for path in if path.is_dir() { manifests_in(path)? } else { vec![path.clone()] } {
            let (name, bytes) = match path.to_str() {
                Some("-") => ("stdin".to_owned(), read(std::io::stdin())),
                _ => (path.display().to_string(), File::open(&path).map_err(Into::into).and_then(read)),
            };
            let parsed = yaml::read(&name, &bytes.with_context(|| format!("reading {name}"))?);
            files.push((name, parsed));
        }
    }
    Ok(files)
}

fn read(source: impl Read) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() <= MAX_BYTES, "it is larger than the limit of {} MiB", MAX_BYTES >> 20);
    Ok(bytes)
}

/// At any depth and in order of name, leaving out hidden files and folders.
fn manifests_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let walk = WalkDir::new(folder).follow_links(true).sort_by_file_name().into_iter();
    let mut found = Vec::new();
    for entry in walk.filter_entry(|entry| entry.depth() == 0 || !entry.file_name().to_string_lossy().starts_with('.'))
    {
        let path = entry?.into_path();
        let name = path.file_name().unwrap_or_default();
        ensure!(
            name != "Chart.yaml",
            "{} belongs to a Helm chart; pipe in the output of `helm template`",
            path.display()
        );
        ensure!(
            name != "kustomization.yaml" && name != "kustomization.yml",
            "{} is a kustomization; pipe in the output of `kustomize build`",
            path.display()
        );
        let is_manifest =
            path.extension().is_some_and(|found| EXTENSIONS.iter().any(|known| found.eq_ignore_ascii_case(known)));
        if is_manifest && path.is_file() {
            found.push(path);
        }
    }
    ensure!(!found.is_empty(), "{} has no .yaml, .yml or .json file", folder.display());
    Ok(found)
}

/// A flag's value such as `90s` or `1h30m`.
pub fn duration(text: &str) -> Result<Duration> {
    let duration = Duration::try_from(text.parse::<SignedDuration>()?).ok();
    duration.filter(|duration| !duration.is_zero()).context("it must be more than zero")
}
