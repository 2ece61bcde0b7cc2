//! The owner's side of writing: a batch gets its offsets and its place in a store, and is committed once synced.

use super::{
    Appended, PartitionError, Shard,
    appends::{Ack, Outcome},
    partition::{Partition, Waiter},
};
use crate::{
    batch::Batch,
    producer::Verdict,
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
    Batch { end: Offset, bytes: u32 },
    LogStart(Offset),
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
            self.apply_synced(store);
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
        {
            let mut partitions = self.partitions.borrow_mut();
            let Some(partition) = partitions.get_mut(&key) else {
                return self.acknowledge(ack, Err(PartitionError::Unknown));
            };
            match self.place(key, partition, batch, matches!(ack, Ack::Front(_)), now_ms) {
                Ok((end, appended)) if end > partition.replica.high_watermark() => {
                    partition.waiters.push_back(Waiter { end, appended, ack });
                }
                outcome => self.acknowledge(ack, outcome.map(|(_, appended)| appended)),
            }
        }
        self.limit_producers(now_ms);
    }

    /// Finds a batch its place, which for a repeated one is where the original is, and returns the end of it.
    #[inline]
    fn place(
        &self,
        key: PartitionKey,
        partition: &mut Partition,
        batch: &Batch,
        from_client: bool,
        now_ms: i64,
    ) -> Result<(Offset, Appended), PartitionError> {
        let marks = partition.marks(None)?;
        let (log_start, log_append_time) = (marks.log_start, batch.log_append_time());
        if let Verdict::Duplicate { base_offset, end, timestamp } =
            partition.replica.history.producers.check(batch.header())?
        {
            return Ok((
                end,
                Appended { base_offset, log_append_time: log_append_time.and(Some(timestamp)), log_start },
            ));
        }
        let (store, replica) = *partition.stored.get_or_insert_with(|| self.create_replica(key));
        let owned = &self.stores[store];
        if from_client && owned.store.is_full() {
            return Err(PartitionError::DiskFull);
        }
        let header = owned.store.append(replica, batch, partition.replica.log_end(), marks.leader_epoch);
        let producers = partition.replica.history.producers.len();
        partition.replica.appended(&header, now_ms);
        self.producer_count.update(|count| count + partition.replica.history.producers.len() - producers);
        let change = Change::Batch { end: header.end(), bytes: header.size as u32 };
        owned.unsynced.borrow_mut().push_back(Unsynced { until: owned.store.end(), key, change });
        Ok((header.end(), Appended { base_offset: header.base_offset, log_append_time, log_start }))
    }

    fn create_replica(&self, key: PartitionKey) -> (usize, ReplicaId) {
        let (store, owned) =
            self.stores.iter().enumerate().min_by_key(|(_, owned)| owned.replicas.get()).expect("a store");
        owned.replicas.update(|count| count + 1);
        (store, owned.store.create_replica(key))
    }

    pub(super) async fn commit(self: Rc<Self>, store: usize) {
        loop {
            self.apply_synced(store);
            self.stores[store].store.progress().await;
        }
    }

    fn apply_synced(&self, store: usize) {
        let owned = &self.stores[store];
        let (durable, mut unsynced) = (owned.store.durable(), owned.unsynced.borrow_mut());
        let mut partitions = self.partitions.borrow_mut();
        while let Some(Unsynced { key, change, .. }) = unsynced.pop_front_if(|entry| entry.until <= durable) {
            let Some(partition) = partitions.get_mut(&key) else { continue };
            match change {
                Change::Batch { end, bytes } => {
                    partition.replica.synced(end);
                    self.stir(key, partition, bytes as usize);
                    while let Some(waiter) = partition.waiters.pop_front_if(|waiter| waiter.end <= end) {
                        self.acknowledge(waiter.ack, Ok(waiter.appended));
                    }
                }
                Change::LogStart(start) => {
                    partition.replica.move_log_start(start);
                    self.stir(key, partition, usize::MAX);
                }
            }
        }
    }

    #[inline]
    pub(super) fn acknowledge(&self, ack: Ack, outcome: Outcome) {
        match ack {
            Ack::Front(ticket) if ticket.front == self.address() => self.appends.borrow_mut().answer(ticket, outcome),
            Ack::Front(ticket) => self.outbox.to(ticket.front, |parcel| parcel.outcomes.push((ticket, outcome))),
            Ack::Task(sender) => sender.send(outcome),
        }
    }
}
