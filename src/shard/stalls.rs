//! Keeps the writes that wait for one disk from using up the memory that producers to the other disks need.
//! - It acts only while some producer waits for that memory, so a disk that is merely slow refuses nothing otherwise.
//! - A store keeps the batches that it is relieved of. It takes no more until it moves on, which bounds them.

use super::{Shard, appends::Ack};
use crate::runtime;
use std::{pin::pin, rc::Rc, time::Duration};

/// Far longer than a working disk takes over one commit.
const STALL_TIME: Duration = Duration::from_secs(1);

impl Shard {
    /// If producers wait for this shard's memory, has every shard look for a store that is to blame.
    pub fn relieve_producers(&self) {
        if !self.memory.appends.has_waiters() || self.sites.iter().all(|it| it.directory == self.sites[0].directory) {
            return;
        }
        for to in self.mailbox.shards() {
            self.mailbox.send(to, |shard: Rc<Self>| {
                (0..shard.stores.len()).for_each(|store| runtime::spawn(shard.clone().shed_if_stalled(store)).detach());
            });
        }
    }

    async fn shed_if_stalled(self: Rc<Self>, store: usize) {
        let owned = &self.stores[store];
        let mut moved_on = pin!(owned.while_online(owned.until_oldest_reached()));
        if runtime::timeout(STALL_TIME, &mut moved_on).await.is_some() || owned.is_stalled.replace(true) {
            return;
        }
        self.dismiss_expected(owned, |ack| matches!(ack, Ack::Front(_)));
        moved_on.await;
        owned.is_stalled.set(false);
    }
}
