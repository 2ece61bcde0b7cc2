//! Which store holds which of this broker's replicas. Does no I/O.
//! - A replica is the copy that its place in the metadata names. If no store has that, it starts empty in the least
//!   loaded store of the directory.
//! - Another copy goes only when the named one is present or refilled, or when the broker has no such replica any more.
//! - A paused replica hears nothing of its partition until the leader epoch has risen.

#[cfg(test)]
mod tests;

use super::{
    Found, PartitionError, Route, StoreSite, View,
    copies::CopyKey,
    roles::{Assignment, Orders},
    view::{Berth, Seat},
};
use crate::{
    config::{QuotaConfig, Settings, ThrottleRates, TopicConfig},
    mailbox::Address,
    metadata::{Delta, Image, Place, Topic},
    runtime::Instant,
    types::{DirectoryId, LeaderEpoch, PartitionKey},
};
use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    sync::Arc,
};

/// One stored copy of a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Spot {
    /// An index of `Seating::sites`.
    pub site: u16,
    pub copy: u32,
}

pub(super) struct Seating {
    pub settings: Arc<Settings>,
    pub view: View,
    pub sites: Vec<StoreSite>,
    /// Each store's replicas: the others, and the preferred leaders. Those cost most, so they are spread on their own.
    load: Vec<[usize; 2]>,
    /// Copies that no image has named: those found at the start, and those that moves are making.
    unclaimed: BTreeSet<(PartitionKey, Spot)>,
    /// Those among them whose replica has started empty in a place that the controller gave it later.
    superseded: BTreeMap<PartitionKey, Vec<(PartitionKey, Spot)>>,
    /// No copy that a store has or had in this process has a higher number.
    last_copy: u32,
    paused: BTreeMap<PartitionKey, LeaderEpoch>,
    /// Where an operator's moves were going when the last process ended.
    pub interrupted: BTreeMap<PartitionKey, DirectoryId>,
    orders: Vec<Orders>,
}

impl Seating {
    pub fn new(settings: Arc<Settings>, shards: usize, sites: Vec<StoreSite>, found: Vec<Found>) -> Self {
        let numbers: BTreeMap<_, _> = sites.iter().map(|site| (site.shard, site.store)).zip(0..).collect();
        let (unclaimed, superseded, last_copy, paused, interrupted) = Default::default();
        let (view, load, orders) = (View::empty(), vec![[0; 2]; sites.len()], vec![Orders::default(); shards]);
        let mut seating =
            Self { settings, view, sites, load, unclaimed, superseded, last_copy, paused, interrupted, orders };
        for Found { key, copy, site } in found {
            seating.add_unclaimed(key, Spot { site: numbers[&(site.shard, site.store)], copy });
        }
        seating
    }

    /// Takes in the next image, and gives each shard's orders.
    pub fn follow(&mut self, now: Instant, image: Arc<Image>, delta: Delta) -> Vec<Orders> {
        self.view.image = image.clone();
        self.discard(self.unclaimed.iter().copied().filter(|(key, _)| image.was_deleted(&key.topic)).collect());
        for id in &delta.deleted_topics {
            let Some(route) = self.view.routes.remove(id) else { continue };
            for (index, seat) in route.seats() {
                self.unseat(PartitionKey { topic: route.id, index }, seat, PartitionError::Unknown);
            }
        }
        let broker = image.broker_config(self.settings.node_id);
        if delta.configs_changed || delta.quotas_changed {
            let config = QuotaConfig::resolve(&self.settings, image.cluster_config(), broker);
            self.view.quotas = self.view.quotas.revised(now, image.quotas(), &config);
        }
        if delta.configs_changed {
            self.view.throttles.rates = ThrottleRates::resolve(&self.settings, image.cluster_config(), broker);
            image.topics().for_each(|topic| self.reroute(topic));
        } else {
            delta.changed_topics.iter().filter_map(|id| image.topic(id)).for_each(|topic| self.reroute(topic));
        }
        for keys in delta.changed_partitions.chunk_by(|a, b| a.topic == b.topic) {
            let Some((topic, route)) = image.topic(&keys[0].topic).zip(self.view.routes.get(&keys[0].topic)) else {
                continue;
            };
            let mut route = route.clone();
            keys.iter().for_each(|key| self.seat(&mut route, topic, key.index));
            self.view.routes.insert(topic.id, route);
        }
        let empty = vec![Orders::default(); self.orders.len()];
        mem::replace(&mut self.orders, empty)
    }

