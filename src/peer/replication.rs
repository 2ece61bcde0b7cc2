//! The frames of a replication link. A leader's shard opens it to a follower's peer listener, with a hello under an
//! API key that Kafka does not use. It then sends [`Item`]s, and gets a [`Reply`] for each directory that a frame touches.
//!
//! A frame is its size, one checksummed record, and the payloads of its items in order. These types are frozen for the
//! link's version.

use super::hello;
use crate::{
    protocol::set_size,
    replica::{Held, Lane, Position, Question, Told},
    store::envelope::{self, EnvelopeError},
    types::{BrokerId, ClusterId, LeaderEpoch, Offset, PartitionKey},
};
use rkyv::{Archive, Deserialize, Serialize, api::high::HighSerializer, rancor, ser::allocator::ArenaHandle};
use std::ops::RangeInclusive;

/// "PS".
const API_KEY: [u8; 2] = [0x50, 0x53];
pub const VERSIONS: RangeInclusive<u16> = 1..=1;
pub const ITEMS_MAX: usize = 4096;
pub const REPLY_BYTES_MAX: usize = 1024 + ITEMS_MAX * size_of::<rkyv::Archived<Answer>>();

/// The same in every version.
#[derive(Archive, Serialize, Deserialize)]
pub struct Hello {
    pub versions: (u16, u16),
    pub cluster: ClusterId,
    pub from: BrokerId,
    pub to: BrokerId,
    pub lane: Lane,
}

/// The same in every version.
#[derive(Archive, Serialize, Deserialize)]
pub struct Welcome {
    pub version: u16,
    pub broker_epoch: i64,
}

/// Names one attempt of a leader to feed one follower.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct Tag {
    pub key: PartitionKey,
    pub epoch: LeaderEpoch,
    pub attempt: u32,
}

/// A frame with no items is a ping.
#[derive(Clone, Copy, Archive, Serialize, Deserialize)]
pub struct Item {
    pub tag: Tag,
    pub payload_bytes: u32,
    pub body: Body,
}

#[derive(Clone, Copy, Archive, Serialize, Deserialize)]
pub enum Body {
    /// The payload of a restart or a rebuild is the history before it.
    Ask(Question),
    /// The payload is batches as they are stored, or nothing.
    Append(Append),
}

#[derive(Clone, Copy, Archive, Serialize, Deserialize)]
pub struct Append {
    /// Where the follower's log must end. A gap after an item that it has refused is not compaction's.
    pub from: Offset,
    /// No gap reaches past this. A batch's CRC leaves out its offset.
    pub holes_end: Offset,
    pub told: Told,
}

#[derive(Default, Archive, Serialize, Deserialize)]
pub struct Reply {
    /// Lets the leader send another frame, on a lane other than the live one.
    pub ends_frame: bool,
    pub answers: Vec<Answer>,
}

#[derive(Clone, Copy, Archive, Serialize, Deserialize)]
pub struct Answer {
    pub tag: Tag,
    pub outcome: Outcome,
}

#[derive(Clone, Copy, Archive, Serialize, Deserialize)]
pub enum Outcome {
    Position(Position),
    Synced {
        held: Held,
        is_watched: bool,
    },
    /// The leader should ask again later.
    Refused,
}

impl Hello {
    pub fn encode(&self) -> Vec<u8> {
        let mut frame = [&[0; 4][..], &API_KEY].concat();
        envelope::encode(self, &mut frame);
        let total = frame.len();
        set_size(&mut frame, 0, total);
        frame
    }

    /// `None` for a Kafka request.
    pub fn parse(frame: &[u8]) -> Option<Result<Self, EnvelopeError>> {
        frame.strip_prefix(&API_KEY).map(|mut record| envelope::decode(&mut record))
    }

    /// The highest version that both ends speak.
    pub fn common_version(&self) -> Option<u16> {
        hello::common_version(&VERSIONS, &(self.versions.0..=self.versions.1))
    }
}

/// Appends a frame, but for the `payload_bytes` that the caller adds.
pub fn put_frame<T>(record: &T, payload_bytes: usize, out: &mut Vec<u8>)
where
    T: for<'a> Serialize<HighSerializer<Vec<u8>, ArenaHandle<'a>, rancor::Error>>,
{
    let start = out.len();
    out.extend([0; 4]);
    envelope::encode(record, out);
    let total = out.len() - start + payload_bytes;
    set_size(out, start, total);
}
