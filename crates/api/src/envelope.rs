//! Envelopes: manifests that are placed on members without being created on the hub.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::Condition;
use crate::reference::{Name, ResourceId};
use crate::schema::{self, atomic, opaque, rule};

resource! {
    /// Wraps manifests so that they reach member clusters without being created on the hub. A ResourceEnvelope holds
    /// objects of its own namespace; a ClusterResourceEnvelope holds cluster-scoped objects.
    #[schemars(transform = rule(
        "has(self.data) != (has(self.spec) && has(self.spec.manifests))",
        "set exactly one of data and spec.manifests",
    ))]
    Envelope: CLUSTER_ENVELOPE | ENVELOPE {
        /// 1 to 50 manifests, each under a key of your choice, usually a file name. Use this or spec.manifests.
        #[schemars(transform = keys)]
        pub data: BTreeMap<String, Manifest>,
        /// Manifests with options of their own, and options for the whole envelope.
        pub spec: Option<EnvelopeSpec>,
        /// How each key fares on the picked clusters.
        #[schemars(transform = schema::unobserved)]
        pub status: Option<EnvelopeStatus>,
    }
}

/// A complete Kubernetes object.
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize, schemars::JsonSchema)]
pub struct Manifest(#[schemars(schema_with = "schema::manifest")] pub Value);

impl<'de> serde::Deserialize<'de> for Manifest {
    /// One that is nested past the parser's limit reads as null, so that it fails its own key and not the envelope.
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let raw = Box::<serde_json::value::RawValue>::deserialize(deserializer)?;
        Ok(Self(serde_json::from_str(raw.get()).unwrap_or_default()))
    }
}

structs! {
    pub struct EnvelopeSpec {
        /// 1 to 50 entries, each under a key of your choice, usually a file name. Use this or data.
        #[schemars(transform = keys)]
        pub manifests: BTreeMap<String, ManifestEntry>,
        /// Lets a ClusterResourceEnvelope hold namespaced objects, each of which must name its namespace.
        pub allow_namespaced: bool,
    }

    pub struct ManifestEntry {
        /// The manifest.
        pub data: Manifest,
        /// Admits the manifest even if the hub's checks of structure and schema fail. Authority is checked regardless.
        pub bypass_validation: bool,
        /// For a wrapped Secret: the hub Secret whose values it takes. A ResourceEnvelope may name only one beside it.
        pub data_from: Option<Name>,
    }

    #[schemars(transform = atomic)]
    pub struct EnvelopeStatus {
        /// The generation that this status describes.
        pub observed_generation: Option<i64>,
        /// Ready, and while they hold, Reconciling and Stalled.
        pub conditions: Vec<Condition>,
        /// The number of keys.
        #[serde(default)]
        pub keys: u32,
        /// The number of keys that are available on every picked cluster.
        #[serde(default)]
        pub available_keys: u32,
        /// The number of clusters picked by the placements that select this envelope.
        #[serde(default)]
        pub clusters: u32,
        /// The status of each key.
        pub manifests: BTreeMap<String, KeyStatus>,
    }

    pub struct KeyStatus {
        /// The group, version, kind, namespace and name of the object that the key holds.
        #[schemars(transform = opaque)]
        pub resource: Option<ResourceId>,
        /// Picked clusters, less those on which an override leaves the object out.
        pub clusters: u32,
        /// Clusters on which this generation of the key is applied.
        pub applied: u32,
        /// Clusters on which this generation of the key is applied and healthy.
        pub available: u32,
        /// Clusters on which this generation of the key could not be applied, or has failed.
        pub failed: u32,
        /// Why the key is not available, failures first.
        pub problems: Vec<Problem>,
        /// The number of problems left out to keep the status small.
        pub omitted_problems: Option<u32>,
    }

    pub struct Problem {
        /// The member cluster.
        pub cluster: String,
        /// The cause, in one word.
        pub reason: String,
        /// The cause, in full.
        pub message: String,
    }
}

fn keys(schema: &mut schemars::Schema) {
    schema.insert("minProperties".into(), 1.into());
    schema.insert("maxProperties".into(), 50.into());
    rule("self.all(key, size(key) > 0 && size(key) <= 253)", "a key must have 1 to 253 characters")(schema);
}

/// One key of an envelope, in either form.
#[derive(Clone, Copy, Debug)]
pub struct Entry<'a> {
    pub key: &'a str,
    pub manifest: &'a Value,
    pub bypass_validation: bool,
    pub data_from: Option<&'a Name>,
}

impl Envelope {
    pub fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        let plain = self.data.iter().map(|(key, manifest)| Entry {
            key,
            manifest: &manifest.0,
            bypass_validation: false,
            data_from: None,
        });
        let detailed = self.spec.iter().flat_map(|spec| &spec.manifests).map(|(key, entry)| Entry {
            key,
            manifest: &entry.data.0,
            bypass_validation: entry.bypass_validation,
            data_from: entry.data_from.as_ref(),
        });
        plain.chain(detailed)
    }

    pub fn allows_namespaced(&self) -> bool {
        self.spec.as_ref().is_some_and(|spec| spec.allow_namespaced)
    }
}
