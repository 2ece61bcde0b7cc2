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
use futures_util::future::select;
use std::{cell::Cell, pin::pin, time::Duration};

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
        if !self.has_several() {
            self.all.has_room().await;
            return true;
        }
        let Credit { budget, is_stalled } = &self.directories[directory];
        // One that holds nothing may overdraw, since disks that hang may have all the rest.
        let is_spent = budget.available() == 0 || (self.all.available() == 0 && budget.used() > 0);
        let room = async {
            if budget.available() == 0 {
                budget.has_room().await;
            }
            select(pin!(self.all.has_room()), pin!(budget.acquire(budget.total()))).await;
        };
        let has_room = !is_spent || (!is_stalled.get() && runtime::timeout(DISK_PATIENCE, room).await.is_some());
        is_stalled.set(!has_room);
        has_room
    }

    pub fn take(&self, directory: usize, bytes: usize) -> [Grant; 2] {
        [self.all.force(bytes), self.directories[directory].budget.force(bytes)]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{mailbox::Address, runtime::sim};
    use futures_util::future::join;

    #[test]
    fn disks_that_hang_with_all_the_credit_hold_up_no_other() {
        sim::run(0, async |_| {
            let site = |store| StoreSite { shard: Address::shard(0), store, directory: DirectoryId(store as u128) };
            let credits = Credits::new(&Budget::new(100), 1, &[0, 1, 2, 3].map(site));
            let room = async |directory| runtime::timeout(2 * DISK_PATIENCE, credits.await_room(directory)).await;
            let _hung = [(0, 50), (1, 50), (2, 10)].map(|(directory, bytes)| credits.take(directory, bytes));
            for directory in 0..3 {
                assert_eq!(room(directory).await, Some(false), "directory {directory}");
            }
            assert_eq!(room(3).await, Some(true));

            let (held, began) = (credits.take(3, 10), runtime::now());
            let sync = async {
                runtime::sleep(DISK_PATIENCE / 2).await;
                drop(held);
            };
            let (waited, ()) = join(async { (room(3).await, began.elapsed() >= DISK_PATIENCE / 2) }, sync).await;
            assert_eq!(waited, (Some(true), true));
        });
    }
}
