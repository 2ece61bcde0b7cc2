//! What the commits of all the stores on one device are doing, for their gates. Shared between threads.
//! Every figure is a hint: two shards may overwrite each other's update of an average, and nothing depends on order.

use crate::runtime::{self, Instant};
use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

/// With no commit for this long, the device is idle. So it is when a commit hangs, and reads do not wait for that.
pub(super) const QUIET: Duration = Duration::from_millis(250);
/// An average follows about this many commits.
const MEMORY: u64 = 16;

/// The stores of one device hold clones of one of these.
#[derive(Clone, Default)]
pub struct Traffic(Arc<Counters>);

#[derive(Default)]
struct Counters {
    committing_bytes: AtomicU64,
    commits: AtomicU64,
    live_until: AtomicU64,
    ended_at: AtomicU64,
    /// Averages: how long a commit takes, and the bytes of all that are in flight as one ends.
    commit_nanos: AtomicU64,
    commit_bytes: AtomicU64,
    /// Averages: the time from one commit's end to the next, and how much of it had a commit in flight.
    interval_nanos: AtomicU64,
    busy_nanos: AtomicU64,
    /// Those that have background I/O waiting or in flight.
    lanes: AtomicU64,
    reading_until: AtomicU64,
}

/// The commits on a device that is not idle.
#[derive(Clone, Copy)]
pub(super) struct Live {
    pub is_committing: bool,
    /// Commits are in flight for more than two thirds of the time.
    pub is_heavy: bool,
    /// Counts those that have ended.
    pub turn: u64,
    pub commit_time: Duration,
    pub commit_bytes: usize,
}

impl Traffic {
    pub(super) fn begin_commit(&self, bytes: usize, now: Instant) {
        self.0.committing_bytes.fetch_add(bytes as u64, Relaxed);
        self.0.live_until.store((now + QUIET).as_nanos(), Relaxed);
    }

    pub(super) fn end_commit(&self, bytes: usize, began: Instant, now: Instant) {
        let counters = &*self.0;
        let in_flight = counters.committing_bytes.fetch_sub(bytes as u64, Relaxed);
        counters.commits.fetch_add(1, Relaxed);
        counters.live_until.store((now + QUIET).as_nanos(), Relaxed);
        let interval = (now - Instant::from_nanos(counters.ended_at.swap(now.as_nanos(), Relaxed))).min(QUIET);
        let took = (now - began).min(QUIET).as_nanos() as u64;
        // One stall says little about the next commit.
        let usual = counters.commit_nanos.load(Relaxed);
        let took = if usual == 0 { took } else { took.min(4 * usual) };
        blend(&counters.commit_nanos, took);
        blend(&counters.commit_bytes, in_flight);
        let interval = (interval.as_nanos() as u64).min(16 * took.max(usual));
        blend(&counters.interval_nanos, interval);
        blend(&counters.busy_nanos, took.min(interval));
    }

    /// `None` if the device is idle.
    pub(super) fn live(&self) -> Option<Live> {
        let counters = &*self.0;
        (runtime::now().as_nanos() < counters.live_until.load(Relaxed)).then(|| Live {
            is_committing: counters.committing_bytes.load(Relaxed) > 0,
            is_heavy: 3 * counters.busy_nanos.load(Relaxed) > 2 * counters.interval_nanos.load(Relaxed),
            turn: counters.commits.load(Relaxed),
            commit_time: Duration::from_nanos(counters.commit_nanos.load(Relaxed)),
            commit_bytes: counters.commit_bytes.load(Relaxed) as usize,
        })
    }

    pub(super) fn join(&self) {
        self.0.lanes.fetch_add(1, Relaxed);
    }

    pub(super) fn leave(&self) {
        self.0.lanes.fetch_sub(1, Relaxed);
    }

    /// How many share the device's budget; at least one.
    pub(super) fn lanes(&self) -> usize {
        self.0.lanes.load(Relaxed).max(1) as usize
    }

    pub(super) fn note_reader(&self) {
        self.0.reading_until.store((runtime::now() + QUIET).as_nanos(), Relaxed);
    }

    pub(super) fn has_readers(&self) -> bool {
        runtime::now().as_nanos() < self.0.reading_until.load(Relaxed)
    }
}

fn blend(average: &AtomicU64, sample: u64) {
    let before = average.load(Relaxed);
    average.store(if before == 0 { sample } else { (before * (MEMORY - 1) + sample) / MEMORY }, Relaxed);
}
