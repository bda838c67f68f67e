//! Turning a seat's step into the spec of its Delivery.

use fleetpost_api::MicroTime;
use fleetpost_api::apply::ApplyType;
use fleetpost_api::delivery::{Delivery, DeliveryPolicy, DeliverySpec, DeliveryState, PastOrder};
use fleetpost_api::health_rule::HealthRuleSpec;
use fleetpost_api::names::SYSTEM_NAMESPACE;
use fleetpost_api::part::PartRef;
use fleetpost_api::placement::Placement;
use fleetpost_api::reference::Name;
use jiff::Timestamp;

use super::progress::Progress;
use super::{Seat, Step};
use crate::digest;

const DEFAULT_GRACE_SECONDS: u32 = 15;
const LONGEST_TRAIL: usize = 32;

/// The name of a placement's Deliveries. With the UID in it, a placement made again cannot overwrite the withdrawal
/// of its namesake, and a rebuilt hub cannot be mistaken for the old one.
pub fn delivery_name(placement: &str, uid: &str) -> String {
    format!("{placement}-{}", &digest::short(&uid)[..10])
}

/// `imposed_account` is the one that an administrator set for the placement's namespace.
pub fn policy(
    placement: &Placement,
    imposed_account: Option<&str>,
    health_rules: Vec<HealthRuleSpec>,
) -> DeliveryPolicy {
    let strategy = &placement.spec.strategy;
    let namespace = placement.metadata.namespace.as_deref().unwrap_or(SYSTEM_NAMESPACE);
    let account = imposed_account.or(placement.spec.service_account_name.as_deref());
    DeliveryPolicy {
        apply: strategy.apply_strategy.clone(),
        grace_seconds: strategy.delete_strategy.grace_seconds.unwrap_or(DEFAULT_GRACE_SECONDS),
        service_account: account.map(|account| Name::new(Some(namespace), account)),
        mirror_status: strategy.mirror_destination().is_some(),
        health_rules,
    }
}

/// What is the same in every order of one placement.
pub struct Terms {
    pub placement: Name,
    pub uid: String,
    pub policy: DeliveryPolicy,
    pub depends_on: Vec<Name>,
    /// What `Step::Withdraw` orders.
    pub removal: DeliveryState,
}

/// What differs from cluster to cluster, once it is stored.
#[derive(Default)]
pub struct Cargo {
    /// The target's parts and the digest of its outline, for `Step::Ship`.
    pub shipment: Option<(Vec<PartRef>, String)>,
    pub upcoming: Option<PartRef>,
}

/// Whether a seat's Delivery may need writing. It is cheap, and nearly always false.
pub fn is_due(seat: &Seat, terms: &Terms, upcoming: Option<&PartRef>) -> bool {
    let Some(DeliverySpec { state, policy, record, upcoming: held, .. }) =
        seat.delivery.as_ref().map(|delivery| &delivery.spec)
    else {
        return true;
    };
    seat.step != Step::Stay
        || record.is_stand_in
        || (&record.pick, record.departure, held.as_deref()) != (&seat.pick, seat.departure, upcoming)
        || *state == DeliveryState::Present && (policy, &record.depends_on) != (&terms.policy, &terms.depends_on)
}

/// The Delivery's next spec: nothing if there is nothing to write.
pub fn next(seat: &Seat, terms: &Terms, cargo: Cargo, now: Timestamp) -> Option<DeliverySpec> {
    let old = seat.delivery.as_ref().map(|delivery| &delivery.spec);
    let mut spec = old.cloned().unwrap_or_else(|| DeliverySpec {
        placement: terms.placement.clone(),
        placement_uid: terms.uid.clone(),
        ..DeliverySpec::default()
    });
    spec.record.is_stand_in = false;
    spec.record.pick = seat.pick.clone();
    spec.record.departure = seat.departure;
    spec.upcoming = cargo.upcoming.map(Box::new);
    if seat.step != Step::Stay || spec.state == DeliveryState::Present {
        spec.policy = terms.policy.clone();
        spec.record.depends_on = terms.depends_on.clone();
    }
    if seat.step == Step::Withdraw {
        (spec.state, spec.revision, spec.parts) = (terms.removal, None, Vec::new());
        (spec.record.outline, spec.record.last_good, spec.record.overrides) = (None, None, Vec::new());
    } else if let Some((target, (parts, outline))) = seat.target.as_ref().zip(cargo.shipment) {
        // A revision that was only briefly available is good enough if no other ever was.
        let good = |progress: Progress| {
            progress == Progress::Ready || progress.is_available() && spec.record.last_good.is_none()
        };
        if spec.revision != Some(target.revision) && seat.holding.progress().is_some_and(good) {
            spec.record.last_good = spec.revision;
        }
        (spec.state, spec.revision, spec.parts) = (DeliveryState::Present, Some(target.revision), parts);
        spec.record.outline = Some(outline);
        spec.record.overrides = target.rendered.overrides.clone();
    }
    number(old, &mut spec, now);
    // Damage has cost the trail, and the agent would take one that begins after it for a restored hub's.
    let seen =
        seat.delivery.as_ref().filter(|delivery| !delivery.spec.record.is_stand_in && !delivery.is_interrupted());
    if let Some(delivery) = seen.filter(|delivery| delivery.spec.sequence != spec.sequence) {
        spec.trail = trail_after(delivery);
    }
    (old != Some(&spec)).then_some(spec)
}

