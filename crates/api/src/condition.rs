//! Condition types that several kinds share, and the building of conditions.

use jiff::Timestamp;

use crate::{Condition, Time};

pub const READY: &str = "Ready";
pub const RECONCILING: &str = "Reconciling";
pub const STALLED: &str = "Stalled";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Truth {
    True,
    False,
    Unknown,
}

impl Truth {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::True => "True",
            Self::False => "False",
            Self::Unknown => "Unknown",
        }
    }
}

impl From<bool> for Truth {
    fn from(value: bool) -> Self {
        if value { Self::True } else { Self::False }
    }
}

pub fn find<'a>(conditions: &'a [Condition], type_: &str) -> Option<&'a Condition> {
    conditions.iter().find(|condition| condition.type_ == type_)
}

pub fn is(conditions: &[Condition], type_: &str, truth: impl Into<Truth>) -> bool {
    find(conditions, type_).is_some_and(|condition| condition.status == truth.into().as_str())
}

/// `now` as the API server stores it, so that a status read back equals the one written.
pub fn whole_seconds(now: Timestamp) -> Time {
    Time(Timestamp::from_second(now.as_second()).unwrap_or(now))
}

/// Builds a list of conditions afresh, keeping each transition time for as long as the status stays the same.
pub struct Conditions<'a> {
    previous: &'a [Condition],
    generation: Option<i64>,
    now: Timestamp,
    list: Vec<Condition>,
}

impl<'a> Conditions<'a> {
    pub fn new(previous: &'a [Condition], generation: Option<i64>, now: Timestamp) -> Self {
        Self { previous, generation, now, list: Vec::new() }
    }

    /// Starts from the previous conditions instead of from none.
    pub fn amend(previous: &'a [Condition], generation: Option<i64>, now: Timestamp) -> Self {
        Self { previous, generation, now, list: previous.to_vec() }
    }

    pub fn set(&mut self, type_: &str, truth: impl Into<Truth>, reason: &str, message: impl Into<String>) -> &mut Self {
        let status = truth.into().as_str();
        let unchanged = find(self.previous, type_).filter(|previous| previous.status == status);
        let condition = Condition {
            type_: type_.to_owned(),
            status: status.to_owned(),
            reason: reason.to_owned(),
            message: message.into(),
            observed_generation: self.generation,
            last_transition_time: unchanged
                .map_or_else(|| whole_seconds(self.now), |previous| previous.last_transition_time.clone()),
        };
        match self.list.iter_mut().find(|existing| existing.type_ == type_) {
            Some(existing) => *existing = condition,
            None => self.list.push(condition),
        }
        self
    }

    pub fn finish(&mut self) -> Vec<Condition> {
        std::mem::take(&mut self.list)
    }
}
