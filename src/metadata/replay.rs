//! How each record changes an image.

use super::level::{CLIENT_QUOTAS, COMPACT_CHANGES};
use super::{ConfigTarget, Delta, Image, Partition, PartitionChanges, Record, Topic};
use crate::types::{BrokerId, PartitionKey, TopicId};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// A record that cannot follow the records before it.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ReplayError {
    #[error("topic {0} is created twice")]
    TopicExists(String),
    #[error("topic {0} is changed but does not exist")]
    UnknownTopic(TopicId),
    #[error("partition {0} is changed but does not exist")]
    UnknownPartition(PartitionKey),
    #[error("partition {0} takes a step that its record does not list")]
    UnknownStep(PartitionKey),
    #[error("broker {0} has no address for the other brokers")]
    NoPeerEndpoint(BrokerId),
    #[error("a record of level {0} comes before the cluster has reached that level")]
    Level(i16),
}

impl Image {
    /// Applies `record`, and notes in `delta` what it touched.
    pub fn replay(&mut self, record: &Record, delta: &mut Delta) -> Result<(), ReplayError> {
        match record {
            Record::SetFeature { name, level } => _ = self.features.insert(name.clone(), *level),
            Record::RegisterBroker(broker) => {
                broker.endpoint(&broker.peer_listener).ok_or(ReplayError::NoPeerEndpoint(broker.id))?;
                self.next_broker_epoch = self.next_broker_epoch.max(broker.epoch.saturating_add(1));
                self.brokers.insert(broker.id, Arc::new((**broker).clone()));
                delta.brokers_changed = true;
            }
            Record::UnregisterBroker(id) => {
                self.brokers.remove(id);
                self.broker_configs.remove(id);
                delta.brokers_changed = true;
            }
            Record::SetVoters(voters) => self.voters = voters.iter().copied().collect(),
            Record::CreateTopic { id, name, config } => {
                if self.by_id.contains_key(id) || self.by_name.contains_key(name.as_str()) {
                    return Err(ReplayError::TopicExists(name.clone()));
                }
                let (name, config) = (Arc::<str>::from(name.as_str()), config.clone());
                if name.contains('.') {
                    self.dotted.insert(name.replace('.', "_"), name.clone());
                }
                self.put(Topic { id: *id, name, partitions: imbl::Vector::new(), config });
                delta.changed_topics.push(*id);
            }
            Record::AddPartitions { topic, count, pattern } => {
                self.add_partitions(topic, *count, pattern)?;
                delta.changed_topics.push(*topic);
            }
            Record::ChangePartition { key, partition } => {
                let mut topic = self.copy_of(&key.topic)?;
                self.change(&mut topic, key.index, delta, |_| Arc::new((**partition).clone()))?;
                self.put(topic);
            }
            Record::ChangePartitions(changes) => self.change_many(changes, delta)?,
            Record::DeleteTopic(id) => {
                if let Some(topic) = self.by_id.remove(id) {
                    self.by_name.remove(&topic.name);
                    self.dotted.remove(&topic.name.replace('.', "_"));
                    topic.keyed().for_each(|(key, partition)| self.census.remove(key, partition));
                    delta.deleted_topics.push(*id);
                }
                self.deleted.insert(*id);
            }
            Record::SetConfig { target: ConfigTarget::Topic(id), overrides } => {
                self.put(Topic { config: overrides.clone(), ..self.copy_of(id)? });
                delta.changed_topics.push(*id);
            }
            Record::SetConfig { target: ConfigTarget::Broker(id), overrides } => {
                self.broker_configs.insert(*id, Arc::new(overrides.clone()));
                delta.configs_changed = true;
            }
            Record::SetConfig { target: ConfigTarget::Cluster, overrides } => {
                self.cluster_config = Arc::new(overrides.clone());
                delta.configs_changed = true;
            }
            Record::SetQuotas { entity, values } => {
                self.require_level(CLIENT_QUOTAS)?;
                if values.is_empty() {
                    self.quotas.remove(&**entity);
                } else {
                    self.quotas.insert((**entity).clone(), values.clone());
                }
                delta.quotas_changed = true;
            }
            Record::ReserveProducerIds { end } => self.next_producer_id = self.next_producer_id.max(*end),
            Record::ReserveBrokerEpochs { end } => self.next_broker_epoch = self.next_broker_epoch.max(*end),
        }
        Ok(())
    }

    fn add_partitions(&mut self, id: &TopicId, count: u32, pattern: &[Partition]) -> Result<(), ReplayError> {
        let mut topic = self.copy_of(id)?;
        let mut values = FxHashMap::default();
        let shared =
            |partition| Arc::clone(values.entry(partition).or_insert_with(|| Arc::new(Partition::clone(partition))));
        let pattern: Vec<_> = pattern.iter().map(shared).collect();
        for partition in pattern.iter().cycle().take(count as usize) {
            self.census.add(PartitionKey { topic: *id, index: topic.partitions.len() as i32 }, partition);
            topic.partitions.push_back(partition.clone());
        }
        self.put(topic);
        Ok(())
    }

    fn change_many(&mut self, changes: &PartitionChanges, delta: &mut Delta) -> Result<(), ReplayError> {
        self.require_level(COMPACT_CHANGES)?;
        let mut values = FxHashMap::default();
        for (id, partitions) in &changes.topics {
            let mut topic = self.copy_of(id)?;
            for &(index, number) in partitions {
                let unknown = ReplayError::UnknownStep(PartitionKey { topic: *id, index });
                let step = changes.steps.get(usize::from(number)).ok_or(unknown)?;
                self.change(&mut topic, index, delta, |old| {
                    let epochs = (old.leader_epoch, old.partition_epoch, old.lossy_epoch);
                    let value = values.entry((number, epochs, old.places.clone()));
                    Arc::clone(value.or_insert_with(|| Arc::new(step.applied_to(old))))
                })?;
            }
            self.put(topic);
        }
        Ok(())
    }

    fn change(
        &mut self,
        topic: &mut Topic,
        index: i32,
        delta: &mut Delta,
        next: impl FnOnce(&Partition) -> Arc<Partition>,
    ) -> Result<(), ReplayError> {
        let key = PartitionKey { topic: topic.id, index };
        let slot = usize::try_from(index).ok().and_then(|index| topic.partitions.get_mut(index));
        let slot = slot.ok_or(ReplayError::UnknownPartition(key))?;
        let new = next(slot);
        self.census.replace(key, slot, &new);
        *slot = new;
        delta.changed_partitions.push(key);
        Ok(())
    }

    fn require_level(&self, level: i16) -> Result<(), ReplayError> {
        if self.metadata_level() < level { Err(ReplayError::Level(level)) } else { Ok(()) }
    }

    fn copy_of(&self, id: &TopicId) -> Result<Topic, ReplayError> {
        self.topic(id).map(|topic| (**topic).clone()).ok_or(ReplayError::UnknownTopic(*id))
    }

    fn put(&mut self, topic: Topic) {
        let topic = Arc::new(topic);
        self.by_id.insert(topic.id, topic.clone());
        self.by_name.insert(topic.name.clone(), topic);
    }
}
