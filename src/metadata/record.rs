//! The records of the metadata log and of its snapshots.
//!
//! These types are a disk format. Fields and the order of variants are frozen; a new variant goes last, boxed if it
//! would make the archived enum larger, and is written only once a feature level says that every broker reads it.

use crate::config::Overrides;
use crate::types::{BrokerId, LeaderEpoch, PartitionKey, ProducerId, TopicId};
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
    /// Raises the epochs of every partition that this broker leads.
    RenewLeadership(BrokerId),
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
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub enum ConfigTarget {
    Cluster,
    Broker(BrokerId),
    Topic(TopicId),
}

#[derive(Clone, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct Broker {
    pub id: BrokerId,
    /// Rises each time the broker registers.
    pub epoch: i64,
    pub rack: Option<String>,
    pub endpoints: Vec<Endpoint>,
    /// A fenced broker is hidden from clients and gets no new replicas.
    pub fenced: bool,
    /// How many replicas its memory can hold.
    pub replicas_max: u32,
}

impl Broker {
    pub fn endpoint(&self, listener: &str) -> Option<&Endpoint> {
        self.endpoints.iter().find(|endpoint| endpoint.listener == listener)
    }
}

/// The address that a listener advertises.
#[derive(Clone, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct Endpoint {
    pub listener: String,
    pub host: String,
    pub port: u16,
}

#[derive(Clone, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct Partition {
    pub leader: Option<BrokerId>,
    pub leader_epoch: LeaderEpoch,
    /// Rises with every change, so that a proposed change can name the state it starts from.
    pub partition_epoch: i32,
    /// The preferred leader comes first.
    pub replicas: Vec<BrokerId>,
    pub in_sync: Vec<BrokerId>,
    /// Out of sync, yet known to hold every committed record (KIP-966).
    pub eligible: Vec<BrokerId>,
    /// Were eligible until they restarted uncleanly.
    pub last_known_eligible: Vec<BrokerId>,
    /// The members of `replicas` that a reassignment is bringing in.
    pub adding: Vec<BrokerId>,
    /// The members of `replicas` that a reassignment is taking out.
    pub removing: Vec<BrokerId>,
}

impl Partition {
    /// A new partition, led by its first replica.
    pub fn new(replicas: Vec<BrokerId>) -> Self {
        Self {
            leader: replicas.first().copied(),
            leader_epoch: LeaderEpoch(0),
            partition_epoch: 0,
            in_sync: replicas.clone(),
            replicas,
            eligible: Vec::new(),
            last_known_eligible: Vec::new(),
            adding: Vec::new(),
            removing: Vec::new(),
        }
    }
}
