//! The fixed 61 bytes at the front of a batch, and the CRC that they carry.

use super::BatchError;
use crate::types::{LeaderEpoch, Offset, ProducerEpoch, ProducerId};
use bytes::BytesMut;
use crc_fast::{CrcAlgorithm, Digest};

pub const HEADER_BYTES: usize = 61;

// Where each field starts.
const BASE_OFFSET: usize = 0;
const LENGTH: usize = 8;
const LEADER_EPOCH: usize = 12;
pub(super) const MAGIC: usize = 16;
const CRC: usize = 17;
const ATTRIBUTES: usize = 21;
const LAST_OFFSET_DELTA: usize = 23;
const BASE_TIMESTAMP: usize = 27;
const MAX_TIMESTAMP: usize = 35;
const PRODUCER_ID: usize = 43;
const PRODUCER_EPOCH: usize = 51;
const BASE_SEQUENCE: usize = 53;
const RECORD_COUNT: usize = 57;

const CODEC_MASK: u16 = 0b111;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub base_offset: Offset,
    /// Bytes in the whole batch, this header included.
    pub size: usize,
    /// Meaningless until the batch is stored: producers send -1 or 0.
    pub leader_epoch: LeaderEpoch,
    pub crc: u32,
    pub codec: Codec,
    pub flags: Flags,
    /// Offsets that the batch spans; at least one.
    pub offset_count: u32,
    /// Less than `offset_count` only after compaction.
    pub record_count: u32,
    pub base_timestamp: i64,
    pub max_timestamp: i64,
    pub producer: Option<Producer>,
}

/// Who sent an idempotent batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Producer {
    pub id: ProducerId,
    pub epoch: ProducerEpoch,
    pub base_sequence: i32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Codec {
    #[default]
    None = 0,
    Gzip = 1,
    Snappy = 2,
    Lz4 = 3,
    Zstd = 4,
}

impl Codec {
    /// In the order of their numbers on the wire.
    pub const ALL: [Self; 5] = [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];
}

/// The batch's attributes other than its codec.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Flags(u16);

impl Flags {
    pub const LOG_APPEND_TIME: Self = Self(1 << 3);
    pub const TRANSACTIONAL: Self = Self(1 << 4);
    pub const CONTROL: Self = Self(1 << 5);
    pub const DELETE_HORIZON: Self = Self(1 << 6);

    pub fn contains(self, flag: Self) -> bool {
        self.0 & flag.0 == flag.0
    }

    pub fn with(self, flag: Self, set: bool) -> Self {
        Self(if set { self.0 | flag.0 } else { self.0 & !flag.0 })
    }
}

