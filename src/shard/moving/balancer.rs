//! Measures the stores, and carries out what `plan` makes of it.
//! - An interval costs one message to each shard. Replicas are looked at only when the stores have long been uneven.

use super::{
    MoveError, Mover, Progress,
    plan::{Freedom, Gauge, Loads, ReplicaLoad, StoreLoad, Strain},
    transfer::Errand,
};
use crate::{
    runtime::{self, Instant},
    shard::{Shard, Size, StoreSite},
    store::Gauges,
    types::PartitionKey,
};
use futures_util::future::join_all;
use std::{collections::BTreeMap, rc::Rc, time::Duration};

/// How many intervals in a row must show a strain.
const SAMPLES: usize = 10;
/// A replica that the balancer has moved, or failed to, is left alone for this many intervals.
const REST_INTERVALS: u32 = 360;
/// A move gains on its replica's writes by this much a second.
const COPY_BYTES_PER_SECOND: u64 = 32 << 20;

struct Balancer {
    mover: Rc<Mover>,
    sites: Vec<StoreSite>,
    interval: Duration,
    heat_min: f64,
    /// What the stores had written, and when.
    written: (Vec<u64>, Instant),
    /// Since the last plan or move, the oldest first.
    samples: Vec<Vec<StoreLoad>>,
    resting: BTreeMap<PartitionKey, Instant>,
}

impl Mover {
    pub(super) async fn keep_balance(self: Rc<Self>) {
        let (settings, sites) = {
            let seating = self.publisher.seating.borrow();
            (seating.settings.clone(), seating.sites.clone())
        };
        if !settings.balance_stores || sites.len() < 2 {
            return;
        }
        let (interval, heat_min) = (settings.balance_interval, settings.balance_hot_bytes_per_second as f64);
        let (written, samples, resting) = ((Vec::new(), runtime::now()), Vec::new(), BTreeMap::new());
        let mut balancer = Balancer { mover: self, sites, interval, heat_min, written, samples, resting };
        loop {
            if balancer.is_uneven_after_interval().await {
                balancer.even_out().await;
                balancer.samples.clear();
            }
        }
    }
}

impl Balancer {
    async fn is_uneven_after_interval(&mut self) -> bool {
        runtime::sleep(self.interval).await;
        let mailbox = &self.mover.publisher.mailbox;
        let read = |to| mailbox.call(to, async |shard: Rc<Shard>| shard.gauges());
        let by_shard = join_all(mailbox.shards().map(read)).await;
        let gauges: Vec<_> = self.sites.iter().map(|site| by_shard[site.shard.number()][site.store]).collect();
        let written = (gauges.iter().map(|it| it.map_or(0, |it| it.written_bytes)).collect(), runtime::now());
        let (before, since) = std::mem::replace(&mut self.written, written);
        // What a move writes is no sign of a hot store.
        if self.mover.has_copied.take() || before.is_empty() {
            self.samples.clear();
            return false;
        }
        let sample = self.sites.iter().zip(gauges).zip(before);
        let sample = sample.map(|((site, gauges), before)| self.load_of(site, gauges, before, since)).collect();
        if self.samples.len() == SAMPLES {
            self.samples.remove(0);
        }
        self.samples.push(sample);
        self.samples.len() == SAMPLES && Loads::new(&self.samples, self.heat_min).is_uneven()
    }

    fn load_of(&self, site: &StoreSite, gauges: Option<Gauges>, written_before: u64, since: Instant) -> StoreLoad {
        let broker = self.mover.broker();
        let directory = broker.directories.iter().position(|directory| directory.id == site.directory);
        let status = directory.map(|at| &broker.directories[at]);
        let gauge = |used: u64, capacity: u64| Gauge { used: used as f64, capacity: capacity as f64 };
        let space = gauges.and_then(|it| it.space);
        StoreLoad {
            shard: site.shard.number(),
            directory: directory.unwrap_or(usize::MAX),
            heat: gauges.map_or(0, |it| it.written_bytes - written_before) as f64 / since.elapsed().as_secs_f64(),
            disk: space.map_or(gauge(0, 0), |it| gauge(it.total_bytes.saturating_sub(it.free_bytes), it.total_bytes)),
            index: gauges.map_or(gauge(0, 0), |it| gauge(it.index_bytes, it.index_bytes_max)),
            is_online: space.is_some() && status.is_some_and(|status| status.is_online),
            is_cordoned: status.is_some_and(|status| status.is_cordoned),
        }
    }

