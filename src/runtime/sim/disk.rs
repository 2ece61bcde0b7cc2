//! A host's file system, and the faults that a test can put into it.
//! Syncing a file does nothing for its name, and syncing a directory nothing for its files.
//! Faults are aimed by how a path ends; the empty ending matches all.

use super::{
    Fate,
    chance::Chance,
    directory::{Directory, Kind, Node},
    file::{Cover, File, Stamp},
};
use crate::runtime::{BLOCK, sync::Notify};
use bytes::{Bytes, BytesMut};
use std::{
    cell::{Cell, RefCell},
    io,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    rc::Rc,
    time::Duration,
};

pub struct Disk {
    root: RefCell<Rc<Node>>,
    chance: Chance,
    stamp: Cell<Stamp>,
    latency: Cell<Duration>,
    slowness: Cell<Duration>,
    full: Cell<bool>,
    failures: RefCell<Vec<(Access, String)>>,
    ignored_syncs: RefCell<Option<String>>,
    counts: RefCell<DiskCounts>,
    /// The path of each operation is matched against this, and counted.
    watched: RefCell<(String, u64)>,
    begun: Notify,
    on_sync: RefCell<Option<SyncHook>>,
}

type SyncHook = Box<dyn Fn(&Disk, &Path)>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
    Sync,
}

/// What a disk has been through.
#[derive(Clone, Copy, Debug, Default)]
pub struct DiskCounts {
    pub direct_reads: u64,
    pub writes: u64,
    pub syncs: u64,
    /// `EIO` and `ENOSPC`.
    pub errors: u64,
    pub power_cuts: u64,
    /// Unsynced blocks and changes of name that a power cut caught.
    pub blocks_at_risk: u64,
    pub names_at_risk: u64,
}

pub(super) struct OpenFile {
    node: Rc<Node>,
    flags: i32,
}

fn error<T>(code: i32) -> io::Result<T> {
    Err(io::Error::from_raw_os_error(code))
}

impl Disk {
    /// Makes the next such access to a path with this ending fail with `EIO`. A failed write may land in part.
    pub fn fail_next(&self, access: Access, ending: &str) {
        self.failures.borrow_mut().push((access, ending.into()));
    }

    /// Withdraws the failures that have not happened yet, frees space and restores the speed.
    pub fn heal(&self) {
        self.failures.take();
        self.slowness.take();
        self.full.set(false);
    }

    /// From now on, whatever needs space fails with `ENOSPC`. Space that a file already has can still be written.
    pub fn fill(&self) {
        self.full.set(true);
    }

    /// Operations that begin from now on take up to this much longer.
    pub fn slow_down(&self, by: Duration) {
        self.slowness.set(by);
    }

    /// Makes syncs of paths with this ending succeed and do nothing.
    pub fn ignore_syncs(&self, ending: &str) {
        self.ignored_syncs.replace(Some(ending.into()));
    }

    /// Flips a bit on the medium and in the cache.
    pub fn flip_bit(&self, path: &Path, position: u64, bit: u8) -> io::Result<()> {
        self.find(path)?.file().map(|file| file.borrow_mut().flip_bit(position, bit))
    }

    /// What the medium holds of a file.
    pub fn durable_bytes(&self, path: &Path) -> io::Result<Bytes> {
        self.durable_range(path, 0, usize::MAX)
    }

    /// The same for up to `length` bytes at `position`.
    pub fn durable_range(&self, path: &Path, position: u64, length: usize) -> io::Result<Bytes> {
        Ok(self.find(path)?.file()?.borrow().durable_range(position, length))
    }

    /// Calls `hook` with the path after each sync, before its caller hears of it. No task is running then.
    pub fn on_sync(&self, hook: impl Fn(&Disk, &Path) + 'static) {
        self.on_sync.replace(Some(Box::new(hook)));
    }

    /// Every file's path, in order.
    pub fn files(&self) -> Vec<PathBuf> {
        let mut files = Vec::new();
        walk(&self.root.borrow(), "/".into(), &mut |path, node| files.extend(node.file().is_ok().then(|| path.into())));
        files
    }

    pub fn counts(&self) -> DiskCounts {
        *self.counts.borrow()
    }

    /// Waits until `count` more operations have begun on paths with this ending: a way to crash in the middle of work.
    /// One task waits at a time.
    pub async fn after_operations(&self, count: u64, ending: &str) {
        self.watched.replace((ending.into(), count));
        while self.watched.borrow().1 > 0 {
            self.begun.notified().await;
        }
    }
}

impl Disk {
    pub(super) fn new(chance: Chance) -> Self {
        let root = RefCell::new(Node::new("/".into(), Kind::Directory(RefCell::default())));
        let latency = Cell::new(Duration::from_micros(chance.pick(&[50, 300, 2000])));
        let (stamp, slowness, full, failures, ignored_syncs, counts, watched, begun, on_sync) = Default::default();
        Self { root, chance, stamp, latency, slowness, full, failures, ignored_syncs, counts, watched, begun, on_sync }
    }

