//! A malformed, oversized or slow request costs its own connection and nothing else.

use crate::harness::{Batch, Broker, Client, fetch_request, noise, produce_request, topic_name, wait_until};
use kafka_protocol::messages::{
    ApiVersionsRequest, MetadataRequest, metadata_request::MetadataRequestTopic, produce_request::PartitionProduceData,
};
use std::{
    io::{Read, Write},
    net::Shutdown,
    thread,
    time::{Duration, Instant},
};

const MIB: usize = 1 << 20;

/// A client that must be served throughout a test.
struct Bystander(Client);

impl Bystander {
    fn new(broker: &Broker) -> Self {
        let mut client = broker.client();
        client.create_topic("bystander", 2, &[]);
        Self(client)
    }

    #[track_caller]
    fn is_served(&mut self) {
        for partition in 0..2 {
            let offset = self.0.produce("bystander", partition, Batch::of(["still here"]).encode()).unwrap();
            assert_eq!(self.0.records("bystander", partition, offset).len(), 1);
        }
    }
}

/// A request with a null client id. A flexible version's `body` starts with the header's tags.
fn raw(key: i16, version: i16, body: &[u8]) -> Vec<u8> {
    Client::framed(&[&key.to_be_bytes()[..], &version.to_be_bytes(), &[0, 0, 0, 1, 0xff, 0xff], body].concat())
}

#[test]
fn a_malformed_request_closes_its_connection() {
    let broker = Broker::start(&[]);
    let mut bystander = Bystander::new(&broker);
    let produce = Client::frame(1, 12, &produce_request("bystander", 0, Batch::of(["a"]).encode()));
    let fetch = Client::frame(1, 12, &fetch_request("bystander", 0, 0));
    let huge = i32::MAX.to_be_bytes();
    let produce_v3 = [0xff, 0xff, 0, 1, 0, 0, 0, 0];
    for (what, bytes) in [
        ("an empty frame", vec![0; 4]),
        ("a negative length", vec![0xff; 4]),
        ("a length over the limit", huge.to_vec()),
        ("HTTP", b"GET / HTTP/1.1\r\n\r\n".to_vec()),
        ("half a header", Client::framed(&[0, 3, 0, 1, 0])),
        ("a client id longer than the frame", Client::framed(&[0, 3, 0, 1, 0, 0, 0, 1, 0x7f, 0xff])),
        ("an unknown key", raw(999, 0, &[])),
        ("a negative key", raw(-1, 0, &[])),
        ("a version that is too new", raw(3, 99, &[0; 8])),
        ("a version that is only advertised", raw(0, 2, &[0, 1, 0, 0, 0, 0, 0, 0, 0, 0])),
        ("a tag longer than the frame", raw(3, 12, &[1, 0, 0xff, 0xff, 0xff, 0x7f])),
        ("a varint without an end", raw(3, 12, &[0xff; 16])),
        ("two billion topics in Metadata", raw(3, 1, &huge)),
        ("two billion topics in CreateTopics", raw(19, 2, &huge)),
        ("two billion topics in Produce", raw(0, 3, &[&produce_v3[..], &huge].concat())),
        ("two billion topics in Fetch", raw(1, 4, &[&[0xff; 4][..], &[0; 13], &huge].concat())),
        ("a Produce cut short", Client::framed(&produce[4..produce.len() - 20])),
        ("a Fetch cut short", Client::framed(&fetch[4..fetch.len() - 20])),
    ] {
        let mut client = broker.client();
        client.send_bytes(&bytes).unwrap();
        assert!(client.is_closed(), "{what}");
        bystander.is_served();
    }
}

#[test]
fn noise_in_any_api_at_any_version_leaves_the_broker_serving() {
    let broker = Broker::start(&[]);
    let mut bystander = Bystander::new(&broker);
    let mut random = fastrand::Rng::with_seed(1);
    for api in broker.client().call(0, &ApiVersionsRequest::default()).api_keys {
        for version in (api.min_version..=api.max_version).flat_map(|version| [version; 8]) {
            // Mostly small numbers, which get further into a decoder than uniform bytes do.
            let mut byte = || random.choice([0, 0, 0, 0, 1, 1, 2, 3, b'a', 0x7f, 0x80, 0xff]).unwrap();
            let body: Vec<u8> = (0..80).map(|_| byte()).collect();
            let mut client = broker.client();
            client.send_bytes(&raw(api.api_key, version, &body)).unwrap();
            let _ = client.socket().shutdown(Shutdown::Write);
            while client.receive_frame().is_ok() {}
        }
        bystander.is_served();
    }
    assert!(!broker.log().contains("panicked"));
}

#[test]
fn the_request_size_limit_is_the_operators() {
    let broker = Broker::start(&["socket.request.max.bytes=100000"]);
    let mut bystander = Bystander::new(&broker);
    let mut client = broker.client();
    assert_eq!(client.produce("bystander", 0, Batch::of([noise(0, 99_000)]).encode()), Ok(0));
    client.send_bytes(&100_001u32.to_be_bytes()).unwrap();
    assert!(client.is_closed());
    bystander.is_served();
}

#[test]
fn a_slow_request_delays_nobody_and_is_answered_in_the_end() {
    let broker = Broker::start(&["shards=1"]);
    let mut bystander = Bystander::new(&broker);
    let mut slow = broker.client();
    for byte in Client::frame(7, 12, &MetadataRequest::default()) {
        bystander.is_served();
        slow.send_bytes(&[byte]).unwrap();
    }
    assert_eq!(slow.receive_frame().unwrap()[..4], 7i32.to_be_bytes());
}

#[test]
fn a_request_that_never_ends_loses_its_connection() {
    let broker = Broker::start(&["connections.max.idle.ms=200"]);
    let mut client = broker.client();
    client.send_bytes(&[0, 0, 1, 0, 0, 3]).unwrap();
    assert!(client.is_closed());
}

