//! Produce and idempotence, as clients depend on them.

use crate::harness::{Batch, Broker, Client, Codec, batch, noise, now_ms, outcome, produce_request};
use bytes::Bytes;
use kafka_protocol::{
    ResponseError::*,
    messages::{ProduceRequest, produce_response::PartitionProduceResponse},
};

fn start(partitions: i32, config: &[(&str, &str)]) -> (Broker, Client) {
    let broker = Broker::start(&["auto.create.topics.enable=false"]);
    let mut client = broker.client();
    client.create_topic("t", partitions, config);
    (broker, client)
}

fn answer(client: &mut Client, version: i16, request: &ProduceRequest) -> PartitionProduceResponse {
    client.call(version, request).responses.remove(0).partition_responses.remove(0)
}

fn edited(batch: &[u8], at: usize, bytes: &[u8]) -> Bytes {
    let mut batch = batch.to_vec();
    batch[at..at + bytes.len()].copy_from_slice(bytes);
    batch::seal(batch)
}

/// Sends `count` records to partition 0 as producer 7.
fn sequenced(
    client: &mut Client,
    epoch: i16,
    sequence: i32,
    count: usize,
) -> Result<i64, kafka_protocol::ResponseError> {
    client.produce("t", 0, Batch::of(vec!["v"; count]).from_producer(7, epoch, sequence).encode())
}

#[test]
fn every_version_appends() {
    let (_broker, mut client) = start(1, &[]);
    let id = client.topic_id("t");
    for version in 3..=13 {
        let mut request = produce_request("t", 0, Batch::of([version.to_string()]).encode());
        request.topic_data[0].topic_id = id;
        let reply = answer(&mut client, version, &request);
        assert_eq!((outcome(reply.error_code), reply.base_offset), (Ok(()), i64::from(version) - 3));
        assert_eq!((reply.log_append_time_ms, reply.log_start_offset), (-1, if version >= 5 { 0 } else { -1 }));
    }
    assert_eq!(client.values("t", 0), (3..=13).map(|version| version.to_string()).collect::<Vec<_>>());
}

#[test]
fn every_codec_is_stored_as_sent_under_the_brokers_epoch() {
    let (_broker, mut client) = start(1, &[]);
    for (codec, base) in Codec::ALL.into_iter().zip((0..).step_by(300)) {
        let sent = Batch { leader_epoch: 999, ..Batch::of(vec![[7; 1000]; 300]).compressed(codec) }.encode();
        assert_eq!(client.produce("t", 0, sent.clone()), Ok(base));
        let stored = client.fetch("t", 0, base).records.unwrap();
        assert!(stored[16..] == sent[16..], "{codec:?}");
        assert!((0..999).contains(&batch::decode(&stored)[0].leader_epoch));
    }
}

#[test]
fn bad_batches_get_kafkas_codes_and_leave_nothing() {
    let (_broker, mut client) = start(1, &[("max.message.bytes", "1000")]);
    let good = Batch::of(["a", "b"]).encode();
    let mut flipped = good.to_vec();
    flipped[67] ^= 1;
    let zstd = Batch::of(["a"]).compressed(Codec::Zstd).encode();
    for (name, version, bytes, error) in [
        ("CRC", 12, Some(flipped.into()), CorruptMessage),
        ("null", 12, None, InvalidRecord),
        ("empty", 12, Some(Bytes::new()), InvalidRecord),
        ("two batches", 12, Some(good.repeat(2).into()), InvalidRecord),
        ("magic", 12, Some(edited(&good, 16, &[1])), InvalidRecord),
        ("control", 12, Some(edited(&good, 22, &[0x20])), InvalidRecord),
        ("count", 12, Some(edited(&good, 60, &[3])), InvalidRecord),
        ("not gzip", 12, Some(edited(&good, 22, &[1])), UnknownServerError),
        ("zstd", 6, Some(zstd.clone()), UnsupportedCompressionType),
        ("size", 12, Some(Batch::of([noise(1, 1000)]).encode()), MessageTooLarge),
        ("future", 12, Some(Batch::of(["a"]).at([now_ms() + 7_200_000]).encode()), InvalidTimestamp),
    ] {
        let mut request = produce_request("t", 0, Bytes::new());
        request.topic_data[0].partition_data[0].records = bytes;
        let reply = answer(&mut client, version, &request);
        assert_eq!((outcome(reply.error_code), reply.base_offset), (Err(error), -1), "{name}");
    }
    let reply = answer(&mut client, 7, &produce_request("t", 0, zstd));
    assert_eq!((outcome(reply.error_code), reply.base_offset), (Ok(()), 0));
}

