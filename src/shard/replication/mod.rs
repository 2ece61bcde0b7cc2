//! Drives replication. A leader's shard keeps a link to each follower's broker and pushes batches over it while its own
//! disk works. The shard that has the other end routes them to their owners, which answer once they have synced.
//! `docs/replication.md` has the rules; `crate::replica` applies them.

mod answers;
mod catch_up;
mod credit;
mod follow;
mod frame;
mod in_sync;
mod inbound;
mod outbound;
mod push;
mod throttle;

pub use in_sync::Proposer;
pub use inbound::LinkError;
pub(super) use throttle::{Side, Throttles};

use super::{
    Memory, Shard, StoreSite,
    partition::{Partition, Role},
};
use crate::{
    metadata::Broker,
    net::Output,
    replica::{Lane, Member, Replica},
    runtime::{
        self, OncePerSecond, Task,
        sync::{Notify, Signal},
    },
    types::{BrokerId, PartitionKey},
};
use outbound::Outbound;
use rustc_hash::FxHashMap;
use std::{cell::RefCell, collections::BTreeSet, rc::Rc, time::Duration};

/// A link on which nothing has arrived for this long is pinged.
const PING_INTERVAL: Duration = Duration::from_secs(2);
/// After this many such intervals it is closed.
const SILENCES_MAX: u32 = 3;

pub(super) struct Replication {
    links: RefCell<FxHashMap<(BrokerId, Lane), Rc<Outbound>>>,
    linked: Notify,
    output: Output,
    credits: credit::Credits,
    ticking: Agenda<Vec<PartitionKey>>,
    unnoted: Agenda<Vec<PartitionKey>>,
    proposed: Agenda<BTreeSet<PartitionKey>>,
    warnings: OncePerSecond,
    notices: OncePerSecond,
}

/// Partitions that a task has to visit.
#[derive(Default)]
struct Agenda<Keys> {
    keys: RefCell<Keys>,
    added: Signal,
}

impl<Keys: Extend<PartitionKey>> Agenda<Keys> {
    fn add(&self, key: PartitionKey) {
        self.keys.borrow_mut().extend([key]);
        self.added.raise();
    }
}

impl Replication {
    pub fn new(memory: &Memory, shards: usize, sites: &[StoreSite]) -> Self {
        let (links, linked, ticking, unnoted, proposed, warnings, notices) = Default::default();
        let output = Output::new(&memory.replication_output);
        let credits = credit::Credits::new(&memory.replication_unsynced, shards, sites);
        Self { links, linked, output, credits, ticking, unnoted, proposed, warnings, notices }
    }
}

impl Shard {
    pub(super) fn start_replication(self: &Rc<Self>) -> Vec<Task<()>> {
        let mut tasks = vec![
            runtime::spawn(self.clone().keep_ticking()),
            runtime::spawn(self.clone().send_proposals()),
            runtime::spawn(self.clone().keep_noting()),
        ];
        tasks.extend((0..self.stores.len()).map(|store| runtime::spawn(self.clone().follow_frames(store))));
        tasks
    }

    /// Queues a leader's new batch for its followers. It goes when its frame does.
    #[inline]
    pub(super) fn offer(&self, key: PartitionKey, partition: &mut Partition) {
        if let Role::Leader(leader) = &mut partition.role {
            leader.members.iter_mut().for_each(|member| self.queue(key, member, &partition.replica, false));
        }
    }

    /// Does what a change to a leader calls for, apart from committing.
    #[inline]
    pub(super) fn tend(&self, key: PartitionKey, partition: &mut Partition) {
        let Role::Leader(leader) = &mut partition.role else { return };
        if leader.members.is_empty() {
            return;
        }
        leader.admit(&partition.replica, |id, epoch| {
            let image = self.image.borrow();
            let has_online = |broker: &Broker| image.partition(key).is_some_and(|state| broker.has_online(state));
            image
                .brokers
                .get(&id)
                .is_some_and(|broker| broker.epoch == epoch && broker.is_active() && has_online(broker))
        });
        if leader.take_proposal_due() {
            self.replication.proposed.add(key);
        }
        leader.members.iter_mut().for_each(|member| self.queue(key, member, &partition.replica, true));
        if !std::mem::replace(&mut partition.is_ticking, true) {
            self.replication.ticking.add(key);
        }
        self.note_later(key, partition);
    }

