//! Reads the frames of one extent file, for recovery. Also decodes a frame's table, for whoever else has one.

use super::{
    StoreError,
    error::IoContext,
    files::Files,
    format::{Cursor, Entry, EntryNumber, FRAME_HEADER_BYTES, FileNumber, FrameHeader},
};
use crate::{
    batch::crc32c,
    runtime::{BLOCK, fs::File},
};
use bytes::Bytes;
use rkyv::rancor;
use std::{ops::Range, path::PathBuf};

const READ_BYTES: usize = 4 << 20;

pub(super) struct Scanner {
    salt: u64,
    pub path: PathBuf,
    file: File,
    is_read_only: bool,
    pub size: usize,
    /// What was read last, and from where.
    window: (usize, Bytes),
}

/// A frame whose header and table are sound. Its payloads have not been checked.
pub(super) struct ScannedFrame {
    pub at: Cursor,
    pub header: FrameHeader,
    entries: Vec<Entry>,
    bytes: Bytes,
}

impl ScannedFrame {
    /// Each entry, with its payload's offset in the extent and the payload.
    pub fn entries(&self) -> impl Iterator<Item = (Entry, u32, &[u8])> {
        placed(&self.entries).map(|(entry, within)| (entry, self.at.offset + within.start as u32, &self.bytes[within]))
    }

    pub fn is_whole(&self) -> bool {
        self.entries().all(|(entry, _, bytes)| match entry {
            Entry::Batch { batch, .. } => batch.verify(bytes).is_some(),
            _ => entry.payload().is_none_or(|payload| payload.checksum == crc32c(bytes)),
        })
    }

    pub fn next(&self) -> Cursor {
        let sealed =
            self.entries.last().and_then(|last| if let Entry::Seal { next } = last { Some(*next) } else { None });
        self.at.after(&self.header, sealed)
    }
}

impl Scanner {
    pub async fn open(files: &Files, number: FileNumber, salt: u64) -> Result<Self, StoreError> {
        let (file, path) = (files.open_exclusively(number).await?, files.path(number));
        let size = file.size().during("measure", &path)? as usize / BLOCK * BLOCK;
        Ok(Self { salt, path, file, is_read_only: files.is_read_only, size, window: (0, Bytes::new()) })
    }

    /// After a kill, what can be read may not be on the medium yet.
    pub async fn sync(&self) -> Result<(), StoreError> {
        if self.is_read_only { Ok(()) } else { self.file.sync().await.during("sync", &self.path) }
    }

    /// The frame at `at`, if it follows the one before and its table is sound.
    pub async fn frame(&mut self, at: Cursor) -> Result<Option<ScannedFrame>, StoreError> {
        let Some(header) = self.header(at.offset as usize, READ_BYTES).await?.filter(|header| header.follows(&at))
        else {
            return Ok(None);
        };
        let Some(bytes) = self.read(at.offset as usize, header.frame_bytes(), READ_BYTES).await? else {
            return Ok(None);
        };
        let entries = decode_table(&header, &bytes[header.table_range()]);
        Ok(entries.map(|entries| ScannedFrame { at, header, entries, bytes }))
    }

    /// The header of the file's first frame, whichever use of the file it is from.
    pub async fn first_header(&mut self) -> Result<Option<FrameHeader>, StoreError> {
        self.header(0, BLOCK).await
    }

    /// The header of the next frame of the same extent, past the unreadable one at `at`.
    pub async fn header_after(&mut self, at: Cursor) -> Result<Option<FrameHeader>, StoreError> {
        for offset in (at.offset as usize + BLOCK..self.size).step_by(BLOCK) {
            let header = self.header(offset, READ_BYTES).await?;
            if header.is_some_and(|header| header.extent == at.extent.id && header.first_entry > at.entry) {
                return Ok(header);
            }
        }
        Ok(None)
    }

    /// The furthest that any frame from `offset` on says the log was durable. Such frames are evidence, never data.
    pub async fn vouched_from(&mut self, offset: u32) -> Result<EntryNumber, StoreError> {
        let mut vouched = EntryNumber::default();
        for offset in (offset as usize..self.size).step_by(BLOCK) {
            vouched = self.header(offset, READ_BYTES).await?.map_or(vouched, |header| header.durable.max(vouched));
        }
        Ok(vouched)
    }

    async fn header(&mut self, offset: usize, ahead: usize) -> Result<Option<FrameHeader>, StoreError> {
        let block = self.read(offset, BLOCK, ahead).await?;
        Ok(block.and_then(|block| FrameHeader::parse(self.salt, &block, offset as u32)))
    }

    /// `None` past the end of the file.
    async fn read(&mut self, offset: usize, length: usize, ahead: usize) -> Result<Option<Bytes>, StoreError> {
        if offset + length > self.size {
            return Ok(None);
        }
        if offset < self.window.0 || offset + length > self.window.0 + self.window.1.len() {
            self.window.1.clear();
            let length = length.max(ahead).min(self.size - offset);
            self.window = (offset, self.file.read_at(offset as u64, length).await.during("read", &self.path)?);
        }
        Ok(Some(self.window.1.slice(offset - self.window.0..).split_to(length)))
    }
}

/// A frame's entries, if its table is sound.
pub(super) fn decode_table(header: &FrameHeader, table: &[u8]) -> Option<Vec<Entry>> {
    let table = Some(table).filter(|table| crc32c(table) == header.table_checksum)?;
    let entries = rkyv::from_bytes::<Vec<Entry>, rancor::Failure>(table).ok()?;
    let payload_bytes: u64 = entries.iter().filter_map(Entry::payload).map(|payload| u64::from(payload.bytes)).sum();
    (payload_bytes == u64::from(header.payload_bytes)).then_some(entries)
}

/// Each entry of a frame, with the place of its payload in that frame.
pub(super) fn placed(entries: &[Entry]) -> impl Iterator<Item = (Entry, Range<usize>)> {
    let mut end = FRAME_HEADER_BYTES;
    entries.iter().map(move |entry| {
        let start = end;
        end += entry.payload().map_or(0, |payload| payload.bytes as usize);
        (*entry, start..end)
    })
}
