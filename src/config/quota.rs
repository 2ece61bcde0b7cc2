//! The quotas that are broker settings, and how much of any quota may be saved up.

use super::layers::Layers;
use super::{Overrides, Settings};
use std::time::Duration;

/// Each rate is for a second. `None` is no limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QuotaConfig {
    pub produced_bytes_default: Option<u64>,
    pub fetched_bytes_default: Option<u64>,
    pub connections: Option<u64>,
    pub burst: Duration,
    pub mutation_burst: Duration,
}

impl QuotaConfig {
    /// Takes each value from this broker, else the cluster or the file.
    pub fn resolve(settings: &Settings, cluster: &Overrides, broker: &Overrides) -> Self {
        let layers = Layers { settings, cluster, broker };
        let number = |name| layers.broker_value(name)?.parse::<u64>().ok();
        let limit = |name, unlimited: i64| number(name).filter(|rate| *rate < unlimited as u64);
        let count = |name| number(name).expect("the table gives it a default and a minimum");
        Self {
            produced_bytes_default: limit("quota.producer.default", i64::MAX),
            fetched_bytes_default: limit("quota.consumer.default", i64::MAX),
            connections: limit("max.connection.creation.rate", i32::MAX.into()),
            burst: Duration::from_secs(count("quota.window.size.seconds")),
            mutation_burst: Duration::from_secs(
                count("controller.quota.window.num") * count("controller.quota.window.size.seconds"),
            ),
        }
    }
}
