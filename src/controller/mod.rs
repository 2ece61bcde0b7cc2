//! Decides changes to the metadata. Runs on the control thread; does no I/O.
//!
//! A [`Controller`] starts from the latest committed image and replays each record onto its own copy as it decides it.
//! So a decision sees all earlier ones, committed or not, and two requests for one name cannot both succeed. Its
//! records must be committed together, before any of its answers is given and before another controller starts.

mod name;
mod placement;
mod refusal;
#[cfg(test)]
mod tests;
mod topics;

pub use name::{NameError, check_topic_name};
pub use placement::AssignmentError;
pub use refusal::Refusal;
pub use topics::{Growth, Layout, NewTopic, TopicRef};

use crate::config::Overrides;
use crate::metadata::{Broker, ConfigTarget, Delta, Endpoint, Image, Record};
use crate::types::{BrokerId, ProducerId};
use std::ops::Range;

/// The feature whose level says which records every broker can read.
const RECORD_FORMAT: &str = "penstock.metadata.version";
const PRODUCER_ID_BLOCK: i64 = 1000;
/// A replica takes about 1 KiB, and replicas may have a quarter of a broker's memory.
const MEMORY_BYTES_PER_REPLICA: usize = 4 * 1024;
/// The limit on the keys and values that one topic or broker overrides.
const OVERRIDES_BYTES_MAX: usize = 64 * 1024;

#[derive(Clone)]
pub struct Controller {
    image: Image,
    records: Vec<Record>,
}

/// What a starting broker says about itself.
#[derive(Clone, Debug)]
pub struct Registration {
    pub id: BrokerId,
    pub rack: Option<String>,
    pub endpoints: Vec<Endpoint>,
    pub memory_bytes: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ConfigResource {
    Topic(String),
    Broker(BrokerId),
    Cluster,
}

impl Controller {
    pub fn new(committed: Image) -> Self {
        Self { image: committed, records: Vec::new() }
    }

    pub fn records(&self) -> &[Record] {
        &self.records
    }

    pub fn into_records(self) -> Vec<Record> {
        self.records
    }

    /// Runs `decide`, and keeps its records unless `validate_only`.
    pub fn unless_validating<T>(&mut self, validate_only: bool, decide: impl FnOnce(&mut Self) -> T) -> T {
        if validate_only { decide(&mut Self::new(self.image.clone())) } else { decide(self) }
    }

    /// Records a broker's start. Its partitions get new leader epochs, since what it held in memory is gone.
    pub fn register_broker(&mut self, registration: Registration) {
        let Registration { id, rack, endpoints, memory_bytes } = registration;
        if self.image.feature_level(RECORD_FORMAT).is_none() {
            self.record(Record::SetFeature { name: RECORD_FORMAT.into(), level: 1 });
        }
        let epoch = self.image.brokers.values().map(|broker| broker.epoch + 1).max().unwrap_or(0);
        let replicas_max = u32::try_from(memory_bytes / MEMORY_BYTES_PER_REPLICA).unwrap_or(u32::MAX);
        let broker = Broker { id, epoch, rack, endpoints, fenced: false, replicas_max };
        self.record(Record::RegisterBroker(Box::new(broker)));
        self.record(Record::RenewLeadership(id));
    }

    /// Replaces a resource's overrides with what `edit` makes of them. `edit` validates its result; its error is the
    /// inner one.
    pub fn alter_configs<E>(
        &mut self,
        resource: &ConfigResource,
        edit: impl FnOnce(&Overrides) -> Result<Overrides, E>,
    ) -> Result<Result<(), E>, Refusal> {
        let (target, current) = match resource {
            ConfigResource::Topic(name) => {
                let topic = self.topic_named(name)?;
                (ConfigTarget::Topic(topic.id), &topic.config)
            }
            ConfigResource::Broker(id) if self.image.brokers.contains_key(id) => {
                (ConfigTarget::Broker(*id), self.image.broker_config(*id))
            }
            ConfigResource::Broker(id) => return Err(Refusal::UnknownBroker(*id)),
            ConfigResource::Cluster => (ConfigTarget::Cluster, self.image.cluster_config()),
        };
        let overrides = match edit(current) {
            Ok(overrides) => overrides,
            Err(error) => return Ok(Err(error)),
        };
        check_size(&overrides)?;
        if overrides != *current {
            self.record(Record::SetConfig { target, overrides });
        }
        Ok(Ok(()))
    }

    /// A block of ids that nobody else has or will get.
    pub fn reserve_producer_ids(&mut self) -> Range<i64> {
        let start = self.image.next_producer_id().0;
        let end = start + PRODUCER_ID_BLOCK;
        self.record(Record::ReserveProducerIds { end: ProducerId(end) });
        start..end
    }

    fn record(&mut self, record: Record) {
        self.image.replay(&record, &mut Delta::default()).expect("a decided record follows from the image");
        self.records.push(record);
    }
}

fn check_size(overrides: &Overrides) -> Result<(), Refusal> {
    let bytes: usize = overrides.iter().map(|(key, value)| key.len() + value.len()).sum();
    if bytes > OVERRIDES_BYTES_MAX {
        return Err(Refusal::Config(format!("The settings take {bytes} bytes; the limit is {OVERRIDES_BYTES_MAX}.")));
    }
    Ok(())
}
