//! Classic groups and their offsets, request by request.

use crate::compaction;
use crate::harness::{Broker, Client, outcome, text, topic_name, wait_until};
use bytes::Bytes;
use kafka_protocol::{
    ResponseError::{self, *},
    messages::{
        join_group_request::JoinGroupRequestProtocol,
        leave_group_request::MemberIdentity,
        offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic},
        offset_delete_request::{OffsetDeleteRequestPartition, OffsetDeleteRequestTopic},
        offset_fetch_request::{OffsetFetchRequestGroup, OffsetFetchRequestTopic, OffsetFetchRequestTopics},
        sync_group_request::SyncGroupRequestAssignment,
        *,
    },
    protocol::StrBytes,
};

const OFFSETS: &str = "__consumer_offsets";
/// A consumer's subscription to the topic `t`.
const SUBSCRIPTION: &[u8] = b"\0\0\0\0\0\x01\0\x01t\xff\xff\xff\xff";

fn id(group: &str) -> GroupId {
    GroupId(text(group))
}

/// A broker with the topics `t` and `u`, whose coordinators are ready.
fn start(settings: &[&str]) -> (Broker, Client) {
    let broker = Broker::start(settings);
    let mut client = broker.client();
    client.create_topic("t", 2, &[]);
    client.create_topic("u", 1, &[]);
    let find = FindCoordinatorRequest::default().with_key(text("g"));
    wait_until("a coordinator", || client.call(3, &find).error_code == 0);
    let client = ready(&broker);
    (broker, client)
}

fn ready(broker: &Broker) -> Client {
    let mut client = broker.client();
    wait_until("the load", || client.call(5, &ListGroupsRequest::default()).error_code == 0);
    client
}

pub fn join_request(group: &str, member_id: &StrBytes) -> JoinGroupRequest {
    let protocol = JoinGroupRequestProtocol::default().with_name(text("range")).with_metadata(SUBSCRIPTION.into());
    JoinGroupRequest::default()
        .with_group_id(id(group))
        .with_member_id(member_id.clone())
        .with_session_timeout_ms(120_000)
        .with_rebalance_timeout_ms(120_000)
        .with_protocol_type(text("consumer"))
        .with_protocols(vec![protocol])
}

/// Gives each member its own id as its assignment.
fn sync_request(group: &str, joined: &JoinGroupResponse) -> SyncGroupRequest {
    let assignments = joined.members.iter().map(|member| {
        let id = member.member_id.clone();
        SyncGroupRequestAssignment::default().with_assignment(id.clone().into_bytes()).with_member_id(id)
    });
    SyncGroupRequest::default()
        .with_group_id(id(group))
        .with_member_id(joined.member_id.clone())
        .with_generation_id(joined.generation_id)
        .with_protocol_type(Some(text("consumer")))
        .with_protocol_name(Some(text("range")))
        .with_assignments(assignments.collect())
}

/// Forms a group of one.
pub fn settle(client: &mut Client, request: &JoinGroupRequest) -> JoinGroupResponse {
    let joined = client.call(if request.group_instance_id.is_some() { 9 } else { 3 }, request);
    assert_eq!(outcome(joined.error_code), Ok(()));
    assert_eq!(outcome(client.call(5, &sync_request(&request.group_id, &joined)).error_code), Ok(()));
    joined
}

fn heartbeat_request(group: &str, joined: &JoinGroupResponse) -> HeartbeatRequest {
    let request = HeartbeatRequest::default().with_group_id(id(group));
    request.with_member_id(joined.member_id.clone()).with_generation_id(joined.generation_id)
}

pub fn heartbeat(client: &mut Client, group: &str, joined: &JoinGroupResponse) -> Result<(), ResponseError> {
    outcome(client.call(4, &heartbeat_request(group, joined)).error_code)
}

pub fn commit_request(group: &str, topic: &str, partition: i32, offset: i64, metadata: &str) -> OffsetCommitRequest {
    let partition = OffsetCommitRequestPartition::default()
        .with_partition_index(partition)
        .with_committed_offset(offset)
        .with_committed_leader_epoch(0)
        .with_committed_metadata(Some(text(metadata)));
    let topic = OffsetCommitRequestTopic::default().with_name(topic_name(topic)).with_partitions(vec![partition]);
    OffsetCommitRequest::default().with_group_id(id(group)).with_topics(vec![topic])
}

pub fn commit_at(client: &mut Client, version: i16, request: &OffsetCommitRequest) -> Result<(), ResponseError> {
    outcome(client.call(version, request).topics[0].partitions[0].error_code)
}

