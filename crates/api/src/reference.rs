//! Ways to name an object.

use std::fmt;

use crate::ObjectMeta;

structs! {
    /// An object's name, with its namespace unless it is cluster-scoped.
    #[derive(Eq, PartialOrd, Ord, Hash)]
    pub struct Name {
        /// Absent for a cluster-scoped object.
        pub namespace: Option<String>,
        /// The object's name.
        pub name: String,
    }

    /// An object of any kind.
    #[derive(Eq, PartialOrd, Ord, Hash)]
    pub struct ResourceId {
        /// The API group; empty for the core group.
        #[serde(default, skip_serializing_if = "String::is_empty")]
        pub group: String,
        /// The API version. It is not part of the object's identity.
        #[serde(default)]
        pub version: String,
        /// The kind.
        #[serde(default)]
        pub kind: String,
        /// Absent for a cluster-scoped object.
        pub namespace: Option<String>,
        /// The object's name.
        #[serde(default)]
        pub name: String,
    }

    /// One key of one envelope.
    #[derive(Eq, PartialOrd, Ord, Hash)]
    pub struct EnvelopeKey {
        /// The envelope's namespace; absent for a ClusterResourceEnvelope.
        pub namespace: Option<String>,
        /// The envelope's name.
        pub name: String,
        /// The key in the envelope.
        pub key: String,
    }
}

impl Name {
    pub fn new(namespace: Option<&str>, name: &str) -> Self {
        Self { namespace: namespace.map(str::to_owned), name: name.to_owned() }
    }

    pub fn of(metadata: &ObjectMeta) -> Self {
        Self::new(metadata.namespace.as_deref(), metadata.name.as_deref().unwrap_or_default())
    }

    pub fn namespace(&self) -> Option<&str> {
        self.namespace.as_deref()
    }
}

impl ResourceId {
    /// What a manifest says of itself. Whatever is missing or is not a string is left empty.
    pub fn of(manifest: &serde_json::Value) -> Self {
        let text = |value: &serde_json::Value| value.as_str().unwrap_or_default().to_owned();
        let api_version = manifest["apiVersion"].as_str().unwrap_or_default();
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        Self {
            group: group.to_owned(),
            version: version.to_owned(),
            kind: text(&manifest["kind"]),
            namespace: Some(text(&manifest["metadata"]["namespace"])).filter(|namespace| !namespace.is_empty()),
            name: text(&manifest["metadata"]["name"]),
        }
    }

    pub fn api_version(&self) -> String {
        kube_core::GroupVersion::gv(&self.group, &self.version).api_version()
    }
}

impl EnvelopeKey {
    pub fn envelope(&self) -> Name {
        Name::new(self.namespace.as_deref(), &self.name)
    }
}

/// By UID, so a later object of the same name owns nothing of an earlier one's.
pub fn is_owned_by(metadata: &ObjectMeta, owner: &ObjectMeta) -> bool {
    metadata.owner_references.iter().flatten().any(|reference| Some(&reference.uid) == owner.uid.as_ref())
}

fn write_name(f: &mut fmt::Formatter<'_>, namespace: Option<&str>, name: &str) -> fmt::Result {
    match namespace {
        Some(namespace) => write!(f, "{namespace}/{name}"),
        None => f.write_str(name),
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_name(f, self.namespace(), &self.name)
    }
}

impl fmt::Display for ResourceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ", self.kind)?;
        write_name(f, self.namespace.as_deref(), &self.name)
    }
}

impl fmt::Display for EnvelopeKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "key {:?} of envelope ", self.key)?;
        write_name(f, self.namespace.as_deref(), &self.name)
    }
}