impl Header {
    /// Reads the header at the front of `bytes`, which need not hold the rest of the batch. Checks no CRC.
    #[inline]
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let bytes = bytes.first_chunk::<HEADER_BYTES>()?;
        let unsigned = |at| u32::try_from(i32::from_be_bytes(get(bytes, at))).ok();
        let size = unsigned(LENGTH)? as usize + LEADER_EPOCH;
        if bytes[MAGIC] != 2 || size < HEADER_BYTES {
            return None;
        }
        let attributes = u16::from_be_bytes(get(bytes, ATTRIBUTES));
        Some(Self {
            base_offset: Offset(i64::from_be_bytes(get(bytes, BASE_OFFSET))),
            size,
            leader_epoch: LeaderEpoch(i32::from_be_bytes(get(bytes, LEADER_EPOCH))),
            crc: u32::from_be_bytes(get(bytes, CRC)),
            codec: *Codec::ALL.get(usize::from(attributes & CODEC_MASK))?,
            flags: Flags(attributes & !CODEC_MASK),
            offset_count: unsigned(LAST_OFFSET_DELTA)? + 1,
            record_count: unsigned(RECORD_COUNT)?,
            base_timestamp: i64::from_be_bytes(get(bytes, BASE_TIMESTAMP)),
            max_timestamp: i64::from_be_bytes(get(bytes, MAX_TIMESTAMP)),
            producer: ProducerId::from_wire(i64::from_be_bytes(get(bytes, PRODUCER_ID))).map(|id| Producer {
                id,
                epoch: ProducerEpoch(i16::from_be_bytes(get(bytes, PRODUCER_EPOCH))),
                base_sequence: i32::from_be_bytes(get(bytes, BASE_SEQUENCE)),
            }),
        })
    }

    /// The offset after the batch's last.
    pub fn end(&self) -> Offset {
        self.offset_at(self.offset_count)
    }

    pub fn log_append_time(&self) -> Option<i64> {
        self.flags.contains(Flags::LOG_APPEND_TIME).then_some(self.max_timestamp)
    }

    /// When the batch's tombstones may go. The first compaction that keeps them sets it.
    pub fn delete_horizon(&self) -> Option<i64> {
        self.flags.contains(Flags::DELETE_HORIZON).then_some(self.base_timestamp)
    }

    /// Saturates, since no CRC protects the base offset.
    pub(super) fn offset_at(&self, delta: u32) -> Offset {
        Offset(self.base_offset.0.saturating_add(i64::from(delta)))
    }

    /// The timestamp that a consumer sees for a record.
    pub(super) fn timestamp_at(&self, delta: i64) -> i64 {
        self.log_append_time().unwrap_or(self.base_timestamp.wrapping_add(delta))
    }

    /// Appends `batch` to `out` in its stored form, which this header describes. This is the batch's one copy.
    #[inline]
    pub fn write_batch(&self, batch: &[u8], out: &mut BytesMut) {
        let start = out.len();
        out.extend_from_slice(batch);
        self.patch(&mut out[start..]);
    }

    /// Writes the fields that a broker may change over the front of `batch`.
    #[inline]
    pub(super) fn patch(&self, batch: &mut [u8]) {
        let bytes = &mut batch[..HEADER_BYTES];
        set(bytes, BASE_OFFSET, self.base_offset.0.to_be_bytes());
        set(bytes, LEADER_EPOCH, self.leader_epoch.0.to_be_bytes());
        set(bytes, CRC, self.crc.to_be_bytes());
        set(bytes, ATTRIBUTES, (self.flags.0 | self.codec as u16).to_be_bytes());
        set(bytes, MAX_TIMESTAMP, self.max_timestamp.to_be_bytes());
    }

    /// The CRC that `batch` would have after [`Self::patch`].
    pub(super) fn patched_crc(&self, batch: &[u8]) -> u32 {
        let mut front: [u8; HEADER_BYTES] = get(batch, 0);
        self.patch(&mut front);
        let mut digest = Digest::new(CrcAlgorithm::Crc32Iscsi);
        digest.update(&front[ATTRIBUTES..]);
        digest.update(&batch[HEADER_BYTES..]);
        digest.finalize() as u32
    }

    /// Writes every field over the front of `batch`, whose records are in place, and computes the CRC.
    pub(super) fn seal(&mut self, batch: &mut [u8]) {
        let length = i32::try_from(self.size - LEADER_EPOCH).expect("a batch is smaller than 2 GiB");
        let (id, epoch, sequence) = self.producer.map_or((-1, -1, -1), |p| (p.id.0, p.epoch.0, p.base_sequence));
        self.patch(batch);
        set(batch, LENGTH, length.to_be_bytes());
        set(batch, MAGIC, [2]);
        set(batch, LAST_OFFSET_DELTA, (self.offset_count - 1).to_be_bytes());
        set(batch, BASE_TIMESTAMP, self.base_timestamp.to_be_bytes());
        set(batch, PRODUCER_ID, id.to_be_bytes());
        set(batch, PRODUCER_EPOCH, epoch.to_be_bytes());
        set(batch, BASE_SEQUENCE, sequence.to_be_bytes());
        set(batch, RECORD_COUNT, self.record_count.to_be_bytes());
        self.crc = crc32c(&batch[ATTRIBUTES..]);
        set(batch, CRC, self.crc.to_be_bytes());
    }

    pub(super) fn check_crc(&self, batch: &[u8]) -> Result<(), BatchError> {
        if crc32c(&batch[ATTRIBUTES..]) == self.crc { Ok(()) } else { Err(BatchError::Corrupt("wrong CRC")) }
    }
}

#[inline]
pub fn crc32c(bytes: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(bytes)
}

/// Checks that `bytes` is exactly one stored batch, with the right CRC.
pub fn verify(bytes: &[u8]) -> Result<Header, BatchError> {
    let header = Header::parse(bytes).ok_or(BatchError::Corrupt("unreadable header"))?;
    if header.size != bytes.len() {
        return Err(BatchError::Corrupt("wrong length"));
    }
    header.check_crc(bytes)?;
    Ok(header)
}

/// The whole batches at the front of `bytes`, unverified. Stops at one that is cut short or unreadable.
pub fn split(mut bytes: &[u8]) -> impl Iterator<Item = (Header, &[u8])> {
    std::iter::from_fn(move || {
        let header = Header::parse(bytes)?;
        Some((header, bytes.split_off(..header.size)?))
    })
}

#[inline(always)]
fn get<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
    *bytes[at..].first_chunk().expect("the field lies inside the header")
}

#[inline(always)]
fn set<const N: usize>(bytes: &mut [u8], at: usize, value: [u8; N]) {
    bytes[at..at + N].copy_from_slice(&value);
}
