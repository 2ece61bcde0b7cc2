//! Changes to many partitions in one record, at six bytes each.
//!
//! A failover does the same few things to all its partitions, which differ only in their epochs. So the record lists
//! each distinct step once, with epochs as increments, and gives each partition the number of its step.

use super::level::COMPACT_CHANGES;
use super::{Image, Partition, Record};
use crate::types::{LeaderEpoch, PartitionKey, TopicId};
use rkyv::{Archive, Deserialize, Serialize};
use rustc_hash::FxHashMap;
use std::ptr;

/// Keeps a step's number within 16 bits.
const PARTITIONS_PER_RECORD_MAX: usize = 1 << 16;

#[derive(Clone, Debug, Default, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct PartitionChanges {
    pub(super) steps: Vec<Step>,
    /// For each topic, the index and step of each partition that changes.
    pub(super) topics: Vec<(TopicId, Vec<(i32, u16)>)>,
}

/// A partition's next state, with its epochs counted from the present ones. A lossy epoch or places that it
/// lacks stay as they are.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Archive, Serialize, Deserialize)]
pub(super) struct Step(Partition);

impl Step {
    fn between(old: &Partition, new: &Partition) -> Self {
        let since = |epoch: LeaderEpoch| LeaderEpoch(epoch.0 - old.leader_epoch.0);
        Self(Partition {
            leader_epoch: since(new.leader_epoch),
            partition_epoch: new.partition_epoch - old.partition_epoch,
            lossy_epoch: new.lossy_epoch.filter(|_| new.lossy_epoch != old.lossy_epoch).map(since),
            places: if new.places == old.places { Vec::new() } else { new.places.clone() },
            ..new.clone()
        })
    }

    pub fn applied_to(&self, old: &Partition) -> Partition {
        let after = |rise: LeaderEpoch| LeaderEpoch(old.leader_epoch.0.saturating_add(rise.0));
        Partition {
            leader_epoch: after(self.0.leader_epoch),
            partition_epoch: old.partition_epoch.saturating_add(self.0.partition_epoch),
            lossy_epoch: self.0.lossy_epoch.map(after).or(old.lossy_epoch),
            places: if self.0.places.is_empty() { old.places.clone() } else { self.0.places.clone() },
            ..self.0.clone()
        }
    }
}

impl Image {
    /// The records that give existing partitions new states, in the best form that the cluster's level allows.
    /// `changes` names each partition once, and those of a topic together.
    pub fn change_records<'a>(&self, changes: impl IntoIterator<Item = (PartitionKey, &'a Partition)>) -> Vec<Record> {
        let mut changes = changes.into_iter().peekable();
        if self.metadata_level() < COMPACT_CHANGES {
            return changes
                .map(|(key, new)| Record::ChangePartition { key, partition: Box::new(new.clone()) })
                .collect();
        }
        let mut records = Vec::new();
        while changes.peek().is_some() {
            records.push(Record::ChangePartitions(self.pack(changes.by_ref().take(PARTITIONS_PER_RECORD_MAX))));
        }
        records
    }

    fn pack<'a>(&self, changes: impl Iterator<Item = (PartitionKey, &'a Partition)>) -> PartitionChanges {
        let PartitionChanges { mut steps, mut topics } = PartitionChanges::default();
        let (mut by_step, mut by_address) = (FxHashMap::default(), FxHashMap::default());
        for (key, new) in changes {
            let old = self.partition(key).expect("only a partition that exists is changed");
            let number = *by_address.entry((ptr::from_ref(old), ptr::from_ref(new))).or_insert_with(|| {
                *by_step.entry(Step::between(old, new)).or_insert_with_key(|step| {
                    steps.push(step.clone());
                    (steps.len() - 1) as u16
                })
            });
            match topics.last_mut() {
                Some((topic, partitions)) if *topic == key.topic => partitions.push((key.index, number)),
                _ => topics.push((key.topic, vec![(key.index, number)])),
            }
        }
        PartitionChanges { steps, topics }
    }
}