pub fn commit(client: &mut Client, group: &str, topic: &str, partition: i32, offset: i64) -> Result<(), ResponseError> {
    commit_at(client, 9, &commit_request(group, topic, partition, offset, ""))
}

/// All of a group's offsets, as `topic-partition=offset`.
pub fn offsets(client: &mut Client, group: &str) -> Vec<String> {
    let reply = client.call(7, &OffsetFetchRequest::default().with_group_id(id(group)).with_topics(None));
    assert_eq!(outcome(reply.error_code), Ok(()));
    let all = reply.topics.iter().flat_map(|topic| topic.partitions.iter().map(move |partition| (topic, partition)));
    let mut all = Vec::from_iter(
        all.map(|(topic, it)| format!("{}-{}={}", *topic.name, it.partition_index, it.committed_offset)),
    );
    all.sort();
    all
}

fn describe(client: &mut Client, group: &str) -> describe_groups_response::DescribedGroup {
    client.call(5, &DescribeGroupsRequest::default().with_groups(vec![id(group)])).groups.remove(0)
}

pub fn listed(client: &mut Client, request: &ListGroupsRequest) -> Vec<String> {
    let mut names = Vec::from_iter(client.call(5, request).groups.iter().map(|group| group.group_id.to_string()));
    names.sort();
    names
}

#[test]
fn the_first_search_finds_a_coordinator_and_other_key_types_are_refused() {
    let broker = Broker::start(&[]);
    let mut client = broker.client();
    assert!(listed(&mut client, &ListGroupsRequest::default()).is_empty());
    let port = i32::from(broker.address().port());
    for version in 0..=3 {
        let found = client.call(version, &FindCoordinatorRequest::default().with_key(text("g")));
        assert_eq!((outcome(found.error_code), found.port), (Ok(()), port));
    }
    let many = FindCoordinatorRequest::default().with_coordinator_keys(["a", "b", "a"].map(text).into());
    for version in 4..=6 {
        let found = client.call(version, &many).coordinators;
        assert_eq!(Vec::from_iter(found.iter().map(|it| (&*it.key, it.port))), [("a", port), ("b", port)]);
    }
    for (key_type, word) in [(1, "transactions"), (2, "share")] {
        let refused = client.call(6, &many.clone().with_key_type(key_type)).coordinators.remove(0);
        assert_eq!(outcome(refused.error_code), Err(InvalidRequest));
        assert!(refused.error_message.unwrap().contains(word));
    }
}

#[test]
fn a_member_joins_syncs_and_leaves_at_every_version() {
    let (_broker, mut client) = start(&[]);
    for version in 0..=9 {
        let group = &format!("g{version}");
        let mut joined = client.call(version, &join_request(group, &text("")));
        if version >= 4 {
            assert_eq!((outcome(joined.error_code), joined.generation_id), (Err(MemberIdRequired), -1));
            joined = client.call(version, &join_request(group, &joined.member_id));
        }
        assert_eq!((outcome(joined.error_code), joined.generation_id), (Ok(()), 1));
        assert_eq!((&joined.leader, joined.protocol_name.as_deref()), (&joined.member_id, Some("range")));
        assert_eq!(joined.members[0].metadata, SUBSCRIPTION);
        assert_eq!(client.call(version.min(5), &sync_request(group, &joined)).assignment, joined.member_id.as_bytes());
        assert_eq!(client.call(version.min(4), &heartbeat_request(group, &joined)).error_code, 0);

        let request = DescribeGroupsRequest::default().with_groups(vec![id(group), id("missing")]);
        let described = client.call(version.min(6), &request.with_include_authorized_operations(version >= 3)).groups;
        assert_eq!((&*described[0].group_state, &*described[0].protocol_data), ("Stable", "range"));
        assert_eq!(described[0].authorized_operations, if version >= 3 { 3400 } else { i32::MIN });
        let member = &described[0].members[0];
        assert_eq!((&*member.client_id, &*member.client_host), ("test", "/127.0.0.1"));
        assert_eq!(
            (&member.member_metadata[..], &member.member_assignment[..]),
            (SUBSCRIPTION, joined.member_id.as_bytes())
        );
        let missing = if version >= 6 { Err(GroupIdNotFound) } else { Ok(()) };
        assert_eq!((outcome(described[1].error_code), &*described[1].group_state), (missing, "Dead"));
        let all = client.call(version.min(5), &ListGroupsRequest::default()).groups;
        assert_eq!(Vec::from_iter(all.iter().map(|it| (&**it.group_id, &*it.protocol_type))), [(&**group, "consumer")]);

        let delete = DeleteGroupsRequest::default().with_groups_names(vec![id(group)]);
        assert_eq!(outcome(client.call(version.min(3), &delete).results[0].error_code), Err(NonEmptyGroup));
        let leave = LeaveGroupRequest::default().with_group_id(id(group));
        let leave = match version {
            ..3 => leave.with_member_id(joined.member_id.clone()),
            3.. => leave.with_members(vec![MemberIdentity::default().with_member_id(joined.member_id.clone())]),
        };
        for expected in [Ok(()), Err(UnknownMemberId)] {
            let left = client.call(version.min(5), &leave);
            assert_eq!(outcome(left.members.first().map_or(left.error_code, |member| member.error_code)), expected);
        }
        for expected in [Ok(()), Err(GroupIdNotFound)] {
            assert_eq!(outcome(client.call(version.min(3), &delete).results[0].error_code), expected);
        }
    }
}

