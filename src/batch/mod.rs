//! Kafka's record batches (magic 2): checking, building and reading them. Runs on any thread; does no I/O.
//! - A [`Batch`] has passed every check of Produce, so the log accepts nothing else.
//! - A stored batch is immutable and carries Kafka's CRC, which leaves out base offset, length and leader epoch.
//! - Checking a batch allocates nothing, unless it decompresses to more than one slice of work.

mod builder;
mod decode;
mod encode;
mod error;
mod header;
mod keys;
mod record;
mod retain;
mod scan;
#[cfg(test)]
mod tests;
mod time;
mod validate;
mod varint;
mod walk;

pub use builder::Builder;
pub use error::BatchError;
pub use header::{Codec, Flags, HEADER_BYTES, Header, Producer, crc32c, split, verify};
pub use keys::{KeyReader, Keyed, read_keys};
pub use record::{Headers, Record, Records, records};
pub use retain::{Selection, emptied, retain};
pub use scan::limit_decoder_memory;
pub use time::{Found, Seek, find_time};
pub use validate::{Rules, validate};

use crate::types::{LeaderEpoch, Offset};
use bytes::Bytes;

const NO_TIMESTAMP: i64 = -1;

/// One valid batch that has no place in a log yet.
#[derive(Clone, Debug)]
pub struct Batch {
    bytes: Bytes,
    /// As it will be stored. Flags, maximum timestamp and CRC may differ from those in `bytes`.
    header: Header,
}

#[expect(clippy::len_without_is_empty, reason = "a batch is never empty")]
impl Batch {
    pub fn header(&self) -> &Header {
        &self.header
    }

    /// Size in bytes, header included.
    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    /// The bytes as they were sent or built.
    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// The broker's time of the batch, on a topic that uses LogAppendTime.
    pub fn log_append_time(&self) -> Option<i64> {
        self.header.log_append_time()
    }

    /// The header that it is stored under, at this place in a log.
    #[inline]
    pub fn header_at(&self, base_offset: Offset, leader_epoch: LeaderEpoch) -> Header {
        Header { base_offset, leader_epoch, ..self.header }
    }
}
