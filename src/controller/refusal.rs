//! Why the controller says no. Clients show these messages to people.

use super::quotas::QUOTA_ENTITIES_MAX;
use super::topics::{PARTITIONS_PER_REQUEST_MAX, TOPICS_PER_REQUEST_MAX};
use super::{AssignmentError, FeatureError, NameError};
use crate::metadata::{CLIENT_QUOTAS, METADATA_VERSION, UnsupportedLevel};
use crate::types::{BrokerId, TopicId};
use rkyv::{Archive, Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Archive, Serialize, Deserialize)]
pub enum Refusal {
    #[error(transparent)]
    Name(#[from] NameError),
    #[error("Topic '{0}' already exists.")]
    TopicExists(String),
    #[error("The name collides with topic '{0}': '.' and '_' count as the same character.")]
    Collision(String),
    #[error("The topic does not exist.")]
    UnknownTopic,
    #[error("No topic has the id {0}.")]
    UnknownTopicId(TopicId),
    #[error("The topic has no partition {0}.")]
    UnknownPartition(i32),
    #[error("Broker {0} is not registered.")]
    UnknownBroker(BrokerId),
    #[error("Topic '{0}' is internal: only the brokers may do this to it.")]
    Internal(String),
    #[error("The number of partitions must be at least 1, not {0}.")]
    PartitionCount(i32),
    #[error("The topic already has {current} partition(s), so it cannot grow to {asked}.")]
    NoGrowth { current: u32, asked: i32 },
    #[error("The replication factor must be from 1 to the number of brokers, which is {brokers}, not {asked}.")]
    ReplicationFactor { asked: i16, brokers: u32 },
    #[error("The topic needs {asked} brokers, and only {registered} have started so far.")]
    Starting { asked: i16, registered: u32 },
    #[error("The topic needs {asked} broker(s), and only {usable} have a directory that is online and not cordoned.")]
    Cordoned { asked: i16, usable: u32 },
    #[error("The replica, its place or its broker has changed since the move began.")]
    StaleSwitch,
    #[error("The directory is offline or cordoned.")]
    UnusableDirectory,
    #[error("Every broker is fenced or stopping.")]
    NoLiveBroker,
    #[error(transparent)]
    Assignment(#[from] AssignmentError),
    #[error("{0}")]
    Config(String),
    #[error("{0}")]
    BrokerConfig(String),
    #[error("One request may add at most {TOPICS_PER_REQUEST_MAX} topics and {PARTITIONS_PER_REQUEST_MAX} partitions.")]
    RequestTooLarge,
    #[error("Broker {broker} has memory for {replicas_max} partitions. Delete topics, or raise its memory.bytes.")]
    BrokerFull { broker: BrokerId, replicas_max: u32 },
    #[error("The replication factor would change from {current} to {asked}, which the request does not allow.")]
    FactorWouldChange { current: u32, asked: u32 },
    #[error("The partition is not being reassigned.")]
    NoReassignment,
    #[error("Too few of the original replicas are in sync to go back to them. Wait for them, or name a new target.")]
    UnsafeCancel,
    #[error("The partition needs no such election.")]
    ElectionNotNeeded,
    #[error("The preferred replica is not in sync.")]
    PreferredNotInSync,
    #[error("No replica of the partition is online.")]
    NoLiveReplica,
    #[error("Broker {0} is not registered, so it cannot be unregistered.")]
    NotRegistered(BrokerId),
    #[error("Broker {0} is live. Stop it first.")]
    BrokerIsLive(BrokerId),
    #[error("broker {0} has no listener with the name that inter.broker.listener.name gives")]
    NoPeerEndpoint(BrokerId),
    #[error(transparent)]
    Level(#[from] UnsupportedLevel),
    #[error(transparent)]
    Feature(#[from] FeatureError),
    #[error("Quotas need {METADATA_VERSION}={CLIENT_QUOTAS}. Raise it with kafka-features.sh upgrade.")]
    QuotasNeedUpgrade,
    #[error("At most {QUOTA_ENTITIES_MAX} entities may have quotas. Remove some, or use a default.")]
    TooManyQuotas,
}
