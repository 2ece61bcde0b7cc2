//! Rebuilds a partition's groups from its committed records.
//!
//! A record that cannot be read fails the load, since skipping it would serve an older offset as the latest. A record
//! of an unknown kind belongs to a feature that this release lacks: it is skipped, and stays in the log.

use super::{journal::Journal, partition::Partition};
use crate::{
    batch::{self, BatchError},
    group::{Groups, Limits, Record, RecordError},
    metadata::OFFSETS_TOPIC,
    runtime,
    shard::{PartitionError, Shard},
    types::{LeaderEpoch, Offset, PartitionKey},
};
use std::rc::Rc;

/// All of a shard's partitions load at once.
const READ_BYTES_MAX: usize = 256 << 10;

#[derive(Debug, thiserror::Error)]
pub(super) enum LoadError {
    #[error(transparent)]
    Partition(#[from] PartitionError),
    #[error("at offset {0}: {1}")]
    Batch(Offset, BatchError),
    #[error("at offset {0}: {1}")]
    Record(Offset, RecordError),
    #[error("the log ends at offset {0}, before its high watermark")]
    CutShort(Offset),
    #[error("compaction may have dropped the tombstone of a record that was read")]
    Overtaken,
}

pub(super) async fn load(
    shard: &Rc<Shard>,
    key: PartitionKey,
    epoch: LeaderEpoch,
    limits: Limits,
) -> Result<Partition, LoadError> {
    let journal = Journal::new(shard.clone(), key, epoch, limits.record_bytes_max);
    let mut groups = Groups::new(limits);
    let (mut unknown_records, purged) = (0, shard.purged(key)?);
    // Until then the log may hold records that were acknowledged, or that will yet commit, above the high watermark.
    let mut next = shard.settled(key, epoch).await?.log_start;
    while next < journal.marks()?.high_watermark {
        let from = next;
        for bytes in shard.read(key, from, READ_BYTES_MAX).await? {
            for (header, batch) in batch::split(&bytes) {
                let records = batch::records(batch).map_err(|error| LoadError::Batch(header.base_offset, error))?;
                for record in records.iter().filter(|record| record.offset >= next) {
                    match Record::decode(record.key.unwrap_or_default(), record.value) {
                        Ok(record) => groups.replay(record),
                        Err(RecordError::UnknownKind(_)) => unknown_records += 1,
                        Err(error) => return Err(LoadError::Record(record.offset, error)),
                    }
                    runtime::pace().await;
                }
                next = next.max(header.end());
            }
        }
        if next == from {
            return Err(LoadError::CutShort(next));
        }
    }
    if shard.purged(key)? != purged {
        return Err(LoadError::Overtaken);
    }
    if unknown_records > 0 {
        tracing::warn!(
            "{OFFSETS_TOPIC}-{} has {unknown_records} records of kinds that this release does not know",
            key.index
        );
    }
    Ok(Partition::new(groups, journal))
}
