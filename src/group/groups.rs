//! All groups of one partition of `__consumer_offsets`: finds the group that a request is for, and keeps the sum of
//! their memory and the order of their deadlines.

use super::{
    CommitRequest, Committed, Description, Generation, GroupError, Identity, JoinRequest, Listing, Name, Position,
    Record, STRING_BYTES_MAX, SyncRequest, Turn, Waiter, entry::Group,
};
use crate::{config::GroupSettings, types::TopicId};
use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Bound,
    time::Duration,
};

/// Real clients list a handful, and each heartbeat walks them.
const PROTOCOLS_MAX: usize = 64;

pub struct Groups {
    limits: Limits,
    by_id: BTreeMap<Name, Box<Group>>,
    deadlines: BTreeSet<(Duration, Name)>,
    /// At least the topics that have offsets here, so that a change of metadata need not walk the groups.
    topics: BTreeSet<(Name, Option<TopicId>)>,
    bytes: usize,
}

#[derive(Clone)]
pub struct Limits {
    pub settings: GroupSettings,
    /// The largest record that the log takes.
    pub record_bytes_max: usize,
    /// Room that a new group may not take, so that a flood of them does not stop the existing ones.
    pub reserve_bytes: usize,
}

impl Groups {
    pub fn new(limits: Limits) -> Self {
        Self { limits, by_id: BTreeMap::new(), deadlines: BTreeSet::new(), topics: BTreeSet::new(), bytes: 0 }
    }

    /// The memory that the state takes, which is also more than its records do.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Loads one record. It is never refused: what was acknowledged is kept even if the budget has shrunk since.
    pub fn replay(&mut self, record: Record) {
        if let Record::Offset { topic, value: Some(committed), .. } = &record {
            self.topics.insert((topic.clone(), committed.topic_id));
        }
        let id = record.group();
        let mut group = self.take(id).unwrap_or_else(|| Box::new(Group::new(id.clone(), &self.limits, Duration::ZERO)));
        group.replay(record, Duration::ZERO);
        if !group.is_blank() {
            self.put(group);
        }
    }

    /// Ends the load. Members get a whole session from now to find their coordinator.
    pub fn resume(&mut self, turn: &mut Turn) {
        self.update_all(|group, limits| group.membership.resume(limits, turn));
    }

    pub fn join(&mut self, id: &Name, mut request: JoinRequest, waiter: Waiter, turn: &mut Turn) {
        let result = self.check_join(id, &mut request).and_then(|()| {
            let may_create = if request.identity.member_id.is_none() { Ok(()) } else { Err(GroupError::UnknownMember) };
            self.update_or_create(id, may_create, turn, |group, limits, turn| {
                group.membership.join(request, waiter, limits, turn)
            })
        });
        turn.effects.joins.extend(result.err().map(|error| (waiter, Err(error))));
    }

    fn check_join(&self, id: &str, request: &mut JoinRequest) -> Result<(), GroupError> {
        check_id(id)?;
        let settings = &self.limits.settings;
        if !(settings.session_timeout_min..=settings.session_timeout_max).contains(&request.session_timeout) {
            return Err(GroupError::InvalidSessionTimeout);
        }
        if request.protocol_type.is_empty() {
            return Err(GroupError::InconsistentProtocol);
        }
        let too_long = [&request.client_id, &request.client_host, &request.protocol_type]
            .into_iter()
            .chain(&request.identity.instance_id)
            .chain(request.protocols.iter().map(|it| &it.name))
            .any(|name| name.len() > STRING_BYTES_MAX);
        if too_long || request.protocols.len() > PROTOCOLS_MAX {
            return Err(GroupError::Oversized);
        }
        let mut seen = BTreeSet::new();
        request.protocols.retain(|protocol| seen.insert(protocol.name.clone()));
        Ok(())
    }

