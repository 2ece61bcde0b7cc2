//! Files. Nothing is durable until it is synced: contents by `sync`, names by `sync_dir`.

use super::{
    aligned_buffer, aside, linux,
    operation::{Descriptor, Operation},
    platform,
};
use bytes::{Buf, Bytes, BytesMut};
use std::{
    ffi::CString,
    io, mem,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    rc::Rc,
};

#[derive(Clone)]
pub struct File(Rc<Descriptor>);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Caching {
    Buffered,
    /// Buffers, positions and lengths must be multiples of [`super::BLOCK`].
    Direct,
}

impl File {
    /// Opens an existing file to read and write.
    pub async fn open(path: &Path, caching: Caching) -> io::Result<Self> {
        Self::open_with(path, libc::O_RDWR | caching.flags()).await
    }

    pub async fn open_to_read(path: &Path, caching: Caching) -> io::Result<Self> {
        Self::open_with(path, libc::O_RDONLY | caching.flags()).await
    }

    /// Creates a file, or empties the one that is there.
    pub async fn create(path: &Path, caching: Caching) -> io::Result<Self> {
        Self::open_with(path, libc::O_RDWR | libc::O_CREAT | libc::O_TRUNC | caching.flags()).await
    }

    async fn open_with(path: &Path, flags: i32) -> io::Result<Self> {
        let raw = Operation::Open { path: c_path(path)?, flags: flags | libc::O_CLOEXEC }.run().await?;
        Ok(Self(Descriptor::adopt_file(raw as i32)))
    }

    pub fn size(&self) -> io::Result<u64> {
        platform::with(|platform| platform.size(self.0.raw))
    }

    /// Takes the file's lock; false if another holds it. It lasts until the file is closed and its I/O is over,
    /// which may be after the process has died.
    pub fn try_lock(&self) -> io::Result<bool> {
        platform::with(|platform| platform.try_lock(self.0.raw))
    }

    /// Appends `length` bytes to `buffer`, which must have room for them.
    pub async fn read_into(&self, position: u64, length: usize, buffer: &mut BytesMut) -> io::Result<()> {
        assert!(buffer.capacity() - buffer.len() >= length);
        let mut done = 0;
        while done < length {
            let (file, position) = (self.0.clone(), position + done as u64);
            let read = Operation::Read { file, buffer: mem::take(buffer), length: length - done, position };
            let completion = read.submit().await;
            let Operation::Read { buffer: filled, .. } = completion.operation else { unreachable!() };
            *buffer = filled;
            match completion.result? {
                0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                count => done += count,
            }
        }
        Ok(())
    }

    /// Reads exactly `length` bytes into a new, aligned buffer.
    pub async fn read_at(&self, position: u64, length: usize) -> io::Result<Bytes> {
        let mut buffer = aligned_buffer(length);
        self.read_into(position, length, &mut buffer).await?;
        Ok(buffer.freeze())
    }

    pub async fn write_at(&self, position: u64, bytes: Bytes) -> io::Result<()> {
        self.write(position, bytes, false).await
    }

    /// A write and the `fdatasync` that follows it, in one submission.
    pub async fn write_synced_at(&self, position: u64, bytes: Bytes) -> io::Result<()> {
        self.write(position, bytes, true).await
    }

    async fn write(&self, mut position: u64, mut bytes: Bytes, sync: bool) -> io::Result<()> {
        while !bytes.is_empty() {
            let count = Operation::Write { file: self.0.clone(), bytes: bytes.clone(), position, sync }.run().await?;
            if count == 0 {
                return Err(io::ErrorKind::WriteZero.into());
            }
            bytes.advance(count);
            position += count as u64;
        }
        Ok(())
    }

    pub async fn sync(&self) -> io::Result<()> {
        Operation::Sync { file: self.0.clone(), data_only: false }.run().await.map(drop)
    }

    /// As `sync`, without the metadata that reading the contents does not need.
    pub async fn sync_data(&self) -> io::Result<()> {
        Operation::Sync { file: self.0.clone(), data_only: true }.run().await.map(drop)
    }

    /// Reserves space for the first `length` bytes, and makes the file at least that long. New bytes read as zeros.
    pub async fn allocate(&self, length: u64) -> io::Result<()> {
        Operation::Allocate { file: self.0.clone(), length }.run().await.map(drop)
    }
}

impl Caching {
    fn flags(self) -> i32 {
        if self == Self::Direct { libc::O_DIRECT } else { 0 }
    }
}

/// Opens or creates `path` and holds its lock until the file is dropped. `None` if another holds it.
pub async fn lock(path: &Path) -> io::Result<Option<File>> {
    let file = File::open_with(path, libc::O_RDWR | libc::O_CREAT).await?;
    Ok(file.try_lock()?.then_some(file))
}

/// The whole of a small file.
pub async fn read(path: &Path) -> io::Result<Bytes> {
    let file = File::open_with(path, libc::O_RDONLY).await?;
    file.read_at(0, file.size()? as usize).await
}