#[test]
fn each_partition_of_a_request_has_its_own_outcome() {
    let (_broker, mut client) = start(4, &[]);
    let good = Batch::of(["a"]).encode();
    let mut request = produce_request("missing", 0, good.clone());
    let mut topic = produce_request("t", 3, good.clone()).topic_data.remove(0);
    for (index, bytes) in [(9, good.clone()), (1, good.slice(..30)), (-1, good.clone()), (0, good.clone()), (2, good)] {
        topic.partition_data.append(&mut produce_request("t", index, bytes).topic_data[0].partition_data);
    }
    request.topic_data.push(topic);
    let reply = client.call(12, &request);
    let partitions = reply.responses.iter().flat_map(|topic| &topic.partition_responses);
    let unknown = Err(UnknownTopicOrPartition);
    assert_eq!(
        partitions.map(|partition| (partition.index, outcome(partition.error_code))).collect::<Vec<_>>(),
        [(0, unknown), (3, Ok(())), (9, unknown), (1, Err(InvalidRecord)), (-1, unknown), (0, Ok(())), (2, Ok(()))]
    );

    request.topic_data.truncate(1);
    request.topic_data[0].topic_id = uuid::Uuid::from_u128(99);
    assert_eq!(outcome(answer(&mut client, 13, &request).error_code), Err(UnknownTopicId));
}

#[test]
fn acks_zero_is_silent_until_it_fails_and_odd_acks_are_refused() {
    let (_broker, mut client) = start(1, &[]);
    let request = |partition, acks| produce_request("t", partition, Batch::of(["a"]).encode()).with_acks(acks);
    client.send(12, &request(0, 0));
    assert_eq!(outcome(answer(&mut client, 12, &request(0, 2)).error_code), Err(InvalidRequiredAcks));
    assert_eq!(answer(&mut client, 12, &request(0, 1)).base_offset, 1);
    client.send(12, &request(5, 0));
    assert!(client.is_closed());
}

#[test]
fn a_compacted_topic_names_the_record_without_a_key() {
    let (_broker, mut client) = start(1, &[("cleanup.policy", "compact")]);
    let mut batch = Batch::of(["a", "b"]).compressed(Codec::Lz4);
    batch.records[0].key = Some("key".into());
    let reply = answer(&mut client, 8, &produce_request("t", 0, batch.encode()));
    assert_eq!(outcome(reply.error_code), Err(InvalidRecord));
    assert_eq!(reply.record_errors.iter().map(|error| error.batch_index).collect::<Vec<_>>(), [1]);
    assert!(reply.error_message.is_some());
}

#[test]
fn a_missing_maximum_timestamp_is_recomputed() {
    let (_broker, mut client) = start(1, &[]);
    let now = now_ms();
    let good = Batch::of(["a", "b", "c"]).at([now, now + 9, now + 1]).compressed(Codec::Gzip).encode();
    assert_eq!(client.produce("t", 0, edited(&good, 35, &[0xff; 8])), Ok(0));
    assert_eq!(client.fetch("t", 0, 0).records.unwrap()[16..], good[16..]);
    assert_eq!(client.list_offset("t", 0, now + 5), Ok(1));
}

