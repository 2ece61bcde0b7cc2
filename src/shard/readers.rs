//! The owner's side of a feed: which partitions each reader watches, and which of those have news.
//! A commit touches only its partition's watchers, and a collection only the partitions with news.

use super::{Cursor, PartitionError, Shard, feed::FeedId, partition::Partition};
use crate::{mailbox::Address, types::PartitionKey};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct ReaderId {
    pub front: Address,
    pub feed: FeedId,
}

pub(super) type Readers = FxHashMap<ReaderId, Reader>;

#[derive(Default)]
pub(super) struct Reader {
    /// Partitions with news. One whose cursor has gone or has another rank by now is skipped.
    pub ready: Vec<(u64, PartitionKey)>,
    /// Cursors that an error has ended, with their slots.
    pub failed: BTreeMap<PartitionKey, (u32, PartitionError)>,
    /// Committed since the last collection.
    pub fresh_bytes: usize,
    /// The front is told, once, when that many are.
    pub wanted_bytes: Option<usize>,
}

pub(super) struct Watcher {
    pub reader: ReaderId,
    pub cursor: Cursor,
    /// Whether the partition is in the reader's `ready`.
    pub is_ready: bool,
}

impl Partition {
    #[inline]
    pub fn watcher(&self, reader: ReaderId) -> Result<usize, usize> {
        self.watchers.binary_search_by_key(&reader, |watcher| watcher.reader)
    }
}

impl Shard {
    /// Tells a partition's watchers that its marks have moved, by this many bytes.
    #[inline]
    pub(super) fn stir(&self, key: PartitionKey, partition: &mut Partition, bytes: usize) {
        self.wake_awaiting(partition);
        if partition.awaits_records {
            self.consider_compaction(key, partition);
        }
        let mut readers = self.readers.borrow_mut();
        for watcher in &mut partition.watchers {
            let reader = readers.get_mut(&watcher.reader).expect("a reader outlives its watchers");
            if !std::mem::replace(&mut watcher.is_ready, true) {
                reader.ready.push((watcher.cursor.rank, key));
            }
            self.count_fresh(watcher.reader, reader, bytes);
        }
    }

    pub(super) fn dismiss_readers(&self, partition: &Partition, error: PartitionError) {
        let mut readers = self.readers.borrow_mut();
        for watcher in &partition.watchers {
            let reader = readers.get_mut(&watcher.reader).expect("a reader outlives its watchers");
            reader.failed.insert(watcher.cursor.key, (watcher.cursor.slot, error));
            self.count_fresh(watcher.reader, reader, usize::MAX);
        }
    }

    pub(super) fn arm(&self, id: ReaderId, wanted_bytes: usize) {
        if let Some(reader) = self.readers.borrow_mut().get_mut(&id) {
            reader.wanted_bytes = Some(wanted_bytes);
            self.count_fresh(id, reader, 0);
        }
    }

    #[inline]
    fn count_fresh(&self, id: ReaderId, reader: &mut Reader, bytes: usize) {
        reader.fresh_bytes = reader.fresh_bytes.saturating_add(bytes);
        if reader.wanted_bytes.take_if(|wanted| reader.fresh_bytes >= *wanted).is_none() {
            return;
        }
        if id.front == self.address() {
            self.feeds.borrow().stir(id.feed, id.front);
        } else {
            self.outbox.to(id.front, |parcel| parcel.stirred.push(id.feed));
        }
    }

    /// Starts or moves cursors. One is looked at by the next collection if it may have something to say.
    pub(super) fn watch(&self, id: ReaderId, cursors: impl Iterator<Item = Cursor>) {
        let (mut readers, mut partitions) = (self.readers.borrow_mut(), self.partitions.borrow_mut());
        let reader = readers.entry(id).or_default();
        for cursor in cursors {
            let Some(partition) = partitions.get_mut(&cursor.key) else {
                reader.failed.insert(cursor.key, (cursor.slot, PartitionError::NotLeader));
                continue;
            };
            // The replica was moved away and back. To report that now would end a cursor that lives on here.
            reader.failed.remove(&cursor.key);
            let at_end = cursor.offset == partition.replica.high_watermark();
            let is_news = match partition.watcher(id) {
                Ok(at) => {
                    let watcher = &mut partition.watchers[at];
                    let before = std::mem::replace(&mut watcher.cursor, cursor);
                    let is_listed = watcher.is_ready && before.rank == cursor.rank;
                    watcher.is_ready |= !at_end || before.epoch != cursor.epoch;
                    watcher.is_ready && !is_listed
                }
                Err(at) => {
                    partition.watchers.reserve_exact(usize::from(partition.watchers.is_empty()));
                    partition.watchers.insert(at, Watcher { reader: id, cursor, is_ready: true });
                    true
                }
            };
            reader.ready.extend(is_news.then_some((cursor.rank, cursor.key)));
        }
    }

    pub(super) fn unwatch(&self, id: ReaderId, keys: impl IntoIterator<Item = PartitionKey>) {
        let (mut readers, mut partitions) = (self.readers.borrow_mut(), self.partitions.borrow_mut());
        let Some(reader) = readers.get_mut(&id) else { return };
        for key in keys {
            // Its slot may go to another partition.
            reader.failed.remove(&key);
            if let Some(partition) = partitions.get_mut(&key)
                && let Ok(at) = partition.watcher(id)
            {
                partition.watchers.remove(at);
            }
        }
    }
}
