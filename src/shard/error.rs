//! Why a partition could not do what was asked.

use crate::producer::SequenceError;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PartitionError {
    #[error("the partition does not exist")]
    Unknown,
    #[error("this broker does not lead the partition")]
    NotLeader,
    #[error("the request's leader epoch is older than the partition's")]
    FencedEpoch,
    #[error("the request's leader epoch is newer than the partition's")]
    UnknownEpoch,
    #[error("the offset is outside the partition's log")]
    OutOfRange,
    #[error(transparent)]
    Sequence(#[from] SequenceError),
    #[error("the disk is full")]
    DiskFull,
    #[error("the disk could not be read")]
    Unreadable,
    #[error("the stored records are damaged")]
    Damaged,
}
