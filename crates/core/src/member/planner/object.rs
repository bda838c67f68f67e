//! What is known of one object, and the one request that it may have under way.

use std::collections::{BTreeSet, HashSet, VecDeque};
use std::sync::Arc;

use fleetpost_api::apply::FieldDifference;
use fleetpost_api::reference::Name;
use jiff::Timestamp;

use super::claims::{Release, Role};
use super::fight::Fight;
use super::judge::Diagnosis;
use super::order::Want;
use super::verdict::Setback;
use super::{Action, Outcome, Planner, Step, Target, Write};
use crate::member::inventory::{Id, Origin};
use crate::member::live::{Live, Served};
use crate::member::refusal::{Class, Refusal};

const MOST_REMEMBERED_DELETIONS: usize = 4096;

#[derive(Default)]
pub struct Object {
    pub wants: Vec<Want>,
    pub role: Role,
    /// Rises when the role's goal changes, which makes earlier failures meaningless.
    pub aim: u32,
    pub served: Option<Arc<Served>>,

    pub sight: Sight,
    pub newest_revision: u64,
    /// Whether the listing under way has yet to mention it.
    pub is_unconfirmed: bool,
    pub has_changed_in_flight: bool,
    /// Whether we saw it deleted before it had finished.
    pub was_cut_short: bool,
    pub needs_unlabelled_watch: bool,

    pub attempt: Option<Box<Attempt>>,
    pub wake_at: Option<Timestamp>,
    pub memory: Memory,
    pub release: Option<Release>,
}

/// What holds only for the present aim.
#[derive(Default)]
pub struct Memory {
    pub setback: Option<Box<Setback>>,
    /// Whether the setback came from a read.
    pub is_unreadable: bool,
    /// By the digest of what was compared, newest last.
    pub comparisons: Vec<(String, Vec<FieldDifference>)>,
    pub fight: Fight,
    pub diagnosis: Option<Diagnosis>,
    pub released_at: Option<Timestamp>,
    /// When a survey last found nobody else's objects in it.
    pub vacant_at: Option<Timestamp>,
    /// Since when it has been seen terminating, and when it was last read.
    pub terminating: Option<(Timestamp, Timestamp)>,
}

#[derive(Clone, Default)]
pub enum Sight {
    /// Never looked for, which is enough to try to create it.
    #[default]
    Unasked,
    /// Must be read.
    Unknown,
    Absent,
    Present(Arc<Live>),
}

pub struct Attempt {
    action: Action,
    account: Option<Name>,
    lane: usize,
    aim: u32,
    /// What a comparison is filed under.
    pub key: String,
}

/// Requests run in separate lanes, so that neither a large rollout nor hanging retries delay a mend or each other.
#[derive(Default)]
pub struct Lanes {
    running: [usize; 3],
    queued: [VecDeque<Id>; 3],
    is_queued: HashSet<(usize, Id)>,
}

const FRESH: usize = 0;
const MENDING: usize = 1;
const BACKGROUND: usize = 2;
/// The first is wide because etcd commits concurrent writes together, which makes each of them cheaper.
const WIDTHS: [usize; 3] = [32, 8, 4];

impl Lanes {
    pub fn admit(&mut self, dirty: &mut BTreeSet<Id>) {
        for (lane, queue) in self.queued.iter_mut().enumerate() {
            for id in queue.drain(..queue.len().min(WIDTHS[lane] - self.running[lane])) {
                self.is_queued.remove(&(lane, id.clone()));
                dirty.insert(id);
            }
        }
    }
}

pub fn revision(resource_version: &str) -> u64 {
    resource_version.parse().unwrap_or_default()
}

impl Object {
    pub fn live(&self) -> Option<&Arc<Live>> {
        if let Sight::Present(live) = &self.sight { Some(live) } else { None }
    }

    pub fn is_labelled(&self) -> Option<bool> {
        self.live().map(|live| live.mark.is_some())
    }

    /// Whether `at` has come. If not, the object is looked at again then.
    pub fn is_due(&mut self, at: Timestamp, now: Timestamp) -> bool {
        if at > now {
            self.wake_at = Some(self.wake_at.map_or(at, |wake| wake.min(at)));
        }
        at <= now
    }

    /// Takes in an answer, unless a watch has shown something newer meanwhile.
    fn see(&mut self, live: Option<Arc<Live>>) {
        match live {
            Some(live) if !self.has_changed_in_flight || revision(&live.resource_version) >= self.newest_revision => {
                self.newest_revision = revision(&live.resource_version);
                self.sight = Sight::Present(live);
            }
            None if !self.has_changed_in_flight => self.sight = Sight::Absent,
            _ => {}
        }
    }
}

