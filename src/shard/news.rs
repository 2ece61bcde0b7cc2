//! What one change of the metadata means for a shard's leaders, in a few lines for the log however many they are.

use super::{
    Shard,
    partition::{Partition, Role},
};
use crate::{
    metadata, metrics,
    types::{BrokerId, PartitionKey},
};
use std::collections::BTreeMap;

/// For each kind, the first partition and how many more.
#[derive(Default)]
pub(super) struct News(BTreeMap<Kind, (PartitionKey, usize)>);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Follows(Option<BrokerId>),
    Leads,
    MayHaveLost,
    Left(BrokerId),
    Joined(BrokerId),
    TooFew,
}

impl News {
    /// `partition` has yet to take in `state`.
    pub fn note(&mut self, own_id: BrokerId, key: PartitionKey, partition: &Partition, state: &metadata::Partition) {
        let mut add = |kind| _ = self.0.entry(kind).and_modify(|(_, more)| *more += 1).or_insert((key, 0));
        let leads = state.leader == Some(own_id);
        match &partition.role {
            Role::Leader(_) if !leads => add(Kind::Follows(state.leader)),
            Role::Leader(leader) if leader.partition_epoch == state.partition_epoch => return,
            Role::Leader(leader) => {
                for member in leader.members.iter().filter(|it| it.is_in_sync() != state.in_sync.contains(&it.id)) {
                    add(if member.is_in_sync() { Kind::Left(member.id) } else { Kind::Joined(member.id) });
                }
            }
            Role::Follower(_) if leads => add(Kind::Leads),
            Role::Follower(_) | Role::Unclaimed => {}
        }
        let is_new = !matches!(&partition.role, Role::Leader(leader) if leader.epoch == state.leader_epoch);
        if leads && is_new && state.lossy_epoch == Some(state.leader_epoch) {
            add(Kind::MayHaveLost);
        }
        if leads && state.in_sync.len() < state.min_in_sync.into() {
            add(Kind::TooFew);
        }
    }

    pub fn tell(self, shard: &Shard) {
        for (kind, (first, more)) in self.0 {
            match kind {
                Kind::Left(_) => metrics::record(|tally| tally.in_sync_shrinks += 1 + more as u64),
                Kind::Joined(_) => metrics::record(|tally| tally.in_sync_expansions += 1 + more as u64),
                _ => {}
            }
            let name = shard.name_of(first);
            let names = if more == 0 { name } else { format!("{name} and {more} more") };
            match kind {
                Kind::Follows(Some(id)) => tracing::info!("Broker {id} now leads {names}"),
                Kind::Follows(None) => tracing::warn!("Nobody leads {names} now"),
                Kind::Leads => tracing::info!("This broker now leads {names}"),
                Kind::MayHaveLost => tracing::warn!("The election may have lost acknowledged records of {names}"),
                Kind::Left(id) => tracing::info!("Broker {id} is no longer in sync for {names}"),
                Kind::Joined(id) => tracing::info!("Broker {id} is in sync for {names}"),
                Kind::TooFew => {
                    tracing::warn!("Fewer than min.insync.replicas are in sync, so writes are refused for {names}")
                }
            }
        }
    }
}
