//! Finds the directories that hang, or die while idle, and tells the shards of every change.

use crate::{
    mailbox::Mailbox,
    runtime,
    shard::Shard,
    store::{Directories, Slot},
};
use futures_util::future::{join, join_all};
use std::{cell::Cell, rc::Rc, time::Duration};

const CHECK_INTERVAL: Duration = Duration::from_secs(2);

pub(super) struct Health {
    pub directories: Rc<Directories>,
    pub mailbox: Rc<Mailbox>,
    /// Whether the stores are open.
    pub has_shards: Cell<bool>,
}

impl Health {
    /// Runs until the directory has failed.
    pub async fn watch(self: Rc<Self>, slot: Rc<Slot>) {
        // A lone directory has nothing to hold up, and its next write finds it out.
        let is_probed = self.directories.data().nth(1).is_some();
        loop {
            runtime::sleep(CHECK_INTERVAL).await;
            let Some(directory) = slot.directory() else { return };
            let probe = async {
                if is_probed && let Err(error) = directory.probe().await {
                    self.directories.fail(&slot, error.into());
                }
            };
            let (id, shards) = (slot.id(), self.mailbox.shards().filter(|_| self.has_shards.get()));
            let ask = |to| self.mailbox.call(to, async move |shard: Rc<Shard>| shard.await_disk(id).await);
            self.directories.time(&slot, join(probe, join_all(shards.map(ask)))).await;
            self.directories.revive(&slot);
        }
    }

    pub async fn tell_shards(self: Rc<Self>) {
        loop {
            let changed = self.directories.changed();
            for (id, condition) in self.directories.data().map(|slot| (slot.id(), slot.condition())) {
                let tell = async move |shard: Rc<Shard>| shard.set_condition(id, condition).await;
                join_all(self.mailbox.shards().map(|to| self.mailbox.call(to, tell))).await;
            }
            changed.await;
        }
    }
}
