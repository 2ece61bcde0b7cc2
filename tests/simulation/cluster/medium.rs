//! The replicas that one node's disks would keep through a power cut, read from their durable images: from each frame
//! as it is synced, and from each checkpoint, which says where the cleaner has put the batches since.
//! It shares only the format's types with the store's own recovery.

use super::{
    log::{Log, Records, Stored},
    sealed::{Flips, SealedRun, extent_path},
};
use bytes::Bytes;
use penstock::{
    batch::crc32c,
    runtime::sim::Disk,
    store::{
        checkpoint::{self, Record},
        format::{Cursor, Entry, Extent, ExtentId, FRAME_HEADER_BYTES, FileNumber, FrameHeader, ReplicaId},
    },
    types::{Offset, PartitionKey, TopicId},
};
use rkyv::rancor::Failure;
use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    path::{Path, PathBuf},
};

#[derive(Default)]
pub struct Medium {
    stores: Vec<Store>,
    /// Also what has been truncated, deleted or wiped since.
    ever_held: BTreeSet<(PartitionKey, Stored)>,
    flips: Flips,
}

struct Store {
    dir: PathBuf,
    /// After the last durable frame.
    cursor: Cursor,
    logs: BTreeMap<ReplicaId, Log>,
    checkpoint: Bytes,
    sealed: BTreeMap<ReplicaId, Vec<SealedRun>>,
}

/// A copy was truncated, restarted, compacted or deleted.
pub struct Reduction {
    pub key: PartitionKey,
    pub copy: u32,
    /// What a truncation or restart took above its start.
    pub cut: Vec<Stored>,
}

impl Medium {
    pub fn logs(&self) -> impl Iterator<Item = &Log> {
        self.stores.iter().flat_map(|store| store.logs.values())
    }

    /// There are several during a move, and until a deletion is synced.
    pub fn logs_of(&self, key: PartitionKey) -> impl Iterator<Item = &Log> {
        self.logs().filter(move |log| log.key == key)
    }

    /// Those of the last checkpoints.
    pub fn sealed_runs(&self) -> impl Iterator<Item = (&Log, &SealedRun)> {
        let replicas = self.stores.iter().flat_map(|store| store.sealed.iter().map(move |sealed| (store, sealed)));
        replicas
            .filter_map(|(store, (id, runs))| Some((store.logs.get(id)?, runs)))
            .flat_map(|(log, runs)| runs.iter().map(move |run| (log, run)))
    }

    /// How many runs of the last checkpoints the cleaner wrote.
    pub fn cleaned_runs(&self) -> usize {
        self.sealed_runs().filter(|(_, run)| run.summary.extent.is_cleaners()).count()
    }

    pub fn ever_held(&self, key: PartitionKey, batch: Stored) -> bool {
        self.ever_held.contains(&(key, batch))
    }

    pub fn wipe(&mut self, mount_point: &Path) {
        self.stores.retain(|store| !store.dir.starts_with(mount_point));
        self.flips.places.retain(|(path, _)| !path.starts_with(mount_point));
    }

    pub fn flip_bit(&mut self, disk: &Disk, path: &Path, position: u64, bit: u8) {
        disk.flip_bit(path, position, bit).expect("durability: an extent that a checkpoint names has gone");
        self.flips.places.insert((path.into(), position));
        self.reread(disk);
    }

    /// Reads on in the store in `dir`.
    pub fn follow(&mut self, disk: &Disk, dir: &Path, compacted: &BTreeSet<TopicId>) -> Vec<Reduction> {
        let index = self.find(dir).unwrap_or_else(|| {
            let extent = Extent { id: ExtentId(0), file: FileNumber(0), bytes: 0 };
            let cursor = Cursor { extent, offset: 0, entry: Default::default(), previous: 0 };
            let (logs, checkpoint, sealed) = Default::default();
            self.stores.push(Store { dir: dir.into(), cursor, logs, checkpoint, sealed });
            self.stores.len() - 1
        });
        let (store, mut reduced) = (&mut self.stores[index], Vec::new());
        while let (extent, Some(entries)) = (store.cursor.extent.id, store.next_frame(disk)) {
            for (entry, payload) in entries {
                if let Entry::Batch { replica, batch } = entry {
                    store.log(replica).append(Stored::of(&batch), &payload, extent);
                    self.ever_held.insert((store.log(replica).key, Stored::of(&batch)));
                }
                reduced.extend(store.apply(entry, compacted));
            }
        }
        reduced
    }

    /// Reads the runs that are new in the checkpoint in `dir`, if there is one.
    pub fn follow_checkpoint(&mut self, disk: &Disk, dir: &Path) -> Vec<Reduction> {
        let Some((index, file)) = self.find(dir).zip(disk.durable_bytes(&dir.join("checkpoint")).ok()) else {
            return Vec::new();
        };
        let store = &mut self.stores[index];
        if mem::replace(&mut store.checkpoint, file.clone()) == file {
            return Vec::new();
        }
        store.read_checkpoint(disk, &self.flips)
    }

