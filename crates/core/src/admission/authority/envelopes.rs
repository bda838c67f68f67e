//! What the author of an envelope needs: the rights to make the same change on the hub.

use std::collections::{BTreeMap, BTreeSet};

use fleetpost_api::envelope::Envelope;
use fleetpost_api::names::annotation::{PRUNE, RECREATE};
use fleetpost_api::part::Reach;
use fleetpost_api::reference::{Name, ResourceId};
use serde_json::Value;

use super::rbac::{self, Role, RoleName};
use super::{Need, Right, Target, WRITE, distinct};
use crate::admission::envelopes::items;
use crate::admission::{Served, Type};
use crate::manifest::{self, Identity};
use crate::unwrap;

struct Wrapped {
    key: String,
    content: Content,
}

#[derive(PartialEq)]
struct Content {
    /// With the namespace in which rights are needed.
    id: ResourceId,
    in_scope: bool,
    manifest: Value,
    data_source: Option<Name>,
}

/// The needs of every object that is new, edited or dropped. `hub_roles` has those of [`bound_roles`] that exist.
pub fn envelope(
    new: &Envelope,
    old: Option<&Envelope>,
    served: &Served,
    hub_roles: &BTreeMap<RoleName, Role>,
) -> Vec<Need> {
    let (now, before) = (wrapped(new, served), old.map(|old| wrapped(old, served)).unwrap_or_default());
    let need = |cause: &str, id: &ResourceId, verbs| {
        Target { type_: id.into(), served, namespace: id.namespace.as_deref(), name: None }.need(cause, verbs)
    };
    let mut needs = Vec::new();
    let is_edited = |object: &&Wrapped| before.iter().all(|earlier| earlier.content != object.content);
    for Wrapped { key, content: Content { id, manifest, .. } } in now.iter().filter(is_edited) {
        let cause = format!("key {key:?}");
        needs.extend([need(&cause, id, &["create"]), need(&cause, id, WRITE)]);
        let annotation = |name| manifest["metadata"]["annotations"][name].as_str().map(str::trim);
        if annotation(PRUNE) == Some("enabled") || annotation(RECREATE).is_some() {
            needs.push(need(&format!("{cause} may delete an object that it did not create"), id, &["delete"]));
        }
        let namespace = id.namespace.as_deref();
        match rbac::kind(&id.into()) {
            Some(rbac::Kind::Role) => {
                let escalate = rbac::on_role("escalate", &role_name(id), namespace);
                needs.push(rbac::need(&cause, escalate, Role::wrapped(manifest).as_slice()));
            }
            Some(rbac::Kind::Binding) => {
                let role = rbac::bound(manifest, namespace);
                // Either version of the role may be the one that the member ends up with.
                let beside = now.iter().map(|object| &object.content).filter(|content| content.is_role(&role));
                let versions = beside.map(|content| Role::wrapped(&content.manifest));
                let versions: Option<Vec<_>> = versions.chain(hub_roles.get(&role).cloned().map(Some)).collect();
                needs.push(rbac::need(&cause, rbac::on_role("bind", &role, namespace), &versions.unwrap_or_default()));
            }
            None => {}
        }
    }
    // New labels can bring the envelope, and so its Secrets, under another placement.
    let relabelled = old.is_some_and(|old| old.metadata.labels != new.metadata.labels);
    for Wrapped { key, content } in now.iter().filter(|object| relabelled || is_edited(object)) {
        let read = content.data_source.as_ref().map(Right::read_secret);
        needs.extend(read.map(|right| Need::any_of(format_args!("dataFrom of key {key:?}"), [right])));
    }
    let kept: BTreeSet<_> = now.iter().map(|object| Identity::of(&object.content.id)).collect();
    for Wrapped { key, content: Content { id, in_scope, .. } } in &before {
        if *in_scope && !kept.contains(&Identity::of(id)) {
            needs.push(need(&format!("dropping {id} from key {key:?}"), id, &["delete"]));
        }
    }
    distinct(needs)
}

/// The roles that the envelope's bindings refer to.
pub fn bound_roles(envelope: &Envelope, served: &Served) -> BTreeSet<RoleName> {
    let all = wrapped(envelope, served).into_iter().map(|object| object.content);
    all.filter(|content| matches!(rbac::kind(&(&content.id).into()), Some(rbac::Kind::Binding)))
        .map(|binding| rbac::bound(&binding.manifest, binding.id.namespace.as_deref()))
        .collect()
}

fn role_name(id: &ResourceId) -> RoleName {
    RoleName::new(id.namespace.as_deref().filter(|_| id.kind == "Role"), &id.name)
}

impl Content {
    fn is_role(&self, role: &RoleName) -> bool {
        self.in_scope
            && matches!(rbac::kind(&(&self.id).into()), Some(rbac::Kind::Role))
            && role_name(&self.id) == *role
    }
}

/// A malformed manifest counts too, since an override can mend it; but none can give it a type.
fn wrapped(envelope: &Envelope, served: &Served) -> Vec<Wrapped> {
    let all = envelope.entries().zip(items(envelope)).filter_map(|(entry, item)| {
        let named = ResourceId::of(&item.manifest);
        if named.kind.is_empty() || named.version.is_empty() {
            return None;
        }
        let namespaced = served.get(&Type::from(&named)).map(|served| served.namespaced);
        let in_scope =
            namespaced.is_none_or(|namespaced| manifest::check_scope(&named, &item.reach, namespaced).is_ok());
        let namespace = match item.reach {
            Reach::Namespace(own) => Some(own),
            Reach::Anywhere if namespaced == Some(true) => named.namespace.clone(),
            _ => None,
        };
        let data_source = unwrap::data_source(envelope, &entry).and_then(Result::ok);
        let content = Content { id: ResourceId { namespace, ..named }, in_scope, manifest: item.manifest, data_source };
        Some(Wrapped { key: entry.key.to_owned(), content })
    });
    all.collect()
}
