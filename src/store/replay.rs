//! Rebuilds the indexes from the checkpoint and the frames after it.
//!
//! A replica's record may already reflect some of those frames. Its index takes every entry again, in order, which ends
//! where the store did, since the record lists only runs from before them. The owner hears only of what is new to it.

use super::{
    StoreError,
    checkpoint::{self, Record},
    envelope::EnvelopeError,
    error::IoContext,
    extents::{Lease, Leases},
    files::Files,
    format::{Cursor, Entry, EntryNumber, FileNumber, Located, Payload, ReplicaId},
    index::{ReplicaIndex, Run},
    salvage::Salvage,
    scan::{ScannedFrame, Scanner},
};
use crate::{
    batch::Header,
    runtime::{self, fs},
    types::{LeaderEpoch, Offset, PartitionKey},
};
use rustc_hash::FxHashMap;
use std::{
    collections::{BTreeSet, VecDeque},
    ops::Range,
};

/// What the owner needs to rebuild its replicas' state, in the log's order.
pub enum Recovered<'a> {
    /// `state` is what the owner supplied for the checkpoint; `None` for a replica created since.
    Replica {
        id: ReplicaId,
        key: PartitionKey,
        copy: u32,
        state: Option<&'a [u8]>,
    },
    /// A batch that the state does not reflect yet. It has no `header` if it is damaged.
    Batch {
        id: ReplicaId,
        base_offset: Offset,
        leader_epoch: LeaderEpoch,
        header: Option<Header>,
    },
    /// A truncation that the state does not reflect yet.
    Truncated {
        id: ReplicaId,
        end: Offset,
    },
    /// A restart that the state does not reflect yet. `state` takes its place.
    Restarted {
        id: ReplicaId,
        start: Offset,
        state: &'a [u8],
    },
    Deleted {
        id: ReplicaId,
    },
}

pub(super) struct Replay<F> {
    owner: F,
    pub salt: u64,
    /// After the last frame applied.
    pub cursor: Cursor,
    pub extent_start: Cursor,
    pub current: Lease,
    pub leases: Leases,
    pub replicas: FxHashMap<ReplicaId, ReplicaIndex>,
    pub next_replica: ReplicaId,
    /// The entries that each replica's state in the checkpoint reflects, and the furthest of them.
    as_of: FxHashMap<ReplicaId, EntryNumber>,
    reflected: EntryNumber,
    pub files_in_use: BTreeSet<FileNumber>,

    /// Frames that no later one has vouched for yet.
    unvouched: VecDeque<ScannedFrame>,
    /// The batches and runs that failed their checksums.
    pub damage: Vec<(ReplicaId, Range<Offset>)>,
    /// For the offline tools.
    pub salvage: Option<Salvage>,
}

