//! Admitting envelopes.

use std::collections::{BTreeMap, BTreeSet};

use fleetpost_api::envelope::Envelope;
use fleetpost_api::reference::ResourceId;
use fleetpost_core::admission::authority::{self, Role, RoleName};
use fleetpost_core::admission::{self, Served, Type};
use k8s_openapi::api::rbac::v1 as rbac;
use kube::Api;

use super::Checks;
use crate::webhook::access::Author;
use crate::webhook::review::{Outcome, Refusal, Request, settle};

impl Checks {
    pub(super) async fn envelope(&self, request: &Request, author: &Author<'_>) -> Outcome {
        let (new, old) = request.objects::<Envelope>()?;
        let entries = new.entries().chain(old.iter().flat_map(Envelope::entries));
        let types: BTreeSet<_> = entries.map(|entry| Type::from(&ResourceId::of(entry.manifest))).collect();
        let served = self.types.served(&types, false).await?;
        let needs = async {
            let mut roles = BTreeMap::new();
            for name in authority::bound_roles(&new, &served) {
                roles.extend(self.role(&name).await?.map(|role| (name, role)));
            }
            Ok(authority::envelope(&new, old.as_ref(), &served, &roles))
        };
        let judge = async |mut served: Served, afresh| {
            self.types.add_schemas(&mut served, afresh).await?;
            Ok::<_, Refusal>(admission::envelope(&new, old.as_ref(), &served))
        };
        let namespace = new.metadata.namespace.as_deref();
        let ((), mut verdict) = futures::try_join!(author.require(namespace, needs), judge(served.clone(), false))?;
        if !verdict.faults.is_empty() {
            verdict = judge(self.types.served(&types, true).await?, true).await?;
        }
        settle(verdict)
    }

    async fn role(&self, RoleName { namespace, name }: &RoleName) -> kube::Result<Option<Role>> {
        // These are a user's text, and go into a URL.
        let is_plain = |text: &String| {
            text.starts_with(|c: char| c.is_ascii_alphanumeric())
                && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:".contains(c))
        };
        let client = self.client.clone();
        let rules = match namespace {
            _ if !is_plain(name) || !namespace.iter().all(is_plain) => None,
            Some(namespace) => {
                Api::<rbac::Role>::namespaced(client, namespace).get_opt(name).await?.map(|role| role.rules)
            }
            None => Api::<rbac::ClusterRole>::all(client).get_opt(name).await?.map(|role| role.rules),
        };
        Ok(rules.map(|rules| Role { rules }))
    }
}
