//! A shard: the partitions of one core, and the stores that hold them.
//!
//! A shard plays two parts. As an *owner* it appends to and reads its own partitions. As a *front* it serves
//! connections, whose requests it routes to the owners, itself included.
//! - Batches from one front reach a partition in the order submitted.
//! - A batch is acknowledged and shown to readers only once it is committed.

mod appends;
mod collect;
mod commit;
mod error;
mod feed;
mod lookup;
mod memory;
mod outbox;
mod partition;
mod placement;
mod readers;
mod recovery;
mod retention;

pub use crate::{batch::Seek, replica::Marks};
pub use appends::{Appended, Appends, Outcome};
pub use collect::{Collected, Cursor, Report};
pub use error::PartitionError;
pub use feed::Feed;
pub use lookup::FoundTime;
pub use memory::Memory;
pub use placement::{Publisher, Route, View};
pub use recovery::StorePlan;

use crate::{
    config::Settings,
    mailbox::{Address, Mailbox},
    runtime::{self, sync::Notify},
    store::{Store, StoreError},
    types::{LeaderEpoch, PartitionKey},
};
use futures_util::future::{join_all, select_all};
use partition::Partition;
use rustc_hash::FxHashMap;
use std::{
    cell::{Cell, RefCell},
    collections::VecDeque,
    rc::Rc,
    sync::Arc,
};

/// What a partition costs here and in the metadata.
const PARTITION_BYTES: usize = 512;

pub struct Shard {
    mailbox: Rc<Mailbox>,
    settings: Arc<Settings>,
    pub memory: Memory,
    view: RefCell<Arc<View>>,
    view_changed: Notify,
    stores: Vec<OwnedStore>,
    partitions: RefCell<FxHashMap<PartitionKey, Partition>>,
    /// Producers remembered over all partitions.
    producer_count: Cell<usize>,
    readers: RefCell<readers::Readers>,
    appends: RefCell<appends::Table>,
    feeds: RefCell<feed::Table>,
    outbox: outbox::Outbox,
    read_errors: runtime::OncePerSecond,
}

struct OwnedStore {
    store: Rc<Store>,
    replicas: Cell<usize>,
    unsynced: RefCell<VecDeque<commit::Unsynced>>,
}

impl Shard {
    pub fn address(&self) -> Address {
        self.mailbox.address()
    }

    pub fn mailbox(&self) -> &Rc<Mailbox> {
        &self.mailbox
    }

    pub fn settings(&self) -> &Arc<Settings> {
        &self.settings
    }

    pub fn view(&self) -> Arc<View> {
        self.view.borrow().clone()
    }

    /// Resolves at the first change after this call.
    pub fn view_changed(&self) -> impl Future<Output = ()> {
        self.view_changed.notified()
    }

    /// Does the shard's background work, until one of its stores fails.
    pub async fn run(self: Rc<Self>) -> StoreError {
        let _outbox = runtime::spawn(self.clone().send_outbox());
        let _retention = runtime::spawn(self.clone().enforce_retention());
        let _commits: Vec<_> = (0..self.stores.len()).map(|store| runtime::spawn(self.clone().commit(store))).collect();
        let run = |owned: &OwnedStore| {
            let shard = self.clone();
            Box::pin(owned.store.clone().run(move |key| shard.partitions.borrow()[&key].encode_history()))
        };
        select_all(self.stores.iter().map(run)).await.0
    }

    /// Waits until all that was appended is on the disk, for a clean stop.
    pub async fn settle(&self) {
        join_all(self.stores.iter().map(|owned| owned.store.settle())).await;
    }

    fn lead(&self, led: Vec<(PartitionKey, LeaderEpoch)>) {
        let mut partitions = self.partitions.borrow_mut();
        for (key, epoch) in led {
            let partition = partitions.entry(key).or_default();
            if partition.leader_epoch.replace(epoch) != Some(epoch) {
                self.stir(key, partition, usize::MAX);
            }
        }
    }

    /// Drops partitions whose topic's deletion is committed.
    fn delete(&self, keys: Vec<PartitionKey>) {
        for key in keys {
            let Some(partition) = self.partitions.borrow_mut().remove(&key) else { continue };
            if let Some((store, replica)) = partition.stored {
                let owned = &self.stores[store];
                owned.store.delete_replica(replica);
                owned.replicas.update(|count| count - 1);
            }
            self.producer_count.update(|count| count - partition.replica.history.producers.len());

            self.dismiss_readers(&partition, PartitionError::Unknown);
        }
    }

    fn adopt(&self, view: View) {
        // An allocation for each shard, so that no two count references on one cache line.
        *self.view.borrow_mut() = Arc::new(view);
        self.view_changed.notify_all();
        let partition_bytes = self.partitions.borrow().len() * PARTITION_BYTES;
        self.stores.iter().for_each(|owned| owned.store.lend_memory(partition_bytes / self.stores.len()));
    }
}
