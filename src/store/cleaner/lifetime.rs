//! What a replica's retention means for the cleaner: which runs belong together, and which may become one.

use crate::{
    runtime::millis,
    store::{
        format::Summary,
        index::{RUN_BATCHES_MAX, ReplicaIndex},
    },
};
use std::time::Duration;

/// Retention deletes whole runs, so merging makes none that covers more than this part of it.
const RUN_DIVISOR: u32 = 8;
/// Runs that expire within this factor of each other share extents.
const CLASS_FACTOR: i64 = 4;
const FIRST_CLASS_MS: i64 = 16_000;

/// How long a replica's batches stay. By default, for ever.
#[derive(Clone, Copy, Debug, Default)]
pub struct Lifetime {
    pub time: Option<Duration>,
    pub bytes: Option<u64>,
    pub is_compacted: bool,
}

/// A replica's lifetime, as it looks now.
pub(super) struct Outlook {
    lifetime: Lifetime,
    now_ms: i64,
    /// How old a batch will be when the limit on size removes it, at the replica's rate so far.
    age_by_size_ms: Option<i64>,
}

impl Outlook {
    pub fn new(lifetime: Lifetime, index: &ReplicaIndex, now_ms: i64) -> Self {
        let age_by_size_ms = lifetime.bytes.zip(index.runs.front()).map(|(limit, oldest)| {
            let age_ms = (now_ms - oldest.summary.first_written_ms()).max(1000);
            (age_ms as f64 * limit as f64 / index.retained_bytes().max(1) as f64) as i64
        });
        Self { lifetime, now_ms, age_by_size_ms }
    }

    pub fn remaining_ms(&self, run: &Summary) -> i64 {
        let time_ms = if run.max_timestamp < 0 { run.written_ms } else { run.max_timestamp };
        let by_time = self.lifetime.time.map(|time| time_ms.saturating_add(millis(time)));
        let by_size = self.age_by_size_ms.map(|age_ms| run.written_ms.saturating_add(age_ms));
        by_time.into_iter().chain(by_size).min().map_or(i64::MAX, |end_ms| end_ms.saturating_sub(self.now_ms))
    }

    /// Compaction frees its batches at times of its own.
    pub fn class(&self, run: &Summary) -> u32 {
        let periods = (self.remaining_ms(run) / FIRST_CLASS_MS).max(1);
        if self.lifetime.is_compacted { u32::MAX } else { periods.ilog(CLASS_FACTOR) }
    }
}

/// Follows a replica's runs in order, and says which of them join the one before.
#[derive(Default)]
pub(super) struct Merger {
    /// Of those joined so far.
    first_written_ms: Option<i64>,
    bytes: u64,
    batches: usize,
}

impl Merger {
    pub fn joins(&mut self, lifetime: &Lifetime, run: &Summary) -> bool {
        let (bytes, batches) = (self.bytes + u64::from(run.batch_bytes), self.batches + run.batch_count());
        let is_brief =
            |first_ms| lifetime.time.is_none_or(|time| run.written_ms - first_ms <= millis(time / RUN_DIVISOR));
        let joins = self.first_written_ms.is_some_and(is_brief)
            && lifetime.bytes.is_none_or(|limit| bytes <= limit / u64::from(RUN_DIVISOR))
            && batches <= RUN_BATCHES_MAX;
        if joins {
            (self.bytes, self.batches) = (bytes, batches);
        } else {
            let first_written_ms = Some(run.first_written_ms());
            *self = Self { first_written_ms, bytes: run.batch_bytes.into(), batches: run.batch_count() };
        }
        joins
    }
}
