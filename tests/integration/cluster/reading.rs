//! Consumers that read from a follower in their rack.

use crate::harness::{Batch, Cluster, batch, fetch_request, outcome, text, wait_until};
use kafka_protocol::ResponseError::NotLeaderOrFollower;

#[test]
fn a_consumer_is_sent_to_an_in_sync_replica_in_its_rack() {
    let mut cluster =
        Cluster::start_apart(&["replica.selector.class=org.apache.kafka.common.replica.RackAwareReplicaSelector"]);
    cluster.create_topic("t", &[&[1, 2]], &[]);
    let router = cluster.router();
    router.produce("t", 0, Batch::of(["a"]).encode());
    // Each would outlast the test's patience if it waited for records.
    let request = |rack, offset| fetch_request("t", 0, offset).with_rack_id(text(rack)).with_max_wait_ms(600_000);
    let mut leader = cluster.client(1);
    let mut ask = |rack, offset| {
        let reply = leader.call(12, &request(rack, offset)).responses.remove(0).partitions.remove(0);
        assert_eq!((outcome(reply.error_code), reply.high_watermark), (Ok(()), 1));
        (*reply.preferred_read_replica, batch::decode(&reply.records.unwrap()).len())
    };
    assert_eq!(ask("rack-2", 0), (2, 0));
    assert_eq!(ask("rack-2", 1), (2, 0));
    assert_eq!(["rack-1", "rack-3", "elsewhere", ""].map(|rack| ask(rack, 0)), [(-1, 1); 4]);
    assert_eq!(ask("rack-2", 0), (2, 0));

    let mut follower = cluster.client(2);
    wait_until("the follower to serve", || follower.fetch("t", 0, 0).high_watermark == 1);
    let parked = follower.send(12, &request("rack-2", 1));
    router.produce("t", 0, Batch::of(["b"]).encode());
    let reply = follower.receive(parked).responses.remove(0).partitions.remove(0);
    assert_eq!((*reply.preferred_read_replica, batch::decode(&reply.records.unwrap()).len()), (-1, 1));
    assert_eq!(follower.values("t", 0), ["a", "b"]);
    let too_old = follower.call(10, &fetch_request("t", 0, 0)).responses.remove(0).partitions.remove(0);
    assert_eq!(outcome(too_old.error_code), Err(NotLeaderOrFollower));
    assert_eq!(outcome(cluster.client(3).fetch("t", 0, 0).error_code), Err(NotLeaderOrFollower));

    cluster.node(2).kill();
    cluster.await_state("t", 0, |state| state.in_sync == [1]);
    let reply = leader.call(12, &request("rack-2", 0)).responses.remove(0).partitions.remove(0);
    assert_eq!((*reply.preferred_read_replica, batch::decode(&reply.records.unwrap()).len()), (-1, 2));
}
