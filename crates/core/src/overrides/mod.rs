//! Applying overrides to the objects of a revision, cluster by cluster.

#[cfg(test)]
mod tests;
mod variables;

use std::collections::BTreeSet;
use std::fmt::Write;

use fleetpost_api::overrides::{Override, OverrideRule, OverrideSpec, OverrideType, PatchOperation};
use fleetpost_api::part::{Item, Reach};
use fleetpost_api::placement::{ResourceSelector, Scope};
use fleetpost_api::reference::{Name, ResourceId};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub(crate) use self::variables::check as check_variables;
use crate::admission;
use crate::schedule::Cluster;

/// An override as it stood when a revision was cut.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Frozen {
    pub name: Name,
    /// Starts at 0, and rises with every edit.
    pub index: i64,
    pub spec: OverrideSpec,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("override {name}: {message}")]
pub struct OverrideError {
    pub name: Name,
    pub message: String,
}

impl Frozen {
    pub fn of(source: &Override) -> Self {
        let index = source.metadata.generation.unwrap_or(1) - 1;
        Self { name: Name::of(&source.metadata), index, spec: source.spec.clone() }
    }

    /// How a placement's status names it.
    pub fn label(&self) -> Name {
        Name::new(self.name.namespace(), &format!("{}-{}", self.name.name, self.index))
    }

    /// Its rules for the cluster, each with its position.
    fn rules<'a>(&'a self, cluster: &'a Cluster) -> impl Iterator<Item = (usize, &'a OverrideRule)> {
        self.spec.policy.override_rules.iter().enumerate().filter(|(_, rule)| {
            rule.cluster_selector.as_ref().map(|selector| &selector.cluster_selector_terms).is_some_and(|terms| {
                terms.is_empty()
                    || terms.iter().any(|term| term.label_selector.is_some() && cluster.has_labels_of(term))
            })
        })
    }
}

/// Whether the override may change what `placement` delivers.
pub fn is_for(source: &Override, placement: &Name) -> bool {
    let own = source.metadata.namespace.as_deref();
    match &source.spec.placement {
        None => own.is_none() || placement.namespace.is_none() || placement.namespace() == own,
        Some(named) if named.name != placement.name => false,
        Some(named) if named.scope == Scope::Cluster => placement.namespace.is_none(),
        Some(_) => own.is_some() && placement.namespace() == own,
    }
}

/// A ResourceOverride reaches only what comes from its own hub namespace. What a cluster envelope puts into that
/// namespace is the administrator's, so a ClusterResourceOverride selects it instead, by kind and name.
pub fn selects(frozen: &Frozen, item: &Item) -> bool {
    let id = ResourceId::of(&item.manifest);
    let names_it = |selector: &ResourceSelector| {
        (&selector.group, &selector.version, &selector.kind) == (&id.group, &id.version, &id.kind)
            && selector.name() == Some(&id.name)
    };
    let names_namespace = |selector: &ResourceSelector, namespace: Option<&str>| {
        selector.is_namespace() && namespace.is_some() && selector.name() == namespace
    };
    frozen.spec.selectors().any(|selector| match (frozen.name.namespace(), &item.reach) {
        (Some(own), Reach::Namespace(namespace)) => own == namespace && names_it(selector),
        (Some(_), _) => false,
        (None, Reach::Namespace(namespace)) => names_namespace(selector, Some(namespace)),
        (None, Reach::Anywhere) => names_it(selector) || names_namespace(selector, id.namespace.as_deref()),
        (None, Reach::Cluster) => names_it(selector),
    })
}

/// Into the order of application: cluster-scoped overrides by name, then namespaced ones, which so have the last word.
pub fn sort(overrides: &mut [Frozen]) {
    overrides.sort_by(|a, b| a.name.cmp(&b.name));
}

