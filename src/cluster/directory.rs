//! The metadata directory: `vote`, `snapshot`, and a file `INDEX.entry` for each log entry since the snapshot.
//!
//! A file is written whole under another name, synced, and then renamed. So no synced block is rewritten, a torn write
//! never bears a real name, and any file that fails its checksum is damage, even the newest. That costs a second sync
//! for each entry, which is cheap here: changes are rare and are batched.
//!
//! The file `reserve` only holds space. It is given up when the disk is full, since deleting a topic and starting
//! both need a write here.

use super::ClusterError;
use crate::runtime::{self, fs};
use crate::store::envelope::EnvelopeError;
use bytes::Bytes;
use futures_util::lock::Mutex;
use std::cell::Cell;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

const RESERVE: &str = "reserve";
const RESERVE_BYTES: u64 = 4 << 20;
/// A store that fails to allocate an extent holds all the free space for a moment.
const FULL_DISK_TRIES: usize = 10;
const FULL_DISK_PAUSE: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Name {
    Vote,
    Snapshot,
    Entry(u64),
}

impl Name {
    fn parse(name: &str) -> Option<Self> {
        match name {
            "vote" => Some(Self::Vote),
            "snapshot" => Some(Self::Snapshot),
            _ => name.strip_suffix(".entry")?.parse().ok().map(Self::Entry),
        }
    }
}

pub struct Directory {
    path: PathBuf,
    /// Held during each change, so that `close` can wait for the last.
    changing: Mutex<()>,
    closed: Cell<bool>,
    has_reserve: Cell<bool>,
}

impl Directory {
    /// Also lists the files, in order. They are durable when this returns, even if their writer died before its sync.
    pub async fn open(path: PathBuf) -> Result<(Self, Vec<Name>), ClusterError> {
        let mut names = Vec::new();
        for name in fs::list(&path).map_err(at(&path))? {
            if name.strip_suffix(".new").and_then(Name::parse).is_some() {
                let unfinished = path.join(&name);
                fs::remove(&unfinished).await.map_err(at(&unfinished))?;
            }
            names.extend(Name::parse(&name));
        }
        names.sort();
        fs::sync_dir(&path).await.map_err(at(&path))?;
        Ok((Self { path, changing: Mutex::new(()), closed: Cell::new(false), has_reserve: Cell::new(false) }, names))
    }

    pub fn path_of(&self, name: Name) -> PathBuf {
        match name {
            Name::Vote => self.path.join("vote"),
            Name::Snapshot => self.path.join("snapshot"),
            Name::Entry(index) => self.path.join(format!("{index:020}.entry")),
        }
    }

    pub async fn read<T>(&self, name: Name, decode: fn(&[u8]) -> Result<T, EnvelopeError>) -> Result<T, ClusterError> {
        let path = self.path_of(name);
        let file = fs::read(&path).await.map_err(at(&path))?;
        decode(&file).map_err(|error| self.damaged(name, error))
    }

    pub fn damaged(&self, name: Name, reason: impl ToString) -> ClusterError {
        ClusterError::Damaged { path: self.path_of(name), reason: reason.to_string() }
    }

    pub async fn write(&self, name: Name, contents: Vec<u8>) -> Result<(), ClusterError> {
        let path = self.path_of(name);
        self.change(&path, self.replace(&path, contents.into())).await
    }

    /// Each try writes and syncs a new file, so it relies on nothing from the one that failed.
    async fn replace(&self, path: &Path, contents: Bytes) -> io::Result<()> {
        use io::ErrorKind::{QuotaExceeded, StorageFull};
        let (reserve, mut tries) = (self.path.join(RESERVE), 1..FULL_DISK_TRIES);
        while let Err(error) = fs::replace(path, contents.clone()).await {
            if !matches!(error.kind(), StorageFull | QuotaExceeded) || tries.next().is_none() {
                return Err(error);
            }
            self.has_reserve.set(false);
            if fs::remove(&reserve).await.is_err() {
                runtime::sleep(FULL_DISK_PAUSE).await;
            }
        }
        if !self.has_reserve.get() {
            // What a failed allocation got stays in the file, and is a smaller reserve.
            let allocate =
                async { fs::File::create(&reserve, fs::Caching::Buffered).await?.allocate(RESERVE_BYTES).await };
            self.has_reserve.set(allocate.await.is_ok());
        }
        Ok(())
    }

    /// A power cut may bring the file back, until the next `sync` or `write`.
    pub async fn remove(&self, name: Name) -> Result<(), ClusterError> {
        let path = self.path_of(name);
        self.change(&path, fs::remove(&path)).await
    }

    pub async fn sync(&self) -> Result<(), ClusterError> {
        self.change(&self.path, fs::sync_dir(&self.path)).await
    }

    /// Once this returns, nothing more is written.
    pub async fn close(&self) {
        self.closed.set(true);
        self.changing.lock().await;
    }

    async fn change(&self, path: &Path, change: impl Future<Output = io::Result<()>>) -> Result<(), ClusterError> {
        let _turn = self.changing.lock().await;
        if self.closed.get() {
            return Err(ClusterError::Stopped);
        }
        // After a failed sync, a later one that succeeds proves nothing.
        change.await.map_err(at(path)).inspect_err(|_| self.closed.set(true))
    }
}

fn at(path: &Path) -> impl FnOnce(io::Error) -> ClusterError {
    move |source| ClusterError::Disk { path: path.into(), source }
}
