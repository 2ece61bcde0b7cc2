//! AlterReplicaLogDirs, versions 1 and 2, which the reassignment tool calls for a plan that names directories.
//!
//! As in Kafka, the answer does not wait for the move. Departure: naming the directory that a replica is in cancels its
//! move even if that directory is cordoned.

use crate::api::Context;
use crate::mailbox::Address;
use crate::runtime;
use crate::shard::{Mover, WishError};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::alter_replica_log_dirs_response::{
    AlterReplicaLogDirPartitionResult, AlterReplicaLogDirTopicResult,
};
use kafka_protocol::messages::{AlterReplicaLogDirsRequest, AlterReplicaLogDirsResponse};
use std::{path::Path, rc::Rc};

pub(super) async fn handle(context: &Context, request: AlterReplicaLogDirsRequest) -> AlterReplicaLogDirsResponse {
    let wish_all = async |mover: Rc<Mover>| {
        let mut results = Vec::new();
        for dir in request.dirs {
            for topic in dir.topics {
                let mut result = AlterReplicaLogDirTopicResult::default().with_topic_name(topic.name.clone());
                for index in topic.partitions {
                    let code = mover.wish(&topic.name, index, Path::new(dir.path.as_str())).map_or_else(code, |()| 0);
                    let outcome = AlterReplicaLogDirPartitionResult::default().with_partition_index(index);
                    result.partitions.push(outcome.with_error_code(code));
                    runtime::pace().await;
                }
                results.push(result);
            }
        }
        results
    };
    AlterReplicaLogDirsResponse::default().with_results(context.mailbox().call(Address::CONTROL, wish_all).await)
}

fn code(error: WishError) -> i16 {
    match error {
        WishError::UnknownDirectory => ResponseError::LogDirNotFound,
        WishError::Offline => ResponseError::KafkaStorageError,
        WishError::Cordoned => ResponseError::InvalidReplicaAssignment,
        WishError::UnknownPartition => ResponseError::UnknownTopicOrPartition,
        WishError::NoReplica => ResponseError::ReplicaNotAvailable,
    }
    .code()
}
