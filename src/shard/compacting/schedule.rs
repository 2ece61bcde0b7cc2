//! The partitions that wait for a time, or for the store's current extent to be sealed.

use crate::{runtime::millis, types::PartitionKey};
use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    time::Duration,
};

/// So that a deleted partition is forgotten, and a clock that was set back delays nothing for long.
pub(super) const WAIT_MAX: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub(super) struct Schedule {
    /// The same pairs, both ways.
    by_time: BTreeSet<(i64, PartitionKey)>,
    by_key: BTreeMap<PartitionKey, i64>,
    /// Those of them that are not to be looked at sooner.
    resting: BTreeSet<PartitionKey>,
    /// Each with the time since when it has had batches in the extent that followed that many seals.
    unsealed: BTreeMap<PartitionKey, i64>,
    seals: i64,
}

impl Schedule {
    pub fn is_empty(&self) -> bool {
        self.by_key.is_empty() && self.unsealed.is_empty()
    }

    pub fn look_at(&mut self, key: PartitionKey, at_ms: i64, now_ms: i64) {
        self.cancel(key);
        let at_ms = at_ms.min(now_ms + millis(WAIT_MAX));
        self.by_key.insert(key, at_ms);
        self.by_time.insert((at_ms, key));
    }

    pub fn rest(&mut self, key: PartitionKey, until_ms: i64, now_ms: i64) {
        self.look_at(key, until_ms, now_ms);
        self.resting.insert(key);
    }

    pub fn is_resting(&self, key: PartitionKey) -> bool {
        self.resting.contains(&key)
    }

    pub fn cancel(&mut self, key: PartitionKey) {
        self.resting.remove(&key);
        if let Some(at_ms) = self.by_key.remove(&key) {
            self.by_time.remove(&(at_ms, key));
        }
    }

    pub fn forget(&mut self, key: PartitionKey) {
        self.cancel(key);
        self.unsealed.remove(&key);
    }

    pub fn take_due(&mut self, now_ms: i64) -> Vec<PartitionKey> {
        let due = self.by_time.iter().take_while(|(at_ms, _)| *at_ms <= now_ms);
        let from_future = self.by_time.iter().rev().take_while(|(at_ms, _)| *at_ms > now_ms + millis(WAIT_MAX));
        let keys: Vec<_> = due.chain(from_future).map(|(_, key)| *key).collect();
        keys.iter().for_each(|key| self.cancel(*key));
        keys
    }

    /// Returns since when it has waited, which is `since_ms` if it did not yet.
    pub fn await_seal(&mut self, key: PartitionKey, since_ms: i64) -> i64 {
        *self.unsealed.entry(key).or_insert(since_ms)
    }

    /// `seals` is the store's count of them.
    pub fn take_sealed(&mut self, seals: i64) -> impl Iterator<Item = PartitionKey> + use<> {
        let is_sealed = mem::replace(&mut self.seals, seals) != seals;
        if is_sealed { mem::take(&mut self.unsealed) } else { BTreeMap::new() }.into_keys()
    }
}
