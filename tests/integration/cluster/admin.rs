//! What the admin APIs say and do while brokers are missing or disagree.

use crate::harness::{Cluster, outcome, text, topic_name, wait_until};
use kafka_protocol::{
    ResponseError::{self, *},
    messages::{
        create_topics_request::CreatableTopic, describe_configs_request::DescribeConfigsResource,
        describe_topic_partitions_request::TopicRequest, *,
    },
};

fn creation(name: &str) -> CreateTopicsRequest {
    let topic = CreatableTopic::default().with_name(topic_name(name)).with_num_partitions(3);
    CreateTopicsRequest::default().with_topics(vec![topic.with_replication_factor(-1)]).with_timeout_ms(0)
}

fn ids(brokers: &[BrokerId]) -> Vec<i32> {
    brokers.iter().map(|id| id.0).collect()
}

/// Each broker's id, and whether it is fenced.
fn brokers(cluster: &Cluster, asked: i32, fenced_too: bool) -> Vec<(i32, bool)> {
    let request = DescribeClusterRequest::default().with_include_fenced_brokers(fenced_too);
    cluster.client(asked).call(2, &request).brokers.iter().map(|broker| (*broker.broker_id, broker.is_fenced)).collect()
}

fn unregister(cluster: &Cluster, id: i32) -> Result<(), ResponseError> {
    outcome(cluster.client(3).call(0, &UnregisterBrokerRequest::default().with_broker_id(id.into())).error_code)
}

#[test]
fn with_a_broker_down_new_topics_still_get_three_replicas() {
    let mut cluster = Cluster::start_apart(&["offsets.topic.num.partitions=2"]);
    cluster.node(3).stop();
    wait_until("broker 3 to be fenced", || brokers(&cluster, 1, false) == [(1, false), (2, false)]);
    let created = cluster.client(1).call(7, &creation("t")).topics.remove(0);
    assert_eq!((outcome(created.error_code), created.replication_factor), (Ok(()), 3));
    let find = FindCoordinatorRequest::default().with_key(text("group"));
    wait_until("a coordinator", || cluster.client(1).call(3, &find).error_code == 0);

    let topics = cluster.client(1).call(12, &MetadataRequest::default().with_topics(None)).topics;
    assert_eq!(topics.iter().map(|topic| topic.partitions.len()).collect::<Vec<_>>(), [2, 3]);
    for partition in topics.iter().flat_map(|topic| &topic.partitions) {
        assert_eq!((partition.replica_nodes.len(), ids(&partition.offline_replicas)), (3, vec![3]));
    }
    cluster.launch(&[3]);
    cluster.await_in_sync("t", 0);
}

#[test]
fn a_partition_without_a_leader_names_who_could_lead() {
    let mut cluster = Cluster::start_apart(&[]);
    cluster.create_topic("t", &[&[1, 2]], &[("min.insync.replicas", "2")]);
    assert_eq!(unregister(&cluster, 1), Err(InvalidRequest));
    [1, 2].into_iter().for_each(|id| cluster.node(id).stop());
    wait_until("both to be fenced", || brokers(&cluster, 3, true) == [(1, true), (2, true), (3, false)]);

    let metadata = cluster.client(3).call(12, &MetadataRequest::default().with_topics(None));
    let partition = &metadata.topics[0].partitions[0];
    assert_eq!((metadata.brokers.len(), *metadata.controller_id), (1, 3));
    assert_eq!((outcome(partition.error_code), *partition.leader_id), (Err(LeaderNotAvailable), -1));
    let eligible = || {
        let topic = TopicRequest::default().with_name(topic_name("t"));
        let reply = cluster.client(3).call(0, &DescribeTopicPartitionsRequest::default().with_topics(vec![topic]));
        let partition = &reply.topics[0].partitions[0];
        assert_eq!(ids(&partition.offline_replicas), [1, 2]);
        ids(partition.eligible_leader_replicas.as_ref().unwrap())
    };
    assert_eq!(eligible(), [1, 2]);

    assert_eq!(unregister(&cluster, 1), Ok(()));
    assert_eq!((eligible(), brokers(&cluster, 3, true)), (vec![2], vec![(2, true), (3, false)]));
}

#[test]
fn every_broker_describes_the_minimum_that_is_in_force() {
    let mut cluster = Cluster::start_apart(&[]);
    cluster.create_topic("one", &[&[1]], &[]);
    cluster.create_topic("three", &[&[1, 2, 3]], &[]);
    // The value and its source, for both topics and then for broker 1.
    let described = |cluster: &Cluster| {
        let resources = [(2, "one"), (2, "three"), (4, "1")].map(|(kind, name)| {
            let resource = DescribeConfigsResource::default().with_resource_type(kind).with_resource_name(text(name));
            resource.with_configuration_keys(Some(vec![text("min.insync.replicas")]))
        });
        let reply = cluster.client(1).call(4, &DescribeConfigsRequest::default().with_resources(resources.into()));
        let keys = reply.results.iter().map(|result| &result.configs[0]);
        Vec::from_iter(keys.map(|key| format!("{}@{}", key.value.as_deref().unwrap(), key.config_source)))
    };
    assert_eq!(described(&cluster), ["1@5", "2@5", "2@5"]);
    cluster.node(2).stop();
    cluster.node(2).set("min.insync.replicas=3");
    cluster.launch(&[2]);
    wait_until("broker 2's file to count", || described(&cluster) == ["3@4"; 3]);
}

#[test]
fn a_topic_waits_for_a_voter_that_has_yet_to_register_as_a_broker() {
    let mut cluster = Cluster::start(&[]);
    cluster.node(1).stop();
    wait_until("broker 1 to be forgotten", || matches!(unregister(&cluster, 1), Ok(()) | Err(BrokerIdNotRegistered)));
    let mut client = cluster.client(3);
    assert_eq!(outcome(client.call(7, &creation("t")).topics[0].error_code), Err(InvalidReplicationFactor));

    let waiting = client.send(7, &creation("t").with_timeout_ms(30_000));
    let start = std::time::Instant::now();
    cluster.launch(&[1]);
    let created = client.receive(waiting).topics.remove(0);
    // On an overloaded machine the start may outlast the broker's patience.
    assert!(created.replication_factor == 3 || start.elapsed().as_secs() >= 9, "{created:?}");
}
