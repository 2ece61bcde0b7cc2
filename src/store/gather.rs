//! Reads from the disk, through the gate: many scattered pieces at once, and the lists of runs.

use super::{
    Store, StoreError,
    cells::{self, Blocks},
    error::IoContext,
    format::{Extent, ExtentId, FileNumber, ReplicaId},
    gate::Priority,
    index::Run,
};
use crate::{
    batch::crc32c,
    runtime::{aligned_buffer, fs::File},
};
use bytes::{Bytes, BytesMut};
use futures_util::{StreamExt, stream};
use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    ops::Range,
};

/// Of one caller. The gate bounds their bytes.
const READS_MAX: usize = 64;
/// Loops over small items look at the clock once in this many.
pub(super) const PACE_ITEMS: usize = 64;

#[derive(Clone)]
pub(super) struct Piece {
    /// The caller holds its lease.
    pub extent: Extent,
    pub range: Range<u32>,
}

pub(super) struct Gathered {
    /// The pieces, in the order given.
    pub bytes: Vec<u8>,
    /// What could not be read is zeros. A file that cannot be opened counts before a failed read.
    pub failure: Option<StoreError>,
}

/// What is wanted of one cell.
struct Wanted {
    file: FileNumber,
    blocks: Blocks,
    /// Each with its place in the output.
    parts: Vec<(Range<u32>, usize)>,
}

impl Store {
    /// Reads in physical order, joins neighbours, and keeps many reads in flight. Always from the disk.
    pub(super) async fn gather(&self, pieces: &[Piece], priority: Priority) -> Gathered {
        let (mut wanted, mut total) = (BTreeMap::<(ExtentId, u32), Wanted>::new(), 0);
        for pieces in pieces.chunks(PACE_ITEMS) {
            for Piece { extent, range } in pieces {
                for (cell, part) in cells::split(range.clone()) {
                    let new = || Wanted { file: extent.file, blocks: Blocks::default(), parts: Vec::new() };
                    let (wanted, length) = (wanted.entry((extent.id, cell)).or_insert_with(new), part.len());
                    wanted.blocks.add(Blocks::of(&part));
                    wanted.parts.push((part, total));
                    total += length;
                }
            }
            self.gate_pace(priority).await;
        }
        let (bytes, failure) = (RefCell::new(vec![0; total]), Cell::new(None::<StoreError>));
        let spans = wanted.iter().flat_map(|((_, cell), wanted)| {
            wanted.blocks.joined().spans(*cell).map(move |span| (wanted.file, span.clone(), (wanted, span.start)))
        });
        let copy = async |(wanted, start): (&Wanted, u32), read: Result<Bytes, StoreError>| match read {
            Ok(read) => {
                let mut copied = 0;
                for (part, at) in wanted.parts.iter().filter(|(part, _)| part.start >= start) {
                    let Some(from) = read.get((part.start - start) as usize..(part.end - start) as usize) else {
                        continue;
                    };
                    bytes.borrow_mut()[*at..][..from.len()].copy_from_slice(from);
                    copied += from.len();
                    if copied >= 16 << 10 {
                        copied = 0;
                        self.gate_pace(priority).await;
                    }
                }
            }
            Err(error) => failure.set(failure.take().filter(is_open_failure).or(Some(error))),
        };
        self.read_spans(spans, priority, |_, bytes| aligned_buffer(bytes), copy).await;
        Gathered { bytes: bytes.into_inner(), failure: failure.into_inner() }
    }

    /// Verified. A bad one is rebuilt, and is `None` if that fails too. An error means that a file cannot be opened.
    pub(super) async fn lists(
        &self,
        replica_runs: &[(ReplicaId, Run)],
        priority: Priority,
    ) -> Result<Vec<Option<Bytes>>, StoreError> {
        let (mut lists, mut pieces) = (Vec::with_capacity(replica_runs.len()), Vec::new());
        for runs in replica_runs.chunks(PACE_ITEMS) {
            for (_, run) in runs {
                let is_written = run.summary.position() < self.state.borrow().log.written_to();
                let list = if is_written { None } else { self.list_in_chunks(run) };
                pieces.extend(list.is_none().then(|| Piece { extent: *run.lease, range: run.list_range() }));
                lists.push(list);
            }
            self.gate_pace(priority).await;
        }
        let Gathered { bytes, failure } = self.gather(&pieces, priority).await;
        if let Some(error) = failure.filter(is_open_failure) {
            return Err(error);
        }
        let mut bytes = Bytes::from(bytes);
        for ((replica, run), list) in replica_runs.iter().zip(&mut lists).filter(|(_, list)| list.is_none()) {
            let read = bytes.split_to(run.summary.list.bytes as usize);
            let is_sound = crc32c(&read) == run.summary.list.checksum;
            *list = if is_sound { Some(read) } else { self.relist(*replica, run).await };
            self.gate_pace(priority).await;
        }
        Ok(lists)
    }

    pub(super) fn list_in_chunks(&self, Run { summary, .. }: &Run) -> Option<Bytes> {
        self.state.borrow().log.in_memory(summary.position(), summary.list.bytes as usize).map(Bytes::copy_from_slice)
    }

    /// Reads spans of whole blocks, beginning in the order given, and hands each to `take` with its tag.
    pub(super) async fn read_spans<T>(
        &self,
        spans: impl Iterator<Item = (FileNumber, Range<u32>, T)>,
        priority: Priority,
        buffer: impl Fn(&T, usize) -> BytesMut,
        take: impl AsyncFn(T, Result<Bytes, StoreError>),
    ) {
        // Files are opened one at a time, or each of the first reads would open its own.
        let open = async |(number, span, tag)| (number, self.files.open_for_reads(number).await, span, tag);
        let read = async |(number, file, span, tag): (_, Result<File, StoreError>, _, _)| {
            let read = async { self.read_span(number, &file?, span, priority, |bytes| buffer(&tag, bytes)).await };
            let read = read.await;
            take(tag, read).await;
        };
        stream::iter(spans).then(open).for_each_concurrent(READS_MAX, read).await;
    }

    async fn read_span(
        &self,
        number: FileNumber,
        file: &File,
        span: Range<u32>,
        priority: Priority,
        new_buffer: impl Fn(usize) -> BytesMut,
    ) -> Result<Bytes, StoreError> {
        let mut buffer = BytesMut::new();
        while buffer.len() < span.len() {
            let done = buffer.len();
            let permit = self.gate.enter(priority, |piece_bytes| piece_bytes.min(span.len() - done)).await;
            // Only now, so that those who wait at the gate hold no memory.
            if done == 0 {
                buffer = new_buffer(span.len());
            }
            if let Err(error) = file.read_into(u64::from(span.start) + done as u64, permit.bytes, &mut buffer).await {
                return Err(error).during("read", &self.files.path(number));
            }
        }
        Ok(buffer.freeze())
    }
}

impl Run {
    /// Within its extent.
    pub(super) fn list_range(&self) -> Range<u32> {
        self.summary.offset..self.summary.offset + self.summary.list.bytes
    }
}

/// How many of the first `items` fit in `bytes_max`; at least one.
pub(super) fn fitting<T>(items: &[T], bytes_max: usize, size: impl Fn(&T) -> usize) -> usize {
    let mut bytes = 0;
    let fits = |item: &&T| {
        bytes += size(item);
        bytes <= bytes_max
    };
    items.iter().take_while(fits).count().max(1)
}

/// Unlike a failed read, it says nothing about what the disk holds.
pub(super) fn is_open_failure(error: &StoreError) -> bool {
    matches!(error, StoreError::Io { action: "open", .. })
}
