//! Reads from the disk, for one replica or many at once. Every batch is verified each time it is served, and each read
//! is followed by one ahead, of what the same reader will want next.

use super::{
    Limit, ReadError, Store, StoreError,
    extents::Lease,
    format::{Position, ReplicaId},
    gate::Priority,
    gather::{Gathered, PACE_ITEMS, Piece, is_open_failure},
    index::Run,
    pieces::Pieces,
    plan::{Leg, Pick, Plan, Round, Routes, Want},
    read::Cached,
    windows::{Held, Needs, Shares, Span},
};
use crate::{
    batch::crc32c,
    runtime::{self, aligned_buffer},
    types::Offset,
};
use bytes::Bytes;
use std::{ops::Range, rc::Rc};

/// A lone want is read this many times its limit ahead, since the limit is small beside what a disk can have in flight.
const LONE_AHEAD: usize = 4;
const PACE_BYTES: usize = 32 << 10;

/// Why a want got nothing.
pub(super) enum Missed {
    Failed(ReadError),
    /// Ask again, from this offset. There is a gap before it, or a place that failed has been replaced since.
    Retry(Offset),
}

impl Store {
    /// As `read_cached`, but waits for the disk or for the open frame to close. It gives nothing if those offsets are
    /// deleted meanwhile, or the replica is truncated or restarted.
    pub async fn read(
        self: &Rc<Self>,
        replica: ReplicaId,
        mut offsets: Range<Offset>,
        limit: Limit,
    ) -> Result<Vec<Bytes>, ReadError> {
        let (cuts, mut out) = (self.cuts(replica), Vec::new());
        while self.cuts(replica) == cuts && self.holds(replica, offsets.start) {
            match self.read_cached(replica, offsets.clone(), limit, &mut out) {
                Cached::Hit { .. } => break,
                Cached::Unwritten => self.frame_closed().await,
                Cached::Miss { .. } => {
                    let want = Want { replica, offsets: offsets.clone(), limit };
                    match Box::pin(self.read_round(&[want], limit.bytes)).await.remove(0) {
                        Ok(batches) => return Ok(batches),
                        Err(Missed::Failed(error)) => return Err(error),
                        Err(Missed::Retry(from)) => offsets.start = offsets.start.max(from),
                    }
                }
            }
        }
        Ok(out)
    }

    /// Reads up to `bytes_max` in all from the disk, choosing what lies together, so some wants may get nothing. Those
    /// should come first next time. Each gets its batches up to the first that is damaged, which is an error only if it
    /// is the very first.
    pub async fn read_many(self: &Rc<Self>, wants: &[Want], bytes_max: usize) -> Vec<Result<Vec<Bytes>, ReadError>> {
        let mut reads = Vec::with_capacity(wants.len());
        for (Want { replica, offsets, limit }, read) in wants.iter().zip(self.read_round(wants, bytes_max).await) {
            reads.push(match read {
                Ok(batches) => Ok(batches),
                Err(Missed::Failed(error)) => Err(error),
                Err(Missed::Retry(from)) if limit.at_least_one => {
                    self.read(*replica, offsets.start.max(from)..offsets.end, Limit { bytes: 0, ..*limit }).await
                }
                Err(Missed::Retry(_)) => Ok(Vec::new()),
            });
        }
        reads
    }

    async fn read_round(self: &Rc<Self>, wants: &[Want], bytes_max: usize) -> Vec<Result<Vec<Bytes>, Missed>> {
        let cuts: Vec<_> = wants.iter().map(|want| self.cuts(want.replica)).collect();
        let round = self.round(bytes_max, self.state.borrow().log.written_to());
        self.cold_budget.has_room().await;
        let mut routes = self.choose_runs(wants, round).await;
        let mut grant = self.cold_budget.acquire(routes.list_bytes + routes.disk_bytes).await;
        self.find_lists(&mut routes).await;
        let mut reads: Vec<_> = wants.iter().map(|_| Ok(Vec::new())).collect();
        for ((want, route), read) in wants.iter().zip(&mut routes.routes).zip(&mut reads) {
            if let Some(Leg { run, list: list @ None, .. }) = route.legs.first_mut() {
                *read = self.list(want.replica, run).await.map(|found| *list = Some(found)).map(|()| Vec::new());
            }
            // On a dead disk, each of the others would fail as slowly.
            if read.is_err() {
                break;
            }
        }
        let (plan, mut held) = (self.choose_batches(wants, &routes, round).await, Held::default());
        self.claim(&plan.needs, &routes.leases, Some(&mut held)).await;
        grant.resize(held.bytes + plan.batches * size_of::<Pick>());
        let ahead = plan.needs.sequel(routes.sweep_end().map(|end| end.min(round.until)), round.disk_bytes);
        for (number, ((route, picks), read)) in routes.routes.drain(..).zip(&plan.picks).zip(&mut reads).enumerate() {
            self.pace_item(number).await;
            if let Some(end) = picks.is_empty().then(|| route.gap_end()).flatten() {
                *read = Err(Missed::Retry(end));
            }
        }
        match ahead.filter(|_| wants.len() > 1) {
            Some(needs) => self.claim(&needs, &routes.leases, None).await,
            None => self.read_ahead(wants, &plan, bytes_max),
        }
        self.until_loaded(&held).await;

        // A slice keeps its whole span alive, uncounted, for as long as a socket is slow.
        let mut pieces = Pieces::new(plan.bytes, 2 * plan.bytes >= held.bytes);
        for ((want, picks), read) in
            wants.iter().zip(plan.picks).zip(&mut reads).filter(|((_, picks), _)| !picks.is_empty())
        {
            *read = self.deliver(want.replica, &picks, &held, &mut pieces).await;
        }
        for ((want, cuts), read) in wants.iter().zip(cuts).zip(&mut reads) {
            if self.cuts(want.replica) != cuts {
                *read = Ok(Vec::new());
            }
        }
        reads
    }

