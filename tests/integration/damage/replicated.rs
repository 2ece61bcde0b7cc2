//! Three replicas, of which broker 1 is the preferred leader.

use super::*;
use crate::harness::{Cluster, Record, text, topic_name, wait_for};
use kafka_protocol::{
    ResponseError::{CorruptMessage, ElectionNotNeeded},
    messages::{
        ElectLeadersRequest, IncrementalAlterConfigsRequest,
        elect_leaders_request::TopicPartitions,
        incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig},
    },
};

fn filled_cluster(settings: &[&str], batch_at: impl Fn(i64) -> Bytes) -> Cluster {
    let cluster = Cluster::start_apart(&[&["shards=2"], settings].concat());
    cluster.create_topic("t", &[&[1, 2, 3]], KEEP);
    let router = cluster.router();
    (0..BATCHES).for_each(|offset| assert_eq!(router.produce("t", 0, batch_at(offset)), offset));
    cluster.await_in_sync("t", 0);
    cluster
}

/// A broker that runs would serve its cache.
fn damage_while_stopped(cluster: &mut Cluster, id: i32, damage: impl Fn(&Broker)) {
    cluster.node(id).stop();
    damage(cluster.node(id));
    cluster.launch(&[id]);
    cluster.await_in_sync("t", 0);
}

fn elect_first(cluster: &Cluster) -> Option<Result<(), ResponseError>> {
    let wanted = TopicPartitions::default().with_topic(topic_name("t")).with_partitions(vec![0]);
    let request = ElectLeadersRequest::default().with_topic_partitions(Some(vec![wanted]));
    let results = cluster.any().call(2, &request).replica_election_results;
    results.first().map(|result| outcome(result.partition_result[0].error_code))
}

fn lead_on_first(cluster: &Cluster) -> Client {
    wait_until("the election", || elect_first(cluster) == Some(Err(ElectionNotNeeded)));
    cluster.await_state("t", 0, |state| state.leader == 1);
    cluster.client(1)
}

#[test]
fn a_leader_mends_a_batch_and_a_list_while_consumers_only_pause() {
    let mut cluster = filled_cluster(&[], batch_at);
    damage_while_stopped(&mut cluster, 1, |broker| {
        damage_batch(broker, 10);
        damage_batch(broker, 11);
        damage_list(broker, 30);
    });
    assert_eq!(consume(&mut lead_on_first(&cluster), 0, BATCHES), Ok(()));
    wait_until("all repairs", || cluster.node(1).log().matches("Mended").count() >= 2);
    stop_and_verify(cluster.node(1));
}

#[test]
fn a_follower_mends_what_the_scrub_finds_also_in_its_current_extent() {
    let mut cluster = filled_cluster(&[FAST_SCRUB], batch_at);
    for offset in [10, BATCHES - 1] {
        damage_batch(cluster.node(2), offset);
        await_line(cluster.node(2), &format!("Mended offsets {offset} to {offset} of t-0"));
    }
    stop_and_verify(cluster.node(2));
}

#[test]
fn a_run_whose_list_is_lost_is_put_together_from_replicas_with_damage_of_their_own() {
    let mut cluster = filled_cluster(&[], batch_at);
    damage_while_stopped(&mut cluster, 2, |broker| drop(damage_batch(broker, 4)));
    damage_while_stopped(&mut cluster, 3, |broker| drop(damage_batch(broker, 8)));
    damage_while_stopped(&mut cluster, 1, |broker| {
        damage_list(broker, 5);
        damage_frame(broker, 6);
    });
    assert_eq!(consume(&mut lead_on_first(&cluster), 0, BATCHES), Ok(()));
    await_line(cluster.node(1), "Mended offsets 0 to");
    // Serving the copy has shown it its own damage.
    await_line(cluster.node(2), "Mended offsets 4 to 4");
    stop_and_verify(cluster.node(1));
}

