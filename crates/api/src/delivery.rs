//! Deliveries: the hub's order to one cluster about one placement, and the agent's answer.

use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::apply::{ApplyStrategy, FieldDifference};
use crate::health_rule::HealthRuleSpec;
use crate::part::PartRef;
use crate::reference::{EnvelopeKey, Name, ResourceId};
use crate::schema::{self, atomic, opaque};
use crate::{MicroTime, Time};

resource! {
    /// What one placement wants on one member cluster, and how that went. The hub writes the spec and the cluster's
    /// agent writes the status. Deleting a Delivery deletes nothing on the member.
    Delivery: DELIVERY {
        /// The hub's order.
        pub spec: DeliverySpec,
        /// The agent's answer.
        #[serde(deserialize_with = "decodable_status")]
        pub status: Option<DeliveryStatus>,
    }
}

structs! {
    #[schemars(transform = atomic)]
    pub struct DeliverySpec {
        /// The placement; it has a namespace if it is a ResourcePlacement.
        pub placement: Name,
        /// The placement's UID. A placement made again under the same name has Deliveries of its own.
        pub placement_uid: String,
        /// Rises whenever state, parts or policy change. A lower number than before means that the hub was restored.
        pub sequence: i64,
        /// The orders that led to this one, oldest first. One that lacks the last order that the agent took comes from
        /// a restored hub, whatever its number.
        #[schemars(transform = opaque)]
        pub trail: Vec<PastOrder>,
        /// What the agent is to do.
        pub state: DeliveryState,
        /// The index of the revision that parts come from. While Pending, that which a damaged Delivery left on the cluster.
        pub revision: Option<i64>,
        /// The objects that are wanted, complete and with overrides applied. While Pending, they are only kept from deletion.
        #[schemars(transform = opaque)]
        pub parts: Vec<PartRef>,
        /// Names the objects of a revision that is yet to be shipped here. The agent must not delete any of them.
        pub upcoming: Option<Box<PartRef>>,
        /// How to apply and withdraw.
        #[schemars(transform = opaque)]
        pub policy: DeliveryPolicy,
        /// The hub's own notes, which the agent ignores.
        #[serde(default)]
        #[schemars(transform = opaque)]
        pub record: Record,
    }

    pub struct PastOrder {
        /// Its number.
        pub sequence: i64,
        /// The digest of its state and parts.
        pub digest: String,
    }

    pub struct DeliveryPolicy {
        /// How objects are applied.
        pub apply: ApplyStrategy,
        /// How long the member keeps an object that is no longer wanted.
        pub grace_seconds: u32,
        /// The member's ServiceAccount that the agent acts as, in place of its own rights.
        pub service_account: Option<Name>,
        /// Whether each object's own status is copied into this Delivery's.
        pub mirror_status: bool,
        /// The HealthRules for the kinds in parts.
        pub health_rules: Vec<HealthRuleSpec>,
    }

    pub struct Record {
        /// Why the cluster was picked; absent once it no longer is.
        pub pick: Option<Pick>,
        /// When parts last changed.
        pub shipped_at: Option<MicroTime>,
        /// The sequence at which parts last changed.
        #[serde(default)]
        pub shipped_sequence: i64,
        /// The placements that must stay on the cluster until this one has left it.
        pub depends_on: Vec<Name>,
        /// The last revision that was available here before the present one.
        pub last_good: Option<i64>,
        /// The digest of the list of objects in the present revision.
        pub outline: Option<String>,
        /// The overrides that changed parts, each as its name and an index that rises with every edit.
        pub overrides: Vec<Name>,
        /// Why the cluster is no longer picked.
        pub departure: Option<Departure>,
        /// Set in the hub's memory for a Delivery that it cannot decode, and must write anew. It is never sent.
        #[serde(skip)]
        pub is_stand_in: bool,
    }

    pub struct Pick {
        /// The digest of the scheduling policy that made the pick.
        pub policy: String,
        /// The topology spread score at the time.
        #[serde(default)]
        pub spread_score: i32,
        /// The affinity score at the time.
        #[serde(default)]
        pub affinity_score: i32,
    }

    #[schemars(transform = atomic)]
    pub struct DeliveryStatus {
        /// The order that this status answers.
        pub observed_sequence: i64,
        /// Exact numbers of objects by state, even where the list is cut short.
        pub counts: Counts,
        /// Since when every object has been Available, Untracked or Compared.
        pub ready_since: Option<MicroTime>,
        /// Why the order as a whole cannot be carried out, such as a part that does not match its digest.
        pub error: Option<String>,
        /// The parts that the error is about; the others have been taken in. Without any, it is about all.
        pub unread_parts: Vec<UnreadPart>,
        /// One entry per key or plain object. To fit the size limit, Available and Compared ones are left out first.
        #[schemars(transform = opaque)]
        pub objects: Vec<ObjectStatus>,
        /// Objects that are no longer wanted, but are still on the member.
        pub leftovers: Vec<Leftover>,
        /// True once a withdrawal or an abandonment is complete.
        pub finished: bool,
        /// Stands in for [`Self::available_namespaces`] in a cached copy that has dropped sound objects. It is never sent.
        #[serde(skip)]
        pub namespaces: Box<[String]>,
    }

    pub struct UnreadPart {
        /// The part's digest.
        pub digest: String,
        /// Why it cannot be read.
        pub message: String,
    }

    #[derive(Copy, Eq)]
    #[serde(default)]
    pub struct Counts {
        /// Not applied yet.
        pub pending: u32,
        /// Could not be applied or compared.
        pub failed: u32,
        /// Applied, and not yet healthy.
        pub progressing: u32,
        /// Applied, and has failed.
        pub degraded: u32,
        /// Applied, with no way to tell its health.
        pub untracked: u32,
        /// Applied and healthy.
        pub available: u32,
        /// Compared under ReportDiff.
        pub compared: u32,
    }

    pub struct ObjectStatus {
        /// Absent for a plain hub object.
        pub source: Option<EnvelopeKey>,
        /// The object, as far as its manifest names it.
        pub resource: ResourceId,
        /// How far it has come.
        pub state: ObjectState,
        /// The cause of the state, in one word.
        pub reason: Option<String>,
        /// The cause of the state, in full.
        pub message: Option<String>,
        /// How an object that we manage has been changed on the member, where that was not mended.
        pub drift: Option<Differences>,
        /// How an object that we do not manage differs from its manifest.
        pub diff: Option<Differences>,
        /// The live object's status, if the policy asks for it.
        #[schemars(schema_with = "schema::any_json")]
        pub mirrored_status: Option<Value>,
    }

    pub struct Differences {
        /// When a difference was first seen.
        pub first_observed: Option<Time>,
        /// When these differences were seen.
        pub observed: Option<Time>,
        /// The live object's generation; absent if it is missing.
        pub generation: Option<i64>,
        /// At most 100 fields. Secret values are masked.
        pub fields: Vec<FieldDifference>,
    }

    /// An object that is no longer wanted, but is still on the member.
    pub struct Leftover {
        /// The placement that delivered it.
        pub placement: Name,
        /// The object.
        pub resource: ResourceId,
        /// Why it is still there, in one word.
        pub reason: String,
        /// Why it is still there, in full.
        pub message: String,
        /// Its UID, if it stays until someone purges it, and may be purged.
        pub uid: Option<String>,
    }
}

