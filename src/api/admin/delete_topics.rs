//! DeleteTopics, versions 1 to 6. Unlike Kafka, it refuses to delete an internal topic.

use super::controller::{ask, change_each};
use super::error::Failure;
use super::mutations::{Allowance, partitions_of};
use super::wire::topic_name;
use crate::api::Context;
use crate::controller::{DeleteTopics, TopicRef};
use crate::metadata::QuotaKey;
use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;
use kafka_protocol::messages::{DeleteTopicsRequest, DeleteTopicsResponse, TopicName};
use uuid::Uuid;

const QUOTA_ERROR_SINCE: i16 = 5;

pub(super) async fn handle(context: &Context, request: DeleteTopicsRequest) -> DeleteTopicsResponse {
    let named = request.topic_names.iter().map(|name| (Some(name), Uuid::nil()));
    let listed = named.chain(request.topics.iter().map(|topic| (topic.name.as_ref(), topic.topic_id)));
    let mut allowance = Allowance::new(context, context.version >= QUOTA_ERROR_SINCE);
    let mut admit = |topic| allowance.spend(partitions(context, &topic)).map(|()| topic);
    let topics = listed.map(|(name, id)| ((name, id), read(context, name, id).and_then(&mut admit)));
    let outcomes = change_each(topics, |topics| ask(context, DeleteTopics(topics))).await;
    context.throttle.charge(QuotaKey::Mutations, partitions_of(&outcomes));
    let results = outcomes.into_iter().map(|((name, id), outcome)| match outcome {
        Ok(topic) => {
            DeletableTopicResult::default().with_name(Some(topic_name(&topic.name))).with_topic_id(topic.id.into())
        }
        Err(failure) => DeletableTopicResult::default()
            .with_name(name.cloned())
            .with_topic_id(id)
            .with_error_code(failure.code())
            .with_error_message(failure.message()),
    });
    DeleteTopicsResponse::default().with_responses(results.collect())
}

fn partitions(context: &Context, topic: &TopicRef) -> u64 {
    let image = context.image();
    let found = match topic {
        TopicRef::Name(name) => image.topic_named(name),
        TopicRef::Id(id) => image.topic(id),
    };
    found.map_or(0, |topic| topic.partitions.len() as u64)
}

fn read(context: &Context, name: Option<&TopicName>, id: Uuid) -> Result<TopicRef, Failure> {
    match (context.settings().delete_topic_enable, name, id.is_nil()) {
        (false, ..) if context.version < 3 => Err(Failure::Malformed("Topic deletion is turned off.")),
        (false, ..) => Err(Failure::DeletionDisabled),
        (true, Some(name), true) => Ok(TopicRef::Name(name.to_string())),
        (true, None, false) => Ok(TopicRef::Id(id.into())),
        (true, ..) => Err(Failure::Malformed("Give either the topic's name or its id.")),
    }
}
