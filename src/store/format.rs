//! What an extent holds. These types are frozen: a change to one needs a new `FRAME_MAGIC`.
//!
//! An extent is a run of frames. A frame starts on a block, and is a header, the payloads of its entries in order,
//! the table of entries, and zeros up to the next block. The cleaner's extents hold no frames: each run is its batches,
//! back to back, and then its list.

use crate::{
    batch::crc32c,
    runtime::BLOCK,
    types::{LeaderEpoch, Offset, PartitionKey},
};
use rkyv::{Archive, Archived, Deserialize, Serialize, rancor};

/// Format version 1.
const FRAME_MAGIC: [u8; 4] = *b"PSF1";
pub const FRAME_HEADER_BYTES: usize = size_of::<Archived<FrameHeader>>();
pub const ENTRY_BYTES: usize = size_of::<Archived<Entry>>();
pub const LOCATED_BYTES: usize = size_of::<Archived<Located>>();
/// What rkyv adds after the elements of a list.
pub const LIST_BYTES: usize = size_of::<Archived<Vec<Entry>>>();

/// Names a replica within one store, and is never used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Archive, Serialize, Deserialize)]
pub struct ReplicaId(pub(super) u32);

/// Counts a store's entries from its first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Archive, Serialize, Deserialize)]
pub struct EntryNumber(pub(super) u64);

/// Names one use of an extent file. It rises along the log, and the cleaner's lie below them all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Archive, Serialize, Deserialize)]
pub struct ExtentId(pub i32);

impl ExtentId {
    pub fn is_cleaners(self) -> bool {
        self.0 < 0
    }
}

