//! A store: one append-only log of extent files, shared by many replicas. Lives on one shard.
//! - Everything is an entry in that log. Entries are written in order, and become durable in order.
//! - The checkpoint and the log after it alone decide what is live.
//! - A block that holds a durable entry is not written again until its extent is recycled.
//! - A replica's state is opaque here: the owner supplies it for checkpoints and gets it back in recovery.

mod cache;
mod cells;
mod check;
pub mod checkpoint;
mod cleaner;
mod cold;
mod commit;
mod damage;
mod directories;
mod directory;
pub mod envelope;
mod error;
mod extents;
mod files;
mod fill;
pub mod format;
mod gate;
mod gather;
mod gauges;
mod index;
mod log;
mod offline;
mod pieces;
mod plan;
mod read;
mod recovery;
mod relist;
mod replay;
mod reserve;
mod salvage;
mod scan;
mod scrub;
mod search;
mod spares;
mod state;
mod syncer;
#[cfg(test)]
mod tests;
mod traffic;
mod windows;

pub use check::{Finding, Flaw, FlawKind};
pub use cleaner::{Lifetime, Pass, Revision, RewriteError, Stored, Stretch};
pub use damage::{Prognosis, Spot};
pub use directories::{Condition, Directories, Slot, unless_hung};
pub use directory::{Directory, DirectoryError, StoppedDirectory, StoppedError};
pub use error::{ReadError, StoreError};
pub use format::{EntryNumber, ReplicaId};
pub use gauges::{Figures, Gauges};
pub use index::Retention;
pub use offline::{Holding, StoppedStore};
pub use plan::Want;
pub use read::{Cached, Limit};
pub use replay::Recovered;
pub use traffic::Traffic;

use crate::{
    batch::Header,
    runtime::{
        self,
        sync::{Budget, Notify, Signal},
    },
    types::{Offset, PartitionKey},
};
use format::Entry;
use futures_util::future::select_all;
use std::{
    cell::{Cell, RefCell},
    ops::Range,
    rc::Rc,
};

#[derive(Clone, Copy)]
pub struct Options {
    /// A small disk gets smaller extents.
    pub extent_bytes: u32,
    pub spare_extents: usize,
    /// For the index, and with what is left, for the chunks that were written last.
    pub cache_bytes: usize,
    /// For reads from the disk, and what they read ahead.
    pub cold_bytes: usize,
    /// For what the cleaner is copying.
    pub cleaner_bytes: usize,
    pub padding_bytes_per_second: u64,
    pub is_rotational: bool,
    /// This one included. They share the disk's reserve.
    pub stores_on_disk: usize,
    /// How often all that is live is checked, if at all.
    pub scrub_period: Option<std::time::Duration>,
}

/// What a store asks of the shard that has it.
pub trait Owner {
    /// What recovery will give back for this replica.
    fn state_of(&self, key: PartitionKey, replica: ReplicaId) -> Vec<u8>;
    fn lifetime(&self, key: PartitionKey) -> Lifetime;
}

pub struct Store {
    options: Options,
    files: files::Files,
    state: RefCell<state::State>,
    unsynced: RefCell<syncer::Unsynced>,
    windows: RefCell<windows::Windows>,
    cold_budget: Budget,
    gate: Rc<gate::Gate>,
    /// Tells the committer that there are entries.
    appended: Signal,
    /// Tells the keeper of the spares that there may be work.
    spares_changed: Signal,
    checkpoints: checkpoint::Checkpoints,
    cleaner: cleaner::Cleaner,
    damage: damage::Damage,
    relisted: relist::Relisted,
    sync_wanted: Signal,
    frame_closed: Notify,
    /// More entries are written or durable.
    progress: Notify,
    window_loaded: Notify,
    /// The disk had no room for the last spare extent.
    out_of_space: Cell<bool>,
    /// The end of the last frame that was handed to the disk.
    issued: Cell<EntryNumber>,
    /// The spare that the log is moving to early. It stays open, so that the move needs no free descriptor.
    just_filled: Cell<Option<(format::FileNumber, runtime::fs::File)>>,
    warnings: runtime::OncePerSecond,
}

impl Store {
    fn new(options: Options, files: files::Files, state: state::State) -> Rc<Self> {
        let cleaner = cleaner::Cleaner::new(&state);
        Rc::new(Self {
            options,
            files,
            state: RefCell::new(state),
            unsynced: RefCell::default(),
            windows: RefCell::new(windows::Windows::new(options.cold_bytes)),
            cold_budget: Budget::new(windows::Shares::of(options.cold_bytes).held_bytes()),
            gate: gate::Gate::new(),
            appended: Signal::default(),
            spares_changed: Signal::default(),
            checkpoints: Default::default(),
            damage: Default::default(),
            cleaner,
            sync_wanted: Signal::default(),
            frame_closed: Notify::default(),
            progress: Notify::default(),
            window_loaded: Notify::default(),
            out_of_space: Cell::new(false),
            issued: Cell::default(),
            just_filled: Cell::default(),
            relisted: Default::default(),
            warnings: Default::default(),
        })
    }

