//! What the cluster consists of: brokers, topics, partitions and dynamic settings. Does no I/O.
//!
//! The control thread builds each [`Image`] by replaying committed [`Record`]s onto a copy of the last one, and hands
//! it to the shards with a [`Delta`] that names what changed.

mod delta;
mod image;
mod record;
#[cfg(test)]
mod tests;
mod tombstones;
mod topic;

pub use delta::Delta;
pub use image::{Image, ReplayError};
pub use record::{Broker, ConfigTarget, Endpoint, Partition, Record};
pub use topic::{OFFSETS_TOPIC, Topic, is_internal};
