//! A leader's proposals for its ISR, applied by compare-and-set.
//!
//! A proposal that names the present epochs always raises the partition epoch, taken or not. So once a leader sees a
//! higher one, no copy of its proposal can still take effect.

use super::Controller;
use crate::metadata::{Image, Partition};
use crate::types::{BrokerId, LeaderEpoch, PartitionKey};
use rkyv::{Archive, Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct InSyncChange {
    pub key: PartitionKey,
    pub leader_epoch: LeaderEpoch,
    pub partition_epoch: i32,
    /// Each member with the broker epoch under which the leader saw it in sync (KIP-903). With none, the leader resigns.
    pub in_sync: Vec<(BrokerId, i64)>,
}

impl Controller {
    pub(super) fn change_in_sync(&mut self, changes: &[InSyncChange]) {
        self.revise(|revision| {
            for change in changes {
                revision.change(change.key, |draft| {
                    let current = &draft.partition;
                    if (current.leader_epoch, current.partition_epoch) != (change.leader_epoch, change.partition_epoch)
                    {
                        return;
                    }
                    if change.in_sync.is_empty() {
                        draft.resign();
                    } else if let Some(in_sync) = change.acceptable(draft.image, current) {
                        draft.set_in_sync(in_sync);
                    }
                    draft.touch();
                });
            }
        });
    }
}

impl InSyncChange {
    fn acceptable(&self, image: &Image, partition: &Partition) -> Option<Vec<BrokerId>> {
        let is_sound = |id: &BrokerId| {
            image.brokers.get(id).is_some_and(|broker| {
                // No fenced or stopping broker may join (KIP-841), nor a replica on an offline directory.
                let is_welcome = image.is_fit(*id, partition) || partition.in_sync.contains(id);
                self.in_sync.contains(&(*id, broker.epoch)) && is_welcome
            })
        };
        let members: Vec<_> = partition.replicas.iter().copied().filter(is_sound).collect();
        (members.len() == self.in_sync.len() && members.contains(&partition.leader?)).then_some(members)
    }
}
