//! Tells a client that asked the wrong broker who leads now, which saves it a Metadata request (KIP-951).

use crate::{
    metadata::Broker,
    protocol::{CurrentLeader, NodeEndpoint, TopicRef},
    shard::Shard,
};
use kafka_protocol::ResponseError;
use std::sync::Arc;

/// The hints of one response. It costs nothing until a partition needs one.
pub(super) struct Hints<'a> {
    shard: &'a Shard,
    listener: &'a str,
    named: Vec<Arc<Broker>>,
}

impl<'a> Hints<'a> {
    #[inline]
    pub fn new(shard: &'a Shard, listener: &'a str) -> Self {
        Self { shard, listener, named: Vec::new() }
    }

    /// The leader to name beside `error`, if that error calls for one and the client could reach it.
    #[cold]
    pub fn leader(&mut self, error: ResponseError, topic: TopicRef<'_>, index: i32) -> Option<CurrentLeader> {
        if !matches!(error, ResponseError::NotLeaderOrFollower | ResponseError::FencedLeaderEpoch) {
            return None;
        }
        let image = self.shard.image();
        let partition = image.topic(&self.shard.view().route(topic)?.id)?.partition(index)?;
        let broker = image.brokers.get(&partition.leader?)?;
        // The partition's shard hears of a demotion a moment before this one does.
        let is_outdated = error == ResponseError::NotLeaderOrFollower && broker.id == self.shard.settings().node_id;
        if is_outdated || broker.endpoint(self.listener).is_none() {
            return None;
        }
        if !self.named.iter().any(|named| named.id == broker.id) {
            self.named.push(broker.clone());
        }
        Some(CurrentLeader { id: broker.id, epoch: partition.leader_epoch })
    }

    /// The addresses of the leaders named so far.
    #[inline]
    pub fn endpoints(&self) -> Vec<NodeEndpoint<'_>> {
        let endpoints = self.named.iter().filter_map(|broker| {
            let endpoint = broker.endpoint(self.listener)?;
            Some(NodeEndpoint {
                id: broker.id,
                host: &endpoint.host,
                port: endpoint.port,
                rack: broker.rack.as_deref(),
            })
        });
        endpoints.collect()
    }
}
