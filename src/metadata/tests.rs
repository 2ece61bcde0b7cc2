use super::*;
use crate::config::Overrides;
use crate::types::{BrokerId, ClusterId, LeaderEpoch, PartitionKey, ProducerId, TopicId};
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

#[test]
fn renewal_touches_only_what_the_broker_leads() {
    let before = two_topics();
    let mut image = before.clone();
    let delta = replay(&mut image, &[Record::RenewLeadership(BrokerId(1))]);
    assert_eq!(delta.changed_topics, [TopicId(1)]);
    let epochs = |image: &Image| -> Vec<_> {
        image.topic_named("mixed").unwrap().partitions.iter().map(|partition| partition.leader_epoch.0).collect()
    };
    assert_eq!(epochs(&image), [1, 0, 1, 0, 1]);
    assert_eq!(epochs(&before), [0; 5]);
    assert!(Arc::ptr_eq(before.topic(&TopicId(2)).unwrap(), image.topic(&TopicId(2)).unwrap()));
}

#[test]
fn deletion_frees_the_name_and_is_remembered() {
    let mut image = two_topics();
    let grow = topic(2, "elsewhere", 1, &[2])[1].clone();
    let delta = replay(&mut image, &[[grow, Record::DeleteTopic(TopicId(2))], topic(3, "elsewhere", 1, &[2])].concat());
    assert_eq!((delta.changed_topics, delta.deleted_topics), (vec![TopicId(3)], vec![TopicId(2)]));
    assert!(image.was_deleted(&TopicId(2)) && !image.was_deleted(&TopicId(9)));
    assert_eq!(image.replicas_on(BrokerId(2)), 3);
}

#[test]
fn a_snapshot_rebuilds_the_image() {
    let mut image = two_topics();
    let overrides = Overrides::from([("retention.ms".into(), "5".into())]);
    let moved = Partition { leader_epoch: LeaderEpoch(7), ..Partition::new(vec![BrokerId(3), BrokerId(1)]) };
    let broker = Broker { id: BrokerId(1), epoch: 4, rack: None, endpoints: vec![], fenced: true, replicas_max: 9 };
    let records = [
        Record::SetFeature { name: "feature".into(), level: 2 },
        Record::RegisterBroker(Box::new(broker)),
        Record::ChangePartition { key: PartitionKey { topic: TopicId(2), index: 500 }, partition: Box::new(moved) },
        Record::SetConfig { target: ConfigTarget::Topic(TopicId(2)), overrides: overrides.clone() },
        Record::SetConfig { target: ConfigTarget::Broker(BrokerId(1)), overrides: overrides.clone() },
        Record::SetConfig { target: ConfigTarget::Cluster, overrides },
        Record::ReserveProducerIds { end: ProducerId(1000) },
        Record::DeleteTopic(TopicId(1)),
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
    assert_eq!((size_of::<rkyv::Archived<Record>>(), size_of::<rkyv::Archived<Partition>>()), (33, 61));
}
