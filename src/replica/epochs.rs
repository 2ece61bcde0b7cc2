//! Which leader epoch wrote which offsets.

use crate::types::{LeaderEpoch, Offset};

/// Each epoch that wrote a batch, and its first offset. Both rise.
#[derive(Clone, Debug, Default, PartialEq, Eq, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub struct EpochHistory(Vec<(LeaderEpoch, Offset)>);

impl EpochHistory {
    #[inline]
    pub fn record(&mut self, epoch: LeaderEpoch, base_offset: Offset) {
        if self.0.last().is_none_or(|(last, _)| *last < epoch) {
            self.0.reserve_exact(1);
            self.0.push((epoch, base_offset));
        }
    }

    pub fn forget_before(&mut self, start: Offset) {
        let passed = self.0.partition_point(|(_, first)| *first <= start);
        if let Some(last_passed) = passed.checked_sub(1) {
            self.0.drain(..last_passed);
            self.0[0].1 = start;
        }
    }

    pub fn epoch_at(&self, offset: Offset) -> Option<LeaderEpoch> {
        self.0.iter().rev().find(|(_, first)| *first <= offset).map(|(epoch, _)| *epoch)
    }

    /// As OffsetForLeaderEpoch answers: the greatest epoch not above `asked` (or `asked` itself, if all are above it),
    /// and where the next began. `None` for an epoch that is yet to come.
    pub fn end_of(&self, asked: LeaderEpoch, current: LeaderEpoch, log_end: Offset) -> Option<(LeaderEpoch, Offset)> {
        let (known, later) = self.0.split_at(self.0.partition_point(|(epoch, _)| *epoch <= asked));
        let epoch = known.last().filter(|_| asked < current).map_or(asked, |(epoch, _)| *epoch);
        (asked <= current).then(|| (epoch, later.first().map_or(log_end, |(_, first)| *first)))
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
            history.end_of(LeaderEpoch(asked), LeaderEpoch(7), Offset(30)).map(|(epoch, end)| (epoch.0, end.0))
        };
        let ends = [1, 2, 3, 5, 6, 7, 8].map(|asked| end(&history, asked));
        assert_eq!(
            ends,
            [Some((1, 0)), Some((2, 10)), Some((2, 10)), Some((5, 30)), Some((5, 30)), Some((7, 30)), None]
        );

        history.forget_before(Offset(12));
        assert_eq!(end(&history, 2), Some((2, 12)));
        assert_eq!([11, 12, 20].map(|at| history.epoch_at(Offset(at)).map(|epoch| epoch.0)), [None, Some(4), Some(5)]);
    }
}
