//! What an acknowledgement is worth when brokers fail.

use super::{PREFERRED, SPREAD, UNCLEAN, elect, restore_leader};
use crate::bench::Bench;
use crate::harness::{Batch, Cluster, Load, fetch_request, noise, outcome, produce_request, wait_until};
use kafka_protocol::ResponseError::*;
use rustix::process::Signal;

#[test]
fn a_retry_after_a_failover_is_stored_once_and_the_old_leader_names_the_new() {
    let mut cluster = Cluster::start(&[]);
    // The first to die also leads the controllers.
    let (old, _) = cluster.quorum();
    cluster.create_topic("t", &[SPREAD[old as usize - 1]], &[]);
    let router = cluster.router();
    let producer = router.producer_id();
    let batch = |value, sequence| Batch::of([value]).from_producer(producer, 0, sequence).encode();
    let (first, second) = (batch("a", 0), batch("b", 1));
    assert_eq!(router.produce("t", 0, first.clone()), 0);

    cluster.node(old).kill();
    assert_eq!(router.produce("t", 0, first), 0);
    assert_eq!(router.produce("t", 0, second.clone()), 1);
    cluster.launch(&[old]);
    let state = cluster.await_in_sync("t", 0);
    assert_ne!(state.leader, old);

    let (mut client, address) = (cluster.client(old), cluster.address(state.leader));
    let expected_endpoint = [(state.leader, address.ip().to_string(), i32::from(address.port()))];
    let reply = client.call(12, &produce_request("t", 0, second.clone()));
    let refusal = &reply.responses[0].partition_responses[0];
    assert_eq!(outcome(refusal.error_code), Err(NotLeaderOrFollower));
    assert_eq!((*refusal.current_leader.leader_id, refusal.current_leader.leader_epoch), (state.leader, state.epoch));
    let endpoints = reply.node_endpoints.iter().map(|it| (*it.node_id, it.host.to_string(), it.port));
    assert_eq!(Vec::from_iter(endpoints), expected_endpoint);

    let mut fetch = fetch_request("t", 0, 0);
    (fetch.topics[0].topic_id, fetch.topics[0].partitions[0].current_leader_epoch) = (client.topic_id("t"), 0);
    let reply = client.call(16, &fetch);
    let refusal = &reply.responses[0].partitions[0];
    assert!(matches!(outcome(refusal.error_code), Err(FencedLeaderEpoch | NotLeaderOrFollower)), "{refusal:?}");
    assert_eq!((*refusal.current_leader.leader_id, refusal.current_leader.leader_epoch), (state.leader, state.epoch));
    let endpoints = reply.node_endpoints.iter().map(|it| (*it.node_id, it.host.to_string(), it.port));
    assert_eq!(Vec::from_iter(endpoints), expected_endpoint);

    restore_leader(&cluster, "t", 0);
    assert_eq!(router.produce("t", 0, second), 1, "it learnt the producer's state while it caught up");
    assert_eq!(router.values("t", 0), ["a", "b"]);
}

#[test]
fn with_too_few_replicas_a_write_is_refused_and_its_retry_succeeds_once() {
    let mut cluster = Cluster::start_apart(&[]);
    cluster.create_topic("t", &[&[1, 2, 3]], &[]);
    let router = cluster.router();
    let producer = router.producer_id();
    let batch = |value, sequence| Batch::of([value]).from_producer(producer, 0, sequence).encode();
    cluster.node(3).kill();
    assert_eq!(router.produce("t", 0, batch("two are enough", 0)), 0);

    cluster.node(2).kill();
    // This one may reach the log before the leader hears of the loss.
    let (mut client, retried) = (cluster.client(1), batch("retried", 1));
    let early = client.produce("t", 0, retried.clone());
    assert!(matches!(early, Err(NotEnoughReplicas | NotEnoughReplicasAfterAppend)), "{early:?}");
    cluster.await_state("t", 0, |state| state.in_sync == [1]);
    for acks in [-1, 1] {
        let reply = client.call(12, &produce_request("t", 0, Batch::of(["refused"]).encode()).with_acks(acks));
        assert_eq!(outcome(reply.responses[0].partition_responses[0].error_code), Err(NotEnoughReplicas), "{acks}");
    }
    assert_eq!(client.values("t", 0), ["two are enough"]);

    cluster.launch(&[3]);
    assert_eq!([(); 2].map(|()| router.produce("t", 0, retried.clone())), [1, 1]);
    let reply = client.call(12, &produce_request("t", 0, Batch::of(["acks=1"]).encode()).with_acks(1));
    assert_eq!(outcome(reply.responses[0].partition_responses[0].error_code), Ok(()));
    cluster.node(1).kill();
    cluster.launch(&[2]);
    assert_eq!(router.values("t", 0), ["two are enough", "retried", "acks=1"]);
}