    fn round(&self, bytes: usize, until: Position) -> Round {
        let disk_bytes = Shares::of(self.options.cold_bytes).round_bytes();
        Round { bytes, disk_bytes, until }
    }

    /// Expects the same wants again, with those that were served last.
    fn read_ahead(self: &Rc<Self>, wants: &[Want], plan: &Plan, bytes_max: usize) {
        let factor = if wants.len() == 1 { LONE_AHEAD } else { 1 };
        if bytes_max == 0 || plan.batches == 0 || !self.windows.borrow().has_room_ahead() {
            return;
        }
        let pairs = || wants.iter().zip(&plan.picks);
        let in_turn =
            pairs().filter(|(_, picks)| picks.is_empty()).chain(pairs().filter(|(_, picks)| !picks.is_empty()));
        let next = in_turn.enumerate().map(|(number, (Want { replica, offsets, limit }, picks))| Want {
            replica: *replica,
            offsets: picks.last().map_or(offsets.start, |last| last.batch.end())..offsets.end,
            limit: Limit { bytes: limit.bytes.saturating_mul(factor), at_least_one: number == 0 },
        });
        let (store, wants) = (self.clone(), next.collect::<Vec<_>>());
        let round = self.round(bytes_max.saturating_mul(factor), self.state.borrow().chunks_start());
        // A failure is reported when a reader gets there.
        let read = async move {
            let mut routes = store.choose_runs(&wants, round).await;
            let Some(_grant) = store.cold_budget.try_acquire(routes.list_bytes) else { return };
            store.find_lists(&mut routes).await;
            let plan = store.choose_batches(&wants, &routes, round).await;
            store.claim(&plan.needs, &routes.leases, None).await;
        };
        runtime::spawn(read).detach();
    }

    /// Gives each leg its list, unless that is damaged or unreadable. The missing ones are read together.
    async fn find_lists(self: &Rc<Self>, Routes { routes, leases, .. }: &mut Routes) {
        let (mut needs, mut held) = (Needs::default(), Held::default());
        for (number, leg) in routes.iter_mut().flat_map(|route| &mut route.legs).enumerate() {
            leg.list = self.list_in_memory(&leg.run);
            if leg.list.is_none() {
                let Range { start, end } = leg.run.list_range();
                needs.add(&leg.run.lease, start - if leg.is_whole { leg.run.summary.batch_bytes } else { 0 }..end);
            }
            self.pace_item(number).await;
        }
        self.claim(&needs, leases, Some(&mut held)).await;
        self.until_loaded(&held).await;
        for Leg { run, list, .. } in
            routes.iter_mut().flat_map(|route| &mut route.legs).filter(|leg| leg.list.is_none())
        {
            let Run { summary, .. } = *run;
            *list = held.copy(summary.extent, run.list_range()).filter(|list| crc32c(list) == summary.list.checksum);
            let windows = || self.windows.borrow_mut();
            match list {
                Some(list) => windows().insert_list(summary.position(), list.clone()),
                None => held.spans_of(summary.extent, run.list_range()).for_each(|span| windows().discard(span)),
            }
            self.gate_pace(Priority::Reader).await;
        }
    }

    fn list_in_memory(&self, run: &Run) -> Option<Bytes> {
        let known = self.windows.borrow().list(run.summary.position());
        known.or_else(|| self.list_in_chunks(run))
    }

    /// One list, read alone, and rebuilt if need be.
    pub(super) async fn list(&self, replica: ReplicaId, run: &Run) -> Result<Bytes, Missed> {
        if let Some(list) = self.list_in_memory(run) {
            return Ok(list);
        }
        let (summary, piece) = (run.summary, Piece { extent: *run.lease, range: run.list_range() });
        let Gathered { bytes, failure } = self.gather(std::slice::from_ref(&piece), Priority::Reader).await;
        let offsets = summary.base_offset..summary.end;
        let list = if failure.is_none() && crc32c(&bytes) == summary.list.checksum {
            Some(bytes.into())
        } else if failure.as_ref().is_some_and(is_open_failure) || !self.is_in(replica, &offsets, &piece) {
            None
        } else {
            self.relist(replica, run).await
        };
        let list = list.ok_or_else(|| self.missed(replica, offsets, &piece, failure))?;
        self.windows.borrow_mut().insert_list(summary.position(), list.clone());
        Ok(list)
    }

