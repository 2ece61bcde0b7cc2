//! When the cleaner has to work, and which extents it empties. Does no I/O.

use crate::store::{
    extents::Usage,
    format::{ExtentId, ReplicaId},
};
use std::collections::BTreeSet;

/// Dead bytes stay below this part of the live ones, plus the slack. It is above the padding of 16 KiB batches.
const DEAD_DIVISOR: u64 = 6;
/// So that the oldest extents, which retention is about to empty, are not copied.
const SLACK_EXTENTS: u64 = 2;
const EXTENTS_MAX: usize = 64;
/// Pieces below the first size are regrouped, up to the second.
const FLASH_PIECE_BYTES: (u64, u64) = (12 << 10, 128 << 10);
const ROTATIONAL_PIECE_BYTES: (u64, u64) = (256 << 10, 1 << 20);
/// Many topics are read while they are in memory, and deleted soon after.
const REGROUP_AGE_MS: i64 = 30_000;
/// Extents are merged with those whose pieces are within about this factor of their own.
const TIER_FACTOR: u64 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Goal {
    Space,
    Index,
    /// The only one that can wait.
    Regroup,
}

/// What a store has, and what it may have.
#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub usage: Usage,
    pub extent_bytes: u64,
    pub is_disk_full: bool,
    pub index_bytes: usize,
    pub index_bytes_max: usize,
    /// How much the cleaner sorts in memory.
    pub window_bytes: u64,
    pub is_rotational: bool,
}

/// What is live in one sealed extent.
#[derive(Clone, Copy, Debug)]
pub(super) struct Tally {
    pub extent: ExtentId,
    pub usage: Usage,
    pub first_replica: ReplicaId,
    pub replicas: u64,
    pub runs: u64,
    pub batches: u64,
    /// The runs that could become one with a neighbour.
    pub joinable: u64,
    /// Of the runs that are not about to expire.
    pub lasting_bytes: u64,
    pub written_ms: i64,
    pub has_damage: bool,
}

impl Tally {
    /// How many reads it takes to read its replicas one by one.
    pub fn pieces(&self) -> u64 {
        if self.extent.is_cleaners() || self.replicas <= 2 { self.replicas } else { self.batches }
    }
}

impl Limits {
    pub fn is_past(&self, goal: Goal) -> bool {
        match goal {
            Goal::Space => self.is_wasteful(self.usage, if self.is_disk_full { 0 } else { SLACK_EXTENTS }),
            Goal::Index => self.index_bytes > self.index_bytes_max / 2,
            Goal::Regroup => false,
        }
    }

    pub fn is_far_past(&self, goal: Goal) -> bool {
        match goal {
            Goal::Space => self.is_wasteful(self.usage, 2 * SLACK_EXTENTS),
            Goal::Index => self.index_bytes > self.index_bytes_max / 4 * 3,
            Goal::Regroup => false,
        }
    }

    fn is_wasteful(&self, usage: Usage, slack_extents: u64) -> bool {
        usage.dead_bytes() > usage.live_bytes / DEAD_DIVISOR + slack_extents * self.extent_bytes
    }

    /// The emptiest extents, until the dead bytes are well within their bound. It is the best first.
    pub fn emptiest(&self, mut tallies: Vec<Tally>) -> Vec<Tally> {
        tallies.retain(|tally| !tally.has_damage);
        let mut left = tallies.iter().fold(Usage::default(), |sum, tally| sum.with(tally.usage));
        if !(Self { usage: left, ..*self }).is_past(Goal::Space) {
            return Vec::new();
        }
        tallies.retain(|tally| self.is_wasteful(tally.usage, 0));
        tallies.sort_by_key(|tally| {
            (1024 * tally.usage.live_bytes / tally.usage.file_bytes, tally.written_ms, tally.extent)
        });
        let mut live_bytes = 0;
        let is_wanted = |tally: &Tally| {
            let is_wanted = self.is_wasteful(left, u64::from(!self.is_disk_full)) && live_bytes < self.window_bytes;
            left.file_bytes -= tally.usage.dead_bytes();
            live_bytes += tally.usage.live_bytes;
            is_wanted
        };
        tallies.into_iter().take(EXTENTS_MAX).take_while(is_wanted).collect()
    }

    /// Sets of extents whose summaries might merge, the densest first.
    pub fn mergeable(&self, mut tallies: Vec<Tally>, random: u64) -> Vec<Vec<Tally>> {
        tallies.retain(|tally| !tally.has_damage && 2 * tally.joinable >= tally.runs);
        tiers(tallies, |tally| tally.runs, u64::MAX, random)
    }

    /// The same for extents of small pieces, and whether some are only too young.
    pub fn scattered(&self, mut tallies: Vec<Tally>, now_ms: i64, random: u64) -> (Vec<Vec<Tally>>, bool) {
        let (small, target) = if self.is_rotational { ROTATIONAL_PIECE_BYTES } else { FLASH_PIECE_BYTES };
        tallies.retain(|tally| {
            let live_bytes = tally.usage.live_bytes;
            !tally.has_damage && live_bytes < small * tally.pieces() && 2 * tally.lasting_bytes >= live_bytes
        });
        let count = tallies.len();
        tallies.retain(|tally| !(0..REGROUP_AGE_MS).contains(&(now_ms - tally.written_ms)));
        let has_young = tallies.len() < count;
        (tiers(tallies, Tally::pieces, target, random), has_young)
    }
}

/// For each size of piece, extents with that size or the next: as many as it takes to give each replica `target_bytes`.
/// They are the first in order and, lest those be of no use for ever, some from a place that `random` picks.
fn tiers(mut tallies: Vec<Tally>, pieces: fn(&Tally) -> u64, target_bytes: u64, random: u64) -> Vec<Vec<Tally>> {
    let tier = |tally: &Tally| (tally.usage.live_bytes / pieces(tally)).max(1).ilog(TIER_FACTOR);
    // A run's neighbours lie in the log's extents of about its age, or in the cleaner's for about the same replicas.
    tallies.sort_by_key(|it| (it.extent.is_cleaners().then_some(it.first_replica), it.written_ms, it.extent));
    let enough = |members: &[Tally]| {
        let (mut bytes, mut replicas) = (0, 1);
        let is_wanted = |tally: &&Tally| {
            let is_wanted = bytes < target_bytes.saturating_mul(replicas);
            (bytes, replicas) = (bytes + tally.usage.live_bytes, replicas.max(tally.replicas));
            is_wanted
        };
        Vec::from_iter(members.iter().take(EXTENTS_MAX).take_while(is_wanted).copied())
    };
    let mut sets: Vec<Vec<Tally>> = Vec::new();
    for lowest in BTreeSet::from_iter(tallies.iter().map(tier)) {
        for highest in [lowest, lowest + 1] {
            let members = Vec::from_iter(tallies.iter().copied().filter(|it| (lowest..=highest).contains(&tier(it))));
            let first = enough(&members);
            let other = enough(&members[random as usize % (members.len() - first.len() + 1)..]);
            for set in [first, other] {
                if !sets.iter().any(|known| known.iter().map(|it| it.extent).eq(set.iter().map(|it| it.extent))) {
                    sets.push(set);
                }
            }
        }
    }
    sets
}
