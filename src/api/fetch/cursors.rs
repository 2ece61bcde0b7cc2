//! The partitions that a connection fetches, each in a numbered slot.

use super::detour::{self, Detour, Question};
use crate::{
    api::error::{partition_code, partition_code_for, unknown_topic_code},
    mailbox::Address,
    protocol::{
        TOPIC_IDS_SINCE, TopicRef,
        fetch::{Partition, Request},
    },
    runtime::sync::Grant,
    shard::{Cursor, Feed, Marks, PartitionError, Shard},
    types::{PartitionKey, TopicId},
};
use futures_util::future::join_all;
use kafka_protocol::ResponseError;
use slab::Slab;
use std::{
    collections::{BTreeMap, HashMap},
    rc::Rc,
};

const FOLLOWERS_SINCE: i16 = 11;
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
    /// Whether the client has ever asked for something that can end in a detour.
    pub may_detour: bool,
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
    /// Takes the place of records in this response. The slot is not watched meanwhile.
    pub detour: Option<Result<Detour, ResponseError>>,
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
            may_detour: false,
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
            if self.slots[number as usize].detour.is_some() {
                return true;
            }
            let place = self.slots[number as usize].watched.map_or_else(|| self.look_up(number), Ok);
            let slot = &mut self.slots[number as usize];
            match place {
                Ok((owner, key)) => {
                    let Partition { fetch_offset: offset, max_bytes, current_leader_epoch: epoch, .. } = slot.wanted;
                    (slot.watched, slot.is_unsent) = (Some((owner, key)), false);
                    let (bytes_max, rank) = (max_bytes.max(0) as u32, slot.rank);
                    let from_follower = self.version >= FOLLOWERS_SINCE;
                    self.feed.watch(owner, Cursor { slot: number, key, offset, bytes_max, epoch, rank, from_follower });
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

    /// Decides which of the unsent slots get a detour.
    pub async fn find_detours(&mut self, rack: Option<&str>, listener: &str) {
        let (view, own) = (self.shard.view(), self.shard.settings().node_id);
        let mut by_owner = BTreeMap::<_, Vec<_>>::new();
        for slot in self.unsent.clone() {
            let Some(unsent) = self.slots.get_mut(slot as usize) else { continue };
            let (wanted, watched) = (unsent.wanted, unsent.watched);
            unsent.detour = None;
            let Ok((owner, key)) = watched.map_or_else(|| self.look_up(slot), Ok) else { continue };
            let nearer = rack.and_then(|rack| detour::nearer_replica(&view.image, key, own, (rack, listener)));
            if nearer.is_some() || wanted.last_fetched_epoch.is_some() {
                by_owner.entry(owner).or_default().push(Question { slot, key, wanted, nearer });
            }
        }
        let calls = by_owner.into_iter().map(|(owner, questions)| {
            self.shard.mailbox().call(owner, async move |shard: Rc<Shard>| {
                Vec::from_iter(questions.iter().filter_map(|question| Some((question.slot, question.answer(&shard)?))))
            })
        });
        for (number, answer) in join_all(calls).await.into_iter().flatten() {
            let slot = &mut self.slots[number as usize];
            (slot.latest, slot.detour) = (Some(answer.map(|(marks, _)| marks)), Some(answer.map(|(_, detour)| detour)));
            if let Some((owner, key)) = slot.watched.take() {
                self.feed.unwatch(owner, key);
            }
            self.changed.push(number);
        }
    }

    /// Whether a slot has an error or a detour to report. Such slots are always among the unsent.
    pub fn has_urgent(&self) -> bool {
        self.unsent.iter().any(|slot| self.slots.get(*slot as usize).is_some_and(Slot::is_urgent))
    }

    fn look_up(&mut self, slot: u32) -> Result<(Address, PartitionKey), ResponseError> {
        let (slot, view) = (&self.slots[slot as usize], self.shard.view());
        let (topic, index) = (self.topic(slot.topic), slot.wanted.index);
        let route = view.route(topic).ok_or(unknown_topic_code(topic))?;
        self.batch_bytes_max = self.batch_bytes_max.max(route.config.message_bytes_max);
        let owner = route.owner(index).ok_or_else(|| partition_code(route.missing(index)))?;
        Ok((owner, PartitionKey { topic: route.id, index }))
    }

    fn add(&mut self, request: &Request<'_>, is_full: bool) {
        for listed in request.topics.clone().filter(|listed| listed.partitions.len() > 0) {
            let topic = self.find_topic(listed.topic).unwrap_or_else(|| self.add_topic(listed.topic));
            for wanted in listed.partitions {
                self.may_detour |= wanted.last_fetched_epoch.is_some();
                let new = Slot {
                    topic,
                    wanted,
                    watched: None,
                    latest: None,
                    told: None,
                    detour: None,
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

impl Slot {
    #[inline]
    pub fn is_urgent(&self) -> bool {
        matches!(self.latest, Some(Err(_))) || self.detour.is_some()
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
