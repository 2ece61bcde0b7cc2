//! Drives the [`crate::group`] machines of the `__consumer_offsets` partitions that one shard leads.
//!
//! - A partition serves only once it is fully loaded, and only under the leader epoch that it was loaded in.
//! - An answer leaves only when every record that was appended before it is committed. If one fails, the state is
//!   thrown away and loaded again.
//! - With too few replicas in sync, joins and commits are refused, while heartbeats and reads go on.
//! - A request does its work in one synchronous step and then only waits, so it may be dropped at any `await`.
//! - One timer serves all partitions, and it is not set while they hold no groups.

mod error;
mod journal;
mod load;
mod partition;

pub use error::CoordinatorError;

use crate::{
    group::{
        CommitRequest, Effects, GroupError, Groups, JoinRequest, Joined, Limits, Name, Now, Position, SyncRequest,
        Synced, Turn,
    },
    metadata::OFFSETS_TOPIC,
    runtime::{
        self, Instant, Task,
        sync::{Notify, Signal},
    },
    shard::{PartitionError, Shard, View},
    types::{BrokerId, LeaderEpoch, PartitionKey, TopicId},
};
use load::LoadError;
use partition::Partition;
use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    rc::Rc,
    sync::Arc,
    time::Duration,
};

/// How long a request waits for a load before its client is told to come back.
const LOAD_WAIT: Duration = Duration::from_secs(3);
const RELOAD_DELAY_MIN: Duration = Duration::from_millis(50);
const RELOAD_DELAY_MAX: Duration = Duration::from_secs(10);
const RECORD_BYTES_MAX: usize = 16 << 20;
const POSITIONS_PER_SLICE: usize = 256;
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

/// The group's answer, if the coordinator could get it and release it.
pub type Outcome<T> = Result<Result<T, GroupError>, CoordinatorError>;

pub struct Coordinator {
    shard: Rc<Shard>,
    memory_bytes: usize,
    limits: Limits,
    /// Where the machines' clock starts.
    origin: Instant,
    /// The view that `slots` and the offsets were last brought in line with.
    view: RefCell<Option<Arc<View>>>,
    slots: RefCell<BTreeMap<PartitionKey, Slot>>,
    slots_changed: Notify,
    /// What the timer is set to.
    alarm: Cell<Option<Instant>>,
    alarm_moved: Signal,
    next_warning: Cell<Instant>,
}

/// A partition that this shard leads.
struct Slot {
    epoch: LeaderEpoch,
    loaded: Option<Rc<Partition>>,
    _task: Task<()>,
}

impl Drop for Slot {
    fn drop(&mut self) {
        if let Some(partition) = &self.loaded {
            partition.close(CoordinatorError::NotCoordinator);
        }
    }
}

/// The partitions of `__consumer_offsets` that a broker leads, with their epochs.
pub fn led_partitions(view: &View, broker: BrokerId) -> impl Iterator<Item = (PartitionKey, LeaderEpoch)> {
    view.image.topic_named(OFFSETS_TOPIC).into_iter().flat_map(move |topic| {
        let led = (0..).zip(&topic.partitions).filter(move |(_, partition)| partition.leader == Some(broker));
        led.map(|(index, partition)| (PartitionKey { topic: topic.id, index }, partition.leader_epoch))
    })
}

/// Whether the leadership has ended, which the next view will confirm.
fn is_demotion(error: PartitionError) -> bool {
    matches!(
        error,
        PartitionError::NotLeader | PartitionError::FencedEpoch | PartitionError::Unknown | PartitionError::Offline
    )
}

impl Coordinator {
    /// Runs for as long as the shard's thread. Groups and offsets may take up to `memory_bytes`.
    pub fn start(shard: &Rc<Shard>, memory_bytes: usize) -> Rc<Self> {
        let settings = shard.settings();
        let limits = Limits {
            settings: settings.groups.clone(),
            record_bytes_max: RECORD_BYTES_MAX.min(settings.extent_bytes as usize / 2),
            reserve_bytes: memory_bytes / 8,
        };
        let coordinator = Rc::new(Self {
            shard: shard.clone(),
            memory_bytes,
            limits,
            origin: runtime::now(),
            view: RefCell::default(),
            slots: RefCell::default(),
            slots_changed: Notify::default(),
            alarm: Cell::default(),
            alarm_moved: Signal::default(),
            next_warning: Cell::default(),
        });
        runtime::spawn(coordinator.clone().follow_views()).detach();
        runtime::spawn(coordinator.clone().keep_time()).detach();
        coordinator
    }

