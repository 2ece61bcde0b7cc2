//! The cluster's metadata at one point of its log.
//!
//! - A clone shares its structure with the original, so cloning is cheap and a change costs what it touches.
//! - `replay` is the only way to change one, and depends on nothing but the record.
//! - Everything iterates in key order.

use super::tombstones::Tombstones;
use super::{Broker, ConfigTarget, Delta, Partition, Record, Topic};
use crate::config::Overrides;
use crate::types::{BrokerId, ClusterId, PartitionKey, ProducerId, TopicId};
use imbl::OrdMap;
use std::ops::Bound;
use std::sync::Arc;

static NO_OVERRIDES: Overrides = Overrides::new();

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Image {
    pub cluster_id: ClusterId,
    pub brokers: OrdMap<BrokerId, Arc<Broker>>,
    features: OrdMap<String, i16>,
    by_id: OrdMap<TopicId, Arc<Topic>>,
    by_name: OrdMap<Arc<str>, Arc<Topic>>,
    /// The names that have a dot, keyed by their spelling with underscores.
    dotted: OrdMap<String, Arc<str>>,
    /// Holds no zeros.
    replica_counts: OrdMap<BrokerId, usize>,
    deleted: Tombstones,
    cluster_config: Arc<Overrides>,
    broker_configs: OrdMap<BrokerId, Arc<Overrides>>,
    next_producer_id: ProducerId,
}

/// A record that cannot follow the records before it.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ReplayError {
    #[error("topic {0} is created twice")]
    TopicExists(String),
    #[error("topic {0} is changed but does not exist")]
    UnknownTopic(TopicId),
    #[error("partition {0} is changed but does not exist")]
    UnknownPartition(PartitionKey),
}

