//! The owner's side of writing: a batch gets its offsets and its place in a store, and is committed once synced.

use super::{
    Appended, Marks, OwnedStore, PartitionError, Shard,
    appends::{Ack, Outcome},
    partition::Partition,
};
use crate::{
    batch::Batch,
    producer::Verdict,
    replica::Replica,
    runtime::{self, sync::oneshot},
    store::{EntryNumber, ReplicaId},
    types::{Offset, PartitionKey},
};
use std::rc::Rc;

/// An entry of a store that changes a partition's marks once the store is durable up to `until`.
pub(super) struct Unsynced {
    until: EntryNumber,
    key: PartitionKey,
    change: Change,
}

enum Change {
    Batch(Placed, Ack),
    LogStart(Offset),
}

#[derive(Clone, Copy)]
struct Placed {
    appended: Appended,
    end: Offset,
    /// None for a repeated batch.
    bytes: usize,
}

impl Shard {
    /// Appends to one of this shard's partitions. The batch takes its place now; the future gives its base offset once
    /// it is committed. It is for the broker's own records, which a full disk does not refuse.
    pub fn append(
        &self,
        key: PartitionKey,
        batch: &Batch,
    ) -> impl Future<Output = Result<Offset, PartitionError>> + use<> {
        let (sender, outcome) = oneshot();
        self.append_here(key, batch, Ack::Task(sender), runtime::wall_clock_ms());
        async { Ok(outcome.await.unwrap_or(Err(PartitionError::NotLeader))?.base_offset) }
    }

    /// Moves the log start up to `before`, or to the high watermark, and returns it once that is durable.
    pub async fn delete_records(&self, key: PartitionKey, before: Option<Offset>) -> Result<Offset, PartitionError> {
        let marks = self.marks(key, None)?;
        let start = before.unwrap_or(marks.high_watermark);
        if start < Offset(0) || start > marks.high_watermark {
            return Err(PartitionError::OutOfRange);
        }
        let moved = self.move_log_start(key, &self.partitions.borrow()[&key], start);
        if let Some((store, until)) = moved {
            self.stores[store].store.until_durable(until).await;
            self.apply_synced(&self.stores[store]);
        }
        Ok(self.marks(key, None)?.log_start)
    }

    /// Returns the store and the entry to wait for, unless the log starts there already.
    pub(super) fn move_log_start(
        &self,
        key: PartitionKey,
        partition: &Partition,
        start: Offset,
    ) -> Option<(usize, EntryNumber)> {
        let (store, replica) = partition.stored.filter(|_| start > partition.replica.log_start())?;
        let owned = &self.stores[store];
        owned.store.move_log_start(replica, start);
        let until = owned.store.end();
        owned.unsynced.borrow_mut().push_back(Unsynced { until, key, change: Change::LogStart(start) });
        Some((store, until))
    }

    #[inline]
    pub(super) fn append_here(&self, key: PartitionKey, batch: &Batch, ack: Ack, now_ms: i64) {
        match self.place(key, batch, matches!(ack, Ack::Front(_)), now_ms) {
            Ok((owned, placed)) => {
                let (until, change) = (owned.store.end(), Change::Batch(placed, ack));
                owned.unsynced.borrow_mut().push_back(Unsynced { until, key, change });
                // A repeated batch adds no entry, so there may be no commit to wait for.
                if placed.bytes == 0 && owned.store.durable() == until {
                    self.apply_synced(owned);
                }
            }
            Err(error) => self.acknowledge(ack, Err(error)),
        }
        self.limit_producers(now_ms);
    }

    /// Finds a batch its place, which for a repeated one is where the original is.
    #[inline]
    fn place(
        &self,
        key: PartitionKey,
        batch: &Batch,
        from_client: bool,
        now_ms: i64,
    ) -> Result<(&OwnedStore, Placed), PartitionError> {
        let mut partitions = self.partitions.borrow_mut();
        let partition = partitions.get_mut(&key).ok_or(PartitionError::Unknown)?;
        let Marks { log_start, leader_epoch, .. } = partition.marks(None)?;
        let verdict = partition.replica.history.producers.check(batch.header())?;
        let (store, replica) = *partition.stored.get_or_insert_with(|| self.create_replica(key));
        let (owned, log_append_time) = (&self.stores[store], batch.log_append_time());
        if let Verdict::Duplicate { base_offset, end, timestamp } = verdict {
            let appended = Appended { base_offset, log_append_time: log_append_time.and(Some(timestamp)), log_start };
            return Ok((owned, Placed { appended, end, bytes: 0 }));
        }
        let producers = partition.replica.history.producers.len();
        let count =
            |replica: &Replica| self.producer_count.update(|count| count + replica.history.producers.len() - producers);
        if from_client && owned.store.is_full() {
            partition.replica.history.producers.await_retry(batch.header(), now_ms);
            count(&partition.replica);
            return Err(PartitionError::DiskFull);
        }
        let header = batch.header_at(partition.replica.log_end(), leader_epoch);
        owned.store.append(replica, &header, batch.bytes(), false);
        partition.replica.appended(&header, now_ms);
        count(&partition.replica);
        let appended = Appended { base_offset: header.base_offset, log_append_time, log_start };
        Ok((owned, Placed { appended, end: header.end(), bytes: header.size }))
    }

    fn create_replica(&self, key: PartitionKey) -> (usize, ReplicaId) {
        let (store, owned) =
            self.stores.iter().enumerate().min_by_key(|(_, owned)| owned.replicas.get()).expect("a store");
        owned.replicas.update(|count| count + 1);
        (store, owned.store.create_replica(key))
    }

    pub(super) async fn commit(self: Rc<Self>, store: usize) {
        loop {
            self.apply_synced(&self.stores[store]);
            self.stores[store].store.progress().await;
        }
    }

    fn apply_synced(&self, owned: &OwnedStore) {
        let (durable, mut unsynced) = (owned.store.durable(), owned.unsynced.borrow_mut());
        let mut partitions = self.partitions.borrow_mut();
        while let Some(Unsynced { key, change, .. }) = unsynced.pop_front_if(|entry| entry.until <= durable) {
            match (change, partitions.get_mut(&key)) {
                (Change::Batch(placed, ack), Some(partition)) => {
                    if placed.bytes > 0 {
                        partition.replica.synced(placed.end);
                        self.stir(key, partition, placed.bytes);
                    }
                    assert!(placed.end <= partition.replica.high_watermark(), "{key} would acknowledge too early");
                    self.acknowledge(ack, Ok(placed.appended));
                }
                (Change::Batch(_, ack), None) => self.acknowledge(ack, Err(PartitionError::Unknown)),
                (Change::LogStart(start), Some(partition)) => {
                    partition.replica.move_log_start(start);
                    self.stir(key, partition, usize::MAX);
                }
                (Change::LogStart(_), None) => {}
            }
        }
    }

    #[inline]
    fn acknowledge(&self, ack: Ack, outcome: Outcome) {
        match ack {
            Ack::Front(ticket) if ticket.front == self.address() => self.appends.borrow_mut().answer(ticket, outcome),
            Ack::Front(ticket) => self.outbox.to(ticket.front, |parcel| parcel.outcomes.push((ticket, outcome))),
            Ack::Task(sender) => sender.send(outcome),
        }
    }
}
