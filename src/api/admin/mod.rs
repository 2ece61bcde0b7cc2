//! The APIs that describe or change the cluster's metadata. Descriptions come from the shard's own image; changes go
//! to the active controller, and are answered once every shard of this broker has seen them.

mod auto_create;
mod create_partitions;
mod create_topics;
mod delete_topics;
mod describe_cluster;
mod describe_topic_partitions;
mod error;
mod init_producer_id;
mod list_partition_reassignments;
mod metadata;
mod wire;

pub(super) use auto_create::ensure_offsets_topic;
pub(super) use error::refusal_code;

use super::{Api, Context, api};
use crate::cluster::{Cluster, Unavailable};
use crate::controller::{Ask, Outcomes, Refusal};
use crate::mailbox::Address;
use error::Failure;
use kafka_protocol::messages::{
    CreatePartitionsRequest, CreateTopicsRequest, DeleteTopicsRequest, DescribeClusterRequest,
    DescribeTopicPartitionsRequest, InitProducerIdRequest, ListPartitionReassignmentsRequest, MetadataRequest,
};
use std::collections::BTreeMap;
use std::rc::Rc;

pub(super) const APIS: &[Api] = &[
    api!(MetadataRequest, 0..=13, metadata::handle),
    api!(CreateTopicsRequest, 2..=7, create_topics::handle),
    api!(DeleteTopicsRequest, 1..=6, delete_topics::handle),
    api!(InitProducerIdRequest, 0..=5, init_producer_id::handle),
    api!(CreatePartitionsRequest, 0..=3, create_partitions::handle),
    api!(ListPartitionReassignmentsRequest, 0..=0, list_partition_reassignments::handle),
    api!(DescribeClusterRequest, 0..=2, describe_cluster::handle),
    api!(DescribeTopicPartitionsRequest, 0..=0, describe_topic_partitions::handle),
];

/// Returns once every shard of this broker has the image that holds the result.
pub(super) async fn ask<A>(context: &Context, ask: A) -> Result<A::Answer, Unavailable>
where
    A: Ask<Answer: Send> + Send + 'static,
{
    context.mailbox().call(Address::CONTROL, async |cluster: Rc<Cluster>| cluster.ask(ask).await).await
}

/// Has the controller decide, all at once, the items that were read without failure. Gives each key one outcome, in
/// the order of the request. A key that comes twice fails, as in Kafka.
async fn change_each<Key: Ord + Clone, Item, Done>(
    items: impl Iterator<Item = (Key, Result<Item, Failure>)>,
    decide: impl AsyncFnOnce(Vec<Item>) -> Result<Outcomes<Done>, Unavailable>,
) -> Vec<(Key, Result<Done, Failure>)> {
    let mut positions = BTreeMap::new();
    let mut distinct = Vec::new();
    for (key, item) in items {
        let position = *positions.entry(key.clone()).or_insert(distinct.len());
        match distinct.get_mut(position) {
            Some((_, first)) => {
                *first = Err(Failure::Malformed("The request names this topic or partition more than once."))
            }
            None => distinct.push((key, item)),
        }
    }
    let (keys, items): (Vec<_>, Vec<_>) = distinct.into_iter().unzip();
    keys.into_iter().zip(decide_sound(items, decide).await).collect()
}

/// Gives an outcome for each item: the failure that it came with, or what `decide` makes of it.
pub(super) async fn decide_sound<Item, Done, E: From<Refusal> + From<Unavailable>>(
    items: Vec<Result<Item, E>>,
    decide: impl AsyncFnOnce(Vec<Item>) -> Result<Outcomes<Done>, Unavailable>,
) -> Vec<Result<Done, E>> {
    let mut sound = Vec::new();
    let checked: Vec<_> = items.into_iter().map(|item| item.map(|item| sound.push(item))).collect();
    let decided = if sound.is_empty() { Ok(Vec::new()) } else { decide(sound).await };
    let mut decided = decided.unwrap_or_default().into_iter();
    checked.into_iter().map(|checked| checked.and_then(|()| Ok(decided.next().ok_or(Unavailable)??))).collect()
}