    /// Does the store's writing, until a write fails. After that nothing more becomes durable.
    pub async fn run(self: Rc<Self>, owner: impl Owner + 'static) -> StoreError {
        let owner: Rc<dyn Owner> = Rc::new(owner);
        self.cleaner.serve(&owner);
        let [committer, syncer, keeper, checkpointer, cleaner, scrubber] = [(); 6].map(|()| self.clone());
        let jobs = [
            runtime::spawn(async move { committer.commit().await }),
            runtime::spawn(async move { syncer.keep_synced().await }),
            runtime::spawn(async move { keeper.keep_spares().await }),
            runtime::spawn(async move { checkpointer.keep_checkpoint(&*owner).await }),
            runtime::spawn(async move { cleaner.keep_clean().await }),
            runtime::spawn(async move { scrubber.keep_scrubbing().await }),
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

    pub fn create_replica(&self, key: PartitionKey, copy: u32) -> ReplicaId {
        self.change(|state| state.create(key, copy))
    }

    pub fn delete_replica(&self, replica: ReplicaId) {
        self.change(|state| {
            state.note_for_sync(Entry::Delete { replica });
            state.replicas.remove(&replica);
        });
    }

    /// Copies a batch into the log, with `header` patched in. It follows the replica's last, perhaps after a gap; an empty
    /// replica's first may begin below the log start.
    ///
    /// It is durable once `durable` reaches what `end` gives now. If it is `buffered`, `written` gets there without
    /// waiting for a sync, and the sync may take about a second to begin.
    #[inline]
    pub fn append(&self, replica: ReplicaId, header: &Header, bytes: &[u8], buffered: bool) {
        self.change(|state| state.append(replica, header, bytes, buffered));
    }

    /// What lies below `start` can be read until this entry is durable.
    pub fn move_log_start(&self, replica: ReplicaId, start: Offset) {
        self.change(|state| state.move_log_start(replica, start));
    }

    /// Drops the batches from `end` on, at once. `end` is a batch boundary. No log start stays above it, whether it has
    /// taken effect or not.
    pub fn truncate(&self, replica: ReplicaId, end: Offset) {
        self.change(|state| state.truncate(replica, end));
    }

    /// Drops all batches, at once and in one entry. The log then starts and ends at `start`, which may be lower than
    /// before, and recovery gives the owner `owner_state` in place of what it had.
    pub fn restart(&self, replica: ReplicaId, start: Offset, owner_state: &[u8]) {
        self.change(|state| state.restart(replica, start, owner_state));
    }

    /// Keeps as much of `committed` as lies below the log's end. It is one small entry, or none if nothing changes.
    pub fn note_committed(&self, replica: ReplicaId, committed: Range<Offset>) {
        self.change(|state| state.note_committed(replica, committed));
    }

    /// What was last noted, lowered to the end of each truncation and restart since.
    pub fn committed(&self, replica: ReplicaId) -> Range<Offset> {
        self.state.borrow().replicas[&replica].committed.clone()
    }

    /// The number of the next entry.
    pub fn end(&self) -> EntryNumber {
        self.state.borrow().log.end()
    }

    /// The writes of all entries below this have completed. It is never below `durable`.
    pub fn written(&self) -> EntryNumber {
        self.state.borrow().log.written()
    }

    /// All entries below this are synced.
    pub fn durable(&self) -> EntryNumber {
        self.state.borrow().log.durable()
    }

    /// Resolves when more batches can be read by reference, which is before they are written.
    pub fn frame_closed(&self) -> impl Future<Output = ()> {
        self.frame_closed.notified()
    }

    /// Resolves when `written` or `durable` next rises.
    pub fn progress(&self) -> impl Future<Output = ()> {
        self.progress.notified()
    }

    pub async fn until_written(&self, end: EntryNumber) {
        self.progress.until(|| self.written() >= end).await
    }

    /// The entries below this wait for nothing but the disk, unlike those that wait for room or for a descriptor.
    pub fn issued(&self) -> EntryNumber {
        self.issued.get()
    }

    /// Has the entries below `end` synced without delay, also the buffered ones.
    pub async fn until_durable(&self, end: EntryNumber) {
        self.until_written(end).await;
        if self.durable() < end {
            self.unsynced.borrow_mut().want(end);
            self.sync_wanted.raise();
        }
        self.progress.until(|| self.durable() >= end).await
    }

    /// Whether new data must be refused: the last spare extents are kept for deletions and the cleaner, and the index may
    /// not outgrow the memory that it takes from the cache.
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
        self.is_down_to_reserve()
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

    /// The size of a replica's batches, as retention counts it.
    pub fn retained_bytes(&self, replica: ReplicaId) -> u64 {
        self.state.borrow().replicas[&replica].retained_bytes()
    }

    /// In order, so that a seed replays.
    fn replica_ids(&self) -> Vec<ReplicaId> {
        let mut ids: Vec<_> = self.state.borrow().replicas.keys().copied().collect();
        ids.sort_unstable();
        ids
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
        let closed_bytes = state.log.closed_bytes;
        let output = change(&mut state);
        self.appended.raise();
        if state.log.closed_bytes != closed_bytes {
            self.frame_closed.notify_all();
        }
        if state.spares.take_news() {
            self.spares_changed.raise();
            self.checkpoints.wanted.raise();
            self.cleaner.wanted.raise();
        }
        output
    }
}
