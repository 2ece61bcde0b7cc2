//! Writes the cleaner's extents. Files that are not taken from it are deleted.

use crate::{
    runtime::{BLOCK, aligned_buffer, fs::File},
    store::{
        Store, StoreError,
        error::IoContext,
        format::{self, Described, Extent, ExtentId, LIST_BYTES, LOCATED_BYTES, Located, Payload, Position, Summary},
        gate::Priority,
        index::RUN_BATCHES_MAX,
    },
};
use bytes::BytesMut;
use futures_util::{StreamExt, TryStreamExt, stream};
use std::{io, mem};

const BUFFER_BYTES_MAX: usize = 4 << 20;
const WRITES_IN_FLIGHT: usize = 4;

pub(super) struct Output<'a> {
    store: &'a Store,
    priority: Priority,
    /// In order. The last is being written, if there is a `file`.
    extents: Vec<Extent>,
    file: Option<File>,
    flushed_bytes: usize,
    buffer: BytesMut,
    /// How much more will go into these files, as far as that is known.
    pub expected_bytes: u64,
    pub bytes: u64,
    /// Writing more fails as on a full disk.
    pub bytes_max: Option<u64>,
    /// The run that is being written, and when its first and last batches were written to the log.
    batches: Vec<Located>,
    written_ms: (i64, i64),
    list: Vec<u8>,
    runs: Vec<Summary>,
}

impl<'a> Output<'a> {
    pub fn new(store: &'a Store, priority: Priority) -> Self {
        let (extents, file, flushed_bytes, buffer, expected_bytes, bytes, batches, written_ms, list, runs) =
            Default::default();
        Self {
            store,
            priority,
            extents,
            file,
            flushed_bytes,
            buffer,
            expected_bytes,
            bytes,
            bytes_max: None,
            batches,
            written_ms,
            list,
            runs,
        }
    }

    /// Adds a batch that was in the run `source`.
    pub async fn push(&mut self, batch: Described, bytes: &[u8], source: &Summary) -> Result<(), StoreError> {
        let (extent_bytes, list_bytes) = (self.extent_bytes(), LIST_BYTES + (self.batches.len() + 1) * LOCATED_BYTES);
        // A batch that would leave much of the extent unused extends its file instead.
        if self.end() + bytes.len() + list_bytes + LIST_BYTES > extent_bytes && self.end() >= extent_bytes / 16 * 15 {
            self.end_file().await?;
        } else if self.batches.len() == RUN_BATCHES_MAX {
            self.end_run().await?;
        }
        if self.file.is_none() {
            self.begin_file().await?;
        }
        let (first_ms, last_ms) = if self.batches.is_empty() { (i64::MAX, i64::MIN) } else { self.written_ms };
        self.written_ms = (first_ms.min(source.first_written_ms()), last_ms.max(source.written_ms));
        self.batches.push(Located { batch, offset: self.end() as u32 });
        self.write(bytes).await
    }

    pub async fn end_run(&mut self) -> Result<(), StoreError> {
        let Some(extent) = self.extents.last().filter(|_| !self.batches.is_empty()) else { return Ok(()) };
        let (at, mut list) = (Position { extent: extent.id, offset: self.end() as u32 }, mem::take(&mut self.list));
        format::encode_list(&self.batches, &mut list);
        let (first_ms, last_ms) = self.written_ms;
        let span_seconds = u32::try_from((last_ms - first_ms + 999) / 1000).unwrap_or(u32::MAX);
        self.runs.push(Summary { span_seconds, ..Summary::of(&self.batches, at, Payload::of(&list), last_ms) });
        self.batches.clear();
        self.write(&list).await?;
        self.list = list;
        Ok(())
    }

    /// The runs since the last call.
    pub async fn take_runs(&mut self) -> Result<Vec<Summary>, StoreError> {
        self.end_run().await?;
        Ok(mem::take(&mut self.runs))
    }

