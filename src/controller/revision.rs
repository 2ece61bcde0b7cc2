//! The changes that one decision makes to partitions, gathered so that they share a record and spread their leaders.

use super::Policy;
use super::draft::Draft;
use crate::metadata::{Image, Partition, Record, Topic};
use crate::types::{BrokerId, PartitionKey, TopicId};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

pub(super) struct Revision<'a> {
    pub image: &'a Image,
    cluster: Policy,
    /// The topic that was changed last.
    topic: Option<(TopicId, Policy)>,
    changed: BTreeMap<PartitionKey, Partition>,
    gains: Gains,
}

/// The leaderships that each broker has gained in this revision.
#[derive(Default)]
pub(super) struct Gains {
    in_topic: FxHashMap<BrokerId, usize>,
    in_all: FxHashMap<BrokerId, usize>,
}

impl Gains {
    /// Evens out each topic first, since one may carry all the traffic, and then the brokers' totals.
    pub fn choose(&mut self, image: &Image, candidates: &[BrokerId]) -> BrokerId {
        let gained = |gains: &FxHashMap<_, _>, id| gains.get(&id).copied().unwrap_or(0);
        let burden = |&id: &BrokerId| (gained(&self.in_topic, id), image.load(id).leaders + gained(&self.in_all, id));
        let chosen = candidates.iter().copied().min_by_key(burden).expect("a candidate");
        *self.in_topic.entry(chosen).or_default() += 1;
        *self.in_all.entry(chosen).or_default() += 1;
        chosen
    }
}

impl<'a> Revision<'a> {
    pub fn new(image: &'a Image) -> Self {
        let cluster = Policy::of_cluster(image);
        Self { image, cluster, topic: None, changed: BTreeMap::new(), gains: Gains::default() }
    }

    /// Lets `edit` change a partition, which it sees with this revision's earlier changes. `None` if there is no such
    /// partition.
    pub fn change<T>(&mut self, key: PartitionKey, edit: impl FnOnce(&mut Draft) -> T) -> Option<T> {
        let topic = self.image.topic(&key.topic)?;
        Some(self.change_known(topic, key, topic.partition(key.index)?, edit))
    }

    /// Changes each partition of `topic` that is `affected`.
    pub fn sweep_topic(&mut self, topic: &Topic, affected: impl Fn(&Partition) -> bool, edit: impl Fn(&mut Draft)) {
        for (key, partition) in topic.keyed().filter(|(_, partition)| affected(partition)) {
            self.change_known(topic, key, partition, &edit);
        }
    }

    pub fn sweep(&mut self, affected: impl Fn(&Partition) -> bool, edit: impl Fn(&mut Draft)) {
        self.image.topics().for_each(|topic| self.sweep_topic(topic, &affected, &edit));
    }

    pub fn into_records(self) -> Vec<Record> {
        self.image.change_records(self.changed)
    }

    fn change_known<T>(
        &mut self,
        topic: &Topic,
        key: PartitionKey,
        recorded: &Partition,
        edit: impl FnOnce(&mut Draft) -> T,
    ) -> T {
        let (image, policy) = (self.image, self.enter(topic));
        let before = self.changed.get(&key).unwrap_or(recorded);
        let mut draft = Draft::new(image, policy, before.clone());
        let outcome = edit(&mut draft);
        if let Some(next) = draft.settle(before, |candidates| self.gains.choose(image, candidates)) {
            self.changed.insert(key, next);
        }
        outcome
    }

    fn enter(&mut self, topic: &Topic) -> Policy {
        match self.topic {
            Some((id, policy)) if id == topic.id => policy,
            _ => {
                self.gains.in_topic.clear();
                self.topic.insert((topic.id, self.cluster.for_topic(&topic.name, &topic.config))).1
            }
        }
    }
}
