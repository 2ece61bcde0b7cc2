//! Raft's storage: the contents in memory, and a queue of their changes that one writer takes to the journal.
//!
//! - Changes become durable in order, and those that wait together share a sync.
//! - Raft waits for the disk only to change its vote, so a slow disk delays commits but not heartbeats.
//! - After an error nothing more is written or confirmed.

use super::QuorumError;
use super::contents::{Contents, Item};
use super::journal::Journal;
use super::raft::{Entry, LogId, Snapshot, Types, Vote};
use crate::runtime::sync::{Signal, oneshot};
use crate::runtime::{self, Instant};
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{LogIdOptionExt, LogState, RaftLogReader};
use std::cell::{Cell, RefCell};
use std::io;
use std::ops::RangeBounds;
use std::rc::Rc;
use std::time::Duration;

/// Bounds a file that grows by votes alone, or whose last rewrite was skipped.
const BATCHES_BEFORE_REWRITE: usize = 4096;
/// After this long with no batch, the last seal gets a sync of its own.
const QUIET: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Log(Rc<Shared>);

struct Shared {
    contents: RefCell<Contents>,
    purged: Cell<Option<LogId>>,
    queue: RefCell<Queue>,
    queued: Signal,
    writing_since: Cell<Option<Instant>>,
    is_closed: Cell<bool>,
}

#[derive(Default)]
struct Queue {
    items: Vec<Item>,
    when_durable: Vec<Box<dyn FnOnce()>>,
    wants_rewrite: bool,
}

impl Log {
    pub fn new(contents: Contents) -> Self {
        let (purged, (queue, queued, writing_since, is_closed)) = (contents.snapshot_last().into(), Default::default());
        Self(Rc::new(Shared { contents: contents.into(), purged, queue, queued, writing_since, is_closed }))
    }

    /// Writes until `close`, or until it fails.
    pub async fn write_to(&self, journal: &mut Journal) -> Result<(), QuorumError> {
        let result = self.write_queued(journal).await;
        self.close();
        result
    }

    async fn write_queued(&self, journal: &mut Journal) -> Result<(), QuorumError> {
        let (mut batches, mut is_seal_synced) = (0, true);
        loop {
            if is_seal_synced {
                self.0.queued.raised().await;
            } else {
                let is_quiet = runtime::timeout(QUIET, self.0.queued.raised()).await.is_none();
                if is_quiet || self.0.is_closed.get() {
                    journal.sync_seal().await?;
                }
                if is_quiet {
                    is_seal_synced = true;
                    continue;
                }
            }
            if self.0.is_closed.get() {
                return Ok(());
            }
            let Queue { items, when_durable, wants_rewrite } = self.0.queue.take();
            self.0.writing_since.set(Some(runtime::now()));
            batches += 1;
            let mut is_rewritten = false;
            if wants_rewrite || batches >= BATCHES_BEFORE_REWRITE {
                let everything = self.0.contents.borrow().to_items();
                (is_rewritten, batches) = (journal.rewrite(&everything).await?, 0);
            }
            if !is_rewritten && !items.is_empty() {
                journal.append(&items).await?;
            }
            when_durable.into_iter().for_each(|tell| tell());
            journal.seal().await?;
            is_seal_synced = false;
            self.0.writing_since.set(None);
        }
    }

    /// How long the write that is under way has taken.
    pub fn stalled_for(&self) -> Duration {
        self.0.writing_since.get().map_or(Duration::ZERO, Instant::elapsed)
    }

    pub fn close(&self) {
        self.0.is_closed.set(true);
        self.0.queue.take();
        self.0.queued.raise();
    }

    pub fn snapshot(&self) -> Option<Snapshot> {
        self.0.contents.borrow().snapshot.clone()
    }

    /// Takes a snapshot of entries that are in this log. Until the rewrite, those stand for it on the disk.
    pub fn compact(&self, snapshot: &Snapshot) {
        let mut contents = self.0.contents.borrow_mut();
        if snapshot.meta.last_log_id > contents.snapshot_last() {
            contents.snapshot = Some(snapshot.clone());
            self.0.queue.borrow_mut().wants_rewrite = true;
            self.0.queued.raise();
        }
    }

    /// Takes the leader's snapshot, durably.
    pub async fn install(&self, snapshot: &Snapshot) -> io::Result<()> {
        self.compact(snapshot);
        self.record(Item::of_snapshot(snapshot)).await
    }

    pub fn note_is_voter(&self) {
        let identity = &mut self.0.contents.borrow_mut().identity;
        if !std::mem::replace(&mut identity.was_voter, true) {
            self.enqueue([Item::Identity(identity.clone())], || {});
        }
    }

    pub fn was_voter(&self) -> bool {
        self.0.contents.borrow().identity.was_voter
    }

    fn enqueue(&self, items: impl IntoIterator<Item = Item>, when_durable: impl FnOnce() + 'static) {
        if !self.0.is_closed.get() {
            let mut queue = self.0.queue.borrow_mut();
            queue.items.extend(items);
            queue.when_durable.push(Box::new(when_durable));
            self.0.queued.raise();
        }
    }

    async fn record(&self, items: impl IntoIterator<Item = Item>) -> io::Result<()> {
        let (tell, durable) = oneshot();
        self.enqueue(items, || tell.send(()));
        durable.await.ok_or_else(|| io::Error::other(QuorumError::Stopped))
    }
}

impl RaftLogReader<Types> for Log {
    async fn try_get_log_entries<R: RangeBounds<u64>>(&mut self, range: R) -> io::Result<Vec<Entry>> {
        Ok(self.0.contents.borrow().entries.range(range).map(|(_, entry)| entry.clone()).collect())
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.0.contents.borrow().vote)
    }
}

impl RaftLogStorage<Types> for Log {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        Ok(LogState { last_purged_log_id: self.0.purged.get(), last_log_id: self.0.contents.borrow().last() })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        let old = self.0.contents.borrow_mut().vote.replace(*vote);
        // That the candidate won need not be stored: it says so again with each message.
        if old.is_some_and(|old| old.leader_id == vote.leader_id) {
            return Ok(());
        }
        self.record([Item::Vote((*vote).into())]).await
    }

    async fn append<I: IntoIterator<Item = Entry>>(&mut self, entries: I, synced: IOFlushed<Types>) -> io::Result<()> {
        let mut items = Vec::new();
        for entry in entries {
            items.push(Item::Entry((&entry).into()));
            self.0.contents.borrow_mut().entries.insert(entry.log_id.index, entry);
        }
        self.enqueue(items, || synced.io_completed(Ok(())));
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        let end = last.next_index();
        self.0.contents.borrow_mut().entries.split_off(&end);
        self.enqueue([Item::Truncate { end }], || {});
        Ok(())
    }

    async fn purge(&mut self, last: LogId) -> io::Result<()> {
        self.0.purged.set(Some(last));
        let entries = &mut self.0.contents.borrow_mut().entries;
        *entries = entries.split_off(&(last.index + 1));
        Ok(())
    }
}