enums! {
    /// Pending: picked, with nothing shipped yet. Present: apply parts. Withdraw: delete what was created. Abandon:
    /// leave everything in place and forget it.
    pub enum DeliveryState { #[default] Pending, Present, Withdraw, Abandon }

    pub enum ObjectState { #[default] Pending, Failed, Progressing, Degraded, Untracked, Available, Compared }

    /// Why a cluster that holds a placement is no longer picked.
    pub enum Departure { #[default] Deselected, Evicted, FailedOver }
}

/// A status that cannot be decoded says only that: the order still holds, and the agent answers it again.
pub fn decodable_status<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<DeliveryStatus>, D::Error> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Head {
        observed_sequence: i64,
    }
    let json = Box::<RawValue>::deserialize(deserializer)?;
    Ok(serde_json::from_str(json.get()).unwrap_or_else(|error| {
        let Head { observed_sequence } = serde_json::from_str(json.get()).ok()?;
        let error = Some(format!("the agent's status cannot be decoded: {error}"));
        Some(DeliveryStatus { observed_sequence, error, ..DeliveryStatus::default() })
    }))
}

impl Counts {
    pub fn of(&mut self, state: ObjectState) -> &mut u32 {
        match state {
            ObjectState::Pending => &mut self.pending,
            ObjectState::Failed => &mut self.failed,
            ObjectState::Progressing => &mut self.progressing,
            ObjectState::Degraded => &mut self.degraded,
            ObjectState::Untracked => &mut self.untracked,
            ObjectState::Available => &mut self.available,
            ObjectState::Compared => &mut self.compared,
        }
    }

    pub fn total(&self) -> usize {
        let Self { pending, failed, progressing, degraded, untracked, available, compared } = *self;
        [pending, failed, progressing, degraded, untracked, available, compared]
            .iter()
            .map(|count| *count as usize)
            .sum()
    }

    /// Whether nothing is left to wait for and nothing has failed.
    pub fn is_ready(&self) -> bool {
        [self.pending, self.failed, self.progressing, self.degraded] == [0; 4]
    }
}

impl DeliveryStatus {
    /// The hub takes the cluster to have these, so its agent need not write its MemberReport for them.
    /// A Pending order is never answered, so a status beside one shows none.
    pub fn available_namespaces(&self, order: DeliveryState) -> Box<[String]> {
        let objects = self.objects.iter().filter(|_| order != DeliveryState::Pending);
        let available = objects.filter(|object| object.state == ObjectState::Available);
        let namespaces =
            available.map(|object| &object.resource).filter(|id| id.kind == "Namespace" && id.group.is_empty());
        namespaces.map(|id| id.name.clone()).collect()
    }
}

impl Delivery {
    /// The agent's status, unless it answers an earlier order.
    pub fn answer(&self) -> Option<&DeliveryStatus> {
        self.status.as_ref().filter(|status| status.observed_sequence == self.spec.sequence)
    }

    /// Whether it was written anew after damage, and the cluster still runs what it had ordered before.
    pub fn is_interrupted(&self) -> bool {
        self.spec.state == DeliveryState::Pending && self.spec.revision.is_some()
    }

    /// Whether the cluster has been sent objects, and no order to give them up.
    pub fn is_in_force(&self) -> bool {
        self.spec.state == DeliveryState::Present || self.is_interrupted()
    }

    pub fn cluster(&self) -> &str {
        let namespace = self.metadata.namespace.as_deref().unwrap_or_default();
        namespace.strip_prefix(crate::names::MEMBER_NAMESPACE_PREFIX).unwrap_or_default()
    }
}
