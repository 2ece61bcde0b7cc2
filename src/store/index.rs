//! Where one replica's batches are: a summary of each run, then the batches that no run lists yet.
//! - Batches are in order of offset, and those not yet in a run lie in the log's current extent.
//! - Runs go whole, once the log start has passed their end. A truncation may cut the last one short.
//! - Offsets may have gaps, and the runs of sealed extents may be replaced by the cleaner's.

use super::{
    extents::Lease,
    format::{Located, Payload, Position, Summary},
};
use crate::types::{Offset, PartitionKey};
use std::{
    collections::VecDeque,
    ops::{Range, RangeInclusive},
};

/// A run lists at most this many batches, which bounds both the memory for unlisted ones and the cost of a lookup.
pub(super) const RUN_BATCHES_MAX: usize = 1024;

pub(super) struct ReplicaIndex {
    pub key: PartitionKey,
    /// Tells it from another replica of the partition, while that moves between stores.
    pub copy: u32,
    pub log_start: Offset,
    pub committed: Range<Offset>,
    /// Counts truncations and restarts, so that a read can tell that one overtook it.
    pub cuts: u32,
    pub runs: VecDeque<Run>,
    /// Where the last run ended. Readers that keep up need not look at the runs at all.
    pub listed_end: Offset,
    pub unlisted: Vec<Located>,
    /// Whether the store will visit this replica when it seals the extent.
    pub awaits_seal: bool,
}

#[derive(Clone)]
pub(super) struct Run {
    pub summary: Summary,
    pub lease: Lease,
}

impl Run {
    /// Its bytes count as live in the leased extent for as long as it exists. Those of its clones do not.
    pub fn new(summary: Summary, lease: &Lease) -> Self {
        Self { summary, lease: lease.for_run(summary.stored_bytes()) }
    }
}

/// What a topic's settings allow to be deleted.
#[derive(Clone, Copy)]
pub struct Retention {
    /// Batches whose records are all older may go.
    pub before_ms: Option<i64>,
    /// The oldest batches may go, as long as this much stays.
    pub bytes: Option<u64>,
}

impl ReplicaIndex {
    pub fn new(key: PartitionKey, copy: u32) -> Self {
        Self {
            key,
            copy,
            log_start: Offset(0),
            committed: Offset(0)..Offset(0),
            cuts: 0,
            runs: VecDeque::new(),
            listed_end: Offset(0),
            unlisted: Vec::new(),
            awaits_seal: false,
        }
    }

    pub fn end(&self) -> Offset {
        self.unlisted.last().map_or(self.listed_end, |located| located.batch.end()).max(self.log_start)
    }

    /// The runs that end after `from`.
    pub fn runs_from(&self, from: Offset) -> impl Iterator<Item = &Run> {
        let none = self.listed_end <= from;
        self.runs.range(if none { self.runs.len() } else { self.runs.partition_point(|run| run.summary.end <= from) }..)
    }

    /// The unlisted batches that end after `from`.
    pub fn unlisted_from(&self, from: Offset) -> &[Located] {
        // A consumer that keeps up wants the last few, which are also the ones still in the CPU's cache.
        let near = self.unlisted.len().saturating_sub(4);
        let skip = if self.unlisted.get(near).is_some_and(|at| at.batch.base_offset <= from) { near } else { 0 };
        let rest = &self.unlisted[skip..];
        &rest[rest.partition_point(|located| located.batch.end() <= from)..]
    }

    /// Notes that the unlisted batches have been listed, in a payload at `offset` of the leased extent.
    pub fn listed(&mut self, lease: &Lease, offset: u32, list: Payload, written_ms: i64) {
        let summary = Summary::of(&self.unlisted, Position { extent: lease.id, offset }, list, written_ms);
        if self.runs.is_empty() {
            self.runs.reserve_exact(1);
        }
        self.runs.push_back(Run::new(summary, lease));
        self.listed_end = summary.end;
        self.unlisted.clear();
        self.trim(self.log_start);
    }

    /// Puts `runs` in the place of those whose ends lie in `ends`. False if that would lower the log's end.
    pub fn replace(&mut self, ends: RangeInclusive<Offset>, runs: Vec<Run>) -> bool {
        if runs.is_empty() && *ends.end() == self.listed_end && self.unlisted.is_empty() {
            return false;
        }
        let first = self.runs.partition_point(|run| run.summary.end < *ends.start());
        let after = self.runs.partition_point(|run| run.summary.end <= *ends.end());
        self.runs.drain(first..after);
        (first..).zip(runs).for_each(|(at, run)| self.runs.insert(at, run));
        self.trim(self.log_start);
        true
    }

    pub fn trim(&mut self, start: Offset) {
        self.log_start = self.log_start.max(start);
        while self.runs.pop_front_if(|run| run.summary.end <= self.log_start).is_some() {}
        self.runs.shrink_to(4 * self.runs.len());
    }

    pub fn truncate(&mut self, end: Offset) {
        self.unlisted.truncate(self.unlisted.partition_point(|located| located.batch.end() <= end));
        while self.runs.pop_back_if(|run| run.summary.base_offset >= end).is_some() {}
        if let Some(Run { summary, .. }) = self.runs.back_mut().filter(|run| run.summary.end > end) {
            (summary.end, summary.is_cut) = (end, true);
        }
        self.listed_end = self.runs.back().map_or(Offset(0), |run| run.summary.end);
        self.log_start = self.log_start.min(end);
        self.committed = self.committed.start.min(end)..self.committed.end.min(end);
        self.cuts = self.cuts.wrapping_add(1);
        self.trim(self.log_start);
    }

    pub fn restart(&mut self, start: Offset) {
        (self.runs, self.unlisted, self.log_start) = (VecDeque::new(), Vec::new(), start);
        self.truncate(start);
    }

    pub fn retained_from(&self, retention: Retention) -> Offset {
        let mut bytes_left = retention.bytes.map_or(0, |_| self.retained_bytes());
        let expired = |piece: &Piece| {
            bytes_left = bytes_left.saturating_sub(piece.bytes);
            let old = piece.time_ms.zip(retention.before_ms).is_some_and(|(time, limit)| time < limit);
            old || retention.bytes.is_some_and(|kept| bytes_left >= kept)
        };
        self.live_pieces().take_while(expired).last().map_or(self.log_start, |piece| piece.end)
    }

    pub fn retained_bytes(&self) -> u64 {
        self.live_pieces().map(|piece| piece.bytes).sum()
    }

    fn live_pieces(&self) -> impl Iterator<Item = Piece> {
        self.pieces().filter(|piece| piece.end > self.log_start)
    }

    fn pieces(&self) -> impl Iterator<Item = Piece> {
        let runs = self.runs.iter().map(|Run { summary, .. }| {
            let Summary { end, batch_bytes, max_timestamp, written_ms, is_cut, .. } = *summary;
            // What is left of a cut run may be next to nothing, and may have no timestamps.
            let time_ms = if is_cut || max_timestamp < 0 { max_timestamp.max(written_ms) } else { max_timestamp };
            Piece { end, bytes: if is_cut { 0 } else { batch_bytes.into() }, time_ms: Some(time_ms) }
        });
        runs.chain(self.unlisted.iter().map(|Located { batch, .. }| Piece {
            end: batch.end(),
            bytes: batch.payload.bytes.into(),
            time_ms: Some(batch.max_timestamp).filter(|time| *time >= 0),
        }))
    }
}

/// The unit of retention: a run, or an unlisted batch. It is no smaller and no newer than it says.
struct Piece {
    end: Offset,
    bytes: u64,
    time_ms: Option<i64>,
}
