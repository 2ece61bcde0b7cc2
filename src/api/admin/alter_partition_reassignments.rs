//! AlterPartitionReassignments, versions 0 and 1.
//!
//! Unlike Kafka, it refuses a cancellation that would leave committed records on fewer in-sync replicas than the
//! minimum, and a partition that the request names twice.

use super::controller::{ask, change_each};
use super::error;
use super::wire::{by_topic, read_brokers};
use crate::api::Context;
use crate::controller::{Move, Reassign};
use kafka_protocol::messages::alter_partition_reassignments_response::{
    ReassignablePartitionResponse, ReassignableTopicResponse,
};
use kafka_protocol::messages::{AlterPartitionReassignmentsRequest, AlterPartitionReassignmentsResponse};

pub(super) async fn handle(
    context: &Context,
    request: AlterPartitionReassignmentsRequest,
) -> AlterPartitionReassignmentsResponse {
    let may_change_factor = request.allow_replication_factor_change;
    let moves = request.topics.iter().flat_map(|topic| {
        topic.partitions.iter().map(|partition| {
            let (index, target) = (partition.partition_index, partition.replicas.as_deref().map(read_brokers));
            ((&topic.name, index), Ok(Move { topic: topic.name.to_string(), index, target }))
        })
    });
    let outcomes = change_each(moves, |moves| ask(context, Reassign { moves, may_change_factor })).await;
    let partitions = outcomes.into_iter().map(|((name, index), outcome)| {
        let (code, message) = error::to_wire(outcome.as_ref().err());
        let partition = ReassignablePartitionResponse::default().with_partition_index(index);
        (name, partition.with_error_code(code).with_error_message(message))
    });
    let topics = by_topic(partitions).map(|(name, partitions)| {
        ReassignableTopicResponse::default().with_name(name.clone()).with_partitions(partitions)
    });
    AlterPartitionReassignmentsResponse::default()
        .with_allow_replication_factor_change(may_change_factor)
        .with_error_message(None)
        .with_responses(topics.collect())
}