    /// Runs `step` on a partition's groups, and gives its result once all that it saw or wrote is committed.
    pub async fn run<T>(
        self: &Rc<Self>,
        key: PartitionKey,
        step: impl FnOnce(&mut Groups, &mut Turn) -> T,
    ) -> Result<T, CoordinatorError> {
        let partition = self.serving(key).await?;
        let result = self.turn(&partition, step);
        partition.journal.committed().await.map(|()| result)
    }

    pub async fn join(self: &Rc<Self>, key: PartitionKey, group: Name, request: JoinRequest) -> Outcome<Joined> {
        let partition = self.writable(key).await?;
        let (waiter, answer) = partition.joins.park();
        self.turn(&partition, |groups, turn| groups.join(&group, request, waiter, turn));
        partition.release(answer).await
    }

    pub async fn sync(self: &Rc<Self>, key: PartitionKey, group: Name, request: SyncRequest) -> Outcome<Synced> {
        let partition = self.writable(key).await?;
        let (waiter, answer) = partition.syncs.park();
        self.turn(&partition, |groups, turn| groups.sync(&group, request, waiter, turn));
        partition.release(answer).await
    }

    /// Gives a result for each offset.
    pub async fn commit(
        self: &Rc<Self>,
        key: PartitionKey,
        group: Name,
        request: CommitRequest,
    ) -> Outcome<Vec<Result<(), GroupError>>> {
        let partition = self.writable(key).await?;
        let results = self.turn(&partition, |groups, turn| {
            // A topic may have been deleted while the request was on its way.
            let outdated = request.offsets.iter().any(|it| self.is_gone(&it.topic, Some(it.topic_id)));
            let results = groups.commit(&group, request, turn);
            if outdated {
                groups.drop_topics(|name, id| self.is_gone(name, id), turn);
            }
            results
        });
        partition.journal.committed().await.map(|()| results)
    }

    /// Every offset of the loaded groups, in slices between which other tasks run. Their commit is not awaited.
    pub async fn positions(&self) -> Vec<Vec<Position>> {
        let mut slices = Vec::new();
        for partition in self.loaded() {
            let mut next = Some(Position::default());
            while let Some(first) = next {
                let mut slice = Vec::from_iter(partition.groups().positions_from(first).take(POSITIONS_PER_SLICE + 1));
                next = if slice.len() > POSITIONS_PER_SLICE { slice.pop() } else { None };
                // A negative offset stands for none.
                slice.retain(|position| position.offset.0 >= 0);
                slices.push(slice);
                runtime::yield_now().await;
            }
        }
        slices
    }

    /// Whether the topic is deleted, as far as this shard has heard.
    fn is_gone(&self, name: &str, id: Option<TopicId>) -> bool {
        let image = &self.shard.view().image;
        // Another shard may already know a topic that this one does not, so absence alone proves nothing.
        id.map_or_else(|| image.topic_named(name).is_none(), |id| image.was_deleted(&id))
    }

    async fn serving(self: &Rc<Self>, key: PartitionKey) -> Result<Rc<Partition>, CoordinatorError> {
        let deadline = runtime::now() + LOAD_WAIT;
        loop {
            self.catch_up();
            let loaded = self.slots.borrow().get(&key).ok_or(CoordinatorError::NotCoordinator)?.loaded.clone();
            match loaded {
                Some(partition) if partition.journal.is_backlogged() => return Err(CoordinatorError::Backlogged),
                Some(partition) => return Ok(partition),
                None => runtime::timeout_at(deadline, self.slots_changed.notified())
                    .await
                    .ok_or(CoordinatorError::Loading)?,
            }
        }
    }

    async fn writable(self: &Rc<Self>, key: PartitionKey) -> Result<Rc<Partition>, CoordinatorError> {
        let partition = self.serving(key).await?;
        partition.journal.check_replicas().map(|()| partition)
    }

    fn loaded(&self) -> Vec<Rc<Partition>> {
        self.slots.borrow().values().filter_map(|slot| slot.loaded.clone()).collect()
    }

    /// One step of a machine, with its effects performed.
    fn turn<T>(&self, partition: &Partition, step: impl FnOnce(&mut Groups, &mut Turn) -> T) -> T {
        let now = runtime::now();
        let used_bytes = self.slots.borrow().values().flat_map(|slot| &slot.loaded).map(|it| it.bytes()).sum();
        let room_bytes = self.memory_bytes.saturating_sub(used_bytes);
        let clock = Now { elapsed: now - self.origin, wall_clock_ms: runtime::wall_clock_ms() };
        let mut turn = Turn {
            now: clock,
            random: runtime::random_u128(),
            room_bytes,
            out_of_room: false,
            effects: Effects::default(),
        };
        let result = partition.step(&mut turn, step);
        if turn.out_of_room && now >= self.next_warning.get() {
            self.next_warning.set(now + WARNING_INTERVAL);
            tracing::warn!(
                "groups and offsets take {used_bytes} of this shard's {} bytes, and more are refused: \
                 delete unused groups, or raise memory.bytes",
                self.memory_bytes
            );
        }
        self.wake_for(partition);
        result
    }

