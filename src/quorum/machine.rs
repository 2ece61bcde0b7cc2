//! Raft's state machine: the image of everything committed, and the last changes that led to it.

use super::Applied;
use super::log::Log;
use super::raft::{Change, Entry, LogId, Snapshot, SnapshotMeta, StoredMembership, Types};
use crate::metadata::{Delta, Image, Record};
use crate::runtime;
use futures_util::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::{EntryPayload, LogIdOptionExt, RaftSnapshotBuilder};
use std::cell::RefCell;
use std::collections::VecDeque;
use std::io;
use std::rc::Rc;

// Costs are counted in topics or partitions replayed. Reading an entry takes about as long as replaying this many.
const ENTRY_COST: usize = 100;
const SNAPSHOT_BASE_COST: usize = 64 * ENTRY_COST;
/// Bounds the recent changes, of which the last is always kept.
const RECENT_COST_MAX: usize = 1024 * ENTRY_COST;

/// An entry's index and records.
pub type Committed = (u64, Rc<Vec<Record>>);

#[derive(Clone)]
pub struct Machine {
    log: Log,
    state: Rc<RefCell<State>>,
}

struct State {
    applied: Snapshot,
    /// What a start would spend on the entries after the last snapshot.
    replay_cost: usize,
    /// Without gaps, up to the last entry applied, each with its cost.
    recent: VecDeque<(Committed, usize)>,
    recent_cost: usize,
}

impl Machine {
    pub fn new(log: Log, empty: Image) -> Self {
        let applied = log.snapshot().unwrap_or(Snapshot { meta: SnapshotMeta::default(), snapshot: empty });
        let machine = Self { log, state: Rc::new(State::new(applied).into()) };
        machine.applied().inspect(|_| machine.witness());
        machine
    }

    pub fn applied(&self) -> Option<LogId> {
        self.state.borrow().applied.meta.last_log_id
    }

    pub fn image(&self) -> (u64, Image) {
        (self.applied().index().unwrap_or(0), self.state.borrow().applied.snapshot.clone())
    }

    pub fn changes_after(&self, index: u64) -> Option<Vec<Committed>> {
        let count = usize::try_from(self.applied()?.index.checked_sub(index)?).ok()?;
        let recent = &self.state.borrow().recent;
        Some(recent.range(recent.len().checked_sub(count)?..).map(|(change, _)| change.clone()).collect())
    }

    /// True once replaying the log costs more than a snapshot, which bounds both the start and the write overhead.
    pub fn wants_snapshot(&self) -> bool {
        let state = self.state.borrow();
        let image = &state.applied.snapshot;
        let replicas: usize = image.brokers.keys().map(|&id| image.load(id).replicas).sum();
        state.replay_cost > SNAPSHOT_BASE_COST + image.topics().len().max(replicas)
    }

    fn witness(&self) {
        runtime::witness(|| {
            let (index, image) = self.image();
            Applied { index, image }
        });
    }
}

impl State {
    fn new(applied: Snapshot) -> Self {
        Self { applied, replay_cost: 0, recent: VecDeque::new(), recent_cost: 0 }
    }

    fn apply(&mut self, entry: Entry) -> io::Result<()> {
        let Snapshot { meta, snapshot: image } = &mut self.applied;
        meta.last_log_id = Some(entry.log_id);
        let records = match entry.payload {
            EntryPayload::Blank => Rc::default(),
            EntryPayload::Membership(members) => {
                meta.last_membership = StoredMembership::new(meta.last_log_id, members);
                Rc::default()
            }
            EntryPayload::Normal(Change(records)) => records,
        };
        let mut delta = Delta::default();
        records.iter().try_for_each(|record| image.replay(record, &mut delta)).map_err(io::Error::other)?;
        let cost = ENTRY_COST + records.len().max(delta.changed_topics.len() + delta.changed_partitions.len());
        self.replay_cost += cost;

        while self.recent_cost > RECENT_COST_MAX
            && let Some((_, cost)) = self.recent.pop_front()
        {
            self.recent_cost -= cost;
        }
        self.recent.push_back(((entry.log_id.index, records), cost));
        self.recent_cost += cost;
        Ok(())
    }
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = Image;
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembership)> {
        let meta = self.state.borrow().applied.meta.clone();
        Ok((meta.last_log_id, meta.last_membership))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            self.state.borrow_mut().apply(entry)?;
            self.witness();
            if let Some(responder) = responder {
                responder.send(());
            }
            runtime::pace().await;
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMeta, image: Image) -> io::Result<()> {
        let snapshot = Snapshot { meta: meta.clone(), snapshot: image };
        self.log.install(&snapshot).await?;
        self.state.replace(State::new(snapshot));
        self.witness();
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        Ok(self.log.snapshot())
    }
}

impl RaftSnapshotBuilder<Types> for Machine {
    type SnapshotData = Image;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        let mut state = self.state.borrow_mut();
        state.replay_cost = 0;
        self.log.compact(&state.applied);
        Ok(state.applied.clone())
    }
}
