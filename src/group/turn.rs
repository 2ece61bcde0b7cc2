//! What goes into one step of the machine, and what comes out.

use super::{GroupError, Joined, Record, Synced};
use std::time::Duration;

pub struct Turn {
    pub now: Now,
    /// Makes the id of a new member.
    pub random: u128,
    /// By how much the state may grow.
    pub room_bytes: usize,
    /// Set if something was refused for want of room.
    pub out_of_room: bool,
    pub effects: Effects,
}

#[derive(Clone, Copy, Debug)]
pub struct Now {
    /// Monotonic time since an origin of the driver's choice. Deadlines are on this clock.
    pub elapsed: Duration,
    /// For what outlives the process: the timestamps by which offsets expire.
    pub wall_clock_ms: i64,
}

#[derive(Debug, Default)]
pub struct Effects {
    /// To append, in order.
    pub records: Vec<Record>,
    pub joins: Vec<(Waiter, Result<Joined, GroupError>)>,
    pub syncs: Vec<(Waiter, Result<Synced, GroupError>)>,
}

/// Names a JoinGroup or SyncGroup request, whose answer may come in a later turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Waiter(pub u64);

impl Turn {
    /// Takes room to replace `old` bytes of state by `new`. What does not grow is never refused.
    pub(super) fn grow(&mut self, old: usize, new: usize) -> Result<(), GroupError> {
        let left = self.room_bytes.checked_sub(new.saturating_sub(old));
        self.out_of_room |= left.is_none();
        self.room_bytes = left.ok_or(GroupError::OutOfMemory)?;
        Ok(())
    }
}
