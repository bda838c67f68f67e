//! Scheduling policies: which clusters a placement picks.

use crate::LabelSelector;
use crate::member::TaintEffect;
use crate::schema::{immutable, rule};

structs! {
    /// Which clusters to pick.
    #[schemars(
        transform = rule(
            "self.placementType == 'PickFixed' || !has(self.clusterNames) || size(self.clusterNames) == 0",
            "clusterNames is only for PickFixed",
        ),
        transform = rule(
            "(self.placementType == 'PickN') == has(self.numberOfClusters)",
            "numberOfClusters is required for PickN, and is only for PickN",
        ),
        transform = rule(
            "self.placementType == 'PickN' || !has(self.failover) \
             && (!has(self.topologySpreadConstraints) || size(self.topologySpreadConstraints) == 0)",
            "topologySpreadConstraints and failover are only for PickN",
        ),
        transform = rule(
            "self.placementType != 'PickFixed' || !has(self.affinity) \
             && (!has(self.tolerations) || size(self.tolerations) == 0)",
            "affinity and tolerations are not for PickFixed",
        ),
    )]
    pub struct Policy {
        /// PickAll takes every cluster that passes the filters, PickN the best numberOfClusters of them, and PickFixed
        /// those in clusterNames. It cannot be changed.
        #[serde(default)]
        #[schemars(transform = immutable)]
        pub placement_type: PlacementType,
        /// The clusters of a PickFixed placement.
        #[schemars(length(max = 100))]
        pub cluster_names: Vec<String>,
        /// How many clusters a PickN placement wants.
        #[schemars(range(max = 100_000))]
        pub number_of_clusters: Option<u32>,
        /// Clusters to require or prefer.
        pub affinity: Option<Affinity>,
        /// Spreads the picks of a PickN placement over the values of cluster labels.
        #[schemars(length(max = 100))]
        pub topology_spread_constraints: Vec<SpreadConstraint>,
        /// Taints that do not keep this placement off a cluster. They can be added, but not changed or removed.
        #[schemars(length(max = 100))]
        pub tolerations: Vec<Toleration>,
        /// Replaces a silent cluster of a PickN placement. It is withdrawn from once its replacement is available.
        pub failover: Option<Failover>,
    }

    pub struct Failover {
        /// How long a cluster must be silent before it is replaced.
        #[schemars(range(min = 1))]
        pub after_seconds: u32,
    }

    pub struct Affinity {
        /// Rules over the labels and properties of member clusters.
        pub cluster_affinity: Option<ClusterAffinity>,
    }

    pub struct ClusterAffinity {
        /// A cluster must match to be picked. It stays picked if it later stops matching.
        #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
        pub required: Option<ClusterSelector>,
        /// Scores clusters for PickN.
        #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution")]
        #[schemars(length(max = 100))]
        pub preferred: Vec<Preference>,
    }

    pub struct ClusterSelector {
        /// A cluster must match any one term. With no terms, every cluster matches.
        #[schemars(length(max = 10))]
        pub cluster_selector_terms: Vec<ClusterSelectorTerm>,
    }

    pub struct Preference {
        /// What a matching cluster adds to its score.
        #[schemars(range(min = -100, max = 100))]
        pub weight: i32,
        /// The clusters to prefer.
        pub preference: ClusterSelectorTerm,
    }

    pub struct ClusterSelectorTerm {
        /// Over the MemberCluster's labels.
        pub label_selector: Option<LabelSelector>,
        /// Over the cluster's properties; only in a required term.
        pub property_selector: Option<PropertySelector>,
        /// Scales the weight by a property; only in a preferred term.
        pub property_sorter: Option<PropertySorter>,
    }

    pub struct PropertySelector {
        /// A cluster must match all of them.
        pub match_expressions: Vec<PropertyExpression>,
    }

    pub struct PropertyExpression {
        /// The property. A cluster that lacks it does not match.
        pub name: String,
        /// How the property compares with the value.
        pub operator: PropertyOperator,
        /// Exactly one quantity.
        pub values: Vec<String>,
    }

    pub struct PropertySorter {
        /// The property.
        pub name: String,
        /// Descending gives the whole weight to the highest value, Ascending to the lowest.
        pub sort_order: SortOrder,
    }

    pub struct SpreadConstraint {
        /// The cluster label whose values are the domains.
        pub topology_key: String,
        /// The most that the fullest domain may exceed the emptiest by.
        #[serde(default = "default_skew")]
        #[schemars(range(min = 1))]
        pub max_skew: u32,
        /// Whether a pick beyond maxSkew is refused or only avoided.
        #[serde(default)]
        pub when_unsatisfiable: WhenUnsatisfiable,
    }

    #[schemars(
        transform = rule(
            "self.operator != 'Exists' || !has(self.value) || size(self.value) == 0",
            "Exists takes no value",
        ),
        transform = rule(
            "self.operator == 'Exists' || has(self.key) && size(self.key) > 0",
            "a toleration with no key needs the operator Exists",
        ),
    )]
    pub struct Toleration {
        /// The taint's key; with Exists, none means every taint.
        pub key: Option<String>,
        /// Equal also compares the value.
        #[serde(default)]
        pub operator: TolerationOperator,
        /// The taint's value.
        pub value: Option<String>,
        /// The taint's effect; none means any.
        pub effect: Option<TaintEffect>,
    }
}

enums! {
    pub enum PlacementType { #[default] PickAll, PickN, PickFixed }
    pub enum PropertyOperator { #[default] Eq, Ne, Gt, Ge, Lt, Le }
    pub enum SortOrder { #[default] Ascending, Descending }
    pub enum WhenUnsatisfiable { #[default] DoNotSchedule, ScheduleAnyway }
    pub enum TolerationOperator { #[default] Equal, Exists }
}

fn default_skew() -> u32 {
    1
}

impl Policy {
    pub fn cluster_affinity(&self) -> Option<&ClusterAffinity> {
        self.affinity.as_ref()?.cluster_affinity.as_ref()
    }
}
