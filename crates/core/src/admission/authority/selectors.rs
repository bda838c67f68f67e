//! What the authors of placements and overrides need, for the objects that they select.

use fleetpost_api::envelope::Envelope;
use fleetpost_api::kinds::{FleetObject, PLACEMENT_GROUP};
use fleetpost_api::overrides::{Override, OverrideType};
use fleetpost_api::placement::{Placement, ReportBackDestination, ResourceSelector, SelectionScope};
use fleetpost_api::reference::{Name, ResourceId};

use super::rbac::{self, RoleName};
use super::{ANY, Need, Right, Target, WRITE, distinct};
use crate::admission::Served;
use crate::admission::overrides::selector_path;
use crate::select::selected_namespace;
use crate::unwrap;

/// A placement can send Secrets to a cluster where its author can read them. `envelopes` are those that it selects
/// by their kind; one that gains a Secret later has an author of its own.
pub fn placement(placement: &Placement, served: &Served, envelopes: &[Envelope]) -> Vec<Need> {
    let inside = selected_namespace(placement);
    let mirrors = placement.spec.strategy.mirror_destination() == Some(ReportBackDestination::OriginalResource);
    let mut needs = Vec::new();
    for (index, selector) in placement.spec.resource_selectors.iter().enumerate() {
        let path = format!("spec.resourceSelectors[{index}]");
        let whole = selector.is_namespace() && selector.selection_scope == SelectionScope::NamespaceWithResources;
        let secrets = match (selector.group.as_str(), selector.kind.as_str()) {
            _ if whole => Some(Right::read_secrets(selector.name())),
            ("", "Secret") => Some(Right::read_secrets(inside).named(selector.name())),
            _ => None,
        };
        needs.extend(secrets.map(|right| Need::any_of(format_args!("{path} can reach Secrets"), [right])));
        let cause = format!("mirroring status onto {path}");
        if mirrors && whole {
            needs.push(Need::any_of(cause, WRITE.iter().map(|verb| Right::new(verb, ANY, ANY, selector.name()))));
        } else if mirrors && selector.group != PLACEMENT_GROUP {
            let namespaced = served.get(&selector.into()).is_some_and(|served| served.namespaced);
            needs.push(target(selector, served, inside.filter(|_| namespaced)).need(cause, WRITE));
        }
    }
    for envelope in envelopes {
        let name = Name::of(&envelope.metadata);
        for entry in envelope.entries() {
            let wrapped = ResourceId::of(entry.manifest);
            let right = match unwrap::data_source(envelope, &entry) {
                Some(Ok(secret)) => Right::read_secret(&secret),
                _ if wrapped.group.is_empty() && wrapped.kind == "Secret" => {
                    let plural = Envelope::kind_in(name.namespace()).plural;
                    Right::new("get", PLACEMENT_GROUP, plural, name.namespace()).named(Some(&name.name))
                }
                _ => continue,
            };
            needs.push(Need::any_of(format_args!("key {:?} of the envelope {name} is a Secret", entry.key), [right]));
        }
    }
    distinct(needs)
}

/// An override's outcome is not known until it is applied, so it needs the rights for the most that it could do.
pub fn override_needs(source: &Override, served: &Served) -> Vec<Need> {
    let namespace = source.metadata.namespace.as_deref();
    let rules = &source.spec.policy.override_rules;
    let paths = || rules.iter().flat_map(|rule| &rule.json_patch_overrides).map(|operation| operation.path.as_str());
    let patches = paths().next().is_some();
    // Our annotations can have an object deleted.
    let deletes = rules.iter().any(|rule| rule.override_type == OverrideType::Delete)
        || paths()
            .any(|path| path == "/metadata/annotations" || path.starts_with("/metadata/annotations/fleetpost.dev~1"));
    let mut needs = Vec::new();
    for (index, selector) in source.spec.selectors().enumerate() {
        let path = selector_path(namespace, index);
        if selector.is_namespace() && namespace.is_none() {
            let cause = format!("{path} reaches every placed object that names the namespace");
            needs.push(Need::any_of(cause, [Right::everything(None)]));
            continue;
        }
        let target = target(selector, served, namespace);
        needs.extend(patches.then(|| target.need(&path, WRITE)));
        needs.extend(deletes.then(|| target.need(format_args!("{path} may be deleted"), &["delete"])));
        needs.extend(rbac::kind(&target.type_).filter(|_| patches).map(|kind| match kind {
            rbac::Kind::Role => target.need(&path, &["escalate"]),
            rbac::Kind::Binding => Need::any_of(&path, [rbac::on_role("bind", &RoleName::default(), namespace)]),
        }));
    }
    distinct(needs)
}

fn target<'a>(selector: &'a ResourceSelector, served: &'a Served, namespace: Option<&'a str>) -> Target<'a> {
    Target { type_: selector.into(), served, namespace, name: selector.name() }
}
