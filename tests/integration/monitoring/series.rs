//! What one broker's series say of known work.

use super::Scrape;
use crate::{
    groups::{commit, commit_request},
    harness::{Batch, Broker, Client, fetch_request, files_under, noise, produce_request, text, wait_for, wait_until},
    quotas,
};
use kafka_protocol::messages::FindCoordinatorRequest;
use std::{collections::BTreeSet, fs, path::Path};

fn start() -> (Broker, Client) {
    let broker = Broker::start(&[]);
    let mut client = broker.client();
    client.create_topic("t", 2, &[]);
    (broker, client)
}

#[track_caller]
pub(super) fn await_coordinator(client: &mut Client) {
    let find = FindCoordinatorRequest::default().with_key(text("g"));
    wait_until("a coordinator", || client.call(3, &find).error_code == 0);
}

/// Goes over a quota, and waits until it has been held for that.
fn be_throttled(broker: &Broker, id: &str) {
    quotas::set(&mut broker.client(), "client-id", "producer_byte_rate", 1000.0);
    let mut client = broker.client().named(id);
    wait_until("a delay", || {
        client.call(12, &produce_request("t", 0, Batch::of([noise(0, 300)]).encode())).throttle_time_ms > 100
    });
    client.list_offset("t", 0, -1).unwrap();
}

