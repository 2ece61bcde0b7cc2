//! One pass: reads runs a window at a time, writes what the filter keeps, and puts the new runs in their place.
//! - A run is replaced whole or not at all. One with damage stays where it is, unless the filter mends it.
//! - A replica that was truncated, restarted or deleted meanwhile is left as it is.

use super::{output::Output, survey::Plan};
use crate::{
    batch::{self, Header},
    runtime,
    store::{
        Store, StoreError,
        format::{Described, Located, ReplicaId, Summary},
        gate::Priority,
        gather::{Gathered, Piece, fitting, is_open_failure},
        index::Run,
    },
    types::Offset,
};
use bytes::Bytes;
use futures_util::lock::MutexGuard;
use rustc_hash::FxHashMap;
use std::{
    mem,
    ops::{ControlFlow, Range},
};

/// What a batch in a window costs beside its bytes.
const BATCH_OVERHEAD_BYTES: usize = 128;
const RUN_OVERHEAD_BYTES: usize = 256;

pub enum Stored<'a> {
    Batch(&'a Header, &'a [u8]),
    /// One batch, or a run whose list is lost.
    Damaged(Range<Offset>),
}

pub enum Revision {
    Keep,
    /// With any number of whole batches, as they are stored, within the same offsets.
    Replace(Bytes),
    /// Copies a damaged batch as it is, so that others in its run can be mended. It stops if there are no bytes to copy.
    Carry,
    /// This run and those after it stay as they are.
    Stop,
}

#[derive(Debug, thiserror::Error)]
pub enum RewriteError {
    #[error("there is no room on the disk, or no free descriptor")]
    NoRoom,
    #[error("the store has failed")]
    Failed,
}

/// A run to copy, and its replica as it was when it was chosen.
pub(super) struct Source {
    pub replica: ReplicaId,
    pub cuts: u32,
    pub log_start: Offset,
    pub run: Run,
    /// Whether it comes right after the source before it, and whether they become one run.
    pub follows: bool,
    pub joins: bool,
}

impl Source {
    pub fn bytes(&self) -> u64 {
        self.run.summary.stored_bytes().into()
    }

    fn memory_bytes(&self) -> usize {
        self.run.summary.batch_bytes as usize
            + self.run.summary.batch_count() * BATCH_OVERHEAD_BYTES
            + RUN_OVERHEAD_BYTES
    }
}

/// New runs for neighbours in one replica.
pub(super) struct Replacement {
    replica: ReplicaId,
    cuts: u32,
    pub offsets: Range<Offset>,
    first_end: Offset,
    runs: Vec<Summary>,
}

/// Holds the cleaner's turn. Dropping it discards its work.
pub struct Pass<'a> {
    pub(super) store: &'a Store,
    priority: Priority,
    pub(super) output: Output<'a>,
    /// The one that the output's runs belong to.
    open: Option<Replacement>,
    pub(super) replacements: Vec<Replacement>,
    /// How much of the owner's work it takes, once that is known.
    pub(super) room: Option<u64>,
    pub(super) has_failed: bool,
    _turn: MutexGuard<'a, ()>,
}

/// The batches of some runs, read a part at a time.
struct Window {
    batches: Vec<(Located, Piece)>,
    next: usize,
    /// The batches below this have been read, and the next lies at `at`.
    read_to: usize,
    bytes: Vec<u8>,
    at: usize,
    has_failed: bool,
}

impl Store {
    pub(super) async fn take_turn(&self, priority: Priority) -> Pass<'_> {
        let (_turn, output) = (self.cleaner.turn.lock().await, Output::new(self, priority));
        Pass {
            store: self,
            priority,
            output,
            open: None,
            replacements: Vec::new(),
            room: None,
            has_failed: false,
            _turn,
        }
    }
}

