//! One LZ4 frame. The framing is read here because the library's reader allocates two blocks per stream and copies
//! through both. Linked blocks and dictionaries are refused, as Kafka does: its Java consumer could not read them.

use super::{Scratch, ensure, take};
use std::hash::Hasher;
use twox_hash::XxHash32;

const MAGIC: [u8; 4] = 0x184d_2204_u32.to_le_bytes();

/// Version 1 with independent blocks.
const REQUIRED: u8 = 0b0110_0000;
const BLOCK_CHECKSUMS: u8 = 1 << 4;
const CONTENT_SIZE: u8 = 1 << 3;
const CONTENT_CHECKSUM: u8 = 1 << 2;

const UNCOMPRESSED: u32 = 1 << 31;
const END_MARK: [u8; 4] = [0; 4];

/// Each further byte of a match's length adds at most 255 bytes of output.
const EXPANSION_MAX: usize = 255;

pub(super) struct Stream {
    block_bytes_max: usize,
    block_checksums: bool,
    claimed_bytes: Option<u64>,
    produced_bytes: u64,
    content_hash: Option<XxHash32>,
    ended: bool,
}

impl Stream {
    pub fn open(input: &mut &[u8]) -> Option<Self> {
        ensure(take(input)? == MAGIC)?;
        let descriptor = *input;
        let [flags, block_size @ (0x40 | 0x50 | 0x60 | 0x70)] = take(input)? else { return None };
        ensure(flags & !(BLOCK_CHECKSUMS | CONTENT_SIZE | CONTENT_CHECKSUM) == REQUIRED)?;
        let claimed_bytes = if flags & CONTENT_SIZE != 0 { Some(u64::from_le_bytes(take(input)?)) } else { None };
        let hash = XxHash32::oneshot(0, &descriptor[..descriptor.len() - input.len()]);
        ensure(take(input)? == [(hash >> 8) as u8])?;
        Some(Self {
            block_bytes_max: 1 << (8 + 2 * (block_size >> 4)),
            block_checksums: flags & BLOCK_CHECKSUMS != 0,
            claimed_bytes,
            produced_bytes: 0,
            content_hash: (flags & CONTENT_CHECKSUM != 0).then(|| XxHash32::with_seed(0)),
            ended: false,
        })
    }

    pub fn has_ended(&self) -> bool {
        self.ended
    }

    pub fn next<'s, 'a: 's>(&mut self, input: &mut &'a [u8], scratch: &'s mut Scratch) -> Option<&'s [u8]> {
        let piece = if input.starts_with(&END_MARK) { &[] } else { self.block(input, scratch)? };
        if let Some(rest) = input.strip_prefix(&END_MARK) {
            *input = rest;
            if let Some(hash) = &self.content_hash {
                ensure(take(input)? == hash.finish_32().to_le_bytes())?;
            }
            ensure(input.is_empty() && self.claimed_bytes.is_none_or(|claimed| claimed == self.produced_bytes))?;
            self.ended = true;
        }
        Some(piece)
    }

    fn block<'s, 'a: 's>(&mut self, input: &mut &'a [u8], scratch: &'s mut Scratch) -> Option<&'s [u8]> {
        let word = u32::from_le_bytes(take(input)?);
        let block = input.split_off(..(word & !UNCOMPRESSED) as usize)?;
        ensure(!block.is_empty() && block.len() <= self.block_bytes_max)?;
        if self.block_checksums {
            ensure(take(input)? == XxHash32::oneshot(0, block).to_le_bytes())?;
        }
        let piece = if word & UNCOMPRESSED != 0 {
            block
        } else {
            let out = scratch.room(self.block_bytes_max.min(block.len() * EXPANSION_MAX));
            let size = lz4_flex::block::decompress_into(block, out).ok()?;
            &out[..size]
        };
        self.produced_bytes += piece.len() as u64;
        if let Some(hash) = &mut self.content_hash {
            hash.write(piece);
        }
        Some(piece)
    }
}