/// What an order wants, in short. Members store it.
pub fn digest(spec: &DeliverySpec) -> String {
    digest::short(&(spec.state, spec.parts.iter().map(|part| &part.digest).collect::<Vec<_>>()))
}

/// The trail of the order that follows a Delivery's present one. It goes back to where the agent was last heard.
fn trail_after(delivery: &Delivery) -> Vec<PastOrder> {
    let answered = delivery.status.as_ref().map_or(0, |status| status.observed_sequence);
    let mut trail = delivery.spec.trail.clone();
    // One more, since an agent that cannot save its inventory answers all the same.
    trail.retain(|past| past.sequence >= answered - 1);
    trail.push(PastOrder { sequence: delivery.spec.sequence, digest: digest(&delivery.spec) });
    if trail.len() > LONGEST_TRAIL {
        // An agent stopped soon after its last answer, or else is still following and cannot answer.
        trail.remove(LONGEST_TRAIL / 2);
    }
    trail
}

/// Raises the sequence if the agent has something new to do, and restarts the clock if that disrupts the cluster.
fn number(old: Option<&DeliverySpec>, spec: &mut DeliverySpec, now: Timestamp) {
    let sources = |spec: &'_ DeliverySpec| {
        let stored = spec.parts.iter().map(|part| (part.digest.clone(), part.secrets.clone()));
        (spec.state, stored.collect::<Vec<_>>())
    };
    if old.is_none_or(|old| sources(old) != sources(spec) || old.policy != spec.policy) {
        spec.sequence += 1;
    }
    let same_content = old.is_some_and(|old| {
        let only_compares = |spec: &DeliverySpec| spec.policy.apply.type_ == ApplyType::ReportDiff;
        let same_parts = old.parts.iter().map(|part| &part.digest).eq(spec.parts.iter().map(|part| &part.digest));
        old.state == spec.state && same_parts && only_compares(old) == only_compares(spec)
    });
    if !same_content {
        spec.record.shipped_sequence = spec.sequence;
        spec.record.shipped_at = Some(MicroTime(now));
    }
}

#[cfg(test)]
mod tests {
    use super::super::rolling::tests::seat;
    use super::*;

    #[test]
    fn the_trail_keeps_the_last_answered_order_however_many_follow() {
        let mut delivery = Delivery { status: Some(Default::default()), ..Delivery::default() };
        let mut advance_to = |last: i64, answered: Option<i64>| {
            while delivery.spec.sequence < last {
                let observed_sequence = answered.unwrap_or(delivery.spec.sequence);
                delivery.status.iter_mut().for_each(|status| status.observed_sequence = observed_sequence);
                delivery.spec.trail = trail_after(&delivery);
                delivery.spec.sequence += 1;
            }
            delivery.spec.trail.iter().map(|past| past.sequence).collect::<Vec<_>>()
        };
        assert_eq!(advance_to(10, None), [8, 9]);
        assert_eq!(advance_to(1000, Some(10)), (9..25).chain(984..1000).collect::<Vec<_>>());
        assert_eq!(advance_to(1001, None), [999, 1000]);
    }

    #[test]
    fn the_sequence_rises_only_when_the_agent_has_something_to_do() {
        let part = |digest: &str| vec![PartRef { digest: digest.into(), ..PartRef::default() }];
        // The step, the parts and grace that it comes with; then the sequence, shipped sequence and last good revision.
        let cases = [
            ("old", Step::Stay, None, 0, None),
            ("old", Step::Stay, None, 5, Some((1, 0, None))),
            ("old", Step::Ship, Some(Vec::new()), 0, Some((0, 0, Some(0)))),
            ("old", Step::Ship, Some(part("a")), 0, Some((1, 1, Some(0)))),
            ("old failed", Step::Ship, Some(part("a")), 0, Some((1, 1, None))),
            ("old", Step::Withdraw, None, 0, Some((1, 1, None))),
            ("empty", Step::Stay, None, 0, Some((1, 1, None))),
        ];
        for (words, step, parts, grace_seconds, expected) in cases {
            let seat = Seat { step, pick: None, ..seat(words) };
            let terms = Terms {
                placement: Name::default(),
                uid: String::new(),
                policy: DeliveryPolicy { grace_seconds, ..DeliveryPolicy::default() },
                depends_on: Vec::new(),
                removal: DeliveryState::Withdraw,
            };
            let cargo = Cargo { shipment: parts.map(|parts| (parts, String::new())), upcoming: None };
            let spec = next(&seat, &terms, cargo, Timestamp::UNIX_EPOCH);
            let numbers = spec.map(|spec| (spec.sequence, spec.record.shipped_sequence, spec.record.last_good));
            assert_eq!(numbers, expected, "{words}, {step:?}");
        }
    }
}
