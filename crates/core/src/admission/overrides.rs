//! The rules for overrides.

use fleetpost_api::overrides::{Override, OverrideRule, OverrideSpec, OverrideType, PatchOp, PatchOperation};
use fleetpost_api::placement::{ResourceSelector, Scope};

use super::{Faults, repeats};
use crate::labels;
use crate::manifest::{MAX_DEPTH, is_deeper_than};
use crate::overrides::check_variables;

/// On the hub, or in one namespace.
const MAX_OVERRIDES: usize = 100;

/// The rules that need no other object. `namespace` is that of a ResourceOverride.
pub fn override_spec(namespace: Option<&str>, spec: &OverrideSpec) -> Vec<String> {
    let mut faults = Faults::default();
    let namespaced_placement = spec.placement.as_ref().is_some_and(|placement| placement.scope == Scope::Namespaced);
    faults.refuse_if(
        namespace.is_none() && namespaced_placement,
        "spec.placement.scope",
        "a ClusterResourceOverride can name only a ClusterResourcePlacement",
    );
    let targets: Vec<_> = spec.selectors().map(target).collect();
    for (index, selector) in spec.selectors().enumerate() {
        let path = selector_path(namespace, index);
        let by_name = selector.name().is_some() && selector.label_selector.is_none();
        faults.refuse_if(!by_name, &path, "an override selects by name, and not by labels");
        faults.refuse_if(repeats(&targets, index), &path, "repeats an earlier selector");
    }
    for (index, rule) in spec.policy.override_rules.iter().enumerate() {
        check_rule(&mut faults, &format!("spec.policy.overrideRules[{index}]"), rule);
    }
    faults.0
}

/// The rules between an override and all the stored ones of its kind and namespace.
pub fn override_among(new: &Override, old: Option<&Override>, stored: &[Override]) -> Vec<String> {
    let mut faults = Faults::default();
    let others: Vec<_> = stored.iter().filter(|other| other.metadata.name != new.metadata.name).collect();
    let namespace = new.metadata.namespace.as_deref();
    if old.is_none() && others.len() >= MAX_OVERRIDES {
        let place = if namespace.is_some() { "namespace" } else { "hub" };
        faults.0.push(format!("the {place} already has {MAX_OVERRIDES} overrides, which is the limit"));
    }
    for (index, selector) in new.spec.selectors().enumerate() {
        let claims = |other: &Override| other.spec.selectors().any(|theirs| target(theirs) == target(selector));
        if let Some(other) = others.iter().find(|other| claims(other)).filter(|_| !old.is_some_and(claims)) {
            let other = other.metadata.name.as_deref().unwrap_or_default();
            faults
                .add(selector_path(namespace, index), format_args!("the override {other} already selects this object"));
        }
    }
    faults.0
}

/// A warning for the commonest slip: a ResourcePlacement named without its scope. `exists` is by scope.
pub fn override_misses(spec: &OverrideSpec, exists: impl Fn(Scope) -> bool) -> Option<String> {
    let name = &spec.placement.as_ref().filter(|placement| placement.scope == Scope::Cluster)?.name;
    (!exists(Scope::Cluster) && exists(Scope::Namespaced)).then(|| {
        format!("there is no ClusterResourcePlacement {name}; for the ResourcePlacement, set spec.placement.scope: Namespaced")
    })
}

pub(super) fn selector_path(namespace: Option<&str>, index: usize) -> String {
    format!("spec.{}[{index}]", if namespace.is_some() { "resourceSelectors" } else { "clusterResourceSelectors" })
}

fn target(selector: &ResourceSelector) -> (&str, &str, &str, Option<&str>) {
    (&selector.group, &selector.version, &selector.kind, selector.name())
}

fn check_rule(faults: &mut Faults, path: &str, rule: &OverrideRule) {
    for (index, term) in rule.cluster_selector.iter().flat_map(|all| &all.cluster_selector_terms).enumerate() {
        let result = match &term.label_selector {
            Some(selector) if term.property_selector.is_none() && term.property_sorter.is_none() => {
                labels::validate(selector)
            }
            _ => Err("an override selects clusters by labelSelector, and by nothing else".to_owned()),
        };
        faults.check(format_args!("{path}.clusterSelector.clusterSelectorTerms[{index}]"), result);
    }
    faults.refuse_if(
        (rule.override_type == OverrideType::Delete) != rule.json_patch_overrides.is_empty(),
        path,
        "jsonPatchOverrides is required for JSONPatch, and is not for Delete",
    );
    for (index, operation) in rule.json_patch_overrides.iter().enumerate() {
        faults.check(format_args!("{path}.jsonPatchOverrides[{index}]"), check_operation(operation));
    }
}

fn check_operation(PatchOperation { op, path, value }: &PatchOperation) -> Result<(), String> {
    let segments: Vec<_> = path.strip_prefix('/').ok_or("the path must start with /")?.split('/').collect();
    let room = MAX_DEPTH.checked_sub(segments.len());
    let fault = match segments[..] {
        _ if segments.iter().any(|segment| segment.trim().is_empty()) => "the path has a blank segment",
        _ if path.split('~').skip(1).any(|rest| !rest.starts_with(['0', '1'])) => {
            "in a path, write ~ as ~0 and / as ~1"
        }
        ["kind" | "apiVersion" | "status", ..] => "kind, apiVersion and status cannot be overridden",
        ["metadata", ref rest @ ..] if !matches!(rest, ["labels" | "annotations", ..]) => {
            "of metadata, only labels and annotations can be overridden"
        }
        _ if *op == PatchOp::Remove && value.as_ref().is_some_and(|value| value != "") => "remove takes no value",
        _ if room.is_none_or(|room| value.iter().any(|value| is_deeper_than(value, room))) => {
            return Err(format!("the path and the value nest more than {MAX_DEPTH} levels deep"));
        }
        _ => return value.iter().try_for_each(check_variables),
    };
    Err(fault.to_owned())
}
