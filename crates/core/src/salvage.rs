//! What each side makes of a Delivery whose spec it cannot decode.

use std::collections::HashMap;

use fleetpost_api::ObjectMeta;
use fleetpost_api::delivery::{Delivery, DeliverySpec, DeliveryState, DeliveryStatus, decodable_status};
use fleetpost_api::part::PartRef;
use fleetpost_api::reference::Name;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

/// For the agent: enough to tell which objects the Delivery wants, and to answer it. It is not an order to carry out.
pub fn remains(json: &str) -> Option<(DeliverySpec, Option<DeliveryStatus>)> {
    #[derive(Deserialize)]
    struct Remains {
        spec: Spec,
        #[serde(default, deserialize_with = "decodable_status")]
        status: Option<DeliveryStatus>,
    }
    #[derive(Deserialize)]
    struct Spec {
        placement: Name,
        sequence: i64,
        #[serde(default)]
        parts: Vec<PartRef>,
        upcoming: Option<Box<PartRef>>,
    }

    let Remains { spec: Spec { placement, sequence, parts, upcoming }, status } = serde_json::from_str(json).ok()?;
    let state = DeliveryState::Present;
    Some((DeliverySpec { placement, sequence, state, parts, upcoming, ..DeliverySpec::default() }, status))
}

/// For the hub: the same pick with nothing shipped, which the next write replaces in place. Deleting the Delivery
/// instead would leave a moment in which the agent may delete an object that is moving to it.
pub fn stand_in(metadata: ObjectMeta, json: &str, placement: Name, placement_uid: String) -> Delivery {
    fn field<T: DeserializeOwned>(json: &str, path: &[&str]) -> Option<T> {
        let step =
            |json, key: &&str| Some(serde_json::from_str::<HashMap<&str, &RawValue>>(json).ok()?.get(key)?.get());
        serde_json::from_str(path.iter().try_fold(json, step)?).ok()
    }

    // Each order raised the generation, so no earlier answer can pass for the answer to a later order.
    let sequence = metadata.generation.unwrap_or_default() + 1;
    let mut spec = DeliverySpec { placement, placement_uid, sequence, ..DeliverySpec::default() };
    spec.revision = field(json, &["spec", "revision"]);
    spec.parts = field(json, &["spec", "parts"]).unwrap_or_default();
    spec.upcoming = field(json, &["spec", "upcoming"]);
    // What was applied as an account is withdrawn as that account.
    spec.policy.service_account = field(json, &["spec", "policy", "serviceAccount"]);
    spec.record.depends_on = field(json, &["spec", "record", "dependsOn"]).unwrap_or_default();
    // One that cannot be read counts as made by an earlier policy.
    spec.record.pick = Some(field(json, &["spec", "record", "pick"]).unwrap_or_default());
    spec.record.is_stand_in = true;
    Delivery { metadata, spec, ..Delivery::default() }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use serde_json::json;

    use super::*;
    use crate::rollout::limits::Limits;
    use crate::rollout::order::{self, Cargo, Terms};
    use crate::rollout::rolling::{self, tests::seat};
    use crate::rollout::{Seat, Step};

    #[test]
    fn a_stand_in_keeps_its_pick_and_its_place_in_the_rollout() {
        let json = json!({"spec": {"state": "Later", "revision": 3, "record": {"pick": {"policy": "p"}}}}).to_string();
        let stand_in = stand_in(ObjectMeta::default(), &json, Name::default(), String::new());
        assert_eq!(stand_in.spec.record.pick.as_ref().unwrap().policy, "p");
        for (neighbour, expected) in [("new", Step::Ship), ("new underway", Step::Stay), ("new failed", Step::Stay)] {
            let mut seats = [seat(neighbour), Seat { delivery: Some(stand_in.clone().into()), ..seat("empty") }];
            rolling::plan(&mut seats, &Limits { max_unavailable: 1, max_surge: 1, ..Limits::default() });
            assert_eq!(seats[1].step, expected, "{neighbour}");
        }
    }

    fn damaged() -> Seat {
        let part = PartRef::default();
        let mut spec = json!({"state": "Later", "revision": 3, "parts": [part], "upcoming": part});
        spec["policy"] = json!({"graceSeconds": -1, "serviceAccount": {"name": "tenant"}});
        let stand_in =
            stand_in(ObjectMeta::default(), &json!({"spec": spec}).to_string(), Name::default(), String::new());
        Seat { delivery: Some(stand_in.into()), ..seat("empty") }
    }

    #[test]
    fn a_stand_in_goes_on_naming_its_objects_and_leaves_no_false_trail() {
        let (placement, uid, policy, depends_on) = Default::default();
        let terms = Terms { placement, uid, policy, depends_on, removal: DeliveryState::Withdraw };
        for (step, state, parts) in
            [(Step::Stay, DeliveryState::Pending, 1), (Step::Withdraw, DeliveryState::Withdraw, 0)]
        {
            let seat = Seat { step, ..damaged() };
            let salvaged = &seat.delivery.as_ref().unwrap().spec;
            assert!(salvaged.upcoming.is_some() && salvaged.policy.service_account.is_some());
            let spec = order::next(&seat, &terms, Cargo::default(), Timestamp::UNIX_EPOCH).unwrap();
            assert_eq!((spec.state, spec.parts.len(), spec.trail.len()), (state, parts, 0));
        }
    }

    #[test]
    fn a_damaged_delivery_is_withdrawn_within_the_budget() {
        for (replacement, expected) in [("new", Step::Withdraw), ("new underway", Step::Stay)] {
            let mut seats = [seat(replacement), Seat { pick: None, ..damaged() }];
            rolling::plan(&mut seats, &Limits::default());
            assert_eq!(seats[1].step, expected, "{replacement}");
        }
    }

    #[test]
    fn a_fault_costs_only_what_depends_on_it() {
        let mut sound = Delivery { status: Some(DeliveryStatus::default()), ..Delivery::default() };
        sound.spec.parts = vec![PartRef { digest: "a".into(), ..PartRef::default() }];
        let deep = (0..200).fold(json!(1), |inner, _| json!([inner]));
        // A fault; then whether the Delivery is decoded, its parts are known, and its status is there and is sound.
        let cases = [
            (json!({}), (true, true, Some(true))),
            (json!({"status": null}), (true, true, None)),
            (json!({"status": {"counts": {"failed": -1}}}), (true, true, Some(false))),
            (json!({"status": {"objects": [{"mirroredStatus": deep}]}}), (true, true, Some(false))),
            (json!({"spec": {"state": "OfALaterRelease"}}), (false, true, Some(true))),
            (json!({"spec": {"policy": {"graceSeconds": -1}}, "status": 7}), (false, true, None)),
            (json!({"spec": {"parts": [{"digest": 1}]}}), (false, false, None)),
            (json!({"spec": {"upcoming": "a"}}), (false, false, None)),
        ];
        for (number, (fault, expected)) in cases.into_iter().enumerate() {
            let mut damaged = json!(sound);
            json_patch::merge(&mut damaged, &fault);
            let json = damaged.to_string();
            let decoded = serde_json::from_str::<Delivery>(&json).ok().map(|whole| (whole.spec, whole.status));
            let is_decoded = decoded.is_some();
            let (spec, status) = decoded.or_else(|| remains(&json)).unwrap_or_default();
            let is_sound = status.map(|status| status.error.is_none());
            assert_eq!((is_decoded, spec.parts == sound.spec.parts, is_sound), expected, "case {number}");
        }
    }
}
