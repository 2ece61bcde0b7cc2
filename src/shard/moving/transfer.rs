//! One move, from its first copied batch to the switch or the end of the attempt.

use super::{
    MoveError, Mover, Progress, RETRY_PAUSE,
    source::{Cuts, Snapshot},
};
use crate::{
    mailbox::Address,
    metadata::Place,
    runtime,
    shard::{
        Shard,
        copies::CopyKey,
        replication::{Side, Throttles},
        seating::{Seating, Spot},
    },
    types::{DirectoryId, Offset, PartitionKey},
};
use futures_util::future::select;
use std::{cell::Cell, pin::pin, rc::Rc, sync::Arc, time::Duration};

/// After a round this short, so little is left that the source can pause for it.
const BRIEF_ROUND: Duration = Duration::from_millis(250);
/// A pause that is not ready for its switch by then is called off. Each one that is doubles the time, up to a limit.
const PATIENCE_MIN: Duration = Duration::from_millis(500);
const PATIENCE_MAX: Duration = Duration::from_secs(16);
/// The balancer gives up after this many rounds. An operator's move goes on until it is cancelled.
const BALANCER_ROUNDS_MAX: u32 = 64;
/// A throttled piece is about this part of a second's bytes.
const THROTTLED_PIECES_PER_SECOND: u64 = 8;

/// What the simulator is told of a move, through [`runtime::witness`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MoveStep {
    Begun,
    Copied,
    Draining,
    Paused,
    Synced,
    Resumed,
    Switched,
}

#[derive(Clone, Copy)]
pub(super) enum Errand {
    Wish(DirectoryId),
    Balance { site: u16, bytes_per_second: u64 },
}

struct Transfer<'a> {
    mover: &'a Mover,
    key: PartitionKey,
    errand: Errand,
    source: Spot,
    source_shard: Address,
    target: Spot,
    target_shard: Address,
    name: CopyKey,
    to: Place,
    /// Those that the new copy has followed.
    cuts: Cell<Cuts>,
    rounds: Cell<u32>,
}

/// What became of one pass over all that the new copy lacked.
struct Round {
    snapshot: Arc<Snapshot>,
    is_complete: bool,
    is_brief: bool,
}

impl Mover {
    /// Moves a replica. If that fails, the replica is where it was and the new copy is deleted.
    pub(super) async fn transfer(&self, key: PartitionKey, errand: Errand) -> Result<(), MoveError> {
        let view = self.publisher.view();
        let name = format!("{}-{}", view.image.topic(&key.topic).ok_or(MoveError::Gone)?.name, key.index);
        drop(view);
        let outcome = match self.publisher.between_images(|seating| Transfer::plan(self, seating, key, errand)).await {
            Ok(transfer) => transfer.run(&name).await,
            Err(error) => Err(error),
        };
        match &outcome {
            Ok(()) => tracing::info!("Moved {name}"),
            Err(error @ (MoveError::Cancelled | MoveError::Gone)) => tracing::info!("Not moving {name}: {error}"),
            Err(error) => tracing::warn!("Cannot move {name}, which stays where it is: {error}"),
        }
        outcome
    }
}

impl<'a> Transfer<'a> {
    fn plan(mover: &'a Mover, seating: &mut Seating, key: PartitionKey, errand: Errand) -> Result<Self, MoveError> {
        let seat = seating.view.seat(key).ok_or(MoveError::Gone)?;
        let site = match errand {
            Errand::Wish(directory) => seating.least_loaded(directory, seat.is_preferred).ok_or(MoveError::Offline)?,
            Errand::Balance { site, .. } => site,
        };
        let target = seating.reserve(key, seat.spot, site).ok_or(MoveError::Full)?;
        let ((target_shard, name), to) = (seating.locate(key, target), seating.place_of(target));
        let (source, source_shard, cuts, rounds) = (seat.spot, seat.owner, Cell::default(), Cell::default());
        Ok(Self { mover, key, errand, source, source_shard, target, target_shard, name, to, cuts, rounds })
    }

    async fn run(&self, partition: &str) -> Result<(), MoveError> {
        let (key, name, publisher) = (self.key, self.name, &self.mover.publisher);
        let path = self.mover.broker().directory(self.to.directory).map(|directory| directory.path.clone());
        tracing::info!("Moving {partition} to shard {}, in {}", self.target_shard.number(), path.unwrap_or_default());
        let outcome = self.carry_out().await;
        let clear_up = |seating: &mut Seating| {
            publisher.mailbox.send(self.source_shard, move |shard: Rc<Shard>| shard.end_departure(key));
            if seating.take_unclaimed(key, self.target) {
                publisher.mailbox.send(self.target_shard, move |shard: Rc<Shard>| shard.discard(name));
            }
        };
        publisher.between_images(clear_up).await;
        outcome
    }

