//! What a restart finds: after a clean stop, after `kill -9`, and after damage to the disk.

use crate::harness::{Batch, Broker, Client, batch, noise, outcome, produce_request, wait_until};
use std::{
    collections::VecDeque,
    fs,
    net::SocketAddr,
    os::unix::fs::FileExt,
    path::PathBuf,
    sync::atomic::{AtomicUsize, Ordering},
    thread,
};

const PARTITIONS: i32 = 4;

/// The value that belongs at an offset: from a few bytes to many blocks.
fn value(partition: i32, offset: i64) -> Vec<u8> {
    noise((offset * 100 + i64::from(partition)) as u64, 32 << (offset * 7 % 11))
}

fn batch_at(partition: i32, offset: i64, records: i64) -> Batch {
    Batch::of((offset..offset + records).map(|offset| value(partition, offset)))
}

fn fill(broker: &Broker, batches: i64, records_per_batch: i64) {
    let mut client = broker.client();
    client.create_topic("t", PARTITIONS, &[]);
    for offset in (0..batches).map(|index| index * records_per_batch) {
        for partition in 0..PARTITIONS {
            let batch = batch_at(partition, offset, records_per_batch);
            assert_eq!(client.produce("t", partition, batch.encode()), Ok(offset));
        }
    }
}

/// Checks every value from `from` on, and gives the log's end.
#[track_caller]
fn verify(client: &mut Client, partition: i32, from: i64) -> i64 {
    let records = client.records("t", partition, from);
    for record in &records {
        assert!(record.value.as_deref() == Some(&value(partition, record.offset)), "{partition} at {}", record.offset);
    }
    from + records.len() as i64
}

#[test]
fn cold_reads_find_any_offset() {
    let mut broker = Broker::start(&[]);
    fill(&broker, 200, 3);
    broker.restart();

    let mut client = broker.client();
    for offset in (0..600).rev().step_by(37) {
        let first = batch::decode(&client.fetch("t", 1, offset).records.unwrap()).remove(0);
        assert_eq!(first.records[0].offset, offset - offset % 3, "the batch that holds {offset}");
    }
    for partition in 0..PARTITIONS {
        assert_eq!(verify(&mut client, partition, 0), 600);
    }
}

/// Pipelines idempotent batches from `offset` on until the broker dies, and gives the end of what was acknowledged.
fn write_until_killed(address: SocketAddr, partition: i32, offset: i64, acknowledgements: &AtomicUsize) -> i64 {
    let mut client = Client::connect(address);
    let (mut sent, mut acknowledged) = (offset, offset);
    let mut in_flight = VecDeque::new();
    loop {
        while in_flight.len() < 5 {
            let batch = batch_at(partition, sent, 1).from_producer(7, 0, sent as i32);
            let Ok(pending) = client.try_send(12, &produce_request("t", partition, batch.encode())) else {
                return acknowledged;
            };
            in_flight.push_back(pending);
            sent += 1;
        }
        let Ok(reply) = client.try_receive(in_flight.pop_front().unwrap()) else { return acknowledged };
        let reply = &reply.responses[0].partition_responses[0];
        assert_eq!((outcome(reply.error_code), reply.base_offset), (Ok(()), acknowledged));
        acknowledged += 1;
        acknowledgements.fetch_add(1, Ordering::Relaxed);
    }
}

/// Each round resends what was in flight, as a client would: whether or not it had been stored, it ends up there once.
#[test]
fn kills_under_load_lose_and_repeat_nothing() {
    let mut broker = Broker::start(&[]);
    broker.client().create_topic("t", PARTITIONS, &[]);
    let mut ends = vec![0; PARTITIONS as usize];
    for shards in [1, 8, 2, 3, 2] {
        let (address, count) = (broker.address(), &AtomicUsize::new(0));
        ends = thread::scope(|scope| {
            let writer = |(partition, &end)| scope.spawn(move || write_until_killed(address, partition, end, count));
            let writers: Vec<_> = (0..).zip(&ends).map(writer).collect();
            wait_until("load", || count.load(Ordering::Relaxed) > 1000 || writers.iter().any(|w| w.is_finished()));
            broker.kill();
            writers.into_iter().map(|writer| writer.join().unwrap()).collect()
        });

        broker.set(&format!("shards={shards}"));
        broker.launch();
        for (partition, &acknowledged) in (0..).zip(&ends) {
            let end = verify(&mut broker.client(), partition, 0);
            assert!((acknowledged..=acknowledged + 5).contains(&end), "{acknowledged} acknowledged, {end} stored");
        }
    }
}

/// Flips a bit of partition 1's value at `offset`, and gives the file that holds it.
fn damage(broker: &Broker, offset: i64) -> PathBuf {
    let needle = &value(1, offset)[..32];
    for path in broker.files() {
        if let Some(at) = fs::read(&path).unwrap().windows(needle.len()).position(|window| window == needle) {
            fs::File::options().write(true).open(&path).unwrap().write_all_at(&[needle[0] ^ 1], at as u64).unwrap();
            return path;
        }
    }
    panic!("the value is in no file");
}

fn damage_is_reported_and_contained(batches: i64, offset: i64, stop: fn(&mut Broker)) {
    let mut broker = Broker::start(&["shards=1"]);
    fill(&broker, batches, 1);
    stop(&mut broker);
    let file = damage(&broker, offset);
    broker.launch();

    let mut client = broker.client();
    assert_eq!(client.list_offset("t", 1, -1), Ok(batches), "the log is not cut");
    // Decoding checks each CRC, so a reader gets intact batches up to the damage, and then an error.
    let mut next = 0;
    while let reply = client.fetch("t", 1, next)
        && reply.error_code == 0
    {
        let batches = batch::decode(&reply.records.unwrap());
        assert_eq!(batches.first().map(|batch| batch.records[0].offset), Some(next));
        next += batches.len() as i64;
    }
    assert_eq!(next, offset);
    wait_until("the log to name the file", || broker.log().contains(file.file_name().unwrap().to_str().unwrap()));

    assert_eq!(verify(&mut client, 1, offset + 1), batches);
    assert_eq!(verify(&mut client, 2, 0), batches);
}

#[test]
fn damage_to_an_old_extent_is_reported_and_never_served() {
    damage_is_reported_and_contained(200, 10, Broker::stop);
}

#[test]
fn damage_to_the_replayed_tail_is_not_taken_for_a_torn_write() {
    damage_is_reported_and_contained(10, 5, Broker::kill);
}

#[test]
fn damage_to_the_last_write_before_a_clean_stop_is_not_taken_for_a_torn_write() {
    damage_is_reported_and_contained(10, 9, Broker::stop);
}
