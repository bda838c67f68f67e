//! Revisions of a placement's content.

use crate::part::PartRef;
use crate::schema::atomic;

resource! {
    /// One numbered revision of a placement. It holds no manifests, only references to the parts that do.
    Snapshot: CLUSTER_SNAPSHOT | SNAPSHOT {
        /// The revision, written by the hub.
        pub spec: SnapshotSpec,
    }
}

structs! {
    #[schemars(transform = atomic)]
    pub struct SnapshotSpec {
        /// The placement's name.
        pub placement: String,
        /// The revision's number, from 0.
        pub index: i64,
        /// The selected content, before overrides.
        pub parts: Vec<PartRef>,
        /// The overrides that select any of the content, as they then stood.
        pub overrides: Option<PartRef>,
        /// The digest of the list of objects.
        pub outline: String,
        /// The kinds of the objects.
        pub kinds: Vec<GroupKind>,
        /// Why the revision failed, if it was rolled back. It is not shipped again.
        pub failure: Option<Failure>,
        /// Whether the revision has been available on every cluster, after which it is not rolled back. It is
        /// recorded only for a placement that rolls back on failure.
        pub proven: bool,
    }

    #[derive(Eq, PartialOrd, Ord)]
    pub struct GroupKind {
        /// The API group; empty for the core group.
        pub group: String,
        /// The kind.
        pub kind: String,
    }

    pub struct Failure {
        /// The index of the revision that failed.
        pub revision: i64,
        /// The cluster on which it failed.
        pub cluster: String,
        /// The envelope key that failed, if the object came from one.
        pub key: Option<String>,
        /// The cause, in one word.
        pub reason: String,
        /// The cause, in full.
        pub message: String,
    }
}
