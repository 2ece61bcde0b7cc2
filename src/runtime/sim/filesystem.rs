//! What the operations on files and directories do to a disk.
//! Syncing a file does nothing for its name, and syncing a directory nothing for its files.

use super::{
    Access, Disk, Fate,
    directory::{Directory, Kind, Node},
    file::{Cover, File, Stamp},
};
use crate::runtime::{BLOCK, fs::Space};
use bytes::BytesMut;
use std::{
    cell::RefCell,
    io,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    rc::Rc,
};

pub(super) struct OpenFile {
    /// The number of its disk in the host.
    pub disk: usize,
    node: Rc<Node>,
    flags: i32,
}

pub(super) fn error<T>(code: i32) -> io::Result<T> {
    Err(io::Error::from_raw_os_error(code))
}

impl Disk {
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
        node.opens.update(|opens| opens + 1);
        Ok(OpenFile { disk: self.number, node, flags })
    }

    pub(super) fn read(&self, open: &OpenFile, at: u64, length: usize, buffer: &mut BytesMut) -> io::Result<usize> {
        open.check_alignment(buffer.spare_capacity_mut().as_ptr().addr(), at, length)?;
        self.check_failure(Access::Read, open)?;
        self.counts.borrow_mut().direct_reads += u64::from(open.is_direct());
        self.counts.borrow_mut().read_bytes += length as u64;
        Ok(open.node.file()?.borrow().read(at, length, buffer))
    }

    /// Returns how much it wrote, which is now and then not all.
    pub(super) fn write(&self, open: &OpenFile, position: u64, bytes: &[u8]) -> io::Result<(usize, Stamp)> {
        open.check_alignment(bytes.as_ptr().addr(), position, bytes.len())?;
        if open.flags & libc::O_ACCMODE == libc::O_RDONLY {
            return error(libc::EBADF);
        }
        self.check_space(open.growth_to(position + bytes.len() as u64))?;
        let mut file = open.node.file()?.borrow_mut();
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
        let mut counts = self.counts.borrow_mut();
        counts.writes += 1;
        counts.written_bytes += count as u64;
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

    /// One that fails may keep all the space that there was, as on ext4.
    pub(super) fn allocate(&self, open: &OpenFile, mut length: u64) -> io::Result<()> {
        let outcome = self.check_space(open.growth_to(length));
        if outcome.is_err() {
            let free_bytes = self.free_bytes() / BLOCK as u64 * BLOCK as u64;
            if free_bytes == 0 || self.chance.one_in(2) {
                return outcome;
            }
            length = open.node.bytes() + free_bytes;
        }
        open.node.file()?.borrow_mut().extend(self.stamp(), length);
        outcome
    }

    pub(super) fn create_dir(&self, path: &Path) -> io::Result<()> {
        if self.find(path).is_ok() {
            return error(libc::EEXIST);
        }
        self.create(path, Kind::Directory(RefCell::default())).map(drop)
    }

    pub(super) fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let (node, (source, old), (target, new)) = (self.find(from)?, self.parent(from)?, self.parent(to)?);
        self.keep_while_open(to);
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
        self.keep_while_open(path);
        let (parent, name) = self.parent(path)?;
        parent.directory().map(|directory| directory.borrow_mut().change(self.stamp(), vec![(name, None)]))
    }

    pub fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        self.check_alive()?;
        Ok(self.find(dir)?.directory()?.borrow().entries().keys().cloned().collect())
    }

    pub(super) fn space(&self, dir: &Path) -> io::Result<Space> {
        self.check_alive()?;
        self.find(dir)?;
        Ok(Space { total_bytes: self.capacity.get(), free_bytes: self.free_bytes() })
    }

    /// Makes a directory and its parents as an installer would have: durably, whatever the faults.
    pub(super) fn install_dir(&self, path: &Path) {
        if self.find(path).is_err() {
            self.install_dir(path.parent().expect("the root exists"));
            let (parent, name) = self.parent(path).expect("it was just made");
            let node = Node::new(path.into(), Kind::Directory(RefCell::default()));
            let mut entries = parent.directory().expect("a mount point is in a directory").borrow_mut();
            entries.change(self.stamp(), vec![(name, Some(node))]);
            entries.sync(Cover { before: self.stamp(), own: None });
        }
    }

    pub(super) fn cut_power(&self, fates: &[Fate]) {
        let mut counts = self.counts.borrow_mut();
        counts.power_cuts += 1;
        walk(&self.root.borrow(), self.mount_point.clone(), &mut |path, node| {
            node.path.replace(path.into());
            match &node.kind {
                Kind::File(file) => counts.blocks_at_risk += file.borrow_mut().cut_power(fates, &self.chance) as u64,
                Kind::Directory(dir) => counts.names_at_risk += dir.borrow_mut().cut_power(fates, &self.chance) as u64,
            }
        });
    }

    fn create(&self, path: &Path, kind: Kind) -> io::Result<Rc<Node>> {
        let ((parent, name), node) = (self.parent(path)?, Node::new(path.into(), kind));
        self.check_space(BLOCK as u64)?;
        parent.directory()?.borrow_mut().change(self.stamp(), vec![(name, Some(node.clone()))]);
        Ok(node)
    }

    /// For a file that is about to lose its name.
    fn keep_while_open(&self, path: &Path) {
        let mut nameless = self.nameless.borrow_mut();
        nameless.extend(self.find(path));
        nameless.retain(|node| node.opens.get() > 0);
    }

    pub(super) fn find(&self, path: &Path) -> io::Result<Rc<Node>> {
        assert!(path.is_absolute(), "{path:?}: a simulated process has no working directory");
        let Ok(within) = path.strip_prefix(&self.mount_point) else { return error(libc::EXDEV) };
        within.iter().try_fold(self.root.borrow().clone(), |node, name| {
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

    pub(super) fn check_alive(&self) -> io::Result<()> {
        self.fail_if(self.is_dead.get(), libc::EIO)
    }

    fn check_space(&self, bytes: u64) -> io::Result<()> {
        self.fail_if(bytes > 0 && bytes > self.free_bytes(), libc::ENOSPC)
    }

    fn fail_if(&self, failing: bool, code: i32) -> io::Result<()> {
        self.counts.borrow_mut().errors += u64::from(failing);
        self.counts.borrow_mut().io_errors += u64::from(failing && code == libc::EIO);
        if failing { error(code) } else { Ok(()) }
    }
}

/// Visits a node, and then whatever it holds after the visit.
pub(super) fn walk(node: &Node, path: PathBuf, visit: &mut dyn FnMut(&Path, &Node)) {
    visit(&path, node);
    if let Kind::Directory(directory) = &node.kind {
        directory.borrow().entries().iter().for_each(|(name, child)| walk(child, path.join(name), visit));
    }
}

impl Node {
    pub(super) fn file(&self) -> io::Result<&RefCell<File>> {
        if let Kind::File(file) = &self.kind { Ok(file) } else { error(libc::EISDIR) }
    }

    fn directory(&self) -> io::Result<&RefCell<Directory>> {
        if let Kind::Directory(directory) = &self.kind { Ok(directory) } else { error(libc::ENOTDIR) }
    }

    /// The space that it takes, with all that it holds. Holes count, and directories do not.
    pub(super) fn bytes(&self) -> u64 {
        match &self.kind {
            Kind::File(file) => file.borrow().size().next_multiple_of(BLOCK as u64),
            Kind::Directory(directory) => directory.borrow().entries().values().map(|child| child.bytes()).sum(),
        }
    }

    fn ends_with(&self, ending: &str) -> bool {
        self.path.borrow().as_os_str().as_bytes().ends_with(ending.as_bytes())
    }
}

impl OpenFile {
    pub fn path(&self) -> PathBuf {
        self.node.path.borrow().clone()
    }

    pub fn ends_with(&self, ending: &str) -> bool {
        self.node.ends_with(ending)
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

    fn growth_to(&self, size: u64) -> u64 {
        size.next_multiple_of(BLOCK as u64).saturating_sub(self.node.bytes())
    }

    fn check_alignment(&self, address: usize, position: u64, length: usize) -> io::Result<()> {
        let aligned = (address | position as usize | length).is_multiple_of(BLOCK);
        if self.is_direct() && !aligned { error(libc::EINVAL) } else { Ok(()) }
    }
}

impl Drop for OpenFile {
    fn drop(&mut self) {
        self.node.opens.update(|opens| opens - 1);
    }
}
