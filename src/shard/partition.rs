//! A partition as its owner holds it. An idle one costs this and nothing else.

use super::{PartitionError, readers::Watcher};
use crate::{
    replica::{Marks, Replica},
    store::{ReplicaId, envelope},
    types::LeaderEpoch,
};
use std::cmp::Ordering;

#[derive(Default)]
pub(super) struct Partition {
    /// `None` unless this broker leads it.
    pub leader_epoch: Option<LeaderEpoch>,
    pub replica: Replica,
    /// Which of the shard's stores holds it. It gets a place with its first batch.
    pub stored: Option<(usize, ReplicaId)>,

    /// Sorted by reader.
    pub watchers: Vec<Watcher>,
}

impl Partition {
    /// Checks the leader epoch that a client believes in, if it names one.
    #[inline]
    pub fn marks(&self, believed: Option<LeaderEpoch>) -> Result<Marks, PartitionError> {
        let leader_epoch = self.leader_epoch.ok_or(PartitionError::NotLeader)?;
        match believed.map_or(Ordering::Equal, |believed| believed.cmp(&leader_epoch)) {
            Ordering::Less => Err(PartitionError::FencedEpoch),
            Ordering::Greater => Err(PartitionError::UnknownEpoch),
            Ordering::Equal => Ok(Marks {
                log_start: self.replica.log_start(),
                high_watermark: self.replica.high_watermark(),
                leader_epoch,
            }),
        }
    }

    pub fn encode_history(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        envelope::encode(&self.replica.history, &mut bytes);
        bytes
    }
}
