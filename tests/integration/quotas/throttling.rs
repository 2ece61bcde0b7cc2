//! Byte rates and request time. The test client never waits as it is told.

use super::{alter, set};
use crate::harness::{Batch, Broker, Client, batch, fetch_request, noise, outcome, produce_request, wait_until};
use kafka_protocol::messages::{MetadataRequest, ProduceRequest};
use std::{
    net::Shutdown,
    time::{Duration, Instant},
};

fn start(settings: &[&str]) -> (Broker, Client) {
    let broker = Broker::start(settings);
    let mut admin = broker.client().named("admin");
    admin.create_topic("t", 4, &[]);
    (broker, admin)
}

fn write(partition: i32, bytes: usize) -> ProduceRequest {
    produce_request("t", partition, Batch::of([noise(1, bytes)]).encode())
}

/// Gives the delay.
#[track_caller]
fn produce(client: &mut Client, partition: i32, bytes: usize) -> i32 {
    let reply = client.call(12, &write(partition, bytes));
    assert_eq!(outcome(reply.responses[0].partition_responses[0].error_code), Ok(()));
    reply.throttle_time_ms
}

#[test]
fn connections_on_all_shards_are_held_to_one_rate() {
    let (broker, mut admin) = start(&["shards=4"]);
    set(&mut admin, "client-id=app", "producer_byte_rate", 200_000.0);
    let (began, clients) = (Instant::now(), [0; 8].map(|_| broker.client().named("app")));
    std::thread::scope(|scope| {
        for (mut client, number) in clients.into_iter().zip(0..) {
            scope.spawn(move || (0..10).for_each(|_| _ = produce(&mut client, number % 4, 10_000)));
        }
    });
    // Four seconds' worth, less the one that was saved up and each connection's last request.
    assert!(began.elapsed() > Duration::from_millis(2600), "{:?}", began.elapsed());
}

#[test]
fn a_client_is_answered_at_once_and_then_held_until_its_quota_changes() {
    let (broker, mut admin) = start(&["shards=2"]);
    set(&mut admin, "user=ANONYMOUS client-id=app", "producer_byte_rate", 100.0);
    let mut client = broker.client().named("app");
    assert!((900_000..1_100_000).contains(&produce(&mut client, 0, 100_000)));
    let held = client.send(12, &write(0, 10));
    (0..20).for_each(|_| assert_eq!(produce(&mut admin, 0, 100_000), 0));

    assert_eq!(alter(&mut admin, "user=ANONYMOUS client-id=app", &[("producer_byte_rate", None)]), Ok(()));
    let reply = client.receive(held);
    assert_eq!((reply.responses[0].partition_responses[0].base_offset, reply.throttle_time_ms), (21, 0));
}

#[test]
fn connecting_anew_or_asking_for_no_answer_escapes_nothing_and_loses_nothing() {
    let (broker, mut admin) = start(&["quota.producer.default=100000"]);
    let began = Instant::now();
    (0..3).for_each(|_| _ = produce(&mut broker.client().named("fickle"), 0, 100_000));
    assert!(began.elapsed() > Duration::from_secs(1));

    let (began, mut client) = (Instant::now(), broker.client().named("deaf"));
    [300_000, 10, 10].into_iter().for_each(|bytes| _ = client.send(12, &write(1, bytes).with_acks(0)));
    client.socket().shutdown(Shutdown::Write).unwrap();
    wait_until("the writes", || admin.list_offset("t", 1, -1) == Ok(3));
    assert!(began.elapsed() > Duration::from_secs(2));
}

#[test]
fn a_held_connection_is_not_idle_but_ends_when_its_client_leaves() {
    let (broker, _) = start(&["quota.producer.default=10000", "connections.max.idle.ms=1000"]);
    let mut client = broker.client();
    produce(&mut client, 0, 35_000);
    assert!(produce(&mut client, 0, 900_000) > 80_000);
    client.socket().shutdown(Shutdown::Write).unwrap();
    assert!(client.is_closed());
}

#[test]
fn a_consumer_gets_small_fetches_at_its_rate() {
    let (broker, mut admin) = start(&["quota.consumer.default=1000000"]);
    (0..100).for_each(|_| _ = produce(&mut admin, 0, 30_000));
    let (began, mut client, mut offset) = (Instant::now(), broker.client(), 0);
    while offset < 100 {
        // The minimum is more than a fetch may have, and must not keep it waiting.
        let request = fetch_request("t", 0, offset).with_min_bytes(500_000);
        let reply = client.call(12, &request.with_max_wait_ms(if offset < 90 { 600_000 } else { 0 }));
        let batches = batch::decode(reply.responses[0].partitions[0].records.as_ref().unwrap()).len();
        assert_eq!(batches as i64, 3.min(100 - offset));
        offset += batches as i64;
    }
    assert!(began.elapsed() > Duration::from_millis(1900));

    for version in [4, 12] {
        set(&mut admin, &format!("client-id=v{version}"), "consumer_byte_rate", 100.0);
        let reply = broker.client().named(&format!("v{version}")).call(version, &fetch_request("t", 0, 0));
        assert_eq!(batch::decode(reply.responses[0].partitions[0].records.as_ref().unwrap()).len(), 1);
        assert!((290_000..310_000).contains(&reply.throttle_time_ms), "{}", reply.throttle_time_ms);
    }
}

#[test]
fn request_time_delays_every_kind_of_request_by_one_window_at_most() {
    let (broker, mut admin) = start(&["quota.window.size.seconds=100"]);
    ["a", "b", "c"].iter().for_each(|id| set(&mut admin, &format!("client-id={id}"), "request_percentage", 1e-9));
    let delays = [
        broker.client().named("a").call(12, &MetadataRequest::default()).throttle_time_ms,
        broker.client().named("b").call(12, &fetch_request("t", 0, 0)).throttle_time_ms,
        produce(&mut broker.client().named("c"), 0, 10),
    ];
    assert!(delays.iter().all(|delay| (40_000..=100_000).contains(delay)), "{delays:?}");
}

#[test]
fn time_spent_waiting_for_records_is_not_request_time() {
    let (broker, mut admin) = start(&[]);
    set(&mut admin, "client-id=app", "request_percentage", 50.0);
    let mut client = broker.client().named("app");
    client.call(12, &MetadataRequest::default());
    assert_eq!(client.call(12, &fetch_request("t", 0, 0).with_max_wait_ms(1500)).throttle_time_ms, 0);
}
