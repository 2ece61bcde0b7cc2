//! Several `log.dirs`. Disks that hang, die or are unmounted are simulated, in `src/server/tests/disks.rs`.

use crate::harness::{Batch, Broker, Cluster, Load, files_under, topic_name};
use kafka_protocol::{
    ResponseError,
    messages::{DescribeLogDirsRequest, ElectLeadersRequest, elect_leaders_request::TopicPartitions},
};
use std::{fs, path::Path};

const PARTITIONS: i32 = 12;

/// A lone broker with three directories, and one record in each partition of `t`.
fn filled(settings: &[&str]) -> Broker {
    let mut broker = Broker::prepare(settings);
    broker.use_directories(&["a", "b", "c"]);
    broker.launch();
    broker.client().create_topic("t", PARTITIONS, &[]);
    write_round(&broker, 0);
    broker
}

#[track_caller]
fn write_round(broker: &Broker, round: i64) {
    let mut client = broker.client();
    for index in 0..PARTITIONS {
        assert_eq!(client.produce("t", index, Batch::of([format!("{index}/{round}")]).encode()), Ok(round));
    }
}

#[track_caller]
fn assert_holds(broker: &Broker, partitions: impl IntoIterator<Item = i32>, rounds: i64) {
    let mut client = broker.client();
    for index in partitions {
        assert_eq!(client.values("t", index), Vec::from_iter((0..rounds).map(|round| format!("{index}/{round}"))));
    }
}

fn held_in(broker: &Broker, name: &str) -> Vec<i32> {
    let reply = broker.client().call(4, &DescribeLogDirsRequest::default().with_topics(None));
    let dirs = reply.results.iter().filter(|dir| Path::new(dir.log_dir.as_str()) == broker.directory(name));
    let mut held: Vec<_> =
        dirs.flat_map(|dir| &dir.topics).flat_map(|it| &it.partitions).map(|it| it.partition_index).collect();
    held.sort_unstable();
    held
}

fn store_counts(broker: &Broker) -> [usize; 3] {
    ["a", "b", "c"]
        .map(|name| files_under(&broker.directory(name)).iter().filter(|it| it.ends_with("checkpoint")).count())
}

#[test]
fn the_same_data_opens_after_going_from_one_shard_to_eight_and_back() {
    let mut broker = filled(&["shards=1"]);
    assert_eq!(store_counts(&broker), [1, 1, 1]);
    for (round, shards) in (1..).zip(["shards=8", "shards=1", "shards=3"]) {
        broker.set(shards);
        if round == 2 {
            broker.kill_and_restart()
        } else {
            broker.restart()
        }
        assert_holds(&broker, 0..PARTITIONS, round);
        write_round(&broker, round);
        // The three are on one disk, which has a store for each shard.
        assert_eq!(store_counts(&broker), [3, 3, 2]);

        let mut client = broker.client();
        client.create_topic(&format!("new-{round}"), 8, &[]);
        (0..8).for_each(|index| {
            assert_eq!(client.produce(&format!("new-{round}"), index, Batch::of(["x"]).encode()), Ok(0))
        });
        (0..8).for_each(|index| assert_eq!(client.values("new-1", index), ["x"]));
    }
}

#[test]
fn a_rotational_disk_has_one_store_in_each_directory_whatever_the_shards() {
    let broker = filled(&["shards=8", "store.rotational=true"]);
    assert_eq!(store_counts(&broker), [1, 1, 1]);
    (0..8).for_each(|_| assert_holds(&broker, 0..PARTITIONS, 1));
}

#[test]
fn directories_may_be_reordered_swapped_and_added() {
    let mut broker = filled(&[]);
    let (first, second) = (held_in(&broker, "a"), held_in(&broker, "b"));
    assert_eq!((first.len(), second.len()), (4, 4));
    broker.stop();
    for (from, to) in [("a", "spare"), ("b", "a"), ("spare", "b")] {
        fs::rename(broker.directory(from), broker.directory(to)).unwrap();
    }
    broker.use_directories(&["new", "c", "a", "b"]);
    broker.launch();
    assert_eq!((held_in(&broker, "b"), held_in(&broker, "a")), (first, second));
    assert_holds(&broker, 0..PARTITIONS, 1);
    broker.client().create_topic("later", 2, &[]);
    assert_eq!(held_in(&broker, "new"), [0, 1]);
}

