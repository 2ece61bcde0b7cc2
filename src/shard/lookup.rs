//! Questions to one of this shard's partitions: its marks, its records, and offsets by time or epoch.

use super::{Marks, PartitionError, Seek, Shard, partition::Partition, stores::OwnedStore};
use crate::{
    batch,
    store::{Limit, ReadError, ReplicaId, Store},
    types::{LeaderEpoch, Offset, PartitionKey},
};
use bytes::Bytes;
use std::rc::Rc;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FoundTime {
    pub offset: Offset,
    pub timestamp: i64,
    pub leader_epoch: Option<LeaderEpoch>,
}

type Stored<'a> = (&'a OwnedStore, ReplicaId);

impl Shard {
    /// `current_epoch` is the leader epoch that the client believes in, if it names one.
    pub fn marks(&self, key: PartitionKey, current_epoch: Option<LeaderEpoch>) -> Result<Marks, PartitionError> {
        self.with_partition(key, |partition| partition.marks(current_epoch))
    }

    /// The epoch that wrote `offset`.
    pub fn epoch_at(&self, key: PartitionKey, offset: Offset) -> Result<Option<LeaderEpoch>, PartitionError> {
        self.with_partition(key, |partition| Ok(partition.replica.history.epochs.epoch_at(offset)))
    }

    /// No tombstone from this offset on has been dropped.
    pub fn purged(&self, key: PartitionKey) -> Result<Offset, PartitionError> {
        self.with_partition(key, |partition| Ok(partition.replica.history.compaction.purged()))
    }

    /// The greatest epoch not above `epoch` (or `epoch` itself, if all are above it), and its end.
    /// `None` for an epoch that is yet to come.
    pub fn epoch_end(
        &self,
        key: PartitionKey,
        current_epoch: Option<LeaderEpoch>,
        epoch: LeaderEpoch,
    ) -> Result<Option<(LeaderEpoch, Offset)>, PartitionError> {
        self.with_partition(key, |partition| {
            let (current, replica) = (partition.marks(current_epoch)?.leader_epoch, &partition.replica);
            let (known, end) = replica.history.epochs.end_of(epoch, replica.log_end());
            let known = known.filter(|_| epoch < current).unwrap_or(epoch);
            Ok((epoch <= current).then_some((known, end.max(replica.log_start()))))
        })
    }

    /// Whole committed batches from the first that ends after `from`: at least one, unless `from` is the end or is being
    /// deleted.
    pub async fn read(&self, key: PartitionKey, from: Offset, bytes_max: usize) -> Result<Vec<Bytes>, PartitionError> {
        let limit = Limit { bytes: bytes_max, at_least_one: true };
        let locate = || {
            self.with_partition(key, |partition| {
                let Marks { log_start, high_watermark, .. } = partition.marks(None)?;
                let stored = self.store_of(partition).filter(|_| from >= partition.replica.log_start());
                let in_range = (log_start..=high_watermark).contains(&from);
                if in_range { Ok((from..high_watermark, stored)) } else { Err(partition.out_of_range()) }
            })
        };
        let (offsets, stored) = locate()?;
        let Some((owned, replica)) = stored.filter(|_| !offsets.is_empty()) else { return Ok(Vec::new()) };
        let read = owned.while_online(owned.store.read(replica, offsets, limit)).await;
        let batches = read.ok_or(PartitionError::Offline)?.map_err(|error| self.report(key, error))?;
        // The store gives nothing if the offset is deleted while it reads.
        if batches.is_empty() { locate().map(|_| batches) } else { Ok(batches) }
    }

    /// Searches the committed records.
    pub async fn find_time(&self, key: PartitionKey, seek: Seek) -> Result<Option<FoundTime>, PartitionError> {
        loop {
            let (marks, Some((owned, replica))) = self.locate(key)? else { return Ok(None) };
            let found = owned.while_online(self.search(key, marks, &owned.store, replica, seek)).await;
            let found = found.ok_or(PartitionError::Offline)?;
            // A search stops short if the log start or a truncation overtakes it.
            let (now, _) = self.locate(key)?;
            if now.leader_epoch == marks.leader_epoch
                && (now.log_start == marks.log_start || matches!(found, Ok(Some(_))))
            {
                return found;
            }
        }
    }

