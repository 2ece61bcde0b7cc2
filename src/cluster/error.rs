//! Why a broker cannot stay in its cluster, and why a request to the controller can fail.

use crate::controller::Refusal;
use crate::metadata::{ReplayError, UnsupportedLevel};
use crate::peer::{Address, LinkError};
use crate::store::DirectoryError;
use crate::types::BrokerId;

/// Each of these stops the broker.
#[derive(Debug, thiserror::Error)]
pub enum ClusterError {
    #[error(transparent)]
    Rejected(#[from] Rejection),
    #[error("cannot join the controller at {address}: {source}. Check the quorum's addresses and log.dirs")]
    Foreign { address: Address, source: LinkError },
    #[error("the controller sent metadata that does not fit: {0}")]
    Replay(#[from] ReplayError),
    #[error(transparent)]
    Level(#[from] UnsupportedLevel),
    #[error(transparent)]
    Directory(#[from] DirectoryError),
    #[error(
        "{0} is offline, and no controller has recorded that within log.dir.failure.timeout.ms. Stopping, so that \
         other brokers can lead its partitions"
    )]
    Unreported(String),
}

/// The controller's reason to turn a broker away.
#[derive(Debug, thiserror::Error, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub enum Rejection {
    #[error("another running broker has node.id={id}, at {address}. Stop it, or give this one another id")]
    Duplicate { id: BrokerId, address: Address },
    #[error(
        "this process is no longer broker {0}: another process has registered with its node.id, or it was \
         unregistered, or the quorum was recovered. Unless it was replaced, start it again"
    )]
    Superseded(BrokerId),
    #[error("the controller refuses this broker: {0}")]
    Refused(Refusal),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("No controller answered in time. The change may or may not have been made.")]
pub struct Unavailable;
