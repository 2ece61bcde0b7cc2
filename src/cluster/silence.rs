//! How long another party has been silent, counting only the time that this thread was there to listen.

use crate::runtime::{self, Instant};
use std::{cell::Cell, time::Duration};

/// A limit is waited out in this many sleeps. A stall adds at most one of them to the silence.
const STEPS: u32 = 6;

pub struct Silence {
    since: Cell<Instant>,
}

impl Silence {
    pub fn since(since: Instant) -> Self {
        Self { since: Cell::new(since) }
    }

    pub fn end(&self) {
        self.since.set(runtime::now());
    }

    pub fn length(&self) -> Duration {
        self.since.get().elapsed()
    }

    /// Resolves once the silence has lasted `limit`. Only one task may wait.
    pub async fn lasts(&self, limit: Duration) {
        while let Some(left) = limit.checked_sub(self.length()).filter(|left| !left.is_zero()) {
            let due = runtime::now() + left.min(limit / STEPS);
            runtime::sleep_until(due).await;
            self.since.set((self.since.get() + due.elapsed()).min(runtime::now()));
        }
    }
}
