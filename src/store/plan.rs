//! Chooses what one cold read of many replicas takes from each: first the runs, by their summaries, and then the batches.
//! - Batches in the log's extents are interleaved, so they are taken in physical order, whoever they belong to. The
//!   replicas then advance together, and each block is read once.
//! - Runs that the cleaner has made are contiguous, so they are taken in the order of the wants, each up to its limit.
//! - The first want has waited longest. The choice begins with its kind and near its extent, so none starves.

use super::{
    Limit, Store,
    extents::Lease,
    format::{Described, Extent, ExtentId, LOCATED_BYTES, Located, Position, ReplicaId},
    gate::Priority,
    gather::PACE_ITEMS,
    index::Run,
    state::State,
    windows::Needs,
};
use crate::{runtime::BLOCK, types::Offset};
use bytes::Bytes;
use std::{cmp::Reverse, collections::BinaryHeap, ops::Range};

/// Each may need a descriptor.
const EXTENTS_MAX: usize = 64;
const BATCHES_MAX: usize = 32 << 10;
/// What rounding to blocks and joining add to a piece that lies alone.
const ALONE_BYTES: usize = 2 * BLOCK;

/// The whole batches of `offsets`, from the first that ends after its start.
#[derive(Clone)]
pub struct Want {
    pub replica: ReplicaId,
    pub offsets: Range<Offset>,
    /// Only that of a read's first want may have `at_least_one`.
    pub limit: Limit,
}

/// The bounds of one read.
#[derive(Clone, Copy)]
pub(super) struct Round {
    pub bytes: usize,
    /// With whatever shares a block with the batches.
    pub disk_bytes: usize,
    pub until: Position,
}

pub(super) struct Routes {
    /// One for each want.
    pub routes: Vec<Route>,
    /// Of every extent that they touch.
    pub leases: Vec<Lease>,
    pub list_bytes: usize,
    /// About what reading their batches will bring in.
    pub disk_bytes: usize,
    bytes: usize,
    order: Order,
}

/// Where one want's batches may come from, in order.
pub(super) struct Route {
    pub legs: Vec<Leg>,
    unlisted: Vec<Pick>,
    /// What the legs leave.
    rest: Range<Offset>,
    bytes: usize,
}

pub(super) struct Leg {
    pub run: Run,
    from: Offset,
    /// It is contiguous, and likely to be taken whole, so one read can bring its batches with its list.
    pub is_whole: bool,
    /// The route ends at the first leg that has none.
    pub list: Option<Bytes>,
}

#[derive(Clone, Copy)]
pub(super) struct Pick {
    pub extent: Extent,
    pub batch: Described,
    offset: u32,
}

#[derive(Default)]
pub(super) struct Plan {
    /// For each want.
    pub picks: Vec<Vec<Pick>>,
    pub needs: Needs,
    pub bytes: usize,
    pub batches: usize,
}

#[derive(Default)]
struct Order {
    is_grouped_first: Option<bool>,
    anchor: Option<ExtentId>,
}

/// The lowest goes first. It ends with the want's number.
type Turn = Reverse<(u8, u64, usize)>;

impl Store {
    pub(super) async fn choose_runs(&self, wants: &[Want], round: Round) -> Routes {
        let route =
            |want: &Want| Route { legs: Vec::new(), unlisted: Vec::new(), rest: want.offsets.clone(), bytes: 0 };
        let (routes, leases, order) = (wants.iter().map(route).collect(), Vec::new(), Order::default());
        let mut chosen = Routes { routes, leases, list_bytes: 0, disk_bytes: 0, bytes: 0, order };
        let (mut turns, mut last) = (BinaryHeap::with_capacity(wants.len()), None);
        for (number, want) in wants.iter().enumerate() {
            if let Some(at) = self.state.borrow().next_run(want.replica, &want.offsets) {
                chosen.order.note(at.extent);
                turns.push(if number == 0 { Reverse((0, 0, 0)) } else { chosen.order.turn(number, at) });
            }
            self.pace_item(number).await;
        }
        for step in 1.. {
            self.pace_item(step).await;
            let Some(Reverse((.., number))) = turns.pop() else { break };
            let (state, want, route) = (self.state.borrow(), &wants[number], &chosen.routes[number]);
            let Some(at) = state.next_run(want.replica, &route.rest) else { continue };
            let is_new = last != Some(at.extent) && chosen.leases.iter().all(|lease| lease.id != at.extent);
            // The others' batches in the last extent lie between those that were counted.
            let has_enough = step > 1 && chosen.bytes >= round.bytes.min(round.disk_bytes);
            if (is_new && chosen.leases.len() == EXTENTS_MAX) || 2 * chosen.list_bytes > round.disk_bytes {
                break;
            } else if has_enough && (is_new || at.extent.is_cleaners() || route.legs.len() > 1) {
                continue;
            }
            last = Some(at.extent);
            let lease = chosen.extend(&state, number, want, round);
            chosen.leases.extend(is_new.then(|| lease.clone()));
            let route = &chosen.routes[number];
            let next = state.next_run(want.replica, &route.rest).filter(|_| route.bytes < want.limit.bytes);
            turns.extend(next.map(|at| chosen.order.turn(number, at)));
        }
        chosen.disk_bytes = chosen.disk_bytes.min(round.disk_bytes);
        chosen
    }

