//! The store's memory: the log's end, each replica's index, and the extents. Does no I/O.

use super::{
    extents::{Lease, Leases},
    format::{self, Described, ENTRY_BYTES, Entry, EntryNumber, Extent, ExtentId, LIST_BYTES, LOCATED_BYTES},
    format::{Located, Payload, ReplicaId},
    index::{RUN_BATCHES_MAX, ReplicaIndex, Run},
    log::Log,
    spares::Spares,
};
use crate::{
    batch::{Batch, Header, crc32c},
    runtime,
    types::{LeaderEpoch, Offset, PartitionKey},
};
use rustc_hash::FxHashMap;
use std::collections::VecDeque;

const RUN_OVERHEAD_BYTES: usize = ENTRY_BYTES + LIST_BYTES;

pub(super) struct State {
    pub log: Log,
    pub replicas: FxHashMap<ReplicaId, ReplicaIndex>,
    pub next_replica: ReplicaId,
    /// The extent that the log is writing.
    pub current: Lease,
    pub leases: Leases,
    pub spares: Spares,
    /// Of the cache, for the owner.
    pub lent_bytes: usize,
    /// The replicas that have had batches in the current extent.
    awaiting_seal: Vec<ReplicaId>,
    /// What listing their unlisted batches would take, at most.
    unlisted_bytes: usize,
    /// Log starts that take effect when their entries are durable.
    moves: VecDeque<(EntryNumber, ReplicaId, Offset)>,
    list: Vec<u8>,
}

impl State {
    pub fn new(
        log: Log,
        mut replicas: FxHashMap<ReplicaId, ReplicaIndex>,
        next_replica: ReplicaId,
        (current, leases): (Lease, Leases),
        spares: Spares,
    ) -> Self {
        let (mut awaiting_seal, mut unlisted_bytes) = (Vec::new(), 0);
        for (id, index) in replicas.iter_mut().filter(|(_, index)| !index.unlisted.is_empty()) {
            index.awaits_seal = true;
            awaiting_seal.push(*id);
            unlisted_bytes += RUN_OVERHEAD_BYTES + index.unlisted.len() * LOCATED_BYTES;
        }
        let (moves, list) = Default::default();
        Self {
            log,
            replicas,
            next_replica,
            current,
            leases,
            spares,
            lent_bytes: 0,
            awaiting_seal,
            unlisted_bytes,
            moves,
            list,
        }
    }

    pub fn create(&mut self, key: PartitionKey) -> ReplicaId {
        let replica = self.next_replica;
        self.next_replica.0 = replica.0.checked_add(1).expect("fewer than four billion replicas in a store's life");
        self.note(Entry::Create { replica, key });
        self.replicas.insert(replica, ReplicaIndex::new(key));
        replica
    }

    /// Appends an entry that has no payload.
    pub fn note(&mut self, entry: Entry) {
        self.make_room(0);
        self.log.push(0, |_| entry);
    }

    #[inline]
    pub fn append(&mut self, replica: ReplicaId, batch: &Batch, base_offset: Offset, epoch: LeaderEpoch) -> Header {
        self.make_room(batch.len());
        let mut stored = *batch.header();
        let offset = self.log.push(batch.len(), |chunk| {
            stored = batch.write_to(chunk, base_offset, epoch);
            Entry::Batch { replica, batch: Described::of(&stored) }
        });
        let index = self.replicas.get_mut(&replica).expect("a replica of this store");
        index.unlisted.push(Located { batch: Described::of(&stored), offset });
        self.unlisted_bytes += LOCATED_BYTES;
        if !std::mem::replace(&mut index.awaits_seal, true) {
            self.awaiting_seal.push(replica);
            self.unlisted_bytes += RUN_OVERHEAD_BYTES;
        }
        if index.unlisted.len() >= RUN_BATCHES_MAX {
            self.unlisted_bytes -= index.unlisted.len() * LOCATED_BYTES;
            self.write_run(replica, runtime::wall_clock_ms());
        }
        self.spares.note_use();
        stored
    }

    pub fn move_log_start(&mut self, replica: ReplicaId, start: Offset) {
        self.note(Entry::LogStart { replica, start });
        self.moves.push_back((self.log.end(), replica, start));
    }

    /// The entries below `end` are on the disk.
    pub fn synced(&mut self, end: EntryNumber) {
        self.log.synced(end);
        while let Some((_, replica, start)) = self.moves.pop_front_if(|(after, ..)| *after <= end) {
            if let Some(index) = self.replicas.get_mut(&replica) {
                index.trim(start);
            }
        }
    }

    #[inline]
    fn make_room(&mut self, payload_bytes: usize) {
        if !self.log.has_room(payload_bytes + 2 * ENTRY_BYTES + RUN_OVERHEAD_BYTES, self.unlisted_bytes) {
            self.seal();
        }
    }

    /// Lists the extent's batches by replica at its end, and moves to the next.
    pub fn seal(&mut self) {
        let now_ms = runtime::wall_clock_ms();
        self.awaiting_seal.sort_unstable();
        for replica in std::mem::take(&mut self.awaiting_seal) {
            self.write_run(replica, now_ms);
            if let Some(index) = self.replicas.get_mut(&replica) {
                (index.awaits_seal, index.unlisted) = (false, Vec::new());
            }
        }
        self.unlisted_bytes = 0;
        let (file, bytes) = self.spares.take();
        let next = Extent { id: ExtentId(self.current.id.0 + 1), file, bytes };
        self.log.seal(next);
        self.current = self.leases.lease(next);
        self.log.cache.set_aside(self.index_bytes() + self.lent_bytes);
    }

    /// The memory that the summaries take, each with its lease.
    pub fn index_bytes(&self) -> usize {
        self.leases.count() * size_of::<Run>() * 3 / 2
    }

    fn write_run(&mut self, replica: ReplicaId, written_ms: i64) {
        let Some(index) = self.replicas.get_mut(&replica).filter(|index| !index.unlisted.is_empty()) else { return };
        format::encode_list(&index.unlisted, &mut self.list);
        let payload = Payload { bytes: self.list.len() as u32, checksum: crc32c(&self.list) };
        let offset = self.log.push(self.list.len(), |chunk| {
            chunk.extend_from_slice(&self.list);
            Entry::Run { replica, payload, written_ms }
        });
        index.listed(&self.current, offset, payload, written_ms);
    }
}
