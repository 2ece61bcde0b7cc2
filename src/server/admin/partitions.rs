//! Counts partitions by their state. It reads the metadata's image, which any thread may, so no shard does any of this.

use crate::{metadata::Image, types::BrokerId};

#[derive(Default)]
pub(super) struct PartitionCounts {
    /// This and the next two are of those that the broker leads.
    pub led: u64,
    pub under_replicated: u64,
    pub under_minimum: u64,
    /// The broker's replicas that are not in sync.
    pub out_of_sync: u64,
    /// In the whole cluster.
    pub leaderless: u64,
}

impl PartitionCounts {
    pub fn of(image: &Image, broker: BrokerId) -> Self {
        let mut counts = Self::default();
        for partition in image.topics().flat_map(|topic| &topic.partitions) {
            let (leads, in_sync) = (partition.leader == Some(broker), &partition.in_sync);
            counts.led += u64::from(leads);
            counts.under_replicated += u64::from(leads && in_sync.len() < partition.replication_factor());
            counts.under_minimum += u64::from(leads && in_sync.len() < partition.min_in_sync.into());
            counts.out_of_sync += u64::from(partition.replicas.contains(&broker) && !in_sync.contains(&broker));
            counts.leaderless += u64::from(partition.leader.is_none());
        }
        counts
    }
}
