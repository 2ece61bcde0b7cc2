//! Reads from the disk. Every batch is verified, and each read is followed by one ahead.

use super::{
    Limit, ReadError, Store,
    error::IoContext,
    extents::Lease,
    format::{Located, Position, ReplicaId},
    index::Run,
    read::Cached,
    windows::Window,
};
use crate::{
    batch::crc32c,
    runtime::{self, BLOCK},
    types::Offset,
};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use std::{
    ops::{ControlFlow, Range},
    rc::Rc,
};

const WINDOW_BYTES_MAX: usize = 4 << 20;
const WINDOW_BATCHES_MAX: usize = 8192;
/// Reading through a gap of this size costs less than a second read.
const GAP_BYTES_MAX: u32 = 16 << 10;
const SPAN_BYTES_MAX: u32 = 256 << 10;
const SPANS_IN_FLIGHT: usize = 8;

/// Batches that one read brings in.
struct Span {
    lease: Lease,
    bytes: Range<u32>,
    batches: Vec<Located>,
}

impl Store {
    /// As `read_cached`, but waits for the disk or for the open frame to close. It gives nothing if those offsets are
    /// deleted meanwhile, or the replica is truncated or restarted.
    pub async fn read(
        self: &Rc<Self>,
        replica: ReplicaId,
        offsets: Range<Offset>,
        limit: Limit,
    ) -> Result<Vec<Bytes>, ReadError> {
        let (cuts, mut out) = (self.cuts(replica), Vec::new());
        self.window_loaded.until(|| !self.windows.borrow().loading.contains(&(replica, offsets.start))).await;
        loop {
            if self.cuts(replica) != cuts || !self.holds(replica, offsets.start) {
                return Ok(out);
            }
            match self.read_cached(replica, offsets.clone(), limit, &mut out) {
                Cached::Hit { .. } => return Ok(out),
                Cached::Unwritten => self.frame_closed().await,
                Cached::Miss { .. } => break,
            }
        }
        if let Some(window) = self.unless_cut(replica, self.load(replica, offsets.clone(), limit)).await?.flatten() {
            self.serve(replica, &window, offsets, limit, &mut out);
        }
        Ok(out)
    }

    /// The first offset in `offsets` of the first batch that has a timestamp at or after `time_ms`.
    pub async fn find_time(
        &self,
        replica: ReplicaId,
        offsets: Range<Offset>,
        time_ms: i64,
    ) -> Result<Option<Offset>, ReadError> {
        let mut found = None;
        let visit = |_: &Lease, Located { batch, .. }| {
            found = (batch.max_timestamp >= time_ms).then_some(batch.base_offset.max(offsets.start));
            if found.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        };
        let walk = self.walk(replica, offsets.clone(), |run| run.summary.max_timestamp >= time_ms, visit);
        Ok(self.unless_cut(replica, walk).await?.and(found))
    }

    /// The greatest timestamp of the batches in `offsets`.
    pub async fn greatest_time(&self, replica: ReplicaId, offsets: Range<Offset>) -> Result<Option<i64>, ReadError> {
        let (mut of_runs, mut of_batches) = (None, None);
        let needs_list = |Run { summary, .. }: &Run| {
            let whole = !summary.is_cut && offsets.start <= summary.base_offset && summary.end <= offsets.end;
            of_runs = of_runs.max(whole.then_some(summary.max_timestamp));
            !whole
        };
        let visit = |_: &Lease, Located { batch, .. }| {
            of_batches = of_batches.max(Some(batch.max_timestamp));
            ControlFlow::Continue(())
        };
        let walk = self.walk(replica, offsets.clone(), needs_list, visit);
        Ok(self.unless_cut(replica, walk).await?.and(of_runs.max(of_batches)))
    }

    pub(super) fn read_ahead(self: &Rc<Self>, replica: ReplicaId, offsets: Range<Offset>, bytes: usize) {
        let (key, limit) = ((replica, offsets.start), Limit { bytes: bytes.min(WINDOW_BYTES_MAX), at_least_one: true });
        let state = self.state.borrow();
        let Some(index) = state.replicas.get(&replica).filter(|_| !offsets.is_empty()) else { return };
        let in_chunks = state.read_chunks(index, &offsets, Limit { bytes: 0, ..limit }, &mut Vec::new()).is_some();
        let mut windows = self.windows.borrow_mut();
        if in_chunks
            || windows.window(replica, offsets.start).is_some()
            || !windows.has_room(limit.bytes)
            || !windows.loading.insert(key)
        {
            return;
        }
        let store = self.clone();
        let load = async move {
            // A failure is reported when a reader gets there.
            let window = store.unless_cut(replica, store.load(replica, offsets, limit)).await.ok().flatten().flatten();
            let mut windows = store.windows.borrow_mut();
            windows.loading.remove(&key);
            window.into_iter().for_each(|window| windows.insert_window(replica, window));
            store.window_loaded.notify_all();
        };
        runtime::spawn(load).detach();
    }

    /// Nothing if the replica is truncated, restarted or deleted while `read` runs.
    async fn unless_cut<T>(
        &self,
        replica: ReplicaId,
        read: impl Future<Output = Result<T, ReadError>>,
    ) -> Result<Option<T>, ReadError> {
        let (cuts, outcome) = (self.cuts(replica), read.await);
        Some(outcome).filter(|_| self.cuts(replica) == cuts).transpose()
    }

    fn cuts(&self, replica: ReplicaId) -> Option<u32> {
        self.state.borrow().replicas.get(&replica).map(|index| index.cuts)
    }

    fn holds(&self, replica: ReplicaId, offset: Offset) -> bool {
        self.state.borrow().replicas.get(&replica).is_some_and(|index| index.log_start <= offset)
    }

