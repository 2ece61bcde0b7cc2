//! A shard's stores, each of which may go offline with its directory while the others carry on.
//! - An offline store's partitions keep their roles, so that one that only hung can go on from where it was.
//! - Nothing waits for an offline store.

use super::{
    Event, PartitionError, Shard, commit::Expected, compacting::Agenda, owner::StoreOwner, partition::Partition,
};
use crate::{
    runtime::{self, sync::Notify},
    store::{Condition, Store, StoreError},
    types::DirectoryId,
};
use futures_util::future::{Either, join_all, select};
use std::{
    cell::{Cell, RefCell},
    collections::VecDeque,
    pin::pin,
    rc::Rc,
    time::Duration,
};

pub(super) struct OwnedStore {
    pub store: Rc<Store>,
    pub directory: DirectoryId,
    pub unsynced: RefCell<VecDeque<Expected>>,
    /// The same for buffered batches.
    pub unwritten: RefCell<VecDeque<Expected>>,
    pub compacting: Agenda,
    /// It refuses producers until its disk has taken the oldest batch that waits.
    pub is_stalled: Cell<bool>,
    condition: Cell<Condition>,
    condition_changed: Notify,
    /// Each overdue read for a follower holds a clone.
    overdue_reads: Rc<()>,
}

impl OwnedStore {
    pub fn new(store: Rc<Store>, directory: DirectoryId) -> Self {
        let (unsynced, unwritten, compacting, is_stalled, condition_changed, overdue_reads) = Default::default();
        let condition = Cell::new(Condition::Online);
        Self {
            store,
            directory,
            unsynced,
            unwritten,
            compacting,
            is_stalled,
            condition,
            condition_changed,
            overdue_reads,
        }
    }

    pub fn is_online(&self) -> bool {
        self.condition.get() == Condition::Online
    }

    /// Drops `work` and gives `None` if the store is offline before that is done.
    pub async fn while_online<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        match select(pin!(work), pin!(self.condition_changed.until(|| !self.is_online()))).await {
            Either::Left((output, _)) => Some(output),
            Either::Right(_) => None,
        }
    }

    /// The same for a read that a follower waits for. Once it has taken `patience`, the store counts as stuck.
    pub async fn read_for_follower<T>(&self, patience: Duration, read: impl Future<Output = T>) -> Option<T> {
        let mut read = pin!(self.while_online(read));
        if let Some(output) = runtime::timeout(patience, &mut read).await {
            return output;
        }
        let _overdue = self.overdue_reads.clone();
        read.await
    }

    /// Whether a follower's lag may be this store's fault.
    pub fn is_stuck(&self) -> bool {
        !self.is_online() || Rc::strong_count(&self.overdue_reads) > 1
    }

    pub async fn until_failed(&self) {
        self.condition_changed.until(|| self.condition.get() == Condition::Failed).await;
    }
}

impl Shard {
    /// Does one store's writing, until it or another store of its directory fails.
    pub(super) async fn run_store(self: Rc<Self>, index: usize, report: impl Fn(DirectoryId, StoreError)) {
        let (owned, shard) = (&self.stores[index], self.clone());
        let run = owned.store.clone().run(StoreOwner { shard, store: index });
        let failure = match select(pin!(run), pin!(owned.until_failed())).await {
            Either::Left((error, _)) => error,
            Either::Right(_) => return,
        };
        report(owned.directory, failure);
        self.set_condition(owned.directory, Condition::Failed).await;
    }

    /// A store that has failed stays so.
    pub async fn set_condition(&self, directory: DirectoryId, condition: Condition) {
        for (index, owned) in self.stores.iter().enumerate().filter(|(_, owned)| owned.directory == directory) {
            if [Condition::Failed, condition].contains(&owned.condition.get()) {
                continue;
            }
            owned.condition.set(condition);
            owned.condition_changed.notify_all();
            let keys = self.partitions.borrow().iter().filter(|(_, it)| it.store == index).map(|it| *it.0).collect();
            let update = |key, partition: &mut Partition| {
                partition.is_offline = !self.stores[partition.store].is_online();
                if partition.is_offline {
                    self.dismiss_waiters(partition, PartitionError::NotLeader);
                }
                self.stir(key, partition, usize::MAX);
                self.wake_awaiting(partition);
            };
            self.visit(keys, update).await;
            if !owned.is_online() {
                self.dismiss_expected(owned, |_| true);
            }
        }
    }

    /// Returns once the stores in a directory have done what they were given, which on a disk that hangs is never.
    pub async fn await_disk(&self, directory: DirectoryId) {
        for owned in self.stores.iter().filter(|owned| owned.directory == directory) {
            let (store, issued) = (&owned.store, owned.store.issued());
            let done = async {
                store.until_written(issued).await;
                if !owned.unsynced.borrow().is_empty() {
                    store.until_durable(issued).await;
                }
            };
            select(pin!(done), pin!(owned.until_failed())).await;
        }
    }

    /// For a clean stop: waits until all that was appended is on the disks. Gives the directories where it is not.
    pub async fn settle(&self, time_max: Duration) -> Vec<DirectoryId> {
        runtime::witness(|| Event::Settling { charged_bytes: self.memory.charged_bytes() });
        self.note_committed().await;
        let settle = async |owned: &OwnedStore| {
            let settled = runtime::timeout(time_max, owned.while_online(owned.store.settle())).await.flatten();
            settled.is_none().then_some(owned.directory)
        };
        join_all(self.stores.iter().map(settle)).await.into_iter().flatten().collect()
    }

    /// Ends all writing, and so closes the files that the stores have locked. A disk that hangs keeps this process from
    /// ending, and the next one needs the other disks.
    pub async fn close(&self) {
        for owned in &self.stores {
            owned.condition.set(Condition::Failed);
            owned.condition_changed.notify_all();
        }
        runtime::yield_now().await;
    }
}
