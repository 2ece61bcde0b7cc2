//! Raft's state machine: the image of everything committed, and its snapshots.

use super::directory::{Directory, Name};
use super::format;
use super::raft::{Change, Entry, Snapshot, SnapshotMeta, Types};
use crate::metadata::{Delta, Image};
use futures_util::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{LogIdOf, StoredMembershipOf};
use openraft::{EntryPayload, RaftSnapshotBuilder, StoredMembership};
use std::cell::RefCell;
use std::rc::Rc;
use std::{io, mem};

// Costs are counted in topics replayed. Reading an entry's file takes about as long as replaying this many.
const ENTRY_COST: usize = 100;
const SNAPSHOT_BASE_COST: usize = 64 * ENTRY_COST;

#[derive(Clone)]
pub struct Machine {
    directory: Rc<Directory>,
    state: Rc<RefCell<State>>,
}

struct State {
    applied: Snapshot,
    /// The one on disk, or the empty one.
    stored: Snapshot,
    /// What changed since `take_changes`.
    delta: Delta,
    /// What a start would spend on the entries after the last snapshot.
    replay_cost: usize,
}

impl Machine {
    pub fn new(directory: Rc<Directory>, stored: Snapshot) -> Self {
        let state = State { applied: stored.clone(), stored, delta: Delta::default(), replay_cost: 0 };
        Self { directory, state: Rc::new(state.into()) }
    }

    pub fn image(&self) -> Image {
        self.state.borrow().applied.snapshot.clone()
    }

    /// The image, and how it differs from the one that the last call gave.
    pub fn take_changes(&self) -> (Image, Delta) {
        let image = self.image();
        let delta = mem::take(&mut self.state.borrow_mut().delta).settle(&image);
        (image, delta)
    }

    /// True once replaying the log costs more than a snapshot, which bounds both the start and the write overhead.
    pub fn wants_snapshot(&self) -> bool {
        let state = self.state.borrow();
        state.replay_cost > SNAPSHOT_BASE_COST + state.applied.snapshot.topics().len()
    }

    async fn store(&self, snapshot: &Snapshot) -> io::Result<()> {
        let file = format::encode_snapshot(&snapshot.meta, snapshot.snapshot.to_records());
        self.directory.write(Name::Snapshot, file).await?;
        self.state.borrow_mut().stored = snapshot.clone();
        Ok(())
    }
}

impl State {
    fn apply(&mut self, entry: Entry) -> io::Result<()> {
        let Snapshot { meta, snapshot: image } = &mut self.applied;
        meta.last_log_id = Some(entry.log_id);
        self.replay_cost += ENTRY_COST;
        match entry.payload {
            EntryPayload::Blank => {}
            EntryPayload::Membership(members) => {
                meta.last_membership = StoredMembership::new(meta.last_log_id, members)
            }
            EntryPayload::Normal(Change(records)) => {
                let changed = self.delta.changed_topics.len();
                records
                    .iter()
                    .try_for_each(|record| image.replay(record, &mut self.delta))
                    .map_err(io::Error::other)?;
                self.replay_cost += records.len().max(self.delta.changed_topics.len() - changed);
            }
        }
        Ok(())
    }
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = Image;
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> io::Result<(Option<LogIdOf<Types>>, StoredMembershipOf<Types>)> {
        let meta = self.state.borrow().applied.meta.clone();
        Ok((meta.last_log_id, meta.last_membership))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            self.state.borrow_mut().apply(entry)?;
            if let Some(responder) = responder {
                responder.send(());
            }
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMeta, image: Image) -> io::Result<()> {
        let snapshot = Snapshot { meta: meta.clone(), snapshot: image };
        self.store(&snapshot).await?;
        let state = &mut *self.state.borrow_mut();
        let old = mem::replace(&mut state.applied, snapshot).snapshot;
        let new = &state.applied.snapshot;
        let mut deleted_topics = mem::take(&mut state.delta.deleted_topics);
        deleted_topics.extend(old.topics().map(|topic| topic.id).filter(|id| new.topic(id).is_none()));
        state.delta = Delta { deleted_topics, ..Delta::everything(new) };
        state.replay_cost = 0;
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        Ok(Some(self.state.borrow().stored.clone()).filter(|stored| stored.meta.last_log_id.is_some()))
    }
}

impl RaftSnapshotBuilder<Types> for Machine {
    type SnapshotData = Image;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        let snapshot = self.state.borrow().applied.clone();
        self.state.borrow_mut().replay_cost = 0;
        self.store(&snapshot).await?;
        Ok(snapshot)
    }
}
