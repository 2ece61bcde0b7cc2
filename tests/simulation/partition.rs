//! The history of one partition. Every batch is unique, and is compared byte for byte.
//! - No loss: the log start rises only as far as DeleteRecords and retention allow, and reads leave no gap.
//! - One value per offset, and one offset per value: all acknowledgements and reads agree.
//! - Nothing invented: a batch that is read was sent to this partition, and not refused.
//! - Order: a batch lands above all that was known when it was first sent, and in its stream's order.
//! - Marks never fall below what any client had been told when the request was sent.

use crate::{
    history::{LOSS, Retention},
    truth::AsOf,
};
use bytes::Bytes;
use penstock::{
    batch::{self, Header},
    runtime::{self, Instant},
    types::PartitionKey,
};
use std::collections::BTreeMap;

/// The broker sets the base offset and leader epoch, which come before this.
const OWN_BYTES: usize = 16;

pub struct Partition {
    pub key: PartitionKey,
    pub log_start: Mark,
    pub high_watermark: Mark,
    /// The furthest that DeleteRecords was asked to go.
    pub deletable_before: i64,
    /// It may have lost records, so only what is read of it is still checked, for invention.
    pub is_forfeited: bool,
    retention: Retention,
    sent: Vec<Sent>,
    by_content: BTreeMap<Bytes, usize>,
    by_offset: BTreeMap<i64, usize>,
}

struct Sent {
    header: Header,
    /// An idempotent producer, or one connection of a plain one.
    stream: u64,
    offset_min: i64,
    offset: Option<i64>,
    leader_epoch: Option<i32>,
    is_refused: bool,
}

/// The highest value that clients knew of, over time.
#[derive(Default)]
pub struct Mark(Vec<(Instant, i64)>);

impl Mark {
    pub fn known(&self) -> i64 {
        self.0.last().map_or(0, |(_, value)| *value)
    }

    fn known_before(&self, time: AsOf) -> i64 {
        self.0.iter().rfind(|(since, _)| Some(*since) < time).map_or(0, |(_, value)| *value)
    }

    fn raise(&mut self, value: i64) {
        if value > self.known() {
            self.0.push((runtime::now(), value));
        }
    }
}

impl Partition {
    pub fn new(key: PartitionKey, retention: Retention) -> Self {
        let (log_start, high_watermark, sent, by_content, by_offset) = Default::default();
        Self {
            key,
            log_start,
            high_watermark,
            deletable_before: 0,
            is_forfeited: false,
            retention,
            sent,
            by_content,
            by_offset,
        }
    }

    /// Notes a batch before its first send, and returns its number.
    pub fn sending(&mut self, batch: &Bytes, stream: u64) -> usize {
        let (header, offset_min) = (Header::parse(batch).unwrap(), self.high_watermark.known());
        assert!(self.by_content.insert(batch.slice(OWN_BYTES..), self.sent.len()).is_none());
        self.sent.push(Sent { header, stream, offset_min, offset: None, leader_epoch: None, is_refused: false });
        self.sent.len() - 1
    }

    /// The only send of a batch got an error which promises that nothing was appended.
    pub fn refused(&mut self, number: usize) {
        assert!(self.sent[number].offset.is_none(), "invention: batch {number} of {} was read, yet refused", self.key);
        self.sent[number].is_refused = true;
    }

    /// An acknowledgement or a read says where a batch is.
    pub fn placed(&mut self, number: usize, offset: i64) {
        if self.is_forfeited {
            return;
        }
        let (key, sent) = (self.key, &self.sent[number]);
        if let Some(known) = sent.offset {
            return assert_eq!(known, offset, "repeat: batch {number} of {key} is at two offsets");
        }
        let end = offset + i64::from(sent.header.offset_count);
        if let Some((_, &other)) = self.by_offset.range(..end).next_back() {
            assert!(self.end_of(other) <= offset, "{LOSS}: batch {number} took offset {offset} of {key} from {other}");
        }
        assert!(offset >= sent.offset_min, "order: {key} had reached {}, yet gave out {offset}", sent.offset_min);
        for (other, neighbour) in self.sent.iter().enumerate().filter(|(_, other)| other.stream == sent.stream) {
            let in_order = neighbour.offset.is_none_or(|theirs| (theirs < offset) == (other < number));
            assert!(in_order, "order: batches {other} and {number} of {key} changed places");
        }
        self.sent[number].offset = Some(offset);
        self.by_offset.insert(offset, number);
        self.high_watermark.raise(end);
    }

