//! One node, whose process is started again whenever it has ended, as a service manager would.

use super::medium::Medium;
use crate::{
    broker::{Broker, Installation},
    run::Run,
};
use penstock::{
    runtime::{
        self, Instant,
        sim::{Disk, DiskCounts, Host},
        sync::Notify,
    },
    types::BrokerId,
};
use std::{
    cell::{Cell, RefCell},
    path::Path,
    rc::Rc,
    time::Duration,
};

/// So that a node which cannot start does not spin.
const RESTART_PAUSE: Duration = Duration::from_millis(100);

pub struct Node {
    pub id: BrokerId,
    pub host: Host,
    /// Its log directories, and the disk of each. The first has the metadata.
    pub dirs: Vec<String>,
    pub disks: Vec<Rc<Disk>>,
    pub medium: RefCell<Medium>,
    pub starts: Cell<u64>,
    /// The index of the metadata that its process has applied, as a controller.
    pub applied: Cell<Option<u64>>,
    pub is_stopping: Cell<bool>,
    /// A disk has hung since its process started.
    pub has_hung: Cell<bool>,
    /// Until then a disk is so slow that it may be taken for hung.
    pub crawls_until: Cell<Instant>,
    /// Its process has registered, so its stores are open.
    pub is_registered: Cell<bool>,
    /// A disk was missing or hung while its process started.
    lacked_disk: Cell<bool>,
    /// It has more shards than its last process had, and so makes new stores.
    has_grown: Cell<bool>,
    /// Those of its disks when its process started.
    io_errors: Cell<u64>,
    broker: RefCell<Option<Rc<Broker>>>,
    /// It is not started before then.
    down_until: Cell<Instant>,
    rescheduled: Notify,
}

impl Node {
    pub fn new(id: BrokerId, installation: &Installation) -> Self {
        let (host, dirs) = (installation.host.clone(), installation.log_dirs.clone());
        let disks = dirs.iter().map(|dir| host.disk_at(dir.as_ref())).collect();
        let (medium, starts, applied, is_stopping, broker, down_until, rescheduled) = Default::default();
        let (has_hung, crawls_until, is_registered, lacked_disk, has_grown, io_errors) = Default::default();
        Self {
            id,
            host,
            dirs,
            disks,
            medium,
            starts,
            applied,
            is_stopping,
            has_hung,
            crawls_until,
            is_registered,
            lacked_disk,
            has_grown,
            io_errors,
            broker,
            down_until,
            rescheduled,
        }
    }

    /// Mounted or not.
    pub fn disk_of(&self, path: &Path) -> Rc<Disk> {
        self.disks.iter().find(|disk| path.starts_with(disk.mount_point())).expect("a path on a disk").clone()
    }

    /// Mounts a disk again. Nothing may have been written underneath it meanwhile.
    pub fn remount(&self, disk: &Disk) {
        if !disk.is_mounted() {
            let written = self.host.disk().list(disk.mount_point()).expect("a mount point");
            assert!(
                written.is_empty(),
                "mounts: node {} wrote {written:?} to the bare {:?}",
                self.id,
                disk.mount_point()
            );
            self.host.mount(disk.mount_point());
        }
    }

    /// Does what an operator must: a disk stays offline until the next start if it failed, was missing, or was full
    /// while new stores were being made.
    pub fn restart_for_its_disks(&self) {
        let has_replicas = |disk: &Disk| self.medium.borrow().logs().any(|log| log.dir.starts_with(disk.mount_point()));
        let is_blank = |disk: &Rc<Disk>| disk.counts().errors > 0 && (self.has_grown.get() || !has_replicas(disk));
        if self.lacked_disk.get()
            || self.disks.iter().any(is_blank)
            || self.count(|counts| counts.io_errors) > self.io_errors.get()
        {
            tracing::info!("restarting node {}, for its disks", self.id);
            self.ask_to_stop();
        }
    }

    pub fn note_hang(&self) {
        self.has_hung.set(true);
        self.lacked_disk.update(|lacked| lacked || (self.disks.len() > 1 && !self.is_registered.get()));
    }

    fn count(&self, which: impl Fn(DiskCounts) -> u64) -> u64 {
        self.disks.iter().map(|disk| which(disk.counts())).sum()
    }

    /// Its process, if that runs.
    pub fn broker(&self) -> Option<Rc<Broker>> {
        self.broker.borrow().clone().filter(|broker| broker.process.is_running())
    }

    pub fn hold_down(&self, time: Duration) {
        self.down_until.set(runtime::now() + time);
        self.rescheduled.notify_all();
    }

    pub fn ask_to_stop(&self) {
        if let Some(broker) = self.broker() {
            broker.ask_to_stop();
            self.is_stopping.set(true);
        }
    }

    /// A process may end by itself only if it was asked to, or for a disk that failed, hung, was full or was missing.
    pub async fn keep_running(self: Rc<Self>, mut installation: Installation, run: Rc<Run>) {
        loop {
            while runtime::now() < self.down_until.get() {
                runtime::timeout_at(self.down_until.get(), self.rescheduled.notified()).await;
            }
            let shards = installation.shards;
            let (broker, errors) = (Rc::new(installation.start()), self.count(|counts| counts.errors));
            self.has_grown.set(installation.shards > shards);
            self.io_errors.set(self.count(|counts| counts.io_errors));
            self.has_hung.set(self.disks.iter().any(|disk| disk.is_hung()) || runtime::now() < self.crawls_until.get());
            self.lacked_disk.set(self.has_hung.get() || self.disks.iter().any(|disk| !disk.is_mounted()));
            self.is_registered.set(false);
            self.broker.replace(Some(broker.clone()));
            self.starts.update(|starts| starts + 1);
            run.count("starts", 1);
            let exit = broker.process.exited().await;
            let (id, was_asked) = (self.id, self.is_stopping.take());
            self.applied.take();
            tracing::info!("node {id} has ended: {exit:?}");
            let has_excuse =
                self.count(|counts| counts.errors) > errors || self.has_hung.get() || self.lacked_disk.get();
            match exit {
                None => {}
                Some(Ok(())) if was_asked => run.count("clean stops", 1),
                Some(Err(_)) if has_excuse => {
                    run.count("exits after a disk error", 1);
                    self.down_until.set(self.down_until.get().max(runtime::now() + RESTART_PAUSE));
                }
                Some(exit) => panic!("no progress: node {id} exited with {exit:?}"),
            }
        }
    }
}
