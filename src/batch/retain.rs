//! Rebuilds a stored batch with some of its records. It keeps its offsets, codec, epoch, producer and sequences.

use super::{
    BatchError, Codec, Flags, HEADER_BYTES, Header, NO_TIMESTAMP, encode::Packer, error::MALFORMED_RECORD,
    scan::stream, varint,
};
use std::ops::ControlFlow;

/// A record's length, attributes and timestamp.
const FRONT_BYTES_MAX: usize = (varint::INT_BYTES_MAX + 1 + varint::LONG_BYTES_MAX) as usize;
/// The producer may have compressed far better than we do, so a rebuilt batch may have twice the size, and this.
const GROWTH_BYTES_MAX: usize = 16 << 20;

/// Which records of a batch stay.
#[derive(Default)]
pub struct Selection {
    bits: Vec<u64>,
    count: usize,
    kept: u32,
    max_timestamp: Option<i64>,
}

impl Selection {
    /// Decides on the next record.
    pub fn push(&mut self, is_kept: bool, timestamp: i64) {
        self.bits.resize(self.count / 64 + 1, 0);
        self.bits[self.count / 64] |= u64::from(is_kept) << (self.count % 64);
        self.count += 1;
        self.kept += u32::from(is_kept);
        self.max_timestamp = self.max_timestamp.max(is_kept.then_some(timestamp));
    }

    pub fn kept(&self) -> u32 {
        self.kept
    }

    fn contains(&self, index: usize) -> bool {
        self.bits.get(index / 64).is_some_and(|word| word >> (index % 64) & 1 == 1)
    }
}

/// The header alone, which holds the batch's place. It has no time, so no search by time stops at it.
pub fn emptied(header: &Header) -> Vec<u8> {
    let mut batch = vec![0; HEADER_BYTES];
    let mut header = Header {
        size: HEADER_BYTES,
        codec: Codec::None,
        flags: header.flags.with(Flags::DELETE_HORIZON, false),
        record_count: 0,
        base_timestamp: NO_TIMESTAMP,
        max_timestamp: NO_TIMESTAMP,
        ..*header
    };
    header.seal(&mut batch);
    batch
}

/// A `delete_horizon` takes the place of the base timestamp, and the records' own times stay as they are (KIP-534).
pub async fn retain(
    header: &Header,
    batch: &[u8],
    selection: &Selection,
    delete_horizon: Option<i64>,
) -> Result<Vec<u8>, BatchError> {
    let base_timestamp = delete_horizon.unwrap_or(header.base_timestamp);
    let mut copier = Copier {
        selection,
        shift: header.base_timestamp.wrapping_sub(base_timestamp),
        packer: Packer::new(header.codec, vec![0; HEADER_BYTES]),
        front: Vec::new(),
        index: 0,
        is_kept: false,
        left: 0,
    };
    let bytes_max = (2 * header.size + GROWTH_BYTES_MAX).min(i32::MAX as usize / 2);
    let copy = |piece: &[u8]| {
        copier.feed(piece).ok_or(MALFORMED_RECORD)?;
        if copier.packer.packed_bytes() > bytes_max { Err(BatchError::TooLarge) } else { Ok(ControlFlow::Continue(())) }
    };
    _ = stream(header.codec, &batch[HEADER_BYTES..], copy).await?;
    let mut rebuilt = copier.packer.finish();
    let mut header = Header {
        size: rebuilt.len(),
        flags: if delete_horizon.is_some() { header.flags.with(Flags::DELETE_HORIZON, true) } else { header.flags },
        record_count: selection.kept,
        base_timestamp,
        max_timestamp: selection.max_timestamp.unwrap_or(NO_TIMESTAMP).max(NO_TIMESTAMP),
        ..*header
    };
    header.seal(&mut rebuilt);
    Ok(rebuilt)
}

struct Copier<'a> {
    selection: &'a Selection,
    /// What each timestamp delta changes by.
    shift: i64,
    packer: Packer,
    /// The start of a record, until its timestamp is complete.
    front: Vec<u8>,
    index: usize,
    is_kept: bool,
    /// Bytes of the record after its front that are yet to come.
    left: usize,
}

impl Copier<'_> {
    fn feed(&mut self, mut piece: &[u8]) -> Option<()> {
        loop {
            let part = piece.split_off(..self.left.min(piece.len()))?;
            self.left -= part.len();
            if self.is_kept {
                self.packer.write(part);
            }
            let Some(&byte) = piece.split_off_first() else { return Some(()) };
            self.front.push(byte);
            if self.begin_record().is_none() && self.front.len() == FRONT_BYTES_MAX {
                return None;
            }
        }
    }

    /// `None` while the front is incomplete.
    fn begin_record(&mut self) -> Option<()> {
        let mut rest = &self.front[..];
        let size = varint::count(&mut rest)? as usize;
        let front_bytes = rest.len();
        let attributes = *rest.split_off_first()?;
        let timestamp_delta = varint::long(&mut rest)?.wrapping_add(self.shift);
        self.left = size.checked_sub(front_bytes)?;
        self.is_kept = self.selection.contains(self.index);
        self.index += 1;
        self.front.clear();
        if self.is_kept {
            varint::put(&mut self.front, (1 + varint::size(timestamp_delta) + self.left) as i64);
            self.front.push(attributes);
            varint::put(&mut self.front, timestamp_delta);
            self.packer.write(&self.front);
            self.front.clear();
        }
        Some(())
    }
}
