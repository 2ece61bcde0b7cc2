//! The leader's side of committing. A batch waits for the leader's own disk, and then for the followers.
//! - It is acknowledged only in the leader epoch that took it, and only once the high watermark has passed it.

use super::{
    Appended, Event, PartitionError, Shard,
    appends::{Ack, Outcome},
    partition::{Partition, Role},
    stores::OwnedStore,
};
use crate::{
    replica::{Held, Hindrance},
    runtime,
    store::EntryNumber,
    types::{LeaderEpoch, Offset, PartitionKey},
};
use std::{cell::RefCell, collections::VecDeque, rc::Rc};

/// What the leader of a partition has once its store has got to `until`.
pub(super) struct Expected {
    until: EntryNumber,
    key: PartitionKey,
    epoch: LeaderEpoch,
    change: Change,
}

pub(super) enum Change {
    Batch { waiter: Waiter, is_leader_enough: bool },
    Log(Held),
}

pub(super) struct Waiter {
    pub end: Offset,
    /// None for a repeated batch.
    pub bytes: usize,
    pub appended: Appended,
    pub ack: Option<Ack>,
}

impl OwnedStore {
    #[inline]
    pub(super) fn expect(
        &self,
        is_buffered: bool,
        until: EntryNumber,
        key: PartitionKey,
        epoch: LeaderEpoch,
        change: Change,
    ) {
        let queue = if is_buffered { &self.unwritten } else { &self.unsynced };
        queue.borrow_mut().push_back(Expected { until, key, epoch, change });
    }

    /// Returns once the oldest of what waits now, synced or buffered, has been reached.
    pub(super) async fn until_oldest_reached(&self) {
        let oldest = |queue: &RefCell<VecDeque<Expected>>| queue.borrow().front().map(|expected| expected.until);
        let (unwritten, unsynced) = (oldest(&self.unwritten), oldest(&self.unsynced));
        if let Some(until) = unwritten {
            self.store.until_written(until).await;
        }
        if let Some(until) = unsynced {
            self.store.until_durable(until).await;
        }
    }
}

impl Shard {
    pub(super) async fn follow_store(self: Rc<Self>, store: usize) {
        let owned = &self.stores[store];
        loop {
            self.reached(&owned.unwritten, owned.store.written());
            self.reached(&owned.unsynced, owned.store.durable());
            owned.store.progress().await;
        }
    }

    /// Has a leader count its whole log as its own, once that is synced.
    pub(super) fn count_own_log(&self, key: PartitionKey, partition: &mut Partition) {
        let (log, until) = (partition.replica.log(), partition.changed_until);
        let owned = partition.stored.map(|(store, _)| &self.stores[store]);
        let Some(leader) = partition.leader() else { return };
        match owned.filter(|owned| owned.store.durable() < until) {
            Some(owned) => owned.expect(false, until, key, leader.epoch, Change::Log(log)),
            None => leader.synced(log),
        }
    }

    fn reached(&self, queue: &RefCell<VecDeque<Expected>>, reached: EntryNumber) {
        let (mut queue, mut partitions) = (queue.borrow_mut(), self.partitions.borrow_mut());
        while let Some(Expected { key, epoch, change, .. }) = queue.pop_front_if(|entry| entry.until <= reached) {
            let (held, mut waiter, is_leader_enough) = match change {
                Change::Log(held) => (held, None, false),
                Change::Batch { waiter, is_leader_enough } => {
                    (Held { start: Offset(0), end: waiter.end }, Some(waiter), is_leader_enough)
                }
            };
            match partitions.get_mut(&key) {
                Some(partition) if matches!(&partition.role, Role::Leader(leader) if leader.epoch == epoch) => {
                    partition.leader().expect("matched above").synced(held);
                    if let Some(waiter) = waiter.as_mut().filter(|_| is_leader_enough) {
                        self.release(waiter, Ok(waiter.appended));
                    }
                    self.commit(key, partition, waiter);
                }
                _ => waiter.iter_mut().for_each(|waiter| self.release(waiter, Err(PartitionError::NotLeader))),
            }
        }
    }

    /// Raises a leader's marks as far as its replicas allow, and answers the batches that they pass. `newest` joins
    /// those that wait.
    #[inline]
    pub(super) fn commit(&self, key: PartitionKey, partition: &mut Partition, mut newest: Option<Waiter>) {
        let Role::Leader(leader) = &partition.role else { return };
        let (epoch, hindrance) = (leader.epoch, leader.hindrance());
        let has_risen = leader.committable().is_some_and(|held| partition.replica.commit(held));
        let high_watermark = partition.replica.high_watermark();
        if has_risen {
            runtime::witness(|| Event::Committed { key, epoch, high_watermark });
        }
        let is_committed = |waiter: &mut Waiter| waiter.end <= high_watermark;
        let mut bytes = 0;
        while let Some(mut waiter) =
            partition.waiters.pop_front_if(is_committed).or_else(|| newest.take_if(is_committed))
        {
            let appended = waiter.appended;
            self.release(&mut waiter, Ok(appended));
            bytes += waiter.bytes;
        }
        partition.waiters.extend(newest);
        match hindrance {
            None => {}
            Some(Hindrance::TooFew) => self.dismiss_waiters(partition, PartitionError::NotEnoughReplicasAfterAppend),
            Some(Hindrance::CutOff) => self.dismiss_waiters(partition, PartitionError::NotLeader),
        }
        if has_risen {
            self.stir(key, partition, if bytes == 0 { usize::MAX } else { bytes });
        }
        self.tend(key, partition);
    }

    pub(super) fn dismiss_waiters(&self, partition: &mut Partition, error: PartitionError) {
        partition.waiters.drain(..).for_each(|mut waiter| self.release(&mut waiter, Err(error)));
    }

    /// Answers the batches that wait for a store's disk. They still count as this replica's if it ever writes them.
    pub(super) fn dismiss_expected(&self, owned: &OwnedStore, is_meant: impl Fn(&Ack) -> bool) {
        for expected in owned.unwritten.borrow_mut().iter_mut().chain(owned.unsynced.borrow_mut().iter_mut()) {
            if let Change::Batch { waiter, .. } = &mut expected.change
                && waiter.ack.as_ref().is_some_and(&is_meant)
            {
                self.release(waiter, Err(PartitionError::NotLeader));
            }
        }
    }

    #[inline]
    fn release(&self, waiter: &mut Waiter, outcome: Outcome) {
        if let Some(ack) = waiter.ack.take() {
            self.acknowledge(ack, outcome);
        }
    }

    #[inline]
    pub(super) fn acknowledge(&self, ack: Ack, outcome: Outcome) {
        match ack {
            Ack::Front(ticket) if ticket.front == self.address() => self.appends.borrow_mut().answer(ticket, outcome),
            Ack::Front(ticket) => self.outbox.to(ticket.front, |parcel| parcel.outcomes.push((ticket, outcome))),
            Ack::Task(sender) => sender.send(outcome),
        }
    }
}
