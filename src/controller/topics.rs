//! Creating, growing and deleting topics. The topics of a request succeed or fail one by one.

use super::configs::check_size;
use super::placement::Placement;
use super::policy::default_replication_factor;
use super::{AssignmentError, Controller, Policy, Refusal, check_topic_name};
use crate::config::{self, Overrides};
use crate::metadata::{Record, Topic, is_internal};
use crate::types::{BrokerId, TopicId};
use rkyv::{Archive, Deserialize, Serialize};
use std::sync::Arc;

// These bound the work of one decision, the size of its log entry and the size of its reply.
pub(super) const TOPICS_PER_REQUEST_MAX: usize = 10_000;
pub(super) const PARTITIONS_PER_REQUEST_MAX: u32 = 100_000;

/// The name under which Kafka's tools address the metadata log.
pub const METADATA_LOG: &str = "__cluster_metadata";

#[derive(Clone, Debug, Archive, Serialize, Deserialize)]
pub struct NewTopic {
    pub name: String,
    pub layout: Layout,
    pub config: Overrides,
}

#[derive(Clone, Debug, Archive, Serialize, Deserialize)]
pub enum Layout {
    /// With no replication factor, a partition gets three replicas, or one on each broker if there are fewer.
    Counted { partitions: i32, replication_factor: Option<i16> },
    /// Each partition's index and replicas, in any order.
    Assigned(Vec<(i32, Vec<BrokerId>)>),
}

#[derive(Clone, Debug, Archive, Serialize, Deserialize)]
pub struct Growth {
    pub name: String,
    /// The new total.
    pub partitions: i32,
    /// The replicas of each added partition.
    pub assignment: Option<Vec<Vec<BrokerId>>>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Archive, Serialize, Deserialize)]
pub enum TopicRef {
    Name(String),
    Id(TopicId),
}

/// A topic that was created or deleted.
#[derive(Clone, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct TopicSummary {
    pub id: TopicId,
    pub name: String,
    pub partitions: i32,
    pub replication_factor: i16,
    pub config: Overrides,
}

impl From<Arc<Topic>> for TopicSummary {
    fn from(topic: Arc<Topic>) -> Self {
        Self {
            id: topic.id,
            name: topic.name.to_string(),
            partitions: topic.partitions.len() as i32,
            replication_factor: topic.replication_factor() as i16,
            config: topic.config.clone(),
        }
    }
}

impl Controller {
    /// `random` supplies the bits of the topics' ids.
    pub fn create_topics(
        &mut self,
        topics: Vec<NewTopic>,
        mut random: impl FnMut() -> u128,
    ) -> Vec<Result<Arc<Topic>, Refusal>> {
        if topics.len() > TOPICS_PER_REQUEST_MAX {
            return vec![Err(Refusal::RequestTooLarge); topics.len()];
        }
        let mut allowance = PARTITIONS_PER_REQUEST_MAX;
        topics.into_iter().map(|topic| self.create_topic(topic, &mut random, &mut allowance)).collect()
    }

    pub fn grow_topics(&mut self, growths: Vec<Growth>) -> Vec<Result<(), Refusal>> {
        let mut allowance = PARTITIONS_PER_REQUEST_MAX;
        growths.into_iter().map(|growth| self.grow_topic(growth, &mut allowance)).collect()
    }

    pub fn delete_topic(&mut self, topic: &TopicRef) -> Result<Arc<Topic>, Refusal> {
        let topic = match topic {
            TopicRef::Name(name) => self.topic_named(name)?,
            TopicRef::Id(id) => self.image.topic(id).ok_or(Refusal::UnknownTopicId(*id))?,
        };
        let topic = unless_internal(topic)?.clone();
        self.record(Record::DeleteTopic(topic.id));
        Ok(topic)
    }

    pub(super) fn topic_named(&self, name: &str) -> Result<&Arc<Topic>, Refusal> {
        self.image.topic_named(name).ok_or(Refusal::UnknownTopic)
    }

