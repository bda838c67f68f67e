//! `fleetpost rollback`.

use anyhow::{Context, Result, ensure};
use fleetpost_api::names::annotation;
use fleetpost_api::placement::Placement;
use fleetpost_core::rollout::Seat;
use fleetpost_core::rollout::course::History;
use fleetpost_core::text;
use kube::ResourceExt;
use serde_json::json;

use super::edit::merge;
use super::history;
use super::target::{Target, Timeout};
use super::wait::{self, Goal};
use crate::fleet::{self, Reader, Summary};
use crate::output::{self, Exit, Tone, remark};

#[derive(clap::Args)]
pub struct Args {
    /// By default, the last earlier revision that was available
    #[arg(long, value_name = "NUMBER")]
    to_revision: Option<i64>,
    /// Go back to the newest revision
    #[arg(long, conflicts_with = "to_revision")]
    cancel: bool,
    /// Wait until every cluster has the revision, and is available
    #[arg(long)]
    wait: bool,
    #[command(flatten)]
    timeout: Timeout,
    #[command(flatten)]
    target: Target,
}

/// The newest revision before `current` that is known to have served, or else that is not known to have failed.
fn previous(history: &History, seats: &[Seat], current: i64) -> Option<i64> {
    let earlier = || history.range(..current).rev().filter(|(_, snapshot)| snapshot.spec.failure.is_none());
    let has_served = |revision: i64| {
        seats.iter().filter_map(Seat::present).any(|delivery| {
            let is_ready = delivery.answer().is_some_and(|status| status.error.is_none() && status.counts.is_ready());
            delivery.spec.record.last_good == Some(revision) || delivery.spec.revision == Some(revision) && is_ready
        })
    };
    earlier().find(|(revision, _)| has_served(**revision)).or(earlier().next()).map(|(revision, _)| *revision)
}

pub async fn run(args: Args) -> Result<Exit> {
    let (client, name) = args.target.connect().await?;
    let reader = Reader::once(client.clone());
    let placement = reader.placement(&name).await?;
    let summary = Summary::of(&placement);
    let pin = |revision: Option<i64>| {
        let annotations = json!({annotation::PIN_REVISION: revision.map(|revision| revision.to_string())});
        json!({"metadata": {"uid": placement.metadata.uid, "annotations": annotations}})
    };
    let finish = async |goal| {
        if summary.suspended {
            remark(Tone::Warning, "warning", "the placement is suspended, so no cluster changes until you resume it");
        }
        match args.wait {
            true => wait::until(&client, &name, goal, args.timeout, false).await,
            false => Ok(Exit::Success),
        }
    };
    if args.cancel {
        let is_pinned = placement.annotations().contains_key(annotation::PIN_REVISION);
        if is_pinned {
            merge::<Placement>(&client, &name, &pin(None)).await?;
        }
        output::print(&format!("{} {name} is {} pinned\n", summary.kind, if is_pinned { "no longer" } else { "not" }))?;
        return finish(Goal::CurrentContent).await;
    }

    let history = history::read(&reader, &placement).await?;
    let revision = match args.to_revision {
        Some(revision) => revision,
        None => {
            // A tenant may not read them.
            let seats = fleet::seats(&reader, &placement).await.unwrap_or_default();
            let current = summary.pinned_revision.or(summary.revision).or(history.keys().next_back().copied());
            let previous = current.and_then(|current| previous(&history, &seats, current));
            previous.with_context(|| format!("{name} has no earlier revision to go back to"))?
        }
    };
    ensure!(
        history.contains_key(&revision),
        "{name} has no revision {revision}; it has: {}",
        text::list(history.keys().rev())
    );
    merge::<Placement>(&client, &name, &pin(Some(revision))).await?;
    let is_there = summary.revision == Some(revision) && summary.clusters.updated == summary.clusters.picked;
    output::print(&format!(
        "{} {name} is pinned to revision {revision}{} until its content next changes\n",
        summary.kind,
        if is_there { ", which its clusters already hold," } else { "" }
    ))?;
    finish(Goal::Pinned(revision)).await
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use fleetpost_api::delivery::{Delivery, DeliveryState};
    use fleetpost_api::snapshot::Snapshot;

    use super::*;

    #[test]
    fn the_default_skips_revisions_that_failed_or_never_served() {
        let cases = [
            (None, None, 3, Some(2)),
            (Some(2), None, 3, Some(1)),
            (None, Some(0), 3, Some(0)),
            (None, Some(3), 2, Some(1)),
            (None, None, 0, None),
        ];
        for (failed, last_good, current, expected) in cases {
            let snapshot = |index| {
                let mut snapshot = Snapshot::default();
                snapshot.spec.failure = (Some(index) == failed).then(Default::default);
                (index, Arc::new(snapshot))
            };
            let mut delivery = Delivery::default();
            (delivery.spec.state, delivery.spec.record.last_good) = (DeliveryState::Present, last_good);
            let seats = [Seat { delivery: Some(Arc::new(delivery)), ..Seat::default() }];
            assert_eq!(previous(&(0..4).map(snapshot).collect(), &seats, current), expected);
        }
    }
}