#[test]
fn a_length_that_is_only_claimed_takes_no_memory() {
    let broker = Broker::start(&["memory.bytes=536870912"]);
    let mut bystander = Bystander::new(&broker);
    bystander.is_served();
    let before = broker.peak_memory_bytes();

    let mut start = raw(0, 9, &[0; 100]);
    start[..4].copy_from_slice(&(20 * MIB as u32).to_be_bytes());
    let mut claimants: Vec<_> = (0..200).map(|_| broker.client()).collect();
    claimants.iter_mut().for_each(|client| client.send_bytes(&start).unwrap());

    bystander.is_served();
    assert!(broker.client().produce("bystander", 0, Batch::of([noise(0, 900_000)]).encode()).is_ok());
    let grown = broker.peak_memory_bytes().saturating_sub(before);
    assert!(grown < 32 * MIB, "claims of 4000 MiB took {} MiB", grown / MIB);
}

/// Sends `frame` over and over without reading, until the socket is full or `times` is reached.
fn flood(broker: &Broker, frame: &[u8], times: usize) -> Client {
    let mut client = broker.client();
    client.socket().set_nonblocking(true).unwrap();
    let _ = (0..times).try_for_each(|_| client.socket().write_all(frame));
    client
}

#[test]
fn clients_that_never_read_stay_within_the_memory_budget() {
    const BUDGET: usize = 128 * MIB;
    const BATCHES: i64 = 150;
    let broker = Broker::start(&[&format!("memory.bytes={BUDGET}"), "store.extent.bytes=16777216"]);
    let mut bystander = Bystander::new(&broker);
    let mut client = broker.client();
    client.create_topic("bulk", 1, &[]);
    client.create_topic("wide", 500, &[]);
    let batch = Batch::of([noise(0, 1_000_000)]).encode();
    for offset in 0..BATCHES {
        assert_eq!(client.produce("bulk", 0, batch.clone()), Ok(offset));
    }

    // Together these ask for some 50 GB: of stored records, cold and cached, of metadata, and of acknowledgements.
    let metadata = Client::frame(1, 12, &MetadataRequest::default().with_topics(None));
    let produce = Client::frame(1, 12, &produce_request("bulk", 0, batch));
    let mut flooders = Vec::new();
    for offset in 0..BATCHES {
        let mut fetch = fetch_request("bulk", 0, offset);
        fetch.topics[0].partitions[0].partition_max_bytes = 50 * MIB as i32;
        flooders.push(flood(&broker, &Client::frame(1, 12, &fetch), 10));
        if offset % 15 == 0 {
            flooders.push(flood(&broker, &metadata, 1000));
            flooders.push(flood(&broker, &produce, 20));
        }
    }

    let mut peak = 0;
    wait_until("memory use to level off", || {
        (0..20).for_each(|_| bystander.is_served());
        std::mem::replace(&mut peak, broker.peak_memory_bytes()) == peak
    });
    assert_eq!(broker.client().fetch("bulk", 0, 0).records.map(|records| records.is_empty()), Some(false));
    assert!(peak <= BUDGET, "{} MiB", peak / MIB);
}

/// Many clients each send `frame` once, as far as the broker takes it, and read nothing.
fn assert_unread_replies_stay_within_the_budget(frame: &[u8], clients: usize) {
    const BUDGET: usize = 64 * MIB;
    let broker = Broker::start(&[&format!("memory.bytes={BUDGET}"), "shards=1", "socket.send.buffer.bytes=4096"]);
    let mut bystander = Bystander::new(&broker);
    let mut flooders: Vec<_> = (0..clients).map(|_| (flood(&broker, &[], 0), frame)).collect();
    let began = Instant::now();
    while began.elapsed() < Duration::from_secs(3) {
        for (client, rest) in &mut flooders {
            *rest = &rest[client.socket().write(rest).unwrap_or(0)..];
        }
        thread::sleep(Duration::from_millis(10));
    }
    let peak = broker.peak_memory_bytes();
    assert!(peak <= BUDGET, "{} MiB", peak / MIB);
    drop(flooders);
    bystander.is_served();
}

#[test]
fn requests_that_wait_for_room_to_reply_stay_within_the_memory_budget() {
    let topic = |n| MetadataRequestTopic::default().with_name(Some(topic_name(&format!("{n:30000}"))));
    let request = MetadataRequest::default().with_topics(Some((0..16).map(topic).collect()));
    assert_unread_replies_stay_within_the_budget(&Client::frame(1, 12, &request), 300);
}

#[test]
fn refusals_of_very_many_partitions_stay_within_the_memory_budget() {
    let mut request = produce_request("bystander", 0, Default::default());
    request.topic_data[0].partition_data = vec![PartitionProduceData::default(); 20_000];
    assert_unread_replies_stay_within_the_budget(&Client::frame(1, 12, &request), 100);
}

#[test]
fn a_slow_reader_of_a_large_record_is_left_alone_while_nobody_waits() {
    let settings = ["memory.bytes=33554432", "shards=1", "message.max.bytes=4000000", "socket.send.buffer.bytes=16384"];
    let broker = Broker::start(&settings);
    let mut client = broker.client();
    client.create_topic("t", 1, &[]);
    assert_eq!(client.produce("t", 0, Batch::of([noise(0, 3 * MIB)]).encode()), Ok(0));
    client.send(12, &fetch_request("t", 0, 0));
    let mut piece = [0; 32 << 10];
    for _ in 0..3 * MIB / piece.len() {
        client.socket().read_exact(&mut piece).expect("the rest of the reply");
        thread::sleep(Duration::from_millis(40));
    }
}