    pub fn sync(&mut self, id: &Name, request: SyncRequest, waiter: Waiter, turn: &mut Turn) {
        let result = self.update(id, GroupError::UnknownMember, |group, limits| {
            group.membership.sync(request, waiter, limits, turn)
        });
        turn.effects.syncs.extend(result.err().map(|error| (waiter, Err(error))));
    }

    pub fn heartbeat(
        &mut self,
        id: &Name,
        identity: &Identity,
        generation: Generation,
        turn: &Turn,
    ) -> Result<(), GroupError> {
        self.update(id, GroupError::UnknownMember, |group, _| group.membership.heartbeat(identity, generation, turn))
    }

    /// Gives a result for each leaver.
    pub fn leave(
        &mut self,
        id: &Name,
        leavers: &[Identity],
        turn: &mut Turn,
    ) -> Result<Vec<Result<(), GroupError>>, GroupError> {
        match self.update(id, GroupError::NotFound, |group, limits| Ok(group.membership.leave(leavers, limits, turn))) {
            Err(GroupError::NotFound) => Ok(vec![Err(GroupError::UnknownMember); leavers.len()]),
            result => result,
        }
    }

    /// Gives a result for each offset. A client that assigns by hand may use the empty group id, as in Kafka.
    pub fn commit(
        &mut self,
        id: &Name,
        request: CommitRequest,
        turn: &mut Turn,
    ) -> Result<Vec<Result<(), GroupError>>, GroupError> {
        if id.len() > STRING_BYTES_MAX {
            return Err(GroupError::InvalidGroupId);
        }
        self.topics.extend(request.offsets.iter().map(|offset| (offset.topic.clone(), Some(offset.topic_id))));
        let may_create = if request.generation.0 < 0 { Ok(()) } else { Err(GroupError::NotFound) };
        self.update_or_create(id, may_create, turn, |group, limits, turn| group.commit(request, limits, turn))
    }

    pub fn offset(&self, id: &str, topic: &Name, partition: i32) -> Option<&Committed> {
        self.by_id.get(id)?.offsets.get(topic, partition)
    }

    /// In order of topic and partition.
    pub fn offsets(&self, id: &str) -> impl Iterator<Item = (&Name, i32, &Committed)> {
        self.by_id.get(id).into_iter().flat_map(|group| group.offsets.iter())
    }

    /// The offsets of all groups in order, from the place of `first` on.
    pub fn positions_from(&self, first: Position) -> impl Iterator<Item = Position> {
        self.by_id.range(first.group.clone()..).flat_map(move |(id, group)| {
            let start = (*id == first.group).then(|| (first.topic.clone(), first.partition));
            let offsets = group.offsets.iter_from(start.map_or(Bound::Unbounded, Bound::Included));
            offsets.map(move |(topic, partition, committed)| Position {
                group: id.clone(),
                topic: topic.clone(),
                partition,
                offset: committed.offset,
            })
        })
    }

    /// Gives a result for each partition.
    pub fn delete_offsets(
        &mut self,
        id: &Name,
        partitions: Vec<(Name, i32)>,
        turn: &mut Turn,
    ) -> Result<Vec<Result<(), GroupError>>, GroupError> {
        self.update(id, GroupError::NotFound, |group, _| group.delete_offsets(partitions, turn))
    }

    pub fn delete(&mut self, id: &Name, turn: &mut Turn) -> Result<(), GroupError> {
        let mut group = self.take(id).ok_or(GroupError::NotFound)?;
        group.delete(turn).inspect_err(|_| self.put(group))
    }

    pub fn describe(&self, id: &str) -> Option<Description> {
        self.by_id.get(id).map(|group| group.membership.describe())
    }

    pub fn list(&self) -> impl Iterator<Item = Listing> {
        self.by_id.values().map(|group| Listing {
            id: group.id.clone(),
            phase: group.membership.phase(),
            protocol_type: group.membership.protocol_type().clone(),
        })
    }

