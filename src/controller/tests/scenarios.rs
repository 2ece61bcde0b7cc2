//! Runs the stories in `tests/scenarios/controller`. A line is `command arguments => what follows from it`.
//!
//! Each story is about one partition, on five brokers that have the directories `/a` and `/b`. What follows is a refusal, or `unchanged` if the partition epoch
//! stayed, or the leader, its epoch and the ISR, with the other lists that have members and the values that changed.

use super::*;
use std::collections::BTreeMap;

macro_rules! scenarios {
    ($($name:ident)*) => {$(
        #[test]
        fn $name() {
            run(include_str!(concat!("../../../tests/scenarios/controller/", stringify!($name), ".txt")));
        }
    )*};
}

scenarios! {
    a_change_in_flight_takes_effect_once_or_never
    wiped_fenced_and_stopping_brokers_cannot_join
    the_last_replica_standing_does_not_lead_after_a_crash
    a_restarted_leader_gets_a_new_epoch
    a_leader_resigns_only_to_a_complete_replica
    a_power_cut_of_all_nodes_heals
    an_election_waits_a_bounded_time
    a_wiped_broker_never_leads
    unclean_election_is_the_operators_act
    a_buffered_topic_waits_for_a_clean_replica
    a_stopping_broker_hands_over_what_it_can
    leaders_return_to_the_preferred_replica
    the_minimum_follows_the_settings
    a_reassignment_ends_when_the_newcomers_are_in_sync
    the_replication_factor_changes
    a_reassignment_is_cancelled_or_replaced
    an_unregistered_broker_is_forgotten
    lost_metadata_elects_again_among_all_replicas
    an_offline_directory_is_treated_as_a_fenced_broker
    a_log_on_an_offline_directory_wins_no_election
    a_lost_directory_costs_only_its_own_replicas
    a_lost_only_copy_waits_for_its_disk_or_the_operator
    a_clean_stop_counts_for_each_directory
    a_switch_of_place_takes_effect_once_or_never
    a_cordoned_directory_takes_no_replica
    lost_metadata_finds_a_replica_that_had_moved
}

struct Story {
    controller: Controller,
    registrations: BTreeMap<i32, Registration>,
    held: Option<InSyncChange>,
    held_switch: Option<SwitchPlace>,
    election: Option<Election>,
    answers: Vec<(BrokerId, i64, LogEnd)>,
}

fn run(text: &str) {
    let registrations: BTreeMap<_, _> = (1..=5).map(|id| (id, with_directories(id, 2))).collect();
    let controller = cluster_of(registrations.values().cloned());
    let mut story =
        Story { controller, registrations, held: None, held_switch: None, election: None, answers: Vec::new() };
    for (number, line) in (1..).zip(text.lines()).filter(|(_, line)| !line.is_empty() && !line.starts_with('#')) {
        let (command, expected) = line.split_once("=>").unwrap_or((line, ""));
        let before = story.partition();
        let actual = match story.step(command) {
            Ok(Some(said)) => said,
            Ok(None) => story.partition().map_or("unchanged".into(), |now| show(before.as_ref(), &now)),
            Err(refusal) => {
                assert_eq!(story.partition(), before, "line {number}: {line}");
                format!("{refusal:?}")
            }
        };
        assert_eq!(actual, expected.trim(), "line {number}: {line}");
    }
}

impl Story {
    fn key(&self) -> PartitionKey {
        find_partition(&self.controller.image, "t", 0).unwrap()
    }

    fn partition(&self) -> Option<Partition> {
        self.controller.image.topic_named("t")?.partition(0).cloned()
    }

