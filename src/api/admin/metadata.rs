//! Metadata, versions 0 to 13.
//!
//! As in Kafka, the request that makes a topic be created is told that the topic is unknown. Unlike Kafka, that answer
//! waits for the creation, so the first retry succeeds, and a creation that is refused gives the reason's code.
//! Version 0 lists the replicas that are offline, as the later ones do.

use super::auto_create;
use super::error::Failure;
use super::reach::Reach;
use super::wire::{self, CLUSTER_OPERATIONS, TOPIC_OPERATIONS, operations_if, text, topic_name, write_brokers};
use crate::api::Context;
use crate::controller::check_topic_name;
use crate::metadata::{Image, OFFSETS_TOPIC, Topic, is_internal};
use crate::types::{BrokerId, TopicId};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{MetadataRequest, MetadataResponse};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Wanted<'a> {
    Name(&'a str),
    Id(TopicId),
}

pub(super) async fn handle(context: &Context, request: MetadataRequest) -> MetadataResponse {
    let image = context.image();
    let reach = Reach::new(context, &image);
    let mut topics = match &request.topics {
        Some(topics) if context.version > 0 || !topics.is_empty() => {
            let may_create = request.allow_auto_topic_creation && context.settings().auto_create_topics;
            describe_listed(context, &image, topics, may_create).await
        }
        _ => image.topics().map(|topic| describe(&reach, topic, context.version)).collect(),
    };
    for topic in &mut topics {
        topic.topic_authorized_operations =
            operations_if(request.include_topic_authorized_operations, TOPIC_OPERATIONS);
    }
    let brokers = reach.brokers(false).map(|(broker, endpoint)| {
        MetadataResponseBroker::default()
            .with_node_id(broker.id.0.into())
            .with_host(text(&endpoint.host))
            .with_port(endpoint.port.into())
            .with_rack(broker.rack.as_deref().map(text))
    });
    let operations = operations_if(request.include_cluster_authorized_operations, CLUSTER_OPERATIONS);
    MetadataResponse::default()
        .with_brokers(brokers.collect())
        .with_cluster_id(Some(image.cluster_id.to_string().into()))
        .with_controller_id(reach.controller())
        .with_topics(topics)
        .with_cluster_authorized_operations(operations)
}

async fn describe_listed(
    context: &Context,
    image: &Image,
    listed: &[MetadataRequestTopic],
    may_create: bool,
) -> Vec<MetadataResponseTopic> {
    let mut seen = BTreeSet::new();
    let wanted = listed.iter().map(|topic| match &topic.name {
        // The id has been in the request since version 10, but counts only from 12.
        _ if context.version >= 12 && !topic.topic_id.is_nil() => Wanted::Id(topic.topic_id.into()),
        name => Wanted::Name(name.as_ref().map_or("", |name| name.as_str())),
    });
    let wanted: Vec<_> = wanted.filter(|&topic| seen.insert(topic)).collect();

    let missing = wanted.iter().filter_map(|&topic| match topic {
        Wanted::Name(name) if may_create && image.topic_named(name).is_none() && is_creatable(name) => Some(name),
        Wanted::Name(_) | Wanted::Id(_) => None,
    });
    let refused: BTreeMap<_, _> = auto_create::create(context, missing).await.into_iter().collect();

    let describe = |topic: &Arc<Topic>| describe(&Reach::new(context, image), topic, context.version);
    let answer = |topic| match topic {
        Wanted::Name(name) => image.topic_named(name).map(describe).unwrap_or_else(|| {
            MetadataResponseTopic::default()
                .with_name(Some(topic_name(name)))
                .with_is_internal(is_internal(name))
                .with_error_code(refused.get(name).map_or_else(|| wire::missing_topic_code(name), creation_code))
        }),
        Wanted::Id(id) => image.topic(&id).map(describe).unwrap_or_else(|| {
            MetadataResponseTopic::default()
                .with_name(None)
                .with_topic_id(id.into())
                .with_error_code(ResponseError::UnknownTopicId.code())
        }),
    };
    wanted.into_iter().map(answer).collect()
}

/// The other internal topics belong to coordinators that this broker does not have.
fn is_creatable(name: &str) -> bool {
    check_topic_name(name).is_ok() && (name == OFFSETS_TOPIC || !is_internal(name))
}

/// A creation that may yet succeed gets the code on which clients ask again.
fn creation_code(failure: &Failure) -> i16 {
    if auto_create::is_passing(failure) { ResponseError::LeaderNotAvailable.code() } else { failure.code() }
}

fn describe(reach: &Reach, topic: &Topic, version: i16) -> MetadataResponseTopic {
    let partitions = topic.partitions.iter().enumerate().map(|(index, partition)| {
        // LISTENER_NOT_FOUND came with version 6.
        let leader =
            reach.leader(partition).map_err(|e| if version >= 6 { e } else { ResponseError::LeaderNotAvailable });
        MetadataResponsePartition::default()
            .with_error_code(leader.err().map_or(0, |error| error.code()))
            .with_partition_index(index as i32)
            .with_leader_id(BrokerId::to_wire(leader.ok()).into())
            .with_leader_epoch(partition.leader_epoch.0)
            .with_replica_nodes(write_brokers(&partition.replicas))
            .with_isr_nodes(write_brokers(&partition.in_sync))
            .with_offline_replicas(reach.offline_replicas(partition))
    });
    MetadataResponseTopic::default()
        .with_name(Some(topic_name(&topic.name)))
        .with_topic_id(topic.id.into())
        .with_is_internal(topic.is_internal())
        .with_partitions(partitions.collect())
}
