//! Writing each envelope's status.

use std::sync::Arc;
use std::time::Duration;

use fleetpost_api::condition::{self, READY, RECONCILING};
use fleetpost_api::envelope::EnvelopeStatus;
use fleetpost_api::reference::Name;
use fleetpost_core::fold::{self, ROLLING_OUT};
use fleetpost_runtime::queue::Outcome;
use jiff::Timestamp;

use crate::coalesce;
use crate::state::Hub;

pub async fn reconcile(hub: Arc<Hub>, name: Name) -> Outcome {
    let mut due = hub.envelopes_due.remove(&name).map(|(_, due)| due).unwrap_or_default();
    let Some(envelope) = hub.envelopes.get(&name) else { return Ok(None) };
    let views: Vec<_> =
        hub.carriers.get(&name).iter().filter_map(|placement| Some(hub.views.get(placement)?.clone())).collect();
    // Every placement must have read this very generation, and the same Secrets for it.
    let mut contents = views.iter().map(|view| view.content_of(&envelope));
    let content = contents.next().flatten().filter(|first| contents.all(|other| other == Some(*first)));
    let carriers: Vec<_> = views.iter().map(|view| &view.carrier).collect();
    let now = Timestamp::now();
    let status = fold::envelope::status(&envelope, content, &carriers, now);
    if envelope.status.as_ref() == Some(&status) {
        return Ok(None);
    }
    let siblings = views.iter().map(|view| view.envelope_count()).max().unwrap_or_default();
    if let Some(at) = due.hold_back(patience(envelope.status.as_ref(), &status, siblings), now) {
        hub.envelopes_due.insert(name, due);
        return Ok(Some(coalesce::time_until(at)));
    }
    hub.envelopes.save_status(&envelope.metadata, &status).await?;
    // News that came during the write took the envelope for one that is not Ready, and can wait.
    Ok((siblings > 1 && shows_ready(Some(&status))).then_some(Duration::ZERO))
}

pub fn shows_ready(status: Option<&EnvelopeStatus>) -> bool {
    status.is_some_and(|status| condition::is(&status.conditions, READY, true))
}

/// How long a change of status may wait.
fn patience(old: Option<&EnvelopeStatus>, new: &EnvelopeStatus, siblings: usize) -> Duration {
    let headline = |status: &EnvelopeStatus| {
        let ready = condition::find(&status.conditions, READY).map(|ready| ready.status.clone());
        (ready, condition::is(&status.conditions, RECONCILING, true))
    };
    let is_underway = condition::find(&new.conditions, RECONCILING).is_some_and(|found| found.reason == ROLLING_OUT);
    let shows_ready = shows_ready(old);
    match old.filter(|old| old.observed_generation == new.observed_generation) {
        old if is_underway && !shows_ready && old.is_none_or(|old| headline(old) == headline(new)) => {
            coalesce::underway_interval(new.clusters as usize) + coalesce::siblings(siblings)
        }
        Some(old) if headline(old) == headline(new) => coalesce::interval(new.clusters as usize),
        // The old status is about another generation, which tools check and people may not.
        None if headline(new).1 => coalesce::START_DELAY,
        _ => Duration::ZERO,
    }
}

#[cfg(test)]
mod tests {
    use fleetpost_api::condition::Conditions;
    use fleetpost_core::fold::Phase;

    use super::*;

    fn status(generation: i64, phase: Phase, reason: &str) -> EnvelopeStatus {
        let mut conditions = Conditions::new(&[], Some(generation), Timestamp::UNIX_EPOCH);
        phase.because(reason, "").write(&mut conditions);
        EnvelopeStatus { observed_generation: Some(generation), conditions: conditions.finish(), ..Default::default() }
    }

    #[test]
    fn only_news_that_takes_back_no_green_waits_long() {
        let ready = |generation| status(generation, Phase::Ready, "Available");
        let rolling = |generation| status(generation, Phase::Reconciling, ROLLING_OUT);
        let cases = [
            (ready(1), rolling(1), Duration::ZERO),
            (ready(1), rolling(2), coalesce::START_DELAY),
            (ready(1), ready(2), Duration::ZERO),
            (rolling(1), ready(1), Duration::ZERO),
            (rolling(1), status(1, Phase::Stalled, "Failed"), Duration::ZERO),
            (rolling(1), rolling(2), coalesce::underway_interval(0)),
            (status(1, Phase::Reconciling, "NotPlaced"), rolling(1), coalesce::underway_interval(0)),
        ];
        for (old, new, expected) in cases {
            assert_eq!(patience(Some(&old), &new, 1), expected, "{old:?} to {new:?}");
        }
    }
}
