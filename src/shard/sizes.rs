//! How much each replica holds.

use super::{Shard, View};
use crate::{mailbox::Mailbox, replica::Held, runtime, types::PartitionKey};
use futures_util::future::join_all;
use std::rc::Rc;

#[derive(Clone, Copy, Debug)]
pub struct Size {
    pub key: PartitionKey,
    pub log: Held,
    /// Of the batches that it retains.
    pub bytes: u64,
}

impl View {
    /// Asks the owners. The sizes are in the order of their keys, without those that have no owner.
    pub async fn sizes(&self, mailbox: &Mailbox, keys: impl Iterator<Item = PartitionKey>) -> Vec<Size> {
        let mut owned = vec![Vec::new(); mailbox.shards().len()];
        for key in keys {
            self.owner(key).into_iter().for_each(|owner| owned[owner.number()].push(key));
            runtime::pace().await;
        }
        let measure = |(owner, keys)| mailbox.call(owner, async |shard: Rc<Shard>| shard.sizes(keys).await);
        let mut sizes = join_all(mailbox.shards().zip(owned).map(measure)).await.concat();
        sizes.sort_by_key(|size| size.key);
        sizes
    }
}

impl Shard {
    async fn sizes(&self, keys: Vec<PartitionKey>) -> Vec<Size> {
        let mut sizes = Vec::with_capacity(keys.len());
        for key in keys {
            sizes.push(self.size(key));
            runtime::pace().await;
        }
        sizes
    }

    pub(super) fn size(&self, key: PartitionKey) -> Size {
        let found = self.partitions.borrow().get(&key).map(|partition| (partition.replica.log(), partition.stored));
        let (log, stored) = found.unwrap_or_default();
        Size { key, log, bytes: stored.map_or(0, |(store, replica)| self.stores[store].store.retained_bytes(replica)) }
    }
}
