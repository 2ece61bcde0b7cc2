//! One compaction of one replica: it reads the dirty keys, and then filters the log from its start.

use super::Compactor;
use crate::{
    batch::{self, BatchError, Header},
    compaction::{Fate, Filter, KeyMap, Terms},
    runtime,
    shard::partition::{Partition, Role},
    store::{Limit, Pass, ReadError, ReplicaId, Revision, RewriteError, Stored},
    types::{Offset, PartitionKey},
};
use bytes::Bytes;
use std::ops::Range;

const READ_BYTES_MAX: usize = 1 << 20;

/// A partition that is due, with the end and about the size of the records whose keys count.
#[derive(Clone, Copy)]
pub(super) struct Order {
    pub key: PartitionKey,
    pub end: Offset,
    pub bytes: u64,
}

/// An order, and the replica as it was when the work began.
#[derive(Clone, Copy)]
pub(super) struct Job {
    pub order: Order,
    pub id: ReplicaId,
    pub log_start: Offset,
    dirty_start: Offset,
    revision: u32,
    terms: Terms,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum JobError {
    #[error("it has changed meanwhile")]
    Overtaken,
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error(transparent)]
    Rewrite(#[from] RewriteError),
    #[error("offset {0} is damaged")]
    Damaged(Offset),
    #[error("at offset {0}, {1}")]
    Batch(Offset, BatchError),
    #[error("a pass got no further than offset {0}")]
    Stuck(Offset),
}

pub(super) fn may_compact(partition: &Partition) -> bool {
    !partition.is_compaction_held && !partition.is_offline
}

pub(super) fn dirty_start(partition: &Partition) -> Offset {
    partition.replica.history.compaction.cleaned().max(partition.replica.log_start())
}

pub(super) fn purgeable_end(partition: &Partition) -> Offset {
    let cleaned = partition.replica.history.compaction.cleaned();
    let awaited = if let Role::Leader(leader) = &partition.role { leader.awaited_from() } else { None };
    awaited.map_or(cleaned, |awaited| awaited.min(cleaned))
}

impl Job {
    /// Whether what it has read still holds.
    pub fn fits(&self, store: usize, partition: &Partition) -> bool {
        partition.stored == Some((store, self.id)) && partition.replica.history.compaction.revision() == self.revision
    }
}

impl Compactor<'_> {
    pub(super) fn begin(&self, order: Order) -> Result<Job, JobError> {
        let partitions = self.shard.partitions.borrow();
        let begin = || {
            let (partition, config) = (partitions.get(&order.key)?, self.shard.compaction_config(order.key)?);
            let (_, id) = partition.stored.filter(|(store, _)| *store == self.index && may_compact(partition))?;
            let (replica, now_ms) = (&partition.replica, runtime::wall_clock_ms());
            let delete_retention_ms = config.delete_retention_ms;
            (order.end <= replica.high_watermark().min(self.store.sealed_end(id))).then(|| Job {
                order,
                id,
                log_start: replica.log_start(),
                dirty_start: dirty_start(partition),
                revision: replica.history.compaction.revision(),
                terms: Terms { now_ms, delete_retention_ms, purgeable_end: purgeable_end(partition) },
            })
        };
        begin().ok_or(JobError::Overtaken)
    }

    pub(super) async fn read_keys(&self, job: &Job) -> Result<Filter, JobError> {
        let bytes_max = self.shard.memory.key_map_bytes() / self.shard.stores.len();
        let offsets = job.dirty_start..job.order.end.max(job.dirty_start);
        let mut map = KeyMap::new(offsets, bytes_max, runtime::random_u128());
        let limit = Limit { bytes: READ_BYTES_MAX.min(bytes_max / 8), at_least_one: true };
        while let Some(wanted) = map.wanted() {
            self.check(job)?;
            let pieces = self.store.read(job.id, wanted, limit).await?;
            if pieces.is_empty() {
                return Err(JobError::Overtaken);
            }
            for (header, batch) in pieces.iter().flat_map(|piece| batch::split(piece)) {
                if map.wanted().is_some() {
                    map.add(&header, batch).await.map_err(|error| JobError::Batch(header.base_offset, error))?;
                }
            }
        }
        Ok(Filter::new(map, job.terms))
    }

    /// Returns how far it got, and why if not for lack of room in the pass.
    pub(super) async fn rewrite(
        &self,
        pass: &mut Pass<'_>,
        job: &Job,
        offsets: Range<Offset>,
        filter: &mut Filter,
    ) -> Result<(Offset, Option<JobError>), JobError> {
        self.check(job)?;
        let mut failure = None;
        let revise = async |found: Stored<'_>| {
            let fate = match found {
                Stored::Batch(header, batch) => {
                    let fate = filter.judge(header, batch, || self.is_landmark(job, header)).await;
                    fate.map_err(|error| JobError::Batch(header.base_offset, error))
                }
                Stored::Damaged(offsets) => Err(JobError::Damaged(offsets.start)),
            };
            match fate {
                Ok(Fate::Keep) => Revision::Keep,
                Ok(Fate::Remove) => Revision::Replace(Bytes::new()),
                Ok(Fate::Replace(batch)) => Revision::Replace(batch.into()),
                Err(error) => {
                    failure = Some(error);
                    Revision::Stop
                }
            }
        };
        let reached = pass.rewrite(job.id, offsets, revise).await?;
        Ok((reached, failure))
    }

    fn is_landmark(&self, job: &Job, header: &Header) -> bool {
        self.shard.partitions.borrow().get(&job.order.key).is_some_and(|it| it.replica.history.rests_on(header))
    }

    fn check(&self, job: &Job) -> Result<(), JobError> {
        let (key, partitions) = (job.order.key, self.shard.partitions.borrow());
        let fits = partitions.get(&key).is_some_and(|it| job.fits(self.index, it) && may_compact(it));
        if fits && self.shard.compaction_config(key).is_some() { Ok(()) } else { Err(JobError::Overtaken) }
    }
}
