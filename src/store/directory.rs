//! A broker's data directory: who it belongs to, and how many stores it has. One process holds it at a time.
//!
//! The identity file is written before anything else, and counts a store or the metadata log only once that is
//! complete. So what it does not count may be made afresh, and what it counts must be there.

use super::{
    StoreError,
    envelope::{self, Format},
    error::IoContext,
};
use crate::{
    runtime::{self, fs},
    types::{BrokerId, ClusterId, DirectoryId},
};
use std::{
    path::{Path, PathBuf},
    time::Duration,
};

const FORMAT: Format = Format { kind: *b"PSIDENTY", version: 1 };
const IDENTITY: &str = "identity";
const METADATA: &str = "metadata";
const STORE_PREFIX: &str = "store-";
/// Kafka's own lock file is `.lock`, with a kind of lock that does not exclude ours.
const LOCK: &str = "penstock.lock";
/// A process that was just killed may still be closing its files.
const LOCK_PATIENCE: Duration = Duration::from_millis(500);

#[derive(Debug, thiserror::Error)]
pub enum DirectoryError {
    #[error("{} holds Apache Kafka's data ({name}), which Penstock cannot read; set log.dirs to another directory", dir.display())]
    Kafka { dir: PathBuf, name: String },
    #[error("{} is in use by another process; stop it, or set log.dirs to another directory", .0.display())]
    Held(PathBuf),
    #[error("{} belongs to node {found}, not {wanted}; set node.id={found}, or use another directory", dir.display())]
    OtherNode { dir: PathBuf, found: BrokerId, wanted: BrokerId },
    #[error("{} belongs to cluster {found}, not {wanted}; check log.dirs and metadata.log.dir", dir.display())]
    OtherCluster { dir: PathBuf, found: ClusterId, wanted: ClusterId },
    #[error("{} holds {name} but no identity file; restore the directory from a copy, or use another", dir.display())]
    Anonymous { dir: PathBuf, name: String },
    #[error(transparent)]
    Store(#[from] StoreError),
}

#[derive(Clone, Copy, PartialEq, Eq, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
struct Identity {
    cluster: ClusterId,
    node: BrokerId,
    id: DirectoryId,
    stores: u32,
    has_metadata: bool,
}

pub struct Directory {
    path: PathBuf,
    identity: Identity,
    _lock: fs::File,
}

impl Directory {
    /// Creates the directory if need be, for `cluster` or else for a new one.
    pub async fn open(path: &Path, node: BrokerId, cluster: Option<ClusterId>) -> Result<Self, DirectoryError> {
        let dir = path.to_owned();
        fs::create_dir_all(path).await.during("create", path)?;
        if let Some(name) = fs::list(path).during("list", path)?.into_iter().find(|name| is_kafkas(path, name)) {
            return Err(DirectoryError::Kafka { dir, name });
        }
        let lock = Self::lock(path).await?;
        fs::sync_dir(path).await.during("sync", path)?;
        let names = fs::list(path).during("list", path)?;
        if !names.iter().any(|name| name == IDENTITY) {
            if let Some(name) = names.into_iter().find(|name| name == METADATA || name.starts_with(STORE_PREFIX)) {
                return Err(DirectoryError::Anonymous { dir, name });
            }
            let cluster = cluster.unwrap_or_else(|| ClusterId::from_random(runtime::random_u128()));
            let id = DirectoryId::from_random(runtime::random_u128());
            let identity = Identity { cluster, node, id, stores: 0, has_metadata: false };
            write_identity(path, identity).await?;
            return Ok(Self { path: dir, identity, _lock: lock });
        }
        let file_path = path.join(IDENTITY);
        let file = fs::read(&file_path).await.during("read", &file_path)?;
        let identity: Identity = (FORMAT.open(&file).and_then(|mut records| envelope::decode(&mut records)))
            .map_err(|source| StoreError::Unreadable { path: file_path, source })?;
        match cluster {
            _ if identity.node != node => Err(DirectoryError::OtherNode { dir, found: identity.node, wanted: node }),
            Some(wanted) if wanted != identity.cluster => {
                Err(DirectoryError::OtherCluster { dir, found: identity.cluster, wanted })
            }
            _ => Ok(Self { path: dir, identity, _lock: lock }),
        }
    }

    async fn lock(path: &Path) -> Result<fs::File, DirectoryError> {
        let deadline = runtime::now() + LOCK_PATIENCE;
        loop {
            match fs::lock(&path.join(LOCK)).await.during("write in", path)? {
                Some(lock) => return Ok(lock),
                None if runtime::now() >= deadline => return Err(DirectoryError::Held(path.into())),
                None => runtime::sleep(LOCK_PATIENCE / 50).await,
            }
        }
    }

    pub fn cluster_id(&self) -> ClusterId {
        self.identity.cluster
    }

    /// How many stores have been made here.
    pub fn stores(&self) -> usize {
        self.identity.stores as usize
    }

    pub fn store_path(&self, number: usize) -> PathBuf {
        self.path.join(format!("{STORE_PREFIX}{number}"))
    }

    /// Whether the metadata log has been founded, here or in `metadata.log.dir`.
    pub fn has_metadata(&self) -> bool {
        self.identity.has_metadata
    }

    /// The directory of the metadata log, created if need be.
    pub async fn metadata_path(&self) -> Result<PathBuf, DirectoryError> {
        let path = self.path.join(METADATA);
        fs::create_dir_all(&path).await.during("create", &path)?;
        Ok(path)
    }

    /// Records that the metadata log and this many stores exist. Nothing may be acknowledged before.
    pub async fn complete(&mut self, stores: usize) -> Result<(), DirectoryError> {
        let identity = Identity { stores: stores as u32, has_metadata: true, ..self.identity };
        if std::mem::replace(&mut self.identity, identity) != identity {
            write_identity(&self.path, identity).await?;
        }
        Ok(())
    }
}

async fn write_identity(dir: &Path, identity: Identity) -> Result<(), StoreError> {
    let (mut file, path) = (FORMAT.header(), dir.join(IDENTITY));
    envelope::encode(&identity, &mut file);
    fs::replace(&path, file.into()).await.during("write", &path)
}

/// Whether `name` is one of Kafka's own files, or a partition's directory with a segment in it.
fn is_kafkas(dir: &Path, name: &str) -> bool {
    let is_partition = name.rsplit_once('-').is_some_and(|(_, index)| index.parse::<u32>().is_ok());
    let has_segment = || fs::list(&dir.join(name)).is_ok_and(|names| names.iter().any(|name| name.ends_with(".log")));
    matches!(name, "meta.properties" | "bootstrap.checkpoint" | ".kafka_cleanshutdown")
        || name.ends_with("-offset-checkpoint")
        || (is_partition && has_segment())
}
