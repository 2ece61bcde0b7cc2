//! The check that every record arrives once and in order. Does no I/O.
//!
//! Producers enter each batch before they send it, and consumers tick off what they read. A *stream* is what one
//! producer sends to one partition, and its batches are numbered from zero. A *reader* is a set of consumers that
//! between them read every partition.
//! - A batch is remembered until it is acknowledged and every reader is past it.
//! - A batch that a reader skips is lost, unless it turns up later: then it was reordered.

use crate::types::Offset;
use serde::Serialize;
use std::{
    collections::{BTreeSet, VecDeque},
    time::Duration,
};

/// Producers pause while this many batches are remembered.
const BACKLOG_MAX: usize = 2_000_000;
/// Skipped batches beyond these stay lost, and count as repeats as well if they turn up.
const SKIPPED_MAX: usize = 1_000_000;
const EXAMPLES_MAX: usize = 5;
/// Kafka's sequence numbers wrap from `i32::MAX` to zero.
const SEQUENCES: u64 = 1 << 31;

pub struct Ledger {
    partitions: usize,
    readers: usize,
    batch_records: u64,
    streams: Vec<Stream>,
    /// By stream and then by reader: the number of the batch that should come next.
    cursors: Vec<u64>,
    /// As (cursor, batch number).
    skipped: BTreeSet<(usize, u64)>,
    backlog: usize,
    faults: Faults,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StreamId {
    pub producer: usize,
    pub partition: usize,
}

#[derive(Default)]
struct Stream {
    /// The number of the first of `batches`.
    first: u64,
    batches: VecDeque<Entry>,
}

struct Entry {
    sent: Sent,
    /// Where the acknowledgement or the first reader, whichever came first, placed the batch.
    offset: Option<Offset>,
    acknowledged: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sent {
    /// When the batch was scheduled, from the start of the run.
    pub due: Duration,
    pub crc: u32,
}

/// What went wrong, in records.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Faults {
    pub lost: u64,
    pub repeated: u64,
    pub reordered: u64,
    /// Read at another offset than the one acknowledged, or than another reader saw.
    pub misplaced: u64,
    /// Read with a bad checksum or with other contents than were sent.
    pub corrupt: u64,
    /// Read, but not sent by this run.
    pub foreign: u64,
    /// The first few faults, in words.
    pub examples: Vec<String>,
}

impl Ledger {
    pub fn new(producers: usize, partitions: usize, readers: usize, batch_records: usize) -> Self {
        Self {
            partitions,
            readers,
            batch_records: batch_records as u64,
            streams: (0..producers * partitions).map(|_| Stream::default()).collect(),
            cursors: vec![0; producers * partitions * readers],
            skipped: BTreeSet::new(),
            backlog: 0,
            faults: Faults::default(),
        }
    }

    pub fn is_full(&self) -> bool {
        self.backlog >= BACKLOG_MAX
    }

    /// How many batches still await their acknowledgement or a reader.
    pub fn backlog(&self) -> usize {
        self.backlog
    }

    /// The number that the stream's next batch gets.
    pub fn next_number(&self, id: StreamId) -> u64 {
        let stream = &self.streams[self.index(id)];
        stream.first + stream.batches.len() as u64
    }

    /// The sequence number of a batch's first record.
    pub fn sequence(&self, number: u64) -> i32 {
        (number * self.batch_records % SEQUENCES) as i32
    }

    pub fn send(&mut self, id: StreamId, sent: Sent) {
        let index = self.index(id);
        self.streams[index].batches.push_back(Entry { sent, offset: None, acknowledged: false });
        self.backlog += 1;
    }

    pub fn acknowledge(&mut self, id: StreamId, number: u64, offset: Option<Offset>) {
        self.entry(id, number).expect("a batch is remembered until it is acknowledged").acknowledged = true;
        if let Some(offset) = offset {
            self.place(id, number, offset);
        }
        self.forget(id);
    }

