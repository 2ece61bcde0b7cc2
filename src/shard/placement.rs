//! Which shard owns which replica. The control thread decides, and publishes it to the shards with each image.
//! - A replica with stored data belongs to the shard that has its store; any other goes to the least loaded.
//! - Owners learn of a change before any front can route by it.

use super::{
    Found, PartitionError, Route, Shard, StoreSite, View,
    copies::CopyKey,
    roles::{Assignment, Orders},
    view::Seat,
};
use crate::{
    config::{Settings, ThrottleRates, TopicConfig},
    controller::LogEnd,
    mailbox::Mailbox,
    metadata::{Delta, Image, Topic},
    types::{Offset, PartitionKey},
};
use futures_util::future::join_all;
use std::{cell::RefCell, collections::BTreeMap, mem, rc::Rc, sync::Arc};

/// Lives on the control thread.
pub struct Publisher {
    mailbox: Rc<Mailbox>,
    placement: RefCell<Placement>,
}

struct Placement {
    settings: Arc<Settings>,
    view: View,
    /// Stored partitions that no image has named yet.
    unclaimed: BTreeMap<PartitionKey, Found>,
    sites: Vec<StoreSite>,
    /// Each shard's replicas: the others, and the preferred leaders. Those cost most, so they are spread on their own.
    load: Vec<[usize; 2]>,
    orders: Vec<Orders>,
}

impl Publisher {
    pub fn new(mailbox: Rc<Mailbox>, settings: Arc<Settings>, sites: Vec<StoreSite>, found: Vec<Found>) -> Self {
        let mut load = vec![[0; 2]; settings.shards];
        found.iter().for_each(|found| load[found.site.shard.number()][0] += 1);
        let unclaimed = found.into_iter().map(|found| (found.key, found)).collect();
        let placement = Placement { settings, view: View::empty(), sites, unclaimed, load, orders: Vec::new() };
        Self { mailbox, placement: placement.into() }
    }

    /// Returns once every shard serves `image`. Calls must not overlap.
    pub async fn publish(&self, image: Arc<Image>, delta: Delta) {
        let orders = self.placement.borrow_mut().place(image.clone(), delta);
        let give = |(to, orders)| {
            let image = image.clone();
            self.mailbox.call(to, async |shard: Rc<Shard>| shard.obey(image, orders).await)
        };
        join_all(self.mailbox.shards().zip(orders).map(give)).await;
        let show = |to| {
            let view = self.placement.borrow().view.clone();
            self.mailbox.call(to, async |shard: Rc<Shard>| shard.adopt(view))
        };
        join_all(self.mailbox.shards().map(show)).await;
    }

    /// How far this broker's replicas of these partitions reach.
    pub async fn log_ends(&self, keys: Vec<PartitionKey>) -> Vec<LogEnd> {
        let keys = Arc::new(keys);
        let ask = |to| {
            let keys = keys.clone();
            self.mailbox
                .call(to, async move |shard: Rc<Shard>| keys.iter().map(|key| shard.log_end(*key)).collect::<Vec<_>>())
        };
        let mut ends = vec![LogEnd { last_epoch: None, end: Offset(0) }; keys.len()];
        for found in join_all(self.mailbox.shards().map(ask)).await {
            ends.iter_mut().zip(found).for_each(|(end, found)| *end = found.max(*end));
        }
        ends
    }

    /// Stored partitions that the metadata neither has nor has deleted. They are kept, and not served.
    pub fn unclaimed(&self) -> Vec<PartitionKey> {
        self.placement.borrow().unclaimed.keys().copied().collect()
    }
}

impl Placement {
    fn place(&mut self, image: Arc<Image>, delta: Delta) -> Vec<Orders> {
        self.orders = vec![Orders::default(); self.load.len()];
        self.view.image = image.clone();
        for (_, found) in self.unclaimed.extract_if(.., |key, _| image.was_deleted(&key.topic)).collect::<Vec<_>>() {
            self.discard(found);
        }
        for id in &delta.deleted_topics {
            let Some(route) = self.view.routes.remove(id) else { continue };
            for (index, seat) in (0..).zip(&route.seats).filter_map(|(index, seat)| Some((index, (*seat)?))) {
                self.unseat(PartitionKey { topic: route.id, index }, seat, PartitionError::Unknown);
            }
        }
        if delta.configs_changed {
            let broker = image.broker_config(self.settings.node_id);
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
        mem::take(&mut self.orders)
    }

    fn reroute(&mut self, topic: &Topic) {
        let mut seats = self.view.routes.get(&topic.id).map_or_else(Vec::new, |route| route.seats.clone());
        seats.resize(topic.partitions.len(), None);
        let (image, node) = (&self.view.image, self.settings.node_id);
        let config =
            TopicConfig::resolve(&self.settings, image.cluster_config(), image.broker_config(node), &topic.config);
        let mut route = Arc::new(Route { id: topic.id, is_internal: topic.is_internal(), config, seats });
        (0..topic.partitions.len() as i32).for_each(|index| self.seat(&mut route, topic, index));
        self.view.routes.insert(topic.id, route);
    }

    /// Tells a partition's owner of its state, after finding it one if need be.
    fn seat(&mut self, route: &mut Arc<Route>, topic: &Topic, index: i32) {
        let (key, state) = (PartitionKey { topic: topic.id, index }, &topic.partitions[index as usize]);
        let rank = state.replicas.iter().position(|id| *id == self.settings.node_id);
        let seat = match (route.seats[index as usize], rank) {
            (Some(seat), Some(_)) => seat,
            (None, Some(rank)) => *Arc::make_mut(route).seats[index as usize].insert(self.choose_seat(key, rank == 0)),
            (Some(seat), None) => {
                Arc::make_mut(route).seats[index as usize] = None;
                return self.unseat(key, seat, PartitionError::NotLeader);
            }
            // The move that brought it here may have been in the metadata that was lost.
            (None, None) if state.predates_a_recovery() => return,
            (None, None) => {
                if let Some(found) = self.unclaimed.remove(&key) {
                    self.discard(found);
                }
                return;
            }
        };
        let assignment =
            Assignment { key, state: state.clone(), is_buffered: route.is_buffered(), store: seat.store, copy: 0 };
        self.orders[seat.owner.number()].assign.push(assignment);
    }

    fn choose_seat(&mut self, key: PartitionKey, is_preferred: bool) -> Seat {
        let kind = usize::from(is_preferred);
        let site = match self.unclaimed.remove(&key) {
            Some(Found { site, .. }) => {
                self.load[site.shard.number()][0] -= 1;
                site
            }
            None => {
                let load = |site: &&StoreSite| self.load[site.shard.number()];
                *self.sites.iter().min_by_key(|site| (load(site)[kind], load(site)[1 - kind])).expect("a store")
            }
        };
        self.load[site.shard.number()][kind] += 1;
        Seat { owner: site.shard, store: site.store, is_preferred }
    }

    fn discard(&mut self, Found { key, copy, site }: Found) {
        self.load[site.shard.number()][0] -= 1;
        self.orders[site.shard.number()].discard.push(CopyKey { key, store: site.store, copy });
    }

    fn unseat(&mut self, key: PartitionKey, seat: Seat, reason: PartitionError) {
        self.load[seat.owner.number()][usize::from(seat.is_preferred)] -= 1;
        self.orders[seat.owner.number()].delete.push((key, reason));
    }
}
