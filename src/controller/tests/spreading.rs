//! How evenly replicas and leaders are dealt, at creation and after failures.

use super::*;
use crate::metadata::Load;
use std::collections::BTreeSet;

/// Broker n is in rack `racks[n - 1]`.
fn racked(racks: &str) -> Controller {
    cluster_of((1..).zip(racks.chars()).map(|(id, rack)| Registration { rack: Some(rack.into()), ..registration(id) }))
}

/// How far apart the most and the least loaded live brokers are.
fn gap(controller: &Controller, count: fn(Load) -> usize) -> usize {
    let counts = || controller.image.live_brokers().map(|broker| count(controller.image.load(broker.id)));
    counts().max().unwrap() - counts().min().unwrap()
}

fn gaps(controller: &Controller) -> (usize, usize) {
    (gap(controller, |load| load.leaders), gap(controller, |load| load.replicas))
}

#[test]
fn a_topic_is_even_over_brokers() {
    for racks in ["a", "aa", "aaa", "aaaaa", "aaaaaaaa", "abc", "aabb", "aabbcc", "abcabcabc", "aabbccdd"] {
        for factor in 1..=racks.len().min(4) as i16 {
            for count in [1, 2, 7, 12, 50, 1000] {
                let mut controller = racked(racks);
                create(&mut controller, "t", counted(count, Some(factor))).unwrap();
                let (leaders, replicas) = gaps(&controller);
                assert!(leaders <= 1 && replicas <= 3, "{racks} {count}x{factor}: {leaders} and {replicas} apart");
            }
        }
    }
}

#[test]
fn a_partition_is_on_as_many_racks_as_it_can_be() {
    for (racks, factor, distinct) in [("aabbcc", 3, 3), ("abcccc", 3, 3), ("aaaab", 2, 2), ("aaabbb", 3, 2)] {
        let mut controller = racked(racks);
        let topic = create(&mut controller, "t", counted(60, Some(factor))).unwrap();
        for partition in &topic.partitions {
            let used: BTreeSet<_> = partition.replicas.iter().map(|id| &controller.image.brokers[id].rack).collect();
            assert_eq!(used.len(), distinct, "{racks}: {:?}", partition.replicas);
        }
        assert_eq!(gaps(&controller).0, 0);
    }
}

#[test]
fn a_dead_brokers_leaderships_spread_over_all_the_others() {
    for (racks, topics, count) in [("aaaaaa", 1, 600), ("aabbcc", 1, 600), ("aaaaaa", 600, 1), ("aaa", 20, 30)] {
        let mut controller = racked(racks);
        (0..topics).for_each(|name| _ = create(&mut controller, &name.to_string(), counted(count, None)).unwrap());
        assert!(gaps(&controller).0 == 0 && gaps(&controller).1 <= 20, "{racks}: {:?}", gaps(&controller));
        let before = controller.image.clone();
        controller.fence(BrokerId(1));
        // A broker in the same rack shares no partition with it.
        let heirs = (2..).zip(racks.chars().skip(1)).filter(|&(_, rack)| rack != 'a' || !racks.contains('b'));
        let gain = |(id, _)| controller.image.load(BrokerId(id)).leaders - before.load(BrokerId(id)).leaders;
        let gains: Vec<_> = heirs.map(gain).collect();
        assert!(gains.iter().max().unwrap() - gains.iter().min().unwrap() <= 3, "{racks} {topics}x{count}: {gains:?}");
    }
}

#[test]
fn a_failover_is_even_whatever_the_order_of_the_replicas() {
    let mut controller = cluster(3);
    create(&mut controller, "t", Layout::Assigned((0..10).map(|index| (index, brokers(&[1, 2, 3]))).collect()))
        .unwrap();
    controller.begin_stop(BrokerId(1));
    assert_eq!([1, 2, 3].map(|id| controller.image.load(BrokerId(id)).leaders), [0, 5, 5]);
}

#[test]
fn a_fenced_broker_gets_replicas_only_if_they_cannot_do_without_it() {
    let mut controller = cluster(3);
    controller.fence(BrokerId(3));
    create(&mut controller, "two", counted(6, Some(2))).unwrap();
    assert_eq!(controller.image.load(BrokerId(3)), Load::default());
    let topic = create(&mut controller, "three", counted(6, None)).unwrap();
    assert_eq!(controller.image.load(BrokerId(3)), Load { replicas: 6, preferred: 2, leaders: 0 });
    assert!(topic.partitions.iter().all(|partition| partition.in_sync.len() == 2 && partition.min_in_sync == 2));
    assert_eq!(gaps(&controller), (0, 0));
    [1, 2].into_iter().for_each(|id| controller.fence(BrokerId(id)));
    assert_eq!(create(&mut controller, "none", counted(1, None)), Err(Refusal::NoLiveBroker));
}

#[test]
fn a_failover_of_100_000_partitions_takes_little_room() {
    let mut controller = cluster(3);
    let topic = create(&mut controller, "t", counted(100_000, None)).unwrap();
    let bytes = |controller: &mut Controller| {
        rkyv::to_bytes::<rkyv::rancor::Error>(&std::mem::take(&mut controller.records)).unwrap().len()
    };
    assert!(bytes(&mut controller) < 2000);
    controller.fence(BrokerId(1));
    assert_eq!(controller.records().len(), 3);
    assert!(bytes(&mut controller) < 610_000);
    assert_eq!(gaps(&controller), (0, 0));

    let values: BTreeSet<_> = controller.image.topic(&topic.id).unwrap().partitions.iter().map(Arc::as_ptr).collect();
    assert!(values.len() < 20, "partitions in the same state share their memory");
}