    pub(super) async fn choose_batches(&self, wants: &[Want], routes: &Routes, round: Round) -> Plan {
        let mut plan = Plan { picks: vec![Vec::new(); wants.len()], ..Plan::default() };
        let (mut sources, mut turns) = (Vec::with_capacity(wants.len()), BinaryHeap::new());
        for (number, (want, route)) in wants.iter().zip(&routes.routes).enumerate() {
            let is_wanted =
                move |pick: &Pick| pick.batch.base_offset < want.offsets.end && pick.position() < round.until;
            let (mut picks, mut taken) = (route.picks().take_while(is_wanted).peekable(), 0);
            if let Some(first) = picks.next_if(|_| want.limit.at_least_one) {
                taken += plan.add(number, first);
            }
            turns.extend(picks.peek().map(|pick| routes.order.turn(number, pick.position())));
            sources.push((picks, taken));
            self.pace_item(number).await;
        }
        let mut stride = Stride { cost_before: plan.bytes, ..Stride::default() };
        let mut step = 0;
        'round: while let Some(Reverse((.., number))) = turns.pop() {
            let ((picks, taken), mut is_first) = (&mut sources[number], true);
            while let Some(pick) =
                picks.peek().copied().filter(|pick| *taken + pick.size() <= wants[number].limit.bytes)
            {
                if plan.bytes + pick.size() > round.bytes || plan.batches == BATCHES_MAX {
                    break 'round;
                }
                if !stride.reaches(pick.position()) {
                    if !is_first {
                        turns.push(routes.order.turn(number, pick.position()));
                        break;
                    }
                    let room = round.disk_bytes.saturating_sub(stride.cost()).min(round.bytes - plan.bytes);
                    if room < pick.size() && plan.batches > 0 {
                        break 'round;
                    }
                    stride = stride.next(pick.position(), room);
                }
                stride.add(&pick);
                *taken += plan.add(number, pick);
                picks.next();
                (is_first, step) = (false, step + 1);
                self.pace_item(step).await;
            }
        }
        plan
    }

    pub(super) async fn pace_item(&self, number: usize) {
        if number % PACE_ITEMS == PACE_ITEMS - 1 {
            self.gate_pace(Priority::Reader).await;
        }
    }
}

impl State {
    /// Where the list of the run with the first of `offsets` lies, or the first batch if it has no run yet.
    pub fn next_run(&self, replica: ReplicaId, offsets: &Range<Offset>) -> Option<Position> {
        let index =
            self.replicas.get(&replica).filter(|index| index.log_start <= offsets.start && !offsets.is_empty())?;
        let unlisted =
            || Some(Position { extent: self.current.id, offset: index.unlisted_from(offsets.start).first()?.offset });
        index.runs_from(offsets.start).next().map(|run| run.summary.position()).or_else(unlisted)
    }
}

impl Routes {
    /// Where the first want's first run ends, if that lies in the log.
    pub fn sweep_end(&self) -> Option<Position> {
        Some(self.routes.first()?.legs.first()?.run.summary.position()).filter(|end| !end.extent.is_cleaners())
    }

    /// Adds what `next_run` has found to a route, and returns its extent.
    fn extend<'a>(&mut self, state: &'a State, number: usize, want: &Want, round: Round) -> &'a Lease {
        let (route, index) = (&mut self.routes[number], &state.replicas[&want.replica]);
        let (from, room) = (route.rest.start, want.limit.bytes.saturating_sub(route.bytes));
        let (lease, bytes, pieces) = if let Some(run @ Run { summary, lease }) = index.runs_from(from).next() {
            // Rather too little than too much, so that the limit is reached.
            let offsets = (summary.end.0 - summary.base_offset.0).max(1) as f64;
            let part = if from <= summary.base_offset { 1.0 } else { 0.75 * (summary.end.0 - from.0) as f64 / offsets };
            let bytes = (part * f64::from(summary.batch_bytes)) as usize;
            let is_grouped = summary.extent.is_cleaners();
            let fits = bytes <= room && self.bytes + bytes <= round.bytes.min(round.disk_bytes);
            let is_whole = is_grouped && from <= summary.base_offset && fits;
            route.legs.push(Leg { run: run.clone(), from, is_whole, list: None });
            route.rest.start = summary.end;
            self.list_bytes += summary.list.bytes as usize;
            let batches = bytes.min(room) * summary.batch_count() / summary.batch_bytes.max(1) as usize;
            (lease, bytes, if is_grouped { 1 } else { batches + 1 })
        } else {
            let mut bytes = 0;
            for located in index.unlisted_from(from) {
                route.unlisted.push(Pick::new(*state.current, *located));
                bytes += located.batch.payload.bytes as usize;
                if bytes >= room {
                    break;
                }
            }
            route.rest.start = route.rest.end;
            self.list_bytes += route.unlisted.len() * LOCATED_BYTES;
            (&state.current, bytes, route.unlisted.len())
        };
        route.bytes += bytes;
        self.bytes += bytes.min(room);
        self.disk_bytes += bytes.min(room) + pieces * ALONE_BYTES;
        lease
    }
}

