//! Evictions, and the budgets that limit them.

use crate::schema::{count_or_percent, immutable, rule};
use crate::{Condition, IntOrString};

resource! {
    /// Asks, once, that a ClusterResourcePlacement leave one cluster. Taint the cluster first, or it may be picked again.
    Eviction: EVICTION {
        /// What to evict.
        #[schemars(transform = immutable)]
        pub spec: EvictionSpec,
        /// The outcome.
        pub status: Option<EvictionStatus>,
    }
}

resource! {
    /// Limits evictions from the ClusterResourcePlacement of the same name.
    Budget: BUDGET {
        /// The limit. With neither field, every eviction is refused.
        pub spec: BudgetSpec,
    }
}

structs! {
    pub struct EvictionSpec {
        /// The ClusterResourcePlacement.
        #[schemars(length(min = 1, max = 255))]
        pub placement_name: String,
        /// The member cluster.
        #[schemars(length(min = 1, max = 255))]
        pub cluster_name: String,
    }

    pub struct EvictionStatus {
        /// Valid and Executed.
        pub conditions: Vec<Condition>,
    }

    #[schemars(transform = rule(
        "!(has(self.maxUnavailable) && has(self.minAvailable))",
        "set at most one of maxUnavailable and minAvailable",
    ))]
    pub struct BudgetSpec {
        /// How many clusters may be unavailable: a count, or a percentage rounded up. Not for PickAll.
        #[schemars(transform = count_or_percent)]
        pub max_unavailable: Option<IntOrString>,
        /// How many clusters must stay available: a count or, except for PickAll, a percentage rounded up.
        #[schemars(transform = count_or_percent)]
        pub min_available: Option<IntOrString>,
    }
}
