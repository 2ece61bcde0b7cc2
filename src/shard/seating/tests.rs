//! Where new replicas go, and which stored copy wins at a start.

use super::*;
use crate::{
    config::Overrides,
    metadata::{Partition, Record},
    types::{BrokerId, ClusterId, TopicId},
};

const KEY: PartitionKey = PartitionKey { topic: TopicId(1), index: 0 };
/// The first two have a store on each of two shards, and the third has none open.
const DIRS: [DirectoryId; 3] = [DirectoryId(10), DirectoryId(11), DirectoryId(12)];

fn site(dir: usize, shard: usize) -> StoreSite {
    StoreSite { shard: Address::shard(shard), store: dir, directory: DIRS[dir] }
}

/// Gives the first image to stores that hold `copies` of `KEY`, each as directory, shard and number.
fn start(copies: &[(usize, usize, u32)], broker: i32, places: &[(usize, u32)]) -> (Seating, Vec<Orders>) {
    let sites = vec![site(0, 0), site(0, 1), site(1, 0), site(1, 1)];
    let found = copies.iter().map(|&(dir, shard, copy)| Found { key: KEY, copy, site: site(dir, shard) }).collect();
    let mut seating = Seating::new(Settings::from_pairs(&[]).unwrap().into(), 2, sites, found);
    let placed = |&(dir, copy): &(usize, u32)| Partition {
        places: vec![Place::new(DIRS[dir], copy)],
        ..Partition::new(vec![BrokerId(broker)])
    };
    let (mut image, pattern) = (Image::new(ClusterId(1)), places.iter().map(placed).collect());
    for record in [
        Record::CreateTopic { id: KEY.topic, name: "t".into(), config: Overrides::new() },
        Record::AddPartitions { topic: KEY.topic, count: places.len() as u32, pattern },
    ] {
        image.replay(&record, &mut Delta::default()).unwrap();
    }
    let delta = Delta::everything(&image);
    let orders = seating.follow(Instant::default(), image.into(), delta);
    (seating, orders)
}

/// Directory, shard and number of what was assigned, and of what was discarded.
fn told(orders: &[Orders]) -> [Vec<(usize, usize, u32)>; 2] {
    let each = || orders.iter().enumerate();
    [
        each().flat_map(|(shard, it)| it.assign.iter().map(move |it| (it.store, shard, it.copy))).collect(),
        each().flat_map(|(shard, it)| it.discard.iter().map(move |it| (it.store, shard, it.copy))).collect(),
    ]
}

#[test]
fn new_replicas_spread_over_the_stores_of_their_directory_and_over_the_shards() {
    let (_, orders) = start(&[], 1, &[(0, 0), (1, 0), (0, 0), (0, 0)]);
    assert_eq!(told(&orders), [vec![(0, 0, 0), (0, 0, 0), (1, 1, 0), (0, 1, 0)], vec![]]);
}

#[test]
fn the_named_copy_wins_and_the_others_go() {
    let (_, orders) = start(&[(0, 0, 3), (1, 0, 0), (1, 0, 5), (1, 1, 3)], 1, &[(1, 3)]);
    assert_eq!(told(&orders), [vec![(1, 1, 3)], vec![(0, 0, 3), (1, 0, 0), (1, 0, 5)]]);
}

#[test]
fn without_the_named_copy_the_others_are_kept_and_not_served() {
    let (seating, orders) = start(&[(0, 0, 0)], 1, &[(2, 1)]);
    assert_eq!(told(&orders), [vec![], vec![]]);
    assert_eq!(seating.view.routes[&KEY.topic].missing(0), PartitionError::Offline);

    let (seating, orders) = start(&[(0, 0, 1)], 1, &[(0, 0)]);
    assert_eq!(told(&orders), [vec![(0, 1, 0)], vec![]]);
    assert_eq!(seating.unclaimed(), [(KEY, Place::new(DIRS[0], 1))]);
}

#[test]
fn a_copy_from_an_earlier_time_as_a_replica_goes_once_the_new_one_is_in_sync() {
    let (mut seating, _) = start(&[(0, 0, 0)], 1, &[(2, 0)]);
    let (own, other) = (BrokerId(1), BrokerId(2));
    for (in_sync, discarded) in [(vec![other], vec![]), (vec![other, own], vec![(0, 0, 0)])] {
        let places = vec![Place::NOWHERE, Place::new(DIRS[1], 1024)];
        let partition = Partition { places, in_sync, ..Partition::new(vec![other, own]) }.into();
        let (mut image, mut delta) = (Image::clone(&seating.view.image), Delta::default());
        image.replay(&Record::ChangePartition { key: KEY, partition }, &mut delta).unwrap();
        assert_eq!(told(&seating.follow(Instant::default(), image.into(), delta)), [vec![(1, 1, 1024)], discarded]);
    }
}

#[test]
fn every_copy_of_a_replica_that_has_left_the_broker_goes() {
    let (_, orders) = start(&[(0, 0, 0), (1, 1, 1)], 2, &[(0, 0)]);
    assert_eq!(told(&orders), [vec![], vec![(0, 0, 0), (1, 1, 1)]]);
}

#[test]
fn a_move_never_takes_the_number_of_a_copy_that_may_come_back() {
    let (mut seating, _) = start(&[(0, 0, 0), (1, 0, 1)], 1, &[(0, 0)]);
    let source = seating.view.seat(KEY).unwrap().spot;
    let abandoned = seating.reserve(KEY, source, 3).unwrap();
    assert!(seating.take_unclaimed(KEY, abandoned));
    assert_eq!((abandoned.copy, seating.reserve(KEY, source, 2).unwrap().copy), (3, 5));
}
