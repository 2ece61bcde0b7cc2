//! Builds batches, for the broker's own topics and for its client.

use super::{Batch, Codec, Flags, HEADER_BYTES, Header, Producer, encode::Encoder, varint};
use crate::types::{LeaderEpoch, Offset};

/// Collects records and turns them into a batch. Finishing empties it and keeps its buffers for the next batch.
#[derive(Default)]
pub struct Builder {
    codec: Codec,
    producer: Option<Producer>,
    records: Vec<u8>,
    count: u32,
    base_timestamp: i64,
    max_timestamp: i64,
    encoder: Encoder,
}

impl Builder {
    pub fn new(codec: Codec) -> Self {
        Self { codec, ..Self::default() }
    }

    /// Applies to every batch finished from now on. The caller advances the sequence.
    pub fn set_producer(&mut self, producer: Option<Producer>) {
        self.producer = producer;
    }

    #[inline]
    pub fn push(&mut self, timestamp: i64, key: Option<&[u8]>, value: Option<&[u8]>) {
        self.push_with_headers(timestamp, key, value, &[]);
    }

    #[inline]
    pub fn push_with_headers(
        &mut self,
        timestamp: i64,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: &[(&[u8], Option<&[u8]>)],
    ) {
        if self.count == 0 {
            (self.base_timestamp, self.max_timestamp) = (timestamp, timestamp);
        }
        self.max_timestamp = self.max_timestamp.max(timestamp);
        let (timestamp_delta, offset_delta) = (timestamp.wrapping_sub(self.base_timestamp), i64::from(self.count));
        let pair_size = |key, value| varint::bytes_size(key) + varint::bytes_size(value);
        let size = 1
            + varint::size(timestamp_delta)
            + varint::size(offset_delta)
            + pair_size(key, value)
            + varint::size(headers.len() as i64)
            + headers.iter().map(|&(key, value)| pair_size(Some(key), value)).sum::<usize>();

        let out = &mut self.records;
        varint::put(out, size as i64);
        out.push(0);
        varint::put(out, timestamp_delta);
        varint::put(out, offset_delta);
        varint::put_bytes(out, key);
        varint::put_bytes(out, value);
        varint::put(out, headers.len() as i64);
        for &(key, value) in headers {
            varint::put_bytes(out, Some(key));
            varint::put_bytes(out, value);
        }
        self.count += 1;
    }

    pub fn record_count(&self) -> u32 {
        self.count
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// The size that the batch would have without compression.
    pub fn len(&self) -> usize {
        HEADER_BYTES + self.records.len()
    }

    /// Forgets the records pushed so far.
    pub fn clear(&mut self) {
        self.records.clear();
        self.count = 0;
    }

    /// Appends the batch to `out`, as a producer sends it. There must be at least one record.
    pub fn finish_into(&mut self, out: &mut Vec<u8>) -> Header {
        assert!(!self.is_empty(), "a batch holds at least one record");
        let start = out.len();
        out.resize(start + HEADER_BYTES, 0);
        self.encoder.compress(self.codec, &self.records, out);
        let mut header = Header {
            base_offset: Offset(0),
            size: out.len() - start,
            leader_epoch: LeaderEpoch(-1),
            crc: 0,
            codec: self.codec,
            flags: Flags::default(),
            offset_count: self.count,
            record_count: self.count,
            base_timestamp: self.base_timestamp,
            max_timestamp: self.max_timestamp,
            producer: self.producer,
        };
        header.seal(&mut out[start..]);
        self.clear();
        header
    }

    /// Makes the batch in an allocation of its own. There must be at least one record.
    pub fn finish(&mut self) -> Batch {
        let mut bytes = Vec::with_capacity(self.len());
        let header = self.finish_into(&mut bytes);
        Batch { bytes: bytes.into(), header }
    }
}