#[test]
fn a_directory_that_is_listed_twice_nested_copied_or_foreign_is_refused() {
    let (mut broker, mut other) = (filled(&[]), Broker::start(&[]));
    broker.stop();
    other.stop();
    std::os::unix::fs::symlink(broker.directory("a"), broker.directory("link")).unwrap();
    fs::create_dir(broker.directory("copy")).unwrap();
    fs::copy(broker.directory("b/identity"), broker.directory("copy/identity")).unwrap();
    fs::rename(other.data_dir(), broker.directory("foreign")).unwrap();
    for (extra, hint) in [
        ("c", "c are the same directory"),
        ("link", "link are the same directory"),
        ("link/inner", "inner lies inside"),
        ("copy", "copy have the same identity"),
        ("foreign", "foreign belongs to cluster"),
    ] {
        broker.use_directories(&["a", "b", "c", extra]);
        let refusal = broker.try_launch().expect_err("the broker started");
        assert!(refusal.status.code() == Some(1) && refusal.stderr.contains(hint), "{extra}");
    }
    broker.use_directories(&["a", "b", "c"]);
    broker.launch();
    assert_holds(&broker, 0..PARTITIONS, 1);
}

#[test]
fn a_directory_that_is_damaged_or_left_out_is_offline_alone_and_keeps_its_records() {
    let mut broker = filled(&[]);
    let (held, checkpoint) = (held_in(&broker, "b"), broker.directory("b/store-0/checkpoint"));
    broker.stop();
    let good = fs::read(&checkpoint).unwrap();
    fs::write(&checkpoint, &good[..good.len() / 2]).unwrap();
    broker.launch();
    assert!(broker.log().contains(&format!("{} is offline", broker.directory("b").display())));
    assert_eq!(broker.client().produce("t", held[0], Batch::of(["x"]).encode()), Err(ResponseError::KafkaStorageError));
    assert_holds(&broker, (0..PARTITIONS).filter(|index| !held.contains(index)), 1);

    fs::write(&checkpoint, good).unwrap();
    broker.use_directories(&["a", "c"]);
    broker.restart();
    assert!(broker.client().produce("t", held[0], Batch::of(["x"]).encode()).is_err());

    broker.use_directories(&["a", "b", "c"]);
    broker.restart();
    let lost = TopicPartitions::default().with_topic(topic_name("t")).with_partitions(held);
    broker
        .client()
        .call(2, &ElectLeadersRequest::default().with_election_type(1).with_topic_partitions(Some(vec![lost])));
    assert_holds(&broker, 0..PARTITIONS, 1);
    write_round(&broker, 1);
}

#[test]
fn a_lone_node_refuses_to_start_without_the_directory_that_has_its_metadata() {
    let mut broker = filled(&[]);
    broker.stop();
    fs::rename(broker.directory("a"), broker.directory("away")).unwrap();
    assert!(broker.try_launch().expect_err("the broker started").stderr.contains("this node has run before"));
    assert!(!broker.directory("a").exists());
    fs::rename(broker.directory("away"), broker.directory("a")).unwrap();
    broker.launch();
    assert_holds(&broker, 0..PARTITIONS, 1);
}

#[test]
fn a_clusters_node_refills_a_replaced_disk_under_load_and_keeps_its_other() {
    let mut cluster = Cluster::prepare(&["broker,controller"; 3], &[]);
    (1..=3).for_each(|id| cluster.node(id).use_directories(&["a", "b"]));
    let mut cluster = cluster.launched();
    cluster.create_topic("t", &[&[1, 2, 3], &[2, 3, 1], &[3, 1, 2], &[1, 3, 2]], &[]);
    let load = Load::start(&cluster, "t", 4);
    for (replaced, kept) in [("b", "a"), ("a", "b")] {
        load.await_progress();
        let node = cluster.node(1);
        let held = held_in(node, kept);
        node.kill();
        fs::remove_dir_all(node.directory(replaced)).unwrap();
        cluster.launch(&[1]);
        (0..4).for_each(|index| drop(cluster.await_in_sync("t", index)));
        assert_eq!((held_in(cluster.node(1), kept), held_in(cluster.node(1), replaced).len()), (held, 2));
    }
    load.finish(&cluster);
}