    async fn even_out(&mut self) {
        let (before, since) = (self.sizes().await, runtime::now());
        if !self.is_uneven_after_interval().await {
            return;
        }
        self.resting.retain(|_, moved_at| moved_at.elapsed() < self.interval * REST_INTERVALS);
        let (sizes, seconds) = (self.sizes().await, since.elapsed().as_secs_f64());
        let (mut keys, mut replicas) = (Vec::new(), Vec::new());
        for size in sizes {
            let before = before.binary_search_by_key(&size.key, |it| it.key).map_or(size, |at| before[at]);
            if let Some(replica) = self.replica_load(size, written_bytes(before, size) / seconds) {
                keys.push(size.key);
                replicas.push(replica);
            }
            runtime::pace().await;
        }
        let Some(plan) = Loads::new(&self.samples, self.heat_min).plan(&replicas) else { return };
        let reason = match plan.strain {
            Strain::Space => "One disk is much fuller",
            Strain::Index => "One store's index is much fuller",
            Strain::CoreHeat => "One shard writes much more",
            Strain::DiskHeat => "One disk is written much more",
        };
        tracing::info!("{reason} than another; moving up to {} replicas", plan.replicas.len());
        let stale_at = runtime::now() + self.interval * SAMPLES as u32;
        for number in plan.replicas {
            let bytes_per_second = COPY_BYTES_PER_SECOND + 2 * replicas[number].heat as u64;
            let errand = Errand::Balance { site: plan.to as u16, bytes_per_second };
            if runtime::now() > stale_at || !self.carry_out(keys[number], errand).await {
                break;
            }
        }
    }

    /// False if the rest of the plan should be dropped.
    async fn carry_out(&mut self, key: PartitionKey, errand: Errand) -> bool {
        if !self.mover.wishes.borrow().is_empty() || !self.mover.under_way.borrow().is_empty() {
            return false;
        }
        self.mover.under_way.borrow_mut().insert(key, Progress::default());
        let outcome = self.mover.transfer(key, errand).await;
        self.mover.finish(key);
        self.resting.insert(key, runtime::now());
        matches!(outcome, Ok(()) | Err(MoveError::Gone))
    }

    async fn sizes(&self) -> Vec<Size> {
        let view = self.mover.publisher.view();
        view.sizes(&self.mover.publisher.mailbox, view.owned()).await
    }

    fn replica_load(&self, size: Size, heat: f64) -> Option<ReplicaLoad> {
        let store = self.mover.publisher.seating.borrow().view.seat(size.key)?.spot.site.into();
        let freedom = match self.mover.place(size.key)?.is_pinned {
            _ if self.resting.contains_key(&size.key) => Freedom::Nowhere,
            true => Freedom::WithinDirectory,
            false => Freedom::Anywhere,
        };
        Some(ReplicaLoad { store, bytes: size.bytes as f64, heat, freedom })
    }
}

/// An estimate, so that appends need count nothing. Retention hides growth in bytes, and compaction lowers the bytes
/// for each offset, so the greater of the two is nearer.
fn written_bytes(before: Size, now: Size) -> f64 {
    let bytes_per_offset = now.bytes as f64 / (now.log.end.0 - now.log.start.0).max(1) as f64;
    let by_offsets = (now.log.end.0 - before.log.end.0) as f64 * bytes_per_offset;
    by_offsets.max(now.bytes.saturating_sub(before.bytes) as f64)
}

impl Shard {
    /// None for a store that is offline.
    fn gauges(&self) -> Vec<Option<Gauges>> {
        self.stores.iter().map(|owned| owned.is_online().then(|| owned.store.gauges())).collect()
    }
}
