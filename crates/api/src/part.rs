//! Parts: the payload of a revision, stored once on the hub.
//!
//! A part is JSON, gzipped, and cut into as many immutable Secrets as its size needs.

use serde_json::Value;

use crate::reference::{EnvelopeKey, Name};

pub const FORMAT: u32 = 1;
pub const SECRET_TYPE: &str = "fleetpost.dev/part";
/// The key of the Secret's data that holds its slice of the gzip stream.
pub const SECRET_KEY: &str = "content";
/// The most that a part may inflate to. An envelope can reach it only through `dataFrom`.
pub const MAX_BYTES: usize = 32 << 20;

structs! {
    /// Where a part is stored.
    #[derive(Eq, Hash)]
    pub struct PartRef {
        /// The SHA-256 of the uncompressed part, in hex.
        pub digest: String,
        /// The Secrets in fleet-parts that hold it, in order.
        pub secrets: Vec<String>,
        /// The envelope that its objects come from; absent for plain hub objects.
        pub envelope: Option<Name>,
        /// The digest of the part that overrides made this one from; absent if none touched it.
        pub origin: Option<String>,
        /// The envelope's keys that overrides leave out on this cluster.
        pub left_out: Vec<String>,
    }

    pub struct Part {
        pub format: u32,
        pub items: Vec<Item>,
    }

    /// One object to place.
    pub struct Item {
        /// Absent for a plain hub object.
        pub source: Option<EnvelopeKey>,
        /// Where the object may go, which the agent checks against the member's own discovery.
        pub reach: Reach,
        /// As its author wrote it, after overrides. It may be malformed in any way.
        pub manifest: Value,
        /// Set if the hub could not complete the manifest: the key fails, and what it delivered before stays.
        pub fault: Option<Fault>,
    }

    pub struct Fault {
        pub reason: String,
        pub message: String,
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Reach {
    /// Cluster-scoped kinds only.
    #[default]
    Cluster,
    /// Cluster-scoped kinds, and namespaced kinds whose manifest names its namespace.
    Anywhere,
    /// Namespaced kinds only, in this namespace, which is also their default.
    Namespace(String),
}

impl Part {
    pub fn new(items: Vec<Item>) -> Self {
        Self { format: FORMAT, items }
    }
}

impl PartRef {
    /// The digest of this part's content before overrides.
    pub fn source_digest(&self) -> &str {
        self.origin.as_deref().unwrap_or(&self.digest)
    }
}
