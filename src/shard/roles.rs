//! Brings a shard's partitions in line with the metadata: which it leads, which it follows, and which it drops.

use super::{
    Event, PartitionError, Shard, View,
    copies::CopyKey,
    news::News,
    partition::{Partition, Role},
};
use crate::{
    controller::LogEnd,
    metadata::{self, Image},
    replica::{Follower, Leader},
    runtime,
    types::PartitionKey,
};
use std::sync::Arc;

/// What a partition costs here and in the metadata.
const PARTITION_BYTES: usize = 768;
/// More than an ordinary slice holds: clients retry until a failover is done, and would leave it few turns.
const ASSIGNMENTS_PER_TURN: usize = 1024;

#[derive(Clone, Default)]
pub(super) struct Orders {
    pub assign: Vec<Assignment>,
    /// Their topic's deletion is committed, or their move to other brokers.
    pub delete: Vec<(PartitionKey, PartitionError)>,
    /// Unclaimed copies to delete.
    pub discard: Vec<CopyKey>,
}

#[derive(Clone)]
pub(super) struct Assignment {
    pub key: PartitionKey,
    pub state: Arc<metadata::Partition>,
    pub is_buffered: bool,
    /// Which of the shard's stores holds the replica or is to hold it, and which copy there it is.
    pub store: usize,
    pub copy: u32,
}

impl Shard {
    pub(super) async fn obey(&self, image: Arc<Image>, orders: Orders) {
        let brokers_changed = !self.image.replace(image.clone()).brokers.ptr_eq(&image.brokers);
        for (key, reason) in orders.delete {
            self.delete(key, reason);
        }
        orders.discard.into_iter().for_each(|copy| self.discard(copy));
        let mut news = News::default();
        for (count, assignment) in (1..).zip(orders.assign) {
            self.assign(assignment, &mut news);
            if count % ASSIGNMENTS_PER_TURN == 0 {
                runtime::pace().await;
            }
        }
        news.tell(self);
        if brokers_changed {
            self.reconsider_brokers().await;
        }
    }

    pub(super) fn adopt(&self, view: View) {
        // An allocation for each shard, so that no two count references on one cache line.
        *self.view.borrow_mut() = Arc::new(view);
        self.view_changed.notify_all();
        let partition_bytes = (self.partitions.borrow().len() + self.unclaimed.borrow().len()) * PARTITION_BYTES;
        self.stores.iter().for_each(|owned| owned.store.lend_memory(partition_bytes / self.stores.len()));
    }

    /// How far a replica reaches, for an election. What it lacks is empty.
    pub(super) fn log_end(&self, key: PartitionKey) -> LogEnd {
        let position = self.partitions.borrow().get(&key).map(|partition| partition.replica.position());
        let (last_epoch, end) = position.map(|position| (position.last_epoch, position.log.end)).unwrap_or_default();
        LogEnd { last_epoch, end }
    }

    fn assign(&self, Assignment { key, state, is_buffered, store, copy }: Assignment, news: &mut News) {
        self.claim(CopyKey { key, store, copy });
        let (own_id, mut partitions) = (self.settings.node_id, self.partitions.borrow_mut());
        let partition = partitions.get_mut(&key).expect("it was claimed");
        partition.is_buffered = is_buffered;
        news.note(own_id, key, partition, &state);
        match &mut partition.role {
            Role::Leader(leader) if leader.epoch == state.leader_epoch => {
                leader.update(own_id, &state, &partition.replica);
                self.wake_awaiting(partition);
            }
            _ if state.leader == Some(own_id) => {
                runtime::witness(|| Event::Led { key, epoch: state.leader_epoch });
                let leader = Leader::new(own_id, &state, &partition.replica);
                self.change_role(key, partition, Role::Leader(leader));
                self.count_own_log(key, partition);
            }
            before => {
                let before = if let Role::Follower(before) = before { Some(&*before) } else { None };
                let follower = Follower::new(own_id, &state, before);
                self.change_role(key, partition, Role::Follower(follower));
            }
        }
        self.commit(key, partition, None);
        self.consider_compaction(key, partition);
    }

    pub(super) fn change_role(&self, key: PartitionKey, partition: &mut Partition, role: Role) {
        (partition.role, partition.role_since) = (role, runtime::now());
        self.dismiss_waiters(partition, PartitionError::NotLeader);
        self.stir(key, partition, usize::MAX);
    }

    #[inline]
    pub(super) fn wake_awaiting(&self, partition: &mut Partition) {
        if std::mem::take(&mut partition.is_awaited) {
            self.marks_changed.notify_all();
        }
    }
}
