//! All of a node's directories, and which of them are online. Lives on the control thread.
//!
//! - A directory is known by the id in its identity, wherever it is mounted or listed.
//! - A path without an identity is not written to before `settle` has decided what it is.
//! - One that fails or hangs holds up nothing here for longer than [`HANG_TIME`].

mod matching;
mod open;
mod settle;

use super::directory::{Directory, DirectoryError, Memory, Sibling};
use crate::{
    runtime::{
        self,
        fs::Device,
        sync::{Notify, oneshot},
    },
    types::{BrokerId, ClusterId, DirectoryId},
};
use futures_util::{
    StreamExt,
    future::{Either, select},
    lock::Mutex,
    stream::FuturesUnordered,
};
use std::{
    cell::{Cell, OnceCell, RefCell},
    path::PathBuf,
    pin::pin,
    rc::Rc,
    time::Duration,
};

/// A disk that takes this long over a little work hangs.
const HANG_TIME: Duration = Duration::from_secs(10);
/// How long the other identities may take once one has been written.
const SAVE_PATIENCE: Duration = Duration::from_secs(2);
/// Far more than elections add, and far less than a forced recovery does.
const TERM_FLOOR_STEP: u64 = 1 << 16;

pub struct Directories {
    node: BrokerId,
    is_controller: bool,
    /// `log.dirs` in order, and then a controller's `metadata.log.dir` if it is none of them.
    slots: Vec<Rc<Slot>>,
    /// The index of `metadata.log.dir`, if that is set.
    metadata_setting: Option<usize>,
    memory: Rc<RefCell<Memory>>,
    had_data: bool,
    is_settled: Cell<bool>,
    settling: Mutex<()>,
    /// Why the last data directory failed.
    last_failure: RefCell<Option<DirectoryError>>,
    changed: Notify,
}

/// A path of the settings, and the directory there if it has one.
pub struct Slot {
    pub path: PathBuf,
    /// False for a directory that holds only the metadata log.
    pub is_for_data: bool,
    /// `None` if the path cannot be read.
    pub device: Option<Device>,
    directory: OnceCell<Directory>,
    /// The directory that is there, or that should be.
    sibling: OnceCell<Sibling>,
    condition: Cell<Condition>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition {
    Online,
    /// Offline until its I/O completes.
    Hung,
    /// Offline until the next start.
    Failed,
}

impl Slot {
    /// Every slot has one after `settle`.
    pub fn id(&self) -> DirectoryId {
        self.sibling.get().expect("the directories are settled").id
    }

    /// As it was when the directory was last seen.
    pub fn mount_point(&self) -> &str {
        &self.sibling.get().expect("the directories are settled").mount_point
    }

    pub fn condition(&self) -> Condition {
        self.condition.get()
    }

    pub fn is_online(&self) -> bool {
        self.condition() == Condition::Online
    }

    pub fn has_failed(&self) -> bool {
        self.condition() == Condition::Failed
    }

    /// `None` if it has failed, or has no identity yet.
    pub fn directory(&self) -> Option<&Directory> {
        self.directory.get().filter(|_| !self.has_failed())
    }
}

impl Directories {
    pub fn data(&self) -> impl Iterator<Item = &Rc<Slot>> {
        self.slots.iter().filter(|slot| slot.is_for_data)
    }

    pub fn all(&self) -> &[Rc<Slot>] {
        &self.slots
    }

    pub fn count(&self) -> usize {
        self.slots.len()
    }

    /// Resolves at the first change after this call to a condition, or to whether they are settled.
    pub fn changed(&self) -> impl Future<Output = ()> {
        self.changed.notified()
    }

    pub fn cluster_id(&self) -> Option<ClusterId> {
        self.memory.borrow().cluster
    }

    /// Whether, at the start, some data directory was in a cluster or may have been.
    pub fn had_data(&self) -> bool {
        self.had_data
    }

    /// Joins `cluster` durably, unless the node is already in one.
    pub async fn adopt(&self, cluster: ClusterId) -> Result<(), DirectoryError> {
        let found = *self.memory.borrow_mut().cluster.get_or_insert(cluster);
        if found != cluster {
            let slot = self.slots.iter().find(|slot| slot.directory.get().is_some()).unwrap_or(&self.slots[0]);
            return Err(DirectoryError::OtherCluster { dir: slot.path.clone(), found, wanted: cluster });
        }
        self.save().await
    }

