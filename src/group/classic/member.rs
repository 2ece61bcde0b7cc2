//! One member of a classic group.

use crate::group::{GroupError, MemberSummary, Name, Protocol, Turn, Waiter, record::StoredMember};
use bytes::Bytes;
use std::time::Duration;

/// Entries in half-full tree nodes, the headers of strings, and a parked request.
const MEMBER_BYTES: usize = 1024;
const PROTOCOL_BYTES: usize = 160;

#[derive(Clone)]
pub(super) struct Member {
    pub id: Name,
    pub instance_id: Option<Name>,
    pub client_id: Name,
    pub client_host: Name,
    pub session_timeout: Duration,
    pub rebalance_timeout: Duration,
    /// Most preferred first, each name once.
    pub protocols: Vec<Protocol>,
    pub assignment: Bytes,
    pub presence: Presence,
    /// Has asked for its assignment in this generation.
    pub synced: bool,
}

/// A parked member sends no heartbeats, so it has no session to run out.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Presence {
    HeardAt(Duration),
    Joining(Waiter),
    Syncing(Waiter),
}

impl Presence {
    /// Fails the request that is parked, if any.
    pub fn refuse(self, error: GroupError, turn: &mut Turn) {
        match self {
            Self::HeardAt(_) => {}
            Self::Joining(waiter) => turn.effects.joins.push((waiter, Err(error))),
            Self::Syncing(waiter) => turn.effects.syncs.push((waiter, Err(error))),
        }
    }
}

impl Member {
    /// A record holds the metadata of the chosen protocol only.
    pub fn restore(stored: StoredMember, protocol: Name, now: Duration) -> Self {
        let StoredMember { summary, rebalance_timeout, session_timeout } = stored;
        Self {
            id: summary.id,
            instance_id: summary.instance_id,
            client_id: summary.client_id,
            client_host: summary.client_host,
            session_timeout,
            rebalance_timeout,
            protocols: vec![Protocol { name: protocol, metadata: summary.metadata }],
            assignment: summary.assignment,
            presence: Presence::HeardAt(now),
            synced: true,
        }
    }

    pub fn stored(&self, protocol: Option<&Name>) -> StoredMember {
        let Self { rebalance_timeout, session_timeout, .. } = *self;
        StoredMember { summary: self.summary(protocol), rebalance_timeout, session_timeout }
    }

    pub fn is_joining(&self) -> bool {
        matches!(self.presence, Presence::Joining(_))
    }

    pub fn deadline(&self) -> Option<(Duration, Name)> {
        match self.presence {
            Presence::HeardAt(time) => Some((time + self.session_timeout, self.id.clone())),
            Presence::Joining(_) | Presence::Syncing(_) => None,
        }
    }

    pub fn bytes(&self) -> usize {
        let protocols = self.protocols.iter().map(|it| PROTOCOL_BYTES + it.name.len() + it.metadata.len());
        let names = self.id.len() + self.client_id.len() + self.client_host.len();
        let instance = self.instance_id.as_ref().map_or(0, |id| id.len());
        MEMBER_BYTES + names + instance + protocols.sum::<usize>() + self.assignment.len()
    }

    /// With a protocol, includes the metadata for it and the assignment.
    pub fn summary(&self, protocol: Option<&Name>) -> MemberSummary {
        let protocol = self.protocols.iter().find(|it| Some(&it.name) == protocol);
        MemberSummary {
            id: self.id.clone(),
            instance_id: self.instance_id.clone(),
            client_id: self.client_id.clone(),
            client_host: self.client_host.clone(),
            metadata: protocol.map(|it| it.metadata.clone()).unwrap_or_default(),
            assignment: protocol.map(|_| self.assignment.clone()).unwrap_or_default(),
        }
    }
}
