//! How objects are applied on a member, and what comparing them finds.

structs! {
    /// How objects are applied on member clusters. A change reaches all clusters at once.
    pub struct ApplyStrategy {
        /// ClientSideApply is a server-side apply that wins every conflict. ServerSideApply reports conflicts unless
        /// forced. ReportDiff compares, and writes nothing.
        #[serde(default, rename = "type")]
        pub type_: ApplyType,
        /// Options of ServerSideApply.
        pub server_side_apply_config: Option<ServerSideApplyConfig>,
        /// Whether fields that only the member has count as differences.
        #[serde(default)]
        pub comparison_option: Comparison,
        /// IfNotDrifted reports an edit made on the member instead of mending it.
        #[serde(default)]
        pub when_to_apply: WhenToApply,
        /// What to do with an object that the member already has.
        #[serde(default)]
        pub when_to_take_over: WhenToTakeOver,
        /// Lets Fleetpost apply an object that has an owner reference to something else.
        pub allow_co_ownership: bool,
    }

    pub struct ServerSideApplyConfig {
        /// Takes fields away from other managers instead of reporting a conflict.
        pub force: bool,
    }

    /// One field that differs between the hub and a member.
    pub struct FieldDifference {
        /// A JSON pointer; "/" if the object is missing.
        pub path: String,
        /// The wanted value; absent if the hub has none.
        pub value_in_hub: Option<String>,
        /// The live value; absent if the member has none.
        pub value_in_member: Option<String>,
    }
}

enums! {
    pub enum ApplyType { #[default] ClientSideApply, ServerSideApply, ReportDiff }
    pub enum Comparison { #[default] PartialComparison, FullComparison }
    pub enum WhenToApply { #[default] Always, IfNotDrifted }
    pub enum WhenToTakeOver { #[default] Always, IfNoDiff, Never }
}
