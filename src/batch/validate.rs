//! What Produce checks before a batch may enter a log. Faults are found in Kafka's order, so they get Kafka's codes.
//!
//! Departures from Kafka: only the first bad record is reported. Bytes after the batch, and offset deltas other than
//! 0, 1, 2 and so on, are refused, where Kafka trims the first and repairs or overlooks the second.

use super::{
    Batch, BatchError, Codec, Flags, HEADER_BYTES, Header, NO_TIMESTAMP,
    header::MAGIC,
    scan::scan,
    walk::{Outline, Visitor},
};
use bytes::Bytes;

/// What the topic and the request's version allow. The default allows every well-formed batch.
#[derive(Clone, Copy, Debug)]
pub struct Rules {
    pub now_ms: i64,
    /// Limits the batch as it was sent.
    pub message_bytes_max: usize,
    /// Limits each record of a compressed batch.
    pub decompressed_bytes_max: usize,
    /// Every record needs a key.
    pub compacted: bool,
    pub log_append_time: bool,
    pub timestamp_before_max_ms: i64,
    pub timestamp_after_max_ms: i64,
    pub zstd_allowed: bool,
}

impl Default for Rules {
    fn default() -> Self {
        Self {
            now_ms: 0,
            message_bytes_max: usize::MAX,
            decompressed_bytes_max: usize::MAX,
            compacted: false,
            log_append_time: false,
            timestamp_before_max_ms: i64::MAX,
            timestamp_after_max_ms: i64::MAX,
            zstd_allowed: true,
        }
    }
}

/// Checks one partition's records from a Produce request. Ready at the first poll, unless they decompress to more than
/// about 64 KiB.
pub async fn validate(bytes: Bytes, rules: &Rules) -> Result<Batch, BatchError> {
    let sent = check_header(&bytes, rules)?;
    let checked = scan(sent.codec, &bytes[HEADER_BYTES..], Checker::new(&sent, rules)).await?;
    if checked.count != sent.record_count {
        return Err(BatchError::Invalid("it holds fewer or more records than its header says"));
    }
    let mut header = Header {
        flags: sent.flags.with(Flags::LOG_APPEND_TIME, rules.log_append_time),
        max_timestamp: if rules.log_append_time { rules.now_ms } else { checked.max_timestamp },
        ..sent
    };
    if (header.flags, header.max_timestamp) != (sent.flags, sent.max_timestamp) {
        header.crc = header.patched_crc(&bytes);
    }
    Ok(Batch { bytes, header })
}

#[inline]
fn check_header(bytes: &[u8], rules: &Rules) -> Result<Header, BatchError> {
    let invalid = |reason| Err(BatchError::Invalid(reason));
    let header = Header::parse(bytes).ok_or_else(|| unreadable(bytes))?;
    if header.size > bytes.len() {
        return invalid("it is cut short");
    }
    if header.codec == Codec::Zstd && !rules.zstd_allowed {
        return Err(BatchError::UnsupportedCodec);
    }
    if header.size < bytes.len() {
        return invalid("a partition takes exactly one batch per request");
    }
    if header.base_offset.0 != 0 {
        return invalid("its base offset is not 0");
    }
    if header.size > rules.message_bytes_max {
        return Err(BatchError::TooLarge);
    }
    header.check_crc(bytes)?;
    if header.record_count != header.offset_count {
        return invalid("its record count does not match its offset range");
    }
    if header.flags.contains(Flags::CONTROL) {
        return invalid("clients may not write control records");
    }
    if header.producer.is_some_and(|producer| producer.base_sequence < 0) {
        return invalid("it has a producer id and a negative sequence");
    }
    if rules.log_append_time && header.flags.contains(Flags::LOG_APPEND_TIME) {
        return Err(BatchError::Timestamp { index: 0, timestamp: header.max_timestamp });
    }
    Ok(header)
}

#[cold]
fn unreadable(bytes: &[u8]) -> BatchError {
    let length = bytes.get(8..).and_then(<[u8]>::first_chunk).map(|length| i32::from_be_bytes(*length));
    match bytes.get(MAGIC) {
        None => BatchError::Invalid("it is missing or cut short"),
        Some(0 | 1) => BatchError::Invalid("only magic 2 is accepted"),
        Some(2) if length >= Some(HEADER_BYTES as i32 - 12) => BatchError::Invalid("its header is malformed"),
        Some(2) => BatchError::Corrupt("its length is less than a header"),
        Some(_) => BatchError::Corrupt("unknown magic"),
    }
}

/// The rules for each record, in the form that is cheapest to test.
#[derive(Clone, Copy)]
struct Checker {
    base_timestamp: i64,
    earliest: i64,
    latest: i64,
    record_bytes_max: usize,
    needs_key: bool,
    count: u32,
    max_timestamp: i64,
}

impl Checker {
    fn new(header: &Header, rules: &Rules) -> Self {
        let bound = |span: i64| (!rules.log_append_time && span != i64::MAX).then_some(span);
        Self {
            base_timestamp: header.base_timestamp,
            earliest: bound(rules.timestamp_before_max_ms).map_or(i64::MIN, |span| rules.now_ms.saturating_sub(span)),
            latest: bound(rules.timestamp_after_max_ms).map_or(i64::MAX, |span| rules.now_ms.saturating_add(span)),
            record_bytes_max: if header.codec == Codec::None { usize::MAX } else { rules.decompressed_bytes_max },
            needs_key: rules.compacted,
            count: 0,
            max_timestamp: NO_TIMESTAMP,
        }
    }
}

impl Visitor for Checker {
    #[inline(always)]
    fn visit(&mut self, record: Outline) -> Result<(), BatchError> {
        let index = self.count;
        let timestamp = self.base_timestamp.wrapping_add(record.timestamp_delta);
        if record.offset_delta != index {
            return Err(BatchError::Invalid("its records' offsets are not consecutive"));
        }
        if record.size > self.record_bytes_max {
            return Err(BatchError::DecompressedTooLarge);
        }
        if self.needs_key && !record.has_key {
            return Err(BatchError::MissingKey { index });
        }
        if (timestamp < self.earliest || timestamp > self.latest) && timestamp != NO_TIMESTAMP {
            return Err(BatchError::Timestamp { index, timestamp });
        }
        self.max_timestamp = self.max_timestamp.max(timestamp);
        self.count += 1;
        Ok(())
    }
}
