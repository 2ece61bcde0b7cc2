//! A node's data directory: who it belongs to, and how many stores it has. One process holds it at a time.
//!
//! - The identity file is written before anything else, and counts a store only once that is complete. So what it does
//!   not count may be made afresh, and what it counts must be there.
//! - A directory joins a cluster once, before it holds any of that cluster's data.

use super::{
    StoreError,
    envelope::{self, Format},
    error::IoContext,
};
use crate::{
    runtime::{self, fs},
    types::{BrokerId, ClusterId, DirectoryId},
};
use futures_util::lock::Mutex;
use std::{
    cell::Cell,
    path::{Path, PathBuf},
    time::Duration,
};

const FORMAT: Format = Format { kind: *b"PSIDENTY", version: 1 };
const IDENTITY: &str = "identity";
/// An empty file, so that taking it away needs no free space.
const STOPPED_CLEANLY: &str = "stopped-cleanly";
const METADATA: &str = "metadata";
const STORE_PREFIX: &str = "store-";
/// Kafka's own lock file is `.lock`, with a kind of lock that does not exclude ours.
const LOCK: &str = "penstock.lock";
/// A process that was just killed may still be closing its files.
const LOCK_PATIENCE: Duration = Duration::from_millis(500);
/// Far more than elections add, and far less than a forced recovery does.
const TERM_FLOOR_STEP: u64 = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition {
    Online,
    /// Offline until its I/O completes.
    Hung,
    /// Offline until the next start.
    Failed,
}

#[derive(Debug, thiserror::Error)]
pub enum DirectoryError {
    #[error("{} holds Apache Kafka's data ({name}), which Penstock cannot read; set log.dirs to another directory", dir.display())]
    Kafka { dir: PathBuf, name: String },
    #[error("{} is in use by another process; stop it, or set log.dirs to another directory", .0.display())]
    Held(PathBuf),
    #[error("{} belongs to node {found}, not {wanted}; set node.id={found}, or use another directory", dir.display())]
    OtherNode { dir: PathBuf, found: BrokerId, wanted: BrokerId },
    #[error("{} belongs to cluster {found}, not {wanted}; check log.dirs, metadata.log.dir and the controllers' addresses", dir.display())]
    OtherCluster { dir: PathBuf, found: ClusterId, wanted: ClusterId },
    #[error("{} holds {name} but no identity file; restore the directory from a copy, or use another", dir.display())]
    Anonymous { dir: PathBuf, name: String },
    #[error(transparent)]
    Store(#[from] StoreError),
}

#[derive(Clone, Copy, PartialEq, Eq, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
struct Identity {
    cluster: Option<ClusterId>,
    node: BrokerId,
    id: DirectoryId,
    stores: u32,
    term_floor: u64,
}

pub struct Directory {
    path: PathBuf,
    /// As it is on the disk.
    identity: Cell<Identity>,
    writing: Mutex<()>,
    stopped_cleanly: bool,
    _lock: fs::File,
}

impl Directory {
    /// Creates the directory if need be, and durably clears the mark of a clean stop.
    pub async fn open(path: &Path, node: BrokerId) -> Result<Self, DirectoryError> {
        let directory = Self::open_as_it_is(path, node).await?;
        if directory.stopped_cleanly {
            fs::remove(&path.join(STOPPED_CLEANLY)).await.during("write in", path)?;
            fs::sync_dir(path).await.during("sync", path)?;
        }
        Ok(directory)
    }

