//! Retention moves the log start, and gives the disk space back.

use crate::harness::{Batch, Broker, Client, noise, now_ms, outcome, wait_for, wait_until};
use kafka_protocol::ResponseError;

const VALUE_BYTES: usize = 100_000;
const RECORDS: i64 = 400;
const HOUR_MS: i64 = 3_600_000;

fn start(config: &[(&str, &str)]) -> (Broker, Client) {
    let broker = Broker::start(&["shards=1", "log.retention.check.interval.ms=50", "store.spare.extents=2"]);
    let mut client = broker.client();
    client.create_topic("t", 1, config);
    (broker, client)
}

fn append(client: &mut Client, offsets: std::ops::Range<i64>, timestamp: i64) {
    for offset in offsets {
        let batch = Batch::of([noise(offset as u64, VALUE_BYTES)]).at([timestamp]);
        assert_eq!(client.produce("t", 0, batch.encode()), Ok(offset));
    }
}

#[track_caller]
fn wait_for_space(broker: &Broker) {
    wait_until("dead extents to go", || broker.extent_bytes() < RECORDS as u64 * VALUE_BYTES as u64 / 3);
}

#[track_caller]
fn assert_holds(client: &mut Client, offsets: std::ops::Range<i64>) {
    assert_eq!(client.list_offset("t", 0, -2), Ok(offsets.start));
    assert_eq!(outcome(client.fetch("t", 0, offsets.start - 1).error_code), Err(ResponseError::OffsetOutOfRange));
    let values = client.records("t", 0, offsets.start).into_iter().map(|record| record.value.unwrap());
    assert!(values.eq(offsets.map(|offset| noise(offset as u64, VALUE_BYTES))));
}

#[test]
fn old_records_go_and_young_ones_stay() {
    let (mut broker, mut client) = start(&[("retention.ms", &HOUR_MS.to_string())]);
    append(&mut client, 0..RECORDS, now_ms() - 2 * HOUR_MS);
    append(&mut client, RECORDS..RECORDS + 20, now_ms());

    // Old records that share an extent with young ones may stay with them.
    wait_until("old records to go", || client.list_offset("t", 0, -2).unwrap() > RECORDS - 20);
    wait_for_space(&broker);
    broker.set("log.retention.check.interval.ms=3600000");
    broker.restart();
    let log_start = broker.client().list_offset("t", 0, -2).unwrap();
    assert!((RECORDS - 20..=RECORDS).contains(&log_start), "{log_start}");
    assert_holds(&mut broker.client(), log_start..RECORDS + 20);
}

#[test]
fn a_log_is_cut_down_to_its_size_limit_and_never_below() {
    let (broker, mut client) = start(&[("retention.bytes", &(30 * VALUE_BYTES).to_string())]);
    append(&mut client, 0..RECORDS, now_ms());

    let log_start =
        wait_for("the log to shrink", || client.list_offset("t", 0, -2).ok().filter(|&at| at > RECORDS - 45));
    wait_for_space(&broker);
    assert!(log_start <= RECORDS - 30, "{log_start}");
    assert_eq!(client.records("t", 0, RECORDS - 30).len(), 30);
}

#[test]
fn offsets_go_on_after_everything_has_expired() {
    let (mut broker, mut client) = start(&[("retention.ms", &HOUR_MS.to_string())]);
    append(&mut client, 0..3, now_ms() - 2 * HOUR_MS);
    wait_until("the log to empty", || client.list_offset("t", 0, -2) == Ok(3));

    broker.kill_and_restart();
    append(&mut broker.client(), 3..5, now_ms());
    assert_holds(&mut broker.client(), 3..5);
}

#[test]
fn a_topic_without_limits_keeps_what_shares_extents_with_expired_records() {
    let (mut broker, mut client) = start(&[("retention.ms", &HOUR_MS.to_string())]);
    client.create_topic("kept", 1, &[("retention.ms", "-1")]);
    let old = now_ms() - 2 * HOUR_MS;
    for step in 0..5 {
        assert_eq!(client.produce("kept", 0, Batch::of([step.to_string()]).at([old]).encode()), Ok(step));
        append(&mut client, step * RECORDS / 5..(step + 1) * RECORDS / 5, old);
    }
    wait_for_space(&broker);

    broker.kill_and_restart();
    assert_eq!(broker.client().values("kept", 0), ["0", "1", "2", "3", "4"]);
}
