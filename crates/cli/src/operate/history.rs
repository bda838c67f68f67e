//! `fleetpost history`.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use fleetpost_api::Time;
use fleetpost_api::names::label;
use fleetpost_api::placement::Placement;
use fleetpost_api::reference::{Name, is_owned_by};
use fleetpost_api::snapshot::{Failure, Snapshot, SnapshotSpec};
use fleetpost_core::rollout::course::History;
use fleetpost_core::text;
use serde::Serialize;

use super::target::Target;
use crate::fleet::{Detail, Query, Reader};
use crate::output::{Cell, Exit, Output, Table, Tone};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    target: Target,
}

#[derive(Serialize)]
struct Revision<'a> {
    revision: i64,
    created: Option<&'a Time>,
    /// How many hold it, of those that the viewer can see.
    clusters: usize,
    pinned: bool,
    failure: Option<&'a Failure>,
    /// What differs from the revision listed before it.
    changes: Vec<String>,
}

pub async fn read(reader: &Reader, placement: &Placement) -> Result<History> {
    let name = Name::of(&placement.metadata);
    let query = Query::within::<Snapshot>(name.namespace()).labelled(label::PARENT_PLACEMENT, &name.name);
    let mut snapshots = reader.list::<Snapshot>(query).await?;
    snapshots.retain(|snapshot| is_owned_by(&snapshot.metadata, &placement.metadata));
    Ok(snapshots.into_iter().map(|snapshot| (snapshot.spec.index, snapshot)).collect())
}

/// Revisions hold digests and no manifests, so this can name only the envelopes that differ.
fn changes(old: &SnapshotSpec, new: &SnapshotSpec) -> Vec<String> {
    fn digests(spec: &SnapshotSpec) -> BTreeMap<String, Vec<&str>> {
        let mut digests = BTreeMap::<_, Vec<_>>::new();
        for part in &spec.parts {
            let name = part.envelope.as_ref().map_or("plain objects".to_owned(), |name| format!("envelope {name}"));
            digests.entry(name).or_default().push(part.digest.as_str());
        }
        digests.extend(spec.overrides.iter().map(|part| ("overrides".to_owned(), vec![part.digest.as_str()])));
        digests
    }
    let (old, new) = (digests(old), digests(new));
    let change = |name: &String| match (old.get(name), new.get(name)) {
        (None, _) => Some(format!("added {name}")),
        (_, None) => Some(format!("removed {name}")),
        (old, new) => (old != new).then(|| format!("edited {name}")),
    };
    old.keys().chain(new.keys()).collect::<BTreeSet<_>>().into_iter().filter_map(change).collect()
}

pub async fn run(args: Args) -> Result<Exit> {
    let (client, name) = args.target.connect().await?;
    let reader = Reader::once(client);
    let detail = Detail::read(&reader, &name).await?;
    let history = read(&reader, &detail.placement).await?;
    let mut revisions = Vec::new();
    for (&revision, snapshot) in &history {
        let before = history.range(..revision).next_back();
        revisions.push(Revision {
            revision,
            created: snapshot.metadata.creation_timestamp.as_ref(),
            clusters: detail.grid.columns.iter().filter(|column| column.revision == Some(revision)).count(),
            pinned: detail.summary.pinned_revision == Some(revision),
            failure: snapshot.spec.failure.as_ref(),
            changes: before.map(|(_, before)| changes(&before.spec, &snapshot.spec)).unwrap_or_default(),
        });
    }
    args.output.print(&revisions, |wide| {
        let mut table = Table::new(["REVISION", "CREATED", "CLUSTERS", "CHANGES", "NOTE"]);
        for Revision { revision, created, clusters, pinned, failure, changes } in &revisions {
            let note = match failure {
                _ if *pinned => Tone::Warning.cell("pinned"),
                Some(Failure { cluster, message, .. }) => Tone::Bad.cell(format!("failed on {cluster}: {message}")),
                None => "".into(),
            };
            let changes = if changes.is_empty() {
                "-".to_owned()
            } else if wide {
                changes.join(", ")
            } else {
                text::list(changes)
            };
            table.row([
                Cell::from(revision),
                created.map_or("".into(), |at| at.0.into()),
                clusters.into(),
                changes.into(),
                note,
            ]);
        }
        table.to_string() + &super::words::notes(&detail.notes)
    })?;
    Ok(Exit::Success)
}
