//! DescribeQuorum, versions 0 to 2. Offsets count the entries of the metadata log, and brokers are its observers.

use super::controller::with_cluster;
use super::error::{self, Failure};
use super::wire::{text, topic_name};
use crate::api::Context;
use crate::controller::{METADATA_LOG, Refusal};
use crate::quorum::{QuorumState, ReplicaState};
use crate::types::BrokerId;
use kafka_protocol::messages::describe_quorum_response::{self as wire, Listener, Node, PartitionData, TopicData};
use kafka_protocol::messages::{DescribeQuorumRequest, DescribeQuorumResponse};

pub(super) async fn handle(context: &Context, request: DescribeQuorumRequest) -> DescribeQuorumResponse {
    let response = DescribeQuorumResponse::default().with_error_message(None);
    let (name, index) = match &request.topics[..] {
        [topic] if topic.partitions.len() == 1 => (topic.topic_name.as_str(), topic.partitions[0].partition_index),
        _ => return failed(response, &Failure::Malformed("Name one partition: that of the metadata log.")),
    };
    let topic = |partition: PartitionData| {
        let partitions = vec![partition.with_partition_index(index)];
        vec![TopicData::default().with_topic_name(topic_name(name)).with_partitions(partitions)]
    };
    if (name, index) != (METADATA_LOG, 0) {
        let (code, message) = error::to_wire(Some(&Refusal::UnknownTopic.into()));
        return response.with_topics(topic(PartitionData::default().with_error_code(code).with_error_message(message)));
    }
    match with_cluster(context, async |cluster| cluster.describe_quorum().await).await {
        Ok(state) => {
            let nodes = state.voters.iter().filter(|_| context.version >= 2).map(node);
            response.with_topics(topic(partition(&state, context.version))).with_nodes(nodes.collect())
        }
        Err(unavailable) => failed(response, &unavailable.into()),
    }
}

fn failed(response: DescribeQuorumResponse, failure: &Failure) -> DescribeQuorumResponse {
    response.with_error_code(failure.code()).with_error_message(failure.message())
}

fn partition(state: &QuorumState, version: i16) -> PartitionData {
    let replica = |replica: &ReplicaState| {
        wire::ReplicaState::default()
            .with_replica_id(replica.id.0.into())
            .with_replica_directory_id(if version >= 2 { replica.directory.into() } else { uuid::Uuid::nil() })
            .with_log_end_offset(replica.log_end.map_or(-1, |end| end as i64))
            .with_last_fetch_timestamp(replica.last_fetch_ms.unwrap_or(-1))
            .with_last_caught_up_timestamp(replica.last_caught_up_ms.unwrap_or(-1))
    };
    PartitionData::default()
        .with_error_message(None)
        .with_leader_id(BrokerId::to_wire(state.leader).into())
        // A recovery from lost voters takes the term past 31 bits.
        .with_leader_epoch((state.term.0 & i32::MAX as u64) as i32)
        .with_high_watermark(state.committed_end as i64)
        .with_current_voters(state.voters.iter().map(replica).collect())
        .with_observers(state.observers.iter().map(replica).collect())
}

fn node(voter: &ReplicaState) -> Node {
    let listeners = voter.endpoint.iter().map(|(name, address)| {
        Listener::default().with_name(text(name)).with_host(text(&address.host)).with_port(address.port)
    });
    Node::default().with_node_id(voter.id.0.into()).with_listeners(listeners.collect())
}