/// The number in an extent file's name, which stays when it is recycled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Archive, Serialize, Deserialize)]
pub struct FileNumber(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct Extent {
    pub id: ExtentId,
    pub file: FileNumber,
    /// The space allocated to it. A batch that is larger has an extent to itself, and extends the file.
    pub bytes: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Position {
    pub extent: ExtentId,
    pub offset: u32,
}

/// Where a frame starts, and what it must say to follow the one before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct Cursor {
    pub extent: Extent,
    pub offset: u32,
    pub entry: EntryNumber,
    /// The checksum of the frame before.
    pub previous: u32,
}

impl Cursor {
    pub fn position(&self) -> Position {
        Position { extent: self.extent.id, offset: self.offset }
    }

    /// Where the frame after `header` starts. `next` is the extent that it names, if it seals this one.
    pub fn after(&self, header: &FrameHeader, next: Option<Extent>) -> Self {
        let entry = EntryNumber(self.entry.0 + u64::from(header.entry_count));
        let (extent, offset) = next.map_or((self.extent, self.offset + header.frame_bytes() as u32), |next| (next, 0));
        Self { extent, offset, entry, previous: header.checksum }
    }
}

#[derive(Clone, Copy, Debug, Archive, Serialize, Deserialize)]
pub struct FrameHeader {
    /// Of the rest of this header and the store's secret salt, so that no payload can pass for a frame.
    pub checksum: u32,
    magic: [u8; 4],
    pub first_entry: EntryNumber,
    /// All entries below this were synced before the frame was made. Damage below it is no torn write.
    pub durable: EntryNumber,
    /// Random for each start, so that what survived past a cut can never follow a new frame.
    incarnation: u64,
    pub extent: ExtentId,
    pub offset: u32,
    pub previous: u32,
    pub payload_bytes: u32,
    pub entry_count: u32,
    pub table_checksum: u32,
}

impl FrameHeader {
    pub fn new(at: &Cursor, durable: EntryNumber, incarnation: u64, payload_bytes: usize, table: &[u8]) -> Self {
        Self {
            checksum: 0,
            magic: FRAME_MAGIC,
            first_entry: at.entry,
            durable,
            incarnation,
            extent: at.extent.id,
            offset: at.offset,
            previous: at.previous,
            payload_bytes: payload_bytes as u32,
            entry_count: (table.len() / ENTRY_BYTES) as u32,
            table_checksum: crc32c(table),
        }
    }

    /// Writes the header, with its checksum, over the start of `frame`.
    pub fn seal(&mut self, salt: u64, frame: &mut [u8]) {
        let header = &mut frame[..FRAME_HEADER_BYTES];
        let out = rkyv::ser::writer::Buffer::from(&mut *header);
        rkyv::api::high::to_bytes_in::<_, rancor::Error>(self, out).expect("a header has a fixed size");
        self.checksum = Self::checksum_of(salt, header);
        header[..4].copy_from_slice(&self.checksum.to_le_bytes());
    }

    /// The header at the start of `block`, if this store wrote one for that offset.
    pub fn parse(salt: u64, block: &[u8], offset: u32) -> Option<Self> {
        let bytes = block.get(..FRAME_HEADER_BYTES).filter(|bytes| bytes[4..8] == FRAME_MAGIC)?;
        let header = rkyv::from_bytes::<Self, rancor::Failure>(bytes).ok()?;
        (header.offset == offset && header.checksum == Self::checksum_of(salt, bytes)).then_some(header)
    }

    fn checksum_of(salt: u64, header: &[u8]) -> u32 {
        let mut salted = [0; FRAME_HEADER_BYTES + 4];
        salted[..8].copy_from_slice(&salt.to_le_bytes());
        salted[8..].copy_from_slice(&header[4..]);
        crc32c(&salted)
    }

    pub fn follows(&self, at: &Cursor) -> bool {
        (self.extent, self.first_entry, self.previous) == (at.extent.id, at.entry, at.previous)
    }

    pub fn frame_bytes(&self) -> usize {
        frame_bytes(self.payload_bytes as usize, self.entry_count as usize)
    }

    pub fn table_range(&self) -> std::ops::Range<usize> {
        let start = FRAME_HEADER_BYTES + self.payload_bytes as usize;
        start..start + self.entry_count as usize * ENTRY_BYTES + LIST_BYTES
    }
}

pub fn unpadded_bytes(payload_bytes: usize, entries: usize) -> usize {
    FRAME_HEADER_BYTES + payload_bytes + entries * ENTRY_BYTES + LIST_BYTES
}

pub fn frame_bytes(payload_bytes: usize, entries: usize) -> usize {
    unpadded_bytes(payload_bytes, entries).next_multiple_of(BLOCK)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub enum Entry {
    /// Says nothing. Its frame vouches for the frames before.
    Mark,
    /// The log goes on in `next`. It is the last entry of its frame.
    Seal {
        next: Extent,
    },
    Create {
        replica: ReplicaId,
        key: PartitionKey,
        copy: u32,
    },
    Delete {
        replica: ReplicaId,
    },
    /// The payload is the batch, in Kafka's wire format.
    Batch {
        replica: ReplicaId,
        batch: Described,
    },
    /// The payload is a run: the list of the replica's batches in this extent since its last run.
    Run {
        replica: ReplicaId,
        payload: Payload,
        written_ms: i64,
    },
    LogStart {
        replica: ReplicaId,
        start: Offset,
    },
    /// The batches from `end` on are gone.
    Truncate {
        replica: ReplicaId,
        end: Offset,
    },
    /// All batches are gone, and the log starts and ends at `start`. The payload is the owner's new state.
    Restart {
        replica: ReplicaId,
        start: Offset,
        payload: Payload,
    },
    Committed {
        replica: ReplicaId,
        start: Offset,
        end: Offset,
    },
}

impl Entry {
    pub fn payload(&self) -> Option<Payload> {
        match *self {
            Self::Batch { batch, .. } => Some(batch.payload),
            Self::Run { payload, .. } | Self::Restart { payload, .. } => Some(payload),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct Payload {
    pub bytes: u32,
    /// A batch's own CRC; for anything else, the CRC-32C of the payload.
    pub checksum: u32,
}

impl Payload {
    pub fn of(bytes: &[u8]) -> Self {
        Self { bytes: bytes.len() as u32, checksum: crc32c(bytes) }
    }
}

/// A batch, with the fields that its own CRC leaves out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct Described {
    pub base_offset: Offset,
    pub offset_count: u32,
    pub leader_epoch: LeaderEpoch,
    pub max_timestamp: i64,
    pub payload: Payload,
}

impl Described {
    pub fn of(header: &crate::batch::Header) -> Self {
        Self {
            base_offset: header.base_offset,
            offset_count: header.offset_count,
            leader_epoch: header.leader_epoch,
            max_timestamp: header.max_timestamp,
            payload: Payload { bytes: header.size as u32, checksum: header.crc },
        }
    }

    pub fn end(&self) -> Offset {
        self.base_offset + self.offset_count
    }

    /// The header of `bytes`, if they are this batch, undamaged.
    pub fn verify(&self, bytes: &[u8]) -> Option<crate::batch::Header> {
        crate::batch::verify(bytes).ok().filter(|header| Self::of(header) == *self)
    }
}

/// One element of a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct Located {
    pub batch: Described,
    /// Within the run's extent.
    pub offset: u32,
}

/// What memory and the checkpoint know of a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct Summary {
    pub extent: ExtentId,
    /// Where in that extent the run's list lies.
    pub offset: u32,
    pub list: Payload,
    pub base_offset: Offset,
    pub end: Offset,
    pub batch_bytes: u32,
    pub max_timestamp: i64,
    /// By the broker's clock; it stands in for records that have no timestamp.
    pub written_ms: i64,
    /// How much earlier than that the oldest of the runs that were merged into it was written.
    pub span_seconds: u32,
    /// A truncation has lowered `end`. The list goes on past it, and the size and timestamp count those batches too.
    pub is_cut: bool,
}

impl Summary {
    /// Of `batches`, which are not empty, and whose `list` lies at `at`.
    pub fn of(batches: &[Located], at: Position, list: Payload, written_ms: i64) -> Self {
        let described = || batches.iter().map(|located| located.batch);
        Self {
            extent: at.extent,
            offset: at.offset,
            list,
            base_offset: batches[0].batch.base_offset,
            end: batches[batches.len() - 1].batch.end(),
            batch_bytes: described().map(|batch| batch.payload.bytes).sum(),
            max_timestamp: described().map(|batch| batch.max_timestamp).max().expect("a run is not empty"),
            written_ms,
            span_seconds: 0,
            is_cut: false,
        }
    }

    pub fn batch_count(&self) -> usize {
        (self.list.bytes as usize - LIST_BYTES) / LOCATED_BYTES
    }

    /// What it takes in one of the cleaner's extents.
    pub fn stored_bytes(&self) -> u32 {
        self.batch_bytes + self.list.bytes
    }

    pub fn first_written_ms(&self) -> i64 {
        self.written_ms - 1000 * i64::from(self.span_seconds)
    }

    pub fn position(&self) -> Position {
        Position { extent: self.extent, offset: self.offset }
    }

    /// The run's batches that end after `from`, read in place from its `list`. That must have passed its checksum, or
    /// never have left memory.
    pub fn batches_from<'a>(&self, list: &'a [u8], from: Offset) -> impl Iterator<Item = Located> + use<'a> {
        let list = rkyv::access::<Archived<Vec<Located>>, rancor::Failure>(list).expect("a list that is sound");
        let native = |located: &ArchivedLocated| rkyv::api::low::deserialize::<Located, rancor::Panic>(located);
        let native = move |located: &ArchivedLocated| rancor::ResultExt::always_ok(native(located));
        let (first, end) = (list.partition_point(|located| native(located).batch.end() <= from), self.end);
        list[first..].iter().map(native).take_while(move |located| located.batch.end() <= end)
    }
}

/// Encodes a frame's table or a run into `out`, which it empties first.
pub fn encode_list<T>(list: &Vec<T>, out: &mut Vec<u8>)
where
    T: for<'a> Serialize<
        rkyv::api::high::HighSerializer<Vec<u8>, rkyv::ser::allocator::ArenaHandle<'a>, rancor::Error>,
    >,
{
    out.clear();
    *out = rkyv::api::high::to_bytes_in(list, std::mem::take(out)).expect("a list fits in memory");
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_sizes_of_format_1_are_frozen() {
        assert_eq!((FRAME_HEADER_BYTES, ENTRY_BYTES, LOCATED_BYTES, LIST_BYTES), (56, 37, 36, 8));
    }
}
