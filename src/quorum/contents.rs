//! All that a controller must remember, and the items that record it in the journal. Does no I/O.

use super::format::{self, Ballot, SnapshotHead, StoredEntry};
use super::identity::{Charter, Endpoint, Identity, NodeKey};
use super::raft::{self, Entry, LogId, Membership, Snapshot, SnapshotMeta, StoredMembership, Vote};
use crate::metadata::{Delta, Image, Record, ReplayError};
use openraft::{EntryPayload, LogIdOptionExt};
use rkyv::{Archive, Deserialize, Serialize};
use std::collections::BTreeMap;
use std::error::Error;

/// A disk format.
#[derive(Archive, Serialize, Deserialize)]
pub enum Item {
    Identity(Identity),
    Vote(Ballot),
    Entry(StoredEntry),
    Truncate {
        end: u64,
    },
    /// Part of the snapshot that follows.
    Piece(Vec<Record>),
    /// Replaces the entries that it covers.
    Snapshot(SnapshotHead),
}

impl Item {
    pub fn of_snapshot(snapshot: &Snapshot) -> impl Iterator<Item = Self> + use<> {
        format::pieces(&snapshot.snapshot).into_iter().map(Self::Piece).chain([Self::Snapshot((&snapshot.meta).into())])
    }

    pub fn records(&self) -> &[Record] {
        match self {
            Self::Entry(entry) => entry.records(),
            Self::Piece(records) => records,
            _ => &[],
        }
    }
}

pub struct Contents {
    pub identity: Identity,
    pub vote: Option<Vote>,
    pub snapshot: Option<Snapshot>,
    /// Without gaps. While Raft runs, the first few may be ones that the snapshot covers.
    pub entries: BTreeMap<u64, Entry>,
}

impl Contents {
    /// Of a node that is in no cluster yet.
    pub fn blank(key: NodeKey) -> Self {
        let identity = Identity { key, charter: None, was_voter: false };
        Self { identity, vote: None, snapshot: None, entries: BTreeMap::new() }
    }

    /// Of a node that has just founded or joined a cluster.
    pub fn chartered(key: NodeKey, charter: Charter) -> Self {
        let is_founder = charter.founders.iter().any(|(founder, _)| *founder == key);
        let first = || first_snapshot(raft::log_id(0, 0), &charter.founders, Image::new(charter.cluster));
        let snapshot = is_founder.then(first);
        let identity = Identity { key, charter: Some(charter), was_voter: is_founder };
        Self { identity, snapshot, ..Self::blank(key) }
    }

    pub fn from_items(items: Vec<Item>) -> Result<Self, Box<dyn Error>> {
        let mut items = items.into_iter();
        let Some(Item::Identity(identity)) = items.next() else { return Err("it does not say whose it is".into()) };
        let mut contents = Self { identity, ..Self::blank(NodeKey::NOBODY) };
        let mut pieces = Vec::new();
        for item in items {
            match item {
                Item::Identity(identity) => contents.identity = identity,
                Item::Vote(ballot) => contents.vote = Some(ballot.into()),
                Item::Entry(entry) => {
                    let expected = contents.last().next_index();
                    if entry.id.index != expected {
                        return Err(format!("entry {} comes where entry {expected} belongs", entry.id.index).into());
                    }
                    contents.entries.insert(expected, entry.into_entry()?);
                }
                Item::Truncate { end } => drop(contents.entries.split_off(&end)),
                Item::Piece(records) => pieces.push(records),
                Item::Snapshot(head) => {
                    let mut image = contents.empty_image().ok_or("it has a snapshot but no cluster")?;
                    pieces.drain(..).try_for_each(|records| replay(&mut image, &records))?;
                    contents.snapshot = Some(Snapshot { meta: head.try_into()?, snapshot: image });
                    contents.entries = contents.entries.split_off(&contents.snapshot_last().next_index());
                }
            }
        }
        // A leader that restarts leads no more.
        if let Some(vote) = contents.vote.as_mut().filter(|vote| vote.leader_id.voted_for == contents.identity.key) {
            vote.committed = false;
        }
        Ok(contents)
    }

    pub fn to_items(&self) -> Vec<Item> {
        let mut items = vec![Item::Identity(self.identity.clone())];
        items.extend(self.vote.map(|vote| Item::Vote(vote.into())));
        items.extend(self.snapshot.iter().flat_map(Item::of_snapshot));
        items.extend(self.after_snapshot().map(|entry| Item::Entry(entry.into())));
        items
    }

    pub fn snapshot_last(&self) -> Option<LogId> {
        self.snapshot.as_ref()?.meta.last_log_id
    }

    pub fn last(&self) -> Option<LogId> {
        self.after_snapshot().next_back().map(|entry| entry.log_id).or(self.snapshot_last())
    }

    /// The state if every entry counts, committed or not. `None` if the log is empty.
    pub fn latest(&self) -> Result<Option<(Image, Membership)>, ReplayError> {
        let Some(Snapshot { meta, snapshot }) = &self.snapshot else { return Ok(None) };
        let (mut image, mut members) = (snapshot.clone(), meta.last_membership.membership());
        for entry in self.after_snapshot() {
            replay(&mut image, raft::records_of(entry))?;
            if let EntryPayload::Membership(newer) = &entry.payload {
                members = newer;
            }
        }
        Ok(Some((image, members.clone())))
    }

    pub fn empty_image(&self) -> Option<Image> {
        self.identity.charter.as_ref().map(|charter| Image::new(charter.cluster))
    }

    fn after_snapshot(&self) -> impl DoubleEndedIterator<Item = &Entry> {
        self.entries.range(self.snapshot_last().next_index()..).map(|(_, entry)| entry)
    }
}

/// What the log of an era begins with. It counts as committed.
pub fn first_snapshot(at: LogId, voters: &[(NodeKey, Endpoint)], image: Image) -> Snapshot {
    let nodes = BTreeMap::from_iter(voters.iter().cloned());
    let members = Membership::new(vec![nodes.keys().copied().collect()], nodes).expect("each voter has an endpoint");
    let meta = SnapshotMeta { last_log_id: Some(at), last_membership: StoredMembership::new(Some(at), members) };
    Snapshot { meta, snapshot: image }
}

pub fn replay(image: &mut Image, records: &[Record]) -> Result<(), ReplayError> {
    let mut delta = Delta::default();
    records.iter().try_for_each(|record| image.replay(record, &mut delta))
}
