//! What a leader and a follower say to each other. These types are frozen for the link's version.

use crate::types::{LeaderEpoch, Offset};
use rkyv::{Archive, Deserialize, Serialize};

/// The offsets that a log has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct Held {
    pub start: Offset,
    pub end: Offset,
}

impl Held {
    #[inline]
    pub fn least(self, other: Self) -> Self {
        Self { start: self.start.min(other.start), end: self.end.min(other.end) }
    }

    #[inline]
    pub fn greatest(self, other: Self) -> Self {
        Self { start: self.start.max(other.start), end: self.end.max(other.end) }
    }

    #[inline]
    pub fn reaches(self, other: Self) -> bool {
        self.start >= other.start && self.end >= other.end
    }
}

/// Each is answered with the follower's [`Position`], once that is on its disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub enum Question {
    Where,
    /// Keep nothing of an epoch above `epoch`, which in the leader's log ends at `end`.
    Cut {
        epoch: LeaderEpoch,
        end: Offset,
    },
    /// Drop everything, and take the history that comes with this.
    Restart {
        start: Offset,
    },
    /// The same for a log that matches, but may hold records whose tombstones the leader has dropped.
    Rebuild {
        start: Offset,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct Position {
    /// Of the offset before the end, even if the log starts after it. `None` only if the end is 0.
    pub last_epoch: Option<LeaderEpoch>,
    pub log: Held,
}

/// The leader's marks, as far as the follower has synced.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct Told {
    pub log_start: Offset,
    pub committed: Held,
}

/// Each has its own connection, so that a follower that is far behind delays no commit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Archive, Serialize, Deserialize)]
pub enum Lane {
    /// Questions, and batches that are still in memory.
    Live,
    CatchUp,
    /// Catching up under a reassignment's throttle.
    Throttled,
}
