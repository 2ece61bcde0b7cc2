//! The owner's answer to a feed: the marks and records of the partitions that have news.

use super::{Marks, PartitionError, Shard, readers::ReaderId};
use crate::{
    store::{Cached, Limit, Want},
    types::{LeaderEpoch, Offset, PartitionKey},
};
use bytes::Bytes;
use futures_util::future::join_all;
use std::ops::Range;

/// The partitions that one read from a store's disk chooses among.
const COLD_READS_MAX: usize = 4096;
/// Looking at this many takes about 50 µs.
const SLICE_PARTITIONS: usize = 128;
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
    /// It had to read from a disk.
    pub is_cold: bool,
}

/// One collection's way through a reader's `ready`, to which news is appended meanwhile.
#[derive(Default)]
struct Pass {
    bytes_max: usize,
    taken: usize,
    left: Range<usize>,
    cold: Vec<ColdRead>,
}

/// What one store's disk is asked for.
#[derive(Default)]
struct ColdRead {
    store: usize,
    /// What its first partitions would have had. The store shares it out among all of them.
    bytes_max: usize,
    wants: Vec<Want>,
    /// For each want, with the index of its report.
    cursors: Vec<(usize, Cursor)>,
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
        let mut pass = Pass { bytes_max, ..Pass::default() };
        if out.is_cold {
            Box::pin(self.collect_in_slices(id, &mut pass, &mut out)).await;
        } else {
            self.watch(id, out.watch.drain(..));
            self.begin_pass(id, &mut pass, &mut out);
            self.collect_cached(id, &mut pass, usize::MAX, &mut out);
        }
        let cold = pass.cold;
        if arm {
            self.arm(id, 1);
        }
        out.is_cold = !cold.is_empty();
        if out.is_cold {
            Box::pin(self.collect_cold(id, cold, &mut out)).await;
        }
        out.is_pinned = self.stores.iter().any(|owned| owned.store.is_pinned());
        out
    }

    /// For a consumer that is reading a backlog, all of whose partitions have news each time.
    async fn collect_in_slices(&self, id: ReaderId, pass: &mut Pass, out: &mut Collected) {
        self.watch_in_slices(id, &out.watch).await;
        out.watch.clear();
        self.begin_pass(id, pass, out);
        while !self.collect_cached(id, pass, SLICE_PARTITIONS, out) {
            self.give_way().await;
        }
    }

    fn begin_pass(&self, id: ReaderId, pass: &mut Pass, out: &mut Collected) {
        let mut readers = self.readers.borrow_mut();
        let Some(reader) = readers.get_mut(&id) else { return };
        (reader.fresh_bytes, reader.wanted_bytes, out.has_more) = (0, None, false);
        let failed = |(slot, error)| Report { slot, marks: Err(error), pieces: 0..0, bytes: 0, available_bytes: 0 };
        out.reports.extend(std::mem::take(&mut reader.failed).into_values().map(failed));
        reader.ready.sort_unstable_by_key(|(rank, _)| *rank);
        reader.ready.dedup();
        pass.left = 0..reader.ready.len();
    }

    /// Looks at up to `count` more partitions. True if they were the last.
    fn collect_cached(&self, id: ReaderId, pass: &mut Pass, count: usize, out: &mut Collected) -> bool {
        let (mut readers, mut partitions) = (self.readers.borrow_mut(), self.partitions.borrow_mut());
        let Some(reader) = readers.get_mut(&id) else { return true };
        let Pass { bytes_max, taken, left, cold } = pass;
        for number in left.by_ref().take(count) {
            let (rank, key) = reader.ready[number];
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
                    let room = bytes_max.saturating_sub(*taken);
                    let limit = Limit { bytes: room.min(cursor.bytes_max as usize), at_least_one: *taken == 0 };
                    let (offsets, log) = (cursor.offset..marks.high_watermark, &self.stores[store].store);
                    let known = cold.iter().position(|read| read.store == store);
                    let found = if known.is_some_and(|at| cold[at].wants.len() == COLD_READS_MAX) {
                        None
                    } else if *taken == 0 || room >= ROOM_BYTES_MIN {
                        Some(log.read_cached(replica, offsets.clone(), limit, &mut out.pieces))
                    } else {
                        // Its batches may lie between those of the partitions before it.
                        known.filter(|_| log.is_cold(replica, cursor.offset)).map(|_| Cached::Miss { about_bytes: 0 })
                    };
                    match found {
                        Some(Cached::Hit { bytes: read @ 1.., is_all }) => {
                            (bytes, *taken) = (read, *taken + read);
                            available_bytes = if is_all { read } else { read.max(cursor.bytes_max as usize) };
                        }
                        Some(Cached::Miss { about_bytes }) => {
                            *taken += about_bytes.max(1);
                            cold.extend(known.is_none().then(|| ColdRead { store, ..ColdRead::default() }));
                            let (last, limit) = (cold.len() - 1, Limit { bytes: cursor.bytes_max as usize, ..limit });
                            let read = &mut cold[known.unwrap_or(last)];
                            read.bytes_max += about_bytes;
                            read.wants.push(Want { replica, offsets, limit });
                            read.cursors.push((out.reports.len(), cursor));
                        }
                        Some(Cached::Hit { .. } | Cached::Unwritten) | None => {
                            partition.watchers[at].is_ready = true;
                            reader.ready.push((rank, key));
                            out.has_more = true;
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
        let is_done = left.start == left.end;
        reader.ready.drain(..if is_done { left.end } else { 0 });
        is_done
    }

    async fn collect_cold(&self, id: ReaderId, cold: Vec<ColdRead>, out: &mut Collected) {
        let read = async |ColdRead { store, bytes_max, wants, .. }: &ColdRead| {
            let owned = &self.stores[*store];
            owned.while_online(owned.store.read_many(wants, *bytes_max)).await
        };
        let found = join_all(cold.iter().map(read)).await;
        self.give_way().await;
        let mut unserved = Vec::new();
        for (read, found) in cold.iter().zip(found) {
            let mut found = found.map(Vec::into_iter);
            for &(report, cursor) in &read.cursors {
                let report = &mut out.reports[report];
                let batches = found.as_mut().and_then(Iterator::next).ok_or(PartitionError::Offline);
                match batches.and_then(|batches| batches.map_err(|error| self.report(cursor.key, error))) {
                    // It keeps its rank, so it comes earlier next time. If its offset has gone, it hears so then.
                    Ok(batches) if batches.is_empty() => unserved.push(cursor),
                    Ok(mut batches) => {
                        report.bytes = batches.iter().map(Bytes::len).sum();
                        report.available_bytes = report.bytes.max(cursor.bytes_max as usize);
                        report.pieces = out.pieces.len()..out.pieces.len() + batches.len();
                        out.pieces.append(&mut batches);
                    }
                    Err(error) => {
                        report.marks = Err(error);
                        self.unwatch(id, [cursor.key]);
                    }
                }
            }
        }
        out.has_more |= !unserved.is_empty();
        self.watch_in_slices(id, &unserved).await;
    }

    async fn watch_in_slices(&self, id: ReaderId, cursors: &[Cursor]) {
        for cursors in cursors.chunks(SLICE_PARTITIONS) {
            if self.readers.borrow().contains_key(&id) {
                self.watch(id, cursors.iter().copied());
            }
            self.give_way().await;
        }
    }

    /// For the steps of serving a backlog. If commits here are so fast that those would delay them, it waits for a moment
    /// between two, and says so.
    pub async fn give_way(&self) -> bool {
        let Some(owned) = self.stores.iter().find(|owned| owned.store.has_fast_commits()) else { return false };
        owned.store.give_way().await;
        true
    }
}
