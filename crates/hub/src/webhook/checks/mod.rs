//! For each kind: read what its rules need from the hub, and apply them.

mod envelope;
mod placement;

use std::sync::Arc;

use fleetpost_api::envelope::Envelope;
use fleetpost_api::eviction::{Budget, Eviction};
use fleetpost_api::health_rule::HealthRule;
use fleetpost_api::kinds::FleetObject;
use fleetpost_api::member::MemberCluster;
use fleetpost_api::overrides::Override;
use fleetpost_api::placement::{Placement, Scope};
use fleetpost_api::reference::Name;
use fleetpost_api::snapshot::Snapshot;
use fleetpost_core::admission::{self, Limits, Type, authority};
use fleetpost_core::labels;
use fleetpost_core::member::health;
use fleetpost_runtime::client::scoped;
use fleetpost_runtime::discovery::Discovery;
use fleetpost_runtime::watch::Lenient;
use futures::future::ok;
use k8s_openapi::api::core::v1::Namespace;
use kube::api::ListParams;
use kube::{Api, Client};

use super::access::Author;
use super::configuration::PROBE;
use super::review::{Outcome, Refusal, Request, settle};
use super::types::Types;

pub struct Checks {
    client: Client,
    types: Types,
}

impl Checks {
    pub fn new(client: Client, discovery: Arc<Discovery>) -> Self {
        Self { types: Types::new(client.clone(), discovery), client }
    }

    pub async fn review(&self, request: &Request) -> Outcome {
        let author = &Author::new(&self.client, &request.user_info);
        match &request.kind {
            kind if is::<Envelope>(kind) => self.envelope(request, author).await,
            kind if is::<Placement>(kind) => self.placement(request, author).await,
            kind if is::<Override>(kind) => self.override_(request, author).await,
            kind if is::<Eviction>(kind) => {
                let (new, old) = request.objects::<Eviction>()?;
                let placement = self.get::<Placement>(&Name::new(None, &new.spec.placement_name)).await?;
                settle(placement.filter(|_| old.is_none()).as_ref().map(admission::eviction).unwrap_or_default())
            }
            kind if is::<Budget>(kind) => {
                let (new, _) = request.objects::<Budget>()?;
                let placement = self.get::<Placement>(&Name::of(&new.metadata)).await?;
                settle(placement.map(|placement| admission::budget(&new, &placement)).unwrap_or_default())
            }
            kind if is::<MemberCluster>(kind) => {
                let (new, old) = request.objects()?;
                author.require(None, ok(authority::member_cluster(&new, old.as_ref()))).await?;
                settle(admission::member_cluster(&new))
            }
            kind if is::<HealthRule>(kind) => {
                let (new, _) = request.objects::<HealthRule>()?;
                author.require(None, ok(authority::health_rule(&new.spec))).await?;
                settle(Vec::from_iter(health::check_rule(&new.spec).err()))
            }
            kind if is::<Snapshot>(kind) && request.name == PROBE => settle(vec!["this name is reserved".to_owned()]),
            kind if is::<Snapshot>(kind) => {
                author.require(None, ok(vec![authority::snapshot()])).await.map(|()| Vec::new())
            }
            Type { group, kind, .. } if group.is_empty() && kind == "Namespace" => {
                let (new, old) = request.objects::<Namespace>()?;
                author.require(None, ok(old.iter().map(|_| authority::namespace_limits()).collect())).await?;
                settle(Vec::from_iter(Limits::of(&new.metadata).err()))
            }
            other => Err(Refusal::Unavailable(format!("this release of the hub has no rules for {other}"))),
        }
    }

    async fn override_(&self, request: &Request, author: &Author<'_>) -> Outcome {
        let (new, old) = request.objects::<Override>()?;
        let namespace = new.metadata.namespace.as_deref();
        settle(admission::override_spec(namespace, &new.spec))?;
        let needs = async {
            let served = self.types.served(&new.spec.selectors().map(Type::from).collect(), false).await?;
            Ok(authority::override_needs(&new, &served))
        };
        author.require(namespace, needs).await?;
        settle(admission::override_among(&new, old.as_ref(), &self.list(namespace).await?))?;
        let Some(named) = new.spec.placement.as_ref().filter(|_| namespace.is_some()) else { return Ok(Vec::new()) };
        let [cluster, beside] = [None, namespace].map(|namespace| Name::new(namespace, &named.name));
        let (cluster, beside) = futures::try_join!(self.get::<Placement>(&cluster), self.get::<Placement>(&beside))?;
        let exists = |scope| if scope == Scope::Cluster { cluster.is_some() } else { beside.is_some() };
        Ok(Vec::from_iter(admission::override_misses(&new.spec, exists)))
    }

    /// An object that cannot be decoded counts as absent, as it does for the controllers.
    async fn get<K: FleetObject>(&self, name: &Name) -> kube::Result<Option<K>> {
        // The name is a user's text, and goes into a URL.
        if labels::check_dns_subdomain(&name.name).is_err() {
            return Ok(None);
        }
        Ok(self.api::<K>(name.namespace()).get_opt(&name.name).await?.and_then(|found| found.0.ok()))
    }

    async fn list<K: FleetObject>(&self, namespace: Option<&str>) -> kube::Result<Vec<K>> {
        let all = self.api::<K>(namespace).list(&ListParams::default()).await?;
        Ok(all.into_iter().filter_map(|found| found.0.ok()).collect())
    }

    fn api<K: FleetObject>(&self, namespace: Option<&str>) -> Api<Lenient<K>> {
        scoped(&self.client, namespace, &K::kind_in(namespace))
    }
}

fn is<K: FleetObject>(type_: &Type) -> bool {
    K::KINDS.iter().any(|kind| kind.group == type_.group && kind.name == type_.kind)
}
