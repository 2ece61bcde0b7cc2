//! DeleteRecords, 0 to 2.
//!
//! Departures: the answer comes when all in-sync replicas have the new log start on their disks, and it is
//! NOT_ENOUGH_REPLICAS if they are too few. A timeout counts as at least five seconds. Compacted and internal topics
//! allow a deletion that ends with a lost batch, since nothing else would ever remove that.

use super::owners::{self, Place};
use crate::{
    api::Context,
    protocol::TopicRef,
    runtime::{self, Instant},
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
use std::{rc::Rc, time::Duration};

const HIGH_WATERMARK: i64 = -1;
const TIMEOUT_MIN: Duration = Duration::from_secs(5);

/// Deletions that wait together share a sync.
const AT_ONCE: usize = 1024;

struct Deletion {
    before: Option<Offset>,
    /// The answer, unless it ends with a lost batch.
    refusal: Option<ResponseError>,
    deadline: Instant,
}

pub(super) async fn handle(context: &Context, request: DeleteRecordsRequest) -> DeleteRecordsResponse {
    let view = context.shard.view();
    let deadline = runtime::now() + Duration::from_millis(request.timeout_ms.max(0) as u64).max(TIMEOUT_MIN);
    let questions = request.topics.iter().flat_map(|topic| {
        let route = view.route(TopicRef::Name(&topic.name));
        topic.partitions.iter().map(move |partition| check(route, partition, deadline))
    });
    let mut answers = owners::ask(context, questions, AT_ONCE, delete).await.map(Result::flatten);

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

fn check(
    route: Option<&Route>,
    asked: &DeleteRecordsPartition,
    deadline: Instant,
) -> Result<(Place, Deletion), ResponseError> {
    let place = Place::find(route, asked.partition_index)?;
    let refusal = match route {
        Some(route) if route.is_internal => Some(ResponseError::InvalidTopicException),
        Some(Route { config, .. }) if config.cleanup_compact && !config.cleanup_delete => {
            Some(ResponseError::PolicyViolation)
        }
        _ => None,
    };
    if asked.offset < HIGH_WATERMARK {
        return Err(refusal.unwrap_or(ResponseError::OffsetOutOfRange));
    }
    Ok((place, Deletion { before: Offset::from_wire(asked.offset), refusal, deadline }))
}

async fn delete(
    shard: Rc<Shard>,
    key: PartitionKey,
    Deletion { before, refusal, deadline }: Deletion,
) -> Result<Result<Offset, ResponseError>, PartitionError> {
    if let Some(refusal) = refusal
        && !before.is_some_and(|before| shard.is_lost_before(key, before))
    {
        return Ok(Err(refusal));
    }
    runtime::timeout_at(deadline, shard.delete_records(key, before)).await.ok_or(PartitionError::TimedOut)?.map(Ok)
}
