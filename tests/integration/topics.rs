//! Creating, describing, growing and deleting topics, and the other answers that come from the metadata log.

use crate::harness::{Batch, Broker, Client, outcome, text, topic_name};
use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::{
    CreatePartitionsRequest, CreateTopicsRequest, DeleteTopicsRequest, DescribeClusterRequest,
    DescribeTopicPartitionsRequest, InitProducerIdRequest, ListPartitionReassignmentsRequest, MetadataRequest,
    create_partitions_request::CreatePartitionsTopic,
    create_topics_request::{CreatableReplicaAssignment, CreatableTopic, CreatableTopicConfig},
    delete_topics_request::DeleteTopicState,
    describe_topic_partitions_request::{Cursor, TopicRequest},
    metadata_request::MetadataRequestTopic,
    metadata_response::MetadataResponseTopic,
};
use std::collections::BTreeSet;
use uuid::Uuid;

type Outcome = Result<(), ResponseError>;

fn topic(name: &str, partitions: i32) -> CreatableTopic {
    CreatableTopic::default().with_name(topic_name(name)).with_num_partitions(partitions).with_replication_factor(-1)
}

fn create(client: &mut Client, topics: Vec<CreatableTopic>) -> Vec<Outcome> {
    let reply = client.call(7, &CreateTopicsRequest::default().with_topics(topics));
    reply.topics.iter().map(|topic| outcome(topic.error_code)).collect()
}

fn grow(client: &mut Client, version: i16, name: &str, count: i32, validate_only: bool) -> Outcome {
    let topic = CreatePartitionsTopic::default().with_name(topic_name(name)).with_count(count).with_assignments(None);
    let request = CreatePartitionsRequest::default().with_topics(vec![topic]).with_validate_only(validate_only);
    outcome(client.call(version, &request).results[0].error_code)
}

fn delete(client: &mut Client, version: i16, name: &str) -> Outcome {
    let request = match version {
        6 => DeleteTopicsRequest::default()
            .with_topics(vec![DeleteTopicState::default().with_name(Some(topic_name(name)))]),
        _ => DeleteTopicsRequest::default().with_topic_names(vec![topic_name(name)]),
    };
    outcome(client.call(version, &request).responses[0].error_code)
}

fn asking_for(names: &[&str]) -> MetadataRequest {
    let topics = names.iter().map(|name| MetadataRequestTopic::default().with_name(Some(topic_name(name))));
    MetadataRequest::default().with_topics(Some(topics.collect()))
}

fn describe(client: &mut Client, name: &str, may_create: bool) -> Result<MetadataResponseTopic, ResponseError> {
    let topic = client.call(13, &asking_for(&[name]).with_allow_auto_topic_creation(may_create)).topics.remove(0);
    outcome(topic.error_code).map(|()| topic)
}

fn all_topics(client: &mut Client) -> Vec<MetadataResponseTopic> {
    client.call(13, &MetadataRequest::default().with_topics(None)).topics
}

#[test]
fn metadata_answers_at_every_version() {
    let broker = Broker::start(&["node.id=7", "broker.rack=east"]);
    let mut client = broker.client();
    client.create_topic("t", 3, &[]);
    for version in 0..=13 {
        let reply = client.call(version, &asking_for(&["t", "bad name", "t"]));
        assert_eq!((reply.brokers[0].node_id.0, reply.brokers[0].port), (7, broker.address().port().into()));
        assert_eq!(reply.brokers[0].rack.as_deref(), (version >= 1).then_some("east"));
        let [found, bad] = &reply.topics[..] else { panic!("{:?}", reply.topics) };
        assert!(found.partitions.iter().map(|p| (p.partition_index, p.leader_id.0)).eq([(0, 7), (1, 7), (2, 7)]));
        assert_eq!((found.topic_id.is_nil(), found.topic_authorized_operations), (version < 10, i32::MIN));
        assert_eq!(outcome(bad.error_code), Err(InvalidTopicException));
        assert_eq!(client.call(version, &asking_for(&[])).topics.len(), usize::from(version == 0));
    }

    let by_id = [client.topic_id("t"), Uuid::from_u128(99)].map(|id| MetadataRequestTopic::default().with_topic_id(id));
    let request =
        MetadataRequest::default().with_topics(Some(by_id.into())).with_include_topic_authorized_operations(true);
    let topics = client.call(12, &request).topics;
    assert_eq!((&topics[0].name, topics[0].topic_authorized_operations), (&Some(topic_name("t")), 3576));
    assert_eq!((&topics[1].name, outcome(topics[1].error_code)), (&None, Err(UnknownTopicId)));
}

