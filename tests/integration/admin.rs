//! The APIs that run a cluster, at every version, as far as one node shows them.

use crate::harness::{Batch, Broker, Client, noise, outcome, text, topic_name};
use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::{
    add_raft_voter_request::Listener,
    alter_partition_reassignments_request::{ReassignablePartition, ReassignableTopic},
    alter_replica_log_dirs_request::{AlterReplicaLogDir, AlterReplicaLogDirTopic},
    describe_log_dirs_request::DescribableLogDirTopic,
    describe_quorum_request::{PartitionData, TopicData},
    elect_leaders_request::TopicPartitions,
    update_features_request::FeatureUpdateKey,
    *,
};

const FEATURE: &str = "penstock.metadata.version";

fn with_topic(partitions: i32) -> (Broker, Client) {
    let broker = Broker::start(&["node.id=1", "shards=2"]);
    let mut client = broker.client();
    client.create_topic("t", partitions, &[]);
    (broker, client)
}

#[test]
fn an_election_that_is_not_needed_says_so() {
    let (_broker, mut client) = with_topic(1);
    for (version, kind) in [(0, 0), (1, 0), (1, 1), (2, 0), (2, 1)] {
        let listed = |name| TopicPartitions::default().with_topic(topic_name(name)).with_partitions(vec![0, 1]);
        let request = ElectLeadersRequest::default().with_election_type(kind);
        let reply = client.call(version, &request.clone().with_topic_partitions(Some(vec![listed("t"), listed("u")])));
        let partitions = reply.replica_election_results.iter().flat_map(|topic| &topic.partition_result);
        let outcomes: Vec<_> = partitions.map(|partition| outcome(partition.error_code).unwrap_err()).collect();
        let unknown = UnknownTopicOrPartition;
        assert_eq!(outcomes, [ElectionNotNeeded, unknown, unknown, unknown]);
        assert_eq!(client.call(version, &request.with_topic_partitions(None)), ElectLeadersResponse::default());
    }
    assert_eq!(
        outcome(client.call(2, &ElectLeadersRequest::default().with_election_type(2)).error_code),
        Err(InvalidRequest)
    );
}

#[test]
fn each_partition_of_a_reassignment_has_its_own_outcome() {
    let (_broker, mut client) = with_topic(4);
    let targets = [Some(vec![1]), Some(vec![2]), Some(vec![]), None, Some(vec![1])];
    let partitions = (0..).zip(targets).map(|(index, target)| {
        let replicas = target.map(|ids| ids.into_iter().map(BrokerId).collect());
        ReassignablePartition::default().with_partition_index(index).with_replicas(replicas)
    });
    let topic = ReassignableTopic::default().with_name(topic_name("t")).with_partitions(partitions.collect());
    for version in 0..=1 {
        let reply =
            client.call(version, &AlterPartitionReassignmentsRequest::default().with_topics(vec![topic.clone()]));
        let outcomes: Vec<_> = reply.responses[0].partitions.iter().map(|each| outcome(each.error_code)).collect();
        let invalid = Err(InvalidReplicaAssignment);
        assert_eq!(outcomes, [Ok(()), invalid, invalid, Err(NoReassignmentInProgress), Err(UnknownTopicOrPartition)]);
    }
    let listed = client.call(0, &ListPartitionReassignmentsRequest::default().with_topics(None));
    assert_eq!((outcome(listed.error_code), listed.topics), (Ok(()), vec![]));
}

#[test]
fn only_a_stopped_broker_can_be_unregistered() {
    let (_broker, mut client) = with_topic(1);
    let mut unregister =
        |id| outcome(client.call(0, &UnregisterBrokerRequest::default().with_broker_id(BrokerId(id))).error_code);
    assert_eq!([unregister(1), unregister(2)], [Err(InvalidRequest), Err(BrokerIdNotRegistered)]);
}

fn quorum(client: &mut Client, version: i16, topic: &str) -> describe_quorum_response::PartitionData {
    let topic = TopicData::default().with_topic_name(topic_name(topic)).with_partitions(vec![PartitionData::default()]);
    let mut reply = client.call(version, &DescribeQuorumRequest::default().with_topics(vec![topic]));
    assert_eq!(outcome(reply.error_code), Ok(()));
    reply.topics.remove(0).partitions.remove(0)
}