    /// The batches up to the first that is unwritten or damaged. Damage is an error only in the very first.
    async fn load(
        &self,
        replica: ReplicaId,
        offsets: Range<Offset>,
        limit: Limit,
    ) -> Result<Option<Window>, ReadError> {
        let limit = Limit { bytes: limit.bytes.min(WINDOW_BYTES_MAX), at_least_one: true };
        let (mut spans, mut bytes, mut count) = (Vec::<Span>::new(), 0, 0);
        let written_to = self.state.borrow().log.written_to();
        let plan = |lease: &Lease, located: Located| {
            let size = located.batch.payload.bytes;
            let is_written = Position { extent: lease.id, offset: located.offset } < written_to;
            if !is_written || count == WINDOW_BATCHES_MAX || !limit.admits(bytes, size as usize) {
                return ControlFlow::Break(());
            }
            (bytes, count) = (bytes + size as usize, count + 1);
            let range = located.offset..located.offset + size;
            let joins = |span: &&mut Span| {
                span.lease.id == lease.id
                    && range.start - span.bytes.end <= GAP_BYTES_MAX
                    && range.end - span.bytes.start <= SPAN_BYTES_MAX
            };
            match spans.last_mut().filter(joins) {
                Some(span) => {
                    span.bytes.end = range.end;
                    span.batches.push(located);
                }
                None => spans.push(Span { lease: lease.clone(), bytes: range, batches: vec![located] }),
            }
            ControlFlow::Continue(())
        };
        let planned = self.walk(replica, offsets, |_| true, plan).await;
        let Some(base_offset) = spans.first().map(|span| span.batches[0].batch.base_offset) else {
            return planned.map(|()| None);
        };
        let in_flight_bytes: usize = spans.iter().take(SPANS_IN_FLIGHT).map(|span| span.bytes.len() + 2 * BLOCK).sum();
        let _grant = self.cold_budget.acquire(bytes + in_flight_bytes).await;

        let (mut window, mut end) = (Vec::with_capacity(bytes), base_offset);
        let reads =
            stream::iter(&spans).map(async |span| (span, self.read_range(&span.lease, span.bytes.clone()).await));
        let mut reads = reads.buffered(SPANS_IN_FLIGHT);
        let copy = async {
            while let Some((span, read)) = reads.next().await {
                let read = read?;
                for Located { batch, offset } in &span.batches {
                    let stored = &read[(offset - span.bytes.start) as usize..][..batch.payload.bytes as usize];
                    batch.verify(stored).ok_or_else(|| self.damaged(&span.lease, *offset, batch.base_offset))?;
                    window.extend_from_slice(stored);
                    end = batch.end();
                }
                runtime::pace().await;
            }
            Ok(())
        };
        match copy.await {
            Err(error) if window.is_empty() => Err(error),
            _ => Ok(Some(Window { base_offset, end, bytes: window.into() })),
        }
    }

    /// Visits the batches of `offsets` in order, passing over the runs that `wanted` declines. It stops early if the
    /// log start overtakes it.
    async fn walk(
        &self,
        replica: ReplicaId,
        mut offsets: Range<Offset>,
        mut wanted: impl FnMut(&Run) -> bool,
        mut visit: impl FnMut(&Lease, Located) -> ControlFlow<()>,
    ) -> Result<(), ReadError> {
        let end = offsets.end;
        let mut visit = |lease: &Lease, located: Located| {
            if located.batch.base_offset < end { visit(lease, located) } else { ControlFlow::Break(()) }
        };
        while !offsets.is_empty() && self.holds(replica, offsets.start) {
            let run = {
                let state = self.state.borrow();
                let index = &state.replicas[&replica];
                let mut runs = index.runs_from(offsets.start).take_while(|run| run.summary.base_offset < end);
                let Some(run) = runs.find(|run| wanted(run)) else {
                    let _ = index.unlisted_from(offsets.start).iter().try_for_each(|at| visit(&state.current, *at));
                    break;
                };
                run.clone()
            };
            let list = self.list(&run).await?;
            if run.summary.batches_from(&list, offsets.start).try_for_each(|at| visit(&run.lease, at)).is_break() {
                break;
            }
            offsets.start = run.summary.end;
        }
        Ok(())
    }

    async fn list(&self, Run { summary, lease }: &Run) -> Result<Bytes, ReadError> {
        let (at, length) = (summary.position(), summary.list.bytes);
        if let Some(list) = self.state.borrow().log.in_memory(at, length as usize) {
            return Ok(Bytes::copy_from_slice(list));
        }
        if let Some(list) = self.windows.borrow().list(at) {
            return Ok(list.clone());
        }
        let list = Bytes::copy_from_slice(&self.read_range(lease, at.offset..at.offset + length).await?);
        if crc32c(&list) != summary.list.checksum {
            return Err(self.damaged(lease, at.offset, summary.base_offset));
        }
        self.windows.borrow_mut().insert_list(at, list.clone());
        Ok(list)
    }

    async fn read_range(&self, lease: &Lease, range: Range<u32>) -> Result<Bytes, ReadError> {
        let (start, end) = (range.start as usize, range.end as usize);
        let first_block = start / BLOCK * BLOCK;
        let file = self.files.open_for_reads(lease.file).await?;
        match file.read_at(first_block as u64, end.next_multiple_of(BLOCK) - first_block).await {
            Ok(blocks) => Ok(blocks.slice(start - first_block..end - first_block)),
            Err(error) => Ok(Err(error).during("read", &self.files.path(lease.file))?),
        }
    }

    fn damaged(&self, lease: &Lease, at: u32, offset: Offset) -> ReadError {
        ReadError::Damaged { offset, path: self.files.path(lease.file), at }
    }
}
