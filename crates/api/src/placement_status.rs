//! The status of a placement, and its copy for tenants.

use crate::apply::FieldDifference;
use crate::reference::{Name, ResourceId};
use crate::schema::{atomic, opaque};
use crate::snapshot::Failure;
use crate::{Condition, Time};

resource! {
    /// A copy of a ClusterResourcePlacement's status, in the namespace that it selects, for that namespace's users.
    StatusMirror: STATUS_MIRROR {
        /// The placement's status.
        pub source_status: PlacementStatus,
        /// When the copy last changed.
        pub last_updated_time: Option<Time>,
    }
}

structs! {
    #[schemars(transform = atomic)]
    pub struct PlacementStatus {
        /// The generation that this status describes.
        pub observed_generation: Option<i64>,
        /// The index of the revision that this status describes.
        pub observed_resource_index: Option<String>,
        /// Ready, Reconciling and Stalled, and one condition for each step from scheduling to availability.
        pub conditions: Vec<Condition>,
        /// Exact numbers of clusters, even where placementStatuses is cut short.
        #[serde(default)]
        pub clusters: ClusterCounts,
        /// The selected hub objects. An envelope is listed, but not its contents.
        pub selected_resources: Vec<PlacedObject>,
        /// The number of selected objects left out to keep the status small.
        pub omitted_resources: Option<u32>,
        /// The picked clusters, by name. If they do not all fit, those in trouble come first.
        pub placement_statuses: Vec<ClusterStatus>,
        /// The number of picked clusters left out to keep the status small.
        pub omitted_clusters: Option<u32>,
        /// Why clusters were not picked, for at most 20 of them.
        pub rejected_clusters: Vec<Rejection>,
        /// Why the newest revision failed, if it was rolled back.
        pub failure: Option<Failure>,
        /// When a window next opens for a cluster that waits for one.
        pub next_window: Option<Time>,
        /// The last value of the annotation fleetpost.dev/recheck that the hub has answered. This status then covers
        /// every edit of a selected object or an override that was made before the annotation was set.
        pub last_handled_recheck: Option<String>,
        /// Stands in for the long lists in a cached copy that has dropped them. It is never sent.
        #[serde(skip)]
        pub digest: String,
    }

    #[derive(Copy, Eq)]
    #[serde(default)]
    pub struct ClusterCounts {
        /// Clusters that are picked.
        pub picked: u32,
        /// Picked clusters that have been sent the revision.
        pub updated: u32,
        /// Picked clusters on which the revision is applied.
        pub applied: u32,
        /// Picked clusters on which the revision is applied and healthy.
        pub available: u32,
        /// Picked clusters on which the revision has failed.
        pub failed: u32,
        /// Picked clusters whose agent is not heard from.
        pub silent: u32,
        /// Clusters that are no longer picked, and still hold the placement.
        pub leaving: u32,
    }

    pub struct Rejection {
        /// The member cluster.
        pub cluster_name: String,
        /// Why it was not picked.
        pub message: String,
    }

    pub struct PlacedObject {
        #[serde(flatten)]
        pub resource: ResourceId,
        /// The envelope and key that the object comes from.
        pub envelope: Option<EnvelopeIdentifier>,
    }

    pub struct EnvelopeIdentifier {
        /// The envelope's name.
        pub name: String,
        /// The envelope's namespace.
        pub namespace: Option<String>,
        /// The envelope's kind.
        #[serde(rename = "type")]
        pub type_: String,
        /// The key in the envelope.
        pub key: String,
    }

    pub struct ClusterStatus {
        /// The member cluster.
        pub cluster_name: String,
        /// The index of the revision that the cluster has been sent.
        pub observed_resource_index: Option<String>,
        /// One condition for each step, up to the first that is not true.
        #[schemars(transform = opaque)]
        pub conditions: Vec<Condition>,
        /// The ClusterResourceOverrides in effect, each as its name and an index that rises with every edit.
        pub applicable_cluster_resource_overrides: Vec<String>,
        /// The ResourceOverrides in effect, named likewise.
        pub applicable_resource_overrides: Vec<Name>,
        /// At most 100 objects that are not applied or not available.
        pub failed_placements: Vec<FailedPlacement>,
        /// At most 100 objects that were changed on the member and not mended.
        pub drifted_placements: Vec<DriftedPlacement>,
        /// At most 100 objects that Fleetpost does not manage, and that differ from their manifests.
        pub diffed_placements: Vec<DiffedPlacement>,
    }

    pub struct FailedPlacement {
        #[serde(flatten)]
        pub object: PlacedObject,
        /// The Applied or Available condition that is false.
        pub condition: Option<Condition>,
    }

    pub struct DriftedPlacement {
        #[serde(flatten)]
        pub object: PlacedObject,
        /// When these differences were seen.
        pub observation_time: Option<Time>,
        /// The live object's generation.
        pub target_cluster_observed_generation: Option<i64>,
        /// When a difference was first seen.
        pub first_drifted_observed_time: Option<Time>,
        /// The fields that differ.
        pub observed_drifts: Vec<FieldDifference>,
    }

    pub struct DiffedPlacement {
        #[serde(flatten)]
        pub object: PlacedObject,
        /// When these differences were seen.
        pub observation_time: Option<Time>,
        /// The live object's generation; absent if it is missing.
        pub target_cluster_observed_generation: Option<i64>,
        /// When a difference was first seen.
        pub first_diffed_observed_time: Option<Time>,
        /// The fields that differ.
        pub observed_diffs: Vec<FieldDifference>,
    }
}
