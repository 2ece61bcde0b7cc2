//! The cleaner copies live runs into extents of its own, sorted by replica and grouped by when they expire. That frees
//! dead space, merges summaries and regroups small batches. With a filter it also compacts and repairs.
//! `docs/cleaner.md` has the rules.
//! - It reads only sealed extents, and writes outside the log. A crash before the next checkpoint undoes its work.
//! - One pass runs at a time.

mod choice;
mod lifetime;
mod output;
mod pass;
mod rewrite;
mod survey;

pub use lifetime::Lifetime;
pub use pass::{Pass, Revision, RewriteError, Stored};
pub use rewrite::Stretch;

use super::{Owner, Store, StoreError, fill::Load, format::ExtentId, gate::Priority, state::State};
use crate::{
    runtime::{self, Instant, sync::Signal},
    types::PartitionKey,
};
use choice::{Goal, Limits};
use futures_util::{
    future::{Either, select},
    lock::Mutex,
};
use std::{
    cell::{Cell, RefCell},
    convert::Infallible,
    pin::pin,
    rc::{Rc, Weak},
    time::Duration,
};

/// After looking in vain, it rests this long, or this many times as long as it looked.
const REST: Duration = Duration::from_secs(1);
const REST_PER_LOOK: u32 = 100;
const REGROUP_RESTS: u32 = 10;
const WATCH_INTERVAL: Duration = Duration::from_millis(500);
/// Regrouping gives up its turn when another has waited this long for it. It holds extents, so it has a limit too.
const TURN_PATIENCE: Duration = Duration::from_secs(5);
const REGROUP_TIME_MAX: Duration = Duration::from_secs(600);

pub(super) struct Cleaner {
    pub wanted: Signal,
    /// Weak, since the owner holds the store.
    owner: RefCell<Option<Weak<dyn Owner>>>,
    turn: Mutex<()>,
    /// Since when the owner has been waiting for the turn.
    awaited_since: Cell<Option<Instant>>,
    last_extent: Cell<ExtentId>,
    is_behind: Cell<bool>,
    /// When the last pass for space began.
    dead_bytes: Cell<u64>,
    /// A write or sync of the owner's pass that failed, which ends the store.
    failure: Cell<Option<StoreError>>,
}

impl Cleaner {
    pub fn new(state: &State) -> Self {
        let runs = state.replicas.values().flat_map(|index| &index.runs);
        let last_extent = runs.map(|run| run.summary.extent).fold(ExtentId(0), ExtentId::min).into();
        let (wanted, owner, turn, awaited_since, is_behind, dead_bytes, failure) = Default::default();
        Self { wanted, owner, turn, awaited_since, last_extent, is_behind, dead_bytes, failure }
    }

    pub fn serve(&self, owner: &Rc<dyn Owner>) {
        self.owner.replace(Some(Rc::downgrade(owner)));
    }

    pub fn is_behind(&self) -> bool {
        self.is_behind.get()
    }

    fn lifetime(&self, key: PartitionKey) -> Lifetime {
        self.owner.borrow().as_ref().and_then(Weak::upgrade).map(|owner| owner.lifetime(key)).unwrap_or_default()
    }
}

/// What came of looking for work.
enum Look {
    Cleaned,
    /// Nothing is worth doing until the store changes.
    Nothing,
    Later,
}

