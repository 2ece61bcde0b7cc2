//! Moves replicas between the stores of one broker. `docs/moving.md` has the steps.
//!
//! The control thread drives each move, and the two shards read and write.
//! - The source serves until it pauses, and after that only in a later leader epoch.
//! - The switch is asked for only while the source is paused, and once the new copy has synced all that it holds.
//! - A request for the switch names the epoch of the pause, so none can take effect after the source has resumed.

mod balancer;
mod plan;
mod source;
mod target;
#[cfg(test)]
mod tests;
mod transfer;
mod wishes;

pub(super) use source::Departures;
pub use transfer::MoveStep;
pub use wishes::{FutureReplica, WishError};

use super::{PartitionError, Publisher};
use crate::{
    controller::SwitchPlace,
    metadata::{Broker, Place},
    runtime::{self, Task, sync::Notify},
    types::{DirectoryId, Offset, PartitionKey},
};
use futures_util::future::{Either, LocalBoxFuture, select};
use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    pin::pin,
    rc::Rc,
    sync::Arc,
    time::Duration,
};

/// Of an operator's moves. The balancer makes one more. Each holds one piece of its log in memory.
const MOVES_MAX: usize = 4;
/// Between requests that the controller has not answered.
const RETRY_PAUSE: Duration = Duration::from_millis(50);

type Asker = dyn Fn(Vec<SwitchPlace>) -> LocalBoxFuture<'static, bool>;

/// A service of the control thread.
pub struct Mover {
    publisher: Rc<Publisher>,
    ask: Box<Asker>,
    /// Where an operator wants each replica, until it is there.
    wishes: RefCell<BTreeMap<PartitionKey, DirectoryId>>,
    /// The same for replicas that this broker does not have yet.
    preferences: RefCell<BTreeMap<(String, i32), DirectoryId>>,
    under_way: RefCell<BTreeMap<PartitionKey, Progress>>,
    /// One of the three maps has gained, lost or changed an entry.
    changed: Notify,
    /// A move has written since the balancer last looked.
    has_copied: Cell<bool>,
}

/// What a new copy holds.
#[derive(Clone, Copy, Default)]
struct Progress {
    directory: Option<DirectoryId>,
    end: Offset,
    bytes: u64,
}

#[derive(Debug, thiserror::Error)]
enum MoveError {
    #[error("an operator has asked for another directory")]
    Cancelled,
    #[error("this broker no longer has the replica")]
    Gone,
    #[error("one of the two directories is offline")]
    Offline,
    #[error("the new directory is cordoned")]
    Cordoned,
    #[error("the new store has no room")]
    Full,
    #[error("it is written faster than it may be copied, or the controller does not answer")]
    Outpaced,
    #[error(transparent)]
    Unreadable(#[from] PartitionError),
}

impl Mover {
    /// The shards must have their first image. `ask` takes switches to the controller, and tells whether it answered.
    /// Moves go on for as long as the tasks are kept.
    pub fn start(
        publisher: Rc<Publisher>,
        ask: impl Fn(Vec<SwitchPlace>) -> LocalBoxFuture<'static, bool> + 'static,
    ) -> (Rc<Self>, Vec<Task<()>>) {
        let wishes = RefCell::new(std::mem::take(&mut publisher.seating.borrow_mut().interrupted));
        let (preferences, under_way, changed, has_copied) = Default::default();
        let mover =
            Rc::new(Self { publisher, ask: Box::new(ask), wishes, preferences, under_way, changed, has_copied });
        let mut tasks: Vec<_> = (0..MOVES_MAX).map(|_| runtime::spawn(mover.clone().grant_wishes())).collect();
        tasks.push(runtime::spawn(mover.clone().await_preferred()));
        tasks.push(runtime::spawn(mover.clone().keep_balance()));
        (mover, tasks)
    }

    /// This broker, as the latest image has it.
    fn broker(&self) -> Arc<Broker> {
        let seating = self.publisher.seating.borrow();
        seating.view.image.brokers[&seating.settings.node_id].clone()
    }

    fn place(&self, key: PartitionKey) -> Option<Place> {
        let seating = self.publisher.seating.borrow();
        seating.view.image.partition(key)?.place(seating.settings.node_id)
    }

    /// A request that changes nothing unless the partition is still as the latest image has it.
    fn switch_to(&self, key: PartitionKey, to: impl FnOnce(Place) -> Place) -> Option<SwitchPlace> {
        let (broker, from) = (self.broker(), self.place(key)?);
        let leader_epoch = self.publisher.seating.borrow().view.image.partition(key)?.leader_epoch;
        Some(SwitchPlace { key, broker: broker.id, broker_epoch: broker.epoch, leader_epoch, from, to: to(from) })
    }

    /// Drops `work` as soon as `check` fails, which a new image or a new wish may cause.
    async fn as_long_as<T>(
        &self,
        check: impl Fn() -> Result<(), MoveError>,
        work: impl Future<Output = Result<T, MoveError>>,
    ) -> Result<T, MoveError> {
        let mut work = pin!(work);
        loop {
            check()?;
            let (published, changed) = (pin!(self.publisher.published.notified()), pin!(self.changed.notified()));
            if let Either::Right((outcome, _)) = select(select(published, changed), &mut work).await {
                return outcome;
            }
        }
    }

    fn finish(&self, key: PartitionKey) {
        self.under_way.borrow_mut().remove(&key);
        self.changed.notify_all();
    }
}
