//! DeleteRecords, 0 to 2.
//!
//! Departure: the answer comes when the new log start is on the disk, whatever the request's timeout.

use super::owners::{self, Place};
use crate::{
    api::Context,
    protocol::TopicRef,
    shard::{PartitionError, Route, Shard},
    types::{Offset, PartitionKey},
};
use kafka_protocol::{
    ResponseError,
    messages::{
        DeleteRecordsRequest, DeleteRecordsResponse,
        delete_records_request::DeleteRecordsPartition,
        delete_records_response::{DeleteRecordsPartitionResult, DeleteRecordsTopicResult},
    },
};
use std::rc::Rc;

const HIGH_WATERMARK: i64 = -1;

/// Deletions that wait together share a sync.
const AT_ONCE: usize = 1024;

pub(super) async fn handle(context: &Context, request: DeleteRecordsRequest) -> DeleteRecordsResponse {
    let view = context.shard.view();
    let questions = request.topics.iter().flat_map(|topic| {
        let route = view.route(TopicRef::Name(&topic.name));
        topic.partitions.iter().map(move |partition| check(route, partition))
    });
    let mut answers = owners::ask(context, questions, AT_ONCE, delete).await;

    let topics = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut answers).map(|(asked, answer)| {
            DeleteRecordsPartitionResult::default()
                .with_partition_index(asked.partition_index)
                .with_low_watermark(Offset::to_wire(answer.ok()))
                .with_error_code(answer.err().map_or(0, |error| error.code()))
        });
        DeleteRecordsTopicResult::default().with_name(topic.name.clone()).with_partitions(partitions.collect())
    });
    DeleteRecordsResponse::default().with_topics(topics.collect())
}

fn check(route: Option<&Route>, asked: &DeleteRecordsPartition) -> Result<(Place, Option<Offset>), ResponseError> {
    let place = Place::find(route, asked.partition_index)?;
    match route {
        Some(route) if route.is_internal => Err(ResponseError::InvalidTopicException),
        Some(Route { config, .. }) if config.cleanup_compact && !config.cleanup_delete => {
            Err(ResponseError::PolicyViolation)
        }
        _ if asked.offset < HIGH_WATERMARK => Err(ResponseError::OffsetOutOfRange),
        _ => Ok((place, Offset::from_wire(asked.offset))),
    }
}

async fn delete(shard: Rc<Shard>, key: PartitionKey, before: Option<Offset>) -> Result<Offset, PartitionError> {
    shard.delete_records(key, before).await
}
