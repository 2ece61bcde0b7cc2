//! Who a controller is, and which cluster its log belongs to. These types are a disk and a network format.

use super::Term;
use crate::peer::Address;
use crate::runtime;
use crate::types::{BrokerId, ClusterId, DirectoryId};
use rkyv::{Archive, Deserialize, Serialize};
use std::fmt;

/// A member of the quorum (KIP-853). The directory id is made with the log and is lost with it, so a node that has
/// forgotten its votes and entries is a different member.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Archive, Serialize, Deserialize)]
pub struct NodeKey {
    pub id: BrokerId,
    pub directory: DirectoryId,
}

impl NodeKey {
    /// Never a member.
    pub const NOBODY: Self = Self { id: BrokerId(-1), directory: DirectoryId(0) };

    pub fn new(id: BrokerId) -> Self {
        Self { id, directory: DirectoryId::from_random(runtime::random_u128()) }
    }
}

impl fmt::Display for NodeKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (directory {})", self.id, self.directory)
    }
}

/// The default stands for a lone node that has no controller listener.
#[derive(Clone, Debug, Default, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct Endpoint {
    pub listener: String,
    pub address: Address,
}

/// How a log began: with the cluster's founding, or with a forced recovery. Every member keeps a copy.
#[derive(Clone, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct Charter {
    pub cluster: ClusterId,
    /// The log's first term. Logs of different eras may disagree on what was committed, and the later one stands.
    pub era: Term,
    /// Each of them makes the log's first snapshot for itself. Empty after a recovery.
    pub founders: Vec<(NodeKey, Endpoint)>,
    /// The voters that a recovery unseated. Each becomes a voter again when it joins.
    pub unseated: Vec<BrokerId>,
}

#[derive(Clone, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct Identity {
    pub key: NodeKey,
    /// `None` until the node has founded or joined a cluster.
    pub charter: Option<Charter>,
    /// A member that has been a voter and is none now was removed on purpose, and does not ask to be one again.
    pub was_voter: bool,
}
