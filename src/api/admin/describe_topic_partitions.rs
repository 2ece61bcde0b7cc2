//! DescribeTopicPartitions, version 0: topics in the order of their names, a page of partitions at a time (KIP-966).

use super::reach::Reach;
use super::wire::{self, TOPIC_OPERATIONS, topic_name, write_brokers};
use crate::api::Context;
use crate::metadata::{Image, Topic, is_internal};
use crate::types::BrokerId;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_topic_partitions_response::{
    Cursor, DescribeTopicPartitionsResponsePartition as PartitionReply,
    DescribeTopicPartitionsResponseTopic as TopicReply,
};
use kafka_protocol::messages::{DescribeTopicPartitionsRequest, DescribeTopicPartitionsResponse};
use std::collections::BTreeSet;
use std::ops::Range;

/// Kafka's default for `max.request.partition.size.limit`.
const PAGE_PARTITIONS_MAX: i32 = 2000;

pub(super) async fn handle(
    context: &Context,
    request: DescribeTopicPartitionsRequest,
) -> DescribeTopicPartitionsResponse {
    let image = context.image();
    let listed: BTreeSet<_> = request.topics.iter().map(|topic| topic.name.as_str()).collect();
    let cursor = request.cursor.as_ref().map(|cursor| (cursor.topic_name.as_str(), cursor.partition_index));
    if cursor.is_some_and(|(name, index)| index < 0 || !(listed.is_empty() || listed.contains(name))) {
        let topics = listed.iter().map(|name| named(name).with_error_code(ResponseError::InvalidRequest.code()));
        return DescribeTopicPartitionsResponse::default().with_topics(topics.collect());
    }
    let (first, index) = cursor.unwrap_or_default();
    let (start, room) = ((first, index as usize), request.response_partition_limit.clamp(1, PAGE_PARTITIONS_MAX));
    if listed.is_empty() {
        page(context, &image, image.topics_from(first).map(|topic| &*topic.name), start, room as usize)
    } else {
        page(context, &image, listed.range(first..).copied(), start, room as usize)
    }
}

fn page<'a>(
    context: &Context,
    image: &Image,
    names: impl Iterator<Item = &'a str>,
    (first_name, first_index): (&str, usize),
    mut room: usize,
) -> DescribeTopicPartitionsResponse {
    let mut response = DescribeTopicPartitionsResponse::default();
    for name in names {
        let Some(topic) = image.topic_named(name) else {
            response.topics.push(named(name).with_error_code(wire::missing_topic_code(name)));
            continue;
        };
        let count = topic.partitions.len();
        let start = if name == first_name { first_index.min(count) } else { 0 };
        let end = count.min(start + room);
        if room > 0 {
            response.topics.push(describe(&Reach::new(context, image), topic, start..end));
        }
        if end < count {
            let next = Cursor::default().with_topic_name(topic_name(name)).with_partition_index(end as i32);
            return response.with_next_cursor(Some(next));
        }
        room -= end - start;
    }
    response
}

fn named(name: &str) -> TopicReply {
    TopicReply::default()
        .with_name(Some(topic_name(name)))
        .with_is_internal(is_internal(name))
        .with_topic_authorized_operations(TOPIC_OPERATIONS)
}

fn describe(reach: &Reach, topic: &Topic, indexes: Range<usize>) -> TopicReply {
    let partitions = indexes.map(|index| {
        let partition = &topic.partitions[index];
        let leader = reach.leader(partition);
        PartitionReply::default()
            .with_error_code(leader.err().map_or(0, |error| error.code()))
            .with_partition_index(index as i32)
            .with_leader_id(BrokerId::to_wire(leader.ok()).into())
            .with_leader_epoch(partition.leader_epoch.0)
            .with_replica_nodes(write_brokers(&partition.replicas))
            .with_isr_nodes(write_brokers(&partition.in_sync))
            .with_eligible_leader_replicas(Some(write_brokers(&partition.eligible)))
            .with_last_known_elr(Some(write_brokers(&partition.last_known_eligible)))
            .with_offline_replicas(reach.offline_replicas(partition))
    });
    named(&topic.name).with_topic_id(topic.id.into()).with_partitions(partitions.collect())
}
