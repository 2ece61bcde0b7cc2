//! The settings of key compaction.

use super::{Overrides, Settings, layers::Layers};
use std::time::Duration;

/// A topic's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CompactionConfig {
    pub delete_retention_ms: i64,
    pub lag_min_ms: i64,
    pub lag_max_ms: i64,
    pub dirty_ratio_min: f64,
    pub segment_bytes: u64,
    pub segment_ms: i64,
}

/// The broker's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CleanerConfig {
    pub is_enabled: bool,
    pub backoff: Duration,
}

impl CleanerConfig {
    /// Takes each value from this broker, else the cluster, the file or the default.
    pub fn resolve(settings: &Settings, cluster: &Overrides, broker: &Overrides) -> Self {
        let layers = Layers { settings, cluster, broker };
        let text = |name| layers.broker_value(name).unwrap_or_default();
        Self {
            is_enabled: text("log.cleaner.enable") != "false" && text("log.cleaner.threads") != "0",
            backoff: Duration::from_millis(text("log.cleaner.backoff.ms").parse().unwrap_or(0)),
        }
    }
}
