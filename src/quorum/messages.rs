//! What controllers say to each other. Each request has one reply, and is safe to repeat.

use super::Term;
use super::format::{Ballot, Position, SnapshotHead, StoredEntry};
use super::identity::{Charter, Endpoint, NodeKey};
use super::raft::{Types, Vote};
use crate::metadata::Profile;
use crate::peer::Address;
use crate::types::{BrokerId, ClusterId};
use openraft::raft::{AppendError, AppendResult, ConflictHint, VoteRequest, VoteResponse};
use rkyv::{Archive, Deserialize, Serialize};

#[derive(Archive, Serialize, Deserialize)]
pub enum Request {
    /// The first on every link. It is answered in kind.
    Greet(Status),
    Call(Addressee, Call),
}

/// A node that is not exactly this one refuses the call.
#[derive(Clone, Copy, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct Addressee {
    pub cluster: ClusterId,
    pub era: Term,
    pub key: NodeKey,
}

#[derive(Clone, Archive, Serialize, Deserialize)]
pub struct Status {
    pub key: NodeKey,
    pub profile: Profile,
    /// The name of its controller listener.
    pub listener: String,
    /// As its data directory has it, which may outlive its log.
    pub cluster: Option<ClusterId>,
    pub charter: Option<Charter>,
    /// Before founding: the ids of the controllers that it lists, in order, once they have all answered it.
    pub founders: Vec<BrokerId>,
    pub leader: Option<(NodeKey, Address)>,
}

#[derive(Archive, Serialize, Deserialize)]
pub enum Call {
    Append {
        leader: Ballot,
        previous: Option<Position>,
        entries: Vec<StoredEntry>,
        committed: Option<Position>,
    },
    /// Once it is answered with `Done`, the pieces follow, and then comes a second reply.
    Snapshot {
        leader: Ballot,
        head: SnapshotHead,
        pieces: u64,
    },
    PreVote(Candidacy),
    Vote(Candidacy),
    Transfer {
        leader: Ballot,
        to: NodeKey,
        last: Option<Position>,
    },
    Join(Joiner),
}

#[derive(Archive, Serialize, Deserialize)]
pub struct Candidacy {
    pub ballot: Ballot,
    last: Option<Position>,
    /// The leader that asked it to stand.
    sponsor: Option<Ballot>,
}

/// Repeated until the sender finds itself in the membership that it wants.
#[derive(Archive, Serialize, Deserialize)]
pub struct Joiner {
    pub key: NodeKey,
    pub endpoint: Endpoint,
    pub wants_vote: bool,
}

#[derive(Archive, Serialize, Deserialize)]
pub enum Reply {
    /// To a greeting, and to a call that was meant for another.
    Status(Status),
    Done,
    Appended(Option<Position>),
    Conflict {
        at: Position,
        hint: Option<Vec<Position>>,
    },
    /// The receiver's vote: after an append that it outranks, or after a snapshot.
    Ballot(Ballot),
    Voted {
        ballot: Ballot,
        last: Option<Position>,
        granted: bool,
    },
}

impl From<VoteRequest<Types>> for Candidacy {
    fn from(request: VoteRequest<Types>) -> Self {
        let (last, sponsor) = (request.last_log_id.map(Into::into), request.leadership_transfer_from.map(Into::into));
        Self { ballot: request.vote.into(), last, sponsor }
    }
}

impl From<Candidacy> for VoteRequest<Types> {
    fn from(Candidacy { ballot, last, sponsor }: Candidacy) -> Self {
        let (last_log_id, leadership_transfer_from) = (last.map(Into::into), sponsor.map(Into::into));
        Self { vote: ballot.into(), last_log_id, leadership_transfer_from }
    }
}

impl From<VoteResponse<Types>> for Reply {
    fn from(response: VoteResponse<Types>) -> Self {
        let last = response.last_log_id.map(Into::into);
        Self::Voted { ballot: response.vote.into(), last, granted: response.vote_granted }
    }
}

impl From<AppendResult<Types>> for Reply {
    fn from(result: AppendResult<Types>) -> Self {
        match result {
            Ok(last) => Self::Appended(last.map(Into::into)),
            Err(AppendError::HigherVote(vote)) => Self::Ballot(vote.into()),
            Err(AppendError::Conflict { log_id, hint }) => {
                let hint = hint.map(|hint| hint.log_ids.into_iter().map(Into::into).collect());
                Self::Conflict { at: log_id.into(), hint }
            }
        }
    }
}

impl Reply {
    pub fn into_vote(self) -> Option<VoteResponse<Types>> {
        let Self::Voted { ballot, last, granted } = self else { return None };
        Some(VoteResponse::new(Vote::from(ballot), last.map(Into::into), granted))
    }

    /// `None` unless it answers an append of `previous` to `last` by `leader`.
    pub fn into_append(
        self,
        leader: Ballot,
        previous: Option<Position>,
        last: Option<Position>,
    ) -> Option<AppendResult<Types>> {
        match self {
            Self::Appended(synced) if synced == last => Some(Ok(last.map(Into::into))),
            Self::Ballot(higher) if higher.term > leader.term => Some(Err(AppendError::HigherVote(higher.into()))),
            Self::Conflict { at, hint } if Some(at) == previous => {
                let hint = hint.map(|ids| ConflictHint::new(ids.into_iter().map(Into::into).collect()));
                Some(Err(AppendError::Conflict { log_id: at.into(), hint }))
            }
            _ => None,
        }
    }
}
