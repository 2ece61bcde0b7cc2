//! What an operator does to a cluster: restarts, an upgrade, and the way back from lost voters.

use super::{SPREAD, restore_leader};
use crate::harness::{Batch, Client, Cluster, Load, fetch_request, noise, outcome, produce_request, text, wait_until};
use kafka_protocol::{
    ResponseError::{self, *},
    messages::{update_features_request::FeatureUpdateKey, *},
};
use rustix::process::{Resource, Rlimit, prlimit};
use std::{
    net::TcpStream,
    time::{Duration, Instant},
};

const FEATURE: &str = "penstock.metadata.version";

#[test]
fn a_clean_stop_hands_leadership_over_first_and_it_comes_back_unaided() {
    let mut cluster =
        Cluster::start(&["auto.leader.rebalance.enable=true", "leader.imbalance.check.interval.seconds=1"]);
    cluster.create_topic("t", SPREAD, &[]);
    cluster.create_topic("idle", SPREAD, &[]);
    let load = Load::start(&cluster, "t", 3);
    for id in 1..=3 {
        let epoch = cluster.await_state("idle", id - 1, |state| state.leader == id && state.in_sync.len() == 3).epoch;
        let mut fetch = fetch_request("idle", id - 1, 0);
        fetch.topics[0].partitions[0].current_leader_epoch = epoch;
        let mut consumer = cluster.client(id);
        consumer.call(12, &fetch);
        let parked = consumer.send(12, &fetch.with_max_wait_ms(600_000));
        cluster.node(id).stop();
        let heir = *consumer.receive(parked).responses[0].partitions[0].current_leader.leader_id;
        assert!(heir > 0 && heir != id, "broker {id} named {heir} before it went");
        cluster.await_state("t", id - 1, |state| state.leader >= 0 && !state.in_sync.contains(&id));
        load.await_progress();
        cluster.launch(&[id]);
        for index in 0..3 {
            cluster.await_state("t", index, |state| state.leader == index + 1 && state.in_sync.len() == 3);
        }
    }
    load.finish(&cluster);
    // The last has no controller to ask.
    (1..=3).for_each(|id| cluster.node(id).stop());
}

fn level(cluster: &Cluster, id: i32) -> Option<i16> {
    let request =
        ApiVersionsRequest::default().with_client_software_name(text("test")).with_client_software_version(text("1"));
    let features = cluster.client(id).call(4, &request).finalized_features;
    features.iter().find(|feature| &*feature.name == FEATURE).map(|feature| feature.max_version_level)
}

fn set_level(cluster: &Cluster, level: i16) -> Result<(), ResponseError> {
    let update = FeatureUpdateKey::default().with_feature(text(FEATURE)).with_max_version_level(level);
    outcome(cluster.any().call(2, &UpdateFeaturesRequest::default().with_feature_updates(vec![update])).error_code)
}

#[test]
fn a_rolling_upgrade_under_load_ends_at_the_next_feature_level() {
    let mut cluster = Cluster::start(&["feature.level.max=1"]);
    cluster.create_topic("t", SPREAD, &[]);
    let load = Load::start(&cluster, "t", 3);
    let roll = |cluster: &mut Cluster, id| {
        cluster.node(id).stop();
        load.await_progress();
        cluster.launch(&[id]);
        (0..3).for_each(|index| restore_leader(cluster, "t", index));
    };
    for id in 1..=3 {
        assert_eq!(set_level(&cluster, 2), Err(InvalidUpdateVersion), "node {id} could not read it");
        cluster.node(id).unset("feature.level.max");
        roll(&mut cluster, id);
        assert_eq!(level(&cluster, id), Some(1), "the level waits for the operator");
    }
    wait_until("the upgrade", || set_level(&cluster, 2).is_ok());
    wait_until("the new level", || (1..=3).all(|id| level(&cluster, id) == Some(2)));
    assert_eq!(set_level(&cluster, 1), Err(InvalidUpdateVersion));
    // Failovers now write the new level's records.
    roll(&mut cluster, 1);

    let (address, node) = (cluster.address(2), cluster.node(2));
    node.stop();
    node.set("feature.level.max=1");
    node.launch_at(address);
    assert!(!node.await_exit().success() && node.log().contains("supports only levels 1 to 1"));
    load.finish(&cluster);
}

