//! CreateTopics, versions 2 to 7. The answer waits for the commit, whatever the request's timeout.
//!
//! Unlike Kafka, a topic that needs brokers which are still starting waits a few seconds for them.

use super::controller::{ask, change_each, image_where, request_timeout};
use super::error::Failure;
use super::mutations::{Allowance, partitions_of};
use super::wire::read_brokers;
use crate::api::{Context, configs::describe_topic};
use crate::cluster::Unavailable;
use crate::config::{Overrides, Settings};
use crate::controller::{CreateTopics, Layout, NewTopic, Outcomes, Refusal, TopicSummary};
use crate::metadata::{OFFSETS_TOPIC, QuotaKey};
use crate::runtime;
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::create_topics_response::{CreatableTopicConfigs, CreatableTopicResult};
use kafka_protocol::messages::{CreateTopicsRequest, CreateTopicsResponse};
use std::time::Duration;

const START_WAIT_MAX: Duration = Duration::from_secs(10);
const QUOTA_ERROR_SINCE: i16 = 6;

pub(super) async fn handle(context: &Context, request: CreateTopicsRequest) -> CreateTopicsResponse {
    let (validate_only, limit) = (request.validate_only, request_timeout(request.timeout_ms).min(START_WAIT_MAX));
    let mut allowance = Allowance::new(context, context.version >= QUOTA_ERROR_SINCE && !validate_only);
    let topics = request
        .topics
        .iter()
        .map(|topic| (&topic.name, read(context.settings(), topic).and_then(|topic| allowance.create(context, topic))));
    let outcomes = change_each(topics, |topics| create(context, CreateTopics { topics, validate_only }, limit));
    let (outcomes, mut results) = (outcomes.await, Vec::new());
    if !validate_only {
        context.throttle.charge(QuotaKey::Mutations, partitions_of(&outcomes));
    }
    for (name, outcome) in outcomes {
        let result = CreatableTopicResult::default().with_name(name.clone());
        results.push(match outcome {
            Ok(topic) => result
                .with_error_message(None)
                .with_topic_id(topic.id.into())
                .with_num_partitions(topic.partitions)
                .with_replication_factor(topic.replication_factor)
                .with_configs((context.version >= 5).then(|| configs(context, &topic))),
            Err(failure) => result.with_error_code(failure.code()).with_error_message(failure.message()),
        });
        runtime::pace().await;
    }
    CreateTopicsResponse::default().with_topics(results)
}

async fn create(
    context: &Context,
    command: CreateTopics,
    limit: Duration,
) -> Result<Outcomes<TopicSummary>, Unavailable> {
    let mut outcomes = ask(context, command.clone()).await?;
    let awaited = |outcome: &Result<_, _>| match outcome {
        Err(Refusal::Starting { asked, .. }) => Some(*asked as usize),
        _ => None,
    };
    if let Some(brokers) = outcomes.iter().filter_map(awaited).max() {
        image_where(context, limit, |image| image.brokers.len() >= brokers).await;
        let early = outcomes.iter_mut().zip(command.topics).filter(|(outcome, _)| awaited(outcome).is_some());
        let (places, topics): (Vec<_>, _) = early.unzip();
        let later = ask(context, CreateTopics { topics, ..command }).await?;
        places.into_iter().zip(later).for_each(|(place, outcome)| *place = outcome);
    }
    Ok(outcomes)
}

fn read(settings: &Settings, topic: &CreatableTopic) -> Result<NewTopic, Failure> {
    let mut config = Overrides::new();
    if topic.name.as_str() == OFFSETS_TOPIC {
        // Under the default policy, retention would delete offsets that are still in use.
        config.insert("cleanup.policy".into(), "compact".into());
    }
    for entry in &topic.configs {
        let null = || Refusal::Config(format!("The value of {} cannot be null.", entry.name));
        config.insert(entry.name.to_string(), entry.value.as_ref().ok_or_else(null)?.to_string());
    }
    let partitions = Some(topic.num_partitions).filter(|&count| count != -1);
    let replication_factor = Some(topic.replication_factor).filter(|&factor| factor != -1);
    let layout = if topic.assignments.is_empty() {
        Layout::Counted {
            partitions: partitions.unwrap_or(settings.default_partitions),
            replication_factor: replication_factor.or(settings.default_replication_factor),
        }
    } else if partitions.is_none() && replication_factor.is_none() {
        let lists = topic.assignments.iter().map(|list| (list.partition_index, read_brokers(&list.broker_ids)));
        Layout::Assigned(lists.collect())
    } else {
        return Err(Failure::Malformed("With an assignment, the partition count and replication factor must be -1."));
    };
    Ok(NewTopic { name: topic.name.to_string(), layout, config })
}

fn configs(context: &Context, topic: &TopicSummary) -> Vec<CreatableTopicConfigs> {
    let described =
        describe_topic(context.settings(), &context.image(), &topic.config, topic.replication_factor as usize);
    let entries = described.into_iter().map(|key| {
        CreatableTopicConfigs::default()
            .with_name(key.name.into())
            .with_value(key.value.map(Into::into))
            .with_read_only(key.read_only)
            .with_config_source(key.source as i8)
            .with_is_sensitive(key.sensitive)
    });
    entries.collect()
}