    pub fn unclaimed(&self) -> Vec<(PartitionKey, Place)> {
        self.unclaimed.iter().map(|&(key, spot)| (key, self.place_of(spot))).collect()
    }

    pub fn place_of(&self, spot: Spot) -> Place {
        Place::new(self.sites[usize::from(spot.site)].directory, spot.copy)
    }

    /// A copy's shard, and its name there.
    pub fn locate(&self, key: PartitionKey, spot: Spot) -> (Address, CopyKey) {
        let site = &self.sites[usize::from(spot.site)];
        (site.shard, CopyKey { key, store: site.store, copy: spot.copy })
    }

    /// Between stores that are equally loaded, the shard's other stores decide.
    pub fn least_loaded(&self, directory: DirectoryId, is_preferred: bool) -> Option<u16> {
        let kind = usize::from(is_preferred);
        let mut shard_loads = smallvec::SmallVec::<[usize; 64]>::from_elem(0, self.orders.len());
        self.sites.iter().zip(&self.load).for_each(|(site, load)| shard_loads[site.shard.number()] += load[kind]);
        let stores = (0..).zip(self.sites.iter().zip(&self.load)).filter(|(_, (site, _))| site.directory == directory);
        let least =
            stores.min_by_key(|(_, (site, load))| (load[kind], shard_loads[site.shard.number()], load[1 - kind]));
        least.map(|(number, _)| number)
    }

    /// Names the copy that a move will make. The controller gives out even numbers, and moves take odd ones. None is
    /// taken twice, since an abandoned copy whose deletion is not durable comes back after a crash.
    pub fn reserve(&mut self, key: PartitionKey, source: Spot, site: u16) -> Option<Spot> {
        let spot = Spot { site, copy: self.last_copy.max(source.copy).checked_add(1)? | 1 };
        self.add_unclaimed(key, spot);
        Some(spot)
    }

    /// False if an image has claimed or discarded the copy.
    pub fn take_unclaimed(&mut self, key: PartitionKey, spot: Spot) -> bool {
        let was_unclaimed = self.unclaimed.remove(&(key, spot));
        self.load[usize::from(spot.site)][0] -= usize::from(was_unclaimed);
        was_unclaimed
    }

    /// Holds back a replica's assignments for the rest of the present leader epoch. False if it is not at `source`.
    pub fn pause(&mut self, key: PartitionKey, source: Spot) -> bool {
        let is_there = self.view.seat(key).is_some_and(|seat| seat.spot == source);
        let state = self.view.image.partition(key).filter(|_| is_there);
        self.paused.extend(state.map(|state| (key, state.leader_epoch)));
        is_there
    }

    pub fn is_paused(&self, key: PartitionKey) -> bool {
        self.paused.contains_key(&key)
    }

    fn reroute(&mut self, topic: &Topic) {
        let mut berths = self.view.routes.get(&topic.id).map_or_else(Vec::new, |route| route.berths.clone());
        berths.resize(topic.partitions.len(), Berth::Elsewhere);
        let (image, node) = (&self.view.image, self.settings.node_id);
        let config =
            TopicConfig::resolve(&self.settings, image.cluster_config(), image.broker_config(node), &topic.config);
        let mut route = Arc::new(Route { id: topic.id, is_internal: topic.is_internal(), config, berths });
        (0..topic.partitions.len() as i32).for_each(|index| self.seat(&mut route, topic, index));
        self.view.routes.insert(topic.id, route);
    }

