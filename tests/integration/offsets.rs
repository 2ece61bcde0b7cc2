//! ListOffsets, OffsetForLeaderEpoch and DeleteRecords.

use crate::harness::{Batch, Broker, Client, Codec, batch, now_ms, outcome, topic_name};
use kafka_protocol::{
    ResponseError::{self, *},
    messages::{
        DeleteRecordsRequest, ListOffsetsRequest, OffsetForLeaderEpochRequest,
        delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic},
        list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic},
        offset_for_leader_epoch_request::{OffsetForLeaderPartition, OffsetForLeaderTopic},
    },
};
use std::collections::BTreeSet;

type Outcome<T> = Result<T, ResponseError>;

fn start(config: &[(&str, &str)]) -> (Broker, Client) {
    let broker = Broker::start(&["auto.create.topics.enable=false"]);
    let mut client = broker.client();
    client.create_topic("t", 4, config);
    (broker, client)
}

fn append(client: &mut Client, partition: i32, count: usize) {
    client.produce("t", partition, Batch::of(vec!["v"; count]).encode()).unwrap();
}

fn epoch_at(client: &mut Client, offset: i64) -> i32 {
    batch::decode(&client.fetch("t", 0, offset).records.unwrap())[0].leader_epoch
}

/// A reply lists each partition once, in any order.
fn in_order<'a, A>(asked: &[(i32, i64)], answers: &'a [A], index: fn(&A) -> i32) -> impl Iterator<Item = &'a A> {
    assert_eq!(answers.len(), asked.iter().map(|asked| asked.0).collect::<BTreeSet<_>>().len());
    asked.iter().map(move |asked| answers.iter().find(|answer| index(answer) == asked.0).unwrap())
}

/// For each (partition, time), the offset, the timestamp and the leader epoch.
fn list(client: &mut Client, version: i16, epoch: i32, asked: &[(i32, i64)]) -> Vec<Outcome<(i64, i64, i32)>> {
    let partitions = asked.iter().map(|&(index, time)| {
        ListOffsetsPartition::default()
            .with_partition_index(index)
            .with_timestamp(time)
            .with_current_leader_epoch(epoch)
    });
    let topic = ListOffsetsTopic::default().with_name(topic_name("t")).with_partitions(partitions.collect());
    let reply =
        client.call(version, &ListOffsetsRequest::default().with_replica_id((-1).into()).with_topics(vec![topic]));
    let answers = in_order(asked, &reply.topics[0].partitions, |answer| answer.partition_index);
    answers.map(|a| outcome(a.error_code).map(|()| (a.offset, a.timestamp, a.leader_epoch))).collect()
}

fn epoch_end(client: &mut Client, version: i16, current: i32, epoch: i32) -> Outcome<(i32, i64)> {
    let partition = OffsetForLeaderPartition::default().with_current_leader_epoch(current).with_leader_epoch(epoch);
    let topic = OffsetForLeaderTopic::default().with_topic(topic_name("t")).with_partitions(vec![partition]);
    let reply = client.call(version, &OffsetForLeaderEpochRequest::default().with_topics(vec![topic]));
    let answer = &reply.topics[0].partitions[0];
    outcome(answer.error_code).map(|()| (answer.leader_epoch, answer.end_offset))
}

fn delete(client: &mut Client, version: i16, topic: &str, asked: &[(i32, i64)]) -> Vec<Outcome<i64>> {
    let partition =
        |&(index, offset): &_| DeleteRecordsPartition::default().with_partition_index(index).with_offset(offset);
    let topic = DeleteRecordsTopic::default()
        .with_name(topic_name(topic))
        .with_partitions(asked.iter().map(partition).collect());
    let reply = client.call(version, &DeleteRecordsRequest::default().with_topics(vec![topic]).with_timeout_ms(30_000));
    let answers = in_order(asked, &reply.topics[0].partitions, |answer| answer.partition_index);
    answers.map(|answer| outcome(answer.error_code).map(|()| answer.low_watermark)).collect()
}

#[test]
fn every_version_lists_both_ends_of_partitions_on_all_shards() {
    let (_broker, mut client) = start(&[]);
    (0..3).for_each(|partition| append(&mut client, partition, partition as usize + 1));
    let current = epoch_at(&mut client, 0);
    for version in 1..=11 {
        let at = |offset| Ok((offset, -1, if version >= 4 { current } else { -1 }));
        let answers = list(&mut client, version, -1, &[(2, -1), (9, -1), (1, -2), (0, -1), (3, -1)]);
        assert_eq!(answers, [at(3), Err(UnknownTopicOrPartition), at(0), at(1), at(0)], "version {version}");
    }
    assert_eq!(list(&mut client, 7, -1, &[(0, -1), (0, -2)]), [Err(InvalidRequest); 2]);
    assert_eq!(client.list_offset("missing", 0, -1), Err(UnknownTopicOrPartition));
}

