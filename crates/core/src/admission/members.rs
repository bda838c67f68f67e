//! The rules for member clusters, and for evicting placements from them.

use fleetpost_api::IntOrString;
use fleetpost_api::eviction::Budget;
use fleetpost_api::member::MemberCluster;
use fleetpost_api::placement::Placement;
use fleetpost_api::policy::PlacementType;

use super::{Faults, repeats};
use crate::labels;

pub fn member_cluster(cluster: &MemberCluster) -> Vec<String> {
    let mut faults = Faults::default();
    let taints: Vec<_> =
        cluster.spec.taints.iter().map(|taint| (&taint.key, taint.value.as_deref().unwrap_or_default())).collect();
    for (index, (key, value)) in taints.iter().enumerate() {
        let path = format!("spec.taints[{index}]");
        faults.check(&path, labels::check_key(key).and_then(|()| labels::check_value(value)));
        faults.refuse_if(repeats(&taints, index), &path, "repeats an earlier taint");
    }
    faults.0
}

/// Checks a new eviction from `placement`.
pub fn eviction(placement: &Placement) -> Vec<String> {
    let mut faults = Faults::default();
    let fixed = placement.spec.policy.placement_type == PlacementType::PickFixed;
    faults.refuse_if(fixed, "spec.placementName", "the placement is PickFixed; edit its clusterNames instead");
    let deleted = placement.metadata.deletion_timestamp.is_some();
    faults.refuse_if(deleted, "spec.placementName", "the placement is being deleted");
    faults.0
}

/// Checks a budget against the placement of its name.
pub fn budget(budget: &Budget, placement: &Placement) -> Vec<String> {
    let mut faults = Faults::default();
    let relative = budget.spec.max_unavailable.is_some()
        || matches!(&budget.spec.min_available, Some(IntOrString::String(text)) if text.ends_with('%'));
    faults.refuse_if(
        relative && placement.spec.policy.placement_type == PlacementType::PickAll,
        "spec",
        "a PickAll placement has no set size, so its budget can only be a number in minAvailable",
    );
    faults.0
}
