//! Backing off from an object that something on the member keeps changing.

use fleetpost_api::names::annotation;
use jiff::{SignedDuration, Timestamp};

use super::SECOND;
use super::verdict::{FIGHT, Verdict, doubling};
use crate::member::fields;
use crate::member::live::Live;

/// Tells a controller that keeps undoing our writes from people who make a few edits.
#[derive(Default)]
pub struct Fight {
    /// Every mend adds `COST`, and time pays it off.
    paid_off_at: Timestamp,
    last_mend: Timestamp,
    /// Mends since it became a fight.
    rounds: u32,
    rival: Option<String>,
}

impl Fight {
    const COST: SignedDuration = SignedDuration::from_secs(3);
    const CREDIT: SignedDuration = SignedDuration::from_secs(30);
    const CALM: SignedDuration = SignedDuration::from_secs(10);

    pub fn count_mend(&mut self, drifted: Option<&Live>, now: Timestamp) {
        self.paid_off_at = self.paid_off_at.max(now) + Self::COST;
        self.last_mend = now;
        if self.rounds > 0 || self.paid_off_at > now + Self::CREDIT {
            self.rounds += 1;
            self.rival = drifted.and_then(|live| fields::last_writer(&live.object()).map(str::to_owned));
        }
    }

    /// When the object may be mended again, if this is a fight.
    pub fn next_mend(&self) -> Option<Timestamp> {
        (self.rounds > 0).then(|| self.last_mend + doubling(SECOND / 2, self.rounds, SECOND * 60))
    }

    /// When the fight is over, unless the object drifts again.
    pub fn over_at(&self) -> Option<Timestamp> {
        (self.rounds > 0).then(|| self.last_mend + Self::CALM)
    }

    pub fn verdict(&self) -> Verdict {
        let rival = self.rival.as_ref().map_or("something".into(), |manager| format!("the field manager {manager}"));
        let remedy = format!("drop the field from the manifest, or list it in {}", annotation::IGNORE_FIELDS);
        Verdict::failed(FIGHT, format!("{rival} on the member keeps undoing it, so mending is slowed; {remedy}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_of_mends_is_a_fight_and_occasional_edits_are_not() {
        for (mends, seconds_apart, pause) in [(10, 0, None), (1000, 3, None), (11, 0, Some(1)), (30, 0, Some(60))] {
            let (mut fight, mut now) = (Fight::default(), Timestamp::UNIX_EPOCH);
            for _ in 0..mends {
                now += SECOND * seconds_apart;
                fight.count_mend(None, now);
            }
            assert_eq!(fight.next_mend().map(|at| at.duration_since(now).as_secs()), pause);
        }
    }
}
