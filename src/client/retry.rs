//! Backing off between attempts, for a bounded time.

use super::ClientError;
use crate::runtime::{self, Instant};
use std::time::Duration;

const PAUSE_MIN: Duration = Duration::from_millis(10);
const PAUSE_MAX: Duration = Duration::from_millis(250);

pub struct Retry {
    patience: Duration,
    /// Set by the first failure in a row.
    deadline: Option<Instant>,
    pause: Duration,
}

impl Retry {
    /// Gives up once attempts have failed for `patience` with no success between them.
    pub fn new(patience: Duration) -> Self {
        Self { patience, deadline: None, pause: PAUSE_MIN }
    }

    pub fn succeeded(&mut self) {
        *self = Self::new(self.patience);
    }

    /// Gives the pause before the next attempt, or the error if there should be no other attempt.
    pub fn failed(&mut self, error: ClientError) -> Result<impl Future<Output = ()> + use<>, ClientError> {
        if !error.is_retriable() {
            return Err(error);
        }
        let now = runtime::now();
        // The wait for an answer that never came was spent failing too.
        let waited = if let ClientError::TimedOut(_, waited) = error { waited } else { Duration::ZERO };
        if now >= *self.deadline.get_or_insert(now + self.patience.saturating_sub(waited)) {
            return Err(ClientError::GaveUp(self.patience, error.into()));
        }
        let pause = self.pause;
        self.pause = (pause * 2).min(PAUSE_MAX);
        Ok(runtime::sleep(pause))
    }
}