impl Store {
    pub(super) async fn keep_clean(&self) -> Result<Infallible, StoreError> {
        let (mut load, mut regrouped) = (Load::default(), None);
        let mut rested_at = [runtime::now(); 3];
        loop {
            self.cleaner.wanted.raised().await;
            if let Some(failure) = self.cleaner.failure.take() {
                return Err(failure);
            }
            for (goal, rested_at) in [Goal::Space, Goal::Index, Goal::Regroup].into_iter().zip(&mut rested_at) {
                let extents = Some((self.state.borrow().current.id, self.cleaner.last_extent.get()));
                let is_due = match goal {
                    Goal::Regroup => load.is_light(self.state.borrow().log.closed_bytes) && regrouped != extents,
                    _ => self.limits().is_past(goal),
                };
                if !is_due || runtime::now() < *rested_at {
                    continue;
                }
                let mut looked = Duration::ZERO;
                match self.clean(goal, &mut looked).await {
                    Ok(Look::Cleaned) => {
                        // The owner may be waiting for the turn.
                        runtime::yield_now().await;
                        self.cleaner.wanted.raise();
                        continue;
                    }
                    Ok(Look::Nothing) if goal == Goal::Regroup => regrouped = extents,
                    Ok(Look::Nothing | Look::Later) => {}
                    Err(error) if error.is_out_of_space() || error.is_out_of_descriptors() => {
                        tracing::warn!("{error}; the cleaner will try again");
                    }
                    Err(error) => return Err(error),
                }
                let rest = REST.max(looked * REST_PER_LOOK);
                *rested_at = runtime::now() + if goal == Goal::Regroup { rest * REGROUP_RESTS } else { rest };
            }
        }
    }

    /// Makes one pass, if one would serve `goal`. `looked` gets the time that choosing it took.
    async fn clean(&self, goal: Goal, looked: &mut Duration) -> Result<Look, StoreError> {
        let priority = if goal == Goal::Regroup { Priority::Spare } else { Priority::Needed };
        // What the last pass emptied is not free before then.
        if self.out_of_space.get() {
            self.checkpoints.until_kept().await;
        }
        let mut pass = self.take_turn(priority).await;
        let (began, chosen) = (runtime::now(), self.choose(goal).await?);
        *looked = began.elapsed().min(REST);
        let plan = match chosen {
            Ok(plan) => plan,
            Err(look) => return Ok(look),
        };
        let is_copied = match select(pin!(pass.carry_out(&plan)), pin!(self.watch(goal))).await {
            Either::Left((copied, _)) => copied.map(|()| true),
            Either::Right(_) => Ok(false),
        };
        self.cleaner.is_behind.set(false);
        let has_replaced = is_copied? && pass.has_replacements();
        if has_replaced {
            pass.replace(|_| {}).await?;
        }
        Ok(if has_replaced { Look::Cleaned } else { Look::Later })
    }

    /// Runs beside a pass, and returns if that should give way.
    async fn watch(&self, goal: Goal) {
        let (mut load, began) = (Load::default(), runtime::now());
        let at_first = self.limits();
        // A deletion may leave much to do at once. Only a backlog that grows holds the log back.
        let dead_bytes = at_first.usage.dead_bytes();
        let is_losing = goal != Goal::Space || self.cleaner.dead_bytes.replace(dead_bytes) < dead_bytes;
        load.is_light(self.state.borrow().log.closed_bytes);
        loop {
            self.cleaner.is_behind.set(is_losing && self.limits().is_far_past(goal));
            runtime::sleep(WATCH_INTERVAL).await;
            let is_needed = |goal| self.limits().is_past(goal) && !at_first.is_past(goal);
            let gives_way = !load.is_light(self.state.borrow().log.closed_bytes)
                || is_needed(Goal::Space)
                || is_needed(Goal::Index)
                || self.cleaner.awaited_since.get().is_some_and(|since| since.elapsed() > TURN_PATIENCE)
                || began.elapsed() > REGROUP_TIME_MAX;
            if goal == Goal::Regroup && gives_way {
                return;
            }
        }
    }

    fn limits(&self) -> Limits {
        let state = self.state.borrow();
        Limits {
            usage: state.sealed_usage(),
            extent_bytes: self.options.extent_bytes.into(),
            is_disk_full: self.out_of_space.get(),
            index_bytes: state.index_bytes(),
            index_bytes_max: self.options.cache_bytes.saturating_sub(state.lent_bytes),
            window_bytes: self.options.cleaner_bytes as u64,
            is_rotational: self.options.is_rotational,
        }
    }
}
