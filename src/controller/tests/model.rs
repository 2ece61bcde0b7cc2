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
    /// It is on the directory of `place`.
    pub log: Vec<Entry>,
    place: Option<Place>,
    /// The leader epoch in which it asked for a switch. It writes nothing more in that one.
    paused_in: Option<LeaderEpoch>,
    /// How much of the log it has confirmed to a leader. A crash keeps this much, unless the topic is buffered.
    confirmed: usize,
    /// The state that it acts on, which may be an old one.
    view: Partition,
    /// The synced copies that it has asked to switch to.
    targets: Vec<(Place, Vec<Entry>)>,
    /// The sets that it has proposed from that state.
    proposed: Vec<BrokerId>,
}

impl Node {
    fn has_online(&self) -> bool {
        let directories = &self.registration.directories;
        self.place.is_some_and(|place| directories.iter().any(|it| it.id == place.directory && it.is_online))
    }

    fn can_write(&self) -> bool {
        self.has_online() && self.paused_in != Some(self.view.leader_epoch)
    }

    /// What it has at `place`, whether or not it has seen the image that names it.
    pub fn log_at(&self, place: Option<Place>) -> &[Entry] {
        let moved = self.targets.iter().rev().find(|(target, _)| Some(*target) == place);
        if place == self.place { &self.log } else { moved.map_or(&[], |(_, log)| log) }
    }
}

impl Model {
    pub fn new(replicas: &[i32], buffered: bool, level: i16) -> Self {
        let registration = |id| Registration { buffered, feature_levels: (1, level), ..with_directories(id, 3) };
        let mut controller = cluster_of((1..=5).map(registration));
        let topic = create(&mut controller, "t", assigned(&[(0, replicas)])).unwrap();
        let (key, view) = topic.keyed().next().unwrap();
        let node = |id| Node {
            registration: registration(id),
            log: Vec::new(),
            place: view.place(BrokerId(id)),
            paused_in: None,
            confirmed: 0,
            view: view.clone(),
            targets: Vec::new(),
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
        let place = node.view.place(id);
        if place != node.place {
            // Only a switch brings the log along, as it was when the broker asked.
            let moved = node.targets.iter().rev().find(|(target, _)| Some(*target) == place);
            node.log = moved.map(|(_, log)| log.clone()).unwrap_or_default();
            (node.confirmed, node.place) = (node.log.len(), place);
        }
    }

    /// A broker that believes it leads appends a record, sends its log to those of `reached` that accept its epoch,
    /// and commits if it may. Returns who has its log.
    pub fn lead(&mut self, id: BrokerId, reached: &[BrokerId]) -> Vec<BrokerId> {
        let Node { view, proposed, .. } = &self.brokers[&id];
        let (view, proposed) = (view.clone(), proposed.clone());
        if view.leader != Some(id) || !self.brokers[&id].can_write() {
            return Vec::new();
        }
        self.written += 1;
        let entry = (view.leader_epoch, self.written);
        self.node(id).log.push(entry);
        let log = self.node(id).log.clone();
        let mut holders = Vec::new();
        for &replica in view.replicas.iter().filter(|id| reached.contains(id)) {
            let node = self.node(replica);
            if node.view.leader_epoch == view.leader_epoch && node.can_write() {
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

    /// The broker copies its replica to one of its directories, pauses it, and asks for the switch.
    pub fn begin_switch(&mut self, id: BrokerId, target: usize) -> Option<SwitchPlace> {
        let (key, broker_epoch) = (self.key, self.controller.image.brokers.get(&id)?.epoch);
        let node = self.node(id);
        let (from, leader_epoch) = (node.place.filter(|_| node.can_write())?, node.view.leader_epoch);
        let copy = node.targets.last().map_or(0, |(place, _)| place.copy).max(from.copy) + 1;
        let to = Place::new(node.registration.directories[target].id, copy);
        node.targets.push((to, node.log.clone()));
        node.paused_in = Some(leader_epoch);
        Some(SwitchPlace { key, broker: id, broker_epoch, leader_epoch, from, to })
    }

    /// `kept` is how much of the log survives, if a crash may take it. The directories are given by their positions.
    pub fn restart(&mut self, id: BrokerId, kept: usize, clean: &[usize], wiped: &[usize]) {
        self.learn(id);
        let (buffered, node) = (self.buffered, self.brokers.get_mut(&id).unwrap());
        let Registration { directories, clean_directories, incarnation, .. } = &mut node.registration;
        wiped.iter().for_each(|&position| replace_disk(&mut directories[position]));
        *clean_directories = clean.iter().map(|&position| directories[position].id).collect();
        *incarnation += 1;
        let is_on = |ids: &[DirectoryId]| node.place.is_some_and(|place| ids.contains(&place.directory));
        if !is_on(&ids(directories)) {
            node.log.clear();
        } else if !is_on(clean_directories) {
            node.log.truncate(kept.max(if buffered { 0 } else { node.confirmed }));
        }
        node.targets.iter_mut().for_each(|(_, log)| log.clear());
        (node.confirmed, node.paused_in) = (node.log.len(), None);
        self.controller.register_broker(node.registration.clone()).unwrap();
        self.learn(id);
    }

    /// Holds the election that is due, if any, with answers from `heard`.
    pub fn elect(&mut self, heard: &[BrokerId], waited: bool) {
        let Some(election) = self.controller.elections().pop() else { return };
        let answer = |id: &BrokerId| {
            let (node, place) = (&self.brokers[id], self.partition().place(*id));
            // Even for a directory that the controller knows to be offline, so that it must be the one to refuse.
            let log = node.log_at(place);
            let end = LogEnd { last_epoch: log.last().map(|(epoch, _)| *epoch), end: Offset(log.len() as i64) };
            Some((*id, self.controller.image.brokers.get(id)?.epoch, end))
        };
        let answers: Vec<_> = heard.iter().filter_map(answer).collect();
        self.controller.elect(&election, &answers, waited);
    }
}