    async fn search(
        &self,
        key: PartitionKey,
        marks: Marks,
        store: &Rc<Store>,
        replica: ReplicaId,
        seek: Seek,
    ) -> Result<Option<FoundTime>, PartitionError> {
        let report = |error| self.report(key, error);
        let mut offsets = marks.log_start..marks.high_watermark;
        // The log may start inside a batch, whose greatest timestamp then says nothing about the records that are left.
        let mut first = None;
        if offsets.start > Offset(0) && !offsets.is_empty() {
            (first, offsets.start) = self.search_batch(key, offsets.start, seek).await?;
        }
        let time_ms = match seek {
            Seek::AtOrAfter(_) if first.is_some() => return Ok(first),
            Seek::AtOrAfter(time_ms) => time_ms,
            Seek::Greatest => match store.greatest_time(replica, offsets.clone()).await.map_err(report)? {
                Some(greatest) if first.is_none_or(|first| greatest > first.timestamp) => greatest,
                _ => return Ok(first),
            },
        };
        // A batch that compaction has emptied, or thins meanwhile, may not have what its index entry promised.
        while let Some(offset) = store.find_time(replica, offsets.clone(), time_ms).await.map_err(report)? {
            let (found, end) = self.search_batch(key, offset, seek).await?;
            if found.is_some() {
                return Ok(found);
            }
            offsets.start = end;
        }
        Ok(first)
    }

    /// Searches the batch that holds `from`, from there. Also returns the batch's end.
    async fn search_batch(
        &self,
        key: PartitionKey,
        from: Offset,
        seek: Seek,
    ) -> Result<(Option<FoundTime>, Offset), PartitionError> {
        let bytes = self.read(key, from, 0).await?.into_iter().next().ok_or(PartitionError::NotLeader)?;
        let header = batch::Header::parse(&bytes).ok_or(PartitionError::Damaged)?;
        let found = batch::find_time(&bytes, seek, from).await.map_err(|_| PartitionError::Damaged)?;
        let leader_epoch = Some(header.leader_epoch);
        Ok((
            found.map(|found| FoundTime { offset: found.offset, timestamp: found.timestamp, leader_epoch }),
            header.end(),
        ))
    }

    /// Here the log start is where the records begin, committed or not.
    fn locate(&self, key: PartitionKey) -> Result<(Marks, Option<Stored<'_>>), PartitionError> {
        self.with_partition(key, |partition| {
            Ok((Marks { log_start: partition.replica.log_start(), ..partition.marks(None)? }, self.store_of(partition)))
        })
    }

    fn store_of(&self, partition: &Partition) -> Option<Stored<'_>> {
        partition.stored.map(|(store, replica)| (&self.stores[store], replica))
    }

    fn with_partition<T>(
        &self,
        key: PartitionKey,
        ask: impl FnOnce(&Partition) -> Result<T, PartitionError>,
    ) -> Result<T, PartitionError> {
        ask(self.partitions.borrow().get(&key).ok_or(PartitionError::NotLeader)?)
    }

    /// What a reader is told of a failed read.
    pub(super) fn report(&self, key: PartitionKey, error: ReadError) -> PartitionError {
        self.log_failed_read(key, &error);
        match error {
            ReadError::Damaged { offset, .. } => self.damage_error(key, offset),
            ReadError::Disk(_) => PartitionError::Unreadable,
        }
    }

    /// At most once a second, since readers retry at once. The repairer logs damage.
    pub(super) fn log_failed_read(&self, key: PartitionKey, error: &ReadError) {
        if matches!(error, ReadError::Disk(_)) && self.read_errors.allows() {
            let view = self.view.borrow();
            let topic = view.image.topic(&key.topic).map_or("a deleted topic", |topic| &topic.name);
            tracing::error!("cannot read partition {} of {topic}: {error}", key.index);
        }
    }
}
