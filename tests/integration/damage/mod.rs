//! Bits flip in a broker's files: alone, in a cluster, and under the offline tools.

mod alone;
mod compacted;
mod replicated;
mod tools;

use crate::harness::{Batch, Broker, Client, batch, noise, outcome, wait_until};
use bytes::Bytes;
use kafka_protocol::ResponseError::{self, KafkaStorageError, NotLeaderOrFollower};
use std::{fs, os::unix::fs::FileExt, path::PathBuf, process::Command};

const KEEP: &[(&str, &str)] = &[("retention.ms", "-1")];
const FAST_SCRUB: &str = "store.scrub.interval.ms=1000";
/// They fill four extents, so the first ones lie before what a start replays.
const BATCHES: i64 = 100;
/// The size of a batch's element in a run's list.
const LISTED_BYTES: usize = 36;

fn value(offset: i64) -> Vec<u8> {
    noise(offset as u64, 40_000)
}

fn timestamp(offset: i64) -> i64 {
    1_700_000_000_000 + offset
}

fn batch_at(offset: i64) -> Bytes {
    Batch::of([value(offset)]).at([timestamp(offset)]).encode()
}

/// Flips a bit at each place of the broker's extents that `find` gives, and returns the last such file.
#[track_caller]
fn flip(broker: &Broker, find: impl Fn(&[u8]) -> Option<usize>) -> PathBuf {
    let mut flipped = None;
    for path in broker.files().into_iter().filter(|path| path.extension().is_some_and(|end| end == "extent")) {
        let Ok(bytes) = fs::read(&path) else { continue };
        if let Some(at) = find(&bytes) {
            let file = fs::File::options().write(true).open(&path).unwrap();
            file.write_all_at(&[bytes[at] ^ 1], at as u64).and_then(|()| file.sync_all()).unwrap();
            flipped = Some(path);
        }
    }
    flipped.expect("it is in some extent")
}

fn places<'a>(bytes: &'a [u8], needle: &'a [u8]) -> impl Iterator<Item = usize> + 'a {
    (0..bytes.len()).filter(move |&at| bytes[at] == needle[0] && bytes[at..].starts_with(needle))
}

fn value_in(bytes: &[u8], offset: i64) -> Option<usize> {
    places(bytes, &value(offset)[..32]).next()
}

#[track_caller]
fn damage_batch(broker: &Broker, offset: i64) -> PathBuf {
    flip(broker, |bytes| value_in(bytes, offset))
}

/// The list that has this batch and the next.
#[track_caller]
fn damage_list(broker: &Broker, offset: i64) {
    let [own, next] = [offset, offset + 1].map(|offset| timestamp(offset).to_le_bytes());
    flip(broker, |bytes| places(bytes, &own).find(|at| bytes[at + LISTED_BYTES..].starts_with(&next)));
}

/// The header of the frame that has this batch.
#[track_caller]
fn damage_frame(broker: &Broker, offset: i64) {
    flip(broker, |bytes| {
        let blocks = (0..value_in(bytes, offset)?).step_by(4096);
        blocks.rev().find(|at| bytes[at + 4..].starts_with(b"PSF")).map(|at| at + 20)
    });
}

/// Reads `t` from `from` to `end` as a consumer does, which pauses on a retriable error. Gives any other with its offset.
#[track_caller]
fn consume(client: &mut Client, from: i64, end: i64) -> Result<(), (i64, ResponseError)> {
    let (mut next, mut failure) = (from, None);
    wait_until("the records", || {
        let reply = client.fetch("t", 0, next);
        failure =
            outcome(reply.error_code).err().filter(|error| ![KafkaStorageError, NotLeaderOrFollower].contains(error));
        for record in batch::decode(&reply.records.unwrap_or_default()).into_iter().flat_map(|batch| batch.records) {
            assert!(record.offset == next && record.value.as_deref() == Some(&value(next)), "at offset {next}");
            next += 1;
        }
        next == end || failure.is_some()
    });
    failure.map_or(Ok(()), |error| Err((next, error)))
}

#[track_caller]
fn await_line(broker: &Broker, part: &str) {
    wait_until(part, || broker.log().contains(part));
}

struct Printed {
    status: i32,
    out: String,
    err: String,
}

fn run(command: &mut Command) -> Printed {
    let output = command.output().unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Printed { status: output.status.code().unwrap(), out, err }
}

fn tool(broker: &Broker, command: &str, arguments: &[&str]) -> Printed {
    run(Command::new(env!("CARGO_BIN_EXE_penstock")).args(["store", command]).arg(broker.data_dir()).args(arguments))
}

#[track_caller]
fn stop_and_verify(broker: &mut Broker) {
    broker.stop();
    let Printed { status, out, err } = tool(broker, "verify", &[]);
    assert_eq!(status, 0, "{out}{err}");
}

/// A stopped broker with the topic `t`, and `other`, which has one record.
fn filled(settings: &[&str]) -> Broker {
    let mut broker = Broker::start(&[&["shards=1"], settings].concat());
    let mut client = broker.client();
    for topic in ["t", "other"] {
        client.create_topic(topic, 1, KEEP);
    }
    assert_eq!(client.produce("other", 0, Batch::of(["a \"b\"\n"]).encode()), Ok(0));
    (0..BATCHES).for_each(|offset| assert_eq!(client.produce("t", 0, batch_at(offset)), Ok(offset)));
    broker.stop();
    broker
}
