//! Runs the stories in `tests/scenarios/group`. A line is `command actor key=value... => what follows from it`.
//!
//! An actor is a client. It remembers its member id and generation, as a real one does, and is shown by its name
//! wherever its member id appears. Times are seconds. All stories are about one group.

use super::*;
use crate::types::{LeaderEpoch, Offset, TopicId};
use std::collections::BTreeMap;

macro_rules! scenarios {
    ($($name:ident)*) => {$(
        #[test]
        fn $name() {
            run(include_str!(concat!("../../../tests/scenarios/group/", stringify!($name), ".txt")));
        }
    )*};
}

scenarios! {
    members_join_sync_and_leave
    first_rebalance_waits_for_newcomers
    pending_members_delay_but_do_not_hold_a_group
    members_time_out_unless_parked
    rejoining_rebalances_only_when_needed
    static_members_return_without_a_rebalance
    absent_static_members_keep_their_place
    members_vote_on_the_protocol
    size_limit_refuses_and_shrinks
    commits_are_fenced_by_generation
    offsets_expire_once_unused
    offsets_and_groups_are_deleted
    restart_keeps_members_and_offsets
    memory_limit_refuses_only_growth
}

struct Story {
    rig: Rig,
    group: Name,
    actors: BTreeMap<String, Actor>,
    waiters: Vec<String>,
    names: BTreeMap<Name, String>,
}

#[derive(Clone)]
struct Actor {
    identity: Identity,
    generation: Generation,
}

fn run(text: &str) {
    let rig = Rig::new(&[("group.initial.rebalance.delay.ms", "0")]);
    let mut story =
        Story { rig, group: "g".into(), actors: BTreeMap::new(), waiters: Vec::new(), names: BTreeMap::new() };
    for (number, line) in (1..).zip(text.lines()).filter(|(_, line)| !line.is_empty() && !line.starts_with('#')) {
        let (command, expected) = line.split_once("=>").unwrap_or((line, ""));
        let mut expected: Vec<_> = expected.split(';').map(str::trim).filter(|part| !part.is_empty()).collect();
        let mut actual = story.step(command);
        expected.sort();
        actual.sort();
        assert_eq!(actual, expected, "line {number}: {line}");
    }
}

fn show(result: &Result<(), GroupError>) -> String {
    result.as_ref().map_or_else(|error| format!("{error:?}"), |()| "ok".into())
}

fn show_each(results: Result<Vec<Result<(), GroupError>>, GroupError>) -> String {
    show(&results.and_then(|mut results| results.remove(0)))
}

