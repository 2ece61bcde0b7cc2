//! A store: one append-only log of extent files, shared by many replicas. Lives on one shard.
//! - Everything is an entry in that log. Entries become durable in order, and [`Store::durable`] says how far.
//! - The checkpoint and the log after it alone decide what is live.
//! - A block that holds a durable entry is not written again until its extent is recycled.
//! - A replica's state is opaque here: the owner supplies it for checkpoints and gets it back in recovery.

mod cache;
mod checkpoint;
mod cold;
mod commit;
mod directory;
pub mod envelope;
mod error;
mod extents;
mod fill;
mod format;
mod index;
mod log;
mod read;
mod recovery;
mod scan;
mod spares;
mod state;
#[cfg(test)]
mod tests;
mod windows;

pub use directory::{Directory, DirectoryError};
pub use error::{ReadError, StoreError};
pub use format::{EntryNumber, ReplicaId};
pub use index::Retention;
pub use read::{Cached, Limit};
pub use recovery::Recovered;

use crate::{
    batch::{Batch, Header},
    runtime::{
        self,
        sync::{Budget, Notify, Signal},
    },
    types::{LeaderEpoch, Offset, PartitionKey},
};
use format::Entry;
use futures_util::future::select_all;
use std::{
    cell::{Cell, RefCell},
    rc::Rc,
};

#[derive(Clone, Copy)]
pub struct Options {
    pub extent_bytes: u32,
    pub spare_extents: usize,
    /// For the index, and with what is left, for the chunks that were written last.
    pub cache_bytes: usize,
    /// For reads from the disk, and what they read ahead.
    pub cold_bytes: usize,
    pub padding_bytes_per_second: u64,
}

pub struct Store {
    options: Options,
    files: extents::Files,
    state: RefCell<state::State>,
    windows: RefCell<windows::Windows>,
    cold_budget: Budget,
    /// Tells the committer that there are entries.
    appended: Signal,
    /// Tells the keeper of the spares that there may be work.
    spares_changed: Signal,
    checkpoint_wanted: Signal,
    /// More entries are durable.
    progress: Notify,
    window_loaded: Notify,
    /// The disk had no room for the last spare extent.
    out_of_space: Cell<bool>,
    warnings: runtime::OncePerSecond,
}

impl Store {
    fn new(options: Options, files: extents::Files, state: state::State) -> Rc<Self> {
        Rc::new(Self {
            options,
            files,
            state: RefCell::new(state),
            windows: RefCell::new(windows::Windows::new(options.cold_bytes / 2)),
            cold_budget: Budget::new(options.cold_bytes / 2),
            appended: Signal::default(),
            spares_changed: Signal::default(),
            checkpoint_wanted: Signal::default(),
            progress: Notify::default(),
            window_loaded: Notify::default(),
            out_of_space: Cell::new(false),
            warnings: Default::default(),
        })
    }

    /// Does the store's writing, until a write fails. After that nothing more becomes durable.
    pub async fn run(self: Rc<Self>, state_of: impl Fn(PartitionKey) -> Vec<u8> + 'static) -> StoreError {
        let [committer, keeper, checkpointer] = [self.clone(), self.clone(), self];
        let jobs = [
            runtime::spawn(async move { committer.commit().await }),
            runtime::spawn(async move { keeper.keep_spares().await }),
            runtime::spawn(async move { checkpointer.keep_checkpoint(state_of).await }),
        ];
        let (Err(error), ..) = select_all(jobs).await;
        error
    }

    /// Waits until all entries are durable, and a later frame says so.
    pub async fn settle(&self) {
        self.until_durable(self.end()).await;
        self.mark();
        self.until_durable(self.end()).await;
    }

    pub fn create_replica(&self, key: PartitionKey) -> ReplicaId {
        self.change(|state| state.create(key))
    }

    pub fn delete_replica(&self, replica: ReplicaId) {
        self.change(|state| {
            state.note(Entry::Delete { replica });
            state.replicas.remove(&replica);
        });
    }

    /// Copies a batch into the log. It is durable once `durable` reaches what `end` gives now.
    pub fn append(&self, replica: ReplicaId, batch: &Batch, base_offset: Offset, epoch: LeaderEpoch) -> Header {
        self.change(|state| state.append(replica, batch, base_offset, epoch))
    }

    /// What lies below `start` can be read until this entry is durable.
    pub fn move_log_start(&self, replica: ReplicaId, start: Offset) {
        self.change(|state| state.move_log_start(replica, start));
    }

    /// The number of the next entry.
    pub fn end(&self) -> EntryNumber {
        self.state.borrow().log.end()
    }

    /// All entries below this are synced.
    pub fn durable(&self) -> EntryNumber {
        self.state.borrow().log.durable()
    }

    /// Resolves when `durable` next rises.
    pub fn progress(&self) -> impl Future<Output = ()> {
        self.progress.notified()
    }

    pub async fn until_durable(&self, end: EntryNumber) {
        self.progress.until(|| self.durable() >= end).await
    }

    /// Whether new data must be refused: the last spare extent is kept for deletions, and the index may not outgrow
    /// the memory that it takes from the cache.
    #[inline]
    pub fn is_full(&self) -> bool {
        let state = self.state.borrow();
        if state.index_bytes() + state.lent_bytes > self.options.cache_bytes {
            if self.warnings.allows() {
                tracing::error!(
                    "The index of {} fills its memory, so writes are refused; raise memory.bytes or delete records",
                    self.files.dir.display()
                );
            }
            return true;
        }
        self.out_of_space.get() && state.spares.count() <= 1
    }

    pub fn log_start(&self, replica: ReplicaId) -> Offset {
        self.state.borrow().replicas[&replica].log_start
    }

    pub fn log_end(&self, replica: ReplicaId) -> Offset {
        self.state.borrow().replicas[&replica].end()
    }

    /// Gives the owner this much of the cache's memory, in place of what it had.
    pub fn lend_memory(&self, bytes: usize) {
        let state = &mut *self.state.borrow_mut();
        state.lent_bytes = bytes;
        state.log.cache.set_aside(state.index_bytes() + bytes);
    }

    /// The first offset that `retention` keeps.
    pub fn retained_from(&self, replica: ReplicaId, retention: Retention) -> Offset {
        self.state.borrow().replicas[&replica].retained_from(retention)
    }

    /// Writes a frame that vouches for the last one, so that later damage to it is not taken for a torn write.
    fn mark(&self) {
        if self.state.borrow().log.needs_mark() {
            self.change(|state| state.note(Entry::Mark));
        }
    }

    #[inline]
    fn change<T>(&self, change: impl FnOnce(&mut state::State) -> T) -> T {
        let mut state = self.state.borrow_mut();
        let output = change(&mut state);
        self.appended.raise();
        if state.spares.take_news() {
            self.spares_changed.raise();
            self.checkpoint_wanted.raise();
        }
        output
    }
}
