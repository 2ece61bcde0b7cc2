//! What the quorum tells and is told. These types also cross the network.

use crate::metadata::Image;
use crate::peer::Address;
use crate::types::{BrokerId, DirectoryId};
use rkyv::{Archive, Deserialize, Serialize};
use std::fmt;

/// Rises with each election. At most one node ever leads in a term.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Archive, Serialize, Deserialize)]
pub struct Term(pub u64);

impl fmt::Display for Term {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// This node's time in office is over. What it was committing may or may not take effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("this node is not the active controller")]
pub struct NotLeader;

/// Only the leader knows how far the others are.
#[derive(Clone, Debug, Default, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct QuorumState {
    pub leader: Option<BrokerId>,
    pub term: Term,
    pub committed_end: u64,
    pub voters: Vec<ReplicaState>,
    pub observers: Vec<ReplicaState>,
}

#[derive(Clone, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct ReplicaState {
    pub id: BrokerId,
    pub directory: DirectoryId,
    /// A listener's name and address.
    pub endpoint: Option<(String, Address)>,
    pub log_end: Option<u64>,
    pub last_fetch_ms: Option<i64>,
    pub last_caught_up_ms: Option<i64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct NewVoter {
    pub id: BrokerId,
    pub directory: DirectoryId,
    pub endpoints: Vec<(String, Address)>,
    /// How long it may take to catch up.
    pub timeout_ms: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Archive, Serialize, Deserialize)]
pub enum VoterError {
    #[error("This node is not the active controller.")]
    NotLeader,
    #[error("Node {0} is already a voter.")]
    Duplicate(BrokerId),
    #[error("No voter has the id {0} and this directory id.")]
    NotFound(BrokerId),
    #[error("The last voter cannot be removed.")]
    LastVoter,
    #[error("Another change to the voters is under way.")]
    Busy,
    #[error("The new voter did not catch up in time. It must be running, with this id and directory id.")]
    TimedOut,
    #[error("{0}")]
    Invalid(String),
}

impl From<NotLeader> for VoterError {
    fn from(_: NotLeader) -> Self {
        Self::NotLeader
    }
}

/// For the simulator's witness: this controller has applied an entry, or loaded or installed a snapshot.
pub struct Applied {
    pub index: u64,
    pub image: Image,
}
