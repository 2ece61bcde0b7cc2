//! Why a controller cannot start, or cannot go on.

use crate::metadata::UnsupportedLevel;
use crate::runtime::fs;
use crate::store::{DirectoryError, StoreError};
use crate::types::{BrokerId, ClusterId};
use std::io;
use std::path::{Path, PathBuf};

#[derive(Debug, thiserror::Error)]
pub enum QuorumError {
    #[error("cannot use the metadata log at {}: {source}", path.display())]
    Disk { path: PathBuf, source: io::Error },
    #[error(
        "the metadata log {} is damaged: {reason}. Restore its directory from a backup, or if the cluster has other \
         controllers, list them in controller.quorum.bootstrap.servers",
        path.display()
    )]
    Damaged { path: PathBuf, reason: String },
    #[error(
        "{} has format version {found}, and this release reads {known}; start the release that wrote it",
        path.display()
    )]
    Version { path: PathBuf, found: u32, known: u32 },
    #[error("the metadata log is in {}, which is offline", path.display())]
    Offline { path: PathBuf },
    #[error(transparent)]
    Level(#[from] UnsupportedLevel),
    #[error(
        "the metadata log in {} is empty, but this node has run before. Mount or restore its disk, or correct \
         log.dirs and metadata.log.dir",
        path.display()
    )]
    Empty { path: PathBuf },
    #[error(
        "{} is empty, but the metadata log says that this node has run before. Mount or restore it, or correct \
         log.dirs",
        path.display()
    )]
    NoData { path: PathBuf },
    #[error(
        "the metadata log in {} belongs to node {found}, not {wanted}. Correct node.id or metadata.log.dir",
        path.display()
    )]
    OtherNode { path: PathBuf, found: BrokerId, wanted: BrokerId },
    #[error(
        "this node's data belongs to cluster {ours}, but most of the controllers that it lists belong to cluster \
         {theirs}. Correct the list, or give this node empty directories"
    )]
    OtherCluster { ours: ClusterId, theirs: ClusterId },
    #[error("{} holds no metadata to recover from", path.display())]
    NothingToRecover { path: PathBuf },
    #[error(transparent)]
    Directory(#[from] DirectoryError),
    #[error("the metadata log failed: {0}")]
    Raft(String),
    #[error("the metadata log is closed")]
    Stopped,
}

impl QuorumError {
    /// Whether the log's disk has failed. One that is full has not.
    pub fn is_disk_fault(&self) -> bool {
        match self {
            Self::Disk { source, .. } | Self::Directory(DirectoryError::Store(StoreError::Io { source, .. })) => {
                !fs::is_out_of_space(source) && !fs::is_out_of_descriptors(source)
            }
            other => matches!(other, Self::Offline { .. }),
        }
    }

    pub(super) fn raft(error: impl ToString) -> Self {
        Self::Raft(error.to_string())
    }

    pub(super) fn disk(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::Disk { path: path.into(), source }
    }
}
