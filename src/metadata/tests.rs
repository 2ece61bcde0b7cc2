use super::*;
use crate::config::{Cordon, Overrides};
use crate::types::{BrokerId, ClusterId, DirectoryId, LeaderEpoch, PartitionKey, ProducerId, TopicId};
use std::sync::Arc;

fn replay(image: &mut Image, records: &[Record]) -> Delta {
    let mut delta = Delta::default();
    records.iter().for_each(|record| image.replay(record, &mut delta).unwrap());
    delta.settle(image)
}

fn topic(id: u128, name: &str, count: u32, leaders: &[i32]) -> [Record; 2] {
    let pattern = leaders.iter().map(|&leader| Partition::new(vec![BrokerId(leader)])).collect();
    [
        Record::CreateTopic { id: TopicId(id), name: name.into(), config: Overrides::new() },
        Record::AddPartitions { topic: TopicId(id), count, pattern },
    ]
}

fn two_topics() -> Image {
    let mut image = Image::new(ClusterId(1));
    replay(&mut image, &[topic(1, "mixed", 5, &[1, 2]), topic(2, "elsewhere", 1000, &[2])].concat());
    image
}

fn level(level: i16) -> Record {
    Record::SetFeature { name: METADATA_VERSION.into(), level }
}

/// Every other partition of "mixed" moves to broker 3, and one of them by a lossy election.
fn failover(image: &Image) -> Vec<Record> {
    let changes = image.topic_named("mixed").unwrap().keyed().step_by(2).map(|(key, old)| {
        let leader_epoch = LeaderEpoch(old.leader_epoch.0 + 1);
        let lossy_epoch = (key.index == old.partition_epoch * 2).then_some(leader_epoch).or(old.lossy_epoch);
        let partition_epoch = old.partition_epoch + 1;
        (key, Partition { leader_epoch, partition_epoch, lossy_epoch, ..Partition::new(vec![BrokerId(3)]) })
    });
    image.change_records(changes.collect::<Vec<_>>().iter().map(|(key, partition)| (*key, partition)))
}

#[test]
fn both_levels_make_the_same_change_and_touch_nothing_else() {
    let [plain, compact] = [(1, 3), (2, 1)].map(|(number, record_count)| {
        let before = two_topics();
        let mut image = before.clone();
        replay(&mut image, &[level(number)]);
        for _ in 0..2 {
            let records = failover(&image);
            assert_eq!(records.len(), record_count);
            let delta = replay(&mut image, &records);
            assert_eq!(delta.changed_partitions, [0, 2, 4].map(|index| PartitionKey { topic: TopicId(1), index }));
            assert!(delta.changed_topics.is_empty());
        }
        assert!(Arc::ptr_eq(before.topic(&TopicId(2)).unwrap(), image.topic(&TopicId(2)).unwrap()));
        assert_eq!(image.load(BrokerId(1)), Load::default());
        assert_eq!(image.load(BrokerId(3)), Load { replicas: 3, preferred: 3, leaders: 3 });
        image.topic(&TopicId(1)).unwrap().clone()
    });
    assert_eq!(plain, compact);
    let lossy: Vec<_> = compact.keyed().map(|(_, partition)| LeaderEpoch::to_wire(partition.lossy_epoch)).collect();
    assert_eq!(lossy, [1, -1, 2, -1, -1]);
}

#[test]
fn an_older_release_reads_neither_a_higher_level_nor_its_records() {
    let mut image = two_topics();
    assert_eq!(check_readable(&failover(&image), (1, 1)), Ok(()));
    replay(&mut image, &[level(2)]);
    for records in [failover(&image), image.to_records()] {
        assert_eq!(check_readable(&records, (1, 1)), Err(UnsupportedLevel { level: 2, supported: (1, 1) }));
        assert_eq!(check_readable(&records, (1, 2)), Ok(()));
    }
    assert_eq!(two_topics().replay(&failover(&image)[0], &mut Delta::default()), Err(ReplayError::Level(2)));
}

#[test]
fn a_partition_is_listed_only_if_its_topic_is_neither_listed_nor_gone() {
    let grow = topic(1, "mixed", 1, &[2])[1].clone();
    for last in [grow, Record::DeleteTopic(TopicId(1))] {
        let mut image = two_topics();
        let records = [failover(&image), vec![last]].concat();
        assert_eq!(replay(&mut image, &records).changed_partitions, []);
    }
}

