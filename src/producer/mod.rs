//! Idempotence for one partition: which batch of a producer comes next, and which are repeats. Lives with the replica;
//! does no I/O and reads no clock.
//! - The state follows from the batches recorded, so the leader, a follower and recovery all arrive at the same one.
//! - A producer's last five batches are remembered, which is as many as a client keeps in flight.
//! - So those five are also all that a truncation has to undo: what came before them was acknowledged.
//! - An unknown producer may start at any sequence: its state may have expired, and librdkafka cannot recover from an
//!   error there.

#[cfg(test)]
mod tests;

use crate::{
    batch::Header,
    types::{Offset, ProducerEpoch, ProducerId},
};

const REMEMBERED: usize = 5;
/// The place of a batch that was refused.
const NOWHERE: Offset = Offset(-1);

#[derive(Clone, Debug, Default, PartialEq, Eq, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub struct Producers {
    /// Sorted. They are handed out in rising order, so new ones go at the end. They lie apart from their entries
    /// because over many partitions, each step of a search through those would miss the CPU's cache.
    ids: Vec<ProducerId>,
    entries: Vec<Entry>,
    /// No producer from this id on has been forgotten.
    forgotten_below: ProducerId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Append,
    /// The log holds this batch already, at `base_offset..end`, with `timestamp` as its maximum.
    Duplicate {
        base_offset: Offset,
        end: Offset,
        timestamp: i64,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SequenceError {
    /// OUT_OF_ORDER_SEQUENCE_NUMBER.
    #[error("the batch starts at sequence {found}, but the producer's next is {expected}")]
    OutOfOrder { expected: i32, found: i32 },
    /// INVALID_PRODUCER_EPOCH.
    #[error("the batch has producer epoch {found}, but the producer has reached {current}")]
    StaleEpoch { current: ProducerEpoch, found: ProducerEpoch },
}

#[derive(Clone, Debug, PartialEq, Eq, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
struct Entry {
    epoch: ProducerEpoch,
    /// By the broker's clock, since a record's own time may be anything.
    appended_ms: i64,
    /// Batches of this epoch, newest first. While there are fewer, the oldest is repeated.
    recent: [Appended; REMEMBERED],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
struct Appended {
    base_sequence: i32,
    offset_count: u32,
    base_offset: Offset,
    timestamp: i64,
}

impl Appended {
    /// Sequences wrap from 2^31 - 1 to 0.
    fn next_sequence(&self) -> i32 {
        self.base_sequence.wrapping_add_unsigned(self.offset_count) & i32::MAX
    }

    fn is_refused(&self) -> bool {
        self.base_offset == NOWHERE
    }
}

impl Producers {
    /// Decides what to do with a client's batch. Changes nothing.
    #[inline]
    pub fn check(&self, header: &Header) -> Result<Verdict, SequenceError> {
        let Some(producer) = header.producer else { return Ok(Verdict::Append) };
        let Ok(index) = self.find(producer.id) else { return Ok(Verdict::Append) };
        let entry = &self.entries[index];
        if producer.epoch < entry.epoch {
            return Err(SequenceError::StaleEpoch { current: entry.epoch, found: producer.epoch });
        }
        let same_epoch = producer.epoch == entry.epoch;
        let expected = if same_epoch { entry.recent[0].next_sequence() } else { 0 };
        let found = producer.base_sequence;
        // The refused batch may not have been the producer's first: an earlier one may have gone to another leader.
        if found == expected || (found < expected && entry.recent[0].is_refused()) {
            return Ok(Verdict::Append);
        }
        let is_repeated = |batch: &&Appended| (batch.base_sequence, batch.offset_count) == (found, header.offset_count);
        match entry.recent.iter().find(is_repeated) {
            Some(&Appended { base_offset, offset_count, timestamp, .. }) if same_epoch => {
                Ok(Verdict::Duplicate { base_offset, end: base_offset + offset_count, timestamp })
            }
            _ => Err(SequenceError::OutOfOrder { expected, found }),
        }
    }

    /// Whether a batch that may be appended comes from a producer whose first batch has never been here.
    #[inline]
    pub fn lacks_first_batch(&self, header: &Header) -> bool {
        let later =
            header.producer.filter(|producer| producer.base_sequence != 0 && producer.id >= self.forgotten_below);
        later.is_some_and(|producer| {
            self.find(producer.id).map_or(true, |index| self.entries[index].recent[0].is_refused())
        })
    }

    /// Notes a batch that has its place in the log. Batches must be recorded in the log's order.
    #[inline]
    pub fn record(&mut self, header: &Header, now_ms: i64) {
        let Some(producer) = header.producer else { return };
        let batch = Appended {
            base_sequence: producer.base_sequence,
            offset_count: header.offset_count,
            base_offset: header.base_offset,
            timestamp: header.max_timestamp,
        };
        let first = || Entry { epoch: producer.epoch, appended_ms: now_ms, recent: [batch; REMEMBERED] };
        match self.find(producer.id) {
            Ok(index) if self.entries[index].epoch == producer.epoch => {
                let entry = &mut self.entries[index];
                entry.recent.copy_within(..REMEMBERED - 1, 1);
                entry.recent[0] = batch;
                entry.appended_ms = now_ms;
            }
            Ok(index) => self.entries[index] = first(),
            Err(index) => {
                if self.entries.is_empty() {
                    self.ids.reserve_exact(1);
                    self.entries.reserve_exact(1);
                }
                self.ids.insert(index, producer.id);
                self.entries.insert(index, first());
            }
        }
    }

    /// Notes that a batch was refused for now. If its producer is new, those that it has already sent after this one
    /// would otherwise be accepted ahead of the retry.
    pub fn await_retry(&mut self, header: &Header, now_ms: i64) {
        if header.producer.is_some_and(|producer| self.find(producer.id).is_err()) {
            self.record(&Header { base_offset: NOWHERE, offset_count: 0, ..*header }, now_ms);
        }
    }

    /// Forgets the batches that reach past `end`. A producer that has no other is left expecting the first of them.
    pub fn truncate(&mut self, end: Offset) {
        for Entry { recent, .. } in &mut self.entries {
            let is_cut = |batch: &Appended| batch.base_offset + batch.offset_count > end;
            let cut = recent.iter().take_while(|batch| is_cut(batch)).count();
            let oldest = recent[REMEMBERED - 1];
            let oldest =
                if cut < REMEMBERED { oldest } else { Appended { offset_count: 0, base_offset: end, ..oldest } };
            recent.copy_within(cut.., 0);
            recent[REMEMBERED - cut..].fill(oldest);
        }
    }

    /// Whether this is one of the stored batches that its producer is remembered by.
    pub fn remembers(&self, header: &Header) -> bool {
        let index = header.producer.and_then(|producer| self.find(producer.id).ok());
        index.is_some_and(|index| self.entries[index].recent.iter().any(|it| it.base_offset == header.base_offset))
    }

    /// Forgets the producers whose last batch was appended before `before_ms`.
    pub fn expire(&mut self, before_ms: i64) {
        if let Some(last) = self.entries.iter().rposition(|entry| entry.appended_ms < before_ms) {
            self.forgotten_below = self.forgotten_below.max(ProducerId(self.ids[last].0.saturating_add(1)));
        }
        let mut kept = self.entries.iter().map(|entry| entry.appended_ms >= before_ms);
        self.ids.retain(|_| kept.next() == Some(true));
        self.entries.retain(|entry| entry.appended_ms >= before_ms);
        self.ids.shrink_to(2 * self.ids.len());
        self.entries.shrink_to(2 * self.entries.len());
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    #[inline]
    fn find(&self, id: ProducerId) -> Result<usize, usize> {
        self.ids.binary_search(&id)
    }
}
