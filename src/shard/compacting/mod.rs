//! Drives key compaction: a task for each store looks at the partitions that have changed, and compacts those that are
//! due. Leaders and followers do the same. `docs/compaction.md` has the rules; `crate::compaction` applies them.
//! - A partition is looked at after a commit, a change of its metadata, the seal of its extent, or a time that the last
//!   look named. Others cost nothing, and with none there is no timer.
//! - A failure rests one partition for a while.

mod job;
mod look;
mod passes;
mod schedule;

use super::{Shard, partition::Partition};
use crate::{
    config::{CleanerConfig, CompactionConfig},
    protocol::TopicRef,
    runtime::{self, Instant, OncePerSecond, Task, sync::Signal},
    store::Store,
    types::{Offset, PartitionKey},
};
use schedule::Schedule;
use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    time::Duration,
};

const BACKOFF_MIN: Duration = Duration::from_millis(50);

/// The partitions of one store that the next round looks at.
#[derive(Default)]
pub(super) struct Agenda {
    keys: RefCell<BTreeSet<PartitionKey>>,
    added: Signal,
    /// Those that a damaged replica needs compacted, and how far.
    urged: RefCell<BTreeMap<PartitionKey, Offset>>,
}

struct Compactor<'a> {
    shard: &'a Shard,
    /// Which of the shard's stores it serves.
    index: usize,
    store: &'a Rc<Store>,
    agenda: &'a Agenda,
    schedule: Schedule,
    may_seal_at: Instant,
    warnings: OncePerSecond,
}

impl Shard {
    pub(super) fn start_compacting(self: &Rc<Self>) -> Vec<Task<()>> {
        (0..self.stores.len()).map(|index| runtime::spawn(self.clone().keep_compacting(index))).collect()
    }

    /// Has the partition looked at in the next round, or if it is empty, after its first commit.
    #[cold]
    pub(super) fn consider_compaction(&self, key: PartitionKey, partition: &mut Partition) {
        partition.awaits_records = partition.stored.is_none();
        if let Some((store, _)) = partition.stored {
            self.stores[store].compacting.add(key);
        }
    }

    /// Has the partition compacted up to `end`, however little of it is dirty.
    pub(super) fn urge_compaction(&self, key: PartitionKey, end: Offset) {
        let partitions = self.partitions.borrow();
        let behind = partitions.get(&key).filter(|partition| partition.replica.history.compaction.cleaned() < end);
        if let Some((store, _)) = behind.and_then(|partition| partition.stored) {
            self.stores[store].compacting.urged.borrow_mut().insert(key, end);
            self.stores[store].compacting.add(key);
        }
    }

    async fn keep_compacting(self: Rc<Self>, index: usize) {
        let (store, agenda) = (&self.stores[index].store, &self.stores[index].compacting);
        let (schedule, may_seal_at, warnings) = Default::default();
        let mut compactor = Compactor { shard: &self, index, store, agenda, schedule, may_seal_at, warnings };
        loop {
            while agenda.keys.borrow().is_empty() && compactor.schedule.is_empty() {
                agenda.added.raised().await;
            }
            let began = runtime::now();
            while runtime::timeout_at(began + self.cleaner_config().backoff, self.view_changed()).await.is_some() {}
            compactor.round().await;
        }
    }

    fn cleaner_config(&self) -> CleanerConfig {
        let image = self.image();
        let broker = image.broker_config(self.settings.node_id);
        let config = CleanerConfig::resolve(&self.settings, image.cluster_config(), broker);
        CleanerConfig { backoff: config.backoff.clamp(BACKOFF_MIN, schedule::WAIT_MAX), ..config }
    }

    /// `None` unless the topic is compacted.
    fn compaction_config(&self, key: PartitionKey) -> Option<CompactionConfig> {
        let view = self.view.borrow();
        let config = &view.route(TopicRef::Id(key.topic))?.config;
        config.cleanup_compact.then_some(config.compaction)
    }
}

impl Agenda {
    fn add(&self, key: PartitionKey) {
        self.keys.borrow_mut().insert(key);
        self.added.raise();
    }
}

impl Compactor<'_> {
    async fn round(&mut self) {
        self.notice_seal();
        let mut keys = self.agenda.keys.take();
        keys.retain(|key| !self.schedule.is_resting(*key));
        keys.extend(self.schedule.take_due(runtime::wall_clock_ms()));
        let config = self.shard.cleaner_config();
        // Turning it on again changes the metadata of every partition.
        if !config.is_enabled {
            return self.schedule = Schedule::default();
        }
        let mut orders = Vec::new();
        for key in keys {
            orders.extend(self.look(key, config.backoff));
            runtime::pace().await;
        }
        self.carry_out(orders).await;
    }

    fn notice_seal(&mut self) {
        self.schedule.take_sealed(self.store.seals()).for_each(|key| self.agenda.add(key));
    }
}
