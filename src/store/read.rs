//! Reads that memory can answer: from the chunks that were written, or from windows that were read ahead.

use super::{
    Store,
    format::{ExtentId, Located, Position, ReplicaId},
    index::ReplicaIndex,
    state::State,
    windows::Window,
};
use crate::{batch, types::Offset};
use bytes::Bytes;
use std::{ops::Range, rc::Rc};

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
        self: &Rc<Self>,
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
        let window = self.windows.borrow().window(replica, offsets.start).cloned();
        let Some(window) = window else {
            let mut bytes = 0;
            let runs = index.runs_from(offsets.start).map(|run| run.summary.batch_bytes);
            for size in runs.chain(index.unlisted_from(offsets.start).iter().map(|at| at.batch.payload.bytes)) {
                bytes += size as usize;
                if bytes >= limit.bytes {
                    break;
                }
            }
            return Cached::Miss { about_bytes: bytes.min(limit.bytes) };
        };
        drop(state);
        Cached::Hit { bytes: self.serve(replica, &window, offsets, limit, out), is_all: false }
    }

    /// Whether batches from this store should be copied into replies, not referred to.
    pub fn is_pinned(&self) -> bool {
        self.state.borrow().log.cache.is_pinned()
    }

    pub(super) fn serve(
        self: &Rc<Self>,
        replica: ReplicaId,
        window: &Window,
        offsets: Range<Offset>,
        limit: Limit,
        out: &mut Vec<Bytes>,
    ) -> usize {
        let (mut skipped, mut taken) = (0, 0);
        for (header, _) in batch::split(&window.bytes) {
            if header.end() <= offsets.start {
                skipped += header.size;
            } else if header.base_offset < offsets.end && limit.admits(taken, header.size) {
                taken += header.size;
            } else {
                break;
            }
        }
        if taken == 0 {
            return 0;
        }
        let served = window.bytes.slice(skipped..skipped + taken);
        // A slice would keep the whole window alive, uncounted, for as long as a socket is slow.
        out.push(if taken < window.bytes.len() / 2 { Bytes::copy_from_slice(&served) } else { served });
        if skipped + taken == window.bytes.len() {
            self.windows.borrow_mut().consumed(replica, window.end);
            self.read_ahead(replica, window.end..offsets.end, limit.bytes);
        }
        taken
    }
}

impl State {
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
