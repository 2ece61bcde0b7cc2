//! Topics that share extents give their space back on their own.

use crate::harness::{Batch, Broker, noise, now_ms, outcome, topic_name, wait_until};
use kafka_protocol::messages::DeleteTopicsRequest;

const VALUE_BYTES: usize = 20_000;
const RECORDS: u64 = 400;

#[test]
fn a_topic_that_stays_does_not_keep_the_space_of_those_that_expire_or_are_deleted() {
    let mut broker = Broker::start(&["shards=1", "log.retention.check.interval.ms=50", "store.spare.extents=2"]);
    let mut client = broker.client();
    client.create_topic("kept", 1, &[]);
    client.create_topic("deleted", 1, &[]);
    client.create_topic("expired", 1, &[("retention.ms", "3600000")]);
    for offset in 0..RECORDS {
        for (topic, bytes, age_ms) in [("kept", 1, 0), ("deleted", 3, 0), ("expired", 3, 7_200_000)] {
            let batch = Batch::of([noise(offset, bytes * VALUE_BYTES)]).at([now_ms() - age_ms]);
            assert_eq!(client.produce(topic, 0, batch.encode()), Ok(offset as i64));
        }
    }
    let request = DeleteTopicsRequest::default().with_topic_names(vec![topic_name("deleted")]).with_timeout_ms(30_000);
    assert_eq!(outcome(client.call(5, &request).responses[0].error_code), Ok(()));

    // The harness has extents of 1 MiB: the log's own, two spares, two more for a while, and two of slack.
    let allowed = RECORDS * VALUE_BYTES as u64 * 13 / 10 + (7 << 20);
    wait_until("the cleaner to free the space", || broker.extent_bytes() < allowed);
    broker.kill_and_restart();
    let values = broker.client().values("kept", 0);
    assert!(values.into_iter().eq((0..RECORDS).map(|offset| noise(offset, VALUE_BYTES))));
}
