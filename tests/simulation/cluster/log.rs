//! One copy of a partition, as a disk would keep it through a power cut.

use penstock::{
    batch,
    store::format::{Described, ExtentId},
    types::{LeaderEpoch, Offset, PartitionKey},
};
use std::{collections::BTreeMap, ops::Range, path::PathBuf};

#[derive(Debug)]
pub struct Log {
    pub key: PartitionKey,
    pub copy: u32,
    /// Its store's directory.
    pub dir: PathBuf,
    pub start: Offset,
    /// In order, as they were appended. Those below `start` are kept.
    pub batches: Vec<Stored>,
    /// The extent of the log that each was appended to.
    pub extents: Vec<ExtentId>,
    /// Only of a compacted topic: what the cleaner has left of them.
    pub records: Option<Records>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stored {
    pub base: Offset,
    pub end: Offset,
    pub epoch: LeaderEpoch,
    crc: u32,
}

pub type Records = BTreeMap<Offset, Keyed>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Keyed {
    key: Vec<u8>,
    is_tombstone: bool,
}

impl Stored {
    pub fn of(batch: &Described) -> Self {
        Self { base: batch.base_offset, end: batch.end(), epoch: batch.leader_epoch, crc: batch.payload.checksum }
    }
}

pub fn records_of(batch: &[u8]) -> Records {
    let records = batch::records(batch).expect("invention: a stored batch is malformed");
    let keyed = |record: batch::Record<'_>| {
        let key = record.key.expect("invention: a compacted topic has a record without a key").to_vec();
        (record.offset, Keyed { key, is_tombstone: record.value.is_none() })
    };
    records.iter().map(keyed).collect()
}

/// Where each key's value is, for a reader of these offsets.
pub fn reduce(records: &Records, offsets: Range<Offset>) -> BTreeMap<&[u8], Offset> {
    let mut values = BTreeMap::new();
    for (offset, record) in records.range(offsets.start.min(offsets.end)..offsets.end) {
        match record.is_tombstone {
            true => values.remove(&*record.key),
            false => values.insert(&*record.key, *offset),
        };
    }
    values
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

    /// How it departs from `other` for a reader up to `end`, if it is compacted and does.
    pub fn key_difference(&self, other: &Records, offsets: Range<Offset>) -> Option<String> {
        let offsets = offsets.start.max(self.start)..offsets.end;
        let (ours, theirs) = (reduce(self.records.as_ref()?, offsets.clone()), reduce(other, offsets.clone()));
        let key = ours.keys().chain(theirs.keys()).find(|key| ours.get(*key) != theirs.get(*key))?;
        let story = |records: &Records| {
            Vec::from_iter(
                records.iter().filter(|(_, it)| it.key == *key).map(|(offset, it)| (offset.0, it.is_tombstone)),
            )
        };
        let (ours, theirs) = (story(self.records.as_ref()?), story(other));
        Some(format!("in {offsets:?}, key {} has {ours:?} for {theirs:?} (offset, is a tombstone)", key.escape_ascii()))
    }

    /// Only compaction leaves gaps.
    pub fn append(&mut self, stored: Stored, bytes: &[u8], extent: ExtentId) {
        let follows = match (self.batches.last(), &self.records) {
            (Some(last), Some(_)) => last.end <= stored.base && last.epoch <= stored.epoch,
            (Some(last), None) => last.end == stored.base && last.epoch <= stored.epoch,
            (None, records) => stored.base <= self.start || records.is_some(),
        };
        assert!(follows, "order: {stored:?} is stored after {:?} of {}", self.batches.last(), self.key);
        self.batches.push(stored);
        self.extents.push(extent);
        self.records.iter_mut().for_each(|records| records.extend(records_of(bytes)));
    }

    /// Returns the batches that went.
    pub fn truncate(&mut self, end: Offset) -> Vec<Stored> {
        let kept = self.batches.partition_point(|batch| batch.base < end);
        self.extents.truncate(kept);
        self.records.iter_mut().for_each(|records| drop(records.split_off(&end)));
        self.start = self.start.min(end);
        self.batches.split_off(kept)
    }

    /// Returns the batches that went, and that the new start does not excuse.
    pub fn restart(&mut self, start: Offset) -> Vec<Stored> {
        let cut = self.from(start.max(self.start)).to_vec();
        self.truncate(Offset(0));
        self.start = start;
        cut
    }
}
