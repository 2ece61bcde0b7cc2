//! `controller_mutation_rate`.

use super::set;
use crate::harness::{Broker, Client, outcome, text, topic_name};
use kafka_protocol::{
    ResponseError::{self, *},
    messages::{
        CreatePartitionsRequest, CreateTopicsRequest, DeleteTopicsRequest, FindCoordinatorRequest, MetadataRequest,
        create_partitions_request::CreatePartitionsTopic, create_topics_request::CreatableTopic,
        metadata_request::MetadataRequestTopic,
    },
};

/// Each client id may save up 1.1 partitions, and takes 1,000 seconds to pay for one.
fn start() -> Broker {
    let broker = Broker::start(&["controller.quota.window.size.seconds=100"]);
    broker.client().create_topic("old", 4, &[]);
    set(&mut broker.client(), "client-id", "controller_mutation_rate", 0.001);
    broker
}

fn creation(topics: &[(&str, i32)]) -> CreateTopicsRequest {
    let topic = |&(name, partitions): &(&str, i32)| {
        CreatableTopic::default().with_name(topic_name(name)).with_num_partitions(partitions).with_replication_factor(1)
    };
    CreateTopicsRequest::default().with_topics(topics.iter().map(topic).collect())
}

/// Gives the outcomes, and the delay in the time of whole partitions.
fn create(mut client: Client, version: i16, request: &CreateTopicsRequest) -> (Vec<Result<(), ResponseError>>, i32) {
    let reply = client.call(version, request);
    (reply.topics.iter().map(|topic| outcome(topic.error_code)).collect(), owed(reply.throttle_time_ms))
}

fn owed(delay_ms: i32) -> i32 {
    (delay_ms + 500_000) / 1_000_000
}

#[test]
fn topics_are_made_until_the_client_is_in_debt_and_old_versions_are_only_delayed() {
    let broker = start();
    let request = creation(&[("old", 9), ("a", 1), ("b", 3), ("c", 1)]);
    let (exists, over) = (Err(TopicAlreadyExists), Err(ThrottlingQuotaExceeded));
    let trial = request.clone().with_validate_only(true);
    assert_eq!(create(broker.client(), 7, &trial), (vec![exists, Ok(()), Ok(()), Ok(())], 0));
    assert_eq!(create(broker.client(), 6, &request), (vec![exists, Ok(()), Ok(()), over], 3));
    assert_eq!(create(broker.client(), 7, &request), (vec![exists, exists, exists, over], 3));
    assert_eq!(create(broker.client(), 5, &request), (vec![exists, exists, exists, Ok(())], 4));
    assert_eq!(
        create(broker.client().named("other"), 7, &creation(&[("bad name", 9)])),
        (vec![Err(InvalidTopicException)], 0)
    );
}

#[test]
fn added_and_deleted_partitions_count_too() {
    let broker = start();
    let grow = |version, count| {
        let topic =
            CreatePartitionsTopic::default().with_name(topic_name("old")).with_count(count).with_assignments(None);
        let reply = broker.client().call(version, &CreatePartitionsRequest::default().with_topics(vec![topic]));
        (outcome(reply.results[0].error_code), owed(reply.throttle_time_ms))
    };
    assert_eq!([grow(3, 7), grow(3, 8), grow(2, 8)], [(Ok(()), 2), (Err(ThrottlingQuotaExceeded), 2), (Ok(()), 3)]);
    let delete = |version| {
        let reply =
            broker.client().call(version, &DeleteTopicsRequest::default().with_topic_names(vec![topic_name("old")]));
        (outcome(reply.responses[0].error_code), owed(reply.throttle_time_ms))
    };
    assert_eq!([delete(5), delete(4)], [(Err(ThrottlingQuotaExceeded), 3), (Ok(()), 11)]);
}

#[test]
fn automatic_creation_is_limited_without_holding_the_connection_or_the_groups() {
    let broker = start();
    let mut client = broker.client();
    let mut ask = |name| {
        let topic = MetadataRequestTopic::default().with_name(Some(topic_name(name)));
        let reply = client.call(12, &MetadataRequest::default().with_topics(Some(vec![topic])));
        assert_eq!(reply.throttle_time_ms, 0);
        outcome(reply.topics[0].error_code)
    };
    let outcomes = ["a", "b", "c", "a", "b", "c"].map(&mut ask);
    assert_eq!(outcomes[3..], [Ok(()), Ok(()), Err(LeaderNotAvailable)]);
    assert_eq!(client.call(3, &FindCoordinatorRequest::default().with_key(text("group"))).error_code, 0);
}
