//! Admitting placements.

use std::collections::{BTreeMap, BTreeSet};

use fleetpost_api::envelope::Envelope;
use fleetpost_api::member::MemberCluster;
use fleetpost_api::placement::{Placement, PlacementSpec};
use fleetpost_api::reference::Name;
use fleetpost_core::admission::{self, Limits, Type, authority};
use fleetpost_core::labels;
use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, ResourceExt};

use super::{Checks, is};
use crate::webhook::access::Author;
use crate::webhook::review::{Outcome, Refusal, Request, settle};

impl Checks {
    pub(super) async fn placement(&self, request: &Request, author: &Author<'_>) -> Outcome {
        let (new, old) = request.objects::<Placement>()?;
        // Whoever may edit a placement may stop it, whatever else has become wrong with it.
        if old.as_ref().is_some_and(|old| new.spec == PlacementSpec { suspend: new.spec.suspend, ..old.spec.clone() }) {
            return Ok(Vec::new());
        }
        let mut faults = admission::placement(&new);
        faults.extend(old.iter().flat_map(|old| admission::placement_edit(&new, old)));
        settle(faults)?;

        let types: BTreeSet<_> = new.spec.resource_selectors.iter().map(Type::from).collect();
        let mut served = self.types.served(&types, false).await?;
        if !admission::selector_scopes(&new, old.as_ref(), &served).faults.is_empty() {
            served = self.types.served(&types, true).await?;
            self.types.add_newly_defined(&types, &mut served).await?;
        }
        let warnings = settle(admission::selector_scopes(&new, old.as_ref(), &served))?;
        let needs = async { Ok(authority::placement(&new, &served, &self.selected_envelopes(&new).await?)) };
        let ((), outside_limits, cycle) = futures::try_join!(
            author.require(new.metadata.namespace.as_deref(), needs),
            self.outside_limits(&new, old.as_ref()),
            self.cycle(&new),
        )?;
        settle(Vec::from_iter(outside_limits.into_iter().chain(cycle)))?;
        Ok(warnings)
    }

    async fn selected_envelopes(&self, placement: &Placement) -> kube::Result<Vec<Envelope>> {
        let inside = authority::selected_namespace(placement).filter(|name| labels::check_dns_label(name).is_ok());
        let mut selected = Vec::new();
        for selector in &placement.spec.resource_selectors {
            if !is::<Envelope>(&selector.into()) {
                continue;
            }
            let namespace = inside.filter(|_| selector.kind == fleetpost_api::kinds::ENVELOPE.name);
            match selector.name() {
                Some(name) => selected.extend(self.get(&Name::new(namespace, name)).await?),
                None => selected.extend(self.list::<Envelope>(namespace).await?.into_iter().filter(|envelope| {
                    selector.label_selector.as_ref().is_none_or(|wanted| labels::matches(wanted, envelope.labels()))
                })),
            }
        }
        Ok(selected)
    }

    /// The controller enforces the limits; this only tells the author at once.
    async fn outside_limits(&self, new: &Placement, old: Option<&Placement>) -> Result<Vec<String>, Refusal> {
        let Some(namespace) = &new.metadata.namespace else { return Ok(Vec::new()) };
        let namespace = Api::<Namespace>::all(self.client.clone()).get_metadata(namespace).await?;
        let limits = Limits::of(&namespace.metadata).map_err(|fault| Refusal::Invalid(vec![fault]))?;
        let mut faults = Vec::from_iter(limits.account(new.spec.service_account_name.as_deref()).err());
        for name in new.spec.policy.cluster_names.iter().filter(|_| limits.cluster_selector.is_some()) {
            if !old.is_some_and(|old| old.spec.policy.cluster_names.contains(name))
                && let Some(cluster) = self.get::<MemberCluster>(&Name::new(None, name)).await?
            {
                faults.extend(limits.check_cluster(name, cluster.labels()).err());
            }
        }
        Ok(faults)
    }

    async fn cycle(&self, placement: &Placement) -> Result<Option<String>, Refusal> {
        let own = Name::of(&placement.metadata);
        let mut unread: Vec<_> = placement.dependencies().collect();
        let mut graph = BTreeMap::from([(own.clone(), unread.clone())]);
        while let Some(name) = unread.pop() {
            // A ClusterResourcePlacement cannot lead back into a namespace.
            if name.namespace == own.namespace && !graph.contains_key(&name) {
                let found = self.get::<Placement>(&name).await?;
                let next: Vec<_> = found.iter().flat_map(Placement::dependencies).collect();
                unread.extend(next.clone());
                graph.insert(name, next);
            }
        }
        Ok(admission::dependency_cycle(&own, &graph))
    }
}
