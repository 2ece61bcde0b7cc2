//! CreatePartitions, versions 0 to 3. Unlike Kafka, it refuses to grow an internal topic.

use super::controller::{ask, change_each};
use super::mutations::Allowance;
use super::wire::read_brokers;
use crate::api::Context;
use crate::controller::{GrowTopics, Growth};
use crate::metadata::QuotaKey;
use kafka_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use kafka_protocol::messages::{CreatePartitionsRequest, CreatePartitionsResponse};
use std::collections::BTreeMap;

const QUOTA_ERROR_SINCE: i16 = 3;

pub(super) async fn handle(context: &Context, request: CreatePartitionsRequest) -> CreatePartitionsResponse {
    let validate_only = request.validate_only;
    let mut allowance = Allowance::new(context, context.version >= QUOTA_ERROR_SINCE && !validate_only);
    let mut added = BTreeMap::new();
    let growths = request.topics.iter().map(|topic| {
        let lists = topic.assignments.as_ref();
        let assignment = lists.map(|lists| lists.iter().map(|list| read_brokers(&list.broker_ids)).collect());
        let growth = Growth { name: topic.name.to_string(), partitions: topic.count, assignment };
        let partitions = *added.entry(&topic.name).or_insert(added_by(context, &growth));
        (&topic.name, allowance.spend(partitions).map(|()| growth))
    });
    let outcomes = change_each(growths, |growths| ask(context, GrowTopics { growths, validate_only })).await;
    if !validate_only {
        let grown = outcomes.iter().filter(|(_, outcome)| outcome.is_ok());
        context.throttle.charge(QuotaKey::Mutations, grown.map(|(name, _)| added[name]).sum());
    }
    let results = outcomes.into_iter().map(|(name, outcome)| {
        let result = CreatePartitionsTopicResult::default().with_name(name.clone());
        match outcome {
            Ok(()) => result,
            Err(failure) => result.with_error_code(failure.code()).with_error_message(failure.message()),
        }
    });
    CreatePartitionsResponse::default().with_results(results.collect())
}

fn added_by(context: &Context, growth: &Growth) -> u64 {
    let asked = usize::try_from(growth.partitions).unwrap_or(0);
    context.image().topic_named(&growth.name).map_or(0, |topic| asked.saturating_sub(topic.partitions.len()) as u64)
}
