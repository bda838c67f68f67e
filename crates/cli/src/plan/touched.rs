//! Which placements the edits can bear on.

use anyhow::Result;
use fleetpost_api::ObjectMeta;
use fleetpost_api::envelope::Envelope;
use fleetpost_api::kinds::{MEMBER_CLUSTER, PLACEMENT_GROUP};
use fleetpost_api::overrides::Override;
use fleetpost_api::placement::{Placement, ResourceSelector};
use fleetpost_api::reference::Name;
use fleetpost_core::manifest::Identity;
use fleetpost_core::{overrides, select, unwrap};

use super::future::{FutureHub, decode};

/// The hub objects that the edits bear on, both as they are and as they would be.
pub struct Touched {
    objects: Vec<(Identity, ObjectMeta)>,
    overrides: Vec<Override>,
}

impl Touched {
    pub async fn by(hub: &FutureHub) -> Result<Self> {
        let mut touched = Self { objects: Vec::new(), overrides: Vec::new() };
        for (id, edit) in &hub.edits {
            for object in edit.old.iter().chain(&edit.new) {
                touched.objects.push((id.clone(), decode(&object["metadata"])?));
                if id.is_of::<Override>() {
                    touched.overrides.push(decode(object)?);
                }
            }
        }
        if hub.edits.keys().any(|id| id.is("", "Secret")) {
            let is_edited = |Name { namespace, name }| {
                hub.edits.contains_key(&Identity { group: String::new(), kind: "Secret".into(), namespace, name })
            };
            for envelope in hub.all::<Envelope>().await? {
                if unwrap::data_sources(&envelope).into_iter().any(is_edited) {
                    let Name { namespace, name } = Name::of(&envelope.metadata);
                    let group = PLACEMENT_GROUP.to_owned();
                    touched.objects.push((Identity { group, kind: envelope.kind, namespace, name }, envelope.metadata));
                }
            }
        }
        Ok(touched)
    }

    /// Errs towards yes. It spares a plan from reading everything that every placement selects.
    pub fn may_concern(&self, placement: &Placement) -> bool {
        let own = Name::of(&placement.metadata);
        let selectors = &placement.spec.resource_selectors;
        let looks_in = |namespace: &str| {
            let names_it = |selector: &ResourceSelector| {
                selector.is_namespace() && selector.name().is_none_or(|name| name == namespace)
            };
            own.namespace() == Some(namespace) || selectors.iter().any(names_it)
        };
        let concerns = |(id, metadata): &(Identity, ObjectMeta)| match &id.namespace {
            _ if id.is_of::<Placement>() => Name::of(metadata) == own,
            Some(namespace) => looks_in(namespace),
            None if id.is(MEMBER_CLUSTER.group, MEMBER_CLUSTER.name) || id.is_definition() => true,
            None if id.is_namespace() && own.namespace() == Some(&id.name) => true,
            None => selectors
                .iter()
                .any(|selector| id.is(&selector.group, &selector.kind) && select::matches(selector, metadata)),
        };
        self.objects.iter().any(concerns) || self.overrides.iter().any(|source| overrides::is_for(source, &own))
    }
}