/// Durably gives `path` these contents. A crash leaves the old ones or the new.
pub async fn replace(path: &Path, contents: Bytes) -> io::Result<()> {
    let mut replacement = Replacement::begin(path).await?;
    replacement.append(contents).await?;
    replacement.install().await
}

/// A file's next contents, written in parts to `NAME.new`.
pub struct Replacement {
    path: PathBuf,
    file: File,
    length: u64,
}

impl Replacement {
    pub async fn begin(path: &Path) -> io::Result<Self> {
        let file = File::create(&path.with_added_extension("new"), Caching::Buffered).await?;
        Ok(Self { path: path.into(), file, length: 0 })
    }

    pub async fn append(&mut self, bytes: Bytes) -> io::Result<()> {
        let position = self.length;
        self.length += bytes.len() as u64;
        self.file.write_at(position, bytes).await
    }

    pub async fn install(self) -> io::Result<()> {
        self.file.sync().await?;
        rename(&self.path.with_added_extension("new"), &self.path).await?;
        sync_dir(self.path.parent().expect("a file has a directory")).await
    }
}

/// Creates a directory and its missing parents, durably. The path must be absolute.
pub async fn create_dir_all(path: &Path) -> io::Result<()> {
    let Some(parent) = path.parent() else { return Ok(()) };
    let create = async || Operation::CreateDir { path: c_path(path)? }.run().await;
    match create().await {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            Box::pin(create_dir_all(parent)).await?;
            create().await?;
        }
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
        other => drop(other?),
    }
    // A run that crashed may have made any of them without syncing. One that we may not read is not of our making.
    for ancestor in path.ancestors().skip(1) {
        match sync_dir(ancestor).await {
            Err(error) if matches!(error.raw_os_error(), Some(libc::EACCES | libc::EINVAL)) => break,
            other => other?,
        }
    }
    Ok(())
}

/// The names in a directory, sorted. It blocks the thread for as long as the disk takes.
pub fn list(dir: &Path) -> io::Result<Vec<String>> {
    let mut names = platform::with(|platform| platform.list(dir))?;
    names.sort();
    Ok(names)
}

/// As `list`, while the thread goes on.
pub async fn list_aside(dir: &Path) -> io::Result<Vec<String>> {
    if !platform::with(|platform| platform.may_block()) {
        return list(dir);
    }
    let dir = dir.to_owned();
    let mut names = aside::call(move || linux::disks::list(&dir)).await?;
    names.sort();
    Ok(names)
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Device {
    /// The same for all partitions of a drive.
    pub id: u64,
    pub mount_point: PathBuf,
    pub is_rotational: bool,
}

/// That of `path`, or of its nearest ancestor that exists. It blocks the thread for as long as the disk takes.
pub fn device(path: &Path) -> io::Result<Device> {
    platform::with(|platform| platform.device(path))
}

/// What is at a path that need not exist.
pub struct Survey {
    /// Without symbolic links.
    pub real_path: PathBuf,
    pub device: Device,
    /// Sorted.
    pub names: Vec<String>,
}

impl Survey {
    /// Writes nothing, and does not block the thread.
    pub async fn of(path: &Path) -> io::Result<Self> {
        let path = path.to_owned();
        match platform::with(|platform| platform.may_block()) {
            true => aside::call(move || linux::disks::survey(&path)).await,
            false => Self::new(path.clone(), device(&path)?, list(&path)),
        }
    }

    pub(super) fn new(real_path: PathBuf, device: Device, names: io::Result<Vec<String>>) -> io::Result<Self> {
        let mut names = match names {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            names => names?,
        };
        names.sort();
        Ok(Self { real_path, device, names })
    }
}

#[derive(Clone, Copy)]
pub struct Space {
    pub total_bytes: u64,
    pub free_bytes: u64,
}

/// That of the file system which holds `dir`.
pub fn space(dir: &Path) -> io::Result<Space> {
    platform::with(|platform| platform.space(dir))
}

/// As `space`, while the thread goes on.
pub async fn space_aside(dir: PathBuf) -> io::Result<Space> {
    match platform::with(|platform| platform.may_block()) {
        true => aside::call(move || linux::disks::space(&dir)).await,
        false => space(&dir),
    }
}

pub async fn rename(from: &Path, to: &Path) -> io::Result<()> {
    Operation::Rename { from: c_path(from)?, to: c_path(to)? }.run().await.map(drop)
}

pub async fn remove(path: &Path) -> io::Result<()> {
    Operation::Remove { path: c_path(path)? }.run().await.map(drop)
}

pub async fn sync_dir(dir: &Path) -> io::Result<()> {
    File::open_with(dir, libc::O_RDONLY | libc::O_DIRECTORY).await?.sync().await
}

pub fn is_out_of_space(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}

/// Whether the process or the host has run out of descriptors, which passes.
pub fn is_out_of_descriptors(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE))
}

fn c_path(path: &Path) -> io::Result<CString> {
    Ok(CString::new(path.as_os_str().as_bytes())?)
}
