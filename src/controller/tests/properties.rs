//! Seeded runs of every kind of event against brokers that act on old images. After each, nothing committed is lost.

use super::model::Model;
use super::*;
use fastrand::Rng;
use std::cmp::Ordering;

const SEEDS: u64 = 400;
const STEPS: usize = 300;

struct Run {
    model: Model,
    random: Rng,
    /// Proposals on their way, which may arrive late and more than once.
    in_flight: Vec<InSyncChange>,
    switches: Vec<SwitchPlace>,
    /// Whether brokers lose their disks or are unregistered, and the operator asks for unclean elections.
    harsh: bool,
}

#[test]
fn no_committed_record_is_lost_unless_the_operator_or_the_topic_allows_it() {
    let (mut commits, mut lossy, mut moved) = (0, 0, 0);
    for seed in 0..SEEDS {
        let mut random = Rng::with_seed(seed);
        let model = Model::new(&[1, 2, 3, 4][..random.usize(1..=4)], seed % 4 == 0, random.i16(1..=2));
        let mut run = Run { model, random, in_flight: Vec::new(), switches: Vec::new(), harsh: seed % 3 == 0 };
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            (0..STEPS).for_each(|_| run.checked(Run::step));
            run.heal();
            check_records(&run.model.controller);
        }));
        assert!(outcome.is_ok(), "seed {seed} fails, with {:?}", run.model.partition());
        commits += run.model.committed.len();
        lossy += u64::from(run.model.partition().lossy_epoch.is_some());
        moved += u64::from(run.model.partition().places.iter().any(|place| place.copy % 1024 != 0));
    }
    assert!(moved > SEEDS / 4, "too tame: {moved} runs end with a replica that has switched");
    assert!(commits as u64 > SEEDS * 10 && lossy > SEEDS / 20, "too tame: {commits} commits, {lossy} lossy runs");
}

impl Run {
    fn some(&mut self, percent: u8) -> Vec<BrokerId> {
        (1..=5).map(BrokerId).filter(|_| self.random.u8(..100) < percent).collect()
    }

    fn step(&mut self) {
        let (id, most) = (BrokerId(self.random.i32(1..=5)), self.some(85));
        let mut target = self.some(50);
        self.random.shuffle(&mut target);
        let Self { model, random, in_flight, switches, harsh } = self;
        let (position, some_directories) = (random.usize(..3), Vec::from_iter((0..3).filter(|_| random.bool())));
        let elect = |kind| ElectLeaders { kind, partitions: None };
        match random.u8(..118) {
            0..20 => most.iter().for_each(|&id| model.learn(id)),
            20..50 => {
                for leader in (1..=5).map(BrokerId) {
                    let holders = model.lead(leader, &most);
                    if !holders.is_empty() && random.bool() {
                        in_flight.push(model.propose(leader, &holders));
                    }
                }
            }
            50..65 => {
                let changes = in_flight.iter().rev().take(4).filter(|_| random.bool()).cloned().collect();
                ask(&mut model.controller, ChangeInSync(changes));
            }
            65..70 => model.controller.fence(id),
            70..77 => most.iter().for_each(|&id| model.controller.unfence(id)),
            77 => model.controller.begin_stop(id),
            78..81 => model.restart(id, 0, &[0, 1, 2], &[]),
            81..86 => {
                let wiped = if *harsh && random.bool() { &[0, 1, 2][position..] } else { &[] };
                model.restart(id, random.usize(..=model.committed.len() + 2), &some_directories, wiped);
            }
            86..92 => model.elect(&target, random.bool()),
            92 => model.controller.rebalance_leaders(),
            93..96 => {
                let moves = vec![Move { topic: "t".into(), index: 0, target: (random.u8(..3) > 0).then_some(target) }];
                ask(&mut model.controller, Reassign { moves, may_change_factor: true });
            }
            96 => {
                let resource = if random.bool() { ConfigResource::Cluster } else { ConfigResource::Topic("t".into()) };
                set(&mut model.controller, resource, MIN_IN_SYNC, &random.u8(1..=3).to_string()).unwrap();
            }
            // A directory fails or comes back, and the controller may not hear of it at once.
            100..110 => {
                let directories = &mut model.node(id).registration.directories;
                let is_failure = random.u8(..5) < 2;
                directories.iter_mut().enumerate().for_each(|(at, it)| it.is_online = !(is_failure && at == position));
                let offline = offline(directories);
                if random.u8(..4) > 0 {
                    model.controller.set_offline(id, &offline);
                }
            }
            110..113 => {
                switches.extend(model.begin_switch(id, position));
                if let Some(&last) = switches.last().filter(|_| random.u8(..4) == 0) {
                    switches.push(SwitchPlace { to: last.from, ..last });
                }
            }
            113..117 => {
                let due = switches.iter().rev().take(4).filter(|_| random.u8(..4) > 0).copied().collect();
                ask(&mut model.controller, SwitchPlaces(due));
            }
            117 => {
                let list = ["", "", "/a", "/b,/c", "*"][random.usize(..5)];
                _ = set(&mut model.controller, ConfigResource::Broker(id), CORDONED_LOG_DIRS, list);
            }
            97 if *harsh => _ = ask(&mut model.controller, UnregisterBroker(id)),
            _ if *harsh => _ = ask(&mut model.controller, elect(ElectionKind::Unclean)),
            _ => _ = ask(&mut model.controller, elect(ElectionKind::Preferred)),
        }
    }