impl Planner {
    /// Starts a request if it may go now, and says so. Otherwise the object is looked at again when it may.
    pub(super) fn request(&mut self, id: &Id, object: &mut Object, account: Option<&Name>, action: Action) -> bool {
        let Some(served) = object.served.clone() else { return false };
        let retry_at = object.memory.setback.as_ref().map_or(self.now, |setback| setback.retry_at);
        if object.attempt.is_some() || !object.is_due(retry_at, self.now) || self.is_listing(&served) {
            return false;
        }
        let lane = match &action {
            _ if object.memory.setback.as_ref().is_some_and(|setback| !setback.is_race()) => BACKGROUND,
            Action::Diagnose(_) | Action::Survey { .. } => BACKGROUND,
            Action::Read | Action::Write(Write { is_mend: true, .. }) => MENDING,
            _ => FRESH,
        };
        if self.lanes.running[lane] >= WIDTHS[lane] {
            if self.lanes.is_queued.insert((lane, id.clone())) {
                self.lanes.queued[lane].push_back(id.clone());
            }
            return false;
        }
        self.lanes.running[lane] += 1;
        object.has_changed_in_flight = false;
        let account = account.cloned();
        let attempt =
            Attempt { action: action.clone(), account: account.clone(), lane, aim: object.aim, key: String::new() };
        object.attempt = Some(Box::new(attempt));
        self.steps.push(Step::Act(Target { id: id.clone(), served, account }, action));
        true
    }

    pub fn finish_action(&mut self, id: &Id, result: Result<Outcome, Refusal>) {
        let Some(mut object) = self.objects.remove(id) else { return };
        if let Some(attempt) = object.attempt.take() {
            self.lanes.running[attempt.lane] -= 1;
            match result {
                Ok(outcome) => self.succeed(id, &mut object, *attempt, outcome),
                Err(refusal) => self.fail(id, &mut object, &attempt, refusal),
            }
        }
        self.objects.insert(id.clone(), object);
        self.dirty.insert(id.clone());
    }

    fn succeed(&mut self, id: &Id, object: &mut Object, attempt: Attempt, outcome: Outcome) {
        if std::mem::take(&mut object.memory.is_unreadable) || !matches!(outcome, Outcome::Read(_)) {
            object.memory.setback = None;
        }
        match (outcome, attempt.action) {
            (Outcome::Read(live), _) => object.see(live.map(Arc::new)),
            (Outcome::Written { live, created }, Action::Write(write)) => {
                let has_changed = write.live.as_ref().is_none_or(|old| old.resource_version != live.resource_version);
                if write.is_mend && has_changed {
                    object.memory.fight.count_mend(write.live.as_deref(), self.now);
                }
                if !write.is_mend {
                    object.memory.diagnosis = Some(Diagnosis::after_write(self.now));
                }
                self.record_write(id, &write, attempt.account, &live, created);
                object.see(Some(Arc::new(live)));
                if id.is_namespace() {
                    self.retry_within(&id.name);
                }
            }
            (Outcome::Compared(fields), _) => {
                let comparisons = &mut object.memory.comparisons;
                comparisons.drain(..comparisons.len().saturating_sub(object.wants.len()));
                comparisons.push((attempt.key, fields));
            }
            (Outcome::Deleted { gone }, Action::Delete { live, .. }) => {
                self.deleted.truncate(MOST_REMEMBERED_DELETIONS);
                self.deleted.push_front(live.uid.clone());
                object.sight = if gone { Sight::Absent } else { Sight::Unknown };
            }
            (Outcome::Surveyed(occupants), _) if attempt.aim == object.aim => {
                self.end_survey(id, object, Ok(occupants))
            }
            (Outcome::Diagnosed(cause), _) => object.memory.diagnosis.get_or_insert_default().learn(cause, self.now),
            _ => {}
        }
    }

    fn record_write(&mut self, id: &Id, write: &Write, account: Option<Name>, live: &Live, created: bool) {
        self.inventory.edit(id, |record| {
            if record.uid.as_ref() != Some(&live.uid) {
                record.origin = if created && record.mark == write.mark { Origin::Created } else { Origin::Adopted };
            }
            record.mark = write.mark.clone();
            record.uid = Some(live.uid.clone());
            record.digest = Some(write.desired.digest.clone());
            record.fingerprint = Some(live.fingerprint(&write.desired.directives.ignored_fields));
            record.account = account;
            record.finished = live.finished;
        });
    }

    fn fail(&mut self, id: &Id, object: &mut Object, attempt: &Attempt, refusal: Refusal) {
        let may_have_written = matches!(attempt.action, Action::Write(_) | Action::Delete { .. });
        match refusal.class {
            Class::Unreachable | Class::Transient if may_have_written => object.sight = Sight::Unknown,
            Class::Stale | Class::NoObject => object.sight = Sight::Unknown,
            Class::NoPath => self.doubt_group(&id.group),
            _ => {}
        }
        if attempt.aim != object.aim {
            return;
        }
        let setback = Setback::after(object.memory.setback.take().map(|old| *old), refusal, self.now);
        if matches!(attempt.action, Action::Survey { .. }) && setback.is_firm(self.now) {
            return self.end_survey(id, object, Err(setback.refusal.message));
        }
        object.memory.is_unreadable = matches!(attempt.action, Action::Read);
        object.memory.setback = Some(Box::new(setback));
    }

    fn retry_within(&mut self, namespace: &str) {
        for (id, object) in self.objects.iter_mut().filter(|(id, _)| id.namespace.as_deref() == Some(namespace)) {
            if let Some(setback) = &mut object.memory.setback {
                setback.hurry(self.now);
                self.dirty.insert(id.clone());
            }
        }
    }
}
