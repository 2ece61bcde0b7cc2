//! What the metadata files hold: frozen twins of openraft's types, so that its releases cannot change our format.

use super::raft::{Change, Entry, LogId, Membership, SnapshotMeta, Vote};
use crate::metadata::Record;
use crate::store::envelope::{self, EnvelopeError, Format};
use crate::types::{BrokerId, ClusterId};
use openraft::impls::leader_id_adv::LeaderId;
use openraft::{BasicNode, EntryPayload, StoredMembership};
use rkyv::{Archive, Deserialize, Serialize};
use std::collections::BTreeMap;
use std::rc::Rc;

const VOTE: Format = Format { kind: *b"PSTKVOTE", version: 1 };
const ENTRY: Format = Format { kind: *b"PSTKMLOG", version: 1 };
const SNAPSHOT: Format = Format { kind: *b"PSTKSNAP", version: 1 };

/// Whose log this is.
#[derive(Clone, Copy, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct Owner {
    pub cluster: ClusterId,
    pub node: BrokerId,
}

#[derive(Archive, Serialize, Deserialize)]
struct VoteFile {
    owner: Owner,
    /// Term, candidate, and whether a quorum granted it.
    vote: Option<(u64, BrokerId, bool)>,
}

/// The records follow it.
#[derive(Archive, Serialize, Deserialize)]
struct EntryHead {
    id: Position,
    kind: EntryKind,
}

#[derive(Archive, Serialize, Deserialize)]
enum EntryKind {
    Blank,
    Members(Members),
    Records,
}

/// The records follow it.
#[derive(Archive, Serialize, Deserialize)]
struct SnapshotHead {
    last: Option<Position>,
    members_since: Option<Position>,
    members: Members,
}

#[derive(Archive, Serialize, Deserialize)]
struct Position {
    term: u64,
    leader: BrokerId,
    index: u64,
}

#[derive(Archive, Serialize, Deserialize)]
struct Members {
    /// Two sets while the quorum changes.
    voters: Vec<Vec<BrokerId>>,
    addresses: Vec<(BrokerId, String)>,
}

pub fn encode_vote(owner: Owner, vote: Option<Vote>) -> Vec<u8> {
    let vote = vote.map(|vote| (vote.leader_id.term, vote.leader_id.node_id, vote.committed));
    let mut file = VOTE.header();
    envelope::encode(&VoteFile { owner, vote }, &mut file);
    file
}

pub fn decode_vote(file: &[u8]) -> Result<(Owner, Option<Vote>), EnvelopeError> {
    let VoteFile { owner, vote } = envelope::decode(&mut VOTE.open(file)?)?;
    Ok((owner, vote.map(|(term, node_id, committed)| Vote { leader_id: LeaderId { term, node_id }, committed })))
}

pub fn encode_entry(entry: &Entry) -> Vec<u8> {
    let kind = match &entry.payload {
        EntryPayload::Blank => EntryKind::Blank,
        EntryPayload::Membership(members) => EntryKind::Members(members.into()),
        EntryPayload::Normal(_) => EntryKind::Records,
    };
    let mut file = ENTRY.header();
    envelope::encode(&EntryHead { id: entry.log_id.into(), kind }, &mut file);
    if let EntryPayload::Normal(Change(records)) = &entry.payload {
        envelope::encode(&**records, &mut file);
    }
    file
}

pub fn decode_entry(file: &[u8]) -> Result<Entry, EnvelopeError> {
    let rest = &mut ENTRY.open(file)?;
    let EntryHead { id, kind } = envelope::decode(rest)?;
    let payload = match kind {
        EntryKind::Blank => EntryPayload::Blank,
        EntryKind::Members(members) => EntryPayload::Membership(members.try_into()?),
        EntryKind::Records => EntryPayload::Normal(Change(Rc::new(envelope::decode(rest)?))),
    };
    Ok(Entry { log_id: id.into(), payload })
}

pub fn encode_snapshot(meta: &SnapshotMeta, records: Vec<Record>) -> Vec<u8> {
    let head = SnapshotHead {
        last: meta.last_log_id.map(Into::into),
        members_since: meta.last_membership.log_id().map(Into::into),
        members: meta.last_membership.membership().into(),
    };
    let mut file = SNAPSHOT.header();
    envelope::encode(&head, &mut file);
    envelope::encode(&records, &mut file);
    file
}

pub fn decode_snapshot(file: &[u8]) -> Result<(SnapshotMeta, Vec<Record>), EnvelopeError> {
    let rest = &mut SNAPSHOT.open(file)?;
    let SnapshotHead { last, members_since, members } = envelope::decode(rest)?;
    let last_membership = StoredMembership::new(members_since.map(Into::into), members.try_into()?);
    Ok((SnapshotMeta { last_log_id: last.map(Into::into), last_membership }, envelope::decode(rest)?))
}

impl From<LogId> for Position {
    fn from(id: LogId) -> Self {
        Self { term: id.leader_id.term, leader: id.leader_id.node_id, index: id.index }
    }
}

impl From<Position> for LogId {
    fn from(Position { term, leader, index }: Position) -> Self {
        Self::new(LeaderId { term, node_id: leader }, index)
    }
}

impl From<&Membership> for Members {
    fn from(members: &Membership) -> Self {
        Self {
            voters: members.get_joint_config().iter().map(|set| set.iter().copied().collect()).collect(),
            addresses: members.nodes().map(|(id, node)| (*id, node.addr.clone())).collect(),
        }
    }
}

impl TryFrom<Members> for Membership {
    type Error = EnvelopeError;

    fn try_from(Members { voters, addresses }: Members) -> Result<Self, EnvelopeError> {
        let nodes: BTreeMap<_, _> = addresses.into_iter().map(|(id, addr)| (id, BasicNode { addr })).collect();
        Self::new(voters.into_iter().map(FromIterator::from_iter).collect(), nodes).map_err(|_| EnvelopeError::Damaged)
    }
}
