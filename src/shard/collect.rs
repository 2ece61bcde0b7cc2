//! The owner's answer to a feed: the marks and records of the partitions that have news.

use super::{Marks, PartitionError, Shard, readers::ReaderId};
use crate::{
    store::{Cached, Limit},
    types::{LeaderEpoch, Offset, PartitionKey},
};
use bytes::Bytes;
use futures_util::future::join_all;
use std::ops::Range;

const COLD_READS_MAX: usize = 64;
/// Once the limit is this near, the partitions that are left wait for the next collection.
const ROOM_BYTES_MIN: usize = crate::batch::HEADER_BYTES;

/// Where a consumer stands in one partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cursor {
    /// The front's name for it.
    pub slot: u32,
    pub key: PartitionKey,
    pub offset: Offset,
    pub bytes_max: u32,
    /// The leader epoch that the consumer believes in.
    pub epoch: Option<LeaderEpoch>,
    /// The lowest is served first.
    pub rank: u64,
    /// Whether the consumer can read from a follower (KIP-392).
    pub from_follower: bool,
}

pub struct Report {
    pub slot: u32,
    /// An error ends the cursor.
    pub marks: Result<Marks, PartitionError>,
    /// Its records, as a range of `Collected::pieces`.
    pub pieces: Range<usize>,
    pub bytes: usize,
    /// How much it had to give, up to its own limit.
    pub available_bytes: usize,
}

/// Both the question and the answer, so that its lists are used again.
#[derive(Default)]
pub struct Collected {
    pub(super) unwatch: Vec<PartitionKey>,
    pub(super) watch: Vec<Cursor>,
    pub reports: Vec<Report>,
    pub pieces: Vec<Bytes>,
    /// Partitions were left out for lack of room.
    pub has_more: bool,
    /// The pieces should be copied, since slow sockets hold much of the cache.
    pub is_pinned: bool,
}

struct ColdRead {
    report: usize,
    cursor: Cursor,
    limit: Limit,
}

impl Shard {
    /// A partition that is reported with records is not looked at again until it is watched anew or has more news.
    pub(super) async fn collect(
        &self,
        id: ReaderId,
        bytes_max: usize,
        arm: bool,
        mut out: Box<Collected>,
    ) -> Box<Collected> {
        self.unwatch(id, out.unwatch.drain(..));
        self.watch(id, out.watch.drain(..));
        let cold = self.collect_cached(id, bytes_max, &mut out);
        if arm {
            self.arm(id, 1);
        }
        if !cold.is_empty() {
            Box::pin(self.collect_cold(id, cold, &mut out)).await;
        }
        out.is_pinned = self.stores.iter().any(|owned| owned.store.is_pinned());
        out
    }

    fn collect_cached(&self, id: ReaderId, bytes_max: usize, out: &mut Collected) -> Vec<ColdRead> {
        let (mut readers, mut partitions) = (self.readers.borrow_mut(), self.partitions.borrow_mut());
        let reader = readers.get_mut(&id).expect("made by `watch`");
        (reader.fresh_bytes, reader.wanted_bytes) = (0, None);
        let failed = |(slot, error)| Report { slot, marks: Err(error), pieces: 0..0, bytes: 0, available_bytes: 0 };
        out.reports.extend(std::mem::take(&mut reader.failed).into_values().map(failed));
        let (mut cold, mut passed_over, mut taken) = (Vec::new(), Vec::new(), 0);
        reader.ready.sort_unstable_by_key(|(rank, _)| *rank);
        reader.ready.dedup();
        for (rank, key) in reader.ready.drain(..) {
            let Some(partition) = partitions.get_mut(&key) else { continue };
            let is_current =
                |at: &usize| partition.watchers[*at].is_ready && partition.watchers[*at].cursor.rank == rank;
            let Some(at) = partition.watcher(id).ok().filter(is_current) else { continue };
            let cursor = partition.watchers[at].cursor;
            // A consumer whose offset is being deleted waits until that is committed, since it may not happen after all.
            let log = partition.replica.log();
            let in_range = (partition.replica.committed().start..=log.end).contains(&cursor.offset);
            let marks = partition.marks_for(cursor.epoch, cursor.from_follower);
            let marks = marks.and_then(|marks| if in_range { Ok(marks) } else { Err(partition.out_of_range()) });
            let (start, mut bytes, mut available_bytes) = (out.pieces.len(), 0, 0);
            partition.watchers[at].is_ready = false;
            match (marks, partition.stored) {
                (Err(_), _) => drop(partition.watchers.remove(at)),
                (Ok(marks), Some((store, replica))) if (log.start..marks.high_watermark).contains(&cursor.offset) => {
                    let room = bytes_max.saturating_sub(taken);
                    let limit = Limit { bytes: room.min(cursor.bytes_max as usize), at_least_one: taken == 0 };
                    let has_room = taken == 0 || (room >= ROOM_BYTES_MIN && cold.len() < COLD_READS_MAX);
                    let offsets = cursor.offset..marks.high_watermark;
                    match has_room
                        .then(|| self.stores[store].store.read_cached(replica, offsets, limit, &mut out.pieces))
                    {
                        Some(Cached::Hit { bytes: read @ 1.., is_all }) => {
                            (bytes, taken) = (read, taken + read);
                            available_bytes = if is_all { read } else { read.max(cursor.bytes_max as usize) };
                        }
                        Some(Cached::Miss { about_bytes }) => {
                            taken += about_bytes.max(1);
                            cold.push(ColdRead { report: out.reports.len(), cursor, limit });
                        }
                        Some(Cached::Hit { .. } | Cached::Unwritten) | None => {
                            partition.watchers[at].is_ready = true;
                            passed_over.push((rank, key));
                        }
                    }
                }
                (Ok(_), _) => {}
            }
            out.reports.push(Report {
                slot: cursor.slot,
                marks,
                pieces: start..out.pieces.len(),
                bytes,
                available_bytes,
            });
        }
        out.has_more = !passed_over.is_empty();
        reader.ready.extend(passed_over);
        cold
    }

    async fn collect_cold(&self, id: ReaderId, cold: Vec<ColdRead>, out: &mut Collected) {
        let reads = cold
            .iter()
            .map(|read| self.read_within(read.cursor.key, read.cursor.offset, read.limit, read.cursor.from_follower));
        for (read, batches) in cold.iter().zip(join_all(reads).await) {
            let report = &mut out.reports[read.report];
            match batches {
                // Its first batch is over the limit. Next time it comes early enough to be exempt.
                Ok(batches) if batches.is_empty() => {
                    out.has_more = true;
                    if self.readers.borrow().contains_key(&id) {
                        self.watch(id, [read.cursor].into_iter());
                    }
                }
                Ok(mut batches) => {
                    report.bytes = batches.iter().map(Bytes::len).sum();
                    report.available_bytes = report.bytes.max(read.cursor.bytes_max as usize);
                    report.pieces = out.pieces.len()..out.pieces.len() + batches.len();
                    out.pieces.append(&mut batches);
                }
                Err(error) => {
                    report.marks = Err(error);
                    self.unwatch(id, [read.cursor.key]);
                }
            }
        }
    }
}