#[test]
fn consumers_wait_for_a_replica_that_is_down_and_are_told_when_all_have_the_damage() {
    let mut cluster = filled_cluster(&[], batch_at);
    damage_while_stopped(&mut cluster, 3, |broker| drop(damage_batch(broker, 12)));
    for id in [2, 1] {
        damage_while_stopped(&mut cluster, id, |broker| drop([10, 12].map(|offset| damage_batch(broker, offset))));
    }
    let mut client = lead_on_first(&cluster);
    cluster.node(3).stop();
    for offset in [10, 12] {
        wait_until("the read to fail", || outcome(client.fetch("t", 0, offset).error_code) == Err(KafkaStorageError));
        await_line(cluster.node(1), &format!("Offsets {offset} to {offset} of t-0 are damaged"));
        assert_eq!(outcome(client.fetch("t", 0, offset).error_code), Err(KafkaStorageError));
    }

    cluster.launch(&[3]);
    assert_eq!(consume(&mut client, 0, BATCHES), Err((12, CorruptMessage)));
    assert_eq!(consume(&mut client, 13, BATCHES), Ok(()));
    assert_eq!(cluster.router().produce("t", 0, batch_at(BATCHES)), BATCHES);
    assert_eq!(cluster.node(1).log().matches("no replica has a good copy").count(), 1);
}

fn first_from_10(client: &mut Client) -> Option<i64> {
    let reply = client.fetch("t", 0, 10);
    assert_ne!(outcome(reply.error_code), Err(CorruptMessage));
    batch::decode(&reply.records?).into_iter().flat_map(|batch| batch.records).next().map(|record| record.offset)
}

/// Broker 1 has offset 10 damaged, and returns once the others have compacted away all up to `gone`. Offset 20 is a
/// tombstone.
fn compacted_meanwhile(delete_retention_ms: &str, gone: i64) -> Cluster {
    let keyed = |offset| {
        let mut batch = Batch::of([value(offset)]).at([timestamp(offset)]);
        batch.records[0].key = Some(format!("{}", offset % 5).into());
        if offset == 20 {
            batch.records[0] = Record { key: Some("deleted".into()), value: None, ..batch.records[0].clone() };
        }
        batch.encode()
    };
    let mut cluster = filled_cluster(&["log.cleaner.backoff.ms=200"], keyed);
    cluster.node(1).stop();
    damage_batch(cluster.node(1), 10);

    let configs = [
        ("cleanup.policy", "compact"),
        ("min.cleanable.dirty.ratio", "0.01"),
        ("delete.retention.ms", delete_retention_ms),
    ];
    let configs =
        configs.map(|(key, value)| AlterableConfig::default().with_name(text(key)).with_value(Some(text(value))));
    let resource = AlterConfigsResource::default().with_resource_type(2).with_resource_name(text("t"));
    let request = IncrementalAlterConfigsRequest::default().with_resources(vec![resource.with_configs(configs.into())]);
    wait_until("the new policy", || cluster.any().call(1, &request).responses[0].error_code == 0);
    for id in [2, 3] {
        wait_until("compaction", || first_from_10(&mut cluster.client(id)) > Some(gone));
    }
    cluster.launch(&[1]);
    cluster.await_in_sync("t", 0);
    cluster
}

#[test]
fn a_batch_that_the_others_have_compacted_away_goes_too() {
    let mut cluster = compacted_meanwhile("86400000", 10);
    let mut client = lead_on_first(&cluster);
    assert!(wait_for("the repair", || first_from_10(&mut client)) > 10);
    await_line(cluster.node(1), "Mended offsets 10 to 10");
    stop_and_verify(cluster.node(1));
}

#[test]
fn a_replica_is_mended_though_the_others_have_dropped_a_tombstone_since() {
    let mut cluster = compacted_meanwhile("100", 20);
    await_line(cluster.node(1), "have compacted them otherwise");
    await_line(cluster.node(1), "Mended offsets 10 to 10");
    cluster.await_in_sync("t", 0);
    let mut client = lead_on_first(&cluster);
    assert!(wait_for("the records", || first_from_10(&mut client)) > 10);
    stop_and_verify(cluster.node(1));
}
