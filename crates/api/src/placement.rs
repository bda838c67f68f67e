//! Placements: what to place, where, and how to roll it out.

use crate::apply::ApplyStrategy;
use crate::placement_status::PlacementStatus;
use crate::policy::Policy;
use crate::reference::Name;
use crate::schema::{count_or_percent, immutable, rule};
use crate::{IntOrString, LabelSelector};

resource! {
    /// Selects objects on the hub and places them on member clusters. A ClusterResourcePlacement selects
    /// cluster-scoped objects and whole namespaces; a ResourcePlacement selects objects in its own namespace.
    #[schemars(transform = rule("size(self.metadata.name) <= 63", "the name must have at most 63 characters"))]
    Placement: CLUSTER_PLACEMENT | PLACEMENT {
        /// What to place, where, and how.
        pub spec: PlacementSpec,
        /// How far the newest revision has come.
        #[schemars(transform = crate::schema::unobserved)]
        pub status: Option<PlacementStatus>,
    }
}

structs! {
    #[schemars(transform = rule(
        "self.statusReportingScope != 'NamespaceAccessible' \
         || size(self.resourceSelectors.filter(s, s.kind == 'Namespace')) == 1",
        "NamespaceAccessible needs exactly one Namespace selector",
    ))]
    pub struct PlacementSpec {
        /// The hub objects to place: all that any selector matches.
        #[serde_with(skip_apply)]
        #[schemars(
            length(min = 1, max = 100),
            transform = rule(
                "!self.exists(s, s.kind == 'Namespace' && s.selectionScope == 'NamespaceWithResourceSelectors') \
                 || size(self.filter(s, s.kind == 'Namespace')) == 1",
                "NamespaceWithResourceSelectors must be the only Namespace selector",
            ),
        )]
        pub resource_selectors: Vec<ResourceSelector>,
        /// Which clusters to pick; by default, all.
        #[serde(default)]
        pub policy: Policy,
        /// How to roll out, apply and withdraw.
        #[serde(default = "Strategy::standard")]
        pub strategy: Strategy,
        /// How many revisions to keep, besides those in use or last good on some cluster.
        #[serde(default = "default_history")]
        #[schemars(range(min = 1, max = 1000))]
        pub revision_history_limit: u32,
        /// NamespaceAccessible copies a ClusterResourcePlacement's status into the namespace that it selects.
        #[serde(default)]
        #[schemars(transform = immutable)]
        pub status_reporting_scope: StatusReportingScope,
        /// Ships nothing new and withdraws from no cluster, but keeps reporting.
        pub suspend: bool,
        /// Placements that must be available on a cluster before this one is shipped there. Withdrawal goes in reverse.
        #[schemars(length(max = 20))]
        pub depends_on: Vec<Dependency>,
        /// The member ServiceAccount that the agent applies as: in a ResourcePlacement's namespace, else in fleet-system.
        #[schemars(length(max = 253), pattern(r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$"))]
        pub service_account_name: Option<String>,
    }

    #[schemars(
        transform = rule(
            "!(has(self.name) && size(self.name) > 0 && has(self.labelSelector))",
            "name and labelSelector cannot both be set",
        ),
        transform = rule(
            "self.kind != 'Namespace' || self.selectionScope != 'NamespaceWithResourceSelectors' \
             || has(self.name) && size(self.name) > 0",
            "NamespaceWithResourceSelectors must select its Namespace by name",
        ),
    )]
    pub struct ResourceSelector {
        /// The API group; empty for the core group.
        #[serde(default)]
        pub group: String,
        /// The API version in which objects are read and placed.
        pub version: String,
        /// The kind.
        #[schemars(length(min = 1, max = 63))]
        pub kind: String,
        /// Selects one object. With neither this nor labelSelector, every object of the kind is selected.
        pub name: Option<String>,
        /// Selects objects by their labels.
        pub label_selector: Option<LabelSelector>,
        /// For a Namespace: whether to place it with everything in it, alone, or with what the other selectors match.
        #[serde(default)]
        pub selection_scope: SelectionScope,
    }

    pub struct Dependency {
        /// The other placement.
        #[schemars(length(min = 1, max = 63))]
        pub name: String,
        /// Cluster names a ClusterResourcePlacement from a ResourcePlacement. By default it is of this placement's kind.
        pub scope: Option<Scope>,
    }

    #[schemars(
        transform = rule(
            "self.type == 'RollingUpdate' || !has(self.rollingUpdate)",
            "rollingUpdate is only for the type RollingUpdate",
        ),
        transform = rule(
            "self.type == 'External' || !has(self.stagedStrategyName)",
            "stagedStrategyName is only for the type External",
        ),
        transform = rule(
            "oldSelf.type != 'External' || self.type == 'External'",
            "the type cannot be changed back from External",
        ),
        transform = rule(
            "self.applyStrategy.type == 'ServerSideApply' || !has(self.applyStrategy.serverSideApplyConfig)",
            "serverSideApplyConfig is only for the apply type ServerSideApply",
        ),
    )]
    pub struct Strategy {
        /// RollingUpdate ships each revision by itself. External leaves that to staged update runs.
        #[serde(default, rename = "type")]
        pub type_: StrategyType,
        /// The pace of a rolling update.
        pub rolling_update: Option<RollingUpdate>,
        /// How objects are applied.
        #[serde(default)]
        pub apply_strategy: ApplyStrategy,
        /// What happens to objects that are no longer wanted.
        #[serde(default)]
        pub delete_strategy: DeleteStrategy,
        /// Copies the status of placed objects back to the hub.
        pub report_back_strategy: Option<ReportBackStrategy>,
        /// How long a cluster must stay available before the rollout counts it.
        #[serde(default)]
        pub min_ready_seconds: u32,
        /// How long a cluster may take to become available. Past it, the cluster has failed the revision.
        #[serde(default = "default_deadline")]
        #[schemars(range(min = 1))]
        pub progress_deadline_seconds: u32,
        /// So many clusters stop neither the rollout nor Ready.
        pub tolerate: Option<Tolerate>,
        /// When a revision fails, Never halts; OnFailure returns each cluster to the last revision available on it.
        #[serde(default)]
        pub rollback: Rollback,
        /// When clusters may be changed.
        #[schemars(length(max = 50))]
        pub windows: Vec<Window>,
        /// With the type External: each new revision starts a run of this staged update strategy.
        #[schemars(length(min = 1, max = 253))]
        pub staged_strategy_name: Option<String>,
    }

    pub struct RollingUpdate {
        /// How many clusters may be disrupted at once: a count, or a percentage rounded up. The default is 25%.
        #[schemars(transform = count_or_percent, extend("default" = "25%"))]
        pub max_unavailable: Option<IntOrString>,
        /// How many clusters beyond the target may hold the placement while it moves. The default is 25%.
        #[schemars(transform = count_or_percent, extend("default" = "25%"))]
        pub max_surge: Option<IntOrString>,
        /// How long to wait on a cluster where the health of some object cannot be told. The default is 60.
        #[schemars(extend("default" = 60))]
        pub unavailable_period_seconds: Option<u32>,
    }

    pub struct DeleteStrategy {
        /// Abandon leaves the objects on the members when the placement is deleted.
        #[serde(default)]
        pub propagation_policy: PropagationPolicy,
        /// How long a member keeps an object that is no longer wanted, in case it is wanted again. The default is 15.
        #[schemars(extend("default" = 15))]
        pub grace_seconds: Option<u32>,
    }

    #[schemars(transform = rule("self.type != 'Mirror' || has(self.destination)", "Mirror needs a destination"))]
    pub struct ReportBackStrategy {
        /// Mirror copies each placed object's status to the hub.
        #[serde(default, rename = "type")]
        pub type_: ReportBackType,
        /// WorkAPI copies it into the Delivery. OriginalResource also copies it onto the hub's object, and needs a
        /// placement that picks one cluster.
        pub destination: Option<ReportBackDestination>,
    }

    pub struct Tolerate {
        /// Clusters whose agent is not heard from: a count, or a percentage rounded down.
        #[schemars(transform = count_or_percent)]
        pub silent: Option<IntOrString>,
        /// Clusters that fail the revision: a count, or a percentage rounded down.
        #[schemars(transform = count_or_percent)]
        pub failed: Option<IntOrString>,
    }

    /// A weekly period. A cluster may be changed outside all its Deny windows and, if it has Allow windows, inside one.
    pub struct Window {
        /// Whether changes are allowed or denied in this period.
        #[serde(default, rename = "type")]
        pub type_: WindowType,
        /// The days on which the period starts; by default, every day.
        #[schemars(length(max = 7))]
        pub days: Vec<Day>,
        /// The local time at which it starts, as "HH:MM" or "HH:MM:SS".
        #[schemars(pattern(TIME_OF_DAY))]
        pub start: String,
        /// The local time at which it ends: on the next day, unless it is later than start.
        #[schemars(pattern(TIME_OF_DAY))]
        pub end: String,
        /// An IANA time zone, such as Europe/Berlin. The default is UTC.
        pub time_zone: Option<String>,
        /// The clusters that the window is for; by default, all.
        pub cluster_selector: Option<LabelSelector>,
    }
}

