//! An override's status: what it matched, so that a miss is not silent.

use fleetpost_api::condition::Conditions;
use fleetpost_api::overrides::{Override, OverrideMatch, OverrideStatus};
use fleetpost_api::placement::Scope;
use jiff::Timestamp;

use crate::text;

const MATCHED: &str = "Matched";
const MOST_PLACEMENTS_LISTED: usize = 50;

/// `matches` has an entry for each placement in which the override selects something.
pub fn status(source: &Override, mut matches: Vec<OverrideMatch>, now: Timestamp) -> OverrideStatus {
    matches.sort_by(|a, b| (a.error.is_none(), &a.placement).cmp(&(b.error.is_none(), &b.placement)));
    let generation = source.metadata.generation;
    let mut conditions =
        Conditions::new(source.status.as_ref().map_or(&[], |status| &status.conditions), generation, now);
    let placements = text::list(matches.iter().map(|found| &found.placement));
    let (truth, reason, message) = match (matches.first(), &source.spec.placement) {
        (Some(OverrideMatch { error: Some(error), placement, .. }), _) => {
            (false, "OverriddenFailed", format!("In {placement}: {error}"))
        }
        (Some(_), _) if matches.iter().any(|found| found.clusters > 0) => {
            (true, "Matched", format!("It changes objects of {placements}"))
        }
        (Some(_), _) => (
            false,
            "NoClusterMatched",
            format!("It selects objects of {placements}, but no rule selects a picked cluster"),
        ),
        (None, None) => (false, "NoObjectMatched", "No placement places an object that it selects".to_owned()),
        (None, Some(named)) => {
            let (kind, hint) = match (named.scope, &source.metadata.namespace) {
                (Scope::Namespaced, _) => ("ResourcePlacement", ""),
                (Scope::Cluster, Some(_)) => {
                    ("ClusterResourcePlacement", ". For a ResourcePlacement, set placement.scope to Namespaced")
                }
                (Scope::Cluster, None) => ("ClusterResourcePlacement", ""),
            };
            (false, "NoObjectMatched", format!("No {kind} named {} places an object that it selects{hint}", named.name))
        }
    };
    matches.truncate(MOST_PLACEMENTS_LISTED);
    OverrideStatus {
        observed_generation: generation,
        conditions: conditions.set(MATCHED, truth, reason, message).finish(),
        matches,
    }
}
