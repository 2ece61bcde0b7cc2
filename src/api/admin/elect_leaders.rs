//! ElectLeaders, versions 0 to 2.
//!
//! Unlike Kafka's, an unclean election compares the replicas' logs first. It goes on even if the request times out.

use super::controller::{ask, image_where, request_timeout};
use super::error::{self, Failure};
use super::wire::topic_name;
use crate::api::Context;
use crate::controller::{ElectLeaders, Elected, ElectionKind, TopicOutcomes};
use crate::metadata::Image;
use kafka_protocol::messages::elect_leaders_response::{PartitionResult, ReplicaElectionResult};
use kafka_protocol::messages::{ElectLeadersRequest, ElectLeadersResponse};

pub(super) async fn handle(context: &Context, request: ElectLeadersRequest) -> ElectLeadersResponse {
    let response = ElectLeadersResponse::default();
    match elect(context, &request).await {
        Ok(results) => response.with_replica_election_results(results),
        Err(failure) => {
            let results = request.topic_partitions.into_iter().flatten().map(|topic| {
                let partitions = topic.partitions.iter().map(|&index| result(index, Some(&failure)));
                ReplicaElectionResult::default().with_topic(topic.topic).with_partition_result(partitions.collect())
            });
            let code = if context.version >= 1 { failure.code() } else { 0 };
            response.with_error_code(code).with_replica_election_results(results.collect())
        }
    }
}

async fn elect(context: &Context, request: &ElectLeadersRequest) -> Result<Vec<ReplicaElectionResult>, Failure> {
    let kind = match request.election_type {
        0 => ElectionKind::Preferred,
        1 => ElectionKind::Unclean,
        _ => return Err(Failure::Malformed("An election is either preferred or unclean.")),
    };
    let partitions = (request.topic_partitions.as_ref())
        .map(|topics| topics.iter().map(|topic| (topic.topic.to_string(), topic.partitions.clone())).collect());
    let topics = ask(context, ElectLeaders { kind, partitions }).await?;

    let is_pending = |image: &Image, Elected(key)| {
        kind == ElectionKind::Unclean && image.partition(key).is_some_and(|partition| partition.unclean_asked)
    };
    let started = topics.iter().flat_map(|topic| &topic.partitions).filter_map(|(_, outcome)| outcome.clone().ok());
    let mut pending: Vec<_> = started.collect();
    let all_decided = |image: &Image| {
        pending.retain(|&election| is_pending(image, election));
        pending.is_empty()
    };
    let image = image_where(context, request_timeout(request.timeout_ms), all_decided).await;

    let results = topics.into_iter().map(|TopicOutcomes { topic, partitions }| {
        let partitions = partitions.into_iter().map(|(index, outcome)| match outcome {
            Ok(election) => result(index, is_pending(&image, election).then_some(&Failure::ElectionPending)),
            Err(refusal) => result(index, Some(&refusal.into())),
        });
        ReplicaElectionResult::default().with_topic(topic_name(&topic)).with_partition_result(partitions.collect())
    });
    Ok(results.collect())
}

fn result(index: i32, failure: Option<&Failure>) -> PartitionResult {
    let (code, message) = error::to_wire(failure);
    PartitionResult::default().with_partition_id(index).with_error_code(code).with_error_message(message)
}
