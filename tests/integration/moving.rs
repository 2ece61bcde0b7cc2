//! Moves between a broker's directories and shards, as the reassignment tool asks for them.

use crate::harness::{Batch, Broker, Client, Cluster, Load, noise, outcome, text, topic_name, wait_for, wait_until};
use kafka_protocol::{
    ResponseError::{self, *},
    messages::{
        AlterReplicaLogDirsRequest, DescribeLogDirsRequest, FindCoordinatorRequest, GroupId, OffsetCommitRequest,
        OffsetFetchRequest,
        alter_replica_log_dirs_request::{AlterReplicaLogDir, AlterReplicaLogDirTopic},
        offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic},
        offset_fetch_request::OffsetFetchRequestTopic,
    },
};

/// Relative to each node's own working directory.
const TWO_DIRS: &str = "log.dirs=a,b";

fn wish(client: &mut Client, topic: &str, index: i32, path: &str) -> Result<(), ResponseError> {
    let topic = AlterReplicaLogDirTopic::default().with_name(topic_name(topic)).with_partitions(vec![index]);
    let dir = AlterReplicaLogDir::default().with_path(text(path)).with_topics(vec![topic]);
    let reply = client.call(2, &AlterReplicaLogDirsRequest::default().with_dirs(vec![dir]));
    outcome(reply.results[0].partitions[0].error_code)
}

/// Each directory, and for its copy of the partition, whether that is a future one.
fn copies(client: &mut Client, topic: &str, index: i32) -> Vec<(String, Option<bool>)> {
    let dirs = client.call(5, &DescribeLogDirsRequest::default().with_topics(None)).results;
    Vec::from_iter(dirs.into_iter().map(|dir| {
        let mut partitions = dir.topics.iter().filter(|it| it.name.as_str() == topic).flat_map(|it| &it.partitions);
        (dir.log_dir.to_string(), partitions.find(|it| it.partition_index == index).map(|it| it.is_future_key))
    }))
}

/// The directory that has the replica and the one that does not, once no move is under way.
fn settled(client: &mut Client, topic: &str, index: i32) -> (String, String) {
    wait_for("the move to end", || match &copies(client, topic, index)[..] {
        [(here, Some(false)), (other, None)] | [(other, None), (here, Some(false))] => {
            Some((here.into(), other.into()))
        }
        _ => None,
    })
}

fn move_over(client: &mut Client, topic: &str, index: i32) {
    let (from, to) = settled(client, topic, index);
    assert_eq!(wish(client, topic, index, &to), Ok(()));
    assert_eq!(settled(client, topic, index), (to, from));
}

fn fill(client: &mut Client, count: u64) -> Vec<Vec<u8>> {
    client.create_topic("t", 1, &[]);
    let values = Vec::from_iter((0..count).map(|seed| noise(seed, 100_000)));
    values.iter().for_each(|value| _ = client.produce("t", 0, Batch::of([value]).encode()).unwrap());
    values
}

#[test]
fn leaders_and_followers_move_under_load() {
    let mut cluster = Cluster::start(&[TWO_DIRS]);
    cluster.create_topic("t", &[&[1, 2, 3], &[2, 3, 1]], &[]);
    let load = Load::start(&cluster, "t", 2);
    for (id, index) in [(1, 0), (1, 1), (2, 0), (1, 0)] {
        move_over(&mut cluster.client(id), "t", index);
        load.await_progress();
    }
    assert_eq!(wish(&mut cluster.client(1), "t", 0, "/elsewhere"), Err(LogDirNotFound));
    cluster.node(1).kill();
    cluster.launch(&[1]);
    cluster.await_in_sync("t", 0);
    load.finish(&cluster);
}

#[test]
fn a_replica_that_arrives_later_goes_to_the_directory_that_was_asked_for() {
    let cluster = Cluster::start(&[TWO_DIRS]);
    cluster.create_topic("elsewhere", &[&[2]], &[]);
    let client = &mut cluster.client(1);
    let (path, _) = copies(client, "t", 0).remove(1);
    wait_until("the topic to be known", || wish(client, "elsewhere", 0, &path) == Err(ReplicaNotAvailable));
    (0..2).for_each(|index| assert_eq!(wish(client, "t", index, &path), Err(UnknownTopicOrPartition)));
    cluster.create_topic("t", &[&[1], &[1]], &[]);
    (0..2).for_each(|index| assert_eq!(settled(client, "t", index).0, path));
}

