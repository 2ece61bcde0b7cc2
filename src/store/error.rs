//! What can go wrong in a store.

use super::envelope::EnvelopeError;
use crate::{runtime::fs, types::Offset};
use std::{
    io,
    path::{Path, PathBuf},
};

/// The store cannot open, or cannot go on.
#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("cannot {action} {}: {source}", path.display())]
    Io { action: &'static str, path: PathBuf, source: io::Error },
    #[error("cannot read {}: {source}", path.display())]
    Unreadable { path: PathBuf, source: EnvelopeError },
    #[error(
        "{} is damaged at byte {offset}, below data that was acknowledged: {reason}. \
         Nothing was cut; restore the directory from a copy",
        path.display()
    )]
    Damaged { path: PathBuf, offset: u32, reason: &'static str },
    #[error("{} is missing, and the store needs it; restore the directory from a copy", path.display())]
    Missing { path: PathBuf },
    #[error("{} still has writes in flight from a process that has ended; the disk may be hung", path.display())]
    Busy { path: PathBuf },
}

impl StoreError {
    pub(super) fn is_out_of_space(&self) -> bool {
        matches!(self, Self::Io { source, .. } if fs::is_out_of_space(source))
    }

    pub(super) fn is_out_of_descriptors(&self) -> bool {
        matches!(self, Self::Io { source, .. } if fs::is_out_of_descriptors(source))
    }
}

pub(super) trait IoContext<T> {
    fn during(self, action: &'static str, path: &Path) -> Result<T, StoreError>;
}

impl<T> IoContext<T> for io::Result<T> {
    fn during(self, action: &'static str, path: &Path) -> Result<T, StoreError> {
        self.map_err(|source| StoreError::Io { action, path: path.into(), source })
    }
}

/// One read failed. The store carries on.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("the batches at offset {offset} are damaged in {}, near byte {at}", path.display())]
    Damaged { offset: Offset, path: PathBuf, at: u32 },
    #[error(transparent)]
    Disk(#[from] StoreError),
}