#[test]
fn special_times_need_their_versions() {
    let (_broker, mut client) = start(&[]);
    let now = now_ms();
    client.produce("t", 0, Batch::of(["a", "b", "c"]).at([now, now + 5, now + 5]).encode()).unwrap();
    let epoch = epoch_at(&mut client, 0);
    for (time, since, expected) in
        [(-3, 7, (1, now + 5, epoch)), (-4, 8, (0, -1, epoch)), (-5, 9, (-1, -1, -1)), (-6, 11, (-1, -1, -1))]
    {
        assert_eq!(list(&mut client, since, -1, &[(0, time)]), [Ok(expected)], "{time}");
        assert_eq!(list(&mut client, since - 1, -1, &[(0, time)]), [Err(UnsupportedVersion)], "{time}");
    }
    assert_eq!(list(&mut client, 11, -1, &[(0, -7), (1, -3)]), [Err(UnsupportedVersion), Ok((-1, -1, -1))]);
}

#[test]
fn a_time_finds_its_first_record_inside_any_batch_also_after_restarts() {
    let (mut broker, mut client) = start(&[]);
    let base = now_ms() - 10_000;
    let mut times = Vec::new();
    for (codec, start) in Codec::ALL.into_iter().zip([100, 300, 200, 500, 400]) {
        let batch = [10, 0, 30, 20].map(|delta| base + start + delta);
        client.produce("t", 0, Batch::of(["v"; 4]).at(batch).compressed(codec).encode()).unwrap();
        times.extend(batch);
    }
    let epoch = epoch_at(&mut client, 0);
    for restart in [|_: &mut Broker| (), Broker::kill_and_restart, Broker::restart] {
        restart(&mut broker);
        let mut client = broker.client();
        for time in times.iter().flat_map(|&time| [time, time + 1]).chain([0]) {
            let first = (0..).zip(&times).find(|&(_, &found)| found >= time);
            let expected = first.map_or((-1, -1, -1), |(offset, &found)| (offset, found, epoch));
            assert_eq!(list(&mut client, 7, -1, &[(0, time)]), [Ok(expected)], "{}", time - base);
        }
        assert_eq!(list(&mut client, 7, -1, &[(0, -3)]), [Ok((14, base + 530, epoch))]);
    }
}

#[test]
fn each_leader_epoch_ends_where_the_next_starts() {
    let (mut broker, mut client) = start(&[]);
    append(&mut client, 0, 3);
    broker.kill_and_restart();
    append(&mut broker.client(), 0, 2);
    broker.restart();
    let mut client = broker.client();
    let (first, second) = (epoch_at(&mut client, 0), epoch_at(&mut client, 3));
    let (end, _, current) = list(&mut client, 7, -1, &[(0, -1)])[0].unwrap();
    assert!(end == 5 && first < second && second < current, "{end}, {first}, {second}, {current}");
    assert_eq!(list(&mut client, 7, current, &[(0, -2)]), [Ok((0, -1, first))]);
    assert_eq!(list(&mut client, 7, second, &[(0, -1)]), [Err(FencedLeaderEpoch)]);
    assert_eq!(list(&mut client, 7, current + 1, &[(0, 0)]), [Err(UnknownLeaderEpoch)]);
    for version in 2..=4 {
        for (epoch, expected) in [
            (first, (first, 3)),
            (second, (second, 5)),
            (current, (current, 5)),
            (current + 1, (-1, -1)),
            (-1, (-1, -1)),
        ] {
            assert_eq!(epoch_end(&mut client, version, current, epoch), Ok(expected), "epoch {epoch}");
        }
        assert_eq!(epoch_end(&mut client, version, second, first), Err(FencedLeaderEpoch));
        assert_eq!(epoch_end(&mut client, version, current + 1, first), Err(UnknownLeaderEpoch));
    }
}

#[test]
fn deleting_records_moves_the_log_start_for_good() {
    let (mut broker, mut client) = start(&[]);
    (0..4).for_each(|partition| append(&mut client, partition, 5));
    assert_eq!(
        delete(&mut client, 0, "t", &[(0, 2), (1, -1), (2, 6), (3, -2), (9, 0)]),
        [Ok(2), Ok(5), Err(OffsetOutOfRange), Err(OffsetOutOfRange), Err(UnknownTopicOrPartition)]
    );
    assert_eq!(delete(&mut client, 1, "t", &[(0, 1), (2, 0)]), [Ok(2), Ok(0)], "at or below the start");
    for restart in [|_: &mut Broker| (), Broker::kill_and_restart, Broker::restart] {
        restart(&mut broker);
        let mut client = broker.client();
        assert_eq!([0, 1, 2].map(|partition| client.list_offset("t", partition, -2)), [Ok(2), Ok(5), Ok(0)]);
        assert_eq!([0, 1].map(|partition| client.list_offset("t", partition, 0)), [Ok(2), Ok(-1)]);
        assert_eq!(outcome(client.fetch("t", 0, 1).error_code), Err(OffsetOutOfRange));
        assert_eq!(client.fetch("t", 0, 2).log_start_offset, 2);
        assert_eq!(client.records("t", 0, 2).len(), 3);
    }
    assert_eq!(broker.client().produce("t", 1, Batch::of(["v"]).encode()), Ok(5), "offsets never shift");
}

#[test]
fn records_cannot_be_deleted_from_a_topic_that_only_compacts() {
    let (_broker, mut client) = start(&[("cleanup.policy", "compact")]);
    client.create_topic("both", 1, &[("cleanup.policy", "compact,delete")]);
    assert_eq!(delete(&mut client, 2, "t", &[(0, -1)]), [Err(PolicyViolation)]);
    assert_eq!(delete(&mut client, 2, "both", &[(0, -1)]), [Ok(0)]);
}
