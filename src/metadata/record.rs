//! The records of the metadata log and of its snapshots.
//!
//! These types, and those inside them, are a disk format. Fields and the order of variants are frozen; a new variant
//! goes last, boxed if it would make the archived enum larger, and is written only once a feature level says that
//! every node reads it.

use super::{Broker, Partition, PartitionChanges, Profile, QuotaEntity, QuotaValues};
use crate::config::Overrides;
use crate::types::{BrokerId, PartitionKey, ProducerId, TopicId};
use rkyv::{Archive, Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub enum Record {
    SetFeature {
        name: String,
        level: i16,
    },
    /// Adds a broker, or replaces what is known of it.
    RegisterBroker(Box<Broker>),
    UnregisterBroker(BrokerId),
    /// The voters of the quorum. A profile is `None` until an active controller has heard it.
    SetVoters(Vec<(BrokerId, Option<Profile>)>),
    /// The topic has no partitions until an `AddPartitions` in the same log entry.
    CreateTopic {
        id: TopicId,
        name: String,
        config: Overrides,
    },
    /// Appends `count` partitions that cycle through `pattern`, so a regular placement takes little room.
    AddPartitions {
        topic: TopicId,
        count: u32,
        pattern: Vec<Partition>,
    },
    ChangePartition {
        key: PartitionKey,
        partition: Box<Partition>,
    },
    /// Removes the topic if it exists, and remembers that the id is dead.
    DeleteTopic(TopicId),
    /// Replaces all of the target's overrides.
    SetConfig {
        target: ConfigTarget,
        overrides: Overrides,
    },
    /// Every id below `end` has been handed out.
    ReserveProducerIds {
        end: ProducerId,
    },
    /// No broker may be given an epoch below `end`.
    ReserveBrokerEpochs {
        end: i64,
    },
    /// From level 2.
    ChangePartitions(PartitionChanges),
    /// Replaces all of the entity's quotas. From level 3.
    SetQuotas {
        entity: Box<QuotaEntity>,
        values: QuotaValues,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub enum ConfigTarget {
    Cluster,
    Broker(BrokerId),
    Topic(TopicId),
}