    /// Drops the offsets of topics that are gone. They are asked for by id, so a namesake inherits nothing.
    pub fn drop_topics(&mut self, is_gone: impl Fn(&str, Option<TopicId>) -> bool, turn: &mut Turn) {
        let before = self.topics.len();
        self.topics.retain(|(name, id)| !is_gone(name, *id));
        if self.topics.len() < before {
            self.update_all(|group, _| {
                group.drop_offsets(group.offsets_where(|topic, it| is_gone(topic, it.topic_id)), turn)
            });
        }
    }

    /// When [`Self::handle_timeout`] next has work.
    pub fn deadline(&self) -> Option<Duration> {
        self.deadlines.first().map(|&(time, _)| time)
    }

    /// Serves the one group that is most overdue, so that the driver can yield between groups.
    pub fn handle_timeout(&mut self, turn: &mut Turn) {
        let due = self.deadlines.first().filter(|&&(time, _)| time <= turn.now.elapsed).cloned();
        if let Some(mut group) = due.and_then(|(_, id)| self.take(&id))
            && group.handle_timeout(&self.limits, turn)
        {
            self.put(group);
        }
    }

    /// The latest record of each live key.
    #[cfg(test)]
    pub(super) fn live_records(&self) -> Vec<Record> {
        let all = self.by_id.iter().flat_map(|(id, group)| {
            let own = group
                .membership
                .stored()
                .map(|stored| Record::Group { group: id.clone(), value: Some(stored.clone()) });
            own.into_iter().chain(group.offsets.iter().map(|(topic, partition, committed)| Record::Offset {
                group: id.clone(),
                topic: topic.clone(),
                partition,
                value: Some(committed.clone()),
            }))
        });
        all.collect()
    }

    /// A group changes only between `take` and `put`, which keep the sums and indexes true.
    fn take(&mut self, id: &str) -> Option<Box<Group>> {
        let group = self.by_id.remove(id)?;
        self.deadlines.remove(&(group.deadline(), group.id.clone()));
        self.bytes -= group.bytes();
        Some(group)
    }

    fn put(&mut self, group: Box<Group>) {
        self.deadlines.insert((group.deadline(), group.id.clone()));
        self.bytes += group.bytes();
        self.by_id.insert(group.id.clone(), group);
    }

    fn update<T>(
        &mut self,
        id: &str,
        missing: GroupError,
        change: impl FnOnce(&mut Group, &Limits) -> Result<T, GroupError>,
    ) -> Result<T, GroupError> {
        check_id(id)?;
        let mut group = self.take(id).ok_or(missing)?;
        let result = change(&mut group, &self.limits);
        self.put(group);
        result
    }

    fn update_all(&mut self, mut change: impl FnMut(&mut Group, &Limits)) {
        (self.deadlines, self.bytes) = Default::default();
        for mut group in std::mem::take(&mut self.by_id).into_values() {
            change(&mut group, &self.limits);
            self.put(group);
        }
    }

    /// A request that is refused leaves no new group behind.
    fn update_or_create<T>(
        &mut self,
        id: &Name,
        may_create: Result<(), GroupError>,
        turn: &mut Turn,
        change: impl FnOnce(&mut Group, &Limits, &mut Turn) -> Result<T, GroupError>,
    ) -> Result<T, GroupError> {
        let (mut group, existed) = match self.take(id) {
            Some(group) => (group, true),
            None => {
                may_create?;
                let group = Box::new(Group::new(id.clone(), &self.limits, turn.now.elapsed));
                turn.grow(0, group.bytes() + self.limits.reserve_bytes)?;
                (group, false)
            }
        };
        let result = change(&mut group, &self.limits, turn);
        if existed || !group.is_blank() {
            self.put(group);
        }
        result
    }
}

fn check_id(id: &str) -> Result<(), GroupError> {
    if (1..=STRING_BYTES_MAX).contains(&id.len()) { Ok(()) } else { Err(GroupError::InvalidGroupId) }
}
