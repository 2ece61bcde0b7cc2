//! The changes that one decision makes to partitions, gathered so that they share a record and spread their leaders.

use super::Policy;
use super::draft::Draft;
use super::gains::Gains;
use crate::metadata::{Image, Partition, Record, Topic};
use crate::types::{PartitionKey, TopicId};
use rustc_hash::FxHashMap;
use std::{collections::BTreeMap, ptr, rc::Rc};

pub(super) struct Revision<'a> {
    pub image: &'a Image,
    cluster: Policy,
    /// The topic that was changed last.
    topic: Option<(TopicId, Policy)>,
    changed: BTreeMap<PartitionKey, Rc<Partition>>,
    gains: Gains,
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
        let (image, policy) = (self.image, self.enter(topic));
        let before = self.changed.get(&key).map(Rc::as_ref).or_else(|| topic.partition(key.index))?;
        let mut draft = Draft::new(image, policy, before.clone());
        let outcome = edit(&mut draft);
        if let Some(next) = draft.settle(before, &mut self.gains) {
            self.changed.insert(key, Rc::new(next));
        }
        Some(outcome)
    }

    /// Changes each partition of `topic` that is `affected`. This revision must not have changed any of them yet.
    pub fn sweep_topic(&mut self, topic: &Topic, affected: impl Fn(&Partition) -> bool, edit: impl Fn(&mut Draft)) {
        let (image, policy) = (self.image, self.enter(topic));
        // Partitions that share a value share its fate, unless there was something to choose.
        let mut fates = FxHashMap::<*const Partition, Option<Rc<Partition>>>::default();
        for (key, before) in topic.keyed().filter(|(_, partition)| affected(partition)) {
            let next = fates.get(&ptr::from_ref(before)).cloned().unwrap_or_else(|| {
                let (mut draft, choices) = (Draft::new(image, policy, before.clone()), self.gains.choices);
                edit(&mut draft);
                let next = draft.settle(before, &mut self.gains).map(Rc::new);
                if self.gains.choices == choices {
                    fates.insert(before, next.clone());
                }
                next
            });
            self.changed.extend(next.map(|next| (key, next)));
        }
    }

    pub fn sweep(&mut self, affected: impl Fn(&Partition) -> bool, edit: impl Fn(&mut Draft)) {
        self.image.topics().for_each(|topic| self.sweep_topic(topic, &affected, &edit));
    }

    pub fn into_records(self) -> Vec<Record> {
        self.image.change_records(self.changed.iter().map(|(key, next)| (*key, &**next)))
    }

    fn enter(&mut self, topic: &Topic) -> Policy {
        match self.topic {
            Some((id, policy)) if id == topic.id => policy,
            _ => {
                self.gains.begin_topic();
                self.topic.insert((topic.id, self.cluster.for_topic(&topic.name, &topic.config))).1
            }
        }
    }
}
