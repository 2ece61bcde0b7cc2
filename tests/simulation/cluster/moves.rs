//! What an operator does to a cluster's replicas and leaders. The outcome is not needed: it is safe either way.

use crate::{
    admin::TIMEOUT_MS,
    caller::Caller,
    dice::{one_in, pick, shuffled},
    run::{Run, succeeded},
};
use kafka_protocol::{
    ResponseError,
    messages::{
        AlterPartitionReassignmentsRequest, AlterReplicaLogDirsRequest, ElectLeadersRequest, TopicName,
        alter_partition_reassignments_request::{ReassignablePartition, ReassignableTopic},
        alter_replica_log_dirs_request::{AlterReplicaLogDir, AlterReplicaLogDirTopic},
    },
};
use penstock::types::PartitionKey;

pub fn any_replica_count(run: &Run) -> usize {
    pick(&[if run.is_redundant { 2 } else { 1 }, 2, 3, 3, 3, 3, 4]).min(run.hosts.len())
}

/// Moves a partition to any brokers, or cancels its move.
pub async fn reassign(caller: &mut Caller, name: TopicName, index: i32) {
    let brokers = shuffled(caller.run.broker_ids()).into_iter().take(any_replica_count(&caller.run));
    let replicas = (!one_in(6)).then(|| brokers.map(|id| id.0.into()).collect());
    let partition = ReassignablePartition::default().with_partition_index(index).with_replicas(replicas);
    let topic = ReassignableTopic::default().with_name(name).with_partitions(vec![partition]);
    let request = AlterPartitionReassignmentsRequest::default().with_timeout_ms(TIMEOUT_MS).with_topics(vec![topic]);
    let answer = caller.call(&request, 0).await.filter(|answer| succeeded("reassigning", answer.error_code));
    let Some(answer) = answer else { return caller.back_off().await };
    let code = answer.responses[0].partitions[0].error_code;
    // A broker may not have registered yet.
    let is_expected = [ResponseError::NoReassignmentInProgress, ResponseError::InvalidReplicaAssignment];
    if !is_expected.iter().any(|error| error.code() == code) && succeeded("reassigning", code) {
        caller.run.count("reassignments", 1);
    }
}

/// Moves one replica to any directory of its broker, which cancels a move if it is there already.
pub async fn move_to_any_dir(caller: &mut Caller, name: TopicName, key: PartitionKey) {
    let Some(route) = caller.turn_to_leader(key).await else { return caller.back_off().await };
    caller.broker = pick(&route.replicas);
    let path = pick(&caller.run.log_dirs[caller.broker.0 as usize - 1]);
    let topic = AlterReplicaLogDirTopic::default().with_name(name).with_partitions(vec![key.index]);
    let dir = AlterReplicaLogDir::default().with_path(path.into()).with_topics(vec![topic]);
    let request = AlterReplicaLogDirsRequest::default().with_dirs(vec![dir]);
    let Some(answer) = caller.call(&request, 2).await else { return caller.back_off().await };
    if succeeded("AlterReplicaLogDirs", answer.results[0].partitions[0].error_code) {
        caller.run.count("moves between directories asked for", 1);
    }
}

pub async fn elect_preferred_leaders(caller: &mut Caller) {
    let request = ElectLeadersRequest::default().with_topic_partitions(None).with_timeout_ms(TIMEOUT_MS);
    let answer = caller.call(&request, 2).await.filter(|answer| succeeded("ElectLeaders", answer.error_code));
    let Some(answer) = answer else { return caller.back_off().await };
    let results = answer.replica_election_results.iter().flat_map(|topic| &topic.partition_result);
    caller.run.count("preferred leaders elected", results.filter(|result| result.error_code == 0).count() as u64);
}