    /// Reads all runs of a disk's checkpoints again, which must still be as they were.
    pub fn reread(&mut self, disk: &Disk) {
        for store in self.stores.iter_mut().filter(|store| store.dir.starts_with(disk.mount_point())) {
            store.sealed.clear();
            store.checkpoint = disk.durable_bytes(&store.dir.join("checkpoint")).unwrap_or_default();
            store.read_checkpoint(disk, &self.flips);
        }
    }

    fn find(&self, dir: &Path) -> Option<usize> {
        self.stores.iter().position(|store| store.dir.as_os_str() == dir.as_os_str())
    }
}

impl Store {
    fn next_frame(&mut self, disk: &Disk) -> Option<Vec<(Entry, Bytes)>> {
        let path = extent_path(&self.dir, self.cursor.extent);
        let read = |length| {
            disk.durable_range(&path, self.cursor.offset.into(), length).ok().filter(|bytes| bytes.len() == length)
        };
        let header = rkyv::from_bytes::<FrameHeader, Failure>(&read(FRAME_HEADER_BYTES)?).ok();
        let header = header.filter(|header| header.follows(&self.cursor) && header.offset == self.cursor.offset)?;
        let frame = read(header.table_range().end)?;
        let table = Some(&frame[header.table_range()]).filter(|table| crc32c(table) == header.table_checksum)?;
        let (mut rest, mut entries) = (&frame[FRAME_HEADER_BYTES..], Vec::new());
        for entry in rkyv::from_bytes::<Vec<Entry>, Failure>(table).ok()? {
            let bytes = rest.split_off(..entry.payload().map_or(0, |payload| payload.bytes as usize))?;
            let is_whole = match entry {
                Entry::Batch { batch, .. } => batch.verify(bytes).is_some(),
                _ => entry.payload().is_none_or(|payload| crc32c(bytes) == payload.checksum),
            };
            entries.push(is_whole.then(|| (entry, frame.slice_ref(bytes)))?);
        }
        let next = if let Some((Entry::Seal { next }, _)) = entries.last() { Some(*next) } else { None };
        self.cursor = self.cursor.after(&header, next);
        Some(entries)
    }

    fn apply(&mut self, entry: Entry, compacted: &BTreeSet<TopicId>) -> Option<Reduction> {
        let reduction = |log: &Log, cut| Reduction { key: log.key, copy: log.copy, cut };
        match entry {
            Entry::Create { replica, key, copy } => {
                let (dir, records) = (self.dir.clone(), compacted.contains(&key.topic).then(Records::new));
                let (batches, extents) = Default::default();
                self.logs.insert(replica, Log { key, copy, dir, start: Offset(0), batches, extents, records });
                None
            }
            Entry::LogStart { replica, start } => {
                self.log(replica).start = start;
                None
            }
            Entry::Truncate { replica, end } => {
                let cut = self.log(replica).truncate(end);
                Some(reduction(self.log(replica), cut))
            }
            Entry::Restart { replica, start, .. } => {
                let cut = self.log(replica).restart(start);
                Some(reduction(self.log(replica), cut))
            }
            Entry::Delete { replica } => self.logs.remove(&replica).map(|log| reduction(&log, Vec::new())),
            _ => None,
        }
    }

    /// A checkpoint answers for what was appended before the extent in which its replay starts.
    fn read_checkpoint(&mut self, disk: &Disk, flips: &Flips) -> Vec<Reduction> {
        let (mut next, mut known) = (checkpoint::records(&self.checkpoint), mem::take(&mut self.sealed));
        let (mut extents, mut replayed) = (BTreeMap::new(), ExtentId(0));
        while !self.checkpoint.is_empty() {
            match next().unwrap_or_else(|error| panic!("durability: the checkpoint in {:?}: {error}", self.dir)) {
                Record::Start { replay_from, .. } => replayed = replay_from.extent.id,
                Record::Extent(extent) => drop(extents.insert(extent.id, extent)),
                Record::Replica { id, runs, .. } => {
                    let Some(log) = self.logs.get(&id) else { continue };
                    let mut known = known.remove(&id).unwrap_or_default();
                    let read = |summary| match known.iter().position(|run| run.summary == summary) {
                        Some(index) => known.swap_remove(index),
                        None => {
                            SealedRun::read(disk, extent_path(&self.dir, extents[&summary.extent]), summary, log, flips)
                        }
                    };
                    self.sealed.insert(id, runs.into_iter().map(read).collect());
                }
                Record::End { .. } => break,
            }
        }
        let reconcile = |(id, log): (&ReplicaId, &mut Log)| {
            let end = log.batches[..log.extents.partition_point(|extent| *extent < replayed)].last()?.end;
            let has_changed = log.reconcile(self.sealed.get(id).map_or(&[], Vec::as_slice), end);
            has_changed.then(|| Reduction { key: log.key, copy: log.copy, cut: Vec::new() })
        };
        self.logs.iter_mut().filter_map(reconcile).collect()
    }

    fn log(&mut self, replica: ReplicaId) -> &mut Log {
        self.logs.get_mut(&replica).expect("invention: a store has an entry for a replica that it lacks")
    }
}
