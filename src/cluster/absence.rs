//! The two signs that another party is gone: it is silent, or its host says that nothing listens.

use super::message::Voters;
use crate::peer::{self, Address};
use crate::runtime::{self, Instant};
use futures_util::future::join_all;
use std::{cell::Cell, io, time::Duration};

/// A limit is waited out in this many sleeps. A stall adds at most one of them to the silence.
const STEPS: u32 = 6;
const DIAL_TIME_MAX: Duration = Duration::from_millis(500);
const QUORUM_CHECK_INTERVAL: Duration = Duration::from_millis(100);

/// No other error, and no delay, says anything about the process at `address`.
pub async fn refuses(address: &Address) -> bool {
    let dialled = runtime::timeout(DIAL_TIME_MAX, peer::dial(&address.host, address.port)).await;
    dialled.and_then(Result::err).is_some_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
}

/// Resolves once so many voters refuse connections that the rest are no majority, as when a whole cluster stops.
pub async fn quorum_is_down(voters: impl Fn() -> Voters) {
    loop {
        runtime::sleep(QUORUM_CHECK_INTERVAL).await;
        let voters = voters();
        let refusals = join_all(voters.iter().map(|(_, address)| refuses(address))).await;
        if !voters.is_empty() && 2 * refusals.into_iter().filter(|refused| *refused).count() >= voters.len() {
            return;
        }
    }
}

/// Counts only the time that this thread was there to listen.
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
