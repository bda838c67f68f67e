//! Well-known namespaces, labels, annotations and finalizers.

/// Holds the hub's own objects on the hub, and the inventory on a member.
pub const SYSTEM_NAMESPACE: &str = "fleet-system";
/// Holds parts, and nothing else: every member may `get` any Secret here whose name it knows.
pub const PARTS_NAMESPACE: &str = "fleet-parts";
/// The type of the Secrets that hold a member's inventory.
pub const INVENTORY_TYPE: &str = "fleetpost.dev/inventory";
pub const MEMBER_NAMESPACE_PREFIX: &str = "fleet-member-";
/// The name of both the heartbeat Lease and the MemberReport in a member's hub namespace.
pub const AGENT_OBJECT: &str = "agent";
/// The ServiceAccount that `fleetpost join` makes in a member's hub namespace.
pub const MEMBER_ACCOUNT: &str = "fleetpost-member";

pub fn member_namespace(cluster: &str) -> String {
    format!("{MEMBER_NAMESPACE_PREFIX}{cluster}")
}

/// The Lease in a member's fleet-system on which its agents elect a leader.
pub fn agent_lease(cluster: &str) -> String {
    format!("fleetpost-agent-{cluster}")
}

pub mod label {
    pub const MEMBER_NAME: &str = "kubernetes-fleet.io/member-name";
    /// On what the hub makes for a member: the UID of its MemberCluster.
    pub const MEMBER_UID: &str = "fleetpost.dev/member-uid";
    /// On a run that the hub started for a placement's `stagedStrategyName`.
    pub const AUTOMATIC_RUN: &str = "fleetpost.dev/automatic";
    /// On what `fleetpost pack` writes for the hub: the name of the pack.
    pub const PACK: &str = "fleetpost.dev/pack";
    pub const PARENT_PLACEMENT: &str = "kubernetes-fleet.io/parent-CRP";
    pub const RESOURCE_INDEX: &str = "kubernetes-fleet.io/resource-index";
    pub const LATEST_SNAPSHOT: &str = "kubernetes-fleet.io/is-latest-snapshot";
    pub const TARGET_RUN: &str = "kubernetes-fleet.io/targetUpdateRun";
    pub const TARGET_STAGE: &str = "kubernetes-fleet.io/targetUpdatingStage";
    pub const TASK_TYPE: &str = "kubernetes-fleet.io/taskType";
    pub const LATEST_APPROVAL: &str = "kubernetes-fleet.io/isLatestUpdateRunApproval";
}

pub mod annotation {
    /// kubectl's copy of the whole object, a Secret's values included.
    pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
    pub const PRUNE: &str = "fleetpost.dev/prune";
    pub const IGNORE_FIELDS: &str = "fleetpost.dev/ignore-fields";
    pub const RECREATE: &str = "fleetpost.dev/recreate";
    pub const WAVE: &str = "fleetpost.dev/wave";
    pub const HOLD: &str = "fleetpost.dev/hold";
    pub const PIN_REVISION: &str = "fleetpost.dev/pin-revision";
    pub const RECHECK: &str = "fleetpost.dev/recheck";
    pub const SERVICE_ACCOUNT: &str = "fleetpost.dev/service-account";
    pub const CLUSTER_SELECTOR: &str = "fleetpost.dev/cluster-selector";
    /// On a MemberCluster: the cluster that `fleetpost join` issued its credential for.
    pub const CLUSTER_ID: &str = "fleetpost.dev/cluster-id";
    /// On a MemberCluster: the order to withdraw every placement. Its value must be the MemberCluster's UID, so that a
    /// copy of the manifest orders nothing.
    pub const WITHDRAW: &str = "fleetpost.dev/withdraw";
}

pub mod finalizer {
    pub const PLACEMENT: &str = "fleetpost.dev/withdraw";
}

pub mod property {
    pub const NODE_COUNT: &str = "kubernetes-fleet.io/node-count";
    pub const KUBERNETES_VERSION: &str = "k8s.io/k8s-version";
    /// Followed by `total`, `allocatable` or `available`, a hyphen, and a resource name.
    pub const RESOURCE_PREFIX: &str = "resources.kubernetes-fleet.io/";
}
