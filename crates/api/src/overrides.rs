//! Overrides: changes to placed objects, by cluster.

use serde_json::Value;

use crate::Condition;
use crate::placement::{ResourceSelector, Scope};
use crate::policy::ClusterSelector;
use crate::reference::{Name, ResourceId};
use crate::schema::{self, atomic, rule};

resource! {
    /// Patches or leaves out placed objects on chosen clusters, inside envelopes too. A ClusterResourceOverride selects
    /// cluster-scoped objects and whole namespaces; a ResourceOverride selects objects in its own namespace.
    Override: CLUSTER_OVERRIDE | OVERRIDE {
        /// What to change, and where.
        pub spec: OverrideSpec,
        /// What the override matched.
        pub status: Option<OverrideStatus>,
    }
}

structs! {
    #[schemars(transform = rule(
        "has(self.placement) == has(oldSelf.placement) && (!has(self.placement) || self.placement == oldSelf.placement)",
        "placement cannot be changed",
    ))]
    pub struct OverrideSpec {
        /// Limits the override to one placement. By default it is for every placement of the selected objects.
        pub placement: Option<PlacementRef>,
        /// The cluster-scoped objects to change, by name. A Namespace stands for itself and everything placed in it.
        #[schemars(length(min = 1, max = 20))]
        pub cluster_resource_selectors: Vec<ResourceSelector>,
        /// The objects of this namespace to change, by name.
        #[schemars(length(min = 1, max = 20))]
        pub resource_selectors: Vec<ResourceSelector>,
        /// The changes.
        pub policy: OverridePolicy,
    }

    pub struct PlacementRef {
        /// The placement's name.
        #[schemars(length(min = 1, max = 63))]
        pub name: String,
        /// Cluster for a ClusterResourcePlacement, Namespaced for a ResourcePlacement beside the override.
        #[serde(default)]
        pub scope: Scope,
    }

    pub struct OverridePolicy {
        /// Every rule that selects a cluster is applied, in order.
        #[serde_with(skip_apply)]
        #[schemars(length(min = 1, max = 20))]
        pub override_rules: Vec<OverrideRule>,
    }

    #[schemars(transform = rule(
        "(self.overrideType == 'JSONPatch') == has(self.jsonPatchOverrides)",
        "jsonPatchOverrides is required for JSONPatch, and is not for Delete",
    ))]
    pub struct OverrideRule {
        /// The clusters that the rule is for, by labels. If absent it is for none; with no terms it is for all.
        pub cluster_selector: Option<ClusterSelector>,
        /// Delete leaves the object out on those clusters.
        #[serde(default)]
        pub override_type: OverrideType,
        /// JSON patch operations, as in RFC 6902.
        #[schemars(length(min = 1, max = 20))]
        pub json_patch_overrides: Vec<PatchOperation>,
    }

    pub struct PatchOperation {
        /// The operation.
        pub op: PatchOp,
        /// A JSON pointer. It cannot reach the object's type, status, or metadata other than labels and annotations.
        pub path: String,
        /// Any JSON. ${MEMBER-CLUSTER-NAME} and ${MEMBER-CLUSTER-LABEL-KEY-<key>} in its text are filled in per cluster.
        #[schemars(schema_with = "schema::any_json")]
        pub value: Option<Value>,
    }

    #[schemars(transform = atomic)]
    pub struct OverrideStatus {
        /// The generation that this status describes.
        pub observed_generation: Option<i64>,
        /// Matched says whether the override changes anything, and if not, why.
        pub conditions: Vec<Condition>,
        /// What it matched, in at most 50 placements.
        pub matches: Vec<OverrideMatch>,
    }

    pub struct OverrideMatch {
        /// The placement.
        pub placement: Name,
        /// At most 20 of the placement's objects that the override selects.
        pub objects: Vec<ResourceId>,
        /// The number of objects that it selects.
        pub object_count: u32,
        /// The number of picked clusters that one of its rules selects.
        pub clusters: u32,
        /// Why it cannot be applied for some cluster, if it cannot.
        pub error: Option<String>,
    }
}

enums! {
    pub enum OverrideType { #[default] JSONPatch, Delete }
    #[serde(rename_all = "lowercase")]
    pub enum PatchOp { #[default] Add, Remove, Replace }
}

impl OverrideSpec {
    /// The selectors of either twin.
    pub fn selectors(&self) -> impl Iterator<Item = &ResourceSelector> {
        self.cluster_resource_selectors.iter().chain(&self.resource_selectors)
    }
}
