//! The file `log`, which holds a controller's identity, vote, snapshot and entries, so that they cannot disagree.
//!
//! - An append is one write and one sync on a file that stays open, so it needs no free descriptor.
//! - A rewrite makes a new file and renames it. It only saves space and time, so it may be skipped.
//! - The file `reserve` only holds space. It is given up when the disk is full, since deleting a topic and starting
//!   both need a write here.

use super::QuorumError;
use super::contents::{Contents, Item};
use super::layout::{self, Unreadable};
use crate::metadata::check_readable;
use crate::runtime;
use crate::runtime::fs::{self, Caching::Buffered, is_out_of_descriptors, is_out_of_space};
use bytes::Bytes;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

const LOG: &str = "log";
const RESERVE: &str = "reserve";
const RESERVE_BYTES: u64 = 4 << 20;
/// A store that fails to allocate an extent holds all the free space for a moment.
const FULL_DISK_TRIES: usize = 10;
const PAUSE: Duration = Duration::from_millis(50);
/// The writes of a killed process may still be on their way, and hold the file's lock until they land.
const LOCK_PATIENCE: Duration = Duration::from_secs(30);

pub struct Journal {
    pub path: PathBuf,
    file: Option<fs::File>,
    end: u64,
    has_reserve: bool,
}

impl Journal {
    pub fn new(dir: &Path) -> Self {
        Self { path: dir.join(LOG), file: None, end: 0, has_reserve: false }
    }

    pub fn dir(&self) -> &Path {
        self.path.parent().expect("it is in a directory")
    }

    /// `None` if there is no log. What it returns is durable, even if its writer died before the sync.
    pub async fn open(&mut self, levels: (i16, i16)) -> Result<Option<Contents>, QuorumError> {
        let path = self.path.clone();
        let Some(bytes) = self.read().await.map_err(QuorumError::disk(&path))? else { return Ok(None) };
        let parsed = layout::parse(&bytes).map_err(|error| match error {
            Unreadable::Damaged { at } => self.damaged(format_args!("the batch at byte {at} cannot be read")),
            Unreadable::Version(found) => QuorumError::Version { path, found, known: layout::VERSION },
        })?;
        parsed.items.iter().try_for_each(|item| check_readable(item.records(), levels))?;
        let contents = Contents::from_items(parsed.items).map_err(|error| self.damaged(error))?;
        self.end = parsed.end as u64;
        // After a failed sync the page cache may show what the disk lacks, and another sync would prove nothing.
        if !parsed.is_sealed {
            self.replace(&contents).await?;
        }
        Ok(Some(contents))
    }

    async fn read(&mut self) -> io::Result<Option<Bytes>> {
        fs::sync_dir(self.dir()).await?;
        let file = match fs::File::open(&self.path, Buffered).await {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            file => self.file.insert(file?),
        };
        let deadline = runtime::now() + LOCK_PATIENCE;
        while !file.try_lock()? {
            if runtime::now() >= deadline {
                return Err(io::Error::other("a process that has ended still has writes in flight"));
            }
            runtime::sleep(PAUSE / 10).await;
        }
        file.read_at(0, file.size()? as usize).await.map(Some)
    }

    pub fn damaged(&self, reason: impl ToString) -> QuorumError {
        QuorumError::Damaged { path: self.path.clone(), reason: reason.to_string() }
    }

    /// Gives the log these contents, durably. A crash leaves the old ones or the new.
    pub async fn replace(&mut self, contents: &Contents) -> Result<(), QuorumError> {
        let bytes = layout::whole_file(&contents.to_items()).await;
        with_descriptor(async || self.install(bytes.clone()).await).await.map_err(QuorumError::disk(&self.path))
    }

