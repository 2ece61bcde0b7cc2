//! DescribeLogDirs, versions 1 to 5. A broker has one directory.
//!
//! A partition's size is that of the batches it retains. Unlike Kafka's, the sizes do not add up to the files on the
//! disk, which also hold spare extents and dead bytes.

use super::wire::{by_topic, topic_name};
use crate::api::Context;
use crate::runtime::fs;
use crate::shard::{Shard, View};
use crate::types::PartitionKey;
use futures_util::future::join_all;
use kafka_protocol::messages::describe_log_dirs_response::{
    DescribeLogDirsPartition, DescribeLogDirsResult, DescribeLogDirsTopic,
};
use kafka_protocol::messages::{DescribeLogDirsRequest, DescribeLogDirsResponse};
use std::{collections::BTreeSet, rc::Rc};

pub(super) async fn handle(context: &Context, request: DescribeLogDirsRequest) -> DescribeLogDirsResponse {
    let (view, mailbox, dir) = (context.shard.view(), context.mailbox(), &context.settings().log_dirs[0]);
    let mut owned = vec![Vec::new(); context.settings().shards];
    for key in wanted(&view, &request) {
        view.owner(key).into_iter().for_each(|owner| owned[owner.number()].push(key));
    }
    let measure = |(owner, keys)| mailbox.call(owner, async |shard: Rc<Shard>| shard.stored_bytes(keys).await);
    let mut sizes = join_all(mailbox.shards().zip(owned).map(measure)).await.concat();
    sizes.sort_unstable();

    let partitions = sizes.into_iter().map(|(key, bytes)| {
        (
            key.topic,
            DescribeLogDirsPartition::default().with_partition_index(key.index).with_partition_size(bytes as i64),
        )
    });
    let topics = by_topic(partitions).filter_map(|(id, partitions)| {
        let name = topic_name(&view.image.topic(&id)?.name);
        Some(DescribeLogDirsTopic::default().with_name(name).with_partitions(partitions))
    });
    let mut result =
        DescribeLogDirsResult::default().with_log_dir(dir.display().to_string().into()).with_topics(topics.collect());
    if context.version >= 4
        && let Ok(space) = fs::space(dir)
    {
        (result.total_bytes, result.usable_bytes) = (space.total_bytes as i64, space.free_bytes as i64);
    }
    DescribeLogDirsResponse::default().with_results(vec![result])
}

fn wanted(view: &View, request: &DescribeLogDirsRequest) -> BTreeSet<PartitionKey> {
    let Some(topics) = &request.topics else {
        return view.image.topics().flat_map(|topic| topic.keyed()).map(|(key, _)| key).collect();
    };
    let known =
        topics.iter().filter_map(|listed| Some((view.image.topic_named(&listed.topic)?.id, &listed.partitions)));
    known.flat_map(|(topic, indexes)| indexes.iter().map(move |&index| PartitionKey { topic, index })).collect()
}
