//! Kafka's record batch format (magic 2), written apart from the broker's own `batch` module.

use super::now_ms;
use bytes::{Buf, BufMut, Bytes};
use std::io::{Read, Write};

const CRC: std::ops::Range<usize> = 17..21;
const LOG_APPEND_TIME: i16 = 1 << 3;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Batch {
    pub codec: Codec,
    pub leader_epoch: i32,
    pub producer_id: i64,
    pub producer_epoch: i16,
    pub base_sequence: i32,
    pub records: Vec<Record>,
}

/// Headers are skipped on reading and never written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub offset: i64,
    pub timestamp: i64,
    pub key: Option<Bytes>,
    pub value: Option<Bytes>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Codec {
    None,
    Gzip,
    Snappy,
    Lz4,
    Zstd,
}

impl Batch {
    /// Keyless records with these values, stamped with the present time.
    pub fn of(values: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        let timestamp = now_ms();
        let records = (0..).zip(values).map(|(offset, value)| Record {
            offset,
            timestamp,
            key: None,
            value: Some(Bytes::copy_from_slice(value.as_ref())),
        });
        Self {
            codec: Codec::None,
            leader_epoch: -1,
            producer_id: -1,
            producer_epoch: -1,
            base_sequence: -1,
            records: records.collect(),
        }
    }

    pub fn compressed(self, codec: Codec) -> Self {
        Self { codec, ..self }
    }

    pub fn from_producer(self, producer_id: i64, producer_epoch: i16, base_sequence: i32) -> Self {
        Self { producer_id, producer_epoch, base_sequence, ..self }
    }

    /// Gives each record the next of these timestamps.
    pub fn at(mut self, timestamps: impl IntoIterator<Item = i64>) -> Self {
        self.records.iter_mut().zip(timestamps).for_each(|(record, timestamp)| record.timestamp = timestamp);
        self
    }

    pub fn encode(&self) -> Bytes {
        let (first, last) = (&self.records[0], &self.records[self.records.len() - 1]);
        let mut records = Vec::new();
        for record in &self.records {
            let mut body = vec![0];
            put_varint(&mut body, record.timestamp - first.timestamp);
            put_varint(&mut body, record.offset - first.offset);
            put_field(&mut body, record.key.as_deref());
            put_field(&mut body, record.value.as_deref());
            put_varint(&mut body, 0);
            put_field(&mut records, Some(&body));
        }

        let mut batch = Vec::new();
        batch.put_i64(first.offset);
        batch.put_i32(0);
        batch.put_i32(self.leader_epoch);
        batch.put_u8(2);
        batch.put_u32(0);
        batch.put_i16(self.codec as i16);
        batch.put_i32((last.offset - first.offset) as i32);
        batch.put_i64(first.timestamp);
        batch.put_i64(self.records.iter().map(|record| record.timestamp).max().unwrap());
        batch.put_i64(self.producer_id);
        batch.put_i16(self.producer_epoch);
        batch.put_i32(self.base_sequence);
        batch.put_i32(self.records.len() as i32);
        batch.extend(self.codec.compress(records));
        seal(batch)
    }
}

/// Sets the length and the CRC, so that a test can edit an encoded batch and still get past both checks.
pub fn seal(mut batch: Vec<u8>) -> Bytes {
    let length = batch.len() as u32 - 12;
    batch[8..12].copy_from_slice(&length.to_be_bytes());
    let crc = crc32c(&batch[CRC.end..]);
    batch[CRC].copy_from_slice(&crc.to_be_bytes());
    batch.into()
}

/// Reads fetched batches and checks their CRCs. A last batch that is cut short is left out, as clients do.
pub fn decode(mut bytes: &[u8]) -> Vec<Batch> {
    let mut batches = Vec::new();
    while let Some(mut length) = bytes.get(8..12)
        && let Some((batch, rest)) = bytes.split_at_checked(12 + length.get_u32() as usize)
    {
        batches.push(decode_one(batch));
        bytes = rest;
    }
    batches
}

