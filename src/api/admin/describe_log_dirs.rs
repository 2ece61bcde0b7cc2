//! DescribeLogDirs, versions 1 to 5.
//!
//! A partition's size is that of the batches it retains. Unlike Kafka's, the sizes do not add up to the files on the
//! disk, which also hold spare extents and dead bytes. A move between two stores of one directory is not shown.

use super::wire::{by_topic, text, topic_name};
use crate::api::Context;
use crate::mailbox::Address;
use crate::metadata::{Image, LogDir};
use crate::runtime::fs;
use crate::shard::{FutureReplica, Mover, Size};
use crate::types::{DirectoryId, PartitionKey, TopicId};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_log_dirs_request::DescribableLogDirTopic;
use kafka_protocol::messages::describe_log_dirs_response::{
    DescribeLogDirsPartition, DescribeLogDirsResult, DescribeLogDirsTopic,
};
use kafka_protocol::messages::{DescribeLogDirsRequest, DescribeLogDirsResponse};
use std::collections::{BTreeMap, BTreeSet};
use std::{path::Path, rc::Rc};

type Partitions = Vec<(TopicId, DescribeLogDirsPartition)>;

pub(super) async fn handle(context: &Context, request: DescribeLogDirsRequest) -> DescribeLogDirsResponse {
    let (mailbox, node) = (context.mailbox(), context.settings().node_id);
    let (view, futures) = mailbox.call(Address::CONTROL, async |mover: Rc<Mover>| mover.future_replicas().await).await;
    let sizes = match &request.topics {
        Some(topics) => view.sizes(mailbox, listed(&view.image, topics).into_iter()).await,
        None => view.sizes(mailbox, view.owned()).await,
    };

    let mut held = BTreeMap::<DirectoryId, Partitions>::new();
    for Size { key, log, bytes } in sizes {
        let mut add = |directory, partition: DescribeLogDirsPartition| {
            held.entry(directory).or_default().push((key.topic, partition.with_partition_index(key.index)));
        };
        if let Some(place) = view.image.partition(key).and_then(|partition| partition.place(node)) {
            add(place.directory, DescribeLogDirsPartition::default().with_partition_size(bytes as i64));
        }
        if let Ok(at) = futures.binary_search_by_key(&key, |future| future.key) {
            let FutureReplica { directory, end, bytes: copied_bytes, .. } = futures[at];
            let future = DescribeLogDirsPartition::default().with_is_future_key(true);
            let future = future.with_partition_size(copied_bytes.min(bytes) as i64);
            add(directory, future.with_offset_lag((log.end.0 - end.max(log.start).0).max(0)));
        }
    }
    let directories = view.image.brokers.get(&node).into_iter().flat_map(|broker| &broker.directories);
    let describe = |dir: &LogDir| describe(dir, held.remove(&dir.id).unwrap_or_default(), &view.image, context.version);
    DescribeLogDirsResponse::default().with_results(directories.map(describe).collect())
}

fn describe(dir: &LogDir, partitions: Partitions, image: &Image, version: i16) -> DescribeLogDirsResult {
    let mut result = DescribeLogDirsResult::default().with_log_dir(text(&dir.path));
    if !dir.is_online {
        return result.with_error_code(ResponseError::KafkaStorageError.code());
    }
    if version >= 4
        && let Ok(space) = fs::space(Path::new(&dir.path))
    {
        (result.total_bytes, result.usable_bytes) = (space.total_bytes as i64, space.free_bytes as i64);
    }
    let topics = by_topic(partitions.into_iter()).filter_map(|(id, partitions)| {
        let name = topic_name(&image.topic(&id)?.name);
        Some(DescribeLogDirsTopic::default().with_name(name).with_partitions(partitions))
    });
    result.with_topics(topics.collect()).with_is_cordoned(dir.is_cordoned && version >= 5)
}

fn listed(image: &Image, topics: &[DescribableLogDirTopic]) -> BTreeSet<PartitionKey> {
    let known = topics.iter().filter_map(|listed| Some((image.topic_named(&listed.topic)?.id, &listed.partitions)));
    known.flat_map(|(topic, indexes)| indexes.iter().map(move |&index| PartitionKey { topic, index })).collect()
}
