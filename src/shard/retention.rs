//! Forgets what has outlived its settings: records by time and size, and idle producers.

use super::{Shard, partition::Partition};
use crate::{
    protocol::TopicRef,
    runtime::{self, millis},
    store::Retention,
    types::PartitionKey,
};
use std::{mem, rc::Rc, sync::Arc, time::Duration};

/// What one producer costs one partition, with its list's room to grow.
const PRODUCER_BYTES: usize = 200;
/// While only time passes, a short interval over many partitions does not keep an idle core busy.
const IDLE_REST_PER_CHECK: u32 = 500;
const IDLE_REST_MAX: Duration = Duration::from_secs(30);

impl Shard {
    pub(super) async fn enforce_retention(self: Rc<Self>) {
        let progress =
            || (self.stores.iter().map(|owned| owned.store.end()).collect::<Vec<_>>(), Arc::as_ptr(&self.view()));
        let (mut seen, mut rested_at) = (progress(), runtime::now());
        loop {
            runtime::sleep(self.settings.retention_check_interval).await;
            if mem::replace(&mut seen, progress()) == seen && runtime::now() < rested_at {
                continue;
            }
            let began = runtime::now();
            let has_state = |it: &Partition| it.stored.is_some() || !it.replica.history.producers.is_empty();
            let keys = self.partitions.borrow().iter().filter(|(_, it)| has_state(it)).map(|(key, _)| *key).collect();
            let now_ms = runtime::wall_clock_ms();
            self.visit(keys, |key, partition| self.retain(key, partition, now_ms)).await;
            rested_at = runtime::now() + IDLE_REST_MAX.min(began.elapsed() * IDLE_REST_PER_CHECK);
        }
    }

    fn retain(&self, key: PartitionKey, partition: &mut Partition, now_ms: i64) {
        self.expire_producers(partition, now_ms.saturating_sub(millis(self.settings.producer_id_expiration)));
        let view = self.view();
        let config =
            view.route(TopicRef::Id(key.topic)).map(|route| &route.config).filter(|config| config.cleanup_delete);
        // Followers are told by their leader.
        let (Some(config), Some((store, replica)), Some(_)) = (config, partition.stored, partition.leader()) else {
            return;
        };
        let before_ms = config.retention.map(|retention| now_ms.saturating_sub(millis(retention)));
        let start =
            self.stores[store].store.retained_from(replica, Retention { before_ms, bytes: config.retention_bytes });
        self.lead_log_start(key, partition, start.min(partition.replica.high_watermark()));
    }

    /// `before` is how many producers the partition had.
    #[inline]
    pub(super) fn recount_producers(&self, partition: &Partition, before: usize) {
        self.producer_count.update(|count| count + partition.replica.history.producers.len() - before);
    }

    /// Past their share of memory, the producers that have been idle longest go early: they are the least likely to
    /// repeat a batch.
    #[inline]
    pub(super) fn limit_producers(&self, now_ms: i64) {
        let count_max = (self.memory.producers_bytes() / PRODUCER_BYTES).max(1000);
        if self.producer_count.get() <= count_max {
            return;
        }
        let mut idle_ms = millis(self.settings.producer_id_expiration);
        while self.producer_count.get() > count_max / 4 * 3 {
            idle_ms /= 2;
            let before_ms = if idle_ms == 0 { i64::MAX } else { now_ms.saturating_sub(idle_ms) };
            self.partitions.borrow_mut().values_mut().for_each(|partition| self.expire_producers(partition, before_ms));
        }
        tracing::warn!("too many producers for memory.bytes: forgot those idle for over {idle_ms} ms");
    }

    fn expire_producers(&self, partition: &mut Partition, before_ms: i64) {
        let count = partition.replica.history.producers.len();
        partition.replica.history.producers.expire(before_ms);
        self.recount_producers(partition, count);
    }
}
