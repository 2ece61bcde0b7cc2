//! Clusters of the real binary. The simulator and `scripts/chaos` look for rare faults; these show each feature whole.

mod admin;
mod failover;
mod groups;
mod local;
mod operations;
mod reading;
mod reassignment;

use crate::harness::{Cluster, outcome, topic_name, wait_until};
use kafka_protocol::{
    ResponseError,
    messages::{ElectLeadersRequest, elect_leaders_request::TopicPartitions},
};

/// Three partitions, each led by another broker.
const SPREAD: &[&[i32]] = &[&[1, 2, 3], &[2, 3, 1], &[3, 1, 2]];

const PREFERRED: i8 = 0;
const UNCLEAN: i8 = 1;

fn elect(cluster: &Cluster, kind: i8, topic: &str, index: i32) -> Result<(), ResponseError> {
    let wanted = TopicPartitions::default().with_topic(topic_name(topic)).with_partitions(vec![index]);
    let request = ElectLeadersRequest::default().with_election_type(kind).with_topic_partitions(Some(vec![wanted]));
    let reply = cluster.any().call(2, &request);
    outcome(reply.error_code)?;
    outcome(reply.replica_election_results[0].partition_result[0].error_code)
}

/// Waits until all replicas are in sync, and gives the partition back to the first.
#[track_caller]
fn restore_leader(cluster: &Cluster, topic: &str, index: i32) {
    cluster.await_in_sync(topic, index);
    wait_until("the election", || elect(cluster, PREFERRED, topic, index) == Err(ResponseError::ElectionNotNeeded));
    cluster.await_state(topic, index, |state| state.leader == state.replicas[0]);
}