#[test]
fn auto_creation_needs_the_setting_and_the_flag() {
    let mut broker = Broker::start(&["num.partitions=3"]);
    let mut client = broker.client();
    assert_eq!(describe(&mut client, "unasked", false), Err(UnknownTopicOrPartition));
    assert_eq!(describe(&mut client, "asked", true), Err(UnknownTopicOrPartition));
    assert_eq!(describe(&mut client, "asked", true).unwrap().partitions.len(), 3);

    broker.set("auto.create.topics.enable=false");
    broker.restart();
    assert_eq!(describe(&mut broker.client(), "late", true), Err(UnknownTopicOrPartition));
    assert_eq!(all_topics(&mut broker.client()).len(), 1);
}

#[test]
fn each_topic_of_a_request_has_its_own_outcome() {
    let broker = Broker::start(&["node.id=1"]);
    let mut client = broker.client();
    let setting = |key, value: Option<&str>| {
        vec![CreatableTopicConfig::default().with_name(text(key)).with_value(value.map(text))]
    };
    let on = |id: i32| vec![CreatableReplicaAssignment::default().with_broker_ids(vec![id.into()])];
    let cases = [
        (topic("a.b", -1), Ok(())),
        (topic("a_b", 1), Err(InvalidTopicException)),
        (topic("twice", 1), Err(InvalidRequest)),
        (topic("none", 0), Err(InvalidPartitions)),
        (topic("huge", i32::MAX), Err(PolicyViolation)),
        (topic("copies", 1).with_replication_factor(2), Err(InvalidReplicationFactor)),
        (topic("placed", -1).with_assignments(on(1)), Ok(())),
        (topic("misplaced", -1).with_assignments(on(2)), Err(InvalidReplicaAssignment)),
        (topic("both", 1).with_assignments(on(1)), Err(InvalidRequest)),
        (topic("null", 1).with_configs(setting("retention.ms", None)), Err(InvalidConfig)),
        (topic("typo", 1).with_configs(setting("retention", Some("1"))), Err(InvalidConfig)),
        (topic("set", 1).with_configs(setting("retention.ms", Some("1"))), Ok(())),
    ];
    let (mut topics, expected): (Vec<_>, Vec<_>) = cases.into_iter().unzip();
    topics.push(topic("twice", 2));

    let rehearsal =
        client.call(7, &CreateTopicsRequest::default().with_topics(topics.clone()).with_validate_only(true));
    assert_eq!(rehearsal.topics.iter().map(|topic| outcome(topic.error_code)).collect::<Vec<_>>(), expected);
    let configs = rehearsal.topics.last().unwrap().configs.as_ref().unwrap();
    let set: Vec<_> = configs.iter().filter(|key| key.config_source == 1).map(|key| key.name.as_str()).collect();
    assert_eq!(set, ["retention.ms"]);
    assert!(all_topics(&mut client).is_empty());

    assert_eq!(create(&mut client, topics), expected);
    assert_eq!(all_topics(&mut client).len(), 3);
}