fn decode_one(mut bytes: &[u8]) -> Batch {
    let base_offset = bytes.get_i64();
    bytes.advance(4);
    let leader_epoch = bytes.get_i32();
    assert_eq!(bytes.get_u8(), 2, "magic");
    let crc = bytes.get_u32();
    assert_eq!(crc, crc32c(bytes), "the CRC of the batch at {base_offset}");
    let attributes = bytes.get_i16();
    bytes.advance(4);
    let (base_timestamp, max_timestamp) = (bytes.get_i64(), bytes.get_i64());
    let (producer_id, producer_epoch, base_sequence) = (bytes.get_i64(), bytes.get_i16(), bytes.get_i32());
    let count = bytes.get_i32();
    let codec = Codec::ALL[attributes as usize & 7];

    let mut rest = Bytes::from(codec.decompress(bytes));
    let records = (0..count).map(|_| {
        let mut body = get_field(&mut rest).unwrap();
        body.advance(1);
        let created = base_timestamp + get_varint(&mut body);
        Record {
            timestamp: if attributes & LOG_APPEND_TIME == 0 { created } else { max_timestamp },
            offset: base_offset + get_varint(&mut body),
            key: get_field(&mut body),
            value: get_field(&mut body),
        }
    });
    Batch { codec, leader_epoch, producer_id, producer_epoch, base_sequence, records: records.collect() }
}

impl Codec {
    /// In the order of their numbers on the wire.
    pub const ALL: [Self; 5] = [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];

    pub fn compress(self, plain: Vec<u8>) -> Vec<u8> {
        match self {
            Self::None => plain,
            Self::Gzip => {
                let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
                encoder.write_all(&plain).unwrap();
                encoder.finish().unwrap()
            }
            Self::Snappy => snap::raw::Encoder::new().compress_vec(&plain).unwrap(),
            Self::Lz4 => {
                let mut encoder = lz4_flex::frame::FrameEncoder::new(Vec::new());
                encoder.write_all(&plain).unwrap();
                encoder.finish().unwrap()
            }
            Self::Zstd => zstd::encode_all(&plain[..], 1).unwrap(),
        }
    }

    fn decompress(self, packed: &[u8]) -> Vec<u8> {
        let mut reader: Box<dyn Read> = match self {
            Self::None => return packed.to_vec(),
            Self::Gzip => Box::new(flate2::read::GzDecoder::new(packed)),
            Self::Snappy => return unsnap(packed),
            Self::Lz4 => Box::new(lz4_flex::frame::FrameDecoder::new(packed)),
            Self::Zstd => return zstd::decode_all(packed).unwrap(),
        };
        let mut plain = Vec::new();
        reader.read_to_end(&mut plain).unwrap();
        plain
    }
}

/// One raw block, or blocks in the framing of Kafka's Java code.
fn unsnap(packed: &[u8]) -> Vec<u8> {
    let block = |block| snap::raw::Decoder::new().decompress_vec(block).unwrap();
    let Some(mut rest) = packed.strip_prefix(b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01") else { return block(packed) };
    let mut plain = Vec::new();
    while !rest.is_empty() {
        let size = rest.get_u32() as usize;
        plain.extend(block(rest.split_off(..size).unwrap()));
    }
    plain
}

fn crc32c(bytes: &[u8]) -> u32 {
    crc_fast::checksum(crc_fast::CrcAlgorithm::Crc32Iscsi, bytes) as u32
}

fn put_varint(out: &mut Vec<u8>, value: i64) {
    let mut zigzag = ((value << 1) ^ (value >> 63)) as u64;
    while zigzag >= 0x80 {
        out.push(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    out.push(zigzag as u8);
}

fn get_varint(bytes: &mut Bytes) -> i64 {
    let mut zigzag = 0;
    for shift in (0..64).step_by(7) {
        let byte = bytes.get_u8();
        zigzag |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            break;
        }
    }
    (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64)
}

fn put_field(out: &mut Vec<u8>, field: Option<&[u8]>) {
    put_varint(out, field.map_or(-1, |field| field.len() as i64));
    out.extend_from_slice(field.unwrap_or_default());
}

fn get_field(bytes: &mut Bytes) -> Option<Bytes> {
    usize::try_from(get_varint(bytes)).ok().map(|length| bytes.split_to(length))
}
