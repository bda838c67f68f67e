//! Users' own rules for the health of a kind.

resource! {
    /// Tells every agent how to judge the health of one kind, in place of the built-in rules.
    HealthRule: HEALTH_RULE {
        /// The kind and its expressions.
        pub spec: HealthRuleSpec,
    }
}

structs! {
    pub struct HealthRuleSpec {
        /// The kind's API group; empty for the core group.
        #[serde(default)]
        #[schemars(length(max = 253))]
        pub group: String,
        /// The kind to judge.
        #[schemars(length(min = 1, max = 63))]
        pub kind: String,
        /// A CEL expression over the live object, `self`: true when it is healthy. "true" means healthy once applied.
        #[schemars(length(min = 1, max = 4096))]
        pub ready: String,
        /// A CEL expression over `self`: true when the object has failed. It is checked before ready.
        #[schemars(length(min = 1, max = 4096))]
        pub failed: Option<String>,
    }
}
