//! Moving replicas between brokers, as Kafka's reassignment tool does.

use crate::harness::{Batch, Cluster, Load, noise, outcome, text, topic_name};
use kafka_protocol::{
    ResponseError::{self, *},
    messages::{
        alter_partition_reassignments_request::{ReassignablePartition, ReassignableTopic},
        incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig},
        *,
    },
};
use std::time::{Duration, Instant};

/// `None` cancels.
fn reassign(cluster: &Cluster, topic: &str, replicas: Option<&[i32]>) -> Result<(), ResponseError> {
    let replicas = replicas.map(|ids| ids.iter().map(|&id| id.into()).collect());
    let topic = ReassignableTopic::default()
        .with_name(topic_name(topic))
        .with_partitions(vec![ReassignablePartition::default().with_replicas(replicas)]);
    let reply = cluster.any().call(0, &AlterPartitionReassignmentsRequest::default().with_topics(vec![topic]));
    outcome(reply.error_code)?;
    outcome(reply.responses[0].partitions[0].error_code)
}

/// The replicas being added and removed, of each partition that moves.
fn moving(cluster: &Cluster) -> Vec<(Vec<i32>, Vec<i32>)> {
    let reply = cluster.any().call(0, &ListPartitionReassignmentsRequest::default().with_topics(None));
    let ids = |ids: &[BrokerId]| ids.iter().map(|id| id.0).collect();
    let partitions = reply.topics.iter().flat_map(|topic| &topic.partitions);
    partitions.map(|it| (ids(&it.adding_replicas), ids(&it.removing_replicas))).collect()
}

fn set_rate(cluster: &Cluster, broker: i32, side: &str, bytes_per_second: u64) {
    const BROKER: i8 = 4;
    let config = AlterableConfig::default()
        .with_name(text(&format!("{side}.replication.throttled.rate")))
        .with_value(Some(text(&bytes_per_second.to_string())));
    let resource =
        AlterConfigsResource::default().with_resource_type(BROKER).with_resource_name(text(&broker.to_string()));
    let request = IncrementalAlterConfigsRequest::default().with_resources(vec![resource.with_configs(vec![config])]);
    assert_eq!(outcome(cluster.client(broker).call(1, &request).responses[0].error_code), Ok(()));
}

#[test]
fn replicas_move_and_change_in_number_under_load() {
    let cluster = Cluster::start(&[]);
    cluster.create_topic("t", &[&[1]], &[]);
    let load = Load::start(&cluster, "t", 1);
    assert_eq!(reassign(&cluster, "t", Some(&[1, 9])), Err(InvalidReplicaAssignment));
    assert_eq!(reassign(&cluster, "t", None), Err(NoReassignmentInProgress));
    // Broker 1 comes back to a partition that it has dropped.
    for target in [&[1, 2, 3][..], &[3, 2], &[1], &[2]] {
        assert_eq!(reassign(&cluster, "t", Some(target)), Ok(()));
        cluster.await_state("t", 0, |state| state.replicas == target && target.contains(&state.leader));
        cluster.await_in_sync("t", 0);
        assert_eq!(moving(&cluster), []);
        load.await_progress();
    }
    load.finish(&cluster);
    assert_eq!(outcome(cluster.client(3).fetch("t", 0, 0).error_code), Err(NotLeaderOrFollower));
}

#[test]
fn a_throttle_slows_a_move_which_can_be_cancelled_or_sped_up() {
    const RATE: u64 = 2_000_000;
    let cluster = Cluster::start(&[]);
    let throttled = ["leader", "follower"].map(|side| format!("{side}.replication.throttled.replicas"));
    cluster.create_topic("t", &[&[1]], &[(&throttled[0], "*"), (&throttled[1], "*")]);
    let (router, values) = (cluster.router(), Vec::from_iter((0..80).map(|seed| noise(seed, 100_000))));
    values.iter().for_each(|value| _ = router.produce("t", 0, Batch::of([value]).encode()));

    // Four seconds' worth, of which a burst may skip some.
    for (side, limited, target) in [("leader", 1, 2), ("follower", 3, 3)] {
        set_rate(&cluster, limited, side, RATE);
        let began = Instant::now();
        assert_eq!(reassign(&cluster, "t", Some(&[target])), Ok(()));
        cluster.await_state("t", 0, |state| state.replicas == [target]);
        assert!(began.elapsed() > Duration::from_secs(2), "the {side}'s throttle let it move in {:?}", began.elapsed());
    }

    set_rate(&cluster, 3, "leader", 1000);
    for cancels in [true, false] {
        assert_eq!(reassign(&cluster, "t", Some(&[1])), Ok(()));
        cluster.await_state("t", 0, |state| state.replicas.len() == 2);
        assert_eq!(moving(&cluster), [(vec![1], vec![3])]);
        if cancels {
            assert_eq!(reassign(&cluster, "t", None), Ok(()));
            cluster.await_state("t", 0, |state| state.replicas == [3]);
        }
    }
    set_rate(&cluster, 3, "leader", 1000 * RATE);
    cluster.await_state("t", 0, |state| state.replicas == [1]);
    assert!(router.values("t", 0) == values);
}

#[test]
fn a_consumer_goes_on_where_a_replica_has_left_and_come_back() {
    let cluster = Cluster::start(&["shards=1"]);
    cluster.create_topic("t", &[&[1]], &[]);
    let mut consumer = cluster.client(1);
    consumer.produce("t", 0, Batch::of(["a", "b"]).encode()).unwrap();
    assert_eq!(consumer.fetch("t", 0, 0).error_code, 0);
    for id in [2, 1] {
        reassign(&cluster, "t", Some(&[id])).unwrap();
        cluster.await_state("t", 0, |state| state.replicas == [id]);
    }
    cluster.router().produce("t", 0, Batch::of(["c"]).encode());
    let fetched = consumer.fetch("t", 0, 2);
    assert_eq!((fetched.error_code, fetched.high_watermark), (0, 3));
}
