//! Compacted topics on one broker.

use crate::harness::{Batch, Broker, Client, Codec, Record, batch, now_ms, outcome, text, topic_name, wait_until};
use bytes::Bytes;
use kafka_protocol::messages::{
    DeleteRecordsRequest, IncrementalAlterConfigsRequest,
    delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic},
    incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig},
};

const EAGER: [(&str, &str); 3] =
    [("cleanup.policy", "compact"), ("segment.ms", "1"), ("min.cleanable.dirty.ratio", "0")];

/// The batches of partition 0, as a consumer gets them on its way to the high watermark.
fn batches(client: &mut Client, topic: &str) -> Vec<Batch> {
    let (mut batches, mut next) = (Vec::new(), client.list_offset(topic, 0, -2).unwrap_or(0));
    loop {
        let reply = client.fetch(topic, 0, next);
        assert_eq!(outcome(reply.error_code), Ok(()), "fetching {topic} at {next}");
        if next >= reply.high_watermark {
            return batches;
        }
        let (bytes, start) = (reply.records.unwrap_or_default(), next);
        let mut rest = &bytes[..];
        for batch in batch::decode(&bytes) {
            let int = |at: usize| i32::from_be_bytes(rest[at..at + 4].try_into().unwrap());
            next = i64::from_be_bytes(rest[..8].try_into().unwrap()) + i64::from(int(23)) + 1;
            rest = &rest[12 + int(8) as usize..];
            batches.push(batch);
        }
        assert!(next > start, "{topic} gave nothing at {next}, below its high watermark");
    }
}

pub fn records(client: &mut Client, topic: &str) -> Vec<Record> {
    batches(client, topic).into_iter().flat_map(|batch| batch.records).collect()
}

fn offsets(client: &mut Client, topic: &str) -> Vec<i64> {
    records(client, topic).iter().map(|record| record.offset).collect()
}

fn await_offsets(client: &mut Client, topic: &str, expected: &[i64]) {
    wait_until(&format!("{topic} to hold {expected:?}"), || offsets(client, topic) == expected);
}

