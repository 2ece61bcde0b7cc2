//! All that the clients were told, checked as it arrives. A broken invariant panics, with its name first.

use crate::partition::Partition;
use kafka_protocol::messages::TopicName;
use penstock::types::{PartitionKey, TopicId};
use std::collections::{BTreeMap, BTreeSet};

/// How a message starts if something acknowledged or seen has gone.
pub const LOSS: &str = "loss";

#[derive(Default)]
pub struct History {
    /// Every life of every topic whose creation is known.
    pub topics: BTreeMap<TopicId, Topic>,
    /// Names that are not used again, because a request for an earlier life may still arrive.
    pub retired_names: BTreeSet<TopicName>,
    /// Partitions that had an election which may have lost records, as their topic allows.
    pub forfeited: BTreeSet<PartitionKey>,
    producer_ids: BTreeSet<i64>,
}

pub struct Topic {
    pub name: TopicName,
    pub retention: Retention,
    /// Never deleted, so its name is as good as its id.
    pub lasting: bool,
    /// Its deletion has been asked for.
    pub doomed: bool,
    /// The value of `max.message.bytes` that was last acknowledged.
    pub message_bytes_max: i64,
    /// Earlier values, whose requests may still arrive.
    pub stray_values: Vec<i64>,
    /// A request that names it may still arrive.
    pub has_strays: bool,
    pub is_buffered: bool,
    pub partitions: Vec<Partition>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Retention {
    /// DeleteRecords is allowed.
    pub deletes: bool,
    pub ms: Option<i64>,
    pub bytes: Option<i64>,
    /// `None` unless the topic is compacted.
    pub compaction_lag_ms: Option<i64>,
}

impl Topic {
    pub fn may_have_value(&self, value: Option<&str>) -> bool {
        let value = value.and_then(|value| value.parse().ok());
        value.is_some_and(|value| value == self.message_bytes_max || self.stray_values.contains(&value))
    }
}

impl History {
    pub fn partition(&mut self, key: PartitionKey) -> &mut Partition {
        let partition = &mut self.topics.get_mut(&key.topic).expect("a known topic").partitions[key.index as usize];
        partition.is_forfeited = self.forfeited.contains(&key);
        partition
    }

    /// A broker that is behind takes such a name for an earlier life of the topic.
    pub fn has_namesakes(&self, id: TopicId) -> bool {
        self.topics.values().filter(|topic| topic.name == self.topics[&id].name).count() > 1
    }

    pub fn live_topics(&self) -> impl Iterator<Item = (TopicId, &Topic)> {
        self.topics.iter().filter(|(_, topic)| !topic.doomed).map(|(id, topic)| (*id, topic))
    }

    pub fn live_partitions(&self) -> Vec<PartitionKey> {
        self.live_topics().flat_map(|(_, topic)| topic.partitions.iter().map(|partition| partition.key)).collect()
    }

    pub fn grow(&mut self, id: TopicId, count: usize) {
        let topic = self.topics.get_mut(&id).expect("a known topic");
        let keys = (topic.partitions.len()..count).map(|index| PartitionKey { topic: id, index: index as i32 });
        topic.partitions.extend(keys.map(|key| Partition::new(key, topic.retention)));
    }

    pub fn issued(&mut self, producer_id: i64) {
        assert!(self.producer_ids.insert(producer_id), "metadata: producer id {producer_id} was issued twice");
    }
}
