//! Kafka's replication throttles, as the reassignment tool sets them.

use super::key::items;
use super::layers::Layers;
use super::{Overrides, Settings};
use crate::types::BrokerId;
use std::{collections::BTreeSet, sync::Arc};

/// The replicas of one topic that a throttle applies to.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Throttled {
    #[default]
    None,
    All,
    Listed(Arc<BTreeSet<(i32, BrokerId)>>),
}

impl Throttled {
    pub(super) fn parse(list: &str) -> Self {
        if items(list).any(|item| item == "*") {
            return Self::All;
        }
        let replica = |item: &str| {
            let (partition, broker) = item.split_once(':')?;
            Some((partition.parse().ok()?, BrokerId(broker.parse().ok()?)))
        };
        let listed: BTreeSet<_> = items(list).filter_map(replica).collect();
        if listed.is_empty() { Self::None } else { Self::Listed(Arc::new(listed)) }
    }

    pub fn contains(&self, partition: i32, broker: BrokerId) -> bool {
        match self {
            Self::None => false,
            Self::All => true,
            Self::Listed(replicas) => replicas.contains(&(partition, broker)),
        }
    }
}

/// Bytes a second for the whole broker, never 0. `None` is no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ThrottleRates {
    pub leader: Option<u64>,
    pub follower: Option<u64>,
    /// For moves between the stores of the broker.
    pub mover: Option<u64>,
}

impl ThrottleRates {
    /// Takes each rate from this broker, else the cluster or the file.
    pub fn resolve(settings: &Settings, cluster: &Overrides, broker: &Overrides) -> Self {
        let layers = Layers { settings, cluster, broker };
        let rate = |name| {
            let rate: i64 = layers.broker_value(name)?.parse().ok()?;
            (rate < i64::MAX).then_some(rate.max(1) as u64)
        };
        Self {
            leader: rate("leader.replication.throttled.rate"),
            follower: rate("follower.replication.throttled.rate"),
            mover: rate("replica.alter.log.dirs.io.max.bytes.per.second"),
        }
    }
}