/// The hub namespaces whose overrides can select any of `items`; none stands for the cluster-scoped ones.
pub fn scopes(items: &[Item]) -> BTreeSet<Option<&str>> {
    let own = items.iter().map(|item| match &item.reach {
        Reach::Namespace(namespace) => Some(namespace.as_str()),
        _ => None,
    });
    own.chain([None]).collect()
}

/// The candidates that bear on a placement's items, in order of application, each with the objects that it selects.
pub fn freeze<'a>(
    candidates: impl Iterator<Item = &'a Override>,
    placement: &Name,
    items: &[Item],
) -> Vec<(Frozen, Vec<ResourceId>)> {
    let mut frozen: Vec<_> = candidates.filter(|source| is_for(source, placement)).map(Frozen::of).collect();
    sort(&mut frozen);
    let with_objects = frozen.into_iter().map(|frozen| {
        let selected = items.iter().filter(|item| selects(&frozen, item));
        let objects: Vec<_> = selected.map(|item| ResourceId::of(&item.manifest)).collect();
        (frozen, objects)
    });
    with_objects.filter(|(_, objects)| !objects.is_empty()).collect()
}

pub fn has_rule_for(frozen: &Frozen, cluster: &Cluster) -> bool {
    frozen.rules(cluster).next().is_some()
}

/// Equal for clusters that `overrides` render alike, and empty for a cluster that they leave alone.
pub fn signature(overrides: &[Frozen], cluster: &Cluster) -> String {
    let mut signature = String::new();
    for (position, frozen) in overrides.iter().enumerate() {
        for (rule_position, rule) in frozen.rules(cluster) {
            let _ = write!(signature, "{position}.{rule_position};");
            for value in rule.json_patch_overrides.iter().filter_map(|operation| operation.value.as_ref()) {
                variables::sign(value, cluster, &mut signature);
            }
        }
    }
    signature
}

/// What `cluster` gets in place of `item`: nothing, if a rule leaves it out. `overrides` are in order of application.
pub fn apply(overrides: &[Frozen], item: &Item, cluster: &Cluster) -> Result<Option<Item>, OverrideError> {
    let id = ResourceId::of(&item.manifest);
    // Such a key fails by itself; a patch that tripped over it would hold back the cluster's other objects.
    let broken = item.fault.is_some() || id.name.is_empty() || id.kind.is_empty();
    let mut rendered = item.clone();
    for frozen in overrides.iter().filter(|frozen| selects(frozen, item)) {
        let error = |message| OverrideError { name: frozen.name.clone(), message };
        if let Some(fault) = admission::override_spec(frozen.name.namespace(), &frozen.spec).into_iter().next() {
            return Err(error(fault));
        }
        for (_, rule) in frozen.rules(cluster) {
            if rule.override_type == OverrideType::Delete {
                return Ok(None);
            }
            for operation in rule.json_patch_overrides.iter().filter(|_| !broken) {
                patch(&mut rendered.manifest, operation, cluster).map_err(|cause| {
                    let verb = format!("{:?}", operation.op).to_lowercase();
                    error(format!("cannot {verb} {} in {id}: {cause}", operation.path))
                })?;
            }
        }
    }
    Ok(Some(rendered))
}

/// The error quotes no value, since the object may be a Secret.
fn patch(manifest: &mut Value, operation: &PatchOperation, cluster: &Cluster) -> Result<(), String> {
    let value = operation.value.as_ref().map(|value| variables::fill(value, cluster)).transpose()?;
    let step = serde_json::from_value(json!({"op": operation.op, "path": operation.path, "value": value}))
        .map_err(|_| "the path is not a JSON pointer")?;
    json_patch::patch_unsafe(manifest, &[step]).map_err(|_| {
        let parent = operation.path.rsplit_once('/').map_or("", |(parent, _)| parent);
        match manifest.pointer(parent) {
            Some(Value::Object(_) | Value::Array(_)) => "the path does not exist".to_owned(),
            _ => format!("there is no map or list at {parent}"),
        }
    })
}
