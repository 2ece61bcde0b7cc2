//! Clients that act at random, restarts, and compaction of the log, with the invariants checked after every step.

use super::*;
use crate::types::{Offset, TopicId};
use fastrand::Rng;
use std::collections::BTreeMap;

const CLIENTS: usize = 6;
const SIZE_MAX: usize = 4;

struct World {
    rig: Rig,
    rng: Rng,
    clients: [(Option<Name>, Generation); CLIENTS],
    parked: BTreeMap<Waiter, (Name, usize)>,
    /// The protocol that each generation was told.
    rounds: BTreeMap<(Name, Generation), Name>,
    /// The last acknowledged commit of each group and topic.
    acknowledged: BTreeMap<(Name, Name), Offset>,
    /// A load is never refused, and brings back the members that left in an unfinished rebalance.
    loaded_bytes: usize,
    assignments_seen: usize,
}

#[test]
fn random_histories_keep_the_invariants() {
    let assignments: usize = (0..150).map(run).sum();
    assert!(assignments > 500, "only {assignments} assignments arrived, so the histories are too tame");
}

fn run(seed: u64) -> usize {
    println!("seed {seed}");
    let mut rng = Rng::with_seed(seed);
    let delay = ["0", "2000"][rng.usize(..2)];
    let mut rig = Rig::new(&[("group.max.size", "4"), ("group.initial.rebalance.delay.ms", delay)]);
    rig.memory_bytes = [14_000, 1 << 20, 1 << 20][rng.usize(..3)];
    let (clients, parked, rounds, acknowledged) = Default::default();
    let mut world = World { rig, rng, clients, parked, rounds, acknowledged, loaded_bytes: 0, assignments_seen: 0 };
    for _ in 0..300 {
        world.step();
        world.check();
    }

    world.wait(Duration::from_secs(600));
    assert!(world.parked.is_empty(), "every request is answered");
    assert!(world.rig.groups.list().all(|group| group.phase == Phase::Empty), "silent members are dropped");
    world.rig.now += Duration::from_secs(8 * 24 * 3600);
    world.wait(Duration::ZERO);
    assert_eq!((world.rig.groups.bytes(), world.rig.groups.deadline()), (0, None), "in the end nothing is left");
    assert_eq!(world.rig.replayed().bytes(), 0);
    world.assignments_seen
}

impl World {
    fn step(&mut self) {
        let rng = &mut self.rng;
        let client = rng.usize(..CLIENTS);
        let group = &Name::from(if client == 0 { "other" } else { "main" });
        let (member_id, generation) = self.clients[client].clone();
        let member_id = member_id.filter(|_| rng.u8(..12) > 0);
        let identity = Identity { member_id, instance_id: (client > 2).then(|| format!("i{}", client % 2).into()) };
        let waiter = Waiter(self.rig.turns);
        let topic_id = TopicId(rng.u128(1..4));
        let topic = Name::from(format!("t{}", topic_id.0));

        let effects = match rng.u8(..100) {
            0..30 => {
                let names =
                    [&["range"][..], &["range", "sticky"], &["sticky", "range"], &["sticky"]][rng.usize(..7) % 4];
                let request = JoinRequest {
                    identity,
                    client_id: "client".into(),
                    client_host: "host".into(),
                    session_timeout: Duration::from_secs(rng.u64(6..20)),
                    rebalance_timeout: Duration::from_secs(rng.u64(0..20)),
                    protocol_type: "consumer".into(),
                    protocols: names
                        .iter()
                        .map(|&it| Protocol { name: it.into(), metadata: subscription("t1") })
                        .collect(),
                    accepts_member_id: client == 1,
                    can_skip_assignment: rng.bool(),
                };
                self.parked.insert(waiter, (group.clone(), client));
                self.rig.turn(|groups, turn| groups.join(group, request, waiter, turn)).1
            }
            30..60 => {
                let ids = self.clients.iter().filter_map(|(id, _)| id.clone());
                let assignments = ids.map(|id| (id, Bytes::from(generation.0.to_string()))).collect();
                let request = SyncRequest { identity, generation, protocol_type: None, protocol: None, assignments };
                self.parked.insert(waiter, (group.clone(), client));
                self.rig.turn(|groups, turn| groups.sync(group, request, waiter, turn)).1
            }
            60..66 => self.rig.turn(|groups, turn| groups.heartbeat(group, &identity, generation, turn)).1,
            66..69 => self.rig.turn(|groups, turn| groups.leave(group, &[identity], turn)).1,
            69..80 => {
                let (offset, metadata) = (Offset(rng.i64(0..1000)), "m".repeat(rng.usize(..500)).into());
                let offsets = vec![NewOffset {
                    topic: topic.clone(),
                    topic_id,
                    partition: 0,
                    offset,
                    leader_epoch: None,
                    metadata,
                }];
                let generation = if identity.member_id.is_some() { generation } else { Generation(-1) };
                let request = CommitRequest { identity, generation, retention: None, offsets };
                let (result, effects) = self.rig.turn(|groups, turn| groups.commit(group, request, turn));
                if result == Ok(vec![Ok(())]) {
                    self.acknowledged.insert((group.clone(), topic), offset);
                }
                effects
            }
            80 => {
                self.acknowledged.retain(|(_, name), _| *name != topic);
                self.rig.turn(|groups, turn| groups.drop_topics(|_, id| id == Some(topic_id), turn)).1
            }
            81 => {
                let (result, effects) = self.rig.turn(|groups, turn| groups.delete(group, turn));
                if result.is_ok() {
                    self.acknowledged.retain(|(name, _), _| name != group);
                    self.rounds.retain(|(name, _), _| name != group);
                }
                effects
            }
            82 => {
                (self.parked, self.rounds) = Default::default();
                let effects = self.rig.restart();
                self.loaded_bytes = self.rig.groups.bytes();
                effects
            }
            83..90 => return self.compact_a_little(),
            _ => {
                let time = Duration::from_millis(rng.u64(..8000));
                return self.wait(time);
            }
        };
        self.absorb(effects);
    }

