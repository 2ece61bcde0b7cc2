//! What one client has used of one quota, as the time by which its rate will have paid for all of it.

use crate::runtime::Instant;
use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Rate {
    pub per_second: f64,
    /// Unused time is saved up to this much.
    pub burst: Duration,
    /// Nothing is saved up from before this.
    pub since: Instant,
    /// What is owed beyond this is forgiven.
    pub debt_max: Duration,
}

/// Has a cache line to itself, since several cores write it.
#[repr(align(64))]
pub(super) struct Account {
    pub rate: Rate,
    paid_at: AtomicU64,
}

impl Account {
    pub fn new(rate: Rate) -> Self {
        Self { rate, paid_at: AtomicU64::new(rate.since.as_nanos()) }
    }

    /// In the future while it is in debt.
    pub fn paid_at(&self) -> Instant {
        Instant::from_nanos(self.paid_at.load(Relaxed))
    }

    /// Gives the time at which this and all earlier charges are paid.
    pub fn charge(&self, now: Instant, amount: u64) -> Instant {
        let after = |before| self.after(before, now, amount).min(now + self.rate.debt_max);
        after(self.paid_at.update(Relaxed, Relaxed, |before| after(before).as_nanos()))
    }

    /// As `charge`, but charges nothing if that would pass the largest debt.
    pub fn try_charge(&self, now: Instant, amount: u64) -> Option<Instant> {
        let after = |before| Some(self.after(before, now, amount)).filter(|due| *due <= now + self.rate.debt_max);
        self.paid_at.try_update(Relaxed, Relaxed, |before| after(before).map(Instant::as_nanos)).ok().and_then(after)
    }

    /// What may be charged without a debt. Negative if there is one.
    pub fn balance(&self, now: Instant) -> f64 {
        let paid_at = self.paid_at().max(now - self.rate.burst);
        ((now - paid_at).as_secs_f64() - (paid_at - now).as_secs_f64()) * self.rate.per_second
    }

    /// From then on it is no different from a new one.
    pub fn full_at(&self) -> Instant {
        self.paid_at() + self.rate.burst
    }

    fn after(&self, paid_at: u64, now: Instant, amount: u64) -> Instant {
        let cost = Duration::from_nanos((amount as f64 * 1e9 / self.rate.per_second + 0.5) as u64);
        Instant::from_nanos(paid_at).max(now - self.rate.burst) + cost
    }
}
