//! The one budget that cold reads, the cleaner and the scrub share on a device, below its commits.
//! - Each priority of each store is a lane, first come, first served. The busy lanes of a device divide its window.
//! - On an idle device the window is deep. With live commits it is what the device gets done in a third of a commit's time,
//!   found by trial, or a share of the bytes that commits have in flight if that is more.
//! - While a commit is in flight, a lane starts at most one window for each commit that ends.
//! - A lane with nothing in flight may start one piece of any size, so no lane can starve another.

use super::{
    Store,
    traffic::{Live, QUIET, Traffic},
};
use crate::metrics::{self, Latencies};
use crate::runtime::{
    self, BLOCK, Instant,
    sync::{Budget, Notify},
};
use std::{
    cell::{Cell, OnceCell, RefCell},
    rc::Rc,
    time::Duration,
};

const IDLE_WINDOW_BYTES: usize = 4 << 20;
const LIVE_WINDOW_BYTES_MIN: usize = 64 << 10;
const PIECE_BYTES_MIN: usize = 32 << 10;
const PIECE_BYTES_MAX: usize = 1 << 20;
/// What `Spare` keeps in flight on an idle device that someone reads from.
const BESIDE_READERS_BYTES: usize = 128 << 10;
/// An operation costs as much as a byte for each of these in a commit's time: 3 KiB on flash, and 160 KiB where a commit
/// waits for a seek. Drives are told apart by this, since virtual ones often claim to be rotational.
const OVERHEAD_NANOS_PER_BYTE: u128 = 64;
const OVERHEAD_BYTES_MAX: usize = 256 << 10;
/// Commits on other shards are watched by polling, at most this often.
const POLL_MIN: Duration = Duration::from_micros(50);
const HEAVY_POLL: Duration = Duration::from_millis(50);
/// How long background work may keep the core between two commits.
const SLICE: Duration = Duration::from_micros(50);
/// A slower commit is hardly delayed by a slice.
const FAST_COMMIT: Duration = Duration::from_micros(600);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Priority {
    /// Under a saturating load it has a third as much in flight as the commits.
    Reader,
    /// Under a saturating load it has as much in flight as the commits.
    Needed,
    /// Starts only while no commit is in flight, and not at all under a heavy load.
    Spare,
}

pub(super) struct Gate {
    traffic: OnceCell<Traffic>,
    lanes: [Lane; 3],
    live_window_bytes: Cell<usize>,
    /// This store's commits in flight.
    committing: Cell<usize>,
    commit_ended: Notify,
    /// `None` until one has been recorded.
    pub commit_times: RefCell<Option<Latencies>>,
    slice_began: Cell<Instant>,
    /// Its holder is the next to have a slice.
    slice_line: Budget,
}

struct Lane {
    /// Its holder is the next to enter.
    line: Budget,
    /// Those that wait or hold a permit.
    users: Cell<usize>,
    in_flight: Cell<usize>,
    /// The last turn in which it started anything, and how much.
    started: Cell<(u64, usize)>,
    released: Notify,
}

/// What one lane may do now.
#[derive(Clone, Copy)]
struct Allowance {
    window_bytes: usize,
    piece_bytes: usize,
    overhead_bytes: usize,
}

/// Hold it for one read or write, and wait for nothing else meanwhile.
pub(super) struct Permit {
    gate: Rc<Gate>,
    priority: Priority,
    pub bytes: usize,
    cost: usize,
    /// If commits are live: when it should be over, and whether the window was at least half used.
    trial: Option<(Instant, bool)>,
}

/// Tells the gate of a commit, until it is dropped.
pub(super) struct Commit<'a> {
    gate: &'a Gate,
    bytes: usize,
    began: Instant,
}

impl Store {
    /// Makes this store share its budget with the others that are given `traffic`. It must come before `run` or any read.
    pub fn share_device(&self, traffic: Traffic) {
        self.gate.share(traffic);
    }

    pub(super) async fn gate_enter(&self, bytes: usize, priority: Priority) -> Permit {
        self.gate.enter(priority, |_| bytes).await
    }

    /// Whole blocks. It changes with the load, so ask before each piece.
    pub(super) fn gate_piece_bytes(&self, priority: Priority) -> usize {
        self.gate.allowance(priority, self.gate.traffic().live()).piece_bytes
    }

    /// For long loops of background work. Beside fast commits, it gives them one short slice at a time.
    pub(super) async fn gate_pace(&self, priority: Priority) {
        if priority == Priority::Needed || !self.has_fast_commits() {
            runtime::pace().await;
        } else if self.gate.slice_began.get().elapsed() > SLICE {
            self.give_way().await;
        }
    }

    /// Whether commits are live, and so fast that other work on their core must come in slices.
    pub fn has_fast_commits(&self) -> bool {
        self.gate.traffic().live().is_some_and(|live| live.commit_time < FAST_COMMIT)
    }

    /// Waits for a slice of the core: after the requests that have arrived, and the commit that is in flight.
    pub async fn give_way(&self) {
        // The one in front may be a future that its owner has set aside.
        let _turn = runtime::timeout(QUIET, self.gate.slice_line.acquire(1)).await;
        runtime::yield_now().await;
        // What arrived in that turn has yet to reach the committer.
        runtime::yield_now().await;
        if self.gate.committing.get() > 0 {
            runtime::timeout(2 * FAST_COMMIT, self.gate.commit_ended.notified()).await;
            // That commit's replies go first.
            runtime::yield_now().await;
        }
        self.gate.slice_began.set(runtime::now());
    }
}