    /// Frees what it holds, at the end of the world.
    pub(super) fn release(&self) {
        self.wipe();
        self.on_sync.take();
    }

    pub(super) fn wipe(&self) {
        self.root.replace(Node::new("/".into(), Kind::Directory(RefCell::default())));
    }

    /// Later than every change so far, and earlier than any to come.
    pub(super) fn stamp(&self) -> Stamp {
        self.stamp.replace(self.stamp.get() + 1)
    }

    /// Notes that an operation has begun, and returns how long it will take.
    pub(super) fn begin(&self, access: Access, file: Option<&OpenFile>) -> Duration {
        let (ending, left) = &mut *self.watched.borrow_mut();
        if *left > 0 && file.map_or(ending.is_empty(), |file| file.node.ends_with(ending)) {
            *left -= 1;
            self.begun.notify_all();
        }
        let usual = if access == Access::Sync { self.latency.get() * 2 } else { self.latency.get() };
        self.chance.latency(usual) + self.chance.within(&(self.slowness.get() / 2..=self.slowness.get()))
    }

    pub(super) fn open(&self, path: &Path, flags: i32) -> io::Result<OpenFile> {
        let node = match self.find(path) {
            Err(missing) if missing.kind() == io::ErrorKind::NotFound && flags & libc::O_CREAT != 0 => {
                self.create(path, Kind::File(RefCell::default()))?
            }
            Ok(_) if flags & libc::O_EXCL != 0 => return error(libc::EEXIST),
            found => found?,
        };
        if flags & libc::O_DIRECTORY != 0 {
            node.directory()?;
        } else if flags & libc::O_TRUNC != 0 {
            node.file()?.borrow_mut().empty(self.stamp());
        } else if flags & libc::O_ACCMODE != libc::O_RDONLY {
            node.file()?;
        }
        Ok(OpenFile { node, flags })
    }

    pub(super) fn read(&self, open: &OpenFile, at: u64, length: usize, buffer: &mut BytesMut) -> io::Result<usize> {
        open.check_alignment(buffer.spare_capacity_mut().as_ptr().addr(), at, length)?;
        self.check_failure(Access::Read, open)?;
        self.counts.borrow_mut().direct_reads += u64::from(open.is_direct());
        Ok(open.node.file()?.borrow().read(at, length, buffer))
    }

    /// Returns how much it wrote, which is now and then not all.
    pub(super) fn write(&self, open: &OpenFile, position: u64, bytes: &[u8]) -> io::Result<(usize, Stamp)> {
        open.check_alignment(bytes.as_ptr().addr(), position, bytes.len())?;
        if open.flags & libc::O_ACCMODE == libc::O_RDONLY {
            return error(libc::EBADF);
        }
        let mut file = open.node.file()?.borrow_mut();
        self.check_space(position + bytes.len() as u64 > file.size())?;
        let outcome = self.check_failure(Access::Write, open);
        let blocks = bytes.len().div_ceil(BLOCK);
        let count = match outcome {
            Err(_) => self.chance.below(blocks + 1) * BLOCK,
            Ok(()) if blocks > 1 && self.chance.one_in(64) => (1 + self.chance.below(blocks - 1)) * BLOCK,
            Ok(()) => bytes.len(),
        };
        let (count, stamp) = (count.min(bytes.len()), self.stamp());
        if count > 0 {
            file.write(stamp, position, &bytes[..count]);
        }
        self.counts.borrow_mut().writes += 1;
        outcome.map(|()| (count, stamp))
    }

    pub(super) fn sync(&self, open: &OpenFile, cover: Cover) -> io::Result<()> {
        self.counts.borrow_mut().syncs += 1;
        let outcome = self.check_failure(Access::Sync, open);
        let ignored = self.ignored_syncs.borrow().as_ref().is_some_and(|ending| open.node.ends_with(ending));
        match &open.node.kind {
            Kind::File(file) if outcome.is_err() && !open.is_direct() => file.borrow_mut().forget(cover),
            _ if outcome.is_err() || ignored => {}
            Kind::File(file) => file.borrow_mut().sync(cover),
            Kind::Directory(directory) => directory.borrow_mut().sync(cover),
        }
        self.on_sync.borrow().iter().for_each(|hook| hook(self, &open.node.path.borrow()));
        outcome
    }

    pub(super) fn allocate(&self, open: &OpenFile, length: u64) -> io::Result<()> {
        self.check_space(length > open.size())?;
        open.node.file().map(|file| file.borrow_mut().extend(self.stamp(), length))
    }

    pub(super) fn create_dir(&self, path: &Path) -> io::Result<()> {
        if self.find(path).is_ok() {
            return error(libc::EEXIST);
        }
        self.create(path, Kind::Directory(RefCell::default())).map(drop)
    }

