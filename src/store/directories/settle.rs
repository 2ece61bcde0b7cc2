//! Decides what becomes of the paths that have no identity, and which directory holds the metadata log.

use super::{
    Directories, Slot,
    matching::{self, Sight, Verdict},
    open::in_time,
};
use crate::{
    metadata::LogDir,
    runtime,
    store::directory::{Directory, DirectoryError, Sibling},
    types::DirectoryId,
};
use futures_util::future::join_all;
use std::rc::Rc;

impl Directories {
    /// Whether every path has an identity, so that `settle` has no use for the controller's memory.
    pub fn are_all_known(&self) -> bool {
        self.slots.iter().all(|slot| slot.directory.get().is_some())
    }

    pub fn is_settled(&self) -> bool {
        self.is_settled.get()
    }

    /// Gives each empty path an identity, unless its disk is not mounted. `remembered` is what the controller knows of
    /// this broker. Only the first call does anything.
    pub async fn settle(&self, remembered: &[LogDir]) -> Result<(), DirectoryError> {
        let _turn = self.settling.lock().await;
        if self.is_settled() {
            return Ok(());
        }
        self.identify(remembered);
        let format = async |slot: &Rc<Slot>| {
            let memory = self.memory.borrow().clone();
            match in_time(&slot.path, Directory::format(&slot.path, self.node, slot.id(), memory)).await {
                Ok(directory) => _ = slot.directory.set(directory),
                Err(error) if error.is_fault() => self.fail(slot, error),
                Err(error) => return Err(error),
            }
            Ok(())
        };
        let empty = self.slots.iter().filter(|slot| slot.is_online() && slot.directory.get().is_none());
        join_all(empty.map(format)).await.into_iter().collect::<Result<(), _>>()?;
        // A full disk must not stop a start, least of all the one that adds another.
        if let Err(error) = self.save().await {
            tracing::warn!("This node's directories cannot remember one another for now: {error}");
        }
        self.is_settled.set(true);
        self.changed.notify_all();
        Ok(())
    }

    /// Where a controller keeps its log. `None` while that depends on `settle`.
    pub fn metadata(&self) -> Option<&Rc<Slot>> {
        let slot = self.choose_metadata();
        let is_as_before = slot.directory().is_some_and(|directory| {
            let holder = self.memory.borrow().metadata;
            self.metadata_setting.is_some() || (directory.has_metadata() && holder == Some(directory.id()))
        });
        (is_as_before || self.is_settled()).then_some(slot)
    }

    /// Where the log should be, if the node may have run before and no directory that is online has one.
    pub fn missing_metadata(&self) -> Option<&Rc<Slot>> {
        let may_have_run = self.cluster_id().is_some() || self.slots.iter().any(|slot| slot.has_failed());
        let holds = |slot: &Slot| slot.directory().is_some_and(Directory::has_metadata);
        let slot = self.choose_metadata();
        let memory = self.memory.borrow();
        let holder =
            memory.siblings.iter().find(|it| Some(it.id) == memory.metadata && self.metadata_setting.is_none());
        let last_seen =
            self.slots.iter().find(|slot| holder.is_some_and(|holder| slot.path.as_os_str() == &*holder.path));
        (may_have_run && !holds(slot)).then(|| last_seen.unwrap_or(slot))
    }

    fn choose_metadata(&self) -> &Rc<Slot> {
        let holder = self.memory.borrow().metadata;
        let is_holder = |slot: &Slot| {
            let id = slot.directory.get().map(Directory::id).or(slot.sibling.get().map(|sibling| sibling.id));
            id.is_some() && id == holder
        };
        let rank = |slot: &&Rc<Slot>| match slot.directory.get().is_some_and(Directory::has_metadata) {
            has_log if is_holder(slot) && (has_log || slot.has_failed()) => 0,
            true => 1,
            false if is_holder(slot) => 2,
            false => 3 + u8::from(slot.has_failed()),
        };
        match self.metadata_setting {
            Some(at) => &self.slots[at],
            None => self.slots.iter().min_by_key(rank).expect("log.dirs is not empty"),
        }
    }

    /// Gives every slot its id, and brings the memory up to date.
    fn identify(&self, remembered: &[LogDir]) {
        let mut known = self.memory.borrow().siblings.clone();
        for LogDir { id, path, mount_point, .. } in remembered {
            if known.iter().all(|sibling| sibling.id != *id) {
                known.push(Sibling { id: *id, path: path.clone(), mount_point: mount_point.clone() });
            }
        }
        let sight = |slot: &Rc<Slot>| Sight {
            path: slot.path.to_string_lossy().into(),
            mount_point: slot
                .device
                .as_ref()
                .filter(|_| !slot.has_failed())
                .map(|it| it.mount_point.to_string_lossy().into()),
            id: slot.directory.get().map(Directory::id),
        };
        let sights: Vec<_> = self.slots.iter().map(sight).collect();
        let (verdicts, lost) = matching::judge(&sights, &known, || DirectoryId::from_random(runtime::random_u128()));
        for Sibling { id, path, .. } in &lost {
            tracing::warn!(
                "Directory {id}, last at {path}, is gone. Its replicas will be copied from other brokers; a partition \
                 that had no other replica needs an unclean election, which keeps its records only if the \
                 directory is back by then"
            );
        }
        for (slot, (verdict, sibling)) in self.slots.iter().zip(&verdicts) {
            let Sibling { id, path, mount_point } = slot.sibling.get_or_init(|| sibling.clone());
            match verdict {
                Verdict::Empty if !known.is_empty() => tracing::info!("{path} is empty, and becomes directory {id}"),
                Verdict::Unmounted => {
                    self.fail(slot, DirectoryError::Unmounted { dir: path.into(), mount_point: mount_point.clone() });
                }
                Verdict::Present | Verdict::Empty | Verdict::Unusable => {}
            }
        }
        let mut siblings: Vec<_> = verdicts.into_iter().map(|(_, sibling)| sibling).collect();
        siblings.sort_by_key(|sibling| sibling.id);
        let metadata = self.is_controller.then(|| self.choose_metadata().id());
        let memory = &mut *self.memory.borrow_mut();
        if (&siblings, metadata) != (&memory.siblings, memory.metadata) {
            (memory.siblings, memory.metadata, memory.generation) = (siblings, metadata, memory.generation + 1);
        }
    }
}