    /// Ticks off a batch. If it is new to the reader, gives its number and what was sent, to compare and to time.
    pub fn read(&mut self, reader: usize, id: StreamId, sequence: i32, offset: Offset) -> Option<(u64, Sent)> {
        let cursor = self.index(id) * self.readers + reader;
        let expected = self.cursors[cursor];
        let Some(number) = self.number_near(expected, sequence).filter(|&number| number < self.next_number(id)) else {
            self.foreign(id.partition, offset, self.batch_records);
            return None;
        };
        if number < expected {
            if self.skipped.remove(&(cursor, number)) {
                self.faults.lost -= self.batch_records;
                self.faults.reordered += self.batch_records;
                self.note(id, number, format_args!("arrived late, at offset {offset}"));
            } else {
                self.faults.repeated += self.batch_records;
                self.note(id, number, format_args!("arrived again, at offset {offset}"));
            }
            return None;
        }
        if number > expected {
            self.faults.lost += (number - expected) * self.batch_records;
            let room = SKIPPED_MAX - self.skipped.len();
            self.skipped.extend((expected..number).take(room).map(|number| (cursor, number)));
            self.note(id, expected, format_args!("was due at offset {offset}, which holds batch {number}"));
        }
        self.cursors[cursor] = number + 1;
        let sent = self.entry(id, number).expect("a batch is remembered until every reader is past it").sent;
        self.place(id, number, offset);
        self.forget(id);
        Some((number, sent))
    }

    pub fn corrupt(&mut self, id: StreamId, number: u64, offset: Offset) {
        self.faults.corrupt += self.batch_records;
        self.note(id, number, format_args!("arrived changed, at offset {offset}"));
    }

    pub fn foreign(&mut self, partition: usize, offset: Offset, records: u64) {
        self.faults.foreign += records;
        self.faults.note(format_args!("partition {partition}: this run did not send the batch at offset {offset}"));
    }

    /// Counts whatever a reader has yet to see as lost. For when the readers have been given time enough.
    pub fn give_up(&mut self) {
        for cursor in 0..self.cursors.len() {
            let index = cursor / self.readers;
            let id = StreamId { producer: index / self.partitions, partition: index % self.partitions };
            let (expected, end) = (self.cursors[cursor], self.next_number(id));
            if expected < end {
                self.faults.lost += (end - expected) * self.batch_records;
                self.note(id, expected, format_args!("never arrived"));
                self.cursors[cursor] = end;
                self.forget(id);
            }
        }
    }

    pub fn faults(&self) -> &Faults {
        &self.faults
    }

    fn index(&self, id: StreamId) -> usize {
        id.producer * self.partitions + id.partition
    }

    fn entry(&mut self, id: StreamId, number: u64) -> Option<&mut Entry> {
        let index = self.index(id);
        let stream = &mut self.streams[index];
        stream.batches.get_mut(number.checked_sub(stream.first)? as usize)
    }

    /// Of the batches that start at this sequence number, one per wrap, the one nearest to `expected`.
    fn number_near(&self, expected: u64, sequence: i32) -> Option<u64> {
        let record = expected * self.batch_records;
        let ahead = u64::try_from(sequence).ok()?.wrapping_sub(record) % SEQUENCES;
        let record = if ahead < SEQUENCES / 2 { record + ahead } else { (record + ahead).checked_sub(SEQUENCES)? };
        record.is_multiple_of(self.batch_records).then_some(record / self.batch_records)
    }

    fn place(&mut self, id: StreamId, number: u64, offset: Offset) {
        let known = self.entry(id, number).map(|entry| *entry.offset.get_or_insert(offset));
        if let Some(known) = known.filter(|&known| known != offset) {
            self.faults.misplaced += self.batch_records;
            self.note(id, number, format_args!("was given both offset {known} and offset {offset}"));
        }
    }

    fn forget(&mut self, id: StreamId) {
        let index = self.index(id);
        let read = self.cursors[index * self.readers..][..self.readers].iter().copied().min().unwrap_or(u64::MAX);
        let stream = &mut self.streams[index];
        while stream.first < read && stream.batches.pop_front_if(|entry| entry.acknowledged).is_some() {
            stream.first += 1;
            self.backlog -= 1;
        }
    }

    fn note(&mut self, id: StreamId, number: u64, what: std::fmt::Arguments<'_>) {
        let StreamId { producer, partition } = id;
        self.faults.note(format_args!("partition {partition}: batch {number} of producer {producer} {what}"));
    }
}

impl Faults {
    pub fn is_empty(&self) -> bool {
        self.counts().iter().all(|&(_, count)| count == 0)
    }

