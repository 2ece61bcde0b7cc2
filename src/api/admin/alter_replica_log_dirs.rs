//! AlterReplicaLogDirs, versions 1 and 2, which the reassignment tool calls for a plan that names directories.
//!
//! A broker has one directory, so a replica is either in the one asked for already, or cannot move there.

use crate::api::Context;
use crate::protocol::TopicRef;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::alter_replica_log_dirs_response::{
    AlterReplicaLogDirPartitionResult, AlterReplicaLogDirTopicResult,
};
use kafka_protocol::messages::{AlterReplicaLogDirsRequest, AlterReplicaLogDirsResponse};
use std::path::Path;

pub(super) async fn handle(context: &Context, request: AlterReplicaLogDirsRequest) -> AlterReplicaLogDirsResponse {
    let view = context.shard.view();
    let mut results = Vec::new();
    for dir in request.dirs {
        let is_ours = Path::new(dir.path.as_str()) == context.settings().log_dirs[0];
        for topic in dir.topics {
            let route = view.route(TopicRef::Name(&topic.name));
            let partitions = topic.partitions.iter().map(|&index| {
                let code = match route.and_then(|route| route.owner(index)) {
                    _ if !is_ours => ResponseError::LogDirNotFound.code(),
                    None => ResponseError::ReplicaNotAvailable.code(),
                    Some(_) => 0,
                };
                AlterReplicaLogDirPartitionResult::default().with_partition_index(index).with_error_code(code)
            });
            let result = AlterReplicaLogDirTopicResult::default().with_partitions(partitions.collect());
            results.push(result.with_topic_name(topic.name));
        }
    }
    AlterReplicaLogDirsResponse::default().with_results(results)
}
