//! Decides changes to the metadata. Runs on the control thread; does no I/O. `docs/controller.md` gives its rules.
//!
//! A [`Controller`] starts from the latest committed image and replays each record onto its own copy as it decides it.
//! So a decision sees all earlier ones, committed or not, and two requests for one name cannot both succeed. Its
//! records must be committed together, before any of its answers is given and before another controller starts.
//! It has no state outside the image.

mod brokers;
mod command;
mod configs;
mod directories;
mod draft;
mod elections;
mod features;
mod gains;
mod in_sync;
mod leaders;
mod name;
mod placement;
mod policy;
mod quotas;
mod reassignment;
mod refusal;
mod resignation;
mod revision;
mod spread;
#[cfg(test)]
mod tests;
mod topics;

pub use brokers::Registration;
pub use command::*;
pub use configs::{ConfigChange, ConfigResource};
pub use directories::{SwitchPlace, doubts_places};
pub use elections::{Election, LogEnd};
pub use features::{Defaults, FeatureError, FeatureUpdate};
pub use in_sync::InSyncChange;
pub use leaders::{Elected, ElectionKind, TopicOutcomes};
pub use name::{NameError, check_topic_name};
pub use placement::AssignmentError;
pub use policy::{MIN_IN_SYNC, Policy, UNCLEAN_ELECTION, default_min_in_sync, default_replication_factor};
pub use quotas::{QuotaChange, check_quota_level};
pub use reassignment::Move;
pub use refusal::Refusal;
pub use topics::{Growth, Layout, METADATA_LOG, NewTopic, TopicRef, TopicSummary};

use crate::metadata::{Delta, Image, Record};
use crate::types::{PartitionKey, ProducerId};
use revision::Revision;
use std::ops::Range;

const PRODUCER_ID_BLOCK: i64 = 1000;

#[derive(Clone)]
pub struct Controller {
    image: Image,
    records: Vec<Record>,
}

impl Controller {
    pub fn new(committed: Image) -> Self {
        Self { image: committed, records: Vec::new() }
    }

    /// With every decision so far, committed or not.
    pub fn image(&self) -> &Image {
        &self.image
    }

    pub fn records(&self) -> &[Record] {
        &self.records
    }

    pub fn into_records(self) -> Vec<Record> {
        self.records
    }

    /// A block of ids that nobody else has or will get.
    pub fn reserve_producer_ids(&mut self) -> Range<i64> {
        let start = self.image.next_producer_id().0;
        let end = start + PRODUCER_ID_BLOCK;
        self.record(Record::ReserveProducerIds { end: ProducerId(end) });
        start..end
    }

    /// Runs `decide`, and keeps its records unless `validate_only`.
    fn unless_validating<T>(&mut self, validate_only: bool, decide: impl FnOnce(&mut Self) -> T) -> T {
        if validate_only { decide(&mut Self::new(self.image.clone())) } else { decide(self) }
    }

    /// Records together all that `work` does to partitions.
    fn revise<T>(&mut self, work: impl FnOnce(&mut Revision) -> T) -> T {
        let mut revision = Revision::new(&self.image);
        let outcome = work(&mut revision);
        revision.into_records().into_iter().for_each(|record| self.record(record));
        outcome
    }

    fn record(&mut self, record: Record) {
        self.image.replay(&record, &mut Delta::default()).expect("a decided record follows from the image");
        self.records.push(record);
    }
}

fn find_partition(image: &Image, topic: &str, index: i32) -> Result<PartitionKey, Refusal> {
    let topic = image.topic_named(topic).ok_or(Refusal::UnknownTopic)?;
    topic.partition(index).map(|_| PartitionKey { topic: topic.id, index }).ok_or(Refusal::UnknownPartition(index))
}
