//! Charges a connection's requests to its client's quotas, and says how long it must then go unread (KIP-219).

use crate::{
    metadata::QuotaKey,
    metrics::{ClientName, Hold},
    protocol::RequestHeader,
    quota::Meter,
    runtime::{self, Instant},
    shard::Shard,
};
use kafka_protocol::messages::ApiKey;
use std::{
    cell::{Cell, RefCell, RefMut},
    rc::Rc,
    time::Duration,
};

/// A fetch gets about this part of a second's quota, so that its delay is short and many consumers can take turns.
const FETCHES_PER_SECOND: usize = 10;
/// Below this, too much of the quota would go to the responses' headers.
const FETCH_BYTES_WANTED: usize = 64 << 10;

pub struct Throttle {
    shard: Rc<Shard>,
    meter: RefCell<Meter>,
    client: RefCell<ClientName>,
    /// The shard's time that the connection has had and has not been charged for: before this turn, and since when in it.
    busy: Cell<Duration>,
    busy_since: Cell<Option<Instant>>,
}

impl Throttle {
    pub fn new(shard: &Rc<Shard>) -> Self {
        let (meter, client, busy, busy_since) = Default::default();
        Self { shard: shard.clone(), meter, client, busy, busy_since }
    }

    /// Runs one turn of the connection's work, and times it if its client has a request quota.
    #[inline]
    pub fn timed<T>(&self, turn: impl FnOnce() -> T) -> T {
        self.start_timing(&self.meter.borrow());
        let outcome = turn();
        if let Some(since) = self.busy_since.take() {
            self.busy.update(|busy| busy + since.elapsed());
        }
        outcome
    }

    /// Must come before anything else is done for a request.
    #[inline]
    pub fn begin(&self, user: &str, header: &RequestHeader<'_>) {
        let mut meter = self.meter.borrow_mut();
        let client_id = header.client_id.unwrap_or_default();
        if meter.identify(&self.shard.quotas(), runtime::now, user, client_id) {
            self.client.replace(ClientName::new(user, client_id));
        }
        self.start_timing(&meter);
        match header.api_key {
            ApiKey::Produce => meter.join_queue(QuotaKey::ProducedBytes, runtime::now),
            ApiKey::Fetch => meter.join_queue(QuotaKey::FetchedBytes, runtime::now),
            _ => {}
        }
    }

    /// Charges a request's bytes or partitions.
    #[inline]
    pub fn charge(&self, key: QuotaKey, amount: u64) {
        self.meter().charge(key, runtime::now, amount);
    }

    /// Charges the time that the connection has had since this was last called. It is called once for each request.
    #[inline]
    pub fn charge_time(&self) {
        let Some(since) = self.busy_since.get() else { return };
        let now = runtime::now();
        self.busy_since.set(Some(now));
        self.meter().charge(QuotaKey::RequestTime, || now, (self.busy.take() + (now - since)).as_nanos() as u64);
    }

    /// How much longer the connection must go unread.
    #[inline]
    pub fn delay(&self) -> Option<Duration> {
        self.meter().delay(runtime::now)
    }

    /// The same, as a response states it.
    #[inline]
    pub fn delay_ms(&self) -> i32 {
        self.delay().map_or(0, |delay| delay.as_millis().try_into().unwrap_or(i32::MAX))
    }

    /// Waits until the delay has passed, or the quota that caused it has changed.
    pub async fn released(&self) {
        let _hold = Hold::begin(&self.client.borrow());
        while let Some(delay) = self.delay() {
            runtime::timeout(delay, self.shard.view_changed()).await;
        }
    }

    /// The most records that the next fetch should get.
    #[inline]
    pub fn fetch_bytes_max(&self) -> Option<usize> {
        let per_second = self.meter().per_second(QuotaKey::FetchedBytes)? as usize;
        Some((per_second / FETCHES_PER_SECOND).max(per_second.min(FETCH_BYTES_WANTED)))
    }

    pub(super) fn mutation_balance(&self) -> Option<f64> {
        self.meter().balance(QuotaKey::Mutations, runtime::now())
    }

    /// For topics made by a Metadata request, whose connection may carry records too and so is not held.
    pub(super) fn charge_auto_creation(&self, partitions: u64) {
        self.meter().charge_without_delay(QuotaKey::Mutations, runtime::now(), partitions);
    }

    #[inline]
    fn start_timing(&self, meter: &Meter) {
        if self.busy_since.get().is_none() && meter.per_second(QuotaKey::RequestTime).is_some() {
            self.busy_since.set(Some(runtime::now()));
        }
    }

    #[inline]
    fn meter(&self) -> RefMut<'_, Meter> {
        let mut meter = self.meter.borrow_mut();
        meter.follow(&self.shard.quotas(), runtime::now);
        meter
    }
}
