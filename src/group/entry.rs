//! One group: its membership, its offsets, and the rules that tie the two together.

use super::{
    CommitRequest, Committed, GroupError, Limits, Name, NewOffset, Phase, Record, STRING_BYTES_MAX, Turn,
    classic::Classic, offsets::Offsets,
};
use crate::runtime::millis;
use std::time::Duration;

/// The group itself, its index entries, and the first node of each of its trees.
const GROUP_BYTES: usize = 4096;

pub(super) struct Group {
    pub id: Name,
    pub membership: Classic,
    pub offsets: Offsets,
    /// When to look for expired offsets.
    check_at: Duration,
}

impl Group {
    pub fn new(id: Name, limits: &Limits, now: Duration) -> Self {
        let check_at = next_check(limits, now);
        Self { membership: Classic::new(id.clone()), id, offsets: Offsets::default(), check_at }
    }

    pub fn bytes(&self) -> usize {
        GROUP_BYTES + self.id.len() + self.membership.bytes() + self.offsets.bytes()
    }

    /// Holds nothing, in memory or in the log.
    pub fn is_blank(&self) -> bool {
        self.membership.is_deserted() && self.membership.stored().is_none() && self.offsets.is_empty()
    }

    pub fn deadline(&self) -> Duration {
        self.membership.deadline().map_or(self.check_at, |deadline| deadline.min(self.check_at))
    }

    /// The one place where offsets change, be it by a decision or by a load.
    pub fn replay(&mut self, record: Record, now: Duration) {
        match record {
            Record::Offset { topic, partition, value, .. } => self.offsets.set(&self.id, &topic, partition, value),
            Record::Group { value: Some(stored), .. } => {
                self.membership = Classic::restore(self.id.clone(), stored, now)
            }
            Record::Group { value: None, .. } => self.membership = Classic::new(self.id.clone()),
        }
    }

    fn write(&mut self, record: Record, turn: &mut Turn) {
        turn.effects.records.push(record.clone());
        self.replay(record, turn.now.elapsed);
    }

    fn write_offset(&mut self, topic: Name, partition: i32, value: Option<Committed>, turn: &mut Turn) {
        self.write(Record::Offset { group: self.id.clone(), topic, partition, value }, turn);
    }

    /// Gives a result for each offset.
    pub fn commit(
        &mut self,
        request: CommitRequest,
        limits: &Limits,
        turn: &mut Turn,
    ) -> Result<Vec<Result<(), GroupError>>, GroupError> {
        self.membership.allow_commit(&request.identity, request.generation, turn)?;
        let committed_at_ms = turn.now.wall_clock_ms;
        let expires_at_ms = request.retention.map(|retention| committed_at_ms.saturating_add(millis(retention)));
        let commit = |NewOffset { topic, topic_id, partition, offset, leader_epoch, metadata }| {
            if metadata.len() > limits.settings.offset_metadata_bytes_max.min(STRING_BYTES_MAX) {
                return Err(GroupError::MetadataTooLarge);
            }
            let cost = |metadata| Offsets::cost(&self.id, &topic, metadata);
            turn.grow(self.offsets.get(&topic, partition).map_or(0, |old| cost(&old.metadata)), cost(&metadata))?;
            let value =
                Committed { offset, leader_epoch, metadata, topic_id: Some(topic_id), committed_at_ms, expires_at_ms };
            self.write_offset(topic, partition, Some(value), turn);
            Ok(())
        };
        Ok(request.offsets.into_iter().map(commit).collect())
    }

    /// Gives a result for each partition.
    pub fn delete_offsets(
        &mut self,
        partitions: Vec<(Name, i32)>,
        turn: &mut Turn,
    ) -> Result<Vec<Result<(), GroupError>>, GroupError> {
        let subscription = self.membership.subscription().ok_or(GroupError::NotEmpty)?;
        let check = |(topic, _): &(Name, i32)| {
            if subscription.may_include(topic) { Err(GroupError::Subscribed) } else { Ok(()) }
        };
        let results: Vec<_> = partitions.iter().map(check).collect();
        for ((topic, partition), result) in partitions.into_iter().zip(&results) {
            if result.is_ok() && self.offsets.get(&topic, partition).is_some() {
                self.write_offset(topic, partition, None, turn);
            }
        }
        Ok(results)
    }

    pub fn offsets_where(&self, wanted: impl Fn(&Name, &Committed) -> bool) -> Vec<(Name, i32)> {
        let offsets = self.offsets.iter().filter(|(topic, _, committed)| wanted(topic, committed));
        offsets.map(|(topic, partition, _)| (topic.clone(), partition)).collect()
    }

    pub fn drop_offsets(&mut self, partitions: Vec<(Name, i32)>, turn: &mut Turn) {
        for (topic, partition) in partitions {
            self.write_offset(topic, partition, None, turn);
        }
    }

    /// Leaves the group blank.
    pub fn delete(&mut self, turn: &mut Turn) -> Result<(), GroupError> {
        if self.membership.phase() != Phase::Empty {
            return Err(GroupError::NotEmpty);
        }
        self.drop_offsets(self.offsets_where(|_, _| true), turn);
        self.write(Record::Group { group: self.id.clone(), value: None }, turn);
        Ok(())
    }

    /// Returns whether the group lives on.
    pub fn handle_timeout(&mut self, limits: &Limits, turn: &mut Turn) -> bool {
        self.membership.handle_timeout(limits, turn);
        if turn.now.elapsed < self.check_at {
            return true;
        }
        self.check_at = next_check(limits, turn.now.elapsed);
        self.drop_offsets(self.expired_offsets(limits, turn.now.wall_clock_ms), turn);
        !(self.membership.is_deserted() && self.offsets.is_empty() && self.delete(turn).is_ok())
    }

    /// KIP-211 and KIP-496: an offset's retention runs only while no member reads its topic.
    fn expired_offsets(&self, limits: &Limits, now_ms: i64) -> Vec<(Name, i32)> {
        let unused_since_ms = match self.membership.phase() {
            Phase::Empty => self.membership.stored().map_or(i64::MIN, |stored| stored.changed_at_ms),
            Phase::Stable => i64::MIN,
            Phase::PreparingRebalance | Phase::CompletingRebalance => return Vec::new(),
        };
        let Some(subscription) = self.membership.subscription() else { return Vec::new() };
        let retention_ms = millis(limits.settings.offsets_retention);
        self.offsets_where(|topic, committed| {
            let by_default = committed.committed_at_ms.max(unused_since_ms).saturating_add(retention_ms);
            committed.expires_at_ms.unwrap_or(by_default) <= now_ms && !subscription.may_include(topic)
        })
    }
}

/// The same instant for all groups, so that they wake an idle shard once between them.
fn next_check(limits: &Limits, now: Duration) -> Duration {
    let interval = millis(limits.settings.offsets_retention_check_interval).max(1);
    Duration::from_millis((millis(now) / interval + 1).saturating_mul(interval).unsigned_abs())
}
