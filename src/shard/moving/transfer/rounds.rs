//! How the new copy catches up. Each round copies what the source had at its start, so rounds get shorter.

use super::{Errand, MoveStep, Transfer};
use crate::{
    runtime,
    shard::{
        moving::{MoveError, RETRY_PAUSE, source::Snapshot},
        replication::{Side, Throttles},
    },
    types::Offset,
};
use std::{sync::Arc, time::Duration};

/// After a round this short, so little is left that the source can pause for it.
const BRIEF_ROUND: Duration = Duration::from_millis(250);
/// The balancer gives up after this many rounds. An operator's move goes on until it is cancelled.
const BALANCER_ROUNDS_MAX: u32 = 64;
/// A throttled piece is about this part of a second's bytes.
const THROTTLED_PIECES_PER_SECOND: u64 = 8;

/// What became of one pass over all that the new copy lacked.
struct Round {
    snapshot: Arc<Snapshot>,
    is_complete: bool,
    is_brief: bool,
}

impl Transfer<'_> {
    /// Returns when little is left to copy, and the controller has just answered.
    pub(super) async fn catch_up(&self, rest: Duration) -> Result<(), MoveError> {
        runtime::sleep(rest).await;
        let mut has_answered = false;
        loop {
            if matches!(self.errand, Errand::Balance { .. }) && self.rounds.get() >= BALANCER_ROUNDS_MAX {
                return Err(MoveError::Outpaced);
            }
            let round = self.round(true).await?;
            let is_close = round.is_complete && round.is_brief;
            if is_close && has_answered {
                return Ok(());
            }
            has_answered = is_close && (self.mover.ask)(Vec::new()).await && self.mover.broker().is_active();
            if !round.is_complete || (is_close && !has_answered) {
                runtime::sleep(RETRY_PAUSE).await;
            }
        }
    }

    /// True once the new copy has synced all that the paused source holds.
    pub(super) async fn last_round(&self) -> Result<bool, MoveError> {
        let (Round { snapshot, is_complete, .. }, name) = (self.round(false).await?, self.name);
        if is_complete {
            self.at_target(async move |shard| shard.complete_arrival(name, &snapshot).await).await?;
            runtime::witness(|| MoveStep::Synced);
        }
        Ok(is_complete)
    }

    /// Copies up to where the source's log ends now, unless a truncation or a deletion gets in the way.
    async fn round(&self, is_paced: bool) -> Result<Round, MoveError> {
        let (key, name, began) = (self.key, self.name, runtime::now());
        self.rounds.update(|rounds| rounds.saturating_add(1));
        let snapshot = Arc::new(self.at_source(async move |shard| shard.snapshot(key)).await?);
        let (shared, cuts, end) = (snapshot.clone(), snapshot.cuts, snapshot.log.end);
        let cut = cuts.lowest.filter(|_| cuts != self.cuts.get());
        let mut next = self.at_target(async move |shard| shard.align(name, &shared, cut)).await?;
        self.cuts.set(cuts);
        if next == snapshot.log.start {
            self.note_copied(next, |_| 0);
        }
        let (mut pieces, mut waited) = (0, Duration::ZERO);
        while next < end {
            let rate = self.rate().filter(|_| is_paced);
            let bytes_max = rate.map_or(usize::MAX, |rate| (rate / THROTTLED_PIECES_PER_SECOND) as usize);
            let piece =
                self.at_source(async move |shard| shard.read_piece(key, next..end, cuts, bytes_max).await).await?;
            if piece.is_empty() {
                break;
            }
            let (shared, bytes) = (snapshot.clone(), piece.len());
            next = self.at_target(async move |shard| shard.take_piece(name, &shared, piece).await).await?;
            self.note_copied(next, |before| before + bytes as u64);
            runtime::witness(|| MoveStep::Copied);
            let copied_at = runtime::now();
            if rate.is_some() {
                self.pace(bytes).await;
            }
            (pieces, waited) = (pieces + 1, waited + copied_at.elapsed());
        }
        // On a slow disk no round is short, and one piece is as little as can be left.
        let is_brief = began.elapsed() <= BRIEF_ROUND || (pieces <= 1 && waited <= BRIEF_ROUND);
        Ok(Round { snapshot, is_complete: next == end, is_brief })
    }

    fn rate(&self) -> Option<u64> {
        let own =
            if let Errand::Balance { bytes_per_second, .. } = self.errand { Some(bytes_per_second) } else { None };
        own.into_iter().chain(self.throttles().rate(Side::Mover)).min()
    }

    async fn pace(&self, bytes: usize) {
        let began = runtime::now();
        Throttles::wait(|| self.throttles(), Side::Mover, bytes).await;
        if let Errand::Balance { bytes_per_second, .. } = self.errand {
            runtime::sleep_until(began + Duration::from_secs_f64(bytes as f64 / bytes_per_second as f64)).await;
        }
    }

    fn throttles(&self) -> Throttles {
        self.mover.publisher.seating.borrow().view.throttles.clone()
    }

    fn note_copied(&self, end: Offset, bytes: impl FnOnce(u64) -> u64) {
        self.mover.has_copied.set(true);
        self.report(|progress| (progress.end, progress.bytes) = (end, bytes(progress.bytes)));
    }
}
