//! The limits on how fast connections come, and on how many there are.

use super::{alter, set};
use crate::harness::{Broker, Client, wait_until};
use kafka_protocol::messages::ApiVersionsRequest;
use std::time::{Duration, Instant};

/// Opens them all at once, and gives those that were served.
fn served(broker: &Broker, count: usize) -> Vec<Client> {
    let open = |_| {
        let mut client = broker.client();
        Some((client.try_send(0, &ApiVersionsRequest::default()).ok()?, client))
    };
    let opened: Vec<_> = (0..count).filter_map(open).collect();
    opened.into_iter().filter_map(|(pending, mut client)| client.try_receive(pending).ok().map(|_| client)).collect()
}

#[test]
fn the_brokers_rate_makes_new_connections_wait() {
    let broker = Broker::start(&["shards=4", "max.connection.creation.rate=10"]);
    let began = Instant::now();
    assert_eq!(served(&broker, 30).len(), 30);
    assert!(began.elapsed() >= Duration::from_secs(2));
}

#[test]
fn an_address_over_its_rate_has_connections_closed_and_keeps_those_it_has() {
    let broker = Broker::start(&["shards=4"]);
    let mut admin = broker.client();
    set(&mut admin, "ip", "connection_creation_rate", 1000.0);
    set(&mut admin, "ip=127.0.0.1", "connection_creation_rate", 1.0);
    let began = Instant::now();
    let count = served(&broker, 40).len();
    assert!((2..=2 + began.elapsed().as_secs() as usize).contains(&count), "{count}");
    assert!(broker.log().contains("faster than connection_creation_rate"), "{}", broker.log());

    assert_eq!(alter(&mut admin, "ip=127.0.0.1", &[("connection_creation_rate", None)]), Ok(()));
    assert_eq!(served(&broker, 40).len(), 40);
}

#[test]
fn connections_past_a_count_are_closed_until_others_end() {
    for setting in ["max.connections=3", "max.connections.per.ip=3", "max.connections.per.ip.overrides=127.0.0.1:3"] {
        let broker = Broker::start(&[setting]);
        let mut open = Vec::new();
        wait_until("three connections", || {
            open.extend(served(&broker, 5));
            open.len() >= 3
        });
        assert_eq!((open.len(), served(&broker, 1).len()), (3, 0), "{setting}");
        open.pop();
        wait_until("room for another", || served(&broker, 1).len() == 1);
    }
}
