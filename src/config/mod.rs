//! Kafka's settings: the `server.properties` file, and what admin clients set on topics and brokers.
//! Plain data that any thread may read. Only [`Settings::load`] does I/O.
//! - One table of keys feeds parsing, DescribeConfigs and `docs/configuration.md`.
//! - A key is honoured, ignored with a notice, or refused. None is dropped in silence.

mod admin;
mod compaction;
mod cordon;
mod error;
mod key;
mod layers;
mod listeners;
#[cfg(test)]
mod page;
mod properties;
mod providers;
mod quorum;
mod quota;
mod screen;
mod settings;
mod table;
#[cfg(test)]
mod tests;
mod throttle;
mod topic;
mod validate;
mod values;

pub use admin::AdminListener;
pub use compaction::{CleanerConfig, CompactionConfig};
pub use cordon::{CORDONED_LOG_DIRS, Cordon};
pub use error::{ConfigError, LoadError, Origin};
pub use key::Kind;
pub use layers::{Described, Source, Synonym, describe_broker, describe_cluster, describe_topic};
pub use listeners::Listener;
pub use quorum::QuorumAddress;
pub use quota::QuotaConfig;
pub use screen::Notice;
pub use settings::{GroupSettings, Settings};
pub use throttle::{ThrottleRates, Throttled};
pub use topic::TopicConfig;
pub use validate::{Edit, Scope, validate_broker, validate_topic};

/// The keys set at one level (a topic, one broker, or the whole cluster), with their values as they were given.
pub type Overrides = std::collections::BTreeMap<String, String>;
