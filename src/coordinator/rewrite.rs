//! Keeps a partition's log short, by appending its live state again and deleting what came before. A long log
//! lengthens the load, and one old batch keeps a whole extent from being recycled.
//!
//! | A crash                  | leaves                                                                      |
//! |--------------------------|-----------------------------------------------------------------------------|
//! | while the copies go out  | the whole log, and some records that repeat the latest value of their key   |
//! | before the deletion      | the whole log, and all of them                                              |
//! | after it                 | a record for every live key: its copy, or one that was written meanwhile    |
//!
//! A failover is like a crash: the deletion comes only once the copies are committed, so every candidate has them.
//!
//! Requests go on meanwhile. A slice is read and appended in one step, so a copy never overtakes a newer value.

use super::{CoordinatorError, partition::Partition};
use crate::{
    group::Cursor,
    metadata::OFFSETS_TOPIC,
    runtime::{self, Instant, sync::Signal},
    shard::PartitionError,
};
use std::{cell::Cell, time::Duration};

/// A log that has had writes is rewritten when its oldest batch is this old,
const AGE_MAX: Duration = Duration::from_secs(600);
/// or when it is larger than this and than `GROWTH_MAX` times the live state.
const LOG_BYTES_MIN: u64 = 1 << 20;
const GROWTH_MAX: u64 = 2;
const SLICE_BYTES: usize = 128 << 10;
const RETRY_DELAY: Duration = Duration::from_secs(30);

pub(super) struct Rewrites {
    /// Off if the log holds records that the live state would not repeat.
    enabled: bool,
    /// When the oldest batch becomes too old.
    stale_at: Cell<Option<Instant>>,
    log_bytes: Cell<u64>,
    /// Something has been written since the last rewrite began.
    written: Cell<bool>,
    running: Cell<bool>,
    due: Signal,
}

/// What a load found in the log.
#[derive(Default)]
pub(super) struct History {
    pub bytes: u64,
    pub records: usize,
    pub unknown_records: usize,
    pub oldest_ms: Option<i64>,
}

#[derive(Debug, thiserror::Error)]
enum RewriteError {
    #[error(transparent)]
    Partition(#[from] PartitionError),
    #[error(transparent)]
    Commit(#[from] CoordinatorError),
}

impl Rewrites {
    pub fn new(history: &History, live_records: usize) -> Self {
        let age = |ms| Duration::from_millis(runtime::wall_clock_ms().saturating_sub(ms).try_into().unwrap_or(0));
        Self {
            enabled: history.unknown_records == 0,
            stale_at: Cell::new(history.oldest_ms.map(|ms| runtime::now() + AGE_MAX.saturating_sub(age(ms)))),
            log_bytes: Cell::new(history.bytes),
            written: Cell::new(history.records > live_records),
            running: Cell::new(false),
            due: Signal::default(),
        }
    }

    /// When the log's age calls for a rewrite.
    pub fn deadline(&self) -> Option<Instant> {
        let waiting = self.enabled && self.written.get() && !self.running.get();
        self.stale_at.get().filter(|_| waiting)
    }

    /// Follows each step of the machine, those of the timer too, and starts a rewrite if one is due.
    pub fn observe(&self, written_bytes: u64, live_bytes: usize) {
        let now = runtime::now();
        if written_bytes > 0 {
            self.written.set(true);
            self.log_bytes.update(|bytes| bytes + written_bytes);
            self.stale_at.update(|time| time.or(Some(now + AGE_MAX)));
        }
        let bloated = self.log_bytes.get() > LOG_BYTES_MIN.max(GROWTH_MAX * live_bytes as u64);
        if self.deadline().is_some_and(|deadline| bloated || deadline <= now) {
            self.running.set(true);
            self.due.raise();
        }
    }

    /// Waits until a rewrite is due, and does it.
    pub async fn run_next(&self, partition: &Partition) {
        self.due.raised().await;
        while let Err(error) = self.rewrite(partition).await {
            // Missing replicas are reported where they are lost, not once more for each of these partitions.
            if !matches!(error, RewriteError::Commit(CoordinatorError::TooFewReplicas)) {
                tracing::warn!("cannot shorten {OFFSETS_TOPIC}-{}: {error}", partition.journal.key.index);
            }
            runtime::sleep(RETRY_DELAY).await;
        }
        self.running.set(false);
    }

    async fn rewrite(&self, partition: &Partition) -> Result<(), RewriteError> {
        let journal = &partition.journal;
        // Every copy lands at or after the high watermark, and the machine has seen all that is before it.
        let start = journal.marks()?.high_watermark;
        let (began, old_bytes) = (runtime::now(), self.log_bytes.get());
        self.written.set(false);
        let mut cursor = Cursor::default();
        loop {
            journal.check_replicas()?;
            let records = partition.groups().live_records(&mut cursor, SLICE_BYTES);
            let bytes = journal.append(&records);
            self.log_bytes.update(|log_bytes| log_bytes + bytes);
            journal.committed().await?;
            if records.is_empty() {
                break;
            }
        }
        journal.shard.delete_records(journal.key, Some(start)).await?;
        self.log_bytes.update(|bytes| bytes - old_bytes);
        self.stale_at.set((self.log_bytes.get() > 0).then_some(began + AGE_MAX));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether a rewrite starts after a load that found 10 live records in this log, and one step that wrote so much.
    fn starts(history: History, age: Duration, written_bytes: u64, live_bytes: usize) -> bool {
        let oldest_ms = Some(runtime::wall_clock_ms() - age.as_millis() as i64);
        let rewrites = Rewrites::new(&History { oldest_ms, ..history }, 10);
        rewrites.observe(written_bytes, live_bytes);
        rewrites.running.get()
    }

    #[test]
    fn only_a_log_that_has_had_writes_and_is_old_or_bloated_is_rewritten() {
        let test = async {
            let log = |records, unknown_records| History { bytes: 1000, records, unknown_records, oldest_ms: None };
            let (young, old) = (AGE_MAX / 2, AGE_MAX * 2);
            assert!(!starts(log(10, 0), old, 0, 1000), "an idle log is left alone");
            assert!(starts(log(10, 0), old, 1, 1000));
            assert!(starts(log(11, 0), old, 0, 1000), "the writes came before the load");
            assert!(!starts(log(11, 0), young, 1, 100));
            assert!(starts(log(10, 0), young, LOG_BYTES_MIN, 1000));
            assert!(!starts(log(10, 0), young, LOG_BYTES_MIN, 1 << 20), "the log is large, but so is the state");
            assert!(!starts(log(11, 1), old, LOG_BYTES_MIN, 1000), "unknown records would be lost");
        };
        runtime::block_on(test).unwrap();
    }
}