    pub async fn end_file(&mut self) -> Result<(), StoreError> {
        self.end_run().await?;
        self.buffer.resize(self.buffer.len().next_multiple_of(BLOCK), 0);
        self.flush().await?;
        let Some((file, extent)) = self.file.take().zip(self.extents.last()) else { return Ok(()) };
        self.flushed_bytes = 0;
        file.sync().await.during("sync", &self.store.files.path(extent.file))
    }

    /// They are synced, and the caller's to keep.
    pub fn take_extents(&mut self) -> Vec<Extent> {
        assert!(self.file.is_none());
        mem::take(&mut self.extents)
    }

    fn end(&self) -> usize {
        self.flushed_bytes + self.buffer.len()
    }

    fn extent_bytes(&self) -> usize {
        self.store.options.extent_bytes as usize
    }

    /// A spare if it will be filled and can be done without. Any other file grows as it is written, and wastes nothing.
    async fn begin_file(&mut self) -> Result<(), StoreError> {
        let (Store { options, files, cleaner, .. }, will_fill) =
            (self.store, self.expected_bytes >= self.extent_bytes() as u64);
        let spare =
            will_fill.then(|| self.store.state.borrow_mut().spares.take_beyond(options.spare_extents)).flatten();
        let file = spare.unwrap_or_else(|| self.store.state.borrow_mut().spares.new_number());
        cleaner.last_extent.update(|last| ExtentId(last.0 - 1));
        let bytes = if spare.is_some() { options.extent_bytes } else { BLOCK as u32 };
        self.extents.push(Extent { id: cleaner.last_extent.get(), file, bytes });
        if spare.is_none() {
            files.create(file, bytes).await?;
        }
        self.file = Some(files.open_exclusively(file).await?);
        Ok(())
    }

    async fn write(&mut self, mut bytes: &[u8]) -> Result<(), StoreError> {
        self.bytes += bytes.len() as u64;
        if self.bytes_max.is_some_and(|bytes_max| self.bytes > bytes_max) {
            return Err(io::Error::from(io::ErrorKind::StorageFull))
                .during("rewrite batches in", &self.store.files.dir);
        }
        self.expected_bytes = self.expected_bytes.saturating_sub(bytes.len() as u64);
        let capacity = (self.store.options.cleaner_bytes / 8).clamp(BLOCK, BUFFER_BYTES_MAX).next_multiple_of(BLOCK);
        while !bytes.is_empty() {
            if self.buffer.is_empty() {
                self.buffer = aligned_buffer(capacity);
            }
            let (now, later) = bytes.split_at(bytes.len().min(capacity - self.buffer.len()));
            self.buffer.extend_from_slice(now);
            if self.buffer.len() == capacity {
                self.flush().await?;
            }
            bytes = later;
        }
        Ok(())
    }

    async fn flush(&mut self) -> Result<(), StoreError> {
        let (store, priority, start, end) = (self.store, self.priority, self.flushed_bytes, self.end());
        let Some((file, extent)) = self.file.as_ref().zip(self.extents.last_mut()) else { return Ok(()) };
        let (bytes, path) = (mem::take(&mut self.buffer).freeze(), store.files.path(extent.file));
        if end > extent.bytes as usize {
            extent.bytes = end as u32;
            file.allocate(end as u64).await.during("allocate", &path)?;
        }
        self.flushed_bytes = end;
        let piece_bytes = store.gate_piece_bytes(priority).next_multiple_of(BLOCK);
        let write = async |at: usize| {
            let piece = bytes.slice(at..bytes.len().min(at + piece_bytes));
            let _permit = store.gate_enter(piece.len(), priority).await;
            file.write_at((start + at) as u64, piece).await.during("write", &path)
        };
        stream::iter((0..bytes.len()).step_by(piece_bytes))
            .map(write)
            .buffer_unordered(WRITES_IN_FLIGHT)
            .try_collect()
            .await
    }
}

impl Drop for Output<'_> {
    /// Not recycled, since a write may still be on its way there.
    fn drop(&mut self) {
        if !self.extents.is_empty() {
            self.store.state.borrow_mut().spares.discarded.extend(self.extents.iter().map(|extent| extent.file));
            self.store.spares_changed.raise();
        }
    }
}