    pub fn counts(&self) -> [(&'static str, u64); 6] {
        [
            ("lost", self.lost),
            ("repeated", self.repeated),
            ("reordered", self.reordered),
            ("misplaced", self.misplaced),
            ("corrupt", self.corrupt),
            ("foreign", self.foreign),
        ]
    }

    fn note(&mut self, example: std::fmt::Arguments<'_>) {
        if self.examples.len() < EXAMPLES_MAX {
            self.examples.push(example.to_string());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ID: StreamId = StreamId { producer: 1, partition: 2 };
    const SENT: Sent = Sent { due: Duration::ZERO, crc: 7 };

    /// Sends four batches of ten records, and has each reader see the given ones.
    fn check(readers: &[&[u64]]) -> Faults {
        let mut ledger = Ledger::new(2, 3, readers.len(), 10);
        for number in 0..4 {
            ledger.send(ID, SENT);
            ledger.acknowledge(ID, number, Some(Offset(number as i64 * 10)));
        }
        for (reader, numbers) in readers.iter().enumerate() {
            for &number in *numbers {
                ledger.read(reader, ID, ledger.sequence(number), Offset(number as i64 * 10));
            }
        }
        ledger.give_up();
        assert_eq!(ledger.backlog(), 0);
        assert_eq!(ledger.faults().is_empty(), ledger.faults().examples.is_empty());
        Faults { examples: Vec::new(), ..ledger.faults().clone() }
    }

    #[test]
    fn once_and_in_order_passes() {
        assert!(check(&[&[0, 1, 2, 3], &[0, 1, 2, 3]]).is_empty());
        assert!(check(&[]).is_empty());
    }

    #[test]
    fn loss_fails_wherever_it_is() {
        for seen in [[1, 2, 3], [0, 2, 3], [0, 1, 2]] {
            assert_eq!(check(&[&seen]), Faults { lost: 10, ..Faults::default() });
        }
        assert_eq!(check(&[&[0, 1, 2, 3], &[]]), Faults { lost: 40, ..Faults::default() });
    }

    #[test]
    fn a_repeat_fails_and_does_not_make_up_for_a_loss() {
        assert_eq!(check(&[&[0, 1, 1, 2, 3, 0]]), Faults { repeated: 20, ..Faults::default() });
        assert_eq!(check(&[&[0, 1, 1, 3]]), Faults { repeated: 10, lost: 10, ..Faults::default() });
    }

    #[test]
    fn a_swap_fails() {
        assert_eq!(check(&[&[0, 2, 1, 3]]), Faults { reordered: 10, ..Faults::default() });
    }

    #[test]
    fn a_batch_that_was_never_sent_fails() {
        assert_eq!(check(&[&[0, 1, 2, 3, 4]]), Faults { foreign: 10, ..Faults::default() });
        let mut ledger = Ledger::new(2, 3, 1, 10);
        ledger.send(ID, SENT);
        for sequence in [-1, 5, i32::MAX] {
            assert_eq!(ledger.read(0, ID, sequence, Offset(0)), None);
        }
        assert_eq!(ledger.faults().foreign, 30);
    }

    #[test]
    fn an_acknowledgement_may_trail_the_read_but_must_agree_with_it() {
        let mut ledger = Ledger::new(2, 3, 1, 10);
        ledger.send(ID, SENT);
        assert_eq!(ledger.read(0, ID, 0, Offset(50)), Some((0, SENT)));
        assert_eq!(ledger.backlog(), 1);
        ledger.acknowledge(ID, 0, Some(Offset(60)));
        assert_eq!((ledger.backlog(), ledger.faults().misplaced), (0, 10));
    }

    #[test]
    fn sequence_numbers_wrap() {
        let mut ledger = Ledger::new(2, 3, 1, 300_000_001);
        for number in 0..20 {
            ledger.send(ID, SENT);
            assert_eq!(ledger.read(0, ID, ledger.sequence(number), Offset(0)), Some((number, SENT)));
        }
        assert!(ledger.faults().is_empty());
    }
}
