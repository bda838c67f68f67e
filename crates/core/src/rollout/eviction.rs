//! Whether a placement may be evicted from a cluster.

use fleetpost_api::IntOrString;
use fleetpost_api::apply::ApplyType;
use fleetpost_api::delivery::Departure;
use fleetpost_api::eviction::BudgetSpec;
use fleetpost_api::placement::PlacementSpec;
use fleetpost_api::policy::PlacementType;

use super::Seat;
use super::limits::{Round, scaled};
use super::progress::Progress;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Invalid(String),
    Refused(String),
    Evict,
    /// The withdrawal has already been ordered.
    Underway,
}

/// `placement` is absent if it does not exist or is being deleted.
pub fn judge(placement: Option<&PlacementSpec>, seats: &[Seat], cluster: &str, budget: Option<&BudgetSpec>) -> Verdict {
    let Some(placement) = placement else {
        return Verdict::Invalid("The ClusterResourcePlacement does not exist, or is being deleted".into());
    };
    if placement.policy.placement_type == PlacementType::PickFixed {
        return Verdict::Invalid("A PickFixed placement cannot be evicted; edit its clusterNames".into());
    }
    let Some(seat) = seats.iter().find(|seat| seat.name() == cluster) else {
        return Verdict::Invalid(format!("The placement has not picked {cluster}"));
    };
    if seat.departure == Some(Departure::Evicted) || seat.pick.is_none() && !seat.holds_placement() {
        return Verdict::Underway;
    }
    if !seat.holds_placement() {
        return Verdict::Refused(format!("Nothing has been rolled out to {cluster} yet"));
    }
    // Only a lasting failure skips the budget: a cluster that is merely mid-apply is still serving.
    let serves_nothing = seat.holding.progress() == Some(Progress::Failed) && !seat.is_silent()
        || placement.strategy.apply_strategy.type_ == ApplyType::ReportDiff;
    let Some(budget) = budget.filter(|_| !serves_nothing) else { return Verdict::Evict };

    let picked = || seats.iter().filter(|seat| seat.pick.is_some());
    let available = picked().filter(|seat| seat.is_serving()).count();
    let wanted = placement.policy.number_of_clusters.map(|number| number as usize);
    // Clusters that earlier evictions emptied are missing, even while no replacement has been picked.
    let total = picked().count() + seats.iter().filter(|seat| seat.departure == Some(Departure::Evicted)).count();
    let total = wanted.map_or(total, |wanted| total.min(wanted));
    let allowed = match (&budget.max_unavailable, &budget.min_available, wanted) {
        (Some(most), _, Some(wanted)) => scaled(most, wanted, Round::Up) > total.saturating_sub(available),
        (None, Some(least), Some(wanted)) => available > scaled(least, wanted, Round::Up),
        (None, Some(least @ IntOrString::Int(_)), None) => available > scaled(least, 0, Round::Up),
        (None, None, _) => false,
        _ => {
            return Verdict::Refused("The budget of a PickAll placement must be a whole number in minAvailable".into());
        }
    };
    if allowed {
        Verdict::Evict
    } else {
        Verdict::Refused(format!(
            "The disruption budget allows no eviction with {available} of {total} clusters available"
        ))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde_json::json;

    use super::super::rolling::tests::seat;
    use super::*;

    #[test]
    fn the_budget_holds_unless_the_cluster_has_failed() {
        let cases = [
            (None, "new, new, new", json!(null), "Evict"),
            (None, "empty, new, new", json!(null), "Refused"),
            (None, "new, new, new", json!({}), "Refused"),
            (None, "new, new, new", json!({"minAvailable": 3}), "Refused"),
            (None, "new, new, new", json!({"minAvailable": 2}), "Evict"),
            (None, "new, new silent, new", json!({"minAvailable": 2}), "Refused"),
            (None, "new underway, new, new", json!({"minAvailable": 2}), "Refused"),
            (None, "new failed, new, new", json!({"minAvailable": 3}), "Evict"),
            (None, "new, new, new", json!({"maxUnavailable": 3}), "Refused"),
            (Some(3), "new, new, new", json!({"maxUnavailable": 0}), "Refused"),
            (Some(3), "new, new, new", json!({"maxUnavailable": "10%"}), "Evict"),
            (Some(3), "new, new underway, new", json!({"maxUnavailable": 1}), "Refused"),
            (Some(3), "new, new, new", json!({"minAvailable": "70%"}), "Refused"),
            (Some(3), "empty unpicked, new", json!({"minAvailable": 3}), "Underway"),
        ];
        for (number, words, budget, expected) in cases {
            let mut spec = PlacementSpec::default();
            spec.policy.number_of_clusters = number;
            let mut seats: Vec<_> = words.split(", ").map(seat).collect();
            Arc::make_mut(&mut seats[0].cluster).name = "a".into();
            let parsed: Option<BudgetSpec> = serde_json::from_value(budget.clone()).unwrap();
            let verdict = judge(Some(&spec), &seats, "a", parsed.as_ref());
            assert!(format!("{verdict:?}").starts_with(expected), "{words} under {budget}: {verdict:?}");
        }
    }
}
