//! When the broker starts, when it refuses to, and how it stops.

use crate::harness::{Batch, Broker, fetch_request, noise, wait_until};
use kafka_protocol::messages::MetadataRequest;
use std::{fs, net::TcpListener};

/// Expects a plain refusal, not a crash, whose message holds `hint`.
#[track_caller]
fn assert_refuses(broker: &mut Broker, hint: &str) {
    let refusal = broker.try_launch().expect_err("the broker started");
    assert!(matches!(refusal.status.code(), Some(1 | 2)), "{}", refusal.status);
    assert!(refusal.stderr.contains(hint), "the message does not mention {hint}");
}

#[test]
fn a_directory_with_kafkas_data_is_refused_and_left_alone() {
    let mut broker = Broker::prepare(&[]);
    let dir = broker.data_dir().to_owned();
    fs::create_dir_all(dir.join("orders-0")).unwrap();
    fs::write(dir.join("meta.properties"), "version=1\nnode.id=1\ncluster.id=MkU3OEVBNTcwNTJENDM2Qg\n").unwrap();
    fs::write(dir.join("orders-0/00000000000000000000.log"), Batch::of(["kept"]).encode()).unwrap();
    let before = broker.files();

    assert_refuses(&mut broker, "Kafka");
    assert_eq!(broker.files(), before);
}

#[test]
fn a_second_process_is_refused_while_the_first_lives() {
    let mut first = Broker::start(&[]);
    first.client().create_topic("t", 1, &[]);
    let dir = first.data_dir().display().to_string();
    let mut second = Broker::prepare(&[&format!("log.dirs={dir}")]);

    assert_refuses(&mut second, &dir);
    assert_eq!(first.client().produce("t", 0, Batch::of(["a"]).encode()), Ok(0));

    first.kill();
    second.launch();
    assert_eq!(second.client().values("t", 0), ["a"]);
}

#[test]
fn another_nodes_directory_is_refused() {
    let mut broker = Broker::start(&["node.id=1"]);
    broker.stop();
    broker.set("node.id=2");
    assert_refuses(&mut broker, "node.id");
}

#[test]
fn a_port_in_use_is_refused() {
    let holder = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = holder.local_addr().unwrap();
    let mut broker = Broker::prepare(&[&format!("listeners=PLAINTEXT://{address}")]);
    assert_refuses(&mut broker, &address.port().to_string());
}

#[test]
fn a_killed_brokers_port_is_taken_again_at_once() {
    let mut broker = Broker::start(&[]);
    let address = broker.address();
    broker.set(&format!("listeners=PLAINTEXT://{address}"));
    for _ in 0..10 {
        broker.client().call(12, &MetadataRequest::default());
        broker.kill_and_restart();
        assert_eq!(broker.address(), address);
    }
}

#[test]
fn bad_and_unsafe_settings_are_refused_by_name() {
    for (setting, hint) in [
        ("num.partitions=many", "num.partitions"),
        ("shards=-3", "shards"),
        ("memory.bytes=1", "memory.bytes"),
        ("listeners=SASL_SSL://127.0.0.1:0", "SASL_SSL"),
        ("authorizer.class.name=com.example.Authorizer", "authorizer.class.name"),
    ] {
        assert_refuses(&mut Broker::prepare(&[setting]), hint);
    }
}

#[test]
fn a_typo_gets_the_nearest_key_and_a_jvm_setting_is_named_once() {
    let log = Broker::start(&["num.partitoins=3", "num.io.threads=8"]).log();
    assert!(log.contains("num.partitoins") && log.contains("num.partitions"));
    assert_eq!(log.matches("num.io.threads").count(), 1);
}

#[test]
fn sigterm_stops_cleanly_whatever_clients_are_doing() {
    let mut broker = Broker::start(&[]);
    let mut parked = broker.client();
    parked.create_topic("t", 1, &[]);
    parked.send(12, &fetch_request("t", 0, 0).with_max_wait_ms(600_000));
    let mut halfway = broker.client();
    halfway.send_bytes(&[0, 0, 1, 0, 0, 3]).unwrap();
    let _idle = broker.client();

    assert_eq!(broker.terminate().code(), Some(0));
}

#[test]
fn the_cluster_id_outlives_a_restart_and_the_address_is_the_real_one() {
    let mut broker = Broker::start(&[]);
    let before = broker.client().call(12, &MetadataRequest::default());
    broker.restart();
    let after = broker.client().call(12, &MetadataRequest::default());

    assert!(before.cluster_id.is_some());
    assert_eq!(after.cluster_id, before.cluster_id);
    assert_eq!(after.brokers[0].port, i32::from(broker.address().port()));
}

#[test]
fn limits_that_are_too_low_are_refused_with_their_remedy() {
    for (limit, hint) in [("-n 24", "ulimit -n"), ("-l 64", "ulimit -l")] {
        let mut broker = Broker::prepare(&[]);
        broker.limit(limit);
        assert_refuses(&mut broker, hint);
    }
}

#[test]
fn connections_cannot_take_the_descriptors_that_the_log_needs() {
    let mut broker = Broker::prepare(&[]);
    broker.limit("-n 100");
    broker.launch();
    let mut client = broker.client();
    client.create_topic("t", 1, &[]);
    let _crowd: Vec<_> = (0..100).map(|_| broker.client()).collect();
    wait_until("a refusal", || broker.log().contains("Refused a connection"));
    for offset in 0..20 {
        assert_eq!(client.produce("t", 0, Batch::of([noise(0, 500_000)]).encode()), Ok(offset));
    }
}
