//! Brokers with logs for one partition, that follow the controller as the data path does.

use super::*;
use std::collections::BTreeMap;

/// A record: the epoch that it was written in, and a number that no other has.
pub type Entry = (LeaderEpoch, usize);

pub struct Model {
    pub controller: Controller,
    pub key: PartitionKey,
    pub buffered: bool,
    pub brokers: BTreeMap<BrokerId, Node>,
    pub committed: Vec<Entry>,
    written: usize,
}

pub struct Node {
    pub registration: Registration,
    pub log: Vec<Entry>,
    /// How much of the log it has confirmed to a leader. A crash keeps this much, unless the topic is buffered.
    confirmed: usize,
    /// The state that it acts on, which may be an old one.
    view: Partition,
    /// The sets that it has proposed from that state.
    proposed: Vec<BrokerId>,
}

impl Model {
    pub fn new(replicas: &[i32], buffered: bool, level: i16) -> Self {
        let registration = |id| Registration { buffered, feature_levels: (1, level), ..registration(id) };
        let mut controller = cluster_of((1..=5).map(registration));
        let topic = create(&mut controller, "t", assigned(&[(0, replicas)])).unwrap();
        let (key, view) = topic.keyed().next().unwrap();
        let node = |id| Node {
            registration: registration(id),
            log: Vec::new(),
            confirmed: 0,
            view: view.clone(),
            proposed: Vec::new(),
        };
        let brokers = (1..=5).map(|id| (BrokerId(id), node(id))).collect();
        Self { controller, key, buffered, brokers, committed: Vec::new(), written: 0 }
    }

    pub fn partition(&self) -> &Partition {
        self.controller.image.partition(self.key).unwrap()
    }

    pub fn node(&mut self, id: BrokerId) -> &mut Node {
        self.brokers.get_mut(&id).unwrap()
    }

    /// The broker sees the latest image.
    pub fn learn(&mut self, id: BrokerId) {
        let latest = self.partition().clone();
        let node = self.node(id);
        if latest != node.view {
            node.proposed.clear();
            node.view = latest;
        }
        if !node.view.replicas.contains(&id) {
            (node.log, node.confirmed) = (Vec::new(), 0);
        }
    }

    /// A broker that believes it leads appends a record, sends its log to those of `reached` that accept its epoch,
    /// and commits if it may. Returns who has its log.
    pub fn lead(&mut self, id: BrokerId, reached: &[BrokerId]) -> Vec<BrokerId> {
        let Node { view, proposed, .. } = &self.brokers[&id];
        let (view, proposed) = (view.clone(), proposed.clone());
        if view.leader != Some(id) {
            return Vec::new();
        }
        self.written += 1;
        let entry = (view.leader_epoch, self.written);
        self.node(id).log.push(entry);
        let log = self.node(id).log.clone();
        let mut holders = Vec::new();
        for &replica in view.replicas.iter().filter(|id| reached.contains(id)) {
            let node = self.node(replica);
            if node.view.leader_epoch == view.leader_epoch {
                (node.log, node.confirmed) = (log.clone(), log.len());
                holders.push(replica);
            }
        }
        let all_hold = view.in_sync.iter().chain(&proposed).all(|id| holders.contains(id));
        // An election that gave up committed records gives up what the old leader goes on to commit, too.
        let given_up = self.partition().lossy_epoch > Some(view.leader_epoch);
        if all_hold && view.in_sync.len() >= view.min_in_sync.into() && !given_up {
            assert!(log.starts_with(&self.committed), "a leader commits a log that lacks committed records");
            self.committed = log;
        }
        holders
    }

    /// What a leader sends for `in_sync`, once those have its log.
    pub fn propose(&mut self, leader: BrokerId, in_sync: &[BrokerId]) -> InSyncChange {
        let change = proposal(&self.controller.image, self.key, in_sync);
        let node = self.node(leader);
        node.proposed.extend(in_sync);
        InSyncChange { leader_epoch: node.view.leader_epoch, partition_epoch: node.view.partition_epoch, ..change }
    }

    /// `kept` is how much of the log survives, if a crash may take it; `None` is a clean stop.
    pub fn restart(&mut self, id: BrokerId, kept: Option<usize>, wiped: bool) {
        let (buffered, node) = (self.buffered, self.brokers.get_mut(&id).unwrap());
        let safe = if buffered { 0 } else { node.confirmed };
        node.log.truncate(if wiped { 0 } else { kept.unwrap_or(usize::MAX).max(safe) });
        node.confirmed = node.log.len();
        node.registration.incarnation += 1;
        node.registration.directory.0 += u128::from(wiped);
        node.registration.stopped_cleanly = kept.is_none();
        self.controller.register_broker(node.registration.clone()).unwrap();
        self.learn(id);
    }

    /// Holds the election that is due, if any, with answers from `heard`.
    pub fn elect(&mut self, heard: &[BrokerId], waited: bool) {
        let Some(election) = self.controller.elections().pop() else { return };
        let answer = |id: &BrokerId| {
            let log = &self.brokers[id].log;
            let end = LogEnd { last_epoch: log.last().map(|(epoch, _)| *epoch), end: Offset(log.len() as i64) };
            Some((*id, self.controller.image.brokers.get(id)?.epoch, end))
        };
        let answers: Vec<_> = heard.iter().filter_map(answer).collect();
        self.controller.elect(&election, &answers, waited);
    }
}
