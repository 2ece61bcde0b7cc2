//! The brokers as a client on one listener sees them.

use crate::api::Context;
use crate::metadata::{Broker, Endpoint, Image, Partition};
use crate::types::BrokerId;
use kafka_protocol::{ResponseError, messages};

pub(super) struct Reach<'a> {
    image: &'a Image,
    listener: &'a str,
    own: BrokerId,
}

impl<'a> Reach<'a> {
    pub fn new(context: &'a Context, image: &'a Image) -> Self {
        Self { image, listener: &context.listener, own: context.settings().node_id }
    }

    /// If no broker is live, this one is listed all the same: some clients never recover from an empty list.
    pub fn brokers(&self, fenced_too: bool) -> impl Iterator<Item = (&'a Broker, &'a Endpoint)> {
        let is_alone = !self.image.brokers.keys().any(|&id| self.is_online(id));
        let shown = move |broker: &&Broker| fenced_too || !broker.fenced || (is_alone && broker.id == self.own);
        let brokers = self.image.brokers.values().map(|broker| &**broker).filter(shown);
        brokers.filter_map(|broker| Some((broker, broker.endpoint(self.listener)?)))
    }

    /// Where the client is to send admin requests. Any broker takes them, and this one shows their outcome at once.
    pub fn controller(&self) -> messages::BrokerId {
        let mut candidates = [self.own].into_iter().chain(self.image.brokers.keys().copied());
        candidates.find(|&id| self.image.is_active(id) && self.is_online(id)).unwrap_or(self.own).0.into()
    }

    pub fn leader(&self, partition: &Partition) -> Result<BrokerId, ResponseError> {
        let leader = partition.leader.ok_or(ResponseError::LeaderNotAvailable)?;
        if self.is_online(leader) { Ok(leader) } else { Err(ResponseError::ListenerNotFound) }
    }

    pub fn offline_replicas(&self, partition: &Partition) -> Vec<messages::BrokerId> {
        let is_offline = |id: &&BrokerId| !self.is_online(**id) || !self.image.is_online(**id, partition);
        partition.replicas.iter().filter(is_offline).map(|id| id.0.into()).collect()
    }

    fn is_online(&self, id: BrokerId) -> bool {
        self.image.brokers.get(&id).is_some_and(|broker| !broker.fenced && broker.endpoint(self.listener).is_some())
    }
}