    fn create_topic(
        &mut self,
        NewTopic { name, layout, config }: NewTopic,
        random: &mut impl FnMut() -> u128,
        allowance: &mut u32,
    ) -> Result<Arc<Topic>, Refusal> {
        self.check_name_is_free(&name)?;
        check_size(&config)?;
        config::validate_topic(&config).map_err(|error| Refusal::Config(error.to_string()))?;
        let placement = match layout {
            Layout::Counted { partitions, replication_factor } => {
                let count = positive(partitions).ok_or(Refusal::PartitionCount(partitions))?;
                let in_files =
                    self.image.voters.values().filter_map(|profile| profile.as_ref()?.replication_factor).max();
                let default =
                    in_files.filter(|_| !is_internal(&name)).unwrap_or(default_replication_factor(&self.image) as i16);
                spend(allowance, count, || Placement::spread(&self.image, count, replication_factor.unwrap_or(default)))
            }
            Layout::Assigned(mut lists) => {
                lists.sort_by_key(|(index, _)| *index);
                if lists.is_empty() || lists.iter().zip(0..).any(|((index, _), expected)| *index != expected) {
                    return Err(AssignmentError::Numbering.into());
                }
                let lists: Vec<_> = lists.into_iter().map(|(_, replicas)| replicas).collect();
                let replication_factor = lists[0].len();
                spend(allowance, lists.len() as u32, || Placement::assigned(&self.image, lists, replication_factor))
            }
        }?;
        let id = loop {
            let id = TopicId::from_random(random());
            if self.image.topic(&id).is_none() && !self.image.was_deleted(&id) {
                break id;
            }
        };
        let policy = Policy::of_cluster(&self.image).for_topic(&name, &config);
        self.record(Record::CreateTopic { id, name: name.clone(), config });
        self.record(placement.into_record(&self.image, id, policy));
        self.topic_named(&name).cloned()
    }

    fn check_name_is_free(&self, name: &str) -> Result<(), Refusal> {
        check_topic_name(name)?;
        match self.image.similar_name(name) {
            Some(taken) if **taken == *name => Err(Refusal::TopicExists(taken.to_string())),
            Some(taken) => Err(Refusal::Collision(taken.to_string())),
            None if name == METADATA_LOG => Err(Refusal::Internal(name.into())),
            None => Ok(()),
        }
    }

    fn grow_topic(&mut self, growth: Growth, allowance: &mut u32) -> Result<(), Refusal> {
        let topic = unless_internal(self.topic_named(&growth.name)?)?;
        let (current, asked) = (topic.partitions.len() as u32, growth.partitions);
        let added = positive(asked.saturating_sub(current as i32)).ok_or(Refusal::NoGrowth { current, asked })?;
        let replication_factor = topic.replication_factor();
        let placement = spend(allowance, added, || match growth.assignment {
            None => Placement::spread(&self.image, added, replication_factor as i16),
            Some(lists) if lists.len() == added as usize => Placement::assigned(&self.image, lists, replication_factor),
            Some(lists) => Err(AssignmentError::Count { added, assigned: lists.len() as u32 }.into()),
        })?;
        let policy = Policy::of_cluster(&self.image).for_topic(&topic.name, &topic.config);
        self.record(placement.into_record(&self.image, topic.id, policy));
        Ok(())
    }
}

/// A coordinator finds its state by the topic's partition count, so growing it loses state as surely as deleting it.
fn unless_internal(topic: &Arc<Topic>) -> Result<&Arc<Topic>, Refusal> {
    if topic.is_internal() { Err(Refusal::Internal(topic.name.to_string())) } else { Ok(topic) }
}

fn positive(count: i32) -> Option<u32> {
    u32::try_from(count).ok().filter(|&count| count > 0)
}

/// Takes `count` partitions from the request's allowance, if it has them and `place` succeeds.
fn spend(
    allowance: &mut u32,
    count: u32,
    place: impl FnOnce() -> Result<Placement, Refusal>,
) -> Result<Placement, Refusal> {
    let left = allowance.checked_sub(count).ok_or(Refusal::RequestTooLarge)?;
    place().inspect(|_| *allowance = left)
}
