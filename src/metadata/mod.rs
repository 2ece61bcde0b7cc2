//! What the cluster consists of: brokers, topics, partitions, dynamic settings and quotas. Does no I/O.
//!
//! The control thread builds each [`Image`] by replaying committed [`Record`]s onto a copy of the last one, and hands
//! it to the shards with a [`Delta`] that names what changed.

mod census;
mod changes;
mod delta;
mod directory;
mod image;
mod level;
mod node;
mod partition;
mod quotas;
mod record;
mod replay;
mod rewind;
mod snapshot;
#[cfg(test)]
mod tests;
mod tombstones;
mod topic;

pub use census::Load;
pub use changes::PartitionChanges;
pub use delta::Delta;
pub use directory::{LogDir, Place};
pub use image::Image;
pub use level::{CLIENT_QUOTAS, LEVELS, METADATA_VERSION, UnsupportedLevel, check_readable};
pub use node::{Broker, Endpoint, Profile};
pub use partition::Partition;
pub use quotas::{EntityName, QuotaEntity, QuotaKey, QuotaValue, QuotaValues};
pub use record::{ConfigTarget, Record};
pub use replay::ReplayError;
pub use snapshot::shortest_period;
pub use topic::{OFFSETS_TOPIC, Topic, is_internal};
