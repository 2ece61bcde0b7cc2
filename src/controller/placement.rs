//! Which brokers and directories hold the replicas of new partitions, and in what state those begin.

use super::draft::Draft;
use super::gains::Gains;
use super::policy::expected_brokers;
use super::spread::spread;
use super::{Policy, Refusal};
use crate::metadata::{Image, Partition, Place, Record, shortest_period};
use crate::types::{BrokerId, LeaderEpoch, TopicId};
use rkyv::{Archive, Deserialize, Serialize};
use std::collections::BTreeMap;

/// A topic repeats its places after about this many partitions. Up to eight directories divide it evenly.
const PLACES_PERIOD: usize = 840;

/// New partitions that have passed every check: `count` of them, cycling through `pattern`.
pub(super) struct Placement {
    count: u32,
    pattern: Vec<Vec<BrokerId>>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Archive, Serialize, Deserialize)]
pub enum AssignmentError {
    #[error("The assignment must list each partition once, numbered from 0 without gaps.")]
    Numbering,
    #[error("The request adds {added} partition(s) but assigns {assigned}.")]
    Count { added: u32, assigned: u32 },
    #[error("The assignment gives a partition no replica.")]
    Empty,
    #[error("The assignment gives a partition no replica on a live broker.")]
    NoLiveReplica,
    #[error("The assignment names broker {0}, which is not registered.")]
    UnknownBroker(BrokerId),
    #[error("The assignment names broker {0}, whose log directories are all cordoned or offline.")]
    Cordoned(BrokerId),
    #[error("The assignment names broker {0} twice for one partition.")]
    RepeatedBroker(BrokerId),
    #[error("The assignment gives a partition {found} replica(s), where the others have {expected}.")]
    Uneven { expected: u32, found: u32 },
}

impl Placement {
    /// Uses the live brokers, and as few of the others as the replication factor allows.
    pub fn spread(image: &Image, count: u32, asked: i16) -> Result<Self, Refusal> {
        let (replicas, registered) = (usize::try_from(asked).unwrap_or(0), image.brokers.len() as u32);
        if !(1..=expected_brokers(image)).contains(&replicas) {
            return Err(Refusal::ReplicationFactor { asked, brokers: expected_brokers(image) as u32 });
        }
        if replicas > image.brokers.len() {
            return Err(Refusal::Starting { asked, registered });
        }
        let mut brokers: Vec<_> =
            image.brokers.values().map(|broker| &**broker).filter(|it| it.takes_replicas()).collect();
        if replicas > brokers.len() {
            return Err(Refusal::Cordoned { asked, usable: brokers.len() as u32 });
        }
        let active = brokers.iter().filter(|broker| broker.is_active()).count();
        if active == 0 {
            return Err(Refusal::NoLiveBroker);
        }
        brokers.sort_by_cached_key(|broker| (!broker.is_active(), image.load(broker.id).replicas));
        brokers.truncate(active.max(replicas));
        Self { count, pattern: spread(image, &brokers, count as usize, replicas) }.fitting(image)
    }

    /// Takes the client's list of replicas for each partition.
    pub fn assigned(image: &Image, lists: Vec<Vec<BrokerId>>, replication_factor: usize) -> Result<Self, Refusal> {
        for replicas in &lists {
            check_replicas(image, replicas)?;
            if !replicas.iter().any(|&id| image.is_active(id)) {
                return Err(AssignmentError::NoLiveReplica.into());
            }
            let (expected, found) = (replication_factor as u32, replicas.len() as u32);
            if found != expected {
                return Err(AssignmentError::Uneven { expected, found }.into());
            }
        }
        Self { count: lists.len() as u32, pattern: lists }.fitting(image)
    }

    /// Every replica begins with all that is committed, which is nothing. Those that are down leave the ISR at once.
    pub fn into_record(self, image: &Image, topic: TopicId, policy: Policy) -> Record {
        let mut gains = Gains::default();
        let pattern = self.with_places(image, &mut gains).into_iter().map(|ideal| {
            let settled = Draft::new(image, policy, ideal.clone()).settle(&ideal, &mut gains).unwrap_or(ideal);
            Partition { leader_epoch: LeaderEpoch(0), partition_epoch: 0, ..settled }
        });
        Record::AddPartitions { topic, count: self.count, pattern: pattern.collect() }
    }

    /// The pattern, lengthened as far as it takes to even out each broker's directories.
    fn with_places(&self, image: &Image, gains: &mut Gains) -> Vec<Partition> {
        let count = self.count as usize;
        let length = count.min(PLACES_PERIOD.next_multiple_of(self.pattern.len()));
        let place = |(position, replicas): (usize, &Vec<BrokerId>)| {
            let repeats = (count - position).div_ceil(length);
            let places = replicas.iter().enumerate().map(|(rank, &id)| {
                let directory = gains.choose_directory(image, id, rank == 0, repeats);
                Place::new(directory.expect("each broker was found to have room"), 0)
            });
            Partition { places: places.collect(), ..Partition::new(replicas.clone()) }
        };
        let mut pattern: Vec<_> = self.pattern.iter().cycle().take(length).enumerate().map(place).collect();
        let period = shortest_period(&pattern);
        // The leaders of a short pattern could not be spread evenly over the brokers that stand in for one that is down.
        let period = period * self.pattern.len().div_ceil(period);
        if length == count || length.is_multiple_of(period) {
            pattern.truncate(period);
        }
        pattern
    }

    fn fitting(self, image: &Image) -> Result<Self, Refusal> {
        let mut added = BTreeMap::<BrokerId, usize>::new();
        for (position, replicas) in self.pattern.iter().enumerate() {
            let repeats = (self.count as usize - position).div_ceil(self.pattern.len());
            replicas.iter().for_each(|&broker| *added.entry(broker).or_default() += repeats);
        }
        added.into_iter().try_for_each(|(broker, added)| check_room(image, broker, added))?;
        Ok(self)
    }
}

pub(super) fn check_replicas(image: &Image, replicas: &[BrokerId]) -> Result<(), AssignmentError> {
    for (position, &id) in replicas.iter().enumerate() {
        if !image.brokers.contains_key(&id) {
            return Err(AssignmentError::UnknownBroker(id));
        }
        if replicas[..position].contains(&id) {
            return Err(AssignmentError::RepeatedBroker(id));
        }
    }
    if replicas.is_empty() { Err(AssignmentError::Empty) } else { Ok(()) }
}

/// The broker must be registered.
pub(super) fn check_room(image: &Image, broker: BrokerId, added: usize) -> Result<(), Refusal> {
    if !image.brokers[&broker].takes_replicas() {
        return Err(AssignmentError::Cordoned(broker).into());
    }
    let replicas_max = image.brokers[&broker].replicas_max;
    if image.load(broker).replicas + added > replicas_max as usize {
        return Err(Refusal::BrokerFull { broker, replicas_max });
    }
    Ok(())
}
