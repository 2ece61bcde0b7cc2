//! ListOffsets, 1 to 11. There are no transactions or tiers, so both isolation levels see the same end, and the local
//! log is the whole log.
//!
//! Departure: every caller is answered as a consumer, whatever replica id it gives.

use super::owners::{self, Place};
use crate::{
    api::Context,
    protocol::TopicRef,
    runtime::{self, Instant},
    shard::{PartitionError, Seek, Shard},
    types::{LeaderEpoch, PartitionKey},
};
use kafka_protocol::{
    ResponseError,
    messages::{
        ListOffsetsRequest, ListOffsetsResponse,
        list_offsets_response::{ListOffsetsPartitionResponse, ListOffsetsTopicResponse},
    },
};
use std::{collections::BTreeSet, rc::Rc, time::Duration};

const LEADER_EPOCH_SINCE: i16 = 4;
const OFFSET_NOT_AVAILABLE_SINCE: i16 = 5;
/// How long a request waits for new leaders to learn what is committed, before the client is told to retry.
const SETTLE_TIME_MAX: Duration = Duration::from_millis(500);

/// A search by time holds a batch in memory and may wait for the disk.
const AT_ONCE: usize = 4;

#[derive(Clone, Copy)]
enum Target {
    Start,
    End,
    Time(Seek),
    /// An offset in remote storage, which never exists.
    Tiered,
}

impl Target {
    fn from_wire(timestamp: i64, version: i16) -> Result<Self, ResponseError> {
        match (timestamp, version) {
            (0.., _) => Ok(Self::Time(Seek::AtOrAfter(timestamp))),
            (-1, _) => Ok(Self::End),
            (-2, _) | (-4, 8..) => Ok(Self::Start),
            (-3, 7..) => Ok(Self::Time(Seek::Greatest)),
            (-5, 9..) | (-6, 11..) => Ok(Self::Tiered),
            _ => Err(ResponseError::UnsupportedVersion),
        }
    }
}

pub(super) async fn handle(context: &Context, mut request: ListOffsetsRequest) -> ListOffsetsResponse {
    let view = context.shard.view();
    let (mut questions, mut seen, mut repeated) = (Vec::new(), BTreeSet::new(), BTreeSet::new());
    for topic in &mut request.topics {
        let route = view.route(TopicRef::Name(&topic.name));
        topic.partitions.retain(|partition| {
            let place = Place::find(route, partition.partition_index);
            if let Ok(Place { key, .. }) = place
                && !seen.insert(key)
            {
                repeated.insert(key);
                return false;
            }
            questions.push((place, partition.timestamp, LeaderEpoch::from_wire(partition.current_leader_epoch)));
            true
        });
    }
    let deadline = runtime::now() + SETTLE_TIME_MAX;
    // A partition that is named twice is refused, once.
    let questions = questions.into_iter().map(|(place, timestamp, epoch)| match place? {
        place if repeated.contains(&place.key) => Err(ResponseError::InvalidRequest),
        place => Ok((place, (Target::from_wire(timestamp, context.version)?, epoch, deadline))),
    });
    let mut answers = owners::ask(context, questions, AT_ONCE, look_up).await;

    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut answers).map(|(asked, answer)| {
            let answer = answer.map_err(|error| match error {
                ResponseError::OffsetNotAvailable if context.version < OFFSET_NOT_AVAILABLE_SINCE => {
                    ResponseError::LeaderNotAvailable
                }
                error => error,
            });
            let mut answer =
                answer.unwrap_or_else(|error| ListOffsetsPartitionResponse::default().with_error_code(error.code()));
            if context.version < LEADER_EPOCH_SINCE {
                answer.leader_epoch = -1;
            }
            answer.with_partition_index(asked.partition_index)
        });
        ListOffsetsTopicResponse::default().with_partitions(partitions.collect()).with_name(topic.name)
    });
    ListOffsetsResponse::default().with_topics(topics.collect())
}

async fn look_up(
    shard: Rc<Shard>,
    key: PartitionKey,
    (target, current_epoch, deadline): (Target, Option<LeaderEpoch>, Instant),
) -> Result<ListOffsetsPartitionResponse, PartitionError> {
    let settled = async {
        match target {
            Target::Start => shard.settled_start(key, current_epoch).await,
            Target::End | Target::Time(_) | Target::Tiered => shard.settled_end(key, current_epoch).await,
        }
    };
    let marks = runtime::timeout_at(deadline, settled).await.ok_or(PartitionError::OffsetNotAvailable)??;
    // Its offset, timestamp and epoch are all -1.
    let none = ListOffsetsPartitionResponse::default();
    let (offset, timestamp, epoch) = match target {
        Target::Start if marks.log_start < marks.high_watermark => {
            (marks.log_start, -1, shard.epoch_at(key, marks.log_start)?)
        }
        Target::Start | Target::End => (marks.high_watermark, -1, Some(marks.leader_epoch)),
        Target::Time(seek) => match shard.find_time(key, seek).await? {
            Some(found) => (found.offset, found.timestamp, found.leader_epoch),
            None => return Ok(none),
        },
        Target::Tiered => return Ok(none),
    };
    Ok(none.with_offset(offset.0).with_timestamp(timestamp).with_leader_epoch(LeaderEpoch::to_wire(epoch)))
}