impl Image {
    pub fn new(cluster_id: ClusterId) -> Self {
        Self {
            cluster_id,
            brokers: OrdMap::new(),
            features: OrdMap::new(),
            by_id: OrdMap::new(),
            by_name: OrdMap::new(),
            dotted: OrdMap::new(),
            replica_counts: OrdMap::new(),
            deleted: Tombstones::default(),
            cluster_config: Arc::default(),
            broker_configs: OrdMap::new(),
            next_producer_id: ProducerId(0),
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

    pub fn replicas_on(&self, broker: BrokerId) -> usize {
        self.replica_counts.get(&broker).copied().unwrap_or(0)
    }

    pub fn cluster_config(&self) -> &Overrides {
        &self.cluster_config
    }

    pub fn broker_config(&self, broker: BrokerId) -> &Overrides {
        self.broker_configs.get(&broker).map_or(&NO_OVERRIDES, Arc::as_ref)
    }

    pub fn feature_level(&self, name: &str) -> Option<i16> {
        self.features.get(name).copied()
    }

    /// The lowest producer id that no broker has been given.
    pub fn next_producer_id(&self) -> ProducerId {
        self.next_producer_id
    }

    /// Applies `record`, and notes in `delta` what it touched.
    pub fn replay(&mut self, record: &Record, delta: &mut Delta) -> Result<(), ReplayError> {
        match record {
            Record::SetFeature { name, level } => _ = self.features.insert(name.clone(), *level),
            Record::RegisterBroker(broker) => _ = self.brokers.insert(broker.id, Arc::new((**broker).clone())),
            Record::UnregisterBroker(id) => _ = self.brokers.remove(id),
            Record::RenewLeadership(leader) => {
                for topic in self.by_name.clone().values().filter_map(|topic| topic.renewed(*leader)) {
                    self.put(topic, delta);
                }
            }
            Record::CreateTopic { id, name, config } => {
                if self.by_id.contains_key(id) || self.by_name.contains_key(name.as_str()) {
                    return Err(ReplayError::TopicExists(name.clone()));
                }
                let (name, config) = (Arc::<str>::from(name.as_str()), config.clone());
                if name.contains('.') {
                    self.dotted.insert(name.replace('.', "_"), name.clone());
                }
                self.put(Topic { id: *id, name, partitions: imbl::Vector::new(), config }, delta);
            }
            Record::AddPartitions { topic, count, pattern } => {
                let mut topic = self.copy_of(topic)?;
                let pattern: Vec<_> = pattern.iter().cloned().map(Arc::new).collect();
                for partition in pattern.iter().cycle().take(*count as usize) {
                    self.count_replicas(partition, 1);
                    topic.partitions.push_back(partition.clone());
                }
                self.put(topic, delta);
            }
            Record::ChangePartition { key, partition } => {
                let mut topic = self.copy_of(&key.topic)?;
                self.count_replicas(topic.partition(key.index).ok_or(ReplayError::UnknownPartition(*key))?, -1);
                self.count_replicas(partition, 1);
                topic.partitions.set(key.index as usize, Arc::new((**partition).clone()));
                self.put(topic, delta);
            }
            Record::DeleteTopic(id) => {
                if let Some(topic) = self.by_id.remove(id) {
                    self.by_name.remove(&topic.name);
                    self.dotted.remove(&topic.name.replace('.', "_"));
                    for (partition, count) in topic.runs() {
                        self.count_replicas(partition, -(count as isize));
                    }
                    delta.deleted_topics.push(*id);
                }
                self.deleted.insert(*id);
            }
            Record::SetConfig { target: ConfigTarget::Topic(id), overrides } => {
                self.put(Topic { config: overrides.clone(), ..self.copy_of(id)? }, delta);
            }
            Record::SetConfig { target: ConfigTarget::Broker(id), overrides } => {
                self.broker_configs.insert(*id, Arc::new(overrides.clone()));
                delta.configs_changed = true;
            }
            Record::SetConfig { target: ConfigTarget::Cluster, overrides } => {
                self.cluster_config = Arc::new(overrides.clone());
                delta.configs_changed = true;
            }
            Record::ReserveProducerIds { end } => self.next_producer_id = self.next_producer_id.max(*end),
        }
        Ok(())
    }

    /// Records that rebuild this image from an empty one: the content of a snapshot.
    pub fn to_records(&self) -> Vec<Record> {
        let set_config = |target, overrides: &Overrides| Record::SetConfig { target, overrides: overrides.clone() };
        let mut records = vec![
            Record::ReserveProducerIds { end: self.next_producer_id },
            set_config(ConfigTarget::Cluster, &self.cluster_config),
        ];
        records.extend(self.features.iter().map(|(name, &level)| Record::SetFeature { name: name.clone(), level }));
        records.extend(self.brokers.values().map(|broker| Record::RegisterBroker(Box::new((**broker).clone()))));
        records.extend(self.broker_configs.iter().map(|(id, config)| set_config(ConfigTarget::Broker(*id), config)));
        records.extend(self.deleted.oldest_first().map(Record::DeleteTopic));
        for topic in self.topics() {
            let id = topic.id;
            records.push(Record::CreateTopic { id, name: topic.name.to_string(), config: topic.config.clone() });
            for (partition, count) in topic.runs() {
                records.push(Record::AddPartitions { topic: id, count, pattern: vec![(**partition).clone()] });
            }
        }
        records
    }

    fn copy_of(&self, id: &TopicId) -> Result<Topic, ReplayError> {
        self.topic(id).map(|topic| (**topic).clone()).ok_or(ReplayError::UnknownTopic(*id))
    }

    fn put(&mut self, topic: Topic, delta: &mut Delta) {
        let topic = Arc::new(topic);
        delta.changed_topics.push(topic.id);
        self.by_id.insert(topic.id, topic.clone());
        self.by_name.insert(topic.name.clone(), topic);
    }

    fn count_replicas(&mut self, partition: &Partition, change: isize) {
        for &broker in &partition.replicas {
            match self.replicas_on(broker).saturating_add_signed(change) {
                0 => self.replica_counts.remove(&broker),
                count => self.replica_counts.insert(broker, count),
            };
        }
    }
}
