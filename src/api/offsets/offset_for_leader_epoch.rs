//! OffsetForLeaderEpoch, 2 to 4: where an epoch ends, which tells a consumer whether its position was truncated away.

use super::owners::{self, Place};
use crate::{
    api::Context,
    protocol::TopicRef,
    shard::{PartitionError, Shard},
    types::{LeaderEpoch, Offset, PartitionKey},
};
use kafka_protocol::messages::{
    OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse,
    offset_for_leader_epoch_response::{EpochEndOffset, OffsetForLeaderTopicResult},
};
use std::rc::Rc;

pub(super) async fn handle(context: &Context, request: OffsetForLeaderEpochRequest) -> OffsetForLeaderEpochResponse {
    let view = context.shard.view();
    let questions = request.topics.iter().flat_map(|topic| {
        let route = view.route(TopicRef::Name(&topic.topic));
        topic.partitions.iter().map(move |partition| {
            let epochs = [partition.current_leader_epoch, partition.leader_epoch].map(LeaderEpoch::from_wire);
            Ok((Place::find(route, partition.partition)?, epochs))
        })
    });
    let mut answers = owners::ask(context, questions, 1, look_up).await;

    let topics = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut answers).map(|(asked, answer)| {
            let none = EpochEndOffset::default().with_partition(asked.partition);
            match answer {
                Ok(Some((epoch, end))) => none.with_leader_epoch(epoch.0).with_end_offset(end.0),
                Ok(None) => none,
                Err(error) => none.with_error_code(error.code()),
            }
        });
        OffsetForLeaderTopicResult::default().with_topic(topic.topic.clone()).with_partitions(partitions.collect())
    });
    OffsetForLeaderEpochResponse::default().with_topics(topics.collect())
}

async fn look_up(
    shard: Rc<Shard>,
    key: PartitionKey,
    [current, asked]: [Option<LeaderEpoch>; 2],
) -> Result<Option<(LeaderEpoch, Offset)>, PartitionError> {
    match asked {
        Some(epoch) => shard.epoch_end(key, current, epoch),
        None => shard.marks(key, current).map(|_| None),
    }
}
