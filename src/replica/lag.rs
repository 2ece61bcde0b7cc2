//! How a follower is keeping up. Time is counted in the leader's ticks, so a leader that was itself frozen blames
//! nobody. A follower owes only what the leader has synced, so neither does a leader whose own disk is stuck.

use super::Held;
use crate::types::Offset;

/// The first wait before a dropped follower may return. It doubles with each drop, up to 16 times as long.
const BAN_TICKS: u16 = 5;
const STRIKES_MAX: u8 = 4;
/// Earlier drops are forgiven after this many ticks in sync under load.
const FORGIVING_TICKS: u16 = 300;

/// In ticks.
#[derive(Clone, Copy)]
pub struct Patience {
    /// With no progress at all.
    pub stall: u32,
    /// With too little to catch up.
    pub lag: u32,
}

#[derive(Default)]
pub(super) struct Lag {
    seen: Held,
    /// The leader's end when the follower last reached its target.
    target: Offset,
    stalled: u32,
    behind: u32,
    banned: u16,
    calm: u16,
    strikes: u8,
}

impl Lag {
    pub fn tick(&mut self, held: Held, leader: Held) {
        let is_stalled = std::mem::replace(&mut self.seen, held) == held && !held.reaches(leader);
        self.stalled = if is_stalled { self.stalled.saturating_add(1) } else { 0 };
        if held.end >= self.target {
            (self.target, self.behind) = (leader.end, 0);
        } else {
            self.behind = self.behind.saturating_add(1);
        }
        self.banned = self.banned.saturating_sub(1);
        self.calm = self.calm.saturating_add(1);
    }

    pub fn is_stalled_for(&self, ticks: u32) -> bool {
        self.stalled > ticks
    }

    pub fn is_behind_for(&self, ticks: u32) -> bool {
        self.behind.max(self.stalled) > ticks
    }

    /// Whether it has what the leader had at the last tick.
    pub fn is_close(&self, held: Held) -> bool {
        self.behind == 0 && self.seen != Held::default() && held.end >= self.target
    }

    pub fn is_banned(&self) -> bool {
        self.banned > 0
    }

    pub fn ban(&mut self) {
        let strikes = if self.calm >= FORGIVING_TICKS { 0 } else { self.strikes };
        (self.banned, self.strikes, self.calm) = (BAN_TICKS << strikes, STRIKES_MAX.min(strikes + 1), 0);
    }

    /// Keeps a follower that the controller has just refused from being proposed again at once.
    pub fn pause(&mut self) {
        self.banned = self.banned.max(2);
    }

    /// It starts afresh, as a member that has caught up.
    pub fn forgive_delay(&mut self) {
        (self.target, self.stalled, self.behind) = (Offset(0), 0, 0);
    }
}
