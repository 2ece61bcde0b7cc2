//! A store's extent files.

use super::{StoreError, error::IoContext, format::FileNumber};
use crate::runtime::{
    self,
    fs::{self, Caching, File},
};
use std::{
    cell::RefCell,
    collections::VecDeque,
    path::{Path, PathBuf},
    time::Duration,
};

const OPEN_FOR_READS_MAX: usize = 32;
const LOCK_PAUSE: Duration = Duration::from_millis(10);
const LOCK_TRIES: usize = 3000;

/// A store's directory.
pub(super) struct Files {
    pub dir: PathBuf,
    pub is_read_only: bool,
    /// The most recently used last.
    open_for_reads: RefCell<VecDeque<(FileNumber, File)>>,
}

impl Files {
    pub fn new(dir: &Path) -> Self {
        Self { dir: dir.into(), is_read_only: false, open_for_reads: RefCell::default() }
    }

    pub fn read_only(dir: &Path) -> Self {
        Self { is_read_only: true, ..Self::new(dir) }
    }

    pub fn path(&self, file: FileNumber) -> PathBuf {
        self.dir.join(format!("{:010}.extent", file.0))
    }

    pub async fn list(&self) -> Result<Vec<FileNumber>, StoreError> {
        let names = fs::list_aside(&self.dir).await.during("list", &self.dir)?;
        Ok(names.iter().filter_map(|name| name.strip_suffix(".extent")?.parse().ok().map(FileNumber)).collect())
    }

    /// Makes a file with its space allocated, and its size and name durable.
    pub async fn create(&self, number: FileNumber, bytes: u32) -> Result<(), StoreError> {
        let path = self.path(number);
        let file = File::create(&path, Caching::Direct).await.map_err(|source| {
            let unsupported = source.raw_os_error() == Some(libc::EINVAL);
            let action = if unsupported { "use direct I/O (choose ext4 or XFS) on" } else { "create" };
            StoreError::Io { action, path: path.clone(), source }
        })?;
        let made = async {
            file.allocate(bytes.into()).await.during("allocate", &path)?;
            file.sync().await.during("sync", &path)?;
            fs::sync_dir(&self.dir).await.during("sync", &self.dir)
        };
        let made = made.await;
        if made.is_err() {
            drop(file);
            let _ = fs::remove(&path).await; // nothing would use its space before the next start
        }
        made
    }

    /// The cleaner may give up a file before it has been made.
    pub async fn remove(&self, number: FileNumber) -> Result<(), StoreError> {
        self.open_for_reads.borrow_mut().retain(|(open, _)| *open != number);
        match fs::remove(&self.path(number)).await {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(()),
            removed => removed.during("remove", &self.path(number)),
        }
    }

    /// Whoever writes holds the file's lock. A killed process keeps it until its writes have landed, so none of them
    /// can land on ours.
    pub async fn open_exclusively(&self, number: FileNumber) -> Result<File, StoreError> {
        let path = self.path(number);
        let file = loop {
            match self.open(&path).await {
                Err(error) if error.is_out_of_descriptors() => runtime::sleep(LOCK_PAUSE).await,
                opened => break opened?,
            }
        };
        for _ in 0..LOCK_TRIES {
            if file.try_lock().during("lock", &path)? {
                return Ok(file);
            }
            runtime::sleep(LOCK_PAUSE).await;
        }
        Err(StoreError::Busy { path })
    }

    pub async fn open_for_reads(&self, number: FileNumber) -> Result<File, StoreError> {
        let file = match self.take_open(number) {
            Some(file) => file,
            None => self.open(&self.path(number)).await?,
        };
        self.take_open(number);
        let mut open = self.open_for_reads.borrow_mut();
        open.push_back((number, file.clone()));
        if open.len() > OPEN_FOR_READS_MAX {
            open.pop_front();
        }
        Ok(file)
    }

    async fn open(&self, path: &Path) -> Result<File, StoreError> {
        if !self.is_read_only {
            return File::open(path, Caching::Direct).await.during("open", path);
        }
        match File::open_to_read(path, Caching::Direct).await {
            // A copy may lie on a file system that has no direct I/O.
            Err(error) if error.raw_os_error() == Some(libc::EINVAL) => {
                File::open_to_read(path, Caching::Buffered).await
            }
            opened => opened,
        }
        .during("open", path)
    }

    fn take_open(&self, number: FileNumber) -> Option<File> {
        let mut open = self.open_for_reads.borrow_mut();
        let at = open.iter().rposition(|(known, _)| *known == number)?;
        open.remove(at).map(|(_, file)| file)
    }
}
