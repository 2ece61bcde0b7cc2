//! The checkpoint: where replay starts, and what each replica had before that.
//!
//! It is written in slices while the log moves on. So each replica's record says which entries its state already
//! reflects, and the checkpoint takes effect only when all of those are durable.
//!
//! It also makes the cleaner's work durable. Until then the extents that the cleaner emptied stay as they are.

use super::{
    Owner, Store, StoreError,
    envelope::{self, EnvelopeError, Format},
    error::IoContext,
    format::{Cursor, EntryNumber, Extent, ReplicaId, Summary},
};
use crate::{
    runtime::{
        self, fs,
        sync::{Notify, Signal},
    },
    types::{Offset, PartitionKey},
};
use futures_util::lock::Mutex;
use rkyv::{Archive, Deserialize, Serialize};
use rustc_hash::FxHashSet;
use std::{
    cell::Cell,
    convert::Infallible,
    mem,
    ops::Range,
    path::{Path, PathBuf},
    time::Duration,
};

const FORMAT: Format = Format { kind: *b"PSCHKPNT", version: 1 };
const SLICE_BYTES: usize = 256 << 10;
/// A start replays at most about this many extents, unless the checkpoint is large.
const TAIL_EXTENTS: u64 = 2;
/// The log grows by this many times a checkpoint's size before the next.
const LOG_PER_CHECKPOINT: u64 = 16;
/// A checkpoint that only frees extents is followed by a rest of this many times its duration.
const REST_PER_CHECKPOINT: u32 = 16;
/// A longer one has mostly waited, for room or for a disk that hung.
const DURATION_COUNTED_MAX: Duration = Duration::from_secs(2);
const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// These types are frozen for the format version. A file is a `Start`, the others, and an `End`.
#[derive(Archive, Serialize, Deserialize)]
pub enum Record {
    Start {
        salt: u64,
        replay_from: Cursor,
    },
    /// Comes before the first run in it.
    Extent(Extent),
    Replica {
        id: ReplicaId,
        key: PartitionKey,
        copy: u32,
        log_start: Offset,
        committed: Range<Offset>,
        runs: Vec<Summary>,
        state: Vec<u8>,
        as_of: EntryNumber,
    },
    /// The log must reach `reflected`.
    End {
        next_replica: ReplicaId,
        reflected: EntryNumber,
    },
}

#[derive(Default)]
pub(super) struct Checkpoints {
    pub wanted: Signal,
    /// Held while one is written. Its replay may start in an extent that has been sealed since, so no run is replaced.
    writing: Mutex<()>,
    /// How often runs have been replaced, and how many of those times are durable.
    replaced: Cell<u64>,
    kept: Cell<u64>,
    finished: Notify,
    last_bytes: Cell<u64>,
}

impl Checkpoints {
    pub fn last_bytes(&self) -> u64 {
        self.last_bytes.get()
    }

    /// Runs `replace` between two checkpoints.
    pub async fn replace_runs<T>(&self, replace: impl AsyncFnOnce() -> T) -> T {
        let _turn = self.writing.lock().await;
        self.replaced.update(|count| count + 1);
        self.wanted.raise();
        replace().await
    }

    /// Waits until all replacements so far are durable.
    pub async fn until_kept(&self) {
        let replaced = self.replaced.get();
        self.finished.until(|| self.kept.get() >= replaced).await
    }
}

pub(super) fn path(dir: &Path) -> PathBuf {
    dir.join("checkpoint")
}

/// The checkpoint of a store that has no entries.
pub(super) async fn write_first(dir: &Path, replay_from: Cursor) -> Result<(), StoreError> {
    let mut file = FORMAT.header();
    envelope::encode(&Record::Start { salt: runtime::random(), replay_from }, &mut file);
    envelope::encode(&Record::End { next_replica: ReplicaId(0), reflected: replay_from.entry }, &mut file);
    fs::replace(&path(dir), file.into()).await.during("write", &path(dir))
}

/// The records of a checkpoint file. They end with `End` or an error.
pub fn records(file: &[u8]) -> impl FnMut() -> Result<Record, EnvelopeError> {
    let mut rest = None;
    move || {
        envelope::decode(match &mut rest {
            Some(rest) => rest,
            none => none.insert(FORMAT.open(file)?),
        })
    }
}

