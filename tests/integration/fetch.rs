//! Fetch: limits, waiting and sessions. Topics have several partitions, so that requests span both shards.

use crate::harness::{Batch, Broker, Client, batch, fetch_request, noise, outcome, topic_name};
use kafka_protocol::{
    ResponseError::*,
    messages::{
        DeleteTopicsRequest, FetchRequest, FetchResponse, fetch_request::ForgottenTopic, fetch_response::PartitionData,
    },
};
use std::time::{Duration, Instant};

/// Longer than the harness waits for a reply, so a fetch that wrongly waits fails its test.
const FOREVER_MS: i32 = 600_000;

fn start() -> (Broker, Client) {
    let broker = Broker::start(&["auto.create.topics.enable=false"]);
    let mut client = broker.client();
    client.create_topic("t", 4, &[]);
    (broker, client)
}

/// Appends one record of about 1,070 bytes with its batch.
fn append(client: &mut Client, partition: i32) {
    client.produce("t", partition, Batch::of([noise(1, 1000)]).encode()).unwrap();
}

/// Asks for each (partition, offset) of the topic.
fn request(partitions: &[(i32, i64)]) -> FetchRequest {
    let mut request = fetch_request("t", 0, 0);
    let one = |&(index, offset): &(i32, i64)| fetch_request("t", index, offset).topics[0].partitions.remove(0);
    request.topics[0].partitions = partitions.iter().map(one).collect();
    request.topics.retain(|topic| !topic.partitions.is_empty());
    request
}

fn in_session(id: i32, epoch: i32, partitions: &[(i32, i64)]) -> FetchRequest {
    request(partitions).with_session_id(id).with_session_epoch(epoch)
}

fn partitions(reply: &FetchResponse) -> impl Iterator<Item = &PartitionData> {
    reply.responses.iter().flat_map(|topic| &topic.partitions)
}

/// Each partition of a reply without errors, and the number of records that it brought.
#[track_caller]
fn counts(reply: &FetchResponse) -> Vec<(i32, usize)> {
    assert_eq!(outcome(reply.error_code), Ok(()));
    assert_eq!(partitions(reply).find_map(|partition| outcome(partition.error_code).err()), None);
    let count = |bytes| batch::decode(bytes).iter().map(|batch| batch.records.len()).sum();
    partitions(reply).map(|partition| (partition.partition_index, count(partition.records.as_ref().unwrap()))).collect()
}

/// Whether no reply comes for a moment.
fn stays_silent(client: &mut Client) -> bool {
    let patience = client.socket().read_timeout().unwrap();
    client.socket().set_read_timeout(Some(Duration::from_millis(150))).unwrap();
    let silent = client.socket().peek(&mut [0]).is_err();
    client.socket().set_read_timeout(patience).unwrap();
    silent
}

#[test]
fn every_version_returns_the_whole_batch_around_the_offset() {
    let (_broker, mut client) = start();
    for values in [&["a"][..], &["b", "c", "d"], &["e"]] {
        client.produce("t", 1, Batch::of(values).encode()).unwrap();
    }
    let mut request = request(&[(1, 2), (0, 0)]);
    request.topics[0].topic_id = client.topic_id("t");
    for version in 4..=18 {
        let reply = client.call(version, &request);
        assert_eq!(counts(&reply), [(1, 4), (0, 0)], "version {version}");
        let partition = &reply.responses[0].partitions[0];
        assert_eq!(batch::decode(partition.records.as_ref().unwrap())[0].records[0].offset, 1);
        assert_eq!((partition.high_watermark, partition.last_stable_offset), (5, 5));
        assert_eq!(partition.log_start_offset, if version >= 5 { 0 } else { -1 });
        assert_eq!(partition.aborted_transactions, None);
    }
    let committed = client.call(12, &request.with_isolation_level(1));
    assert_eq!(counts(&committed), [(1, 4), (0, 0)]);
}

#[test]
fn only_the_first_batch_of_the_first_partition_with_data_may_exceed_the_limits() {
    let (_broker, mut client) = start();
    [1, 2, 3].repeat(3).into_iter().for_each(|partition| append(&mut client, partition));
    let mut fetch = |total, each| {
        let mut request = request(&[(0, 0), (1, 0), (2, 0), (3, 0)]).with_max_bytes(total);
        request.topics[0].partitions.iter_mut().for_each(|partition| partition.partition_max_bytes = each);
        counts(&client.call(12, &request))
    };
    for (total, each) in [(1, 1 << 20), (1 << 20, 1), (0, 0)] {
        assert_eq!(fetch(total, each), [(0, 0), (1, 1), (2, 0), (3, 0)], "{total} in all, {each} each");
    }
    let limited = fetch(4500, 1 << 20);
    assert!(limited[1] == (1, 3) && limited[2].1 + limited[3].1 <= 1, "{limited:?}");
    assert_eq!(fetch(1 << 20, 2500), [(0, 0), (1, 2), (2, 2), (3, 2)]);
    assert_eq!(fetch(1 << 20, 1 << 20), [(0, 0), (1, 3), (2, 3), (3, 3)]);
}

