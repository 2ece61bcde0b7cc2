//! Parts that several of these requests and replies share.

use super::error::Failure;
use crate::controller::{Refusal, check_topic_name};
use crate::metadata::Image;
use crate::types::{BrokerId, DirectoryId};
use kafka_protocol::messages::{self, TopicName};
use kafka_protocol::protocol::StrBytes;

// With no authorizer, a client may do everything. Bit n stands for Kafka's ACL operation n.
/// Read, write, create, delete, alter, describe, describe configs and alter configs.
pub const TOPIC_OPERATIONS: i32 = 0b1101_1111_1000;
/// Create, alter, describe, cluster action, describe configs, alter configs and idempotent write.
pub const CLUSTER_OPERATIONS: i32 = 0b1_1111_1010_0000;

/// A set of operations, or Kafka's mark for "not asked".
pub fn operations_if(asked: bool, operations: i32) -> i32 {
    if asked { operations } else { i32::MIN }
}

pub fn text(text: &str) -> StrBytes {
    text.to_owned().into()
}

pub fn topic_name(name: &str) -> TopicName {
    TopicName(text(name))
}

pub fn write_brokers(brokers: &[BrokerId]) -> Vec<messages::BrokerId> {
    brokers.iter().map(|broker| broker.0.into()).collect()
}

pub fn read_brokers(brokers: &[messages::BrokerId]) -> Vec<BrokerId> {
    brokers.iter().map(|broker| BrokerId(broker.0)).collect()
}

pub fn read_voter(
    image: &Image,
    cluster: Option<&str>,
    id: i32,
    directory: uuid::Uuid,
) -> Result<(BrokerId, DirectoryId), Failure> {
    if cluster.is_some_and(|cluster| cluster != image.cluster_id.to_string()) {
        return Err(Failure::OtherCluster(image.cluster_id));
    }
    let id = BrokerId::from_wire(id).filter(|_| !directory.is_nil());
    Ok((id.ok_or(Failure::Malformed("A voter needs an id and a directory id."))?, directory.into()))
}

/// Gathers the items that follow one another under the same topic.
pub fn by_topic<Name: PartialEq, T>(items: impl Iterator<Item = (Name, T)>) -> impl Iterator<Item = (Name, Vec<T>)> {
    let mut items = items.peekable();
    std::iter::from_fn(move || {
        let (name, first) = items.next()?;
        let others = std::iter::from_fn(|| items.next_if(|(next, _)| *next == name)).map(|(_, item)| item);
        let all = std::iter::once(first).chain(others).collect();
        Some((name, all))
    })
}

/// The code for a name that no topic has.
pub fn missing_topic_code(name: &str) -> i16 {
    Failure::from(check_topic_name(name).map_or_else(Refusal::Name, |()| Refusal::UnknownTopic)).code()
}
