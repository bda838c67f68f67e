//! The rights that an author must hold on the hub, so that writing a fleet object is no way up.

mod envelopes;
mod rbac;
mod selectors;
#[cfg(test)]
mod tests;

use std::fmt;

use fleetpost_api::health_rule::HealthRuleSpec;
use fleetpost_api::kinds::PLACEMENT_GROUP;
use fleetpost_api::member::MemberCluster;
use fleetpost_api::names::PARTS_NAMESPACE;
use fleetpost_api::reference::Name;

pub use self::envelopes::{bound_roles, envelope};
pub use self::rbac::{Role, RoleName};
pub use self::selectors::{override_needs, placement};
use super::{Served, Type};
pub use crate::select::selected_namespace;

const ANY: &str = "*";

/// What one SubjectAccessReview asks about.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Right {
    pub verb: String,
    pub group: String,
    /// With `/subresource`, if there is one.
    pub resource: String,
    /// Set in place of a resource.
    pub url: Option<String>,
    /// Absent for the whole cluster.
    pub namespace: Option<String>,
    pub name: Option<String>,
}

/// Met by holding every right of any one option.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Need {
    /// The part of the object that calls for it.
    pub cause: String,
    pub options: Vec<Vec<Right>>,
}

impl Right {
    pub fn new(verb: &str, group: &str, resource: &str, namespace: Option<&str>) -> Self {
        let namespace = namespace.map(str::to_owned);
        Self { verb: verb.into(), group: group.into(), resource: resource.into(), namespace, ..Self::default() }
    }

    /// Whoever holds this meets every need of an object in `namespace`.
    pub fn everything(namespace: Option<&str>) -> Self {
        Self::new(ANY, ANY, ANY, namespace)
    }

    fn read_secret(secret: &Name) -> Self {
        Self::read_secrets(secret.namespace()).named(Some(&secret.name))
    }

    fn read_secrets(namespace: Option<&str>) -> Self {
        Self::new("get", "", "secrets", namespace)
    }

    fn named(self, name: Option<&str>) -> Self {
        Self { name: name.map(str::to_owned), ..self }
    }
}

impl fmt::Display for Right {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} on {}", self.verb, self.url.as_ref().unwrap_or(&self.resource))?;
        if !self.group.is_empty() {
            write!(f, ".{}", self.group)?;
        }
        if let Some(name) = &self.name {
            write!(f, " named {name}")?;
        }
        match &self.namespace {
            Some(namespace) => write!(f, " in the namespace {namespace}"),
            None => f.write_str(" cluster-wide"),
        }
    }
}

impl Need {
    fn any_of(cause: impl ToString, rights: impl IntoIterator<Item = Right>) -> Self {
        Self { cause: cause.to_string(), options: rights.into_iter().map(|right| vec![right]).collect() }
    }

    /// `missing` has one right from each option.
    pub fn refusal(&self, user: &str, missing: &[Right]) -> String {
        let missing: Vec<_> = missing.iter().map(Right::to_string).collect();
        format!("{}: {user} needs {}", self.cause, missing.join(", or "))
    }
}

/// The objects of one type that a key or a selector stands for.
struct Target<'a> {
    type_: Type,
    served: &'a Served,
    namespace: Option<&'a str>,
    name: Option<&'a str>,
}

impl Target<'_> {
    /// The need for any one of `verbs`.
    fn need(&self, cause: impl ToString, verbs: &[&str]) -> Need {
        let group = &self.type_.group;
        match self.served.get(&self.type_) {
            // On a member that is itself a hub, such an object would be admitted with the agent's authority.
            _ if group == PLACEMENT_GROUP => Need::any_of(cause, [Right::everything(self.namespace)]),
            None => Need::any_of(cause, [Right::new(ANY, group, ANY, self.namespace)]),
            Some(served) => {
                let right = |verb: &&str| Right::new(verb, group, &served.plural, self.namespace).named(self.name);
                Need::any_of(cause, verbs.iter().map(right))
            }
        }
    }
}

const WRITE: &[&str] = &["patch", "update"];

/// A member's identity can read whatever is placed there, Secrets included.
pub fn member_cluster(new: &MemberCluster, old: Option<&MemberCluster>) -> Vec<Need> {
    let changed = old.is_none_or(|old| old.spec.identity != new.spec.identity);
    let need = || Need::any_of("spec.identity can read what is placed", [Right::read_secrets(Some(PARTS_NAMESPACE))]);
    changed.then(need).into_iter().collect()
}

/// What a rule says of a Secret's health can spell out its values.
pub fn health_rule(rule: &HealthRuleSpec) -> Vec<Need> {
    let need = || Need::any_of("a rule for Secrets can read them", [Right::read_secrets(None)]);
    (rule.group.is_empty() && rule.kind == "Secret").then(need).into_iter().collect()
}

/// A right inside a namespace can extend to the Namespace object, so it must not be enough to lift its limits.
pub fn namespace_limits() -> Need {
    let rights = WRITE.iter().map(|verb| Right::new(verb, "", "namespaces", None));
    Need::any_of("the fleetpost.dev annotations of a Namespace are the administrator's", rights)
}

/// A forged revision could ship any part whose name its author has learned.
pub fn snapshot() -> Need {
    Need::any_of("only the hub writes revisions", [Right::new("create", "", "secrets", Some(PARTS_NAMESPACE))])
}

/// Keeps the first cause of each distinct need.
fn distinct(mut needs: Vec<Need>) -> Vec<Need> {
    let mut seen = std::collections::HashSet::new();
    needs.retain(|need| seen.insert(need.options.clone()));
    needs
}
