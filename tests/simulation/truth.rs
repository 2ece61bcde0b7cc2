//! What has really happened in a cluster. Clients never steer by it: it only tells the checks what to expect.

use penstock::{
    metadata::Image,
    runtime::Instant,
    types::{BrokerId, LeaderEpoch, PartitionKey, TopicId},
};
use std::collections::{BTreeMap, BTreeSet};

#[derive(Default)]
pub struct Truth {
    /// The newest metadata that is committed.
    pub image: Option<Image>,
    pub reigns: BTreeMap<(PartitionKey, LeaderEpoch), Reign>,
    /// Deleted ones too.
    pub compacted: BTreeSet<TopicId>,
}

/// One leader epoch of one partition.
pub struct Reign {
    pub leader: Option<BrokerId>,
    /// The lowest that the leader can have seen.
    pub min_in_sync: u16,
    /// Which start of its host took it up.
    pub process: Option<u64>,
}

/// When a request was sent, if its answer must reflect all that was known by then. As in Kafka, that of a follower,
/// or of a leader that has a successor, need not.
pub type AsOf = Option<Instant>;

impl Truth {
    /// The last broker that began to lead a partition.
    pub fn acting_leader(&self, key: PartitionKey) -> Option<(BrokerId, LeaderEpoch)> {
        let mut reigns = self.reigns.range((key, LeaderEpoch(0))..=(key, LeaderEpoch(i32::MAX)));
        let ((_, epoch), reign) = reigns.rfind(|(_, reign)| reign.process.is_some())?;
        Some((reign.leader?, *epoch))
    }
}
