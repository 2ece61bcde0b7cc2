//! What a front needs to route a request: the metadata, and which shard owns which of this broker's replicas.

use super::{PartitionError, replication::Throttles};
use crate::{
    config::TopicConfig,
    mailbox::Address,
    metadata::Image,
    protocol::TopicRef,
    types::{ClusterId, PartitionKey, TopicId},
};
use std::sync::Arc;

#[derive(Clone)]
pub struct View {
    pub image: Arc<Image>,
    pub(super) routes: imbl::OrdMap<TopicId, Arc<Route>>,
    pub(super) throttles: Throttles,
}

#[derive(Clone)]
pub struct Route {
    pub id: TopicId,
    pub is_internal: bool,
    pub config: TopicConfig,
    pub(super) seats: Vec<Option<Seat>>,
}

/// Where this broker keeps its replica of a partition.
#[derive(Clone, Copy)]
pub(super) struct Seat {
    pub owner: Address,
    pub store: usize,
    /// Whether it was the preferred leader when it was placed.
    pub is_preferred: bool,
}

impl View {
    /// Stands in until the first image, before which nothing is served.
    pub(super) fn empty() -> Self {
        Self { image: Arc::new(Image::new(ClusterId(0))), routes: imbl::OrdMap::new(), throttles: Throttles::default() }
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
    /// `None` where this broker holds no replica.
    #[inline]
    pub fn owner(&self, index: i32) -> Option<Address> {
        Some((*self.seats.get(usize::try_from(index).ok()?)?)?.owner)
    }

    /// The owner, and which of its stores holds the replica.
    #[inline]
    pub(super) fn site(&self, index: i32) -> Option<(Address, usize)> {
        (*self.seats.get(usize::try_from(index).ok()?)?).map(|seat| (seat.owner, seat.store))
    }

    /// Why a partition has no owner.
    pub fn missing(&self, index: i32) -> PartitionError {
        let exists = usize::try_from(index).is_ok_and(|index| index < self.seats.len());
        if exists { PartitionError::NotLeader } else { PartitionError::Unknown }
    }

    /// A coordinator's state is always synced.
    pub(super) fn is_buffered(&self) -> bool {
        self.config.buffered && !self.is_internal
    }
}