#[test]
fn a_throttled_move_can_be_cancelled_and_outlasts_a_restart() {
    let mut broker = Broker::start(&[TWO_DIRS, "replica.alter.log.dirs.io.max.bytes.per.second=1"]);
    let client = &mut broker.client();
    let values = fill(client, 30);
    let (from, to) = settled(client, "t", 0);
    assert_eq!(wish(client, "t", 0, &to), Ok(()));
    assert!(copies(client, "t", 0).contains(&(to.clone(), Some(true))));
    assert_eq!(wish(client, "t", 0, &from), Ok(()));
    assert_eq!(settled(client, "t", 0).0, from);

    assert_eq!(wish(client, "t", 0, &to), Ok(()));
    wait_until("the first piece", || {
        let dirs = client.call(5, &DescribeLogDirsRequest::default().with_topics(None)).results;
        let mut copies = dirs.iter().flat_map(|dir| &dir.topics).flat_map(|topic| &topic.partitions);
        copies.any(|copy| copy.is_future_key && copy.offset_lag == 29 && copy.partition_size > 100_000)
    });
    broker.unset("replica.alter.log.dirs.io.max.bytes.per.second");
    broker.restart();
    assert_eq!(settled(&mut broker.client(), "t", 0).0, to);
    broker.kill_and_restart();
    assert_eq!(broker.client().values("t", 0), values);
}

#[test]
fn a_group_follows_its_partition() {
    let broker = Broker::start(&[TWO_DIRS, "offsets.topic.num.partitions=1"]);
    let (client, group) = (&mut broker.client(), GroupId(text("g")));
    client.create_topic("t", 1, &[]);
    let find = FindCoordinatorRequest::default().with_key(text("g"));
    wait_until("a coordinator", || client.call(3, &find).error_code == 0);
    for offset in 1..=4 {
        let partition = OffsetCommitRequestPartition::default().with_committed_offset(offset);
        let topic = OffsetCommitRequestTopic::default().with_name(topic_name("t")).with_partitions(vec![partition]);
        let commit = OffsetCommitRequest::default().with_group_id(group.clone()).with_topics(vec![topic]);
        assert_eq!(outcome(client.call(8, &commit).topics[0].partitions[0].error_code), Ok(()));
        move_over(client, "__consumer_offsets", 0);
        let topic = OffsetFetchRequestTopic::default().with_name(topic_name("t")).with_partition_indexes(vec![0]);
        let fetch = OffsetFetchRequest::default().with_group_id(group.clone()).with_topics(Some(vec![topic]));
        let reply = wait_for("the coordinator", || Some(client.call(7, &fetch)).filter(|reply| reply.error_code == 0));
        assert_eq!(reply.topics[0].partitions[0].committed_offset, offset);
    }
    assert!(["to shard 0", "to shard 1"].iter().all(|line| broker.log().contains(line)));
}

#[test]
fn hot_replicas_move_to_a_new_shard_by_themselves() {
    let mut broker = Broker::start(&["shards=1"]);
    let mut counts = [0; 2];
    let mut write_both = |client: &mut Client| {
        for (index, count) in (0..).zip(&mut counts) {
            let batch = Batch::of([count.to_string()]).from_producer(0, 0, *count).encode();
            assert_eq!(wait_for("a write", || client.produce("t", index, batch.clone()).ok()), i64::from(*count));
            *count += 1;
        }
    };
    broker.client().create_topic("t", 2, &[]);
    write_both(&mut broker.client());
    for setting in ["shards=2", "store.balance.interval.ms=500", "store.balance.hot.bytes.per.second=1"] {
        broker.set(setting);
    }
    broker.restart();
    let client = &mut broker.client();
    wait_until("the balancer", || {
        write_both(client);
        broker.log().contains("Moved t-")
    });
    write_both(client);
    for (index, count) in (0..).zip(counts) {
        assert_eq!(client.values("t", index), Vec::from_iter((0..count).map(|number| number.to_string())));
    }
}
