//! ListPartitionReassignments, version 0.
//!
//! Unlike Kafka, it answers from this broker's image when no controller can be reached. Kafka's topics tool calls it to
//! describe a topic, which is most wanted just then.

use super::controller::{PATIENCE, ask};
use super::wire::{by_topic, topic_name, write_brokers};
use crate::api::Context;
use crate::controller::CatchUp;
use crate::runtime;
use kafka_protocol::messages::list_partition_reassignments_response::{
    OngoingPartitionReassignment, OngoingTopicReassignment,
};
use kafka_protocol::messages::{ListPartitionReassignmentsRequest, ListPartitionReassignmentsResponse};
use std::collections::BTreeSet;

pub(super) async fn handle(
    context: &Context,
    request: ListPartitionReassignmentsRequest,
) -> ListPartitionReassignmentsResponse {
    runtime::timeout(PATIENCE, ask(context, CatchUp)).await;
    let image = context.image();
    let wanted: Option<BTreeSet<_>> = request.topics.as_ref().map(|topics| {
        let keys = topics.iter().flat_map(|topic| topic.partition_indexes.iter().map(|&at| (topic.name.as_str(), at)));
        keys.collect()
    });
    let partitions = image.reassigning().filter_map(|key| {
        let (name, partition) = (&*image.topic(&key.topic)?.name, image.partition(key)?);
        let ongoing = OngoingPartitionReassignment::default()
            .with_partition_index(key.index)
            .with_replicas(write_brokers(&partition.replicas))
            .with_adding_replicas(write_brokers(&partition.adding))
            .with_removing_replicas(write_brokers(&partition.removing));
        wanted.as_ref().is_none_or(|wanted| wanted.contains(&(name, key.index))).then_some((name, ongoing))
    });
    let topics = by_topic(partitions).map(|(name, partitions)| {
        OngoingTopicReassignment::default().with_name(topic_name(name)).with_partitions(partitions)
    });
    ListPartitionReassignmentsResponse::default().with_error_message(None).with_topics(topics.collect())
}