    async fn carry_out(&self) -> Result<(), MoveError> {
        let (key, name) = (self.key, self.name);
        self.check()?;
        let size = self.at_source(async move |shard| shard.begin_departure(key)).await;
        self.at_target(async move |shard| shard.begin_arrival(name, size.bytes)).await?;
        self.report(|progress| progress.directory = Some(self.to.directory));
        runtime::witness(|| MoveStep::Begun);
        let (mut patience, mut rest) = (PATIENCE_MIN, Duration::ZERO);
        loop {
            self.mover.as_long_as(|| self.check(), self.catch_up(rest)).await?;
            self.try_switch(patience).await;
            if self.mover.publisher.view().seat(key).is_some_and(|seat| seat.spot == self.target) {
                runtime::witness(|| MoveStep::Switched);
                return Ok(());
            }
            runtime::witness(|| MoveStep::Resumed);
            (patience, rest) = (PATIENCE_MAX.min(patience * 2), patience * 4);
        }
    }

    /// Whether the move is still wanted, and can still succeed.
    fn check(&self) -> Result<(), MoveError> {
        let (mover, key) = (self.mover, self.key);
        mover
            .publisher
            .seating
            .borrow()
            .view
            .seat(key)
            .filter(|seat| seat.spot == self.source)
            .ok_or(MoveError::Gone)?;
        let (broker, from) = (mover.broker(), mover.place(key).ok_or(MoveError::Gone)?);
        let changes_directory = from.directory != self.to.directory;
        match self.errand {
            Errand::Wish(directory) => mover.is_wished(key, directory)?,
            Errand::Balance { .. } if mover.wishes.borrow().contains_key(&key) => return Err(MoveError::Cancelled),
            Errand::Balance { .. } if from.is_pinned && changes_directory => return Err(MoveError::Cancelled),
            Errand::Balance { .. } => {}
        }
        let online = |place: Place| broker.directory(place.directory).filter(|directory| directory.is_online);
        let (_, target) = online(from).zip(online(self.to)).ok_or(MoveError::Offline)?;
        if target.is_cordoned { Err(MoveError::Cordoned) } else { Ok(()) }
    }

    /// Returns when little is left to copy, and the controller has just answered.
    async fn catch_up(&self, rest: Duration) -> Result<(), MoveError> {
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

    /// Pauses the source, and returns when the leader epoch has risen, with the switch or without. It must not be
    /// dropped, since nothing else would end the pause.
    async fn try_switch(&self, patience: Duration) {
        let (key, mover, publisher) = (self.key, self.mover, &self.mover.publisher);
        runtime::witness(|| MoveStep::Draining);
        runtime::timeout(PATIENCE_MIN, self.at_source(async move |shard| shard.drain(key).await)).await;
        let pause = |seating: &mut Seating| {
            if seating.pause(key, self.source) {
                publisher.mailbox.send(self.source_shard, move |shard: Rc<Shard>| shard.pause(key));
            }
        };
        publisher.between_images(pause).await;
        runtime::witness(|| MoveStep::Paused);
        let is_synced = matches!(runtime::timeout(patience, self.last_round()).await, Some(Ok(true)));

        // The leader epoch is that of the pause for as long as the pause lasts.
        let is_paused = || publisher.seating.borrow().is_paused(key);
        while is_paused() {
            let is_ready = is_synced && self.check().is_ok();
            let to = |from: Place| if is_ready { Place { is_pinned: from.is_pinned, ..self.to } } else { from };
            let request = mover.switch_to(key, to).expect("a paused replica has a place");
            let ask = async {
                (mover.ask)(vec![request]).await;
                runtime::sleep(RETRY_PAUSE).await;
            };
            select(pin!(publisher.published.until(|| !is_paused())), pin!(ask)).await;
        }
    }

    /// True once the new copy has synced all that the paused source holds.
    async fn last_round(&self) -> Result<bool, MoveError> {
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

    fn report(&self, change: impl FnOnce(&mut Progress)) {
        change(self.mover.under_way.borrow_mut().entry(self.key).or_default());
    }

    async fn at_source<F>(&self, work: impl FnOnce(Rc<Shard>) -> F + Send + 'static) -> F::Output
    where
        F: Future<Output: Send> + 'static,
    {
        self.mover.publisher.mailbox.call(self.source_shard, work).await
    }

    async fn at_target<F>(&self, work: impl FnOnce(Rc<Shard>) -> F + Send + 'static) -> F::Output
    where
        F: Future<Output: Send> + 'static,
    {
        self.mover.publisher.mailbox.call(self.target_shard, work).await
    }
}