#[test]
fn topics_are_created_grown_and_deleted_at_every_version() {
    let broker = Broker::start(&[]);
    let mut client = broker.client();
    for step in 0..6 {
        let request = CreateTopicsRequest::default().with_topics(vec![topic("t", 1)]);
        assert_eq!(outcome(client.call(2 + step, &request).topics[0].error_code), Ok(()));
        assert_eq!(outcome(client.call(2 + step, &request).topics[0].error_code), Err(TopicAlreadyExists));
        assert_eq!(grow(&mut client, step % 4, "t", 3, true), Ok(()));
        assert_eq!(grow(&mut client, step % 4, "t", 3, false), Ok(()));
        assert_eq!(grow(&mut client, step % 4, "t", 3, false), Err(InvalidPartitions));
        // Usable as soon as the answer arrives, and empty, although the name was used before.
        assert_eq!(client.produce("t", 2, Batch::of(["a"]).encode()), Ok(0));
        assert_eq!(delete(&mut client, 1 + step, "t"), Ok(()));
        assert_eq!(delete(&mut client, 1 + step, "t"), Err(UnknownTopicOrPartition));
        assert_eq!(grow(&mut client, step % 4, "t", 4, false), Err(UnknownTopicOrPartition));
    }
}

#[test]
fn a_topic_is_deleted_by_its_id() {
    let broker = Broker::start(&[]);
    let mut client = broker.client();
    client.create_topic("t", 1, &[]);
    let by_id = DeleteTopicState::default().with_topic_id(client.topic_id("t"));
    let topics = vec![by_id.clone().with_name(Some(topic_name("t"))), DeleteTopicState::default(), by_id];
    let request = DeleteTopicsRequest::default().with_topics(topics);
    let outcomes = |client: &mut Client| -> Vec<_> {
        client.call(6, &request).responses.iter().map(|topic| outcome(topic.error_code)).collect()
    };
    assert_eq!(outcomes(&mut client), [Err(InvalidRequest), Err(InvalidRequest), Ok(())]);
    client.create_topic("t", 1, &[]);
    assert_eq!(outcomes(&mut client)[2], Err(UnknownTopicId));
}

#[test]
fn deletion_can_be_turned_off() {
    let broker = Broker::start(&["delete.topic.enable=false"]);
    let mut client = broker.client();
    client.create_topic("t", 1, &[]);
    assert_eq!(delete(&mut client, 2, "t"), Err(InvalidRequest));
    assert_eq!(delete(&mut client, 6, "t"), Err(TopicDeletionDisabled));
}

#[test]
fn the_offsets_topic_is_internal() {
    let broker = Broker::start(&["offsets.topic.num.partitions=5"]);
    let mut client = broker.client();
    let name = "__consumer_offsets";
    assert_eq!(describe(&mut client, name, true), Err(UnknownTopicOrPartition));
    let topic = describe(&mut client, name, false).unwrap();
    assert_eq!((topic.is_internal, topic.partitions.len()), (true, 5));
    assert_eq!(client.produce(name, 0, Batch::of(["a"]).encode()), Err(InvalidTopicException));
    assert_eq!(grow(&mut client, 3, name, 6, false), Err(InvalidRequest));
    assert_eq!(delete(&mut client, 6, name), Err(InvalidRequest));
}

#[test]
fn of_racing_creations_one_succeeds() {
    let broker = Broker::start(&[]);
    let request = CreateTopicsRequest::default().with_topics(vec![topic("t", 1)]);
    let mut clients: Vec<_> = (0..16).map(|_| broker.client()).collect();
    let pending: Vec<_> = clients.iter_mut().map(|client| client.send(7, &request)).collect();
    let replies = clients.iter_mut().zip(pending).map(|(client, pending)| client.receive(pending));
    let refusals: Vec<_> = replies.filter_map(|reply| outcome(reply.topics[0].error_code).err()).collect();
    assert_eq!(refusals, [TopicAlreadyExists; 15]);
}

