//! Pending timers in order of deadline, for a platform to fire.

use super::Instant;
use std::{collections::BTreeMap, task::Waker};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct TimerId(Instant, u64);

#[derive(Default)]
pub(super) struct Timers {
    pending: BTreeMap<TimerId, Waker>,
    count: u64,
}

impl Timers {
    pub fn set(&mut self, deadline: Instant, waker: Waker) -> TimerId {
        self.count += 1;
        let id = TimerId(deadline, self.count);
        self.pending.insert(id, waker);
        id
    }

    pub fn clear(&mut self, id: TimerId) {
        self.pending.remove(&id);
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.pending.first_key_value().map(|(id, _)| id.0)
    }

    pub fn pop_due(&mut self, now: Instant) -> Option<Waker> {
        self.pending.first_entry().filter(|first| first.key().0 <= now).map(|first| first.remove())
    }
}