#[test]
fn log_append_time_is_the_brokers_and_a_repeat_reports_the_first() {
    let (_broker, mut client) = start(1, &[("message.timestamp.type", "LogAppendTime")]);
    let request = produce_request("t", 0, Batch::of(["a", "b"]).at([5, i64::MAX / 2]).from_producer(7, 0, 0).encode());
    let before = now_ms();
    let time = answer(&mut client, 12, &request).log_append_time_ms;
    assert!((before - 20..=now_ms()).contains(&time), "{time} is not about {before}");
    assert_eq!(client.records("t", 0, 0).iter().map(|record| record.timestamp).collect::<Vec<_>>(), [time; 2]);
    assert_eq!(answer(&mut client, 12, &request).log_append_time_ms, time);
}

#[test]
fn the_minimum_in_sync_is_capped_at_the_replica_count() {
    let (_broker, mut client) = start(1, &[("min.insync.replicas", "2")]);
    assert_eq!(client.produce("t", 0, Batch::of(["a"]).encode()), Ok(0));
}

#[test]
fn pipelined_batches_keep_their_order_though_some_are_slow_to_check() {
    let (_broker, mut client) = start(2, &[]);
    let pending: Vec<_> = (0..40)
        .map(|at| {
            let slow = at % 3 == 0;
            let batch = if slow { Batch::of([vec![0; 2 << 20]]).compressed(Codec::Zstd) } else { Batch::of(["a"]) };
            client.send(12, &produce_request("t", at % 2, batch.from_producer(7, 0, at / 2).encode()))
        })
        .collect();
    for (at, pending) in (0..).zip(pending) {
        let reply = &client.receive(pending).responses[0].partition_responses[0];
        assert_eq!((outcome(reply.error_code), reply.base_offset), (Ok(()), at / 2));
    }
}

#[test]
fn the_last_five_batches_are_recognised_also_after_restarts() {
    let (mut broker, mut client) = start(1, &[]);
    let mut end = 0;
    for restart in [|_: &mut Broker| (), Broker::kill_and_restart, Broker::restart] {
        for _ in 0..6 {
            assert_eq!(sequenced(&mut client, 0, end, 2), Ok(end.into()));
            end += 2;
        }
        restart(&mut broker);
        client = broker.client();
        for sequence in (end - 10..end).step_by(2) {
            assert_eq!(sequenced(&mut client, 0, sequence, 2), Ok(sequence.into()));
        }
        assert_eq!(sequenced(&mut client, 0, end - 12, 2), Err(OutOfOrderSequenceNumber));
        assert_eq!(sequenced(&mut client, 0, end + 1, 2), Err(OutOfOrderSequenceNumber));
        assert_eq!(client.list_offset("t", 0, -1), Ok(end.into()));
    }
}

#[test]
fn a_repeat_sent_before_the_first_is_answered_is_stored_once() {
    let (_broker, mut client) = start(1, &[]);
    let request = produce_request("t", 0, Batch::of(["a"]).from_producer(7, 0, 0).encode());
    for pending in [(); 3].map(|()| client.send(12, &request)) {
        let reply = &client.receive(pending).responses[0].partition_responses[0];
        assert_eq!((outcome(reply.error_code), reply.base_offset), (Ok(()), 0));
    }
    assert_eq!(client.values("t", 0), ["a"]);
}

#[test]
fn a_producer_starts_anywhere_wraps_and_raises_its_own_epoch() {
    let (_broker, mut client) = start(1, &[]);
    assert_eq!(sequenced(&mut client, 1, i32::MAX - 1, 3), Ok(0));
    assert_eq!(sequenced(&mut client, 1, 1, 1), Ok(3));
    assert_eq!(sequenced(&mut client, 2, 2, 1), Err(OutOfOrderSequenceNumber));
    assert_eq!(sequenced(&mut client, 2, 0, 1), Ok(4));
    assert_eq!(sequenced(&mut client, 1, 2, 1), Err(InvalidProducerEpoch));
}
