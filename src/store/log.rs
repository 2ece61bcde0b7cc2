//! The writing end of the log: gathers entries into frames. Does no I/O.

use super::{
    cache::Cache,
    format::{self, Cursor, Entry, EntryNumber, Extent, FRAME_HEADER_BYTES, FrameHeader, Position},
};
use crate::runtime::{self, BLOCK};
use bytes::{Bytes, BytesMut};
use std::collections::VecDeque;

/// A frame is closed at this size, so that the disk can start on it.
const FRAME_BYTES_MAX: usize = 1 << 20;

pub(super) struct Log {
    pub salt: u64,
    incarnation: u64,
    /// Where the open frame goes.
    cursor: Cursor,
    /// Where the first frame of this extent went.
    extent_start: Cursor,
    /// Holds the open frame: room for its header, then its payloads.
    chunk: BytesMut,
    entries: Vec<Entry>,
    table: Vec<u8>,
    pub closed: VecDeque<Frame>,
    pub cache: Cache,
    /// Whether someone waits for the open frame to be durable.
    pub wants_sync: bool,
    written: EntryNumber,
    /// Where the last frame that is written ends.
    written_to: Position,
    durable: EntryNumber,
    /// The end of the entries that say something, and how far a frame has vouched for them.
    said: EntryNumber,
    vouched: EntryNumber,
    /// Bytes of all frames since the store was opened.
    pub closed_bytes: u64,
}

/// A frame on its way to the disk.
pub(super) struct Frame {
    pub extent: Extent,
    pub offset: u32,
    pub bytes: Bytes,
    pub end: EntryNumber,
    pub padding: usize,
    pub wants_sync: bool,
    /// The extent that it names as the next, whose file must exist before it is written.
    pub next: Option<Extent>,
}

impl Log {
    /// Everything before `cursor` must be synced.
    pub fn resume(salt: u64, extent_start: Cursor, cursor: Cursor, cache_bytes: usize) -> Self {
        Self {
            salt,
            incarnation: runtime::random(),
            cursor,
            extent_start,
            chunk: BytesMut::new(),
            entries: Vec::new(),
            table: Vec::new(),
            closed: VecDeque::new(),
            cache: Cache::new(cache_bytes),
            wants_sync: false,
            written: cursor.entry,
            written_to: cursor.position(),
            durable: cursor.entry,
            said: cursor.entry,
            vouched: EntryNumber(0),
            closed_bytes: 0,
        }
    }

    pub fn end(&self) -> EntryNumber {
        EntryNumber(self.cursor.entry.0 + self.entries.len() as u64)
    }

    pub fn durable(&self) -> EntryNumber {
        self.durable
    }

    pub fn written(&self) -> EntryNumber {
        self.written
    }

    /// The disk can be read below this.
    pub fn written_to(&self) -> Position {
        self.written_to
    }

    /// The writes of this frame and of all before it have completed.
    pub fn wrote(&mut self, frame: &Frame) {
        assert!(self.written < frame.end);
        self.written = frame.end;
        self.written_to = Position { extent: frame.extent.id, offset: frame.offset + frame.bytes.len() as u32 };
    }

    pub fn synced(&mut self, end: EntryNumber) {
        assert!(self.durable < end && end <= self.written);
        self.durable = end;
    }

    pub fn is_early_in_extent(&self) -> bool {
        self.cursor.offset < self.cursor.extent.bytes / 2
    }

    pub fn extent_start(&self) -> Cursor {
        self.extent_start
    }

    pub fn needs_mark(&self) -> bool {
        self.vouched < self.said && self.said <= self.durable
    }

    /// The size of the open frame without its padding; 0 if it has no entries.
    pub fn open_bytes(&self) -> usize {
        if self.entries.is_empty() { 0 } else { format::unpadded_bytes(self.payload_bytes(), self.entries.len()) }
    }

    /// Whether the extent has room for an entry of `bytes` and then for `run_bytes` of runs, however they fall into
    /// frames. An unused extent takes anything.
    #[inline]
    pub fn has_room(&self, bytes: usize, run_bytes: usize) -> bool {
        let used = self.cursor.offset as usize + self.open_bytes();
        used == 0 || used + bytes + run_bytes * 3 / 2 + 3 * BLOCK <= self.cursor.extent.bytes as usize
    }

    /// Adds an entry whose payload `write` appends, and returns the payload's offset in the extent.
    #[inline]
    pub fn push(&mut self, payload_bytes: usize, write: impl FnOnce(&mut BytesMut) -> Entry) -> u32 {
        let frame_bytes = format::frame_bytes(self.payload_bytes() + payload_bytes, self.entries.len() + 1);
        if frame_bytes > self.chunk.capacity().min(FRAME_BYTES_MAX) {
            self.begin_frame(format::frame_bytes(payload_bytes, 1));
        }
        if self.entries.is_empty() {
            self.chunk.extend_from_slice(&[0; FRAME_HEADER_BYTES]);
        }
        let start = self.chunk.len();
        let entry = write(&mut self.chunk);
        assert_eq!(self.chunk.len(), start + payload_bytes);
        self.entries.push(entry);
        if !matches!(entry, Entry::Mark) {
            self.said = self.end();
        }
        self.cursor.offset + start as u32
    }

    #[inline]
    pub fn is_in_open_frame(&self, at: Position) -> bool {
        at >= self.cursor.position()
    }

    /// Bytes of a payload that is still in memory, in the open frame or a closed one.
    #[inline]
    pub fn in_memory(&self, at: Position, length: usize) -> Option<&[u8]> {
        if self.is_in_open_frame(at) {
            return Some(&self.chunk[(at.offset - self.cursor.offset) as usize..][..length]);
        }
        self.cache.find(at).map(|(frame, within)| &frame[within..][..length])
    }

    /// Ends the extent, and goes on in `next`.
    pub fn seal(&mut self, next: Extent) {
        self.push(0, |_| Entry::Seal { next });
        self.close_frame(Some(next));
        self.extent_start = self.cursor;
    }

    /// Ends the open frame, if it has entries.
    pub fn close(&mut self) {
        if !self.entries.is_empty() {
            self.close_frame(None);
        }
    }

    fn payload_bytes(&self) -> usize {
        self.chunk.len().saturating_sub(FRAME_HEADER_BYTES)
    }

    fn begin_frame(&mut self, frame_bytes: usize) {
        self.close();
        if frame_bytes > self.chunk.capacity() {
            let rest = std::mem::take(&mut self.chunk);
            self.chunk = self.cache.exchange(rest, self.end(), self.written, frame_bytes);
        }
    }

    fn close_frame(&mut self, next: Option<Extent>) {
        format::encode_list(&self.entries, &mut self.table);
        let payload_bytes = self.payload_bytes();
        let mut header = FrameHeader::new(&self.cursor, self.durable, self.incarnation, payload_bytes, &self.table);
        header.seal(self.salt, &mut self.chunk);
        self.chunk.extend_from_slice(&self.table);
        let padding = header.frame_bytes() - self.chunk.len();
        self.chunk.resize(header.frame_bytes(), 0);

        let bytes = self.chunk.split().freeze();
        self.closed_bytes += bytes.len() as u64;
        self.cache.insert(self.cursor.position(), bytes.clone());
        let Cursor { extent, offset, .. } = self.cursor;
        let wants_sync = std::mem::take(&mut self.wants_sync);
        self.closed.push_back(Frame { extent, offset, bytes, end: self.end(), padding, wants_sync, next });
        self.cursor = self.cursor.after(&header, next);
        self.vouched = self.durable;
        self.entries.clear();
    }
}
