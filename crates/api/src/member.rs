//! Member clusters, and what their agents report.

use std::collections::BTreeMap;

use crate::delivery::Leftover;
use crate::schema::{atomic, rule};
use crate::{Condition, Time};

pub const READY_TO_JOIN: &str = "ReadyToJoin";
pub const JOINED: &str = "Joined";
pub const HEALTHY: &str = "Healthy";
pub const NAMESPACES_COLLECTED: &str = "NamespaceCollectionSucceeded";

resource! {
    /// A cluster in the fleet. Creating it gives spec.identity the rights that the cluster's agent needs on the hub.
    /// Deleting it takes them away, and leaves the cluster's workloads running.
    #[schemars(transform = rule(
        "size(self.metadata.name) <= 50 && !self.metadata.name.contains('.')",
        "the name must have at most 50 characters and no dots, since it is part of the namespace fleet-member-NAME",
    ))]
    MemberCluster: MEMBER_CLUSTER {
        /// Who the agent is, and how the cluster is scheduled.
        pub spec: MemberClusterSpec,
        /// What is known of the cluster.
        pub status: Option<MemberClusterStatus>,
    }
}

resource! {
    /// What a member's agent says about its cluster. The hub writes the spec and the agent writes the status.
    MemberReport: MEMBER_REPORT {
        /// The hub's settings for the agent.
        pub spec: MemberReportSpec,
        /// The agent's report, written only when it changes materially.
        pub status: Option<MemberReportStatus>,
    }
}

structs! {
    pub struct MemberClusterSpec {
        /// Who the agent is on the hub.
        pub identity: Identity,
        /// How often the agent renews its Lease. After three missed heartbeats the cluster is silent.
        #[serde(default = "default_heartbeat")]
        #[schemars(range(min = 1, max = 600))]
        pub heartbeat_period_seconds: u32,
        /// Keep new placements off this cluster unless they tolerate them.
        #[schemars(length(max = 100))]
        pub taints: Vec<Taint>,
        /// Accepted for KubeFleet's manifests. Both modes act alike, since nothing blocks a cluster from leaving.
        pub delete_options: Option<DeleteOptions>,
    }

    /// An RBAC subject.
    #[schemars(transform = rule(
        "self.kind != 'ServiceAccount' || (has(self.__namespace__) && size(self.__namespace__) > 0)",
        "a ServiceAccount needs a namespace",
    ))]
    pub struct Identity {
        /// User, Group or ServiceAccount.
        #[schemars(extend("enum" = ["User", "Group", "ServiceAccount"]))]
        pub kind: String,
        /// The subject's name.
        #[schemars(length(min = 1))]
        pub name: String,
        /// The namespace of a ServiceAccount.
        pub namespace: Option<String>,
        /// Follows from kind, and may be left out.
        pub api_group: Option<String>,
    }

    pub struct Taint {
        /// A label key.
        pub key: String,
        /// A label value.
        pub value: Option<String>,
        /// Always NoSchedule.
        pub effect: TaintEffect,
    }

    pub struct DeleteOptions {
        /// Strict or Skip.
        #[serde(default)]
        pub validation_mode: ValidationMode,
    }

    #[schemars(transform = atomic)]
    pub struct MemberClusterStatus {
        /// ReadyToJoin, Joined, Healthy and NamespaceCollectionSucceeded.
        pub conditions: Vec<Condition>,
        /// The UID of the kube-system namespace of the cluster that first joined under this name.
        pub cluster_id: Option<String>,
        /// Facts that placements can select and sort by.
        pub properties: BTreeMap<String, Property>,
        /// The sum of the cluster's nodes.
        pub resource_usage: Option<ResourceUsage>,
        /// The cluster's namespaces, as keys.
        pub namespaces: BTreeMap<String, String>,
        /// The state of the agent.
        pub agent_status: Vec<AgentStatus>,
        /// Objects that no placement wants, and that were kept for safety or could not be deleted.
        pub leftovers: Vec<Leftover>,
        /// The number of such objects, even where the list is cut short.
        pub leftover_count: Option<u32>,
    }

    pub struct Property {
        /// The value.
        pub value: String,
        /// When it last changed.
        pub observation_time: Option<Time>,
    }

    pub struct ResourceUsage {
        /// What the nodes have, as quantities by resource name.
        pub capacity: BTreeMap<String, String>,
        /// What pods may use.
        pub allocatable: BTreeMap<String, String>,
        /// What pods may use and have not requested.
        pub available: BTreeMap<String, String>,
        /// When it last changed materially.
        pub observation_time: Option<Time>,
    }

    pub struct AgentStatus {
        /// Always MemberAgent.
        #[serde(rename = "type")]
        pub type_: String,
        /// Joined and Healthy.
        pub conditions: Vec<Condition>,
        /// The last heartbeat before Healthy last changed. The agent's Lease has the newest.
        pub last_received_heartbeat: Option<Time>,
    }

    pub struct MemberReportSpec {
        /// How often the agent renews its Lease.
        pub heartbeat_period_seconds: u32,
        /// The cluster that this name is bound to. An agent on any other must do nothing.
        pub cluster_id: Option<String>,
        /// The UIDs of leftovers that the agent is to delete. The hub removes each once it is no longer reported.
        pub purge: Vec<String>,
    }

    #[schemars(transform = atomic)]
    pub struct MemberReportStatus {
        /// The UID of the cluster's kube-system namespace.
        pub cluster_id: String,
        /// Why the agent cannot work with its own cluster, if it cannot.
        pub error: Option<String>,
        /// Facts that placements can select and sort by.
        pub properties: BTreeMap<String, Property>,
        /// The sum of the cluster's nodes.
        pub resource_usage: Option<ResourceUsage>,
        /// The cluster's namespaces; absent if there are more than 5,000. One that a Delivery shows available may be missing.
        pub namespaces: Option<Vec<String>>,
        /// At most 200 objects that no placement wants, and that were kept for safety or could not be deleted.
        pub leftovers: Vec<Leftover>,
        /// The number of such objects.
        pub leftover_count: Option<u32>,
    }
}

enums! {
    pub enum TaintEffect { #[default] NoSchedule }
    pub enum ValidationMode { #[default] Strict, Skip }
}

fn default_heartbeat() -> u32 {
    60
}
