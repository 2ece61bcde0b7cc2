//! An image as records.

use super::{ConfigTarget, Image, Partition, Record, Topic};
use crate::config::Overrides;

impl Image {
    /// Records that rebuild this image from an empty one: the content of a snapshot.
    pub fn to_records(&self) -> Vec<Record> {
        let set_config = |target, overrides: &Overrides| Record::SetConfig { target, overrides: overrides.clone() };
        let mut records: Vec<_> =
            self.features.iter().map(|(name, &level)| Record::SetFeature { name: name.clone(), level }).collect();
        records.extend([
            Record::ReserveProducerIds { end: self.next_producer_id },
            Record::ReserveBrokerEpochs { end: self.next_broker_epoch },
            Record::SetVoters(self.voters.iter().map(|(&id, &profile)| (id, profile)).collect()),
            set_config(ConfigTarget::Cluster, &self.cluster_config),
        ]);
        records.extend(self.brokers.values().map(|broker| Record::RegisterBroker(Box::new((**broker).clone()))));
        records.extend(self.broker_configs.iter().map(|(id, config)| set_config(ConfigTarget::Broker(*id), config)));
        for (entity, values) in &self.quotas {
            records.push(Record::SetQuotas { entity: Box::new(entity.clone()), values: values.clone() });
        }
        records.extend(self.deleted.oldest_first().map(Record::DeleteTopic));
        for topic in self.topics() {
            let (id, count) = (topic.id, topic.partitions.len() as u32);
            records.push(Record::CreateTopic { id, name: topic.name.to_string(), config: topic.config.clone() });
            records.push(Record::AddPartitions { topic: id, count, pattern: shortest_pattern(topic) });
        }
        records
    }
}

/// The shortest list that the topic's partitions cycle through.
fn shortest_pattern(topic: &Topic) -> Vec<Partition> {
    let partitions: Vec<_> = topic.partitions.iter().collect();
    partitions[..shortest_period(&partitions)].iter().map(|partition| Partition::clone(partition)).collect()
}

/// The length of the shortest list that `items` cycle through, by Knuth, Morris and Pratt's prefix function.
pub fn shortest_period<T: PartialEq>(items: &[T]) -> usize {
    // For each length, the longest proper prefix that is also a suffix.
    let mut borders = vec![0; items.len() + 1];
    for (position, item) in items.iter().enumerate().skip(1) {
        let mut border = borders[position];
        while border > 0 && items[border] != *item {
            border = borders[border];
        }
        borders[position + 1] = border + usize::from(items[border] == *item);
    }
    items.len() - borders[items.len()]
}
