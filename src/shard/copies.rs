//! Stored copies that the metadata does not name, or not yet. They are kept as they are, and not served.

use super::{PartitionError, Shard, partition::Partition};
use crate::{
    mailbox::Address,
    store::ReplicaId,
    types::{DirectoryId, PartitionKey},
};

/// Where a store is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct StoreSite {
    pub shard: Address,
    /// Its index in that shard.
    pub store: usize,
    pub directory: DirectoryId,
}

/// A copy of a partition that a store held at the start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Found {
    pub key: PartitionKey,
    pub copy: u32,
    pub site: StoreSite,
}

/// Names a copy within its shard.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct CopyKey {
    pub key: PartitionKey,
    pub store: usize,
    pub copy: u32,
}

impl Shard {
    /// Makes `wanted` this shard's replica of its partition. If no such copy is stored, the replica starts empty.
    pub(super) fn claim(&self, wanted: CopyKey) {
        let CopyKey { key, store, copy } = wanted;
        if self.partitions.borrow().get(&key).is_some_and(|held| (held.store, held.copy) == (store, copy)) {
            return;
        }
        self.unclaim(key);
        let found = self.unclaimed.borrow_mut().remove(&wanted).unwrap_or_default();
        self.producer_count.update(|count| count + found.replica.history.producers.len());
        let is_offline = !self.stores[store].is_online();
        self.partitions.borrow_mut().insert(key, Partition { store, copy, is_offline, ..found });
    }

    /// Stops serving a partition, and keeps what is stored of it.
    pub(super) fn unclaim(&self, key: PartitionKey) {
        let Some(partition) = self.withdraw(key, PartitionError::NotLeader) else { return };
        let Partition { replica, store, copy, stored, changed_until, .. } = partition;
        if stored.is_some() {
            let kept = Partition { replica, store, copy, stored, changed_until, ..Partition::default() };
            self.unclaimed.borrow_mut().insert(CopyKey { key, store, copy }, kept);
        }
    }

    pub(super) fn delete(&self, key: PartitionKey, reason: PartitionError) {
        self.erase(self.withdraw(key, reason));
    }

    pub(super) fn discard(&self, copy: CopyKey) {
        let partition = self.unclaimed.borrow_mut().remove(&copy);
        self.erase(partition);
    }

    /// Looks at a copy that one of this shard's stores holds, claimed or not.
    pub(super) fn with_copy<T>(
        &self,
        key: PartitionKey,
        (store, id): (usize, ReplicaId),
        look: impl FnOnce(&Partition) -> T,
    ) -> T {
        let (partitions, unclaimed) = (self.partitions.borrow(), self.unclaimed.borrow());
        let others = unclaimed.range(CopyKey { key, store, copy: 0 }..=CopyKey { key, store, copy: u32::MAX });
        let mut copies = partitions.get(&key).into_iter().chain(others.map(|(_, partition)| partition));
        look(copies.find(|partition| partition.stored == Some((store, id))).expect("a stored copy has a partition"))
    }

    fn withdraw(&self, key: PartitionKey, reason: PartitionError) -> Option<Partition> {
        let mut partition = self.partitions.borrow_mut().remove(&key)?;
        self.producer_count.update(|count| count - partition.replica.history.producers.len());
        self.dismiss_waiters(&mut partition, reason);
        self.dismiss_readers(&partition, reason);
        self.wake_awaiting(&mut partition);
        Some(partition)
    }

    fn erase(&self, partition: Option<Partition>) {
        if let Some((store, replica)) = partition.and_then(|partition| partition.stored) {
            self.stores[store].store.delete_replica(replica);
        }
    }
}
