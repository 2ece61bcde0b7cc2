//! How the metadata log fails, and how a change to it can.

use crate::types::{BrokerId, ClusterId};
use std::io;
use std::path::PathBuf;

/// Each of these stops the broker.
#[derive(Debug, thiserror::Error)]
pub enum ClusterError {
    #[error("cannot use the metadata log at {}: {source}", path.display())]
    Disk { path: PathBuf, source: io::Error },
    #[error("cannot read the metadata file {}: {reason}. Restore its directory from a backup", path.display())]
    Damaged { path: PathBuf, reason: String },
    #[error(
        "the metadata log in {} is empty, but this broker has run before. Restore it, or correct metadata.log.dir",
        path.display()
    )]
    Empty { path: PathBuf },
    #[error(
        "the metadata log in {} belongs to node {node} of cluster {cluster}, not to node {our_node} of cluster \
         {our_cluster}. Correct node.id or metadata.log.dir",
        path.display()
    )]
    Foreign { path: PathBuf, cluster: ClusterId, node: BrokerId, our_cluster: ClusterId, our_node: BrokerId },
    #[error("the metadata log failed: {0}")]
    Raft(String),
    #[error("the metadata log is closed")]
    Stopped,
}

impl ClusterError {
    pub(super) fn raft(error: impl ToString) -> Self {
        Self::Raft(error.to_string())
    }
}

impl From<ClusterError> for io::Error {
    fn from(error: ClusterError) -> Self {
        Self::other(error)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("The controller has stopped. The change may or may not have been made.")]
pub struct Unavailable;