#[test]
fn a_snapshot_lists_a_repeating_placement_once() {
    let patterns = two_topics().to_records().into_iter().filter_map(|record| match record {
        Record::AddPartitions { count, pattern, .. } => Some((count, pattern.len())),
        _ => None,
    });
    assert_eq!(patterns.collect::<Vec<_>>(), [(1000, 1), (5, 2)]);
}

#[test]
fn deletion_frees_the_name_and_is_remembered() {
    let mut image = two_topics();
    let grow = topic(2, "elsewhere", 1, &[2])[1].clone();
    let delta = replay(&mut image, &[[grow, Record::DeleteTopic(TopicId(2))], topic(3, "elsewhere", 1, &[2])].concat());
    assert_eq!((delta.changed_topics, delta.deleted_topics), (vec![TopicId(3)], vec![TopicId(2)]));
    assert!(image.was_deleted(&TopicId(2)) && !image.was_deleted(&TopicId(9)));
    assert_eq!(image.load(BrokerId(2)).replicas, 3);
}

#[test]
fn a_snapshot_rebuilds_the_image() {
    let mut image = two_topics();
    let overrides = Overrides::from([("retention.ms".into(), "5".into())]);
    let moved = Partition { leader_epoch: LeaderEpoch(7), ..Partition::new(vec![BrokerId(3), BrokerId(1)]) };
    let profile = Profile {
        is_broker: true,
        feature_levels: LEVELS,
        min_in_sync: Some(2),
        unclean_election: false,
        replication_factor: None,
    };
    let broker = Broker {
        id: BrokerId(1),
        epoch: 4,
        incarnation: 5,
        directories: vec![LogDir {
            id: DirectoryId(6),
            path: "/a".into(),
            mount_point: "/".into(),
            is_online: false,
            is_cordoned: true,
        }],
        cordon_in_file: Cordon::parse("/a"),
        rack: None,
        endpoints: vec![Endpoint { listener: "PEERS".into(), host: "localhost".into(), port: 7 }],
        peer_listener: "PEERS".into(),
        fenced: true,
        stopping: false,
        replicas_max: 9,
        buffered: false,
        profile,
    };
    let records = [
        Record::SetFeature { name: "feature".into(), level: 2 },
        Record::RegisterBroker(Box::new(Broker { id: BrokerId(2), epoch: 8, ..broker.clone() })),
        Record::UnregisterBroker(BrokerId(2)),
        Record::RegisterBroker(Box::new(broker)),
        Record::SetVoters(vec![(BrokerId(1), Some(profile)), (BrokerId(2), None)]),
        Record::ChangePartition { key: PartitionKey { topic: TopicId(2), index: 500 }, partition: Box::new(moved) },
        Record::SetConfig { target: ConfigTarget::Topic(TopicId(2)), overrides: overrides.clone() },
        Record::SetConfig { target: ConfigTarget::Broker(BrokerId(1)), overrides: overrides.clone() },
        Record::SetConfig { target: ConfigTarget::Cluster, overrides },
        Record::ReserveProducerIds { end: ProducerId(1000) },
        Record::DeleteTopic(TopicId(1)),
        level(CLIENT_QUOTAS),
        Record::SetQuotas {
            entity: Box::new(QuotaEntity { user: Some(EntityName::Default), ..QuotaEntity::default() }),
            values: vec![(QuotaKey::RequestTime, QuotaValue::new(0.5))],
        },
    ];
    replay(&mut image, &records);
    let mut rebuilt = Image::new(ClusterId(1));
    replay(&mut rebuilt, &image.to_records());
    assert_eq!(rebuilt, image);
}

#[test]
fn a_record_out_of_place_is_an_error() {
    let mut image = two_topics();
    let mut replay = |record| image.replay(record, &mut Delta::default());
    let [create, grow] = topic(9, "mixed", 1, &[1]);
    assert_eq!(replay(&create), Err(ReplayError::TopicExists("mixed".into())));
    assert_eq!(replay(&grow), Err(ReplayError::UnknownTopic(TopicId(9))));
}

#[test]
fn archived_sizes_are_frozen() {
    assert_eq!((size_of::<rkyv::Archived<Record>>(), size_of::<rkyv::Archived<Partition>>()), (33, 78));
}
