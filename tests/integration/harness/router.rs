//! Finds a partition's leader and retries there, as a client does, through any change in the cluster.

use super::{Client, outcome, produce_request, topic_name, wait_for};
use bytes::Bytes;
use kafka_protocol::messages::{InitProducerIdRequest, MetadataRequest, metadata_request::MetadataRequestTopic};
use std::{collections::BTreeMap, net::SocketAddr};

pub struct Router {
    brokers: BTreeMap<i32, SocketAddr>,
}

/// A partition as one broker describes it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct State {
    /// -1 if there is none.
    pub leader: i32,
    pub epoch: i32,
    pub replicas: Vec<i32>,
    /// Sorted.
    pub in_sync: Vec<i32>,
}

impl Router {
    pub fn new(brokers: BTreeMap<i32, SocketAddr>) -> Self {
        Self { brokers }
    }

    pub fn state_at(&self, broker: i32, topic: &str, index: i32) -> Option<State> {
        let topic = MetadataRequestTopic::default().with_name(Some(topic_name(topic)));
        let request = MetadataRequest::default().with_topics(Some(vec![topic])).with_allow_auto_topic_creation(false);
        let reply = self.connect(broker)?.try_call(12, &request).ok()?;
        let partition = reply.topics[0].partitions.iter().find(|partition| partition.partition_index == index)?;
        let mut in_sync = Vec::from_iter(partition.isr_nodes.iter().map(|id| id.0));
        in_sync.sort();
        let replicas = partition.replica_nodes.iter().map(|id| id.0).collect();
        Some(State { leader: *partition.leader_id, epoch: partition.leader_epoch, replicas, in_sync })
    }

    #[track_caller]
    pub fn producer_id(&self) -> i64 {
        let request = InitProducerIdRequest::default().with_transactional_id(None);
        wait_for("a producer id", || {
            let reply = self.connect(self.any())?.try_call(4, &request).ok()?;
            (reply.error_code == 0).then_some(*reply.producer_id)
        })
    }

    /// Sends a batch until it is acknowledged, and gives its base offset. Only an idempotent one is sure to be stored once.
    #[track_caller]
    pub fn produce(&self, topic: &str, index: i32, batch: Bytes) -> i64 {
        let request = produce_request(topic, index, batch);
        wait_for("an acknowledgement", || {
            let reply = self.leader(topic, index)?.try_call(12, &request).ok()?;
            let partition = &reply.responses[0].partition_responses[0];
            match outcome(partition.error_code) {
                Ok(()) => Some(partition.base_offset),
                Err(error) if error.is_retriable() => None,
                Err(error) => panic!("producing to {topic}-{index}: {error}"),
            }
        })
    }

    /// Every value, from a leader that is sure of its high watermark.
    #[track_caller]
    pub fn values(&self, topic: &str, index: i32) -> Vec<Bytes> {
        wait_for("a leader that serves", || {
            let mut leader = self.leader(topic, index)?;
            leader.list_offset(topic, index, -1).ok()?;
            Some(leader.values(topic, index))
        })
    }

    fn leader(&self, topic: &str, index: i32) -> Option<Client> {
        self.connect(self.state_at(self.any(), topic, index)?.leader)
    }

    fn any(&self) -> i32 {
        *fastrand::choice(self.brokers.keys()).expect("a broker")
    }

    fn connect(&self, broker: i32) -> Option<Client> {
        Client::try_connect(*self.brokers.get(&broker)?).ok()
    }
}
