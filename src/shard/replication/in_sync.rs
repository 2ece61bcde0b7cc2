//! Keeps the in-sync replicas of a shard's partitions: ticks the leaders that wait for something, and sends their
//! proposals to the controller. An idle partition is not ticked, and with none to tick there is no timer.

use crate::{
    controller::InSyncChange,
    mailbox::Address,
    replica::{Hindrance, Patience},
    runtime,
    shard::{
        Shard,
        partition::{Partition, Role},
    },
    types::{BrokerId, PartitionKey},
};
use futures_util::future::LocalBoxFuture;
use std::{rc::Rc, time::Duration};

const TICK_MAX: Duration = Duration::from_millis(200);
const TICK_MIN: Duration = Duration::from_millis(10);
/// How long later proposals gather behind one that is not answered.
const PROPOSAL_WAIT: Duration = Duration::from_millis(250);

/// Takes proposals to the controller. A service of the control thread.
pub struct Proposer(Box<dyn Fn(Vec<InSyncChange>) -> LocalBoxFuture<'static, ()>>);

impl Proposer {
    /// `propose` may fail in silence: a proposal is repeated until the metadata answers it.
    pub fn new(propose: impl Fn(Vec<InSyncChange>) -> LocalBoxFuture<'static, ()> + 'static) -> Self {
        Self(Box::new(propose))
    }
}

impl Shard {
    pub(super) async fn keep_ticking(self: Rc<Self>) {
        let interval = (self.settings.replica_stall_max / 10).clamp(TICK_MIN, TICK_MAX);
        let ticks = |time: Duration| u32::try_from(time.as_nanos().div_ceil(interval.as_nanos())).unwrap_or(u32::MAX);
        let patience =
            Patience { stall: ticks(self.settings.replica_stall_max), lag: ticks(self.settings.replica_lag_max) };
        let agenda = &self.replication.ticking;
        loop {
            agenda.added.raised().await;
            if agenda.keys.borrow().is_empty() {
                continue;
            }
            runtime::sleep(interval).await;
            self.visit(agenda.keys.take(), |key, partition| self.tick(key, partition, patience)).await;
        }
    }

    fn tick(&self, key: PartitionKey, partition: &mut Partition, patience: Patience) {
        // A leader whose own disk is stuck blames no follower.
        let mut is_busy = partition.leader().is_some() && self.stores[partition.store].is_stuck();
        if !is_busy && let Role::Leader(leader) = &mut partition.role {
            let hindrance = leader.hindrance();
            is_busy = leader.tick(&partition.replica, patience);
            if leader.hindrance() != hindrance {
                if let Some(hindrance) = leader.hindrance()
                    && self.replication.warnings.allows()
                {
                    let who = if hindrance == Hindrance::CutOff {
                        "neither a follower nor the controller answers"
                    } else {
                        "too few followers keep up"
                    };
                    tracing::warn!("Refusing writes to {}, and perhaps others: {who}", self.name_of(key));
                }
                self.wake_awaiting(partition);
            }
            let before = partition.replica.committed();
            self.adopt_log_start(key, partition);
            self.commit(key, partition, None);
            is_busy |= partition.replica.committed() != before;
            is_busy |= partition.leader().is_some_and(|leader| leader.proposed().is_some());
        }
        partition.is_ticking = is_busy;
        if is_busy {
            self.replication.ticking.add(key);
        } else if partition.waiters.capacity() > 4 {
            partition.waiters.shrink_to_fit();
        }
    }

    pub(super) async fn send_proposals(self: Rc<Self>) {
        let agenda = &self.replication.proposed;
        loop {
            agenda.added.raised().await;
            // Whatever else this turn brings goes in the same request.
            runtime::yield_now().await;
            let changes: Vec<_> = agenda.keys.take().into_iter().filter_map(|key| self.proposal(key)).collect();
            if !changes.is_empty() {
                let propose = self.mailbox.call(Address::CONTROL, |proposer: Rc<Proposer>| proposer.0(changes));
                runtime::timeout(PROPOSAL_WAIT, propose).await;
            }
        }
    }

    /// A deposed leader may have deleted records that its successor still has. It could not serve them as a follower.
    fn adopt_log_start(&self, key: PartitionKey, partition: &mut Partition) {
        let Role::Leader(leader) = &partition.role else { return };
        let starts = leader.members.iter().filter(|member| member.is_in_sync()).map(|member| member.stream.held.start);
        if let Some(start) = starts.max().filter(|start| *start <= partition.replica.high_watermark()) {
            self.lead_log_start(key, partition, start);
        }
    }

    /// Asks the controller, once, to give a partition that is led here to another replica.
    pub(in crate::shard) fn resign(&self, key: PartitionKey) {
        let mut partitions = self.partitions.borrow_mut();
        let Some(leader) = partitions.get_mut(&key).and_then(Partition::leader) else { return };
        let (leader_epoch, partition_epoch) = (leader.epoch, leader.partition_epoch);
        let change = InSyncChange { key, leader_epoch, partition_epoch, in_sync: Vec::new() };
        self.mailbox.send(Address::CONTROL, |proposer: Rc<Proposer>| runtime::spawn(proposer.0(vec![change])).detach());
    }

    fn proposal(&self, key: PartitionKey) -> Option<InSyncChange> {
        let (image, mut partitions) = (self.image.borrow(), self.partitions.borrow_mut());
        let leader = partitions.get_mut(&key)?.leader()?;
        // A member that has restarted since has also raised the partition epoch, which voids the proposal.
        let with_epoch = |(id, epoch): (BrokerId, Option<i64>)| {
            (id, epoch.or_else(|| Some(image.brokers.get(&id)?.epoch)).unwrap_or(-1))
        };
        let in_sync = [(self.settings.node_id, None)].into_iter().chain(leader.proposed()?).map(with_epoch).collect();
        Some(InSyncChange { key, leader_epoch: leader.epoch, partition_epoch: leader.partition_epoch, in_sync })
    }
}
