//! Wrapping ordinary manifests in envelopes, with a placement for them.

mod helm;
mod secrets;
mod split;
#[cfg(test)]
mod tests;
mod unpack;

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use fleetpost_api::LabelSelector;
use fleetpost_api::envelope::Envelope;
use fleetpost_api::kinds::{FleetObject, Kind};
use fleetpost_api::names::annotation::LAST_APPLIED;
use fleetpost_api::names::{SYSTEM_NAMESPACE, label};
use fleetpost_api::part::{Item, Reach};
use fleetpost_api::placement::Placement;
use fleetpost_api::reference::ResourceId;
use serde_json::{Value, json};

pub use self::secrets::take_values;
pub use self::unpack::unpack;
use crate::known::Known;
use crate::manifest::{self, Identity};
use crate::yaml::{Document, Lines};
use crate::{digest, text};

/// On every cluster already, and so never wrapped unasked.
const STANDING_NAMESPACES: [&str; 5] = ["default", "kube-node-lease", "kube-public", "kube-system", SYSTEM_NAMESPACE];
/// What an exported object says of the cluster that it came from.
const EXPORTED_METADATA: [&str; 5] = ["creationTimestamp", "generation", "managedFields", "resourceVersion", "uid"];
const MAX_NAME_BYTES: usize = 253;

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// A DNS label.
    pub name: String,
    pub namespace: Option<String>,
    /// Whether the output belongs in `namespace` on the hub.
    pub tenant: bool,
    pub clusters: Option<LabelSelector>,
}

/// If there is any fault, the objects are incomplete and must not be used.
#[derive(Debug, Default)]
pub struct Outcome {
    pub objects: Vec<Value>,
    pub notices: Vec<String>,
    pub faults: Vec<String>,
}

struct Wrapped {
    id: Identity,
    place: String,
    manifest: Value,
    data_from: Option<Value>,
}

struct Packer<'a> {
    options: &'a Options,
    known: Known,
    by_key: BTreeMap<String, Wrapped>,
    /// Kinds whose scope is unknown, each with whether it was given a namespace.
    assumed: BTreeSet<(String, bool)>,
    outcome: Outcome,
}

pub fn pack(documents: Vec<Document>, options: &Options) -> Outcome {
    let known = Known::with(documents.iter().map(|document| &document.object));
    let mut packer =
        Packer { options, known, by_key: BTreeMap::new(), assumed: BTreeSet::new(), outcome: Outcome::default() };
    documents.into_iter().for_each(|document| packer.add(document));
    if packer.by_key.is_empty() && packer.outcome.faults.is_empty() {
        packer.outcome.faults.push("the input has no object to pack".into());
    }
    packer.settle_namespaces();
    helm::translate(&mut packer.by_key, &mut packer.outcome);
    packer.move_secret_values();
    packer.finish()
}

impl Options {
    fn hub_namespace(&self) -> Option<&str> {
        self.namespace.as_deref().filter(|_| self.tenant)
    }

    fn metadata(&self, namespace: Option<&str>, name: &str) -> Value {
        let mut metadata = json!({"name": name, "labels": {label::PACK: self.name}});
        if let Some(namespace) = namespace {
            metadata["namespace"] = namespace.into();
        }
        metadata
    }

    fn object(&self, kind: &Kind, name: &str, spec: Value) -> Value {
        let metadata = self.metadata(self.hub_namespace(), name);
        let mut object = json!({"apiVersion": kind.api_version(), "kind": kind.name, "metadata": metadata});
        object["spec"] = spec;
        object
    }
}