#[test]
fn offsets_are_committed_and_fetched_at_every_version() {
    let (_broker, mut client) = start(&[]);
    let topic_id = client.topic_id("t");
    for version in 1..=10 {
        let mut request = commit_request("g", "t", 1, version.into(), "note");
        request.topics[0].topic_id = topic_id;
        assert_eq!(commit_at(&mut client, version.max(2), &request), Ok(()));

        let fetched: Vec<_> = if version < 8 {
            let topic =
                OffsetFetchRequestTopic::default().with_name(topic_name("t")).with_partition_indexes(vec![0, 1]);
            let request = OffsetFetchRequest::default().with_group_id(id("g")).with_topics(Some(vec![topic]));
            let partitions = client.call(version, &request).topics.remove(0).partitions.into_iter();
            partitions.map(|it| (it.error_code, it.committed_offset, it.committed_leader_epoch, it.metadata)).collect()
        } else {
            let topic = OffsetFetchRequestTopics::default().with_name(topic_name("t")).with_topic_id(topic_id);
            let group = OffsetFetchRequestGroup::default().with_group_id(id("g"));
            let group = group.with_topics(Some(vec![topic.with_partition_indexes(vec![0, 1])]));
            let mut reply = client.call(version, &OffsetFetchRequest::default().with_groups(vec![group]));
            let partitions = reply.groups[0].topics.remove(0).partitions.into_iter();
            partitions.map(|it| (it.error_code, it.committed_offset, it.committed_leader_epoch, it.metadata)).collect()
        };
        let epoch = if version >= 6 { 0 } else { -1 };
        assert_eq!(fetched, [(0, -1, -1, Some(text(""))), (0, version.into(), epoch, Some(text("note")))]);
    }
    let groups =
        ["g", "missing"].map(|name| OffsetFetchRequestGroup::default().with_group_id(id(name)).with_topics(None));
    let all = client.call(10, &OffsetFetchRequest::default().with_groups(groups.into())).groups;
    assert_eq!((all[0].topics[0].topic_id, all[1].error_code, all[1].topics.len()), (topic_id, 0, 0));
}

#[test]
fn bad_requests_get_kafkas_codes() {
    let (_broker, mut client) = start(&[]);
    let client = &mut client;
    assert_eq!(commit(client, "g", "missing", 0, 1), Err(UnknownTopicOrPartition));
    assert_eq!(commit(client, "g", "t", 2, 1), Err(UnknownTopicOrPartition));
    let mut request = commit_request("g", "t", 0, 1, "");
    request.topics[0].topic_id = uuid::Uuid::from_u128(99);
    assert_eq!(commit_at(client, 10, &request), Err(UnknownTopicId));
    let request = request.with_generation_id_or_member_epoch(1);
    assert_eq!(commit_at(client, 8, &request), Err(IllegalGeneration));
    assert_eq!(commit_at(client, 9, &request), Err(GroupIdNotFound));
    assert_eq!(commit_at(client, 9, &commit_request("g", "t", 0, 1, &"m".repeat(4097))), Err(OffsetMetadataTooLarge));

    let request = join_request("g", &text(""));
    for (request, expected) in [
        (request.clone().with_group_id(id("")), InvalidGroupId),
        (request.clone().with_session_timeout_ms(-5), InvalidSessionTimeout),
        (request.clone().with_protocols(Vec::new()), InconsistentGroupProtocol),
        (request.clone().with_member_id(text("stranger")), UnknownMemberId),
    ] {
        assert_eq!(outcome(client.call(5, &request).error_code), Err(expected));
    }
    let sync = sync_request("g", &settle(client, &request)).with_protocol_name(None);
    assert_eq!(outcome(client.call(5, &sync).error_code), Err(InconsistentGroupProtocol));
    assert_eq!(commit(client, "g", "t", 0, 1), Err(UnknownMemberId));
}

