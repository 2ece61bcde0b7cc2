//! One replica of a partition, and its part in replication. Lives on the partition's shard; does no I/O.
//! - `committed_start <= log_start <= high_watermark <= log_end`.
//! - What is below the high watermark is committed: only that is acknowledged or shown to consumers.
//! - Two logs that have a batch of one epoch at one offset are the same up to there, but for what compaction
//!   has removed.

mod compacted;
mod epochs;
mod follower;
mod lag;
mod leader;
mod messages;
mod stream;
#[cfg(test)]
mod tests;

pub use compacted::Compacted;
pub use epochs::EpochHistory;
pub use follower::{Cut, CutError, Follower};
pub use lag::Patience;
pub use leader::{Hindrance, Leader, Member};
pub use messages::{Held, Lane, Position, Question, Told};
pub use stream::{Step, Stream};

use crate::{
    batch::Header,
    producer::Producers,
    types::{LeaderEpoch, Offset},
};

#[derive(Default)]
pub struct Replica {
    /// The log start that every electable replica has on its disk, and so the one that clients are told.
    committed_start: Offset,
    log_start: Offset,
    high_watermark: Offset,
    log_end: Offset,
    /// Of the last batch appended, which spares most appends a look at the history.
    last_epoch: Option<LeaderEpoch>,
    pub history: History,
}

/// What follows from the batches in the log, and is kept in checkpoints so that they need not be read again.
/// It is frozen for the checkpoint's format version.
#[derive(Clone, Debug, Default, PartialEq, Eq, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub struct History {
    pub epochs: EpochHistory,
    pub producers: Producers,
    pub compaction: Compacted,
}

impl History {
    /// Forgets the batches that reach past `end`.
    pub fn truncate(&mut self, end: Offset) {
        self.epochs.truncate(end);
        self.producers.truncate(end);
        self.compaction.truncate(end);
    }

    /// Takes in a batch that recovery has found. A damaged one has no header.
    pub fn replay(&mut self, epoch: LeaderEpoch, base_offset: Offset, header: Option<&Header>, now_ms: i64) {
        self.epochs.record(epoch, base_offset);
        let Some(header) = header else { return self.compaction.record_end(None) };
        self.producers.record(header, now_ms);
        self.compaction.record(header);
    }

    /// Whether a replica that copies the log needs this batch's header to arrive at the same history.
    pub fn rests_on(&self, header: &Header) -> bool {
        self.epochs.begins_at(header.base_offset) || self.producers.remembers(header)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Marks {
    pub log_start: Offset,
    pub high_watermark: Offset,
    pub leader_epoch: LeaderEpoch,
}

impl Replica {
    /// `committed` may lag behind what was committed.
    pub fn recovered(log: Held, committed: Held, history: History) -> Self {
        let mut replica = Self { log_end: log.end, last_epoch: history.epochs.last(), history, ..Self::default() };
        replica.history.compaction.record_end(Some(log.end));
        // A high watermark inside a gap would leave a consumer nothing to read on its way there.
        replica.high_watermark = committed.end.max(log.start).max(replica.history.compaction.holes_end().min(log.end));
        replica.move_log_start(log.start);
        replica.committed_start = committed.start.min(log.start);
        replica
    }

    pub fn log_start(&self) -> Offset {
        self.log_start
    }

    pub fn high_watermark(&self) -> Offset {
        self.high_watermark
    }

    pub fn log_end(&self) -> Offset {
        self.log_end
    }

    /// All that the log has, synced or not.
    pub fn log(&self) -> Held {
        Held { start: self.log_start, end: self.log_end }
    }

    pub fn committed(&self) -> Held {
        Held { start: self.committed_start, end: self.high_watermark }
    }

    pub fn position(&self) -> Position {
        Position { last_epoch: self.last_epoch, log: self.log() }
    }

    /// Whether `header` may come next, perhaps after a gap. A log that starts inside a batch takes that batch first.
    #[inline]
    pub fn is_next(&self, header: &Header) -> bool {
        let straddles = || self.log_start == self.log_end && (header.base_offset..header.end()).contains(&self.log_end);
        (header.base_offset >= self.log_end || straddles()) && Some(header.leader_epoch) >= self.last_epoch
    }

    #[inline]
    pub fn appended(&mut self, header: &Header, now_ms: i64) {
        assert!(self.is_next(header), "a batch at {} cannot follow {}", header.base_offset, self.log_end);
        self.log_end = header.end();
        if self.last_epoch.replace(header.leader_epoch) != Some(header.leader_epoch) {
            self.history.epochs.record(header.leader_epoch, header.base_offset);
        }
        self.history.producers.record(header, now_ms);
        if self.history.compaction.record(header) {
            self.high_watermark = self.log_end;
        }
    }

    /// Raises the committed marks as far as `to` and the log allow. False if neither has moved.
    #[inline]
    pub fn commit(&mut self, to: Held) -> bool {
        let before = self.committed();
        self.committed_start = before.start.max(to.start.min(self.log_start));
        self.high_watermark = before.end.max(to.end.min(self.log_end));
        self.committed() != before
    }

    pub fn move_log_start(&mut self, start: Offset) {
        assert!(start <= self.high_watermark, "log start {start} would pass the high watermark");
        self.log_start = self.log_start.max(start);
        self.history.epochs.forget_before(self.log_start);
    }

    pub fn truncate(&mut self, end: Offset) {
        assert!(self.log_start <= end && end <= self.log_end);
        (self.log_end, self.high_watermark) = (end, self.high_watermark.min(end));
        self.history.truncate(end);
        self.last_epoch = self.history.epochs.last();
    }

    /// The history of an empty log that starts at `start`.
    pub fn history_before(&self, start: Offset) -> History {
        let mut history = self.history.clone();
        history.truncate(start);
        history
    }

    /// Empties the log, which then starts at `start`.
    pub fn restart(&mut self, start: Offset, mut history: History) {
        history.compaction.revision = self.history.compaction.revision.wrapping_add(1);
        let committed = Held { start: self.committed_start, end: start };
        *self = Self::recovered(Held { start, end: start }, committed, history);
    }
}
