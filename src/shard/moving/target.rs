//! A move, on the shard that gets the replica. The new copy is unclaimed until an image names it.
//! - Its state is always the source's, cut back to where its own log ends, so that a checkpoint may take it at any time.

use super::{MoveError, source::Snapshot};
use crate::{
    batch,
    replica::{Held, History, Replica},
    shard::{
        PartitionError, Shard,
        copies::CopyKey,
        partition::{self, Partition},
    },
    store::{EntryNumber, ReplicaId, Store},
    types::Offset,
};

impl Shard {
    /// Makes the copy, if the disk has room for the `bytes` that are to come.
    pub(super) fn begin_arrival(&self, name: CopyKey, bytes: u64) -> Result<(), MoveError> {
        let store = &self.stores[name.store].store;
        if store.is_full() || store.gauges().space.is_some_and(|space| space.free_bytes < bytes) {
            return Err(MoveError::Full);
        }
        let stored = Some((name.store, store.create_replica(name.key, name.copy)));
        let partition = Partition { stored, store: name.store, copy: name.copy, ..Partition::default() };
        self.unclaimed.borrow_mut().insert(name, partition);
        Ok(())
    }

    /// Drops what the source has dropped, which includes all from `cut` on. Gives the offset that is needed next.
    pub(super) fn align(&self, name: CopyKey, source: &Snapshot, cut: Option<Offset>) -> Result<Offset, MoveError> {
        self.change_arrival(name, source, |store, replica, held| {
            let (start, end) = (source.log.start, cut.unwrap_or(held.end).min(held.end));
            if end <= start {
                store.restart(replica, start, &partition::encode(&source.history_before(start)));
                return Ok(Held { start, end: start });
            }
            if end < held.end {
                store.truncate(replica, end);
            }
            if start > held.start {
                store.move_log_start(replica, start);
            }
            Ok(Held { start, end })
        })
    }

    /// Returns the new end once the piece before is synced, so that the next read overlaps this write.
    pub(super) async fn take_piece(
        &self,
        name: CopyKey,
        source: &Snapshot,
        piece: Vec<u8>,
    ) -> Result<Offset, MoveError> {
        let before = self.arrived_until(name)?;
        let end = self.change_arrival(name, source, |store, replica, mut held| {
            if store.is_full() {
                return Err(MoveError::Full);
            }
            if batch::split(&piece).map(|(_, bytes)| bytes.len()).sum::<usize>() != piece.len() {
                return Err(PartitionError::Damaged.into());
            }
            for (header, bytes) in batch::split(&piece) {
                assert!(header.base_offset >= held.end || held.start == held.end, "a piece overlaps the one before");
                store.append(replica, &header, bytes, false);
                held.end = header.end();
            }
            Ok(held)
        })?;
        drop(piece);
        self.sync_arrival(name, before).await.map(|()| end)
    }

    /// Returns once the copy and its marks are synced.
    pub(super) async fn complete_arrival(&self, name: CopyKey, source: &Snapshot) -> Result<(), MoveError> {
        self.change_arrival(name, source, |store, replica, held| {
            store.note_committed(replica, source.committed.start..source.committed.end);
            Ok(held)
        })?;
        self.sync_arrival(name, self.arrived_until(name)?).await
    }

    /// `change` is given what the copy holds, and says what it holds afterwards. Returns its end.
    fn change_arrival(
        &self,
        name: CopyKey,
        source: &Snapshot,
        change: impl FnOnce(&Store, ReplicaId, Held) -> Result<Held, MoveError>,
    ) -> Result<Offset, MoveError> {
        let (owned, mut unclaimed) = (&self.stores[name.store], self.unclaimed.borrow_mut());
        let partition = unclaimed.get_mut(&name).ok_or(MoveError::Gone)?;
        let (_, replica) = partition.stored.expect("it was made in a store");
        if !owned.is_online() {
            return Err(MoveError::Offline);
        }
        let held = change(&owned.store, replica, partition.replica.log())?;
        let committed = source.committed.least(held);
        partition.replica = Replica::recovered(held, committed, source.history_before(held.end));
        partition.changed_until = owned.store.end();
        Ok(held.end)
    }

    fn arrived_until(&self, name: CopyKey) -> Result<EntryNumber, MoveError> {
        Ok(self.unclaimed.borrow().get(&name).ok_or(MoveError::Gone)?.changed_until)
    }

    async fn sync_arrival(&self, name: CopyKey, until: EntryNumber) -> Result<(), MoveError> {
        let owned = &self.stores[name.store];
        owned.while_online(owned.store.until_durable(until)).await.ok_or(MoveError::Offline)
    }
}

impl Snapshot {
    fn history_before(&self, end: Offset) -> History {
        let mut history = self.history.clone();
        if end < self.log.end {
            history.truncate(end);
        }
        history
    }
}
