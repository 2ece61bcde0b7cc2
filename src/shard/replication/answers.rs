//! Gives a follower's answers to the leaders that asked.

use crate::{
    peer::replication::{Answer, Outcome},
    replica::Lane,
    shard::{Shard, partition::Role},
    types::BrokerId,
};

impl Shard {
    pub(super) fn hear(&self, from: BrokerId, broker_epoch: i64, answers: &[Answer]) {
        let mut partitions = self.partitions.borrow_mut();
        for Answer { tag, outcome } in answers {
            let Some(partition) = partitions.get_mut(&tag.key) else { continue };
            let Role::Leader(leader) = &mut partition.role else { continue };
            let is_current = leader.epoch == tag.epoch;
            let Some(member) = leader.member(from).filter(|member| is_current && member.stream.attempt == tag.attempt)
            else {
                continue;
            };
            match *outcome {
                Outcome::Synced { held, is_watched } => member.stream.hear_synced(held, is_watched),
                Outcome::Position(position) => {
                    let lane = if member.is_in_sync() { Lane::Live } else { self.cold_lane(tag.key, member) };
                    member.stream.hear_position(position, &partition.replica, broker_epoch, lane);
                }
                Outcome::Refused => member.stream.hear_refusal(),
            }
            self.commit(tag.key, partition, None);
        }
    }
}