#[test]
fn errors_and_empty_requests_are_answered_at_once() {
    let (_broker, mut client) = start();
    append(&mut client, 0);
    for (partition, offset, error) in
        [(0, 2, OffsetOutOfRange), (0, -1, OffsetOutOfRange), (9, 0, UnknownTopicOrPartition)]
    {
        let reply = client.call(12, &request(&[(partition, offset), (1, 0), (2, 0)]).with_max_wait_ms(FOREVER_MS));
        let failed = partitions(&reply).find(|failed| failed.partition_index == partition).unwrap();
        assert_eq!(outcome(failed.error_code), Err(error));
        assert_eq!([failed.high_watermark, failed.last_stable_offset, failed.log_start_offset], [-1; 3]);
        assert_eq!(partitions(&reply).filter(|partition| partition.error_code == 0).count(), 2);
    }
    let mut stale = request(&[(0, 1)]).with_max_wait_ms(FOREVER_MS);
    stale.topics[0].topic_id = uuid::Uuid::from_u128(99);
    assert_eq!(outcome(client.call(13, &stale).responses[0].partitions[0].error_code), Err(UnknownTopicId));
    assert_eq!(counts(&client.call(12, &request(&[]).with_max_wait_ms(FOREVER_MS))), []);
    assert_eq!(counts(&client.call(12, &request(&[(0, 1)]).with_max_wait_ms(FOREVER_MS).with_min_bytes(0))), [(0, 0)]);
}

#[test]
fn an_idle_fetch_waits_out_its_time() {
    let (_broker, mut client) = start();
    let started = Instant::now();
    assert_eq!(counts(&client.call(12, &request(&[(0, 0), (1, 0)]).with_max_wait_ms(200))), [(0, 0), (1, 0)]);
    assert!(started.elapsed() >= Duration::from_millis(190));
}

#[test]
fn a_parked_fetch_wakes_for_any_of_its_partitions() {
    let (broker, mut producer) = start();
    let mut consumer = broker.client();
    let mut positions = [(0, 0), (1, 0), (2, 0), (3, 0)];
    for partition in 0..4 {
        let pending = consumer.send(12, &request(&positions).with_max_wait_ms(FOREVER_MS));
        assert!(stays_silent(&mut consumer));
        append(&mut producer, partition);
        let expected: Vec<_> = (0..4).map(|index| (index, usize::from(index == partition))).collect();
        assert_eq!(counts(&consumer.receive(pending)), expected);
        positions[partition as usize].1 = 1;
    }
}

#[test]
fn min_bytes_counts_all_partitions_together() {
    let (broker, mut producer) = start();
    let mut consumer = broker.client();
    append(&mut producer, 0);
    let request = request(&[(0, 0), (1, 0), (2, 0)]).with_max_wait_ms(FOREVER_MS).with_min_bytes(3000);
    let pending = consumer.send(12, &request);
    append(&mut producer, 1);
    assert!(stays_silent(&mut consumer));
    append(&mut producer, 2);
    assert_eq!(counts(&consumer.receive(pending)), [(0, 1), (1, 1), (2, 1)]);
    let short = consumer.call(12, &request.with_min_bytes(9000).with_max_wait_ms(50));
    assert_eq!(counts(&short), [(0, 1), (1, 1), (2, 1)], "what there is comes when the time is up");
}

#[test]
fn deleting_the_topic_wakes_a_parked_fetch() {
    let (broker, mut admin) = start();
    let mut consumer = broker.client();
    let pending = consumer.send(12, &request(&[(0, 0)]).with_max_wait_ms(FOREVER_MS));
    assert!(stays_silent(&mut consumer));
    admin.call(5, &DeleteTopicsRequest::default().with_topic_names(vec![topic_name("t")]));
    let error = outcome(consumer.receive(pending).responses[0].partitions[0].error_code);
    assert!(matches!(error, Err(UnknownTopicOrPartition | NotLeaderOrFollower)), "{error:?}");
}

#[test]
fn data_outlives_a_restart_and_the_old_leader_epoch_does_not() {
    let (mut broker, mut client) = start();
    let values: Vec<_> = (0..30).map(|seed| noise(seed, 100_000)).collect();
    values.iter().for_each(|value| assert!(client.produce("t", 0, Batch::of([value]).encode()).is_ok()));
    broker.kill_and_restart();
    let mut client = broker.client();
    assert!(client.values("t", 0) == values);

    append(&mut client, 0);
    let mut epoch_at = |offset| batch::decode(&client.fetch("t", 0, offset).records.unwrap())[0].leader_epoch;
    let (old, new) = (epoch_at(0), epoch_at(30));
    for (epoch, expected) in [(old, Err(FencedLeaderEpoch)), (new, Ok(())), (new + 1, Err(UnknownLeaderEpoch))] {
        let mut request = request(&[(0, 30)]);
        request.topics[0].partitions[0].current_leader_epoch = epoch;
        assert_eq!(outcome(client.call(12, &request).responses[0].partitions[0].error_code), expected);
    }
}

