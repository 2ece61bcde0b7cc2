//! A sparse file: what a read sees, what the medium holds, and the unsynced versions between the two.

use super::chance::Chance;
use crate::runtime::BLOCK;
use bytes::{Bytes, BytesMut};
use std::{collections::BTreeMap, mem};

const SECTOR: usize = 512;
static ZEROS: [u8; BLOCK] = [0; BLOCK];

/// What a power cut does to an unsynced block. A size or a name is undone by `Drop`, and kept by `Keep`;
/// the other two toss a coin.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Drop,
    Keep,
    /// Each sector is old or new.
    Tear,
    /// Some sectors are noise, even those that the write left as they were.
    Garble,
}

impl Fate {
    pub const ALL: [Self; 4] = [Self::Drop, Self::Keep, Self::Tear, Self::Garble];

    pub(super) fn keeps(self, chance: &Chance) -> bool {
        self == Self::Keep || self != Self::Drop && chance.one_in(2)
    }
}

/// Orders the changes to a disk.
pub(super) type Stamp = u64;

/// The changes that a sync makes durable: those made before it was submitted, and the write that it is linked to.
#[derive(Clone, Copy)]
pub(super) struct Cover {
    pub before: Stamp,
    pub own: Option<Stamp>,
}

impl Cover {
    /// Removes the versions up to the last one covered, and returns them.
    pub fn take<T>(self, versions: &mut Vec<(Stamp, T)>) -> impl Iterator<Item = T> {
        let covered = versions.iter().rposition(|(stamp, _)| *stamp < self.before || Some(*stamp) == self.own);
        versions.drain(..covered.map_or(0, |last| last + 1)).map(|(_, version)| version)
    }
}

#[derive(Default)]
pub(super) struct File {
    live: Contents,
    durable: Contents,
    unsynced_blocks: BTreeMap<u64, Vec<(Stamp, Bytes)>>,
    unsynced_sizes: Vec<(Stamp, u64)>,
}

#[derive(Clone, Default)]
struct Contents {
    size: u64,
    /// Whole blocks by number; a missing one is zeros.
    blocks: BTreeMap<u64, Bytes>,
}

impl File {
    pub fn size(&self) -> u64 {
        self.live.size
    }

    pub fn read(&self, position: u64, length: usize, buffer: &mut BytesMut) -> usize {
        self.live.read(position, length, buffer)
    }

    pub fn durable_range(&self, position: u64, length: usize) -> Bytes {
        let mut buffer = BytesMut::with_capacity(length.min(self.durable.size as usize));
        self.durable.read(position, length, &mut buffer);
        buffer.freeze()
    }

    pub fn write(&mut self, stamp: Stamp, position: u64, bytes: &[u8]) {
        let mut done = 0;
        for (number, within) in spans(position, bytes.len()) {
            let (old, new) = (self.live.block(number), &bytes[done..][..within.len()]);
            done += within.len();
            let block = match new == ZEROS {
                true => Bytes::from_static(&ZEROS),
                false => [&old[..within.start], new, &old[within.end..]].concat().into(),
            };
            self.change(stamp, number, block);
        }
        self.extend(stamp, position + bytes.len() as u64);
    }

    /// A sync of this change makes the size durable even if another, unsynced, had raised it already.
    pub fn extend(&mut self, stamp: Stamp, size: u64) {
        if size > self.live.size.min(self.durable.size) {
            self.live.size = self.live.size.max(size);
            self.unsynced_sizes.push((stamp, self.live.size));
        }
    }

    pub fn empty(&mut self, stamp: Stamp) {
        for number in mem::take(&mut self.live).blocks.into_keys() {
            self.change(stamp, number, Bytes::from_static(&ZEROS));
        }
        self.unsynced_sizes.push((stamp, 0));
    }

    pub fn sync(&mut self, cover: Cover) {
        self.take_blocks(cover).into_iter().for_each(|(number, block)| drop(self.durable.blocks.insert(number, block)));
        self.durable.size = cover.take(&mut self.unsynced_sizes).last().unwrap_or(self.durable.size);
    }

    /// What a failed sync does to the page cache: the blocks count as clean, and never reach the medium.
    pub fn forget(&mut self, cover: Cover) {
        self.take_blocks(cover);
    }

    /// Returns how many blocks were unsynced.
    pub fn cut_power(&mut self, fates: &[Fate], chance: &Chance) -> usize {
        let unsynced = mem::take(&mut self.unsynced_blocks);
        for (&number, versions) in &unsynced {
            let fate = chance.pick(fates);
            let version = if fate == Fate::Keep { versions.len() - 1 } else { chance.below(versions.len()) };
            let mut block = self.durable.block(number).to_vec();
            let noisy = chance.below(BLOCK / SECTOR);
            for (index, (old, new)) in block.chunks_mut(SECTOR).zip(versions[version].1.chunks(SECTOR)).enumerate() {
                if fate == Fate::Garble && (index == noisy || chance.one_in(2)) {
                    chance.draw(|random| random.fill(old));
                } else if fate.keeps(chance) {
                    old.copy_from_slice(new);
                }
            }
            self.durable.blocks.insert(number, block.into());
        }
        for (_, size) in mem::take(&mut self.unsynced_sizes) {
            if chance.pick(fates).keeps(chance) {
                self.durable.size = size;
            }
        }
        self.durable.zero_past_end();
        self.live = self.durable.clone();
        unsynced.len()
    }

    pub fn flip_bit(&mut self, position: u64, bit: u8) {
        for contents in [&mut self.live, &mut self.durable] {
            contents.edit(position, |rest| rest[0] ^= 1 << bit);
        }
    }

    fn change(&mut self, stamp: Stamp, number: u64, block: Bytes) {
        self.live.blocks.insert(number, block.clone());
        self.unsynced_blocks.entry(number).or_default().push((stamp, block));
    }

    fn take_blocks(&mut self, cover: Cover) -> Vec<(u64, Bytes)> {
        let mut taken = Vec::new();
        self.unsynced_blocks.retain(|&number, versions| {
            taken.extend(cover.take(versions).last().map(|block| (number, block)));
            !versions.is_empty()
        });
        taken
    }
}

impl Contents {
    fn block(&self, number: u64) -> &[u8] {
        self.blocks.get(&number).map_or(&ZEROS, |block| block)
    }

    fn read(&self, position: u64, length: usize, buffer: &mut BytesMut) -> usize {
        let length = length.min(self.size.saturating_sub(position) as usize);
        spans(position, length).for_each(|(number, within)| buffer.extend_from_slice(&self.block(number)[within]));
        length
    }

    /// Changes a block from `position` to its end.
    fn edit(&mut self, position: u64, edit: impl FnOnce(&mut [u8])) {
        let mut block = self.block(position / BLOCK as u64).to_vec();
        edit(&mut block[position as usize % BLOCK..]);
        self.blocks.insert(position / BLOCK as u64, block.into());
    }

    fn zero_past_end(&mut self) {
        self.edit(self.size, |rest| rest.fill(0));
        self.blocks.split_off(&self.size.div_ceil(BLOCK as u64));
    }
}

/// The blocks that a range of a file touches, and the part of each.
fn spans(position: u64, length: usize) -> impl Iterator<Item = (u64, std::ops::Range<usize>)> {
    let (start, end) = (position as usize, position as usize + length);
    let numbers = if length == 0 { 0..0 } else { start / BLOCK..end.div_ceil(BLOCK) };
    numbers.map(move |number| (number as u64, start.saturating_sub(number * BLOCK)..BLOCK.min(end - number * BLOCK)))
}
