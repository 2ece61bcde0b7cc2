//! How much each replica holds, and how much of that is committed.

use super::{Shard, View};
use crate::{
    mailbox::Mailbox,
    replica::Held,
    runtime,
    types::{Offset, PartitionKey},
};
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
        let mut sizes = self.ask_owners(mailbox, keys, |shard, key| Some(shard.size(key))).await;
        sizes.sort_by_key(|size| size.key);
        sizes
    }

    /// Of those that have a replica here that leads or is in sync.
    pub async fn high_watermarks(
        &self,
        mailbox: &Mailbox,
        keys: impl Iterator<Item = PartitionKey>,
    ) -> Vec<(PartitionKey, Offset)> {
        let look = |shard: &Shard, key| {
            let marks = shard.partitions.borrow().get(&key)?.marks_for(None, true).ok()?;
            Some((key, marks.high_watermark))
        };
        self.ask_owners(mailbox, keys, look).await
    }

    /// Each owner looks at its partitions in short slices.
    async fn ask_owners<T: Clone + Send + 'static>(
        &self,
        mailbox: &Mailbox,
        keys: impl Iterator<Item = PartitionKey>,
        look: fn(&Shard, PartitionKey) -> Option<T>,
    ) -> Vec<T> {
        let mut owned = vec![Vec::new(); mailbox.shards().len()];
        for key in keys {
            self.owner(key).into_iter().for_each(|owner| owned[owner.number()].push(key));
            runtime::pace().await;
        }
        let ask = |(owner, keys): (_, Vec<PartitionKey>)| {
            mailbox.call(owner, async move |shard: Rc<Shard>| {
                let mut found = Vec::with_capacity(keys.len());
                for key in keys {
                    found.extend(look(&shard, key));
                    runtime::pace().await;
                }
                found
            })
        };
        join_all(mailbox.shards().zip(owned).map(ask)).await.concat()
    }
}

impl Shard {
    pub(super) fn size(&self, key: PartitionKey) -> Size {
        let found = self.partitions.borrow().get(&key).map(|partition| (partition.replica.log(), partition.stored));
        let (log, stored) = found.unwrap_or_default();
        Size { key, log, bytes: stored.map_or(0, |(store, replica)| self.stores[store].store.retained_bytes(replica)) }
    }
}
