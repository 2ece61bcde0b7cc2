//! CreatePartitions, versions 0 to 3. Unlike Kafka, it refuses to grow an internal topic.

use super::controller::{ask, change_each};
use super::wire::read_brokers;
use crate::api::Context;
use crate::controller::{GrowTopics, Growth};
use kafka_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use kafka_protocol::messages::{CreatePartitionsRequest, CreatePartitionsResponse};

pub(super) async fn handle(context: &Context, request: CreatePartitionsRequest) -> CreatePartitionsResponse {
    let validate_only = request.validate_only;
    let growths = request.topics.iter().map(|topic| {
        let lists = topic.assignments.as_ref();
        let assignment = lists.map(|lists| lists.iter().map(|list| read_brokers(&list.broker_ids)).collect());
        (&topic.name, Ok(Growth { name: topic.name.to_string(), partitions: topic.count, assignment }))
    });
    let outcomes = change_each(growths, |growths| ask(context, GrowTopics { growths, validate_only }));
    let results = outcomes.await.into_iter().map(|(name, outcome)| {
        let result = CreatePartitionsTopicResult::default().with_name(name.clone());
        match outcome {
            Ok(()) => result,
            Err(failure) => result.with_error_code(failure.code()).with_error_message(failure.message()),
        }
    });
    CreatePartitionsResponse::default().with_results(results.collect())
}
