//! The kinds that Fleetpost serves.

pub const PLACEMENT_GROUP: &str = "placement.kubernetes-fleet.io";
pub const CLUSTER_GROUP: &str = "cluster.kubernetes-fleet.io";
pub const FLEETPOST_GROUP: &str = "fleetpost.dev";
pub const INVENTORY_GROUP: &str = "multicluster.x-k8s.io";

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Kind {
    pub group: &'static str,
    /// The version that is stored, and that the controllers use.
    pub version: &'static str,
    pub name: &'static str,
    pub plural: &'static str,
    pub short_names: &'static [&'static str],
    pub namespaced: bool,
}

impl Kind {
    pub fn api_version(&self) -> String {
        format!("{}/{}", self.group, self.version)
    }

    /// The preferred one first. Every served version has the same schema, so none can drop a field.
    pub fn served_versions(&self) -> &'static [&'static str] {
        match self.group {
            PLACEMENT_GROUP => &["v1", "v1beta1", "v1alpha1"],
            CLUSTER_GROUP => &["v1", "v1beta1"],
            _ => &["v1alpha1"],
        }
    }
}

/// A top-level object of one of our kinds.
pub trait FleetObject:
    kube_core::Resource<DynamicType = &'static Kind, Scope = kube_core::DynamicResourceScope>
    + Clone
    + std::fmt::Debug
    + serde::Serialize
    + serde::de::DeserializeOwned
    + Send
    + Sync
    + 'static
{
    /// The one kind, or the cluster-scoped twin and then the namespaced one.
    const KINDS: &'static [&'static Kind];

    /// An empty object with its type and name filled in.
    fn new(namespace: Option<&str>, name: &str) -> Self;

    /// The twin that lives in `namespace`.
    fn kind_in(namespace: Option<&str>) -> &'static Kind {
        Self::KINDS[if namespace.is_some() { Self::KINDS.len() - 1 } else { 0 }]
    }
}

const CLUSTER: bool = false;
const NAMESPACED: bool = true;

macro_rules! kinds {
    ($group:ident $version:literal: $($constant:ident = $name:literal $plural:literal $scope:ident $($short:literal)*;)*) => {$(
        pub const $constant: Kind = Kind {
            group: $group,
            version: $version,
            name: $name,
            plural: $plural,
            short_names: &[$($short),*],
            namespaced: $scope,
        };
    )*};
}

kinds! { PLACEMENT_GROUP "v1beta1":
    CLUSTER_ENVELOPE = "ClusterResourceEnvelope" "clusterresourceenvelopes" CLUSTER "cre";
    ENVELOPE = "ResourceEnvelope" "resourceenvelopes" NAMESPACED "re";
    CLUSTER_PLACEMENT = "ClusterResourcePlacement" "clusterresourceplacements" CLUSTER "crp";
    PLACEMENT = "ResourcePlacement" "resourceplacements" NAMESPACED "rp";
    STATUS_MIRROR = "ClusterResourcePlacementStatus" "clusterresourceplacementstatuses" NAMESPACED "crps";
    CLUSTER_OVERRIDE = "ClusterResourceOverride" "clusterresourceoverrides" CLUSTER "cro";
    OVERRIDE = "ResourceOverride" "resourceoverrides" NAMESPACED "ro";
    CLUSTER_SNAPSHOT = "ClusterResourceSnapshot" "clusterresourcesnapshots" CLUSTER "crs";
    SNAPSHOT = "ResourceSnapshot" "resourcesnapshots" NAMESPACED "rs";
    CLUSTER_RUN = "ClusterStagedUpdateRun" "clusterstagedupdateruns" CLUSTER "csur";
    RUN = "StagedUpdateRun" "stagedupdateruns" NAMESPACED "sur";
    CLUSTER_STAGED_STRATEGY = "ClusterStagedUpdateStrategy" "clusterstagedupdatestrategies" CLUSTER "csus";
    STAGED_STRATEGY = "StagedUpdateStrategy" "stagedupdatestrategies" NAMESPACED "sus";
    CLUSTER_APPROVAL = "ClusterApprovalRequest" "clusterapprovalrequests" CLUSTER "careq";
    APPROVAL = "ApprovalRequest" "approvalrequests" NAMESPACED "areq";
    EVICTION = "ClusterResourcePlacementEviction" "clusterresourceplacementevictions" CLUSTER "crpe";
    BUDGET = "ClusterResourcePlacementDisruptionBudget" "clusterresourceplacementdisruptionbudgets" CLUSTER "crpdb";
}

kinds! { CLUSTER_GROUP "v1beta1":
    MEMBER_CLUSTER = "MemberCluster" "memberclusters" CLUSTER "cluster";
}

kinds! { FLEETPOST_GROUP "v1alpha1":
    DELIVERY = "Delivery" "deliveries" NAMESPACED;
    MEMBER_REPORT = "MemberReport" "memberreports" NAMESPACED;
    HEALTH_RULE = "HealthRule" "healthrules" CLUSTER;
}

kinds! { INVENTORY_GROUP "v1alpha1":
    CLUSTER_PROFILE = "ClusterProfile" "clusterprofiles" NAMESPACED;
}