impl Route {
    /// A run may end in a gap. If the route begins there, this is where the run ends.
    pub fn gap_end(&self) -> Option<Offset> {
        let Leg { run, from, list, .. } = self.legs.first()?;
        run.summary.batches_from(list.as_ref()?, *from).next().is_none().then_some(run.summary.end)
    }

    fn picks(&self) -> impl Iterator<Item = Pick> {
        let lists = self.legs.iter().map_while(|leg| Some((leg, leg.list.as_ref()?)));
        let listed = lists.flat_map(|(Leg { run, from, .. }, list)| {
            run.summary.batches_from(list, *from).map(|located| Pick::new(*run.lease, located))
        });
        let is_unbroken = self.legs.iter().all(|leg| leg.list.is_some());
        listed.chain(self.unlisted.iter().copied().take_while(move |_| is_unbroken))
    }
}

impl Pick {
    fn new(extent: Extent, Located { batch, offset }: Located) -> Self {
        Self { extent, batch, offset }
    }

    pub fn size(&self) -> usize {
        self.batch.payload.bytes as usize
    }

    pub fn range(&self) -> Range<u32> {
        self.offset..self.offset + self.batch.payload.bytes
    }

    pub fn position(&self) -> Position {
        Position { extent: self.extent.id, offset: self.offset }
    }
}

impl Plan {
    /// Returns the batch's size.
    fn add(&mut self, number: usize, pick: Pick) -> usize {
        self.needs.add(&pick.extent, pick.range());
        self.picks[number].push(pick);
        (self.bytes, self.batches) = (self.bytes + pick.size(), self.batches + 1);
        pick.size()
    }
}

impl Order {
    /// Takes the wants in order.
    fn note(&mut self, extent: ExtentId) {
        self.is_grouped_first.get_or_insert(extent.is_cleaners());
        self.anchor = self.anchor.or(Some(extent).filter(|extent| !extent.is_cleaners()));
    }

    fn turn(&self, number: usize, at: Position) -> Turn {
        if at.extent.is_cleaners() {
            return Reverse((if self.is_grouped_first == Some(true) { 0 } else { 3 }, 0, number));
        }
        // Those one extent behind are the tail of the same herd.
        let is_far_behind = self.anchor.is_some_and(|anchor| at.extent.0 + 1 < anchor.0);
        Reverse((1 + u8::from(is_far_behind), (at.extent.0 as u64) << 32 | u64::from(at.offset), number))
    }
}

/// A part of an extent that is short enough for all the wanted batches in it to fit the round. Each want takes its
/// batches there in one turn.
#[derive(Default)]
struct Stride {
    extent: Option<ExtentId>,
    range: Range<u32>,
    /// Where the furthest batch that was taken ends.
    reached: u32,
    /// If none of them had a neighbour.
    alone_bytes: usize,
    cost_before: usize,
}

impl Stride {
    fn next(&self, at: Position, length: usize) -> Self {
        let range = at.offset..at.offset.saturating_add(length.max(1) as u32);
        Self { extent: Some(at.extent), range, reached: at.offset, alone_bytes: 0, cost_before: self.cost() }
    }

    fn reaches(&self, at: Position) -> bool {
        let is_next = !at.extent.is_cleaners() || at.offset == self.reached;
        self.extent == Some(at.extent) && self.range.contains(&at.offset) && is_next
    }

    fn add(&mut self, pick: &Pick) {
        self.reached = self.reached.max(pick.range().end);
        self.alone_bytes += pick.size() + ALONE_BYTES;
    }

    /// What the disk reads for this stride and those before.
    fn cost(&self) -> usize {
        let blocks = self.reached.next_multiple_of(BLOCK as u32) - self.range.start / BLOCK as u32 * BLOCK as u32;
        self.cost_before + self.alone_bytes.min(blocks as usize)
    }
}
