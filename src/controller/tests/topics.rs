use super::*;
use crate::metadata::OFFSETS_TOPIC;
use crate::types::TopicId;

#[test]
fn bad_topics_are_refused_and_leave_no_record() {
    let mut controller = cluster(2);
    create(&mut controller, "a.b_c", counted(1, None)).unwrap();
    let records = controller.records().len();
    let cases: [(&str, Layout, Refusal); 17] = [
        ("..", counted(1, None), NameError::Reserved.into()),
        ("a b", counted(1, None), NameError::Character(' ').into()),
        (&"x".repeat(250), counted(1, None), NameError::TooLong.into()),
        ("a.b_c", counted(1, None), Refusal::TopicExists("a.b_c".into())),
        ("a_b.c", counted(1, None), Refusal::Collision("a.b_c".into())),
        ("a_b_c", counted(1, None), Refusal::Collision("a.b_c".into())),
        ("__cluster_metadata", counted(1, None), Refusal::Internal("__cluster_metadata".into())),
        ("t", counted(0, None), Refusal::PartitionCount(0)),
        ("t", counted(i32::MAX, None), Refusal::RequestTooLarge),
        ("t", counted(1, Some(0)), Refusal::ReplicationFactor { asked: 0, brokers: 2 }),
        ("t", counted(1, Some(3)), Refusal::ReplicationFactor { asked: 3, brokers: 2 }),
        ("t", assigned(&[(1, &[1])]), AssignmentError::Numbering.into()),
        ("t", assigned(&[(0, &[1]), (0, &[2])]), AssignmentError::Numbering.into()),
        ("t", assigned(&[(0, &[])]), AssignmentError::Empty.into()),
        ("t", assigned(&[(0, &[9])]), AssignmentError::UnknownBroker(BrokerId(9)).into()),
        ("t", assigned(&[(0, &[1, 1])]), AssignmentError::RepeatedBroker(BrokerId(1)).into()),
        ("t", assigned(&[(0, &[1]), (1, &[1, 2])]), AssignmentError::Uneven { expected: 1, found: 2 }.into()),
    ];
    for (name, layout, refusal) in cases {
        assert_eq!(create(&mut controller, name, layout), Err(refusal));
    }
    assert_eq!(controller.records().len(), records);
}

#[test]
fn replicas_are_spread_or_placed_as_asked() {
    let mut controller = cluster(4);
    let replicas = |topic: Arc<Topic>| topic.partitions.iter().map(|p| p.replicas.clone()).collect::<Vec<_>>();
    let topic = create(&mut controller, "asked", assigned(&[(1, &[1]), (0, &[2])])).unwrap();
    assert_eq!(replicas(topic), [brokers(&[2]), brokers(&[1])]);
    let topic = create(&mut controller, "spread", counted(2, None)).unwrap();
    assert_eq!(
        replicas(topic).iter().map(|replicas| (replicas[0].0, replicas.len())).collect::<Vec<_>>(),
        [(3, 3), (4, 3)]
    );
}

#[test]
fn requests_and_brokers_have_a_partition_limit() {
    let mut controller = cluster(1);
    let results = create_all(&mut controller, &[("a", counted(100_000, None)), ("b", counted(1, None))]);
    assert!(results[0].is_ok());
    assert_eq!(results[1], Err(Refusal::RequestTooLarge));
    create(&mut controller, "b", counted(100_000, None)).unwrap();
    create(&mut controller, "c", counted(62_144, None)).unwrap();
    let full = Refusal::BrokerFull { broker: BrokerId(1), replicas_max: 262_144 };
    assert_eq!(create(&mut controller, "d", counted(1, None)), Err(full));
    controller.delete_topic(&TopicRef::Name("c".into())).unwrap();
    create(&mut controller, "d", counted(1, None)).unwrap();
}

