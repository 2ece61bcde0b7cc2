//! Frozen twins of openraft's types, so that its releases cannot change our files or our messages.

use super::identity::{Endpoint, NodeKey};
use super::raft::{self, Change, Entry, LogId, Membership, SnapshotMeta, StoredMembership, Vote};
use crate::metadata::{Image, Record};
use openraft::EntryPayload;
use openraft::vote::leader_id_std::LeaderId;
use rkyv::{Archive, Deserialize, Serialize};
use std::collections::BTreeMap;
use std::rc::Rc;

/// A snapshot is stored and sent in pieces of this many records, so it may have any size.
const PIECE_RECORDS: usize = 1024;

#[derive(Debug, thiserror::Error)]
#[error("a voter has no address")]
pub struct BadMembers;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Archive, Serialize, Deserialize)]
pub struct Position {
    pub term: u64,
    pub index: u64,
}

#[derive(Clone, Copy, Archive, Serialize, Deserialize)]
pub struct Ballot {
    pub term: u64,
    pub candidate: NodeKey,
    /// Whether a quorum granted it.
    pub won: bool,
}

#[derive(Archive, Serialize, Deserialize)]
pub struct StoredEntry {
    pub id: Position,
    payload: Payload,
}

#[derive(Archive, Serialize, Deserialize)]
enum Payload {
    Blank,
    Members(Members),
    Records(Rc<Vec<Record>>),
}

#[derive(Archive, Serialize, Deserialize)]
pub struct SnapshotHead {
    pub last: Option<Position>,
    members_since: Option<Position>,
    members: Members,
}

#[derive(Archive, Serialize, Deserialize)]
struct Members {
    /// Two sets while the voters change.
    voters: Vec<Vec<NodeKey>>,
    /// Voters and observers.
    nodes: Vec<(NodeKey, Endpoint)>,
}

pub fn pieces(image: &Image) -> Vec<Vec<Record>> {
    let mut records = image.to_records().into_iter().peekable();
    std::iter::from_fn(|| records.peek().is_some().then(|| records.by_ref().take(PIECE_RECORDS).collect())).collect()
}

impl StoredEntry {
    pub fn into_entry(self) -> Result<Entry, BadMembers> {
        let payload = match self.payload {
            Payload::Blank => EntryPayload::Blank,
            Payload::Members(members) => EntryPayload::Membership(members.try_into()?),
            Payload::Records(records) => EntryPayload::Normal(Change(records)),
        };
        Ok(Entry { log_id: self.id.into(), payload })
    }

    pub fn records(&self) -> &[Record] {
        match &self.payload {
            Payload::Records(records) => records,
            Payload::Blank | Payload::Members(_) => &[],
        }
    }
}

impl From<LogId> for Position {
    fn from(id: LogId) -> Self {
        Self { term: id.leader_id.term, index: id.index }
    }
}

impl From<Position> for LogId {
    fn from(Position { term, index }: Position) -> Self {
        raft::log_id(term, index)
    }
}

impl From<Vote> for Ballot {
    fn from(Vote { leader_id, committed }: Vote) -> Self {
        Self { term: leader_id.term, candidate: leader_id.voted_for, won: committed }
    }
}

impl From<Ballot> for Vote {
    fn from(Ballot { term, candidate, won }: Ballot) -> Self {
        Self { leader_id: LeaderId { term, voted_for: candidate }, committed: won }
    }
}

impl From<&Entry> for StoredEntry {
    fn from(entry: &Entry) -> Self {
        let payload = match &entry.payload {
            EntryPayload::Blank => Payload::Blank,
            EntryPayload::Membership(members) => Payload::Members(members.into()),
            EntryPayload::Normal(Change(records)) => Payload::Records(records.clone()),
        };
        Self { id: entry.log_id.into(), payload }
    }
}

impl From<&SnapshotMeta> for SnapshotHead {
    fn from(meta: &SnapshotMeta) -> Self {
        Self {
            last: meta.last_log_id.map(Into::into),
            members_since: meta.last_membership.log_id().map(Into::into),
            members: meta.last_membership.membership().into(),
        }
    }
}

impl TryFrom<SnapshotHead> for SnapshotMeta {
    type Error = BadMembers;

    fn try_from(SnapshotHead { last, members_since, members }: SnapshotHead) -> Result<Self, BadMembers> {
        let last_membership = StoredMembership::new(members_since.map(Into::into), members.try_into()?);
        Ok(Self { last_log_id: last.map(Into::into), last_membership })
    }
}

impl From<&Membership> for Members {
    fn from(members: &Membership) -> Self {
        Self {
            voters: members.get_joint_config().iter().map(|set| set.iter().copied().collect()).collect(),
            nodes: members.nodes().map(|(key, endpoint)| (*key, endpoint.clone())).collect(),
        }
    }
}

impl TryFrom<Members> for Membership {
    type Error = BadMembers;

    fn try_from(Members { voters, nodes }: Members) -> Result<Self, BadMembers> {
        let voters = voters.into_iter().map(FromIterator::from_iter).collect();
        Self::new(voters, BTreeMap::from_iter(nodes)).map_err(|_| BadMembers)
    }
}