    async fn follow_views(self: Rc<Self>) {
        loop {
            self.catch_up();
            self.shard.view_changed().await;
        }
    }

    /// Requests call this too, so that none overtakes the task that follows the views.
    fn catch_up(self: &Rc<Self>) {
        let view = self.shard.view();
        if self.view.replace(Some(view.clone())).is_some_and(|known| Arc::ptr_eq(&known, &view)) {
            return;
        }
        let led: BTreeMap<_, _> = led_partitions(&view, self.shard.settings().node_id)
            .filter(|&(key, _)| view.owner(key) == Some(self.shard.address()))
            .collect();
        let mut slots = self.slots.borrow_mut();
        slots.retain(|key, slot| led.get(key) == Some(&slot.epoch));
        for (key, epoch) in led {
            slots.entry(key).or_insert_with(|| Slot {
                epoch,
                loaded: None,
                _task: runtime::spawn(self.clone().lead(key, epoch)),
            });
        }
        drop(slots);
        self.slots_changed.notify_all();
        for partition in self.loaded() {
            self.turn(&partition, |groups, turn| groups.drop_topics(|name, id| self.is_gone(name, id), turn));
        }
    }

    /// The life of a slot, which cancels it when the leadership ends.
    async fn lead(self: Rc<Self>, key: PartitionKey, epoch: LeaderEpoch) {
        let mut delay = RELOAD_DELAY_MIN;
        loop {
            let began = runtime::now();
            match load::load(&self.shard, key, epoch, self.limits.clone()).await {
                Ok(partition) => self.serve(key, Rc::new(partition)).await,
                Err(LoadError::Partition(error)) if is_demotion(error) => {}
                Err(LoadError::Overtaken) => {}
                Err(error) => {
                    tracing::error!("cannot load {OFFSETS_TOPIC}-{}, so its groups are unavailable: {error}", key.index)
                }
            }
            delay = if began.elapsed() > RELOAD_DELAY_MAX { RELOAD_DELAY_MIN } else { RELOAD_DELAY_MAX.min(delay * 2) };
            // A new view may bring back the replicas whose absence was the trouble.
            runtime::timeout(delay, self.shard.view_changed()).await;
        }
    }

    /// Returns when an append has failed and no other is in flight, so that the next load misses nothing.
    async fn serve(&self, key: PartitionKey, partition: Rc<Partition>) {
        self.publish(key, Some(partition.clone()));
        self.turn(&partition, |groups, turn| {
            groups.resume(turn);
            groups.drop_topics(|name, id| self.is_gone(name, id), turn);
        });
        let error = partition.journal.watch().await;
        self.publish(key, None);
        if is_demotion(error) {
            partition.close(CoordinatorError::NotCoordinator);
        } else {
            tracing::warn!(
                "cannot write to {OFFSETS_TOPIC}-{}, so its groups will be loaded again: {error}",
                key.index
            );
            partition.close(CoordinatorError::NotCommitted);
        }
        partition.journal.drain().await;
    }

    fn publish(&self, key: PartitionKey, loaded: Option<Rc<Partition>>) {
        self.slots.borrow_mut().get_mut(&key).expect("a slot's task ends with it").loaded = loaded;
        self.slots_changed.notify_all();
    }

    fn deadline(&self, partition: &Partition) -> Option<Instant> {
        partition.groups().deadline().map(|elapsed| self.origin + elapsed)
    }

    /// A deadline that moves away, as with each heartbeat, leaves the timer alone.
    fn wake_for(&self, partition: &Partition) {
        if self.deadline(partition).is_some_and(|deadline| self.alarm.get().is_none_or(|alarm| deadline < alarm)) {
            self.alarm_moved.raise();
        }
    }

    async fn keep_time(self: Rc<Self>) {
        loop {
            let first = self
                .loaded()
                .into_iter()
                .filter_map(|it| Some((self.deadline(&it)?, it)))
                .min_by_key(|&(time, _)| time);
            self.alarm.set(first.as_ref().map(|&(time, _)| time));
            match first.filter(|&(time, _)| time <= runtime::now()) {
                Some((_, partition)) => {
                    self.turn(&partition, Groups::handle_timeout);
                    runtime::pace().await;
                }
                None => match self.alarm.get() {
                    Some(alarm) => _ = runtime::timeout_at(alarm, self.alarm_moved.raised()).await,
                    None => self.alarm_moved.raised().await,
                },
            }
        }
    }
}
