//! Why a batch was refused. Each variant names the code that Kafka answers with.

use super::Codec;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BatchError {
    /// CORRUPT_MESSAGE.
    #[error("the batch is corrupt: {0}")]
    Corrupt(&'static str),
    /// INVALID_RECORD.
    #[error("the batch is invalid: {0}")]
    Invalid(&'static str),
    /// INVALID_RECORD, with the record's index.
    #[error("record {index} has no key, which a compacted topic requires")]
    MissingKey { index: u32 },
    /// INVALID_TIMESTAMP, with the record's index.
    #[error("the timestamp of record {index}, {timestamp}, is outside what the topic accepts")]
    Timestamp { index: u32, timestamp: i64 },
    /// MESSAGE_TOO_LARGE.
    #[error("the batch is larger than the topic's max.message.bytes")]
    TooLarge,
    /// INVALID_RECORD.
    #[error("the batch decompresses to more than the broker accepts")]
    DecompressedTooLarge,
    /// UNSUPPORTED_COMPRESSION_TYPE.
    #[error("zstd needs Produce version 7 or later")]
    UnsupportedCodec,
    /// UNKNOWN_SERVER_ERROR.
    #[error("the batch's {0:?} stream cannot be decompressed")]
    Compression(Codec),
}

impl BatchError {
    /// The record at fault, where a single one is.
    pub fn record_index(&self) -> Option<u32> {
        match *self {
            Self::MissingKey { index } | Self::Timestamp { index, .. } => Some(index),
            _ => None,
        }
    }
}

pub(super) const MALFORMED_RECORD: BatchError = BatchError::Invalid("a record is malformed");
