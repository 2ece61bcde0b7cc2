//! Which leader epoch wrote which offsets.

use crate::types::{LeaderEpoch, Offset};

/// Each epoch that wrote a batch, and its first offset. Both rise. It reaches back to the offset before the log start,
/// so that even an empty log can be compared with another.
#[derive(Clone, Debug, Default, PartialEq, Eq, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub struct EpochHistory(Vec<(LeaderEpoch, Offset)>);

impl EpochHistory {
    #[inline]
    pub fn record(&mut self, epoch: LeaderEpoch, base_offset: Offset) {
        if self.last() < Some(epoch) {
            self.0.reserve_exact(1);
            self.0.push((epoch, base_offset));
        }
    }

    pub fn last(&self) -> Option<LeaderEpoch> {
        self.0.last().map(|(epoch, _)| *epoch)
    }

    pub fn forget_before(&mut self, start: Offset) {
        self.0.drain(..self.count_below(start).saturating_sub(1));
    }

    pub fn truncate(&mut self, end: Offset) {
        self.0.truncate(self.count_below(end));
    }

    pub fn begins_at(&self, offset: Offset) -> bool {
        self.0.get(self.count_below(offset)).is_some_and(|(_, first)| *first == offset)
    }

    pub fn epoch_at(&self, offset: Offset) -> Option<LeaderEpoch> {
        self.epoch_before(offset + 1)
    }

    /// The epoch of the last offset below `end`.
    pub fn epoch_before(&self, end: Offset) -> Option<LeaderEpoch> {
        self.0[..self.count_below(end)].last().map(|(epoch, _)| *epoch)
    }

    /// The greatest epoch not above `asked`, if there is one, and where the next began.
    pub fn end_of(&self, asked: LeaderEpoch, log_end: Offset) -> (Option<LeaderEpoch>, Offset) {
        let (known, later) = self.0.split_at(self.0.partition_point(|(epoch, _)| *epoch <= asked));
        (known.last().map(|(epoch, _)| *epoch), later.first().map_or(log_end, |(_, first)| *first))
    }

    fn count_below(&self, offset: Offset) -> usize {
        self.0.partition_point(|(_, first)| *first < offset)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_epoch_ends_where_the_next_that_wrote_begins() {
        let mut history = EpochHistory::default();
        for (epoch, offset) in [(2, 0), (2, 5), (4, 10), (5, 20)] {
            history.record(LeaderEpoch(epoch), Offset(offset));
        }
        let end = |history: &EpochHistory, asked| {
            let (epoch, end) = history.end_of(LeaderEpoch(asked), Offset(30));
            (LeaderEpoch::to_wire(epoch), end.0)
        };
        assert_eq!([1, 2, 3, 5, 6].map(|asked| end(&history, asked)), [(-1, 0), (2, 10), (2, 10), (5, 30), (5, 30)]);

        history.forget_before(Offset(20));
        assert_eq!(end(&history, 2), (-1, 10));
        assert_eq!([9, 19, 20].map(|at| LeaderEpoch::to_wire(history.epoch_at(Offset(at)))), [-1, 4, 5]);

        history.truncate(Offset(20));
        assert_eq!(history.last(), Some(LeaderEpoch(4)));
    }
}
