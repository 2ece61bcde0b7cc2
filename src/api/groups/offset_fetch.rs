//! OffsetFetch 1-10. Version 8 asks for many groups, and version 10 names topics by id.
//!
//! A group or an offset that is asked for twice is answered once. Without transactions every offset is stable, so
//! `require_stable` changes nothing.

use super::{route, wire};
use crate::{
    api::Context,
    group::{Committed, Groups, Name},
    metadata::Image,
    types::{LeaderEpoch, TopicId},
};
use kafka_protocol::{
    ResponseError,
    messages::{
        OffsetFetchRequest, OffsetFetchResponse,
        offset_fetch_request::{OffsetFetchRequestGroup, OffsetFetchRequestTopics},
        offset_fetch_response::{
            OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions,
            OffsetFetchResponseTopic, OffsetFetchResponseTopics,
        },
    },
};
use std::{collections::BTreeSet, sync::Arc};

/// What is asked of one group. No topics means all.
struct Question {
    topics: Option<Vec<OffsetFetchRequestTopics>>,
    by_id: bool,
    image: Arc<Image>,
}

pub(super) async fn handle(context: &Context, request: OffsetFetchRequest) -> OffsetFetchResponse {
    if context.version >= 8 {
        return OffsetFetchResponse::default().with_groups(fetch(context, request.groups).await);
    }
    let topics = request.topics.map(|topics| {
        let topics = topics.into_iter();
        Vec::from_iter(topics.map(|it| {
            OffsetFetchRequestTopics::default().with_name(it.name).with_partition_indexes(it.partition_indexes)
        }))
    });
    let asked = OffsetFetchRequestGroup::default().with_group_id(request.group_id).with_topics(topics.clone());
    let mut group = fetch(context, vec![asked]).await.remove(0);
    // Version 1 has no code for the group as a whole.
    if context.version < 2 && group.error_code != 0 {
        group.topics = topics.into_iter().flatten().map(|topic| refuse_topic(topic, group.error_code)).collect();
    }
    OffsetFetchResponse::default()
        .with_error_code(group.error_code)
        .with_topics(group.topics.into_iter().map(before_version_8).collect())
}

async fn fetch(context: &Context, asked: Vec<OffsetFetchRequestGroup>) -> Vec<OffsetFetchResponseGroup> {
    let mut asked = wire::once(asked, |group| &group.group_id);
    let questions = asked.iter_mut().map(|group| {
        let question = Question { topics: group.topics.take(), by_id: context.version >= 10, image: context.image() };
        (wire::name(&group.group_id), question)
    });
    let answers = route::ask_each(context, questions, |groups, id, question, _| Ok(answer(groups, id, question))).await;
    let replies = asked.into_iter().zip(answers).map(|(group, answer)| {
        let reply = OffsetFetchResponseGroup::default().with_group_id(group.group_id);
        match answer {
            Ok(topics) => reply.with_topics(topics),
            Err(refusal) => reply.with_error_code(refusal.code()),
        }
    });
    replies.collect()
}

fn answer(groups: &Groups, id: &str, Question { topics, by_id, image }: Question) -> Vec<OffsetFetchResponseTopics> {
    let Some(topics) = topics else { return all_offsets(groups, id, &image) };
    let mut seen = BTreeSet::new();
    let replies = topics.into_iter().map(|asked| {
        let topic_id = by_id.then(|| TopicId::from(asked.topic_id));
        let name = match topic_id.map(|id| image.topic(&id)) {
            None => wire::name(&asked.name),
            Some(Some(topic)) => topic.name.clone(),
            Some(None) => return refuse_topic(asked, ResponseError::UnknownTopicId.code()),
        };
        let of_this_topic =
            |committed: &&Committed| committed.topic_id.zip(topic_id).is_none_or(|(ours, asked)| ours == asked);
        let partitions = asked.partition_indexes.iter().filter_map(|&index| {
            match groups.offset(id, &name, index).filter(of_this_topic) {
                Some(_) if !seen.insert((name.clone(), index)) => None,
                committed => Some(partition(index, committed)),
            }
        });
        let reply = OffsetFetchResponseTopics::default().with_partitions(partitions.collect());
        reply.with_name(asked.name).with_topic_id(asked.topic_id)
    });
    replies.collect()
}

fn all_offsets(groups: &Groups, id: &str, image: &Image) -> Vec<OffsetFetchResponseTopics> {
    let offsets = Vec::from_iter(groups.offsets(id));
    let topics = offsets.chunk_by(|a, b| a.0 == b.0).map(|offsets| {
        let (name, _, first): (&Name, _, _) = offsets[0];
        let topic_id = first.topic_id.or_else(|| Some(image.topic_named(name)?.id));
        OffsetFetchResponseTopics::default()
            .with_name(wire::text(name).into())
            .with_topic_id(topic_id.map(Into::into).unwrap_or_default())
            .with_partitions(offsets.iter().map(|&(_, index, committed)| partition(index, Some(committed))).collect())
    });
    topics.collect()
}

/// With nothing committed the metadata is empty, never null, which some clients cannot read.
fn partition(index: i32, committed: Option<&Committed>) -> OffsetFetchResponsePartitions {
    OffsetFetchResponsePartitions::default()
        .with_partition_index(index)
        .with_committed_offset(committed.map_or(-1, |it| it.offset.0))
        .with_committed_leader_epoch(LeaderEpoch::to_wire(committed.and_then(|it| it.leader_epoch)))
        .with_metadata(Some(committed.map(|it| wire::text(&it.metadata)).unwrap_or_default()))
}

fn refuse_topic(asked: OffsetFetchRequestTopics, code: i16) -> OffsetFetchResponseTopics {
    let partitions = asked.partition_indexes.into_iter().map(|index| partition(index, None).with_error_code(code));
    OffsetFetchResponseTopics::default()
        .with_name(asked.name)
        .with_topic_id(asked.topic_id)
        .with_partitions(partitions.collect())
}

fn before_version_8(topic: OffsetFetchResponseTopics) -> OffsetFetchResponseTopic {
    let partitions = topic.partitions.into_iter().map(|partition| {
        OffsetFetchResponsePartition::default()
            .with_partition_index(partition.partition_index)
            .with_committed_offset(partition.committed_offset)
            .with_committed_leader_epoch(partition.committed_leader_epoch)
            .with_metadata(partition.metadata)
            .with_error_code(partition.error_code)
    });
    OffsetFetchResponseTopic::default().with_name(topic.name).with_partitions(partitions.collect())
}