#[test]
fn descriptions_come_in_pages() {
    let broker = Broker::start(&[]);
    let mut client = broker.client();
    create(&mut client, vec![topic("c", 1), topic("a", 3), topic("b", 1)]);
    let mut request = DescribeTopicPartitionsRequest::default().with_response_partition_limit(2);
    let mut pages = Vec::new();
    loop {
        let reply = client.call(0, &request);
        let partitions = reply.topics.iter().flat_map(|topic| {
            let name = topic.name.as_ref().unwrap().as_str();
            topic.partitions.iter().map(move |partition| format!("{name}{}", partition.partition_index))
        });
        pages.push(partitions.collect::<Vec<_>>().join(" "));
        let Some(next) = reply.next_cursor else { break };
        request.cursor =
            Some(Cursor::default().with_topic_name(next.topic_name).with_partition_index(next.partition_index));
    }
    assert_eq!(pages, ["a0 a1", "a2 b0", "c0"]);

    request.topics = vec![TopicRequest::default().with_name(topic_name("missing"))];
    assert_eq!(outcome(client.call(0, &request).topics[0].error_code), Err(InvalidRequest));
    assert_eq!(outcome(client.call(0, &request.with_cursor(None)).topics[0].error_code), Err(UnknownTopicOrPartition));

    let reassignments = client.call(0, &ListPartitionReassignmentsRequest::default());
    assert_eq!((outcome(reassignments.error_code), reassignments.topics.len()), (Ok(()), 0));
}

#[test]
fn the_cluster_describes_itself() {
    let mut broker = Broker::start(&[]);
    let id = broker.client().call(13, &asking_for(&[])).cluster_id.unwrap();
    broker.restart();
    let mut client = broker.client();
    for version in 0..=2 {
        let reply = client.call(version, &DescribeClusterRequest::default());
        assert_eq!((&reply.cluster_id, reply.controller_id), (&id, reply.brokers[0].broker_id));
        assert_eq!(
            (reply.brokers[0].port, reply.cluster_authorized_operations),
            (broker.address().port().into(), i32::MIN)
        );
    }
    for (endpoint_type, error) in [(2, MismatchedEndpointType), (3, UnsupportedEndpointType)] {
        let reply = client.call(2, &DescribeClusterRequest::default().with_endpoint_type(endpoint_type));
        assert_eq!(outcome(reply.error_code), Err(error));
    }
}

#[test]
fn producer_ids_never_repeat() {
    let mut broker = Broker::start(&[]);
    let request = InitProducerIdRequest::default().with_transactional_id(None);
    let mut ids = BTreeSet::new();
    for _ in 0..3 {
        for version in 0..=5 {
            let reply = broker.client().call(version, &request);
            assert_eq!((outcome(reply.error_code), reply.producer_epoch), (Ok(()), 0));
            assert!(ids.insert(reply.producer_id.0));
        }
        broker.kill_and_restart();
    }
    let reply = broker.client().call(5, &request.with_transactional_id(Some(text("payments").into())));
    assert_eq!(outcome(reply.error_code), Err(TransactionalIdAuthorizationFailed));
}

#[test]
fn a_hundred_thousand_partitions_survive_a_kill() {
    let mut broker = Broker::start(&["memory.bytes=1073741824"]);
    let topics = (0..1000).map(|number| topic(&format!("topic-{number:03}"), 100)).collect();
    assert_eq!(create(&mut broker.client(), topics), [Ok(()); 1000]);
    assert_eq!(delete(&mut broker.client(), 6, "topic-000"), Ok(()));
    let mut expected = all_topics(&mut broker.client());
    assert_eq!(expected.iter().map(|topic| topic.partitions.len()).sum::<usize>(), 99_900);

    broker.kill_and_restart();
    expected.iter_mut().flat_map(|topic| &mut topic.partitions).for_each(|partition| partition.leader_epoch += 1);
    assert!(all_topics(&mut broker.client()) == expected);
    assert_eq!(broker.client().produce("topic-999", 99, Batch::of(["a"]).encode()), Ok(0));
}
