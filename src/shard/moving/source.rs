//! A move, on the shard that has the replica.

use super::MoveError;
use crate::{
    replica::{Held, History},
    shard::{Shard, Size, partition::Role},
    store::Limit,
    types::{Offset, PartitionKey},
};
use std::{cell::RefCell, collections::BTreeMap, ops::Range};

/// The replicas that are being copied from this shard.
#[derive(Default)]
pub(in crate::shard) struct Departures(RefCell<BTreeMap<PartitionKey, Departure>>);

#[derive(Clone, Copy)]
struct Departure {
    cuts: Cuts,
    /// A compaction that was under way may get further, but the new copy may have been read before it.
    cleaned: Offset,
}

/// The truncations and restarts since the move began.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Cuts {
    count: u32,
    pub lowest: Option<Offset>,
}

/// The replica at one moment.
pub(super) struct Snapshot {
    pub log: Held,
    pub committed: Held,
    pub history: History,
    pub cuts: Cuts,
}

impl Shard {
    pub(in crate::shard) fn note_cut(&self, key: PartitionKey, end: Offset) {
        if let Some(Departure { cuts, .. }) = self.departures.0.borrow_mut().get_mut(&key) {
            *cuts = Cuts { count: cuts.count.wrapping_add(1), lowest: Some(cuts.lowest.unwrap_or(end).min(end)) };
        }
    }

    /// A start deletes an unfinished copy only if it finds the source, which may not be on its disk yet.
    pub(super) async fn store_source(&self, key: PartitionKey) -> Result<(), MoveError> {
        let store = match self.partitions.borrow_mut().get_mut(&key) {
            Some(partition) if partition.is_buffered || partition.replica.high_watermark() == Offset(0) => {
                self.stored(key, partition).0
            }
            _ => return Ok(()),
        };
        let owned = &self.stores[store];
        owned.while_online(owned.store.until_durable(owned.store.end())).await.ok_or(MoveError::Offline)
    }

    /// A copy that has taken a value must also get its tombstone, so compaction waits until the move is over.
    pub(super) fn begin_departure(&self, key: PartitionKey) -> Size {
        if let Some(partition) = self.partitions.borrow_mut().get_mut(&key) {
            partition.is_compaction_held = true;
            let cleaned = partition.replica.history.compaction.cleaned();
            self.departures.0.borrow_mut().insert(key, Departure { cuts: Cuts::default(), cleaned });
        }
        self.size(key)
    }

    pub(super) fn end_departure(&self, key: PartitionKey) {
        self.departures.0.borrow_mut().remove(&key);
        if let Some(partition) = self.partitions.borrow_mut().get_mut(&key) {
            (partition.is_compaction_held, partition.is_draining) = (false, false);
            self.consider_compaction(key, partition);
        }
    }

    pub(super) fn snapshot(&self, key: PartitionKey) -> Result<Snapshot, MoveError> {
        let (partitions, departures) = (self.partitions.borrow(), self.departures.0.borrow());
        let (partition, departure) = partitions.get(&key).zip(departures.get(&key)).ok_or(MoveError::Gone)?;
        let (replica, mut history) = (&partition.replica, partition.replica.history.clone());
        history.compaction.reopen(departure.cleaned);
        Ok(Snapshot { log: replica.log(), committed: replica.committed(), history, cuts: departure.cuts })
    }

    /// Whole batches, committed or not. None if they have been deleted, or the log has had other cuts than `cuts`.
    pub(super) async fn read_piece(
        &self,
        key: PartitionKey,
        offsets: Range<Offset>,
        cuts: Cuts,
        bytes_max: usize,
    ) -> Result<Vec<u8>, MoveError> {
        let stored = self.partitions.borrow().get(&key).and_then(|partition| partition.stored);
        let (store, replica) = stored.ok_or(MoveError::Gone)?;
        let (owned, is_uncut) = (&self.stores[store], || self.cuts(key) == Some(cuts));
        if !is_uncut() {
            return Ok(Vec::new());
        }
        let limit = Limit { bytes: bytes_max.min(self.memory.replication_frame_bytes()), at_least_one: true };
        let read = owned.while_online(owned.store.read(replica, offsets, limit)).await.ok_or(MoveError::Offline)?;
        let batches = read.map_err(|error| self.report(key, error))?;
        // A copy, since slices would keep their whole chunks in memory for as long as the other disk is slow.
        Ok(if is_uncut() { batches.concat() } else { Vec::new() })
    }

    /// Refuses a leader's new batches, and waits until those that it has taken are answered.
    pub(super) async fn drain(&self, key: PartitionKey) {
        let epoch = self.partitions.borrow_mut().get_mut(&key).and_then(|partition| {
            partition.is_draining = true;
            Some(partition.leader()?.epoch)
        });
        if let Some(epoch) = epoch {
            // An error means that the leadership has ended, which answers them too.
            _ = self.settled(key, epoch).await;
        }
    }

    /// The log stays as it is until the next assignment.
    pub(super) fn pause(&self, key: PartitionKey) {
        if let Some(partition) = self.partitions.borrow_mut().get_mut(&key) {
            partition.is_draining = false;
            self.change_role(key, partition, Role::Unclaimed);
        }
    }

    fn cuts(&self, key: PartitionKey) -> Option<Cuts> {
        Some(self.departures.0.borrow().get(&key)?.cuts)
    }
}
