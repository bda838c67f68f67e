//! The rules for scheduling policies.

use std::collections::BTreeMap;

use fleetpost_api::names::property::RESOURCE_PREFIX;
use fleetpost_api::policy::{ClusterSelectorTerm, PlacementType, Policy, PropertyExpression, PropertyOperator};

use super::{Faults, repeats};
use crate::labels;
use crate::quantity::Quantity;
use crate::schedule::satisfies;
use crate::text::clip;

const REQUIRED: &str = "spec.policy.affinity.clusterAffinity.requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "spec.policy.affinity.clusterAffinity.preferredDuringSchedulingIgnoredDuringExecution";

pub fn check(faults: &mut Faults, policy: &Policy) {
    for (index, name) in policy.cluster_names.iter().enumerate() {
        let path = format!("spec.policy.clusterNames[{index}]");
        faults.check(&path, labels::check_dns_subdomain(name));
        faults.refuse_if(name.len() > 63, &path, "must have at most 63 characters");
        faults.refuse_if(repeats(&policy.cluster_names, index), &path, "repeats an earlier name");
    }
    if let Some(affinity) = policy.cluster_affinity() {
        for (index, term) in affinity.required.iter().flat_map(|all| &all.cluster_selector_terms).enumerate() {
            let path = format!("{REQUIRED}.clusterSelectorTerms[{index}]");
            faults.refuse_if(term.property_sorter.is_some(), &path, "propertySorter is only for a preferred term");
            faults.check(&path, check_term(term));
        }
        let ranks = policy.placement_type == PlacementType::PickN;
        faults.refuse_if(!ranks && !affinity.preferred.is_empty(), PREFERRED, "is only for PickN");
        for (index, term) in affinity.preferred.iter().map(|preferred| &preferred.preference).enumerate() {
            let path = format!("{PREFERRED}[{index}].preference");
            faults.refuse_if(term.property_selector.is_some(), &path, "propertySelector is only for a required term");
            faults.check(&path, check_term(term));
        }
    }
    for (index, constraint) in policy.topology_spread_constraints.iter().enumerate() {
        let key = labels::check_key(&constraint.topology_key);
        faults.check(format_args!("spec.policy.topologySpreadConstraints[{index}].topologyKey"), key);
    }
    for (index, toleration) in policy.tolerations.iter().enumerate() {
        let path = format!("spec.policy.tolerations[{index}]");
        let mut key = toleration.key.iter().filter(|key| !key.is_empty());
        faults.check(&path, key.try_for_each(|key| labels::check_key(key)));
        faults.check(&path, labels::check_value(toleration.value.as_deref().unwrap_or_default()));
        faults.refuse_if(repeats(&policy.tolerations, index), &path, "repeats an earlier toleration");
    }
}

fn check_term(term: &ClusterSelectorTerm) -> Result<(), String> {
    term.label_selector.iter().try_for_each(labels::validate)?;
    term.property_sorter.iter().try_for_each(|sorter| check_property_name(&sorter.name))?;
    let mut demands = BTreeMap::<_, Vec<_>>::new();
    for PropertyExpression { name, operator, values } in
        term.property_selector.iter().flat_map(|all| &all.match_expressions)
    {
        check_property_name(name)?;
        let [value] = &values[..] else {
            return Err(format!("the expression on {name} needs exactly one value"));
        };
        demands.entry(name).or_default().push((*operator, Quantity::parse(value).map_err(|error| error.to_string())?));
    }
    match demands.iter().find(|(_, demands)| !satisfiable(demands)) {
        Some((name, _)) => Err(format!("no value of {name} can meet all the expressions on it")),
        None => Ok(()),
    }
}

fn satisfiable(demands: &[(PropertyOperator, Quantity)]) -> bool {
    use PropertyOperator::{Eq, Ge, Gt, Le, Lt};
    let bounds = |operators: [PropertyOperator; 3]| {
        demands.iter().filter(move |(operator, _)| operators.contains(operator)).map(|(_, bound)| *bound)
    };
    match bounds([Eq, Ge, Gt]).max().zip(bounds([Eq, Le, Lt]).min()) {
        Some((low, high)) if low >= high => demands.iter().all(|(operator, bound)| satisfies(low, *operator, *bound)),
        _ => true,
    }
}

fn check_property_name(name: &str) -> Result<(), String> {
    let shown = clip(name, 128);
    if let Some(rest) = name.strip_prefix(RESOURCE_PREFIX)
        && !matches!(rest.split_once('-'), Some(("total" | "allocatable" | "available", resource)) if !resource.is_empty())
    {
        return Err(format!("{shown:?} must end in total-, allocatable- or available- and the name of a resource"));
    }
    let valid = |(index, segment)| {
        labels::check_key(segment).is_ok() || index == 0 && labels::check_dns_subdomain(segment).is_ok()
    };
    match name.split('/').enumerate().all(valid) {
        true => Ok(()),
        false => {
            Err(format!("{shown:?} is not a property name: words of letters, digits, '-', '_' or '.', joined by /"))
        }
    }
}
