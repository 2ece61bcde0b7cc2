//! One of a node's directories: who it belongs to, and how many stores it has. One process holds it at a time.
//!
//! - The identity file is written before anything else, and counts a store only once that is complete. So what it does
//!   not count may be made afresh, and what it counts must be there.
//! - Each identity has a copy of what the node knows of itself, so that it outlasts any one disk.

mod stopped;

pub use stopped::{StoppedDirectory, StoppedError};

use super::{
    StoreError,
    envelope::{self, EnvelopeError, Format},
    error::IoContext,
};
use crate::{
    runtime::{self, BLOCK, fs},
    types::{BrokerId, ClusterId, DirectoryId},
};
use futures_util::lock::Mutex;
use std::{
    cell::{Cell, OnceCell, RefCell},
    io,
    path::{Path, PathBuf},
    time::Duration,
};

const FORMAT: Format = Format { kind: *b"PSIDENTY", version: 1 };
const IDENTITY: &str = "identity";
/// An empty file, so that taking it away needs no free space.
const STOPPED_CLEANLY: &str = "stopped-cleanly";
const METADATA: &str = "metadata";
const PROBE: &str = "probe";
const STORE_PREFIX: &str = "store-";
/// Kafka's own lock file is `.lock`, with a kind of lock that does not exclude ours.
const LOCK: &str = "penstock.lock";
/// A process that was just killed may still be closing its files.
const LOCK_PATIENCE: Duration = Duration::from_millis(500);

#[derive(Debug, thiserror::Error)]
pub enum DirectoryError {
    #[error("{} holds Apache Kafka's data ({name}), which Penstock cannot read; set log.dirs to another directory", dir.display())]
    Kafka { dir: PathBuf, name: String },
    #[error("{} is in use by another process, or log.dirs reaches it by two paths; stop that process, or correct log.dirs", .0.display())]
    Held(PathBuf),
    #[error("{} belongs to node {found}, not {wanted}; set node.id={found}, or use another directory", dir.display())]
    OtherNode { dir: PathBuf, found: BrokerId, wanted: BrokerId },
    #[error("{} belongs to cluster {found}, not {wanted}; check log.dirs, metadata.log.dir and the controllers' addresses", dir.display())]
    OtherCluster { dir: PathBuf, found: ClusterId, wanted: ClusterId },
    #[error("{} and {} are the same directory; list it once in log.dirs", .0.display(), .1.display())]
    Twice(PathBuf, PathBuf),
    #[error("{} lies inside {}; no entry of log.dirs may hold another", inner.display(), outer.display())]
    Nested { inner: PathBuf, outer: PathBuf },
    #[error("{} and {} have the same identity, so one is a copy; empty the copy, or take it out of log.dirs", .0.display(), .1.display())]
    Copied(PathBuf, PathBuf),
    #[error("{} holds {name} but no identity file; restore the directory from a copy, or use another", dir.display())]
    Anonymous { dir: PathBuf, name: String },
    #[error("{} was on a disk mounted at {mount_point}, and nothing is mounted there now; mount that disk or its replacement", dir.display())]
    Unmounted { dir: PathBuf, mount_point: String },
    #[error("{0}")]
    Metadata(String),
    #[error("the disk of {} does not answer", .0.display())]
    Hung(PathBuf),
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl DirectoryError {
    /// Whether it is a fault of one disk, which the node can do without, and not a mistake in its settings.
    pub(super) fn is_fault(&self) -> bool {
        match self {
            Self::Store(StoreError::Unreadable { source: EnvelopeError::UnknownVersion { .. }, .. }) => false,
            Self::Store(error) => !error.is_out_of_descriptors(),
            Self::Anonymous { .. } | Self::Unmounted { .. } | Self::Metadata(_) | Self::Hung(_) => true,
            Self::Kafka { .. }
            | Self::Held(_)
            | Self::OtherNode { .. }
            | Self::OtherCluster { .. }
            | Self::Twice(..)
            | Self::Nested { .. }
            | Self::Copied(..) => false,
        }
    }
}

#[derive(Clone, PartialEq, Eq, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
struct Identity {
    node: BrokerId,
    id: DirectoryId,
    stores: u32,
    memory: Memory,
}

/// What a node knows of itself.
#[derive(Clone, Default, PartialEq, Eq, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub(super) struct Memory {
    pub cluster: Option<ClusterId>,
    pub term_floor: u64,
    /// Rises when the next two change. A directory that was offline then has a lower one.
    pub generation: u64,
    pub siblings: Vec<Sibling>,
    /// The one that holds the metadata log.
    pub metadata: Option<DirectoryId>,
}