#[test]
fn names_that_no_record_could_hold_are_refused() {
    let (_broker, mut client) = start(&[]);
    let long = "x".repeat(40_000);
    assert_eq!(commit(&mut client, &long, "t", 0, 1), Err(InvalidGroupId));
    let request = join_request("g", &text("")).with_group_instance_id(Some(text(&long)));
    assert_eq!(outcome(client.call(9, &request).error_code), Err(InvalidRequest));
}

#[test]
fn a_rebalance_goes_on_when_a_parked_member_hangs_up() {
    let (broker, mut first) = start(&[]);
    let leader = settle(&mut first, &join_request("g", &text("")));
    let (mut second, mut third) = (broker.client(), broker.client());
    let parked = second.send(3, &join_request("g", &text("")));
    third.send(3, &join_request("g", &text("")));
    wait_until("both newcomers", || describe(&mut first, "g").members.len() == 3);
    drop(third);
    assert_eq!(heartbeat(&mut first, "g", &leader), Err(RebalanceInProgress));

    let leader = first.call(3, &join_request("g", &leader.member_id));
    let follower = second.receive(parked);
    assert_eq!((leader.members.len(), follower.members.len(), follower.generation_id), (3, 0, 2));
    let parked = second.send(5, &sync_request("g", &follower));
    assert_eq!(first.call(5, &sync_request("g", &leader)).assignment, leader.member_id.as_bytes());
    assert_eq!(second.receive(parked).assignment, follower.member_id.as_bytes());
}

#[test]
fn timers_end_the_initial_delay_and_silent_sessions() {
    let (_broker, mut client) = start(&["group.initial.rebalance.delay.ms=50", "group.min.session.timeout.ms=1"]);
    let joined = client.call(3, &join_request("g", &text("")).with_session_timeout_ms(100));
    assert_eq!(outcome(joined.error_code), Ok(()));
    wait_until("the session to end", || &*describe(&mut client, "g").group_state == "Empty");
    assert_eq!(heartbeat(&mut client, "g", &joined), Err(UnknownMemberId));
}

#[test]
fn an_expired_offset_takes_its_group_with_it() {
    let (_broker, mut client) = start(&["offsets.retention.check.interval.ms=50"]);
    assert_eq!(commit(&mut client, "kept", "t", 0, 1), Ok(()));
    assert_eq!(commit_at(&mut client, 4, &commit_request("brief", "t", 0, 1, "").with_retention_time_ms(1)), Ok(()));
    wait_until("the expiry", || listed(&mut client, &ListGroupsRequest::default()) == ["kept"]);
}

#[test]
fn a_static_member_returns_without_a_rebalance_and_fences_its_former_self() {
    let (_broker, mut client) = start(&[]);
    let request = join_request("g", &text("")).with_group_instance_id(Some(text("i")));
    let old = settle(&mut client, &request);
    let new = client.call(9, &request);
    assert_eq!((new.generation_id, new.skip_assignment, &new.leader), (old.generation_id, true, &new.member_id));
    let sync = sync_request("g", &new).with_assignments(Vec::new());
    assert_eq!(client.call(5, &sync).assignment, old.member_id.as_bytes());
    let stale = heartbeat_request("g", &old).with_group_instance_id(Some(text("i")));
    assert_eq!(outcome(client.call(4, &stale).error_code), Err(FencedInstanceId));
}

#[test]
fn members_and_offsets_survive_restarts_onto_other_shard_counts() {
    let (mut broker, mut client) = start(&["shards=8", "offsets.topic.num.partitions=11"]);
    let names = Vec::from_iter((10..30).map(|number| format!("g{number}")));
    let members = Vec::from_iter(names.iter().map(|group| settle(&mut client, &join_request(group, &text("")))));
    for (round, shards) in (0..).zip(["shards=1", "shards=2", "shards=8"]) {
        for (group, member) in names.iter().zip(&members) {
            let request = commit_request(group, "t", 1, round, "").with_member_id(member.member_id.clone());
            assert_eq!(commit_at(&mut client, 9, &request.with_generation_id_or_member_epoch(1)), Ok(()));
        }
        broker.set(shards);
        if round == 1 {
            broker.restart()
        } else {
            broker.kill_and_restart()
        }
        client = ready(&broker);
        assert_eq!(listed(&mut client, &ListGroupsRequest::default().with_states_filter(vec![text("stable")])), names);
        for (group, member) in names.iter().zip(&members) {
            assert_eq!(offsets(&mut client, group), [format!("t-1={round}")]);
            assert_eq!(heartbeat(&mut client, group, member), Ok(()));
        }
        let described =
            client.call(6, &DescribeGroupsRequest::default().with_groups(names.iter().map(|it| id(it)).collect()));
        let assignments = Vec::from_iter(described.groups.iter().map(|it| it.members[0].member_assignment.clone()));
        assert_eq!(assignments, Vec::<Bytes>::from_iter(members.iter().map(|it| it.member_id.clone().into_bytes())));
    }
    assert!(listed(&mut client, &ListGroupsRequest::default().with_states_filter(vec![text("Empty")])).is_empty());
    assert!(listed(&mut client, &ListGroupsRequest::default().with_types_filter(vec![text("consumer")])).is_empty());
}