/// From `key=value`, or a key alone for a tombstone.
fn keyed(records: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Batch {
    let mut batch = Batch::of(records);
    for record in &mut batch.records {
        let text = record.value.take().unwrap();
        let at = text.iter().position(|byte| *byte == b'=');
        (record.key, record.value) = (Some(text.slice(..at.unwrap_or(text.len()))), at.map(|at| text.slice(at + 1..)));
    }
    batch
}

fn start(settings: &[&str], config: &[(&str, &str)]) -> (Broker, Client) {
    let broker = Broker::start(&[&["shards=1", "log.cleaner.backoff.ms=50"], settings].concat());
    let mut client = broker.client();
    let eager = EAGER.into_iter().filter(|(key, _)| config.iter().all(|(given, _)| given != key));
    client.create_topic("t", 1, &Vec::from_iter(eager.chain(config.iter().copied())));
    (broker, client)
}

fn write(client: &mut Client, batch: Batch) -> i64 {
    client.produce("t", 0, batch.encode()).unwrap()
}

fn set(client: &mut Client, key: &str, value: &str) {
    let config = AlterableConfig::default().with_name(text(key)).with_value(Some(text(value)));
    let topic = AlterConfigsResource::default().with_resource_type(2).with_resource_name(text("t"));
    let request = IncrementalAlterConfigsRequest::default().with_resources(vec![topic.with_configs(vec![config])]);
    assert_eq!(client.call(1, &request).responses[0].error_code, 0);
}

/// Returns once the store has sealed what was written before, and has had a whole round after that.
fn await_rounds(client: &mut Client, name: &str) {
    client.create_topic(name, 1, &[&EAGER[..], &[("delete.retention.ms", "0")]].concat());
    client.produce(name, 0, keyed(["k"]).encode()).unwrap();
    await_offsets(client, name, &[]);
}

#[test]
fn the_newest_record_of_each_key_stays_as_it_was_in_every_codec() {
    let (mut broker, mut client) = start(&[], &[]);
    for (number, codec) in (0..).zip(Codec::ALL) {
        let batch = keyed(["shared=old".into(), format!("own{number}=kept"), "shared=new".into()]);
        write(&mut client, batch.at([1000, 3000, 2000]).compressed(codec).from_producer(9, 1, 3 * number));
    }
    await_offsets(&mut client, "t", &[1, 4, 7, 10, 13, 14]);
    let compacted = batches(&mut client, "t");
    for ((number, codec), batch) in (0..).zip(Codec::ALL).zip(&compacted) {
        assert_eq!(
            (batch.codec, batch.producer_id, batch.producer_epoch, batch.base_sequence),
            (codec, 9, 1, 3 * number)
        );
        assert_eq!((batch.records[0].timestamp, batch.records[0].value.clone()), (3000, Some(Bytes::from("kept"))));
    }
    broker.kill_and_restart();
    // A kill before the checkpoint undoes the compaction, which is then done again.
    wait_until("the same batches", || batches(&mut broker.client(), "t") == compacted);
}

#[test]
fn a_tombstone_stays_for_its_retention_and_the_end_stays_within_reach() {
    let (_broker, mut client) = start(&[], &[("delete.retention.ms", "3000")]);
    write(&mut client, keyed(["a=1", "b=1"]));
    let written_ms = now_ms();
    write(&mut client, keyed(["a"]).at([1234]));
    wait_until("the tombstone to go", || {
        let records = records(&mut client, "t");
        assert!(records.iter().all(|record| record.value.is_some() || record.timestamp == 1234));
        records.len() == 1
    });
    assert!(now_ms() >= written_ms + 3000);
    assert_eq!((offsets(&mut client, "t"), batches(&mut client, "t").len()), (vec![1], 2));
    assert_eq!([-2, -1].map(|time| client.list_offset("t", 0, time)), [Ok(0), Ok(3)]);
}

#[test]
fn times_and_deletions_work_across_gaps_and_empty_batches() {
    let (_broker, mut client) = start(&[], &[("cleanup.policy", "compact,delete"), ("retention.ms", "-1")]);
    // The first stays as a header, and the second goes.
    for (record, time) in [("a=1", 9000), ("a=2", 8000), ("b=1", 2000), ("a=3", 7000), ("a=4", 4000), ("c=1", 3000)] {
        write(&mut client, keyed([record]).at([time]));
    }
    await_offsets(&mut client, "t", &[2, 4, 5]);
    let find = |client: &mut Client| [0, 2001, 4001, -3].map(|time| client.list_offset("t", 0, time).unwrap());
    assert_eq!(find(&mut client), [2, 4, -1, 4]);

    let partition = DeleteRecordsPartition::default().with_offset(3);
    let topic = DeleteRecordsTopic::default().with_name(topic_name("t")).with_partitions(vec![partition]);
    let deleted = client.call(2, &DeleteRecordsRequest::default().with_topics(vec![topic]).with_timeout_ms(30_000));
    assert_eq!(deleted.topics[0].partitions[0].low_watermark, 3);
    assert_eq!((offsets(&mut client, "t"), find(&mut client)), (vec![4, 5], [4, 4, -1, 4]));
}

#[test]
fn retention_deletes_a_compacted_log() {
    let config = [("cleanup.policy", "compact,delete"), ("retention.ms", "-1")];
    let (_broker, mut client) = start(&["log.retention.check.interval.ms=50"], &config);
    ["a=1", "a=2", "a=3"].into_iter().for_each(|record| _ = write(&mut client, keyed([record])));
    await_offsets(&mut client, "t", &[2]);
    set(&mut client, "retention.ms", "1");
    wait_until("retention", || client.list_offset("t", 0, -2) == Ok(3));
}

#[test]
fn a_topic_is_compacted_only_while_its_policy_says_so() {
    let (_broker, mut client) = start(&[], &[("cleanup.policy", "delete")]);
    write(&mut client, Batch::of(["no key"]));
    write(&mut client, keyed(["a=1", "a=2"]));
    await_rounds(&mut client, "first");
    assert_eq!(offsets(&mut client, "t"), [0, 1, 2]);
    set(&mut client, "cleanup.policy", "compact");
    await_offsets(&mut client, "t", &[2]);

    set(&mut client, "cleanup.policy", "delete");
    write(&mut client, keyed(["a=3"]));
    await_rounds(&mut client, "second");
    assert_eq!(offsets(&mut client, "t"), [2, 3]);
}

#[test]
fn a_restart_remembers_what_is_clean() {
    let (mut broker, mut client) = start(&[], &[("min.cleanable.dirty.ratio", "0.5")]);
    write(&mut client, keyed((0..1000).map(|number| format!("{}=old", number % 999))));
    wait_until("compaction", || offsets(&mut client, "t").len() == 999);
    // By then the first compaction is durable.
    await_rounds(&mut client, "first");
    broker.kill_and_restart();
    let client = &mut broker.client();
    wait_until("the partition", || client.list_offset("t", 0, -1).is_ok());
    write(client, keyed(["1=new"]));
    await_rounds(client, "second");
    assert_eq!(offsets(client, "t").len(), 1000, "it is not dirty enough");
    set(client, "max.compaction.lag.ms", "1");
    wait_until("the maximum lag", || offsets(client, "t").len() == 999);
}

#[test]
fn more_keys_than_fit_in_memory_are_compacted() {
    let (_broker, mut client) = start(&["memory.bytes=67108864"], &[("cleanup.policy", "delete")]);
    const KEYS: i64 = 120_000;
    for first in (0..KEYS + 40_000).step_by(40_000) {
        write(&mut client, keyed((first..first + 40_000).map(|number| format!("{}=", number % KEYS))));
    }
    set(&mut client, "cleanup.policy", "compact");
    wait_until("compaction", || client.list_offset("t", 0, 0) == Ok(40_000));
    assert!(offsets(&mut client, "t").into_iter().eq(40_000..KEYS + 40_000));
}

#[test]
fn damage_stops_the_compaction_of_its_own_partition_alone() {
    const MARKER: &[u8] = b"to be damaged";
    let (mut broker, mut client) = start(&[], &[("cleanup.policy", "delete")]);
    for record in ["a=1", "b=to be damaged", "a=2"] {
        write(&mut client, keyed([record]));
    }
    await_rounds(&mut client, "first");
    broker.stop();
    for path in broker.files() {
        let mut bytes = std::fs::read(&path).unwrap();
        if let Some(at) = bytes.windows(MARKER.len()).position(|window| window == MARKER) {
            bytes[at] ^= 1;
            std::fs::write(&path, bytes).unwrap();
        }
    }
    broker.launch();
    let client = &mut broker.client();
    set(client, "cleanup.policy", "compact");
    wait_until("the failure", || broker.log().contains("Cannot compact t-0"));
    await_rounds(client, "second");
    assert_eq!(batch::decode(&client.fetch("t", 0, 2).records.unwrap())[0].records[0].value, Some(Bytes::from("2")));
}
