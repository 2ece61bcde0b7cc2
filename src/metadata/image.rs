//! The cluster's metadata at one point of its log.
//!
//! - A clone shares its structure with the original, so cloning is cheap and a change costs what it touches.
//! - `replay` is the only way to change one, and depends on nothing but the record.
//! - Everything iterates in key order.

use super::census::Census;
use super::tombstones::Tombstones;
use super::{Broker, Load, Partition, Profile, QuotaEntity, QuotaValues, Topic};
use crate::config::Overrides;
use crate::types::{BrokerId, ClusterId, DirectoryId, PartitionKey, ProducerId, TopicId};
use imbl::OrdMap;
use std::ops::Bound;
use std::sync::Arc;

static NO_OVERRIDES: Overrides = Overrides::new();

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Image {
    pub cluster_id: ClusterId,
    pub brokers: OrdMap<BrokerId, Arc<Broker>>,
    /// A profile is `None` until an active controller has heard it.
    pub voters: OrdMap<BrokerId, Option<Profile>>,
    pub(super) features: OrdMap<String, i16>,
    pub(super) by_id: OrdMap<TopicId, Arc<Topic>>,
    pub(super) by_name: OrdMap<Arc<str>, Arc<Topic>>,
    /// The names that have a dot, keyed by their spelling with underscores.
    pub(super) dotted: OrdMap<String, Arc<str>>,
    pub(super) census: Census,
    pub(super) deleted: Tombstones,
    pub(super) cluster_config: Arc<Overrides>,
    pub(super) broker_configs: OrdMap<BrokerId, Arc<Overrides>>,
    pub(super) quotas: OrdMap<QuotaEntity, QuotaValues>,
    pub(super) next_producer_id: ProducerId,
    pub(super) next_broker_epoch: i64,
}

impl Image {
    pub fn new(cluster_id: ClusterId) -> Self {
        Self {
            cluster_id,
            brokers: OrdMap::new(),
            voters: OrdMap::new(),
            features: OrdMap::new(),
            by_id: OrdMap::new(),
            by_name: OrdMap::new(),
            dotted: OrdMap::new(),
            census: Census::default(),
            deleted: Tombstones::default(),
            cluster_config: Arc::default(),
            broker_configs: OrdMap::new(),
            quotas: OrdMap::new(),
            next_producer_id: ProducerId(0),
            next_broker_epoch: 0,
        }
    }

    pub fn topic(&self, id: &TopicId) -> Option<&Arc<Topic>> {
        self.by_id.get(id)
    }

    pub fn topic_named(&self, name: &str) -> Option<&Arc<Topic>> {
        self.by_name.get(name)
    }

    /// The name of a topic that equals `name` once dots and underscores count as the same, as they do in metric names.
    pub fn similar_name(&self, name: &str) -> Option<&Arc<str>> {
        let name = name.replace('.', "_");
        self.topic_named(&name).map(|topic| &topic.name).or_else(|| self.dotted.get(&name))
    }

    /// All topics, by name.
    pub fn topics(&self) -> impl ExactSizeIterator<Item = &Arc<Topic>> {
        self.by_name.values()
    }

    /// The topics whose names sort at or after `first`, by name.
    pub fn topics_from<'a>(&'a self, first: &str) -> impl Iterator<Item = &'a Arc<Topic>> {
        self.by_name.range::<_, str>((Bound::Included(first), Bound::Unbounded)).map(|(_, topic)| topic)
    }

    pub fn partition(&self, key: PartitionKey) -> Option<&Partition> {
        self.topic(&key.topic)?.partition(key.index)
    }

    /// Whether this topic's deletion is committed. Stored data may be dropped on no other ground.
    pub fn was_deleted(&self, id: &TopicId) -> bool {
        self.deleted.contains(id)
    }

    pub fn live_brokers(&self) -> impl Iterator<Item = &Arc<Broker>> {
        self.brokers.values().filter(|broker| !broker.fenced)
    }

    /// Whether the broker is registered, and neither fenced nor stopping.
    pub fn is_active(&self, broker: BrokerId) -> bool {
        self.brokers.get(&broker).is_some_and(|broker| broker.is_active())
    }

    pub fn load(&self, broker: BrokerId) -> Load {
        self.census.load(broker)
    }

    pub fn directory_load(&self, broker: BrokerId, directory: DirectoryId) -> Load {
        self.census.loads.get(&(broker, directory)).copied().unwrap_or_default()
    }

    pub fn leaderless(&self) -> impl Iterator<Item = PartitionKey> {
        self.census.leaderless.iter().copied()
    }

    pub fn reassigning(&self) -> impl Iterator<Item = PartitionKey> {
        self.census.reassigning.iter().copied()
    }

    pub fn cluster_config(&self) -> &Overrides {
        &self.cluster_config
    }

    pub fn broker_config(&self, broker: BrokerId) -> &Overrides {
        self.broker_configs.get(&broker).map_or(&NO_OVERRIDES, Arc::as_ref)
    }

    /// Every entity that has a quota.
    pub fn quotas(&self) -> &OrdMap<QuotaEntity, QuotaValues> {
        &self.quotas
    }

    pub fn feature_level(&self, name: &str) -> Option<i16> {
        self.features.get(name).copied()
    }

    /// The lowest producer id that no broker has been given.
    pub fn next_producer_id(&self) -> ProducerId {
        self.next_producer_id
    }

    /// Above every epoch that a broker has had.
    pub fn next_broker_epoch(&self) -> i64 {
        self.next_broker_epoch
    }
}