    /// Removes one record, if compaction could: it is superseded, or a tombstone with nothing left to delete.
    fn compact_a_little(&mut self) {
        let log = &mut self.rig.log;
        let Some(at) = self.rng.choice(0..log.len()) else { return };
        let has_key = |records: &[Record]| records.iter().any(|record| record.key() == log[at].key());
        if has_key(&log[at + 1..]) || (log[at].value().is_none() && !has_key(&log[..at])) {
            log.remove(at);
        }
    }

    fn wait(&mut self, time: Duration) {
        for effects in self.rig.wait(time) {
            self.absorb(effects);
        }
    }

    fn absorb(&mut self, effects: Effects) {
        for (waiter, result) in effects.joins {
            let (group, client) = self.parked.remove(&waiter).expect("a request is answered once");
            match result {
                Ok(joined) => {
                    let protocol = self.rounds.entry((group, joined.generation)).or_insert(joined.protocol.clone());
                    assert_eq!(*protocol, joined.protocol, "a generation has one protocol");
                    assert_eq!(joined.leader == joined.member_id, !joined.members.is_empty());
                    assert!(joined.members.iter().all(|member| !member.metadata.is_empty()), "all speak the protocol");
                    self.clients[client] = (Some(joined.member_id), joined.generation);
                }
                Err(GroupError::MemberIdRequired(id)) => self.clients[client].0 = Some(id),
                Err(GroupError::UnknownMember | GroupError::FencedInstance) => self.clients[client].0 = None,
                Err(_) => {}
            }
        }
        for (waiter, result) in effects.syncs {
            let (_, client) = self.parked.remove(&waiter).expect("a request is answered once");
            if let Some(synced) = result.ok().filter(|synced| !synced.assignment.is_empty()) {
                assert_eq!(
                    synced.assignment,
                    self.clients[client].1.0.to_string(),
                    "assignments keep to their generation"
                );
                self.assignments_seen += 1;
            }
        }
    }

    fn check(&mut self) {
        let groups = &self.rig.groups;
        assert!(groups.bytes() <= self.rig.memory_bytes.max(self.loaded_bytes));
        self.loaded_bytes = self.loaded_bytes.min(groups.bytes());
        assert_eq!(self.rig.replayed().live_records(), groups.live_records(), "the log holds what memory does");
        let mut offsets = BTreeMap::new();
        for Listing { id, phase, .. } in groups.list() {
            offsets.extend(groups.offsets(&id).map(|(topic, _, it)| ((id.clone(), topic.clone()), it.offset)));
            let members = groups.describe(&id).unwrap().members;
            let parked = self.parked.values().filter(|(group, _)| *group == id).count();
            assert_eq!(phase == Phase::Empty, members.is_empty());
            assert!(parked <= if phase == Phase::Stable { 0 } else { members.len().min(SIZE_MAX) });
            let instances = Vec::from_iter(members.iter().filter_map(|member| member.instance_id.as_ref()));
            assert!(instances.len() <= 2 && instances.windows(2).all(|pair| pair[0] != pair[1]), "{instances:?}");
        }
        assert_eq!(offsets, self.acknowledged);
    }
}
