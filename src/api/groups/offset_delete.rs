//! OffsetDelete 0.

use super::{error, route};
use crate::api::Context;
use kafka_protocol::{
    ResponseError,
    messages::{
        OffsetDeleteRequest, OffsetDeleteResponse,
        offset_delete_response::{OffsetDeleteResponsePartition, OffsetDeleteResponseTopic},
    },
};

pub(super) async fn handle(context: &Context, request: OffsetDeleteRequest) -> OffsetDeleteResponse {
    let image = context.image();
    let mut known = Vec::new();
    let topics = request.topics.into_iter().map(|asked| {
        let topic = image.topic_named(&asked.name);
        let partitions = asked.partitions.iter().map(|partition| {
            let index = partition.partition_index;
            let topic = topic.filter(|topic| topic.partition(index).is_some());
            known.extend(topic.map(|topic| (topic.name.clone(), index)));
            let code = if topic.is_some() { 0 } else { ResponseError::UnknownTopicOrPartition.code() };
            OffsetDeleteResponsePartition::default().with_partition_index(index).with_error_code(code)
        });
        OffsetDeleteResponseTopic::default().with_partitions(partitions.collect()).with_name(asked.name)
    });
    let mut topics = Vec::from_iter(topics);

    match route::ask(context, &request.group_id, |groups, id, turn| groups.delete_offsets(id, known, turn)).await {
        Ok(results) => {
            let accepted = topics.iter_mut().flat_map(|topic| &mut topic.partitions).filter(|it| it.error_code == 0);
            accepted.zip(results).for_each(|(partition, result)| partition.error_code = error::code(result));
            OffsetDeleteResponse::default().with_topics(topics)
        }
        Err(refusal) => OffsetDeleteResponse::default().with_error_code(refusal.code()),
    }
}
