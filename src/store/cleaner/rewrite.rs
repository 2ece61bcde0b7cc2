//! Passes that the owner makes with a filter, to compact or to repair, and what it needs to know for them.

use super::pass::{Pass, Revision, RewriteError, Stored};
use crate::{
    runtime::{self, BLOCK},
    store::{
        Store, StoreError,
        format::{ReplicaId, Summary},
        gate::Priority,
        index::Run,
    },
    types::Offset,
};
use std::ops::Range;

/// A pass is installed once it has written this many extents, so that it needs little room and soon gives up its turn.
const PASS_EXTENTS: u64 = 4;

/// A sealed run.
pub struct Stretch {
    pub offsets: Range<Offset>,
    pub bytes: u64,
    pub max_timestamp: i64,
    pub written_ms: i64,
}

impl Store {
    /// The batches below this can be rewritten.
    pub fn sealed_end(&self, replica: ReplicaId) -> Offset {
        let state = self.state.borrow();
        let index = &state.replicas[&replica];
        state.sealed_runs(index).next_back().map_or(index.log_start, |run| run.summary.end)
    }

    /// Ends the log's extent early, so that all batches so far can be rewritten. False if the disk is full.
    pub fn seal(&self) -> bool {
        if self.state.borrow().has_unsealed_batches() && !self.is_down_to_reserve() {
            self.change(|state| state.seal());
        }
        !self.state.borrow().has_unsealed_batches()
    }

    /// Rises with each seal.
    pub fn seals(&self) -> i64 {
        self.state.borrow().current.id.0.into()
    }

    pub fn stretches(&self, replica: ReplicaId, mut visit: impl FnMut(Stretch)) {
        let state = self.state.borrow();
        for run in state.sealed_runs(&state.replicas[&replica]) {
            let Summary { base_offset, end, batch_bytes, max_timestamp, written_ms, .. } = run.summary;
            visit(Stretch { offsets: base_offset..end, bytes: batch_bytes.into(), max_timestamp, written_ms });
        }
    }

    /// The size of the batches that are not sealed, and about the first one's timestamp.
    pub fn unsealed(&self, replica: ReplicaId) -> Option<(u64, i64)> {
        let (state, sealed_end) = (self.state.borrow(), self.sealed_end(replica));
        let index = &state.replicas[&replica];
        let runs = index.runs_from(sealed_end).map(|run| (run.summary.batch_bytes, run.summary.max_timestamp));
        let unlisted =
            index.unlisted_from(sealed_end).iter().map(|at| (at.batch.payload.bytes, at.batch.max_timestamp));
        let all = runs.chain(unlisted).map(|(bytes, time_ms)| (u64::from(bytes), time_ms));
        all.reduce(|(sum, first_ms), (bytes, _)| (sum + bytes, first_ms))
    }

    /// Waits for the cleaner's turn.
    pub async fn begin_pass(&self) -> Pass<'_> {
        self.cleaner.awaited_since.update(|since| since.or(Some(runtime::now())));
        let pass = self.take_turn(Priority::Needed).await;
        self.cleaner.awaited_since.set(None);
        pass
    }
}

impl Pass<'_> {
    /// Rewrites the sealed runs that overlap `offsets`, and asks `filter` about each batch that does. Returns how far it
    /// got: less than the end if the pass is full, the filter stops, or damage is kept.
    ///
    /// A pass takes each replica once. The filter must leave a replica's last batch.
    pub async fn rewrite(
        &mut self,
        replica: ReplicaId,
        offsets: Range<Offset>,
        mut filter: impl AsyncFnMut(Stored<'_>) -> Revision,
    ) -> Result<Offset, RewriteError> {
        let overlaps = |other: &Range<Offset>| offsets.start < other.end && other.start < offsets.end;
        let mut filter = async |found: Stored<'_>| match &found {
            Stored::Batch(header, _) if !overlaps(&(header.base_offset..header.end())) => Revision::Keep,
            Stored::Batch(..) => filter(found).await,
            Stored::Damaged(_) => match filter(found).await {
                Revision::Keep => Revision::Stop,
                revision => revision,
            },
        };
        let store = self.store;
        let rewrite = async {
            let is_wanted = |run: &Run| overlaps(&(run.summary.base_offset..run.summary.end));
            let mut sources = store.sources(replica, is_wanted);
            let is_held = store.state.borrow().replicas.contains_key(&replica);
            let end = if is_held {
                store.sealed_end(replica).clamp(offsets.start, offsets.end.max(offsets.start))
            } else {
                offsets.start
            };
            let (Some(first), Some(last)) = (sources.first(), sources.last()) else { return Ok(Some(end)) };
            let (last_end, first_bytes) = (last.run.summary.end, first.bytes() + BLOCK as u64);
            let is_first = self.room.is_none();
            if is_first {
                let bytes_max = store.room_for_filter()?;
                let free = store.make_room(first_bytes.min(bytes_max)).await?;
                self.room = Some(free.min(bytes_max).min(PASS_EXTENTS * u64::from(store.options.extent_bytes)));
                self.output.bytes_max = Some(bytes_max);
            }
            // The first run is tried in any case, since the filter may leave little of it.
            let (mut bytes, room) = (self.output.bytes, self.room.unwrap_or(0));
            let fitting = sources.iter().take_while(|source| {
                bytes += source.bytes();
                bytes <= room
            });
            let count = fitting.count().max(usize::from(is_first));
            if count < sources.len() {
                self.room = Some(0);
            }
            sources.truncate(count);
            let before = self.replacements.len();
            self.copy(&sources, &mut filter).await?;
            self.close().await?;
            let reached = self.replacements[before..].last().map(|replacement| replacement.offsets.end);
            Ok(reached.map(|reached| if reached == last_end { end } else { reached }))
        };
        let reached = rewrite.await;
        Ok(self.checked(reached)?.unwrap_or(offsets.start))
    }

    /// Whether it should be installed before more is rewritten.
    pub fn is_full(&self) -> bool {
        self.room.is_some_and(|room| self.output.bytes >= room)
    }

    /// Returns once the new runs are durable, with the replicas that were truncated or deleted meanwhile, and so skipped.
    pub async fn install(self) -> Result<Vec<ReplicaId>, RewriteError> {
        self.install_with(|_| {}).await
    }

    /// What `on_replaced` changes in the owner's state goes into the same checkpoint as the new runs. It is given the
    /// replicas that were skipped.
    pub async fn install_with(
        mut self,
        on_replaced: impl FnOnce(&[ReplicaId]),
    ) -> Result<Vec<ReplicaId>, RewriteError> {
        self.checked(Ok(()))?;
        let (store, replaced) = (self.store, self.replace(on_replaced).await);
        let skipped = self.checked(replaced)?;
        drop(self);
        store.checkpoints.until_kept().await;
        Ok(skipped)
    }

    /// After one failure, the output is not to be trusted.
    fn checked<T>(&mut self, outcome: Result<T, StoreError>) -> Result<T, RewriteError> {
        self.has_failed |= outcome.is_err();
        match outcome {
            Ok(value) if !self.has_failed => Ok(value),
            Err(error) if !error.is_out_of_space() && !error.is_out_of_descriptors() => {
                self.store.cleaner.failure.set(Some(error));
                self.store.cleaner.wanted.raise();
                Err(RewriteError::Failed)
            }
            _ => Err(RewriteError::NoRoom),
        }
    }
}