    #[inline]
    fn note_later(&self, key: PartitionKey, partition: &mut Partition) {
        if partition.stored.is_some() && !std::mem::replace(&mut partition.is_unnoted, true) {
            self.replication.unnoted.add(key);
        }
    }

    #[inline]
    fn queue(&self, key: PartitionKey, member: &mut Member, replica: &Replica, at_once: bool) {
        let Some(lane) = member.stream.wanted(replica).filter(|lane| member.stream.queued != Some(*lane)) else {
            return;
        };
        let mut links = self.replication.links.borrow_mut();
        let link = links.entry((member.id, lane)).or_insert_with(|| {
            self.replication.linked.notify_all();
            Outbound::start(self.mailbox.service(), member.id, lane)
        });
        if link.queue(key, at_once) {
            member.stream.queued = Some(lane);
        }
    }

    /// A broker may have become fit to join, or have been replaced.
    pub(super) async fn reconsider_brokers(&self) {
        self.visit_leaders(|partition| {
            partition.leader().is_some_and(|leader| leader.members.iter().any(|member| !member.is_in_sync()))
        })
        .await;
    }

    /// Commits and tends each led partition with followers for which `change` returns true.
    async fn visit_leaders(&self, mut change: impl FnMut(&mut Partition) -> bool) {
        let has_followers =
            |partition: &Partition| matches!(&partition.role, Role::Leader(leader) if !leader.members.is_empty());
        let keys: Vec<_> =
            self.partitions.borrow().iter().filter(|(_, it)| has_followers(it)).map(|(key, _)| *key).collect();
        self.visit(keys, |key, partition| {
            if change(partition) {
                self.commit(key, partition, None);
            }
        })
        .await;
    }

    /// Lets other tasks run in between.
    pub(super) async fn visit(&self, keys: Vec<PartitionKey>, mut visit: impl FnMut(PartitionKey, &mut Partition)) {
        for some in keys.chunks(64) {
            for key in some {
                self.partitions.borrow_mut().get_mut(key).into_iter().for_each(|partition| visit(*key, partition));
            }
            runtime::pace().await;
        }
    }

    async fn follow_frames(self: Rc<Self>, store: usize) {
        self.replication.linked.until(|| !self.replication.links.borrow().is_empty()).await;
        loop {
            self.stores[store].store.frame_closed().await;
            self.replication.links.borrow().values().for_each(|link| link.wake_if_queued());
        }
    }

    /// Stores the committed marks now and then, so that a restarted replica can serve what was committed even if too
    /// few others are back.
    async fn keep_noting(self: Rc<Self>) {
        loop {
            self.replication.unnoted.added.raised().await;
            runtime::sleep(self.settings.high_watermark_interval).await;
            self.note_committed().await;
        }
    }

    pub(super) async fn note_committed(&self) {
        let note = |_, partition: &mut Partition| {
            partition.is_unnoted = false;
            let committed = partition.replica.committed();
            let has_room = !partition.is_offline && !self.stores[partition.store].store.is_full();
            if let Some((store, replica)) = partition.stored.filter(|_| has_room) {
                self.stores[store].store.note_committed(replica, committed.start..committed.end);
            }
        };
        self.visit(self.replication.unnoted.keys.take(), note).await;
    }

    /// For the log.
    pub(super) fn name_of(&self, key: PartitionKey) -> String {
        let image = self.image.borrow();
        image.topic(&key.topic).map_or_else(|| key.to_string(), |topic| format!("{}-{}", topic.name, key.index))
    }
}
