//! The requests that groups take and the answers that they give, free of wire versions.

use super::Name;
use crate::types::{LeaderEpoch, Offset, TopicId};
use bytes::Bytes;
use std::time::Duration;

/// Rises with each rebalance. A client outside the group sends a negative one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Generation(pub i32);

/// Where a group has got to in a partition.
#[derive(Clone, Debug, Default)]
pub struct Position {
    pub group: Name,
    pub topic: Name,
    pub partition: i32,
    pub offset: Offset,
}

/// Who a request claims to come from.
#[derive(Clone, Debug, Default)]
pub struct Identity {
    pub member_id: Option<Name>,
    /// Set by a static member (KIP-345).
    pub instance_id: Option<Name>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Protocol {
    pub name: Name,
    pub metadata: Bytes,
}

#[derive(Clone, Debug)]
pub struct JoinRequest {
    pub identity: Identity,
    pub client_id: Name,
    pub client_host: Name,
    pub session_timeout: Duration,
    pub rebalance_timeout: Duration,
    pub protocol_type: Name,
    /// Most preferred first.
    pub protocols: Vec<Protocol>,
    /// The client can be told its id and come back with it (KIP-394).
    pub accepts_member_id: bool,
    /// The client can lead without assigning (KIP-814).
    pub can_skip_assignment: bool,
}

#[derive(Clone, Debug)]
pub struct Joined {
    pub generation: Generation,
    pub protocol_type: Name,
    pub protocol: Name,
    pub leader: Name,
    pub member_id: Name,
    pub skip_assignment: bool,
    /// Empty for all but the leader.
    pub members: Vec<MemberSummary>,
}

#[derive(Clone, Debug)]
pub struct SyncRequest {
    pub identity: Identity,
    pub generation: Generation,
    pub protocol_type: Option<Name>,
    pub protocol: Option<Name>,
    /// By member id. Only the leader's count.
    pub assignments: Vec<(Name, Bytes)>,
}

#[derive(Clone, Debug)]
pub struct Synced {
    pub protocol_type: Name,
    pub protocol: Name,
    pub assignment: Bytes,
}

#[derive(Clone, Debug)]
pub struct CommitRequest {
    pub identity: Identity,
    pub generation: Generation,
    /// Replaces the broker's retention; only old clients can ask for it.
    pub retention: Option<Duration>,
    pub offsets: Vec<NewOffset>,
}

#[derive(Clone, Debug)]
pub struct NewOffset {
    pub topic: Name,
    pub topic_id: TopicId,
    pub partition: i32,
    pub offset: Offset,
    pub leader_epoch: Option<LeaderEpoch>,
    pub metadata: Name,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Empty,
    PreparingRebalance,
    CompletingRebalance,
    Stable,
}

impl Phase {
    /// As Kafka spells it on the wire.
    pub fn name(self) -> &'static str {
        match self {
            Self::Empty => "Empty",
            Self::PreparingRebalance => "PreparingRebalance",
            Self::CompletingRebalance => "CompletingRebalance",
            Self::Stable => "Stable",
        }
    }
}

#[derive(Clone, Debug)]
pub struct Listing {
    pub id: Name,
    pub phase: Phase,
    /// Empty if the group has only ever stored offsets.
    pub protocol_type: Name,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Description {
    pub phase: Phase,
    pub protocol_type: Name,
    /// This, and the members' metadata and assignments, are given only while the group is stable.
    pub protocol: Option<Name>,
    pub members: Vec<MemberSummary>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MemberSummary {
    pub id: Name,
    pub instance_id: Option<Name>,
    pub client_id: Name,
    pub client_host: Name,
    /// For the group's protocol.
    pub metadata: Bytes,
    pub assignment: Bytes,
}
