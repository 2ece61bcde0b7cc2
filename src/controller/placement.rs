//! Which brokers hold the replicas of new partitions.

use super::Refusal;
use crate::metadata::{Image, Partition, Record};
use crate::types::{BrokerId, TopicId};
use std::collections::BTreeMap;

/// New partitions that have passed every check: `count` of them, cycling through `pattern`.
pub(super) struct Placement {
    count: u32,
    pattern: Vec<Partition>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AssignmentError {
    #[error("The assignment must list each partition once, numbered from 0 without gaps.")]
    Numbering,
    #[error("The request adds {added} partition(s) but assigns {assigned}.")]
    Count { added: u32, assigned: usize },
    #[error("The assignment gives a partition no replica on a live broker.")]
    NoLiveReplica,
    #[error("The assignment names broker {0}, which is not registered.")]
    UnknownBroker(BrokerId),
    #[error("The assignment names broker {0} twice for one partition.")]
    RepeatedBroker(BrokerId),
    #[error("The assignment gives a partition {found} replica(s), where the others have {expected}.")]
    Uneven { expected: usize, found: usize },
}

impl Placement {
    /// Deals partitions round the live brokers, starting with the least loaded.
    pub fn spread(image: &Image, count: u32, replication_factor: i16) -> Result<Self, Refusal> {
        let mut brokers: Vec<_> = image.live_brokers().map(|broker| broker.id).collect();
        let replicas = usize::try_from(replication_factor).unwrap_or(0);
        if !(1..=brokers.len()).contains(&replicas) {
            return Err(Refusal::ReplicationFactor { asked: replication_factor, brokers: brokers.len() });
        }
        brokers.sort_by_key(|&broker| image.replicas_on(broker));
        let led_by = |first| Partition::new(brokers.iter().cycle().skip(first).take(replicas).copied().collect());
        Self { count, pattern: (0..brokers.len().min(count as usize)).map(led_by).collect() }.fitting(image)
    }

    /// Takes the client's list of replicas for each partition.
    pub fn assigned(image: &Image, lists: Vec<Vec<BrokerId>>, replication_factor: usize) -> Result<Self, Refusal> {
        let pattern: Vec<_> = lists
            .into_iter()
            .map(|replicas| assigned_partition(image, replicas, replication_factor))
            .collect::<Result<_, _>>()?;
        Self { count: pattern.len() as u32, pattern }.fitting(image)
    }

    pub fn into_record(self, topic: TopicId) -> Record {
        Record::AddPartitions { topic, count: self.count, pattern: self.pattern }
    }

    fn fitting(self, image: &Image) -> Result<Self, Refusal> {
        let mut added = BTreeMap::<BrokerId, usize>::new();
        for (position, partition) in self.pattern.iter().enumerate() {
            let repeats = (self.count as usize - position).div_ceil(self.pattern.len());
            partition.replicas.iter().for_each(|&broker| *added.entry(broker).or_default() += repeats);
        }
        for (broker, added) in added {
            let replicas_max = image.brokers[&broker].replicas_max;
            if image.replicas_on(broker) + added > replicas_max as usize {
                return Err(Refusal::BrokerFull { broker, replicas_max });
            }
        }
        Ok(self)
    }
}

fn assigned_partition(image: &Image, replicas: Vec<BrokerId>, expected: usize) -> Result<Partition, AssignmentError> {
    let mut in_sync = Vec::new();
    for (position, &id) in replicas.iter().enumerate() {
        let broker = image.brokers.get(&id).ok_or(AssignmentError::UnknownBroker(id))?;
        if replicas[..position].contains(&id) {
            return Err(AssignmentError::RepeatedBroker(id));
        }
        in_sync.extend((!broker.fenced).then_some(id));
    }
    let &leader = in_sync.first().ok_or(AssignmentError::NoLiveReplica)?;
    if replicas.len() != expected {
        return Err(AssignmentError::Uneven { expected, found: replicas.len() });
    }
    Ok(Partition { leader: Some(leader), in_sync, ..Partition::new(replicas) })
}
