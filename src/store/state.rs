//! The store's memory: the log's end, each replica's index, and the extents. Does no I/O.

use super::{
    extents::{Lease, Leases, Usage},
    format::{self, Described, ENTRY_BYTES, Entry, EntryNumber, Extent, ExtentId, LIST_BYTES, LOCATED_BYTES},
    format::{Located, Payload, ReplicaId},
    index::{RUN_BATCHES_MAX, ReplicaIndex, Run},
    log::Log,
    spares::Spares,
};
use crate::{
    batch::Header,
    runtime,
    types::{Offset, PartitionKey},
};
use rustc_hash::FxHashMap;
use std::{collections::VecDeque, ops::Range};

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
    /// A buffered batch has been appended since the committer last looked.
    pub has_buffered: bool,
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
            has_buffered: false,
            awaiting_seal,
            unlisted_bytes,
            moves,
            list,
        }
    }

    pub fn create(&mut self, key: PartitionKey, copy: u32) -> ReplicaId {
        let replica = self.next_replica;
        self.next_replica.0 = replica.0.checked_add(1).expect("fewer than four billion replicas in a store's life");
        self.note_for_sync(Entry::Create { replica, key, copy });
        self.replicas.insert(replica, ReplicaIndex::new(key, copy));
        replica
    }

    /// Appends an entry that has no payload.
    pub fn note(&mut self, entry: Entry) {
        self.make_room(0);
        self.log.push(0, |_| entry);
    }

    /// As `note`, for an entry that the owner may wait for.
    pub fn note_for_sync(&mut self, entry: Entry) {
        self.note(entry);
        self.log.wants_sync = true;
    }

    #[inline]
    pub fn append(&mut self, replica: ReplicaId, header: &Header, bytes: &[u8], buffered: bool) {
        self.make_room(header.size);
        let batch = Described::of(header);
        let offset = self.log.push(header.size, |chunk| {
            header.write_batch(bytes, chunk);
            Entry::Batch { replica, batch }
        });
        let index = self.replicas.get_mut(&replica).expect("a replica of this store");
        index.unlisted.push(Located { batch, offset });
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
        self.has_buffered |= buffered;
        self.log.wants_sync |= !buffered;
    }

    pub fn move_log_start(&mut self, replica: ReplicaId, start: Offset) {
        self.note_for_sync(Entry::LogStart { replica, start });
        self.moves.push_back((self.log.end(), replica, start));
    }

    pub fn truncate(&mut self, replica: ReplicaId, end: Offset) {
        self.note_for_sync(Entry::Truncate { replica, end });
        self.index_mut(replica).truncate(end);
        for (.., start) in self.moves.iter_mut().filter(|(_, moved, _)| *moved == replica) {
            *start = end.min(*start);
        }
    }

    pub fn restart(&mut self, replica: ReplicaId, start: Offset, owner_state: &[u8]) {
        self.make_room(owner_state.len());
        self.log.push(owner_state.len(), |chunk| {
            chunk.extend_from_slice(owner_state);
            Entry::Restart { replica, start, payload: Payload::of(owner_state) }
        });
        self.log.wants_sync = true;
        self.index_mut(replica).restart(start);
        self.moves.retain(|(_, moved, _)| *moved != replica);
    }

    pub fn note_committed(&mut self, replica: ReplicaId, committed: Range<Offset>) {
        let index = self.index_mut(replica);
        let end = committed.end.min(index.end());
        let start = committed.start.min(end);
        if std::mem::replace(&mut index.committed, start..end) != (start..end) {
            self.note(Entry::Committed { replica, start, end });
        }
    }

    fn index_mut(&mut self, replica: ReplicaId) -> &mut ReplicaIndex {
        self.replicas.get_mut(&replica).expect("a replica of this store")
    }

    /// The entries below `end` are synced.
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
        self.leases.runs() * size_of::<Run>() * 3 / 2
    }

    /// Of all extents but the one that the log is writing.
    pub fn sealed_usage(&self) -> Usage {
        self.leases.usage().without(self.current.usage())
    }

    pub fn has_unsealed_batches(&self) -> bool {
        !self.awaiting_seal.is_empty() || self.current.usage().live_bytes > 0
    }

    /// A replica's runs outside the extent that the log is writing.
    pub fn sealed_runs<'a>(&self, index: &'a ReplicaIndex) -> impl DoubleEndedIterator<Item = &'a Run> + use<'a> {
        index.runs.range(..index.runs.partition_point(|run| run.summary.extent < self.current.id))
    }

    fn write_run(&mut self, replica: ReplicaId, written_ms: i64) {
        let Some(index) = self.replicas.get_mut(&replica).filter(|index| !index.unlisted.is_empty()) else { return };
        format::encode_list(&index.unlisted, &mut self.list);
        let payload = Payload::of(&self.list);
        let offset = self.log.push(self.list.len(), |chunk| {
            chunk.extend_from_slice(&self.list);
            Entry::Run { replica, payload, written_ms }
        });
        index.listed(&self.current, offset, payload, written_ms);
    }
}
