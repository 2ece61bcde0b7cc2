//! Tells standard error how a long run is going. A short one prints nothing.

use crate::runtime::{self, Instant};
use std::{pin::pin, time::Duration};

const INTERVAL: Duration = Duration::from_secs(2);

pub struct Progress {
    what: String,
    total_bytes: u64,
    done_bytes: u64,
    due_at: Instant,
}

impl Progress {
    pub fn new(what: String, total_bytes: u64) -> Self {
        Self { what, total_bytes, done_bytes: 0, due_at: runtime::now() + INTERVAL }
    }

    pub fn advance(&mut self, bytes: usize) {
        self.done_bytes += bytes as u64;
        if runtime::now() >= self.due_at {
            self.due_at = runtime::now() + INTERVAL;
            let (done, total) = (self.done_bytes, self.total_bytes.max(self.done_bytes).max(1));
            eprintln!("{}: {} of {} MiB ({}%)", self.what, done >> 20, total >> 20, done * 100 / total);
        }
    }
}

/// For work whose size is not known.
pub async fn during<T>(what: &str, work: impl Future<Output = T>) -> T {
    let (mut work, began) = (pin!(work), runtime::now());
    loop {
        match runtime::timeout(INTERVAL, &mut work).await {
            Some(output) => return output,
            None => eprintln!("{what}: {} s", began.elapsed().as_secs()),
        }
    }
}
