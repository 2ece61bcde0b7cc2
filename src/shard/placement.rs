//! Publishes each image to the shards, with the seats of this broker's replicas. Lives on the control thread.
//! - Owners learn of a change before any front can route by it.

use super::{Found, Shard, StoreSite, View, seating::Seating};
use crate::{
    config::Settings,
    controller::LogEnd,
    mailbox::Mailbox,
    metadata::{Delta, Image, Place},
    runtime::{
        self,
        sync::{Budget, Notify},
    },
    types::{Offset, PartitionKey},
};
use futures_util::future::join_all;
use std::{cell::RefCell, rc::Rc, sync::Arc};

pub struct Publisher {
    pub(super) mailbox: Rc<Mailbox>,
    pub(super) seating: RefCell<Seating>,
    /// Held while the shards are between two images.
    turn: Budget,
    pub(super) published: Notify,
}

impl Publisher {
    /// `sites` are the stores that are open, and `found` the copies in them.
    pub fn new(mailbox: Rc<Mailbox>, settings: Arc<Settings>, sites: Vec<StoreSite>, found: Vec<Found>) -> Self {
        let seating = Seating::new(settings, mailbox.shards().len(), sites, found).into();
        Self { mailbox, seating, turn: Budget::new(1), published: Notify::default() }
    }

    /// Returns once every shard serves `image`.
    pub async fn publish(&self, image: Arc<Image>, delta: Delta) {
        let _turn = self.turn.acquire(1).await;
        let orders = self.seating.borrow_mut().follow(runtime::now(), image.clone(), delta);
        let give = |(to, orders)| {
            let image = image.clone();
            self.mailbox.call(to, async |shard: Rc<Shard>| shard.obey(image, orders).await)
        };
        join_all(self.mailbox.shards().zip(orders).map(give)).await;
        let show = |to| {
            let view = self.view();
            self.mailbox.call(to, async |shard: Rc<Shard>| shard.adopt(view))
        };
        join_all(self.mailbox.shards().map(show)).await;
        self.published.notify_all();
    }

    /// How far this broker's replicas of these partitions reach.
    pub async fn log_ends(&self, keys: Vec<PartitionKey>) -> Vec<LogEnd> {
        // In the middle of a switch, neither shard has the replica.
        let _turn = self.turn.acquire(1).await;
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

    /// The copies that the metadata has neither named nor condemned. They are kept, and not served.
    pub fn stored_copies(&self) -> Vec<(PartitionKey, Place)> {
        self.seating.borrow().unclaimed()
    }

    pub fn unclaimed(&self) -> Vec<PartitionKey> {
        self.stored_copies().into_iter().map(|(key, _)| key).collect()
    }

    /// The shards may be a moment behind it.
    pub fn view(&self) -> View {
        self.seating.borrow().view.clone()
    }

    /// Runs `step` when the shards agree with the seating. What it sends them arrives before the next image.
    pub(super) async fn between_images<T>(&self, step: impl FnOnce(&mut Seating) -> T) -> T {
        let _turn = self.turn.acquire(1).await;
        step(&mut self.seating.borrow_mut())
    }
}
