//! One partition while the controller changes it. Every change ends in [`Draft::settle`], which alone restores the
//! invariants of [`Partition`] and raises its epochs.

use super::Policy;
use super::elections::Contest;
use super::gains::Gains;
use crate::metadata::{Image, Partition, Place};
use crate::types::{BrokerId, LeaderEpoch};

pub(super) struct Draft<'a> {
    pub image: &'a Image,
    pub policy: Policy,
    pub partition: Partition,
    /// The leader epoch rises even if the same broker leads again.
    ends_epoch: bool,
    lossy: bool,
    touched: bool,
}

/// What a broker still has of the data that its last process held.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Remains {
    Everything,
    Synced,
    Nothing,
}

impl<'a> Draft<'a> {
    pub fn new(image: &'a Image, policy: Policy, partition: Partition) -> Self {
        Self { image, policy, partition, ends_epoch: false, lossy: false, touched: false }
    }

    /// Makes the partition epoch rise even if nothing else changes.
    pub fn touch(&mut self) {
        self.touched = true;
    }

    /// Makes every stream from the leader start afresh.
    pub fn end_epoch(&mut self) {
        self.ends_epoch = true;
    }

    /// For a topic that stops being buffered. What was committed until now may still be unsynced, and so be lost.
    pub fn excuse_unsynced(&mut self) {
        self.partition.lossy_epoch = Some(LeaderEpoch(self.partition.leader_epoch.0 + 1));
    }

    /// Those who leave hold every committed record, so they are eligible until the ISR is at its minimum.
    pub fn set_in_sync(&mut self, in_sync: Vec<BrokerId>) {
        let partition = &mut self.partition;
        partition.eligible.append(&mut partition.in_sync);
        partition.eligible.retain(|id| !in_sync.contains(id));
        partition.last_known_eligible.retain(|id| !in_sync.contains(id));
        partition.in_sync = in_sync;
    }

    /// Takes from a broker all that rested on its last process.
    pub fn end_process(&mut self, broker: BrokerId, remains: Remains) {
        let partition = &mut self.partition;
        if partition.leader == Some(broker) {
            partition.leader = None;
            self.ends_epoch = true;
        }
        let was_complete = remove(&mut partition.in_sync, broker) | remove(&mut partition.eligible, broker);
        match remains {
            Remains::Everything if was_complete => partition.eligible.push(broker),
            Remains::Synced if was_complete => partition.last_known_eligible.push(broker),
            Remains::Everything | Remains::Synced => {}
            Remains::Nothing => _ = remove(&mut partition.last_known_eligible, broker),
        }
    }

    /// Gives a leaderless partition a leader. After a lossy election its log is the only true one.
    pub fn elect(&mut self, winner: BrokerId, lossy: bool) {
        self.set_in_sync(vec![winner]);
        self.partition.leader = Some(winner);
        if lossy {
            self.lossy = true;
            self.clear_eligible();
        }
    }

    /// Keeps only `replicas`, in that order. A newcomer gets its place when the draft is settled.
    pub fn set_replicas(&mut self, replicas: Vec<BrokerId>) {
        for list in self.lists() {
            list.retain(|id| replicas.contains(id));
        }
        let places = replicas.iter().map(|&id| self.partition.place(id).unwrap_or(Place::NOWHERE)).collect();
        (self.partition.replicas, self.partition.places) = (replicas, places);
    }

    /// The state that follows `before`, or `None` if it stays. `gains` picks among equally safe leaders and places.
    pub fn settle(mut self, before: &Partition, gains: &mut Gains) -> Option<Partition> {
        if !self.partition.in_sync.iter().all(|&id| self.image.is_fit(id, &self.partition)) {
            self.set_in_sync(self.fit(&self.partition.in_sync));
        }
        self.finish_reassignment();
        self.sort_lists();
        if self.partition.leader.is_none_or(|leader| !self.partition.in_sync.contains(&leader)) {
            if self.policy.unclean_election || self.partition.unclean_asked {
                self.find_places(gains, true);
            }
            self.replace_leader(gains);
            self.finish_reassignment();
        }
        self.find_places(gains, self.partition.leader.is_some());
        self.partition.min_in_sync = self.policy.min_in_sync_of(self.partition.replication_factor());
        if self.partition.in_sync.len() >= self.partition.min_in_sync.into() {
            self.clear_eligible();
        }
        self.into_next(before)
    }

    fn replace_leader(&mut self, gains: &mut Gains) {
        let (image, former) = (self.image, self.partition.leader.take());
        let preferred = self.partition.replicas.first().copied();
        let mut choose = |ids: &[BrokerId]| {
            preferred.filter(|id| ids.contains(id)).unwrap_or_else(|| gains.choose_leader(image, ids))
        };
        if !self.partition.in_sync.is_empty() {
            self.partition.leader = Some(choose(&self.partition.in_sync));
        } else if let eligible @ [_, ..] = &self.fit(&self.partition.eligible)[..] {
            self.elect(choose(eligible), false);
        } else if let Some(stopping) = former.filter(|&id| image.is_online(id, &self.partition)) {
            self.elect(stopping, false);
        } else if let Some(contest) = Contest::of(self.image, self.policy, &self.partition)
            && let [only] = contest.candidates[..]
        {
            self.elect(only, contest.lossy);
        }
    }

    fn into_next(self, before: &Partition) -> Option<Partition> {
        let mut next = self.partition;
        if next.leader.is_some() {
            (next.unclean_asked, next.rewound) = (false, false);
        }
        let replica_removed = before.replicas.iter().any(|id| !next.replicas.contains(id));
        if self.ends_epoch || next.leader != before.leader || replica_removed {
            next.leader_epoch.0 += 1;
        }
        if self.lossy {
            next.lossy_epoch = Some(next.leader_epoch);
        }
        (self.touched || next != *before).then(|| Partition { partition_epoch: before.partition_epoch + 1, ..next })
    }

    fn fit(&self, ids: &[BrokerId]) -> Vec<BrokerId> {
        ids.iter().copied().filter(|&id| self.image.is_fit(id, &self.partition)).collect()
    }

    fn clear_eligible(&mut self) {
        self.partition.eligible.clear();
        self.partition.last_known_eligible.clear();
    }

    fn sort_lists(&mut self) {
        let replicas = std::mem::take(&mut self.partition.replicas);
        for list in self.lists() {
            list.sort_by_key(|id| replicas.iter().position(|replica| replica == id));
        }
        self.partition.replicas = replicas;
    }

    fn lists(&mut self) -> [&mut Vec<BrokerId>; 5] {
        let Partition { in_sync, eligible, last_known_eligible, adding, removing, .. } = &mut self.partition;
        [in_sync, eligible, last_known_eligible, adding, removing]
    }
}

fn remove(list: &mut Vec<BrokerId>, broker: BrokerId) -> bool {
    list.iter().position(|&id| id == broker).map(|position| list.remove(position)).is_some()
}
