//! The rolling update.

use fleetpost_api::delivery::Departure;

use super::limits::Limits;
use super::progress::Progress;
use super::{Holding, Seat, Step, Wait};

/// Whether a picked cluster uses up one place of `maxUnavailable`.
pub fn is_disrupted(seat: &Seat, limits: &Limits) -> bool {
    match seat.holding {
        _ if seat.is_silent() => seat.is_lost(limits),
        Holding::Nothing => false,
        Holding::Target(progress) => progress != Progress::Ready,
        Holding::Other(progress) => !progress.is_available(),
    }
}

/// Marks each seat that nothing else keeps waiting.
pub fn plan(seats: &mut [Seat], limits: &Limits) {
    let count = |seats: &[Seat], picked: bool, test: &dyn Fn(&Seat) -> bool| {
        seats.iter().filter(|seat| seat.pick.is_some() == picked && test(seat)).count()
    };
    let failed = count(seats, true, &Seat::has_failed);
    let lost = count(seats, true, &|seat| seat.is_lost(limits));
    let tolerated = failed.min(limits.tolerated_failed) + lost.min(limits.tolerated_silent);
    let mut disrupted = count(seats, true, &|seat| is_disrupted(seat, limits)) - tolerated;
    let empty = count(seats, true, &|seat| seat.holding == Holding::Nothing && !seat.is_silent());
    // A pick that waits for a window or a dependency replaces nothing yet.
    let gated =
        count(seats, true, &|seat| seat.holding == Holding::Nothing && !seat.is_silent() && seat.wait.is_some());
    let may_serve = |seat: &Seat| seat.is_serving() || seat.is_interrupted() && !seat.is_silent();
    let mut spare = count(seats, false, &may_serve);

    // Removals come first, so that a move is not starved by updates.
    for seat in seats.iter_mut().filter(|seat| seat.is_leaving() && seat.wait.is_none()) {
        if seat.departure == Some(Departure::FailedOver) && disrupted + tolerated + empty > 0 {
            seat.wait = Some(Wait::Replacement);
        } else if !may_serve(seat) {
            seat.step = Step::Withdraw;
        } else if spare > gated && disrupted + empty < limits.max_unavailable + spare {
            seat.step = Step::Withdraw;
            spare -= 1;
        } else {
            seat.wait = Some(Wait::Budget);
        }
    }

    let picked = count(seats, true, &|_| true);
    // A silent cluster that is being replaced serves nobody, and must not keep its replacement out.
    let holds = |seat: &&Seat| seat.holds_placement() && seat.step != Step::Withdraw;
    let holders = seats.iter().filter(holds).filter(|seat| seat.departure != Some(Departure::FailedOver)).count();
    let mut room = (picked + limits.max_surge).saturating_sub(holders);
    let mut updates = Vec::new();
    for seat in seats.iter_mut().filter(|seat| seat.pick.is_some() && seat.wait.is_none() && !seat.is_up_to_date()) {
        match seat.holding {
            _ if seat.is_silent() => seat.wait = Some(Wait::Silent),
            Holding::Nothing if seat.is_interrupted() => updates.push(seat),
            Holding::Nothing if room == 0 => seat.wait = Some(Wait::Surge),
            Holding::Nothing => {
                seat.step = Step::Ship;
                room -= 1;
                disrupted += 1;
            }
            Holding::Other(progress) if progress.is_available() => updates.push(seat),
            // Nothing more is disrupted: the cluster is already unavailable, or only the revision's number changes.
            Holding::Other(_) | Holding::Target(_) => seat.step = Step::Ship,
        }
    }

    // A cluster that has just taken an unproven revision takes the next one first.
    updates.sort_by_key(|seat| seat.holding == Holding::Other(Progress::Ready));
    for seat in updates {
        if failed > limits.tolerated_failed {
            seat.wait = Some(Wait::Halted);
        } else if disrupted >= limits.max_unavailable {
            seat.wait = Some(Wait::Budget);
        } else {
            seat.step = Step::Ship;
            disrupted += 1;
        }
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use std::sync::Arc;

    use fleetpost_api::MicroTime;
    use fleetpost_api::delivery::{Delivery, DeliveryState, Pick};
    use jiff::{SignedDuration, Timestamp};

    use super::super::Target;
    use super::*;

    /// `new` or `old` content that is `ready`, `soaking`, `underway` or `failed`, or `empty`; then any of `silent`,
    /// `gated`, `unpicked` and `replaced`.
    pub fn seat(words: &str) -> Seat {
        let has = |word| words.split(' ').any(|candidate| candidate == word);
        let progress = match () {
            () if has("soaking") => Progress::Soaking { until: Timestamp::MAX },
            () if has("underway") => Progress::Underway { deadline: Timestamp::MAX },
            () if has("failed") => Progress::Failed,
            () => Progress::Ready,
        };
        let mut delivery = Delivery::default();
        delivery.spec.state = DeliveryState::Present;
        delivery.spec.revision = Some(i64::from(has("new")));
        delivery.spec.record.shipped_at = Some(MicroTime(Timestamp::UNIX_EPOCH));
        Seat {
            delivery: (!has("empty")).then(|| Arc::new(delivery)),
            pick: (!has("unpicked") && !has("replaced")).then(Pick::default),
            departure: has("replaced").then_some(Departure::FailedOver),
            wait: has("gated").then_some(Wait::Suspended),
            silent_since: has("silent").then_some(Timestamp::UNIX_EPOCH),
            target: Some(Target { revision: 1, rendered: Arc::default() }),
            holding: match () {
                () if has("empty") => Holding::Nothing,
                () if has("new") => Holding::Target(progress),
                () => Holding::Other(progress),
            },
            ..Seat::default()
        }
    }

    #[test]
    fn the_budget_decides_each_step() {
        let one =
            Limits { max_unavailable: 1, max_surge: 1, deadline: SignedDuration::from_secs(600), ..Limits::default() };
        let cases = [
            ("a first rollout goes everywhere", one, "empty, empty, empty", "SSS"),
            ("one at a time", one, "old, old, old", "S.."),
            ("the next once the last is ready", one, "new, old, old", ".S."),
            ("not while the last soaks", one, "new soaking, old, old", "..."),
            ("soaking on old content is no licence", one, "old soaking, old soaking, old soaking", "S.."),
            ("the unproven cluster goes first", one, "old, old soaking, old", ".S."),
            ("a fix overtakes", one, "old, old failed, old", ".S."),
            ("a failure halts", Limits { max_unavailable: 3, ..one }, "new failed, old, old", "..."),
            ("unless tolerated", Limits { tolerated_failed: 1, ..one }, "new failed, old, old", ".S."),
            ("already silent is skipped", one, "old silent, old, old", ".S."),
            ("silent after taking it counts", one, "new silent, old, old", "..."),
            ("unless tolerated", Limits { tolerated_silent: 1, ..one }, "new underway silent, old, old", ".S."),
            ("a move within the budget", one, "old unpicked, old unpicked, empty, empty", "W.SS"),
            ("a move that may disrupt nothing", Limits { max_unavailable: 0, ..one }, "old unpicked, empty", ".S"),
            (
                "a move with no surge",
                Limits { max_surge: 0, ..one },
                "old unpicked, old unpicked, empty, empty",
                "W.S.",
            ),
            ("a move to a cluster that must wait", one, "old, old unpicked, empty gated", "S.."),
            ("scaling to nothing", one, "old unpicked, old unpicked, old unpicked", "WWW"),
            ("failover waits", Limits { max_surge: 0, ..one }, "new silent replaced, empty", ".S"),
            ("failover finishes", one, "new silent replaced, new", "W."),
        ];
        for (name, limits, seats, expected) in cases {
            let mut seats: Vec<_> = seats.split(", ").map(seat).collect();
            plan(&mut seats, &limits);
            let letter = |seat: &Seat| ['.', 'S', 'W'][seat.step as usize];
            assert_eq!(seats.iter().map(letter).collect::<String>(), expected, "{name}");
        }
    }
}