#[test]
fn a_topic_only_grows() {
    let mut controller = cluster(1);
    create(&mut controller, "t", counted(2, None)).unwrap();
    let mut grow = |partitions, assignment| {
        controller.grow_topics(vec![Growth { name: "t".into(), partitions, assignment }]).remove(0)
    };
    assert_eq!(grow(2, None), Err(Refusal::NoGrowth { current: 2, asked: 2 }));
    assert_eq!(grow(i32::MIN, None), Err(Refusal::NoGrowth { current: 2, asked: i32::MIN }));
    assert_eq!(grow(4, Some(vec![brokers(&[1])])), Err(AssignmentError::Count { added: 2, assigned: 1 }.into()));
    assert_eq!(grow(3, Some(vec![brokers(&[1])])), Ok(()));
    assert_eq!(grow(5, None), Ok(()));
    assert_eq!(controller.topic_named("t").unwrap().partitions.len(), 5);
}

#[test]
fn a_recreated_topic_has_a_new_id() {
    let mut controller = cluster(1);
    let old = create(&mut controller, "a.b", counted(1, None)).unwrap().id;
    controller.delete_topic(&TopicRef::Id(old)).unwrap();
    assert_ne!(create(&mut controller, "a.b", counted(1, None)).unwrap().id, old);
    assert_eq!(controller.delete_topic(&TopicRef::Id(old)), Err(Refusal::UnknownTopicId(old)));
    assert_ne!(old, TopicId(0));
}

#[test]
fn the_offsets_topic_cannot_be_deleted_or_grown() {
    let mut controller = cluster(1);
    create(&mut controller, OFFSETS_TOPIC, counted(1, None)).unwrap();
    let refusal = Refusal::Internal(OFFSETS_TOPIC.into());
    assert_eq!(controller.delete_topic(&TopicRef::Name(OFFSETS_TOPIC.into())), Err(refusal.clone()));
    let growth = Growth { name: OFFSETS_TOPIC.into(), partitions: 2, assignment: None };
    assert_eq!(controller.grow_topics(vec![growth]), [Err(refusal)]);
}

#[test]
fn validation_changes_nothing() {
    let mut controller = Controller::new(cluster(1).image);
    controller.unless_validating(true, |controller| create(controller, "t", counted(1, None))).unwrap();
    assert!(controller.records().is_empty() && controller.topic_named("t").is_err());
}

#[test]
fn an_edit_sees_the_one_before_it() {
    let mut controller = cluster(1);
    let mut set = |resource, key: &str, value: &str| set(&mut controller, resource, key, value);
    assert_eq!(set(ConfigResource::Cluster, "log.retention.ms", "1"), Ok(()));
    assert_eq!(set(ConfigResource::Cluster, "message.max.bytes", "1"), Ok(()));
    assert!(matches!(set(ConfigResource::Cluster, "a", "1"), Err(Refusal::BrokerConfig(_))));
    assert!(matches!(set(ConfigResource::Broker(BrokerId(1)), MIN_IN_SYNC, "1"), Err(Refusal::Config(_))));
    assert_eq!(set(ConfigResource::Topic("t".into()), "a", "1"), Err(Refusal::UnknownTopic));
    assert_eq!(set(ConfigResource::Broker(BrokerId(2)), "a", "1"), Err(Refusal::UnknownBroker(BrokerId(2))));
    assert_eq!(controller.image.cluster_config().keys().collect::<Vec<_>>(), ["log.retention.ms", "message.max.bytes"]);
}

#[test]
fn overrides_have_a_size_limit() {
    let mut controller = cluster(1);
    create(&mut controller, "t", counted(1, None)).unwrap();
    let value = format!("{}1", " ".repeat(30_000));
    let mut set = |key| set(&mut controller, ConfigResource::Topic("t".into()), key, &value);
    assert_eq!([set("retention.ms"), set("retention.bytes")], [Ok(()), Ok(())]);
    assert!(matches!(set("max.message.bytes"), Err(Refusal::Config(message)) if message.contains("limit")));
}
