//! What a front needs to route a request: the metadata, and which shard owns which of this broker's replicas.

use super::{PartitionError, replication::Throttles, seating::Spot};
use crate::{
    config::TopicConfig,
    mailbox::Address,
    metadata::Image,
    protocol::TopicRef,
    quota::Quotas,
    types::{ClusterId, PartitionKey, TopicId},
};
use std::sync::Arc;

#[derive(Clone)]
pub struct View {
    pub image: Arc<Image>,
    pub(super) routes: imbl::OrdMap<TopicId, Arc<Route>>,
    pub(super) throttles: Throttles,
    pub(super) quotas: Quotas,
}

#[derive(Clone)]
pub struct Route {
    pub id: TopicId,
    pub is_internal: bool,
    pub config: TopicConfig,
    pub(super) berths: Vec<Berth>,
}

/// What this broker has of a partition.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Berth {
    Elsewhere,
    /// Its replica's directory has no open store.
    Offline,
    Seated(Seat),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Seat {
    pub owner: Address,
    /// Among the owner's stores.
    pub store: u16,
    pub spot: Spot,
    /// Whether it was the preferred leader when it was placed.
    pub is_preferred: bool,
}

impl View {
    /// Stands in until the first image, before which nothing is served.
    pub(super) fn empty() -> Self {
        let (routes, throttles, quotas) = Default::default();
        Self { image: Arc::new(Image::new(ClusterId(0))), routes, throttles, quotas }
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
        Some(self.seat(key)?.owner)
    }

    /// The partitions that have an owner, in order.
    pub fn owned(&self) -> impl Iterator<Item = PartitionKey> {
        self.routes.values().flat_map(|route| route.seats().map(|(index, _)| PartitionKey { topic: route.id, index }))
    }

    pub(super) fn seat(&self, key: PartitionKey) -> Option<Seat> {
        self.routes.get(&key.topic)?.seat(key.index)
    }
}

impl Route {
    /// `None` where this broker serves no replica.
    #[inline]
    pub fn owner(&self, index: i32) -> Option<Address> {
        Some(self.seat(index)?.owner)
    }

    /// The owner, and which of its stores has the replica.
    #[inline]
    pub(super) fn site(&self, index: i32) -> Option<(Address, usize)> {
        self.seat(index).map(|seat| (seat.owner, seat.store.into()))
    }

    /// Why a partition has no owner.
    pub fn missing(&self, index: i32) -> PartitionError {
        match self.berth(index) {
            None => PartitionError::Unknown,
            Some(Berth::Offline) => PartitionError::Offline,
            Some(Berth::Elsewhere | Berth::Seated(_)) => PartitionError::NotLeader,
        }
    }

    pub(super) fn seats(&self) -> impl Iterator<Item = (i32, Seat)> {
        (0..self.berths.len() as i32).filter_map(|index| Some((index, self.seat(index)?)))
    }

    /// A coordinator's state is always synced.
    pub(super) fn is_buffered(&self) -> bool {
        self.config.buffered && !self.is_internal
    }

    #[inline]
    fn seat(&self, index: i32) -> Option<Seat> {
        if let Berth::Seated(seat) = self.berth(index)? { Some(*seat) } else { None }
    }

    #[inline]
    fn berth(&self, index: i32) -> Option<&Berth> {
        self.berths.get(usize::try_from(index).ok()?)
    }
}
