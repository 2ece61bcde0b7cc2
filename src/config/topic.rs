//! A topic's settings as the data path uses them.

use super::key::items;
use super::layers::Layers;
use super::table::TOPIC;
use super::{CompactionConfig, Overrides, Settings, Throttled};
use std::time::Duration;

#[derive(Clone, Debug, PartialEq)]
pub struct TopicConfig {
    /// Retention applies only if this is set.
    pub cleanup_delete: bool,
    pub cleanup_compact: bool,
    pub compaction: CompactionConfig,
    pub retention: Option<Duration>,
    pub retention_bytes: Option<u64>,
    pub message_bytes_max: usize,
    pub decompressed_bytes_max: usize,
    pub log_append_time: bool,
    pub timestamp_before_max_ms: i64,
    pub timestamp_after_max_ms: i64,
    /// A replica counts once its write has completed, synced or not.
    pub buffered: bool,
    pub leader_throttled: Throttled,
    pub follower_throttled: Throttled,
}

impl TopicConfig {
    /// Takes each value from the topic, else this broker, the cluster, the file or the default.
    pub fn resolve(settings: &Settings, cluster: &Overrides, broker: &Overrides, topic: &Overrides) -> Self {
        let layers = Layers { settings, cluster, broker };
        let text = |name| layers.topic_value(TOPIC.known(name), topic).unwrap_or_default();
        // Values are checked before they are stored. Were one unreadable, "no limit" is the reading that loses nothing.
        let number = |name| text(name).parse().unwrap_or(i64::MAX);
        let limit = |name| u64::try_from(number(name)).ok();
        let policy = text("cleanup.policy");
        Self {
            cleanup_delete: items(&policy).any(|item| item == "delete"),
            cleanup_compact: items(&policy).any(|item| item == "compact"),
            compaction: CompactionConfig {
                delete_retention_ms: number("delete.retention.ms"),
                lag_min_ms: number("min.compaction.lag.ms"),
                lag_max_ms: number("max.compaction.lag.ms"),
                dirty_ratio_min: text("min.cleanable.dirty.ratio").parse().unwrap_or(1.0),
                segment_bytes: number("segment.bytes") as u64,
                segment_ms: number("segment.ms"),
            },
            retention: limit("retention.ms").map(Duration::from_millis),
            retention_bytes: limit("retention.bytes"),
            message_bytes_max: number("max.message.bytes") as usize,
            decompressed_bytes_max: number("max.decompressed.message.bytes") as usize,
            log_append_time: text("message.timestamp.type") == "LogAppendTime",
            timestamp_before_max_ms: number("message.timestamp.before.max.ms"),
            timestamp_after_max_ms: number("message.timestamp.after.max.ms"),
            // Syncing every write is the only way we have to meet a limit on what stays unsynced.
            buffered: text("durability") == "buffered" && number("flush.messages").min(number("flush.ms")) == i64::MAX,
            leader_throttled: Throttled::parse(&text("leader.replication.throttled.replicas")),
            follower_throttled: Throttled::parse(&text("follower.replication.throttled.replicas")),
        }
    }
}
