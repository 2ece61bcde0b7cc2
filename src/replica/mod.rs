//! One replica of a partition. Lives on the partition's shard; does no I/O.
//! - `log_start <= high_watermark <= log_end`, and none of them falls.
//! - What is below the high watermark is committed: only that is acknowledged or shown to consumers.

mod epochs;

pub use epochs::EpochHistory;

use crate::{
    batch::Header,
    producer::Producers,
    types::{LeaderEpoch, Offset},
};

#[derive(Default)]
pub struct Replica {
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
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Marks {
    pub log_start: Offset,
    pub high_watermark: Offset,
    pub leader_epoch: LeaderEpoch,
}

impl Replica {
    /// A replica whose whole log is committed.
    pub fn recovered(log_start: Offset, log_end: Offset, history: History) -> Self {
        let mut replica = Self { log_start: Offset(0), high_watermark: log_end, log_end, last_epoch: None, history };
        replica.move_log_start(log_start);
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

    #[inline]
    pub fn appended(&mut self, header: &Header, now_ms: i64) {
        assert_eq!(header.base_offset, self.log_end);
        self.log_end = header.end();
        if self.last_epoch.replace(header.leader_epoch) != Some(header.leader_epoch) {
            self.history.epochs.record(header.leader_epoch, header.base_offset);
        }
        self.history.producers.record(header, now_ms);
    }

    #[inline]
    pub fn synced(&mut self, end: Offset) {
        assert!(self.high_watermark < end && end <= self.log_end);
        self.high_watermark = end;
    }

    pub fn move_log_start(&mut self, start: Offset) {
        assert!(start <= self.high_watermark, "log start {start} would pass the high watermark");
        self.log_start = self.log_start.max(start);
        self.history.epochs.forget_before(self.log_start);
    }
}
