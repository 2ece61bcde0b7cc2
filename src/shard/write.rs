//! The leader's side of writing: a batch is checked, and gets its offsets and its place in a store.

use super::{
    Appended, PartitionError, Shard,
    appends::{Ack, Acks},
    commit::{Change, Waiter},
    partition::{Partition, Role},
};
use crate::{
    batch::{Batch, Header},
    metrics,
    producer::Verdict,
    replica::Hindrance,
    runtime::{self, sync::oneshot},
    store::ReplicaId,
    types::{Offset, PartitionKey},
};
use std::time::Duration;

/// Twice the time after which clients give up on a request by default.
const FIRST_BATCH_WAIT: Duration = Duration::from_secs(60);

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

    #[inline]
    pub(super) fn append_here(&self, key: PartitionKey, batch: &Batch, ack: Ack, now_ms: i64) {
        match self.partitions.borrow_mut().get_mut(&key) {
            Some(partition) => {
                let producers = partition.replica.history.producers.len();
                self.place(key, partition, batch, ack, now_ms);
                self.recount_producers(partition, producers);
            }
            None => self.acknowledge(ack, Err(PartitionError::NotLeader)),
        }
        self.limit_producers(now_ms);
    }

    /// Notes a batch that was refused before it could reach this shard.
    pub(super) fn await_retry(&self, key: PartitionKey, refused: &Header) {
        if let Some(partition) = self.partitions.borrow_mut().get_mut(&key) {
            let producers = partition.replica.history.producers.len();
            partition.replica.history.producers.await_retry(refused, runtime::wall_clock_ms());
            self.recount_producers(partition, producers);
        }
    }

    #[inline]
    fn place(&self, key: PartitionKey, partition: &mut Partition, batch: &Batch, ack: Ack, now_ms: i64) {
        let (log_start, log_append_time) = (partition.replica.committed().start, batch.log_append_time());
        let is_buffered = partition.is_buffered;
        let is_leader_enough = is_buffered && matches!(&ack, Ack::Front(ticket) if ticket.acks == Acks::Leader);
        // Also for a repeated batch, which would wait as long as its original.
        let is_stalled = self.stores[partition.store].is_stalled.get() && matches!(ack, Ack::Front(_));
        let (epoch, hindrance) = match &partition.role {
            _ if partition.is_offline || is_stalled => {
                return self.refuse(partition, batch, ack, PartitionError::Offline, now_ms);
            }
            Role::Leader(leader) if !partition.is_draining => (leader.epoch, leader.hindrance()),
            _ => return self.refuse(partition, batch, ack, PartitionError::NotLeader, now_ms),
        };
        match partition.replica.history.producers.check(batch.header()) {
            Ok(Verdict::Append) if may_overtake_first_batch(partition, batch.header()) => {
                return self.acknowledge(ack, Err(PartitionError::NotLeader));
            }
            Ok(Verdict::Append) => {}
            Ok(Verdict::Duplicate { base_offset, end, timestamp }) => {
                let log_append_time = log_append_time.and(Some(timestamp));
                let appended = Appended { base_offset, log_append_time, log_start };
                return self.commit(key, partition, Some(Waiter { end, bytes: 0, appended, ack: Some(ack) }));
            }
            Err(error) => return self.acknowledge(ack, Err(error.into())),
        }
        let (store, replica) = self.stored(key, partition);
        let owned = &self.stores[store];
        let refusal = match hindrance {
            Some(Hindrance::CutOff) => Some(PartitionError::NotLeader),
            Some(Hindrance::TooFew) if !is_leader_enough => Some(PartitionError::NotEnoughReplicas),
            _ => (matches!(ack, Ack::Front(_)) && owned.store.is_full()).then_some(PartitionError::DiskFull),
        };
        if let Some(error) = refusal {
            return self.refuse(partition, batch, ack, error, now_ms);
        }
        let header = batch.header_at(partition.replica.log_end(), epoch);
        owned.store.append(replica, &header, batch.bytes(), is_buffered);
        partition.changed_until = owned.store.end();
        partition.replica.appended(&header, now_ms);
        metrics::record(|tally| {
            tally.appended_records += (header.end().0 - header.base_offset.0) as u64;
            tally.appended_bytes += batch.len() as u64;
        });
        let appended = Appended { base_offset: header.base_offset, log_append_time, log_start };
        let waiter = Waiter { end: header.end(), bytes: header.size, appended, ack: Some(ack) };
        owned.expect(is_buffered, partition.changed_until, key, epoch, Change::Batch { waiter, is_leader_enough });
        self.offer(key, partition);
    }

    #[cold]
    fn refuse(&self, partition: &mut Partition, batch: &Batch, ack: Ack, error: PartitionError, now_ms: i64) {
        partition.replica.history.producers.await_retry(batch.header(), now_ms);
        self.acknowledge(ack, Err(error));
    }

    /// Where the partition is stored. It enters its store now if it has not yet.
    #[inline]
    pub(super) fn stored(&self, key: PartitionKey, partition: &mut Partition) -> (usize, ReplicaId) {
        let store = partition.store;
        *partition.stored.get_or_insert_with(|| (store, self.stores[store].store.create_replica(key, partition.copy)))
    }
}

/// A producer's first batch may be stuck on its way to the former leader while the next is sent here. Any other stranger
/// may start at any sequence, as in Kafka, so this only makes it wait.
#[inline]
fn may_overtake_first_batch(partition: &Partition, header: &Header) -> bool {
    matches!(&partition.role, Role::Leader(leader) if leader.is_clean_successor())
        && partition.replica.history.producers.lacks_first_batch(header)
        && partition.role_since.elapsed() < FIRST_BATCH_WAIT
}
