//! Whether a log is due for compaction, from the sizes and times of its stretches.

use crate::{config::CompactionConfig, types::Offset};
use std::ops::Range;

pub struct Survey {
    config: CompactionConfig,
    now_ms: i64,
    /// What is committed and not compacted yet.
    dirty: Range<Offset>,
    clean_bytes: u64,
    /// The dirty records were written after this.
    dirty_since_ms: i64,
    /// The first of the dirty stretches, as far as the minimum lag allows.
    ripe_end: Offset,
    ripe_bytes: u64,
    /// When the next becomes ripe.
    ripens_at_ms: Option<i64>,
}

/// The batches that are still in the store's current extent, which is to them what the active segment is in Kafka.
#[derive(Clone, Copy)]
pub struct Unsealed {
    pub bytes: u64,
    /// Of the first batch. Negative if it has none.
    pub timestamp: i64,
    /// When that batch came, by the broker's clock.
    pub since_ms: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Due {
    /// With the keys up to `end`, whose batches have about `bytes`.
    Now { end: Offset, bytes: u64 },
    /// Unless new records or a seal make it sooner.
    At(i64),
}

impl Survey {
    pub const NEVER: i64 = i64::MAX;

    pub fn new(config: CompactionConfig, dirty: Range<Offset>, now_ms: i64) -> Self {
        let (clean_bytes, dirty_since_ms, ripe_bytes, ripens_at_ms) = Default::default();
        Self { config, now_ms, ripe_end: dirty.start, dirty, clean_bytes, dirty_since_ms, ripe_bytes, ripens_at_ms }
    }

    /// The sealed stretches come in order. One that is partly dirty counts as dirty.
    pub fn add(&mut self, offsets: Range<Offset>, bytes: u64, max_timestamp: i64, written_ms: i64) {
        let newest_ms = if max_timestamp < 0 { written_ms } else { max_timestamp };
        if offsets.end <= self.dirty.start {
            self.clean_bytes += bytes;
            self.dirty_since_ms = newest_ms.min(written_ms);
            return;
        }
        self.dirty_since_ms = self.dirty_since_ms.min(newest_ms);
        if self.ripens_at_ms.is_some() || offsets.start.max(self.dirty.start) >= self.dirty.end {
            return;
        }
        match self.ripe_at_ms(newest_ms) {
            at_ms if at_ms > self.now_ms => self.ripens_at_ms = Some(at_ms),
            _ => (self.ripe_end, self.ripe_bytes) = (offsets.end.min(self.dirty.end), self.ripe_bytes + bytes),
        }
    }

    /// `horizon_ms` is when the tombstones that the last compaction kept may go.
    pub fn due(&self, horizon_ms: Option<i64>) -> Due {
        let forced_ms = match self.ripe_end > self.dirty.start {
            true if self.is_dirty_enough(self.ripe_bytes) => self.now_ms,
            true => self.dirty_since_ms.saturating_add(self.config.lag_max_ms),
            false => Self::NEVER,
        };
        match forced_ms.min(horizon_ms.unwrap_or(Self::NEVER)) {
            at_ms if at_ms <= self.now_ms => Due::Now { end: self.ripe_end, bytes: self.ripe_bytes },
            at_ms => Due::At(at_ms.min(self.ripens_at_ms.unwrap_or(Self::NEVER))),
        }
    }

    /// When the current extent should end. That wastes the rest of it, so a segment's limits call for it only if a
    /// compaction would follow.
    pub fn seal_at_ms(&self, Unsealed { bytes, timestamp, since_ms }: Unsealed) -> i64 {
        let CompactionConfig { lag_min_ms, lag_max_ms, segment_bytes, segment_ms, .. } = self.config;
        let first_ms = if timestamp < 0 { since_ms } else { timestamp };
        // The last record before the seal has to wait out the minimum lag too.
        let for_lag_ms = match lag_max_ms {
            Self::NEVER => Self::NEVER,
            _ => first_ms.min(since_ms).saturating_add((lag_max_ms - lag_min_ms).max(0)),
        };
        let full_at_ms = if bytes >= segment_bytes { self.now_ms } else { since_ms.saturating_add(segment_ms) };
        let is_worth_it = self.ripens_at_ms.is_none() && self.is_dirty_enough(self.ripe_bytes + bytes);
        for_lag_ms.min(if is_worth_it { full_at_ms.max(self.ripe_at_ms(first_ms)) } else { Self::NEVER })
    }

    /// With no minimum lag, a timestamp in the future holds nothing up.
    fn ripe_at_ms(&self, timestamp: i64) -> i64 {
        if self.config.lag_min_ms == 0 { 0 } else { timestamp.saturating_add(self.config.lag_min_ms) }
    }

    fn is_dirty_enough(&self, bytes: u64) -> bool {
        bytes as f64 > self.config.dirty_ratio_min * (bytes + self.clean_bytes) as f64
    }
}
