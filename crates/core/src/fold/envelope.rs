//! An envelope's status: each key, over every cluster that any placement picks for it.

use std::collections::BTreeMap;

use fleetpost_api::condition::Conditions;
use fleetpost_api::envelope::{Envelope, EnvelopeStatus, KeyStatus, Problem};
use fleetpost_api::part::PartRef;
use fleetpost_api::reference::{Name, ResourceId};
use jiff::Timestamp;

use super::outcome::{self, Fate, Outcome, Outcomes};
use super::{Phase, Verdict};
use crate::rollout::Seat;
use crate::rollout::limits::Limits;
use crate::rollout::progress::APPLY_PENDING;
use crate::{digest, text};

const MOST_BYTES: usize = 32 << 10;
const MOST_PROBLEMS: usize = 10;

/// What an envelope needs to know of a placement that selects it.
#[derive(Debug, Default)]
pub struct Carrier {
    pub placement: Name,
    /// The picked clusters.
    pub seats: Vec<Seat>,
    pub limits: Limits,
    pub report_diff: bool,
    pub hold: Option<Verdict>,
    /// Why the content that the placement has read goes no further.
    pub stall: Option<Verdict>,
}

fn outcomes<'a>(seat: &'a Seat, envelope: &Name, content: &str) -> Outcomes<'a, &'a str> {
    let parts = seat.present().into_iter().flat_map(|delivery| &delivery.spec.parts);
    let is_own = |part: &PartRef| part.envelope.as_ref() == Some(envelope);
    let parts = parts.filter(|part| is_own(part));
    let is_shipped = parts.clone().any(|part| part.source_digest() == content);
    let mut outcomes = outcome::of(seat, is_shipped, is_own, |object| {
        let source = object.source.as_ref()?;
        (source.name == envelope.name && source.namespace == envelope.namespace).then_some(source.key.as_str())
    });
    outcomes.leave_out(parts.flat_map(|part| &part.left_out).map(String::as_str));
    outcomes
}

