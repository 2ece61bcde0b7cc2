//! One topic of an image.

use super::Partition;
use crate::config::Overrides;
use crate::types::{BrokerId, TopicId};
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

    /// The partitions in order, with equal neighbours counted instead of repeated.
    pub(super) fn runs(&self) -> Vec<(&Arc<Partition>, u32)> {
        let mut runs: Vec<(&Arc<Partition>, u32)> = Vec::new();
        for partition in &self.partitions {
            match runs.last_mut() {
                Some((last, count)) if *last == partition => *count += 1,
                _ => runs.push((partition, 1)),
            }
        }
        runs
    }

    /// This topic with new epochs on the partitions that `leader` leads, or `None` if it leads none.
    pub(super) fn renewed(&self, leader: BrokerId) -> Option<Self> {
        if !self.partitions.iter().any(|partition| partition.leader == Some(leader)) {
            return None;
        }
        let mut partitions = imbl::Vector::new();
        for (partition, count) in self.runs() {
            let mut partition = partition.clone();
            if partition.leader == Some(leader) {
                let partition = Arc::make_mut(&mut partition);
                partition.leader_epoch.0 += 1;
                partition.partition_epoch += 1;
            }
            partitions.extend(std::iter::repeat_n(partition, count as usize));
        }
        Some(Self { partitions, ..self.clone() })
    }
}
