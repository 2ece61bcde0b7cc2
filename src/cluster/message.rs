//! What the two ends of a session say. These types are a wire format, frozen for each link version.

use super::Rejection;
use crate::controller::{Command, LogEnd, Registration, Reply};
use crate::metadata::{LogDir, Record};
use crate::peer::Address;
use crate::quorum::{NewVoter, QuorumState, Term, VoterError};
use crate::types::{BrokerId, ClusterId, DirectoryId, PartitionKey};
use rkyv::{Archive, Deserialize, Serialize};

/// How many of a session's requests may be unanswered.
pub const REQUESTS_MAX: usize = 1024;

pub type Voters = Vec<(BrokerId, Address)>;

#[derive(Archive, Serialize, Deserialize)]
pub enum ToBroker {
    /// Comes first, and again at each change.
    Voters(Voters),
    /// This node is the active controller. Until it is, it keeps the broker waiting.
    Welcome(Welcome),
    /// Answers `Recall`.
    Remembered(Memory),
    Registered,
    Rejected(Rejection),
    /// Answers a heartbeat.
    Heard,
    Metadata(Piece),
    Outcome {
        request: u64,
        outcome: Outcome,
    },
    /// Another process claims this broker's id.
    Probe,
    /// Asks for log ends, once the shards have the metadata up to `index`. It replaces any earlier question.
    Question {
        question: u64,
        index: u64,
        keys: Vec<PartitionKey>,
    },
    /// This node has left office, and took none of the requests that have no outcome yet.
    Farewell,
}

#[derive(Archive, Serialize, Deserialize)]
pub enum ToController {
    /// Asks what the metadata says of this broker. It may come once, before `Register`.
    Recall(BrokerId),
    Register(Box<Application>),
    Heartbeat {
        progress: Progress,
        /// `None` while no directory is online, since the whole broker is then stuck.
        offline: Option<Vec<DirectoryId>>,
    },
    Request {
        request: u64,
        what: Request,
    },
    /// Answers a probe.
    Present,
    LogEnds {
        question: u64,
        /// `None` for a replica on a directory that is not online.
        ends: Vec<Option<LogEnd>>,
    },
}

#[derive(Clone, Copy, Archive, Serialize, Deserialize)]
pub struct Welcome {
    pub cluster: ClusterId,
    pub controller: BrokerId,
    pub term: Term,
}

#[derive(Archive, Serialize, Deserialize)]
pub struct Memory {
    /// As the broker last had them. Empty if it is not registered.
    pub directories: Vec<LogDir>,
    /// Its registration should list the copies that it has.
    pub doubts_places: bool,
}

#[derive(Archive, Serialize, Deserialize)]
pub struct Application {
    pub registration: Registration,
    /// This process was registered before, so it may resume but not replace another.
    pub is_resuming: bool,
    /// Where the broker's metadata ends.
    pub index: Option<u64>,
}

#[derive(Clone, Copy, Default, Archive, Serialize, Deserialize)]
pub struct Progress {
    /// The index of the metadata that all shards have.
    pub published: u64,
    pub is_stuck: bool,
}

/// Some of the records that bring a broker up to date. They take effect together, with the last piece.
#[derive(Archive, Serialize, Deserialize)]
pub struct Piece {
    pub records: Vec<Record>,
    pub last: Option<Update>,
}

#[derive(Clone, Copy, Archive, Serialize, Deserialize)]
pub struct Update {
    pub index: u64,
    /// The records build on an empty image, not on the broker's.
    pub is_snapshot: bool,
}

#[derive(Clone, Archive, Serialize, Deserialize)]
pub enum Request {
    Command(Command),
    /// Moves this broker's leaderships and ISR places to others.
    Stop,
    DescribeQuorum,
    AddVoter(NewVoter),
    RemoveVoter(BrokerId, DirectoryId),
}

impl Request {
    /// Whether taking it twice does no harm.
    pub fn is_repeatable(&self) -> bool {
        matches!(
            self,
            Self::Stop
                | Self::DescribeQuorum
                | Self::Command(
                    Command::CatchUp(_)
                        | Command::ChangeInSync(_)
                        | Command::SwitchPlaces(_)
                        | Command::ReserveProducerIds(_)
                )
        )
    }
}

#[derive(Archive, Serialize, Deserialize)]
pub enum Outcome {
    /// The metadata at `index` holds the result.
    Done {
        response: Response,
        index: u64,
    },
    Undecided(Undecided),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub enum Undecided {
    /// It had no effect and never will, so it may be sent again.
    NotTaken,
    /// It may yet be committed.
    Unknown,
}

#[derive(Archive, Serialize, Deserialize)]
pub enum Response {
    Reply(Reply),
    Stopping,
    Quorum(QuorumState),
    VotersChanged(Result<(), VoterError>),
}
