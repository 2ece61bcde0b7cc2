//! A stopped node's directory, opened to be read. It holds the lock meanwhile, so that no broker starts there.

use super::{IDENTITY, Identity, LOCK, STOPPED_CLEANLY, STORE_PREFIX, read_identity};
use crate::{
    runtime::fs::{self, Caching, File},
    store::{StoreError, error::IoContext},
    types::{BrokerId, ClusterId, DirectoryId},
};
use std::path::{Path, PathBuf};

#[derive(Debug, thiserror::Error)]
pub enum StoppedError {
    #[error("{} is in use by a broker or another tool; stop that first", .0.display())]
    Held(PathBuf),
    #[error("{} has no identity file, so it is not a Penstock directory; give one of a broker's log.dirs", .0.display())]
    Foreign(PathBuf),
    #[error(transparent)]
    Store(#[from] StoreError),
}

pub struct StoppedDirectory {
    path: PathBuf,
    pub node: BrokerId,
    pub id: DirectoryId,
    pub cluster: Option<ClusterId>,
    pub stores: usize,
    pub stopped_cleanly: bool,
    /// A copy may lack the file.
    _lock: Option<File>,
}

impl StoppedDirectory {
    pub async fn open(path: &Path) -> Result<Self, StoppedError> {
        let names = fs::list(path).during("list", path)?;
        let has = |wanted| names.iter().any(|name| name == wanted);
        if !has(IDENTITY) {
            return Err(StoppedError::Foreign(path.into()));
        }
        let (lock_path, mut _lock) = (path.join(LOCK), None);
        if has(LOCK) {
            let file =
                _lock.insert(File::open_to_read(&lock_path, Caching::Buffered).await.during("open", &lock_path)?);
            if !file.try_lock().during("lock", &lock_path)? {
                return Err(StoppedError::Held(path.into()));
            }
        }
        let Identity { node, id, stores, memory } = read_identity(path).await?;
        let (stores, stopped_cleanly) = (stores as usize, has(STOPPED_CLEANLY));
        Ok(Self { path: path.into(), node, id, cluster: memory.cluster, stores, stopped_cleanly, _lock })
    }

    pub fn store_path(&self, number: usize) -> PathBuf {
        self.path.join(format!("{STORE_PREFIX}{number}"))
    }
}
