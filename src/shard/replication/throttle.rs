//! Holds reassignments and moves to their byte rates. Each rate is for the whole broker, whichever shards do the work.

use crate::{
    config::ThrottleRates,
    runtime::{self, Instant},
    shard::Shard,
};
use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

/// A change of rate takes effect within this time.
const RECHECK: Duration = Duration::from_millis(200);

#[derive(Clone, Default)]
pub struct Throttles {
    pub rates: ThrottleRates,
    /// A lock will do, since it is taken once for a frame.
    accounts: Arc<[Mutex<Account>; 3]>,
}

#[derive(Clone, Copy)]
pub(in crate::shard) enum Side {
    Leader,
    Follower,
    /// Between this broker's stores.
    Mover,
}

/// Bytes, since the broker started. Time pays for them in the order that they were charged, and is not saved up.
#[derive(Default)]
struct Account {
    charged: f64,
    paid: f64,
    paid_at: Instant,
}

impl Throttles {
    pub(in crate::shard) fn rate(&self, side: Side) -> Option<u64> {
        match side {
            Side::Leader => self.rates.leader,
            Side::Follower => self.rates.follower,
            Side::Mover => self.rates.mover,
        }
    }

    /// Waits for as long as `bytes` take at the rate that `latest` gives.
    pub(in crate::shard) async fn wait(latest: impl Fn() -> Self, side: Side, bytes: usize) {
        let (due, mut paid) = latest().charge(side, bytes);
        while let Some(rate) = latest().rate(side).filter(|_| bytes > 0 && paid < due) {
            let seconds = ((due - paid) / rate.max(1) as f64).clamp(0.001, RECHECK.as_secs_f64());
            runtime::sleep(Duration::from_secs_f64(seconds)).await;
            paid = latest().charge(side, 0).1;
        }
    }

    /// Charges `bytes`, and gives the totals charged and paid.
    fn charge(&self, side: Side, bytes: usize) -> (f64, f64) {
        let (now, mut account) =
            (runtime::now(), self.accounts[side as usize].lock().expect("a panic ends the process"));
        let elapsed = now.max(account.paid_at) - account.paid_at;
        let earned = self.rate(side).map_or(f64::INFINITY, |rate| rate as f64 * elapsed.as_secs_f64());
        (account.paid, account.paid_at) = (account.charged.min(account.paid + earned), account.paid_at + elapsed);
        account.charged += bytes as f64;
        (account.charged, account.paid)
    }
}

impl Shard {
    pub(super) async fn throttle(&self, side: Side, bytes: usize) {
        Throttles::wait(|| self.view().throttles.clone(), side, bytes).await;
    }
}
