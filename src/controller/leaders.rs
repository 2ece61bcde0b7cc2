//! Elections that an operator or the rebalancing timer asks for.

use super::draft::Draft;
use super::revision::Revision;
use super::{Controller, Refusal, find_partition};
use crate::metadata::Partition;
use crate::types::{BrokerId, PartitionKey};
use rkyv::{Archive, Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub enum ElectionKind {
    Preferred,
    Unclean,
}

/// The partition has its leader, or will once its live replicas have told their log ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct Elected(pub PartitionKey);

#[derive(Clone, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct TopicOutcomes {
    pub topic: String,
    pub partitions: Vec<(i32, Result<Elected, Refusal>)>,
}

impl Controller {
    /// Gives each partition to its first replica, where that is in sync.
    pub fn rebalance_leaders(&mut self) {
        self.revise(|revision| {
            revision.sweep(|partition| ElectionKind::Preferred.is_needed(partition), |draft| _ = draft.prefer());
        });
    }

    pub(super) fn elect_leaders(
        &mut self,
        kind: ElectionKind,
        partitions: Option<Vec<(String, Vec<i32>)>>,
    ) -> Vec<TopicOutcomes> {
        let partitions = partitions.unwrap_or_else(|| {
            let topics = self.image.topics().map(|topic| {
                let needy = topic.keyed().filter(|(_, partition)| kind.is_needed(partition));
                (topic.name.to_string(), needy.map(|(key, _)| key.index).collect::<Vec<_>>())
            });
            topics.filter(|(_, indexes)| !indexes.is_empty()).collect()
        });
        self.revise(|revision| {
            let topics = partitions.into_iter().map(|(topic, indexes)| {
                let partitions = indexes.into_iter().map(|index| (index, kind.hold(revision, &topic, index))).collect();
                TopicOutcomes { topic, partitions }
            });
            topics.collect()
        })
    }
}

impl ElectionKind {
    fn is_needed(self, partition: &Partition) -> bool {
        match self {
            Self::Preferred => partition.leader.as_ref() != partition.replicas.first(),
            Self::Unclean => partition.leader.is_none(),
        }
    }

    fn hold(self, revision: &mut Revision, topic: &str, index: i32) -> Result<Elected, Refusal> {
        let key = find_partition(revision.image, topic, index)?;
        let outcome = revision.change(key, |draft| match self {
            _ if !self.is_needed(&draft.partition) => Err(Refusal::ElectionNotNeeded),
            Self::Preferred => draft.prefer(),
            Self::Unclean => draft.allow_unclean(),
        });
        outcome.expect("the partition was found").map(|()| Elected(key))
    }
}

impl Draft<'_> {
    fn prefer(&mut self) -> Result<(), Refusal> {
        let Partition { replicas, in_sync, .. } = &self.partition;
        let preferred = replicas.first().filter(|&id| in_sync.contains(id) && self.image.is_fit(*id, &self.partition));
        self.partition.leader = Some(*preferred.ok_or(Refusal::PreferredNotInSync)?);
        Ok(())
    }

    fn allow_unclean(&mut self) -> Result<(), Refusal> {
        let (image, partition) = (self.image, &self.partition);
        let can_lead = |&id: &BrokerId| match image.directory_of(id, partition) {
            Some(_) => image.is_fit(id, partition),
            // It is lost, and would start again on another directory.
            None => image.is_active(id) && image.brokers[&id].takes_replicas(),
        };
        if !partition.replicas.iter().any(can_lead) {
            return Err(Refusal::NoLiveReplica);
        }
        self.partition.unclean_asked = true;
        Ok(())
    }
}
