//! One group's committed offsets, whatever protocol its members speak, and what they cost in memory.

use super::Name;
use crate::types::{LeaderEpoch, Offset, TopicId};
use std::{collections::BTreeMap, ops::Bound};

/// An entry in a half-full tree node, and the headers of its strings.
const ENTRY_BYTES: usize = 288;

#[derive(Default)]
pub(super) struct Offsets {
    entries: BTreeMap<(Name, i32), Committed>,
    bytes: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Committed {
    pub offset: Offset,
    pub leader_epoch: Option<LeaderEpoch>,
    pub metadata: Name,
    /// Missing from the records of Kafka before 4.1.
    pub topic_id: Option<TopicId>,
    pub committed_at_ms: i64,
    pub expires_at_ms: Option<i64>,
}

impl Offsets {
    /// The group's id counts each time because each record repeats it: so the budget bounds what is written, too.
    pub fn cost(group: &str, topic: &str, metadata: &str) -> usize {
        ENTRY_BYTES + group.len() + topic.len() + metadata.len()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn get(&self, topic: &Name, partition: i32) -> Option<&Committed> {
        self.entries.get(&(topic.clone(), partition))
    }

    /// In order of topic and partition.
    pub fn iter(&self) -> impl Iterator<Item = (&Name, i32, &Committed)> {
        self.iter_from(Bound::Unbounded)
    }

    pub fn iter_from(&self, start: Bound<(Name, i32)>) -> impl Iterator<Item = (&Name, i32, &Committed)> {
        self.entries
            .range((start, Bound::Unbounded))
            .map(|((topic, partition), committed)| (topic, *partition, committed))
    }

    pub fn set(&mut self, group: &str, topic: &Name, partition: i32, value: Option<Committed>) {
        let cost = |value: &Option<Committed>| value.as_ref().map_or(0, |it| Self::cost(group, topic, &it.metadata));
        self.bytes += cost(&value);
        let old = match value {
            Some(value) => self.entries.insert((topic.clone(), partition), value),
            None => self.entries.remove(&(topic.clone(), partition)),
        };
        self.bytes -= cost(&old);
    }
}
