//! The data path's errors as Kafka's codes. The code steers the client's retry.

use crate::{batch::BatchError, producer::SequenceError, protocol::TopicRef, shard::PartitionError};
use kafka_protocol::ResponseError;

pub(super) fn partition_code(error: PartitionError) -> ResponseError {
    match error {
        PartitionError::Unknown => ResponseError::UnknownTopicOrPartition,
        PartitionError::NotLeader => ResponseError::NotLeaderOrFollower,
        PartitionError::FencedEpoch => ResponseError::FencedLeaderEpoch,
        PartitionError::UnknownEpoch => ResponseError::UnknownLeaderEpoch,
        PartitionError::OutOfRange => ResponseError::OffsetOutOfRange,
        PartitionError::Sequence(SequenceError::OutOfOrder { .. }) => ResponseError::OutOfOrderSequenceNumber,
        PartitionError::Sequence(SequenceError::StaleEpoch { .. }) => ResponseError::InvalidProducerEpoch,
        PartitionError::NotEnoughReplicas => ResponseError::NotEnoughReplicas,
        PartitionError::NotEnoughReplicasAfterAppend => ResponseError::NotEnoughReplicasAfterAppend,
        PartitionError::TimedOut => ResponseError::RequestTimedOut,
        PartitionError::OffsetNotAvailable => ResponseError::OffsetNotAvailable,
        PartitionError::DiskFull | PartitionError::Offline | PartitionError::Unreadable => {
            ResponseError::KafkaStorageError
        }
        // Consumers raise this one to the application, where they would retry a storage error in silence.
        PartitionError::Damaged => ResponseError::CorruptMessage,
    }
}

/// For a client whose version of the API may predate `KAFKA_STORAGE_ERROR`.
pub(super) fn partition_code_for(error: PartitionError, knows_storage_error: bool) -> ResponseError {
    match partition_code(error) {
        ResponseError::KafkaStorageError if !knows_storage_error => ResponseError::NotLeaderOrFollower,
        code => code,
    }
}

pub(super) fn unknown_topic_code(topic: TopicRef<'_>) -> ResponseError {
    match topic {
        TopicRef::Name(_) => ResponseError::UnknownTopicOrPartition,
        TopicRef::Id(_) => ResponseError::UnknownTopicId,
    }
}

pub(super) fn batch_code(error: BatchError) -> ResponseError {
    match error {
        BatchError::Corrupt(_) => ResponseError::CorruptMessage,
        BatchError::Invalid(_) | BatchError::MissingKey { .. } | BatchError::DecompressedTooLarge => {
            ResponseError::InvalidRecord
        }
        BatchError::Timestamp { .. } => ResponseError::InvalidTimestamp,
        BatchError::TooLarge => ResponseError::MessageTooLarge,
        BatchError::UnsupportedCodec => ResponseError::UnsupportedCompressionType,
        BatchError::Compression(_) => ResponseError::UnknownServerError,
    }
}
