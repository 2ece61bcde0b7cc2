//! A partition as its owner holds it. An idle one costs this and nothing else.

use super::{PartitionError, commit::Waiter, readers::Watcher};
use crate::{
    replica::{Follower, Leader, Marks, Replica},
    runtime::Instant,
    store::{EntryNumber, ReplicaId, envelope},
    types::LeaderEpoch,
};
use std::{cmp::Ordering, collections::VecDeque};

#[derive(Default)]
pub(super) struct Partition {
    pub role: Role,
    pub replica: Replica,
    /// Which of the shard's stores it belongs in, and which of the partition's copies it is.
    pub store: usize,
    pub copy: u32,
    /// That store is offline, so it serves nothing whatever its role.
    pub is_offline: bool,
    /// A move is about to pause it, so it takes no more batches from producers.
    pub is_draining: bool,
    /// It enters that store with its first batch.
    pub stored: Option<(usize, ReplicaId)>,
    /// The replica is as `replica` says once its store has got this far.
    pub changed_until: EntryNumber,
    /// When it got its role.
    pub role_since: Instant,
    /// A batch counts once it is written, unsynced.
    pub is_buffered: bool,
    /// Whether it is in the shard's lists of those to tick, and of those whose committed marks are to be stored.
    pub is_ticking: bool,
    pub is_unnoted: bool,
    /// Whether a task waits for its marks or its role to change.
    pub is_awaited: bool,
    /// Whether compaction wants to hear of its next commit.
    pub awaits_records: bool,
    /// It is being copied, so its batches must stay as they are.
    pub is_compaction_held: bool,
    /// Batches that the leader has on its disk, and its followers not yet.
    pub waiters: VecDeque<Waiter>,
    /// Sorted by reader.
    pub watchers: Vec<Watcher>,
}

#[derive(Default)]
pub(super) enum Role {
    /// It is stored here, and the metadata has yet to name it. Or a move has paused it.
    #[default]
    Unclaimed,
    Leader(Leader),
    Follower(Follower),
}

impl Partition {
    #[inline]
    pub fn leader(&mut self) -> Option<&mut Leader> {
        if let Role::Leader(leader) = &mut self.role { Some(leader) } else { None }
    }

    /// The leader's marks. Checks the leader epoch that a client believes in, if it names one.
    #[inline]
    pub fn marks(&self, believed: Option<LeaderEpoch>) -> Result<Marks, PartitionError> {
        self.marks_for(believed, false)
    }

    /// With `from_follower`, a follower that is in sync will do.
    #[inline]
    pub fn marks_for(&self, believed: Option<LeaderEpoch>, from_follower: bool) -> Result<Marks, PartitionError> {
        let (leader_epoch, serves) = match &self.role {
            _ if self.is_offline => return Err(PartitionError::Offline),
            Role::Leader(leader) => (leader.epoch, true),
            Role::Follower(follower) => (follower.epoch, from_follower && follower.is_in_sync),
            Role::Unclaimed => return Err(PartitionError::NotLeader),
        };
        let committed = self.replica.committed();
        match believed.map_or(Ordering::Equal, |believed| believed.cmp(&leader_epoch)) {
            Ordering::Less => Err(PartitionError::FencedEpoch),
            Ordering::Greater => Err(PartitionError::UnknownEpoch),
            Ordering::Equal if !serves => Err(PartitionError::NotLeader),
            Ordering::Equal => Ok(Marks { log_start: committed.start, high_watermark: committed.end, leader_epoch }),
        }
    }

    /// A follower sends the consumer back to the leader, which alone may make it reset its position.
    pub fn out_of_range(&self) -> PartitionError {
        if matches!(self.role, Role::Leader(_)) { PartitionError::OutOfRange } else { PartitionError::NotLeader }
    }

    pub fn encode_history(&self) -> Vec<u8> {
        encode(&self.replica.history)
    }
}

pub(super) fn encode(history: &crate::replica::History) -> Vec<u8> {
    let mut bytes = Vec::new();
    envelope::encode(history, &mut bytes);
    bytes
}
