//! The APIs that describe or change the cluster's metadata. Descriptions come from the shard's own image; changes go
//! to the active controller, and are answered once every shard of this broker has seen them.

mod add_raft_voter;
mod alter_client_quotas;
mod alter_partition_reassignments;
mod alter_replica_log_dirs;
mod auto_create;
mod controller;
mod create_partitions;
mod create_topics;
mod delete_topics;
mod describe_client_quotas;
mod describe_cluster;
mod describe_log_dirs;
mod describe_quorum;
mod describe_topic_partitions;
mod elect_leaders;
mod error;
mod init_producer_id;
mod list_partition_reassignments;
mod metadata;
mod mutations;
mod reach;
mod remove_raft_voter;
mod unregister_broker;
mod update_features;
mod wire;

pub(super) use auto_create::ensure_offsets_topic;
pub(super) use controller::{ask, decide_sound};
pub(super) use error::{refusal_code, short_message};

use super::{Api, api};
use kafka_protocol::messages::{
    AddRaftVoterRequest, AlterClientQuotasRequest, AlterPartitionReassignmentsRequest, AlterReplicaLogDirsRequest,
    CreatePartitionsRequest, CreateTopicsRequest, DeleteTopicsRequest, DescribeClientQuotasRequest,
    DescribeClusterRequest, DescribeLogDirsRequest, DescribeQuorumRequest, DescribeTopicPartitionsRequest,
    ElectLeadersRequest, InitProducerIdRequest, ListPartitionReassignmentsRequest, MetadataRequest,
    RemoveRaftVoterRequest, UnregisterBrokerRequest, UpdateFeaturesRequest,
};

pub(super) const APIS: &[Api] = &[
    api!(MetadataRequest, 0..=13, metadata::handle),
    api!(CreateTopicsRequest, 2..=7, create_topics::handle),
    api!(DeleteTopicsRequest, 1..=6, delete_topics::handle),
    api!(InitProducerIdRequest, 0..=5, init_producer_id::handle),
    api!(AlterReplicaLogDirsRequest, 1..=2, alter_replica_log_dirs::handle),
    api!(DescribeLogDirsRequest, 1..=5, describe_log_dirs::handle),
    api!(CreatePartitionsRequest, 0..=3, create_partitions::handle),
    api!(ElectLeadersRequest, 0..=2, elect_leaders::handle),
    api!(AlterPartitionReassignmentsRequest, 0..=1, alter_partition_reassignments::handle),
    api!(ListPartitionReassignmentsRequest, 0..=0, list_partition_reassignments::handle),
    api!(DescribeClientQuotasRequest, 0..=1, describe_client_quotas::handle),
    api!(AlterClientQuotasRequest, 0..=1, alter_client_quotas::handle),
    api!(DescribeQuorumRequest, 0..=2, describe_quorum::handle, no_throttle_time),
    api!(UpdateFeaturesRequest, 0..=2, update_features::handle),
    api!(DescribeClusterRequest, 0..=2, describe_cluster::handle),
    api!(UnregisterBrokerRequest, 0..=0, unregister_broker::handle),
    api!(DescribeTopicPartitionsRequest, 0..=0, describe_topic_partitions::handle),
    api!(AddRaftVoterRequest, 0..=1, add_raft_voter::handle),
    api!(RemoveRaftVoterRequest, 0..=0, remove_raft_voter::handle),
];