#[test]
fn a_session_reports_only_what_changed() {
    let (broker, mut client) = start();
    append(&mut client, 0);
    let full = client.call(12, &in_session(0, 0, &[(0, 0), (1, 0), (2, 0)]));
    assert_eq!(counts(&full), [(0, 1), (1, 0), (2, 0)]);
    let id = full.session_id;
    assert_ne!(id, 0);

    assert_eq!(counts(&client.call(12, &in_session(id, 1, &[]))), [(0, 1)], "the offset has not moved");
    assert_eq!(counts(&client.call(12, &in_session(id, 2, &[(0, 1)]))), []);
    assert_eq!(counts(&client.call(12, &in_session(id, 3, &[(3, 0)]))), [(3, 0)], "a new partition is reported once");

    let forgotten = ForgottenTopic::default().with_topic(topic_name("t")).with_partitions(vec![1]);
    let parked = in_session(id, 4, &[]).with_forgotten_topics_data(vec![forgotten]).with_max_wait_ms(FOREVER_MS);
    let pending = client.send(12, &parked);
    append(&mut broker.client(), 1);
    assert!(stays_silent(&mut client));
    append(&mut broker.client(), 2);
    let reply = client.receive(pending);
    assert_eq!((reply.session_id, counts(&reply)), (id, vec![(2, 1)]));
}

#[test]
fn a_session_serves_its_partitions_in_turn_when_only_one_fits() {
    let (_broker, mut client) = start();
    let id = client.call(12, &in_session(0, 0, &[(0, 0), (1, 0), (2, 0), (3, 0)])).session_id;
    [0, 1, 2, 3].repeat(5).into_iter().for_each(|partition| append(&mut client, partition));
    let (mut served, mut moved) = (Vec::new(), Vec::new());
    for epoch in 1..=4 {
        let mut counts = counts(&client.call(12, &in_session(id, epoch, &moved).with_max_bytes(1)));
        counts.retain(|&(_, count)| count > 0);
        let [(partition, 1)] = counts[..] else { panic!("{counts:?} is not one batch") };
        served.push(partition);
        moved = vec![(partition, 1)];
    }

    assert_eq!(served, [0, 1, 2, 3]);
}

#[test]
fn a_session_refuses_wrong_ids_and_epochs_and_can_be_closed() {
    let (_broker, mut client) = start();
    assert_eq!(client.call(12, &in_session(0, -1, &[(0, 0)])).session_id, 0);
    let id = client.call(12, &in_session(0, 0, &[(0, 0)])).session_id;
    let error = |client: &mut Client, id, epoch| outcome(client.call(12, &in_session(id, epoch, &[])).error_code);
    assert_eq!(error(&mut client, id ^ 0x5555, 1), Err(FetchSessionIdNotFound));
    assert_eq!(error(&mut client, id, 2), Err(InvalidFetchSessionEpoch));
    assert_eq!(error(&mut client, id, 1), Ok(()));
    let closing = client.call(12, &in_session(id, -1, &[(1, 0)]));
    assert_eq!((closing.session_id, counts(&closing)), (0, vec![(1, 0)]));
    assert_eq!(error(&mut client, id, 2), Err(FetchSessionIdNotFound));
}

#[test]
fn a_consumer_that_names_its_last_epoch_hears_where_the_log_diverges() {
    let mut broker = Broker::start(&[]);
    broker.client().create_topic("t", 1, &[]);
    assert_eq!(broker.client().produce("t", 0, Batch::of(["a", "b"]).encode()), Ok(0));
    broker.restart();
    let mut client = broker.client();
    assert_eq!(client.produce("t", 0, Batch::of(["c"]).encode()), Ok(2));
    let mut ask = |last_epoch, offset| {
        let mut request = fetch_request("t", 0, offset).with_max_wait_ms(FOREVER_MS);
        request.topics[0].partitions[0].last_fetched_epoch = last_epoch;
        let reply = client.call(12, &request).responses.remove(0).partitions.remove(0);
        let diverging = (reply.diverging_epoch.epoch, reply.diverging_epoch.end_offset);
        outcome(reply.error_code).map(|()| (diverging, batch::decode(&reply.records.unwrap()).len()))
    };
    assert_eq!(ask(0, 2), Ok(((-1, -1), 1)));
    assert_eq!(ask(0, 3), Ok(((0, 2), 0)));
    assert_eq!(ask(0, 9), Ok(((0, 2), 0)));
    assert_eq!(ask(99, 2), Err(OffsetOutOfRange));
    assert_eq!(ask(-1, 2), Ok(((-1, -1), 1)));
}
