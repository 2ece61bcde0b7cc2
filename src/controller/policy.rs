//! The settings that the controller acts on, each resolved to one value for the whole cluster.
//!
//! Brokers that disagreed on the minimum ISR would break the eligible lists (KAFKA-16540), so none reads it from its
//! own file. Where files differ, the safest reading wins.

use crate::config::Overrides;
use crate::metadata::{Image, Profile, is_internal};

pub const MIN_IN_SYNC: &str = "min.insync.replicas";
pub const UNCLEAN_ELECTION: &str = "unclean.leader.election.enable";
const DURABILITY: &str = "durability";
const REPLICATION_FACTOR: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Policy {
    /// `None` leaves it to the number of replicas.
    pub min_in_sync: Option<u16>,
    pub unclean_election: bool,
    /// Some broker may count a write that it has not synced.
    pub(super) buffered: bool,
}

impl Policy {
    /// What the nodes' files say together.
    pub fn of_files(image: &Image) -> Self {
        let brokers = || image.brokers.values().map(|broker| Some(broker.profile));
        let voters = || image.voters.values().copied();
        Self {
            min_in_sync: brokers().chain(voters()).filter_map(|profile| profile?.min_in_sync).max(),
            unclean_election: all_allow_unclean(brokers()) || all_allow_unclean(voters()),
            buffered: image.brokers.values().any(|broker| broker.buffered),
        }
    }

    /// For topics that override nothing.
    pub(super) fn of_cluster(image: &Image) -> Self {
        let policy = Self::of_files(image).under(image.cluster_config());
        let on_a_broker = image.brokers.keys().any(|&id| says_buffered(image.broker_config(id)) == Some(true));
        Self { buffered: policy.buffered || on_a_broker, ..policy }
    }

    pub(super) fn for_topic(self, name: &str, config: &Overrides) -> Self {
        let policy = self.under(config);
        Self { buffered: policy.buffered && !is_internal(name), ..policy }
    }

    pub(super) fn min_in_sync_of(self, replicas: usize) -> u16 {
        let cap = u16::try_from(replicas).unwrap_or(u16::MAX);
        self.min_in_sync.unwrap_or(default_min_in_sync(replicas)).min(cap).max(1)
    }

    fn under(self, overrides: &Overrides) -> Self {
        let value = |name| overrides.get(name).map(|value| value.trim());
        Self {
            // Values are checked before they are stored, so only one that is too large fails to parse.
            min_in_sync: value(MIN_IN_SYNC).map(|count| count.parse().unwrap_or(u16::MAX)).or(self.min_in_sync),
            unclean_election: value(UNCLEAN_ELECTION).map_or(self.unclean_election, |v| v.eq_ignore_ascii_case("true")),
            buffered: says_buffered(overrides).unwrap_or(self.buffered),
        }
    }
}

pub fn default_min_in_sync(replicas: usize) -> u16 {
    if replicas >= 3 { 2 } else { 1 }
}

pub fn default_replication_factor(image: &Image) -> usize {
    expected_brokers(image).clamp(1, REPLICATION_FACTOR)
}

/// The registered brokers or the voters that are brokers, whichever is more. A voter counts until it says otherwise.
pub(super) fn expected_brokers(image: &Image) -> usize {
    let voters = image.voters.values().filter(|profile| profile.is_none_or(|profile| profile.is_broker));
    image.brokers.len().max(voters.count())
}

fn all_allow_unclean(mut profiles: impl ExactSizeIterator<Item = Option<Profile>>) -> bool {
    profiles.len() > 0 && profiles.all(|profile| profile.is_some_and(|profile| profile.unclean_election))
}

fn says_buffered(overrides: &Overrides) -> Option<bool> {
    overrides.get(DURABILITY).map(|value| value.trim() == "buffered")
}
