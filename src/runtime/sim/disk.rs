//! One of a host's disks: its space, and the faults that a test can put into it.
//! Paths are whole, with the mount point. Faults are aimed by how a path ends; the empty ending matches all.

use super::{
    chance::Chance,
    directory::{Kind, Node},
    file::Stamp,
    filesystem::{OpenFile, walk},
    world::{Event, World},
};
use crate::runtime::{operation::OperationId, sync::Notify};
use bytes::Bytes;
use std::{
    cell::{Cell, RefCell},
    io,
    path::{Path, PathBuf},
    rc::{Rc, Weak},
    time::Duration,
};

const AMPLE_BYTES: u64 = 100 << 30;

pub struct Disk {
    world: Weak<World>,
    /// Within its host.
    pub(super) number: usize,
    pub(super) mount_point: PathBuf,
    pub(super) is_mounted: Cell<bool>,
    pub(super) is_rotational: Cell<bool>,
    pub(super) root: RefCell<Rc<Node>>,
    /// Removed files, which take space for as long as they are open.
    pub(super) nameless: RefCell<Vec<Rc<Node>>>,
    /// Where other disks are mounted on this one. A wipe leaves these directories.
    inner_mount_points: RefCell<Vec<PathBuf>>,
    pub(super) capacity: Cell<u64>,
    ballast: Cell<u64>,
    pub(super) chance: Chance,
    stamp: Cell<Stamp>,
    latency: Duration,
    slowness: Cell<Duration>,
    pub(super) is_dead: Cell<bool>,
    /// While it hangs: the operations that are due.
    held: RefCell<Option<Vec<OperationId>>>,
    pub(super) failures: RefCell<Vec<(Access, String)>>,
    pub(super) ignored_syncs: RefCell<Option<String>>,
    pub(super) counts: RefCell<DiskCounts>,
    /// The path of each operation is matched against this, and counted.
    watched: RefCell<(String, u64)>,
    begun: Notify,
    pub(super) on_sync: RefCell<Option<SyncHook>>,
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
    pub read_bytes: u64,
    pub writes: u64,
    pub written_bytes: u64,
    pub syncs: u64,
    /// `EIO` and `ENOSPC`.
    pub errors: u64,
    /// `EIO` alone.
    pub io_errors: u64,
    pub power_cuts: u64,
    /// Unsynced blocks and changes of name that a power cut caught.
    pub blocks_at_risk: u64,
    pub names_at_risk: u64,
}

impl Disk {
    /// Makes the next such access to a path with this ending fail with `EIO`. A failed write may land in part.
    pub fn fail_next(&self, access: Access, ending: &str) {
        self.failures.borrow_mut().push((access, ending.into()));
    }

    /// Kills the disk: from now on every operation fails with `EIO`, until `heal`. A power cut does not end that.
    pub fn fail(&self) {
        self.is_dead.set(true);
    }

    /// No operation completes, not even one in flight, until `release` or `heal`. A power cut does not end that.
    pub fn hang(&self) {
        self.held.borrow_mut().get_or_insert_default();
    }

    pub fn release(&self) {
        let world = self.world.upgrade().expect("the world has not ended");
        for id in self.held.take().into_iter().flatten() {
            world.schedule(world.now() + self.chance.latency(self.latency), Event::Perform(id));
        }
    }

    /// Ends its death, hang and slowness, removes the ballast, and withdraws the failures that have not happened yet.
    pub fn heal(&self) {
        self.failures.take();
        self.slowness.take();
        self.is_dead.take();
        self.ballast.take();
        self.release();
    }

    /// Takes all the free space, as a ballast file would. Space that a file has can still be written, and what is
    /// removed from now on makes room.
    pub fn fill(&self) {
        self.ballast.set(self.ballast.get() + self.free_bytes());
    }

    /// Past it, whatever needs space fails with `ENOSPC`. It is 100 GiB at first.
    pub fn set_capacity(&self, bytes: u64) {
        self.capacity.set(bytes);
    }

