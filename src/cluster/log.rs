//! Raft's log and vote: on disk, with a copy in memory that serves the reads. Snapshots keep it short.
//!
//! Each entry is durable before the next is written, so a crash leaves no gap. An error stops Raft for good.

use super::directory::{Directory, Name};
use super::format::{self, Owner};
use super::raft::{Entry, LogId, Types, Vote};
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{LogIdOptionExt, LogState, RaftLogReader};
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io;
use std::ops::RangeBounds;
use std::rc::Rc;

#[derive(Clone)]
pub struct Log(Rc<Shared>);

struct Shared {
    directory: Rc<Directory>,
    owner: Owner,
    vote: Cell<Option<Vote>>,
    purged: Cell<Option<LogId>>,
    entries: RefCell<BTreeMap<u64, Entry>>,
}

impl Log {
    pub fn new(
        directory: Rc<Directory>,
        owner: Owner,
        vote: Option<Vote>,
        purged: Option<LogId>,
        entries: BTreeMap<u64, Entry>,
    ) -> Self {
        Self(Rc::new(Shared { directory, owner, vote: vote.into(), purged: purged.into(), entries: entries.into() }))
    }
}

impl RaftLogReader<Types> for Log {
    async fn try_get_log_entries<R: RangeBounds<u64>>(&mut self, range: R) -> io::Result<Vec<Entry>> {
        Ok(self.0.entries.borrow().range(range).map(|(_, entry)| entry.clone()).collect())
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.0.vote.get())
    }
}

impl RaftLogStorage<Types> for Log {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let last_purged_log_id = self.0.purged.get();
        let last = self.0.entries.borrow().last_key_value().map(|(_, entry)| entry.log_id);
        Ok(LogState { last_purged_log_id, last_log_id: last.or(last_purged_log_id) })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        // That this node won its own election need not be stored: openraft discards the fact at the next start.
        let is_stored = self.0.vote.get().is_some_and(|stored| stored.leader_id == vote.leader_id);
        if !(is_stored && vote.leader_id.node_id == self.0.owner.node) {
            self.0.directory.write(Name::Vote, format::encode_vote(self.0.owner, Some(*vote))).await?;
        }
        self.0.vote.set(Some(*vote));
        Ok(())
    }

    async fn append<I: IntoIterator<Item = Entry>>(&mut self, entries: I, synced: IOFlushed<Types>) -> io::Result<()> {
        for entry in entries {
            let index = entry.log_id.index;
            self.0.directory.write(Name::Entry(index), format::encode_entry(&entry)).await?;
            self.0.entries.borrow_mut().insert(index, entry);
        }
        synced.io_completed(Ok(()));
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        let dropped = self.0.entries.borrow_mut().split_off(&last.next_index());
        for index in dropped.into_keys().rev() {
            self.0.directory.remove(Name::Entry(index)).await?;
            self.0.directory.sync().await?;
        }
        Ok(())
    }

    /// Needs no sync: recovery ignores whatever the snapshot covers.
    async fn purge(&mut self, last: LogId) -> io::Result<()> {
        self.0.purged.set(Some(last));
        let kept = self.0.entries.borrow_mut().split_off(&(last.index + 1));
        for index in self.0.entries.replace(kept).into_keys() {
            self.0.directory.remove(Name::Entry(index)).await?;
        }
        Ok(())
    }
}