impl Pass<'_> {
    pub(super) async fn carry_out(&mut self, plan: &Plan) -> Result<(), StoreError> {
        let mut keep = async |_: Stored<'_>| Revision::Keep;
        for class in plan.replicas.chunk_by(|a, b| a.0 == b.0) {
            self.output.expected_bytes = class.iter().map(|(.., bytes)| bytes).sum();
            let (mut sources, mut bytes) = (Vec::new(), 0);
            for (_, replica, _) in class {
                self.store.gate_pace(self.priority).await;
                for source in self.store.sources(*replica, |run| plan.extents.contains(&run.summary.extent)) {
                    bytes += source.memory_bytes();
                    if bytes > self.window_bytes() {
                        bytes = source.memory_bytes();
                        self.copy(&mem::take(&mut sources), &mut keep).await?;
                    }
                    sources.push(source);
                }
            }
            self.copy(&sources, &mut keep).await?;
            self.output.end_file().await?;
        }
        Ok(())
    }

    pub(super) fn has_replacements(&self) -> bool {
        !self.replacements.is_empty() || self.open.is_some()
    }

    /// Goes on to the end of `sources`, unless the filter stops it.
    pub(super) async fn copy(
        &mut self,
        mut sources: &[Source],
        filter: &mut impl AsyncFnMut(Stored<'_>) -> Revision,
    ) -> Result<(), StoreError> {
        let sealed = self.store.state.borrow().log.extent_start().entry;
        self.store.until_written(sealed).await;
        while !sources.is_empty() {
            let (now, later) = sources.split_at(fitting(sources, self.window_bytes(), Source::memory_bytes));
            if self.copy_window(now, filter).await?.is_break() {
                break;
            }
            sources = later;
        }
        Ok(())
    }

    async fn copy_window(
        &mut self,
        sources: &[Source],
        filter: &mut impl AsyncFnMut(Stored<'_>) -> Revision,
    ) -> Result<ControlFlow<()>, StoreError> {
        let runs: Vec<_> = sources.iter().map(|source| (source.replica, source.run.clone())).collect();
        let (mut batches, mut ends) = (Vec::new(), Vec::new());
        for (Source { run, log_start, .. }, list) in sources.iter().zip(self.store.lists(&runs, self.priority).await?) {
            let piece =
                |at: Located| (at, Piece { extent: *run.lease, range: at.offset..at.offset + at.batch.payload.bytes });
            batches.extend(list.iter().flat_map(|list| run.summary.batches_from(list, *log_start)).map(piece));
            ends.push(list.map(|_| batches.len()));
            self.store.gate_pace(self.priority).await;
        }
        let mut window = Window { batches, next: 0, read_to: 0, bytes: Vec::new(), at: 0, has_failed: false };
        for (source, end) in sources.iter().zip(ends) {
            let summary = &source.run.summary;
            if !source.follows {
                self.close().await?;
            } else if !source.joins {
                self.output.end_run().await?;
            }
            let (mut is_whole, offsets) = (true, summary.base_offset..summary.end);
            for _ in 0..end.map_or(1, |end| end - window.next) {
                let (batch, bytes, is_read) = match end {
                    Some(_) => window.next(self).await.map(|(batch, bytes, is_read)| (Some(batch), bytes, is_read))?,
                    None => (None, &[][..], false),
                };
                if !is_whole {
                    continue;
                }
                let within = batch.map_or(offsets.clone(), |batch| batch.base_offset..batch.end());
                let sound = batch.and_then(|batch| batch.verify(bytes));
                if sound.is_none() {
                    self.store.note_damage(source.replica, within.clone());
                }
                let found =
                    sound.as_ref().map_or(Stored::Damaged(within.clone()), |header| Stored::Batch(header, bytes));
                match (filter(found).await, batch) {
                    (Revision::Keep, Some(batch)) if sound.is_some() => self.output.push(batch, bytes, summary).await?,
                    (Revision::Carry, Some(batch)) if is_read => self.output.push(batch, bytes, summary).await?,
                    (Revision::Keep, _) => is_whole = false,
                    (Revision::Replace(batches), _) => self.push_all(&batches, within, summary).await?,
                    (Revision::Carry | Revision::Stop, _) => return self.close().await.map(ControlFlow::Break),
                }
                self.store.gate_pace(self.priority).await;
            }
            if is_whole {
                let Source { replica, cuts, .. } = *source;
                let first = Replacement { replica, cuts, offsets, first_end: summary.end, runs: Vec::new() };
                self.open.get_or_insert(first).offsets.end = summary.end;
            } else {
                self.close().await?;
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    async fn push_all(
        &mut self,
        mut batches: &[u8],
        mut within: Range<Offset>,
        source: &Summary,
    ) -> Result<(), StoreError> {
        while !batches.is_empty() {
            let (header, bytes) = batch::split(batches).next().expect("a filter gives whole batches");
            assert!(within.start <= header.base_offset && header.end() <= within.end, "a filter keeps to its offsets");
            self.output.push(Described::of(&header), bytes, source).await?;
            (within.start, batches) = (header.end(), &batches[bytes.len()..]);
        }
        Ok(())
    }

    /// Ends the open replacement. What the output has of a later run, which was given up, is cut off.
    pub(super) async fn close(&mut self) -> Result<(), StoreError> {
        let mut runs = self.output.take_runs().await?;
        let Some(replacement) = self.open.take() else { return Ok(()) };
        let end = replacement.offsets.end;
        runs.retain(|run| run.base_offset < end);
        // The last covers any gap after it, so that the replica's end stays.
        if let Some(last) = runs.last_mut() {
            (last.is_cut, last.end) = (last.end > end, end);
        }
        self.replacements.push(Replacement { runs, ..replacement });
        Ok(())
    }

    /// Syncs the output and puts it in the index. Returns the replicas that it skipped.
    pub(super) async fn replace(
        &mut self,
        on_replaced: impl FnOnce(&[ReplicaId]),
    ) -> Result<Vec<ReplicaId>, StoreError> {
        self.close().await?;
        self.output.end_file().await?;
        let store = self.store;
        let replace = async || {
            let lease = |extent| store.state.borrow().leases.lease(extent);
            let leases: FxHashMap<_, _> = self.output.take_extents().into_iter().map(|it| (it.id, lease(it))).collect();
            let mut skipped = Vec::new();
            for Replacement { replica, cuts, offsets, first_end, runs } in mem::take(&mut self.replacements) {
                let runs = runs.into_iter().map(|summary| Run::new(summary, &leases[&summary.extent])).collect();
                let is_replaced = {
                    let state = &mut *store.state.borrow_mut();
                    let index = state.replicas.get_mut(&replica).filter(|index| index.cuts == cuts);
                    index.is_some_and(|index| index.replace(first_end..=offsets.end, runs))
                };
                if is_replaced {
                    store.forget_damage(replica, offsets);
                } else {
                    skipped.push(replica);
                }
                runtime::pace().await;
            }
            on_replaced(&skipped);
            skipped
        };
        Ok(store.checkpoints.replace_runs(replace).await)
    }

    fn window_bytes(&self) -> usize {
        self.store.options.cleaner_bytes / 4 * 3
    }
}

impl Window {
    /// The next batch, and whether its bytes are what the disk holds. Only a run that is larger than a window takes more than one read.
    async fn next(&mut self, pass: &Pass<'_>) -> Result<(Described, &[u8], bool), StoreError> {
        if self.next == self.read_to {
            let rest = &self.batches[self.next..];
            let count = fitting(rest, pass.window_bytes(), |(_, piece)| piece.range.len());
            let pieces: Vec<_> = rest[..count].iter().map(|(_, piece)| piece.clone()).collect();
            self.bytes = Vec::new();
            let Gathered { bytes, failure } = pass.store.gather(&pieces, pass.priority).await;
            // What the disk could not read counts as damage.
            self.has_failed = failure.is_some();
            if let Some(failure) = failure.filter(is_open_failure) {
                return Err(failure);
            }
            (self.read_to, self.bytes, self.at) = (self.next + count, bytes, 0);
        }
        let (batch, start) = (self.batches[self.next].0.batch, self.at);
        (self.next, self.at) = (self.next + 1, start + batch.payload.bytes as usize);
        Ok((batch, &self.bytes[start..self.at], !self.has_failed))
    }
}
