//! Consumer groups and their offsets, as a synchronous state machine. One [`Groups`] holds what one partition of
//! `__consumer_offsets` holds. It does no I/O: time, randomness and free memory come in with a [`Turn`], and records
//! and answers go out in its [`Effects`].
//!
//! - A decision takes effect at once, so the next one sees it although its records await their commit. The driver
//!   therefore releases an answer, to a read too, only when every record before it is committed, and throws the
//!   machine away if one of them fails.
//! - Replaying the records rebuilds every offset, and each group as of its last finished rebalance.
//! - Every [`Waiter`] is answered exactly once, and no member has more than one.

mod classic;
mod codec;
mod entry;
mod error;
mod groups;
mod messages;
mod offsets;
mod placement;
mod record;
mod subscription;
#[cfg(test)]
mod tests;
mod turn;

pub use error::GroupError;
pub use groups::{Groups, Limits};
pub use messages::*;
pub use offsets::Committed;
pub use placement::partition_of;
pub use record::{Record, RecordError};
pub use turn::{Effects, Now, Turn, Waiter};

/// An id or a name. Cheap to clone, and may cross shards.
pub type Name = std::sync::Arc<str>;

/// The longest string that Kafka's records, and its replies before the flexible versions, can hold.
const STRING_BYTES_MAX: usize = i16::MAX as usize;
