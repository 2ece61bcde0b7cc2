//! The history of one partition. Every batch is unique, and is compared byte for byte.
//! - No loss: the log start rises only as far as DeleteRecords and retention allow, and reads leave no gap.
//! - One value per offset, and one offset per value: all acknowledgements and reads agree.
//! - Nothing invented: a batch that is read was sent to this partition, and not refused.
//! - Order: a batch lands above all that was known when it was first sent, and in its stream's order.
//! - Compaction: a record is as it was sent, and is missing only if it is old enough, and a tombstone or superseded.
//! - Marks never fall below what any client had been told when the request was sent.

use crate::{
    history::{LOSS, Retention},
    truth::AsOf,
};
use bytes::Bytes;
use penstock::{
    batch::{self, Header, Record},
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
    /// In a compacted topic each record has a header of its own, since its batch may be rewritten.
    by_tag: BTreeMap<Vec<u8>, usize>,
    by_offset: BTreeMap<i64, usize>,
}

struct Sent {
    header: Header,
    /// Only in a compacted topic.
    records: Vec<Keyed>,
    /// An idempotent producer, or one connection of a plain one.
    stream: u64,
    offset_min: i64,
    offset: Option<i64>,
    leader_epoch: Option<i32>,
    is_refused: bool,
}

#[derive(PartialEq)]
struct Keyed {
    tag: Vec<u8>,
    timestamp: i64,
    key: Vec<u8>,
    value_crc: Option<u32>,
}

impl Keyed {
    fn of(mut record: Record<'_>) -> Self {
        let (tag, key) = (record.headers.next().unwrap_or_default().0.into(), record.key.unwrap_or_default().into());
        Self { tag, timestamp: record.timestamp, key, value_crc: record.value.map(batch::crc32c) }
    }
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
        let (log_start, high_watermark, sent, by_content, by_tag, by_offset) = Default::default();
        Self {
            key,
            log_start,
            high_watermark,
            deletable_before: 0,
            is_forfeited: false,
            retention,
            sent,
            by_content,
            by_tag,
            by_offset,
        }
    }

    /// Notes a batch before its first send, and returns its number.
    pub fn sending(&mut self, batch: &Bytes, stream: u64) -> usize {
        let (header, offset_min) = (Header::parse(batch).unwrap(), self.high_watermark.known());
        assert!(self.by_content.insert(batch.slice(OWN_BYTES..), self.sent.len()).is_none());
        let mut records = Vec::new();
        if self.retention.compaction_lag_ms.is_some() {
            records.extend(batch::records(batch).unwrap().iter().map(Keyed::of));
            self.by_tag.extend(records.iter().map(|record| (record.tag.clone(), self.sent.len())));
        }
        self.sent.push(Sent {
            header,
            records,
            stream,
            offset_min,
            offset: None,
            leader_epoch: None,
            is_refused: false,
        });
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
    pub fn read(&mut self, mut position: i64, mut records: &[u8], high_watermark: i64, clock_ms: i64) -> i64 {
        let (key, first) = (self.key, position);
        // As in Kafka, the last batch may be cut short.
        while records.len() >= batch::HEADER_BYTES {
            let header = Header::parse(records).unwrap_or_else(|| panic!("invention: no batch at {position} of {key}"));
            let Some((bytes, rest)) = records.split_at_checked(header.size) else { break };
            let (base, end) = (header.base_offset.0, header.end().0);
            assert!(base >= position || position == first && position < end, "order: {key} went back to {base}");
            assert!(end <= high_watermark, "marks: {key} served up to {end}, above its watermark {high_watermark}");
            let mut number = self.by_content.get(&bytes[OWN_BYTES..]).copied();
            if self.retention.compaction_lag_ms.is_some() {
                number = self.read_compacted(position, bytes, clock_ms);
                if number.is_none() {
                    (position, records) = (end, rest);
                    continue;
                }
            } else {
                assert!(base <= position, "{LOSS}: a read of {key} skipped from {position} to {base}");
            }
            let number = number.unwrap_or_else(|| panic!("invention: nobody sent the batch at {base} of {key}"));
            assert!(!self.sent[number].is_refused, "invention: the batch at {base} of {key} had been refused");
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

    /// Checks a batch's records, and what is missing from `position` to its end. Returns its number, unless it is empty.
    fn read_compacted(&self, position: i64, bytes: &[u8], clock_ms: i64) -> Option<usize> {
        let key = self.key;
        let batch = batch::records(bytes).unwrap_or_else(|error| panic!("invention: at {position} of {key}: {error}"));
        let (header, mut number, mut present) = (batch.header(), None, Vec::new());
        for (offset, record) in batch.iter().map(|record| (record.offset.0, Keyed::of(record))) {
            number = number.or(self.by_tag.get(&record.tag).copied());
            let sent =
                number.and_then(|number| self.sent[number].records.get((offset - header.base_offset.0) as usize));
            assert!(sent == Some(&record), "invention: nobody sent the record at {offset} of {key}");
            present.push(offset);
        }
        for offset in (position..header.end().0).filter(|offset| !present.contains(offset) && !self.is_forfeited) {
            let sent = self.by_offset.range(..=offset).next_back();
            if let Some(record) =
                sent.and_then(|(base, number)| self.sent[*number].records.get((offset - base) as usize))
            {
                assert!(
                    record.value_crc.is_none() || self.may_be_superseded(record, offset),
                    "compaction: {key} has lost the newest value of a key, at {offset}"
                );
                let is_old = self.is_past_lag(record, clock_ms);
                assert!(is_old, "compaction: {key} has lost the record at {offset} within the lag");
            }
        }
        number
    }

    fn is_past_lag(&self, record: &Keyed, clock_ms: i64) -> bool {
        self.retention.compaction_lag_ms.is_none_or(|lag_ms| lag_ms == 0 || record.timestamp + lag_ms <= clock_ms)
    }

    /// A batch with an unknown outcome may be anywhere.
    fn may_be_superseded(&self, record: &Keyed, offset: i64) -> bool {
        self.sent.iter().filter(|sent| !sent.is_refused).any(|sent| {
            let is_later = |delta| sent.offset.is_none_or(|base| base + delta > offset);
            (0..).zip(&sent.records).any(|(delta, other)| other.key == record.key && is_later(delta))
        })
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
                let (Sent { header, records, .. }, is_old) =
                    (&self.sent[number], |time| retention.ms.is_some_and(|ms| time + ms <= clock_ms));
                // Compaction may have removed the records that were too young.
                let is_gone = |(at, record): (i64, &Keyed)| {
                    let is_obsolete = record.value_crc.is_none() || self.may_be_superseded(record, at);
                    is_old(record.timestamp) || is_obsolete && self.is_past_lag(record, clock_ms)
                };
                is_old(header.max_timestamp)
                    || !records.is_empty() && (offset..).zip(records).all(is_gone)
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
