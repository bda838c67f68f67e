//! Kubernetes' rule for roles and bindings: hold the rights that you grant, or `escalate` or `bind`.

use std::collections::BTreeSet;

use k8s_openapi::api::rbac::v1::PolicyRule;
use serde::Deserialize;
use serde_json::Value;

use super::{Need, Right};
use crate::admission::Type;

pub const GROUP: &str = "rbac.authorization.k8s.io";
/// Each right costs a request to the API server. The built-in role `admin` has about 500.
const MAX_RIGHTS: usize = 2000;

/// A Role, or a ClusterRole if it has no namespace.
pub type RoleName = fleetpost_api::reference::Name;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Role {
    pub rules: Option<Vec<PolicyRule>>,
}

pub enum Kind {
    Role,
    Binding,
}

pub fn kind(type_: &Type) -> Option<Kind> {
    match (type_.group.as_str(), type_.kind.as_str()) {
        (GROUP, "Role" | "ClusterRole") => Some(Kind::Role),
        (GROUP, "RoleBinding" | "ClusterRoleBinding") => Some(Kind::Binding),
        _ => None,
    }
}

impl Role {
    /// Nothing if the manifest does not say what it grants.
    pub(super) fn wrapped(manifest: &Value) -> Option<Self> {
        Self::deserialize(manifest).ok().filter(|_| manifest["aggregationRule"].is_null())
    }
}

/// The role that a binding in `namespace` refers to.
pub fn bound(binding: &Value, namespace: Option<&str>) -> RoleName {
    let reference = &binding["roleRef"];
    RoleName::new(namespace.filter(|_| reference["kind"] == "Role"), reference["name"].as_str().unwrap_or_default())
}

/// `verb` is `escalate` or `bind`.
pub fn on_role(verb: &str, role: &RoleName, namespace: Option<&str>) -> Right {
    let plural = if role.namespace.is_some() { "roles" } else { "clusterroles" };
    Right::new(verb, GROUP, plural, namespace).named(Some(role.name.as_str()).filter(|name| !name.is_empty()))
}

/// The need for `shortcut`, or else for all that `roles` grant. With no roles, only the shortcut will do.
pub fn need(cause: &str, shortcut: Right, roles: &[Role]) -> Need {
    let namespace = shortcut.namespace.as_deref();
    let rules = roles.iter().flat_map(|role| role.rules.iter().flatten());
    let granted: Vec<_> = rules.flat_map(|rule| rights(rule, namespace)).take(MAX_RIGHTS + 1).collect();
    let checkable = !roles.is_empty() && granted.len() <= MAX_RIGHTS;
    let held = checkable.then(|| BTreeSet::from_iter(granted).into_iter().collect());
    Need { cause: cause.to_owned(), options: [vec![shortcut]].into_iter().chain(held).collect() }
}

fn rights<'a>(rule: &'a PolicyRule, namespace: Option<&'a str>) -> impl Iterator<Item = Right> {
    let list = |list: &'a Option<Vec<String>>| list.as_deref().unwrap_or_default();
    let (groups, resources, names) = (list(&rule.api_groups), list(&rule.resources), list(&rule.resource_names));
    // Without this, long lists beside an empty one would be walked for nothing.
    let groups = if resources.is_empty() { &[] } else { groups };
    let urls = list(&rule.non_resource_urls);
    rule.verbs.iter().flat_map(move |verb| {
        let on_resources = groups.iter().flat_map(move |group| {
            resources.iter().flat_map(move |resource| {
                let names = names.iter().map(|name| Some(name.as_str())).chain(names.is_empty().then_some(None));
                names.map(move |name| Right::new(verb, group, resource, namespace).named(name))
            })
        });
        on_resources.chain(urls.iter().map(|url| Right {
            verb: verb.clone(),
            url: Some(url.clone()),
            ..Right::default()
        }))
    })
}