#[test]
fn running_out_of_descriptors_moves_no_leader() {
    let mut cluster = Cluster::prepare(&["broker,controller"; 3], &[]);
    (1..=3).for_each(|id| cluster.node(id).limit("-n 160"));
    let mut cluster = cluster.launched();
    cluster.create_topic("t", SPREAD, &[]);
    let states = |cluster: &Cluster| [0, 1, 2].map(|index| cluster.await_in_sync("t", index));
    let mut leaders = [1, 2, 3].map(|id| cluster.client(id));
    let mut produce_to_all = || {
        let produce =
            |(leader, index): (&mut Client, i32)| leader.produce("t", index, Batch::of(["a"]).encode()).unwrap();
        leaders.iter_mut().zip(0..).map(produce).count()
    };
    produce_to_all();
    let before = (states(&cluster), cluster.quorum().0);

    // First clients take all that they may, and then the limit falls below what is open, so that every accept fails.
    let connect = |cluster: &Cluster, count: usize| {
        let addresses = (1..=3).flat_map(|id| [cluster.address(id), cluster.controller_address(id)]);
        Vec::from_iter(addresses.cycle().take(6 * count).map(|address| TcpStream::connect(address).unwrap()))
    };
    let set_limit = |cluster: &mut Cluster, files| {
        let limit = Rlimit { current: Some(files), maximum: Some(160) };
        (1..=3).for_each(|id| _ = prlimit(cluster.node(id).pid(), Resource::Nofile, limit).unwrap());
    };
    let mut flood = connect(&cluster, 80);
    produce_to_all();
    set_limit(&mut cluster, 8);
    flood.extend(connect(&cluster, 5));
    let pass = |seconds| {
        let end = Instant::now() + Duration::from_secs(seconds);
        wait_until("the time to pass", || Instant::now() > end);
    };
    // Writes go on for longer than a session, until the log needs its next file. Waiting for that is no hung disk.
    for _ in 0..4 {
        produce_to_all();
        pass(1);
    }
    let large = produce_request("t", 0, Batch::of([noise(1, 900_000)]).encode()).with_timeout_ms(1000);
    assert!((0..10).any(|_| leaders[0].call(12, &large).responses[0].partition_responses[0].error_code != 0));
    pass(13);
    assert!((1..=3).all(|id| cluster.node(id).log().contains("Too many open files")));

    set_limit(&mut cluster, 160);
    drop(flood);

    wait_until("room", || (1..=3).all(|id| cluster.router().state_at(id, "t", 0).is_some()));
    assert_eq!((states(&cluster), cluster.quorum().0), before);
    cluster.router().produce("t", 0, Batch::of(["after"]).encode());
}

#[test]
fn a_survivor_recovers_the_quorum_when_the_other_voters_are_lost() {
    let mut cluster = Cluster::start(&[]);
    cluster.create_topic("t", &[&[1, 2, 3]], &[]);
    let acknowledged = Load::start(&cluster, "t", 1).finish(&cluster);
    cluster.await_in_sync("t", 0);
    for id in [2, 3] {
        cluster.node(id).kill();
        std::fs::remove_dir_all(cluster.node(id).data_dir()).unwrap();
    }
    cluster.node(1).stop();
    let output = cluster.node(1).command(&["quorum", "recover", "--yes"]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));

    cluster.launch(&[1]);
    assert!(matches!(cluster.quorum(), (1, voters) if voters.len() == 1));
    cluster.launch(&[2, 3]);
    cluster.await_in_sync("t", 0);
    let router = cluster.router();
    assert_eq!(router.values("t", 0).len(), acknowledged);
    assert_eq!(router.produce("t", 0, Batch::of(["new"]).encode()), acknowledged as i64);
}