impl Store {
    pub(super) async fn keep_checkpoint(&self, owner: &dyn Owner) -> Result<Infallible, StoreError> {
        let (checkpoints, mut rested_at, mut is_resting) = (&self.checkpoints, runtime::now(), false);
        // The first is due as soon as the log leaves its extent, since recovery may have replayed a long tail.
        let mut due_at = 0;
        let mut freed = Vec::new();
        loop {
            match is_resting {
                true => drop(runtime::timeout_at(rested_at, checkpoints.wanted.raised()).await),
                false => checkpoints.wanted.raised().await,
            }
            let (closed_bytes, frees) = {
                let state = self.state.borrow();
                let has_replaced = checkpoints.kept.get() < checkpoints.replaced.get();
                (state.log.closed_bytes, state.leases.has_dead() || !freed.is_empty() || has_replaced)
            };
            is_resting = frees && runtime::now() < rested_at;
            if closed_bytes < due_at && (is_resting || !frees) {
                continue;
            }
            let (turn, began) = (checkpoints.writing.lock().await, runtime::now());
            // These lie before the current extent, and no record made from now on can name them.
            freed.extend(self.state.borrow().leases.take_dead());
            let (replaced, written) = (checkpoints.replaced.get(), self.write_checkpoint(owner).await);
            drop(turn);
            let bytes = match written {
                Err(error) if error.is_out_of_space() || error.is_out_of_descriptors() => {
                    tracing::warn!("{error}; trying again");
                    if !(error.is_out_of_space() && self.give_up_spare().await?) {
                        runtime::sleep(RETRY_PAUSE).await;
                    }
                    checkpoints.wanted.raise();
                    continue;
                }
                written => written?,
            };
            for extent in freed.drain(..) {
                if extent.bytes == self.options.extent_bytes {
                    self.state.borrow_mut().spares.recycle(extent.file);
                } else {
                    self.files.remove(extent.file).await?;
                }
            }
            checkpoints.kept.set(replaced);
            checkpoints.last_bytes.set(bytes);
            checkpoints.finished.notify_all();
            self.spares_changed.raise();
            let tail_bytes = u64::from(self.options.extent_bytes) * (2 * TAIL_EXTENTS - 1) / 2;
            due_at = closed_bytes + tail_bytes.max(LOG_PER_CHECKPOINT * bytes);
            rested_at = runtime::now() + began.elapsed().min(DURATION_COUNTED_MAX) * REST_PER_CHECKPOINT;
        }
    }

    /// Returns the checkpoint's size.
    async fn write_checkpoint(&self, owner: &dyn Owner) -> Result<u64, StoreError> {
        let path = path(&self.files.dir);
        let (salt, replay_from) = {
            let log = &self.state.borrow().log;
            (log.salt, log.extent_start())
        };
        // Log starts that were moved before it take effect only then.
        self.until_durable(replay_from.entry).await;
        let mut file = fs::Replacement::begin(&path).await.during("create", &path)?;
        let (mut slice, mut bytes) = (FORMAT.header(), 0);
        envelope::encode(&Record::Start { salt, replay_from }, &mut slice);

        let mut named = FxHashSet::default();
        for id in self.replica_ids() {
            if let Some(index) = self.state.borrow().replicas.get(&id) {
                let before = || index.runs.iter().take_while(|run| run.summary.extent < replay_from.extent.id);
                for run in before().filter(|run| named.insert(run.lease.id)) {
                    envelope::encode(&Record::Extent(*run.lease), &mut slice);
                }
                let (key, log_start, runs) = (index.key, index.log_start, before().map(|run| run.summary).collect());
                let (committed, state, as_of) = (index.committed.clone(), owner.state_of(key, id), self.end());
                let copy = index.copy;
                envelope::encode(
                    &Record::Replica { id, key, copy, log_start, committed, runs, state, as_of },
                    &mut slice,
                );
            }
            if slice.len() >= SLICE_BYTES {
                bytes += slice.len();
                file.append(mem::take(&mut slice).into()).await.during("write", &path)?;
            }
            runtime::pace().await;
        }
        let reflected = self.end();
        envelope::encode(&Record::End { next_replica: self.state.borrow().next_replica, reflected }, &mut slice);
        bytes += slice.len();
        file.append(slice.into()).await.during("write", &path)?;
        self.until_durable(reflected).await;
        file.install().await.during("install", &path)?;
        Ok(bytes as u64)
    }
}
