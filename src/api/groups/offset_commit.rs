//! OffsetCommit 2-10. Version 10 names topics by id. The reply waits for the commit of the records.
//!
//! A partition that is named twice takes the last value, as in Kafka, but is answered once.

use super::{
    error::{self, Refusal},
    route, wire,
};
use crate::{
    api::Context,
    group::{CommitRequest, Generation, GroupError, NewOffset},
    types::{LeaderEpoch, Offset},
};
use kafka_protocol::{
    ResponseError,
    messages::{
        OffsetCommitRequest, OffsetCommitResponse,
        offset_commit_response::{OffsetCommitResponsePartition, OffsetCommitResponseTopic},
    },
};
use std::{collections::BTreeSet, time::Duration};

pub(super) async fn handle(context: &Context, request: OffsetCommitRequest) -> OffsetCommitResponse {
    let (image, by_id) = (context.image(), context.version >= 10);
    let (mut topics, mut offsets, mut seen) = (Vec::new(), Vec::new(), BTreeSet::new());
    // Backwards, so that the last value is the one that is kept.
    for asked in request.topics.into_iter().rev() {
        let topic = if by_id { image.topic(&asked.topic_id.into()) } else { image.topic_named(&asked.name) };
        let unknown = if by_id && topic.is_none() {
            ResponseError::UnknownTopicId
        } else {
            ResponseError::UnknownTopicOrPartition
        };
        let mut partitions = Vec::new();
        for partition in asked.partitions.into_iter().rev() {
            let index = partition.partition_index;
            let reply = OffsetCommitResponsePartition::default().with_partition_index(index);
            match topic.filter(|topic| topic.partition(index).is_some()) {
                None => partitions.push(reply.with_error_code(unknown.code())),
                Some(topic) if seen.insert((topic.id, index)) => {
                    partitions.push(reply);
                    offsets.push(NewOffset {
                        topic: topic.name.clone(),
                        topic_id: topic.id,
                        partition: index,
                        offset: Offset(partition.committed_offset),
                        leader_epoch: LeaderEpoch::from_wire(partition.committed_leader_epoch),
                        metadata: partition.committed_metadata.as_ref().map(wire::name).unwrap_or_default(),
                    });
                }
                Some(_) => {}
            }
        }
        partitions.reverse();
        topics.push(
            OffsetCommitResponseTopic::default()
                .with_name(asked.name)
                .with_topic_id(asked.topic_id)
                .with_partitions(partitions),
        );
    }
    topics.reverse();
    offsets.reverse();

    if !offsets.is_empty() {
        let commit = CommitRequest {
            identity: wire::identity(&request.member_id, &request.group_instance_id),
            generation: Generation(request.generation_id_or_member_epoch),
            retention: request.retention_time_ms.try_into().ok().map(Duration::from_millis),
            offsets,
        };
        let results = route::at_group(context, &request.group_id, async |coordinator, key, id| {
            coordinator.commit(key, id, commit).await
        });
        let accepted = topics.iter_mut().flat_map(|topic| &mut topic.partitions).filter(|it| it.error_code == 0);
        match results.await {
            Ok(results) => {
                accepted.zip(results).for_each(|(partition, result)| partition.error_code = error::code(result))
            }
            Err(Refusal::Group(GroupError::NotFound)) if context.version < 9 => {
                accepted.for_each(|partition| partition.error_code = ResponseError::IllegalGeneration.code());
            }
            Err(refusal) => accepted.for_each(|partition| partition.error_code = refusal.code()),
        }
    }
    OffsetCommitResponse::default().with_topics(topics)
}