#[test]
fn a_replica_that_lacks_records_leads_only_if_the_operator_asks() {
    let mut cluster = Cluster::start_apart(&[]);
    cluster.create_topic("t", &[&[1, 2]], &[("min.insync.replicas", "1")]);
    let router = cluster.router();
    let produce = |value| router.produce("t", 0, Batch::of([value]).encode());
    assert_eq!(produce("shared"), 0);
    assert_eq!(elect(&cluster, UNCLEAN, "t", 0), Err(ElectionNotNeeded));
    cluster.node(2).stop();
    assert_eq!([produce("lost"), produce("lost too")], [1, 2]);
    let old_epoch = cluster.await_state("t", 0, |state| state.in_sync == [1]).epoch;
    cluster.node(1).kill();
    cluster.launch(&[2]);
    cluster.await_state("t", 0, |state| state.leader == -1);
    assert_eq!(elect(&cluster, PREFERRED, "t", 0), Err(PreferredLeaderNotAvailable));

    assert_eq!(elect(&cluster, UNCLEAN, "t", 0), Ok(()));
    assert_eq!(produce("new"), 1);
    // A consumer that has read what was lost is told where to go back to.
    let mut fetch = fetch_request("t", 0, 3);
    fetch.topics[0].partitions[0].last_fetched_epoch = old_epoch;
    let told = cluster.client(2).call(12, &fetch).responses.remove(0).partitions.remove(0);
    assert_eq!((outcome(told.error_code), told.diverging_epoch.end_offset), (Ok(()), 1));

    cluster.launch(&[1]);
    restore_leader(&cluster, "t", 0);
    assert_eq!(router.values("t", 0), ["shared", "new"]);
}

#[test]
fn a_wiped_node_catches_up_and_can_lead_again() {
    let mut cluster = Cluster::start(&[]);
    cluster.create_topic("t", SPREAD, &[]);
    cluster.create_topic("large", &[&[1, 2, 3]], &[]);
    let (router, load) = (cluster.router(), Load::start(&cluster, "t", 3));
    let (producer, values) = (router.producer_id(), Vec::from_iter((0..20).map(|seed| noise(seed, 200_000))));
    for (sequence, value) in (0..).zip(&values) {
        router.produce("large", 0, Batch::of([value]).from_producer(producer, 0, sequence).encode());
    }
    let former_self = cluster.quorum().1[0];
    cluster.wipe(1);
    restore_leader(&cluster, "t", 0);
    restore_leader(&cluster, "large", 0);
    assert!(router.values("large", 0) == values);
    // The controllers can spare another node only if the wiped one votes again.
    wait_until("the new voter", || {
        let voters = cluster.quorum().1;
        voters.len() == 3 && voters[0].0 == 1 && !voters.contains(&former_self)
    });
    cluster.node(2).kill();
    load.finish(&cluster);
}

#[test]
fn buffered_topics_and_zero_copy_sends_survive_a_failover() {
    let mut cluster = Cluster::start(&["replica.socket.zero.copy=true"]);
    cluster.create_topic("t", SPREAD, &[("durability", "buffered")]);
    cluster.create_topic("large", &[&[1, 2, 3]], &[]);
    let (router, load) = (cluster.router(), Load::start(&cluster, "t", 3));
    let (producer, values) = (router.producer_id(), Vec::from_iter((0..20).map(|seed| noise(seed, 300_000))));
    for (sequence, value) in (0..).zip(&values) {
        router.produce("large", 0, Batch::of([value]).from_producer(producer, 0, sequence).encode());
    }
    cluster.node(1).kill();
    load.await_progress();
    assert!(router.values("large", 0) == values);
    cluster.launch(&[1]);
    restore_leader(&cluster, "t", 0);
    load.finish(&cluster);
}

#[test]
fn a_buffered_topic_takes_acks_1_on_the_leader_alone() {
    let mut cluster = Cluster::start_apart(&["durability=buffered", "broker.session.timeout.ms=60000"]);
    cluster.create_topic("t", &[&[1, 2, 3]], &[]);
    let router = cluster.router();
    router.produce("t", 0, Batch::of(["all"]).encode());
    cluster.signal(&[2, 3], Signal::STOP);
    let mut client = cluster.client(1);
    let reply = client.call(12, &produce_request("t", 0, Batch::of(["leader"]).encode()).with_acks(1));
    assert_eq!(outcome(reply.responses[0].partition_responses[0].error_code), Ok(()));
    assert_eq!(client.values("t", 0), ["all"], "consumers still see only what is committed");
    cluster.signal(&[2, 3], Signal::CONT);
    wait_until("the commit", || client.values("t", 0) == ["all", "leader"]);
}

#[test]
fn the_load_generator_follows_its_leaders() {
    let mut cluster = Cluster::start(&[]);
    let options = "--topic load --keep-topic --replication-factor 3 --rate 500 --duration 4 --timeout 60";
    let bench = Bench::start(cluster.address(1), options);
    let state = cluster.await_in_sync("load", 0);
    assert_eq!(state.replicas.len(), 3);
    wait_until("some records", || cluster.client(state.leader).list_offset("load", 0, -1).is_ok_and(|end| end > 0));
    cluster.node(state.leader).kill();
    let report = bench.finish().expect_pass();
    assert!(report["retries"].as_u64().unwrap() > 0, "{report:#}");
}
