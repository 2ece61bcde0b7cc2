//! How much of a shard's memory for unsynced batches each directory may hold.
//! A link waits for a directory that is out of credit, but not for long: other directories' batches are behind.

use crate::{
    runtime::{
        self,
        sync::{Budget, Grant},
    },
    shard::StoreSite,
    types::DirectoryId,
};
use std::{cell::Cell, time::Duration};

/// Well below the time after which a leader drops a follower.
pub(super) const DISK_PATIENCE: Duration = Duration::from_millis(250);

pub(super) struct Credits {
    all: Budget,
    directories: Vec<Credit>,
    /// For each shard and each of its stores, an index into `directories`.
    stores: Vec<Vec<usize>>,
}

struct Credit {
    budget: Budget,
    /// A wait for it has run out, and it has had no room since.
    is_stalled: Cell<bool>,
}

impl Credits {
    /// A shard's sites are listed in the order of its stores.
    pub fn new(all: &Budget, shards: usize, sites: &[StoreSite]) -> Self {
        let mut ids: Vec<DirectoryId> = sites.iter().map(|site| site.directory).collect();
        ids.sort();
        ids.dedup();
        let mut stores = vec![Vec::new(); shards];
        for site in sites {
            stores[site.shard.number()].push(ids.partition_point(|id| *id < site.directory));
        }
        let credit = |_| Credit { budget: Budget::new(all.total() / 2), is_stalled: Cell::new(false) };
        Self { all: all.clone(), directories: ids.iter().map(credit).collect(), stores }
    }

    pub fn has_several(&self) -> bool {
        self.directories.len() > 1
    }

    #[inline]
    pub fn directory_of(&self, shard: usize, store: usize) -> usize {
        self.stores[shard][store]
    }

    /// False if the directory has no room, and its batches should be refused.
    pub async fn await_room(&self, directory: usize) -> bool {
        let Credit { budget, is_stalled } = &self.directories[directory];
        let is_spent = self.has_several() && budget.available() == 0;
        if is_spent && (is_stalled.get() || runtime::timeout(DISK_PATIENCE, budget.has_room()).await.is_none()) {
            is_stalled.set(true);
            return false;
        }
        is_stalled.set(false);
        self.all.has_room().await;
        true
    }

    pub fn take(&self, directory: usize, bytes: usize) -> [Grant; 2] {
        [self.all.force(bytes), self.directories[directory].budget.force(bytes)]
    }
}
