//! Groups whose coordinator moves, or cannot write.

use crate::compaction::records;
use crate::groups::{commit_at, commit_request, heartbeat, join_request, listed, offsets, settle};
use crate::harness::{Cluster, outcome, text, wait_for, wait_until};
use kafka_protocol::{ResponseError::*, messages::*};
use rustix::process::Signal;

const OFFSETS: &str = "__consumer_offsets";

/// The broker that is named for the group `g`, once it has loaded its groups and is not `other_than`.
fn coordinator(cluster: &Cluster, other_than: i32) -> i32 {
    wait_for("a coordinator", || {
        let found = cluster.any().call(3, &FindCoordinatorRequest::default().with_key(text("g")));
        let id = Some(*found.node_id).filter(|&id| found.error_code == 0 && id != other_than)?;
        assert_eq!(found.host.as_str(), cluster.address(id).ip().to_string());
        let request = OffsetFetchRequest::default().with_group_id(GroupId(text("g"))).with_topics(None);
        (cluster.client(id).call(7, &request).error_code == 0).then_some(id)
    })
}

fn commit(joined: &JoinGroupResponse, offset: i64) -> OffsetCommitRequest {
    let request = commit_request("g", "t", 0, offset, "").with_member_id(joined.member_id.clone());
    request.with_generation_id_or_member_epoch(joined.generation_id)
}

#[test]
fn members_and_offsets_outlive_their_coordinator_with_no_rebalance() {
    let mut cluster = Cluster::start(&[]);
    cluster.create_topic("t", &[&[1, 2, 3]], &[]);
    let first = coordinator(&cluster, -1);
    let mut client = cluster.client(first);
    let joined = settle(&mut client, &join_request("g", &text("")));
    assert_eq!(commit_at(&mut client, 9, &commit(&joined, 7)), Ok(()));
    for id in 1..=3 {
        let mut client = cluster.client(id);
        wait_until("the load", || client.call(5, &ListGroupsRequest::default()).error_code == 0);
        assert_eq!(listed(&mut client, &ListGroupsRequest::default()).len(), usize::from(id == first));
        assert_eq!(heartbeat(&mut client, "g", &joined), if id == first { Ok(()) } else { Err(NotCoordinator) });
    }

    cluster.node(first).kill();
    let second = coordinator(&cluster, first);
    let mut client = cluster.client(second);
    assert_eq!(heartbeat(&mut client, "g", &joined), Ok(()));
    assert_eq!(offsets(&mut client, "g"), ["t-0=7"]);
    assert_eq!(commit_at(&mut client, 9, &commit(&joined, 8)), Ok(()));

    // A newcomer waits for the old member to join again, and is sent away when the leadership moves back.
    cluster.launch(&[first]);
    (0..4).for_each(|index| drop(cluster.await_in_sync(OFFSETS, index)));
    let mut newcomer = cluster.client(second);
    let parked = newcomer.send(3, &join_request("g", &text("")));
    wait_until("the rebalance", || heartbeat(&mut client, "g", &joined) == Err(RebalanceInProgress));
    (0..4).for_each(|index| super::restore_leader(&cluster, OFFSETS, index));
    assert_eq!(outcome(newcomer.receive(parked).error_code), Err(NotCoordinator));
    assert_eq!(coordinator(&cluster, second), first);
    let mut client = cluster.client(first);
    assert_eq!(heartbeat(&mut client, "g", &joined), Ok(()));
    assert_eq!(offsets(&mut client, "g"), ["t-0=8"]);
}

#[test]
fn with_too_few_replicas_a_group_keeps_its_members_and_commits_later() {
    let mut cluster = Cluster::start_apart(&["offsets.topic.num.partitions=1"]);
    cluster.create_topic("t", &[&[1, 2, 3]], &[]);
    let own = coordinator(&cluster, -1);
    let mut client = cluster.client(own);
    let joined = settle(&mut client, &join_request("g", &text("")));
    assert_eq!(commit_at(&mut client, 9, &commit(&joined, 1)), Ok(()));

    let others = Vec::from_iter((1..=3).filter(|&id| id != own));
    others.iter().for_each(|&id| cluster.node(id).kill());
    cluster.await_state(OFFSETS, 0, |state| state.in_sync == [own]);
    assert_eq!(commit_at(&mut client, 9, &commit(&joined, 2)), Err(CoordinatorNotAvailable));
    assert_eq!(outcome(client.call(3, &join_request("g", &text(""))).error_code), Err(CoordinatorNotAvailable));
    assert_eq!(heartbeat(&mut client, "g", &joined), Ok(()));
    assert_eq!(offsets(&mut client, "g"), ["t-0=1"]);

    cluster.launch(&others[..1]);
    wait_until("the commit", || commit_at(&mut client, 9, &commit(&joined, 2)).is_ok());

    // This commit may reach the log before the loss is known. If so, no later coordinator may disagree with this one.
    cluster.node(others[0]).kill();
    assert_eq!(commit_at(&mut client, 9, &commit(&joined, 3)), Err(CoordinatorNotAvailable));
    cluster.launch(&others);
    cluster.await_in_sync(OFFSETS, 0);
    wait_until("the group", || heartbeat(&mut client, "g", &joined).is_ok());
    let before = offsets(&mut client, "g");
    cluster.node(own).stop();
    assert_eq!(offsets(&mut cluster.client(coordinator(&cluster, own)), "g"), before);
}

#[test]
fn a_compacted_log_survives_a_failover_and_a_deposed_coordinator_confirms_nothing() {
    let patient = ["broker.session.timeout.ms=120000", "replica.stall.time.max.ms=120000"];
    let mut cluster = Cluster::start_apart(
        &[&patient[..], &["offsets.topic.num.partitions=1", "log.cleaner.backoff.ms=50"]].concat(),
    );
    cluster.create_topic("t", &[&[1, 2, 3], &[1, 2, 3]], &[]);
    let first = coordinator(&cluster, -1);
    let mut client = cluster.client(first);
    assert_eq!(commit_at(&mut client, 9, &commit_request("g", "t", 1, 5, "")), Ok(()));
    let padded = commit_request("g", "t", 0, 6, &"x".repeat(4000));
    (0..300).for_each(|_| assert_eq!(commit_at(&mut client, 9, &padded), Ok(())));
    wait_until("compaction", || records(&mut client, OFFSETS).len() < 280);

    cluster.node(first).kill();
    let second = coordinator(&cluster, first);
    let mut client = cluster.client(second);
    assert_eq!(offsets(&mut client, "g"), ["t-0=6", "t-1=5"]);
    cluster.launch(&[first]);
    cluster.await_in_sync(OFFSETS, 0);

    // The third replica holds the commit up until the leadership has moved.
    let third = 1 + 2 + 3 - first - second;
    cluster.signal(&[third], Signal::STOP);
    let pending = client.send(9, &commit_request("g", "t", 0, 7, ""));
    let elect_all = ElectLeadersRequest::default().with_topic_partitions(None);
    assert_eq!(outcome(cluster.client(first).call(2, &elect_all).error_code), Ok(()));
    assert_eq!(outcome(client.receive(pending).topics[0].partitions[0].error_code), Err(NotCoordinator));
    cluster.signal(&[third], Signal::CONT);
    assert_eq!(coordinator(&cluster, second), first);
    assert_eq!(offsets(&mut cluster.client(first), "g")[1], "t-1=5");
}