    /// Tells a partition's owner of its state, after finding it one if need be.
    fn seat(&mut self, route: &mut Arc<Route>, topic: &Topic, index: i32) {
        let (key, state) = (PartitionKey { topic: topic.id, index }, &topic.partitions[index as usize]);
        let (node, before) = (self.settings.node_id, route.berths[index as usize]);
        let berth = match (before, state.place(node)) {
            (Berth::Seated(seat), Some(place)) if self.is_at(seat.spot, place) => before,
            (_, place) => {
                // It has switched, or has left this broker and perhaps come back.
                if let Berth::Seated(seat) = before {
                    self.unseat(key, seat, PartitionError::NotLeader);
                }
                // The reassignment that brought a copy here may have been in the metadata that was lost.
                if place.is_none() && !state.predates_a_recovery() {
                    self.discard(self.copies_of(key));
                }
                place.map_or(Berth::Elsewhere, |place| self.find_berth(key, place, state.replicas[0] == node))
            }
        };
        if berth != before {
            Arc::make_mut(route).berths[index as usize] = berth;
        }
        let Berth::Seated(Seat { owner, store, spot, .. }) = berth else { return };
        // Alone after an election that may have lost records, it is in sync with nothing.
        if (state.in_sync.len() > 1 || state.lossy_epoch.is_none())
            && state.in_sync.contains(&node)
            && let Some(copies) = self.superseded.remove(&key)
        {
            self.discard(copies);
        }
        if self.paused.get(&key).is_some_and(|epoch| state.leader_epoch <= *epoch) {
            return;
        }
        self.paused.remove(&key);
        let (state, is_buffered) = (state.clone(), route.is_buffered());
        let assignment = Assignment { key, state, is_buffered, store: store.into(), copy: spot.copy };
        self.orders[owner.number()].assign.push(assignment);
    }

    fn find_berth(&mut self, key: PartitionKey, place: Place, is_preferred: bool) -> Berth {
        let mut copies = self.copies_of(key);
        let spot = match copies.iter().position(|(_, spot)| self.is_at(*spot, place)) {
            Some(named) => {
                let (_, spot) = copies.remove(named);
                let unfinished = copies.iter().map(|(_, other)| self.place_of(*other)).max_by_key(|other| other.copy);
                if let Some(other) = unfinished.filter(|other| other.copy > place.copy && place.is_pinned) {
                    self.interrupted.insert(key, other.directory);
                }
                self.take_unclaimed(key, spot);
                self.discard(copies);
                spot
            }
            None => {
                let Some(site) = self.least_loaded(place.directory, is_preferred) else { return Berth::Offline };
                if !copies.is_empty() && place.copy > 0 && place.copy.is_multiple_of(2) {
                    self.superseded.insert(key, copies);
                }
                Spot { site, copy: place.copy }
            }
        };
        self.load[usize::from(spot.site)][usize::from(is_preferred)] += 1;
        let (owner, CopyKey { store, .. }) = self.locate(key, spot);
        Berth::Seated(Seat { owner, store: store as u16, spot, is_preferred })
    }

    fn unseat(&mut self, key: PartitionKey, seat: Seat, reason: PartitionError) {
        self.paused.remove(&key);
        self.superseded.remove(&key);
        self.load[usize::from(seat.spot.site)][usize::from(seat.is_preferred)] -= 1;
        self.orders[seat.owner.number()].delete.push((key, reason));
    }

    fn is_at(&self, spot: Spot, place: Place) -> bool {
        self.place_of(spot).is_same_copy(place)
    }

    fn add_unclaimed(&mut self, key: PartitionKey, spot: Spot) {
        self.unclaimed.insert((key, spot));
        self.load[usize::from(spot.site)][0] += 1;
        self.last_copy = self.last_copy.max(spot.copy);
    }

    fn copies_of(&self, key: PartitionKey) -> Vec<(PartitionKey, Spot)> {
        let from = self.unclaimed.range((key, Spot { site: 0, copy: 0 })..);
        from.copied().take_while(|(other, _)| *other == key).collect()
    }

    fn discard(&mut self, copies: Vec<(PartitionKey, Spot)>) {
        for (key, spot) in copies {
            self.take_unclaimed(key, spot);
            let (shard, copy) = self.locate(key, spot);
            self.orders[shard.number()].discard.push(copy);
        }
    }
}