const TIME_OF_DAY: &str = "^([01][0-9]|2[0-3]):[0-5][0-9](:[0-5][0-9])?$";

enums! {
    pub enum SelectionScope { #[default] NamespaceWithResources, NamespaceOnly, NamespaceWithResourceSelectors }
    pub enum StatusReportingScope { #[default] ClusterScopeOnly, NamespaceAccessible }
    pub enum Scope { #[default] Cluster, Namespaced }
    pub enum StrategyType { #[default] RollingUpdate, External }
    pub enum PropagationPolicy { #[default] Delete, Abandon }
    pub enum ReportBackType { #[default] Disabled, Mirror }
    pub enum ReportBackDestination { #[default] WorkAPI, OriginalResource }
    pub enum Rollback { #[default] Never, OnFailure }
    pub enum WindowType { #[default] Allow, Deny }
    pub enum Day { #[default] Monday, Tuesday, Wednesday, Thursday, Friday, Saturday, Sunday }
}

fn default_history() -> u32 {
    10
}

fn default_deadline() -> u32 {
    600
}

impl Strategy {
    /// What a placement that sets nothing gets.
    pub fn standard() -> Self {
        Self { progress_deadline_seconds: default_deadline(), ..Self::default() }
    }

    pub fn mirror_destination(&self) -> Option<ReportBackDestination> {
        self.report_back_strategy.as_ref().filter(|report| report.type_ == ReportBackType::Mirror)?.destination
    }
}

impl ResourceSelector {
    /// KubeFleet's manifests may spell "no name" as an empty one.
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref().filter(|name| !name.is_empty())
    }

    pub fn is_namespace(&self) -> bool {
        self.group.is_empty() && self.kind == "Namespace"
    }
}

impl Placement {
    /// The value that the hub is asked to echo in `lastHandledRecheck`. A long one would bloat the status.
    pub fn requested_recheck(&self) -> Option<&str> {
        let value = self.metadata.annotations.as_ref()?.get(crate::names::annotation::RECHECK)?;
        (value.len() <= 64).then_some(value)
    }

    pub fn dependencies(&self) -> impl Iterator<Item = Name> {
        self.spec.depends_on.iter().map(|dependency| {
            let namespace = self.metadata.namespace.as_deref().filter(|_| dependency.scope != Some(Scope::Cluster));
            Name::new(namespace, &dependency.name)
        })
    }
}