/// `content` is the digest of the envelope's part as it is now, if that is known yet.
pub fn status(envelope: &Envelope, content: Option<&str>, carriers: &[&Carrier], now: Timestamp) -> EnvelopeStatus {
    let name = Name::of(&envelope.metadata);
    // A placement that only compares says nothing about availability, unless it is the only kind there is.
    let applies = carriers.iter().any(|carrier| !carrier.report_diff);
    let carriers: Vec<_> = carriers.iter().filter(|carrier| carrier.report_diff != applies).collect();
    // With each placement's outcomes goes whether it tolerates the cluster.
    let mut clusters: BTreeMap<&str, Vec<_>> = BTreeMap::new();
    let mut obstacle = None;
    for Carrier { placement, seats, limits, hold, stall, .. } in carriers.iter().map(|carrier| **carrier) {
        let mut is_behind = seats.is_empty();
        let excuse_silent = seats.iter().filter(|seat| seat.is_silent()).count() <= limits.tolerated_silent;
        let excuse_failed = seats.iter().filter(|seat| seat.has_failed()).count() <= limits.tolerated_failed;
        for seat in seats {
            let excused = seat.is_silent() && excuse_silent || seat.has_failed() && excuse_failed;
            let outcomes = outcomes(seat, &name, content.unwrap_or_default());
            is_behind |= outcomes.others.fate == Fate::Unshipped;
            clusters.entry(seat.name()).or_default().push((outcomes, excused));
        }
        // A generation that the placement has yet to read may be the cure.
        let cause = hold.as_ref().or(stall.as_ref().filter(|_| content.is_some())).filter(|_| is_behind);
        obstacle = obstacle.or(cause.map(|cause| (placement, cause)));
    }

    let mut status = EnvelopeStatus {
        observed_generation: envelope.metadata.generation,
        clusters: clusters.len() as u32,
        ..Default::default()
    };
    let mut worst: Option<(&str, &str, bool, &Outcome<'_>)> = None;
    for entry in envelope.entries() {
        let mut key = KeyStatus { resource: Some(resource(entry.manifest, &name)), ..KeyStatus::default() };
        let mut problems = Vec::new();
        for (cluster, placements) in &clusters {
            let each =
                placements.iter().map(|(all, excused)| (all.listed.get(entry.key).unwrap_or(&all.others), *excused));
            let Some((outcome, excused)) =
                each.min_by_key(|(outcome, _)| outcome.fate).filter(|(outcome, _)| outcome.fate != Fate::LeftOut)
            else {
                continue;
            };
            key.clusters += 1;
            key.applied +=
                u32::from(matches!(outcome.fate, Fate::Unhealthy | Fate::Starting | Fate::Untracked | Fate::Available));
            key.available += u32::from(outcome.fate == Fate::Available);
            key.failed += u32::from(outcome.fate <= Fate::Unhealthy);
            // A cluster that is merely next in line, or mid-apply, is no problem.
            if !matches!(outcome.fate, Fate::Available | Fate::Unshipped)
                && !matches!(outcome.reason, "" | APPLY_PENDING)
            {
                problems.push((outcome, cluster));
            }
            if outcome.fate != Fate::Available
                && worst.is_none_or(|(.., was_excused, worst)| (excused, outcome.fate) < (was_excused, worst.fate))
            {
                worst = Some((entry.key, cluster, excused, outcome));
            }
        }
        problems.sort_by_key(|(outcome, _)| outcome.fate);
        key.omitted_problems = Some(problems.len() as u32);
        key.problems = (problems.into_iter().take(MOST_PROBLEMS))
            .map(|(outcome, cluster)| Problem {
                cluster: (*cluster).to_owned(),
                reason: outcome.reason.to_owned(),
                message: outcome.message.clone(),
            })
            .collect();
        status.keys += 1;
        status.available_keys += u32::from(key.available == key.clusters && !clusters.is_empty());
        status.manifests.insert(entry.key.to_owned(), key);
    }

    let placements = || text::list(carriers.iter().map(|carrier| &carrier.placement));
    let obstacle = obstacle.map(|(placement, Verdict { phase, reason, message })| {
        phase.because(reason, format!("Placement {placement}: {message}"))
    });
    let served = status.manifests.values().all(|key| key.available > 0 || key.clusters == 0);
    let verdict = match worst.filter(|(.., excused, _)| !excused || !served) {
        _ if carriers.is_empty() => Phase::Reconciling.because("NotPlaced", "No placement selects this envelope"),
        _ if clusters.is_empty() => obstacle.unwrap_or_else(|| {
            Phase::Reconciling.because("NoClusterPicked", format!("No cluster is picked by {}", placements()))
        }),
        Some((key, cluster, _, outcome)) => {
            obstacle.filter(|_| outcome.fate == Fate::Unshipped).unwrap_or_else(|| not_ready(key, cluster, outcome))
        }
        None => {
            let tolerated =
                worst.map(|(_, cluster, ..)| format!(", but for tolerated ones such as {cluster}")).unwrap_or_default();
            Phase::Ready.because(
                "Available",
                format!("Every key is available on {}{tolerated}", text::count(clusters.len(), "cluster")),
            )
        }
    };
    let mut conditions = Conditions::new(
        envelope.status.as_ref().map_or(&[], |status| &status.conditions),
        envelope.metadata.generation,
        now,
    );
    verdict.write(&mut conditions);
    status.conditions = conditions.finish();
    fit(status)
}

fn not_ready(key: &str, cluster: &str, Outcome { fate, reason, message }: &Outcome<'_>) -> Verdict {
    let about_key = format!("Key {key:?} on {cluster}: {message}");
    match fate {
        Fate::Refused | Fate::Unhealthy => Phase::Stalled.because(reason, about_key),
        Fate::Unshipped => Phase::Reconciling.because(super::ROLLING_OUT, format!("Not yet on {cluster}: {message}")),
        Fate::Applying | Fate::Starting => Phase::Reconciling.because(super::ROLLING_OUT, about_key),
        Fate::Silent => Phase::Unknown.because(reason, format!("{cluster}: {message}")),
        Fate::Untracked => Phase::Unknown.because("HealthUnknown", about_key),
        Fate::Compared | Fate::Available | Fate::LeftOut => {
            Phase::Reconciling.because("ReportDiff", "The envelope is only compared, not applied")
        }
    }
}

fn resource(manifest: &serde_json::Value, envelope: &Name) -> ResourceId {
    let mut id = ResourceId::of(manifest);
    id.namespace = id.namespace.or_else(|| envelope.namespace.clone());
    for field in [&mut id.group, &mut id.version, &mut id.kind, &mut id.name].into_iter().chain(&mut id.namespace) {
        *field = text::clip(field, 253);
    }
    id
}

/// Gives up detail until the status fits. On entry, `omitted_problems` holds each key's total.
fn fit(whole: EnvelopeStatus) -> EnvelopeStatus {
    let cut = |(problems, message_bytes, resources): (usize, usize, bool)| {
        let mut status = whole.clone();
        for key in status.manifests.values_mut() {
            key.problems.truncate(problems);
            key.problems.iter_mut().for_each(|problem| problem.message = text::clip(&problem.message, message_bytes));
            key.omitted_problems =
                key.omitted_problems.map(|total| total - key.problems.len() as u32).filter(|omitted| *omitted > 0);
            key.resource.take_if(|_| !resources);
        }
        status
    };
    let levels = [(MOST_PROBLEMS, 1024, true), (3, 512, true), (1, 512, true), (1, 200, true), (1, 100, false)];
    levels
        .into_iter()
        .map(cut)
        .find(|status| digest::to_json(status).len() <= MOST_BYTES)
        .unwrap_or_else(|| cut((0, 0, false)))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use fleetpost_api::delivery::UnreadPart;
    use serde_json::{Value, json};

    use super::super::summary::tests::answered;
    use super::*;

    fn envelope(keys: impl IntoIterator<Item = String>) -> Envelope {
        let data: serde_json::Map<_, _> =
            keys.into_iter().map(|key| (key.clone(), json!({"metadata": {"name": key}}))).collect();
        serde_json::from_value(json!({"metadata": {"name": "e"}, "data": data})).unwrap()
    }

    fn seat(name: &str, content: &str, counts: Value, objects: Vec<Value>) -> Seat {
        let mut seat = answered("new");
        Arc::make_mut(&mut seat.cluster).name = name.into();
        let delivery = Arc::make_mut(seat.delivery.as_mut().unwrap());
        delivery.spec.parts =
            vec![PartRef { digest: content.into(), envelope: Some(Name::new(None, "e")), ..PartRef::default() }];
        delivery.status =
            serde_json::from_value(json!({"observedSequence": 0, "counts": counts, "objects": objects})).unwrap();
        seat
    }

    fn failed(key: &str, message: &str) -> Value {
        json!({"source": {"name": "e", "key": key}, "resource": {}, "state": "Failed", "message": message})
    }

    fn folded(envelope: &Envelope, seats: Vec<Seat>) -> EnvelopeStatus {
        status(envelope, Some("now"), &[&Carrier { seats, ..Carrier::default() }], Timestamp::UNIX_EPOCH)
    }

    #[test]
    fn a_key_counts_only_where_this_generation_is_known_to_be_available() {
        let seats = vec![
            seat("sound", "now", json!({"available": 2}), vec![]),
            seat("old", "before", json!({"available": 2}), vec![]),
            seat("half", "now", json!({"available": 1, "failed": 1}), vec![failed("a", "no")]),
            seat("cut-short", "now", json!({"failed": 2}), vec![failed("a", "no")]),
            Seat {
                silent_since: Some(Timestamp::UNIX_EPOCH),
                ..seat("silent", "now", json!({"available": 2}), vec![])
            },
        ];
        let status = folded(&envelope(["a".into(), "b".into()]), seats);
        let numbers = |key: &KeyStatus| (key.clusters, key.applied, key.available, key.failed);
        assert_eq!(status.manifests.values().map(numbers).collect::<Vec<_>>(), [(5, 1, 1, 2), (5, 2, 2, 0)]);
        assert_eq!((status.conditions[0].status.as_str(), status.conditions[1].type_.as_str()), ("False", "Stalled"));
    }

    #[test]
    fn an_unread_part_fails_only_its_own_envelope() {
        // The parts that the agent names with its error; then how often the key is available, and has failed.
        let cases: [(&[&str], _); 5] = [
            (&["now"], (0, 1)),
            (&["another's"], (1, 0)),
            (&["upcoming"], (1, 0)),
            (&["another's", "now"], (0, 1)),
            (&[], (0, 1)),
        ];
        for (unread, expected) in cases {
            let mut seat = seat("c", "now", json!({"available": 1}), vec![]);
            let delivery = Arc::make_mut(seat.delivery.as_mut().unwrap());
            delivery.spec.parts.push(PartRef { digest: "another's".into(), ..PartRef::default() });
            let status = delivery.status.as_mut().unwrap();
            status.error = Some("corrupt".into());
            status.unread_parts =
                unread.iter().map(|digest| UnreadPart { digest: (*digest).into(), message: String::new() }).collect();
            let key = &folded(&envelope(["a".into()]), vec![seat]).manifests["a"];
            assert_eq!((key.available, key.failed), expected, "{unread:?}");
        }
    }

    #[test]
    fn a_placements_stall_counts_only_where_it_keeps_this_generation_back() {
        let carrier = |held, stall| Carrier {
            seats: vec![seat("c", held, json!({"available": 1}), vec![])],
            stall,
            ..Carrier::default()
        };
        let cases = [
            ("before", "now", Some("now"), "Pinned"),
            ("before", "before", None, "RollingOut"),
            ("now", "before", Some("now"), "RollingOut"),
            ("now", "now", Some("now"), "Available"),
        ];
        for (by_stalled, by_other, content, reason) in cases {
            let carriers = [&carrier(by_stalled, Some(Phase::Stalled.because("Pinned", ""))), &carrier(by_other, None)];
            let status = status(&envelope(["a".into()]), content, &carriers, Timestamp::UNIX_EPOCH);
            assert_eq!(status.conditions[0].reason, reason, "{by_stalled}, {by_other}, {content:?}");
        }
    }

    #[test]
    fn the_status_fits_however_much_fails() {
        let keys: Vec<_> = (0..50).map(|number| format!("{number:0>253}")).collect();
        let objects: Vec<_> = keys.iter().map(|key| failed(key, &"x".repeat(2000))).collect();
        let seats =
            (0..30).map(|number| seat(&format!("c{number}"), "now", json!({"failed": 50}), objects.clone())).collect();
        let status = folded(&envelope(keys), seats);
        assert!(digest::to_json(&status).len() <= MOST_BYTES);
        assert!(
            status
                .manifests
                .values()
                .all(|key| key.failed == 30 && key.problems.len() as u32 + key.omitted_problems.unwrap() == 30)
        );
    }
}
