//! Which shard owns which partition. The control thread decides, and publishes it to the shards with each image.
//! - A partition with stored data belongs to the shard that has its store; any other goes to the least loaded.
//! - Owners learn of a partition before any front can route to it.

use super::Shard;
use crate::{
    config::{Settings, TopicConfig},
    mailbox::{Address, Mailbox},
    metadata::{Delta, Image, Topic},
    protocol::TopicRef,
    types::{ClusterId, LeaderEpoch, PartitionKey, TopicId},
};
use futures_util::future::join_all;
use std::{cell::RefCell, collections::BTreeMap, rc::Rc, sync::Arc};

/// The metadata, and where this broker keeps its part of it.
#[derive(Clone)]
pub struct View {
    pub image: Arc<Image>,
    routes: imbl::OrdMap<TopicId, Arc<Route>>,
}

pub struct Route {
    pub id: TopicId,
    pub is_internal: bool,
    pub config: TopicConfig,
    owners: Vec<Address>,
}

impl View {
    pub(super) fn empty(cluster: ClusterId) -> Self {
        Self { image: Arc::new(Image::new(cluster)), routes: imbl::OrdMap::new() }
    }

    #[inline]
    pub fn route(&self, topic: TopicRef<'_>) -> Option<&Route> {
        let id = match topic {
            TopicRef::Name(name) => self.image.topic_named(name)?.id,
            TopicRef::Id(id) => id,
        };
        self.routes.get(&id).map(Arc::as_ref)
    }

    pub fn owner(&self, key: PartitionKey) -> Option<Address> {
        self.routes.get(&key.topic)?.owner(key.index)
    }
}

impl Route {
    #[inline]
    pub fn owner(&self, index: i32) -> Option<Address> {
        self.owners.get(usize::try_from(index).ok()?).copied()
    }
}

/// Lives on the control thread.
pub struct Publisher {
    mailbox: Rc<Mailbox>,
    placement: RefCell<Placement>,
}

struct Placement {
    settings: Arc<Settings>,
    view: View,
    /// Stored partitions that no image has named yet.
    unclaimed: BTreeMap<PartitionKey, Address>,
    /// Partitions on each shard.
    load: Vec<usize>,
}

#[derive(Clone, Default)]
struct Orders {
    lead: Vec<(PartitionKey, LeaderEpoch)>,
    delete: Vec<PartitionKey>,
}

impl Publisher {
    /// `stored` lists what each shard found in its stores.
    pub fn new(
        mailbox: Rc<Mailbox>,
        settings: Arc<Settings>,
        cluster: ClusterId,
        stored: Vec<Vec<PartitionKey>>,
    ) -> Self {
        let load = stored.iter().map(Vec::len).collect();
        let unclaimed =
            mailbox.shards().zip(stored).flat_map(|(shard, keys)| keys.into_iter().map(move |key| (key, shard)));
        let placement = Placement { settings, view: View::empty(cluster), unclaimed: unclaimed.collect(), load };
        Self { mailbox, placement: placement.into() }
    }

    /// Returns once every shard serves `image`. Calls must not overlap.
    pub async fn publish(&self, image: Arc<Image>, delta: Delta) {
        let orders = self.placement.borrow_mut().place(image, delta);
        let give = |(to, Orders { lead, delete })| {
            self.mailbox.call(to, async |shard: Rc<Shard>| {
                shard.lead(lead);
                shard.delete(delete);
            })
        };
        join_all(self.mailbox.shards().zip(orders).map(give)).await;
        let show = |to| {
            let view = self.placement.borrow().view.clone();
            self.mailbox.call(to, async |shard: Rc<Shard>| shard.adopt(view))
        };
        join_all(self.mailbox.shards().map(show)).await;
    }

    /// Stored partitions that the metadata neither has nor has deleted. They are kept, and not served.
    pub fn unclaimed(&self) -> Vec<PartitionKey> {
        self.placement.borrow().unclaimed.keys().copied().collect()
    }
}

impl Placement {
    fn place(&mut self, image: Arc<Image>, delta: Delta) -> Vec<Orders> {
        let mut orders = vec![Orders::default(); self.load.len()];
        let mut deleted: Vec<_> = self.unclaimed.extract_if(.., |key, _| image.was_deleted(&key.topic)).collect();
        for route in delta.deleted_topics.iter().filter_map(|id| self.view.routes.remove(id)) {
            deleted.extend(
                (0..).zip(&route.owners).map(|(index, owner)| (PartitionKey { topic: route.id, index }, *owner)),
            );
        }
        for (key, owner) in deleted {
            self.load[owner.number()] -= 1;
            orders[owner.number()].delete.push(key);
        }
        self.view.image = image.clone();
        for topic in delta.changed_topics.iter().filter_map(|id| image.topic(id)) {
            let route = self.reroute(topic);
            for ((index, partition), owner) in (0..).zip(&topic.partitions).zip(&route.owners) {
                orders[owner.number()].lead.push((PartitionKey { topic: topic.id, index }, partition.leader_epoch));
            }
        }
        if delta.configs_changed {
            image.topics().for_each(|topic| drop(self.reroute(topic)));
        }
        orders
    }

    fn reroute(&mut self, topic: &Topic) -> Arc<Route> {
        let mut owners = self.view.routes.get(&topic.id).map_or_else(Vec::new, |route| route.owners.clone());
        for index in owners.len()..topic.partitions.len() {
            let stored = self.unclaimed.remove(&PartitionKey { topic: topic.id, index: index as i32 });
            owners.push(stored.unwrap_or_else(|| {
                let (number, load) = self.load.iter_mut().enumerate().min_by_key(|(_, load)| **load).expect("a shard");
                *load += 1;
                Address::shard(number)
            }));
        }
        let (image, node) = (&self.view.image, self.settings.node_id);
        let config =
            TopicConfig::resolve(&self.settings, image.cluster_config(), image.broker_config(node), &topic.config);
        let route = Arc::new(Route { id: topic.id, is_internal: topic.is_internal(), config, owners });
        self.view.routes.insert(topic.id, route.clone());
        route
    }
}