#[derive(Clone, Debug, PartialEq, Eq, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub(super) struct Sibling {
    pub id: DirectoryId,
    pub path: String,
    pub mount_point: String,
}

pub struct Directory {
    path: PathBuf,
    /// As it is on the disk.
    identity: RefCell<Identity>,
    writing: Mutex<()>,
    stopped_cleanly: bool,
    has_metadata: Cell<bool>,
    probe: OnceCell<fs::File>,
    _lock: fs::File,
}

impl Directory {
    /// `names` are what it holds. `None` if it has yet to get an identity, and then nothing is written.
    pub(super) async fn open(path: &Path, node: BrokerId, names: &[String]) -> Result<Option<Self>, DirectoryError> {
        if !has_identity(path, names).await? {
            return Ok(None);
        }
        let lock = lock(path).await?;
        fs::sync_dir(path).await.during("sync", path)?;
        let identity = read_own_identity(path, node).await?;
        // The process that had the lock may have left the mark since the names were listed.
        let stopped_cleanly = exists(&path.join(STOPPED_CLEANLY)).await?;
        let has_metadata = names.iter().any(|name| name == METADATA).into();
        Ok(Some(Self { stopped_cleanly, has_metadata, ..Self::new(path.into(), identity, lock) }))
    }

    /// Fails where `open` would, unless only because the directory is in use. It takes no lock and writes nothing.
    pub(super) async fn vet(path: &Path, node: BrokerId, names: &[String]) -> Result<(), DirectoryError> {
        if has_identity(path, names).await? {
            read_own_identity(path, node).await?;
        }
        if names.iter().any(|name| name == LOCK) {
            let lock = path.join(LOCK);
            fs::File::open(&lock, fs::Caching::Buffered).await.during("write", &lock)?;
        }
        Ok(())
    }

    /// Gives an identity to a directory that has none, and creates it if need be.
    pub(super) async fn format(
        path: &Path,
        node: BrokerId,
        id: DirectoryId,
        memory: Memory,
    ) -> Result<Self, DirectoryError> {
        fs::create_dir_all(path).await.during("create", path)?;
        let lock = lock(path).await?;
        if exists(&path.join(IDENTITY)).await? {
            return Err(DirectoryError::Held(path.into()));
        }
        let identity = Identity { node, id, stores: 0, memory };
        write_identity(path, &identity).await?;
        Ok(Self::new(path.into(), identity, lock))
    }

    fn new(path: PathBuf, identity: Identity, lock: fs::File) -> Self {
        let (writing, stopped_cleanly, has_metadata, probe) = Default::default();
        Self { path, identity: identity.into(), writing, stopped_cleanly, has_metadata, probe, _lock: lock }
    }

    pub fn id(&self) -> DirectoryId {
        self.identity.borrow().id
    }

    pub(super) fn memory(&self) -> Memory {
        self.identity.borrow().memory.clone()
    }

    pub(super) async fn remember(&self, memory: &RefCell<Memory>) -> Result<(), StoreError> {
        self.update(|identity| identity.memory.clone_from(&memory.borrow())).await
    }

    /// Whether the last process to use the stores ended with `mark_stopped_cleanly`.
    pub fn stopped_cleanly(&self) -> bool {
        self.stopped_cleanly
    }

    /// Durably clears that mark. It comes before any store is opened.
    pub async fn mark_running(&self) -> Result<(), StoreError> {
        if self.stopped_cleanly {
            fs::remove(&self.path.join(STOPPED_CLEANLY)).await.during("write in", &self.path)?;
            fs::sync_dir(&self.path).await.during("sync", &self.path)?;
        }
        Ok(())
    }

    /// Every store must be synced, and none written afterwards.
    pub async fn mark_stopped_cleanly(&self) -> Result<(), StoreError> {
        let path = self.path.join(STOPPED_CLEANLY);
        fs::File::create(&path, fs::Caching::Buffered).await.during("create", &path)?;
        fs::sync_dir(&self.path).await.during("sync", &self.path)
    }

    /// Writes and syncs a block, which a disk that is dead, frozen or read-only cannot. A full one passes.
    pub async fn probe(&self) -> Result<(), StoreError> {
        let path = self.path.join(PROBE);
        let write = async {
            let file = match self.probe.get() {
                Some(file) => file,
                None => {
                    let file = fs::File::create(&path, fs::Caching::Direct).await?;
                    self.probe.get_or_init(|| file)
                }
            };
            let mut block = runtime::aligned_buffer(BLOCK);
            block.resize(BLOCK, 0);
            file.write_synced_at(0, block.freeze()).await
        };
        match write.await.during("write and sync", &path) {
            Err(error) if error.is_out_of_space() || error.is_out_of_descriptors() => Ok(()),
            written => written,
        }
    }

