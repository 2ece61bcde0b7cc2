//! Answers that take the place of records: read from another replica (KIP-392), or go back to where the log and the
//! consumer last agreed (KIP-595). Only clients that name a rack or their last epoch come here.

use crate::{
    metadata::{Image, Partition},
    protocol::fetch,
    shard::{Marks, Shard},
    types::{BrokerId, LeaderEpoch, Offset, PartitionKey},
};
use kafka_protocol::ResponseError;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Detour {
    Replica(BrokerId),
    /// The last epoch that the log shares with the consumer, and its end.
    Diverged(LeaderEpoch, Offset),
}

/// What the partition's owner is asked before the consumer may read.
pub(super) struct Question {
    pub slot: u32,
    pub key: PartitionKey,
    pub wanted: fetch::Partition,
    pub nearer: Option<BrokerId>,
}

impl Question {
    /// `None` lets the read go ahead, also to meet an error that it would meet anyway.
    pub fn answer(&self, shard: &Shard) -> Option<Result<(Marks, Detour), ResponseError>> {
        let fetch::Partition { current_leader_epoch: current, fetch_offset: offset, .. } = self.wanted;
        let marks = shard.marks(self.key, current).ok().filter(|marks| marks.log_start <= offset)?;
        if let Some(last) = self.wanted.last_fetched_epoch {
            match shard.epoch_end(self.key, current, last).ok()? {
                None => return Some(Err(ResponseError::OffsetOutOfRange)),
                Some((epoch, end)) if epoch < last || end < offset => {
                    return Some(Ok((marks, Detour::Diverged(epoch, end))));
                }
                Some(_) => {}
            }
        }
        // Only up to the high watermark is every in-sync replica sure to have the offset.
        self.nearer.filter(|_| offset <= marks.high_watermark).map(|replica| Ok((marks, Detour::Replica(replica))))
    }
}

/// An in-sync follower in the client's rack, if `own` leads the partition and is not in that rack itself.
pub(super) fn nearer_replica(
    image: &Image,
    key: PartitionKey,
    own: BrokerId,
    (rack, listener): (&str, &str),
) -> Option<BrokerId> {
    let Partition { in_sync, .. } = image.partition(key).filter(|partition| partition.leader == Some(own))?;
    let in_rack = in_sync.iter().filter_map(|id| image.brokers.get(id)).filter(|it| it.rack.as_deref() == Some(rack));
    if in_rack.clone().any(|broker| broker.id == own) {
        return None;
    }
    let mut usable = in_rack.filter(|broker| !broker.fenced && !broker.stopping && broker.endpoint(listener).is_some());
    let turn = (key.index as usize).checked_rem(usable.clone().count())?;
    usable.nth(turn).map(|broker| broker.id)
}
