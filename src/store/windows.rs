//! What cold reads have brought in: spans of an extent's blocks, and the verified lists of runs. Does no I/O.
//! - Both are known by their place on the disk. That never changes while an extent has its id, so none can go stale.
//! - A block is in at most one span, from before it is read. So readers of neighbouring batches share one read.
//! - The oldest go first, but not a span that a read holds, or that was read ahead a moment ago.

use super::{
    cells::{self, Blocks, CELL_BYTES},
    format::{Extent, ExtentId, FileNumber, Position},
};
use crate::runtime::{self, Instant};
use bytes::Bytes;
use rustc_hash::FxHashMap;
use std::{
    cell::{Cell, OnceCell},
    collections::{BTreeMap, VecDeque},
    ops::Range,
    rc::Rc,
    time::Duration,
};

/// What an item costs beside its bytes.
const OVERHEAD_BYTES: usize = 128;
/// After this long, a span that was read ahead has no more right to stay than any other.
const AHEAD_TIME: Duration = Duration::from_secs(2);
/// How many spans that must stay one search for room passes over.
const SKIPS_MAX: usize = 64;
const ROUND_BYTES_MIN: usize = 256 << 10;

type CellKey = (ExtentId, u32);

/// How the memory for cold reads is divided, in sixths: one for lists, three for the spans that reads hold, and two for
/// those that are read ahead. What the last two leave over keeps spans for other readers.
#[derive(Clone, Copy)]
pub(super) struct Shares {
    sixth: usize,
}

impl Shares {
    pub fn of(cold_bytes: usize) -> Self {
        Self { sixth: cold_bytes / 6 }
    }

    pub fn held_bytes(self) -> usize {
        3 * self.sixth
    }

    /// What one read may bring in.
    pub fn round_bytes(self) -> usize {
        self.sixth.max(ROUND_BYTES_MIN)
    }
}

pub(super) struct Windows {
    shares: Shares,
    /// Each cell's spans, in order.
    cells: FxHashMap<CellKey, Vec<Rc<Span>>>,
    /// The spans that have their memory, oldest first.
    ages: VecDeque<Rc<Span>>,
    span_bytes: usize,
    ahead_bytes: usize,
    lists: FxHashMap<Position, Bytes>,
    list_ages: VecDeque<Position>,
    list_bytes: usize,
}

/// Adjacent blocks of one cell.
pub(super) struct Span {
    extent: ExtentId,
    pub file: FileNumber,
    pub range: Range<u32>,
    /// Set when its read is over; to `None` if that failed.
    pub bytes: OnceCell<Option<Bytes>>,
    ahead_since: Cell<Option<Instant>>,
}

/// The blocks that a read wants, in physical order.
#[derive(Default)]
pub(super) struct Needs(pub BTreeMap<CellKey, (FileNumber, Blocks)>);

/// The spans that a read has claimed.
#[derive(Default)]
pub(super) struct Held {
    cells: BTreeMap<CellKey, Vec<Rc<Span>>>,
    pub bytes: usize,
}

impl Windows {
    pub fn new(cold_bytes: usize) -> Self {
        let (cells, ages, lists, list_ages) = Default::default();
        Self {
            shares: Shares::of(cold_bytes),
            cells,
            ages,
            span_bytes: 0,
            ahead_bytes: 0,
            lists,
            list_ages,
            list_bytes: 0,
        }
    }

    pub fn list(&self, at: Position) -> Option<Bytes> {
        self.lists.get(&at).cloned()
    }

    pub fn insert_list(&mut self, at: Position, list: Bytes) {
        let bytes = list.len();
        if self.lists.insert(at, list).is_none() {
            self.list_ages.push_back(at);
            self.list_bytes += bytes + OVERHEAD_BYTES;
        }
        while let Some(oldest) = self.list_ages.pop_front_if(|_| self.list_bytes > self.shares.sixth) {
            self.list_bytes -= self.lists.remove(&oldest).map_or(0, |list| list.len() + OVERHEAD_BYTES);
        }
    }

    pub fn has_room_ahead(&self) -> bool {
        self.ahead_bytes < 2 * self.shares.sixth
    }

    /// Makes spans for those of a cell's `blocks` that are in none, and adds them to `unread`, which the caller must
    /// read. All that hold any of `blocks` go to `held`; without that, they count as read ahead.
    pub fn claim(
        &mut self,
        (key, &(file, blocks)): (&CellKey, &(FileNumber, Blocks)),
        held: Option<&mut Held>,
        unread: &mut Vec<Rc<Span>>,
    ) {
        let (spans, mut present) = (self.cells.entry(*key).or_default(), Blocks::default());
        spans.iter().for_each(|span| present.add(Blocks::of(&span.range)));
        for range in blocks.without(present).joined().without(present).spans(key.1) {
            let at = spans.partition_point(|span| span.range.start < range.start);
            let span =
                Rc::new(Span { extent: key.0, file, range, bytes: OnceCell::new(), ahead_since: Cell::new(None) });
            spans.insert(at, span.clone());
            unread.push(span);
        }
        let wanted = spans.iter().filter(|span| Blocks::of(&span.range).overlaps(blocks));
        let ahead_since = held.is_none().then(runtime::now);
        wanted.clone().for_each(|span| span.set_ahead(ahead_since, &mut self.ahead_bytes));
        if let Some(held) = held {
            held.bytes += wanted.clone().map(|span| span.range.len()).sum::<usize>();
            held.cells.insert(*key, wanted.cloned().collect());
        }
    }

