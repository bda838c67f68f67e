//! The ClusterProfile of the Cluster Inventory API, through which other tools find the fleet's clusters.

use crate::{Condition, Time};

resource! {
    /// A joined member cluster, as the Cluster Inventory API describes it. The hub writes one for each in fleet-system.
    ClusterProfile: CLUSTER_PROFILE {
        /// The cluster's name and manager.
        pub spec: ProfileSpec,
        /// What is known of the cluster.
        pub status: Option<ProfileStatus>,
    }
}

structs! {
    pub struct ProfileSpec {
        /// The cluster's name, for people.
        pub display_name: Option<String>,
        /// What manages the cluster.
        pub cluster_manager: ClusterManager,
    }

    pub struct ClusterManager {
        /// The manager's name.
        pub name: String,
    }

    pub struct ProfileStatus {
        /// ControlPlaneHealthy.
        pub conditions: Vec<Condition>,
        /// The cluster's version.
        pub version: Option<ProfileVersion>,
        /// Facts about the cluster.
        pub properties: Vec<ProfileProperty>,
    }

    pub struct ProfileVersion {
        /// The version of Kubernetes.
        pub kubernetes: Option<String>,
    }

    pub struct ProfileProperty {
        /// The property.
        pub name: String,
        /// Its value.
        pub value: String,
        /// When it last changed.
        pub last_observed_time: Option<Time>,
    }
}
