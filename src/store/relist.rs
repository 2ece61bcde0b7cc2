//! Rebuilds a run's damaged list from the rest of its extent. The result counts only if it has the checksum that the
//! run's summary records, so it is then the very list that was written.

use super::{
    Store,
    format::{self, Described, Entry, Extent, FRAME_HEADER_BYTES, FrameHeader, Located},
    format::{Payload, Position, ReplicaId},
    gate::Priority,
    gather::Piece,
    index::Run,
    scan,
};
use crate::{
    batch::{HEADER_BYTES, Header},
    runtime::{self, BLOCK, Instant},
};
use bytes::Bytes;
use futures_util::lock::Mutex;
use std::{
    cell::RefCell,
    collections::{BTreeMap, VecDeque},
    ops::Range,
    time::Duration,
};

const REMEMBERED_MAX: usize = 16;
/// A list that could not be rebuilt is tried again after this long, in case the disk has recovered.
const FAILURE_LIFE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Relisted {
    /// The last few, since each costs a walk through an extent and consumers retry at once. One walk runs at a time.
    outcomes: Mutex<VecDeque<(Position, Instant, Option<Bytes>)>>,
    /// The lists of the runs that an offline tool has made up in salvaging a store.
    pub salvaged: RefCell<BTreeMap<(ReplicaId, Position), Bytes>>,
}

impl Store {
    /// For a run whose list has failed its checksum. Notes the damage, so that the repairer rewrites the run.
    pub(super) async fn relist(&self, replica: ReplicaId, run: &Run) -> Option<Bytes> {
        self.note_damage(replica, run.summary.base_offset..run.summary.end);
        self.rebuild_list(replica, run).await
    }

    pub(super) async fn rebuild_list(&self, replica: ReplicaId, run: &Run) -> Option<Bytes> {
        let position = run.summary.position();
        if let Some(list) = self.relisted.salvaged.borrow().get(&(replica, position)) {
            return Some(list.clone());
        }
        let mut outcomes = self.relisted.outcomes.lock().await;
        outcomes.retain(|(_, at, list)| list.is_some() || at.elapsed() < FAILURE_LIFE);
        if let Some((.., list)) = outcomes.iter().find(|(known, ..)| *known == position) {
            return list.clone();
        }
        let mut reel = Reel { store: self, extent: *run.lease, end: run.summary.offset, start: 0, bytes: Vec::new() };
        let batches = match run.summary.extent.is_cleaners() {
            true => reel.back_to_back(run.summary.offset.saturating_sub(run.summary.batch_bytes)).await,
            false => reel.last_in_frames(replica, run.summary.batch_count()).await,
        };
        let mut list = Vec::new();
        format::encode_list(&batches, &mut list);
        let list = (Payload::of(&list) == run.summary.list).then(|| Bytes::from(list));
        if outcomes.len() == REMEMBERED_MAX {
            outcomes.pop_front();
        }
        outcomes.push_back((position, runtime::now(), list.clone()));
        list
    }
}

/// Reads forward through the part of an extent that lies before a list.
struct Reel<'a> {
    store: &'a Store,
    extent: Extent,
    /// Where the list is.
    end: u32,
    /// What was read last, and from where.
    start: u32,
    bytes: Vec<u8>,
}

impl Reel<'_> {
    /// The batches from `offset` to the list, by their own headers.
    async fn back_to_back(&mut self, mut offset: u32) -> Vec<Located> {
        let mut batches = Vec::new();
        while self.end.saturating_sub(offset) as usize >= HEADER_BYTES
            && let Some(header) = Header::parse(self.read(offset..offset + HEADER_BYTES as u32).await)
        {
            batches.push(Located { batch: Described::of(&header), offset });
            offset = offset.saturating_add(header.size as u32);
        }
        batches
    }

    /// The last `count` batches that the replica had when the list was written, by the frames' tables.
    async fn last_in_frames(&mut self, replica: ReplicaId, count: usize) -> Vec<Located> {
        let (salt, mut offset, mut batches) = (self.store.state.borrow().log.salt, 0, Vec::<Located>::new());
        while offset < self.end {
            let header = FrameHeader::parse(salt, self.read(offset..offset + FRAME_HEADER_BYTES as u32).await, offset);
            // A damaged frame may hold nothing of this replica. The salt keeps a payload from passing for the next.
            let Some(header) = header.filter(|header| header.extent == self.extent.id) else {
                offset += BLOCK as u32;
                continue;
            };
            let table = header.table_range();
            let table = self.read(offset + table.start as u32..offset + table.end as u32).await;
            for (entry, within) in scan::placed(&scan::decode_table(&header, table).unwrap_or_default()) {
                let at = offset + within.start as u32;
                match entry {
                    _ if offset + within.end as u32 > self.end => break,
                    Entry::Batch { replica: id, batch } if id == replica => batches.push(Located { batch, offset: at }),
                    Entry::Run { replica: id, .. } | Entry::Restart { replica: id, .. } if id == replica => {
                        batches.clear()
                    }
                    Entry::Truncate { replica: id, end } if id == replica => batches.retain(|at| at.batch.end() <= end),
                    _ => {}
                }
            }
            offset += header.frame_bytes() as u32;
        }
        // There are more if the entry of the run before was in a damaged frame.
        batches.split_off(batches.len().saturating_sub(count))
    }

    /// What the disk cannot read is zeros.
    async fn read(&mut self, range: Range<u32>) -> &[u8] {
        if range.start < self.start || range.end > self.start + self.bytes.len() as u32 {
            let ahead = range.start.saturating_add(self.store.gate_piece_bytes(Priority::Needed) as u32).min(self.end);
            for end in [range.end.max(ahead), range.end] {
                let piece = Piece { extent: self.extent, range: range.start..end };
                let gathered = self.store.gather(&[piece], Priority::Needed).await;
                (self.start, self.bytes) = (range.start, gathered.bytes);
                // A bad sector further on fails the whole read.
                if gathered.failure.is_none() {
                    break;
                }
            }
        }
        runtime::pace().await;
        &self.bytes[(range.start - self.start) as usize..][..range.len()]
    }
}