    /// Makes room for a span just before its buffer is allocated, so that the allocator can reuse what this frees.
    pub fn admit(&mut self, span: &Rc<Span>) {
        self.span_bytes += span.range.len() + OVERHEAD_BYTES;
        let mut skips = SKIPS_MAX.min(self.ages.len());
        while skips > 0
            && let Some(oldest) = self.ages.pop_front_if(|_| self.span_bytes > 5 * self.shares.sixth)
        {
            let is_held = Rc::strong_count(&oldest) > 2;
            if is_held || oldest.ahead_since.get().is_some_and(|since| since.elapsed() < AHEAD_TIME) {
                self.ages.push_back(oldest);
                skips -= 1;
            } else {
                self.span_bytes -= oldest.range.len() + OVERHEAD_BYTES;
                self.discard(&oldest);
            }
        }
        self.ages.push_back(span.clone());
    }

    /// The next read of its blocks goes to the disk.
    pub fn discard(&mut self, span: &Span) {
        span.set_ahead(None, &mut self.ahead_bytes);
        let key = (span.extent, span.range.start / CELL_BYTES);
        let Some(spans) = self.cells.get_mut(&key) else { return };
        spans.retain(|other| !std::ptr::eq(&**other, span));
        if spans.is_empty() {
            self.cells.remove(&key);
        }
    }
}

impl Span {
    fn set_ahead(&self, since: Option<Instant>, ahead_bytes: &mut usize) {
        *ahead_bytes += since.map_or(0, |_| self.range.len());
        *ahead_bytes -= self.ahead_since.replace(since).map_or(0, |_| self.range.len());
    }
}

impl Needs {
    /// If they are a sweep, which takes nearly every block of at least half of `bytes_max`: as many blocks again, after
    /// them and before `end`. That is what the same reader will want next, and it takes no planning.
    pub fn sequel(&self, end: Option<Position>, bytes_max: usize) -> Option<Self> {
        let ((&(extent, first), _), (&(last_extent, last), &(file, _))) =
            self.0.first_key_value().zip(self.0.last_key_value())?;
        let bytes: usize = self
            .0
            .iter()
            .flat_map(|((_, cell), (_, blocks))| blocks.joined().spans(*cell))
            .map(|span| span.len())
            .sum();
        let end = end.filter(|end| end.extent == extent && extent == last_extent && 2 * bytes >= bytes_max)?;
        let inner_bytes = (last - first).saturating_sub(1) as usize * CELL_BYTES as usize;
        let next = last..=last + (bytes as u32).div_ceil(CELL_BYTES);
        let fits = *next.end() < end.offset / CELL_BYTES;
        (fits && 8 * bytes >= 7 * inner_bytes)
            .then(|| Self(next.map(|cell| ((extent, cell), (file, Blocks::ALL))).collect()))
    }

    pub fn add(&mut self, extent: &Extent, range: Range<u32>) {
        for (cell, part) in cells::split(range) {
            self.0.entry((extent.id, cell)).or_insert((extent.file, Blocks::default())).1.add(Blocks::of(&part));
        }
    }
}

impl Held {
    pub fn spans(&self) -> impl Iterator<Item = &Span> {
        self.cells.values().flatten().map(|span| &**span)
    }

    /// The spans that hold any of `range`.
    pub fn spans_of(&self, extent: ExtentId, range: Range<u32>) -> impl Iterator<Item = &Span> {
        cells::split(range).flat_map(move |(cell, part)| {
            let spans = self.cells.get(&(extent, cell)).map_or(&[][..], Vec::as_slice);
            let first = spans.partition_point(|span| span.range.end <= part.start);
            spans[first..].iter().map(|span| &**span).take_while(move |span| span.range.start < part.end)
        })
    }

    /// The bytes of the one span that holds all of `range`, and where in them that is.
    #[inline]
    pub fn find(&self, extent: ExtentId, range: &Range<u32>) -> Option<(&Bytes, Range<usize>)> {
        let spans = self.cells.get(&(extent, range.start / CELL_BYTES))?;
        let span = spans.get(spans.partition_point(|span| span.range.end < range.end))?;
        let start = range.start.checked_sub(span.range.start)? as usize;
        Some((span.bytes.get()?.as_ref()?, start..start + range.len()))
    }

    /// `None` if a read of any of it has failed.
    pub fn copy(&self, extent: ExtentId, range: Range<u32>) -> Option<Bytes> {
        let mut copy = Vec::with_capacity(range.len());
        for span in self.spans_of(extent, range.clone()) {
            let [start, end] =
                [range.start, range.end].map(|at| at.clamp(span.range.start, span.range.end) - span.range.start);
            copy.extend_from_slice(&span.bytes.get()?.as_ref()?[start as usize..end as usize]);
        }
        (copy.len() == range.len()).then(|| copy.into())
    }
}
