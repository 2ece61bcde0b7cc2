//! The replicas that one disk would keep through a power cut, read from the frames in its durable image.
//! It shares only the format's types with the store's own recovery.

use penstock::{
    batch::crc32c,
    runtime::sim::Disk,
    store::format::{Cursor, Entry, Extent, ExtentId, FRAME_HEADER_BYTES, FileNumber, FrameHeader, ReplicaId},
    types::{LeaderEpoch, Offset, PartitionKey},
};
use rkyv::rancor::Failure;
use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

#[derive(Default)]
pub struct Medium {
    stores: Vec<Store>,
    /// Also what has been truncated, deleted or wiped since.
    ever_held: BTreeSet<(PartitionKey, Stored)>,
}

struct Store {
    dir: PathBuf,
    /// After the last durable frame.
    cursor: Cursor,
    logs: BTreeMap<ReplicaId, Log>,
}

#[derive(Debug)]
pub struct Log {
    pub key: PartitionKey,
    pub start: Offset,
    /// In order. Those below `start` are kept.
    pub batches: Vec<Stored>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stored {
    pub base: Offset,
    pub end: Offset,
    pub epoch: LeaderEpoch,
    crc: u32,
}

/// A replica was truncated, restarted or deleted.
pub struct Reduction {
    pub key: PartitionKey,
    /// What it lost above its start, unless it was deleted.
    pub cut: Vec<Stored>,
}

impl Log {
    pub fn end(&self) -> Offset {
        self.batches.last().map_or(self.start, |last| last.end)
    }

    /// The batches that end above `offset`.
    pub fn from(&self, offset: Offset) -> &[Stored] {
        &self.batches[self.batches.partition_point(|batch| batch.end <= offset)..]
    }

    pub fn holds(&self, batch: &Stored) -> bool {
        batch.end <= self.start || self.batches.binary_search(batch).is_ok()
    }
}

impl Medium {
    pub fn logs(&self) -> impl Iterator<Item = &Log> {
        self.stores.iter().flat_map(|store| store.logs.values())
    }

    /// There are two if one store has not yet synced the deletion of a replica that has come back to another.
    pub fn logs_of(&self, key: PartitionKey) -> impl Iterator<Item = &Log> {
        self.logs().filter(move |log| log.key == key)
    }

    pub fn ever_held(&self, key: PartitionKey, batch: Stored) -> bool {
        self.ever_held.contains(&(key, batch))
    }

    pub fn wipe(&mut self) {
        self.stores.clear();
    }

    /// Reads on in the store in `dir`.
    pub fn follow(&mut self, disk: &Disk, dir: &Path) -> Vec<Reduction> {
        let index =
            self.stores.iter().position(|store| store.dir.as_os_str() == dir.as_os_str()).unwrap_or_else(|| {
                let extent = Extent { id: ExtentId(0), file: FileNumber(0), bytes: 0 };
                let cursor = Cursor { extent, offset: 0, entry: Default::default(), previous: 0 };
                self.stores.push(Store { dir: dir.into(), cursor, logs: BTreeMap::new() });
                self.stores.len() - 1
            });
        let (store, mut reduced) = (&mut self.stores[index], Vec::new());
        while let Some(entries) = store.next_frame(disk) {
            for entry in entries {
                reduced.extend(store.apply(entry, &mut self.ever_held));
            }
        }
        reduced
    }
}

impl Store {
    fn next_frame(&mut self, disk: &Disk) -> Option<Vec<Entry>> {
        let path = self.dir.join(format!("{:010}.extent", self.cursor.extent.file.0));
        let read = |length| {
            disk.durable_range(&path, self.cursor.offset.into(), length).ok().filter(|bytes| bytes.len() == length)
        };
        let header = rkyv::from_bytes::<FrameHeader, Failure>(&read(FRAME_HEADER_BYTES)?).ok();
        let header = header.filter(|header| header.follows(&self.cursor) && header.offset == self.cursor.offset)?;
        let frame = read(header.table_range().end)?;
        let table = Some(&frame[header.table_range()]).filter(|table| crc32c(table) == header.table_checksum)?;
        let entries = rkyv::from_bytes::<Vec<Entry>, Failure>(table).ok()?;
        let mut rest = &frame[FRAME_HEADER_BYTES..];
        for (entry, payload) in entries.iter().filter_map(|entry| Some((entry, entry.payload()?))) {
            let bytes = rest.split_off(..payload.bytes as usize)?;
            let is_whole = match entry {
                Entry::Batch { batch, .. } => batch.verify(bytes).is_some(),
                _ => crc32c(bytes) == payload.checksum,
            };
            is_whole.then_some(())?;
        }
        let next = if let Some(Entry::Seal { next }) = entries.last() { Some(*next) } else { None };
        self.cursor = self.cursor.after(&header, next);
        Some(entries)
    }

    fn apply(&mut self, entry: Entry, ever_held: &mut BTreeSet<(PartitionKey, Stored)>) -> Option<Reduction> {
        match entry {
            Entry::Create { replica, key, .. } => {
                self.logs.insert(replica, Log { key, start: Offset(0), batches: Vec::new() });
                None
            }
            Entry::Batch { replica, batch } => {
                let (log, crc) = (self.log(replica), batch.payload.checksum);
                let stored = Stored { base: batch.base_offset, end: batch.end(), epoch: batch.leader_epoch, crc };
                let follows = log
                    .batches
                    .last()
                    .map_or(stored.base <= log.start, |last| last.end == stored.base && last.epoch <= stored.epoch);
                assert!(follows, "order: {stored:?} is stored after {:?} of {}", log.batches.last(), log.key);
                log.batches.push(stored);
                ever_held.insert((log.key, stored));
                None
            }
            Entry::LogStart { replica, start } => {
                self.log(replica).start = start;
                None
            }
            Entry::Truncate { replica, end } => {
                let log = self.log(replica);
                let cut = log.batches.split_off(log.batches.partition_point(|batch| batch.base < end));
                log.start = log.start.min(end);
                Some(Reduction { key: log.key, cut })
            }
            Entry::Restart { replica, start, .. } => {
                let log = self.log(replica);
                let cut = log.from(start.max(log.start)).to_vec();
                (log.start, log.batches) = (start, Vec::new());
                Some(Reduction { key: log.key, cut })
            }
            Entry::Delete { replica } => {
                self.logs.remove(&replica).map(|log| Reduction { key: log.key, cut: Vec::new() })
            }
            _ => None,
        }
    }

    fn log(&mut self, replica: ReplicaId) -> &mut Log {
        self.logs.get_mut(&replica).expect("invention: a store has an entry for a replica that it lacks")
    }
}
