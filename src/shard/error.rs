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
    #[error("too few replicas are in sync, so nothing was written")]
    NotEnoughReplicas,
    #[error("too few replicas are in sync to commit what was written")]
    NotEnoughReplicasAfterAppend,
    #[error("the write was not committed in time, though it may yet be")]
    TimedOut,
    #[error("the leader is new, and does not know yet how much is committed")]
    OffsetNotAvailable,
    #[error("the disk is full")]
    DiskFull,
    #[error("the partition's directory is offline")]
    Offline,
    #[error("the disk could not be read")]
    Unreadable,
    #[error("the stored records are damaged")]
    Damaged,
}