    fn step(&mut self, command: &str) -> Result<Option<String>, Refusal> {
        let words: Vec<_> = command.split_whitespace().collect();
        let numbers: Vec<i32> = words.iter().filter_map(|word| word.parse().ok()).collect();
        let (ids, has) = (brokers(&numbers), |word: &str| words.contains(&word));
        let option = words.iter().find_map(|word| word.split_once('='));
        // As in `restart 1 wiped:/a`. A word without a path holds for both directories.
        let says = |word: &str, it: &LogDir| words.contains(&word) || words.contains(&&*format!("{word}:{}", it.path));
        match words[0] {
            "create" => _ = create(&mut self.controller, "t", assigned(&[(0, &numbers)]))?,
            "set" => {
                let resource = match ids.first() {
                    Some(&id) => ConfigResource::Broker(id),
                    None if has("cluster") => ConfigResource::Cluster,
                    None => ConfigResource::Topic("t".into()),
                };
                let (key, value) = option.unwrap();
                let edit = if value.is_empty() { Edit::Delete } else { Edit::Set(value.into()) };
                let changes = vec![ConfigChange { resource, edits: vec![(key.into(), edit)], replaces: false }];
                ask(&mut self.controller, AlterConfigs { changes, validate_only: false }).remove(0)?;
            }
            "fence" => self.controller.fence(ids[0]),
            "unfence" => self.controller.unfence(ids[0]),
            "stop" => self.controller.begin_stop(ids[0]),
            "unregister" => ask(&mut self.controller, UnregisterBroker(ids[0]))?,
            "reconnect" => _ = self.controller.register_broker(self.registrations[&numbers[0]].clone())?,
            "restart" => {
                let registration = self.registrations.get_mut(&numbers[0]).unwrap();
                registration.incarnation += 1;
                for (number, it) in (1..).zip(&mut registration.directories) {
                    it.is_online = !says("offline", it);
                    if says("wiped", it) {
                        replace_disk(it);
                    } else if says("restored", it) {
                        *it = directory(number);
                    }
                }
                let directories = || registration.directories.iter();
                registration.clean_directories =
                    directories().filter(|it| says("cleanly", it)).map(|it| it.id).collect();
                // As in `copy3:/b`.
                let numbered = (0..4).flat_map(|copy| directories().map(move |it| (copy, it)));
                let stored = numbered.filter(|(copy, it)| says(&format!("copy{copy}"), it));
                let key = || find_partition(&self.controller.image, "t", 0).unwrap();
                registration.copies = stored.map(|(copy, it)| (key(), Place::new(it.id, copy))).collect();
                registration.buffered = has("buffered");
                registration.unclean_election = has("unclean");
                registration.min_in_sync = option.map(|(_, count)| count.parse().unwrap());
                self.controller.register_broker(registration.clone())?;
            }
            "offline" | "online" => {
                let directories = &mut self.registrations.get_mut(&numbers[0]).unwrap().directories;
                directories.iter_mut().filter(|it| has(&it.path)).for_each(|it| it.is_online = has("online"));
                self.controller.set_offline(ids[0], &offline(directories));
            }
            "switch" => {
                let target = self.registrations[&numbers[0]].directories.iter().find(|it| has(&it.path)).unwrap();
                let switch = switch(&self.controller.image, self.key(), ids[0], target.id).unwrap();
                let to = match () {
                    () if has("called-off") => switch.from,
                    () if has("pin") => Place { is_pinned: true, ..switch.from },
                    () => switch.to,
                };
                if has("delayed") {
                    self.held_switch = Some(SwitchPlace { to, ..switch });
                } else {
                    return Ok(self.deliver_switch(SwitchPlace { to, ..switch }));
                }
            }
            "deliver-switch" => return Ok(self.deliver_switch(self.held_switch.unwrap())),
            "places" => return Ok(Some(self.places())),
            "propose" => self.deliver(proposal(&self.controller.image, self.key(), &ids)),
            "delay" => self.held = Some(proposal(&self.controller.image, self.key(), &ids)),
            "deliver" => self.deliver(self.held.clone().unwrap()),
            "candidates" => {
                (self.election, self.answers) = (self.controller.elections().pop(), Vec::new());
                return Ok(Some(self.election.as_ref().map_or("none".into(), |election| list(&election.candidates))));
            }
            // The broker, then its last epoch and its end, or nothing for an empty log.
            "answer" => {
                let (last_epoch, end) = (numbers.get(1).copied().map(LeaderEpoch), *numbers.get(2).unwrap_or(&0));
                let epoch = self.controller.image.brokers[&ids[0]].epoch;
                self.answers.push((ids[0], epoch, LogEnd { last_epoch, end: Offset(end.into()) }));
                self.controller.elect(self.election.as_ref().unwrap(), &self.answers, false);
            }
            "waited" => self.controller.elect(self.election.as_ref().unwrap(), &self.answers, true),
            "rebalance" => self.controller.rebalance_leaders(),
            "elect" => {
                let kind = if has("unclean") { ElectionKind::Unclean } else { ElectionKind::Preferred };
                let partitions = Some(vec![("t".into(), vec![0])]);
                ask(&mut self.controller, ElectLeaders { kind, partitions }).remove(0).partitions.remove(0).1?;
            }
            "reassign" | "cancel" => {
                let moves = vec![Move { topic: "t".into(), index: 0, target: has("reassign").then_some(ids) }];
                ask(&mut self.controller, Reassign { moves, may_change_factor: !has("same-factor") }).remove(0)?;
            }
            "lose-metadata" => lose_metadata(&mut self.controller),
            other => panic!("there is no command {other}"),
        }
        Ok(None)
    }