    /// The files' sizes in whole blocks, with those that are removed but still open, and without the ballast.
    pub fn used_bytes(&self) -> u64 {
        let nameless = self.nameless.borrow();
        let open = nameless.iter().filter(|node| node.opens.get() > 0);
        self.root.borrow().bytes() + open.map(|node| node.bytes()).sum::<u64>()
    }

    pub fn free_bytes(&self) -> u64 {
        self.capacity.get().saturating_sub(self.ballast.get() + self.used_bytes())
    }

    /// Only changes what the disk says of itself.
    pub fn set_rotational(&self, is_rotational: bool) {
        self.is_rotational.set(is_rotational);
    }

    pub fn mount_point(&self) -> &Path {
        &self.mount_point
    }

    pub fn is_mounted(&self) -> bool {
        self.is_mounted.get()
    }

    pub fn is_hung(&self) -> bool {
        self.held.borrow().is_some()
    }

    /// Leaves it empty. A process that runs keeps the files that it has open.
    pub fn wipe(&self) {
        self.root.replace(Node::new(self.mount_point.clone(), Kind::Directory(RefCell::default())));
        self.nameless.take();
        self.inner_mount_points.borrow().iter().for_each(|path| self.install_dir(path));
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

    pub fn size(&self, path: &Path) -> io::Result<u64> {
        Ok(self.find(path)?.file()?.borrow().size())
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
        walk(&self.root.borrow(), self.mount_point.clone(), &mut |path, node| {
            files.extend(node.file().is_ok().then(|| path.into()));
        });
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
    pub(super) fn new(world: &Rc<World>, number: usize, mount_point: &Path) -> Self {
        let chance = world.chance.fork();
        Self {
            world: Rc::downgrade(world),
            number,
            mount_point: mount_point.into(),
            is_mounted: Cell::new(true),
            is_rotational: Cell::new(false),
            root: RefCell::new(Node::new(mount_point.into(), Kind::Directory(RefCell::default()))),
            nameless: RefCell::default(),
            inner_mount_points: RefCell::default(),
            capacity: Cell::new(AMPLE_BYTES),
            ballast: Cell::new(0),
            stamp: Cell::new(0),
            latency: Duration::from_micros(chance.pick(&[50, 300, 2000])),
            chance,
            slowness: Cell::default(),
            is_dead: Cell::new(false),
            held: RefCell::default(),
            failures: RefCell::default(),
            ignored_syncs: RefCell::default(),
            counts: RefCell::default(),
            watched: RefCell::default(),
            begun: Notify::default(),
            on_sync: RefCell::default(),
        }
    }

    /// Frees what it holds, at the end of the world.
    pub(super) fn discard(&self) {
        self.wipe();
        self.on_sync.take();
    }

    pub(super) fn add_mount_point(&self, path: &Path) {
        self.inner_mount_points.borrow_mut().push(path.into());
        self.install_dir(path);
    }

    /// Takes an operation that is due, if the disk hangs.
    pub(super) fn holds_back(&self, id: OperationId) -> bool {
        self.held.borrow_mut().as_mut().map(|held| held.push(id)).is_some()
    }

    /// Later than every change so far, and earlier than any to come.
    pub(super) fn stamp(&self) -> Stamp {
        self.stamp.replace(self.stamp.get() + 1)
    }

    /// Notes that an operation has begun, and returns how long it will take.
    pub(super) fn begin(&self, access: Access, file: Option<&OpenFile>) -> Duration {
        let (ending, left) = &mut *self.watched.borrow_mut();
        if *left > 0 && file.map_or(ending.is_empty(), |file| file.ends_with(ending)) {
            *left -= 1;
            self.begun.notify_all();
        }
        let usual = if access == Access::Sync { self.latency * 2 } else { self.latency };
        self.chance.latency(usual) + self.chance.within(&(self.slowness.get() / 2..=self.slowness.get()))
    }
}