    /// After a power cut of all brokers, the partition gets a leader and a full ISR. Only lost disks need an operator.
    fn heal(&mut self) {
        let all = self.some(100);
        for &id in &all {
            self.model.node(id).registration.directories.iter_mut().for_each(|directory| directory.is_online = true);
            self.checked(|run| run.model.restart(id, 0, &[], &[]));
            self.checked(|run| {
                set(&mut run.model.controller, ConfigResource::Broker(id), CORDONED_LOG_DIRS, "").unwrap()
            });
        }
        if self.harsh {
            let unclean = ElectLeaders { kind: ElectionKind::Unclean, partitions: None };
            self.checked(|run| _ = ask(&mut run.model.controller, unclean));
        }
        self.checked(|run| run.model.elect(&all, false));
        let leader = self.model.partition().leader.expect("a leader");
        all.iter().for_each(|&id| self.model.learn(id));
        let holders = self.model.lead(leader, &all);
        let change = self.model.propose(leader, &holders);
        self.checked(|run| ask(&mut run.model.controller, ChangeInSync(vec![change])));
        let partition = self.model.partition();
        assert!(partition.in_sync == partition.replicas && !partition.is_reassigning());
    }

    fn checked(&mut self, act: impl FnOnce(&mut Self)) {
        let before = self.model.controller.image.clone();
        act(self);
        let (model, image) = (&self.model, &self.model.controller.image);
        let (old, new) = (before.partition(model.key).unwrap(), model.partition().clone());
        check_shape(image, &new);
        let process = |image: &Image, partition: &Partition| partition.leader.map(|id| image.brokers[&id].epoch);
        let replica_removed = old.replicas.iter().any(|id| !new.replicas.contains(id));
        let must_rise = process(&before, old) != process(image, &new) || replica_removed;
        let asked = self.switches.iter().filter(|switch| switch.leader_epoch == old.leader_epoch);
        let has_switched = asked.clone().any(|switch| {
            [old, &new].map(|it| it.place(switch.broker)) == [switch.from, switch.to].map(Some)
                && switch.to != switch.from
        });
        match new.leader_epoch.cmp(&old.leader_epoch) {
            Ordering::Greater => assert!(must_rise || asked.count() > 0),
            order => assert!(order.is_eq() && !must_rise && !has_switched),
        }
        for (id, place) in
            new.placed().filter(|&(id, place)| old.place(id).is_none_or(|old| old.directory != place.directory))
        {
            assert!(image.directory_of(id, &new).unwrap().is_usable(), "{id} is given {place:?}");
            assert!(
                has_switched || old.place(id).is_none() || image.directory_of(id, old).is_none(),
                "{id} was not lost"
            );
        }
        assert!(new == *old || new.partition_epoch > old.partition_epoch);

        if new.lossy_epoch != old.lossy_epoch {
            assert!(model.buffered || self.harsh, "a lossy election that nobody asked for");
            let log = model.brokers[&new.leader.unwrap()].log_at(new.place(new.leader.unwrap()));
            let kept = log.iter().zip(&model.committed).take_while(|(held, committed)| held == committed).count();
            self.model.committed.truncate(kept);
        }
        let crashed = if self.model.buffered { &[] } else { &new.last_known_eligible[..] };
        for id in new.in_sync.iter().chain(&new.eligible).chain(crashed) {
            assert!(
                self.model.brokers[id].log_at(new.place(*id)).starts_with(&self.model.committed),
                "{id} lacks committed records"
            );
        }
    }
}

fn check_shape(image: &Image, partition: &Partition) {
    let Partition { leader, replicas, in_sync, eligible, last_known_eligible, adding, removing, .. } = partition;
    for list in [in_sync, eligible, last_known_eligible, adding, removing] {
        assert!(list.iter().eq(replicas.iter().filter(|id| list.contains(id))));
    }
    let electable = [&in_sync[..], eligible, last_known_eligible].concat();
    assert_eq!(electable.len(), replicas.iter().filter(|id| electable.contains(id)).count());
    assert!(leader.map_or(in_sync.is_empty(), |leader| in_sync.contains(&leader)));
    assert!(
        in_sync.iter().all(|&id| image.is_fit(id, partition) || (in_sync.len() == 1 && image.is_online(id, partition)))
    );
    assert!(partition.places.len() == replicas.len() && !partition.places.contains(&Place::NOWHERE));
    assert!(electable.iter().all(|&id| image.directory_of(id, partition).is_some()));
    let could_refill = |id: &BrokerId| leader.is_some() && image.brokers.get(id).is_some_and(|it| it.takes_replicas());
    assert!(replicas.iter().all(|id| image.directory_of(*id, partition).is_some() || !could_refill(id)));
    assert!((1..=partition.replication_factor()).contains(&partition.min_in_sync.into()));
    assert!(in_sync.len() < partition.min_in_sync.into() || electable == *in_sync);
    let is_well_led = leader.is_some_and(|leader| image.is_fit(leader, partition));
    assert!(is_well_led || !eligible.iter().any(|&id| image.is_fit(id, partition)));
}

/// The log and a snapshot both lead to the controller's own image.
fn check_records(controller: &Controller) {
    for records in [controller.records(), &controller.image.to_records()] {
        let mut image = Image::new(ClusterId(1));
        records.iter().for_each(|record| image.replay(record, &mut Delta::default()).unwrap());
        assert_eq!(image, controller.image);
    }
}