    /// Checks the answer to a fetch from `position`, and returns where to read next.
    pub fn read(&mut self, mut position: i64, mut records: &[u8], high_watermark: i64) -> i64 {
        let (key, first) = (self.key, position);
        // As in Kafka, the last batch may be cut short.
        while records.len() >= batch::HEADER_BYTES {
            let header = Header::parse(records).unwrap_or_else(|| panic!("invention: no batch at {position} of {key}"));
            let Some((bytes, rest)) = records.split_at_checked(header.size) else { break };
            let (base, end) = (header.base_offset.0, header.end().0);
            let number = self.by_content.get(&bytes[OWN_BYTES..]).copied();
            let number = number.unwrap_or_else(|| panic!("invention: nobody sent the batch at {base} of {key}"));
            assert!(!self.sent[number].is_refused, "invention: the batch at {base} of {key} had been refused");
            assert!(base <= position, "{LOSS}: a read of {key} skipped from {position} to {base}");
            assert!(base == position || position == first && position < end, "order: {key} went back to {base}");
            assert!(end <= high_watermark, "marks: {key} served up to {end}, above its watermark {high_watermark}");
            self.placed(number, base);
            let epoch = *self.sent[number].leader_epoch.get_or_insert(header.leader_epoch.0);
            assert!(
                epoch == header.leader_epoch.0 || self.is_forfeited,
                "invention: the epoch at {base} of {key} changed"
            );
            (position, records) = (end, rest);
        }
        position
    }

    pub fn told_high_watermark(&mut self, value: i64, asked: AsOf) {
        let known = self.high_watermark.known_before(asked.filter(|_| !self.is_forfeited));
        assert!(value >= known, "{LOSS}: the high watermark of {} fell from {known} to {value}", self.key);
        let most: i64 = self.sent.iter().map(|sent| i64::from(sent.header.offset_count)).sum();
        assert!(
            value <= most || self.is_forfeited,
            "invention: {} ends at {value}, but was sent {most} records",
            self.key
        );
        self.high_watermark.raise(value);
    }

    /// `clock_ms` is the latest that a broker's wall clock has ever shown.
    pub fn told_log_start(&mut self, value: i64, asked: AsOf, clock_ms: i64) {
        let known = self.log_start.known_before(asked.filter(|_| !self.is_forfeited));
        assert!(value >= known, "marks: the log start of {} fell from {known} to {value}", self.key);
        self.told_gone_before(value, clock_ms);
    }

    pub fn told_gone_before(&mut self, start: i64, clock_ms: i64) {
        let allowed = self.log_start.known().max(self.deletable_before);
        if start > allowed && !self.is_forfeited {
            let (key, retention) = (self.key, self.retention);
            let may_go = |(&offset, &number): (&i64, &usize)| {
                let later = self.sent.iter().filter(|sent| sent.offset.is_none_or(|theirs| theirs > offset));
                retention.ms.is_some_and(|ms| self.sent[number].header.max_timestamp + ms <= clock_ms)
                    || retention
                        .bytes
                        .is_some_and(|bytes| later.map(|sent| sent.header.size as i64).sum::<i64>() >= bytes)
            };
            let entitled =
                retention.ms.or(retention.bytes).is_some() && self.by_offset.range(allowed..start).all(may_go);
            assert!(entitled, "{LOSS}: {key} has dropped what is before {start}, under {retention:?}");
        }
        self.log_start.raise(start);
    }

    fn end_of(&self, number: usize) -> i64 {
        self.sent[number].offset.expect("it is placed") + i64::from(self.sent[number].header.offset_count)
    }
}