impl Gate {
    pub fn new() -> Rc<Self> {
        let lane = |_| {
            let (users, in_flight, started, released) = Default::default();
            Lane { line: Budget::new(1), users, in_flight, started, released }
        };
        Rc::new(Self {
            traffic: OnceCell::new(),
            lanes: std::array::from_fn(lane),
            live_window_bytes: Cell::new(LIVE_WINDOW_BYTES_MIN),
            committing: Cell::new(0),
            commit_ended: Notify::default(),
            commit_times: RefCell::default(),
            slice_began: Cell::default(),
            slice_line: Budget::new(1),
        })
    }

    pub fn share(&self, traffic: Traffic) {
        assert!(self.traffic.set(traffic).is_ok(), "the gate has been used already");
    }

    pub fn commit(&self, bytes: usize) -> Commit<'_> {
        let began = runtime::now();
        self.traffic().begin_commit(bytes, began);
        self.committing.update(|count| count + 1);
        Commit { gate: self, bytes, began }
    }

    /// `size` chooses the bytes to move, given the size of a piece when its turn has come.
    pub async fn enter(self: &Rc<Self>, priority: Priority, size: impl Fn(usize) -> usize) -> Permit {
        let lane = &self.lanes[priority as usize];
        if lane.users.replace(lane.users.get() + 1) == 0 {
            self.traffic().join();
        }
        let mut permit = Permit { gate: self.clone(), priority, bytes: 0, cost: 0, trial: None };
        let _turn = lane.line.acquire(1).await;
        loop {
            let live = self.traffic().live();
            let Allowance { window_bytes, piece_bytes, overhead_bytes } = self.allowance(priority, live);
            let bytes = size(piece_bytes);
            let cost = bytes + overhead_bytes;
            let fits = |used: usize| used == 0 || used + cost <= window_bytes;
            let (turn, started) = lane.started.get();
            let started = if live.is_some_and(|live| live.turn == turn) { started } else { 0 };
            match live {
                None if !fits(lane.in_flight.get()) => lane.released.notified().await,
                Some(_) if !fits(lane.in_flight.get()) => drop(runtime::timeout(QUIET, lane.released.notified()).await),
                Some(live) if priority == Priority::Spare && live.is_heavy => runtime::sleep(HEAVY_POLL).await,
                Some(live) if live.is_committing && (priority == Priority::Spare || !fits(started)) => {
                    self.await_commit(live).await;
                }
                _ => {
                    lane.in_flight.update(|in_flight| in_flight + cost);
                    lane.started.set((live.map_or(0, |live| live.turn), started + cost));
                    let is_full = 2 * lane.in_flight.get() >= window_bytes;
                    permit.trial = live.map(|live| (runtime::now() + live.commit_time / 3, is_full));
                    (permit.bytes, permit.cost) = (bytes, cost);
                    if priority == Priority::Reader {
                        self.traffic().note_reader();
                    }
                    return permit;
                }
            }
        }
    }

    async fn await_commit(&self, live: Live) {
        let limit = if self.committing.get() > 0 { QUIET } else { (live.commit_time / 2).max(POLL_MIN) };
        if runtime::timeout(limit, self.commit_ended.notified()).await.is_some() {
            // That commit's replies go first.
            runtime::yield_now().await;
        }
    }

    fn allowance(&self, priority: Priority, live: Option<Live>) -> Allowance {
        let lanes = self.traffic().lanes();
        let (window_bytes, overhead_bytes) = match live {
            None if priority == Priority::Spare && self.traffic().has_readers() => (BESIDE_READERS_BYTES, BLOCK),
            None => ((IDLE_WINDOW_BYTES / lanes).max(PIECE_BYTES_MAX), BLOCK),
            Some(live) => {
                let share = match priority {
                    Priority::Reader => live.commit_bytes / 3,
                    Priority::Needed => live.commit_bytes,
                    Priority::Spare => 0,
                };
                let overhead_bytes = (live.commit_time.as_nanos() / OVERHEAD_NANOS_PER_BYTE) as usize;
                (self.live_window_bytes.get().max(share) / lanes, overhead_bytes.min(OVERHEAD_BYTES_MAX))
            }
        };
        let piece_bytes = window_bytes.max(3 * overhead_bytes).clamp(PIECE_BYTES_MIN, PIECE_BYTES_MAX) / BLOCK * BLOCK;
        Allowance { window_bytes, piece_bytes, overhead_bytes }
    }

    fn traffic(&self) -> &Traffic {
        self.traffic.get_or_init(Traffic::default)
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let (gate, lane) = (&self.gate, &self.gate.lanes[self.priority as usize]);
        lane.in_flight.update(|in_flight| in_flight - self.cost);
        if lane.users.replace(lane.users.get() - 1) == 1 {
            gate.traffic().leave();
        }
        lane.released.notify_all();
        let Some(((due_at, was_full), now)) = self.trial.zip(runtime::now_if_running()) else { return };
        gate.live_window_bytes.update(|window| match now > due_at {
            true => (window - self.cost.min(window) / 8).max(LIVE_WINDOW_BYTES_MIN),
            false if was_full => (window + self.cost.min(window) / 16).min(IDLE_WINDOW_BYTES),
            false => window,
        });
    }
}

impl Drop for Commit<'_> {
    fn drop(&mut self) {
        let now = runtime::now_if_running().unwrap_or(self.began);
        self.gate.traffic().end_commit(self.bytes, self.began, now);
        metrics::record(|_| self.gate.commit_times.borrow_mut().get_or_insert_default().record(now - self.began));
        self.gate.committing.update(|count| count - 1);
        self.gate.commit_ended.notify_all();
    }
}
