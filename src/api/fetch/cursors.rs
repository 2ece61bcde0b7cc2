//! The partitions that a connection fetches, each in a numbered slot.

use crate::{
    api::error::{partition_code_for, unknown_topic_code},
    mailbox::Address,
    protocol::{
        TOPIC_IDS_SINCE, TopicRef,
        fetch::{Partition, Request},
    },
    runtime::sync::Grant,
    shard::{Cursor, Feed, Marks, PartitionError, Shard},
    types::{PartitionKey, TopicId},
};
use kafka_protocol::ResponseError;
use slab::Slab;
use std::{
    collections::{BTreeMap, HashMap},
    rc::Rc,
};

const STORAGE_ERROR_SINCE: i16 = 6;
/// What a slot costs here and on its owner, and a topic beside its name.
const SLOT_BYTES: usize = 400;
const TOPIC_BYTES: usize = 200;
/// This much is part of every connection's own cost.
const FREE_BYTES: usize = 4 << 10;

pub(super) struct Cursors {
    shard: Rc<Shard>,
    pub feed: Feed,
    version: i16,
    pub slots: Slab<Slot>,
    topics: Slab<Topic>,
    by_name: BTreeMap<Rc<str>, usize>,
    by_id: BTreeMap<TopicId, usize>,
    /// The slots of the last full request, in its order.
    pub order: Vec<u32>,
    next_rank: u64,
    /// Slots whose owner has to look at them again.
    unsent: Vec<u32>,
    /// Slots that may have something to tell the client beside records.
    pub changed: Vec<u32>,
    /// Whether the owners were last left to report any change.
    hears_all: bool,
    /// The most that any of their topics allows.
    pub batch_bytes_max: usize,
    topic_bytes: usize,
    grant: Grant,
}

struct Topic {
    name: Name,
    slots: HashMap<i32, u32>,
}

enum Name {
    Text(Rc<str>),
    Id(TopicId),
}

pub(super) struct Slot {
    pub topic: usize,
    pub wanted: Partition,
    watched: Option<(Address, PartitionKey)>,
    /// What the owner last said, and the client was last told. `None` until then.
    pub latest: Option<Result<Marks, ResponseError>>,
    pub told: Option<Marks>,
    /// The lowest is served first. In a full request it is the place in `order`.
    pub rank: u64,
    is_listed: bool,
    is_unsent: bool,
}

