//! How much of the disk each replica takes.

use super::Shard;
use crate::{runtime, types::PartitionKey};

impl Shard {
    /// The bytes of the batches that each of `keys` retains on this shard.
    pub async fn stored_bytes(&self, keys: Vec<PartitionKey>) -> Vec<(PartitionKey, u64)> {
        let mut sizes = Vec::with_capacity(keys.len());
        for key in keys {
            let stored = self.partitions.borrow().get(&key).and_then(|partition| partition.stored);
            sizes.push((key, stored.map_or(0, |(store, replica)| self.stores[store].store.retained_bytes(replica))));
            runtime::pace().await;
        }
        sizes
    }
}