    /// A controller in a lower term than this belongs to a quorum that a forced recovery has replaced.
    pub fn term_floor(&self) -> u64 {
        self.memory.borrow().term_floor
    }

    /// Takes the term of an active controller. It writes only if that is far above the floor.
    pub async fn note_term(&self, term: u64) -> Result<(), DirectoryError> {
        if term.saturating_sub(self.term_floor()) < TERM_FLOOR_STEP {
            return Ok(());
        }
        self.memory.borrow_mut().term_floor = term;
        self.save().await
    }

    /// Takes a directory offline until the next start.
    pub fn fail(&self, slot: &Slot, error: DirectoryError) {
        if slot.condition.replace(Condition::Failed) == Condition::Failed {
            return;
        }
        if slot.is_for_data && self.data().all(|slot| slot.has_failed()) {
            self.last_failure.replace(Some(error));
        } else {
            let path = slot.path.display();
            tracing::error!("{path} is offline: {error}. Once its disk is repaired or replaced, restart this node");
        }
        self.changed.notify_all();
    }

    /// Resolves when every data directory has failed, with the last one's reason. Only one caller may wait.
    pub async fn all_failed(&self) -> DirectoryError {
        self.changed.until(|| self.last_failure.borrow().is_some()).await;
        self.last_failure.take().expect("it is there")
    }

    pub async fn until(&self, condition: impl FnMut() -> bool) {
        self.changed.until(condition).await;
    }

    /// Has the directory count as hung for as long as `work` takes more than [`HANG_TIME`].
    pub async fn time<T>(&self, slot: &Slot, work: impl Future<Output = T>) -> T {
        let (mut work, path) = (pin!(work), slot.path.display());
        if let Some(output) = unless_hung(&mut work).await {
            return output;
        }
        if self.replace_condition(slot, Condition::Online, Condition::Hung) {
            tracing::error!(
                "{path} is offline: its disk has not answered for {HANG_TIME:?}. It comes back when the disk does"
            );
        }
        work.await
    }

    /// The work that `time` waited for has succeeded.
    pub fn revive(&self, slot: &Slot) {
        if self.replace_condition(slot, Condition::Hung, Condition::Online) {
            tracing::info!("{} is online again", slot.path.display());
        }
    }

    fn replace_condition(&self, slot: &Slot, from: Condition, to: Condition) -> bool {
        let is_changed = slot.condition() == from;
        if is_changed {
            slot.condition.set(to);
            self.changed.notify_all();
        }
        is_changed
    }

    /// Writes the memory to every identity. One is enough, since a start takes the newest of each fact.
    async fn save(&self) -> Result<(), DirectoryError> {
        let (mut saves, mut outcome) = (FuturesUnordered::new(), None);
        for slot in &self.slots {
            let Some(directory) = slot.directory() else { continue };
            if directory.memory() == *self.memory.borrow() {
                outcome = Some(Ok(()));
                continue;
            }
            let (sender, saved) = oneshot();
            if slot.is_online() {
                saves.push(saved);
                // It is never cancelled, or its write could land on the next one's.
                let (slot, memory) = (slot.clone(), self.memory.clone());
                let save = async move { sender.send(slot.directory.get().expect("seen").remember(&memory).await) };
                runtime::spawn(save).detach();
            }
        }
        loop {
            let saved = match outcome {
                Some(Ok(())) => runtime::timeout(SAVE_PATIENCE, saves.next()).await.flatten(),
                _ => saves.next().await,
            };
            let Some(saved) = saved.flatten() else { return Ok(outcome.unwrap_or(Ok(()))?) };
            if !matches!(outcome, Some(Ok(()))) {
                outcome = Some(saved);
            }
        }
    }
}

/// `None` after [`HANG_TIME`], of which a stall of this whole process takes at most a tenth.
pub async fn unless_hung<T>(work: impl Future<Output = T>) -> Option<T> {
    let patience = async {
        for _ in 0..10 {
            runtime::sleep(HANG_TIME / 10).await;
        }
    };
    match select(pin!(work), pin!(patience)).await {
        Either::Left((output, _)) => Some(output),
        Either::Right(_) => None,
    }
}
