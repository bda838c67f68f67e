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
        /// Why the revision failed, if it was rolled back. It is not shipped again.
        pub failure: Option<Failure>,
        /// The value of the pin-revision annotation that was in force when this revision was cut, and so has lapsed.
        pub lapsed_pin: Option<String>,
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
