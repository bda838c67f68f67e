//! The rules for placements.

use fleetpost_api::placement::{Placement, PlacementSpec, ReportBackDestination, Scope};
use fleetpost_api::policy::PlacementType;
use fleetpost_api::reference::Name;

use super::{Faults, policy, repeats};
use crate::{labels, windows};

/// The rules that need no cluster, beyond those in the CRD.
pub fn placement(placement: &Placement) -> Vec<String> {
    let mut faults = Faults::default();
    let PlacementSpec { resource_selectors, policy, strategy, service_account_name, .. } = &placement.spec;
    for (index, selector) in resource_selectors.iter().enumerate() {
        let result = selector.label_selector.iter().try_for_each(labels::validate);
        faults.check(format_args!("spec.resourceSelectors[{index}].labelSelector"), result);
    }
    policy::check(&mut faults, policy);
    for (index, window) in strategy.windows.iter().enumerate() {
        faults.check(format_args!("spec.strategy.windows[{index}]"), windows::validate(window));
    }
    let single_cluster = match policy.placement_type {
        PlacementType::PickAll => false,
        PlacementType::PickN => policy.number_of_clusters <= Some(1),
        PlacementType::PickFixed => policy.cluster_names.len() <= 1,
    };
    faults.refuse_if(
        strategy.mirror_destination() == Some(ReportBackDestination::OriginalResource) && !single_cluster,
        "spec.strategy.reportBackStrategy",
        "OriginalResource needs a policy that picks one cluster: PickFixed with one name, or PickN with 1",
    );
    let account = service_account_name.iter().try_for_each(|name| labels::check_dns_subdomain(name));
    faults.check("spec.serviceAccountName", account);
    let dependencies: Vec<_> = placement.dependencies().collect();
    for (index, dependency) in dependencies.iter().enumerate() {
        let path = format!("spec.dependsOn[{index}]");
        let wants_namespaced = placement.spec.depends_on[index].scope == Some(Scope::Namespaced);
        faults.refuse_if(
            wants_namespaced && placement.metadata.namespace.is_none(),
            &path,
            "a ClusterResourcePlacement can depend only on another of its kind",
        );
        faults.refuse_if(*dependency == Name::of(&placement.metadata), &path, "a placement cannot depend on itself");
        faults.refuse_if(repeats(&dependencies, index), &path, "repeats an earlier dependency");
        faults.check(&path, labels::check_dns_subdomain(&dependency.name));
    }
    faults.0
}