    /// A refusal may raise the leader epoch too, so it says both.
    fn deliver_switch(&mut self, switch: SwitchPlace) -> Option<String> {
        let before = self.partition();
        let refusal = ask(&mut self.controller, SwitchPlaces(vec![switch])).remove(0).err()?;
        Some(format!("{refusal:?} {}", show(before.as_ref(), &self.partition().unwrap())))
    }

    /// Each replica's directory and copy.
    fn places(&self) -> String {
        let partition = self.partition().unwrap();
        let places = partition.placed().map(|(id, place)| {
            let path = self.controller.image.directory_of(id, &partition).map_or("lost", |it| &it.path);
            format!("{id}:{path}#{}{}", place.copy, if place.is_pinned { ",pinned" } else { "" })
        });
        places.collect::<Vec<_>>().join(" ")
    }

    fn deliver(&mut self, change: InSyncChange) {
        ask(&mut self.controller, ChangeInSync(vec![change]));
    }
}

fn list(ids: &[BrokerId]) -> String {
    ids.iter().map(BrokerId::to_string).collect::<Vec<_>>().join(",")
}

fn show(before: Option<&Partition>, now: &Partition) -> String {
    if before.is_some_and(|before| before.partition_epoch == now.partition_epoch) {
        assert_eq!(before, Some(now));
        return "unchanged".into();
    }
    let leader = now.leader.map_or("none".into(), |id| id.to_string());
    let mut words = vec![format!("leader={leader} epoch={}", now.leader_epoch)];
    let moved = if before.is_some_and(|before| before.replicas != now.replicas) { &now.replicas[..] } else { &[] };
    let lists = [
        ("isr", &now.in_sync[..]),
        ("eligible", &now.eligible),
        ("crashed", &now.last_known_eligible),
        ("replicas", moved),
        ("adding", &now.adding),
        ("removing", &now.removing),
    ];
    words.extend(lists.iter().filter(|(_, ids)| !ids.is_empty()).map(|(name, ids)| format!("{name}={}", list(ids))));
    if before.is_none_or(|before| before.min_in_sync != now.min_in_sync) {
        words.push(format!("min={}", now.min_in_sync));
    }
    if before.and_then(|before| before.lossy_epoch) != now.lossy_epoch {
        let ahead = now.lossy_epoch.unwrap().0 - now.leader_epoch.0;
        words.push(["lossy", "excused"][usize::try_from(ahead).unwrap()].into());
    }
    words.join(" ")
}
