//! The newest offset of each key in a stretch of a log, in bounded memory.
//!
//! It holds 128 bits of SipHash for a key, under a secret of its own. So nobody can choose a key that removes another's
//! records, as MD5 allows in Kafka.

use super::is_left_whole;
use crate::{
    batch::{self, BatchError, Header, KeyReader, Keyed},
    types::Offset,
};
use siphasher::sip128::{Hasher128, SipHasher24};
use std::{
    hash::Hasher,
    ops::{ControlFlow, Range},
};

/// A digest, then one more than the offset's distance from the first. Being zeros when free, and a plain array, the
/// slots take memory only where they are touched.
type Slot = [u32; 5];
pub(super) type Digest = [u32; 4];
const DISTANCE: usize = 4;

pub struct KeyMap {
    slots: Vec<Slot>,
    /// How many more keys it takes.
    room: usize,
    hasher: KeyHasher,
    first: Option<Offset>,
    offsets: Range<Offset>,
    batches_end: Offset,
    is_full: bool,
}

/// Digests one key after another, each given in parts.
#[derive(Clone, Copy)]
pub(super) struct KeyHasher {
    fresh: SipHasher24,
    current: SipHasher24,
}

impl KeyHasher {
    pub fn new(secret: u128) -> Self {
        let fresh = SipHasher24::new_with_key(&secret.to_le_bytes());
        Self { fresh, current: fresh }
    }

    pub fn write(&mut self, part: &[u8]) {
        self.current.write(part);
    }

    pub fn finish(&mut self) -> Digest {
        let digest = std::mem::replace(&mut self.current, self.fresh).finish128().as_u128();
        [0, 32, 64, 96].map(|shift| (digest >> shift) as u32)
    }
}

impl KeyMap {
    /// For the records of `offsets`, or as many of the first as fit. At least one does.
    pub fn new(offsets: Range<Offset>, bytes_max: usize, secret: u128) -> Self {
        let keys_max = usize::try_from(offsets.end.0 - offsets.start.0).unwrap_or(0);
        let count = keys_max.saturating_mul(2).min(bytes_max / size_of::<Slot>()).max(2);
        Self {
            slots: vec![Slot::default(); count],
            room: count - count.div_ceil(5),
            hasher: KeyHasher::new(secret),
            first: None,
            batches_end: offsets.start,
            offsets,
            is_full: false,
        }
    }

    /// Batches come in the log's order, until it is complete.
    pub async fn add(&mut self, header: &Header, batch: &[u8]) -> Result<(), BatchError> {
        if !is_left_whole(header) {
            batch::read_keys(header, batch, self).await?;
        }
        self.batches_end = header.end();
        Ok(())
    }

    /// The offsets whose batches it has yet to be given.
    pub fn wanted(&self) -> Option<Range<Offset>> {
        Some(self.batches_end..self.offsets.end).filter(|wanted| !self.is_full && !wanted.is_empty())
    }

    /// It knows the records below this, which lies inside a batch if it is full.
    pub fn end(&self) -> Offset {
        self.offsets.end.min(self.batches_end)
    }

    /// The end of the last batch that it was given.
    pub fn batches_end(&self) -> Offset {
        self.batches_end
    }

    pub(super) fn hasher(&self) -> KeyHasher {
        self.hasher
    }

    pub(super) fn newest(&self, digest: Digest) -> Option<Offset> {
        Some(self.first? + self.slots[self.place(digest)][DISTANCE].checked_sub(1)?)
    }

    /// The digest's slot, or the free one where it belongs. There always is one.
    fn place(&self, digest: Digest) -> usize {
        let spread = u64::from(digest[0]) << 32 | u64::from(digest[1]);
        let home = ((u128::from(spread) * self.slots.len() as u128) >> 64) as usize;
        let is_it = |at: &usize| self.slots[*at][DISTANCE] == 0 || self.slots[*at][..DISTANCE] == digest;
        (home..self.slots.len()).chain(0..home).find(is_it).expect("a slot is free")
    }

    fn insert(&mut self, digest: Digest, offset: Offset) -> Option<()> {
        let distance = u32::try_from(offset.0 - self.first.get_or_insert(offset).0 + 1).ok()?;
        let at = self.place(digest);
        self.room = self.room.checked_sub(usize::from(self.slots[at][DISTANCE] == 0))?;
        let [a, b, c, d] = digest;
        self.slots[at] = [a, b, c, d, distance];
        Some(())
    }
}

impl KeyReader for KeyMap {
    fn key_part(&mut self, part: &[u8]) {
        self.hasher.write(part);
    }

    fn record(&mut self, record: Keyed) -> ControlFlow<()> {
        let digest = self.hasher.finish();
        if record.has_key && self.offsets.contains(&record.offset) && self.insert(digest, record.offset).is_none() {
            (self.offsets.end, self.is_full) = (record.offset, true);
            return ControlFlow::Break(());
        }
        ControlFlow::Continue(())
    }
}