    /// Like `replace`, but gives false and changes nothing if space or descriptors are short.
    pub async fn rewrite(&mut self, items: &[Item]) -> Result<bool, QuorumError> {
        match self.install(layout::whole_file(items).await).await {
            Err(error) if self.file.is_some() && (is_out_of_space(&error) || is_out_of_descriptors(&error)) => {
                tracing::warn!("Cannot shorten the metadata log for now: {error}");
                Ok(false)
            }
            other => other.map(|()| true).map_err(QuorumError::disk(&self.path)),
        }
    }

    async fn install(&mut self, bytes: Bytes) -> io::Result<()> {
        let (path, new) = (self.path.clone(), self.path.with_added_extension("new"));
        let write = async || {
            // A killed process may still be writing to the last one.
            _ = fs::remove(&new).await;
            let file = fs::File::create(&new, Buffered).await?;
            file.try_lock()?;
            file.write_synced_at(0, bytes.clone()).await?;
            fs::rename(&new, &path).await.map(|()| file)
        };
        let written = self.with_room(write).await;
        if written.is_err() {
            _ = fs::remove(&new).await;
        }
        let file = written?;
        self.file = None;
        with_descriptor(async || fs::sync_dir(self.dir()).await).await?;
        (self.file, self.end) = (Some(file), bytes.len() as u64);
        Ok(())
    }

    /// Makes all of `items` durable, or none.
    pub async fn append(&mut self, items: &[Item]) -> Result<(), QuorumError> {
        let (file, position) = (self.file.clone().expect("the log is open"), self.end);
        let batch = layout::batch(position, items).await;
        let written = self.with_room(async || file.write_synced_at(position, batch.clone()).await).await;
        self.end += batch.len() as u64;
        written.map_err(QuorumError::disk(&self.path))
    }

    /// What follows a write, and need not delay its reply.
    pub async fn seal(&mut self) -> Result<(), QuorumError> {
        let file = self.file.as_ref().expect("the log is open");
        match file.write_at(0, layout::seal(self.end).into()).await {
            Err(error) if !is_out_of_space(&error) => return Err(QuorumError::disk(&self.path)(error)),
            _ => {}
        }
        if !self.has_reserve {
            // What a failed allocation got stays in the file, and is a smaller reserve.
            let path = self.dir().join(RESERVE);
            let allocate = async { fs::File::create(&path, Buffered).await?.allocate(RESERVE_BYTES).await };
            self.has_reserve = allocate.await.is_ok();
        }
        Ok(())
    }

    /// Makes the seal durable, where no later append will.
    pub async fn sync_seal(&self) -> Result<(), QuorumError> {
        match self.file.as_ref().expect("the log is open").sync().await {
            Err(error) if !is_out_of_space(&error) => Err(QuorumError::disk(&self.path)(error)),
            _ => Ok(()),
        }
    }

    /// Renames the log to `log.WHY`, in place of the last one that was set aside for that reason.
    pub async fn set_aside(&mut self, why: &str) -> Result<PathBuf, QuorumError> {
        let aside = self.path.with_added_extension(why);
        self.file = None;
        fs::rename(&self.path, &aside).await.map_err(QuorumError::disk(&self.path))?;
        Ok(aside)
    }

    /// Each try writes and syncs all its bytes again, so it relies on nothing from the one that failed.
    async fn with_room<T>(&mut self, write: impl AsyncFn() -> io::Result<T>) -> io::Result<T> {
        let mut tries = 1..FULL_DISK_TRIES;
        loop {
            match write().await {
                Err(error) if is_out_of_space(&error) && tries.next().is_some() => self.has_reserve = false,
                other => return other,
            }
            if fs::remove(&self.dir().join(RESERVE)).await.is_err() {
                runtime::sleep(PAUSE).await;
            }
        }
    }
}

/// Waits for a descriptor to come free.
async fn with_descriptor(mut work: impl AsyncFnMut() -> io::Result<()>) -> io::Result<()> {
    loop {
        match work().await {
            Err(error) if is_out_of_descriptors(&error) => runtime::sleep(PAUSE).await,
            other => return other,
        }
    }
}
