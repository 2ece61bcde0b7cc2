//! How a broker asks another for a good copy of damaged batches. It connects to the peer listener, and sends each
//! [`Request`] under an API key that Kafka does not use, after the reply to the one before.
//!
//! A reply is framed as on a replication link: an `Option<Extract>`, and then the batches. `None` means that the broker
//! cannot tell now. These types are frozen for the version in the request's prefix.

use crate::{
    replica::Compacted,
    store::envelope::{self, EnvelopeError},
    types::{BrokerId, ClusterId, LeaderEpoch, Offset, PartitionKey},
};
use rkyv::{Archive, Deserialize, Serialize};
use std::ops::Range;

/// "PR", and version 1.
const PREFIX: [u8; 4] = [0x50, 0x52, 0, 1];
pub const REQUEST_BYTES_MAX: usize = 256;

#[derive(Clone, Archive, Serialize, Deserialize)]
pub struct Request {
    pub cluster: ClusterId,
    pub to: BrokerId,
    pub key: PartitionKey,
    pub offsets: Range<Offset>,
    /// A copy will do only from a log that is compacted this far, so one that is not should see to it.
    pub cleaned: Offset,
}

/// Describes the batches that follow it, and the log that they are from.
#[derive(Clone, Copy, Debug, Archive, Serialize, Deserialize)]
pub struct Extract {
    /// They are all that the log has from the first offset asked for up to here. That is no further if the log lacks
    /// that offset or has it damaged.
    pub end: Offset,
    /// Of the offset before `end`.
    pub epoch: Option<LeaderEpoch>,
    pub high_watermark: Offset,
    pub log_end: Offset,
    pub compaction: Compaction,
}

/// The marks of `replica::Compacted`, at their least favourable while the batches were read.
#[derive(Clone, Copy, Debug, Default, Archive, Serialize, Deserialize)]
pub struct Compaction {
    pub cleaned: Offset,
    pub holes_end: Offset,
    pub purged: Offset,
}

impl Compaction {
    pub fn of(marks: &Compacted) -> Self {
        Self { cleaned: marks.cleaned(), holes_end: marks.holes_end(), purged: marks.purged() }
    }

    /// For batches that may be from either state.
    pub fn or(self, other: Self) -> Self {
        let (holes_end, purged) = (self.holes_end.max(other.holes_end), self.purged.max(other.purged));
        Self { cleaned: self.cleaned.min(other.cleaned), holes_end, purged }
    }
}

impl Request {
    pub fn encode(&self) -> Vec<u8> {
        let mut request = PREFIX.to_vec();
        envelope::encode(self, &mut request);
        [&(request.len() as u32).to_be_bytes()[..], &request].concat()
    }

    /// `None` for any other kind of frame.
    pub fn parse(frame: &[u8]) -> Option<Result<Self, EnvelopeError>> {
        frame.strip_prefix(&PREFIX).map(|mut record| envelope::decode(&mut record))
    }
}