impl<F: FnMut(Recovered<'_>)> Replay<F> {
    pub async fn from_checkpoint(files: &Files, mut owner: F) -> Result<Self, StoreError> {
        let path = checkpoint::path(&files.dir);
        let file = fs::read(&path).await.during("read", &path)?;
        let unreadable = |source| StoreError::Unreadable { path: path.clone(), source };
        let mut next = checkpoint::records(&file);
        let Record::Start { salt, replay_from: cursor } = next().map_err(unreadable)? else {
            return Err(unreadable(EnvelopeError::Damaged));
        };
        let leases = Leases::default();
        let (mut replicas, mut as_of, mut leased) = (FxHashMap::default(), FxHashMap::default(), FxHashMap::default());
        let mut files_in_use = BTreeSet::from([cursor.extent.file]);
        loop {
            match next().map_err(unreadable)? {
                Record::Extent(extent) => {
                    files_in_use.insert(extent.file);
                    leased.insert(extent.id, leases.lease(extent));
                }
                Record::Replica { id, key, copy, log_start, committed, runs, state, as_of: reflects } => {
                    let runs = runs.into_iter().map(|summary| Some(Run::new(summary, leased.get(&summary.extent)?)));
                    let runs = runs.collect::<Option<_>>().ok_or_else(|| unreadable(EnvelopeError::Damaged))?;
                    let listed_end = VecDeque::back(&runs).map_or(Offset(0), |last: &Run| last.summary.end);
                    replicas.insert(
                        id,
                        ReplicaIndex { log_start, committed, runs, listed_end, ..ReplicaIndex::new(key, copy) },
                    );
                    as_of.insert(id, reflects);
                    owner(Recovered::Replica { id, key, copy, state: Some(&state) });
                }
                Record::End { next_replica, reflected } => {
                    let (current, unvouched) = (leases.lease(cursor.extent), VecDeque::new());
                    return Ok(Self {
                        owner,
                        salt,
                        cursor,
                        extent_start: cursor,
                        current,
                        leases,
                        replicas,
                        next_replica,
                        as_of,
                        reflected,
                        files_in_use,

                        unvouched,
                        damage: Vec::new(),
                        salvage: None,
                    });
                }
                Record::Start { .. } => return Err(unreadable(EnvelopeError::Damaged)),
            }
        }
    }

    /// Reads frames for as long as each follows the last. Returns the place where none does, and how far
    /// the log is known to have been durable.
    pub async fn follow_log(&mut self, files: &Files) -> Result<(Cursor, EntryNumber), StoreError> {
        let (mut at, mut vouched) = (self.cursor, self.reflected);
        loop {
            let mut scanner = Scanner::open(files, at.extent.file, self.salt).await?;
            if scanner.size < at.extent.bytes as usize {
                let (path, offset) = (scanner.path, scanner.size as u32);
                return Err(StoreError::Damaged { path, offset, reason: "the file has been shortened" });
            }
            scanner.sync().await?;
            let extent = at.extent;

            while at.extent == extent {
                let Some(frame) = scanner.frame(at).await? else {
                    return Ok((at, vouched.max(scanner.vouched_from(at.offset).await?)));
                };
                (at, vouched) = (frame.next(), vouched.max(frame.header.durable));
                self.unvouched.push_back(frame);
                while let Some(frame) = self.unvouched.pop_front_if(|frame| frame.at.entry < vouched) {
                    self.apply(files, &frame)?;
                }
                runtime::pace().await;
            }
        }
    }

    /// Applies the last frames up to the first that is torn.
    pub fn apply_unvouched(&mut self, files: &Files, vouched: EntryNumber) -> Result<(), StoreError> {
        while let Some(frame) = self.unvouched.pop_front() {
            if frame.at.entry >= vouched && !frame.is_whole() {
                let path = files.path(frame.at.extent.file);
                tracing::warn!("cut a torn write at byte {} of {}", frame.at.offset, path.display());
                break;
            }
            self.apply(files, &frame)?;
        }
        Ok(())
    }

    fn apply(&mut self, files: &Files, frame: &ScannedFrame) -> Result<(), StoreError> {
        let damaged = |offset, reason| StoreError::Damaged { path: files.path(frame.at.extent.file), offset, reason };
        for (number, (entry, offset, bytes)) in (frame.at.entry.0..).map(EntryNumber).zip(frame.entries()) {
            if self.salvage.as_mut().is_some_and(|salvage| !salvage.prepare(&mut self.replicas, entry, bytes)) {
                continue;
            }
            let is_news = |id| self.as_of.get(&id).is_none_or(|reflected| number >= *reflected);
            match entry {
                Entry::Mark | Entry::Seal { .. } => {}
                Entry::Create { replica: id, key, copy } => {
                    self.next_replica = self.next_replica.max(ReplicaId(id.0 + 1));
                    self.replicas.entry(id).or_insert_with(|| {
                        (self.owner)(Recovered::Replica { id, key, copy, state: None });
                        ReplicaIndex::new(key, copy)
                    });
                }
                Entry::Delete { replica: id } => {
                    if self.replicas.remove(&id).is_some() {
                        (self.owner)(Recovered::Deleted { id });
                    }
                }
                // A replica that the checkpoint lacks was deleted while it was written.
                Entry::Batch { replica: id, batch } => {
                    let Some(index) = self.replicas.get_mut(&id) else { continue };
                    index.unlisted.push(Located { batch, offset });
                    let header = batch.verify(bytes);
                    self.damage.extend(header.is_none().then(|| (id, batch.base_offset..batch.end())));
                    if is_news(id) {
                        let (base_offset, leader_epoch) = (batch.base_offset, batch.leader_epoch);
                        (self.owner)(Recovered::Batch { id, base_offset, leader_epoch, header });
                    }
                }
                Entry::Run { replica, payload, written_ms } => {
                    if let Some(index) = self.replicas.get_mut(&replica) {
                        index.listed(&self.current, offset, payload, written_ms);
                        index.unlisted.shrink_to_fit();
                        let damaged = index.runs.back().filter(|_| Payload::of(bytes) != payload);
                        self.damage.extend(damaged.map(|run| (replica, run.summary.base_offset..run.summary.end)));
                    }
                }
                Entry::LogStart { replica, start } => {
                    self.replicas.get_mut(&replica).into_iter().for_each(|index| index.trim(start));
                }
                Entry::Truncate { replica: id, end } => {
                    let Some(index) = self.replicas.get_mut(&id) else { continue };
                    index.truncate(end);
                    if is_news(id) {
                        (self.owner)(Recovered::Truncated { id, end });
                    }
                }
                Entry::Restart { replica: id, start, payload } => {
                    let Some(index) = self.replicas.get_mut(&id) else { continue };
                    index.restart(start);
                    if is_news(id) {
                        if Payload::of(bytes) != payload {
                            let fault = damaged(offset, "a replica's state is unreadable");
                            let Some(salvage) = &mut self.salvage else { return Err(fault) };
                            salvage.faults.push(fault);
                            continue;
                        }
                        (self.owner)(Recovered::Restarted { id, start, state: bytes });
                    }
                }
                Entry::Committed { replica, start, end } => {
                    self.replicas.get_mut(&replica).into_iter().for_each(|index| index.committed = start..end);
                }
            }
        }
        self.move_to(frame.next());
        Ok(())
    }

    pub fn move_to(&mut self, cursor: Cursor) {
        if std::mem::replace(&mut self.cursor, cursor).extent != cursor.extent {
            (self.extent_start, self.current) = (cursor, self.leases.lease(cursor.extent));
            self.files_in_use.insert(cursor.extent.file);
        }
    }
}
