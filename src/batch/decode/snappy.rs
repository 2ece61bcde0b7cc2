//! Snappy, either as one raw block (librdkafka, Go clients) or as blocks in xerial's framing (Java).

use super::{Scratch, WINDOW_BYTES_MAX, ensure, take};

pub(in crate::batch) const XERIAL_MAGIC: &[u8; 8] = b"\x82SNAPPY\0";

/// The magic and two version numbers.
const XERIAL_HEADER_BYTES: usize = 16;

/// Snappy's densest element turns 3 bytes into 64.
const EXPANSION_MAX: usize = 22;

pub(super) struct Stream {
    framed: bool,
}

impl Stream {
    pub fn open(input: &mut &[u8]) -> Self {
        Self { framed: skip_xerial_header(input) }
    }

    /// The size of the next piece.
    pub fn next_size(&self, mut input: &[u8]) -> Option<usize> {
        Some(self.block(&mut input)?.1)
    }

    /// The next block, and the size that it claims, if it could have that size.
    fn block<'a>(&self, input: &mut &'a [u8]) -> Option<(&'a [u8], usize)> {
        let size = if self.framed { u32::from_be_bytes(take(input)?) as usize } else { input.len() };
        let block = input.split_off(..size)?;
        let claimed = snap::raw::decompress_len(block).ok()?;
        ensure(claimed <= WINDOW_BYTES_MAX.min(block.len() * EXPANSION_MAX)).map(|()| (block, claimed))
    }

    pub fn next<'s>(&self, input: &mut &[u8], scratch: &'s mut Scratch) -> Option<&'s [u8]> {
        let (block, claimed) = self.block(input)?;
        let out = scratch.room(claimed);
        snap::raw::Decoder::new().decompress(block, out).ok()?;
        Some(out)
    }
}

fn skip_xerial_header(input: &mut &[u8]) -> bool {
    input.starts_with(XERIAL_MAGIC) && input.split_off(..XERIAL_HEADER_BYTES).is_some()
}
