//! Which directory the metadata gives a replica: cordons, directories that are gone, and metadata that is.

use crate::harness::{Batch, Broker, Client, outcome, text, topic_name, wait_until};
use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::alter_replica_log_dirs_request::{AlterReplicaLogDir, AlterReplicaLogDirTopic};
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::describe_topic_partitions_request::TopicRequest;
use kafka_protocol::messages::incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
use kafka_protocol::messages::*;
use std::{fs, path::Path};

/// A broker that waits for `launch`, and its two directories.
fn two_directories() -> (Broker, [String; 2]) {
    let mut broker = Broker::prepare(&[]);
    let paths = ["first", "second"].map(|name| broker.data_dir().with_file_name(name).display().to_string());
    broker.set(&format!("log.dirs={}", paths.join(",")));
    (broker, paths)
}

/// `None` deletes the setting.
fn cordon(client: &mut Client, broker: &str, list: Option<&str>) -> Result<(), ResponseError> {
    let config = AlterableConfig::default().with_name(text("cordoned.log.dirs")).with_value(list.map(text));
    let resource = AlterConfigsResource::default()
        .with_resource_type(4)
        .with_resource_name(text(broker))
        .with_configs(vec![config.with_config_operation(list.is_none().into())]);
    let request = IncrementalAlterConfigsRequest::default().with_resources(vec![resource]);
    outcome(client.call(1, &request).responses[0].error_code)
}

fn create(client: &mut Client, name: &str) -> Result<(), ResponseError> {
    let topic = CreatableTopic::default().with_name(topic_name(name)).with_num_partitions(2);
    let request = CreateTopicsRequest::default().with_topics(vec![topic.with_replication_factor(1)]);
    outcome(client.call(7, &request).topics[0].error_code)
}

/// For each partition, whether Metadata and DescribeTopicPartitions both list its replica as offline.
fn offline(client: &mut Client, name: &str) -> Vec<bool> {
    let topics = client.call(12, &MetadataRequest::default().with_topics(None)).topics;
    let topic = topics.iter().find(|topic| topic.name == Some(topic_name(name))).unwrap();
    let request = DescribeTopicPartitionsRequest::default()
        .with_topics(vec![TopicRequest::default().with_name(topic_name(name))]);
    let described = client.call(0, &request).topics.remove(0).partitions;
    let both = topic.partitions.iter().zip(described).map(|(listed, described)| {
        assert_eq!(listed.offline_replicas, described.offline_replicas);
        assert_eq!(*listed.leader_id == -1, !listed.offline_replicas.is_empty());
        listed.offline_replicas == [BrokerId(1)]
    });
    both.collect()
}

#[test]
fn new_replicas_avoid_the_cordon_in_force_and_a_removed_directory_takes_only_its_own() {
    let (mut broker, [first, second]) = two_directories();
    broker.set(&format!("cordoned.log.dirs={second}"));
    broker.launch();
    let mut client = broker.client();
    assert_eq!(create(&mut client, "on-first"), Ok(()));
    assert_eq!(cordon(&mut client, "1", Some(&first)), Ok(()));
    broker.kill_and_restart();
    let mut client = broker.client();
    assert_eq!(create(&mut client, "on-second"), Ok(()));
    assert_eq!(cordon(&mut client, "1", Some("")), Ok(()));
    assert_eq!(create(&mut client, "on-both"), Ok(()));
    assert_eq!(client.produce("on-first", 0, Batch::of(["kept"]).encode()), Ok(0));

    broker.stop();
    broker.unset("cordoned.log.dirs");
    broker.set(&format!("log.dirs={first}"));
    broker.launch();
    let mut client = broker.client();
    let found = ["on-first", "on-second", "on-both"].map(|name| offline(&mut client, name));
    assert_eq!(found, [[false, false], [true, true], [false, true]]);
    assert_eq!(client.values("on-first", 0), ["kept"]);
}

#[test]
fn a_broker_that_is_all_cordoned_takes_no_topic_and_serves_its_own() {
    let (mut broker, [first, _]) = two_directories();
    broker.launch();
    let mut client = broker.client();
    assert_eq!(create(&mut client, "before"), Ok(()));
    for (name, list) in [("1", "/elsewhere"), ("1", &format!("*,{first}")), ("", "*")] {
        assert_eq!(cordon(&mut client, name, Some(list)), Err(InvalidRequest), "{list}");
    }
    assert_eq!(cordon(&mut client, "1", Some("*")), Ok(()));
    assert_eq!(create(&mut client, "after"), Err(InvalidReplicationFactor));
    assert_eq!(client.produce("before", 1, Batch::of(["first write"]).encode()), Ok(0));
    assert_eq!(cordon(&mut client, "1", None), Ok(()));
    assert_eq!(create(&mut client, "after"), Ok(()));
}

#[test]
fn a_file_that_cordons_another_path_is_refused() {
    let (mut broker, _) = two_directories();
    broker.set("cordoned.log.dirs=/elsewhere");
    let refusal = format!("{:?}", broker.try_launch().unwrap_err());
    assert!(refusal.contains("cordoned.log.dirs=/elsewhere") && refusal.contains("log.dirs, which are"), "{refusal}");
}

#[test]
fn a_replica_is_found_where_it_is_when_its_move_was_in_the_metadata_that_is_lost() {
    let (mut broker, [first, second]) = two_directories();
    broker.launch();
    broker.client().create_topic("t", 1, &[]);
    assert_eq!(broker.client().produce("t", 0, Batch::of(["before"]).encode()), Ok(0));
    broker.stop();
    let log = Path::new(&first).join("metadata/log");
    let old_metadata = fs::read(&log).unwrap();

    broker.launch();
    let mut client = broker.client();
    let topic = AlterReplicaLogDirTopic::default().with_name(topic_name("t")).with_partitions(vec![0]);
    let target = AlterReplicaLogDir::default().with_path(text(&second)).with_topics(vec![topic]);
    let moving = client.call(2, &AlterReplicaLogDirsRequest::default().with_dirs(vec![target]));
    assert_eq!(outcome(moving.results[0].partitions[0].error_code), Ok(()));
    wait_until("the move to end", || {
        let directories = client.call(4, &DescribeLogDirsRequest::default().with_topics(None)).results;
        directories.iter().all(|directory| directory.topics.is_empty() == (*directory.log_dir == *first))
    });
    wait_until("a write to the new copy", || client.produce("t", 0, Batch::of(["after"]).encode()) == Ok(1));
    broker.stop();

    fs::write(&log, old_metadata).unwrap();
    let output = broker.command(&["quorum", "recover", "--yes"]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    broker.launch();
    let mut client = broker.client();
    wait_until("a leader", || client.list_offset("t", 0, -1).is_ok());
    assert_eq!(client.values("t", 0), ["before", "after"]);
}
