//! One move, from its first copied batch to the switch or the end of the attempt.

mod rounds;

use super::{MoveError, Mover, Progress, RETRY_PAUSE, source::Cuts};
use crate::{
    mailbox::Address,
    metadata::Place,
    runtime,
    shard::{
        Shard,
        copies::CopyKey,
        seating::{Seating, Spot},
    },
    types::{DirectoryId, PartitionKey},
};
use futures_util::future::select;
use std::{cell::Cell, pin::pin, rc::Rc, time::Duration};

/// A pause that is not ready for its switch by then is called off. Each one that is doubles the time, up to a limit.
const PATIENCE_MIN: Duration = Duration::from_millis(500);
const PATIENCE_MAX: Duration = Duration::from_secs(16);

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
            // An image may have discarded the copy before it was made.
            let is_seated = seating.view.seat(key).is_some_and(|seat| seat.spot == self.target);
            if seating.take_unclaimed(key, self.target) || !is_seated {
                publisher.mailbox.send(self.target_shard, move |shard: Rc<Shard>| shard.discard(name));
            }
        };
        publisher.between_images(clear_up).await;
        outcome
    }

    async fn carry_out(&self) -> Result<(), MoveError> {
        let (key, name) = (self.key, self.name);
        let store_source = self.at_source(async move |shard| shard.store_source(key).await);
        self.mover.as_long_as(|| self.check(), store_source).await?;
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
