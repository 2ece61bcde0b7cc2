//! One broker, with nobody to ask.

use super::*;
use crate::harness::topic_name;
use kafka_protocol::{
    ResponseError::CorruptMessage,
    messages::{
        DeleteRecordsRequest,
        delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic},
    },
};

#[test]
fn a_lost_batch_is_corrupt_alone_and_told_once_until_it_is_deleted() {
    let mut broker = filled(&[]);
    let file = damage_batch(&broker, 10);
    broker.launch();
    let mut client = broker.client();
    for _ in 0..3 {
        assert_eq!(consume(&mut client, 0, BATCHES), Err((10, CorruptMessage)));
    }
    assert_eq!(consume(&mut client, 11, BATCHES), Ok(()));
    assert_eq!(client.values("other", 0).len(), 1);
    assert_eq!(client.produce("t", 0, batch_at(BATCHES)), Ok(BATCHES));

    let log = broker.log();
    let [line] = Vec::from_iter(log.lines().filter(|line| line.contains("damage")))[..] else { panic!("{log}") };
    for part in ["ERROR", "Offsets 10 to 10 of t-0", file.to_str().unwrap(), "offset 11", "kafka-delete-records"] {
        assert!(line.contains(part), "{line}");
    }

    let partition = DeleteRecordsPartition::default().with_offset(11);
    let topic = DeleteRecordsTopic::default().with_name(topic_name("t")).with_partitions(vec![partition]);
    let reply = client.call(2, &DeleteRecordsRequest::default().with_topics(vec![topic]).with_timeout_ms(30_000));
    assert_eq!(reply.topics[0].partitions[0].low_watermark, 11);
    stop_and_verify(&mut broker);
}

#[test]
fn a_damaged_list_is_rebuilt_beside_a_lost_batch() {
    let mut broker = filled(&[]);
    damage_list(&broker, 5);
    damage_batch(&broker, 10);
    broker.launch();
    let mut client = broker.client();
    assert_eq!(consume(&mut client, 0, BATCHES), Err((10, CorruptMessage)));
    await_line(&broker, "Mended offsets 0 to");
    assert_eq!(consume(&mut client, 0, BATCHES), Err((10, CorruptMessage)));
    assert_eq!(consume(&mut client, 11, BATCHES), Ok(()));
    broker.stop();
    assert_eq!(broker.log().matches("no replica has a good copy").count(), 1);
    let Printed { status, out, .. } = tool(&broker, "verify", &[]);
    assert!(status == 3 && out.lines().count() == 2 && out.starts_with("t-0: offsets 10 to 10 are damaged"), "{out}");
}

#[test]
fn the_scrub_finds_what_nobody_reads() {
    let mut broker = filled(&[FAST_SCRUB]);
    broker.launch();
    damage_batch(&broker, 20);
    await_line(&broker, "Offsets 20 to 20 of t-0 are damaged");
}
