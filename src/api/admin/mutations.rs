//! Holds a request to its client's `controller_mutation_rate` (KIP-599), which counts partitions made and deleted.
//!
//! A topic is let through, whatever its size, unless the client is in debt. Only what was done is charged.

use super::error::Failure;
use crate::api::Context;
use crate::controller::{Layout, NewTopic, TopicSummary};

/// What is left of the quota as a request's topics are read.
pub(super) struct Allowance(Option<f64>);

impl Allowance {
    /// Refuses nothing unless `may_refuse`: older versions of the APIs do not know the error, and are only delayed.
    pub fn new(context: &Context, may_refuse: bool) -> Self {
        Self(context.throttle.mutation_balance().filter(|_| may_refuse))
    }

    pub fn spend(&mut self, partitions: u64) -> Result<(), Failure> {
        match &mut self.0 {
            Some(left) if *left < 0.0 && partitions > 0 => return Err(Failure::OverQuota),
            Some(left) => *left -= partitions as f64,
            None => {}
        }
        Ok(())
    }

    /// A topic that exists already costs nothing, so that it gets the error which says so.
    pub fn create(&mut self, context: &Context, topic: NewTopic) -> Result<NewTopic, Failure> {
        let partitions = match &topic.layout {
            _ if context.image().topic_named(&topic.name).is_some() => 0,
            Layout::Counted { partitions, .. } => (*partitions).try_into().unwrap_or(0),
            Layout::Assigned(lists) => lists.len() as u64,
        };
        self.spend(partitions).map(|()| topic)
    }
}

/// Those of the topics that were made or deleted.
pub(super) fn partitions_of<'a, Key: 'a>(
    outcomes: impl IntoIterator<Item = &'a (Key, Result<TopicSummary, Failure>)>,
) -> u64 {
    outcomes.into_iter().flat_map(|(_, outcome)| outcome).map(|topic| topic.partitions as u64).sum()
}