    /// How many stores have been made here.
    pub fn stores(&self) -> usize {
        self.identity.borrow().stores as usize
    }

    pub fn store_path(&self, number: usize) -> PathBuf {
        self.path.join(format!("{STORE_PREFIX}{number}"))
    }

    /// Records that this many stores exist. Nothing may be acknowledged before.
    pub async fn complete(&self, stores: usize) -> Result<(), StoreError> {
        self.update(|identity| identity.stores = stores as u32).await
    }

    pub(super) fn has_metadata(&self) -> bool {
        self.has_metadata.get()
    }

    /// The directory of the metadata log, created if need be.
    pub async fn metadata_path(&self) -> Result<PathBuf, DirectoryError> {
        let path = self.path.join(METADATA);
        fs::create_dir_all(&path).await.during("create", &path)?;
        self.has_metadata.set(true);
        Ok(path)
    }

    async fn update(&self, change: impl FnOnce(&mut Identity)) -> Result<(), StoreError> {
        let _turn = self.writing.lock().await;
        let mut identity = self.identity.borrow().clone();
        change(&mut identity);
        if identity != *self.identity.borrow() {
            write_identity(&self.path, &identity).await?;
            self.identity.replace(identity);
        }
        Ok(())
    }
}

async fn lock(dir: &Path) -> Result<fs::File, DirectoryError> {
    let deadline = runtime::now() + LOCK_PATIENCE;
    loop {
        match fs::lock(&dir.join(LOCK)).await.during("write in", dir)? {
            Some(lock) => return Ok(lock),
            None if runtime::now() >= deadline => return Err(DirectoryError::Held(dir.into())),
            None => runtime::sleep(LOCK_PATIENCE / 50).await,
        }
    }
}

async fn exists(path: &Path) -> Result<bool, StoreError> {
    match fs::read(path).await {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        read => read.map(|_| true).during("read", path),
    }
}

/// `names` are what it holds. It is an error if they are Kafka's, or ours without an identity.
async fn has_identity(path: &Path, names: &[String]) -> Result<bool, DirectoryError> {
    if let Some(name) = kafkas_file(path, names).await {
        return Err(DirectoryError::Kafka { dir: path.into(), name: name.clone() });
    }
    if names.iter().any(|name| name == IDENTITY) {
        return Ok(true);
    }
    let contents = names.iter().find(|name| is_contents(name));
    contents.map_or(Ok(false), |name| Err(DirectoryError::Anonymous { dir: path.into(), name: name.clone() }))
}

async fn read_own_identity(dir: &Path, node: BrokerId) -> Result<Identity, DirectoryError> {
    let identity = read_identity(dir).await?;
    if identity.node != node {
        return Err(DirectoryError::OtherNode { dir: dir.into(), found: identity.node, wanted: node });
    }
    Ok(identity)
}

async fn read_identity(dir: &Path) -> Result<Identity, StoreError> {
    let path = dir.join(IDENTITY);
    let file = fs::read(&path).await.during("read", &path)?;
    let identity = FORMAT.open(&file).and_then(|mut records| envelope::decode(&mut records));
    identity.map_err(|source| StoreError::Unreadable { path, source })
}

async fn write_identity(dir: &Path, identity: &Identity) -> Result<(), StoreError> {
    let (mut file, path) = (FORMAT.header(), dir.join(IDENTITY));
    envelope::encode(identity, &mut file);
    fs::replace(&path, file.into()).await.during("write", &path)
}

fn is_contents(name: &str) -> bool {
    name == METADATA || name == STOPPED_CLEANLY || name.starts_with(STORE_PREFIX)
}

async fn kafkas_file<'a>(dir: &Path, names: &'a [String]) -> Option<&'a String> {
    // A controller of ours writes that file too, for Kafka's tools.
    let is_ours = names.iter().any(|name| name == IDENTITY || is_contents(name));
    for name in names.iter().filter(|name| !(is_ours && (*name == "meta.properties" || is_contents(name)))) {
        if is_kafkas(dir, name).await {
            return Some(name);
        }
    }
    None
}

/// Whether `name` is one of Kafka's own files, or a partition's directory with a segment in it.
async fn is_kafkas(dir: &Path, name: &str) -> bool {
    let is_partition = name.rsplit_once('-').is_some_and(|(_, index)| index.parse::<u32>().is_ok());
    let has_segment = |names: Vec<String>| names.iter().any(|name| name.ends_with(".log"));
    matches!(name, "meta.properties" | "bootstrap.checkpoint" | ".kafka_cleanshutdown")
        || name.ends_with("-offset-checkpoint")
        || (is_partition && fs::list_aside(&dir.join(name)).await.is_ok_and(has_segment))
}
