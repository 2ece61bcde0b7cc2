//! A replica's side of following: whom it listens to, and what it gives up to match the leader's log.

use super::{Question, Replica};
use crate::{
    metadata::Partition,
    types::{BrokerId, LeaderEpoch, Offset},
};

pub struct Follower {
    pub epoch: LeaderEpoch,
    pub is_in_sync: bool,
    leader: Option<BrokerId>,
    lossy_epoch: Option<LeaderEpoch>,
    /// Of the leader's latest question. What an older connection still delivers has a lower one.
    attempt: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cut {
    Nothing,
    From(Offset),
    /// The log will be empty, and start there.
    All(Offset),
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("its leader lacks the committed offsets {from} to {to}, and no unclean election explains that")]
pub struct CutError {
    from: Offset,
    to: Offset,
}

impl Follower {
    /// `before` is what this replica was until now, if it followed.
    pub fn new(own_id: BrokerId, state: &Partition, before: Option<&Self>) -> Self {
        Self {
            epoch: state.leader_epoch,
            is_in_sync: state.in_sync.contains(&own_id),
            leader: state.leader,
            lossy_epoch: state.lossy_epoch,
            attempt: before.filter(|before| before.epoch == state.leader_epoch).and_then(|before| before.attempt),
        }
    }

    #[inline]
    pub fn follows(&self, leader: BrokerId, epoch: LeaderEpoch) -> bool {
        (self.leader, self.epoch) == (Some(leader), epoch)
    }

    /// Whether batches of this attempt continue the log that the leader has compared with its own.
    #[inline]
    pub fn is_current(&self, attempt: u32) -> bool {
        self.attempt == Some(attempt)
    }

    /// What a question calls for, or `None` if a later one has been asked.
    pub fn hear(&mut self, attempt: u32, question: Question, replica: &Replica) -> Result<Option<Cut>, CutError> {
        if self.attempt >= Some(attempt) {
            return Ok(None);
        }
        self.attempt = Some(attempt);
        let epochs = &replica.history.epochs;
        let (cut, kept) = match question {
            Question::Where => return Ok(Some(Cut::Nothing)),
            Question::Restart { start } => (Cut::All(start), start),
            Question::Rebuild { start } => (Cut::All(start), replica.log_end()),
            Question::Cut { epoch, end } => match cut_point(replica, epoch, end) {
                end if end == replica.log_end() => (Cut::Nothing, end),
                // What is left might end in a gap, or lack records that only the part cut off superseded.
                end if end > replica.log_start() && end < replica.history.compaction.holes_end() => {
                    (Cut::All(Offset(0)), end)
                }
                end if end > replica.log_start() => (Cut::From(end), end),
                end if end == replica.log_start() => (Cut::All(end), end),
                _ => (Cut::All(Offset(0)), Offset(0)),
            },
        };
        let committed = replica.high_watermark();
        if kept < committed && self.lossy_epoch <= epochs.epoch_before(committed) {
            return Err(CutError { from: kept, to: committed });
        }
        Ok(Some(cut))
    }
}

/// The leader's `end` is the edge of a batch here only if this log has that very epoch. If not, the next question
/// will be about an earlier one.
fn cut_point(replica: &Replica, epoch: LeaderEpoch, end: Offset) -> Offset {
    let (known, own_end) = replica.history.epochs.end_of(epoch, replica.log_end());
    if known == Some(epoch) { own_end.min(end) } else { own_end }
}