impl Packer<'_> {
    fn add(&mut self, document: Document) {
        let place = document.place();
        if let Err(fault) = self.try_add(document.object, &place) {
            self.outcome.faults.push(format!("{place}: {fault}"));
        }
    }

    fn try_add(&mut self, manifest: Value, place: &str) -> Result<(), String> {
        let named = ResourceId::of(&manifest);
        if let Some(hooks) = helm::unwanted_hooks(&manifest) {
            self.outcome.notices.push(format!("{named} is left out: it is a Helm hook for {hooks}"));
            return Ok(());
        }
        if named.kind == "Kustomization" && named.group == "kustomize.config.k8s.io" {
            return Err("this is a kustomization; pack the output of `kustomize build` instead".into());
        }
        let item = Item { manifest, ..Item::default() };
        manifest::check_structure(&item).map_err(|fault| fault.message)?;
        if self.options.tenant
            && Identity::of(&named).is_namespace()
            && Some(&*named.name) == self.options.hub_namespace()
        {
            self.outcome
                .notices
                .push(format!("{named} is left out: a tenant's namespace is the administrator's to place"));
            return Ok(());
        }
        let id = Identity::of(&self.scope(&named).map_err(|fault| format!("{named}: {fault}"))?);
        let mut manifest = item.manifest;
        if let Some(metadata) = manifest["metadata"].as_object_mut() {
            metadata.retain(|field, _| field != "namespace" && !EXPORTED_METADATA.contains(&field.as_str()));
            metadata.extend(id.namespace.as_deref().map(|namespace| ("namespace".to_owned(), namespace.into())));
            metadata.get_mut("annotations").and_then(Value::as_object_mut).map(|all| all.remove(LAST_APPLIED));
        }
        match self.by_key.entry(key(&id)) {
            Entry::Vacant(free) => {
                free.insert(Wrapped { id, place: place.to_owned(), manifest, data_from: None });
            }
            Entry::Occupied(taken) if taken.get().manifest == manifest => {}
            Entry::Occupied(taken) => return Err(format!("{id} is also at {}, and differs", taken.get().place)),
        }
        Ok(())
    }

    /// An agent ignores the namespace of a cluster-scoped kind, so giving an unknown kind one is right either way.
    fn scope(&mut self, named: &ResourceId) -> Result<ResourceId, String> {
        let namespace = named.namespace.clone().or(self.options.namespace.clone());
        let namespaced = self.known.is_namespaced(named).unwrap_or_else(|| {
            self.assumed.insert((format!("{}.{}", named.kind, named.group), namespace.is_some()));
            namespace.is_some()
        });
        match self.options.hub_namespace() {
            None if namespaced && namespace.is_none() => Err("it names no namespace; pass --namespace".into()),
            Some(_) if !namespaced => Err("it is cluster-scoped, so it cannot be packed with --tenant".into()),
            own => {
                let reach = own.map_or(Reach::Anywhere, |own| Reach::Namespace(own.to_owned()));
                manifest::check_scope(&ResourceId { namespace, ..named.clone() }, &reach, namespaced)
                    .map_err(|fault| fault.message)
            }
        }
    }

    fn settle_namespaces(&mut self) {
        for (kind, namespaced) in &self.assumed {
            let scope = if *namespaced { "namespaced" } else { "cluster-scoped" };
            self.outcome.notices.push(format!("the input has no CRD for {kind}, which is assumed to be {scope}"));
        }
        let ids = || self.by_key.values().map(|wrapped| &wrapped.id);
        let mut lacking: BTreeSet<_> =
            ids().filter_map(|id| id.namespace.clone()).chain(self.options.namespace.clone()).collect();
        lacking.retain(|name| {
            !STANDING_NAMESPACES.contains(&name.as_str()) && !ids().any(|id| id.is_namespace() && id.name == *name)
        });
        if let Some(name) = self.options.namespace.as_ref().filter(|name| !self.options.tenant && lacking.remove(*name))
        {
            let object = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
            self.add(Document { file: "--namespace".into(), object, lines: Lines::default() });
        }
        for name in lacking {
            self.outcome
                .notices
                .push(format!("the namespace {name} is not in the pack, so members must have it already"));
        }
    }

    fn move_secret_values(&mut self) {
        for wrapped in self.by_key.values_mut().filter(|wrapped| wrapped.id.is("", "Secret")) {
            match secrets::move_values(wrapped, self.options) {
                Ok(secret) => self.outcome.objects.extend(secret),
                Err(fault) => self.outcome.faults.push(format!("{}: {}: {fault}", wrapped.place, wrapped.id)),
            }
        }
    }

    /// The placement comes last and names each envelope, so it changes only once all that it selects is there.
    fn finish(self) -> Outcome {
        let Self { options, by_key, mut outcome, .. } = self;
        let envelopes = split::split(&options.name, by_key).unwrap_or_else(|fault| {
            outcome.faults.push(fault);
            Vec::new()
        });
        let (kind, mut selectors) = (Envelope::kind_in(options.hub_namespace()), Vec::new());
        for (name, keys) in envelopes {
            let mut spec = json!({});
            for (key, wrapped) in keys {
                if wrapped.id.namespace.is_some() && !options.tenant {
                    spec["allowNamespaced"] = true.into();
                }
                let entry = &mut spec["manifests"][key];
                entry["data"] = wrapped.manifest;
                if let Some(source) = wrapped.data_from {
                    entry["dataFrom"] = source;
                }
            }
            outcome.objects.push(options.object(kind, &name, spec));
            selectors.push(json!({"group": kind.group, "version": kind.version, "kind": kind.name, "name": name}));
        }
        let mut spec = json!({
            "resourceSelectors": selectors,
            "policy": {"placementType": "PickAll"},
            "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": "10%"}, "minReadySeconds": 5},
        });
        if let Some(clusters) = &options.clusters {
            spec["policy"]["affinity"]["clusterAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"] =
                json!({"clusterSelectorTerms": [{"labelSelector": clusters}]});
        }
        outcome.objects.push(options.object(Placement::kind_in(options.hub_namespace()), &options.name, spec));
        outcome
    }
}

/// Made from the object's identity alone, so that no edit and no neighbour changes it.
fn key(Identity { group, kind, namespace, name }: &Identity) -> String {
    let kind = kind.to_lowercase();
    let kind = if manifest::is_built_in(group) { kind } else { format!("{kind}.{group}") };
    fit([Some(&kind), namespace.as_ref(), Some(name)].into_iter().flatten().cloned().collect::<Vec<_>>().join("_"))
}

/// Shortens a name that is too long, keeping it distinct.
fn fit(name: String) -> String {
    if name.len() <= MAX_NAME_BYTES {
        return name;
    }
    format!("{}-{}", text::clip(&name, MAX_NAME_BYTES - 17).trim_end_matches('.'), digest::short(&name))
}