impl Story {
    fn step(&mut self, command: &str) -> Vec<String> {
        let (options, words): (Vec<_>, Vec<_>) = command.split_whitespace().partition(|word| word.contains('='));
        let options: BTreeMap<_, _> = options.iter().filter_map(|word| word.split_once('=')).collect();
        let text = |key, default| *options.get(key).unwrap_or(&default);
        let number = |key| options.get(key).map(|value| value.parse::<i32>().unwrap());
        let seconds = |key| number(key).map(|value| Duration::from_secs(value as u64));
        let name = words.get(1).copied().unwrap_or_default();
        let stranger = Actor { identity: Identity::default(), generation: Generation(-1) };
        let actor = self.actors.entry(name.into()).or_insert(stranger);
        actor.identity.instance_id = options.get("instance").map(|&id| id.into()).or(actor.identity.instance_id.take());
        let (identity, generation) =
            (actor.identity.clone(), number("generation").map_or(actor.generation, Generation));
        let (id, topic, waiter) =
            (&self.group.clone(), Name::from(text("topic", "t")), Waiter(self.waiters.len() as u64));
        let topic_id = TopicId(number("topic_id").unwrap_or(1) as u128);
        self.waiters.push(name.into());

        let (reply, effects) = match words[0] {
            "settings" => {
                self.rig.limits = Rig::new(&Vec::from_iter(options.clone())).limits;
                (String::new(), self.rig.restart())
            }
            "restart" => (String::new(), self.rig.restart()),
            "room" => {
                self.rig.memory_bytes = self.rig.groups.bytes() + name.parse::<usize>().unwrap();
                return Vec::new();
            }
            "wait" => {
                let all = self.rig.wait(Duration::from_secs(name.parse().unwrap()));
                return all.into_iter().flat_map(|effects| self.absorb(effects)).collect();
            }
            "join" => {
                let metadata = if *topic == *"garbage" { Bytes::from_static(b"?") } else { subscription(&topic) };
                let protocol = |name: &str| Protocol { name: name.into(), metadata: metadata.clone() };
                let request = JoinRequest {
                    identity,
                    client_id: name.into(),
                    client_host: "/127.0.0.1".into(),
                    session_timeout: seconds("session").unwrap_or(Duration::from_secs(10)),
                    rebalance_timeout: seconds("rebalance").unwrap_or(Duration::from_secs(30)),
                    protocol_type: text("type", "consumer").into(),
                    protocols: text("protocols", "range").split_terminator(',').map(protocol).collect(),
                    accepts_member_id: number("version") >= Some(4),
                    can_skip_assignment: number("version") >= Some(9),
                };
                (String::new(), self.rig.turn(|groups, turn| groups.join(id, request, waiter, turn)).1)
            }
            "sync" => {
                let assignments = text("assign", "").split_terminator(',').map(|pair| {
                    let (actor, share) = pair.split_once(':').unwrap();
                    let share = share.repeat(number("repeat").unwrap_or(1) as usize);
                    (self.actors[actor].identity.member_id.clone().unwrap(), share.into())
                });
                let protocol = options.get("protocol").map(|&name| name.into());
                let request = SyncRequest {
                    identity,
                    generation,
                    protocol_type: None,
                    protocol,
                    assignments: assignments.collect(),
                };
                (String::new(), self.rig.turn(|groups, turn| groups.sync(id, request, waiter, turn)).1)
            }
            "heartbeat" => self.rig.turn(|groups, turn| show(&groups.heartbeat(id, &identity, generation, turn))),
            "leave" => self.rig.turn(|groups, turn| show_each(groups.leave(id, &[identity], turn))),
            "commit" => {
                let offset = NewOffset {
                    topic,
                    topic_id,
                    partition: 0,
                    offset: Offset(number("offset").unwrap().into()),
                    leader_epoch: number("epoch").map(LeaderEpoch),
                    metadata: text("metadata", "").into(),
                };
                let request =
                    CommitRequest { identity, generation, retention: seconds("retention"), offsets: vec![offset] };
                self.rig.turn(|groups, turn| show_each(groups.commit(id, request, turn)))
            }
            "delete" => self.rig.turn(|groups, turn| show(&groups.delete(id, turn))),
            "delete-offset" => {
                self.rig.turn(|groups, turn| show_each(groups.delete_offsets(id, vec![(topic, 0)], turn)))
            }
            "delete-topic" => {
                (String::new(), self.rig.turn(|groups, turn| groups.drop_topics(|_, id| id == Some(topic_id), turn)).1)
            }
            "fetch" => {
                let show = |(topic, _, it): (_, _, &Committed)| {
                    let epoch = it.leader_epoch.map(|epoch| format!(" epoch={epoch}")).unwrap_or_default();
                    format!("{topic}={}{epoch} {}", it.offset, it.metadata).trim_end().to_owned()
                };
                return self.rig.groups.offsets(id).map(show).collect();
            }
            "describe" => {
                let Some(group) = self.rig.groups.describe(id) else { return vec!["missing".into()] };
                return vec![format!("{} [{}]", group.phase.name(), self.show_members(&group.members))];
            }
            other => panic!("no command is named {other}"),
        };
        self.absorb(effects).into_iter().chain(Some(reply)).filter(|part| !part.is_empty()).collect()
    }

    fn show_members<'a>(&self, members: impl IntoIterator<Item = &'a MemberSummary>) -> String {
        let name = |it: &MemberSummary| self.names.get(&it.id).unwrap_or(&it.client_id.to_string()).clone();
        members.into_iter().map(name).collect::<Vec<_>>().join(",")
    }

    /// Hands the answers to their actors, and puts all effects into words.
    fn absorb(&mut self, effects: Effects) -> Vec<String> {
        for (waiter, result) in &effects.joins {
            let name = &self.waiters[waiter.0 as usize];
            let actor = self.actors.get_mut(name).unwrap();
            if let Ok(Joined { member_id: id, .. }) | Err(GroupError::MemberIdRequired(id)) = result {
                actor.identity.member_id = Some(id.clone());
                actor.generation = result.as_ref().map_or(actor.generation, |joined| joined.generation);
                self.names.insert(id.clone(), name.clone());
            }
        }
        let joins = effects.joins.iter().map(|(waiter, result)| match result {
            Ok(Joined { generation, protocol, leader, members, skip_assignment, .. }) => {
                let role = match &members[..] {
                    [] => format!("follows {}", self.names[leader]),
                    members => format!("leads [{}]", self.show_members(members)),
                };
                (
                    waiter,
                    format!(
                        "{role} in {} by {protocol}{}",
                        generation.0,
                        if *skip_assignment { ", skipping" } else { "" }
                    ),
                )
            }
            Err(GroupError::MemberIdRequired(_)) => (waiter, "MemberIdRequired".into()),
            Err(error) => (waiter, format!("{error:?}")),
        });
        let syncs = effects.syncs.iter().map(|(waiter, result)| match result {
            Ok(synced) => (waiter, format!("gets '{}'", String::from_utf8_lossy(&synced.assignment))),
            Err(error) => (waiter, format!("{error:?}")),
        });
        let records = effects.records.iter().map(|record| match record {
            Record::Offset { topic, value: Some(it), .. } => format!("log {topic}={}", it.offset),
            Record::Offset { topic, value: None, .. } => format!("log no {topic}"),
            Record::Group { value: Some(it), .. } => {
                format!("log {} [{}]", it.generation.0, self.show_members(it.members.iter().map(|it| &it.summary)))
            }
            Record::Group { value: None, .. } => "log no group".into(),
        });
        let answers = joins.chain(syncs).map(|(waiter, text)| format!("{} {text}", self.waiters[waiter.0 as usize]));
        answers.chain(records).collect()
    }
}
