//! Round trips by rskafka, a client that shares no code with the broker or with the harness.

use crate::harness::{Broker, PATIENCE};
use rskafka::{
    chrono::DateTime,
    client::{
        Client, ClientBuilder,
        partition::{Compression, OffsetAt, UnknownTopicHandling},
    },
    record::Record,
};

const TOPIC: &str = "orders";
const PARTITIONS: i32 = 16;
const RECORDS_PER_BATCH: i64 = 50;
const CODECS: [Compression; 5] =
    [Compression::NoCompression, Compression::Gzip, Compression::Snappy, Compression::Lz4, Compression::Zstd];
const RECORDS_PER_ROUND: i64 = RECORDS_PER_BATCH * CODECS.len() as i64;

/// The record that belongs at an offset. Some have no key, and some no value.
fn record(partition: i32, offset: i64) -> Record {
    Record {
        key: (offset % 3 != 0).then(|| format!("key {offset}").into()),
        value: (offset % 7 != 0).then(|| format!("order {offset} of partition {partition};").repeat(8).into()),
        headers: [("trace".to_owned(), offset.to_be_bytes().into())].into(),
        timestamp: DateTime::from_timestamp_millis(1_700_000_000_000 + offset).unwrap(),
    }
}

fn with_client(broker: &Broker, test: impl AsyncFnOnce(Client)) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let test = async { test(ClientBuilder::new(vec![broker.address().to_string()]).build().await.unwrap()).await };
    runtime.block_on(async { tokio::time::timeout(PATIENCE, test).await }).expect("the client kept retrying");
}

fn start(shards: usize) -> Broker {
    let broker = Broker::start(&[&format!("shards={shards}"), "log.retention.ms=-1"]);
    with_client(&broker, async |client| {
        client.controller_client().unwrap().create_topic(TOPIC, PARTITIONS, 1, 30_000).await.unwrap();
    });
    broker
}

/// Adds a batch in each codec to each partition, then reads this round and all earlier ones back.
fn round_trip(broker: &Broker, round: i64) {
    with_client(broker, async |client| {
        for index in 0..PARTITIONS {
            let partition = client.partition_client(TOPIC, index, UnknownTopicHandling::Retry).await.unwrap();
            let mut end = round * RECORDS_PER_ROUND;
            for codec in CODECS {
                let offsets: Vec<_> = (end..end + RECORDS_PER_BATCH).collect();
                let records = offsets.iter().map(|&offset| record(index, offset)).collect();
                assert_eq!(partition.produce(records, codec).await.unwrap(), offsets);
                end += RECORDS_PER_BATCH;
            }
            assert_eq!(partition.get_offset(OffsetAt::Earliest).await.unwrap(), 0);
            assert_eq!(partition.get_offset(OffsetAt::Latest).await.unwrap(), end);

            let mut next = 0;
            while next < end {
                let (records, high_watermark) = partition.fetch_records(next, 1..20_000, 1000).await.unwrap();
                assert_eq!(high_watermark, end);
                for fetched in records {
                    assert_eq!((fetched.offset, fetched.record), (next, record(index, next)));
                    next += 1;
                }
            }
        }
    });
}

#[test]
fn records_come_back_on_one_shard() {
    round_trip(&start(1), 0);
}

#[test]
fn records_come_back_on_two_shards() {
    round_trip(&start(2), 0);
}

#[test]
fn records_come_back_on_eight_shards() {
    round_trip(&start(8), 0);
}

#[test]
fn records_outlive_changes_of_the_shard_count() {
    let mut broker = start(2);
    round_trip(&broker, 0);
    for (round, shards) in (1..).zip([8, 1, 3]) {
        broker.set(&format!("shards={shards}"));
        broker.restart();
        round_trip(&broker, round);
    }
}
