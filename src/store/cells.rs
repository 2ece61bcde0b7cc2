//! Turns scattered ranges of bytes into few reads. An extent is divided into cells of 128 blocks, the blocks wanted of a
//! cell are the bits of one number, and no read crosses a cell. So nothing has to be sorted. Does no I/O.

use crate::runtime::BLOCK;
use std::{iter, ops::Range};

const BLOCK_BYTES: u32 = BLOCK as u32;
pub(super) const CELL_BYTES: u32 = u128::BITS * BLOCK_BYTES;
/// Reading through a gap of this many blocks costs less than a second read.
const GAP_BLOCKS_MAX: u32 = 2;

/// Some of the blocks of one cell.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Blocks(u128);

/// The parts of `range` that lie in one cell each, with their cells' numbers.
pub(super) fn split(mut range: Range<u32>) -> impl Iterator<Item = (u32, Range<u32>)> {
    iter::from_fn(move || {
        let cell = range.start / CELL_BYTES;
        let part = range.start..range.end.min((cell + 1).saturating_mul(CELL_BYTES));
        range.start = part.end;
        (!part.is_empty()).then_some((cell, part))
    })
}

impl Blocks {
    pub const ALL: Self = Self(u128::MAX);

    /// `part` comes from `split`.
    pub fn of(part: &Range<u32>) -> Self {
        let (first, last) = (part.start % CELL_BYTES / BLOCK_BYTES, (part.end - 1) % CELL_BYTES / BLOCK_BYTES);
        Self(u128::MAX >> (u128::BITS - 1 - last) & u128::MAX << first)
    }

    pub fn add(&mut self, other: Self) {
        self.0 |= other.0;
    }

    pub fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    /// With the small gaps between them filled.
    pub fn joined(self) -> Self {
        let mut filled = self.0;
        for gap in 1..=GAP_BLOCKS_MAX {
            let before_gaps = self.0 & self.0 >> (gap + 1);
            (1..=gap).for_each(|block| filled |= before_gaps << block);
        }
        Self(filled)
    }

    /// The bytes of each stretch of adjacent blocks, in order.
    pub fn spans(mut self, cell: u32) -> impl Iterator<Item = Range<u32>> {
        iter::from_fn(move || {
            let first = (self.0 != 0).then(|| self.0.trailing_zeros())?;
            let end = first + (self.0 >> first).trailing_ones();
            self.0 &= u128::MAX.checked_shl(end).unwrap_or(0);
            Some(cell * CELL_BYTES + first * BLOCK_BYTES..cell * CELL_BYTES + end * BLOCK_BYTES)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_become_whole_blocks_that_are_joined_over_small_gaps_and_never_cross_a_cell() {
        let at = |block: u32| block * BLOCK_BYTES;
        let mut cells = [Blocks::default(); 3];
        for range in [5..6, at(3)..at(4), at(7) + 1..at(8) + 1, at(10)..at(10), at(127) + 9..at(256) + 1] {
            split(range).for_each(|(cell, part)| cells[cell as usize].add(Blocks::of(&part)));
        }
        let spans: Vec<_> = (0..).zip(cells).flat_map(|(cell, blocks)| blocks.joined().spans(cell)).collect();
        assert_eq!(spans, [0..at(4), at(7)..at(9), at(127)..at(128), at(128)..at(256), at(256)..at(257)]);
    }
}
