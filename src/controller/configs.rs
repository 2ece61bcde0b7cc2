//! Changing the settings of topics, brokers and the cluster. Each resource is changed whole or not at all.

use super::draft::Draft;
use super::{Controller, MIN_IN_SYNC, Outcomes, Policy, Refusal, UNCLEAN_ELECTION};
use crate::config::{CORDONED_LOG_DIRS, ConfigError, Cordon, Edit, Overrides, Scope};
use crate::metadata::{ConfigTarget, Image, Record, Topic};
use crate::types::BrokerId;
use rkyv::{Archive, Deserialize, Serialize};

/// The limit on the keys and values that one topic or broker overrides.
const OVERRIDES_BYTES_MAX: usize = 64 * 1024;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Archive, Serialize, Deserialize)]
pub enum ConfigResource {
    Topic(String),
    Broker(BrokerId),
    Cluster,
}

#[derive(Clone, Debug, Archive, Serialize, Deserialize)]
pub struct ConfigChange {
    pub resource: ConfigResource,
    pub edits: Vec<(String, Edit)>,
    /// Whether the keys that `edits` does not name are removed.
    pub replaces: bool,
}

impl Controller {
    pub(super) fn alter_configs(&mut self, changes: &[ConfigChange]) -> Outcomes {
        changes.iter().map(|change| self.alter_config(change)).collect()
    }

    /// Records something that may change the cluster's policy, and brings the partitions into line with it.
    pub(super) fn record_policy(&mut self, record: Record) {
        let before = Policy::of_cluster(&self.image);
        self.record(record);
        if Policy::of_cluster(&self.image) != before {
            for topic in self.image.clone().topics() {
                self.follow_policy(topic, before.for_topic(&topic.name, &topic.config));
            }
        }
    }

    fn follow_policy(&mut self, topic: &Topic, before: Policy) {
        let now = Policy::of_cluster(&self.image).for_topic(&topic.name, &topic.config);
        let edit = |draft: &mut Draft| {
            if before.buffered && !now.buffered {
                draft.excuse_unsynced();
            }
        };
        if now != before {
            self.revise(|revision| revision.sweep_topic(topic, |_| true, edit));
        }
    }

    fn alter_config(&mut self, ConfigChange { resource, edits, replaces }: &ConfigChange) -> Result<(), Refusal> {
        let (scope, target, current) = match resource {
            ConfigResource::Topic(name) => {
                let topic = self.topic_named(name)?;
                (Scope::Topic, ConfigTarget::Topic(topic.id), &topic.config)
            }
            ConfigResource::Broker(id) if self.image.brokers.contains_key(id) => {
                (Scope::Broker, ConfigTarget::Broker(*id), self.image.broker_config(*id))
            }
            ConfigResource::Broker(id) => return Err(Refusal::UnknownBroker(*id)),
            ConfigResource::Cluster => (Scope::Broker, ConfigTarget::Cluster, self.image.cluster_config()),
        };
        let edited = if *replaces { scope.edit(&Overrides::new(), edits) } else { scope.edit(current, edits) };
        let overrides = edited.map_err(|error| refusal(scope, &error))?;
        check_size(&overrides)?;
        if overrides == *current {
            return Ok(());
        }
        if let Some(list) = overrides.get(CORDONED_LOG_DIRS).filter(|list| current.get(CORDONED_LOG_DIRS) != Some(list))
        {
            check_cordon(&self.image, target, list)?;
        }
        match target {
            ConfigTarget::Topic(id) => {
                let topic = |image: &Image| image.topic(&id).cloned().expect("found by its name");
                let before = Policy::of_cluster(&self.image).for_topic(&topic(&self.image).name, current);
                self.record(Record::SetConfig { target, overrides });
                self.follow_policy(&topic(&self.image), before);
            }
            ConfigTarget::Broker(_)
                if let Some(key) = [MIN_IN_SYNC, UNCLEAN_ELECTION].iter().find(|&&key| overrides.contains_key(key)) =>
            {
                return Err(Refusal::Config(format!(
                    "Set {key} on a topic or on the whole cluster, not on one broker."
                )));
            }
            ConfigTarget::Broker(id) => {
                self.record_policy(Record::SetConfig { target, overrides });
                self.follow_cordon(id);
            }
            ConfigTarget::Cluster => self.record_policy(Record::SetConfig { target, overrides }),
        }
        Ok(())
    }
}

/// Kafka has one code for a broker's bad settings, and another for a topic's and for misused lists.
fn refusal(scope: Scope, error: &ConfigError) -> Refusal {
    match (scope, error) {
        (Scope::Topic, _) | (_, ConfigError::NotAList { .. }) => Refusal::Config(error.to_string()),
        (Scope::Broker, _) => Refusal::BrokerConfig(error.to_string()),
    }
}

fn check_cordon(image: &Image, target: ConfigTarget, list: &str) -> Result<(), Refusal> {
    let ConfigTarget::Broker(id) = target else {
        return Err(Refusal::BrokerConfig(format!("Set {CORDONED_LOG_DIRS} on one broker, not on the whole cluster.")));
    };
    let paths: Vec<_> = image.brokers[&id].directories.iter().map(|directory| &directory.path).collect();
    let checked = Cordon::parse(list).check(&paths);
    checked.map_err(|reason| Refusal::BrokerConfig(format!("{CORDONED_LOG_DIRS} is not valid: {reason}.")))
}

pub(super) fn check_size(overrides: &Overrides) -> Result<(), Refusal> {
    let bytes: usize = overrides.iter().map(|(key, value)| key.len() + value.len()).sum();
    if bytes > OVERRIDES_BYTES_MAX {
        return Err(Refusal::Config(format!("The settings take {bytes} bytes; the limit is {OVERRIDES_BYTES_MAX}.")));
    }
    Ok(())
}