#[test]
fn requests_records_and_bytes_are_counted_over_all_shards() {
    let (broker, mut first) = start();
    let mut second = broker.client();
    let batch = Batch::of(["a", "b", "c"]).encode();
    let request = produce_request("t", 0, batch.clone());
    let pipelined = Vec::from_iter((0..20).map(|_| first.send(12, &request)));
    pipelined.into_iter().for_each(|pending| drop(first.receive(pending)));
    assert_eq!(second.produce("t", 1, batch.clone()), Ok(0));
    assert!(second.produce("t", 2, batch.clone()).is_err());
    second.fetch("t", 0, 0);

    let scrape = Scrape::showing(
        broker.admin_address(),
        &[
            (r#"penstock_request_seconds_count{api="Produce"}"#, 22.0),
            (r#"penstock_request_stage_seconds_count{api="Produce",stage="answer"}"#, 22.0),
            (
                r#"penstock_request_bytes_total{api="Produce"}"#,
                22.0 * (Client::frame(0, 12, &request).len() - 4) as f64,
            ),
            (r#"penstock_request_seconds_count{api="Fetch"}"#, 1.0),
            (r#"penstock_produce_errors_total{error="UnknownTopicOrPartition"}"#, 1.0),
            ("penstock_led_partitions", 2.0),
            ("penstock_ready", 1.0),
        ],
    );
    let batch_bytes = batch.len() as f64;
    assert_eq!(scrape.sum("penstock_appended_records_total"), 63.0);
    assert_eq!(scrape.sum("penstock_appended_bytes_total"), 21.0 * batch_bytes);
    assert_eq!(scrape.sum("penstock_shard_connections"), 2.0);
    assert_eq!(scrape.sum("penstock_shard_replicas"), 2.0);
    assert!(scrape.sum(r#"penstock_response_bytes_total{api="Fetch"}"#) > 20.0 * batch_bytes);
    assert!(scrape.sum("penstock_disk_written_bytes_total") > 21.0 * batch_bytes);
    assert!(scrape.sum("penstock_disk_commit_seconds_count") >= 2.0);
    let total = scrape.sum(r#"penstock_request_seconds_sum{api="Produce""#);
    let stages = scrape.sum(r#"penstock_request_stage_seconds_sum{api="Produce""#);
    assert!(total > 0.0 && (total - stages).abs() < 1e-6, "{total} {stages}");
    assert!(scrape.sum("penstock_shard_cpu_seconds_total") > 0.0);
}

#[test]
fn a_fetch_that_waits_for_records_spends_that_time_in_its_answer() {
    let (broker, mut client) = start();
    client.call(12, &fetch_request("t", 0, 0).with_max_wait_ms(300));
    let scrape = Scrape::showing(broker.admin_address(), &[(r#"penstock_request_seconds_count{api="Fetch"}"#, 1.0)]);
    assert_eq!(
        scrape.series[r#"penstock_request_stage_seconds_bucket{api="Fetch",stage="answer",le="0.262144"}"#],
        0.0
    );
}

#[test]
fn lag_sums_a_groups_partitions_however_many_they_are() {
    let (broker, mut client) = start();
    client.create_topic("wide", 600, &[]);
    await_coordinator(&mut client);
    for index in [0, 255, 256, 257, 599] {
        client.produce("wide", index, Batch::of(["a", "b", "c"]).encode()).unwrap();
    }
    wait_until("the load", || commit(&mut client, "g", "t", 0, 50).is_ok());
    let mut request = commit_request("g", "wide", 0, 1, "");
    let partition = request.topics[0].partitions[0].clone();
    request.topics[0].partitions = (0..600).map(|index| partition.clone().with_partition_index(index)).collect();
    client.call(9, &request);

    let lag = |topic| format!(r#"penstock_consumer_lag_records{{group="g",topic="{topic}"}}"#);
    let omitted = ("penstock_consumer_lag_omitted_offsets", 0.0);
    Scrape::showing(broker.admin_address(), &[(&lag("wide"), 10.0), (&lag("t"), 0.0), omitted]);
    assert_eq!(commit(&mut client, "g", "wide", 599, 3), Ok(()));
    Scrape::showing(broker.admin_address(), &[(&lag("wide"), 8.0)]);
}

#[test]
fn names_that_clients_choose_stay_inside_their_labels() {
    let (broker, mut client) = start();
    let (name, escaped) = ("é\"} 1\npenstock_ready 7 \\", r#"é\"} 1\npenstock_ready 7 \\"#);
    client.produce("t", 1, Batch::of(["a"]).encode()).unwrap();
    await_coordinator(&mut client);
    let long = "x".repeat(255);
    for group in [name, &format!("{long}a"), &format!("{long}b")] {
        wait_until("the load", || commit(&mut client, group, "t", 1, 0).is_ok());
    }
    be_throttled(&broker, name);

    let lag = |group| format!(r#"penstock_consumer_lag_records{{group="{group}",topic="t"}}"#);
    Scrape::showing(broker.admin_address(), &[(&lag(escaped), 1.0), (&lag(&long), 2.0), ("penstock_ready", 1.0)]);
    let held = format!(r#"penstock_client_throttle_seconds_total{{user="ANONYMOUS",client_id="{escaped}"}}"#);
    for scrape in [(); 2].map(|()| Scrape::of(broker.admin_address())) {
        assert!(scrape.series[&held] > 0.0);
        assert!((scrape.series[&held] - scrape.series["penstock_throttle_seconds_total"]).abs() < 1e-6);
    }
}

#[test]
fn a_directory_that_is_offline_shows_alone() {
    let mut broker = Broker::prepare(&[]);
    broker.use_directories(&["a", "b"]);
    broker.launch();
    broker.stop();
    fs::write(broker.directory("b/store-0/checkpoint"), "damaged").unwrap();
    broker.launch();
    let online = |name| format!(r#"penstock_disk_online{{dir="{}"}}"#, broker.directory(name).display());
    let scrape = Scrape::showing(broker.admin_address(), &[(&online("a"), 1.0), (&online("b"), 0.0)]);
    assert_eq!(scrape.values("penstock_disk_full").count(), 1);
}

/// The words in these files that look like a metric's name.
fn named_in(files: &[impl AsRef<Path>]) -> BTreeSet<String> {
    let text: String = files.iter().map(|file| fs::read_to_string(file).unwrap()).collect();
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words.filter(|word| word.starts_with("penstock_") || word.starts_with("process_")).map(String::from).collect()
}

#[test]
fn the_dashboard_the_alerts_and_the_docs_name_what_is_served() {
    let (broker, mut client) = start();
    await_coordinator(&mut client);
    wait_until("the load", || commit(&mut client, "g", "t", 0, 0).is_ok());
    client.produce("t", 2, Batch::of(["a"]).encode()).unwrap_err();
    be_throttled(&broker, "app");
    let is_whole = |scrape: &Scrape| {
        ["penstock_consumer_lag_records", "penstock_disk_size_bytes"].iter().all(|it| scrape.values(it).count() > 0)
    };
    let scrape = wait_for("the lag and the disk", || Some(Scrape::of(broker.admin_address())).filter(is_whole));
    let samples = BTreeSet::from_iter(scrape.series.keys().map(|series| series.split('{').next().unwrap().to_owned()));
    let families = BTreeSet::from_iter(scrape.families);

    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let dashboard = root.join("tuning/penstock-dashboard.json");
    serde_json::from_slice::<serde_json::Value>(&fs::read(&dashboard).unwrap()).unwrap();
    for file in [dashboard, root.join("tuning/penstock-alerts.yml")] {
        let named = named_in(&[&file]);
        assert!(named.len() > 10 && named.is_subset(&samples), "{file:?}: {:?}", named.difference(&samples));
    }
    let documented = named_in(&[files_under(&root.join("docs")), vec![root.join("README.md")]].concat());
    assert_eq!(&(&documented - &samples) - &families, BTreeSet::new(), "documented and not served");
    assert_eq!(&families - &documented, BTreeSet::new(), "served and not documented");
}
