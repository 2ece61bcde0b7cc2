//! The types and settings that openraft runs with.

use super::adapter::Runtime;
use super::identity::{Endpoint, NodeKey};
use super::machine::Machine;
use crate::metadata::{Image, Record};
use openraft::type_config::alias::{SnapshotMetaOf, SnapshotOf, StoredMembershipOf};
use openraft::vote::leader_id_std::{CommittedLeaderId, LeaderId};
use openraft::{Config, EntryPayload, SnapshotPolicy, StepDownPolicy};
use std::fmt;
use std::rc::Rc;

openraft::declare_raft_types!(
    pub Types:
        D = Change,
        R = (),
        NodeId = NodeKey,
        Node = Endpoint,
        LeaderId = LeaderId<u64, NodeKey>,
        AsyncRuntime = Runtime
);

pub type Raft = openraft::Raft<Types, Machine>;
pub type Metrics = openraft::RaftMetrics<Types>;
pub type Entry = openraft::Entry<CommittedLeaderId<u64>, EntryPayload<Change, Membership>>;
pub type LogId = openraft::LogId<CommittedLeaderId<u64>>;
pub type Vote = openraft::Vote<LeaderId<u64, NodeKey>>;
pub type Membership = openraft::Membership<NodeKey, Endpoint>;
pub type StoredMembership = StoredMembershipOf<Types>;
pub type SnapshotMeta = SnapshotMetaOf<Types>;
pub type Snapshot = SnapshotOf<Types, Image>;

const DAY_MS: u64 = 24 * 60 * 60 * 1000;

/// Records that take effect together.
#[derive(Clone)]
pub struct Change(pub Rc<Vec<Record>>);

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} records", self.0.len())
    }
}

impl fmt::Debug for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

pub fn log_id(term: u64, index: u64) -> LogId {
    LogId::new(CommittedLeaderId::new(term), index)
}

pub fn records_of(entry: &Entry) -> &[Record] {
    match &entry.payload {
        EntryPayload::Normal(Change(records)) => records,
        EntryPayload::Blank | EntryPayload::Membership(_) => &[],
    }
}

pub fn config() -> Config {
    Config {
        // `election` keeps all the time, and ends a follower's lease itself. So these limits are never reached.
        enable_tick: false,
        enable_heartbeat: false,
        enable_elect: false,
        enable_leader_restore: Some(false),
        removed_leader_step_down: StepDownPolicy::Never,
        heartbeat_interval: 5_000,
        election_timeout_min: 10_000,
        election_timeout_max: 365 * DAY_MS,
        backoff: Some("10ms 20ms ...250ms".into()),
        // The machine knows what a replay would cost, and asks for snapshots itself.
        snapshot_policy: SnapshotPolicy::Never,
        // So that a follower that is a moment behind needs no snapshot.
        max_in_snapshot_log_to_keep: 16,
        purge_batch_size: 1,
        ..Config::default()
    }
}