#[test]
fn a_lone_node_is_its_own_quorum_and_cannot_leave_it() {
    let (broker, mut client) = with_topic(1);
    for version in 0..=2 {
        let log = quorum(&mut client, version, "__cluster_metadata");
        assert_eq!((outcome(log.error_code), log.leader_id.0, log.observers.len()), (Ok(()), 1, 0));
        let voters: Vec<_> =
            log.current_voters.iter().map(|voter| (voter.replica_id.0, voter.log_end_offset)).collect();
        assert_eq!(voters, [(1, log.high_watermark)]);
        assert_eq!(outcome(quorum(&mut client, version, "t").error_code), Err(UnknownTopicOrPartition));
        assert_eq!(outcome(client.call(version, &DescribeQuorumRequest::default()).error_code), Err(InvalidRequest));
    }

    let directory = quorum(&mut client, 2, "__cluster_metadata").current_voters[0].replica_directory_id;
    let removal = RemoveRaftVoterRequest::default().with_cluster_id(None).with_voter_directory_id(directory);
    let mut remove = |request: RemoveRaftVoterRequest| outcome(client.call(0, &request).error_code);
    assert_eq!(remove(removal.clone().with_voter_id(1)), Err(InvalidRequest));
    assert_eq!(remove(removal.clone().with_voter_id(2)), Err(VoterNotFound));
    assert_eq!(remove(removal.with_voter_id(1).with_cluster_id(Some(text("other")))), Err(InconsistentClusterId));

    let addition =
        AddRaftVoterRequest::default().with_cluster_id(None).with_voter_id(1).with_voter_directory_id(directory);
    let listener = Listener::default().with_name(text("CONTROLLER")).with_host(text("127.0.0.1"));
    let listeners = vec![listener.with_port(broker.address().port())];
    for version in 0..=1 {
        let mut add = |request: AddRaftVoterRequest| outcome(client.call(version, &request).error_code);
        assert_eq!(add(addition.clone()), Err(InvalidRequest));
        assert_eq!(add(addition.clone().with_listeners(listeners.clone())), Err(DuplicateVoter));
    }
}

/// The highest level that the node supports, and the cluster's.
fn levels(client: &mut Client) -> (i16, i16) {
    let request =
        ApiVersionsRequest::default().with_client_software_name(text("test")).with_client_software_version(text("1"));
    let reply = client.call(3, &request);
    assert_eq!([&*reply.supported_features[0].name, &*reply.finalized_features[0].name], [FEATURE; 2]);
    (reply.supported_features[0].max_version, reply.finalized_features[0].max_version_level)
}

fn set_level(client: &mut Client, version: i16, level: i16, validate_only: bool) -> Result<(), ResponseError> {
    let update = FeatureUpdateKey::default().with_feature(text(FEATURE)).with_max_version_level(level);
    let request = UpdateFeaturesRequest::default().with_feature_updates(vec![update]).with_validate_only(validate_only);
    let reply = client.call(version, &request);
    assert!(reply.results.iter().map(|result| result.error_code).eq((version < 2).then_some(reply.error_code)));
    outcome(reply.error_code)
}

#[test]
fn the_level_rises_after_an_upgrade_and_then_shuts_the_old_release_out() {
    let mut broker = Broker::start(&["feature.level.max=1"]);
    broker.client().create_topic("t", 2, &[]);
    assert_eq!(levels(&mut broker.client()), (1, 1));
    (0..=2)
        .for_each(|version| assert_eq!(set_level(&mut broker.client(), version, 2, false), Err(InvalidUpdateVersion)));

    broker.set("feature.level.max=2");
    broker.restart();
    let mut client = broker.client();
    assert_eq!((set_level(&mut client, 1, 2, true), levels(&mut client)), (Ok(()), (2, 1)));
    assert_eq!((set_level(&mut client, 0, 2, false), levels(&mut client)), (Ok(()), (2, 2)));
    assert_eq!(set_level(&mut client, 2, 1, false), Err(InvalidUpdateVersion));

    broker.stop();
    broker.set("feature.level.max=1");
    assert!(broker.try_launch().is_err());
    assert!(broker.log().contains("supports only levels 1 to 1"), "{}", broker.log());
}

#[test]
fn the_one_log_directory_is_described_with_each_replicas_size() {
    let (broker, mut client) = with_topic(3);
    let batch = Batch::of([noise(1, 5000)]).encode();
    client.produce("t", 1, batch.clone()).unwrap();
    for version in 1..=5 {
        let listed = DescribableLogDirTopic::default().with_topic(topic_name("t")).with_partitions(vec![1, 1, 7]);
        let size = (1, batch.len() as i64);
        for (topics, sizes) in [(None, vec![(0, 0), size, (2, 0)]), (Some(vec![listed]), vec![size])] {
            let dir = client.call(version, &DescribeLogDirsRequest::default().with_topics(topics)).results.remove(0);
            assert_eq!(dir.log_dir.as_str(), broker.data_dir().to_str().unwrap());
            let partitions = dir.topics[0].partitions.iter();
            assert_eq!(partitions.map(|each| (each.partition_index, each.partition_size)).collect::<Vec<_>>(), sizes);
            assert!(version < 4 || (1..=dir.total_bytes).contains(&dir.usable_bytes));
        }
    }

    let dir = |path, partitions| {
        let topic = AlterReplicaLogDirTopic::default().with_name(topic_name("t")).with_partitions(partitions);
        AlterReplicaLogDir::default().with_path(text(path)).with_topics(vec![topic])
    };
    let dirs = vec![dir(broker.data_dir().to_str().unwrap(), vec![0, 7]), dir("/elsewhere", vec![1])];
    for version in 1..=2 {
        let reply = client.call(version, &AlterReplicaLogDirsRequest::default().with_dirs(dirs.clone()));
        let outcomes = reply.results.iter().flat_map(|topic| &topic.partitions).map(|each| outcome(each.error_code));
        assert_eq!(outcomes.collect::<Vec<_>>(), [Ok(()), Err(UnknownTopicOrPartition), Err(LogDirNotFound)]);
    }
}
