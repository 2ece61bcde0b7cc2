//! The chunks that frames are built in and written from. They stay as the cache, oldest out first.
//! - A chunk leaves only when all its frames are written.
//! - A chunk that a reply still refers to when it leaves counts against the limit until it is let go.

use super::format::{EntryNumber, Position};
use crate::runtime::{self, BLOCK, Instant, chunk_buffer, reclaim_chunk};
use bytes::{Bytes, BytesMut};
use std::{collections::VecDeque, time::Duration};

const CHUNK_BYTES_MAX: usize = 4 << 20;

/// A chunk that fills this fast is followed by one on huge pages. Under a lighter load they save little, and clearing
/// them tripled the p99 at 2,000 writes a second.
const HEAVY_FILL_TIME: Duration = Duration::from_millis(50);

pub(super) struct Cache {
    total_bytes: usize,
    /// What is left of the total for chunks.
    bytes_max: usize,
    chunk_bytes: usize,
    /// Of all chunks: full, pinned and in use.
    bytes: usize,
    /// In the log's order.
    frames: VecDeque<(Position, Bytes)>,
    full: VecDeque<Chunk>,
    pinned: Vec<Chunk>,
    /// The chunk that is being filled, and since when.
    current: Chunk,
    current_since: Instant,
}

#[derive(Default)]
struct Chunk {
    /// The unused end, through which the whole is reclaimed.
    rest: BytesMut,
    capacity: usize,
    is_huge: bool,
    frames: usize,
    end: EntryNumber,
}

impl Cache {
    pub fn new(bytes_max: usize) -> Self {
        let chunk_bytes = (bytes_max / 16).clamp(4 * BLOCK, CHUNK_BYTES_MAX).next_power_of_two();
        let (frames, full, pinned, current, current_since) = Default::default();
        Self { total_bytes: bytes_max, bytes_max, chunk_bytes, bytes: 0, frames, full, pinned, current, current_since }
    }

    /// Leaves this much of the total to others. The chunks give way as the next ones are needed.
    pub fn set_aside(&mut self, bytes: usize) {
        self.bytes_max = self.total_bytes.saturating_sub(bytes);
    }

    pub fn insert(&mut self, at: Position, frame: Bytes) {
        self.frames.push_back((at, frame));
        self.current.frames += 1;
    }

    pub fn start(&self) -> Option<Position> {
        self.frames.front().map(|(start, _)| *start)
    }

    /// The frame that holds `at`, and where in it that is.
    #[inline]
    pub fn find(&self, at: Position) -> Option<(&Bytes, usize)> {
        // Most reads are of the last few frames, so gallop back from the end.
        let (mut low, mut high, mut step) = (self.frames.len(), self.frames.len(), 1);
        while low > 0 && self.frames.get(low).is_none_or(|(start, _)| *start > at) {
            (high, low, step) = (low, low.saturating_sub(step), 2 * step);
        }
        while high - low > 1 {
            let middle = (low + high) / 2;
            if self.frames[middle].0 <= at { low = middle } else { high = middle }
        }
        let (start, frame) = self.frames.get(low).filter(|(start, _)| start.extent == at.extent)?;
        let within = at.offset.checked_sub(start.offset)? as usize;
        (within < frame.len()).then_some((frame, within))
    }

    /// Whether replies should copy, because slow sockets already hold a quarter of the cache.
    pub fn is_pinned(&self) -> bool {
        self.pinned.len() * self.chunk_bytes > self.bytes_max / 4
    }

    /// Takes back the chunk in use, whose entries lie below `end`, for one with room for a frame of `frame_bytes`.
    pub fn exchange(&mut self, rest: BytesMut, end: EntryNumber, written: EntryNumber, frame_bytes: usize) -> BytesMut {
        let capacity = frame_bytes.max(self.chunk_bytes);
        let used = std::mem::take(&mut self.current);
        let is_heavy =
            used.capacity > 0 && std::mem::replace(&mut self.current_since, runtime::now()).elapsed() < HEAVY_FILL_TIME;
        if used.capacity > 0 {
            self.full.push_back(Chunk { rest, end, ..used });
        }
        let mut reused = None;
        let mut pinned = std::mem::take(&mut self.pinned).into_iter();
        while let Some(mut chunk) = pinned.next().or_else(|| self.evict(capacity, reused.is_some(), written)) {
            if !reclaim_chunk(&mut chunk.rest, chunk.capacity) {
                self.pinned.push(chunk);
            } else if chunk.capacity == capacity && (chunk.is_huge || !is_heavy) && reused.is_none() {
                reused = Some((chunk.rest, chunk.is_huge));
            } else {
                self.bytes -= chunk.capacity;
            }
        }
        let (buffer, is_huge) = reused.unwrap_or_else(|| {
            self.bytes += capacity;
            (chunk_buffer(capacity, is_heavy), is_heavy)
        });
        self.current = Chunk { capacity, is_huge, ..Chunk::default() };
        buffer
    }

    fn evict(&mut self, capacity: usize, found: bool, written: EntryNumber) -> Option<Chunk> {
        let over = self.bytes + if found { 0 } else { capacity } > self.bytes_max;
        let chunk = self.full.pop_front_if(|chunk| over && chunk.end <= written)?;
        self.frames.drain(..chunk.frames);
        Some(chunk)
    }
}
