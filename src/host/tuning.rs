//! Makes changes to the kernel's settings, and undoes them.
//! - A change is in the journal before it is made, so a run that is killed can still be reverted.
//! - The journal is in `/run`, which a reboot empties just as it resets the settings.
//! - A revert leaves alone what somebody else has changed since.

use super::{
    Change,
    files::{self, Root},
};
use std::{
    fs::{self, File, TryLockError},
    io,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

#[derive(Debug, thiserror::Error)]
pub enum TuningError {
    #[error("cannot use {}: {source}{}", path.display(),
        if source.kind() == io::ErrorKind::PermissionDenied { "; run this as root" } else { "" })]
    Io { path: PathBuf, source: io::Error },
    #[error("{} is damaged ({source}); remove it, and the earlier changes stay until a reboot", path.display())]
    Damaged { path: PathBuf, source: serde_json::Error },
    #[error("another penstock tune is running; wait until it ends")]
    Busy,
}

pub enum Outcome {
    Made,
    /// With the reason. It is no fault.
    Skipped(String),
    Failed(io::Error),
}

/// The changes that are in force, oldest first. It holds a lock against other runs.
pub struct Journal {
    root: Root,
    path: PathBuf,
    changes: Vec<Change>,
    _lock: File,
}

impl Journal {
    pub fn open(root: &Root) -> Result<Self, TuningError> {
        let folder = root.join("run/penstock-tune");
        // Whoever can open the lock, even to read, can hold it against root.
        let open_lock = |()| File::options().append(true).create(true).mode(0o600).open(folder.join("lock"));
        let lock = fs::create_dir_all(&folder).and_then(open_lock);
        let lock = lock.map_err(at(&folder))?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => TuningError::Busy,
            TryLockError::Error(source) => at(&folder)(source),
        })?;
        let path = folder.join("journal.json");
        let changes = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            bytes => serde_json::from_slice(&bytes.map_err(at(&path))?)
                .map_err(|source| TuningError::Damaged { path: path.clone(), source })?,
        };
        Ok(Self { root: root.clone(), path, changes, _lock: lock })
    }

    /// One that fails does not stop the others.
    pub fn apply(mut self, changes: Vec<Change>) -> Result<Vec<(Change, Outcome)>, TuningError> {
        changes.iter().for_each(|new| self.forget_lapsed(&new.file, &new.from));
        self.save(&[&self.changes[..], &changes].concat())?;

        let outcomes = Vec::from_iter(changes.into_iter().map(|change| {
            let outcome = self.make(&change);
            (change, outcome)
        }));
        let made = outcomes.iter().filter(|(_, outcome)| matches!(outcome, Outcome::Made));
        self.changes.extend(made.map(|(change, _)| change.clone()));
        self.save(&self.changes)?;
        Ok(outcomes)
    }

    /// Those that fail stay in the journal, for another try.
    pub fn revert(self) -> Result<Vec<(Change, Outcome)>, TuningError> {
        let (mut outcomes, mut left) = (Vec::new(), Vec::<Change>::new());
        for change in self.changes.iter().rev() {
            if left.iter().any(|later| later.file == change.file) {
                left.insert(0, change.clone());
                continue;
            }
            let back = Change { file: change.file.clone(), from: change.to.clone(), to: change.from.clone() };
            let outcome = match files::setting(&back.file) {
                Some(now) if now == back.from => self.make(&back),
                Some(now) if now == back.to => Outcome::Skipped("it has that value already".into()),
                Some(now) => Outcome::Skipped(format!("it has been set to {now} since")),
                None => Outcome::Skipped("the file is gone".into()),
            };
            if let Outcome::Failed(_) = outcome {
                left.insert(0, change.clone());
            }
            outcomes.push((back, outcome));
        }
        self.save(&left)?;
        Ok(outcomes)
    }

    /// Keeps a file's changes up to the one that gave it the value it has `now`. Any later one was overwritten, or its
    /// run was killed before the write. If none gave it that value, somebody else did, and it is the one to go back to.
    fn forget_lapsed(&mut self, file: &Path, now: &str) {
        let in_force = self.changes.iter().rposition(|old| old.file == file && old.to == now);
        let later = self.changes.split_off(in_force.map_or(0, |at| at + 1));
        self.changes.extend(later.into_iter().filter(|old| old.file != file));
    }

    fn make(&self, change: &Change) -> Outcome {
        let is_interrupt = change.file.starts_with(self.root.join("proc/irq"));
        match self.root.write(&change.file, &change.to) {
            Ok(()) => Outcome::Made,
            // Before Linux 6.12 such an interrupt's file looks writable. Lack of privilege is EACCES.
            Err(error) if is_interrupt && matches!(error.raw_os_error(), Some(libc::EIO | libc::EPERM)) => {
                Outcome::Skipped("the kernel places this interrupt itself".into())
            }
            Err(error) => Outcome::Failed(error),
        }
    }

    fn save(&self, changes: &[Change]) -> Result<(), TuningError> {
        let next = self.path.with_added_extension("new");
        let saved =
            serde_json::to_vec_pretty(changes).map_err(io::Error::other).and_then(|json| fs::write(&next, json));
        saved.and_then(|()| fs::rename(&next, &self.path)).map_err(at(&self.path))
    }
}

fn at(path: &Path) -> impl FnOnce(io::Error) -> TuningError {
    move |source| TuningError::Io { path: path.into(), source }
}
