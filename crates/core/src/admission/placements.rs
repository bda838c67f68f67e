//! The rules for placements.

use std::collections::{BTreeMap, VecDeque};

use fleetpost_api::placement::{Placement, PlacementSpec, ReportBackDestination, Scope};
use fleetpost_api::policy::PlacementType;
use fleetpost_api::reference::Name;

use super::authority::selected_namespace;
use super::{Faults, Served, Type, Verdict, policy, repeats};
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

pub fn placement_edit(new: &Placement, old: &Placement) -> Vec<String> {
    let mut faults = Faults::default();
    let kept = old.spec.policy.tolerations.iter().all(|toleration| new.spec.policy.tolerations.contains(toleration));
    faults.refuse_if(!kept, "spec.policy.tolerations", "a toleration can be added, but not changed or removed");
    faults.0
}

/// A kind that has gone since `old` selected it is only a warning, so that the placement can still be edited.
pub fn selector_scopes(new: &Placement, old: Option<&Placement>, served: &Served) -> Verdict {
    let selectors = &new.spec.resource_selectors;
    let in_namespace = new.metadata.namespace.is_some();
    let mut verdict = Verdict::default();
    for (index, selector) in selectors.iter().enumerate() {
        let type_ = Type::from(selector);
        let unchanged = old.is_some_and(|old| old.spec.resource_selectors.contains(selector));
        let (list, message) = match served.get(&type_).map(|served| served.namespaced) {
            None if unchanged => (&mut verdict.warnings, "is no longer served by the hub"),
            None => (&mut verdict.faults, "is not served by the hub; to place it all the same, wrap it in an envelope"),
            Some(false) if in_namespace => (&mut verdict.faults, "is cluster-scoped; use a ClusterResourcePlacement"),
            Some(true) if selected_namespace(new).is_none() => (
                &mut verdict.faults,
                "is namespaced; use a ResourcePlacement, or select its Namespace with NamespaceWithResourceSelectors",
            ),
            Some(_) => continue,
        };
        list.push(format!("spec.resourceSelectors[{index}]: the kind {type_} {message}"));
    }
    verdict
}

/// The shortest cycle through `placement`, given what each placement depends on.
pub fn dependency_cycle(placement: &Name, dependencies: &BTreeMap<Name, Vec<Name>>) -> Option<String> {
    let mut reached_from = BTreeMap::new();
    let mut queue = VecDeque::from([placement]);
    while let Some(name) = queue.pop_front() {
        for next in dependencies.get(name).into_iter().flatten() {
            if next == placement {
                let back = std::iter::successors(Some(name), |name| reached_from.get(name).copied());
                let mut cycle: Vec<_> = [placement].into_iter().chain(back).map(|name| name.name.as_str()).collect();
                cycle.reverse();
                return Some(format!("spec.dependsOn: would close the cycle {}", cycle.join(" -> ")));
            }
            reached_from.entry(next).or_insert_with(|| {
                queue.push_back(next);
                name
            });
        }
    }
    None
}
