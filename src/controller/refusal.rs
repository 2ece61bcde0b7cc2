//! Why the controller says no. Clients show these messages to people.

use super::topics::{PARTITIONS_PER_REQUEST_MAX, TOPICS_PER_REQUEST_MAX};
use super::{AssignmentError, NameError};
use crate::types::{BrokerId, TopicId};
use std::sync::Arc;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error(transparent)]
    Name(#[from] NameError),
    #[error("Topic '{0}' already exists.")]
    TopicExists(Arc<str>),
    #[error("The name collides with topic '{0}': '.' and '_' count as the same character.")]
    Collision(Arc<str>),
    #[error("The topic does not exist.")]
    UnknownTopic,
    #[error("No topic has the id {0}.")]
    UnknownTopicId(TopicId),
    #[error("Broker {0} is not registered.")]
    UnknownBroker(BrokerId),
    #[error("Topic '{0}' is internal: only the brokers may do this to it.")]
    Internal(Arc<str>),
    #[error("The number of partitions must be at least 1, not {0}.")]
    PartitionCount(i32),
    #[error("The topic already has {current} partition(s), so it cannot grow to {asked}.")]
    NoGrowth { current: usize, asked: i32 },
    #[error("The replication factor must be from 1 to the number of live brokers, which is {brokers}, not {asked}.")]
    ReplicationFactor { asked: i16, brokers: usize },
    #[error(transparent)]
    Assignment(#[from] AssignmentError),
    #[error("{0}")]
    Config(String),
    #[error("One request may add at most {TOPICS_PER_REQUEST_MAX} topics and {PARTITIONS_PER_REQUEST_MAX} partitions.")]
    RequestTooLarge,
    #[error("Broker {broker} has memory for {replicas_max} partitions. Delete topics, or raise its memory.bytes.")]
    BrokerFull { broker: BrokerId, replicas_max: u32 },
}