    pub(super) fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let (node, (source, old), (target, new)) = (self.find(from)?, self.parent(from)?, self.parent(to)?);
        let mut change = vec![(old, None), (new, Some(node.clone()))];
        let mut entries = target.directory()?.borrow_mut();
        if !Rc::ptr_eq(&source, &target) {
            source.directory()?.borrow_mut().change(self.stamp(), vec![change.remove(0)]);
        }
        entries.change(self.stamp(), change);
        node.path.replace(to.into());
        Ok(())
    }

    pub(super) fn remove(&self, path: &Path) -> io::Result<()> {
        self.find(path)?.file()?;
        let (parent, name) = self.parent(path)?;
        parent.directory().map(|directory| directory.borrow_mut().change(self.stamp(), vec![(name, None)]))
    }

    pub(super) fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        Ok(self.find(dir)?.directory()?.borrow().entries().keys().cloned().collect())
    }

    pub(super) fn cut_power(&self, fates: &[Fate]) {
        let mut counts = self.counts.borrow_mut();
        counts.power_cuts += 1;
        walk(&self.root.borrow(), "/".into(), &mut |path, node| {
            node.path.replace(path.into());
            match &node.kind {
                Kind::File(file) => counts.blocks_at_risk += file.borrow_mut().cut_power(fates, &self.chance) as u64,
                Kind::Directory(dir) => counts.names_at_risk += dir.borrow_mut().cut_power(fates, &self.chance) as u64,
            }
        });
    }

    fn create(&self, path: &Path, kind: Kind) -> io::Result<Rc<Node>> {
        let ((parent, name), node) = (self.parent(path)?, Node::new(path.into(), kind));
        self.check_space(true)?;
        parent.directory()?.borrow_mut().change(self.stamp(), vec![(name, Some(node.clone()))]);
        Ok(node)
    }

    fn find(&self, path: &Path) -> io::Result<Rc<Node>> {
        assert!(path.is_absolute(), "{path:?}: a simulated process has no working directory");
        path.iter().skip(1).try_fold(self.root.borrow().clone(), |node, name| {
            let child = node.directory()?.borrow().entries().get(&*name.to_string_lossy()).cloned();
            child.map_or_else(|| error(libc::ENOENT), Ok)
        })
    }

    fn parent(&self, path: &Path) -> io::Result<(Rc<Node>, String)> {
        let Some((parent, name)) = path.parent().zip(path.file_name()) else { return error(libc::EINVAL) };
        Ok((self.find(parent)?, name.to_string_lossy().into_owned()))
    }

    fn check_failure(&self, access: Access, open: &OpenFile) -> io::Result<()> {
        let mut failures = self.failures.borrow_mut();
        let due = failures.iter().position(|(aimed, ending)| *aimed == access && open.node.ends_with(ending));
        self.fail_if(due.map(|due| failures.remove(due)).is_some(), libc::EIO)
    }

    fn check_space(&self, needed: bool) -> io::Result<()> {
        self.fail_if(needed && self.full.get(), libc::ENOSPC)
    }

    fn fail_if(&self, failing: bool, code: i32) -> io::Result<()> {
        self.counts.borrow_mut().errors += u64::from(failing);
        if failing { error(code) } else { Ok(()) }
    }
}

/// Visits a node, and then whatever it holds after the visit.
fn walk(node: &Node, path: PathBuf, visit: &mut dyn FnMut(&Path, &Node)) {
    visit(&path, node);
    if let Kind::Directory(directory) = &node.kind {
        directory.borrow().entries().iter().for_each(|(name, child)| walk(child, path.join(name), visit));
    }
}

impl Node {
    fn file(&self) -> io::Result<&RefCell<File>> {
        if let Kind::File(file) = &self.kind { Ok(file) } else { error(libc::EISDIR) }
    }

    fn directory(&self) -> io::Result<&RefCell<Directory>> {
        if let Kind::Directory(directory) = &self.kind { Ok(directory) } else { error(libc::ENOTDIR) }
    }

    fn ends_with(&self, ending: &str) -> bool {
        self.path.borrow().as_os_str().as_bytes().ends_with(ending.as_bytes())
    }
}

impl OpenFile {
    pub fn path(&self) -> PathBuf {
        self.node.path.borrow().clone()
    }

    pub fn size(&self) -> u64 {
        self.node.file().map_or(0, |file| file.borrow().size())
    }

    pub fn try_lock(self: Rc<Self>) -> bool {
        let mut holder = self.node.lock.borrow_mut();
        let free = holder.upgrade().is_none_or(|holder| Rc::ptr_eq(&holder, &self));
        if free {
            *holder = Rc::downgrade(&self);
        }
        free
    }

    pub fn is_direct(&self) -> bool {
        self.flags & libc::O_DIRECT != 0
    }

    fn check_alignment(&self, address: usize, position: u64, length: usize) -> io::Result<()> {
        let aligned = (address | position as usize | length).is_multiple_of(BLOCK);
        if self.is_direct() && !aligned { error(libc::EINVAL) } else { Ok(()) }
    }
}
