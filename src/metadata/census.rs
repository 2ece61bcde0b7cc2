//! What the controller would otherwise have to walk every partition to learn.

use super::Partition;
use crate::types::{BrokerId, DirectoryId, PartitionKey};
use imbl::{OrdMap, OrdSet};

/// How many partitions a broker or directory holds, is the preferred leader of, and leads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Load {
    pub replicas: usize,
    pub preferred: usize,
    pub leaders: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Census {
    /// Holds no directory without replicas. A lost one counts for as long as a place names it.
    pub loads: OrdMap<(BrokerId, DirectoryId), Load>,
    pub leaderless: OrdSet<PartitionKey>,
    pub reassigning: OrdSet<PartitionKey>,
}

impl Census {
    pub fn load(&self, broker: BrokerId) -> Load {
        let directories = self.loads.range((broker, DirectoryId(0))..=(broker, DirectoryId(u128::MAX)));
        directories.fold(Load::default(), |sum, (_, load)| Load {
            replicas: sum.replicas + load.replicas,
            preferred: sum.preferred + load.preferred,
            leaders: sum.leaders + load.leaders,
        })
    }

    pub fn add(&mut self, key: PartitionKey, partition: &Partition) {
        self.count(partition, 1);
        if partition.leader.is_none() {
            self.leaderless.insert(key);
        }
        if partition.is_reassigning() {
            self.reassigning.insert(key);
        }
    }

    pub fn remove(&mut self, key: PartitionKey, partition: &Partition) {
        self.count(partition, -1);
        if partition.leader.is_none() {
            self.leaderless.remove(&key);
        }
        if partition.is_reassigning() {
            self.reassigning.remove(&key);
        }
    }

    pub fn replace(&mut self, key: PartitionKey, old: &Partition, new: &Partition) {
        if (old.leader, old.is_reassigning()) != (new.leader, new.is_reassigning()) || old.placed().ne(new.placed()) {
            self.remove(key, old);
            self.add(key, new);
        }
    }

    fn count(&mut self, partition: &Partition, change: isize) {
        let step = |count: &mut usize, applies: bool| *count = count.saturating_add_signed(change * applies as isize);
        for (position, (broker, place)) in partition.placed().enumerate() {
            let load = self.loads.entry((broker, place.directory)).or_default();
            step(&mut load.replicas, true);
            step(&mut load.preferred, position == 0);
            step(&mut load.leaders, partition.leader == Some(broker));
            if load.replicas == 0 {
                self.loads.remove(&(broker, place.directory));
            }
        }
    }
}
