//! Reads that memory can answer: from the chunks that were written.

use super::{
    Store,
    format::{ExtentId, Located, Position, ReplicaId},
    index::ReplicaIndex,
    state::State,
};
use crate::types::Offset;
use bytes::Bytes;
use std::ops::Range;

#[derive(Clone, Copy)]
pub struct Limit {
    pub bytes: usize,
    /// The first batch is returned whatever its size.
    pub at_least_one: bool,
}

impl Limit {
    /// Whether a batch of `size` may follow `taken` bytes.
    pub(super) fn admits(&self, taken: usize, size: usize) -> bool {
        taken + size <= self.bytes || (taken == 0 && self.at_least_one)
    }
}

pub enum Cached {
    /// No bytes were added if the first batch exceeds the limit. `is_all` if they reach the end that was asked for.
    Hit { bytes: usize, is_all: bool },
    /// The disk must be read.
    Miss { about_bytes: usize },
    /// The first batch is in the open frame. It can be read after [`Store::frame_closed`].
    Unwritten,
}

impl Store {
    /// Adds the whole batches of `offsets` to `out`, from the one that holds its start. It stops at the open frame.
    pub fn read_cached(
        &self,
        replica: ReplicaId,
        offsets: Range<Offset>,
        limit: Limit,
        out: &mut Vec<Bytes>,
    ) -> Cached {
        let state = self.state.borrow();
        let index = &state.replicas[&replica];
        if let Some(hit) = state.read_chunks(index, &offsets, limit, out) {
            return hit;
        }
        let mut bytes = 0;
        let runs = index.runs_from(offsets.start).map(|run| run.summary.batch_bytes);
        for size in runs.chain(index.unlisted_from(offsets.start).iter().map(|at| at.batch.payload.bytes)) {
            bytes += size as usize;
            if bytes >= limit.bytes {
                break;
            }
        }
        Cached::Miss { about_bytes: bytes.min(limit.bytes) }
    }

    /// Whether the batch at `offset` is surely not in the chunks. It is cheaper than a read, and may miss the last run.
    pub fn is_cold(&self, replica: ReplicaId, offset: Offset) -> bool {
        let state = self.state.borrow();
        state.next_run(replica, &(offset..Offset(i64::MAX))).is_some_and(|at| at < state.chunks_start())
    }

    /// Whether batches from this store should be copied into replies, not referred to.
    pub fn is_pinned(&self) -> bool {
        self.state.borrow().log.cache.is_pinned()
    }
}

impl State {
    /// What lies below this can only be read from the disk, and is all written.
    pub fn chunks_start(&self) -> Position {
        self.log.cache.start().unwrap_or(self.log.written_to())
    }

    /// `None` if the first batch is not in the chunks.
    #[inline]
    pub fn read_chunks(
        &self,
        index: &ReplicaIndex,
        offsets: &Range<Offset>,
        limit: Limit,
        out: &mut Vec<Bytes>,
    ) -> Option<Cached> {
        // The owner hears of a new log start a turn after the index, whose first batch would then be a later one.
        if offsets.start < index.log_start {
            return None;
        }
        let (mut taken, mut end, mut is_open) = (0, offsets.start, false);
        // False once the read is over.
        let mut take = |extent: ExtentId, Located { batch, offset }: Located| {
            let size = batch.payload.bytes as usize;
            if batch.base_offset >= offsets.end || !limit.admits(taken, size) {
                return Some(false);
            }
            let position = Position { extent, offset };
            is_open = self.log.is_in_open_frame(position);
            if is_open {
                return Some(false);
            }
            let (frame, at) = self.log.cache.find(position)?;
            out.push(frame.slice(at..at + size));
            (taken, end) = (taken + size, batch.end());
            Some(true)
        };
        let mut walk = || {
            for run in index.runs_from(offsets.start) {
                let list = self.log.in_memory(run.summary.position(), run.summary.list.bytes as usize)?;
                for located in run.summary.batches_from(list, offsets.start) {
                    if !take(run.summary.extent, located)? {
                        return Some(());
                    }
                }
            }
            for located in index.unlisted_from(offsets.start) {
                if !take(self.current.id, *located)? {
                    break;
                }
            }
            Some(())
        };
        let finished = walk().is_some();
        if is_open && taken == 0 {
            return Some(Cached::Unwritten);
        }
        (finished || taken > 0).then_some(Cached::Hit { bytes: taken, is_all: end >= offsets.end })
    }
}
