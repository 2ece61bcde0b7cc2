//! The APIs that describe or change the cluster's metadata. Descriptions come from the shard's own image; changes go
//! to the control thread, and are answered once every shard has seen them.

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
use crate::cluster::Cluster;
use crate::controller::{Controller, Refusal};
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

/// Has the controller decide, all at once, the items that were read without failure. Gives each key one outcome, in
/// the order of the request. A key that comes twice fails, as in Kafka.
async fn change_each<Key: Ord + Clone, Item: Send + 'static, Done: Send + 'static>(
    context: &Context,
    items: impl Iterator<Item = (Key, Result<Item, Failure>)>,
    decide: impl FnOnce(&mut Controller, Vec<Item>) -> Vec<Result<Done, Refusal>> + Send + 'static,
) -> Vec<(Key, Result<Done, Failure>)> {
    let mut positions = BTreeMap::new();
    let mut distinct = Vec::new();
    for (key, item) in items {
        let position = *positions.entry(key.clone()).or_insert(distinct.len());
        match distinct.get_mut(position) {
            Some((_, first)) => *first = Err(Failure::Malformed("The request names this topic more than once.")),
            None => distinct.push((key, item)),
        }
    }
    let mut sound = Vec::new();
    let checked: Vec<_> = distinct.into_iter().map(|(key, item)| (key, item.map(|item| sound.push(item)))).collect();

    let mut decided = Vec::new().into_iter();
    if !sound.is_empty() {
        let call = |cluster: Rc<Cluster>| async move { cluster.decide(|controller| decide(controller, sound)).await };
        decided = context.mailbox().call(Address::CONTROL, call).await.unwrap_or_default().into_iter();
    }
    let mut next = || Ok(decided.next().ok_or(crate::cluster::Unavailable)??);
    checked.into_iter().map(|(key, checked)| (key, checked.and_then(|()| next()))).collect()
}