    /// Leaves that mark, for a tool that does not touch the stores.
    pub async fn open_as_it_is(path: &Path, node: BrokerId) -> Result<Self, DirectoryError> {
        let dir = path.to_owned();
        fs::create_dir_all(path).await.during("create", path)?;
        if let Some(name) = kafkas_file(path, fs::list(path).during("list", path)?) {
            return Err(DirectoryError::Kafka { dir, name });
        }
        let lock = Self::lock(path).await?;
        fs::sync_dir(path).await.during("sync", path)?;
        let names = fs::list(path).during("list", path)?;
        let has = |wanted| names.iter().any(|name| name == wanted);
        let identity = if has(IDENTITY) {
            read_identity(path).await?
        } else if let Some(name) = names.iter().find(|name| is_contents(name)) {
            return Err(DirectoryError::Anonymous { dir, name: name.clone() });
        } else {
            let id = DirectoryId::from_random(runtime::random_u128());
            let identity = Identity { cluster: None, node, id, stores: 0, term_floor: 0 };
            write_identity(path, identity).await?;
            identity
        };
        if identity.node != node {
            return Err(DirectoryError::OtherNode { dir, found: identity.node, wanted: node });
        }
        let stopped_cleanly = has(STOPPED_CLEANLY);
        Ok(Self { path: dir, identity: identity.into(), writing: Mutex::new(()), stopped_cleanly, _lock: lock })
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

    pub fn id(&self) -> DirectoryId {
        self.identity.get().id
    }

    pub fn cluster_id(&self) -> Option<ClusterId> {
        self.identity.get().cluster
    }

    /// Joins `cluster` durably, unless the directory is already in one.
    pub async fn adopt(&self, cluster: ClusterId) -> Result<(), DirectoryError> {
        self.update(|identity| _ = identity.cluster.get_or_insert(cluster)).await?;
        match self.cluster_id() {
            Some(found) if found != cluster => {
                Err(DirectoryError::OtherCluster { dir: self.path.clone(), found, wanted: cluster })
            }
            _ => Ok(()),
        }
    }

    /// A controller in a lower term than this belongs to a quorum that a forced recovery has replaced.
    pub fn term_floor(&self) -> u64 {
        self.identity.get().term_floor
    }

    /// Takes the term of an active controller. It writes only if that is far above the floor.
    pub async fn note_term(&self, term: u64) -> Result<(), DirectoryError> {
        if term.saturating_sub(self.term_floor()) < TERM_FLOOR_STEP {
            return Ok(());
        }
        self.update(|identity| identity.term_floor = identity.term_floor.max(term)).await
    }

    /// Whether the last process to use the stores ended with `mark_stopped_cleanly`.
    pub fn stopped_cleanly(&self) -> bool {
        self.stopped_cleanly
    }

    /// Every store must be synced, and none written afterwards.
    pub async fn mark_stopped_cleanly(&self) -> Result<(), DirectoryError> {
        let path = self.path.join(STOPPED_CLEANLY);
        fs::File::create(&path, fs::Caching::Buffered).await.during("create", &path)?;
        Ok(fs::sync_dir(&self.path).await.during("sync", &self.path)?)
    }

    /// How many stores have been made here.
    pub fn stores(&self) -> usize {
        self.identity.get().stores as usize
    }

    pub fn store_path(&self, number: usize) -> PathBuf {
        self.path.join(format!("{STORE_PREFIX}{number}"))
    }

    /// The directory of the metadata log, created if need be.
    pub async fn metadata_path(&self) -> Result<PathBuf, DirectoryError> {
        let path = self.path.join(METADATA);
        fs::create_dir_all(&path).await.during("create", &path)?;
        Ok(path)
    }

    /// Records that this many stores exist. Nothing may be acknowledged before.
    pub async fn complete(&self, stores: usize) -> Result<(), DirectoryError> {
        self.update(|identity| identity.stores = stores as u32).await
    }

    async fn update(&self, change: impl FnOnce(&mut Identity)) -> Result<(), DirectoryError> {
        let _turn = self.writing.lock().await;
        let mut identity = self.identity.get();
        change(&mut identity);
        if identity != self.identity.get() {
            write_identity(&self.path, identity).await?;
            self.identity.set(identity);
        }
        Ok(())
    }
}

async fn read_identity(dir: &Path) -> Result<Identity, StoreError> {
    let path = dir.join(IDENTITY);
    let file = fs::read(&path).await.during("read", &path)?;
    let identity = FORMAT.open(&file).and_then(|mut records| envelope::decode(&mut records));
    identity.map_err(|source| StoreError::Unreadable { path, source })
}

async fn write_identity(dir: &Path, identity: Identity) -> Result<(), StoreError> {
    let (mut file, path) = (FORMAT.header(), dir.join(IDENTITY));
    envelope::encode(&identity, &mut file);
    fs::replace(&path, file.into()).await.during("write", &path)
}

fn is_contents(name: &str) -> bool {
    name == METADATA || name == STOPPED_CLEANLY || name.starts_with(STORE_PREFIX)
}

fn kafkas_file(dir: &Path, names: Vec<String>) -> Option<String> {
    // A controller of ours writes that file too, for Kafka's tools.
    let is_ours = names.iter().any(|name| name == IDENTITY || is_contents(name));
    names.into_iter().find(|name| is_kafkas(dir, name) && !(is_ours && name == "meta.properties"))
}

/// Whether `name` is one of Kafka's own files, or a partition's directory with a segment in it.
fn is_kafkas(dir: &Path, name: &str) -> bool {
    let is_partition = name.rsplit_once('-').is_some_and(|(_, index)| index.parse::<u32>().is_ok());
    let has_segment = || fs::list(&dir.join(name)).is_ok_and(|names| names.iter().any(|name| name.ends_with(".log")));
    matches!(name, "meta.properties" | "bootstrap.checkpoint" | ".kafka_cleanshutdown")
        || name.ends_with("-offset-checkpoint")
        || (is_partition && has_segment())
}
