//! The changes that one decision makes to partitions, gathered so that they share a record and spread their leaders.

use super::Policy;
use super::draft::Draft;
use crate::metadata::{Image, Partition, Record, Topic};
use crate::types::{BrokerId, PartitionKey, TopicId};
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
        let (image, policy) = (self.image, self.enter(topic));
        let before = self.changed.get(&key).map(Rc::as_ref).or_else(|| topic.partition(key.index))?;
        let mut draft = Draft::new(image, policy, before.clone());
        let outcome = edit(&mut draft);
        if let Some(next) = draft.settle(before, |candidates| self.gains.choose(image, candidates)) {
            self.changed.insert(key, Rc::new(next));
        }
        Some(outcome)
    }

    /// Changes each partition of `topic` that is `affected`. This revision must not have changed any of them yet.
    pub fn sweep_topic(&mut self, topic: &Topic, affected: impl Fn(&Partition) -> bool, edit: impl Fn(&mut Draft)) {
        let (image, policy) = (self.image, self.enter(topic));
        // Partitions that share a value share its fate, unless there was a leader to choose.
        let mut fates = FxHashMap::<*const Partition, Option<Rc<Partition>>>::default();
        for (key, before) in topic.keyed().filter(|(_, partition)| affected(partition)) {
            let next = fates.get(&ptr::from_ref(before)).cloned().unwrap_or_else(|| {
                let (mut draft, mut had_choice) = (Draft::new(image, policy, before.clone()), false);
                edit(&mut draft);
                let next = draft.settle(before, |candidates| {
                    had_choice = true;
                    self.gains.choose(image, candidates)
                });
                let next = next.map(Rc::new);
                if !had_choice {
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
                self.gains.in_topic.clear();
                self.topic.insert((topic.id, self.cluster.for_topic(&topic.name, &topic.config))).1
            }
        }
    }
}
