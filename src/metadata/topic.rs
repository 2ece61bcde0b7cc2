//! One topic of an image.

use super::Partition;
use crate::config::Overrides;
use crate::types::{PartitionKey, TopicId};
use std::sync::Arc;

pub const OFFSETS_TOPIC: &str = "__consumer_offsets";

/// Whether Kafka reserves this name for a coordinator's state.
pub fn is_internal(name: &str) -> bool {
    matches!(name, OFFSETS_TOPIC | "__transaction_state" | "__share_group_state")
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Topic {
    pub id: TopicId,
    pub name: Arc<str>,
    /// Pointers, because the vector allocates 64 slots at a time and partitions in the same state share one value.
    pub partitions: imbl::Vector<Arc<Partition>>,
    pub config: Overrides,
}

impl Topic {
    pub fn partition(&self, index: i32) -> Option<&Partition> {
        self.partitions.get(usize::try_from(index).ok()?).map(Arc::as_ref)
    }

    pub fn is_internal(&self) -> bool {
        is_internal(&self.name)
    }

    /// That of the first partition, as in Kafka.
    pub fn replication_factor(&self) -> usize {
        self.partition(0).map_or(1, Partition::replication_factor)
    }

    /// The partitions in order, each with its key.
    pub fn keyed(&self) -> impl Iterator<Item = (PartitionKey, &Partition)> {
        (0..).zip(&self.partitions).map(|(index, partition)| (PartitionKey { topic: self.id, index }, &**partition))
    }
}