    /// Starts reading the blocks that are not in memory. Without `held` that is ahead, and as far as there is room.
    async fn claim(self: &Rc<Self>, needs: &Needs, leases: &[Lease], mut held: Option<&mut Held>) {
        let mut cells = needs.0.iter().peekable();
        while cells.peek().is_some() {
            let mut unread = Vec::new();
            for cell in cells.by_ref().take(PACE_ITEMS) {
                let mut windows = self.windows.borrow_mut();
                if held.is_some() || windows.has_room_ahead() {
                    windows.claim(cell, held.as_deref_mut(), &mut unread);
                }
            }
            // Others may come to wait for these spans, so they are read even if this caller leaves.
            if !unread.is_empty() {
                runtime::spawn(self.clone().load(unread, leases.to_vec())).detach();
            }
            self.gate_pace(Priority::Reader).await;
        }
    }

    async fn load(self: Rc<Self>, spans: Vec<Rc<Span>>, _leases: Vec<Lease>) {
        let buffer = |span: &Rc<Span>, bytes| {
            self.windows.borrow_mut().admit(span);
            aligned_buffer(bytes)
        };
        let take = async |span: Rc<Span>, read: Result<Bytes, _>| {
            if span.bytes.get_or_init(|| read.ok()).is_none() {
                self.windows.borrow_mut().discard(&span);
            }
            self.window_loaded.notify_all();
        };
        let spans = spans.into_iter().map(|span| (span.file, span.range.clone(), span));
        self.read_spans(spans, Priority::Reader, buffer, take).await;
    }

    async fn until_loaded(&self, held: &Held) {
        for span in held.spans() {
            self.window_loaded.until(|| span.bytes.get().is_some()).await;
        }
    }

    async fn deliver<'a>(
        &self,
        replica: ReplicaId,
        picks: &[Pick],
        held: &'a Held,
        pieces: &mut Pieces<'a>,
    ) -> Result<Vec<Bytes>, Missed> {
        let mut unpaced = 0;
        for (number, pick) in picks.iter().enumerate() {
            let is_sound = |bytes: &[u8]| pick.batch.verify(bytes).is_some();
            let (extent, range) = (pick.extent.id, pick.range());
            if let Some((span, within)) =
                held.find(extent, &range).filter(|(span, within)| is_sound(&span[within.clone()]))
            {
                pieces.push_part(span, within);
            } else if let Some(batch) = held.copy(extent, range.clone()).filter(|batch| is_sound(batch)) {
                pieces.push(batch);
            } else {
                held.spans_of(extent, range).for_each(|span| self.windows.borrow_mut().discard(span));
                if number > 0 {
                    break;
                }
                pieces.push(self.read_alone(replica, pick).await?);
            }
            unpaced += pick.size();
            if unpaced >= PACE_BYTES || number + 1 == picks.len() {
                unpaced = 0;
                self.gate_pace(Priority::Reader).await;
            }
        }
        Ok(pieces.take())
    }

    /// The second try, in case the fault has passed, or lay in a neighbour's blocks.
    async fn read_alone(&self, replica: ReplicaId, pick: &Pick) -> Result<Bytes, Missed> {
        let piece = Piece { extent: pick.extent, range: pick.range() };
        match self.gather(std::slice::from_ref(&piece), Priority::Reader).await {
            Gathered { bytes, failure: None } if pick.batch.verify(&bytes).is_some() => Ok(bytes.into()),
            Gathered { failure, .. } => {
                Err(self.missed(replica, pick.batch.base_offset..pick.batch.end(), &piece, failure))
            }
        }
    }

    /// What the disk cannot read counts as damage, so that it is fetched from a replica.
    fn missed(&self, replica: ReplicaId, offsets: Range<Offset>, piece: &Piece, failure: Option<StoreError>) -> Missed {
        if !self.is_in(replica, &offsets, piece) {
            return Missed::Retry(offsets.start);
        }
        if let Some(error) = failure.filter(is_open_failure) {
            return Missed::Failed(error.into());
        }
        self.note_damage(replica, offsets.clone());
        let (offset, path, at) = (offsets.start, self.files.path(piece.extent.file), piece.range.start);
        Missed::Failed(ReadError::Damaged { offset, path, at })
    }

    /// Whether the replica still has `offsets` in the extent of `piece`.
    fn is_in(&self, replica: ReplicaId, offsets: &Range<Offset>, piece: &Piece) -> bool {
        let state = self.state.borrow();
        let Some(index) = state.replicas.get(&replica).filter(|index| offsets.start < index.end()) else {
            return false;
        };
        index.runs_from(offsets.start).next().map_or(state.current.id, |run| run.summary.extent) == piece.extent.id
    }

    pub(super) fn cuts(&self, replica: ReplicaId) -> Option<u32> {
        self.state.borrow().replicas.get(&replica).map(|index| index.cuts)
    }

    pub(super) fn holds(&self, replica: ReplicaId, offset: Offset) -> bool {
        self.state.borrow().replicas.get(&replica).is_some_and(|index| index.log_start <= offset)
    }
}