impl Cursors {
    pub fn new(shard: &Rc<Shard>) -> Self {
        let (slots, topics, by_name, by_id, order, unsent, changed) = Default::default();
        let (feed, grant) = (Feed::new(shard), shard.memory.fetch_sessions.force(0));
        let shard = shard.clone();
        Self {
            shard,
            feed,
            version: 0,
            slots,
            topics,
            by_name,
            by_id,
            order,
            unsent,
            changed,
            next_rank: 0,
            hears_all: true,
            batch_bytes_max: 0,
            topic_bytes: 0,
            grant,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    pub fn names_topics_as(&self, version: i16) -> bool {
        (version >= TOPIC_IDS_SINCE) == (self.version >= TOPIC_IDS_SINCE)
    }

    pub fn fits_in_memory(&mut self) -> bool {
        self.grant.try_resize((self.slots.capacity() * SLOT_BYTES + self.topic_bytes).saturating_sub(FREE_BYTES))
    }

    pub fn topic(&self, topic: usize) -> TopicRef<'_> {
        match &self.topics[topic].name {
            Name::Text(name) => TopicRef::Name(name),
            Name::Id(id) => TopicRef::Id(*id),
        }
    }

    /// Makes the request's partitions the only ones.
    pub fn replace(&mut self, request: &Request<'_>, version: i16) {
        self.version = version;
        self.order.clear();
        self.slots.iter_mut().for_each(|(_, slot)| (slot.is_listed, slot.told) = (false, None));
        self.next_rank = 0;
        self.add(request, true);
        if self.order.len() < self.slots.len() {
            let unlisted = self.slots.iter().filter(|(_, slot)| !slot.is_listed).map(|(slot, _)| slot as u32);
            unlisted.collect::<Vec<_>>().into_iter().for_each(|slot| self.remove(slot));
        }
    }

    pub fn update(&mut self, request: &Request<'_>) {
        self.add(request, false);
        for forgotten in request.forgotten.clone() {
            for index in forgotten.partitions {
                if let Some(&slot) =
                    self.find_topic(forgotten.topic).and_then(|topic| self.topics[topic].slots.get(&index))
                {
                    self.remove(slot);
                }
            }
        }
    }

    /// Has the owner look at a slot again, at the next `send`.
    #[inline]
    pub fn resend(&mut self, slot: u32) {
        if !std::mem::replace(&mut self.slots[slot as usize].is_unsent, true) {
            self.unsent.push(slot);
        }
    }

    /// Sends a slot that has had records to the back of the line, so that no partition starves.
    pub fn served(&mut self, slot: u32) {
        (self.slots[slot as usize].rank, self.next_rank) = (self.next_rank, self.next_rank + 1);
    }

    /// Notes what the owner said of a slot. After an error it is looked up afresh with each request.
    #[inline]
    pub fn hear(&mut self, number: u32, marks: Result<Marks, PartitionError>) {
        let slot = &mut self.slots[number as usize];
        slot.latest = Some(marks.map_err(|error| partition_code_for(error, self.version >= STORAGE_ERROR_SINCE)));
        if marks.is_err() || marks.ok() != slot.told {
            self.changed.push(number);
        }
        if marks.is_err() {
            slot.watched = None;
            self.resend(number);
        }
    }

    /// Passes the moved cursors to the feed. With `only_enough`, the owners will keep small news to themselves.
    pub fn send(&mut self, only_enough: bool) {
        if !std::mem::replace(&mut self.hears_all, !only_enough) || only_enough {
            self.feed.ask_all();
        }
        let mut unsent = std::mem::take(&mut self.unsent);
        unsent.retain(|&number| {
            if !self.slots.get(number as usize).is_some_and(|slot| slot.is_unsent) {
                return false;
            }
            let place = self.slots[number as usize].watched.map_or_else(|| self.look_up(number), Ok);
            let slot = &mut self.slots[number as usize];
            match place {
                Ok((owner, key)) => {
                    let Partition { fetch_offset: offset, max_bytes, current_leader_epoch: epoch, .. } = slot.wanted;
                    (slot.watched, slot.is_unsent) = (Some((owner, key)), false);
                    let (bytes_max, rank) = (max_bytes.max(0) as u32, slot.rank);
                    self.feed.watch(owner, Cursor { slot: number, key, offset, bytes_max, epoch, rank });
                }
                Err(code) => {
                    slot.latest = Some(Err(code));
                    self.changed.push(number);
                }
            }
            slot.is_unsent
        });
        self.unsent = unsent;
    }

    /// Whether a slot has an error to report. Such slots are always among the unsent.
    pub fn has_failed(&self) -> bool {
        self.unsent
            .iter()
            .any(|slot| self.slots.get(*slot as usize).is_some_and(|slot| matches!(slot.latest, Some(Err(_)))))
    }

    fn look_up(&mut self, slot: u32) -> Result<(Address, PartitionKey), ResponseError> {
        let (slot, view) = (&self.slots[slot as usize], self.shard.view());
        let (topic, index) = (self.topic(slot.topic), slot.wanted.index);
        let route = view.route(topic).ok_or(unknown_topic_code(topic))?;
        self.batch_bytes_max = self.batch_bytes_max.max(route.config.message_bytes_max);
        Ok((route.owner(index).ok_or(ResponseError::UnknownTopicOrPartition)?, PartitionKey { topic: route.id, index }))
    }

    fn add(&mut self, request: &Request<'_>, is_full: bool) {
        for listed in request.topics.clone().filter(|listed| listed.partitions.len() > 0) {
            let topic = self.find_topic(listed.topic).unwrap_or_else(|| self.add_topic(listed.topic));
            for wanted in listed.partitions {
                let new = Slot {
                    topic,
                    wanted,
                    watched: None,
                    latest: None,
                    told: None,
                    rank: self.next_rank,
                    is_listed: false,
                    is_unsent: false,
                };
                let number =
                    *self.topics[topic].slots.entry(wanted.index).or_insert_with(|| self.slots.insert(new) as u32);
                let slot = &mut self.slots[number as usize];
                let before = (std::mem::replace(&mut slot.wanted, wanted), slot.rank);
                if !std::mem::replace(&mut slot.is_listed, true) {
                    (slot.rank, self.next_rank) = (self.next_rank, self.next_rank + 1);
                    self.order.extend(is_full.then_some(number));
                }
                if before != (wanted, slot.rank) || slot.watched.is_none() {
                    self.resend(number);
                }
            }
        }
    }

    fn find_topic(&self, topic: TopicRef<'_>) -> Option<usize> {
        match topic {
            TopicRef::Name(name) => self.by_name.get(name).copied(),
            TopicRef::Id(id) => self.by_id.get(&id).copied(),
        }
    }

    fn add_topic(&mut self, topic: TopicRef<'_>) -> usize {
        let number = self.topics.vacant_key();
        let name = match topic {
            TopicRef::Name(name) => Name::Text(self.by_name.entry(name.into()).insert_entry(number).key().clone()),
            TopicRef::Id(id) => Name::Id(*self.by_id.entry(id).insert_entry(number).key()),
        };
        self.topic_bytes += name.cost();
        self.topics.insert(Topic { name, slots: HashMap::new() })
    }

    fn remove(&mut self, slot: u32) {
        let slot = self.slots.remove(slot as usize);
        if let Some((owner, key)) = slot.watched {
            self.feed.unwatch(owner, key);
        }
        let slots = &mut self.topics[slot.topic].slots;
        slots.remove(&slot.wanted.index);
        if slots.is_empty() {
            let name = self.topics.remove(slot.topic).name;
            self.topic_bytes -= name.cost();
            match name {
                Name::Text(name) => self.by_name.remove(&name),
                Name::Id(id) => self.by_id.remove(&id),
            };
        }
    }
}

impl Name {
    fn cost(&self) -> usize {
        TOPIC_BYTES + if let Self::Text(name) = self { name.len() } else { 0 }
    }
}

impl Drop for Cursors {
    fn drop(&mut self) {
        for (owner, key) in self.slots.iter().filter_map(|(_, slot)| slot.watched) {
            self.feed.unwatch(owner, key);
        }
    }
}
