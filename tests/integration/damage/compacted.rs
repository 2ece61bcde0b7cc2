//! A lost batch in a topic that otherwise refuses DeleteRecords.

use super::*;
use crate::{
    groups::{commit, commit_at, commit_request, offsets},
    harness::{text, topic_name},
};
use kafka_protocol::{
    ResponseError::{InvalidTopicException, PolicyViolation},
    messages::{
        DeleteRecordsRequest, FindCoordinatorRequest,
        delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic},
    },
};

const OFFSETS: &str = "__consumer_offsets";
const MARKER: &str = "to be damaged";

fn delete_before(client: &mut Client, topic: &str, offset: i64) -> Result<(), ResponseError> {
    let partition = DeleteRecordsPartition::default().with_offset(offset);
    let topic = DeleteRecordsTopic::default().with_name(topic_name(topic)).with_partitions(vec![partition]);
    let reply = client.call(2, &DeleteRecordsRequest::default().with_topics(vec![topic]).with_timeout_ms(30_000));
    outcome(reply.topics[0].partitions[0].error_code)
}

/// Damages offset 1 of `topic`, which has the marker, and follows the log's advice.
fn lose_and_delete(broker: &mut Broker, topic: &str, refusal: ResponseError) -> Client {
    assert_eq!(delete_before(&mut broker.client(), topic, 2), Err(refusal));
    broker.stop();
    flip(broker, |bytes| places(bytes, MARKER.as_bytes()).next());
    broker.launch();
    await_line(broker, "Move consumers on to offset 2, or delete the records before it");
    let mut client = broker.client();
    assert_eq!([-1, 0, 1, 3].map(|offset| delete_before(&mut client, topic, offset)), [Err(refusal); 4]);
    assert_eq!(delete_before(&mut client, topic, 2), Ok(()));
    client
}

#[test]
fn a_compacted_topic_can_be_deleted_up_to_the_end_of_a_lost_batch() {
    let mut broker = Broker::start(&["shards=1"]);
    let mut client = broker.client();
    client.create_topic("t", 1, &[("cleanup.policy", "compact")]);
    for value in ["first", MARKER, "last"] {
        let mut batch = Batch::of([value]);
        batch.records[0].key = Some("key".into());
        client.produce("t", 0, batch.encode()).unwrap();
    }
    let records = lose_and_delete(&mut broker, "t", PolicyViolation).records("t", 0, 2);
    assert_eq!(records[0].value, Some("last".into()));
    stop_and_verify(&mut broker);
}

#[test]
fn groups_come_back_once_a_lost_commit_is_deleted() {
    let mut broker = Broker::start(&["shards=1", "offsets.topic.num.partitions=1"]);
    let mut client = broker.client();
    client.create_topic("t", 3, &[]);
    let find = FindCoordinatorRequest::default().with_key(text("g"));
    wait_until("a coordinator", || client.call(3, &find).error_code == 0);
    wait_until("the load", || commit(&mut client, "g", "t", 0, 10).is_ok());
    assert_eq!(commit_at(&mut client, 9, &commit_request("g", "t", 1, 11, MARKER)), Ok(()));
    assert_eq!(commit(&mut client, "g", "t", 2, 12), Ok(()));

    let mut client = lose_and_delete(&mut broker, OFFSETS, InvalidTopicException);
    wait_until("the load", || commit(&mut client, "g", "t", 1, 21).is_ok());
    assert_eq!(offsets(&mut client, "g"), ["t-1=21", "t-2=12"]);
}
