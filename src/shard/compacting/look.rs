//! Decides from memory alone whether a partition is due, and if not, when to look again.

use super::{
    Compactor,
    job::{self, Order},
};
use crate::{
    compaction::{Due, Survey, Unsealed},
    config::CompactionConfig,
    runtime::{self, millis},
    shard::partition::Partition,
    store::{ReplicaId, Stretch},
    types::PartitionKey,
};
use std::{sync::Arc, time::Duration};

/// A seal wastes the rest of its extent.
const SEAL_INTERVAL_MIN: Duration = Duration::from_secs(2);

impl Compactor<'_> {
    pub(super) fn look(&mut self, key: PartitionKey, backoff: Duration) -> Option<Order> {
        let (shard, now_ms) = (self.shard, runtime::wall_clock_ms());
        let (mut partitions, urged) = (shard.partitions.borrow_mut(), self.agenda.urged.borrow_mut().remove(&key));
        let found = partitions.get_mut(&key).and_then(|partition| {
            let (_, id) = partition.stored.filter(|(store, _)| *store == self.index)?;
            Some((partition, id))
        });
        // The topic's settings are in the view, which comes a moment after the change that brought this look.
        let is_view_behind = !Arc::ptr_eq(&shard.view.borrow().image, &shard.image.borrow());
        let Some(((partition, id), mut config)) = found.zip(shard.compaction_config(key)) else {
            self.schedule.forget(key);
            if is_view_behind {
                self.agenda.add(key);
            }
            return None;
        };
        partition.awaits_records = true;
        if is_view_behind || !job::may_compact(partition) {
            self.agenda.add(key);
        }
        if !job::may_compact(partition) {
            return None;
        }
        if let Some(end) = urged {
            config.dirty_ratio_min = 0.0;
            if end > self.store.sealed_end(id) {
                config.segment_bytes = 0;
            }
        }
        self.notice_seal();
        let mut survey = self.survey(partition, id, config, now_ms);
        let mut seal_at_ms = Survey::NEVER;
        if let Some((bytes, timestamp)) = self.store.unsealed(id) {
            let since_ms = self.schedule.await_seal(key, now_ms - millis(backoff));
            if partition.replica.high_watermark() > self.store.sealed_end(id) {
                seal_at_ms = survey.seal_at_ms(Unsealed { bytes, timestamp, since_ms });
            }
        }
        if seal_at_ms <= now_ms && runtime::now() >= self.may_seal_at && self.store.seal() {
            (self.may_seal_at, seal_at_ms) = (runtime::now() + SEAL_INTERVAL_MIN, Survey::NEVER);
            survey = self.survey(partition, id, config, now_ms);
        }
        // Unless they can all go, tombstones alone are not worth a pass over the whole log.
        let compacted = partition.replica.history.compaction;
        let is_free = job::purgeable_end(partition).min(self.store.sealed_end(id)) >= compacted.cleaned();
        let horizon_ms = compacted.horizon_ms().map(|at_ms| if is_free { at_ms } else { at_ms.max(now_ms + 1) });
        self.schedule.cancel(key);
        match survey.due(horizon_ms) {
            Due::Now { end, bytes } => return Some(Order { key, end, bytes }),
            Due::At(at_ms) if at_ms.min(seal_at_ms) == Survey::NEVER => {}
            Due::At(at_ms) => self.schedule.look_at(key, at_ms.min(seal_at_ms), now_ms),
        }
        None
    }

    fn survey(&self, partition: &Partition, id: ReplicaId, config: CompactionConfig, now_ms: i64) -> Survey {
        let mut survey = Survey::new(config, job::dirty_start(partition)..partition.replica.high_watermark(), now_ms);
        self.store.stretches(id, |Stretch { offsets, bytes, max_timestamp, written_ms }| {
            survey.add(offsets, bytes, max_timestamp, written_ms);
        });
        survey
    }
}