#[test]
fn offsets_of_subscribed_topics_cannot_be_deleted() {
    let (_broker, mut client) = start(&[]);
    let partitions = vec![OffsetDeleteRequestPartition::default()];
    let topic =
        |name| OffsetDeleteRequestTopic::default().with_name(topic_name(name)).with_partitions(partitions.clone());
    let request =
        OffsetDeleteRequest::default().with_group_id(id("g")).with_topics(["t", "missing", "u"].map(topic).into());
    assert_eq!(outcome(client.call(0, &request).error_code), Err(GroupIdNotFound));
    assert_eq!((commit(&mut client, "g", "t", 0, 1), commit(&mut client, "g", "u", 0, 2)), (Ok(()), Ok(())));
    settle(&mut client, &join_request("g", &text("")));
    let reply = client.call(0, &request).topics;
    let of = |name: &str| outcome(reply.iter().find(|it| **it.name == *name).unwrap().partitions[0].error_code);
    assert_eq!(["t", "missing", "u"].map(of), [Err(GroupSubscribedToTopic), Err(UnknownTopicOrPartition), Ok(())]);
    assert_eq!(offsets(&mut client, "g"), ["t-0=1"]);
}

#[test]
fn a_recreated_topic_inherits_no_offsets() {
    let (mut broker, mut client) = start(&[]);
    assert_eq!((commit(&mut client, "g", "t", 0, 1), commit(&mut client, "g", "u", 0, 2)), (Ok(()), Ok(())));
    let deleted = client.call(5, &DeleteTopicsRequest::default().with_topic_names(vec![topic_name("t")]));
    assert_eq!(outcome(deleted.responses[0].error_code), Ok(()));
    client.create_topic("t", 2, &[]);
    assert_eq!(offsets(&mut client, "g"), ["u-0=2"]);
    broker.kill_and_restart();
    assert_eq!(offsets(&mut ready(&broker), "g"), ["u-0=2"]);
}

#[test]
fn heavy_committing_leaves_a_short_log_and_loses_nothing() {
    let (mut broker, mut client) =
        start(&["offsets.topic.num.partitions=1", "offset.metadata.max.bytes=30000", "log.cleaner.backoff.ms=50"]);
    assert_eq!(commit(&mut client, "quiet", "u", 0, 7), Ok(()));
    let member = settle(&mut client, &join_request("members", &text("")));
    let metadata = "m".repeat(30_000);
    for offset in 1..=200 {
        assert_eq!(commit_at(&mut client, 9, &commit_request("busy", "t", 0, offset, &metadata)), Ok(()));
    }
    // Those in the current extent stay.
    wait_until("compaction", || compaction::records(&mut client, OFFSETS).len() < 45);

    broker.kill_and_restart();
    let client = &mut ready(&broker);
    assert_eq!([offsets(client, "quiet"), offsets(client, "busy")].concat(), ["u-0=7", "t-0=200"]);
    assert_eq!(heartbeat(client, "members", &member), Ok(()));
}

#[test]
fn a_flood_of_groups_is_refused_and_spares_the_others() {
    let (broker, mut client) = start(&["shards=1", "memory.bytes=67108864"]);
    assert_eq!(commit(&mut client, "old", "t", 0, 1), Ok(()));
    let name = |number| format!("{number:030000}");
    let (count, refusal) =
        (0..2000).find_map(|n| Some((n, commit(&mut client, &name(n), "t", 0, 1).err()?))).expect("a refusal");
    assert_eq!(refusal, CoordinatorNotAvailable);
    assert!(broker.log().contains("memory.bytes"));
    assert_eq!(commit(&mut client, "old", "t", 1, 2), Ok(()));

    let delete = DeleteGroupsRequest::default().with_groups_names(vec![id(&name(0)), id(&name(1))]);
    assert!(client.call(2, &delete).results.iter().all(|result| result.error_code == 0));
    assert_eq!(commit(&mut client, &name(count), "t", 0, 1), Ok(()));
}
